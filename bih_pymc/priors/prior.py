"""The two steps of every prior: fix its numbers for a call, and then condition on the data."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Hypothesis, Parameters
from bih_pymc.probability.estimate import Distribution, Effort, Estimate

EXACT_PRECISION, CHAIN_PRECISION = 0.01, 0.05
"""The default standard errors of a log Bayes factor, under an exact posterior and under draws."""
CHAIN_REFINEMENT = 0.02 / CHAIN_PRECISION
"""Importance sampling aims at 0.02, since its precision costs little beside the chains."""


class Summary(Protocol):
    """The sufficient statistics of a family, which are all that a prior sees of the data."""

    @property
    def parameters(self) -> Parameters:
        """What a hypothesis can name."""


class Prior:
    """A value for `prior=`. Its `str` describes it, and each family says what it means."""

    scope: ClassVar[str] = "is for other models"
    """The models that it suits, in words that follow its name."""
    reference: ClassVar[str] = ""
    """The source that a report cites for it."""
    has_defaults: ClassVar[bool] = True
    """Whether it can be made without arguments, as `sensitivity` does."""

    @property
    def refusal(self) -> str:
        """Why a family does not take it."""
        return f"{type(self).__name__} {self.scope}"

    def widened(self, factor: float) -> "Prior | None":
        """Return the prior with a multiple of its spread; None if it has no width."""
        return None

    def pooled(self, others: Sequence[Self]) -> Self:
        """Return one prior for several imputed data sets, given this and those of the others."""
        if any(other != self for other in others):
            raise ModelError(
                f"{type(self).__name__} takes other numbers from each imputed data set. Give it "
                "those numbers, or use the default prior."
            )
        return self


class Resolution(NamedTuple):
    """A prior with all its numbers filled in, and what the reader should know about their choice."""

    prior: Prior
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Update:
    """The two distributions whose masses are complexity and fit."""

    prior: Distribution
    posterior: Distribution
    evidence: Callable[[Effort], Estimate] | None = None
    """Computes the marginal likelihood of the unconstrained model, if it has one."""
    precision: float = EXACT_PRECISION
    """The default standard error of a log Bayes factor."""
    refinement: float = 1.0
    """The part of that default which importance sampling aims at."""
    is_ratio: bool = True
    """Whether an equality's Bayes factor is a ratio of densities in one model."""
    notes: tuple[str, ...] = ()
    idata: xr.DataTree | None = None
    """The draws by which the posterior is known, if it is not exact."""
    offers_draws: bool = False
    """Whether a result's `idata` is to hold draws, although the posterior is known without any."""
    by_earlier_solver: Mapping[Hypothesis, "Update"] = field(default_factory=dict)
    """The hypotheses that a better solver takes, although it declines others in the call."""
    solvers: Mapping[str, str | None] = field(default_factory=lambda: {"chains": None})
    """Why each solver that was tried declined, in order. The one that was used has None."""

    def with_jacobian(self, log_jacobian: float) -> "Update":
        """Return the update whose evidence is that of the outcomes before they were transformed."""
        if not (log_jacobian and (evidence := self.evidence)):
            return self
        return replace(self, evidence=lambda effort: evidence(effort) * Estimate(log_jacobian))

    @classmethod
    def of_draws(
        cls, prior: Distribution, posterior: Distribution, idata: xr.DataTree, *notes: str
    ) -> "Update":
        """Pair a prior with a posterior that is known by draws and has a density."""
        return cls(prior, posterior, None, CHAIN_PRECISION, CHAIN_REFINEMENT, True, notes, idata)


@dataclass(frozen=True)
class PriorRule[P: Prior, S]:
    """What a kind of prior means for the sufficient statistics of one family."""

    resolve: Callable[[P, S, Sequence[Hypothesis]], Resolution]
    """Fixes the prior's numbers for some hypotheses, or says why it does not suit them."""
    condition: Callable[[P, S], Update] | None = None
    """Gives the posterior; None for settings that resolve to another kind of prior."""


type PriorRules = Mapping[type[Prior], PriorRule[Any, Any]]


def rule_for(rules: PriorRules, prior: Prior) -> PriorRule[Any, Any]:
    """Look a prior up among a family's rules, or refuse it. A subclass inherits its parent's rule."""
    for kind in type(prior).__mro__:
        if kind in rules:
            return rules[kind]
    taken = ", ".join(kind.__name__ for kind in rules if kind.has_defaults)
    raise ModelError(f"{prior.refusal}. This model takes {taken}.")


def conditioned(rules: PriorRules, prior: Prior, summary: object) -> Update:
    """Return a resolved prior and its posterior, by the rule for its kind."""
    condition = rule_for(rules, prior).condition
    assert condition is not None
    return condition(prior, summary)


def require_prior(prior: object) -> Prior:
    """Refuse anything but a prior."""
    if isinstance(prior, type):
        raise ModelError(f"prior is a class. Call it: {prior.__name__}().")
    if not isinstance(prior, Prior):
        raise ModelError(f"prior must be one such as bih.priors.Encompassing(), not {prior!r}.")
    return prior


def require_finite(name: str, value: object) -> None:
    """Refuse a setting that is not a finite number."""
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise ModelError(f"{name} must be a finite number, but it is {value!r}.")


def require_positive(name: str, value: object) -> None:
    """Refuse a setting that is not a finite number above zero."""
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ModelError(f"{name} must be a positive number, but it is {value!r}.")
