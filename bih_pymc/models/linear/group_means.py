"""What the ANOVA of rows and that of summaries share: means, and one variance or one for each."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from bih_pymc.data.columns import Factor
from bih_pymc.errors import HypothesisError, ModelError, listed
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.models.base import Family, Naming
from bih_pymc.models.linear import variables as normal
from bih_pymc.models.linear.group_variances import GroupVariances
from bih_pymc.models.linear.priors.encompassing import GroupVariancePrior
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.naming import add_axes
from bih_pymc.priors.approximate import ApproximateFractional, FractionalNormal
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior

_OVERWHELMING = math.log(100)
_NOTICEABLE = 1.25


def require_equal_var(equal_var: object) -> None:
    """Refuse anything but True, False and None."""
    if not (equal_var is None or isinstance(equal_var, bool | np.bool_)):
        raise ModelError(f"equal_var must be True, False or None, but it is {equal_var!r}.")


@dataclass(frozen=True, kw_only=True)
class GroupMeans(Family):
    """A mean for each cell of some factors, and perhaps common slopes."""

    equal_var: bool | None = None
    """What the user asked for."""
    choice: bool | None = None
    """Whether the variances are equal, where a call has decided that."""
    names_average: bool = False
    """Whether the call's hypotheses speak of one `sigma2`, although each group has its own."""

    @property
    @abstractmethod
    def groups(self) -> GroupVariances:
        """The statistics of each group, with the fit under one variance."""

    @property
    @abstractmethod
    def factors(self) -> Sequence[Factor]:
        """The factors whose cells are the groups."""

    @cached_property
    def log_factor_against_equality(self) -> float:
        """The log Bayes factor of a variance for each group against one for all."""
        return self.groups.log_factor_against_equality()

    @cached_property
    def is_pooled(self) -> bool:
        """Whether all groups have one variance."""
        if not self.factors:
            return True
        decided = self.choice if self.equal_var is None else self.equal_var
        return self._pools(self.prior) if decided is None else bool(decided)

    def _takes_unequal(self, prior: Prior) -> bool:
        if isinstance(prior, Encompassing):
            return prior.sigma2 is None
        return isinstance(prior, GroupVariancePrior | ApproximateFractional | FractionalNormal)

    def _pools(self, prior: Prior) -> bool:
        """Return whether to pool the variances, if neither the user nor a hypothesis says."""
        if (
            isinstance(prior, ApproximateFractional | FractionalNormal)
            and len(self.groups.counts) > 2
        ):
            return True  # This prior is for bain's numbers, and bain has Welch's test for two only.
        if isinstance(prior, GroupVariancePrior):
            return False
        return not self._takes_unequal(prior) or self.log_factor_against_equality <= _OVERWHELMING

    def for_call(self, prior: Prior | None, named: Naming, may_switch: bool) -> Self:
        """Take the variances as the prior and the hypotheses need them, and else as the data say."""
        if self.equal_var is not None or not self.factors:
            return self
        prior = self.prior if prior is None else prior
        is_pooled = self._pools(prior) if may_switch else self.is_pooled
        try:
            names_one = "sigma2" in named(self._with(True, False).parameters)
        except HypothesisError:  # As `sigma2[a]` is, beside a single variance.
            names_one = False
            is_pooled &= not (may_switch and self._takes_unequal(prior))
        return self._with(is_pooled, names_one and not is_pooled)

    def _with(self, is_pooled: bool, names_average: bool) -> Self:
        if (is_pooled, names_average) == (self.is_pooled, self.names_average):
            return self
        return replace(self, choice=is_pooled, names_average=names_average)

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients, the variances and any degrees of freedom."""
        parameters = self.summary.parameters.extended([] if self.is_conjugate else [normal.TAILS])
        if self.names_average:
            parameters.summaries = {"sigma2": self.groups.average_variance}
        return parameters

    @property
    def summary(self) -> LinearSummary | GroupVariances:
        """The sufficient statistics."""
        return self.groups.pooled if self.is_pooled else self.groups

    @property
    def description(self) -> str:
        """What is compared."""
        if not self.factors:
            return f"the mean of {self.groups.pooled.outcome}"
        variances = "equal" if self.is_pooled else "unequal"
        compared = f"the means of {self.groups.pooled.outcome} by {normal.levels(self.factors)}"
        return f"{compared}{self._adjustment}, with {variances} variances"

    @property
    def _adjustment(self) -> str:
        slopes = self.groups.pooled.coefficients[1:]
        return f", adjusted for {listed(slopes[0].axes[0].labels)}" if slopes else ""

    def notes(self, hypotheses: Sequence[Hypothesis]) -> list[str]:
        """Say what the data make of equal variances, where the user did not choose."""
        notes = super().notes(hypotheses)
        if self.equal_var is not None:
            return notes
        if self.names_average:
            notes.append(
                "sigma2 is the average of the groups' variances, weighted as pooling does."
            )
        if self.log_factor_against_equality > _OVERWHELMING:
            done = "Each group therefore has its own; equal_var=True would pool them."
            if self.is_pooled:
                done = "They were pooled all the same, for this prior. Compare equal_var=False."
            return [*notes, f"The data favour unequal variances, by over 100 to 1. {done}"]
        size = len(self.groups.counts)
        named = sorted({k for each in hypotheses for k in each.parameters if k < size})
        if self.is_pooled and named and self.log_factor_against_equality > 0:
            ratio = self.groups.error_ratio(named)
            if not 1 / _NOTICEABLE < ratio < _NOTICEABLE:
                notes.append(
                    "The variances were pooled, but may differ. With their own, the compared means "
                    f"would have {ratio:.2g} times the standard error. Compare equal_var=False."
                )
        return notes

    def add_parameters(self, used: Any) -> tuple[TensorVariable, TensorVariable | None, Any]:
        """Add the means, the slopes if there are any, and the variances, and return those flat."""
        model, pooled = pm.modelcontext(None), self.groups.pooled
        means, *slopes = pooled.coefficients
        dims = add_axes(model, [factor.name for factor in self.factors], means.axes)
        if normal.brings_variables(used, pooled) and self.is_conjugate:
            mu, sigma2 = used.variables(pooled, dims)
            return mu.flatten(), None, sigma2
        prior = normal.linear_prior(used)
        axes = [dims, *(add_axes(model, ["covariate"], variable.axes) for variable in slopes)]
        (mu, *beta), sigma2 = normal.linear_parameters(
            pooled.coefficients, prior, axes, () if self.is_pooled else dims
        )
        return mu.flatten(), next(iter(beta), None), sigma2 if self.is_pooled else sigma2.flatten()
