"""From an ANOVA formula to sufficient statistics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import mul

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data.columns import Factor, Names, Numeric
from bih_pymc.data.design import Block, cells_of, require_few
from bih_pymc.data.formulas import Variables, read_formula
from bih_pymc.data.rows import identifies
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.names import Axis, Variable
from bih_pymc.models.linear.summary import LinearSummary, Rows, least_squares, triangle_of
from bih_pymc.priors.layout import group_layout, require_varying

_FEW_VALUES = 6


@dataclass(frozen=True)
class GroupData:
    """The rows of an ANOVA, with centred covariates, and their summary."""

    summary: LinearSummary
    factors: list[Factor]
    cells: NDArray[np.signedinteger]
    covariates: list[Numeric]
    outcome: Numeric
    counts: Array
    squares: Array
    """The residual sum of squares of each cell."""

    @property
    def blocks(self) -> list[Block]:
        """The columns of the linear predictor."""
        return _blocks(self.factors, self.covariates)


def _blocks(factors: Sequence[Factor], covariates: Sequence[Numeric]) -> list[Block]:
    codings = tuple(np.eye(len(factor)) for factor in factors)
    means = Block(("",) * math.prod(map(len, factors)), tuple(factors), codings)
    return [means, *(Block((each.name,), number=each) for each in covariates)]


def read_groups(
    formula: str, data: pd.DataFrame, as_is: Names, expects_outliers: bool
) -> GroupData:
    """Read the data of an ANOVA or an ANCOVA."""
    variables = read_formula(formula, data, as_is, expects_outliers)
    factors, raw = _roles(formula, variables)
    outcome = variables.outcome
    size = math.prod(map(len, factors))
    require_few(size + len(raw), factors)
    cells = cells_of(factors) if factors else np.zeros(len(outcome.values), dtype=np.int8)
    counts = np.bincount(cells, minlength=size)
    covariates = [Numeric(each.name, each.values - each.values.mean()) for each in raw]
    *centres, (means, deviations) = (split(n.values, cells, counts) for n in (*covariates, outcome))
    names = [each.name for each in covariates]
    within = [Block((n,), number=Numeric(n, c[1])) for n, c in zip(names, centres, strict=True)]
    for each, (_, rest) in zip(covariates, centres, strict=True):
        require_varying(each)
        if np.linalg.norm(rest) < 1e-7 * np.linalg.norm(each.values):
            raise DataError(f"{each.name!r} is collinear with the groups: it is constant in each.")
    inner, slopes, residual = least_squares(triangle_of(within, deviations), names)
    offsets = np.array([centre for centre, _ in centres]).reshape(-1, size).T
    sizes = np.sqrt(counts)
    root = np.block([[np.diag(sizes), sizes[:, None] * offsets], [0 * offsets.T, inner]])
    coefficients = [cell_means(factors, counts)]
    coefficients += [Variable("beta", (Axis(tuple(names)),))] if names else []
    summary = LinearSummary(
        tuple(coefficients),
        outcome.name,
        len(cells),
        root,
        np.concatenate([means - offsets @ slopes, slopes]),
        residual,
        group_layout(counts, raw),
        (*variables.notes, *_possible_groups(raw), *lone_labels(factors)),
        rows=Rows(_blocks(factors, covariates), outcome.values),
    )
    for slope, (_, rest) in zip(slopes, centres, strict=True):
        deviations -= slope * rest
    squares = np.bincount(cells, deviations**2, size)
    return GroupData(summary, factors, cells, covariates, outcome, counts.astype(float), squares)


def cell_means(factors: Sequence[Factor], counts: NDArray[np.intp] | Array) -> Variable:
    """Return `mu`, with an axis for each factor."""
    empty = frozenset(np.flatnonzero(counts == 0).tolist())
    return Variable("mu", tuple(factor.axis for factor in factors), empty=empty)


def split(
    values: Array, cells: NDArray[np.signedinteger], counts: NDArray[np.intp]
) -> tuple[Array, Array]:
    """Return the mean of each cell, and each value's distance from its own."""
    shifted = values - values[0]  # Sums would lose digits to a large origin.
    means = np.bincount(cells, shifted, len(counts)) / np.maximum(counts, 1)
    return means + values[0], shifted - means[cells]


def _roles(formula: str, variables: Variables) -> tuple[list[Factor], list[Numeric]]:
    """Return the factors, which must be fully crossed, and the covariates."""
    if variables.varying:
        raise DataError(f"{formula!r} has effects that vary between clusters. Use multilevel().")
    crossed = {name for term in variables.terms if len(term) > 1 for name in term}
    alone = not variables.factors and not crossed.intersection(variables.undecided)
    for name in [name for name in variables.undecided if alone or name in crossed]:
        variables.as_groups(name)
    variables.settle()
    written = dict.fromkeys(name for term in variables.terms for name in term)
    names = [name for name in written if name in variables.factors]
    for name in variables.numbers:
        if not names or any(name in term and set(term) & set(names) for term in variables.terms):
            raise DataError(
                f"{name!r} holds numbers, so it would get a slope. If they stand for groups, write "
                f"C({name}). For slopes alone, or slopes that differ by group, use regression()."
            )
    if names and not any(set(names) == set(term) for term in variables.terms):
        raise DataError(
            f"anova gives every cell its own mean, so write {' * '.join(names)}. A model with "
            "additive effects belongs to regression()."
        )
    covariates = []
    for term in (term for term in variables.terms if term and term[0] not in names):
        choices = product(*(variables.numbers[name] for name in term))
        covariates += [reduce(mul, choice) for choice in choices]
    return [variables.factors[name] for name in names], covariates


def lone_labels(factors: Sequence[Factor]) -> list[str]:
    """Point out the labels that occur once, since a slip of the keyboard makes such a group."""
    notes = []
    for factor in factors:
        lone = np.array(factor.axis.labels, dtype=object)[np.bincount(factor.codes) == 1]
        if len(lone) and identifies(factor):
            notes.append(f"In {factor.name}, {len(lone):,} of the labels have only one row.")
        elif len(lone):
            notes.append(f"In {factor.name}, only one row has {listing(lone)}.")
    return notes


def _possible_groups(covariates: list[Numeric]) -> list[str]:
    return [
        f"{each.name} is a covariate with one slope. If its {count} values stand for groups, "
        f"cross C({each.name}) with the other factors."
        for each in covariates
        if 2 < (count := len(pd.unique(each.values))) <= _FEW_VALUES and not (each.values % 1).any()
    ]
