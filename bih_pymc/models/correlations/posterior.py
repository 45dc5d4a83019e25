"""Hypotheses on correlations under their exact posterior."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Values, unconstrained
from bih_pymc.models.correlations.densities import Covariances, Free, Tied
from bih_pymc.models.correlations.feasibility import inner_entries
from bih_pymc.models.correlations.likelihood import Likelihood
from bih_pymc.models.correlations.matrices import Block
from bih_pymc.models.correlations.ties import Ties
from bih_pymc.probability.choice import best_draws
from bih_pymc.probability.estimate import Distribution, Effort, Estimate, Mass
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.probability.sampling.integrator import guarded
from bih_pymc.probability.weighted import ByDensity

MOST_CORRELATIONS = 400


def _unsuited() -> Distribution:
    raise ModelError(
        "The posterior is too far from normal for importance sampling, as with few rows for many "
        "columns. Build the model on only the named columns, and pass its chains as idata=."
    )


@dataclass(frozen=True)
class Posterior:
    """The correlations of some columns, given each group's likelihood for all columns."""

    likelihoods: Sequence[Likelihood]
    columns: tuple[int, ...]
    eta: float
    _known: dict[Block, tuple[Free, ByDensity]] = field(default_factory=dict, init=False)

    def _block(self, hypothesis: Hypothesis) -> Block:
        named = Block.named(hypothesis.parameters, len(self.likelihoods[0].estimate))
        return replace(named, columns=self.columns)

    def _free(self, block: Block) -> tuple[Free, ByDensity]:
        if len(block.positions) > MOST_CORRELATIONS:
            raise ModelError(
                f"The groups and columns that are named have {len(block.positions):,} correlations, "
                f"past the limit of {MOST_CORRELATIONS}."
            )
        if block not in self._known:
            mine = [self.likelihoods[group] for group in block.groups]
            if len(block.columns) < block.size:
                mine = [each.of_columns(list(block.columns)) for each in mine]
            self._known[block] = (free := Free(mine, self.eta)), ByDensity(free, _unsuited)
        return self._known[block]

    def _tied(self, block: Block, hypothesis: Hypothesis) -> Tied:
        if (inner := inner_entries(block, hypothesis.equalities)) is None:
            raise UnsuitedError
        with guarded():
            return Tied(self._free(block)[0], Ties(block, hypothesis.equalities), inner)

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of a hypothesis by the best route."""
        if not hypothesis.parameters:
            return Mass(Estimate(0.0))
        block = self._block(hypothesis)
        whole, local = self._free(block)[1], block.local(hypothesis)
        if hypothesis.equalities:
            with suppress(UnsuitedError):
                tied, rest = ByDensity(self._tied(block, hypothesis)), replace(local, equalities=())
                return whole.within(tied, rest, effort)
        return whole.mass(local, effort)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count weighted points."""
        if not hypothesis.parameters:
            return Mass(Estimate(0.0))
        block = self._block(hypothesis)
        return self._free(block)[1].count(block.local(hypothesis), effort)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Choose among weighted points."""
        block = self._block(hypothesis)
        drawn = self._free(block)[1].draw(block.local(hypothesis), rng, size)
        return {block.positions[k]: values for k, values in drawn.items()}

    def _each_group(self) -> list[Block]:
        size = len(self.likelihoods[0].estimate)
        return [Block((k,), self.columns, size) for k in range(len(self.likelihoods))]

    def evidence(self, effort: Effort) -> Estimate:
        """Return the marginal likelihood, if these are all the columns."""
        effort = effort.scaled(len(self.likelihoods) ** -0.5)
        parts = (self._free(block)[1].evidence(effort) for block in self._each_group())
        return math.prod(parts, start=Estimate(0.0))  # type: ignore[call-overload,no-any-return]

    def covariances(
        self, hypothesis: Hypothesis, rng: np.random.Generator, chains: int, size: int
    ) -> Array:
        """Draw under a hypothesis, by draw and group."""
        named, shape = self._block(hypothesis), (len(self.columns),) * 2
        jobs = [
            (each, unconstrained())
            for each in self._each_group()
            if each.groups[0] not in named.groups
        ]
        covs = np.empty((chains * size, len(self.likelihoods), *shape))
        for block, mine in [*jobs, (named, hypothesis)] if named.groups else jobs:
            density: Covariances = (
                self._tied(block, mine) if mine.equalities else self._free(block)[0]
            )
            rest = replace(block.local(mine), equalities=())
            points = best_draws(density.integrator(rng), rest, rng, chains, size)
            covs[:, list(block.groups)] = density.covariances(np.concatenate(points))
        return covs
