"""From the formulas of a path model to its description."""

from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import chain

import pandas as pd

from bih_pymc.assumptions.rows import Request
from bih_pymc.data.coding import RegressionDesign, regression_design, z_scores
from bih_pymc.data.columns import Names, Numeric
from bih_pymc.data.formulas import Variables, column_norms, columns_of, read_formula
from bih_pymc.data.outcome_lists import single_formulas
from bih_pymc.data.terms import read_terms
from bih_pymc.errors import DataError, listing
from bih_pymc.models.linear.assessment import assess_linear
from bih_pymc.models.linear.fits import regression_summary
from bih_pymc.models.paths.errors import ErrorStructure
from bih_pymc.models.paths.spec import PathSpec
from bih_pymc.models.regression.likelihoods import Gaussian
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.models.regression.spec import RegressionSpec

_MOST_PATHS = 200
"""Several times the paths of a published model. A hypothesis that links all factors a matrix of this size
at each draw of the variances."""


def read_paths(
    formulas: str | Sequence[str],
    data: pd.DataFrame,
    standardize: bool,
    correlated_errors: bool,
    robust: bool | None,
    as_is: Names,
) -> PathSpec:
    """Fit each formula on the rows that have its own columns.

    The likelihood is the product of the regressions', so people who drop out still count in the
    earlier ones. Leaving them out would bias those, if dropout depends on a mediator.
    """
    if isinstance(formulas, str):
        formulas = [line for line in formulas.replace(";", "\n").splitlines() if line.strip()]
    if not isinstance(formulas, Sequence) or not formulas:
        raise DataError("The formulas come first, as in path_model(['m ~ x', 'y ~ x + m'], data).")
    formulas = [each for formula in formulas for each in single_formulas(formula) or [formula]]
    # Each formula has a coefficient, and so has each term, which is known before any column is read.
    _require_few_paths(len(formulas))
    _require_few_paths(sum(len(read_terms(formula)[1].fixed) for formula in formulas))
    _require_recursive(formulas)
    used, request = columns_of(formulas), Request(robust, regressions=len(formulas))
    if isinstance(data, pd.DataFrame) and not data.index.is_unique:
        data = data.reset_index(
            drop=True
        )  # The labels tell which rows of two regressions are one person.
    equations = [
        read_formula(formula, data, as_is, norms=column_norms, elsewhere=used)
        for formula in formulas
    ]
    if standardize:
        equations = _standardized(equations)
    designs = [regression_design(*each, False) for each in zip(formulas, equations, strict=True)]
    _require_same_references(designs)
    _require_few_paths(sum(len(each.axis.labels) for each in designs))
    regressions = []
    for design in designs:
        # A path model has no marginal means, whose names would clash between its regressions.
        predictor, y = replace(Predictor.of(design), means=None), design.outcome.values
        words = design.outcome.name, f"N = {len(y):,}"
        regressions.append(
            RegressionSpec(predictor, Gaussian(y), *words, standardize=standardize, request=request)
        )
    parts = "; ".join(f"{each.outcome.name} on {each.predictors}" for each in designs)
    fits, errors = (
        [*map(regression_summary, designs)],
        ErrorStructure.of(_parents(formulas), correlated_errors),
    )
    people = [data.index.get_indexer(x.originals[x.outcome.name].index) for x in equations]
    assessments = [assess_linear(*each) for each in zip(regressions, fits, strict=True)]
    description = f"the regressions of {parts}"
    if errors.pairs:
        description += ", with correlated errors for outcomes that no path links"
    return PathSpec(regressions, fits, description, errors, people, assessments)


def _parents(formulas: Sequence[str]) -> dict[str, set[str]]:
    """Return for each outcome the others that share a column with its predictors."""
    read = [read_terms(formula) for formula in formulas]
    parents = {}
    for outcome, terms in read:
        named = {name for term in terms.fixed for part in term for name in part.columns}
        # A change score is no parent of all that its baseline predicts.
        parents[outcome.name] = {
            x.name for x, _ in read if x is not outcome and named >= set(x.columns)
        }
    return parents


def _require_few_paths(count: int) -> None:
    if count > _MOST_PATHS:
        raise DataError(
            f"The model has at least {count:,} coefficients, past the limit of {_MOST_PATHS}."
        )


def _standardized(equations: Sequence[Variables]) -> list[Variables]:
    """Return z-scores. A variable has one unit in all regressions, so that paths multiply and add."""
    columns = []
    for each in equations:
        each.settle()
        columns += [each.outcome, *chain.from_iterable(each.numbers.values())]
    fullest = {column.name: column for column in sorted(columns, key=lambda x: len(x.values))}

    def scores(column: Numeric) -> Numeric:
        return z_scores(column, among=fullest[column.name])

    return [
        replace(
            each,
            outcome=scores(each.outcome),
            numbers={name: list(map(scores, parts)) for name, parts in each.numbers.items()},
            notes=[*each.notes, "The outcomes and the numeric predictors are z-scores."],
        )
        for each in equations
    ]


def _require_same_references(designs: Sequence[RegressionDesign]) -> None:
    """Refuse a factor whose coefficients would be differences from one level here and another there."""
    firsts: dict[str, str] = {}
    for design in designs:
        for factor in design.factors:
            first = f"{factor.name}[{factor.axis.labels[0]}]"
            if first in design.axis.references and firsts.setdefault(factor.name, first) != first:
                raise DataError(
                    f"The reference level would be {firsts[factor.name]} in one regression and "
                    f"{first} in another, since a level has no complete row there. Leave that "
                    f"level out, or choose another with C({factor.name}, Treatment(...))."
                )


def _require_recursive(formulas: Sequence[str]) -> None:
    """Refuse a cycle of paths, and two formulas for one column."""
    causes: dict[str, list[str]] = {}
    outcomes = []
    for outcome, terms in map(read_terms, formulas):
        named = [name for term in terms.fixed for part in term for name in part.columns]
        outcomes.append(outcome.name)
        # A change score may be adjusted for its own baseline, which it then does not explain.
        for name in outcome.columns:
            if name not in named or len(outcome.columns) == 1:
                causes.setdefault(name, []).extend(named)
    if len(set(outcomes)) < len(outcomes):
        raise DataError(
            f"An outcome has two formulas, among {listing(outcomes)}. Join their terms."
        )
    try:
        TopologicalSorter(causes).prepare()
    except CycleError as cycle:
        raise DataError(
            f"The paths form a cycle: {' -> '.join(cycle.args[1])}. In a path model, no variable may "
            "lead back to itself."
        ) from None
