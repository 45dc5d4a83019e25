"""Hypotheses under a distribution that is known by its draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.hypotheses.cells import covers_everything
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.counting import (
    FEWEST_HITS,
    require_no_ties,
    share_mass,
    uncountable_error,
)
from bih_pymc.probability.estimate import Effort, Estimate, Mass, Route
from bih_pymc.probability.sampling.integrator import Integrator

_MOST_SETS = 40
"""The sets of `further` chains for one count. Each takes under a second, and a graph may take minutes."""


def effective_size(chains: Array, method: str = "mean") -> float:
    """Return ArviZ's effective sample size of draws (chain, draw), but no more than their number."""
    from arviz_stats.base import array_stats  # Slow to import, and the exact routes do without.

    size = float(array_stats.ess(np.asarray(chains, dtype=float), method=method))
    return min(size, chains.size) if np.isfinite(size) else float(chains.size)


def chain_mass(hits: Array, values: Values, route: Route = Route.CHAINS) -> Mass:
    """Return the share of hits (chain, draw), with an error from their effective number."""
    share, size = float(hits.mean()), effective_size(hits)
    if min(share, 1 - share) * size < 3 * FEWEST_HITS:
        # An indicator that hardly changes says nothing about mixing, but the parameters do.
        size = min(size, *(effective_size(chains, "bulk") for chains in values.values()))
    return share_mass(share * size, size, route)


@dataclass
class Once[T]:
    """A call that is made when it is first needed. Unlike `functools.cache`, it can be pickled."""

    call: Callable[[], T]

    @cached_property
    def _result(self) -> T:
        return self.call()

    def __call__(self) -> T:
        return self._result


@dataclass(frozen=True)
class Sampled:
    """Draws of some parameters by chain and, where the density is known, a way to go further."""

    values: Values
    """An array (chain, draw) for the position of each parameter."""
    integrator: Callable[[], Integrator | None] = lambda: None
    route: Route = Route.CHAINS
    may_have_modes: bool = False
    """Whether the chains may have missed a mode, or have shared several out wrongly."""
    is_verified: bool = True
    """False if only a statistical test says that the chains follow the density. It can miss a shift."""
    further: Callable[[], Values | None] = lambda: None
    """Gives another set of chains, where a sampler of the model's own makes that cheap."""

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        count = partial(self._extended_count, hypothesis, effort)
        choose = partial(best_mass, count=count, integrator=self.integrator)
        return choose(
            hypothesis, effort, may_have_modes=self.may_have_modes, is_verified=self.is_verified
        )

    def _extended_count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count the draws, and `further` ones as long as a few more sets would give the precision."""
        values, counted = self.values, self.count(hypothesis, effort)
        for sets in range(1, _MOST_SETS):
            n_required = sets * (counted.error / effort.precision) ** 2
            if not sets < n_required <= _MOST_SETS or (more := self.further()) is None:
                break
            values = {k: np.concatenate([values[k], more[k]]) for k in hypothesis.parameters}
            counted = replace(self, values=values).count(hypothesis, effort)
        return counted

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        if hypothesis.has_equality:
            raise uncountable_error(hypothesis)
        values = {position: self.values[position] for position in hypothesis.parameters}
        require_no_ties(hypothesis, values)
        if not values or covers_everything(hypothesis.regions):
            return Mass(Estimate(0.0))
        return chain_mass(hypothesis.holds(values).astype(float), values, self.route)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Return the draws that there are."""
        return {p: self.values[p].ravel() for p in hypothesis.parameters}
