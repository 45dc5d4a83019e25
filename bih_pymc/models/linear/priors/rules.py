"""The priors that the normal linear model takes, in the order in which `sensitivity` tries them."""

from bih_pymc.models.linear.priors.conjugate import CONJUGATE_RULE
from bih_pymc.models.linear.priors.encompassing import (
    GroupVariancePrior,
    LinearPrior,
    pooled_prior,
    unequal_prior,
)
from bih_pymc.models.linear.priors.hierarchical import HIERARCHICAL_RULE
from bih_pymc.models.linear.priors.mixtures_of_g import (
    cauchy_differences,
    equalities_and_order,
    intrinsic,
    zellner_siow,
)
from bih_pymc.models.linear.priors.splitting import splitting
from bih_pymc.models.linear.priors.training import expected_posterior, fractional
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.priors.approximate import APPROXIMATE_RULES
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.linear import (
    Conjugate,
    ExpectedPosterior,
    Fractional,
    Hierarchical,
    Intrinsic,
    TestStatistic,
    ZellnerSiow,
)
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
    Fractional: splitting(fractional),
    ZellnerSiow: splitting(zellner_siow),
    Intrinsic: splitting(intrinsic),
    Conjugate: CONJUGATE_RULE,
}


def pooled_rules(summary: LinearSummary) -> PriorRules:
    """Return the priors of a model with one variance. Some are for group means alone."""
    rules = dict(_POOLED_RULES)
    if summary.has_only_means:
        rules[TestStatistic] = splitting(cauchy_differences, equalities_and_order)
        rules[Hierarchical] = HIERARCHICAL_RULE
        if summary.design:
            rules[ExpectedPosterior] = splitting(expected_posterior)
    return rules
