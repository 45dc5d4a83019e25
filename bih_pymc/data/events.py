"""Times to an event, and which of them end in it. To mistake the censored for events reverses a result."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bih_pymc.data import columns, words
from bih_pymc.data.columns import AsIs, Factor, way_out
from bih_pymc.data.outcomes import (
    Binary,
    named_success,
    plain_success,
    require_no_missing_code,
    used_labels,
)
from bih_pymc.data.slips import require_no_slips, spelling_remedy
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array
from bih_pymc.hypotheses.names import as_number

_PILE, _TIMES_THE_TIES = 5, 3
"""The end of follow-up shows as so many rows at the last time, and so many times those at any other."""


def in_days(data: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Return a frame in which the durations among some columns are numbers of days."""
    columns.require_frame(data)
    wanted, converted = AsIs(names), data.copy(deep=False)
    for place in (k for k, name in enumerate(data.columns) if name in wanted):
        series = data.iloc[:, place]
        if series.dtype.kind == "m" or pd.api.types.infer_dtype(series) == "timedelta":
            days = pd.to_timedelta(series) / pd.Timedelta(days=1)
            converted.isetitem(place, days.to_numpy(dtype=float, na_value=np.nan))
    return converted


def read_events(series: pd.Series, times: Array, success: object, meant: AsIs) -> Binary:
    """Read the column `event=`. Of 1 and 2 the event is 2, as in R; other labels must be named."""
    factor, name = used_labels(series, meant), series.name
    if success is not None:
        events = Binary.of(factor, named_success(factor, success))
        if name not in meant:
            _require_competing_events(factor, events.label)
        return events
    label = "2" if set(factor.axis.labels) == {"1", "2"} else plain_success(factor)
    if label is None:
        raise DataError(
            f"{name!r} does not say which of its labels is the event and which is censoring: "
            f"{listing(factor.axis.labels)}. Name the label of the event in success=."
        )
    events = Binary.of(factor, label)
    if name not in meant and (doubt := _sign_of_censoring(name, events, times)):
        raise DataError(
            f"In {name!r}, {label!r} may mark the censored rows and not the events: {doubt}. Both "
            f"codings are in use, so check the codebook. If {label!r} is the event, add "
            f"success={label!r}. If it is censoring, pass censored={name!r} in place of event=."
        )
    return events


def read_censoring(series: pd.Series, meant: AsIs) -> Binary:
    """Read the column `censored=`, in which 1, True or yes marks a time without the event."""
    factor, name = used_labels(series, meant), series.name
    if (censored := plain_success(factor)) is None:
        raise DataError(
            f"censored= takes 0 and 1, False and True, or no and yes, but {name!r} holds "
            f"{listing(factor.axis.labels)}. Pass event={name!r} instead, and name the label of the "
            "event in success=."
        )
    if name in words.EVENT and name not in meant:
        raise DataError(
            f"censored= marks the rows without the event, but {name!r} is named as if it marked the "
            f"events. If it does, pass event={name!r}. {way_out(name, 'it marks the censored')}"
        )
    others = [label for label in factor.axis.labels if label != censored]
    return Binary.of(factor, others[0] if others else "")


def _sign_of_censoring(name: object, events: Binary, times: Array) -> str:
    """Say why the supposed events may be the censored rows; nothing if there is no sign of it."""
    if name in words.CENSORING:
        return "its name suggests so"
    # All who are left when a study ends are censored at one time, while events are spread out.
    *earlier, last = np.unique(times, return_counts=True)[1].tolist()
    is_pile = last >= max(_PILE, _TIMES_THE_TIES * max(earlier, default=0))
    if is_pile and events.values[times == times.max()].all() and not events.values.all():
        return f"all {last:,} rows with the longest time have it, as when follow-up ends"
    return ""


def _require_competing_events(factor: Factor, event: str) -> None:
    """Refuse labels that would count as censored, but may be the event or a missing value."""
    name, labels = factor.name, factor.axis.labels
    require_no_slips(factor)
    numbers = [number for label in labels if (number := as_number(label)) is not None]
    require_no_missing_code(factor, numbers if len(numbers) == len(labels) else [])
    for label in labels:
        is_missing = label in words.UNKNOWN or (label == "-1" and len(labels) > 2)
        if label != event and is_missing:
            raise DataError(
                f"{name!r} has the label {label!r}, which would count as censored. If it is a "
                f"missing value, replace it by NaN. {way_out(name, 'those rows are censored')}"
            )
        if label != event and label in words.DEATH and event in words.DEATH:
            raise DataError(
                f"{name!r} has the label {label!r} beside the event {event!r}, and it would count "
                f"as censored. {spelling_remedy(name)}"
            )
