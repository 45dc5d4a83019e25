"""Partial orders, with sets of elements held as the bits of an integer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter


def members(bits: int) -> Iterator[int]:
    """Yield the elements of a set, from the lowest."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


@dataclass(frozen=True)
class Poset:
    """A partial order on 0, 1, ..., in which no element lies below an earlier one."""

    labels: tuple[int, ...]
    """What each element stands for."""
    below: tuple[int, ...]
    above: tuple[int, ...]
    """For each element, the set of all that lie below it, and of all that lie above it."""
    covered: tuple[int, ...]
    """For each element, those directly below it."""

    @classmethod
    def of(cls, pairs: Iterable[tuple[int, int]]) -> "Poset":
        """Close pairs (greater, lesser) under transitivity, or raise `graphlib.CycleError`."""
        lesser: dict[int, list[int]] = {}
        for high, low in pairs:
            lesser.setdefault(high, []).append(low)
        labels = tuple(TopologicalSorter(lesser).static_order())
        place = {label: k for k, label in enumerate(labels)}
        below, above, covered = ([0] * len(labels) for _ in range(3))
        for k, label in enumerate(labels):
            direct = indirect = 0
            for low in lesser.get(label, ()):
                direct |= 1 << place[low]
                indirect |= below[place[low]]
            below[k], covered[k] = direct | indirect, direct & ~indirect
        for k in reversed(range(len(labels))):
            for j in members(covered[k]):
                above[j] |= above[k] | 1 << k
        return cls(labels, tuple(below), tuple(above), tuple(covered))

    @classmethod
    def single(cls, label: int) -> "Poset":
        """Return the order on one element."""
        return cls((label,), (0,), (0,), (0,))

    @property
    def everything(self) -> int:
        """The set of all elements."""
        return (1 << len(self.labels)) - 1

    @cached_property
    def mirrored(self) -> "Poset":
        """The order upside down. It keeps the numbering, so `series` does not apply to it."""
        covering = [0] * len(self.labels)
        for high, low in self.covers():
            covering[low] |= 1 << high
        return Poset(self.labels, self.above, self.below, tuple(covering))

    def covers(self) -> list[tuple[int, int]]:
        """Return the pairs of elements (greater, lesser) that no other pairs imply."""
        return [(k, j) for k, bits in enumerate(self.covered) for j in members(bits)]

    def series(self, bits: int) -> list[int]:
        """Cut a set into layers, from the lowest, that each lie wholly below the next."""
        layers, layer, rest, over_all = [], 0, bits, bits
        for k in members(bits):
            layer |= 1 << k
            rest ^= 1 << k
            over_all &= self.above[k]
            if over_all == rest:
                layers.append(layer)
                layer = 0
        return layers
