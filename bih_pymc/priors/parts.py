"""The quantities that inequalities set beside each other: contrasts of means, and slopes."""

from collections.abc import Set
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.priors.comparisons import Comparison, comparisons
from bih_pymc.priors.layout import FirstFit


@dataclass(frozen=True, eq=False)
class Part:
    """What one comparison restricts among the means of one outcome, or the slopes of one covariate."""

    comparison: Comparison
    table: int
    """Its entry in `Layout.cell_tables`."""
    rows: Array
    """Combinations of the coefficients, which are orthonormal as weights of the cells."""
    is_slope: bool
    is_within_people: bool
    """Whether the same people supply several of its cells."""
    term: int
    """The same for the parts of several outcomes that concern one covariate, or their means."""


def compared_parts(
    fit: FirstFit, hypotheses: tuple[Hypothesis, ...], given: Set[int]
) -> list[Part]:
    """Return the parts that have inequalities, but those whose prior SD the user has `given`."""
    layout = fit.layout
    are_separate_groups = len(np.unique(layout.profiles)) == len(layout.means) == len(layout.basis)
    if are_separate_groups and np.count_nonzero(fit.errors) == len(fit.errors):
        return []  # Independent groups are exchangeable, and their estimates are uncorrelated.
    firsts = np.zeros(len(layout.basis), dtype=np.intp)
    for outcome in fit.outcomes:
        firsts[outcome.places] = layout.tables[outcome.places].min()
    parts = []
    for comparison in comparisons(layout, hypotheses):
        if not comparison.inequalities or not given.isdisjoint(comparison.coefficients):
            continue
        for table, named in {int(layout.tables[k]): k for k in comparison.coefficients}.items():
            is_mine = layout.cell_tables[comparison.cells] == table
            cells = comparison.cells[is_mine]
            rows = orth(comparison.tested[:, is_mine].T, 1e-9).T @ layout.cells[cells]
            is_within = len(np.unique(layout.profiles[cells])) < len(cells)
            is_slope, term = bool(layout.is_slope[named]), table - int(firsts[named])
            parts.append(Part(comparison, table, rows, is_slope, is_within, term))
    return parts


def are_independent(rows: Array, root: Array) -> bool:
    """Return whether no combination follows from the others, as marginal means of two factors can."""
    whitened = rows @ root
    whitened /= np.linalg.norm(whitened, axis=1, keepdims=True)
    return bool(np.linalg.matrix_rank(whitened, 1e-7) == len(rows))
