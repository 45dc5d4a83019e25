"""The posterior of normal effects under a g-prior (Zellner, 1986), mixed over g and over the variance.

Given g and sigma2 the effects are normal. So a mass is a weighted sum of normal masses, over a
regular grid of log g and log sigma2. A hypothesis that the data contradict has its mass far from
the posterior's mode, so the sum follows the integrand:

1. Compute the terms on a coarse subgrid of the nodes that have weight.
2. Add the neighbours of all nodes whose terms matter, until no new node does.
3. Refine the simulated terms, if there are any, until the sum has the wanted precision.
"""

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
"""Terms this far below the largest on the log scale are dropped. Each is under 1e-5 of it."""
_NODES_PER_ROUND = 1_200
"""A round with more nodes than this takes a coarser subgrid, which bounds its memory and time."""
_FIRST_POINTS = 2048
"""The simulated points that the nodes of a round share: enough to tell which nodes matter."""
QUADRATURE_ERROR = Estimate(0.0, 2e-5, frozenset({Route.QUADRATURE}))
"""The error that is stated for the grid, a few times the `exp(-_DEPTH)` of a dropped term."""


def log_g_grid(count: int, effects: int) -> Array:
    """Return equally spaced values of log g, or of log (g - 1), for so many rows and effects.

    The posterior of g narrows as either number grows, so the step shrinks with both. The ends
    leave out prior tails like `g**0.5` and `g**-0.5`, below `exp(-_DEPTH)` even for very large effects.
    """
    return np.arange(-26.0, 45.0, min(0.9, 2.2 / count**0.25, 1.3 / math.sqrt(effects / 2 + 1)))


@dataclass(frozen=True)
class GPriorPosterior:
    """The posterior of effects `basis @ c`, with `c ~ Normal(0, sigma2 * g * prior_variances)` a priori.

    The intercept is flat and `sigma2` has the density `1 / sigma2`. There are p coefficients, e
    effects c whose fitted values are orthonormal, and k values of g.
    """

    basis: Array
    """Of shape (p, e)."""
    intercept: Array
    """Its direction, of shape (p,). No hypothesis sees it, but a like spread can make the means independent."""
    prior_variances: Array
    """Of shape (e,)."""
    estimates: Array
    """The least-squares estimates of c, of shape (e,)."""
    total_squares: float
    """The sum of squares without any effect."""
    df: int
    """The degrees of freedom of that sum."""
    g: Array
    log_prior: Array
    """The log weight of each value of g, of shape (k,)."""

    @cached_property
    def _by_g(self) -> tuple[Array, Array, Array]:
        """For each g: the shrinkage, the sum of squares, and the log weight without that sum's term."""
        kept = 1 / (1 + self.g[:, None] * self.prior_variances)
        squares = self.total_squares - self.estimates @ self.estimates + kept @ self.estimates**2
        log_weights = self.log_prior + np.log(kept).sum(axis=1) / 2
        return self.g[:, None] * self.prior_variances * kept, squares, log_weights

    @property
    def log_factor(self) -> float:
        """The log Bayes factor against the model without effects."""
        _, squares, logs = self._by_g
        return float(np.logaddexp.reduce(logs - self.df / 2 * np.log(squares / self.total_squares)))

    @cached_property
    def _grid(self) -> tuple[Array, Array]:
        """Values of log sigma2, and the log weight of each pair of g and those.

        Zero effects lie on the edge of any hypothesis, so no variance beyond that of the null model matters.
        """
        (_, squares, logs), shape = self._by_g, self.df / 2
        reach = math.sqrt(2 * _DEPTH / shape)
        # As in `probability.normal.lattice`, this step leaves the trapezoid rule an error of exp(-_DEPTH).
        step = 2 * math.pi / math.hypot(math.sqrt(2 * shape * _DEPTH), 9.0)
        low, high = np.log(np.array([squares.min(), self.total_squares]) / self.df)
        s = np.arange(low - min(reach, 3.5), high + reach + _DEPTH / shape, step)
        weights = logs[:, None] - shape * s - squares[:, None] * np.exp(-s) / 2
        return s, weights - np.logaddexp.reduce(weights, axis=None)

    def _normals(self, nodes: NDArray[np.intp]) -> ScaledNormals:
        """Return the effects at some pairs of g and sigma2, given by flat indices into the grid."""
        log_variances, log_weights = self._grid
        rows, columns = np.unravel_index(nodes, log_weights.shape)
        shrinkage, sigma2 = self._by_g[0][rows], np.exp(log_variances[columns])
        mean = (shrinkage * self.estimates) @ self.basis.T
        scale = np.sqrt(np.column_stack([shrinkage, shrinkage[:, 0]]) * sigma2[:, None])
        return ScaledNormals(mean, np.column_stack([self.basis, self.intercept]), scale)

    @property
    def typical(self) -> ScaledNormals:
        """The effects at the most probable pair of g and sigma2."""
        return self._normals(np.array([self._grid[1].argmax()]))

    def average(self, integrand: ConditionalMass, effort: Effort, most_points: float) -> Estimate:
        """Average a mass over the pairs of g and sigma2 at which it matters, from coarse to fine."""
        weights = self._grid[1]
        log_terms, nodes = np.full(weights.shape, np.nan), np.empty(0, dtype=np.intp)
        wanted = weights > weights.max() - _DEPTH
        masses = Masses.exact(np.empty(0))
        reach = weights.size  # After the first round, any node whose weight matters is a neighbour.
        while wanted.any():
            stride = math.ceil(math.sqrt(wanted.sum() / _NODES_PER_ROUND))
            # The coarse grid goes through a wanted pair, since it could miss a thin band of them.
            pairs = np.argwhere(wanted)
            is_on_grid = ~((pairs - pairs[weights[wanted].argmax()]) % stride).any(axis=1)
            more = np.flatnonzero(wanted)[is_on_grid]
            budget = Budget(softmax(weights.flat[more]), _FIRST_POINTS, effort.rng)
            added = integrand(self._normals(more), budget)
            log_terms.flat[more] = weights.flat[more] + added.log_ceiling
            floor, reach = np.nanmax(log_terms) - _DEPTH, stride if len(nodes) else reach
            masses, nodes = masses.followed_by(added), np.append(nodes, more)
            window = min(2 * reach + 1, 2 * max(weights.shape))
            near = scipy.ndimage.maximum_filter(log_terms > floor, window)
            wanted = near & np.isnan(log_terms) & (weights > floor)
        kept = log_terms.flat[nodes] > floor
        nodes, masses = nodes[kept], masses[kept]
        terms = Terms(integrand, self._normals(nodes), weights.flat[nodes], masses)
        return terms.refined_total(effort, _FIRST_POINTS, most_points) * QUADRATURE_ERROR
