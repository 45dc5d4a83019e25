"""Hypotheses under a distribution that is known by its `Density`, and so needs no chains.

The weighted points of importance sampling stand in for draws. Their weighted share gives a mass where
that is precise enough, and otherwise `choice.py` samples within the constraints. An SD that is set to
zero lies on the edge of its support, so that equality is weighed as a smaller model: by the Savage-Dickey
ratio, the posterior's density there is the prior's times the ratio of the two marginal likelihoods.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.special import softmax

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Expression, Hypothesis, Values, parameter
from bih_pymc.hypotheses.cells import covers_everything
from bih_pymc.hypotheses.expressions import solutions
from bih_pymc.hypotheses.hypothesis import unconstrained
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.constants import HALF_VARIANCE
from bih_pymc.probability.counting import share_mass, uncountable_error
from bih_pymc.probability.density import Density, UnsuitedError, numerical_guard
from bih_pymc.probability.effects.events import EffectsSampler
from bih_pymc.probability.effects.named import names_effects
from bih_pymc.probability.estimate import Distribution, Effort, Estimate, Mass
from bih_pymc.probability.resampling import systematic_resample

_MOST_DRAWS = 4_000
"""The most draws that `ByDensity.draw` gives, which is as many as four chains hold."""
_MOST_VALUES = 2_000_000
"""In all draws of the effects, which are fewer where thousands of clusters would fill the memory."""
_FEW_DRAWS = 128
"""They tell which side of a hypothesis on the effects is the smaller."""


def without_zeros(
    hypothesis: Hypothesis, edges: Collection[int]
) -> tuple[frozenset[int], Hypothesis]:
    """Return the parameters among `edges` that a hypothesis sets to zero, and its other constraints."""
    if set(edges).isdisjoint(hypothesis.parameters):
        return frozenset(), hypothesis
    solved = solutions(hypothesis.equalities)
    zeros = frozenset(k for k, value in solved.items() if k in edges and value == Expression())
    ties = tuple(parameter(k) - value for k, value in solved.items() if k not in zeros)
    return zeros, replace(hypothesis, equalities=ties) if zeros else hypothesis


def _unsuited() -> Distribution:
    raise ModelError("Importance sampling failed its checks here. Pass chains as idata=.")


@dataclass(frozen=True)
class ByDensity:
    """A posterior whose masses are ratios of integrals of its density."""

    density: Density
    fallback: Callable[[], Distribution] | None = _unsuited
    """Gives this posterior by another route where a check fails. With None, `UnsuitedError` passes."""
    failures: list[str] = field(default_factory=list, init=False)
    """Why the fallback was taken, each time that it was."""
    _integrators: list[EffectsSampler] = field(default_factory=list, init=False)

    def integrator(self, rng: np.random.Generator) -> EffectsSampler:
        """Return the importance sampler that all hypotheses share, so that it searches once."""
        if not self._integrators:
            self._integrators.append(EffectsSampler(self.density, rng))
        return self._integrators[0]

    def _instead(self, error: UnsuitedError) -> Distribution:
        if self.fallback is None:
            raise error
        self.failures.append(str(error))
        return self.fallback()

    def _values(self, points: Array) -> Values:
        return dict(zip(self.density.positions, self.density.values(points).T, strict=True))

    def evidence(self, effort: Effort) -> Estimate:
        """Return the integral of the density; raise `UnsuitedError` if a check fails."""
        return self.integrator(effort.rng).evidence(effort)

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        zeros, rest = without_zeros(hypothesis, self.density.edges)
        try:
            return self._at_edge(zeros, rest, effort) if zeros else self._inside(rest, effort)
        except UnsuitedError as error:
            if zeros:  # Chains cannot reach an edge, so they are no way out there.
                raise ModelError(
                    f"{hypothesis.name} sets an SD to zero, and importance sampling failed there. "
                    f"{error} Bound the SD by a small number instead."
                ) from None
            return self._instead(error).mass(hypothesis, effort)

    def _inside(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        count = partial(self._weighted_share, hypothesis, effort)
        if names_effects(self.density, hypothesis):
            count = partial(self._rough_share, hypothesis, effort)
        return best_mass(
            hypothesis, effort, count=count, integrator=partial(self.integrator, effort.rng)
        )

    def _at_edge(self, zeros: frozenset[int], rest: Hypothesis, effort: Effort) -> Mass:
        """Return the density at the edge: the prior's, times the Bayes factor of the smaller model."""
        density = Estimate(sum(self.density.edges[position] for position in zeros))
        return Mass(
            density * self.within(type(self)(self.density.at_zero(zeros)), rest, effort).inside
        )

    def within(self, smaller: "ByDensity", rest: Hypothesis, effort: Effort) -> Mass:
        """Return the integral of a smaller model's density within some constraints, over that of this one."""
        effort = effort.scaled(HALF_VARIANCE) if rest.parameters else effort
        ratio = smaller.evidence(effort.scaled(HALF_VARIANCE)) / self.evidence(
            effort.scaled(HALF_VARIANCE)
        )
        return Mass(ratio * smaller._inside(rest, effort).inside if rest.parameters else ratio)

    def _weighted(self, effort: Effort) -> tuple[Values, Array]:
        points, log_weights = self.integrator(effort.rng).weighted_points(
            effort.scaled(HALF_VARIANCE)
        )
        return self._values(points), log_weights

    def _rough_share(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count a few of the weighted points, each with one draw of its effects."""
        effects, rng = self.density.named_effects, effort.rng
        assert effects is not None
        points, log_weights = self.integrator(rng).weighted_points(effort.scaled(HALF_VARIANCE))
        points = points[systematic_resample(log_weights[None], rng, _FEW_DRAWS)]
        with numerical_guard():
            values = effects.values_of(hypothesis.parameters)(
                points, effects.weigh(points, rng).points
            )
        hits = hypothesis.holds(dict(zip(hypothesis.parameters, values.T, strict=True)))
        return share_mass(hits.sum() / 2, _FEW_DRAWS / 2)

    def _weighted_share(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Return the weighted share of hits, with the error of as many independent draws as it is worth."""
        if hypothesis.has_equality:
            raise uncountable_error(hypothesis)
        if not hypothesis.parameters or covers_everything(hypothesis.regions):
            return Mass(Estimate(0.0))
        if names_effects(self.density, hypothesis):
            drawn = self._with_effects(hypothesis, effort.rng, _MOST_DRAWS)
            # Resampling repeats some draws, which at worst doubles the variance.
            return share_mass(hypothesis.holds(drawn).sum() / 2, _MOST_DRAWS / 2)
        values, log_weights = self._weighted(effort)
        weights, hits = softmax(log_weights), hypothesis.holds(values)
        share, worth = float(weights @ hits), 1 / float(weights @ weights)
        # That is Kish's effective size, unless the variance of this very share shows a smaller one.
        if 0 < hits.mean() < 1 and (variance := float(weights**2 @ (hits - share) ** 2)):
            worth = min(worth, max(share * (1 - share) / variance, 1))
        return share_mass(min(share, 1) * worth, worth)

    def _with_effects(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        drawn = self.integrator(rng).drawn(hypothesis.parameters, rng, size)
        return dict(zip(hypothesis.parameters, np.ascontiguousarray(drawn.T), strict=True))

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count the weighted points."""
        try:
            return self._weighted_share(hypothesis, effort)
        except UnsuitedError as error:
            return self._instead(error).count(hypothesis, effort)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Choose among the weighted points that there are or, for many draws, among new ones."""
        try:
            if names_effects(self.density, hypothesis):
                most = np.clip(_MOST_VALUES // len(hypothesis.parameters), _FEW_DRAWS, _MOST_DRAWS)
                return self._with_effects(hypothesis, rng, min(size, int(most)))
            if size > _MOST_DRAWS or self.density.has_heavy_tails:
                points = self.integrator(rng).draws(unconstrained(), rng, min(size, _MOST_DRAWS))
                return self._values(rng.permutation(points))
            values, log_weights = self._weighted(Effort(0.1, rng))
        except UnsuitedError as error:
            return self._instead(error).draw(hypothesis, rng, size)
        chosen = rng.permutation(systematic_resample(log_weights[None], rng, size))
        return {position: values[position][chosen] for position in hypothesis.parameters}
