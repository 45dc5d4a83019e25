"""Normal effects with a g-prior (Zellner, 1986), mixed over g and over the variance."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.special import softmax

from bih_pymc.hypotheses import Array
from bih_pymc.probability.estimate import Effort, Estimate, Route
from bih_pymc.probability.normal.batches import ScaledNormals
from bih_pymc.probability.normal.masses import Budget, Masses
from bih_pymc.probability.normal.mixture import Terms
from bih_pymc.probability.normal.unions import ConditionalMass

_DEPTH = 12.0
_AT_ONCE = 1_200
_FIRST_POINTS = 2048
ERROR = Estimate(0.0, 2e-5, frozenset({Route.QUADRATURE}))


def scale_nodes(count: int, effects: int) -> Array:
    """Return equally spaced values of log g, or of its like, that resolve any integrand."""
    return np.arange(-26.0, 45.0, min(0.9, 2.2 / count**0.25, 1.3 / math.sqrt(effects / 2 + 1)))


@dataclass(frozen=True)
class GPriorPosterior:
    """The posterior of effects `basis @ c`, with `c ~ Normal(0, sigma2 * g * gains)` a priori.

    The c are orthonormal in the design, and least squares puts them at `along`. `null` is the sum
    of squares without them, and `df` its degrees of freedom. `level` is the direction of the
    intercept: no hypothesis sees it, but giving it the same spread can make the means independent.
    """

    basis: Array
    level: Array
    gains: Array
    along: Array
    null: float
    df: int
    g: Array
    log_prior: Array
    """The log weight of each value of g."""

    @cached_property
    def _by_g(self) -> tuple[Array, Array, Array]:
        """For each g: the shrinkage, the sum of squares, and the log weight without that sum's term."""
        kept = 1 / (1 + self.g[:, None] * self.gains)
        squares = self.null - self.along @ self.along + kept @ self.along**2
        log_weights = self.log_prior + np.log(kept).sum(axis=1) / 2
        return self.g[:, None] * self.gains * kept, squares, log_weights

    @property
    def log_factor(self) -> float:
        """The log Bayes factor against the model without effects."""
        _, squares, logs = self._by_g
        return float(np.logaddexp.reduce(logs - self.df / 2 * np.log(squares / self.null)))

    @cached_property
    def _grid(self) -> tuple[Array, Array]:
        """Values of log sigma2, and the log weight of each pair of g and those.

        Zero effects lie on the edge of any hypothesis, so no variance beyond the null's matters.
        """
        (_, squares, logs), shape = self._by_g, self.df / 2
        reach = math.sqrt(2 * _DEPTH / shape)
        step = 2 * math.pi / math.hypot(math.sqrt(2 * shape * _DEPTH), 9.0)
        low, high = np.log(np.array([squares.min(), self.null]) / self.df)
        s = np.arange(low - min(reach, 3.5), high + reach + _DEPTH / shape, step)
        weights = logs[:, None] - shape * s - squares[:, None] * np.exp(-s) / 2
        return s, weights - np.logaddexp.reduce(weights, axis=None)

    def _members(self, nodes: NDArray[np.intp]) -> ScaledNormals:
        """Return the effects at some pairs of g and sigma2, given by flat indices into the grid."""
        log_variances, log_weights = self._grid
        rows, columns = np.unravel_index(nodes, log_weights.shape)
        shrinkage, sigma2 = self._by_g[0][rows], np.exp(log_variances[columns])
        mean = (shrinkage * self.along) @ self.basis.T
        scale = np.sqrt(np.column_stack([shrinkage, shrinkage[:, 0]]) * sigma2[:, None])
        return ScaledNormals(mean, np.column_stack([self.basis, self.level]), scale)

    @property
    def typical(self) -> ScaledNormals:
        """The effects at the most probable pair of g and sigma2."""
        return self._members(np.array([self._grid[1].argmax()]))

    def average(self, integrand: ConditionalMass, effort: Effort, most_points: float) -> Estimate:
        """Average a mass over the pairs of g and sigma2 at which it matters, from coarse to fine."""
        weights = self._grid[1]
        heights, nodes = np.full(weights.shape, np.nan), np.empty(0, dtype=np.intp)
        wanted = weights > weights.max() - _DEPTH
        masses = Masses.exact(np.empty(0))
        reach = weights.size
        while wanted.any():
            stride = math.ceil(math.sqrt(wanted.sum() / _AT_ONCE))
            # The coarse grid goes through a wanted pair, since it could miss a thin band of them.
            pairs = np.argwhere(wanted)
            is_on_grid = ~((pairs - pairs[weights[wanted].argmax()]) % stride).any(axis=1)
            more = np.flatnonzero(wanted)[is_on_grid]
            budget = Budget(softmax(weights.flat[more]), _FIRST_POINTS, effort.rng)
            added = integrand(self._members(more), budget)
            heights.flat[more] = weights.flat[more] + added.log_ceiling
            floor, reach = np.nanmax(heights) - _DEPTH, stride if len(nodes) else reach
            masses, nodes = masses.followed_by(added), np.append(nodes, more)
            near = scipy.ndimage.maximum_filter(
                heights > floor, min(2 * reach + 1, 2 * max(weights.shape))
            )
            wanted = near & np.isnan(heights) & (weights > floor)
        kept = heights.flat[nodes] > floor
        nodes, masses = nodes[kept], masses[kept]
        terms = Terms(integrand, self._members(nodes), weights.flat[nodes], masses)
        return terms.refined_total(effort, _FIRST_POINTS, most_points) * ERROR
