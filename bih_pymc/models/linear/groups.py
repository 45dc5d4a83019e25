"""The sufficient statistics of an ANOVA, from its rows or from a published table."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bih_pymc.data.columns import Factor, Numeric
from bih_pymc.data.design import Block
from bih_pymc.data.group_table import GroupTable
from bih_pymc.data.groups import GroupDesign
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array, Axis, Role, Variable
from bih_pymc.models.linear.group_variances import GroupVariances
from bih_pymc.models.linear.summary import COLLINEARITY, LinearSummary, least_squares
from bih_pymc.models.linear.triangle import residuals_of, triangle_of
from bih_pymc.priors.layout import group_layout


def group_summary(design: GroupDesign) -> GroupVariances:
    """Fit the means of the cells and the common slopes by least squares.

    The slopes come from the deviations within cells, so the work does not grow with the cells.
    """
    cells, size = design.cells, len(design.blocks[0].labels)
    counts = np.bincount(cells, minlength=size)
    means, deviations = within_cells(design.outcome.values, cells, counts)
    within, offsets = [], np.empty((size, len(design.covariates)))
    for k, centred in enumerate(block.number for block in design.blocks[1:] if block.number):
        offsets[:, k], rest = within_cells(centred.values, cells, counts)
        if np.linalg.norm(rest) < COLLINEARITY * np.linalg.norm(centred.values):
            raise DataError(
                f"{centred.name!r} is collinear with the groups: it is constant in each."
            )
        within.append(Block((centred.name,), number=Numeric(centred.name, rest)))
    names = tuple(covariate.name for covariate in design.covariates)
    inner, slopes, residual = least_squares(triangle_of(within, deviations), names)
    beta = [Variable("beta", (Axis(names),), role=Role.COEFFICIENT)] if names else []
    coefficients = cell_means(design.factors, counts), *beta
    sizes, outcome = np.sqrt(counts), design.outcome.name
    root = np.block([[np.diag(sizes), sizes[:, None] * offsets], [0 * offsets.T, inner]])
    fit = root, np.concatenate([means - offsets @ slopes, slopes]), residual
    layout = group_layout(counts, design.covariates)
    pooled = LinearSummary(coefficients, outcome, len(cells), *fit, layout, design.notes, design)
    deviations = residuals_of(within, deviations, slopes)
    return GroupVariances(pooled, counts.astype(float), np.bincount(cells, deviations**2, size))


def table_summary(table: GroupTable) -> GroupVariances:
    """Return the sufficient statistics from each group's mean, SD and size."""
    counts, means = table.counts, (cell_means(table.factors, table.counts),)
    fit = np.diag(np.sqrt(counts)), table.means, float(table.squares.sum())
    layout = group_layout(counts)
    pooled = LinearSummary(means, "score", int(counts.sum()), *fit, layout, table.notes)
    return GroupVariances(pooled, counts, table.squares)


def cell_means(factors: Sequence[Factor], counts: NDArray[np.intp] | Array) -> Variable:
    """Describe the mean of each cell of some factors, which has so many rows."""
    empty = frozenset(np.flatnonzero(counts == 0).tolist())
    return Variable("mu", tuple(factor.axis for factor in factors), empty=empty, role=Role.MEAN)


def within_cells(
    values: Array, cells: NDArray[np.signedinteger], counts: NDArray[np.intp]
) -> tuple[Array, Array]:
    """Return the mean of each cell, and each value's distance from that of its cell."""
    shifted = values - values[0]  # Sums would lose digits to a large origin.
    means = np.bincount(cells, shifted, len(counts)) / np.maximum(counts, 1)
    return means + values[0], shifted - means[cells]
