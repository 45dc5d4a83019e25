"""The variance of a single score, by whose root `cohens_d` divides a difference.

Cohen's d is in SDs of the scores within the compared groups. A covariate such as a pretest explains
a part of that variance, so the residual variance alone would inflate d: 2.3-fold at r = 0.9.

So the residual variance is multiplied by a ratio of two mean squares, that of the outcome on the
compared groups alone over that of the whole model. The ratio is fixed at its least-squares value. The
divisor then stays a multiple of the variance parameters, which keeps the posterior normal given those,
and it has their relative uncertainty, which is also that of the SD of so many scores.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from bih_pymc.data.columns import Numeric
from bih_pymc.data.design import Block
from bih_pymc.hypotheses import Array, Expression, combine
from bih_pymc.models.regression.least_squares import residuals_of, triangle_of


class ScoreVariances(Mapping[int, Expression]):
    """For each coefficient, its residual variance times its `variance_ratios`.

    Those take passes over the rows, so they are computed only when an effect is standardised.
    """

    def __init__(self, residual: Mapping[int, Expression], ratios: Callable[[], Array]) -> None:
        self._residual, self._compute_ratios = residual, ratios

    @cached_property
    def _ratios(self) -> Array:
        return self._compute_ratios()

    def __getitem__(self, position: int) -> Expression:
        return combine([(self._residual[position], float(self._ratios[position]))])

    def __iter__(self) -> Iterator[int]:
        return iter(self._residual)

    def __len__(self) -> int:
        return len(self._residual)


def variance_ratios(blocks: Sequence[Block], outcome: Numeric, by_cell: bool = False) -> Array:
    """Return for each coefficient the variance within the groups that it compares, over the residual one.

    The outcome is NaN where it is missing. With `by_cell`, each cell of the first term has a variance of
    its own, and the ratio of its mean comes from its own rows.
    """
    compared = _compared_terms(blocks)
    ratios = [np.ones(len(block.labels)) for block in blocks]
    everything = tuple(range(len(blocks)))
    if set(compared) == {everything}:
        return np.concatenate(ratios)
    seen = np.flatnonzero(np.isfinite(outcome.values))
    blocks, outcome = [block.taking(seen) for block in blocks], outcome.taking(seen)
    squares = {
        terms: _squared_residuals([blocks[k] for k in terms], outcome)
        for terms in {everything, *compared}
    }
    for ratio, terms in zip(ratios, compared, strict=True):
        ratio[:] = squares[terms].sum() / squares[everything].sum()
    if by_cell:
        cells, count = blocks[0].cells, len(blocks[0].labels)
        within, left = (np.bincount(cells, squares[x], count) for x in (compared[0], everything))
        has_spread = (np.bincount(cells, outcome.weights, count) > 1) & (within > 0) & (left > 0)
        np.divide(within, left, out=ratios[0], where=has_spread)
    return np.concatenate(ratios)


def _compared_terms(blocks: Sequence[Block]) -> list[tuple[int, ...]]:
    """Return for each term the numbers of the terms that define its groups. All others are covariates.

    The groups of a term are the cells of its own factors and of those that interact with them. A term
    without groups of its own, as the intercept or a slope, takes all factors.
    """
    groupings = {k: names for k, x in enumerate(blocks) if (names := _grouping(x)) is not None}
    # The first term is the intercept, or the cell means that stand in for it.
    level = {k for k in list(groupings)[:1] if blocks[k].number is None}
    compared = []
    for k in range(len(blocks)):
        if own := groupings.get(k):
            factors = own.union(*(names for names in groupings.values() if names & own))
            terms = {j for j, names in groupings.items() if names <= factors}
        else:
            terms = set(groupings)
        compared.append(tuple(sorted(terms | level)))
    return compared


def _grouping(block: Block) -> set[str] | None:
    """Name a term's factors, among which counts a number with two values; None if it has a slope."""
    names = {factor.name for factor in block.factors}
    if block.number is None:
        return names
    values = block.number.values
    if ((values == values.min()) | (values == values.max())).all():
        return names | set(block.number.name.split(":"))
    return None


def _squared_residuals(blocks: Sequence[Block], outcome: Numeric) -> Array:
    """Return the squared least-squares residuals over their degrees of freedom. Cells may be empty."""
    triangle = triangle_of(blocks, outcome.values, outcome.weights)
    lengths = np.linalg.norm(triangle[:, :-1], axis=0)
    lengths[lengths == 0] = 1
    scaled, _, rank, _ = np.linalg.lstsq(triangle[:, :-1] / lengths, triangle[:, -1])
    squares = residuals_of(blocks, outcome.values, scaled / lengths) ** 2
    weights = 1 if outcome.weights is None else outcome.weights
    return weights * squares / max(outcome.count - int(rank), 1)
