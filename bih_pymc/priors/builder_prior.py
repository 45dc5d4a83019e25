"""The normal prior that a builder gives its coefficients, from the intervals of a first fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from bih_pymc.data.columns import Mask
from bih_pymc.errors import listed
from bih_pymc.hypotheses import Array, Expression, matrix_form, number, parameter
from bih_pymc.priors import widths
from bih_pymc.priors.boundaries import ON, Boundary, nearest
from bih_pymc.priors.layout import FirstFit, OutcomeFit

_CONFLICT = 5.0
"""In SDs of the prior and the estimate together."""
_MOST_PLACES = 6


@dataclass(frozen=True)
class BuilderPrior:
    """A normal prior, by default exchangeable, with any means and SDs that the user has set."""

    fit: FirstFit
    given_means: Mapping[int, float]
    given_sds: Mapping[int, float]
    mean: Array
    scales: Array
    """The SD of each column of the layout's basis."""

    @classmethod
    def of(
        cls, fit: FirstFit, means: Mapping[int, float], sds: Mapping[int, float]
    ) -> "BuilderPrior":
        """Centre the group means on the span of their intervals, and the slopes on zero."""
        layout = fit.layout
        prior = cls(fit, means, {}, _central(fit), 0 * layout.constant).widened()
        if means:
            links, _ = _chain(prior.root, layout.is_slope, list(means))
            offsets = links @ prior.mean
            links[list(means)] = np.eye(len(links))[list(means)]
            offsets[list(means)] = list(means.values())
            prior = replace(prior, mean=np.linalg.solve(links, offsets)).widened()
        return replace(prior, given_sds=sds)

    @cached_property
    def root(self) -> Array:
        """A lower triangular square root of the covariance."""
        root = self.fit.layout.basis * self.scales
        if not self.given_sds:
            return triangular(root)
        given = list(self.given_sds)
        links, sds = _chain(root, self.fit.layout.is_slope, given)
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
            level = widths.NUISANCE * _mean_intervals(fit).width(centres[means])
            scales = np.select([layout.is_deviation, layout.is_slope], [within, of_slopes], level)
        return replace(self, scales=np.maximum(scales, self.scales))

    def moved(self, edges: Sequence[Boundary], names: Sequence[str]) -> tuple[Array, list[str]]:
        """Return the mean on the boundaries of some constraints, and notes on that."""
        edges = [each for each in edges if not each.contrast.parameters <= self.given_means.keys()]
        held = [parameter(k) - number(mean) for k, mean in self.given_means.items()]
        return moved(self.mean, self.root, edges, held, names)


def moved(
    mean: Array,
    root: Array,
    edges: Sequence[Boundary],
    fixed: Sequence[Expression],
    names: Sequence[str],
) -> tuple[Array, list[str]]:
    """Move a mean onto some boundaries by the shortest way, and never off one; say what was done.

    The expressions in `fixed` stay at zero.
    """
    matrix, _ = matrix_form([each.contrast for each in edges], range(len(mean)))
    reaches = ON * np.linalg.norm(matrix @ root, axis=1)
    held, wanted, notes = list(fixed), list[Expression](), []
    for each, value, reach in zip(edges, (matrix @ mean).tolist(), reaches, strict=True):
        if any(abs(value - point) <= reach for point in (*each.edges, *each.points)):
            held.append(each.at(value))
        else:
            wanted.append(each.at(each.midpoint))
        if max(each.points) - min(each.points) > reach:
            notes.append(
                f"The hypotheses compare {each.contrast.spell(names)} with several constants. "
                "One prior serves them all, and it cannot be centred on each."
            )
    if not wanted:
        return mean, notes
    there, met = nearest(mean, root, [*held, *wanted])
    spelled = [f"{Expression(row.terms).spell(names)} = {0.0 - row.constant:.6g}" for row in wanted]
    places = listed(spelled, _MOST_PLACES)
    if met:
        note = f"The default prior was moved onto {places}, so that it favours neither side."
        return there, [note, *notes]
    note = (
        "No prior mean lies on the boundaries of all constraints, so the default prior "
        f"stays where it is. It is not centred on {places}."
    )
    return mean, [*notes, note]


def conflicts(builder: BuilderPrior, mean: Array, root: Array, names: Sequence[str]) -> list[str]:
    """Say so if the user's settings put an estimate far out in the tail of a prior."""
    fit = builder.fit
    given = [k for k in {*builder.given_means, *builder.given_sds} if fit.layout.is_seen[k]]
    if not given:
        return []
    spread = np.hypot(np.linalg.norm(root, axis=1), np.linalg.norm(fit.errors, axis=1))
    misses = np.abs(fit.estimates - mean) / spread
    if misses[worst := max(given, key=lambda k: misses[k])] < _CONFLICT:
        return []
    return [
        f"The prior contradicts the data: {names[worst]} is estimated at "
        f"{fit.estimates[worst]:.4g}, far from its prior mean of {mean[worst]:.4g}. "
        "These Bayes factors reflect the prior. Is it on the scale of your data?"
    ]


def _central(fit: FirstFit) -> Array:
    """Return the coefficients that predict the middle of each outcome's intervals for everyone."""
    centre = np.zeros(len(fit.estimates))
    for places, alone, _ in fit.outcomes or [OutcomeFit(np.arange(len(centre)), fit, 1.0)]:
        if count := len(alone.layout.means):
            centre[places] = (
                _mean_intervals(alone).midrange(np.zeros(count)) * alone.layout.constant
            )
    return centre


def _mean_intervals(fit: FirstFit) -> widths.Intervals:
    means = np.arange(len(fit.layout.means))
    return (widths.levels if fit.layout.is_deviation.any() else widths.Intervals)(fit, means)


def _chain(root: Array, is_slope: Mask, given: list[int]) -> tuple[Array, Array]:
    """Write a normal as `links @ (b - mean) = sds * z`, each b given those before it.

    Slopes come first and the given coefficients next. Replacing their rows thus leaves an
    intercept's prior at the covariate means.
    """
    size = len(root)
    order = np.lexsort([~np.isin(np.arange(size), given), ~is_slope])
    lower = triangular(root[order])
    sds, back = np.diagonal(lower), order.argsort()
    links = sds[:, None] * solve_triangular(lower, np.eye(size), lower=True)
    return links[np.ix_(back, back)], sds[back]


def triangular(root: Array) -> Array:
    """Return the Cholesky factor of `root @ root.T`, without squaring its condition."""
    if root.shape[1] > len(root) or np.triu(root, 1).any():
        root = np.linalg.qr(root.T, mode="r").T
    root = np.where(np.abs(root) < 1e-14 * np.linalg.norm(root, axis=1)[:, None], 0.0, root)
    return np.asarray(root * np.sign(np.diagonal(root)))


def with_marginal(root: Array, rows: Array, marginal: Array) -> Array:
    """Return a root under which `rows @ coefficients` has the root `marginal`.

    The distribution of the coefficients given those combinations stays as it is.
    """
    axes, triangle = np.linalg.qr((rows @ root).T)
    gain = solve_triangular(triangle, (root @ axes).T).T
    return triangular(root + gain @ (marginal - triangle.T) @ axes.T)
