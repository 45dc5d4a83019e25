"""A frame with one row a person or one row a measurement, read as each person's scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import columns
from bih_pymc.data.columns import AsIs, Factor, Mask, Names, Numeric
from bih_pymc.data.continuous import require_groups, require_repeated_labels
from bih_pymc.data.design import cells_of
from bih_pymc.data.labels import read_factor
from bih_pymc.data.outliers import Screen
from bih_pymc.data.rows import complete_rows
from bih_pymc.data.slips import require_no_slips
from bih_pymc.data.summary_rows import without_summary_rows
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array, Axis

MOST_MEANS = 200


@dataclass(frozen=True)
class Scores:
    """A row for each person and a column for each measure, with NaN where one is missing."""

    values: Array
    within: dict[str, Axis]
    """The factors whose cells are the measures, by name."""
    factors: list[Factor]
    covariates: list[Numeric]
    notes: list[str]


def read_wide(
    data: pd.DataFrame, measures: Names, between: Names, covariates: Names, as_is: Names
) -> Scores:
    """Read one row a person. Those who have a measure are kept, unless they lack a group or a covariate."""
    columns.require_frame(data)
    names, groups = columns.names_in(measures, "measures"), columns.names_in(between, "between")
    numbers = columns.names_in(covariates, "covariates")
    if len(names) < 2 or len({*names, *groups, *numbers}) < len([*names, *groups, *numbers]):
        raise DataError(
            "measures must list two or more columns, none of which is in between or covariates. If "
            "your data have a row for each measurement, name its column, and pass within= and subject=."
        )
    meant = columns.meant_as_is(as_is, data.columns)
    data, removed = without_summary_rows(data, names, [*names, *groups, *numbers], meant)
    raw = {name: columns.column(data, name) for name in (*names, *groups, *numbers)}
    scores = np.column_stack([columns.read_numbers(raw[name]) for name in names])
    factors = [_read_groups(raw[name], meant) for name in groups]
    some = pd.Series(np.fmax.reduce(scores, axis=1), name="every measure")
    kept, notes = complete_rows([some, *(raw[name] for name in (*groups, *numbers))], factors)
    notes += [*removed, *(note for factor in factors for note in factor.notes)]
    factors = [factor.within(kept) for factor in factors]
    # A missing score stands in the middle of its column, where it raises no alarm.
    table = pd.DataFrame(scores, data.index, names)
    filled = table.fillna(table[kept].median()).fillna(0)
    _screen(
        [*(filled[name] for name in names), *(raw[name] for name in numbers)],
        names,
        kept,
        factors,
        meant,
    )
    read = [Numeric(name, columns.read_numbers(raw[name])[kept]) for name in numbers]
    return Scores(
        scores[kept], {"measure": Axis(tuple(map(str, names)), ordered=True)}, factors, read, notes
    )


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
    roles = {
        "measures": score,
        "within": within,
        "subject": subject,
        "between": between,
        "covariates": covariates,
    }
    names, visits, persons, groups, numbers = (
        columns.names_in(x, role) for role, x in roles.items()
    )
    used = [*names, *visits, *persons, *groups, *numbers]
    if (
        len(names) != 1
        or not (visits and persons)
        or len({*names, *visits, *groups, *numbers}) < len(used) - len(persons)
    ):
        raise DataError(
            "With one row a measurement, name the one column of scores, and pass both within= and "
            "subject=. Each column may have one role."
        )
    meant = columns.meant_as_is(as_is, data.columns)
    data, removed = without_summary_rows(data, names, used, meant)
    raw = {name: columns.column(data, name) for name in used}
    measures = [_read_visits(raw[name], meant) for name in visits]
    factors = [_read_groups(raw[name], meant) for name in groups]
    labels = [read_factor(raw[name], meant) for name in persons]
    kept, notes = complete_rows(
        [raw[name] for name in (*names, *visits, *persons)], [*measures, *factors]
    )
    notes += [
        *removed,
        *(note for factor in (*measures, *factors, *labels) for note in factor.notes),
    ]
    # What a person's other rows say of their group or a covariate holds for all their rows.
    is_named = np.logical_and.reduce([factor.codes >= 0 for factor in labels])
    people = np.where(
        is_named,
        pd.factorize(cells_of([replace(x, codes=x.codes.clip(0)) for x in labels]), sort=True)[0],
        -1,
    )
    known = [np.where(factor.codes < 0, np.nan, factor.codes) for factor in factors]
    known += [columns.read_numbers(raw[name]) for name in numbers]
    by_person = [
        _per_person(raw[name], x, people, persons)
        for name, x in zip([*groups, *numbers], known, strict=True)
    ]
    if by_person and (lacking := kept & np.isnan(by_person).any(axis=0)[people]).any():
        notes.append(
            f"Dropped {len(np.unique(people[lacking])):,} people who lack {listing([*groups, *numbers])}."
        )
        if not (kept := kept & ~lacking).any():
            raise DataError(f"Nobody has a score and all of {listing([*groups, *numbers])}.")
    measures = [factor.within(kept) for factor in measures]
    factors = [
        replace(factor, codes=np.nan_to_num(codes[people]).astype(np.intp)).within(kept)
        for factor, codes in zip(factors, by_person, strict=False)
    ]
    filled = [
        pd.Series(x[people], data.index, name=name)
        for name, x in zip(numbers, by_person[len(groups) :], strict=True)
    ]
    _screen([raw[names[0]], *filled], names, kept, [*measures, *factors], meant)
    chosen, firsts, rows = np.unique(people[kept], return_index=True, return_inverse=True)
    scores = _table(raw[names[0]][kept], rows, measures, persons)
    read = [
        Numeric(name, x[chosen]) for name, x in zip(numbers, by_person[len(groups) :], strict=True)
    ]
    axes = {factor.name: factor.axis for factor in measures}
    return Scores(
        scores, axes, [replace(each, codes=each.codes[firsts]) for each in factors], read, notes
    )


def _per_person(
    series: pd.Series, values: Array, people: NDArray[np.intp], subject: list[str]
) -> Array:
    """Return each person's one value of a column, or NaN if none of their rows has it."""
    found, is_given = np.full(people.max() + 1, np.nan), ~np.isnan(values) & (people >= 0)
    found[people[is_given]] = values[is_given]
    if (differs := is_given & ~np.isclose(values, found[people], 1e-9, 0)).any():
        row = columns.row_name(series, int(differs.argmax()))
        raise DataError(
            f"{series.name!r} changes within one {listing(subject)}, in {row}. "
            "If each group numbers its people anew, pass subject=[group, number]. If it does change, "
            "make it a within factor, or use multilevel()."
        )
    return found


def _table(
    series: pd.Series, people: NDArray[np.intp], measures: list[Factor], subject: list[str]
) -> Array:
    """Put each score in its person's row and its visit's column."""
    names, size = listing(factor.name for factor in measures), math.prod(map(len, measures))
    if not 2 <= size <= MOST_MEANS:
        raise DataError(
            f"The cells of {names} must make 2 to {MOST_MEANS} measures, but they make {size:,}."
        )
    places = people * size + cells_of(measures)
    if (is_again := pd.Index(places).duplicated()).any():
        raise DataError(
            f"A person in {listing(subject)} has more than one score at one level of {names}, as in "
            f"{columns.row_name(series, int(is_again.argmax()))}. Drop or average the duplicate visits, add a "
            "within factor, or use multilevel()."
        )
    scores = np.full((people.max() + 1, size), np.nan)
    scores.flat[places] = columns.read_numbers(series)
    return scores


def _screen(
    numbers: Sequence[pd.Series], scores: list[str], kept: Mask, factors: list[Factor], meant: AsIs
) -> None:
    screen = Screen(numbers, kept, factors, meant)
    screen.require_no_codes(scores)
    screen.require_no_outliers(screen.values)


def _read_visits(series: pd.Series, meant: AsIs) -> Factor:
    """Read a within factor. Its labels may be many numbers, of which dropout leaves some rare."""
    factor = read_factor(series, meant)
    if series.name not in meant:
        require_repeated_labels(factor)
        require_no_slips(factor)
    return factor


def _read_groups(series: pd.Series, meant: AsIs) -> Factor:
    factor = read_factor(series, meant)
    if series.name not in meant:
        require_groups(factor, series)
        require_no_slips(factor)
    return factor
