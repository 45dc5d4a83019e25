"""The posterior in coordinates that suit a hypothesis: its equalities hold, and its orders are planes.

A point holds Fisher's z of the correlations that inequalities name, and then the free parts of the
Cholesky factors of the inverse covariances.
"""

import math
from dataclasses import replace

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.hypotheses.expressions import Expression
from bih_pymc.hypotheses.hypothesis import Hypothesis, Region
from bih_pymc.models.correlations.densities import NEAR, Covariances, Free
from bih_pymc.models.correlations.matrices import (
    entries_of,
    inverse_lower,
    sds_of,
)
from bih_pymc.models.correlations.ties import Filled, Step, Ties
from bih_pymc.probability.sampling.concave import ConcaveIntegrator
from bih_pymc.probability.sampling.integrand import UnsuitedError, precision_from_heights
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.probability.sampling.survey import Structure

MISFIT = 0.1
"""A loss of log likelihood for each person, past which constraints may be met in several ways."""


class Tied(Covariances):
    """The posterior on the surface of some equalities. Its integral gives their density."""

    resolution = 0.05

    def __init__(self, free: Free, ties: Ties, inner: Array) -> None:
        """Climb from near the unconstrained mode, or else from the `inner` entries, which meet the ties."""
        super().__init__(free.likelihoods, free.laws)
        self._ties, self.work = ties, 2 * self.work
        self.positions = range(len(ties.chosen) + len(self.positions))
        self._ends = np.cumsum(
            [len(ties.chosen), *(len(row.free) + 1 for row in ties.rows)]
        ).tolist()
        (peak,), matrices = free.covariances(free.mode[None]), ties.block.matrices(inner)
        sds = sds_of(peak)[..., None]
        starts = self._points(np.array([peak, matrices * sds * sds.mT]))
        with np.errstate(all="ignore"):
            self.mode = starts[self.log_density(starts).argmax()]
        # The unconstrained shape, carried over to these coordinates, spares costly Hessians.
        nearby = self._points(free.covariances(free.mode + self.resolution * free.chol.T))
        axes = (nearby - starts[0]) / self.resolution
        self.chol = np.linalg.cholesky(axes.T @ axes)
        if not self.climb(NEAR).is_whitened:
            raise UnsuitedError
        found = self.covariances(self.mode[None])[0]
        ratios = np.linalg.eigvals(np.linalg.solve(found, peak)).real
        self.may_have_modes = bool((ratios - 1 - np.log(ratios)).sum(axis=1).max() / 2 > MISFIT)

    def _points(self, covs: Array) -> Array:
        """Return the points of some covariances if they meet the equalities, and else some near them."""
        whiteners, sds = inverse_lower(np.linalg.cholesky(covs)), sds_of(covs)
        places = np.searchsorted(self._ties.block.positions, self._ties.chosen)
        parts = [np.arctanh(entries_of(covs)[:, places])]
        for row in self._ties.rows:
            k, mine = row.column, whiteners[:, row.group, row.column]
            earlier = sds[:, row.group, :k]
            scales = np.exp(np.log(earlier) @ (row.free**2).T)
            parts += [(-mine[:, :k] * earlier) @ row.free.T / scales, np.log(mine[:, k : k + 1])]
        return np.hstack(parts)

    def _filled(self, points: Array) -> tuple[Filled, Array]:
        """Return the correlations, with the volume of a unit of the points, and the log SDs."""
        parts = iter(np.hsplit(points, self._ends[:-1]))
        gains = np.log1p(-((given := np.tanh(next(parts))) ** 2)).sum(axis=1)
        diagonals = points[:, np.array(self._ends[1:]) - 1].reshape(len(points), -1, self.size)

        def log_sds(factors: Array, group: int | slice, count: int) -> Array:
            rests = np.diagonal(factors[:, group], axis1=-2, axis2=-1)[..., :count]
            return np.asarray(-diagonals[:, group, :count] - np.log(rests))

        def vectors(step: Step, factors: Array) -> Array:
            row = step.row
            logs = log_sds(factors, row.group, row.column) @ (row.free**2).T
            slopes = next(parts)[:, :-1] * np.exp(logs) @ row.free
            gains[:] += logs.sum(axis=1) + step.log_free
            return step.projected(np.einsum("nij,ni->nj", step.above, slopes))

        filled = self._ties.filled(given, vectors)
        filled.log_volumes[:] += gains
        return filled, log_sds(filled.factors, slice(None), self.size)

    def values(self, points: Array) -> Array:
        """Return Fisher's z of the chosen correlations, and then all correlations."""
        return np.hstack([points[:, : self._ends[0]], self._filled(points)[0].entries])

    def local(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return what a hypothesis says of the `values`, beside its linear equalities."""
        chosen, rest = self._ties.chosen, replace(hypothesis, equalities=())
        if rest.nonlinear or not chosen or not all(map(_is_monotone, rest.constraints)):
            return rest.renumbered([*range(-len(chosen), 0), *self._ties.block.positions])
        regions = tuple(Region(tuple(map(_in_z, each.linear))) for each in rest.regions)
        return replace(rest, regions=regions).renumbered(chosen)

    def integrator(self, rng: np.random.Generator) -> Integrator:
        """Return importance sampling, without a wide search unless there may be several modes."""
        if self.may_have_modes:
            return super().integrator(rng)
        linear = np.eye(self._ends[0], len(self.mode)), np.zeros(self._ends[0])
        structure = Structure(
            may_have_modes=False, has_draws=False, integrand=self, linear_values=linear
        )
        return ConcaveIntegrator(self._target, rng, structure, self.mode)

    def covariances(self, points: Array) -> Array:
        """Return the covariances by point and group."""
        filled, log_sds = self._filled(points)
        return (roots := filled.factors * np.exp(log_sds)[..., None]) @ roots.mT

    def _log_density(self, points: Array) -> Array:
        filled, log_sds = self._filled(points)
        roots = filled.factors * np.exp(log_sds)[..., None]
        return self._log_joint(roots, inverse_lower(roots), log_sds) + filled.log_volumes

    def gradient(self, points: Array) -> Array:
        """Return the gradient by the whitened coordinates, from central differences."""
        steps = self.resolution * np.vstack([self.chol.T, -self.chol.T])
        heights = self.log_density(np.concatenate(points[:, None] + steps))
        above, below = np.hsplit(heights.reshape(len(points), -1), 2)
        return (above - below) / (2 * self.resolution)

    def precision(self, point: Array) -> Array:
        """Return minus the Hessian by those coordinates, from second differences."""
        if (
            self.is_whitened
            and np.linalg.norm(np.linalg.solve(self.chol, point - self.mode)) < NEAR
        ):
            return np.eye(len(point))
        return precision_from_heights(self, point)


def _is_monotone(row: Expression) -> bool:
    """Return whether a constraint compares a correlation with another, with minus one, or with a number."""
    sizes = [abs(weight) for _, weight in row.terms]
    return (
        abs(row.constant) < sizes[0]
        if len(sizes) == 1
        else sizes == sizes[:1] * 2 and not row.constant
    )


def _in_z(row: Expression) -> Expression:
    size = abs(row.terms[0][1])
    return replace(row, constant=size * math.atanh(row.constant / size))
