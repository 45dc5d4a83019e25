"""A frame with one row a measurement, read as each person's scores."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import columns
from bih_pymc.data.columns import Factor, Names, Numeric
from bih_pymc.data.design import cells_of
from bih_pymc.data.labels import read_declared_groups, read_factor, read_groups
from bih_pymc.data.observations import observed_rows
from bih_pymc.data.rows import complete_rows
from bih_pymc.data.scores import MOST_MEANS, Scores, screen_columns
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array


@dataclass(frozen=True)
class _People:
    """The person of each row, or -1 where it names none."""

    codes: NDArray[np.intp]
    name: str
    """The columns that identify them, for a message."""

    @classmethod
    def of(cls, labels: list[Factor]) -> Self:
        is_named = np.logical_and.reduce([factor.codes >= 0 for factor in labels])
        cells = cells_of([replace(factor, codes=factor.codes.clip(0)) for factor in labels])
        codes = np.where(is_named, pd.factorize(cells, sort=True)[0], -1)
        return cls(codes, listing(factor.name for factor in labels))

    def filled(self, series: pd.Series, values: Array) -> Array:
        """Give each row its person's one value of a column, or NaN if none of their rows has it."""
        found = np.full(self.codes.max() + 1, np.nan)
        is_given = ~np.isnan(values) & (self.codes >= 0)
        found[self.codes[is_given]] = values[is_given]
        if (differs := is_given & ~np.isclose(values, found[self.codes], 1e-9, 0)).any():
            row = columns.row_name(series, int(differs.argmax()))
            raise DataError(
                f"{series.name!r} changes within one {self.name}, as in {row}. If each group numbers "
                "its people anew, pass subject=[group, number]. If it does change, make it a within "
                "factor, or use multilevel()."
            )
        return found[self.codes]

    def filled_labels(self, series: pd.Series, factor: Factor) -> Factor:
        """Give each row its person's one label, or -1 if none of their rows has it."""
        codes = self.filled(series, np.where(factor.codes < 0, np.nan, factor.codes))
        return replace(factor, codes=np.nan_to_num(codes, nan=-1).astype(np.intp))


def read_long(
    data: pd.DataFrame,
    score: Names,
    within: Names,
    subject: Names,
    between: Names,
    covariates: Names,
    as_is: Names,
) -> Scores:
    """Read one row a measurement. A row without a score is a missed visit."""
    columns.require_frame(data)
    roles = {"measures": score, "within": within, "between": between, "covariates": covariates}
    names, visits, groups, numbers = (
        columns.names_in(given, role) for role, given in roles.items()
    )
    persons, used = columns.names_in(subject, "subject"), [*names, *visits, *groups, *numbers]
    if len(names) != 1 or not (visits and persons) or len(set(used)) < len(used):
        raise DataError(
            "With one row a measurement, name the one column of scores, and pass both within= and "
            "subject=. Each column may have one role."
        )
    meant = columns.meant_as_is(as_is, data.columns)
    data, removed = observed_rows(data, names, [*used, *persons], meant)
    raw = {name: columns.column(data, name) for name in (*used, *persons)}
    labels = [read_factor(raw[name], meant) for name in persons]
    measures = [read_declared_groups(raw[name], meant) for name in visits]
    people = _People.of(labels)
    factors = [people.filled_labels(raw[name], read_groups(raw[name], meant)) for name in groups]
    for name in numbers:
        raw[name] = pd.Series(
            people.filled(raw[name], columns.read_numbers(raw[name])), data.index, name=name
        )
    for factor in factors:
        raw[factor.name] = pd.Series(np.where(factor.codes < 0, np.nan, 0), name=factor.name)
    kept, notes = complete_rows(list(raw.values()), [*measures, *factors])
    notes += [
        *removed,
        *(note for factor in (*measures, *factors, *labels) for note in factor.notes),
    ]
    measures, factors = ([factor.within(kept) for factor in each] for each in (measures, factors))
    screen_columns(
        [raw[name] for name in (*names, *numbers)], names, kept, [*measures, *factors], meant
    )
    _, firsts, rows = np.unique(people.codes[kept], return_index=True, return_inverse=True)
    return Scores(
        _table(raw[names[0]][kept], replace(people, codes=rows), measures),
        {factor.name: factor.axis for factor in measures},
        [replace(factor, codes=factor.codes[firsts]) for factor in factors],
        [Numeric(str(name), raw[name].to_numpy()[kept][firsts]) for name in numbers],
        notes,
    )


def _table(series: pd.Series, people: _People, measures: list[Factor]) -> Array:
    """Put each score in its person's row and its visit's column."""
    names, size = listing(factor.name for factor in measures), math.prod(map(len, measures))
    if not 2 <= size <= MOST_MEANS:
        raise DataError(
            f"The cells of {names} must make 2 to {MOST_MEANS} measures, but they make {size:,}."
        )
    places = people.codes * size + cells_of(measures)
    if (is_again := pd.Index(places).duplicated()).any():
        row = columns.row_name(series, int(is_again.argmax()))
        raise DataError(
            f"A person in {people.name} has more than one score at one level of {names}, as in {row}. "
            "Drop or average the duplicate visits, add a within factor, or use multilevel()."
        )
    scores = np.full((people.codes.max() + 1, size), np.nan)
    scores.flat[places] = columns.read_numbers(series)
    return scores
