"""The rows that can be used, and a note on the others that names no person."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import columns
from bih_pymc.data.columns import AsIs, Factor, Mask, way_out
from bih_pymc.errors import DataError, listed, listing

_MOST_GROUPS = 12
_PERSONS = re.compile(
    r"(?<![a-z])(p?id|subj(ect)?|patient|participant|person|respondent|client|pupil|student|child"
    r"|(first|last|sur)?name|e?mail|mrn)s?(id|nr|no)?(?![a-z])"
)


def identifies(factor: Factor) -> bool:
    """Return whether the labels may stand for single people, by their number or by the name."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", factor.name).casefold()
    is_thin = len(factor) > 5 and len(factor.codes) <= 4 * len(factor)
    return len(factor) > _MOST_GROUPS or is_thin or bool(len(factor) > 2 and _PERSONS.search(words))


def complete_rows(
    used: Sequence[pd.Series], groups: Sequence[Factor], people: NDArray[np.int64] | None = None
) -> tuple[Mask, list[str]]:
    """Mark the rows with a value in every column, and describe the others by group."""
    gaps = {series.name: columns.is_missing(series) for series in used}
    dropped = np.logical_or.reduce(list(gaps.values()))
    if not dropped.any():
        return ~dropped, []
    where = _tally((repr(name), int(gap.sum())) for name, gap in gaps.items() if gap.any())
    if dropped.all():
        raise DataError(f"No row is complete. Values are missing in {where}.")
    note = f"Dropped {dropped.sum():,} of {len(dropped):,} rows with missing values in {where}."
    if people is not None and (people != 1).any():
        note += f" They held {people[dropped].sum():,} people."
    for factor in groups:
        if not identifies(factor):
            counts = Counter(factor.codes[dropped].tolist())
            labels = [*factor.axis.labels, "no label"]
            places = sorted(counts, key=lambda place: place % len(labels))
            note += f" By {factor.name}: {_tally((labels[k], counts[k]) for k in places)}."
    return ~dropped, [note]


def _tally(counts: Iterable[tuple[str, int]]) -> str:
    return listed((f"{name} ({count:,})" for name, count in counts), most=30)


def require_one_header(data: pd.DataFrame, factors: Sequence[Factor], meant: AsIs) -> None:
    """Refuse a first row whose labels no other row has, if they look like the columns' names."""
    if len(data) < 10 or any(each.name in meant or each.codes[0] < 0 for each in factors):
        return
    sizes = [factor.sizes() for factor in factors]
    labels = [factor.axis.labels[factor.codes[0]] for factor in factors]
    if any(size[factor.codes[0]] > 1 for size, factor in zip(sizes, factors, strict=True)):
        return
    is_alone = len(factors) > 1 and all(np.count_nonzero(size < 3) == 1 for size in sizes)
    numbers = data.head(10).astype(object).apply(pd.to_numeric, errors="coerce").notna()
    tops_numbers = (data.iloc[0].notna() & ~numbers.iloc[0] & numbers.iloc[1:].all()).any()
    if is_alone or tops_numbers:
        raise DataError(
            f"Only the first row has {listing(labels)}, so it may be a second header row. If so, "
            f"read the file with skiprows=[1]. {way_out(factors[0].name, 'it is a person')}"
        )
