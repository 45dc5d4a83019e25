"""A sparse Hessian from a few gradients, and its Cholesky factor.

Coordinates that share no term of the density are moved together, so one difference of gradients
gives a column for each (Powell & Toint, 1979).
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bih_pymc.hypotheses import Array
from bih_pymc.probability.sampling import kernels as cholesky
from bih_pymc.probability.sampling.integrand import UnsuitedError

_CHUNK = 2**20
_MOST_ENTRIES = 4e6
_ROUNDING = 1e-9


def coupled(gradient: Callable[[Array], Array], point: Array, steps: Array) -> sparse.csr_array:
    """Return which elements of a gradient change when each coordinate takes its step."""
    size, before, parts = len(point), gradient(point[None]), []
    for block in np.array_split(np.arange(size), 1 + size**2 // _CHUNK):
        moved = np.tile(point, (len(block), 1))
        moved[np.arange(len(block)), block] += steps[block]
        parts.append(sparse.csr_array(np.abs(gradient(moved) - before) * steps > _ROUNDING))
        if sum(part.nnz for part in parts) > _MOST_ENTRIES:
            raise UnsuitedError
    changed = sparse.vstack(parts)
    return sparse.csr_array(changed + changed.T + sparse.eye_array(size, dtype=bool))


class Pattern:
    """The entries at which symmetric matrices may be nonzero. The sparsest columns should come first."""

    def __init__(self, nonzero: sparse.csr_array) -> None:
        size, lower = nonzero.shape[0], sparse.csc_array(sparse.tril(nonzero))
        columns = [set(rows.tolist()) for rows in np.split(lower.indices, lower.indptr[1:-1])]
        total = 0
        for j, column in enumerate(columns):
            if below := column - {j}:
                columns[min(below)] |= below
            if (total := total + len(column)) > _MOST_ENTRIES:
                raise UnsuitedError
        self._starts = np.cumsum([0, *map(len, columns)])
        self._rows = np.concatenate([sorted(column) for column in columns])
        self._columns = np.repeat(np.arange(size), np.diff(self._starts))
        self._is_fill = ~nonzero[self._rows, self._columns]
        self._nonzero, self._lower = nonzero, lower
        self.entries = len(self._rows)

    @cached_property
    def colours(self) -> NDArray[np.intp]:
        """A colour for each coordinate. Those of one colour can be moved together."""
        return _colours(self._nonzero, self._lower)

    @cached_property
    def members(self) -> NDArray[np.bool_]:
        """A row for each colour, which marks its coordinates."""
        return self.colours == np.unique(self.colours)[:, None]

    @property
    def work(self) -> float:
        """The number of products in one factorisation."""
        return float((np.diff(self._starts) ** 2).sum() / 2)

    def places(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return where some elements of a symmetric matrix stand among the entries."""
        size = len(self._starts)
        wanted = np.minimum(rows, columns) * size + np.maximum(rows, columns)
        return np.searchsorted(self._columns * size + self._rows, wanted)

    def factorized(self, entries: Array) -> Array:
        """Return the Cholesky factors of some matrices, in the place of their entries."""
        cholesky.factorize(self._starts, self._rows, entries)
        return entries

    def factors(self, changes: Array, steps: Array) -> Array:
        """Return the factors of minus the Hessians, from each gradient's change with each colour."""
        entries = -changes[:, self.colours[self._rows], self._columns] / steps[:, self._rows]
        entries = np.ascontiguousarray(entries)
        entries[:, self._is_fill] = 0
        return self.factorized(entries)

    def diagonal(self, factors: Array) -> Array:
        """Return the diagonal of each factor."""
        return factors[:, self._starts[:-1]]

    def precisions(self, factors: Array) -> Array:
        """Return the diagonal of each matrix, given its factor."""
        return np.array([np.bincount(self._rows, entries**2) for entries in factors])

    def covariances(self, factors: Array) -> Array:
        """Return the entries of each matrix's inverse, given its factor."""
        inverses = np.zeros_like(factors)
        cholesky.invert(self._starts, self._rows, factors, inverses)
        return inverses

    def whitened(self, factors: Array, gradients: Array) -> Array:
        """Return gradients by the coordinates in which each normal is the standard one."""
        solved = np.array(gradients, order="C")
        cholesky.solve_lower(self._starts, self._rows, factors, solved)
        return solved

    def coloured(self, factors: Array, z: Array) -> Array:
        """Return the deviations from each normal's centre that some standard ones stand for."""
        solved = np.array(z, order="C")
        cholesky.solve_upper(self._starts, self._rows, factors, solved)
        return solved


def _colours(nonzero: sparse.csr_array, lower: sparse.csc_array) -> NDArray[np.intp]:
    """Colour greedily. Each column gives its entries down to the diagonal, which no other may touch."""
    colours = np.empty(nonzero.shape[0], dtype=np.intp)
    upper = sparse.csr_array(lower)
    needed, touched = np.zeros((2, 1, len(colours)), dtype=bool)
    for j in range(len(colours)):
        needs, touches = (m.indices[m.indptr[j] : m.indptr[j + 1]] for m in (upper, nonzero))
        clashes = touched[:, needs].any(axis=1) | needed[:, touches].any(axis=1)
        colours[j] = colour = clashes.argmin()
        needed[colour, needs] = touched[colour, touches] = True
        if colour == len(needed) - 1:  # The last one is kept free.
            needed, touched = np.pad([needed, touched], ((0, 0), (0, len(needed)), (0, 0)))
    return colours
