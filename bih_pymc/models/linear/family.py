"""What ANOVA and regression share: normal or Student-t errors around a linear predictor."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bih_pymc.constrained.polytope import tied
from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.graphs.criteria import Replicated
from bih_pymc.hypotheses import Array, Hypothesis, Parameters
from bih_pymc.models.base import Criteria, Family, RawScores
from bih_pymc.models.linear.criteria import conjugate_criteria, linear_criteria
from bih_pymc.models.linear.gradients import linear_gradient
from bih_pymc.models.linear.group_variances import GroupVariances
from bih_pymc.models.linear.hierarchy_sampler import hierarchy_draws, variance_draws
from bih_pymc.models.linear.independent_groups import IndependentGroups
from bih_pymc.models.linear.priors.encompassing import LinearPrior
from bih_pymc.models.linear.priors.rules import UNEQUAL_RULES, pooled_rules
from bih_pymc.models.linear.sampler import linear_draws, mixture_draws
from bih_pymc.models.linear.student import TAIL_RATE, TAIL_SHAPE, StudentDensity, student_density
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.linear.variables import NU, Errors, log_densities
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.linear import Conjugate
from bih_pymc.priors.prior import Prior, PriorRules
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.normal.averaging import Averaged
from bih_pymc.probability.normal.variances import OverVariances
from bih_pymc.probability.sampling.densities import draws_within


@dataclass(frozen=True, kw_only=True)
class LinearFamily(Family):
    """A linear model, by default with one variance."""

    errors: Errors = "normal"

    @property
    @abstractmethod
    def pooled(self) -> LinearSummary:
        """The fit with one variance. Under Student-t errors it is a resistant one, for the prior."""

    @property
    def summary(self) -> LinearSummary | GroupVariances:
        """The sufficient statistics."""
        return self.pooled

    @property
    def priors(self) -> PriorRules:
        """The priors that suit the design, and its variance or variances."""
        return pooled_rules(self.pooled) if self.summary is self.pooled else UNEQUAL_RULES

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients, the variances and any degrees of freedom."""
        return self.summary.parameters.extended([] if self.has_posterior else [NU])

    @property
    def has_posterior(self) -> bool:
        """Whether the errors are normal."""
        return self.errors == "normal"

    @property
    def error_law(self) -> str:
        """Words for the end of the description, if the errors are not normal."""
        tails = f"nu ~ Gamma({TAIL_SHAPE:g}, rate {TAIL_RATE:g})"
        return "" if self.has_posterior else f", under Student-t errors with {tails}"

    def draws(
        self, prior: Prior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Sample the posterior under a hypothesis, by the Gibbs sampler that suits the prior."""
        if not self.has_posterior:
            return self._resampled(prior, hypothesis, sampler)
        match self.condition(prior).posterior:
            case Averaged(model):
                if (drawn := hierarchy_draws(model, hypothesis, sampler)) is None:
                    return None
                values = np.dstack([drawn["coefficients"], drawn["sigma2"]])
                return drawn | self.parameters.split(values)
            case IndependentGroups(model) | OverVariances(model):
                joined = variance_draws(model, hypothesis, sampler)
            case posterior:
                joined = mixture_draws(posterior, hypothesis, sampler)
        return None if joined is None else self.parameters.split(joined)

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate | None:
        """Return the least-squares estimates, weighted if the variances differ."""
        if not self.has_posterior:
            return None
        normal, summary = self.summary.approximation(), self.summary
        seen = sorted(set(range(len(normal.names))) - self.parameters.empty)
        estimates, root = normal.estimates[seen], normal.root[seen]
        return PointEstimate(seen, estimates, root, self.pooled.count, summary.profile(seen))

    @property
    def raw_scores(self) -> RawScores | None:
        """The outcome by group; None for published summaries."""
        if (design := self.pooled.design) is None:
            return None
        return RawScores(design.outcome.name, design.outcome.values, design.groups)

    def _resampled(
        self, prior: Prior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Resample weighted points of the density, unless the user has set options for chains."""
        if sampler.options or hypothesis.nonlinear or not (density := self.density(prior)):
            return None
        shape = sampler.chains, sampler.draws
        if (values := draws_within(density, hypothesis, sampler.rng, shape[0] * shape[1])) is None:
            return None
        return self.parameters.split(tied(values, hypothesis).reshape(*shape, -1))

    def density(self, prior: Prior) -> StudentDensity | None:
        """Return the posterior's log density under Student-t errors."""
        if self.has_posterior or self.pooled.design is None:
            return None
        return student_density(prior, self.pooled, self.pooled.design)

    def gradient(self, prior: Prior, names: list[str]) -> Callable[..., Array] | None:
        """Return the gradient from the sufficient statistics, under a plain normal prior."""
        if isinstance(prior, LinearPrior) and prior.scaling is None and self.has_posterior:
            return linear_gradient(self.pooled, prior, names)
        return None

    def log_likelihood(self, prior: Prior, chains: Chains) -> Sequence[Array]:
        """Return each person's log likelihood for each draw; nothing for published summaries."""
        if (design := self.pooled.design) is None:
            return []
        if not self.has_posterior:
            return super().log_likelihood(prior, chains)
        coefficients, sigma2 = linear_draws(self.pooled, prior, chains)
        sigma2 = sigma2 if self.summary is self.pooled else sigma2[:, design.cells]
        return [log_densities(coefficients @ design.matrix.T, design.outcome.values, sigma2)]

    def for_prediction(self) -> Self:
        """Return the family itself, whose one variance suits the exact criteria."""
        return self

    def exact_criteria(
        self, prior: Prior | None, hypotheses: Sequence[Hypothesis], sampler: Sampler
    ) -> Iterator[Criteria] | None:
        """Return the criteria under a conjugate prior, which stands in for the default."""
        if self.summary is not self.pooled:
            return None
        chosen = prior or self.prior
        if isinstance(chosen, Conjugate):
            return conjugate_criteria(chosen, self.pooled, hypotheses, sampler)
        if prior is None and chosen == Encompassing():
            with suppress(ModelError):
                return conjugate_criteria(Conjugate(), self.pooled, hypotheses, sampler)
        return None

    def drawn_criteria(self, prior: Prior, chains: Chains) -> Replicated | None:
        """Return the criteria of the raw scores, if there is one variance."""
        if self.summary is not self.pooled:
            return None
        return linear_criteria(self.pooled, *linear_draws(self.pooled, prior, chains))
