"""Importance sampling for a model with discrete variables, which are dropped or summed out.

1. A variable on which neither the data nor the hypotheses depend, such as a missing count, integrates to one.
2. The others are summed over all their joint *states*, if those are few. That leaves a density of the
   continuous variables, under which a hypothesis on those is weighed as any other is.
3. If a hypothesis depends on the state, it reads differently in each: some constraints are decided, and the
   rest are on the continuous variables. The states in which it reads alike share one integral.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from pymc.distributions.distribution import PartialObservedRV
from pytensor.tensor import TensorVariable

from bih_pymc.errors import ModelError
from bih_pymc.graphs.batches import Draws, RandomGraphError, Tensors, constant_value, shape_of
from bih_pymc.graphs.centring import DrawFunction
from bih_pymc.graphs.density import GraphDensity, density_of
from bih_pymc.graphs.forms import distribution_name
from bih_pymc.graphs.forward import Forward
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Array, Expression, Hypothesis, Region, Values, unconstrained
from bih_pymc.probability.constants import HALF_VARIANCE
from bih_pymc.probability.density import Density, UnsuitedError, numerical_guard
from bih_pymc.probability.effects.events import EffectsSampler
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.sampling import sums
from bih_pymc.probability.sampling.integrator import Integrator

MOST_STATES = 1024
"""Each multiplies the cost of a point. This admits ten indicators, or a change point among 1,000 times."""
_MOST_READINGS = 16
"""Each takes a graph, a search and a sample of its own."""
_PROBES = 24
"""The draws of each kind on which a constraint must not vary, for a state to decide it."""

_RANGES: dict[str, Callable[..., tuple[TensorVariable | int, TensorVariable | int]]] = {
    "bernoulli": lambda p: (0, 1),
    "binomial": lambda n, p: (0, n),
    "beta_binomial": lambda n, a, b: (0, n),
    "categorical": lambda p: (0, p.shape[-1] - 1),
    "discrete_uniform": lambda lower, upper: (lower, upper),
    "hypergeometric": lambda good, bad, n: (0, n),
}
"""The least and the greatest value of each distribution with finitely many, from its parameters."""


def sampler_of(
    view: View,
    variables: Tensors,
    others: Tensors,
    source: DrawFunction,
    positions: Sequence[int],
    rng: np.random.Generator,
    are_draws_independent: bool = False,
) -> Integrator | None:
    """Return importance sampling under the density of some variables times some `others` terms.

    The result is None if they have point masses that cannot be summed over, or if the density is random.
    """
    continuous = [v for v in variables if not is_discrete(v)]
    needed = view.sources(
        [view.vector(positions), *continuous, *(x for v in others for x in v.owner.inputs)]
    )
    variables = [v for v in variables if v in needed or isinstance(v.owner.op, PartialObservedRV)]
    terms = [*variables, *others]
    if not continuous or (states := _states([v for v in variables if is_discrete(v)])) is None:
        return None
    summed = partial(density_of, view, continuous, terms, source, positions)
    if (density := summed(states=states)) is None:
        return None
    density.are_draws_independent = are_draws_independent
    if not states:
        return EffectsSampler(density, rng)
    return _SummedSampler(density, rng, view, states, summed, source)


def is_discrete(variable: TensorVariable) -> bool:
    return not variable.dtype.startswith("float")


def _states(variables: Tensors) -> Draws | None:
    """Return every joint value of some discrete variables, as draws; None if there are too many."""
    values = []
    for variable in variables:
        node = variable.owner
        if (ends := _RANGES.get(distribution_name(node))) is None:
            return None
        try:
            low, high = (
                x if isinstance(x, int) else constant_value(x)
                for x in ends(*node.op.dist_params(node))
            )
        except RandomGraphError:
            return None
        values += [range(int(np.min(low)), int(np.max(high)) + 1)] * math.prod(shape_of(variable))
    if math.prod(map(len, values)) > MOST_STATES:
        return None
    table, states = np.array(list(product(*values))), {}
    for variable in variables:
        own, table = np.hsplit(table, [math.prod(shape_of(variable))])
        states[variable] = own.reshape(-1, *shape_of(variable)).astype(variable.dtype)
    return states


class _SummedSampler(EffectsSampler):
    """The `density` is the sum over all states. `summed` gives that over any of them."""

    def __init__(
        self,
        density: GraphDensity,
        rng: np.random.Generator,
        view: View,
        states: Draws,
        summed: Callable[..., GraphDensity | None],
        source: DrawFunction,
    ) -> None:
        super().__init__(density, rng)
        self._view, self._states, self._summed, self._source = view, states, summed, source

    def _depends_on_state(self, hypothesis: Hypothesis) -> bool:
        sources = self._view.sources([self._view.vector(hypothesis.parameters)])
        return not self._states.keys().isdisjoint(sources)

    def density_for_smc(self, hypothesis: Hypothesis) -> Density | None:
        return None if self._depends_on_state(hypothesis) else self.density

    @numerical_guard()
    def mass(self, hypothesis: Hypothesis, effort: Effort, is_complement: bool = False) -> Estimate:
        if not self._depends_on_state(hypothesis):
            return super().mass(hypothesis, effort, is_complement)
        readings = self._readings(hypothesis, is_complement)
        if not 0 < len(readings) <= _MOST_READINGS:
            raise UnsuitedError(
                f"The hypothesis reads in {len(readings)} ways over the discrete states."
            )
        terms = [self._term(states, reading, is_complement) for reading, states in readings]
        denominator = self.evidence(effort.scaled(HALF_VARIANCE))
        return sums.total(terms, effort.beside(denominator)) / denominator

    def _term(self, chosen: list[int], reading: Hypothesis, is_complement: bool) -> sums.Term:
        density = self._summed(states={v: values[chosen] for v, values in self._states.items()})
        assert density is not None
        density.has_draws = False  # The draws are of all states, so they only start the search.
        sampler = Integrator(density.retaining_named_effects(), self.rng)
        return lambda effort: sampler.integral(reading, effort, is_complement)

    def _readings(
        self, hypothesis: Hypothesis, is_complement: bool
    ) -> list[tuple[Hypothesis, list[int]]]:
        """Return what is left of a hypothesis in each set of states, unless the event is empty there."""
        found: dict[tuple[Hypothesis, bytes], list[int]] = {}
        for state, named in enumerate(self._probed(hypothesis.parameters)):
            values = dict(zip(hypothesis.parameters, named.T, strict=True))
            reading = _undecided(hypothesis, values)
            if is_complement and not reading.parameters:
                reading = replace(reading, regions=() if reading.regions else (Region(),))
            if reading.regions:
                key = reading, b"".join(values[k].tobytes() for k in reading.parameters)
                found.setdefault(key, []).append(state)
        return [(reading, states) for (reading, _), states in found.items()]

    def _probed(self, positions: Sequence[int]) -> Array:
        """Return some parameters (states, probes, k), at draws of the posterior and of the prior."""
        named, rng = self._view.vector(positions), np.random.default_rng(0)
        variables = self._view.sources([named])
        parts = [self._source(rng, _PROBES)]
        with suppress(ModelError):
            parts.append(Forward(self._view, variables).draw(rng, _PROBES))
        count, size = len(next(iter(self._states.values()))), _PROBES * len(parts)
        draws = {v: np.concatenate([x[v] for x in parts] * count) for v in variables}
        draws |= {v: values.repeat(size, axis=0) for v, values in self._states.items()}
        return self._view.batched([named])(draws, count * size)[0].reshape(count, size, -1)


def _undecided(hypothesis: Hypothesis, values: Values) -> Hypothesis:
    """Drop the constraints that are constant in some draws. No region is left if the hypothesis fails."""

    def constant(row: Expression) -> float | None:
        slacks = np.ravel(row.evaluate(values))
        return float(slacks[0]) if (slacks == slacks[0]).all() else None

    if decided := [x for x in map(constant, hypothesis.ties) if x is not None]:
        if 0 in decided:
            raise UnsuitedError(
                "An equality holds with positive probability, so it has no density."
            )
        return replace(unconstrained(), regions=())
    regions = []
    for region in hypothesis.regions:
        slacks = {row: constant(row) for row in region.rows}
        if all(slack is None or slack > 0 for slack in slacks.values()):
            regions.append(Region.of([row for row, slack in slacks.items() if slack is None]))
    return replace(hypothesis, regions=(Region(),) if Region() in regions else tuple(regions))
