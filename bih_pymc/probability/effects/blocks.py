"""Linear constraints on effects, and the blocks of effects over which their probability is a product.

A *block* is a cluster's effects with all that are nested in it, or the clusters that a constraint
compares. The *other* effects are those that link several blocks, as the items of a crossed design link
its people. Given the point and the other effects, the c blocks are independent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bih_pymc.hypotheses import Array, Expression, parameters_of
from bih_pymc.hypotheses.standardized import is_linear_given_variances
from bih_pymc.probability.constants import BATCH_SIZE, CACHED_BATCH_SIZE
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.effects.laplace import LaplaceApproximation
from bih_pymc.probability.effects.named import NamedEffects
from bih_pymc.probability.effects.sparsity import Mask, SparsityPattern
from bih_pymc.probability.newton import Indices
from bih_pymc.probability.slacks import sparse_form

_MOST_BLOCK_ENTRIES = 500_000
"""In the dense precisions of all blocks at one point: one block of 700 effects, or 5,000 of ten."""


class NonlinearError(UnsuitedError):
    """A constraint is not linear in the effects, so those must stay among the density's coordinates."""


class EffectRows:
    """Some constraints that depend on a density's effects. The equalities come first."""

    def __init__(
        self, effects: NamedEffects, ties: Sequence[Expression], rows: Sequence[Expression]
    ) -> None:
        self.effects, self.n_ties, linear = effects, len(ties), []
        for k, row in enumerate((*ties, *rows)):
            is_linear = is_linear_given_variances(row, effects.positions)
            if not is_linear or (on_link := effects.linear_row(row, k < len(ties))) is None:
                raise NonlinearError("A constraint is not linear in the random effects.")
            linear.append(on_link)
        self._positions = parameters_of(linear)
        self._values = effects.linear_values_of(self._positions)
        self._matrix, self._constants = sparse_form(linear, self._positions)
        self._curved = {k: Expression(calls=row.calls) for k, row in enumerate(linear) if row.calls}
        self.has_fixed_slopes = effects.has_fixed_slopes and not self._curved

    def slacks(self, points: Array, effects: Array) -> Array:
        """Return the slacks, of shape (n, s)."""
        values = self._values(points, effects).T
        slacks = self._matrix @ values + self._constants[:, None]
        by_position = dict(zip(self._positions, values, strict=True)) if self._curved else {}
        for k, calls in self._curved.items():  # Such as an effect over the residual SD.
            slacks[k] += calls.evaluate(by_position)
        return slacks.T

    def dependence(self, point: Array, effects: Array, steps: Array) -> sparse.csr_array:
        """Return which slacks change (s, m) when each of some effects (m,) takes its step."""
        size, parts = len(effects), []
        for some in np.array_split(np.arange(size), 1 + size**2 // BATCH_SIZE):
            moved = np.tile(effects, (len(some) + 1, 1))
            moved[np.arange(len(some)), some] += steps[some]
            slacks = self.slacks(np.tile(point, (len(moved), 1)), moved)
            # Less is the rounding of a matrix product, which may differ between its rows.
            parts.append(sparse.csr_array(~np.isclose(slacks[:-1], slacks[-1], 1e-12, 0)))
        return sparse.csr_array(sparse.vstack(parts).T)


class Planes(NamedTuple):
    """The constraints of each block, as its `slacks` at some `effects` and their `slopes`."""

    slopes: Array
    """Of shape (n, c, r, q). A block with fewer constraints has slopes of zero, and slacks of one."""
    slacks: Array
    effects: Array
    n_ties: int
    """The number of equalities, which come first."""


@dataclass(frozen=True, eq=False)
class Blocks:
    """The blocks of some constraints. In each table of indices, -1 pads a smaller block."""

    rows: EffectRows
    members: Indices
    """The effects of each block, of shape (c, q). Those that a constraint depends on come first."""
    n_named: int
    """The most such effects in one block."""
    constraints: Indices
    """The slacks of each block, of shape (c, r)."""
    n_ties: int
    """How many of those columns are for equalities."""
    pattern: SparsityPattern
    """That of the model's precision."""
    are_normal: bool
    _fixed_slopes: list[Array] = field(default_factory=list)

    @classmethod
    def of(cls, rows: EffectRows, point: Array, laplace: LaplaceApproximation) -> "Blocks":
        """Find the blocks by probing at one point, for which `laplace` was made."""
        pattern = laplace.conditional.pattern
        uses = rows.dependence(point, laplace.modes[0], 1 / pattern.diagonal(laplace.factors)[0])
        if not uses.sum(axis=1).all():
            raise UnsuitedError("The effects cancel out of a constraint.")
        is_named, firsts = uses.sum(axis=0) > 0, uses.indices[uses.indptr[:-1]]
        # Linking each row's effects to its first is enough to join them, and keeps this sparse.
        joins = sparse.coo_array(
            (uses.data, (firsts.repeat(np.diff(uses.indptr)), uses.indices)), pattern.nonzero.shape
        )
        links = sparse.csr_array(pattern.nonzero + joins + joins.T, dtype=float)
        named = np.flatnonzero(is_named)
        groups = connected_components(links[named][:, named])[1]
        touched = links[:, named] @ sparse.coo_array((0 * groups + 1, (range(len(named)), groups)))
        inside = np.flatnonzero((touched > 0).sum(axis=1) < 2)
        inside = inside[np.argsort(~is_named[inside], kind="stable")]
        labels = np.full(len(is_named), -1)
        count, labels[inside] = connected_components(links[inside][:, inside])
        if laplace.conditional.is_normal:
            count, labels[inside] = _packed(labels[inside], labels[firsts])
        if count * np.bincount(labels[inside]).max() ** 2 > _MOST_BLOCK_ENTRIES:
            raise UnsuitedError("The hypothesis links too many random effects to one another.")
        ties, others = np.split(np.arange(len(firsts)), [rows.n_ties])
        tables = [_table(each, labels[firsts], count) for each in (ties, others)]
        most = int(np.bincount(labels[named]).max())
        members = _table(inside, labels, count)
        return cls(
            rows,
            members,
            most,
            np.hstack(tables),
            tables[0].shape[1],
            pattern,
            laplace.conditional.is_normal,
        )

    @cached_property
    def is_member(self) -> Mask:
        return self.members >= 0

    @cached_property
    def order(self) -> Indices:
        """All effects, with those of the blocks first."""
        inside = self.members[self.is_member]
        return np.append(inside, np.setdiff1d(np.arange(self.pattern.nonzero.shape[0]), inside))

    @cached_property
    def n_others(self) -> int:
        return len(self.order) - int(self.is_member.sum())

    @cached_property
    def sums(self) -> sparse.csr_array:
        """The matrix (c, m) that adds up over each block's effects."""
        places = np.nonzero(self.is_member)[0], self.members[self.is_member]
        return sparse.csr_array(
            (np.ones(len(places[0])), places), (len(self.members), len(self.order))
        )

    def gathered(self, effects: Array) -> Array:
        """Return vectors (n, m) by block, of shape (n, c, q), with zeros as padding."""
        gathered = effects.take(self.members, axis=1)
        gathered[:, ~self.is_member] = 0
        return gathered

    def moved(self, effects: Array, moves: Array) -> Array:
        """Return some effects (n, m) after each block's move (n, c, q)."""
        padded = np.hstack([moves.reshape(len(moves), -1), np.zeros((len(moves), 1))])
        return effects + padded.take(self._slots, axis=1)

    @cached_property
    def _slots(self) -> Indices:
        """Where each effect stands among all `members`, or -1."""
        slots = np.full(len(self.order), -1)
        slots[self.members[self.is_member]] = np.flatnonzero(self.is_member)
        return slots

    @cached_property
    def _places(self) -> tuple[Indices, Mask]:
        """Where each block's precision (c, q, q) stands among the pattern's entries, and whether it does."""
        rows, columns = np.broadcast_arrays(self.members[:, :, None], self.members[:, None])
        is_held = self.pattern.nonzero[rows.ravel(), columns.ravel()].reshape(rows.shape)
        is_held &= (rows >= 0) & (columns >= 0)
        return np.where(is_held, self.pattern.places(rows, columns), 0), is_held

    def precisions(self, entries: Array) -> Array:
        """Return each block's part (n, c, q, q) of some precisions. Padding is standard normal."""
        (places, is_held), (block, column) = self._places, np.nonzero(~self.is_member)
        precisions = entries.take(places, axis=1)
        precisions[:, ~is_held] = 0
        precisions[:, block, column, column] = 1
        return precisions

    @cached_property
    def dense_pattern(self) -> SparsityPattern:
        """The pattern of the effects in `order`, with room for a full matrix in each block."""
        nonzero = sparse.csr_array(self.pattern.nonzero + self.sums.T @ self.sums, dtype=bool)
        return SparsityPattern(nonzero[self.order][:, self.order])

    @cached_property
    def _dense_places(self) -> tuple[Indices, Indices, Indices, Mask]:
        ranks, lower = self.order.argsort(), sparse.tril(self.pattern.nonzero).tocoo()
        old = self.pattern.places(lower.row.astype(np.intp), lower.col.astype(np.intp))
        new = self.dense_pattern.places(ranks[lower.row], ranks[lower.col])
        is_lower = np.tril(self.is_member[:, :, None] & self.is_member[:, None])
        own = ranks[self.members]
        return (
            old,
            new,
            self.dense_pattern.places(own[:, :, None], own[:, None])[is_lower],
            is_lower,
        )

    def with_precisions(self, entries: Array, precisions: Array) -> Array:
        """Return the model's precisions in the `dense_pattern`, with other matrices for the blocks."""
        old, new, of_blocks, is_lower = self._dense_places
        dense = np.zeros((len(entries), self.dense_pattern.entries))
        dense[:, new], dense[:, of_blocks] = entries[:, old], precisions[:, is_lower]
        return dense

    def planes(self, points: Array, effects: Array, steps: Array) -> Planes:
        """Read the constraints off their slacks, at some effects and after `steps` (n, m) from those."""
        at = self.rows.slacks(points, effects)
        if self.rows.has_fixed_slopes:
            if not self._fixed_slopes:
                ones = np.ones_like(effects[:1])
                self._fixed_slopes.append(self._slopes(points[:1], effects[:1], at[:1], ones))
            slopes = np.broadcast_to(
                self._fixed_slopes[0], (len(points), *self._fixed_slopes[0].shape[1:])
            )
        else:
            slopes = self._slopes(points, effects, at, steps)
        slacks = at.take(self.constraints, axis=1)
        slacks[:, self.constraints < 0] = 1
        return Planes(slopes, slacks, effects, self.n_ties)

    def _slopes(self, points: Array, effects: Array, slacks: Array, steps: Array) -> Array:
        """Move the first effect of every block, then the second, and so on."""
        slopes = np.zeros((len(points), *self.constraints.shape, self.members.shape[1]))
        for some in np.array_split(
            np.arange(self.n_named),
            min(1 + self.n_named * effects.size // CACHED_BATCH_SIZE, self.n_named),
        ):
            members = self.members.T[some]
            is_moved = np.zeros(
                (len(some), effects.shape[1] + 1)
            )  # Padding falls in the last column.
            np.put_along_axis(is_moved, members, 1, axis=1)
            moved = np.concatenate(effects + steps * is_moved[:, None, :-1])
            after = self.rows.slacks(np.tile(points, (len(some), 1)), moved).reshape(
                -1, *slacks.shape
            )
            changes = (after - slacks).take(self.constraints, axis=2)
            slopes[..., some] = (
                np.moveaxis(changes, 0, -1) / steps.take(members.T, axis=1)[:, :, None]
            )
        slopes[:, self.constraints < 0] = 0
        return slopes


def _packed(labels: Indices, constrained: Indices) -> tuple[int, Indices]:
    """Join the blocks without a constraint, up to about the size of the largest, and label all anew.

    Each block is padded to that size, and normal ones are integrated as exactly together as apart.
    """
    sizes = np.bincount(labels)
    is_free = ~np.isin(np.arange(len(sizes)), constrained)
    joined = np.arange(len(sizes))
    joined[is_free] = len(sizes) + (sizes[is_free].cumsum() - 1) // sizes.max()
    distinct, relabelled = np.unique(joined[labels], return_inverse=True)
    return len(distinct), relabelled


def _table(items: Indices, labels: Indices, count: int) -> Indices:
    """Return a row for each of `count` labels with its items, in their order, padded by -1."""
    items = items[np.argsort(labels[items], kind="stable")]
    sizes = np.bincount(labels[items], minlength=count)
    table = np.full((count, sizes.max()), -1)
    table[np.arange(table.shape[1]) < sizes[:, None]] = items
    return table
