"""What the likelihoods of times to an event share: the events, the censoring and any delayed entry."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from bih_pymc.data.events import read_censoring, read_events
from bih_pymc.data.outcomes import read_amounts, require_rows
from bih_pymc.data.rows import Exclusion
from bih_pymc.errors import DataError, listed
from bih_pymc.hypotheses import Array
from bih_pymc.models.regression.likelihood import Likelihood, OutcomeInput, OutcomeReading


@dataclass(frozen=True, eq=False)
class Timed(Likelihood, ABC):
    """Each row is at risk after its entry, and up to its time `y`."""

    links, is_timed, is_log_concave = ("log",), True, True
    options: ClassVar[tuple[str, ...]] = ("event", "censored", "success", "entry")
    scale: ClassVar[str]

    is_event: Array
    """1 where a time ends in the event, and 0 where it is censored."""
    entries: Array | None = field(default=None, kw_only=True)
    """When each row came under observation, if not all did at the start."""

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
        outcome = f"{column.name} = {ends.label} over {given.series.name}"
        entries, is_kept = None, np.ones(len(times), bool)
        if given.options["entry"] is not None:
            entry = given.column("entry")
            entries = read_amounts(entry)
            is_kept = entries < times
            rule = f"must come before {given.series.name!r}, on the same clock"
            require_rows(entry, is_kept | ((entries == times) & (ends.values == 0)), rule)
            outcome += f", from {entry.name} on"
        elif not cls.is_partial:
            is_kept = times > 0
            rule = "must be positive at an event, unless you use family='cox'"
            require_rows(given.series, is_kept | (ends.values == 0), rule)
        if dropped := np.count_nonzero(~is_kept):
            notes.append(
                Exclusion(
                    f"Dropped {dropped:,} of {len(times):,} rows, which have no time at risk."
                )
            )
        size = f"N = {given.total(is_kept):,}{'' if entries is None else ' periods at risk'}"
        return OutcomeReading(
            cls(times, ends.values, entries=entries),
            outcome,
            cls.scale,
            tuple(notes),
            is_kept.astype(float) if dropped else None,
            f"{size}, with {given.total(ends.values):,} events",
        )

    @property
    def cases(self) -> float:
        """The number of events."""
        return self.total(self.is_event)

    @abstractmethod
    def log_hazard_ratio(self, aux_params: Array) -> float:
        """Return the log hazard ratio for one unit of `eta`."""

    def latent_sd(self, aux_params: Array) -> float:
        """Return the SD of the extreme value error that proportional hazards imply."""
        return math.pi / math.sqrt(6) / abs(self.log_hazard_ratio(aux_params))
