"""The analysis of variance: a regression on group means, with one variance or one for each group.

Unless the user chooses, each call does. The groups get their own variances if its hypotheses tell
those apart, or if the data favour that by over 100 to 1, provided that its prior allows it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

from bih_pymc.hypotheses import Hypothesis, Parameters, Role
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.hypotheses.terms import EXPECTED
from bih_pymc.models.base import Description, Naming
from bih_pymc.models.linear.assessment import kurtosis_in
from bih_pymc.models.linear.group_variances import OVERWHELMING, GroupVariances
from bih_pymc.models.linear.priors import conjugate, hierarchical
from bih_pymc.models.linear.priors.rules import linear_rules, takes
from bih_pymc.models.linear.robust import MAD_EFFICIENCY
from bih_pymc.models.regression.graph import ModelVariables, add_predictor_dims
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.univariate.assessment import assess
from bih_pymc.models.univariate.family import NOTICEABLE, Regression
from bih_pymc.priors.approximate import APPROXIMATE_RULES
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.linear import Conjugate, Hierarchical
from bih_pymc.priors.prior import Prior
from bih_pymc.probability.draws import Once


@dataclass(frozen=True, kw_only=True)
class Anova(Regression):
    """A mean for each cell of some factors, and perhaps common slopes."""

    groups: GroupVariances
    """The `data` are these, or their pooled fit."""
    equal_var: bool | None
    """What the user asked for."""
    names_average: bool = False
    """Whether the call's hypotheses speak of one `sigma2`, although each group has its own."""
    may_pool: bool = True
    """Whether the call could have one variance, under a prior that needs it."""
    prefers_pooling: bool = False
    """Whether the call is for predictive criteria, which are exact with one variance."""

    @classmethod
    def of(
        cls,
        spec: RegressionSpec,
        groups: GroupVariances,
        equal_var: bool | None,
        prior: Prior | None,
    ) -> Self:
        """Return the model with the variances that the user, or else the prior and the data, choose."""
        prior = Encompassing() if prior is None else prior
        if equal_var and spec.request.robust is None and not spec.request.is_demanded:
            spec = replace(spec, request=spec.request._replace(robust=False))
        if not spec.whole.design.factors:
            equal_var = True
        assessed = Once(partial(assess, spec, groups.pooled, groups))
        pooled = cls(prior, groups.pooled, spec, assessed, groups=groups, equal_var=equal_var)
        return pooled._with(pooled._pools(prior) if equal_var is None else bool(equal_var)).under(
            prior
        )

    @property
    def is_pooled(self) -> bool:
        """Whether all groups have one variance."""
        return self.data is self.groups.pooled

    @cached_property
    def _log_factor_against_equality(self) -> float:
        efficiency = 1 if self.spec.likelihood.is_normal else MAD_EFFICIENCY
        request, groups = self.spec.request, self.groups
        if request.clusters or request.weights:
            # The test is for independent rows, and the sandwich allows for any variances.
            return 0.0
        log_factor = groups.log_factor_against_equality(efficiency)
        if log_factor > 0 and self.spec.likelihood.is_normal and request.robust is not False:
            return groups.log_factor_against_equality(kurtosis_in(self.spec, groups).efficiency())
        return log_factor

    def _pools(self, prior: Prior) -> bool:
        """Return whether to pool the variances, if neither the user nor a hypothesis says."""
        if self.prefers_pooling or not takes(self.groups, prior):
            return True
        if type(prior) in APPROXIMATE_RULES and len(self.groups.counts) > 2:
            return True  # This prior is for bain's numbers, and bain has Welch's test for two only.
        may_be_equal = self._log_factor_against_equality <= OVERWHELMING
        return may_be_equal and takes(self.groups.pooled, prior)

    def _with(self, is_pooled: bool, names_average: bool = False, may_pool: bool = True) -> Self:
        if (is_pooled, names_average, may_pool) == (self.is_pooled, self.names_average, True):
            return self
        data = self.groups.pooled if is_pooled else self.groups
        spec = self.spec.with_variances(data.parameters.variables["sigma2"])
        assessed = (
            self.assessed if data is self.data else Once(partial(assess, spec, data, self.groups))
        )
        return replace(
            self,
            data=data,
            spec=spec,
            assessed=assessed,
            names_average=names_average,
            may_pool=may_pool,
        )

    def variant(self, prior: Prior | None, named: Naming, may_switch: bool) -> Self:
        prior = self.prior if prior is None else prior
        chosen = self._for_call(prior, named, may_switch) if self.equal_var is None else self
        return chosen.under(prior)

    def _for_call(self, prior: Prior, named: Naming, may_switch: bool) -> Self:
        is_pooled = self._pools(prior) if may_switch else self.is_pooled
        if is_pooled and not (may_switch and takes(self.groups, prior)):
            return self._with(True)
        mentions = named(self._with(False).parameters)
        # The hypotheses may tell the variances apart, as the means of a lognormal outcome do.
        if mentions.get("sigma2") or (self._mean_needs_slopes and EXPECTED in mentions):
            return self._with(False, may_pool=False)
        if is_pooled:
            return self._with(True)
        return self._with(False, "sigma2" in mentions, may_switch)

    def matching(self, other: Self) -> Self:
        if self.equal_var is not None or other.equal_var is not None:
            return self
        return self._with(other.is_pooled, other.names_average, other.may_pool)

    def for_prediction(self, prior: Prior | None) -> Self:
        is_default = prior is None and self.prior == Encompassing()
        return replace(super().for_prediction(prior), prefers_pooling=is_default)

    @property
    def alternatives(self) -> list[type[Prior]]:
        """The kinds of prior that `sensitivity` tries. One that needs one variance gets it if it can."""
        can_pool = self.may_pool and self.equal_var is None
        if not (can_pool and self.is_nearly_as_stated):
            return super().alternatives
        return [kind for kind in linear_rules(self.groups.pooled) if kind.has_defaults]

    @cached_property
    def parameters(self) -> Parameters:
        parameters = super().parameters
        if self.names_average:
            parameters.summaries = {"sigma2": self.groups.average_variance}
        return parameters

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        described = super().describe(hypotheses)
        notes = self._notes_on_variances(hypotheses) if self.equal_var is None else []
        return described._replace(notes=[*described.notes, *notes])

    def _notes_on_variances(self, hypotheses: Sequence[Hypothesis]) -> list[str]:
        """Say what the data make of equal variances."""
        notes = []
        if self.names_average:
            notes.append(
                "sigma2 is the average of the groups' variances, weighted as pooling does."
            )
        if self._log_factor_against_equality > OVERWHELMING:
            done = "Each group therefore has its own; equal_var=True would pool them."
            if self.is_pooled:
                done = "They were pooled all the same, for this prior. Compare equal_var=False."
            return [*notes, f"The data favour unequal variances, by over 100 to 1. {done}"]
        means = self.parameters.with_role(Role.MEAN)
        named = sorted(set(means).intersection(named_positions(hypotheses)))
        is_unmended = self.is_pooled and self.assessment.adjustment is None
        if is_unmended and named and self._log_factor_against_equality > 0:
            ratio = self.groups.error_ratio(named)
            if not 1 / NOTICEABLE < ratio < NOTICEABLE:
                notes.append(
                    "The variances were pooled, but may differ. With their own, the compared means "
                    f"would have {ratio:.2g} times the standard error. Compare equal_var=False."
                )
        return notes

    def add_parameters(self, prior: Prior) -> ModelVariables:
        """Add the parameters. Without slopes, the model can also hold two priors of the literature."""
        are_normal_means = self.spec.likelihood.is_normal and not self.groups.has_slopes
        if not (are_normal_means and isinstance(prior, Conjugate | Hierarchical)):
            return super().add_parameters(prior)
        dims = add_predictor_dims(self.spec.predictor)[0] or None
        if isinstance(prior, Conjugate):
            return conjugate.add_means(prior, self.groups.pooled, dims)
        return hierarchical.add_means(prior, dims)
