"""What the ANOVA of rows and that of summaries share: means, and one variance or one for each."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from bih_pymc.data.columns import Factor
from bih_pymc.errors import HypothesisError, ModelError, listed
from bih_pymc.families import normal
from bih_pymc.families.family import Family
from bih_pymc.families.labelling import add_axes
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.models.linear.group_variances import GroupVariances
from bih_pymc.models.linear.prior import GroupVariancePrior
from bih_pymc.priors.approximate import ApproximateFractional, FractionalNormal
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior
from bih_pymc.summaries.linear import LinearSummary

_OVERWHELMING = math.log(100)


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

    def for_call(self, prior: Prior | None, named: Callable[[Parameters], set[str]]) -> Self:
        """Take the variances as the prior and the hypotheses need them, and else as the data say."""
        if self.equal_var is not None or not self.factors:
            return self
        prior = self.prior if prior is None else prior
        is_pooled = self._pools(prior)
        if self._takes_unequal(prior) and not isinstance(prior, GroupVariancePrior):
            try:
                is_pooled |= "sigma2" in named(self._with(True).parameters)
            except HypothesisError:  # As `sigma2[a]` is, beside a single variance.
                is_pooled = False
        return self._with(is_pooled)

    def _with(self, is_pooled: bool) -> Self:
        return self if is_pooled == self.is_pooled else replace(self, choice=is_pooled)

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
        """Say what was done where the data reject equal variances and the user did not choose."""
        notes = super().notes(hypotheses)
        if self.equal_var is not None or self.log_factor_against_equality <= _OVERWHELMING:
            return notes
        done = "Each group therefore has its own; equal_var=True would pool them."
        if self.is_pooled:
            done = (
                "They were pooled all the same, since the prior or a hypothesis needs one variance. "
                "Compare equal_var=False."
            )
        return [*notes, f"The data favour unequal variances, by over 100 to 1. {done}"]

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
