"""The columns of a linear predictor, held as codes so that memory does not grow with levels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations, product
from operator import mul

import numpy as np
from numpy.typing import NDArray

from bih_pymc.data.columns import Factor, Numeric
from bih_pymc.data.formulas import Term, Variables
from bih_pymc.data.terms import MOST_COEFFICIENTS
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array, Axis

INTERCEPT = "Intercept"
"""As Bambi and patsy name it."""


@dataclass(frozen=True)
class Block:
    """The columns of one term: a row of `coding` for each person's cell, times their number."""

    labels: tuple[str, ...]
    factors: tuple[Factor, ...] = ()
    codings: tuple[Array, ...] = ()
    number: Numeric | None = None

    @cached_property
    def coding(self) -> Array:
        """One row for each cell of the factors, and one column for each coefficient."""
        return kronecker(self.codings)

    @cached_property
    def cells(self) -> NDArray[np.signedinteger]:
        """The cell of each person."""
        return cells_of(self.factors)

    @property
    def numbers(self) -> Sequence[Numeric]:
        """The columns whose product is its `number`."""
        return (self.number.parts or [self.number]) if self.number else []

    def rows(self, chunk: slice) -> Array:
        """Return the columns for some people; one row serves for all where they are constant."""
        coded = self.coding[self.cells[chunk]] if self.factors else self.coding
        return coded if self.number is None else coded * self.number.values[chunk, None]

    def taking(self, rows: NDArray[np.intp] | slice) -> "Block":
        """Return the columns of some people."""
        factors = tuple(replace(factor, codes=factor.codes[rows]) for factor in self.factors)
        return replace(self, factors=factors, number=self.number and self.number.taking(rows))

    def times(self, coefficients: Array) -> Array:
        """Return the columns times their coefficients."""
        values = (self.coding @ coefficients)[self.cells if self.factors else 0]
        return values if self.number is None else values * self.number.values

    def summed(self, values: Array) -> Array:
        """Return the sum over all people of each column times their value."""
        values = values if self.number is None else values * self.number.values
        sums = np.bincount(self.cells, values, len(self.coding)) if self.factors else [values.sum()]
        return sums @ self.coding


def crossed_with(blocks: Sequence[Block], factor: Factor, coding: Array) -> list[Block]:
    """Repeat each row for each level of one more factor, and give each column one for each of a `coding`'s."""
    labels = factor.axis.labels[len(factor) - coding.shape[1] :]
    people = np.arange(len(factor.codes)) // len(factor)
    return [
        Block(
            tuple(f"{term}:{factor.name}[{label}]" for term in block.labels for label in labels),
            (*block.factors, factor),
            (*block.codings, coding),
            block.number,
        )
        for block in (each.taking(people) for each in blocks)
    ]


def each_level(name: str, axis: Axis, count: int) -> Factor:
    """Return a factor that goes through its levels for each of so many people."""
    return Factor(name, np.tile(np.arange(len(axis.labels), dtype=np.int16), count), axis)


def chunks(count: int, size: int) -> list[slice]:
    """Cut so many rows into slices of some size, but of one row at least."""
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def dense(blocks: Sequence[Block], chunk: slice) -> Array:
    """Return all columns for the people in a slice that has both its ends."""
    count = chunk.stop - chunk.start
    return np.hstack([np.broadcast_to(b.rows(chunk), (count, len(b.labels))) for b in blocks])


def kronecker(matrices: Sequence[Array]) -> Array:
    """Return the Kronecker product of any number of matrices."""
    return reduce(lambda left, right: np.kron(left, right).astype(float), matrices, np.eye(1))


def cells_of(factors: Sequence[Factor]) -> NDArray[np.signedinteger]:
    """Number the combinations of labels row by row, and return each person's."""
    if len(factors) == 1:
        return factors[0].codes
    return np.ravel_multi_index([f.codes for f in factors], [len(f) for f in factors])


def subsets[T](items: Sequence[T]) -> list[tuple[T, ...]]:
    """Return all subsets, the small ones first."""
    return [each for size in range(len(items) + 1) for each in combinations(items, size)]


def require_few(count: int, factors: Sequence[Factor]) -> None:
    """Refuse a model past the limit on its coefficients."""
    if count > MOST_COEFFICIENTS:
        widest = max(factors, key=len, default=None)
        cause = f" {widest.name!r} has {len(widest):,} labels." if widest else ""
        limit = f"past the limit of {MOST_COEFFICIENTS:,}"
        raise DataError(f"The model has {count:,} coefficients, {limit}.{cause}")


def require_contrasts(factors: Sequence[Factor]) -> None:
    """Refuse the factors of a term if one has a single label, or if they have too many cells."""
    for factor in factors:
        if len(factor) < 2:
            raise DataError(f"{factor.name!r} has one label only: {listing(factor.axis.labels)}.")
    require_few(math.prod(map(len, factors)), factors)


def design_blocks(variables: Variables, terms: Sequence[Term]) -> list[Block]:
    """Code the terms as R does: with contrasts wherever earlier terms span the rest."""
    blocks: list[Block] = []
    spanned: dict[frozenset[str], set[Term]] = {}
    numbers: dict[frozenset[str], Numeric] = {}
    for term in sorted(terms, key=len):
        names = [name for name in variables.factors if name in term]
        factors = [variables.factors[name] for name in names]
        numeric = [name for name in term if name not in names]
        require_contrasts(factors)
        for choice in product(*(variables.numbers[name] for name in numeric)):
            key = frozenset(each.name for each in choice)
            if choice and key not in numbers:
                numbers[key] = reduce(mul, choice)
            words = {name: [each.name] for name, each in zip(numeric, choice, strict=True)}
            for piece in _pieces(names, spanned.setdefault(key, set())):
                blocks.append(_block(variables, term, piece, words, numbers.get(key)))
        require_few(sum(len(b.labels) for b in blocks), [f for b in blocks for f in b.factors])
    return blocks


def _pieces(names: list[str], spanned: set[Term]) -> Iterator[dict[str, bool]]:
    """Yield the factors of each block that a term adds, and whether each keeps all its levels."""
    pieces = [dict.fromkeys(each, False) for each in subsets(names) if each not in spanned]
    spanned.update(subsets(names))
    for name in reversed(names):
        # A piece without a factor and one with its contrasts are one piece with all its levels.
        for piece in [piece for piece in pieces if name not in piece]:
            if (partner := piece | {name: False}) in pieces:
                pieces[pieces.index(partner)] = piece | {name: True}
                pieces.remove(piece)
    for piece in pieces:
        yield {name: piece[name] for name in names if name in piece}


def _block(
    variables: Variables,
    term: Term,
    piece: dict[str, bool],
    numeric: dict[str, list[str]],
    number: Numeric | None,
) -> Block:
    words, codings = dict(numeric), []
    for name, complete in piece.items():
        labels = list(variables.factors[name].axis.labels)
        coding = np.eye(len(labels))
        if not complete:
            labels, coding = _contrasts(variables, name)
        words[name] = [f"{variables.factors[name].name}[{label}]" for label in labels]
        codings.append(coding)
    choices = (dict(zip(words, each, strict=True)) for each in product(*words.values()))
    spelled = [":".join(each[name] for name in term if name in each) for each in choices]
    factors = tuple(variables.factors[name] for name in piece)
    return Block(tuple(word or INTERCEPT for word in spelled), factors, tuple(codings), number)


def _contrasts(variables: Variables, name: str) -> tuple[list[str], Array]:
    from formulae.categorical import Treatment  # Slow to import.

    axis, encoding = variables.factors[name].axis, variables.encodings.get(name, Treatment())
    setting = "reference" if isinstance(encoding, Treatment) else "omit"
    if (wanted := getattr(encoding, setting)) is not None:
        if (place := axis.find(str(wanted))) is None:
            raise DataError(f"{name} names {wanted!r}, but the labels are {listing(axis.labels)}.")
        encoding = type(encoding)(axis.labels[place])
    contrasts = encoding.code_without_intercept(list(axis.labels))
    return list(contrasts.labels), contrasts.matrix.astype(float)
