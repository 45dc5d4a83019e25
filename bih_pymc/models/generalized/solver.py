"""The solver of generalised linear and mixed models: importance sampling around the posterior's mode.

It needs no chains and no PyMC graph, only each row's log likelihood and its two derivatives.

1. A pilot fit under a weak prior (`pilot_fit.py`) gives the default prior its scale, and gives a
   start. It is made once, when the model is built.
2. Each parameter is mapped to a z that is standard normal under the prior (`density.py`).
3. Newton's method finds the posterior's mode and curvature in those coordinates (`posterior.py`).
4. Random effects are integrated out at each point, and never sampled (`effects.py` and
   `probability/effects`): Laplace's approximation (Tierney & Kadane, 1986) is corrected by a
   randomised lattice rule (Cranley & Patterson, 1976), which gives the likelihood without bias.
5. A hypothesis's posterior mass (its fit) is the integral of that density within its constraints, over
   the whole integral. Importance sampling gives both (`probability/sampling`). It stays consistent when
   each density is an unbiased estimate: importance sampling squared (Tran, Scharth, Pitt & Kohn, 2013).
6. Its prior mass (its complexity) is mostly exact, since the coefficients' prior is normal given the
   other parameters.

`sd = 0` lies on the edge of the support, so its Bayes factor is that of the model without the effect.
For any other hypothesis, the caller turns to chains where importance sampling fails its checks. Draws are
resampled weighted points.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bih_pymc.assumptions.adjustment import Adjustment
from bih_pymc.constrained.polytope import tied
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.hypotheses.standardized import without_divisors
from bih_pymc.models.base import Solver
from bih_pymc.models.generalized.density import PriorDensity, RegressionPrior
from bih_pymc.models.generalized.maximum import point_estimate
from bih_pymc.models.generalized.named import study_offsets
from bih_pymc.models.generalized.pilot_fit import resistant_mode_and_axes
from bih_pymc.models.generalized.posterior import GlmmPosterior, GlmPosterior, PosteriorDensity
from bih_pymc.models.generalized.summary import MOST_MIXED, GeneralizedSummary
from bih_pymc.models.linear.group_variances import LinearData
from bih_pymc.models.regression.graph import row_log_likelihood
from bih_pymc.models.regression.prior import JointPrior, mapped_under
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import CHAIN_PRECISION, CHAIN_REFINEMENT, EXACT_PRECISION, Prior, Update
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.effects.events import EffectsSampler
from bih_pymc.probability.weighted import ByDensity, without_zeros

_MOST_ROBUST = 101
"""That is 100 and `nu`. Under Student-t errors the search takes many starts, so past it chains are quicker."""


@dataclass(frozen=True)
class GlmSolver(Solver):
    """Weighs any regression whose likelihood gives each row's log density."""

    name = "GLM"

    data: GeneralizedSummary
    resistant_fit: LinearData | None = None
    """Under Student-t errors, the linear fit that takes the place of the pilot fit."""
    adjustment: Adjustment | None = None

    def objection(self, prior: Prior, hypothesis: Hypothesis) -> str | None:
        spec = self.data.spec
        if prior.is_vague if isinstance(prior, Encompassing) else getattr(prior, "vague", False):
            return "the prior is improper"
        if self.resistant_fit:
            if not isinstance(prior, Encompassing | JointPrior) or prior.sigma2:
                return "the prior is not the encompassing one with an unknown sigma2"
            if len(spec.parameters.names) > _MOST_ROBUST:
                return f"the model has Student-t errors and over {_MOST_ROBUST} parameters"
        if spec.random_effects and spec.whole.size > MOST_MIXED:
            return f"the model has random effects and over {MOST_MIXED} coefficients"
        if spec.is_two_level and "V" in spec.parameters.locate(hypothesis.parameters):
            return "the hypothesis names V"
        return None

    def posterior(self, prior: JointPrior) -> PosteriorDensity:
        """Return the posterior's density, whitened at its mode."""
        spec = self.data.spec
        fit, adjusted = self.resistant_fit, mapped_under(self.adjustment, prior)
        start = resistant_mode_and_axes(fit) if fit else self.data.fit.mode_and_axes
        if self.adjustment:
            coefficients, others = np.hsplit(start, [len(prior.names)])
            start = np.hstack([self.adjustment.widened(coefficients), others])
        prior = spec.completed(prior)
        if fit:
            return GlmPosterior(self.data.rows, prior, adjusted=adjusted).started_from(start)
        return self.data.fit.density.under(prior, adjusted).started_from(start)

    def condition(self, prior: JointPrior) -> Update:
        density = self.posterior(prior)
        before, after = (
            RegressionPrior(PriorDensity(density.spec, density.spec.completed(prior))),
            ByDensity(density),
        )
        if self.resistant_fit:  # As for any density that may have several modes.
            return Update(
                before, after, after.evidence, CHAIN_PRECISION, CHAIN_REFINEMENT, offers_draws=True
            )
        precision = CHAIN_PRECISION if density.integrates_effects else EXACT_PRECISION
        refinement = CHAIN_REFINEMENT if density.has_normal_effects else 1.0
        return Update(before, after, after.evidence, precision, refinement)

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate | None:
        if self.resistant_fit:
            return None
        return point_estimate(self.data.fit.density, positions, self.adjustment)

    def log_likelihood(self, prior: Prior, chains: Chains) -> list[Array]:
        return row_log_likelihood(
            self.data.spec, prior, chains, mapped_under(self.adjustment, prior)
        )

    def draws(
        self, prior: JointPrior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        if self.resistant_fit and sampler.options:  # The user has set options for chains.
            return None
        density, shape = self.posterior(prior), (sampler.chains, sampler.draws)
        parameters = density.spec.parameters
        zeros, rest = without_zeros(
            without_divisors(hypothesis, parameters.positive), density.edges
        )
        density = density.at_zero(zeros) if zeros else density
        if isinstance(density, GlmmPosterior):
            density.keeps_effects = True
        try:
            points = EffectsSampler(density, sampler.rng).draws(rest, sampler.rng, math.prod(shape))
        except UnsuitedError:
            return None
        # With random effects, each point has a draw of those after its own d coordinates.
        effects, spec = points[:, len(density.mode) :], density.spec
        shared = (tie for tie in rest.equalities if max(tie.parameters) < len(density.positions))
        values = tied(density.values(points), replace(rest, equalities=tuple(shared)))
        values[:, sorted(zeros)] = 0.0
        arrays, coefficients = parameters.split(values), values[:, : density.n_coefficients]
        if isinstance(density, GlmmPosterior):  # The PyMC model holds the effects non-centred.
            whitened = density.effects_given(points).whitened(effects)
            for each, (_, _, offsets) in zip(spec.random_effects, whitened, strict=True):
                arrays[f"u_offset{each.suffix}"] = offsets
        elif isinstance(density, GlmPosterior) and spec.studies:
            if not effects.size:
                effects = sampler.rng.standard_normal((len(points), len(spec.studies.labels)))
            arrays["theta_offset"] = study_offsets(density, coefficients, values[:, -1:], effects)
        return {name: x.reshape(*shape, *x.shape[1:]) for name, x in arrays.items()}
