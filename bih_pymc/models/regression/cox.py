"""The partial likelihood of Cox (1972), with Efron's (1977) rule for tied times.

Each event contributes its hazard over the summed hazards of the rows that are still at risk:

1. Sort each stratum's rows from the latest time down, so that every risk set is a leading stretch.
2. Take the running sum of the hazards in that order.
3. Of d tied events, the k-th counts a share k / d of their hazards as gone. Its denominator is then a
   weighted mean of the running sums just before and just after the tie.

The same code runs on NumPy arrays for the solver, and on PyTensor's for the PyMC model.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

from bih_pymc.data.coding import Design
from bih_pymc.data.events import read_censoring, read_events
from bih_pymc.data.labels import read_factor
from bih_pymc.data.outcomes import read_amounts
from bih_pymc.data.slips import require_no_slips
from bih_pymc.errors import DataError, listed, listing
from bih_pymc.hypotheses import Array
from bih_pymc.models.regression.least_squares import collinear
from bih_pymc.models.regression.likelihood import Likelihood, OutcomeInput, OutcomeReading, Tensors
from bih_pymc.models.regression.links import Derivatives

_TINY = 1e-300
"""Keeps a denominator positive where all its hazards underflow."""


class _RiskSets(NamedTuple):
    """Where each event's risk set ends among the sorted rows. The arrays in the middle are by event."""

    order: NDArray[np.intp]
    """Each stratum's rows from the latest time down, with events last among equal times."""
    events: NDArray[np.intp]
    """The rows that end in an event, in the user's order."""
    before: NDArray[np.intp]
    """The place in `order` just before the events that are tied with this one, or else 0."""
    last: NDArray[np.intp]
    """The place of the last of them."""
    before_weights: Array
    last_weights: Array
    """The weights of the running sums at those two places, in the event's denominator."""
    strata: NDArray[np.intp]
    """The stratum at each place."""


@dataclass(frozen=True, eq=False)
class Cox(Likelihood):
    """Times `y` to an event under proportional hazards."""

    is_event: Array
    """1 where a time ends in the event, and 0 where it is censored."""
    strata: NDArray[np.intp]
    """The number of each row's baseline hazard."""

    links, options = ("log",), ("event", "censored", "success", "strata")
    is_log_concave, has_level = True, False
    level = 0.0

    @classmethod
    def read(cls, given: OutcomeInput) -> OutcomeReading:
        times, meant = read_amounts(given.series), given.meant
        if given.options["censored"] is None:
            column = given.column("event")
            ends = read_events(column, times, given.options["success"], meant)
        else:
            column = given.column("censored")
            ends = read_censoring(column, meant)
        if not ends.values.any():
            raise DataError(
                f"{column.name!r} holds no event, so the times say nothing about hazards."
            )
        censored = listed(f"{label!r} ({count:,})" for label, count in ends.others.items())
        notes = [
            f"In {column.name}, the event is {ends.label!r}. Censored rows: {censored or 'none'}."
        ]
        sample = f"N = {len(times):,}, with {ends.values.sum():,.0f} events"
        outcome = f"{column.name} = {ends.label} over {given.series.name}"
        strata = np.zeros(len(times), dtype=np.intp)
        if given.options["strata"] is not None:
            factor = read_factor(given.column("strata"), meant, require_no_slips)
            strata, outcome = factor.codes.astype(np.intp), f"{outcome} in strata of {factor.name}"
            notes += factor.notes
            notes.append(f"Each of the {len(factor):,} strata has its own baseline hazard.")
        likelihood = cls(times, ends.values, strata)
        return OutcomeReading(likelihood, outcome, "the log hazard of", tuple(notes), sample=sample)

    @property
    def cases(self) -> float:
        """The number of events."""
        return float(self.is_event.sum())

    @cached_property
    def _sets(self) -> _RiskSets:
        keys = self.strata * len(self.y) + np.unique(-self.y, return_inverse=True)[1]
        order, events = np.lexsort([self.is_event, keys]), np.flatnonzero(self.is_event)
        last = np.searchsorted(keys[order], keys[events], side="right") - 1
        ties = np.bincount(last)[last]
        gone = (last - order.argsort()[events]) / ties
        before, strata = last - ties, self.strata[order]
        before_weights = np.where((before >= 0) & (strata[before] == strata[last]), gone, 0.0)
        return _RiskSets(order, events, before.clip(0), last, before_weights, 1 - gone, strata)

    @property
    def given(self) -> Hashable:
        """The size, the events and the total time of each stratum, which fix the risk sets."""
        totals = [np.bincount(self.strata, x) for x in (None, self.is_event, self.y)]
        return tuple(sorted(map(tuple, np.column_stack(totals).astype(np.float32))))

    def compared_rows(self, design: Design, names: Sequence[str]) -> Array | None:
        """Return the design without the differences between strata, which this likelihood ignores.

        It has the rows that share a risk set, with each stratum moved to the common mean. Without
        strata, the result is None.
        """
        if not self.strata.any():
            return None
        times = pd.Series(np.where(self.is_event, self.y, np.inf))
        is_at_risk = self.y >= times.groupby(self.strata).transform("min").to_numpy()
        rows = is_at_risk & (np.bincount(self.strata, is_at_risk) > 1)[self.strata]
        if not rows.any():
            raise DataError("No stratum has an event while another of its rows is at risk.")
        whole = design.matrix
        columns = pd.DataFrame(whole[rows])
        within = (columns - columns.groupby(self.strata[rows]).transform("mean")).to_numpy()
        # The first column stands for the level, which no Cox model has.
        used = 1 + np.flatnonzero((sds := whole.std(axis=0))[1:])
        scores = within[:, used] / sds[used]
        labels = [names[k] for k in used.tolist()]
        if absorbed := collinear(scores.T @ scores / len(scores), labels):
            raise DataError(
                f"The strata absorb {listing(absorbed)}: a Cox model compares only rows that are at "
                "risk in one stratum. Leave that out of the formula, or leave out strata=."
            )
        return np.asarray(within + whole.mean(axis=0))

    def _relative(self, eta: Array, library: ModuleType = np) -> Array:
        """Return each log hazard less the highest of its stratum, so that none overflows."""
        if not self.strata.any():
            return eta - eta.max(axis=-1, keepdims=True)
        sets = self._sets
        highest = _scanned(library.maximum, eta[..., sets.order], sets.strata, library)
        return eta - highest[..., np.searchsorted(sets.strata, self.strata, side="right") - 1]

    def _denominators(self, risks: Array, library: ModuleType = np) -> Array:
        sets = self._sets
        sums = _running_sums(risks[..., sets.order], sets.strata, library)
        return (
            sets.last_weights * sums[..., sets.last] + sets.before_weights * sums[..., sets.before]
        )

    def logp(self, eta: Array, aux_params: Array, library: ModuleType = np) -> Array:
        """Return the log partial likelihood of each event."""
        eta = self._relative(eta, library)
        denominators = self._denominators(library.exp(eta), library)
        return eta[..., self._sets.events] - library.log(denominators + _TINY)

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        """Return the derivative by each row's log hazard, and as its curvature its expected events."""
        sets, risks = self._sets, np.exp(self._relative(eta))
        places, count = np.concatenate([sets.last, sets.before]), len(self.y)
        hazards = np.empty_like(risks)
        for row, sums in zip(hazards, self._denominators(risks) + _TINY, strict=True):
            jumps = np.bincount(
                places, np.append(sets.last_weights / sums, sets.before_weights / sums), count
            )
            row[sets.order] = _running_sums(jumps[::-1], sets.strata[::-1])[::-1]
        return Derivatives(self.is_event - risks * hazards, risks * hazards)

    def latent_sd(self, aux_params: Array) -> float:
        """Return the SD of the extreme value error that proportional hazards imply."""
        return math.pi / math.sqrt(6)

    def observe(self, name: str, eta: TensorVariable, aux_params: Tensors) -> None:
        """Add the times of the events to a PyMC model, each with its partial likelihood."""
        logp = self.logp(eta, np.empty(0), pt)
        pm.CustomDist(name, logp, logp=_given_logp, observed=self.y[self._sets.events])


def _running_sums(values: Array, strata: NDArray[np.intp], library: ModuleType = np) -> Array:
    """Return sums along the last axis that start anew with each stratum.

    Differences of one running sum would lose a small stratum beside a large one.
    """
    if strata[0] == strata[-1]:
        return library.cumsum(values, axis=-1)
    return _scanned(library.add, values, strata, library)


def _scanned(
    join: Callable[[Array, Array], Array],
    values: Array,
    strata: NDArray[np.intp],
    library: ModuleType,
) -> Array:
    """Accumulate within each stratum, over a stretch that doubles at each step (Hillis & Steele, 1986)."""
    step = 1
    while (is_same := strata[step:] == strata[:-step]).any():
        later = values[..., step:]
        later = library.where(is_same, join(later, values[..., :-step]), later)
        values, step = library.concatenate([values[..., :step], later], axis=-1), 2 * step
    return values


def _given_logp(value: TensorVariable, logp: TensorVariable) -> TensorVariable:
    return logp
