"""Priors under which the equalities of each hypothesis define a model with a prior of its own.

The completion of a hypothesis is the model with its equalities alone. The Bayes factor against the
unconstrained model is then a product of two ratios:

1. The marginal likelihood of the completion over that of the unconstrained model.
2. The posterior over the prior mass of the inequalities, within the completion.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Hypothesis, Values, unconstrained
from bih_pymc.models.linear.priors.subspace import Subspace, require_contrasts
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.priors.prior import Prior, PriorRule, Resolution, Update
from bih_pymc.probability.estimate import Effort, Estimate, Mass
from bih_pymc.probability.normal.cells import is_one_contrast
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.students import Students
from bih_pymc.probability.normal.unions import Mixture, union_inside, union_mass


@dataclass(frozen=True)
class Completion:
    """The prior and the posterior under some equalities, and a marginal likelihood up to a common factor."""

    prior: Mixture
    posterior: Mixture
    evidence: Estimate


@dataclass(frozen=True)
class ByCompletion:
    """The prior or the posterior. The posterior's masses include the ratio of marginal likelihoods."""

    complete: Callable[[Hypothesis], Completion]
    is_posterior: bool

    def mixture(self, hypothesis: Hypothesis) -> Mixture:
        """Return the distribution of the coefficients under the equalities of a hypothesis."""
        completion = self.complete(hypothesis)
        return completion.posterior if self.is_posterior else completion.prior

    def _with_evidence(self, hypothesis: Hypothesis, mass: Mass) -> Mass:
        if not hypothesis.has_equality:
            return mass
        if not self.is_posterior:
            return Mass(mass.inside)
        ratio = self.complete(hypothesis).evidence / self.complete(unconstrained()).evidence
        return Mass(mass.inside * ratio)

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of the inequalities under the completion."""
        regions, mixture = hypothesis.regions, self.mixture(hypothesis)
        if not regions[0].parameters:
            return self._with_evidence(hypothesis, Mass(Estimate(0.0)))
        rows = [row for region in regions for row in region.linear]
        if isinstance(mixture, Students) and not is_one_contrast(rows):
            # Quadrature over the variance would take many nodes for each of many components.
            inside = mixture.cone_mass(hypothesis, effort)
            if hypothesis.has_equality:
                return self._with_evidence(hypothesis, Mass(inside))
            mass = Mass(inside, inside.complement())
            if inside.log_value < math.log(0.5) or mass.error <= effort.precision:
                return mass
        if hypothesis.has_equality:
            return self._with_evidence(hypothesis, Mass(union_inside(mixture, regions, effort)))
        return union_mass(mixture, regions, effort)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        if not isinstance(mixture := self.mixture(hypothesis), NormalMixture):
            raise ModelError("This prior is integrated, not drawn from. Leave out method='count'.")
        counted = Gaussian(mixture).count(replace(hypothesis, equalities=()), effort)
        return self._with_evidence(hypothesis, counted)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        mixture = self.mixture(unconstrained())
        if not self.is_posterior or not isinstance(mixture, NormalMixture):
            raise ModelError(
                "This prior is integrated, not drawn from, so it has no draws to show. For the "
                "picture, evaluate under priors.Encompassing()."
            )
        return mixture.draw(hypothesis.parameters, rng, size)


def completion_update(complete: Callable[[Hypothesis], Completion]) -> Update:
    """Return a prior and a posterior that share their completions."""
    cached = cache(complete)

    def shared(hypothesis: Hypothesis) -> Completion:
        return cached(hypothesis if hypothesis.has_equality else unconstrained())

    shared(unconstrained())  # This refuses a prior that does not suit the data.
    return Update(ByCompletion(shared, False), ByCompletion(shared, True), is_ratio=False)


def completion_rule[P: Prior](
    complete: Callable[[P, Subspace], Completion],
) -> PriorRule[P, LinearSummary]:
    """Return the rule of a prior that has no numbers to fill in, and no marginal likelihood."""

    def resolve(prior: P, summary: LinearSummary, hypotheses: Sequence[Hypothesis]) -> Resolution:
        require_contrasts(prior, summary, hypotheses)
        return Resolution(prior)

    def condition(prior: P, summary: LinearSummary) -> Update:
        return completion_update(lambda hypothesis: complete(prior, Subspace(summary, hypothesis)))

    return PriorRule(resolve, condition)
