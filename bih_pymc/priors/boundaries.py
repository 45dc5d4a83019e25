"""The boundaries of linear constraints, on which a prior that favours no side is centred."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bih_pymc.hypotheses import Array, Expression, Hypothesis, Region, matrix_form, number
from bih_pymc.probability.constants import RANK_TOLERANCE

type _Key = tuple[tuple[int, float], ...]


@dataclass
class Boundary:
    """All the constants with which the hypotheses compare one contrast."""

    contrast: Expression
    edges: list[float] = field(default_factory=list)
    """Each constant, as often as it occurs."""
    points: list[float] = field(default_factory=list)
    """The edges, but with each range as its midpoint."""

    @property
    def midpoint(self) -> float:
        """The value halfway between the least and the greatest of the `points`."""
        return (min(self.points) + max(self.points)) / 2

    def at(self, value: float) -> Expression:
        """Return the expression that is zero where the contrast has a value."""
        return self.contrast - number(value)


def boundaries(hypotheses: Sequence[Hypothesis], size: int) -> list[Boundary]:
    """Gather the linear constraints on the first `size` parameters by their contrast."""
    found: dict[_Key, Boundary] = {}
    conjunctions: list[Sequence[Expression]] = []
    for hypothesis in hypotheses:
        conjunctions += [hypothesis.equalities, *(region.linear for region in hypothesis.regions)]
    for rows in conjunctions:
        by_contrast: dict[_Key, list[float]] = {}
        for row in (row for row in rows if row.terms[-1][0] < size):
            unit, key = row / row.terms[0][1], _contrast_key(row)
            if key not in found:
                found[key] = Boundary(Expression(unit.terms))
            by_contrast.setdefault(key, []).append(-unit.constant)
        for key, edges in by_contrast.items():
            found[key].edges += edges
            found[key].points.append(sum(edges) / len(edges))
    return list(found.values())


def _contrast_key(row: Expression) -> _Key:
    """Return what all multiples of a row have in common, whatever their constants."""
    return tuple((position, round(weight / row.terms[0][1], 12)) for position, weight in row.terms)


def ranges_and_signs(region: Region, size: int) -> tuple[list[Expression], list[Expression]]:
    """Split the linear rows on the first `size` parameters: those that bound a range, and the rest."""
    rows = [row for row in region.linear if row.terms[-1][0] < size]
    if not any(row.constant for row in rows):
        return [], rows
    sides = [(_contrast_key(row), row.terms[0][1] > 0) for row in rows]
    present = set(sides)
    ranges, signs = list[Expression](), list[Expression]()
    for row, (key, is_lower) in zip(rows, sides, strict=True):
        (ranges if (key, not is_lower) in present else signs).append(row)
    return ranges, signs


def nearest(mean: Array, factor: Array, rows: Sequence[Expression]) -> tuple[Array, bool]:
    """Return the point at which all rows are zero that is nearest to a normal's mean, in its SDs.

    Where there is none it is the least-squares point, and the second value is False.
    """
    matrix, constants = matrix_form(rows, range(len(mean)))
    residuals = matrix @ mean + constants
    if not residuals.any():
        return mean, True
    whitened = matrix @ factor
    lengths = np.linalg.norm(whitened, axis=1)
    whitened, residuals = whitened / lengths[:, None], residuals / lengths
    step = np.linalg.lstsq(whitened, -residuals, rcond=1e-11)[0]
    tolerance = RANK_TOLERANCE * max(np.abs(residuals).max(), 1.0)
    return mean + factor @ step, bool(np.abs(whitened @ step + residuals).max() <= tolerance)
