"""The rows that can be used, and a note on the others that names no person."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import columns, words
from bih_pymc.data.columns import Factor, Mask
from bih_pymc.errors import DataError, listed

_MOST_GROUPS = 12
"""Few designs have more groups, so more labels may be names, which a note must not quote."""


class Exclusion(str):
    """A note that some data were left out, which a report states beside the sample size."""


def identifies(factor: Factor) -> bool:
    """Return whether the labels may stand for single people, by their number or by the name."""
    is_thin = len(factor) > 5 and len(factor.codes) <= 4 * len(factor)
    return (
        len(factor) > _MOST_GROUPS or is_thin or (len(factor) > 2 and factor.name in words.PERSON)
    )


def complete_rows(
    used: Sequence[pd.Series],
    groups: Sequence[Factor],
    people: NDArray[np.int64] | None = None,
    rows: str = "rows",
) -> tuple[Mask, list[str]]:
    """Mark the rows with a value in every column, and describe the others by group, as some `rows`."""
    gaps = {series.name: columns.is_missing(series) for series in used}
    dropped = np.logical_or.reduce(list(gaps.values()))
    if not dropped.any():
        return ~dropped, []
    where = _tally((repr(name), int(gap.sum())) for name, gap in gaps.items() if gap.any())
    if dropped.all():
        raise DataError(f"No row is complete. Values are missing in {where}.")
    note = f"Dropped {dropped.sum():,} of {len(dropped):,} {rows} with missing values in {where}."
    if people is not None and (people != 1).any():
        note += f" They held {people[dropped].sum():,} people."
    for factor in groups:
        if not identifies(factor):
            counts = Counter(factor.codes[dropped].tolist())
            labels = [*factor.axis.labels, "no label"]
            places = sorted(counts, key=lambda place: place % len(labels))
            note += f" By {factor.name}: {_tally((labels[k], counts[k]) for k in places)}."
    return ~dropped, [Exclusion(note)]


def _tally(counts: Iterable[tuple[str, int]]) -> str:
    return listed((f"{name} ({count:,})" for name, count in counts), most=30)
