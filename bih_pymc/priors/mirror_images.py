"""One prior width for quantities that a hypothesis compares, so that mirror images are equally complex.

`a > b > 0` and `b > a > 0` have one complexity only if `a` and `b` have one prior SD. Group means
share theirs anyway. Slopes of different covariates, and effects on different outcomes, get it here:

1. The effects of one linked set take the width of the widest, in standard units.
2. Where an inequality sets two of them against each other as they are, the hypothesis says that
   they have one unit. The narrower is then widened to the other's SD in that unit.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from bih_pymc.hypotheses import Array, Expression, Hypothesis, linked, matrix_form
from bih_pymc.priors.cholesky import are_independent, triangular, with_marginal
from bih_pymc.priors.compared_effects import ComparedEffects
from bih_pymc.priors.layout import Layout
from bih_pymc.probability.constants import RANK_TOLERANCE

_MOST_WIDENING = 2.4
"""The limit of step 2. Estimates vary as the standard units do, so at no effect `abs(a) > abs(b)` gets a Bayes
factor of up to this. Quantities that differ more in their spread are not taken as alike."""


def equalised(
    layout: Layout, chol: Array, parts: Sequence[ComparedEffects], hypotheses: Sequence[Hypothesis]
) -> Array:
    """Return the Cholesky factor of a prior covariance in which compared effects are equally wide."""
    parts = [part for part in parts if len(part.rows)]
    inequalities = [row for each in hypotheses for region in each.regions for row in region.rows]
    for members in linked([part.linked_set] for part in parts):
        group = [parts[k] for k in members]
        linked_set, rows = group[0].linked_set, np.vstack([part.rows for part in group])
        # A single contrast is as likely to be positive as negative, whatever the widths.
        if len(group) == 1 or len(linked_set.tested) == 1 or not are_independent(rows, chol):
            continue
        widths = np.array([np.linalg.norm(x.rows @ chol) / len(x.rows) ** 0.5 for x in group])
        own = [row for row in inequalities if row.parameters <= set(linked_set.coefficients)]
        factors = widths.max() / widths * _to_common_unit(layout, group, own)
        if factors.max() > 1 + RANK_TOLERANCE:
            by_row = factors.repeat([len(part.rows) for part in group])
            chol = with_marginal(chol, rows, by_row[:, None] * triangular(rows @ chol))
    return chol


def _to_common_unit(
    layout: Layout, parts: Sequence[ComparedEffects], rows: Sequence[Expression]
) -> Array:
    """Return how much each part must widen, from a common width in standard units."""
    numbers = {part.table: k for k, part in enumerate(parts)}
    units, pairs = np.zeros(len(parts)), []
    for terms in (found for row in rows for found in _plain_differences(row)):
        positions = np.array([position for position, _ in terms])
        if len(tables := np.unique(layout.tables[positions]).tolist()) != 2:
            continue
        pairs.append([numbers[table] for table in tables])
        weights = matrix_form([Expression(terms)], positions.tolist())[0][0]
        for table in tables:
            is_in_table = layout.tables[positions] == table
            in_cells = weights[is_in_table] @ layout.cell_weights[positions[is_in_table]]
            units[numbers[table]] = max(units[numbers[table]], np.linalg.norm(in_cells))
    factors = np.ones(len(parts))
    for members in linked(pairs):
        alike = np.unique([pairs[k] for k in members])
        factors[alike] = np.minimum(units[alike].max() / units[alike], _MOST_WIDENING)
    return factors


def _plain_differences(row: Expression) -> Iterator[tuple[tuple[int, float], ...]]:
    """Yield the terms of a row that adds and subtracts coefficients, or of two such under one function."""
    terms = row.terms
    if not terms and len(row.calls) == 2:
        (first, weight), (second, other) = row.calls
        if first.function != second.function or weight != -other:
            return
        sides = ({k for each in call.arguments for k in each.terms} for call in (first, second))
        terms = tuple(sorted(dict(set.symmetric_difference(*sides)).items()))
    if len(terms) > 1 and len({round(abs(weight / terms[0][1]), 9) for _, weight in terms}) == 1:
        yield tuple((position, float(np.sign(weight))) for position, weight in terms)
