"""What every prior does: fix its numbers for a call, and then condition on the data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Protocol, runtime_checkable

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.probability.estimate import Distribution, Effort, Estimate

EXACT_PRECISION, CHAIN_PRECISION = 0.01, 0.05
CHAIN_REFINEMENT = 0.02 / CHAIN_PRECISION


@dataclass(frozen=True)
class Update:
    """The two distributions whose masses are complexity and fit."""

    prior: Distribution
    posterior: Distribution
    used: object
    """The prior with all its numbers filled in; its `str` describes it."""
    evidence: Callable[[Effort], Estimate] | None = None
    """Computes the marginal likelihood of the unconstrained model, if it has one."""
    precision: float = EXACT_PRECISION
    is_ratio: bool = True
    """Whether an equality's Bayes factor is a ratio of densities in one model."""
    notes: tuple[str, ...] = ()
    refinement: float = 1.0
    """The part of that default precision which importance sampling aims at."""


@runtime_checkable
class Prior(Protocol):
    """A value for `prior=`."""

    def resolve(self, summary: object, hypotheses: Sequence[Hypothesis]) -> "Resolution":
        """Fix the prior's numbers for some data and hypotheses, or say why it does not suit them."""


class FixedPrior(Prior, Protocol):
    """A prior with all its numbers filled in. Its `str` describes it, and it resolves to itself."""

    def condition(self, summary: object) -> Update:
        """Return this prior as a distribution, and its posterior given some data."""


@dataclass(frozen=True)
class Resolution:
    """A fixed prior, and what the reader of a result should know about its choice."""

    prior: FixedPrior
    notes: tuple[str, ...] = ()

    def conditioned(self, summary: object) -> Update:
        """Condition the prior on some data, and pass the notes on."""
        return replace(self.prior.condition(summary), notes=self.notes)


def suited_to(summary: object) -> tuple[str, ...]:
    """Return the names of the priors that a family's data can take."""
    return tuple(getattr(summary, "priors", ()))


def unsuited(reason: str, summary: object) -> ModelError:
    """Return the error for a prior that does not suit a model."""
    return ModelError(f"{reason}. This model takes {', '.join(suited_to(summary))}.")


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
