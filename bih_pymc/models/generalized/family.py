"""TRANSITIONAL: the GLM solver."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bih_pymc.constrained.polytope import tied
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.hypotheses.standardized import is_conditionally_normal, without_divisors
from bih_pymc.models.base import Solver
from bih_pymc.models.generalized.density import PriorDensity
from bih_pymc.models.generalized.maximum import point_estimate
from bih_pymc.models.generalized.posterior import MixedDensity, PosteriorDensity, posterior_density
from bih_pymc.models.generalized.summary import MOST_MIXED, GeneralizedSummary
from bih_pymc.models.regression.graph import row_log_likelihood
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import (
    CHAIN_PRECISION,
    EXACT_PRECISION,
    Prior,
    Update,
)
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.counting import count_draws
from bih_pymc.probability.estimate import Effort, Estimate, Mass
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.probability.weighted import ByDensity, without_zeros


@dataclass(frozen=True)
class GlmSolver(Solver):
    name = "GLM"

    data: GeneralizedSummary

    def objection(self, prior: Prior, hypothesis: Hypothesis) -> str | None:
        spec = self.data.spec
        if prior.is_vague if isinstance(prior, Encompassing) else getattr(prior, "vague", False):
            return "the prior is improper"
        if spec.random_effects and spec.whole.size > MOST_MIXED:
            return f"the model has random effects and over {MOST_MIXED} coefficients"
        if spec.is_two_level and "V" in spec.parameters.locate(hypothesis.parameters):
            return "the hypothesis names V"
        return None

    def posterior(self, prior: JointPrior) -> PosteriorDensity:
        return posterior_density(self.data.rows, prior, prior.others).started(self.data.fit.outline)

    def condition(self, prior: JointPrior) -> Update:
        rows = self.data.rows
        posterior = ByDensity(self.posterior(prior))
        precision = CHAIN_PRECISION if rows.random_effects else EXACT_PRECISION
        return Update(
            _Prior(PriorDensity(rows, prior, prior.others)),
            posterior,
            posterior.evidence,
            precision,
        )

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate:
        return point_estimate(self.data, positions)

    def log_likelihood(self, prior: Prior, chains: Chains) -> list[Array]:
        return row_log_likelihood(self.data.spec, prior, chains)

    def draws(
        self, prior: JointPrior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Resample weighted points, and add the offsets behind any random effects."""
        density = self.posterior(prior)
        zeros, rest = without_zeros(
            without_divisors(hypothesis, self.data.parameters.positive), density
        )
        density = density.at_zero(zeros) if zeros else density
        if isinstance(density, MixedDensity):
            density.keeps_effects = True
        shape = sampler.chains, sampler.draws
        try:
            points = density.integrator(sampler.rng).draws(rest, sampler.rng, shape[0] * shape[1])
        except UnsuitedError:
            return None
        values = tied(density.values(points), rest)
        values[:, sorted(zeros)] = 0.0
        arrays = self.data.parameters.split(values)
        if random_effects := self.data.rows.random_effects:
            effects, spans = points[:, len(density.mode) :], self.data.rows.effects.matrix.spans
            for each, span, root in zip(
                random_effects, spans, density.at(points).cov_factors, strict=True
            ):
                centred = effects[:, span].reshape(len(points), *each.shape)
                arrays[f"u_offset{each.suffix}"] = centred @ np.linalg.inv(root).mT
        return {name: x.reshape(*shape, *x.shape[1:]) for name, x in arrays.items()}


@dataclass(frozen=True)
class _Prior(ByDensity):
    """A prior that can be drawn from, and whose coefficients are normal given the other parameters."""

    density: PriorDensity

    def evidence(self, effort: Effort) -> Estimate:
        return Estimate(0.0)

    def _inside(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        normal = self.density.normal

        def exact() -> Mass | None:
            is_plain = (
                max(hypothesis.parameters, default=0) < len(normal.names) and not normal.scaling
            )
            if is_plain or is_conditionally_normal(hypothesis, range(len(normal.names))):
                return normal.given_variances(self._spreads).mass(hypothesis, effort)
            return None

        count = partial(self.count, hypothesis, effort)
        integrator = partial(self._integrator, effort.rng)
        return best_mass(hypothesis, effort, exact=exact, count=count, integrator=integrator)

    def _spreads(self, rng: np.random.Generator, size: int) -> Values:
        values = self.density.values(self.density.prior_points(rng, size))
        return dict(enumerate(values.T[self.density.count :], self.density.count))

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        return count_draws(self, hypothesis, effort, 20 * len(self.density.mode))

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        values = self.density.values(self.density.prior_points(rng, size))
        return {position: values[:, position] for position in hypothesis.parameters}
