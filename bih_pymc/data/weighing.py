"""The columns that say how much a row counts: `count=` and `weights=`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data.columns import Mask, is_missing, row_name
from bih_pymc.data.components import Component
from bih_pymc.data.outcomes import read_amounts, read_whole_numbers
from bih_pymc.data.rows import Exclusion
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array

MOST_REPEATED = 10**7
"""Where a step needs a number for each observation, it is refused past so many, which take 80 MB."""


class Weighing(NamedTuple):
    """The names of the columns with any counts, and with any sampling weights."""

    count: str | None = None  # type: ignore[assignment]
    weights: str | None = None

    @property
    def columns(self) -> list[str]:
        return [name for name in self if name is not None]

    def used_rows(
        self, raw: Mapping[str, pd.Series], complete: Mask, notes: list[str]
    ) -> tuple[Mask, Array | None]:
        """Return those of the `complete` rows that count at all, and their counts if there are any."""
        kept = complete.copy()
        for name in self.columns:
            series = raw[name][kept]
            if (gaps := is_missing(series)).any():
                raise DataError(
                    f"{name!r} is missing in {row_name(series, int(gaps.argmax()))}, so it is not known "
                    "how much that row counts. Fill it in, or drop the row."
                )
            is_used = (read_whole_numbers if name == self.count else read_amounts)(series) > 0
            if not is_used.any():
                raise DataError(f"{name!r} is 0 in every row.")
            if name == self.weights and not is_used.all():
                dropped = f"{(~is_used).sum():,} of {len(is_used):,} rows"
                notes.append(Exclusion(f"Dropped {dropped}, in which {name!r} is 0."))
            kept[kept] = is_used
        return kept, self.frequencies({name: raw[name][kept] for name in self.columns})

    def frequencies(self, used: Mapping[str, pd.Series]) -> Array | None:
        """Return the count of each row that is used, if there are counts."""
        return None if self.count is None else read_whole_numbers(used[self.count])

    def sampling_weights(self, used: Mapping[str, pd.Series]) -> Array | None:
        """Return any sampling weights with the mean 1, so that their scale has no bearing."""
        if self.weights is None:
            return None
        weights = read_amounts(used[self.weights])
        weights = weights / weights.max()  # Their sum could overflow.
        return weights / np.average(weights, weights=self.frequencies(used))


def as_repeated(
    part: Component, arguments: dict[str, pd.Series], frequencies: Array | None
) -> tuple[dict[str, pd.Series], slice | NDArray[np.intp]]:
    """Repeat the rows of a call such as `scale(x)` by their counts, and say where each row starts."""
    if frequencies is None or part.is_rowwise:
        return arguments, slice(None)
    if frequencies.sum() > MOST_REPEATED:
        raise DataError(
            f"{part.name} depends on all observations, and the counts add up to over "
            f"{MOST_REPEATED:,}. Compute it as a column of the data."
        )
    counts = frequencies.astype(np.intp)
    rows = np.arange(len(counts)).repeat(counts)
    repeated = {name: x.iloc[rows].reset_index(drop=True) for name, x in arguments.items()}
    return repeated, counts.cumsum() - counts


def product_of(first: Array | None, second: Array | None) -> Array | None:
    """Multiply two weights of each row, where None stands for 1."""
    if first is None or second is None:
        return second if first is None else first
    return first * second
