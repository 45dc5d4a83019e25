"""The likelihood of a mixed model with its random effects integrated out, without bias.

The effects of all groupings but the largest are drawn from Laplace's normal. Given those, each
cluster of the largest has an integral over its few effects, which a randomised lattice rule gives
all but exactly. So the weights stay even with thousands of small clusters.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bih_pymc.data.design import chunks
from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.nodes import Lattice, Nodes, lattices
from bih_pymc.models.generalized.normals import EffectMatrix, Given, Normals
from bih_pymc.probability.resampling import Weighted

_CHUNK = 2**17
_PILOT = 6
_LEADING_VARIANCE, _OTHER_VARIANCE = 0.15, 0.6
"""Of a log weight, from the leading grouping and from the others."""
_MOST_REPEATS = 32


class Rule(NamedTuple):
    """The nodes for each leading cluster, and how often the other effects are drawn."""

    lattice: Lattice
    repeats: int = 1
    pull: Array | None = None
    """The gradient that moves the effects from their mode to their mean, at the pilot's point."""


class Effects:
    """Estimates of the likelihood given the other parameters, less its `log_normalizer`."""

    def __init__(self, matrix: EffectMatrix) -> None:
        self.matrix, leading = matrix, matrix.random_effects[matrix.leading]
        self._span, self._shape = matrix.spans[matrix.leading], leading.shape
        self._sizes = np.bincount(leading.codes)
        self._firsts = self._sizes.cumsum() - self._sizes
        self._columns = [None if (z == 1).all() else z for z in leading.columns[matrix.order].T]
        self._has_others = len(matrix.random_effects) > 1
        self._steady: dict[Lattice, Nodes] = {}

    @cached_property
    def _members(self) -> sparse.csr_array:
        """A row for each set of effects that is independent of the others, which marks them."""
        labels = self.matrix.components
        return sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))

    def rule(self, given: Given, normals: Normals) -> Rule:
        """Choose the cheapest rule that keeps the weights even, by a pilot at one point."""
        if self.matrix.likelihood.is_normal:
            return Rule(Lattice(1, self._shape[1]))
        rng, pull = np.random.default_rng(0), self._pull(given, normals)
        centre = self._centre(normals, pull)
        for lattice in lattices(self._shape[1]):
            nodes = (self._nodes(lattice, rng) for _ in range(_PILOT))
            logs = [self._leading(given, normals, centre, each).log_weights for each in nodes]
            if np.var(logs, axis=0, ddof=1).sum() < _LEADING_VARIANCE:
                break
        rule = Rule(lattice, 1, pull)
        while self._has_others and rule.repeats < _MOST_REPEATS:
            tries = (self._by_component(given, normals, rule, rng) for _ in range(2 * _PILOT))
            logs = [each.log_weights for each in tries]
            if np.var(logs, axis=0, ddof=1).sum() < _OTHER_VARIANCE * rule.repeats**0.5:
                break
            rule = Rule(lattice, 2 * rule.repeats, pull)
        return rule

    def smooth(self, given: Given, normals: Normals, rule: Rule) -> Array:
        """Return a smooth approximation: the other effects stay at their centre, and the nodes in place."""
        if rule.lattice not in self._steady:
            self._steady[rule.lattice] = self._nodes(rule.lattice, np.random.default_rng(0))
        centre, nodes = self._centre(normals, rule.pull), self._steady[rule.lattice]
        return self._terms(given, normals, centre, 0.0, nodes).log_weights.sum(axis=1)

    def weigh(
        self, given: Given, normals: Normals, rule: Rule, rng: np.random.Generator
    ) -> Weighted:
        """Return a draw of all effects for each point, weighted by an estimate of its likelihood."""
        effects, logs = self._by_component(given, normals, rule, rng)
        return Weighted(effects, logs.sum(axis=1))

    def _nodes(self, lattice: Lattice, rng: np.random.Generator, count: int = 1) -> Nodes:
        return lattice.nodes(rng.random((self._shape[1], count, self._shape[0])))

    def _pull(self, given: Given, normals: Normals) -> Array | None:
        """Return the average score over each row's spread. The leading effects alone need none."""
        if not self._has_others:
            return None
        matrix, slopes = self.matrix, self.matrix.likelihood.score_and_curvature
        eta = given.eta + matrix.by_row(normals.modes)
        spreads = matrix.row_sds(normals.factors).clip(max=2)
        below, at, above = (slopes(eta + k * spreads, given.aux_params).score for k in (-1, 0, 1))
        return matrix.by_effect((below + above) / 2 - at)

    def _centre(self, normals: Normals, pull: Array | None) -> Array:
        """Move from the mode to about the mean."""
        if pull is None:
            return normals.modes
        pattern = self.matrix.pattern
        whitened = pattern.whitened(normals.factors, np.broadcast_to(pull, normals.modes.shape))
        return normals.modes + pattern.coloured(normals.factors, whitened)

    def _by_component(
        self, given: Given, normals: Normals, rule: Rule, rng: np.random.Generator
    ) -> Weighted:
        """Return effects, and the log weight of each independent set of them, averaged over the repeats."""
        centre, count = self._centre(normals, rule.pull), len(given.eta)
        z = np.zeros_like(centre)
        for repeat in range(rule.repeats):
            z = -z if repeat % 2 else rng.standard_normal(centre.shape)
            z[:, self._span] = 0
            drawn = centre + self.matrix.pattern.coloured(normals.factors, z)
            nodes = self._nodes(rule.lattice, rng, count)
            drawn, terms = self._terms(given, normals, drawn, z, nodes, rng)
            logs = (self._members @ terms.T).T
            if not repeat:
                effects, totals = drawn, logs
                continue
            totals = np.logaddexp(totals, logs)
            is_taken = rng.random(logs.shape) < np.exp(logs - totals)
            effects = np.where(is_taken[:, self.matrix.components], drawn, effects)
        return Weighted(effects, totals - np.log(rule.repeats))

    def _terms(
        self,
        given: Given,
        normals: Normals,
        effects: Array,
        z: Array | float,
        nodes: Nodes,
        rng: np.random.Generator | None = None,
    ) -> Weighted:
        """Return the effects, the leading ones drawn if there is an `rng`, and each one's log weight."""
        matrix, count = self.matrix, len(effects)
        terms = z**2 / 2 - np.log(matrix.pattern.diagonal(normals.factors))
        for k, (span, whitener) in enumerate(zip(matrix.spans, given.whiteners, strict=True)):
            logs = np.log(np.diagonal(whitener, axis1=1, axis2=2))[:, None]
            whitened = effects[:, span].reshape(count, -1, whitener.shape[1]) @ whitener.mT
            terms[:, span] += (logs - whitened**2 / 2 * (k != matrix.leading)).reshape(count, -1)
        moves, by_cluster = self._leading(given, normals, effects, nodes, rng)
        terms[:, self._span][:, :: self._shape[1]] += by_cluster
        if rng is not None:
            effects[:, self._span] += moves.reshape(count, -1)
        return Weighted(effects, terms)

    def _leading(
        self,
        given: Given,
        normals: Normals,
        effects: Array,
        nodes: Nodes,
        rng: np.random.Generator | None = None,
    ) -> Weighted:
        """Integrate each leading cluster's effects around some values; with an `rng`, choose a node too."""
        matrix, size = self.matrix, self._shape[1]
        lower = normals.factors[:, None, matrix.blocks[matrix.leading]]
        moves: dict[int, Array] = {}
        for j in reversed(range(size)):
            known = sum(lower[..., i, j] * move for i, move in moves.items())
            moves[j] = (nodes.coordinates[j] - known) / lower[..., j, j]
        centres = effects[:, None, self._span].reshape(len(effects), 1, *self._shape)
        whitener = given.whiteners[matrix.leading][:, None, None]
        logs = nodes.log_weights + np.zeros_like(moves[0])
        for i in range(size):
            parts = (whitener[..., i, j] * (centres[..., j] + moves[j]) for j in range(i + 1))
            logs -= sum(parts) ** 2 / 2
        eta = (given.eta + matrix.by_row(effects))[:, None]
        for some in chunks(logs.shape[1], _CHUNK // given.eta.size):
            moved = eta
            for j, column in enumerate(self._columns):
                part = moves[j][:, some].repeat(self._sizes, axis=2)
                moved = moved + (part if column is None else part * column)
            terms = matrix.likelihood.logp(moved, given.aux_params[:, None])
            logs[:, some] += np.add.reduceat(terms, self._firsts, axis=2)
        logs = np.fmax(logs, -1e300)
        top = logs.max(axis=1, keepdims=True)
        sums = np.exp(logs - top).cumsum(axis=1)
        chosen = np.empty(0)
        if rng is not None:
            picks = (sums < rng.random(top.shape) * sums[:, -1:]).sum(axis=1, keepdims=True)
            picked = [np.take_along_axis(moves[j], picks, 1) for j in range(size)]
            chosen = np.stack(picked, axis=-1)
        return Weighted(chosen, top[:, 0] + np.log(sums[:, -1]))
