"""The partial likelihood of Cox (1972), with Efron's (1977) rule for tied times."""

import math
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.likelihoods import Likelihood, Tensors
from bih_pymc.models.generalized.links import Slopes


class _RiskSets(NamedTuple):
    """The rows from the latest time down, with events last among equals, and each event's places."""

    order: NDArray[np.intp]
    events: NDArray[np.intp]
    """The rows that end in an event, in the user's order."""
    before: NDArray[np.intp]
    """The place in `order` just before the events that are tied with this one, or else 0."""
    last: NDArray[np.intp]
    """The place of the last of them."""
    of_before: Array
    of_last: Array
    """The weights of the running sums at those two places, in the event's denominator."""


@dataclass(frozen=True, eq=False)
class Cox(Likelihood):
    """Times `y`, and `beside` each 1 if it ends in the event, or 0 if it is censored."""

    has_level = False
    scale = "the log hazard of"
    level = 0.0

    @property
    def cases(self) -> float:
        """The number of events."""
        return float(self.beside.sum())

    @cached_property
    def _sets(self) -> _RiskSets:
        order, events = np.lexsort([self.beside, -self.y]), np.flatnonzero(self.beside)
        last = np.searchsorted(-self.y[order], -self.y[events], side="right") - 1
        ties = np.bincount(last)[last]
        gone = (last - order.argsort()[events]) / ties
        before = last - ties
        return _RiskSets(order, events, before.clip(0), last, gone * (before >= 0), 1 - gone)

    def _denominators(self, risks: Array, library: ModuleType = np) -> Array:
        sets = self._sets
        sums = library.cumsum(risks[..., sets.order], axis=-1)
        return sets.of_last * sums[..., sets.last] + sets.of_before * sums[..., sets.before]

    def terms(self, eta: Array, extra: Array, library: ModuleType = np) -> Array:
        """Return the log partial likelihood of each event."""
        eta = eta - eta.max(axis=-1, keepdims=True)
        denominators = self._denominators(library.exp(eta), library)
        return eta[..., self._sets.events] - library.log(denominators + 1e-300)

    def slopes(self, eta: Array, extra: Array) -> Slopes:
        """Return the derivative by each row's log hazard, and as its weight its expected events."""
        sets, risks = self._sets, np.exp(eta - eta.max(axis=-1, keepdims=True))
        places, count = np.concatenate([sets.last, sets.before]), len(self.y)
        hazards = np.empty_like(risks)
        for row, sums in zip(hazards, self._denominators(risks) + 1e-300, strict=True):
            jumps = np.bincount(
                places, np.append(sets.of_last / sums, sets.of_before / sums), count
            )
            row[sets.order] = jumps[::-1].cumsum()[::-1]
        return Slopes(self.beside - risks * hazards, risks * hazards)

    def unit(self, extra: Array) -> float:
        """Return the SD of the extreme value error that proportional hazards imply."""
        return math.pi / math.sqrt(6)

    def observe(self, name: str, eta: TensorVariable, extra: Tensors) -> None:
        """Add the times of the events to a PyMC model, each with its partial likelihood."""
        terms = self.terms(eta, np.empty(0), pt)
        pm.CustomDist(name, terms, logp=_given, observed=self.y[self._sets.events])


def _given(value: TensorVariable, terms: TensorVariable) -> TensorVariable:
    return terms
