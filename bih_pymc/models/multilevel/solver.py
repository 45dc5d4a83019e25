"""The solver of regressions whose coefficients are normal given a few variance parameters.

It averages a hypothesis's exact normal mass over those parameters: by quadrature over the one SD of a
meta-analysis, and by importance sampling over the variances of a two-level model. Their priors are the
`ParameterPrior`s of the `JointPrior`, so the GLM solver weighs what this one declines under the same prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bih_pymc.assumptions.adjustment import Adjustment
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.hypotheses.standardized import is_conditionally_normal
from bih_pymc.models.base import Solver
from bih_pymc.models.linear.hierarchy_sampler import hierarchy_draws
from bih_pymc.models.multilevel.fit import TwoLevelFit
from bih_pymc.models.multilevel.posterior import TwoLevelPosterior
from bih_pymc.models.multilevel.studies import OverTau
from bih_pymc.models.regression.likelihoods import KnownVariances
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.priors.prior import Prior, Update
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.normal.averaging import AVERAGED_PRECISION, Averaged
from bih_pymc.probability.weighted import without_zeros


@dataclass(frozen=True)
class ConditionallyNormalSolver(Solver):
    """It takes a meta-analysis, and a normal outcome with one bracket of random effects."""

    name = "conditionally normal"

    spec: RegressionSpec
    fit: TwoLevelFit | None
    """The cross-products, if the model has two levels."""
    general: Solver
    """The GLM solver, for the jobs that this one has no quicker way to do."""
    adjustment: Adjustment | None = None

    def objection(self, prior: Prior, hypothesis: Hypothesis) -> str | None:
        size = self.spec.predictor.size
        if max(hypothesis.parameters, default=0) >= len(self.spec.parameters.names):
            return "the hypothesis names the effects of single clusters"
        is_tested = min(hypothesis.parameters, default=0) < size
        if self.adjustment and (is_tested or self.fit is None):
            return "the adjusted likelihood of the coefficients is not normal"
        if isinstance(self.spec.likelihood, KnownVariances):
            _, rest = without_zeros(hypothesis, [size])
            if rest.nonlinear or max(rest.parameters, default=0) >= size:
                return "the hypothesis is nonlinear, or says more of tau than that it is zero"
        elif self.fit is None:
            return "the model is no meta-analysis, and has no normal outcome with one bracket"
        elif not is_conditionally_normal(hypothesis, range(size)):
            return "the hypothesis is not on coefficients that are normal given the variances"
        return None

    def posterior(self, prior: JointPrior) -> TwoLevelPosterior:
        """Return the posterior of a two-level model."""
        assert self.fit is not None
        return TwoLevelPosterior(
            prior.coefficients,
            self.fit,
            prior.others,
            self.adjustment,
            scaling=prior.scaling,
        )

    def condition(self, prior: JointPrior) -> Update:
        spec = self.spec
        if isinstance(spec.likelihood, KnownVariances):
            update, matrix = (
                self.general.condition(prior),
                spec.matrix(np.arange(len(spec.likelihood.y))),
            )
            exact = OverTau(matrix.T, spec.likelihood, prior, update.posterior)
            return replace(update, posterior=exact, evidence=exact.evidence)

        def draw_variances(rng: np.random.Generator, size: int) -> Values:
            drawn = [
                each.from_normal(rng.standard_normal((size, each.size))) for each in prior.others
            ]
            return spec.variance_values(np.hstack(drawn))

        posterior = Averaged(self.posterior(prior))
        evidence = None if prior.vague else posterior.log_evidence
        return Update(
            prior.given_variances(draw_variances), posterior, evidence, AVERAGED_PRECISION
        ).with_jacobian(spec.likelihood.log_jacobian)

    def draws(
        self, prior: JointPrior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Run Metropolis chains on a two-level model, and then draw the random effects exactly."""
        if self.fit is None or self.adjustment:
            return None
        posterior = self.posterior(prior)
        try:
            chains = hierarchy_draws(posterior, hypothesis, sampler)
        except UnsuitedError:
            return None
        if chains is None:
            return None
        coefficients, points = (np.concatenate(chains[name]) for name in ("coefficients", "points"))
        arrays = posterior.with_effects(coefficients, points, sampler.rng)
        return {name: x.reshape(sampler.chains, -1, *x.shape[1:]) for name, x in arrays.items()}

    def log_likelihood(self, prior: Prior, chains: Chains) -> Sequence[Array]:
        return self.general.log_likelihood(prior, chains)

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate | None:
        """Return a two-level model's fixed effects by REML, with each cluster as one case."""
        if self.fit is None:
            return self.general.point_estimate(positions)
        fit, clusters = self.fit.pilot_estimate, self.spec.random_effects[0].shape[0]
        errors = self.adjustment.widening @ fit.errors if self.adjustment else fit.errors
        return PointEstimate(range(len(fit.estimates)), fit.estimates, errors, clusters)
