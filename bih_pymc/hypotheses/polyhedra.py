"""Which linear inequalities `row > 0` conflict, and which are implied by the others.

1. Rows of the form `a > b` are a directed graph. A cycle is a conflict, and only its transitive
   reduction is needed. That settles plain orders without any linear algebra.
2. Other rows are split into blocks that share no parameter, and made homogeneous.
3. By Gordan's theorem they conflict if a weighted average of them is zero. By Farkas's lemma a row is
   implied if it is a nonnegative sum of others. Non-negative least squares decides both.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from graphlib import CycleError
from itertools import pairwise

import numpy as np
import scipy

from bih_pymc.hypotheses.expressions import Array, Expression, matrix_form, parameters_of
from bih_pymc.hypotheses.posets import Poset

_TOLERANCE = 1e-10
"""The residual of a fit to unit rows that counts as zero. A region that is thinner counts as empty."""
_MOST_REDUNDANCY_WORK = 5e9
"""Testing every row of a larger system would take seconds, and leaving one in is harmless."""


def linked(groups: Iterable[Iterable[Hashable]]) -> list[list[int]]:
    """Return the numbers of the groups, gathered where they are joined by shared members."""
    owners: dict[Hashable, int] = {}
    gathered: list[list[int]] = []
    for k, group in enumerate(groups):
        gathered.append([k])
        for owner in {owners.setdefault(member, k) for member in group}:
            if gathered[owner] is not gathered[k]:
                fewer, more = sorted((gathered[owner], gathered[k]), key=len)
                more += fewer
                for each in fewer:
                    gathered[each] = more
    return sorted(sorted(each) for k, each in enumerate(gathered) if each[0] == k)


def _pair(row: Expression) -> tuple[int, int]:
    (first, weight), (second, _) = row.terms
    return (first, second) if weight > 0 else (second, first)


def _blocks(rows: Sequence[Expression]) -> list[list[Expression]]:
    return [[rows[k] for k in block] for block in linked(row.parameters for row in rows)]


def conflict(rows: Sequence[Expression]) -> list[Expression]:
    """Return rows that cannot all be positive at once, or none if all can."""
    for row in rows:
        if row.is_constant and row.constant <= 0:
            return [row]
    differences = {_pair(row): row for row in rows if row.is_difference}
    try:
        Poset.of(differences)
    except CycleError as cycle:
        return [differences[pair] for pair in pairwise(reversed(cycle.args[1]))]
    others = [row for row in rows if row.terms and not row.is_difference]
    if not others:
        return []
    for block in _blocks(_opposed([*differences.values(), *others])):
        # They conflict exactly if some average of the homogeneous rows is zero (Gordan).
        weights, miss = _shortest_average(_homogeneous(block))
        if miss < _TOLERANCE:
            return [row for row, w in zip(block, weights[:-1], strict=True) if w > _TOLERANCE]
    return []


def _opposed(rows: list[Expression]) -> list[Expression]:
    """Leave out the rows that moving one parameter far enough would satisfy at no cost."""
    while True:
        signs = {(position, weight > 0) for row in rows for position, weight in row.terms}
        kept = [row for row in rows if all((p, w < 0) in signs for p, w in row.terms)]
        if len(kept) == len(rows):
            return rows
        rows = kept


def irredundant(rows: Iterable[Expression], given: Sequence[Expression] = ()) -> list[Expression]:
    """Drop from feasible rows those that the others imply, with the `given` ones."""
    tightest: dict[tuple[tuple[int, float], ...], Expression] = {}
    for row in (*given, *map(Expression.normalized, rows)):
        if row.terms and row.constant <= tightest.get(row.terms, row).constant:
            tightest[row.terms] = row
    kept = list(tightest.values())
    poset = Poset.of(_pair(row) for row in kept if row.is_difference)
    covers = {(poset.labels[high], poset.labels[low]) for high, low in poset.covers()}
    kept = [row for row in kept if not row.is_difference or _pair(row) in covers]
    if len(kept) > len(covers):
        implied = {id(row) for block in _blocks(kept) for row in _implied(block)}
        kept = [row for row in kept if id(row) not in implied]
    return [row for row in kept if row not in given]


def _implied(rows: list[Expression]) -> list[Expression]:
    """Return the rows that are sums of positive multiples of the remaining ones (Farkas)."""
    if len(rows) < 3:
        return []
    signs = Counter((position, weight > 0) for row in rows for position, weight in row.terms)
    suspects = np.flatnonzero([all(signs[p, w > 0] > 1 for p, w in row.terms) for row in rows])
    shape = len(rows) + 1, len(parameters_of(rows)) + 1
    if not 0 < len(suspects) * math.prod(shape) * min(shape) <= _MOST_REDUNDANCY_WORK:
        return []
    system = _homogeneous(rows)
    implied = []
    slacks = system @ (system.T @ _shortest_average(system)[0])
    for k in suspects[::-1]:
        target = system[k].copy()
        system[k] = 0.0
        # A row is needed if a walk from inside, straight towards it, meets no other row first.
        step = np.append(target[:-1], 0.0)
        clear = (slacks - slacks[k] * (system @ step) > 1e-6 * slacks).all() and slacks.min() > 0
        if not clear and _fit(system.T, target)[1] < _TOLERANCE:
            implied.append(rows[k])
        else:
            system[k] = target
    return implied


def _homogeneous(rows: Sequence[Expression]) -> Array:
    """Return unit rows on (x, t), with a last row for t > 0, free of units and origins."""
    matrix, constants = matrix_form(rows, parameters_of(rows))
    matrix /= np.abs(matrix).max(axis=0)
    lengths = np.linalg.norm(matrix, axis=1)
    matrix, constants = matrix / lengths[:, None], constants / lengths
    if largest := np.abs(constants).max():
        constants -= matrix @ np.linalg.lstsq(matrix, constants)[0]
        spread = np.abs(constants).max()
        constants *= 1 / spread if spread > 1e-13 * largest else 0.0
    system = np.zeros((len(rows) + 1, matrix.shape[1] + 1))
    system[:-1, :-1], system[:-1, -1], system[-1, -1] = matrix, constants, 1.0
    return system


def _shortest_average(system: Array) -> tuple[Array, float]:
    """Weight the rows so that their average is nearest to zero. If not zero, it lies inside."""
    stacked = np.vstack([system.T, np.ones(len(system))])
    return _fit(stacked, np.eye(len(stacked))[-1])


def _fit(columns: Array, target: Array) -> tuple[Array, float]:
    weights, _ = scipy.optimize.nnls(columns, target, maxiter=50 * columns.shape[1])
    return weights, float(np.abs(columns @ weights - target).max())


def implies(rows: Sequence[Expression], others: Iterable[Expression]) -> bool:
    """Return whether all of `others` hold wherever `rows` do."""
    return all(other in rows or conflict([*rows, -other]) for other in others)


def least_distance(rows: Array, needed: Array) -> Array:
    """Return the shortest z with `rows @ z >= needed` (Lawson & Hanson, 1974); junk if none."""
    if not len(rows):
        return np.zeros(rows.shape[1])
    lengths = np.linalg.norm(rows, axis=1)
    size = max((needed / lengths).max(), 1.0)
    system = np.vstack([rows.T, needed / size]) / lengths
    target = np.eye(len(system))[-1]
    miss = system @ _fit(system, target)[0] - target
    with np.errstate(all="ignore"):
        return np.asarray(-size * miss[:-1] / miss[-1])
