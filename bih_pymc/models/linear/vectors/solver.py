"""The solver of a regression of several scores, whose coefficients are normal given the covariances.

The mass of a hypothesis is exact at each value of the covariances, and is averaged over those by
importance sampling. Draws come from a Gibbs sampler, or from resampling the weighted covariances.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bih_pymc.assumptions.adjustment import tails_of
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.hypotheses.standardized import is_conditionally_normal
from bih_pymc.models.base import Solver
from bih_pymc.models.linear.hierarchy_sampler import hierarchy_draws, resampled_draws
from bih_pymc.models.linear.vectors.groups import CovarianceByGroup
from bih_pymc.models.linear.vectors.observed import log_likelihoods
from bih_pymc.models.linear.vectors.posterior import OneCovariance
from bih_pymc.models.linear.vectors.prior import covariance_prior
from bih_pymc.models.linear.vectors.spec import MultivariateSpec
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.priors.prior import Prior, Update
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.normal.averaging import AVERAGED_PRECISION, Averaged
from bih_pymc.probability.normal.hierarchy import Hierarchy


@dataclass(frozen=True)
class MultivariateSolver(Solver):
    spec: MultivariateSpec
    name = "normal given the covariance"

    def objection(self, prior: Prior, hypothesis: Hypothesis) -> str | None:
        if is_conditionally_normal(hypothesis, self.spec.parameters.coefficients):
            return None
        return f"{hypothesis.name} is not on coefficients that are normal given the covariance"

    def posterior(self, prior: JointPrior) -> Hierarchy:
        fit, normal, wishart = self.spec.fit, prior.coefficients, covariance_prior(prior)
        adjustment, discounts = self.spec.under(prior.tails)
        each = zip(self.spec.members, fit.covs, wishart.scales, discounts, strict=True)
        parts = [
            OneCovariance(normal, fit.of_people(rows, cov), scale, wishart.df, adjustment, discount)
            for rows, cov, scale, discount in each
        ]
        whole = parts[0] if self.spec.is_pooled else CovarianceByGroup(normal, parts)
        return replace(whole, scaling=prior.scaling)

    def condition(self, prior: JointPrior) -> Update:
        posterior = Averaged(self.posterior(prior))
        evidence = None if prior.vague else posterior.log_evidence
        before = prior.given_variances(partial(covariance_prior(prior).draw, len(prior.names)))
        return Update(before, posterior, evidence, AVERAGED_PRECISION)

    def draws(
        self, prior: JointPrior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        posterior, shape = self.posterior(prior), (sampler.chains, sampler.draws, -1)
        values: Array | None
        if self.spec.is_pooled and (found := hierarchy_draws(posterior, hypothesis, sampler)):
            values = np.dstack([found["coefficients"], found["cov"].reshape(shape)])
        elif (values := resampled_draws(posterior, hypothesis, sampler)) is None:
            return None
        arrays = self.spec.parameters.split(values)
        return arrays | covariance_prior(prior).free_variables(arrays["Sigma"])

    def log_likelihood(self, prior: Prior, chains: Chains) -> list[Array]:
        fit, members, logs = self.spec.fit, self.spec.members, []
        *parts, covs = (
            chains.idata.posterior[name].to_numpy().reshape(chains.size, -1, fit.values.shape[1])
            for name in self.spec.parameters.variables
        )
        (adjustment, discounts), means = self.spec.under(tails_of(prior)), np.hstack(parts)
        if adjustment:
            means = adjustment.stated(means.reshape(chains.size, -1)).reshape(means.shape)
        for rows, cov, discount in zip(
            members, np.hsplit(covs, len(members)), discounts, strict=True
        ):
            logs += log_likelihoods(fit.values[rows], fit.predictors[rows], means, cov, discount)
        return logs

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate:
        """Return the generalised least-squares estimates."""
        fit = self.spec.fit
        seen = sorted(set(range(fit.coefficients.size)) - self.spec.parameters.empty)
        estimates, cov_factor = fit.coefficients.ravel()[seen], fit.errors[seen]
        return PointEstimate(seen, estimates, cov_factor, len(fit.values))
