"""A published table with the mean, the standard deviation and the size of each group."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import columns
from bih_pymc.data.columns import Factor, Mask, Names
from bih_pymc.data.design import cells_of, require_few
from bih_pymc.data.labels import read_factor
from bih_pymc.data.slips import require_no_slips
from bih_pymc.data.totals import find_totals, last_digit
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array

_SPELLINGS = (("mean",), ("sd", "std"), ("n", "count"))
"""The names of each column, with those that pandas' `describe` gives."""


@dataclass(frozen=True)
class GroupTable:
    """The size, the mean and the sum of squares of each cell of some factors."""

    factors: list[Factor]
    counts: Array
    means: Array
    squares: Array
    notes: tuple[str, ...] = ()


def read_group_table(stats: pd.DataFrame, as_is: Names = None) -> GroupTable:
    """Read a frame with one row for each group."""
    columns.require_frame(stats, "stats")
    mean, sd, n = (columns.read_numbers(_statistic(stats, names)) for names in _SPELLINGS)
    labels = _labels(stats)
    known = [*stats.columns.get_level_values(-1), *(series.name for series in labels)]
    meant = columns.meant_as_is(as_is, known)
    rows = labels[0].tolist() if len(labels) == 1 else stats.index.tolist()

    def refuse(wrong: Mask, problem: str) -> None:
        if wrong.any():
            raise DataError(f"Group {rows[wrong.argmax()]!r} {problem}.")

    blank = np.isnan(mean) & np.isnan(sd) & np.isnan(n)
    sizes = np.where(blank, 0.0, np.nan_to_num(n))
    totals, notes = find_totals(labels, sizes, "size", meant, partial(_is_pooled, mean, sd, n))
    kept = ~blank & (n != 0) & ~totals
    refuse(kept & ~((n > 0) & (n % 1 == 0)), "needs a size that is a whole number, 0 or more")
    refuse(kept & np.isnan(mean), "has no mean")
    refuse(kept & (n > 1) & np.isnan(sd), "has no standard deviation")
    refuse(kept & (sd < 0), "has a negative standard deviation")
    factors = [read_factor(_in_order(series), meant) for series in labels]
    refuse(kept & np.any([factor.codes < 0 for factor in factors], axis=0), "lacks a label")
    if not kept.any():
        raise DataError("No group has any data.")
    factors = [factor.within(kept) for factor in factors]
    for factor in factors:
        notes += factor.notes
        if factor.name not in meant:
            require_no_slips(factor, sizes[kept].astype(np.int64), factors)
    size = math.prod(map(len, factors))
    require_few(size, factors)
    cells, repeated = cells_of(factors), np.zeros(len(kept), dtype=bool)
    repeated[kept] = np.bincount(cells)[cells] > 1
    refuse(repeated, "has more than one row")
    counts, means, squares = np.zeros((3, size))
    counts[cells], means[cells] = n[kept], mean[kept]
    squares[cells] = (n[kept] - 1) * np.nan_to_num(sd[kept]) ** 2
    return GroupTable(factors, counts, means, squares, tuple(notes))


def _is_pooled(means: Array, sds: Array, sizes: Array, row: int, parts: NDArray[np.intp]) -> bool:
    """Return whether a row's mean and SD are those of some other rows together, or their sums."""
    mean, sd, n = means[parts], np.nan_to_num(sds[parts]), sizes[parts]
    if np.allclose([mean.sum(), sd.sum()], [means[row], sds[row]]):
        return True
    centre = n @ mean / n.sum()
    spread = math.sqrt(((n - 1) @ sd**2 + n @ (mean - centre) ** 2) / (n.sum() - 1))
    slack = min(last_digit(np.append(mean, means[row])), 0.1 * spread)
    is_spread = not abs(sds[row] - spread) > slack + 0.01 * spread
    return bool(abs(means[row] - centre) <= slack + 1e-9 * spread and is_spread)


def _in_order(labels: pd.Series) -> pd.Series:
    """Keep the groups in the order of the table's rows."""
    if isinstance(labels.dtype, pd.CategoricalDtype):
        return labels
    return labels.astype(pd.CategoricalDtype(labels.dropna().unique()))


def _statistic(stats: pd.DataFrame, spellings: tuple[str, ...]) -> pd.Series:
    names = stats.columns.get_level_values(-1)
    places = [k for k, name in enumerate(names) if str(name).strip().casefold() in spellings]
    if len(places) != 1:
        wanted = " or ".join(map(repr, spellings))
        raise DataError(f"stats needs one column {wanted}, but it has {listing(stats.columns)}.")
    return stats.iloc[:, places[0]].rename(names[places[0]])


def _labels(stats: pd.DataFrame) -> list[pd.Series]:
    """Return the labels of each factor, from the index unless that only numbers the rows."""
    index = stats.index
    if index.nlevels == 1 and index.name is None and pd.api.types.is_integer_dtype(index):
        known = {spelling for spellings in _SPELLINGS for spelling in spellings}
        others = [name for name in stats if str(name).strip().casefold() not in known]
        if "group" in others:
            return [columns.column(stats, "group")]
        if others:
            raise DataError(
                "stats must be indexed by group, but its index only numbers the rows. Call "
                f"stats.set_index() with the column of labels, one of {listing(others)}."
            )
    default = ["group"] if index.nlevels == 1 else [f"factor{k + 1}" for k in range(index.nlevels)]
    names = [default[k] if name is None else name for k, name in enumerate(index.names)]
    levels = (pd.Series(index.get_level_values(k), name=name) for k, name in enumerate(names))
    return [columns.decoded(level) for level in levels]
