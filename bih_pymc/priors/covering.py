"""The default normal prior of the coefficients, which covers the intervals of a first fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import stdtrit

from bih_pymc.errors import listing
from bih_pymc.hypotheses.expressions import Array, Expression, matrix_form, number, parameter
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.priors.boundaries import ON, boundaries, nearest
from bih_pymc.summaries.linear import FirstFit

_QUANTILE = 0.9985
"""The upper end of a central 99.7% interval."""
_CONFLICT = 5.0
"""In SDs of the prior and the estimate together."""
_COLLINEAR, _MUCH_WIDER = 10.0, 2.0
"""Ratios of the standardised slopes' errors, and of their limits."""


@dataclass(frozen=True)
class Covering:
    """A normal prior, by default exchangeable, with any means and SDs that the user has set."""

    fit: FirstFit
    given_means: Mapping[int, float]
    given_sds: Mapping[int, float]
    mean: Array
    tau: float
    slope_taus: Array
    """One for each of the layout's slopes. They are equal, unless some are nearly collinear."""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, fit: FirstFit, means: Mapping[int, float], sds: Mapping[int, float]) -> "Covering":
        """Centre the means on the span of their intervals, and the slopes on zero."""
        limits = _limits(fit, fit.layout.means)
        centre = (limits.min() + limits.max()) / 2 if limits.size else 0.0
        # Without a floor the width would shrink with the errors, and true equalities would stall.
        floor = fit.variance**0.5 / 2
        floors = np.full(len(fit.layout.slopes), floor)
        prior = cls(fit, means, {}, centre * fit.layout.constant, floor, floors)._widened()
        if means:
            links, _ = prior._chain(list(means))
            offsets = links @ prior.mean
            links[list(means)] = np.eye(len(links))[list(means)]
            offsets[list(means)] = list(means.values())
            prior = replace(prior, mean=np.linalg.solve(links, offsets))._widened()
        return replace(prior, given_sds=sds)

    @cached_property
    def root(self) -> Array:
        """A lower triangular square root of the covariance."""
        if not self.given_sds:
            return _triangular(self._exchangeable)
        given = list(self.given_sds)
        links, sds = self._chain(given)
        links[given], sds[given] = np.eye(len(links))[given], list(self.given_sds.values())
        return _triangular(np.linalg.solve(links, np.diag(sds)))

    @property
    def _exchangeable(self) -> Array:
        layout = self.fit.layout
        holds = np.abs(layout.slopes @ layout.basis) > 1e-3
        taus = (holds * self.slope_taus[:, None]).max(axis=0, initial=0)
        return np.asarray(layout.basis * np.where(layout.is_slope, taus, self.tau))

    def _chain(self, given: list[int]) -> tuple[Array, Array]:
        """Write the default as `links @ (b - mean) = sds * z`, each b given those before it.

        Slopes come first and the given coefficients next. Replacing their rows thus leaves an
        intercept's prior at the covariate means.
        """
        size = len(self.mean)
        order = np.lexsort([~np.isin(np.arange(size), given), ~self.fit.layout.is_slope])
        root = _triangular(self._exchangeable[order])
        sds, back = np.diagonal(root), order.argsort()
        links = sds[:, None] * solve_triangular(root, np.eye(size), lower=True)
        return links[np.ix_(back, back)], sds[back]

    def _widened(self) -> "Covering":
        layout = self.fit.layout
        means, slopes = (
            np.abs(_limits(self.fit, rows) - rows @ self.mean).max(axis=0)
            for rows in (layout.means, layout.slopes)
        )
        slopes = np.maximum(slopes, self.slope_taus)
        errors = np.linalg.norm(layout.slopes @ self.fit.errors, axis=1)
        # The huge intervals of nearly collinear slopes would favour every other slope's equality.
        collinear = errors > _COLLINEAR * errors.min(initial=np.inf)
        widest, usual = slopes.max(initial=0), slopes[~collinear].max(initial=0)
        taus = np.where(collinear | (widest < _MUCH_WIDER * usual), widest, usual)
        return replace(self, tau=float(means.max(initial=self.tau)), slope_taus=taus)

    def collinearity(self, names: Sequence[str]) -> list[str]:
        """Say so if some slopes have a wider prior than the others."""
        wider = self.slope_taus > self.slope_taus.min(initial=np.inf)
        held = np.flatnonzero(self.fit.layout.slopes[wider].any(axis=0)).tolist()
        note = (
            f"The data hardly tell the slopes {listing(names[k] for k in held)} from other terms, so "
            "their default prior is wider than the rest, which favours their equalities. If one is "
            "a product or a power, centre its parts."
        )
        return [note] if held and not self.given_sds else []

    def conflicts(self, names: Sequence[str]) -> list[str]:
        """Say so if the user's settings put an estimate far out in the prior's tail."""
        given = [k for k in {*self.given_means, *self.given_sds} if self.fit.layout.is_seen[k]]
        if not given:
            return []
        spread = np.hypot(*(np.linalg.norm(own, axis=1) for own in (self.root, self.fit.errors)))
        misses = np.abs(self.fit.estimates - self.mean) / spread
        if misses[worst := max(given, key=lambda k: misses[k])] < _CONFLICT:
            return []
        return [
            f"The prior contradicts the data: {names[worst]} is estimated at "
            f"{self.fit.estimates[worst]:.4g}, far from its prior mean of {self.mean[worst]:.4g}. "
            "These Bayes factors reflect the prior. Is it on the scale of your data?"
        ]

    def moved(self, hypotheses: Sequence[Hypothesis], names: Sequence[str]) -> "Covering":
        """Move the mean onto the boundaries of the linear constraints, and never off one."""
        size = len(self.mean)
        found = boundaries(hypotheses, size)
        found = [each for each in found if not each.contrast.parameters <= self.given_means.keys()]
        matrix, _ = matrix_form([each.contrast for each in found], range(size))
        reaches = ON * np.linalg.norm(matrix @ self.root, axis=1)
        held = [parameter(k) - number(mean) for k, mean in self.given_means.items()]
        wanted: list[Expression] = []
        notes = []
        for each, value, reach in zip(found, (matrix @ self.mean).tolist(), reaches, strict=True):
            stays = any(abs(value - own) <= reach for own in (*each.edges, *each.points))
            (held if stays else wanted).append(each.at(value if stays else each.midpoint))
            if max(each.points) - min(each.points) > reach:
                notes.append(
                    f"The hypotheses compare {each.contrast.spell(names)} with several constants. "
                    "One prior serves them all, and it cannot be centred on each."
                )
        if not wanted:
            return replace(self, notes=tuple(notes)) if notes else self
        mean, met = nearest(self.mean, self.root, [*held, *wanted])
        places = ", ".join(
            f"{Expression(row.terms).spell(names)} = {0.0 - row.constant:.6g}" for row in wanted[:6]
        ) + ", ..." * (len(wanted) > 6)
        if not met:
            note = (
                "No prior mean lies on the boundaries of all constraints, so the default prior "
                f"stays where it is. It is not centred on {places}."
            )
            return replace(self, notes=(*notes, note))
        note = f"The default prior was moved onto {places}, so that it favours neither side."
        return replace(self, mean=mean, notes=(note, *notes))._widened()


def _limits(fit: FirstFit, rows: Array) -> Array:
    """Return the lower and the upper limits of some combinations of the coefficients."""
    reach = stdtrit(fit.df, _QUANTILE) * np.linalg.norm(rows @ fit.errors, axis=1)
    return np.asarray(rows @ fit.estimates + np.array([[-1.0], [1.0]]) * reach)


def _triangular(root: Array) -> Array:
    """Return the Cholesky factor of `root @ root.T`, without squaring its condition."""
    if np.triu(root, 1).any():
        root = np.linalg.qr(root.T, mode="r").T
        root[np.abs(root) < 1e-14 * np.linalg.norm(root, axis=1)[:, None]] = 0.0
    return np.asarray(root * np.sign(np.diagonal(root)))
