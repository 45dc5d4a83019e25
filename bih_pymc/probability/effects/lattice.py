"""Integrate clustered effects out by randomly shifted lattice rules (Cranley & Patterson, 1976).

This is randomised quasi-Monte Carlo, in the role that adaptive Gauss-Hermite quadrature has in lme4.

The *leading* effects are those of the grouping with the most clusters. Given the other effects,
each of these clusters has an integral over its few effects. One estimate takes three steps:

1. Draw the other effects from Laplace's normal, moved from its mode to about the mean.
2. Sum each leading cluster's density over a lattice of nodes, laid over its conditional normal. A
   random shift makes the sum unbiased, and it is all but exact, so the weights stay even with
   thousands of small clusters.
3. Average over some antithetic repeats, for each independent set of effects on its own.

With v the other effects, p their prior and q their proposal, the estimate is `p(v) / q(v)` times the
product of the clusters' sums. Each cluster has a shift of its own, so that product is unbiased too.
The sizes and scales below are empirical. They bear on the variance alone.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple, Self, cast

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from bih_pymc.hypotheses import Array
from bih_pymc.probability.effects.conditional import ConditionalEffects
from bih_pymc.probability.effects.integrator import IntegrationRule
from bih_pymc.probability.effects.laplace import LaplaceApproximation
from bih_pymc.probability.newton import Indices
from bih_pymc.probability.resampling import Weighted

_NODE_COUNTS = {1: (4, 6, 9, 14, 24, 48, 96), 2: (13, 21, 34, 55, 89, 144, 233)}
"""By the effects in a cluster, from the cheapest up. In the plane, Fibonacci numbers are best."""
_MORE_NODE_COUNTS = (4, 8, 16, 32, 64, 128, 256)
"""With more effects a lattice gains less over plain draws, so its size doubles at each try."""
_PILOT_DRAWS = 6
"""A variance is summed over all clusters, so a few draws of each give it well enough."""
_LEADING_VARIANCE, _OTHER_VARIANCE = 0.15, 0.6
"""What the leading effects and the others may add to the variance of a log weight.

A variance v costs a factor exp(v) in points. Nodes are cheap, and each repeat needs all of them anew.
"""
_MOST_REPEATS = 32
"""Past this, more points are a better use of the time, or the checks of the weights fail."""


class ClusteredEffects(ConditionalEffects):
    """Effects of which the first `c * q` belong to c leading clusters, with q in each."""

    @abstractmethod
    def cluster_log_densities(self, effects: Array, moves: Sequence[Array]) -> Array:
        """Return all terms of the log density that hold each leading cluster, of shape (n, k, c).

        At each of k nodes, the j-th effect of each cluster is moved by `moves[j]`, of that shape too.
        """

    @abstractmethod
    def log_priors(self, effects: Array) -> Array:
        """Return each effect's term (n, m) in the log prior. `cluster_log_densities` lacks the others'."""

    @abstractmethod
    def mean_gradient(self, laplace: LaplaceApproximation) -> Array:
        """Return about the gradient's mean under the normals, of shape (n, m)."""


@dataclass(frozen=True, eq=False)
class Clusters:
    """How `ClusteredEffects` are arranged."""

    blocks: Indices
    """Where each leading cluster's block stands among the pattern's entries, of shape (c, q, q)."""
    components: Indices
    """A label for each of the m effects. Those with different labels are independent."""

    @cached_property
    def n_leading(self) -> int:
        """The number of leading effects."""
        return math.prod(self.blocks.shape[:2])

    @cached_property
    def members(self) -> sparse.csr_array:
        """A row for each label, which marks its effects."""
        labels = self.components
        return sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))


class _Nodes(NamedTuple):
    """The k nodes of a rule for about a standard normal integrand, for each point and cluster."""

    coordinates: Array
    """Of shape (q, n, k, c)."""
    log_weights: Array
    """Of shape (n, k, c)."""


@cache
def _korobov(count: int, size: int) -> Array:
    """Return the points (size, count) of Korobov's (1959) lattice that best suits smooth functions."""
    multipliers = [k for k in range(1, count + 1) if math.gcd(k, count) == 1]
    generators = [[pow(k, j, count) for j in range(size)] for k in multipliers]
    options = np.multiply.outer(generators, np.arange(count)) % count / count
    # This is the worst-case error in a weighted Korobov space, by the second Bernoulli polynomial.
    errors = (1 + 10 * (options**2 - options + 1 / 6)).prod(axis=1).sum(axis=1)
    return options[errors.argmin()]


def _shifted_nodes(count: int, shifts: Array) -> _Nodes:
    """Map a lattice, under uniform shifts (q, n, c), from the unit cube to the real space."""
    size = len(shifts)
    fractions = shifts[:, :, None] + _korobov(count, size)[:, None, :, None]
    fractions = (fractions - (fractions >= 1)).clip(1e-15, 1 - 1e-15)
    if size in _NODE_COUNTS and count > 1:
        # Logistic tails, heavier than the integrand's, make it periodic, and the error then falls
        # very fast. With this scale, more nodes both lie closer together and reach further.
        near, far, scale = np.log(fractions), np.log(1 - fractions), count ** (0.5 / size) / 2
        return _Nodes(scale * (near - far), math.log(scale**size / count) - (near + far).sum(0))
    # That would waste most nodes in more dimensions. Folding makes antithetic pairs instead, from a
    # slightly wide normal. A single node is a plain draw, which is exact for a normal integrand.
    z, width = ndtri(np.abs(2 * fractions - 1).clip(1e-15)), 1.1 if count > 1 else 1
    volume = (width * math.sqrt(2 * math.pi)) ** size / count
    return _Nodes(width * z, (z**2).sum(axis=0) / 2 + math.log(volume))


@dataclass(frozen=True)
class LatticeRule(IntegrationRule):
    """The rule for `ClusteredEffects`."""

    clusters: Clusters
    nodes: int = 1
    """For each leading cluster."""
    repeats: int = 1
    """How often the other effects are drawn."""
    mean_gradient: Array | None = None
    """Moves the effects from their mode to their mean. The one from the tuning serves all points."""

    # The nodes make up for a rough normal, and the last Newton step for a rough mode.
    search_tolerance, weight_tolerance = 0.02, 1.5

    def tuned(self, laplace: LaplaceApproximation) -> Self:
        conditional, clusters = cast("ClusteredEffects", laplace.conditional), self.clusters
        # Take more nodes, and then more repeats, until a few trial weights vary little.
        rng, has_others = np.random.default_rng(0), clusters.n_leading < len(clusters.components)
        gradient = conditional.mean_gradient(laplace) if has_others else None
        centre = replace(self, mean_gradient=gradient)._centre(laplace)
        for nodes in _NODE_COUNTS.get(clusters.blocks.shape[1], _MORE_NODE_COUNTS):
            rule = replace(self, nodes=nodes, repeats=1, mean_gradient=gradient)
            tries = (rule._nodes(rng, 1) for _ in range(_PILOT_DRAWS))
            logs = [rule._log_terms(laplace, centre, 0 * centre, each) for each in tries]
            if np.var(logs, axis=0, ddof=1).sum() < _LEADING_VARIANCE:
                break
        while has_others and rule.repeats < _MOST_REPEATS:
            logs = [rule._by_component(laplace, rng).log_weights for _ in range(2 * _PILOT_DRAWS)]
            # The dearer a point already is, the less a further doubling pays.
            if np.var(logs, axis=0, ddof=1).sum() < _OTHER_VARIANCE * rule.repeats**0.5:
                break
            rule = replace(rule, repeats=2 * rule.repeats)
        return rule

    def log_integrals(self, laplace: LaplaceApproximation) -> Array:
        """Keep the other effects at their centre, and the nodes in one place."""
        centre = self._centre(laplace)
        return self._log_terms(laplace, centre, 0 * centre, self._fixed_nodes).sum(axis=1)

    def weigh(self, laplace: LaplaceApproximation, rng: np.random.Generator) -> Weighted:
        effects, logs = self._by_component(laplace, rng)
        return Weighted(effects, logs.sum(axis=1))

    @cached_property
    def _fixed_nodes(self) -> _Nodes:
        return self._nodes(np.random.default_rng(0), 1)

    def _nodes(self, rng: np.random.Generator, points: int) -> _Nodes:
        clusters, size, _ = self.clusters.blocks.shape
        return _shifted_nodes(self.nodes, rng.random((size, points, clusters)))

    def _centre(self, laplace: LaplaceApproximation) -> Array:
        """Return about the effects' means (n, m): one Newton step from the mode, by the mean gradient."""
        if self.mean_gradient is None:
            return laplace.modes
        gradients = np.broadcast_to(self.mean_gradient, laplace.modes.shape)
        return laplace.modes + laplace.conditional.pattern.solved(laplace.factors, gradients)

    def _by_component(self, laplace: LaplaceApproximation, rng: np.random.Generator) -> Weighted:
        """Return effects, and the log weight of each independent set of them, averaged over the repeats."""
        centre, clusters = self._centre(laplace), self.clusters
        z = np.zeros_like(centre)
        for repeat in range(self.repeats):
            z = -z if repeat % 2 else rng.standard_normal(centre.shape)
            # The leading effects come first in the factor. So this draws the others from their
            # marginal, and puts the leading ones at their conditional mean.
            z[:, : clusters.n_leading] = 0
            drawn = centre + laplace.conditional.pattern.unwhitened(laplace.factors, z)
            terms = self._log_terms(laplace, drawn, z, self._nodes(rng, len(z)), rng)
            logs = (clusters.members @ terms.T).T
            if not repeat:
                effects, totals = drawn, logs
                continue
            # Each independent set keeps one repeat's draw, chosen in proportion to its weight.
            totals = np.logaddexp(totals, logs)
            is_taken = rng.random(logs.shape) < np.exp(logs - totals)
            effects = np.where(is_taken[:, clusters.components], drawn, effects)
        return Weighted(effects, totals - np.log(self.repeats))

    def _log_terms(
        self,
        laplace: LaplaceApproximation,
        effects: Array,
        z: Array,
        nodes: _Nodes,
        rng: np.random.Generator | None = None,
    ) -> Array:
        """Return each effect's term (n, m) in the log weight of `effects`, drawn from the normals by `z`.

        A leading cluster's sum over its nodes stands with its first effect. With an `rng`, the
        cluster is also moved, within `effects`, to a node that is drawn by its share of that sum.
        """
        conditional, leading = (
            cast("ClusteredEffects", laplace.conditional),
            self.clusters.n_leading,
        )
        # Each cluster's block of the factor has the shape (n, 1, c, q, q), and `size` is q.
        lower, size = laplace.factors[:, None, self.clusters.blocks], len(nodes.coordinates)
        moves: list[Array] = []
        for j in reversed(range(size)):  # Back substitution in each cluster's block of the factor.
            known = sum(lower[..., i, j] * move for i, move in enumerate(moves, j + 1))
            moves.insert(0, (nodes.coordinates[j] - known) / lower[..., j, j])
        logs = conditional.cluster_log_densities(effects, moves) + nodes.log_weights
        logs = np.fmax(logs, -1e300)
        top = logs.max(axis=1, keepdims=True)
        sums = np.exp(logs - top).cumsum(axis=1)
        # Prior over proposal. The last line adds the proposal's determinant, and that of the nodes.
        terms = conditional.log_priors(effects) + (z**2 + math.log(2 * math.pi)) / 2
        terms[:, :leading] = 0
        terms[:, :leading:size] = top[:, 0] + np.log(sums[:, -1])
        if rng is not None:
            picks = (sums < rng.random(top.shape) * sums[:, -1:]).sum(axis=1, keepdims=True)
            for j, move in enumerate(moves):
                effects[:, j:leading:size] += np.take_along_axis(move, picks, axis=1)[:, 0]
        return terms - np.log(conditional.pattern.diagonal(laplace.factors))
