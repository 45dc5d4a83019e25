"""Compute the sufficient statistics of a linear model, from its rows or from a published table."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bih_pymc.data.coding import RegressionDesign
from bih_pymc.data.columns import Numeric
from bih_pymc.data.design import Block
from bih_pymc.data.group_table import GroupTable
from bih_pymc.data.groups import GroupDesign
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.group_variances import GroupVariances
from bih_pymc.models.linear.robust import resistant, resistant_groups
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.regression.least_squares import (
    COLLINEARITY,
    least_squares,
    residuals_of,
    triangle_of,
)
from bih_pymc.models.regression.predictor import Predictor, cell_means
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.priors.layout import group_layout


def regression_summary(design: RegressionDesign) -> LinearSummary:
    """Fit a regression by least squares."""
    predictor, outcome = Predictor.of(design), design.outcome
    fit = least_squares(
        triangle_of(design.blocks, outcome.values, design.weights), design.axis.labels
    )
    count, layout = outcome.count, predictor.layout
    return LinearSummary(predictor.variables, outcome.name, count, *fit, layout, design)


def regression_fit(spec: RegressionSpec) -> LinearSummary:
    """Fit a linear regression by least squares or, under Student-t errors, by a resistant method."""
    design = spec.whole.design
    assert isinstance(design, RegressionDesign)
    fit = replace(regression_summary(design), is_standardized=bool(spec.standardize))
    return fit if spec.likelihood.is_normal else resistant(fit, design)


def anova_fit(spec: RegressionSpec) -> GroupVariances:
    """Fit the means of the cells and the common slopes, as `regression_fit` would.

    The slopes come from the deviations within cells, so the work does not grow with the cells.
    """
    design = spec.whole.design
    assert isinstance(design, GroupDesign)
    cells, size = design.cells, len(design.blocks[0].labels)
    weights, count = design.weights, design.outcome.count
    counts = np.bincount(cells, weights, size).astype(float)
    means, deviations = _within_cells(design.outcome, cells, counts)
    within, offsets = [], np.empty((size, len(design.covariates)))
    for k, centred in enumerate(block.number for block in design.blocks[1:] if block.number):
        offsets[:, k], rest = _within_cells(centred, cells, counts)
        if np.linalg.norm(rest) < COLLINEARITY * np.linalg.norm(centred.values):
            raise DataError(
                f"{centred.name!r} is collinear with the groups: it is constant in each."
            )
        within.append(Block((centred.name,), number=Numeric(centred.name, rest)))
    names = tuple(covariate.name for covariate in design.covariates)
    inner, slopes, residual = least_squares(triangle_of(within, deviations, weights), names)
    sizes, outcome = np.sqrt(counts), design.outcome.name
    r_factor = np.block([[np.diag(sizes), sizes[:, None] * offsets], [0 * offsets.T, inner]])
    fit = r_factor, np.concatenate([means - offsets @ slopes, slopes]), residual
    coefficients, layout = spec.whole.variables, spec.whole.layout
    pooled = LinearSummary(coefficients, outcome, count, *fit, layout, design)
    squares = residuals_of(within, deviations, slopes) ** 2
    squares = np.bincount(cells, squares if weights is None else weights * squares, size)
    groups = GroupVariances(pooled, counts, squares)
    return groups if spec.likelihood.is_normal else resistant_groups(groups, design)


def table_summary(table: GroupTable) -> GroupVariances:
    """Return the sufficient statistics from each group's mean, SD and size."""
    counts, means = table.counts, (cell_means(table.factors, table.counts),)
    fit = np.diag(np.sqrt(counts)), table.means, float(table.squares.sum())
    layout = group_layout(counts)
    pooled = LinearSummary(means, "score", int(counts.sum()), *fit, layout)
    return GroupVariances(pooled, counts, table.squares)


def _within_cells(
    number: Numeric, cells: NDArray[np.signedinteger], counts: Array
) -> tuple[Array, Array]:
    """Return the mean of each cell, and each value's distance from that of its cell."""
    first = number.values[0]
    shifted = number.values - first  # Sums would lose digits to a large origin.
    weighted = shifted if number.weights is None else shifted * number.weights
    means = np.bincount(cells, weighted, len(counts)) / np.where(counts, counts, 1)
    return means + first, shifted - means[cells]
