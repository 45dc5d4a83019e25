"""The solver of the normal linear model, which needs only sufficient statistics.

Given the variances, a normal prior on the coefficients is conjugate. So a mass is a normal
probability, averaged over one variance by quadrature or over several by importance sampling. Each
prior's rule in `priors.rules` gives the two distributions. This module adds draws, point estimates,
gradients and predictive criteria.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bih_pymc.assumptions.adjustment import Adjustment, tails_of
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.graphs.criteria import Replicated
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.models.base import Criteria, Solver
from bih_pymc.models.linear.adjusted import AdjustedLinear, adjusted_linear
from bih_pymc.models.linear.criteria import conjugate_criteria, linear_criteria
from bih_pymc.models.linear.group_variances import GroupVariances, LinearData
from bih_pymc.models.linear.hierarchy_sampler import hierarchy_draws, variance_draws
from bih_pymc.models.linear.independent_groups import IndependentGroups
from bih_pymc.models.linear.priors.rules import linear_rules
from bih_pymc.models.linear.priors.subspace import contrast_objection
from bih_pymc.models.linear.sampler import mixture_draws
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.regression.graph import row_log_likelihood
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.linear import Conjugate
from bih_pymc.priors.prior import Prior, Summary, Update, conditioned
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.normal.averaging import Averaged
from bih_pymc.probability.normal.variances import OverVariances


@dataclass(frozen=True)
class ConjugateSolver(Solver):
    """The posterior of a regression with independent normal errors."""

    name = "conjugate"

    spec: RegressionSpec
    summary: Summary
    builder_prior: Prior
    adjustment: Adjustment | None = None

    def objection(self, prior: Prior, hypothesis: Hypothesis) -> str | None:
        if self.spec.random_effects:
            return "the model has random effects"
        if not (self.spec.is_linear and self.spec.likelihood.is_normal):
            return "the errors are not normal with an unknown variance"
        return None

    @property
    def _data(self) -> LinearData:
        assert isinstance(self.summary, LinearSummary | GroupVariances)
        return self.summary

    def _adjusted(self, prior: Prior | None) -> AdjustedLinear:
        return adjusted_linear(self.spec, self._data, self.adjustment, tails_of(prior))

    def condition(self, prior: Prior) -> Update:
        update = conditioned(linear_rules(self._data), prior, self._adjusted(prior).data)
        return update.with_jacobian(self.spec.likelihood.log_jacobian)

    def draws(
        self, prior: Prior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        split = self._data.parameters.split
        match self.condition(prior).posterior:
            case Averaged(model):
                if (drawn := hierarchy_draws(model, hypothesis, sampler)) is None:
                    return None
                return drawn | split(np.dstack([drawn["coefficients"], drawn["sigma2"]]))
            case IndependentGroups(model) | OverVariances(model):
                values = variance_draws(model, hypothesis, sampler)
            case posterior:
                values = mixture_draws(posterior, hypothesis, sampler)
        return None if values is None else split(values)

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate:
        """Return the least-squares estimates, weighted if the variances differ."""
        data = self._adjusted(None).data
        normal = data.approximation()
        seen = sorted(set(range(len(normal.names))) - data.parameters.empty)
        estimates, cov_factor = normal.estimates[seen], normal.cov_factor[seen]
        return PointEstimate(seen, estimates, cov_factor, data.pooled.count, data.profile(seen))

    def log_likelihood(self, prior: Prior, chains: Chains) -> Sequence[Array]:
        has_rows = self._data.pooled.design is not None
        _, spec, mapped = self._adjusted(prior)
        return row_log_likelihood(spec, prior, chains, mapped) if has_rows else []

    def gradient(self, prior: Prior, names: list[str]) -> Callable[..., Array] | None:
        """Return the gradient by all coefficients, or by the one variance, under a plain normal prior."""
        data = self._adjusted(prior).data
        if not isinstance(prior, JointPrior) or prior.scaling or isinstance(data, GroupVariances):
            return None
        gram, inverse = data.r_factor.T @ data.r_factor, np.linalg.inv(prior.cov_factor)
        prior_precision = np.zeros_like(inverse) if prior.vague else inverse.T @ inverse
        known = prior.sigma2
        df, scale = (0.0, 0.0) if known else (prior.sigma2_df, prior.sigma2_scale)
        shape, rate = (df + data.count) / 2 + 1, (df * scale + data.residual) / 2

        def by_coefficients(x: Array, log_variance: Array | None = None) -> Array:
            variance = known or math.exp(log_variance or 0.0)
            return gram @ (data.estimates - x) / variance + prior_precision @ (prior.centre - x)

        def by_variance(x: Array, *coefficients: Array) -> Array:
            miss, variance = np.concatenate(coefficients, axis=None) - data.estimates, x.item()
            return np.array([((rate + miss @ gram @ miss / 2) / variance - shape) / variance])

        if names == [variable.name for variable in data.coefficients]:
            return by_coefficients
        return by_variance if names == ["sigma2"] else None

    def exact_criteria(
        self, prior: Prior | None, hypotheses: Sequence[Hypothesis], sampler: Sampler
    ) -> Iterator[Criteria] | None:
        """Return the criteria under a conjugate prior, which also stands in for the default."""
        data, chosen = self._data, prior or self.builder_prior
        if isinstance(data, GroupVariances) or self.spec.link != "identity":
            return None
        if isinstance(chosen, Conjugate):
            return conjugate_criteria(chosen, data, hypotheses, sampler)
        if prior is None and chosen == Encompassing() and not contrast_objection(data, hypotheses):
            return conjugate_criteria(Conjugate(), data, hypotheses, sampler)
        return None

    def drawn_criteria(self, prior: Prior, chains: Chains) -> Replicated | None:
        if isinstance(data := self._data, GroupVariances) or self.spec.link != "identity":
            return None
        draws = {variable.name: x.reshape(len(x), -1) for variable, x in chains.draws.items()}
        coefficients = np.hstack([draws[variable.name] for variable in data.coefficients])
        known = prior.sigma2 if isinstance(prior, JointPrior) else None
        return linear_criteria(data, coefficients, np.array([known]) if known else draws["sigma2"])
