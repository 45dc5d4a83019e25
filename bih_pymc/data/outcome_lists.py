"""A formula with several outcomes, as in `c(y1, y2) ~ x`."""

import re
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pandas as pd

from bih_pymc.data import columns
from bih_pymc.data.columns import Names, names_in
from bih_pymc.data.formulas import Outcome, Variables, columns_of, read_formula
from bih_pymc.data.scores import MOST_MEANS, gap_notes
from bih_pymc.data.terms import read_terms
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array

MOST_OUTCOMES = 20
"""Their covariance then has 210 parameters."""
_LIST = re.compile(r"\s*(?:c|cbind)\s*\(((?:`[^`]*`|[^~`])*)\)\s*(~.*)", re.DOTALL)
_PIECE = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*"|.""", re.DOTALL)
_ANY = "every outcome"


class Outcomes(NamedTuple):
    """The terms of a formula, and a column for each outcome, with NaN where it is missing."""

    variables: Variables
    names: tuple[str, ...]
    values: Array


def single_formulas(formula: str) -> list[str]:
    """Return a formula for each outcome in `c(...)`; none if there is no such list."""
    if not isinstance(formula, str) or not (match := _LIST.fullmatch(formula)):
        return []
    return [f"{outcome} {match[2]}" for outcome in split_arguments(match[1])]


def split_arguments(text: str) -> list[str]:
    """Cut the inside of a call at the commas that stand outside brackets and quotes."""
    pieces, arguments = _PIECE.findall(text), [""]
    depths = accumulate((piece in "([{") - (piece in ")]}") for piece in pieces)
    for piece, depth in zip(pieces, depths, strict=True):
        if piece == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += piece
    return [argument.strip() for argument in arguments]


def require_few_terms(formulas: list[str], most: int) -> None:
    """Refuse formulas past a limit on their coefficients at once, before any column is read."""
    if (size := sum(len(read_terms(formula)[1].fixed) for formula in formulas)) > most:
        raise DataError(f"The model has at least {size:,} coefficients, past the limit of {most}.")


def read_outcomes(formulas: list[str], data: pd.DataFrame, as_is: Names) -> Outcomes:
    """Read each outcome as it would be read alone, and keep the rows that have any of them."""
    if len(formulas) > MOST_OUTCOMES:
        raise DataError(
            f"The model has {len(formulas):,} outcomes, past the limit of {MOST_OUTCOMES}."
        )
    require_few_terms(formulas, MOST_MEANS)
    columns.require_frame(data)
    data = data if data.index.is_unique else data.reset_index(drop=True)
    used = columns_of(formulas)
    alone = [read_formula(formula, data, as_is, elsewhere=used) for formula in formulas]
    names = tuple(each.outcome.name for each in alone)
    if len(set(names)) < len(names):
        raise DataError(f"The formula names an outcome twice: {listing(names)}.")
    table = pd.concat([each.originals[each.outcome.name] for each in alone], axis=1)
    sources = (read_terms(formula)[0].columns for formula in formulas)
    gaps = [
        np.any([columns.is_missing(columns.column(data, x)) for x in each], 0) for each in sources
    ]
    marked = data.assign(**{_ANY: np.where(np.all(gaps, axis=0), np.nan, 0.0)})
    # A row that is complete but in no table is a summary of others.
    marked = marked[marked.index.isin(table.index) | marked.isna().any(axis=1)]
    terms = formulas[0][re.match(r"(`[^`]*`|[^~`])*", formulas[0]).end() :]  # type: ignore[union-attr]
    exempt = [*names_in(as_is, "as_is"), _ANY]
    variables = read_formula(f"`{_ANY}` {terms}", marked, exempt, Outcome.HEAVY_TAILED)
    variables = variables.taking(np.flatnonzero(variables.originals[_ANY].index.isin(table.index)))
    values = table.loc[variables.originals[_ANY].index].to_numpy()
    told = (note for each in alone for note in each.notes if "with missing values" not in note)
    variables.notes[:] = dict.fromkeys([*variables.notes, *told, *gap_notes(values)])
    return Outcomes(variables, names, values)
