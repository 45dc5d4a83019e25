"""The partial likelihood of Cox (1972), with Efron's (1977) rule for tied times.

Each event contributes its hazard over the summed hazards of the rows that are still at risk:

1. Sort each stratum's rows from the latest time down, so that every risk set is a leading stretch.
2. Take the running sum of the hazards in that order.
3. Of d tied events, the k-th counts a share k / d of their hazards as gone. Its denominator is then a
   weighted mean of the running sums just before and just after the tie.

A row with a delayed entry stands in that order a second time, at its entry, where its hazard is subtracted.

The same code runs on NumPy arrays for the solver, and on PyTensor's for the PyMC model.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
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
from bih_pymc.data.labels import read_factor
from bih_pymc.data.slips import require_no_slips
from bih_pymc.data.weighing import MOST_REPEATED
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array
from bih_pymc.models.regression.families.times import Timed
from bih_pymc.models.regression.least_squares import collinear
from bih_pymc.models.regression.likelihood import OutcomeInput, OutcomeReading, Tensors
from bih_pymc.models.regression.links import Derivatives
from bih_pymc.models.regression.observation import Observation

_TINY = 1e-300
"""Keeps a denominator positive where all its hazards underflow."""
_CANCELLED = 1e-13
"""Where hazards are subtracted, rounding hides a denominator below this share of them all."""


class _RiskSets(NamedTuple):
    """Where each event's risk set ends among the sorted rows. The arrays in the middle are by event."""

    order: NDArray[np.intp]
    """Each stratum's rows from the latest time down, with events last among equal times."""
    signs: Array | None
    """-1 at the places of entries, if there are any."""
    events: NDArray[np.intp]
    """The row of each event, in the user's order. A row with a count has as many, each with its share."""
    before: NDArray[np.intp]
    """The place in `order` just before the events that are tied with this one, or else 0."""
    last: NDArray[np.intp]
    """The place of the last of them."""
    before_weights: Array
    last_weights: Array
    """The weights of the running sums at those two places, in the event's denominator."""
    strata: NDArray[np.intp]
    """The stratum at each place."""
    weights: Array
    """The sampling weight of each event."""
    tie_weights: Array
    """The mean of those among tied events, which multiplies their log denominators, as in R's survival."""


class CoxResiduals(NamedTuple):
    """What the checks and the sandwich of Lin & Wei (1989) need of a fit with p coefficients."""

    scores: Array
    """Each row's score residual, of shape (rows, p), before any count or weight."""
    deviations: Array
    """Each row's distance from the means of its risk sets. Their squares are roughly its information."""
    information: Array
    """Of shape (p, p)."""
    schoenfeld: Array
    """Each event's distance from the mean of its risk set, times its weight, of shape (events, p)."""
    times: Array
    """The time of each event."""


@dataclass(frozen=True, eq=False)
class Cox(Timed):
    """Times `y` to an event under proportional hazards."""

    strata: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))
    """The number of each row's baseline hazard. By default all have one."""

    options, scale = (*Timed.options, "strata"), "the log hazard of"
    is_partial, has_level, level = True, False, 0.0

    def __post_init__(self) -> None:
        if not len(self.strata):
            object.__setattr__(self, "strata", np.zeros(len(self.y), np.intp))

    @classmethod
    def read(cls, given: OutcomeInput) -> OutcomeReading:
        reading = super().read(given)
        cox = reading.likelihood
        assert isinstance(cox, Cox)
        if given.total(cox.is_event) > MOST_REPEATED:
            raise DataError(
                f"A Cox model has a term for each event, and takes {MOST_REPEATED:,} at most."
            )
        if given.options["strata"] is None:
            return reading
        factor = read_factor(given.column("strata"), given.meant, require_no_slips)
        note = f"Each of the {len(factor):,} strata has its own baseline hazard."
        return reading._replace(
            likelihood=replace(cox, strata=factor.codes.astype(np.intp)),
            outcome=f"{reading.outcome} in strata of {factor.name}",
            notes=(*reading.notes, *factor.notes, note),
        )

    def log_hazard_ratio(self, aux_params: Array) -> float:
        return 1.0

    @cached_property
    def _sets(self) -> _RiskSets:
        count, times = (
            len(self.y),
            self.y if self.entries is None else np.append(self.y, self.entries),
        )
        rows = np.arange(len(times)) % count
        keys = self.strata[rows] * len(times) + np.unique(-times, return_inverse=True)[1]
        order = np.lexsort([np.pad(self.is_event, (0, len(times) - count)), keys])
        events, signs = np.flatnonzero(self.is_event), np.where(order < count, 1.0, -1.0)
        ends = np.searchsorted(keys[order], keys, side="right") - 1
        tied_rows = np.bincount(ends[events], minlength=len(keys))
        if self.frequencies is not None:
            events = events.repeat(self.frequencies[events].astype(np.intp))
        last = ends[events]
        ties = np.bincount(last)[last]
        # The events of a tie take their shares from the last place backwards.
        ranked = np.argsort(-order.argsort()[events], kind="stable")
        gone = np.empty(len(events))
        gone[ranked] = np.arange(len(events)) - np.searchsorted(-last[ranked], -last[ranked])
        gone /= ties
        before, strata = last - tied_rows[last], self.strata[rows[order]]
        before_weights = np.where((before >= 0) & (strata[before] == strata[last]), gone, 0.0)
        weights = np.ones(len(events)) if self.weights is None else self.weights[events]
        shares = before_weights, 1 - gone, strata, weights, np.bincount(last, weights)[last] / ties
        return _RiskSets(
            rows[order],
            None if self.entries is None else signs,
            events,
            before.clip(0),
            last,
            *shares,
        )

    @property
    def given(self) -> Hashable:
        """The size, the events and the total time of each stratum, which fix the risk sets."""
        people = np.ones(len(self.y)) if self.frequencies is None else self.frequencies
        periods = self.y if self.entries is None else self.y - self.entries
        totals = [np.bincount(self.strata, people * x) for x in (1, self.is_event, periods)]
        return tuple(sorted(map(tuple, np.column_stack(totals).astype(np.float32))))

    def compared_rows(self, design: Design, names: Sequence[str]) -> tuple[Array, Array] | None:
        """Return the design without the differences between strata, which this likelihood ignores.

        It has the rows that share a risk set, with each stratum moved to the common mean, and comes
        with their weights. Without strata, the result is None.
        """
        if not self.strata.any():
            return None
        times = pd.Series(np.where(self.is_event, self.y, np.inf))
        is_at_risk = self.y >= times.groupby(self.strata).transform("min").to_numpy()
        people = 1 if self.frequencies is None else self.frequencies
        rows = is_at_risk & (np.bincount(self.strata, is_at_risk * people) > 1)[self.strata]
        if not rows.any():
            raise DataError("No stratum has an event while another of its rows is at risk.")
        whole = design.matrix
        weights = np.ones(rows.sum()) if design.weights is None else design.weights[rows]
        sums = pd.DataFrame(
            np.column_stack([whole[rows], np.ones(len(weights))]) * weights[:, None]
        )
        totals = sums.groupby(self.strata[rows]).transform("sum").to_numpy()
        within = whole[rows] - totals[:, :-1] / totals[:, -1:]
        # The first column stands for the level, which no Cox model has.
        used = 1 + np.flatnonzero((sds := whole.std(axis=0))[1:])
        scores = within[:, used] / sds[used]
        labels = [names[k] for k in used.tolist()]
        if absorbed := collinear(scores.T @ scores / len(scores), labels):
            raise DataError(
                f"The strata absorb {listing(absorbed)}: a Cox model compares only rows that are at "
                "risk in one stratum. Leave that out of the formula, or leave out strata=."
            )
        return within + np.average(whole, axis=0, weights=design.weights), weights

    def _relative(self, eta: Array, library: ModuleType = np) -> Array:
        """Return each log hazard less the highest of its stratum, so that none overflows."""
        if not self.strata.any():
            return eta - eta.max(axis=-1, keepdims=True)
        sets = self._sets
        highest = _scanned(library.maximum, eta[..., sets.order], sets.strata, library)
        return eta - highest[..., np.searchsorted(sets.strata, self.strata, side="right") - 1]

    def _sums_at_risk(self, values: Array, library: ModuleType = np) -> Array:
        """Sum some values of the rows over each event's risk set."""
        sets = self._sets
        ordered = (values if self.multipliers is None else values * self.multipliers)[
            ..., sets.order
        ]
        sums = _running_sums(
            ordered if sets.signs is None else ordered * sets.signs, sets.strata, library
        )
        return (
            sets.last_weights * sums[..., sets.last] + sets.before_weights * sums[..., sets.before]
        )

    def _denominators(self, risks: Array, library: ModuleType = np) -> Array:
        sums = self._sums_at_risk(risks, library)
        if self.entries is None:
            return sums + _TINY
        return library.maximum(sums, _CANCELLED * risks.sum(axis=-1, keepdims=True))

    def logp(self, eta: Array, aux_params: Array, library: ModuleType = np) -> Array:
        """Return the log partial likelihood of each event."""
        eta = self._relative(eta, library)
        denominators = self._denominators(library.exp(eta), library)
        own, at_risk = eta[..., self._sets.events], library.log(denominators)
        if self.weights is None:
            return own - at_risk
        return own * self._sets.weights - at_risk * self._sets.tie_weights

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        """Return the derivative by each row's log hazard, and as its curvature its expected events."""
        risks = np.exp(self._relative(eta))
        expected = risks * self._while_at_risk(1 / self._denominators(risks))
        return Derivatives(self.is_event - expected, expected)

    def _while_at_risk(self, values: Array) -> Array:
        """Sum some values (n, events) for each row, over the events for which it was at risk: (n, rows)."""
        sets, count = self._sets, len(self.y)
        places, sums = np.concatenate([sets.last, sets.before]), np.empty((len(values), count))
        for row, each in zip(sums, values * sets.tie_weights, strict=True):
            shares = np.append(sets.last_weights * each, sets.before_weights * each)
            later = _running_sums(
                np.bincount(places, shares, len(sets.order))[::-1], sets.strata[::-1]
            )[::-1]
            row[:] = np.bincount(
                sets.order, later if sets.signs is None else later * sets.signs, count
            )
        return sums

    def residuals(self, eta: Array, matrix: Array) -> CoxResiduals:
        """Return the residuals at one predictor `eta` (rows,), for the design `matrix` (p, rows)."""
        sets, risks = self._sets, np.exp(self._relative(eta))
        matrix = matrix - matrix.mean(axis=1, keepdims=True)
        hazards = 1 / self._denominators(risks)
        means = self._sums_at_risk(risks * matrix) * hazards
        expected = risks * self._while_at_risk(hazards[None])[0].clip(0)
        exposed = matrix * expected - risks * self._while_at_risk(means * hazards)
        # Tied events share the mean of their risk sets, so that the order of the rows does not matter.
        ties = np.bincount(sets.last)[sets.last]
        schoenfeld = matrix[:, sets.events] - [
            np.bincount(sets.last, x)[sets.last] / ties for x in means
        ]
        scores = -exposed
        scores[:, sets.events] += schoenfeld  # A row with a count gets it once.
        weights = expected * (1 if self.multipliers is None else self.multipliers)
        information = matrix * weights @ matrix.T - means * sets.tie_weights @ means.T
        deviations = exposed / np.sqrt(expected + _TINY)
        by_event = (schoenfeld * sets.weights).T, self.y[sets.events]
        return CoxResiduals(scores.T, deviations.T, information, *by_event)

    def baseline_by_period(self, eta: Array, periods: NDArray[np.intp]) -> Array:
        """Return each row's cumulative baseline hazard in each period (periods, rows), by Breslow's estimate.

        `periods` numbers the period of each row's time.
        """
        relative, own = self._relative(eta), periods[self._sets.events]
        jumps = (own == np.arange(own.max() + 1)[:, None]) / self._denominators(np.exp(relative))
        return self._while_at_risk(jumps).clip(0) * np.exp(relative - eta)

    def by_observation(self, terms: Array) -> Array:
        return terms  # The partial likelihood has the weights in it.

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        """Return the times of the events, each with its partial likelihood."""
        logp = self.logp(eta, np.empty(0), pt)
        return Observation(_with_logp, {"logp": logp}, self.y[self._sets.events])

    def observe(self, name: str, eta: TensorVariable, aux_params: Tensors) -> None:
        # The partial likelihood has the weights in it.
        self.distribution(eta, aux_params).add(name)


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


def _with_logp(name: str, logp: TensorVariable, observed: Array) -> None:
    pm.CustomDist(name, logp, logp=_given_logp, observed=observed)


def _given_logp(value: TensorVariable, logp: TensorVariable) -> TensorVariable:
    return logp
