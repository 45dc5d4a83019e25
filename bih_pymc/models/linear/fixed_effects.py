"""From a regression formula to sufficient statistics."""

from dataclasses import dataclass, replace

import pandas as pd

from bih_pymc.data.columns import Factor, Names, Numeric
from bih_pymc.data.design import Block, design_blocks
from bih_pymc.data.formulas import Variables, read_formula
from bih_pymc.data.rows import identifies
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses.names import Axis, Variable
from bih_pymc.models.linear.groups import lone_labels
from bih_pymc.models.linear.summary import (
    LinearSummary,
    Rows,
    least_squares,
    standardized,
    triangle_of,
)
from bih_pymc.priors.layout import require_varying, term_layout


@dataclass(frozen=True)
class RegressionData:
    """The rows of a regression, and their summary."""

    summary: LinearSummary
    outcome: Numeric
    blocks: list[Block]


def read_regression(
    formula: str, data: pd.DataFrame, standardize: bool, as_is: Names, expects_outliers: bool
) -> RegressionData:
    """Read the data of a regression, as z-scores if they are to be standardised."""
    variables = read_formula(formula, data, as_is, expects_outliers)
    if variables.varying:
        raise DataError(f"{formula!r} has effects that vary between clusters. Use multilevel().")
    variables.settle()
    outcome = variables.outcome
    if standardize:
        outcome = standardized(outcome)
        for name, numbers in variables.numbers.items():
            variables.numbers[name] = [standardized(number) for number in numbers]
        variables.notes.append("The outcome and the numeric predictors are z-scores.")
    read = fixed_effects(variables, outcome)
    return replace(read, summary=replace(read.summary, is_standardized=standardize))


def fixed_effects(
    variables: Variables, outcome: Numeric, clusters: Factor | None = None
) -> RegressionData:
    """Code the terms that all rows share, and fit them by least squares."""
    blocks = design_blocks(variables, variables.terms)
    labels = [label for block in blocks for label in block.labels]
    if not labels:
        raise DataError("The formula has no term.")
    if len(set(labels)) < len(labels):
        twice = dict.fromkeys(label for label in labels if labels.count(label) > 1)
        raise DataError(f"The formula gives more than one coefficient named {listing(twice)}.")
    if len(outcome.values) < len(labels):
        count = len(outcome.values)
        raise DataError(f"There are too few rows: {count}, for {len(labels)} coefficients.")
    for number in (number for own in variables.numbers.values() for number in own):
        require_varying(number)
    absent = [f"{f.name}[{label}]" for f in variables.factors.values() for label in f.axis.absent]
    references = _references(variables, labels)
    axis = Axis(tuple(labels), absent=tuple(absent), references=tuple(references.values()))
    beta = Variable("beta", (axis,))
    fit = least_squares(triangle_of(blocks, outcome.values), labels)
    layout = term_layout(blocks, len(outcome.values), clusters)
    shared = list({id(f): f for block in blocks for f in block.factors}.values())
    coded = (
        f"The coefficients of {factor.name} are differences from "
        f"{'its first level' if identifies(factor) else references[factor.name]}."
        for factor in shared
        if factor.name in references
    )
    notes = (*variables.notes, *coded, *lone_labels(shared))
    summary = LinearSummary(
        (beta,),
        outcome.name,
        len(outcome.values),
        *fit,
        layout,
        notes,
        rows=Rows(blocks, outcome.values),
    )
    return RegressionData(summary, outcome, blocks)


def _references(variables: Variables, labels: list[str]) -> dict[str, str]:
    """Return the level that a factor's coefficients are differences from, where it was not chosen."""
    found = {}
    for name, factor in variables.factors.items():
        first, second, *_ = (f"{factor.name}[{label}]" for label in (*factor.axis.labels, ""))
        if name not in variables.encodings and first not in labels and second in labels:
            found[factor.name] = first
    return found
