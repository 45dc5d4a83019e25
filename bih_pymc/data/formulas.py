"""Read a formula against a frame: the outcome and the terms, on the complete rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import columns
from bih_pymc.data.columns import AsIs, Factor, Mask, Names, Numeric
from bih_pymc.data.components import Component
from bih_pymc.data.continuous import require_clusters
from bih_pymc.data.counterfactuals import UserColumns
from bih_pymc.data.functions import Coded, Encoding
from bih_pymc.data.labels import in_listed_order, read_declared_groups, read_factor, read_groups
from bih_pymc.data.misreadings import why_text
from bih_pymc.data.observations import observed_rows
from bih_pymc.data.outliers import Screen
from bih_pymc.data.rows import complete_rows
from bih_pymc.data.terms import Product, read_terms
from bih_pymc.data.weighing import Weighing, as_repeated
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array, Axis

type Term = tuple[str, ...]
"""The names of the components that are multiplied; none for the intercept."""
type Norms = Callable[[Sequence[pd.Series], Mask], Mask]
"""From a call's columns and the complete rows to the rows from which `scale` takes its mean and SD."""

_MOST_DOSES = 6
"""Up to so many values such as `5%` may be the groups of an ANOVA. More are a measurement."""


class Outcome(Enum):
    """What an outcome may look like, and so which of its values are refused as slips."""

    NORMAL = auto()
    SKEWED = auto()
    """Far values pass, but codes for missing ones do not."""
    HEAVY_TAILED = auto()
    """All numbers pass."""
    LABELS = auto()
    """As `SKEWED` if it holds numbers. Text passes too, and is left to be read from `originals`."""


@dataclass(frozen=True)
class Variables:
    """What a formula names, on the rows that have all of it."""

    outcome: Numeric
    terms: list[Term]
    varying: list[tuple[list[Term], Term]]
    """For each bracket, the terms that vary between clusters, and the components that define those."""
    notes: list[str]
    originals: dict[str, pd.Series]
    """The outcome and the columns that were asked for beside it, with the user's row labels."""
    numbers: dict[str, list[Numeric]] = field(default_factory=dict)
    factors: dict[str, Factor] = field(default_factory=dict)
    encodings: dict[str, Encoding] = field(default_factory=dict)
    undecided: dict[str, Factor] = field(default_factory=dict)
    """Booleans, and numbers held as text: groups where the formula needs groups."""
    booleans: set[str] = field(default_factory=set)
    """The components that are True or False."""
    user_columns: UserColumns = field(default_factory=UserColumns)

    @property
    def fixed(self) -> list[str]:
        """The components of the `terms`, in the order of the formula."""
        return list(dict.fromkeys(name for term in self.terms for name in term))

    def taking(self, rows: NDArray[np.intp]) -> "Variables":
        """Return some of the rows."""
        return replace(
            self,
            outcome=self.outcome.taking(rows),
            user_columns=self.user_columns.taking(rows),
            originals={name: series.iloc[rows] for name, series in self.originals.items()},
            numbers={name: [x.taking(rows) for x in each] for name, each in self.numbers.items()},
            factors={name: factor.within(rows) for name, factor in self.factors.items()},
            undecided={name: factor.within(rows) for name, factor in self.undecided.items()},
        )

    def weighted(self, weights: Array) -> "Variables":
        """Let each row stand for so many observations, in all means, SDs and sizes of groups."""
        numbers = {
            name: [replace(x, weights=weights) for x in each] for name, each in self.numbers.items()
        }
        return replace(self, outcome=replace(self.outcome, weights=weights), numbers=numbers)

    def settle(self) -> None:
        """Take the remaining booleans as 0 and 1 where they can be, and refuse numbers held as text.

        In R and patsy a boolean is a factor. One column of 0 and 1 gives the same model as long as
        the formula has each of its terms without it too. So in `x + x:t` it is a number, while in
        `x:t` it stays a factor, or the rows with False would have no slope.
        """
        for name, factor in self.undecided.items():
            labels = pd.Series(factor.axis.labels, name=name)
            if set(labels) <= {"False", "True"}:
                self.booleans.add(name)
                values = columns.read_numbers(labels == "True")
            elif columns.holds_typeset_numbers(labels):
                values = columns.read_numbers(labels)
            else:
                raise DataError(_text_or_numbers(name, factor.axis.labels[0]))
            weights = self.outcome.weights
            self.numbers[name] = [Numeric(name, values[factor.codes], frozenset([name]), weights)]
        self.undecided.clear()
        lists = [self.terms]
        for grouping in {frozenset(names) for _, names in self.varying}:
            brackets = (terms for terms, names in self.varying if set(names) == grouping)
            lists.append([term for terms in brackets for term in terms])
        needed = [
            name
            for name in self.numbers
            if name in self.booleans and not all(self._has_margins(name, each) for each in lists)
        ]
        for name in needed:
            (number,), axis = self.numbers.pop(name), Axis(("False", "True"), ordered=True)
            self.factors[name] = Factor(name, number.values.astype(np.int8), axis).within(
                slice(None)
            )

    def _has_margins(self, name: str, terms: list[Term]) -> bool:
        """Return whether the terms that lack a component span each of the others without it."""
        margins = [set(term) - {name} for term in terms if name in term]
        others = [set(term) for term in terms if name not in term]
        return all(
            any(margin <= other and other - margin <= self.factors.keys() for other in others)
            for margin in margins
        )


_UNWEIGHTED = Weighing()


def complete_norms(used: Sequence[pd.Series], complete: Mask) -> Mask:
    """Let a call see the rows that the model uses."""
    return complete


def column_norms(used: Sequence[pd.Series], complete: Mask) -> Mask:
    """Let a call see all rows that have its columns, so that it means the same in every formula."""
    return np.asarray(complete | ~np.any([columns.is_missing(each) for each in used], axis=0))


def columns_of(formulas: Sequence[str]) -> list[str]:
    """Return the columns that the outcomes and the fixed terms of some formulas use."""
    read = map(read_terms, formulas)
    parts = (part for left, right in read for term in ((left,), *right.fixed) for part in term)
    return list(dict.fromkeys(name for part in parts for name in part.columns))


def read_formula(
    formula: str,
    data: pd.DataFrame,
    as_is: Names = None,
    kind: Outcome = Outcome.NORMAL,
    beside: Sequence[str] = (),
    norms: Norms = complete_norms,
    elsewhere: Sequence[str] = (),
    weighing: Weighing = _UNWEIGHTED,
) -> Variables:
    """Evaluate every component of a formula, and drop the rows that lack one or a column `beside`.

    `elsewhere` names the columns of the model's other formulas, if it has several.
    """
    response, terms = read_terms(formula)
    columns.require_frame(data)
    if response.declares_factor:
        raise DataError(
            f"Write the outcome {response.name} as a plain column. For two labels, pass "
            "family='bernoulli', and for ordered ones family='cumulative'."
        )
    pairs = terms.varying
    written = [*terms.fixed, *(term for each, grouping in pairs for term in (*each, grouping))]
    components = {part.name: part for term in written for part in term}
    if response.name in components:
        raise DataError(f"{response.name!r} stands on both sides of the formula.")
    used = [name for part in (response, *components.values()) for name in part.columns]
    if not used:
        raise DataError(f"The formula {formula!r} names no column.")
    meant = columns.meant_as_is(as_is, data.columns)
    beside = [*beside, *weighing.columns]
    clusters = {part.name for _, factor in pairs for part in factor}
    data, removed = observed_rows(data, response.columns, [*used, *beside], meant, elsewhere)
    raw = {name: columns.column(data, name) for name in (*used, *beside)}
    coded = {
        name: _as_coded(part, raw, name in clusters, meant) for name, part in components.items()
    }
    labelled = {
        name: in_listed_order(
            _read_labels(components[name], each.values, name in clusters, meant), each.levels
        )
        for name, each in coded.items()
        if each
    }
    groups = [factor for name, factor in labelled.items() if name not in clusters]
    rows = f"rows from the regression of {response.name}," if elsewhere else "rows"
    needed = [x for name, x in raw.items() if name in used or name not in weighing.columns]
    kept, notes = complete_rows(needed, groups, rows=rows)
    kept, frequencies = weighing.used_rows(raw, kept, notes)
    notes += [*removed, *(note for factor in labelled.values() for note in factor.notes)]
    notes += [
        f"Where {name} is taken as numbers, they are in per cent: 40% is 40."
        for name, series in raw.items()
        if columns.holds_typeset_numbers(series) and series.astype(str).str.contains("%").any()
    ]
    is_text = not response.code and not columns.holds_numbers(raw[response.name])
    if is_labelled := kind == Outcome.LABELS and is_text:
        outcome, series = Numeric(response.name, np.zeros(kept.sum())), raw[response.name][kept]
    else:
        (outcome, *more), _ = _evaluate(response, raw, kept, norms, frequencies)
        if more:
            raise DataError(f"The outcome {response.name!r} must be one column.")
        series = pd.Series(outcome.values, data.index[kept], name=outcome.name, copy=False)
    originals = {name: raw[name][kept] for name in beside} | {outcome.name: series}
    varying = [(list(map(_term, each)), _term(grouping)) for each, grouping in pairs]
    predictors = {name: raw[name] for part in components.values() for name in part.columns}
    variables = Variables(
        outcome,
        list(map(_term, terms.fixed)),
        varying,
        notes,
        originals,
        user_columns=UserColumns(components, predictors, np.flatnonzero(kept)),
    )
    for name, part in components.items():
        if each := coded[name]:
            factor = labelled[name].within(kept)
        elif part.declares_factor:
            seen = norms([raw[column] for column in part.columns], kept)
            arguments, firsts = as_repeated(part, _arguments(part, raw, seen), frequencies)
            each = part.computed(arguments)
            if frequencies is not None:
                each = replace(each, values=pd.Series(each.values).iloc[firsts])
            factor = _computed_factor(name, each, kept[seen])
        else:
            variables.numbers[name], is_boolean = _evaluate(part, raw, kept, norms, frequencies)
            if is_boolean:
                variables.booleans.add(name)
            continue
        declared = bool(part.code) or name in clusters
        doubt = not declared and (
            columns.is_boolean(raw[name])
            or (name not in meant and columns.looks_numeric(raw[name]))
        )
        (variables.undecided if doubt else variables.factors)[name] = factor
        if encoding := each.encoding:
            variables.encodings[name] = encoding() if callable(encoding) else encoding
    parts = [response, *(components[name] for name in variables.numbers)]
    if is_labelled or kind == Outcome.HEAVY_TAILED:
        meant = AsIs(meant | set(response.columns))
    sources = [(name, part.code) for part in parts[int(is_labelled) :] for name in part.columns]
    numbers = [raw[name] for name, code in sources if not code or columns.holds_numbers(raw[name])]
    screen = Screen(numbers, kept, list(variables.factors.values()), meant)
    screen.require_no_codes(response.columns)
    screened = parts if kind == Outcome.NORMAL else parts[1:]
    screen.require_no_outliers([part.name for part in screened if not part.code])
    return variables


def _read_labels(part: Component, series: pd.Series, is_cluster: bool, meant: AsIs) -> Factor:
    """Read a column that the formula takes as groups or as clusters."""
    if is_cluster:
        return read_factor(series, meant, require_clusters)
    return read_declared_groups(series, meant) if part.code else read_groups(series, meant)


def _term(term: Product) -> Term:
    return tuple(part.name for part in term)


def _as_coded(
    part: Component, raw: dict[str, pd.Series], is_cluster: bool, meant: AsIs
) -> Coded | None:
    """Return the labels of a component on all rows, or None if it is computed or a number."""
    if part.code:
        return part.computed(raw) if part.declares_column else None
    series = raw[part.name]
    if is_cluster or columns.is_boolean(series):
        return Coded(series)
    if columns.holds_numbers(series):
        return None
    if part.name in meant:
        return Coded(series)
    if columns.holds_typeset_numbers(series):
        return Coded(series) if series.nunique() <= _MOST_DOSES else None
    if columns.holds_times(series):
        raise DataError(
            f"{part.name!r} holds dates or times. Convert it to numbers for a slope, or write "
            f"C({part.name}) for groups."
        )
    if columns.looks_numeric(series):
        labels = series.dropna().astype(str).str.strip()
        odd = labels[~labels.str.fullmatch(r"(-?\d+(\.0)?)?")]
        if len(odd):
            worst = odd[pd.to_numeric(odd, errors="coerce").isna()]
            example = (worst if len(worst) else odd).iloc[0]
            raise DataError(_text_or_numbers(part.name, example, why_text(series, example)))
    return Coded(series)


def _text_or_numbers(name: str, example: str, cause: str = "") -> str:
    remedy = cause or (
        "For a slope, convert it to numbers, with NaN for what is missing. For groups, write "
        f"C({name})."
    )
    return f"{name!r} looks like numbers but is held as text, such as {example!r}. {remedy}"


def _arguments(part: Component, raw: dict[str, pd.Series], kept: Mask) -> dict[str, pd.Series]:
    """Return the columns of a call on some rows. Labels keep their categorical's order."""
    arguments = {}
    for name in part.columns:
        series = raw[name][kept].reset_index(drop=True)
        values = series.cat.categories.to_series() if series.dtype == "category" else series
        numeric = columns.holds_numbers(values) or columns.looks_numeric(series)
        arguments[name] = pd.Series(columns.read_decimals(series)) if numeric else series
    return arguments


def _computed_factor(name: str, coded: Coded, kept: Mask) -> Factor:
    values = coded.values
    if np.shape(values) != kept.shape or columns.is_missing(series := pd.Series(values)).any():
        raise DataError(f"{name} must give one label for each row.")
    return in_listed_order(read_factor(series.rename(name), AsIs()), coded.levels).within(kept)


def _evaluate(
    part: Component, raw: dict[str, pd.Series], kept: Mask, norms: Norms, frequencies: Array | None
) -> tuple[list[Numeric], bool]:
    """Return a numeric component's columns, and whether it is boolean. A basis has several."""
    sources = frozenset(part.columns)
    if not part.code:
        values = columns.read_numbers(raw[part.name])
        return [Numeric(part.name, values if kept.all() else values[kept], sources)], False
    seen = norms([raw[name] for name in part.columns], kept)
    arguments, firsts = as_repeated(part, _arguments(part, raw, seen), frequencies)
    result = np.asarray(part.computed(arguments))
    result = result[firsts] if result.ndim else result
    if result.dtype.kind == "m":
        result = result / np.timedelta64(1, "D")
    if result.dtype.kind not in "biuf" or result.shape[:1] != (seen.sum(),):
        is_text = result.dtype.kind in "OU" and result.ndim
        hint = f" For groups, write C({part.name})." if is_text else ""
        raise DataError(f"{part.name} must give one number for each row.{hint}")
    table = result.astype(float).reshape(len(result), -1)[kept[seen]]
    if bad := np.count_nonzero(~np.isfinite(table).all(axis=1)):
        raise DataError(f"{part.name} is infinite or undefined in {bad:,} of the rows.")
    if table.shape[1] == 1:
        return [Numeric(part.name, table[:, 0], sources)], result.dtype.kind == "b"
    return [Numeric(f"{part.name}[{k}]", x, sources) for k, x in enumerate(table.T)], False
