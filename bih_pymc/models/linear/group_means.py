"""What the ANOVA of rows and that of summaries share: means, and one variance or one for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pymc as pm

from bih_pymc.data.columns import Factor
from bih_pymc.data.groups import by_groups
from bih_pymc.errors import HypothesisError, ModelError
from bih_pymc.hypotheses import Hypothesis, Parameters, Role
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.models.base import Naming
from bih_pymc.models.linear.family import LinearFamily
from bih_pymc.models.linear.group_variances import OVERWHELMING, GroupVariances
from bih_pymc.models.linear.priors.rules import UNEQUAL_RULES, pooled_rules
from bih_pymc.models.linear.robust import MAD_EFFICIENCY
from bih_pymc.models.linear.summary import VARIANCE, LinearSummary
from bih_pymc.models.linear.variables import (
    LinearVariables,
    MeansRule,
    linear_parameters,
    linear_prior,
)
from bih_pymc.models.naming import add_axes
from bih_pymc.priors.approximate import APPROXIMATE_RULES
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior

_NOTICEABLE = 1.25


def require_equal_var(equal_var: object) -> None:
    """Refuse anything but True, False and None."""
    if not (equal_var is None or isinstance(equal_var, bool | np.bool_)):
        raise ModelError(f"equal_var must be True, False or None, but it is {equal_var!r}.")


@dataclass(frozen=True, kw_only=True)
class GroupMeans(LinearFamily):
    """A mean for each cell of some factors, and perhaps common slopes."""

    factors: Sequence[Factor]
    """The factors whose cells are the groups."""
    groups: GroupVariances
    equal_var: bool | None = None
    """What the user asked for."""
    choice: bool | None = None
    """Whether the variances are equal, where a call has decided that."""
    names_average: bool = False
    """Whether the call's hypotheses speak of one `sigma2`, although each group has its own."""
    may_pool: bool = True
    """Whether the call could have one variance, under a prior that needs it."""
    prefers_pooling: bool = False

    @property
    def pooled(self) -> LinearSummary:
        """The fit with one variance."""
        return self.groups.pooled

    @cached_property
    def log_factor_against_equality(self) -> float:
        """The log Bayes factor of a variance for each group against one for all."""
        return self.groups.log_factor_against_equality(1 if self.has_posterior else MAD_EFFICIENCY)

    @cached_property
    def is_pooled(self) -> bool:
        """Whether all groups have one variance."""
        if not self.factors:
            return True
        decided = self.choice if self.equal_var is None else self.equal_var
        return self._pools(self.prior) if decided is None else bool(decided)

    def _pools(self, prior: Prior) -> bool:
        """Return whether to pool the variances, if neither the user nor a hypothesis says."""
        if self.prefers_pooling or not _takes_unequal(prior):
            return True
        if type(prior) in APPROXIMATE_RULES and len(self.groups.counts) > 2:
            return True  # This prior is for bain's numbers, and bain has Welch's test for two only.
        takes_one = isinstance(prior, tuple(pooled_rules(self.pooled)))
        return takes_one and self.log_factor_against_equality <= OVERWHELMING

    def variant(self, prior: Prior | None, named: Naming, may_switch: bool) -> Self:
        """Take the variances as the prior and the hypotheses need them, and else as the data say."""
        if self.equal_var is not None or not self.factors:
            return self
        prior = self.prior if prior is None else prior
        is_pooled = self._pools(prior) if may_switch else self.is_pooled
        try:
            names_one, may_pool = VARIANCE.name in named(self._with(True).parameters), may_switch
        except HypothesisError:  # As `sigma2[a]` is, beside a single variance.
            names_one = may_pool = False
            is_pooled &= not (may_switch and _takes_unequal(prior))
        return self._with(True) if is_pooled else self._with(False, names_one, may_pool)

    def matching(self, other: Self) -> Self:
        """Pool the variances if another imputed data set does, unless the user has chosen."""
        if self.equal_var is not None or other.equal_var is not None:
            return self
        return self._with(other.is_pooled, other.names_average, other.may_pool)

    def _with(self, is_pooled: bool, names_average: bool = False, may_pool: bool = True) -> Self:
        if (is_pooled, names_average, may_pool) == (self.is_pooled, self.names_average, True):
            return self
        return replace(self, choice=is_pooled, names_average=names_average, may_pool=may_pool)

    def for_prediction(self) -> Self:
        """Return the variant that pools the variances if it can, as the exact criteria need."""
        is_default = self.prior == Encompassing()
        return replace(self, choice=self.is_pooled, prefers_pooling=is_default)

    @property
    def alternatives(self) -> list[type[Prior]]:
        """The kinds of prior that `sensitivity` tries. One that needs one variance gets it if it can."""
        can_pool = self.may_pool and self.equal_var is None
        rules = pooled_rules(self.pooled) if can_pool else self.priors
        return [kind for kind in rules if kind.has_defaults]

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients, the variances and any degrees of freedom."""
        parameters = super().parameters
        if self.names_average:
            parameters.summaries = {VARIANCE.name: self.groups.average_variance}
        return parameters

    @property
    def summary(self) -> LinearSummary | GroupVariances:
        """The sufficient statistics."""
        return self.pooled if self.is_pooled else self.groups

    @property
    def description(self) -> str:
        """What is compared."""
        if not self.factors:
            return f"the mean of {self.pooled.outcome}{self.error_law}"
        variances = "equal" if self.is_pooled else "unequal"
        slopes = (name for beta in self.pooled.coefficients[1:] for name in beta.axes[0].labels)
        groups = by_groups(self.factors, slopes)
        return f"the means of {self.pooled.outcome}{groups}, with {variances} variances{self.error_law}"

    def notes(self, hypotheses: Sequence[Hypothesis]) -> list[str]:
        """Say what the data make of equal variances, where the user did not choose."""
        notes = super().notes(hypotheses)
        if self.equal_var is not None:
            return notes
        if self.names_average:
            notes.append(
                "sigma2 is the average of the groups' variances, weighted as pooling does."
            )
        if self.log_factor_against_equality > OVERWHELMING:
            done = "Each group therefore has its own; equal_var=True would pool them."
            if self.is_pooled:
                done = "They were pooled all the same, for this prior. Compare equal_var=False."
            return [*notes, f"The data favour unequal variances, by over 100 to 1. {done}"]
        means = self.parameters.with_role(Role.MEAN)
        named = sorted(set(means).intersection(named_positions(hypotheses)))
        if self.is_pooled and named and self.log_factor_against_equality > 0:
            ratio = self.groups.error_ratio(named)
            if not 1 / _NOTICEABLE < ratio < _NOTICEABLE:
                notes.append(
                    "The variances were pooled, but may differ. With their own, the compared means "
                    f"would have {ratio:.2g} times the standard error. Compare equal_var=False."
                )
        return notes

    def add_parameters(self, prior: Prior) -> LinearVariables:
        """Add the means, the slopes if there are any, and the variances to a model."""
        model, rule = pm.modelcontext(None), self.rule(prior)
        means, *slopes = self.pooled.coefficients
        dims = add_axes(model, [factor.name for factor in self.factors], means.axes)
        if isinstance(rule, MeansRule) and not slopes and self.has_posterior:
            return rule.variables(prior, self.pooled, dims)
        axes = [dims, *(add_axes(model, ["covariate"], variable.axes) for variable in slopes)]
        variance_dims = () if self.is_pooled else dims
        return linear_parameters(self.pooled.coefficients, linear_prior(prior), axes, variance_dims)


def _takes_unequal(prior: Prior) -> bool:
    is_known = isinstance(prior, Encompassing) and prior.sigma2 is not None
    return isinstance(prior, tuple(UNEQUAL_RULES)) and not is_known
