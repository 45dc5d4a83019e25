"""Read a formula against a frame: the outcome and the terms, on the complete rows."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from formulae.categorical import Encoding

from bih_pymc.data import columns
from bih_pymc.data.columns import Factor, Mask, Names, Numeric
from bih_pymc.data.components import Coded, Component
from bih_pymc.data.terms import Product, read_terms
from bih_pymc.errors import DataError

type Term = tuple[str, ...]
"""The names of the components that are multiplied; none for the intercept."""


@dataclass(frozen=True)
class Variables:
    """What a formula names, on the rows that have all of it."""

    outcome: Numeric
    terms: list[Term]
    varying: list[tuple[Term, Term]]
    """Each term that varies between clusters, with the components that define the clusters."""
    notes: list[str]
    numbers: dict[str, list[Numeric]] = field(default_factory=dict)
    factors: dict[str, Factor] = field(default_factory=dict)
    encodings: dict[str, Encoding] = field(default_factory=dict)
    undecided: dict[str, Factor] = field(default_factory=dict)
    """Booleans, and numbers held as text: groups where the formula needs groups."""

    def as_groups(self, name: str) -> None:
        """Take an undecided component as a factor."""
        self.factors[name] = self.undecided.pop(name)

    def settle(self) -> None:
        """Take the remaining booleans as 0 and 1, and refuse the numbers held as text."""
        for name, factor in self.undecided.items():
            labels = np.array(factor.axis.labels)
            if not set(labels) <= {"False", "True"}:
                raise DataError(_text_or_numbers(name, factor.axis.labels[0]))
            values = (labels == "True")[factor.codes].astype(float)
            self.numbers[name] = [Numeric(name, values, frozenset([name]))]
        self.undecided.clear()


def read_formula(
    formula: str, data: pd.DataFrame, as_is: Names = None, expects_outliers: bool = False
) -> Variables:
    """Evaluate every component of a formula, and drop the rows that lack one."""
    response, terms = read_terms(formula)
    columns.require_frame(data)
    pairs = terms.varying
    written = [*terms.fixed, *(term for pair in pairs for term in pair)]
    components = {part.name: part for term in written for part in term}
    if response.name in components:
        raise DataError(f"{response.name!r} stands on both sides of the formula.")
    used = [name for part in (response, *components.values()) for name in part.columns]
    raw = {name: columns.column(data, name) for name in used}
    if not raw:
        raise DataError(f"The formula {formula!r} names no column.")
    clusters = {part.name for _, factor in pairs for part in factor}
    coded = {name: _as_coded(part, raw, name in clusters) for name, part in components.items()}
    labelled = {name: columns.read_factor(each.values) for name, each in coded.items() if each}
    kept, notes = columns.complete_rows(list(raw.values()), list(labelled.values()))
    outcome, *more = _evaluate(response, raw, kept)
    if more:
        raise DataError(f"The outcome {response.name!r} must be one column.")
    variables = Variables(
        outcome,
        [_term(term) for term in terms.fixed],
        [(_term(term), _term(factor)) for term, factor in pairs],
        notes,
    )
    for name, part in components.items():
        if each := coded[name]:
            factor = labelled[name].within(kept)
        elif part.declares_factor:
            each = part.computed(_arguments(part, raw, kept))
            factor = _computed_factor(name, each.values, int(kept.sum()))
        else:
            variables.numbers[name] = _evaluate(part, raw, kept)
            continue
        declared = bool(part.code) or name in clusters
        doubt = not declared and (columns.is_boolean(raw[name]) or columns.looks_numeric(raw[name]))
        (variables.undecided if doubt else variables.factors)[name] = factor
        if each.encoding:
            variables.encodings[name] = (
                each.encoding() if callable(each.encoding) else each.encoding
            )
    return variables


def _term(term: Product) -> Term:
    return tuple(part.name for part in term)


def _as_coded(part: Component, raw: dict[str, pd.Series], is_cluster: bool) -> Coded | None:
    """Return the labels of a component on all rows, or None if it is computed or a number."""
    if part.code:
        return part.computed(raw) if part.declares_column else None
    series = raw[part.name]
    if is_cluster or columns.is_boolean(series):
        return Coded(series)
    if columns.holds_numbers(series):
        return None
    if series.dtype.kind in "mM":
        raise DataError(
            f"{part.name!r} holds dates or times. Convert it to numbers for a slope, or write "
            f"C({part.name}) for groups."
        )
    if columns.looks_numeric(series):
        labels = series.dropna().astype(str).str.strip()
        odd = labels[~labels.str.fullmatch(r"(-?\d+(\.0)?)?")]
        if len(odd):
            worst = odd[pd.to_numeric(odd, errors="coerce").isna()]
            raise DataError(_text_or_numbers(part.name, (worst if len(worst) else odd).iloc[0]))
    return Coded(series)


def _text_or_numbers(name: str, example: str) -> str:
    return (
        f"{name!r} looks like numbers but is held as text, such as {example!r}. For a slope, "
        f"convert it to numbers, with NaN for what is missing. For groups, write C({name})."
    )


def _arguments(part: Component, raw: dict[str, pd.Series], kept: Mask) -> dict[str, pd.Series]:
    """Return the columns of a call on the complete rows. Labels keep their categorical's order."""
    arguments = {}
    for name in part.columns:
        series = raw[name][kept].reset_index(drop=True)
        values = series.cat.categories.to_series() if series.dtype == "category" else series
        numeric = columns.holds_numbers(values) or columns.looks_numeric(series)
        arguments[name] = pd.Series(columns.read_numbers(series)) if numeric else series
    return arguments


def _computed_factor(name: str, values: pd.Series | np.ndarray, count: int) -> Factor:
    if np.shape(values) != (count,) or columns.is_missing(series := pd.Series(values)).any():
        raise DataError(f"{name} must give one label for each row.")
    return columns.read_factor(series.rename(name)).within(np.ones(count, dtype=bool))


def _evaluate(part: Component, raw: dict[str, pd.Series], kept: Mask) -> list[Numeric]:
    """Return the columns of a numeric component; a basis such as `poly` has several."""
    sources = frozenset(part.columns)
    if not part.code:
        values = columns.read_numbers(raw[part.name])
        return [Numeric(part.name, values if kept.all() else values[kept], sources)]
    result = np.asarray(part.computed(_arguments(part, raw, kept)))
    if result.dtype.kind not in "biuf" or result.shape[:1] != (kept.sum(),):
        raise DataError(f"{part.name} must give one number for each row.")
    table = result.astype(float).reshape(len(result), -1)
    if bad := np.count_nonzero(~np.isfinite(table).all(axis=1)):
        raise DataError(f"{part.name} is infinite or undefined in {bad:,} of the rows.")
    if table.shape[1] == 1:
        return [Numeric(part.name, table[:, 0], sources)]
    return [Numeric(f"{part.name}[{k}]", values, sources) for k, values in enumerate(table.T)]
