"""Recursions over the down-sets of a partial order, which count its orderings or integrate it.

A down-set holds, with each of its elements, all that lie below that element. Sets are bit masks.

1. One of a down-set's maximal elements is its greatest. Removing it leaves a smaller down-set.
2. The connected parts of that remainder do not constrain each other, so they are treated apart.
3. A `Program` lists all down-sets that arise in this way, the small ones first.

Run on integers, it counts the linear extensions (Kangas, Hankala, Niinimäki & Koivisto, 2016). Run
on distribution functions, in `kernels.py`, it gives the probability of the order.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_, or_

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses.posets import Poset, members

_ALLOWANCES = (400, 4_000, 40_000)
"""Limits on the steps of planning. Each way to plan is tried with a small one first, so that a bad
way cannot hold up a good one. Past the last, planning alone would cost as much as simulation."""

type Term = tuple[int, list[int]]
"""A maximal element, and the connected parts of the down-set that it leaves."""


@dataclass(frozen=True)
class Program:
    """Down-sets with their terms, each after those that it needs."""

    terms: dict[int, list[Term]]

    @cached_property
    def code(self) -> NDArray[np.int64]:
        """The program as the flat array that the kernels read.

        First comes the number of down-sets. Each then has its number of terms, and for each term
        the maximal element, the number of parts, and the place of each part among the down-sets.
        """
        place = {downset: k for k, downset in enumerate(self.terms)}
        code = [len(self.terms)]
        for terms in self.terms.values():
            code.append(len(terms))
            for element, parts in terms:
                code += [element, len(parts), *[place[part] for part in parts]]
        return np.array(code, dtype=np.int64)

    def orderings(self) -> int:
        """Return the number of full orders that agree with the last down-set."""
        count: dict[int, int] = {}
        total = 0
        for downset, terms in self.terms.items():
            total = sum(_shuffles(p) * math.prod(count[part] for part in p) for _, p in terms)
            count[downset] = total
        return total


def _shuffles(parts: list[int]) -> int:
    """Return the number of ways to interleave ordered parts."""
    ways, placed = 1, 0
    for part in parts:
        placed += part.bit_count()
        ways *= math.comb(placed, part.bit_count())
    return ways


def _connected(tops: list[int], ideals: list[int]) -> dict[int, list[int]]:
    """Return the connected parts of a down-set, each with its maximal elements."""
    parts: dict[int, list[int]] = {}
    seen = 0
    for top in tops:
        bits, maximal = ideals[top], [top]
        if seen & bits:
            for part in [part for part in parts if part & bits]:
                bits |= part
                maximal += parts.pop(part)
        parts[bits] = maximal
        seen |= bits
    return parts


def _program(poset: Poset, bits: int, allowance: int) -> Program | None:
    """Plan the recursion for a set of elements, or give up once it takes too many steps."""
    if not bits:
        return Program({})
    ideals = [(below | 1 << k) & bits for k, below in enumerate(poset.below)]
    waiting = {bits: [k for k in members(bits) if not poset.above[k] & bits]}
    planned: dict[int, list[Term]] = {}
    while waiting:
        downset, tops = waiting.popitem()
        if 1 << len(tops) > allowance and reduce(and_, (ideals[top] for top in tops)):
            return None  # They share an element, so every subset of them is a down-set to visit.
        planned[downset] = terms = []
        for top in tops:
            rest = downset ^ 1 << top
            freed = [k for k in members(poset.covered[top] & rest) if not poset.above[k] & rest]
            others = [k for k in tops if k != top] + freed
            parts = _connected(others, ideals)
            terms.append((top, list(parts)))
            waiting |= {part: maximal for part, maximal in parts.items() if part not in planned}
            allowance -= 1 + len(others) // 4
        if allowance < 0:
            return None
    return Program({downset: planned[downset] for downset in sorted(planned, key=int.bit_count)})


def _splits(poset: Poset, bits: int) -> Iterator[tuple[int, int]]:
    """Yield ways to cut a set into a part swept upwards and one above it swept downwards."""
    yield from ((bits, 0), (0, bits))
    layers = poset.series(bits)
    widest = max(range(len(layers)), key=lambda k: layers[k].bit_count())
    for cut in (widest, widest + 1):
        if 0 < cut < len(layers):
            yield reduce(or_, layers[:cut]), reduce(or_, layers[cut:])


def plan(poset: Poset, bits: int) -> tuple[Program, Program] | None:
    """Return a program for the lower part and one for the upper, or None if none is small."""
    for allowance in _ALLOWANCES:
        for lower, upper in _splits(poset, bits):
            upward = _program(poset, lower, allowance)
            if upward and (downward := _program(poset.mirrored, upper, allowance)):
                return upward, downward
    return None


def count_orderings(poset: Poset) -> int | None:
    """Return the number of full orders that agree with a partial one, or None if too hard."""
    ideals = [below | 1 << k for k, below in enumerate(poset.below)]
    count, waiting = 1, [poset.everything]
    while waiting:
        bits = waiting.pop()
        if bits.bit_count() == 1:
            continue
        if len(layers := poset.series(bits)) > 1:
            waiting += layers
            continue
        tops = [k for k in members(bits) if not poset.above[k] & bits]
        if len(parts := list(_connected(tops, [ideal & bits for ideal in ideals]))) > 1:
            count *= _shuffles(parts)
            waiting += parts
        elif programs := plan(poset, bits):
            count *= sum(program.orderings() for program in programs)
        else:
            return None
    return count
