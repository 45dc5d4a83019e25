"""The approximate adjusted fractional prior (Gu, Mulder & Hoijtink, 2018)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import scipy

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Expression, Hypothesis, matrix_form
from bih_pymc.priors.boundaries import boundaries, nearest
from bih_pymc.priors.cholesky import unit_rows
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import (
    Prior,
    PriorRule,
    PriorRules,
    Resolution,
    Summary,
    Update,
    require_positive,
)
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.mixture import NormalMixture


class NormalApproximation(NamedTuple):
    """A normal posterior of some named coefficients, with a factor of its covariance."""

    names: tuple[str, ...]
    estimates: Array
    cov_factor: Array
    unit_cov_factor: Array
    """A covariance factor of the prior that is worth one observation."""


class Approximable(Summary, Protocol):
    """Sufficient statistics that know their normal approximation."""

    def approximation(self) -> NormalApproximation:
        """Return the posterior as a normal."""


@dataclass(frozen=True)
class ApproximateFractional(Prior):
    """The prior of R's bain: a small fraction of the data's information, on the boundaries.

    The fraction grows with the number of independent constraints in all hypotheses together, so
    adding a hypothesis can change the Bayes factor of an equality or a range. The posterior is taken
    to be normal. The default prior of fits and estimates starts from this one; pass it to get
    bain's own numbers.

    Parameters
    ----------
    fraction : float
        A multiple of the least information that identifies the constraints.

    References
    ----------
    Gu, Mulder & Hoijtink (2018). Approximated adjusted fractional Bayes factors. British Journal of
    Mathematical and Statistical Psychology, 71, 229-261.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> estimates = bih.from_estimates({"x": 0.75}, cov=[[0.32]], n=10)
    >>> prior = bih.priors.ApproximateFractional(fraction=2)
    >>> round(bih.evaluate(estimates, "x = 0", prior=prior).bayes_factor("H1", "Hu"), 3)
    0.928
    """

    reference: ClassVar[str] = (
        "Gu, Mulder & Hoijtink (2018). Approximated adjusted fractional Bayes factors. British "
        "Journal of Mathematical and Statistical Psychology, 71, 229-261."
    )
    scope: ClassVar[str] = "is for linear models and from_estimates"

    fraction: float = 1.0

    def __post_init__(self) -> None:
        require_positive("fraction", self.fraction)

    def widened(self, factor: float) -> "ApproximateFractional":
        return ApproximateFractional(self.fraction / factor**2)


@dataclass(frozen=True, eq=False, repr=False)
class FractionalNormal(NormalPrior):
    """The fractional prior for one set of hypotheses, beside a posterior that is taken as normal."""


def _resolved(
    prior: ApproximateFractional, summary: Approximable, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    """Scale and centre the prior for some estimates and hypotheses."""
    normal = summary.approximation()
    _require_coefficients(normal.names, hypotheses)
    observations = prior.fraction * constraint_count(hypotheses, normal)
    cov_factor = normal.unit_cov_factor / np.sqrt(observations)
    centre, notes = centred(normal.estimates, cov_factor, hypotheses)
    return Resolution(FractionalNormal(normal.names, centre, cov_factor), tuple(notes))


def constraint_count(hypotheses: Sequence[Hypothesis], normal: NormalApproximation) -> int:
    """Return bain's J: the number of independent constraints in some hypotheses, and at least 1."""
    contrasts = boundaries(hypotheses, len(normal.names))
    edges = [contrast.at(edge) for contrast in contrasts for edge in set(contrast.edges)]
    return max(_rank(edges, normal) + len(_curved(hypotheses)), 1)


def _curved(hypotheses: Sequence[Hypothesis]) -> list[Expression]:
    return list(dict.fromkeys(slack for each in hypotheses for slack in each.nonlinear))


def centred(
    estimates: Array, cov_factor: Array, hypotheses: Sequence[Hypothesis]
) -> tuple[Array, list[str]]:
    """Return the point on all boundaries that is nearest to the estimates, with notes on its choice."""
    contrasts, curved = boundaries(hypotheses, len(estimates)), _curved(hypotheses)
    rows = [contrast.at(point) for contrast in contrasts for point in set(contrast.points)]
    centre, is_met = nearest(estimates, cov_factor, rows)
    notes = []
    if curved:
        centre, is_met = _nearest_on_curves(centre, cov_factor, [*rows, *curved])
        notes.append(
            "With nonlinear constraints the prior is centred on a boundary point near the "
            "estimates. Their complexity depends on that point."
        )
    if not is_met:
        notes.append(
            "No point lies on the boundaries of all constraints, so the prior is centred on "
            "the least-squares point and favours some sides."
        )
    return centre, notes


def _checked(
    prior: FractionalNormal, summary: Approximable, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    resolution = prior.checked(summary, hypotheses)
    _require_coefficients(prior.names, hypotheses)
    return resolution


def _conditioned(prior: FractionalNormal, summary: Approximable) -> Update:
    normal = summary.approximation()
    posterior = NormalMixture.normal(normal.estimates, normal.cov_factor)
    return Update(prior.distribution(), Gaussian(posterior))


APPROXIMATE_RULES: PriorRules = {
    ApproximateFractional: PriorRule(_resolved),
    FractionalNormal: PriorRule(_checked, _conditioned),
}
"""For any family whose statistics are `Approximable`."""


def _require_coefficients(names: Sequence[str], hypotheses: Sequence[Hypothesis]) -> None:
    if any(max(each.parameters, default=0) >= len(names) for each in hypotheses):
        raise ModelError("ApproximateFractional has no sigma2; use Encompassing.")


def _rank(rows: Sequence[Expression], normal: NormalApproximation) -> int:
    """Return the rank of the rows with their constants, free of the parameters' units."""
    if not rows:
        return 0
    sds = np.linalg.norm(normal.cov_factor, axis=1)
    matrix = unit_rows(matrix_form(rows, range(len(sds)))[0] * sds)
    rank = int(np.linalg.matrix_rank(matrix, tol=1e-10))
    return rank + (not nearest(normal.estimates, normal.cov_factor, rows)[1])


def _nearest_on_curves(
    start: Array, cov_factor: Array, rows: list[Expression]
) -> tuple[Array, bool]:
    """Return a point near the start at which all rows are zero, and whether one was found.

    The rows are measured in prior SDs. A faint penalty on the distance picks one of many such points.
    """

    def slacks(z: Array) -> Array:
        values = dict(enumerate(start + cov_factor @ z))
        return np.array([row.evaluate(values) for row in rows])

    origin, unit = np.zeros(len(start)), np.eye(len(start))
    slopes = np.array([slacks(1e-6 * step) - slacks(origin) for step in unit]) / 1e-6
    if not np.isfinite(slopes).all():
        raise ModelError("A nonlinear constraint is undefined at the centre of the prior.")
    lengths = np.linalg.norm(slopes, axis=0)
    lengths[lengths == 0] = 1.0
    found = scipy.optimize.least_squares(lambda z: np.append(slacks(z) / lengths, 1e-4 * z), origin)
    return start + cov_factor @ found.x, bool(np.abs(found.fun[: len(rows)]).max() < 1e-4)
