"""The approximate adjusted fractional prior (Gu, Mulder & Hoijtink, 2018)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import least_squares

from bih_pymc.data.design import dense
from bih_pymc.errors import ModelError
from bih_pymc.hypotheses.expressions import Array, Expression, matrix_form
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.models.estimates.summary import EstimateSummary
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.priors.boundaries import boundaries, nearest
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import Resolution, Update, require_positive, unsuited
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.mixture import NormalMixture


@dataclass(frozen=True)
class ApproximateFractional:
    """The prior of R's bain: a small fraction of the data's information, on the boundaries.

    The fraction grows with the number of independent constraints in all hypotheses together, so
    adding a hypothesis can change the Bayes factor of an equality or a range.

    Parameters
    ----------
    fraction : float
        A multiple of the least information that identifies the constraints.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> estimates = bih.from_estimates({"x": 0.75}, cov=[[0.32]], n=10)
    >>> prior = bih.priors.ApproximateFractional(fraction=2)
    >>> round(bih.evaluate(estimates, "x = 0", prior=prior).bayes_factor("H1", "Hu"), 3)
    0.928
    """

    fraction: float = 1.0

    def __post_init__(self) -> None:
        require_positive("fraction", self.fraction)

    def widened(self, factor: float) -> "ApproximateFractional":
        """Return the prior with a multiple of its standard deviations."""
        return ApproximateFractional(self.fraction / factor**2)

    def resolve(self, summary: object, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Scale and centre the prior for some estimates and hypotheses."""
        estimates, unit = _approximated(summary)
        if any(max(each.parameters, default=0) >= len(estimates.names) for each in hypotheses):
            raise unsuited("ApproximateFractional has no sigma2; use Encompassing", summary)
        summary = estimates
        found = boundaries(hypotheses, len(summary.names))
        edges = [each.at(edge) for each in found for edge in set(each.edges)]
        curved = list(dict.fromkeys(slack for each in hypotheses for slack in each.nonlinear))
        root = unit / np.sqrt(self.fraction * max(_rank(edges, summary) + len(curved), 1))
        rows = [each.at(point) for each in found for point in set(each.points)]
        centre, met = nearest(summary.estimates, root, rows)
        notes = []
        if curved:
            centre, met = _nearest_on_curves(centre, root, [*rows, *curved])
            notes.append(
                "With nonlinear constraints the prior is centred on a boundary point near the "
                "estimates. Their complexity depends on that point."
            )
        if not met:
            notes.append(
                "No point lies on the boundaries of all constraints, so the prior is centred on "
                "the least-squares point and favours some sides."
            )
        return Resolution(FractionalNormal(summary.names, centre, root), tuple(notes))


@dataclass(frozen=True, eq=False, repr=False)
class FractionalNormal(NormalPrior):
    """The fractional prior for one set of hypotheses, beside a posterior that is taken as normal."""

    def resolve(self, summary: object, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Return this prior, unless it belongs to another model."""
        ApproximateFractional().resolve(self.own_summary(summary, object), hypotheses)
        return Resolution(self)

    def condition(self, summary: object) -> Update:
        """Return this prior, and the normal approximation of the posterior."""
        estimates = _approximated(summary)[0]
        posterior = NormalMixture.normal(estimates.estimates, estimates.root)
        return Update(self.distribution(), Gaussian(posterior), self)


@runtime_checkable
class Approximable(Protocol):
    """Sufficient statistics that know their normal approximation."""

    def approximated(self) -> tuple[EstimateSummary, Array]:
        """Return a normal posterior, and the root of a prior that is worth one observation."""


def _approximated(summary: object) -> tuple[EstimateSummary, Array]:
    """Return a normal posterior, and the root of a prior that is worth one observation."""
    if isinstance(summary, Approximable):
        return summary.approximated()
    if isinstance(summary, EstimateSummary):
        return summary, summary.root * np.sqrt(len(summary.sizes) * summary.sizes)[:, None]
    if not isinstance(summary, LinearSummary):
        raise unsuited("ApproximateFractional is for linear models and from_estimates", summary)
    names, sd = tuple(summary.parameters.names)[:-1], summary.mean_square() ** 0.5
    root = _standardized(summary) if summary.is_standardized else sd * summary.inverse_root
    unit = root * summary.count**0.5
    if summary.coefficients[0].name == "mu":
        # Each group gives the same share of its own information.
        groups = math.prod(summary.coefficients[0].shape)
        sizes, information = np.diagonal(summary.root)[:groups] ** 2, np.eye(len(names))
        if summary.rows and len(names) > groups:
            cells = summary.rows.cells
            slopes = dense(summary.rows.blocks[1:], slice(0, summary.count))
            information[groups:, groups:] = slopes.T @ (slopes / sizes[cells, None])
            information[:groups, groups:] = (
                summary.root[:groups, groups:] / np.maximum(sizes, 1)[:, None] ** 0.5
            )
            information[groups:, :groups] = information[:groups, groups:].T
        unit = (
            sd * np.count_nonzero(sizes) ** 0.5 * np.linalg.inv(np.linalg.cholesky(information)).T
        )
    return EstimateSummary(names, summary.estimates, root, np.array([summary.count])), unit


def _standardized(summary: LinearSummary) -> Array:
    """Return a root of the covariance of standardised slopes, by the delta method."""
    plain, slopes = summary.mean_square() ** 0.5 * summary.inverse_root, summary.estimates[1:]
    data = np.column_stack([summary.root[1:, 1:], summary.root[1:, 1:] @ slopes])
    cov = (data.T @ data + np.diag([*0 * slopes, summary.residual])) / (summary.count - 1)
    if not len(slopes) or not np.allclose(np.diagonal(cov), 1) or summary.layout.is_slope[0]:
        return plain  # Products and factors were not divided by their SDs.
    unit, weights = np.eye(len(cov)), np.pad(np.linalg.inv(cov[:-1, :-1]), ((0, 0), (0, 1)))
    parts = np.einsum("ji,k->jik", weights, np.append(-slopes, 1))
    parts += (
        slopes[:, None, None] / 2 * (np.einsum("ji,jk->jik", unit, unit)[:-1] - np.diag(unit[-1]))
    )
    changes = (parts + parts.mT) / 2 @ cov
    own = 2 * np.einsum("aik,bki->ab", changes, changes) / summary.count
    return block_diag(np.linalg.norm(plain[0]), np.linalg.cholesky(own))


def _rank(rows: Sequence[Expression], summary: EstimateSummary) -> int:
    """Return the rank of the rows with their constants, free of the parameters' units."""
    if not rows:
        return 0
    matrix, _ = matrix_form(rows, range(len(summary.names)))
    matrix = matrix * np.linalg.norm(summary.root, axis=1)
    rank = int(np.linalg.matrix_rank(matrix / np.linalg.norm(matrix, axis=1)[:, None], tol=1e-10))
    return rank + (not nearest(summary.estimates, summary.root, rows)[1])


def _nearest_on_curves(start: Array, root: Array, rows: list[Expression]) -> tuple[Array, bool]:
    def slacks(z: Array) -> Array:
        values = dict(enumerate(start + root @ z))
        return np.array([row.evaluate(values) for row in rows])

    origin, unit = np.zeros(len(start)), np.eye(len(start))
    slopes = np.array([slacks(1e-6 * step) - slacks(origin) for step in unit]) / 1e-6
    if not np.isfinite(slopes).all():
        raise ModelError("A nonlinear constraint is undefined at the centre of the prior.")
    lengths = np.linalg.norm(slopes, axis=0)
    lengths[lengths == 0] = 1.0
    found = least_squares(lambda z: np.append(slacks(z) / lengths, 1e-4 * z), origin)
    return start + root @ found.x, bool(np.abs(found.fun[: len(rows)]).max() < 1e-4)
