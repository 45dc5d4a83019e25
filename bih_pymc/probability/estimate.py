"""A number with its error, and the question that every distribution answers."""

import math
from dataclasses import dataclass, field, replace
from enum import IntEnum, StrEnum
from typing import Protocol

import numpy as np

from bih_pymc.hypotheses import Hypothesis, Values
from bih_pymc.probability.budget import CallBudget


class Route(StrEnum):
    """A way to compute a mass, in the words that the manual explains."""

    CLOSED_FORM = "closed form"
    ORDERINGS = "counted orderings"
    QUADRATURE = "quadrature"
    IMPORTANCE = "importance sampling"
    MODES = "importance sampling around modes"
    DRAWS = "counted draws"
    CHAINS = "counted chains"
    AVERAGED = "averaged over variances"
    BRIDGE = "bridge sampling"
    SMC = "staged sampling"
    IMPUTATIONS = "averaged over imputations"


SIMULATED = frozenset(Route) - {Route.CLOSED_FORM, Route.ORDERINGS, Route.QUADRATURE}
ROUGHEST = 0.32
"""Past this relative error, about ten hits, a logarithm's error bar would mislead."""


class Bound(IntEnum):
    """Where the truth lies, seen from the number that is given."""

    BELOW = -1
    NONE = 0
    ABOVE = 1


@dataclass(frozen=True)
class Estimate:
    """A positive number as its logarithm, with the standard error of that logarithm.

    Attributes
    ----------
    log_value : float
        The natural logarithm.
    mcse : float
        Its standard error, which is infinite if the number is only a `bound`.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> ratio = bih.Estimate(-10.0, 0.03) / bih.Estimate(-12.0, 0.04)
    >>> ratio.log_value, round(ratio.mcse, 2)
    (2.0, 0.05)
    """

    log_value: float
    mcse: float = 0.0
    routes: frozenset[Route] = field(default=frozenset(), repr=False)
    bound: Bound = field(default=Bound.NONE, repr=False)

    @property
    def method(self) -> str:
        """How the number was computed."""
        needed = self.routes - {Route.CLOSED_FORM} or {Route.CLOSED_FORM}
        return ", ".join(route for route in Route if route in needed)

    @property
    def is_simulated(self) -> bool:
        """Whether the number depends on the seed."""
        return not SIMULATED.isdisjoint(self.routes)

    def __mul__(self, other: "Estimate") -> "Estimate":
        if self.bound * other.bound < 0:
            raise ArithmeticError("Bounds in opposite directions say nothing about a product.")
        return Estimate(
            self.log_value + other.log_value,
            math.hypot(self.mcse, other.mcse),
            self.routes | other.routes,
            self.bound or other.bound,
        )

    def __truediv__(self, other: "Estimate") -> "Estimate":
        return self * replace(other, log_value=-other.log_value, bound=Bound(-other.bound))

    def complement(self) -> "Estimate":
        """Return one minus this probability."""
        log_value = min(self.log_value, -1e-300)
        small = log_value < -math.log(2)
        rest = math.log1p(-math.exp(log_value)) if small else math.log(-math.expm1(log_value))
        if self.bound:
            # All but a sliver of the mass is known to be here, to within a third of the bound.
            return Estimate(rest / 3, -rest / 3, self.routes)
        error = self.mcse * math.exp(log_value - rest)
        if error < ROUGHEST:
            return Estimate(rest, error, self.routes)
        return Estimate(min(rest + math.log1p(3 * error), 0.0), math.inf, self.routes, Bound.BELOW)


@dataclass(frozen=True)
class Mass:
    """The mass inside a hypothesis and outside it, the larger derived from the smaller.

    With an equality `inside` is a density. `outside` is None then, and where it is empty.
    """

    inside: Estimate
    outside: Estimate | None = None

    @classmethod
    def beyond(cls, outside: Estimate) -> "Mass":
        """Return the mass that is known by what lies outside."""
        return cls(outside.complement(), outside)

    @property
    def error(self) -> float:
        """The standard error of the log odds, which is at least that of either side."""
        return self.inside.mcse + (self.outside.mcse if self.outside else 0.0)

    @property
    def smaller(self) -> Estimate:
        """The side that holds less."""
        return min(self.inside, self.outside or self.inside, key=lambda side: side.log_value)

    @property
    def odds(self) -> Estimate | None:
        """Inside over outside. Their errors are one error, so they add."""
        if self.outside is None:
            return None
        return replace(self.inside / self.outside, mcse=self.error)


@dataclass(frozen=True)
class Effort:
    """How exact an estimate must be, and the source of randomness."""

    precision: float
    """The standard error that its logarithm may have, as in `evaluate`. It is no inverse variance."""
    rng: np.random.Generator
    refinement: float = 1.0
    """Importance sampling, whose precision is cheap, aims at this part of that error."""
    budget: CallBudget = field(default_factory=CallBudget, compare=False)

    @property
    def aim(self) -> float:
        """The error at which importance sampling stops."""
        return self.precision * self.refinement

    def scaled(self, factor: float) -> "Effort":
        """Return the effort for a multiple of the error."""
        return replace(self, precision=factor * self.precision)

    def beside(self, denominator: Estimate) -> "Effort":
        """Return the effort for a numerator, which may have half of the variance and all that is left."""
        return self.scaled(math.sqrt(1 - min((denominator.mcse / self.aim) ** 2, 1 / 2)))


class Distribution(Protocol):
    """A prior or a posterior."""

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of a hypothesis by the best route."""

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Estimate the mass of a hypothesis as the share of draws that satisfy it."""

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Return about so many unconstrained draws of the parameters that a hypothesis names."""
