"""The priors that the normal linear model takes, in the order in which `sensitivity` tries them."""

from bih_pymc.models.linear.priors import mixtures_of_g
from bih_pymc.models.linear.priors.completion import completion_rule
from bih_pymc.models.linear.priors.conjugate import CONJUGATE_RULE
from bih_pymc.models.linear.priors.encompassing import (
    GroupVariancePrior,
    LinearPrior,
    pooled_prior,
    unequal_prior,
)
from bih_pymc.models.linear.priors.hierarchical import HIERARCHICAL_RULE
from bih_pymc.models.linear.priors.training import expected_posterior, fractional
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.priors import linear
from bih_pymc.priors.approximate import APPROXIMATE_RULES
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import PriorRule, PriorRules

UNEQUAL_RULES: PriorRules = {
    Encompassing: PriorRule(unequal_prior),
    GroupVariancePrior: PriorRule(GroupVariancePrior.checked, GroupVariancePrior.condition),
    **APPROXIMATE_RULES,
}
"""For a variance in each group."""
_POOLED_RULES: PriorRules = {
    Encompassing: PriorRule(pooled_prior),
    LinearPrior: PriorRule(LinearPrior.checked, LinearPrior.condition),
    **APPROXIMATE_RULES,
    linear.Fractional: completion_rule(fractional),
    linear.ZellnerSiow: completion_rule(mixtures_of_g.zellner_siow),
    linear.Intrinsic: completion_rule(mixtures_of_g.intrinsic),
    linear.Conjugate: CONJUGATE_RULE,
}


def pooled_rules(summary: LinearSummary) -> PriorRules:
    """Return the priors of a model with one variance. Some are for group means alone."""
    rules = dict(_POOLED_RULES)
    if summary.has_means and len(summary.coefficients) == 1:
        rules[linear.TestStatistic] = completion_rule(mixtures_of_g.cauchy_differences)
        rules[linear.Hierarchical] = HIERARCHICAL_RULE
        if summary.design:
            rules[linear.ExpectedPosterior] = completion_rule(expected_posterior)
    return rules
