"""The priors that the normal linear model takes, in the order in which `sensitivity` tries them."""

from collections.abc import Sequence
from typing import Any

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Hypothesis
from bih_pymc.models.linear.group_variances import GroupVariances, LinearData
from bih_pymc.models.linear.priors import encompassing, mixtures_of_g, training
from bih_pymc.models.linear.priors.completion import completion_rule
from bih_pymc.models.linear.priors.conjugate import CONJUGATE_RULE
from bih_pymc.models.linear.priors.hierarchical import HIERARCHICAL_RULE
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.priors import linear
from bih_pymc.priors.approximate import APPROXIMATE_RULES
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior, PriorRule, PriorRules, Resolution


def linear_rules(data: LinearData) -> PriorRules:
    """Return the priors that suit a design. Most need one variance, and some are for group means alone."""
    rules: dict[type[Prior], PriorRule[Any, Any]] = {
        Encompassing: PriorRule(encompassing.resolved),
        JointPrior: PriorRule(_reused, encompassing.conditioned),
        **APPROXIMATE_RULES,
    }
    if isinstance(data, GroupVariances):
        return rules
    rules[linear.Fractional] = completion_rule(training.fractional)
    rules[linear.ZellnerSiow] = completion_rule(mixtures_of_g.zellner_siow)
    rules[linear.Intrinsic] = completion_rule(mixtures_of_g.intrinsic)
    rules[linear.Conjugate] = CONJUGATE_RULE
    if data.has_means and len(data.coefficients) == 1:
        rules[linear.TestStatistic] = completion_rule(mixtures_of_g.cauchy_differences)
        rules[linear.Hierarchical] = HIERARCHICAL_RULE
        if data.design and data.design.weights is None:
            rules[linear.ExpectedPosterior] = completion_rule(training.expected_posterior)
    return rules


def takes(data: LinearData, prior: Prior) -> bool:
    """Return whether a prior is of a kind that suits a design with its variance or variances."""
    is_grouped = isinstance(data, GroupVariances)
    if isinstance(prior, JointPrior):
        variables = [(other.variable.name, bool(other.variable.axes)) for other in prior.others]
        return variables == [("sigma2", is_grouped)]
    if isinstance(prior, Encompassing) and prior.sigma2 is not None:
        return not is_grouped
    return isinstance(prior, tuple(linear_rules(data)))


def _reused(prior: JointPrior, data: LinearData, hypotheses: Sequence[Hypothesis]) -> Resolution:
    """Check the prior of an earlier result, and refuse one that has other variances."""
    if not takes(data, prior):
        taken = ", ".join(kind.__name__ for kind in linear_rules(data) if kind.has_defaults)
        raise ModelError(f"{prior.refusal}. This model takes {taken}.")
    return encompassing.checked(prior, data, hypotheses)
