"""TRANSITIONAL."""

from bih_pymc.models.linear.priors.rules import linear_rules
from bih_pymc.priors.prior import conditioned, require_prior, rule_for


class AnovaStats:
    def __init__(self, prior, factors, groups, equal_var):
        self.prior, self.data = require_prior(prior), groups.pooled

    def resolve(self, hypotheses):
        return rule_for(linear_rules(self.data), self.prior).resolve(
            self.prior, self.data, hypotheses
        )

    def condition(self, prior):
        return conditioned(linear_rules(self.data), prior, self.data)
