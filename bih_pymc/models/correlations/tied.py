"""The posterior in coordinates that suit a hypothesis: its equalities hold, and its orders are planes.

A point holds Fisher's z of the *chosen* correlations, which are those that inequalities name. Then, for
each row of each group's matrix, it holds the column's free regression slopes on the columns before it and
the log of its residual precision's root. Without equalities those are the elements of `densities.py`.
"""

import math
from dataclasses import replace

import numpy as np

from bih_pymc.hypotheses import Array, Expression, Hypothesis, Region
from bih_pymc.models.correlations.densities import (
    MODE_TOLERANCE,
    CovarianceDensity,
    FreeCovariances,
)
from bih_pymc.models.correlations.matrices import entries_of, inverse_lower, sds_of
from bih_pymc.models.correlations.ties import RowBall, TiedMatrices
from bih_pymc.probability.density import Structure, UnsuitedError

MISFIT = 0.1
"""A loss of log likelihood for each person, past which constraints may be met in several ways.

It is what setting a correlation of 0.43 to zero costs. Nearer to the data the likelihood is concave.
"""


class TiedCovariances(CovarianceDensity):
    """The posterior on the surface of some equalities. Its integral gives their density."""

    has_gradient = False
    resolution = 0.05

    def __init__(self, free: FreeCovariances, matrices: TiedMatrices, inner: Array) -> None:
        """Find the mode, from near the unconstrained one or from `inner` entries that meet the ties."""
        super().__init__(free.likelihoods, free.priors)
        self._matrices, self.work = matrices, 2 * self.work
        self.positions = range(len(matrices.chosen) + len(free.positions))
        self._ends = np.cumsum([len(matrices.chosen), *(len(x.free) + 1 for x in matrices.rows)])
        (free_mode,) = free.covariances(free.mode[None])
        sds = sds_of(free_mode)[..., None]
        starts = self._points(np.array([free_mode, matrices.block.matrices(inner) * sds * sds.mT]))
        self.mode = starts[self.log_density(starts).argmax()]
        # The unconstrained shape, carried over to these coordinates, spares costly Hessians.
        nearby = self._points(free.covariances(free.mode + self.resolution * free.chol.T))
        axes = (nearby - starts[0]) / self.resolution
        self.chol = np.linalg.cholesky(axes.T @ axes)
        if not self.find_mode(MODE_TOLERANCE).is_whitened:
            raise UnsuitedError("No mode was found in the coordinates of the hypothesis.")
        (mode,) = self.covariances(self.mode[None])
        ratios = np.linalg.eigvals(np.linalg.solve(mode, free_mode)).real
        self.may_have_modes = bool((ratios - 1 - np.log(ratios)).sum(axis=1).max() / 2 > MISFIT)

    @property
    def structure(self) -> Structure:
        if self.may_have_modes:
            return Structure()
        chosen = np.eye(self._ends[0], len(self.mode)), np.zeros(self._ends[0])
        return Structure(may_have_modes=False, linear_values=chosen)

    def _points(self, covs: Array) -> Array:
        """Return the points of some covariances if they meet the equalities, and else some near them."""
        whiteners, sds = inverse_lower(np.linalg.cholesky(covs)), sds_of(covs)
        places = np.searchsorted(self._matrices.block.positions, self._matrices.chosen)
        parts = [np.arctanh(entries_of(covs)[:, places])]
        for row in self._matrices.rows:
            k, own = row.column, whiteners[:, row.group, row.column]
            earlier = sds[:, row.group, :k]
            scales = np.exp(np.log(earlier) @ (row.free**2).T)
            parts += [(-own[:, :k] * earlier) @ row.free.T / scales, np.log(own[:, k : k + 1])]
        return np.hstack(parts)

    def _roots(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the covariances' Cholesky factors, the correlations, and the log Jacobians."""
        parts = iter(np.hsplit(points, self._ends[:-1]))
        chosen = np.tanh(next(parts))
        log_jacobians = np.log1p(-(chosen**2)).sum(axis=1)
        log_residual_sds = -points[:, self._ends[1:] - 1].reshape(len(points), -1, self.size)

        def vectors(ball: RowBall) -> Array:
            group, k, free = ball.row.group, ball.row.column, ball.row.free
            log_sds = log_residual_sds[:, group, :k] - np.log(np.linalg.diagonal(ball.above))
            log_scales = log_sds @ (free**2).T
            slopes = next(parts)[:, :-1] * np.exp(log_scales) @ free
            log_jacobians[:] += log_scales.sum(axis=1) + ball.log_volume
            return ball.projected(np.einsum("nij,ni->nj", ball.above, slopes))

        factors, entries, by_vectors = self._matrices.filled(chosen, vectors)
        sds = np.exp(log_residual_sds) / np.linalg.diagonal(factors)
        return factors * sds[..., None], entries, log_jacobians + by_vectors

    def _factors(self, points: Array) -> tuple[Array, Array, Array]:
        roots, _, log_jacobians = self._roots(points)
        return roots, inverse_lower(roots), log_jacobians

    def covariances(self, points: Array) -> Array:
        roots = self._roots(points)[0]
        return roots @ roots.mT

    def values(self, points: Array) -> Array:
        """Return Fisher's z of the chosen correlations, and then all correlations."""
        return np.hstack([points[:, : self._ends[0]], self._roots(points)[1]])

    def local(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return what a hypothesis says of the `values`, beside its linear equalities."""
        chosen, rest = self._matrices.chosen, replace(hypothesis, equalities=())
        if rest.nonlinear or not chosen or not all(map(_is_linear_in_z, rest.constraints)):
            return rest.renumbered([*range(-len(chosen), 0), *self._matrices.block.positions])
        regions = tuple(Region(tuple(map(_in_z, each.linear))) for each in rest.regions)
        return replace(rest, regions=regions).renumbered(chosen)

    def gradient(self, points: Array) -> Array:
        """Take central differences, since the bias of forward ones would shift the proposals."""
        steps = self.resolution * np.vstack([self.chol.T, -self.chol.T])
        logs = self.log_density(np.concatenate(points[:, None] + steps))
        above, below = np.hsplit(logs.reshape(len(points), -1), 2)
        return (above - below) / (2 * self.resolution)

    def precision(self, point: Array) -> Array:
        """Near the mode, reuse the curvature that `chol` already holds."""
        distance = np.linalg.norm(np.linalg.solve(self.chol, point - self.mode))
        if self.is_whitened and distance < MODE_TOLERANCE:
            return np.eye(len(point))
        return super().precision(point)


def _is_linear_in_z(row: Expression) -> bool:
    """Return whether a constraint compares a correlation with a number, another one, or minus another."""
    first, *others = (abs(weight) for _, weight in row.terms)
    if not others:
        return abs(row.constant) < first
    return others == [first] and not row.constant


def _in_z(row: Expression) -> Expression:
    size = abs(row.terms[0][1])
    return replace(row, constant=size * math.atanh(row.constant / size))
