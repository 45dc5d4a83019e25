"""The effects that inequalities constrain together: contrasts of means, and slopes."""

from collections.abc import Set
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.priors.linked_sets import LinkedSet, linked_sets
from bih_pymc.priors.pilot import PilotEstimate
from bih_pymc.probability.constants import RANK_TOLERANCE


@dataclass(frozen=True, eq=False)
class ComparedEffects:
    """What one linked set restricts among the means of one outcome, or the slopes of one covariate."""

    linked_set: LinkedSet
    table: int
    """Its entry in `Layout.cell_tables`."""
    rows: Array
    """Combinations of the coefficients, which are orthonormal as weights of the cells."""
    is_slope: bool
    is_within_people: bool
    """Whether the same people supply several of its cells."""
    term: int
    """A label that the effects on several outcomes share if they concern one covariate, or the means."""


def compared_effects(
    fit: PilotEstimate, hypotheses: tuple[Hypothesis, ...], given: Set[int]
) -> list[ComparedEffects]:
    """Return the effects that have inequalities, except those whose prior SD the user has `given`."""
    layout = fit.layout
    are_separate_groups = len(np.unique(layout.profiles)) == len(layout.means) == len(layout.basis)
    if are_separate_groups and np.count_nonzero(fit.errors) == len(fit.errors):
        return []  # Independent groups are exchangeable, and their estimates are uncorrelated.
    first_tables = np.zeros(len(layout.basis), dtype=np.intp)
    for outcome in fit.outcomes:
        first_tables[outcome.places] = layout.tables[outcome.places].min()
    parts = []
    for linked_set in linked_sets(layout, hypotheses):
        if not linked_set.inequalities or not given.isdisjoint(linked_set.coefficients):
            continue
        for table, named in {int(layout.tables[k]): k for k in linked_set.coefficients}.items():
            is_in_table = layout.cell_tables[linked_set.cells] == table
            cells = linked_set.cells[is_in_table]
            rows = orth(linked_set.tested[:, is_in_table].T, RANK_TOLERANCE).T @ layout.cells[cells]
            is_within = len(np.unique(layout.profiles[cells])) < len(cells)
            is_slope, term = bool(layout.is_slope[named]), table - int(first_tables[named])
            parts.append(ComparedEffects(linked_set, table, rows, is_slope, is_within, term))
    return parts
