"""Many sparse precisions with one pattern: their Cholesky factors, and how to read them off gradients.

A stack of n matrices, or of their factors, is an array (n, `entries`) of their lower triangles.
Coordinates that share no term of the density get one *colour* and are moved together, so that one
difference of gradients gives a column of the Hessian for each (Powell & Toint, 1979).
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bih_pymc.hypotheses import Array
from bih_pymc.probability.constants import BATCH_SIZE, RANK_TOLERANCE
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.effects import kernels as cholesky

type Mask = NDArray[np.bool_]

_MOST_ENTRIES = 4e6
"""Each point has a factor of its own, which at this size takes 32 MB."""
_TOO_DENSE = "Too many random effects are linked to one another."


def coupled(gradient: Callable[[Array], Array], point: Array, steps: Array) -> sparse.csr_array:
    """Return which elements of a gradient change when each coordinate takes its step."""
    size, before, parts = len(point), gradient(point[None]), []
    for block in np.array_split(np.arange(size), 1 + size**2 // BATCH_SIZE):
        moved = np.tile(point, (len(block), 1))
        moved[np.arange(len(block)), block] += steps[block]
        parts.append(sparse.csr_array(np.abs(gradient(moved) - before) * steps > RANK_TOLERANCE))
        if sum(part.nnz for part in parts) > _MOST_ENTRIES:
            raise UnsuitedError(_TOO_DENSE)
    changed = sparse.vstack(parts)
    return sparse.csr_array(changed + changed.T + sparse.eye_array(size, dtype=bool))


class SparsityPattern:
    """The entries at which symmetric matrices may be nonzero. The sparsest columns should come first."""

    def __init__(self, nonzero: sparse.csr_array) -> None:
        size, lower = nonzero.shape[0], sparse.csc_array(sparse.tril(nonzero))
        columns = [set(rows.tolist()) for rows in np.split(lower.indices, lower.indptr[1:-1])]
        total = 0
        for j, column in enumerate(columns):
            if below := column - {j}:
                columns[min(below)] |= below
            if (total := total + len(column)) > _MOST_ENTRIES:
                raise UnsuitedError(_TOO_DENSE)
        self._starts = np.cumsum([0, *map(len, columns)])
        self._rows = np.concatenate([sorted(column) for column in columns])
        self._columns = np.repeat(np.arange(size), np.diff(self._starts))
        self._is_fill = ~nonzero[self._rows, self._columns]
        self.nonzero, self._lower = nonzero, lower
        self.entries = len(self._rows)

    @cached_property
    def colours(self) -> NDArray[np.intp]:
        """A colour for each coordinate. Those of one colour can be moved together."""
        return _colours(self.nonzero, self._lower)

    @cached_property
    def colour_members(self) -> Mask:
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

    def precision_from(self, changes: Array, steps: Array) -> Array:
        """Return minus the Hessians, from the gradients' `changes` (n, colours, m) over `steps` (n, m)."""
        entries = -changes[:, self.colours[self._rows], self._columns] / steps[:, self._rows]
        entries = np.ascontiguousarray(entries)
        entries[:, self._is_fill] = 0
        return entries

    def diagonal_factor(self, diagonal: Array) -> Array:
        """Return the entries of one diagonal matrix."""
        return np.where(self._rows == self._columns, diagonal[self._rows], 0.0)

    def diagonal(self, factors: Array) -> Array:
        """Return the diagonal of each factor."""
        return factors[:, self._starts[:-1]]

    def precision_diagonal(self, factors: Array) -> Array:
        """Return the diagonal of each matrix, given its factor."""
        return np.array([np.bincount(self._rows, entries**2) for entries in factors])

    def covariances(self, factors: Array) -> Array:
        """Return the entries of each matrix's inverse, given its factor."""
        inverses = np.zeros_like(factors)
        cholesky.invert(self._starts, self._rows, factors, inverses)
        return inverses

    def whitened(self, factors: Array, gradients: Array) -> Array:
        """Return `inv(L) @ gradient`: each gradient (n, m) by the coordinates that whiten its normal."""
        solved = np.array(gradients, order="C")
        cholesky.solve_lower(self._starts, self._rows, factors, solved)
        return solved

    def unwhitened(self, factors: Array, z: Array) -> Array:
        """Return `inv(L.T) @ z`: the deviation from each normal's centre that a standard one stands for."""
        solved = np.array(z, order="C")
        cholesky.solve_upper(self._starts, self._rows, factors, solved)
        return solved

    def solved(self, factors: Array, vectors: Array) -> Array:
        """Return each matrix's inverse times a vector, given its factor."""
        return self.unwhitened(factors, self.whitened(factors, vectors))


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
