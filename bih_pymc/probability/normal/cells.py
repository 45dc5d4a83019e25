"""The mass of one cell under a batch of normal distributions.

The cell is split into parts on independent parameters, and each part takes the first route that fits:

1. Bounds on one contrast have a closed form.
2. About-equalities and orders on independent parameters, or on a factor's contrasts, take quadrature.
3. Anything else is importance sampled.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import mul

import numpy as np

from bih_pymc.hypotheses import Expression, linked, parameters_of
from bih_pymc.hypotheses.cells import Cell
from bih_pymc.probability.estimate import Route
from bih_pymc.probability.independent.orders import as_order
from bih_pymc.probability.independent.quadrature import order_mass
from bih_pymc.probability.normal.about_equal import about_equal_mass, common_tolerance
from bih_pymc.probability.normal.batches import UNCORRELATED, Normals, log_between
from bih_pymc.probability.normal.importance import Slabs, sampled_mass
from bih_pymc.probability.normal.masses import Budget, Masses

_BASELINE = -1
"""The position given to a variable that is subtracted from all parameters."""


def cell_mass(normals: Normals, cell: Cell, budget: Budget) -> Masses:
    """Multiply the masses of the independent parts of a cell."""
    rows = cell.region.linear
    blocks = normals.blocks(sorted({*cell.region.parameters, *cell.tested}))
    touched = [*(row.parameters for row in rows), *([cell.tested] if cell.tested else [])]
    factors = []
    for group in linked([blocks[position] for position in named] for named in touched):
        part = tuple(rows[k] for k in group if k < len(rows))
        if len(part) < len(group):
            positions = sorted({*parameters_of(part), *cell.tested})
            slabs = Slabs.of(part, positions)
            factors.append(sampled_mass(normals, positions, slabs, cell.passes, budget))
        else:
            factors.append(_polyhedron_mass(normals, part, blocks, budget))
    return reduce(mul, factors) if factors else Masses.exact(np.zeros(len(normals)))


def is_one_contrast(rows: Sequence[Expression]) -> bool:
    """Return whether all rows bound the same combination of parameters."""
    return len({(row / row.terms[0][1]).terms for row in rows}) == 1


def _polyhedron_mass(
    normals: Normals, rows: tuple[Expression, ...], blocks: dict[int, int], budget: Budget
) -> Masses:
    positions = parameters_of(rows)
    if len(rows) <= 2 and is_one_contrast(rows):
        z = normals.z_scores(rows)
        upper = z[:, 1] if len(rows) == 2 else np.full(len(normals), np.inf)
        return Masses.exact(log_between(-z[:, 0], upper), Route.CLOSED_FORM)
    exact = None
    if len({blocks[position] for position in positions}) < len(positions):
        exact = _contrasts_mass(normals, rows, positions, budget)
    elif width := common_tolerance(rows, len(positions)):
        exact = about_equal_mass(width, normals.mean[:, positions], normals.sd(positions))
    elif order := as_order(rows):
        labels = order.poset.labels
        exact = order_mass(order, normals.mean[:, labels], normals.sd(labels), budget.shares)
    left = np.isnan(exact.log_value) if exact else np.ones(len(normals), dtype=bool)
    if exact and not left.any():
        return exact
    budget = replace(budget, shares=budget.shares[left])
    sampled = sampled_mass(normals[left], positions, Slabs.of(rows, positions), None, budget)
    return exact.replacing(left, sampled) if exact and not left.all() else sampled


def _contrasts_mass(
    normals: Normals, rows: tuple[Expression, ...], positions: list[int], budget: Budget
) -> Masses | None:
    """Treat parameters with one common covariance as independent levels minus a baseline.

    A factor's contrasts in a regression are such, and `b > c > 0` is then an order on levels.
    """
    covariance = normals.covariance(positions)
    common = covariance[:, :1, 1]
    unique = np.diagonal(covariance, axis1=1, axis2=2) - common
    rest = covariance - common[..., None] - unique[..., None] * np.eye(len(positions))
    variances = np.hstack([unique, common])
    if (np.abs(rest).max(axis=(1, 2)) >= UNCORRELATED * variances.min(axis=1)).any():
        return None
    on_levels = []
    for row in rows:
        total = sum(weight for _, weight in row.terms)
        terms = ((_BASELINE, -total), *row.terms) if total else row.terms
        on_levels.append(Expression(terms, row.constant))
    if (order := as_order(tuple(on_levels))) is None:
        return None
    mean = np.hstack([normals.mean[:, positions], np.zeros_like(common)])
    columns = [[*positions, _BASELINE].index(label) for label in order.poset.labels]
    return order_mass(order, mean[:, columns], np.sqrt(variances[:, columns]), budget.shares)
