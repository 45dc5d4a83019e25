"""Each person's scores, and how they are read from a frame with one row a person."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bih_pymc.data import columns
from bih_pymc.data.columns import AsIs, Factor, Mask, Names, Numeric
from bih_pymc.data.design import require_contrasts
from bih_pymc.data.labels import read_groups
from bih_pymc.data.observations import observed_rows
from bih_pymc.data.outliers import Screen
from bih_pymc.data.rows import complete_rows
from bih_pymc.hypotheses import Array, Axis

MOST_MEANS = 200
"""The limit on the means or coefficients of a model with several scores a person."""


@dataclass(frozen=True)
class Scores:
    """A row for each person and a column for each measure, with NaN where one is missing."""

    values: Array
    within: dict[str, Axis]
    """The factors whose cells are the measures, by name."""
    factors: list[Factor]
    covariates: list[Numeric]
    notes: list[str]

    @property
    def on_gaps(self) -> list[str]:
        """A note on the people who lack a score, if there are any."""
        return gap_notes(self.values)


def gap_notes(values: Array) -> list[str]:
    """Return a note on the rows with NaN, if there are any."""
    if not (gaps := np.isnan(values)).any():
        return []
    return [
        f"Kept all {len(gaps):,} people, of whom {gaps.any(axis=1).sum():,} lack {gaps.sum():,} scores in "
        "all. Their gaps may depend on their other scores, but not on the missing ones."
    ]


def read_scores(
    data: pd.DataFrame, names: list[str], groups: list[str], numbers: list[str], as_is: Names
) -> Scores:
    """Read one row a person. Those who have a measure are kept, unless they lack a group or a covariate."""
    meant = columns.meant_as_is(as_is, data.columns)
    data, removed = observed_rows(data, names, [*names, *groups, *numbers], meant)
    raw = {name: columns.column(data, name) for name in (*names, *groups, *numbers)}
    scores = np.column_stack([columns.read_numbers(raw[name]) for name in names])
    factors = [read_groups(raw[name], meant) for name in groups]
    held = {name: read_groups(raw[name], meant) for name in numbers if _holds_labels(raw[name])}
    some = pd.Series(np.fmax.reduce(scores, axis=1), name="every measure")
    kept, notes = complete_rows([some, *(raw[name] for name in (*groups, *numbers))], factors)
    notes += [*removed, *(note for factor in (*factors, *held.values()) for note in factor.notes)]
    factors = [factor.within(kept) for factor in factors]
    # A missing score stands in the middle of its column, where it raises no alarm.
    table = pd.DataFrame(scores, data.index, names)
    filled = table.fillna(table[kept].median()).fillna(0)
    covariates = [raw[name] for name in numbers if name not in held]
    screen_columns([*(filled[name] for name in names), *covariates], names, kept, factors, meant)
    read = []
    for name in numbers:
        if name in held:
            read += _indicators(held[name].within(kept))
        else:
            read.append(Numeric(str(name), columns.read_numbers(raw[name])[kept]))
    measures = Axis(tuple(map(str, names)), ordered=True)
    return Scores(scores[kept], {"measure": measures}, factors, read, notes)


def _holds_labels(series: pd.Series) -> bool:
    """Return whether a covariate is a factor: a categorical, or text that does not spell numbers."""
    if columns.holds_numbers(series) or columns.holds_times(series):
        return False
    return not columns.looks_numeric(series)


def _indicators(factor: Factor) -> list[Numeric]:
    """Return a column of 0 and 1 for each label but the first, which holds a factor constant."""
    require_contrasts([factor])
    return [
        Numeric(f"{factor.name}[{label}]", (factor.codes == k).astype(float))
        for k, label in enumerate(factor.axis.labels[1:], start=1)
    ]


def screen_columns(
    numbers: Sequence[pd.Series], scores: list[str], kept: Mask, factors: list[Factor], meant: AsIs
) -> None:
    """Refuse codes for missing values and gross outliers in some columns of numbers."""
    screen = Screen(numbers, kept, factors, meant)
    screen.require_no_codes(scores)
    screen.require_no_outliers(screen.values)
