"""Constraints as numerical functions, for importance sampling and sequential Monte Carlo.

A constraint's *slack* is the difference of its two sides. An equality holds where its slack is zero,
and an inequality where it is positive.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from bih_pymc.hypotheses import Array, Expression
from bih_pymc.probability.constants import CACHED_BATCH_SIZE


def sparse_form(
    rows: Sequence[Expression], positions: Sequence[int]
) -> tuple[sparse.csr_array, Array]:
    """Return `matrix` and `constants` such that the linear rows are `matrix @ x + constants`."""
    column = {position: j for j, position in enumerate(positions)}
    weights = np.array([weight for row in rows for _, weight in row.terms], float)
    columns = np.array([column[position] for row in rows for position, _ in row.terms], int)
    starts = np.cumsum([0, *(len(row.terms) for row in rows)])
    matrix = sparse.csr_array((weights, columns, starts), (len(rows), len(positions)))
    return matrix, np.array([row.constant for row in rows])


class Slacks:
    """The s slacks of some constraints on k values, each in units of its SD over some draws (n, k)."""

    def __init__(self, rows: Sequence[Expression], draws: Array) -> None:
        self._curved = [(k, row) for k, row in enumerate(rows) if row.calls]
        straight = [Expression() if row.calls else row for row in rows]
        matrix, self._constants = sparse_form(straight, range(draws.shape[1]))
        is_small = len(rows) * draws.shape[1] <= CACHED_BATCH_SIZE
        self._matrix = matrix.toarray() if is_small else matrix
        self.scales = np.ones(len(rows))
        slacks = self(draws, np.nan)
        known = np.isfinite(slacks).any(axis=0)
        low, high = np.nanquantile(slacks[:, known], [0.16, 0.84], axis=0).reshape(2, -1)
        self.scales[known] = np.where(high > low, (high - low) / 2, 1.0)
        nodes = sum(row.size for _, row in self._curved)
        self.work = 40 * len(rows) + self._matrix.size / 4 + 30.0 * nodes
        """About how many arithmetic operations one point takes, as `Density.work`."""

    def __call__(self, values: Array, undefined: float = -10.0) -> Array:
        """Return the slacks (n, s) at some values (n, k). By default an undefined one fails by far."""
        slacks = values @ self._matrix.T + self._constants
        for k, row in self._curved:
            slacks[:, k] = row.evaluate(dict(enumerate(values.T)))
        return np.where(np.isfinite(slacks), slacks / self.scales, undefined)

    def pullback(self, values: Array, slopes: Array) -> Array:
        """Turn a gradient (n, s) by the slacks into one (n, k) by the values."""
        slopes = slopes / self.scales
        gradient = slopes @ self._matrix
        with np.errstate(all="ignore"):
            for k, row in self._curved:
                row.add_gradient(dict(enumerate(values.T)), slopes[:, k], gradient.T)
        return np.where(np.isfinite(gradient), gradient, 0.0)
