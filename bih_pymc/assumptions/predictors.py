"""The columns of a design as the checks try them, in a form that no coding or origin changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bih_pymc.data.columns import Factor, Numeric
from bih_pymc.data.design import Block, cells_of
from bih_pymc.hypotheses import Array, Axis


@dataclass(frozen=True, eq=False)
class Predictors:
    """The factors and the numbers of some `blocks`, whose rows each stand for `counts` observations."""

    blocks: Sequence[Block]
    counts: Array
    fitted: Array | None = None
    """The linear predictor, which is tried as one more number."""

    @cached_property
    def _factors_by_term(self) -> list[tuple[Factor, ...]]:
        """The factors of each term, among which counts a number that has two values."""
        numbers = {block.number.name: block.number for block in self.blocks if block.number}
        binary = {name: _as_factor(number) for name, number in numbers.items()}
        terms = ((*x.factors, binary[x.number.name] if x.number else None) for x in self.blocks)
        return [tuple(factor for factor in term if factor is not None) for term in terms]

    @cached_property
    def groupings(self) -> dict[str, NDArray[np.signedinteger]]:
        """Each row's group in each factor, and its cell in each term that crosses several."""
        singles = [(factor,) for term in self._factors_by_term for factor in term]
        terms = {
            frozenset(x.name for x in term): term for term in (*singles, *self._factors_by_term)
        }
        return {":".join(x.name for x in term): cells_of(term) for term in terms.values() if term}

    @cached_property
    def numbers(self) -> dict[str, Array]:
        """Each other number, less its regression on a constant and on the lower terms in the same columns."""
        numbers = {x.number.name: x.number for x in self.blocks if x.number}
        found: dict[str, Array] = {}
        for number in sorted(
            numbers.values(), key=lambda x: (len(x.sources), x.name not in x.sources)
        ):
            if number.name not in self.groupings:
                own = self.centred(number.values)
                lower = [x for name, x in found.items() if numbers[name].sources <= number.sources]
                if lower and number.sources:
                    roots, columns = np.sqrt(self.counts), np.column_stack(lower)
                    own -= columns @ np.linalg.lstsq(columns * roots[:, None], own * roots)[0]
                found[number.name] = own
        return found

    def centred(self, values: Array) -> Array:
        return values - self.counts @ values / self.counts.sum()


def _as_factor(number: Numeric) -> Factor | None:
    """Return a number that has two values as a factor."""
    values = number.values
    # A few rows rule most numbers out.
    if len(np.unique(values[:20])) > 2:
        return None
    is_first = values == values[0]
    if np.ptp(values[~is_first]) if not is_first.all() else False:
        return None
    return Factor(number.name, is_first.astype(np.int8), Axis(("other", "first")))
