"""From a published table of means, standard deviations and sizes to sufficient statistics."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bih_pymc.data.columns import Factor, Names
from bih_pymc.data.group_table import GroupTable, read_group_table
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.summaries.groups import cell_means
from bih_pymc.summaries.layout import group_layout
from bih_pymc.summaries.linear import LinearSummary


@dataclass(frozen=True)
class GroupStats:
    """The size and the sum of squares of each cell, and the summary."""

    summary: LinearSummary
    factors: list[Factor]
    counts: Array
    squares: Array


def read_group_stats(stats: pd.DataFrame, as_is: Names = None) -> GroupStats:
    """Read a frame with one row for each group."""
    return summarised(read_group_table(stats, as_is))


def summarised(table: GroupTable) -> GroupStats:
    """Return the sufficient statistics of a table of groups."""
    factors, counts, means, squares = table.factors, table.counts, table.means, table.squares
    summary = LinearSummary(
        (cell_means(factors, counts),),
        "score",
        int(counts.sum()),
        np.diag(np.sqrt(counts)),
        means,
        float(squares.sum()),
        group_layout(counts),
        table.notes,
    )
    return GroupStats(summary, factors, counts, squares)
