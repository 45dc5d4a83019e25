"""The normal prior that a builder gives its coefficients, before any hypothesis is known.

It follows Klugkist, Laudy & Hoijtink (2005), from a pilot estimate:

1. All group means get one prior, whose mean plus and minus one SD just spans their 99.7% intervals.
2. All standardised slopes get one prior around zero, whose SD reaches their furthest 99.7% limit.
3. Means and SDs that the user has set replace those, and the others widen to cover the intervals again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from bih_pymc.data.columns import Mask
from bih_pymc.errors import listed
from bih_pymc.hypotheses import Array, Expression, matrix_form, number, parameter
from bih_pymc.priors import widths
from bih_pymc.priors.boundaries import Boundary, nearest
from bih_pymc.priors.cholesky import triangular
from bih_pymc.priors.pilot import OutcomeEstimate, PilotEstimate
from bih_pymc.probability.constants import RANK_TOLERANCE

_CONFLICT = 5.0
"""An estimate so many SDs from its prior mean, of prior and estimate together, is no chance event."""
_MOST_PLACES = 6
"""The boundaries that a note lists, which keeps it to about two lines."""


@dataclass(frozen=True)
class BuilderPrior:
    """A normal prior, by default exchangeable, with any means and SDs that the user has set."""

    fit: PilotEstimate
    given_means: Mapping[int, float]
    given_sds: Mapping[int, float]
    """The user's values, by the position of the coefficient."""
    mean: Array
    scales: Array
    """The SD of each column of the layout's basis."""

    @classmethod
    def of(
        cls, fit: PilotEstimate, means: Mapping[int, float], sds: Mapping[int, float]
    ) -> "BuilderPrior":
        """Centre the group means on the span of their intervals, and the slopes on zero."""
        layout = fit.layout
        prior = cls(fit, means, {}, _central(fit), 0 * layout.constant).widened()
        if means:
            links, _ = _conditionals(prior.chol, layout.is_slope, list(means))
            offsets = links @ prior.mean
            links[list(means)] = np.eye(len(links))[list(means)]
            offsets[list(means)] = list(means.values())
            prior = replace(prior, mean=np.linalg.solve(links, offsets)).widened()
        return replace(prior, given_sds=sds)

    @cached_property
    def chol(self) -> Array:
        """The Cholesky factor of the covariance, shape (p, p)."""
        factor = self.fit.layout.basis * self.scales
        if not self.given_sds:
            return triangular(factor)
        given = list(self.given_sds)
        links, sds = _conditionals(factor, self.fit.layout.is_slope, given)
        links[given], sds[given] = np.eye(len(links))[given], list(self.given_sds.values())
        return triangular(np.linalg.solve(links, np.diag(sds)))

    def widened(self) -> "BuilderPrior":
        """Return the prior with widths that cover all intervals from its present mean."""
        fit, layout = self.fit, self.fit.layout
        if fit.outcomes:
            scales = self.scales.copy()
            for places, alone, sd in fit.outcomes:
                prior = BuilderPrior(alone, {}, {}, self.mean[places], scales[places] * sd)
                scales[places] = prior.widened().scales / sd
            return replace(self, scales=scales)
        means, slopes = np.split(np.arange(len(layout.cells)), [len(layout.means)])
        centres = layout.cells @ self.mean
        of_means, of_slopes = (
            max(widths.Intervals(fit, cells).reach(centres[cells]), fit.variance**0.5 / 2)
            for cells in (means, slopes)
        )
        scales = np.where(layout.is_slope, of_slopes, of_means)
        if layout.is_deviation.any():
            within = widths.differences(fit, means).width(centres[means]) / 2**0.5
            level = widths.NUISANCE_WIDENING * _mean_intervals(fit).width(centres[means])
            scales = np.select([layout.is_deviation, layout.is_slope], [within, of_slopes], level)
        return replace(self, scales=np.maximum(scales, self.scales))

    def moved(self, edges: Sequence[Boundary], names: Sequence[str]) -> tuple[Array, list[str]]:
        """Return the mean on the boundaries of some constraints, and notes on that."""
        edges = [each for each in edges if not each.contrast.parameters <= self.given_means.keys()]
        held = [parameter(k) - number(mean) for k, mean in self.given_means.items()]
        return moved(self.mean, self.chol, edges, held, names)


def moved(
    mean: Array,
    factor: Array,
    edges: Sequence[Boundary],
    fixed: Sequence[Expression],
    names: Sequence[str],
) -> tuple[Array, list[str]]:
    """Move a normal's mean onto some boundaries, and never off one. Return it with notes on the move.

    The move is the shortest under the covariance `factor @ factor.T`. Expressions in `fixed` stay at zero.
    """
    matrix, _ = matrix_form([each.contrast for each in edges], range(len(mean)))
    tolerances = RANK_TOLERANCE * np.linalg.norm(matrix @ factor, axis=1)
    held, wanted, notes = list(fixed), list[Expression](), []
    for each, value, tolerance in zip(edges, (matrix @ mean).tolist(), tolerances, strict=True):
        if any(abs(value - point) <= tolerance for point in (*each.edges, *each.points)):
            held.append(each.at(value))
        else:
            wanted.append(each.at(each.midpoint))
        if max(each.points) - min(each.points) > tolerance:
            notes.append(
                f"The hypotheses compare {each.contrast.spell(names)} with several constants. "
                "One prior serves them all, and it cannot be centred on each."
            )
    if not wanted:
        return mean, notes
    target, is_met = nearest(mean, factor, [*held, *wanted])
    spelled = [f"{Expression(row.terms).spell(names)} = {0.0 - row.constant:.6g}" for row in wanted]
    places = listed(spelled, _MOST_PLACES)
    if is_met:
        note = f"The default prior was moved onto {places}, so that it favours neither side."
        return target, [note, *notes]
    note = (
        "No prior mean lies on the boundaries of all constraints, so the default prior "
        f"stays where it is. It is not centred on {places}."
    )
    return mean, [*notes, note]


def conflicts(builder: BuilderPrior, mean: Array, factor: Array, names: Sequence[str]) -> list[str]:
    """Return a note if the user's settings put an estimate far out in the tail of a resolved prior."""
    fit = builder.fit
    given = [k for k in {*builder.given_means, *builder.given_sds} if fit.layout.is_seen[k]]
    if not given:
        return []
    sds = np.hypot(np.linalg.norm(factor, axis=1), np.linalg.norm(fit.errors, axis=1))
    distances = np.abs(fit.estimates - mean) / sds
    if distances[worst := max(given, key=lambda k: distances[k])] < _CONFLICT:
        return []
    return [
        f"The prior contradicts the data: {names[worst]} is estimated at "
        f"{fit.estimates[worst]:.4g}, far from its prior mean of {mean[worst]:.4g}. "
        "These Bayes factors reflect the prior. Is it on the scale of your data?"
    ]


def _central(fit: PilotEstimate) -> Array:
    """Return the coefficients that predict the middle of each outcome's intervals for everyone."""
    centre = np.zeros(len(fit.estimates))
    for places, alone, _ in fit.outcomes or [OutcomeEstimate(np.arange(len(centre)), fit, 1.0)]:
        if count := len(alone.layout.means):
            level = _mean_intervals(alone).midrange(np.zeros(count))
            centre[places] = level * alone.layout.constant
    return centre


def _mean_intervals(fit: PilotEstimate) -> widths.Intervals:
    """Return the intervals of the group means or, with repeated measures, of each group's level."""
    means = np.arange(len(fit.layout.means))
    return (widths.levels if fit.layout.is_deviation.any() else widths.Intervals)(fit, means)


def _conditionals(factor: Array, is_slope: Mask, given: list[int]) -> tuple[Array, Array]:
    """Write a normal as a sequence of regressions, `links @ (b - mean) = sds * z` with standard normal z.

    Slopes come first and the given coefficients next. Replacing their rows thus leaves an
    intercept's prior at the covariate means.
    """
    size = len(factor)
    order = np.lexsort([~np.isin(np.arange(size), given), ~is_slope])
    lower = triangular(factor[order])
    sds, back = np.diagonal(lower), order.argsort()
    links = sds[:, None] * solve_triangular(lower, np.eye(size), lower=True)
    return links[np.ix_(back, back)], sds[back]
