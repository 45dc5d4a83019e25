"""Equalities that set all log odds ratios of a two-way table to zero, however they are spelled.

1. Write each equality as a contrast of the logs of pools, which are sums of cells.
2. Recover the rows and columns from the space that those contrasts span.
3. Under the equalities a pool is a row's share times a column's, and both of those are Dirichlet
   (Gunel & Dickey, 1974). So their density is a ratio of gamma functions, and draws are direct.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import qr
from scipy.special import gammaln

from bih_pymc.hypotheses import Array, Expression, Hypothesis, linked
from bih_pymc.probability.constants import RANK_TOLERANCE
from bih_pymc.probability.dirichlet.products import Cells, UnfitError, weights_of


@dataclass(frozen=True)
class Grid:
    """A two-way table of pools of cells, whose rows and columns a hypothesis calls independent."""

    pools: list[list[int]]
    lines: tuple[NDArray[np.intp], NDArray[np.intp]]
    """The row and the column of each pool."""
    log_jacobian: float
    """Of the equalities as written, by the odds ratios of neighbouring rows and columns."""

    def _shapes(self, shapes: Array) -> tuple[Array, list[Array]]:
        """Return the Dirichlet shapes of the pools, and those of the rows and of the columns."""
        pooled = np.array([shapes[pool].sum() for pool in self.pools])
        return pooled, [np.bincount(line, pooled) for line in self.lines]

    def log_density(self, shapes: Array) -> float:
        """Return the log density of the equalities under some Dirichlet shapes."""
        pooled, margins = self._shapes(shapes)
        above = gammaln(np.concatenate(margins)).sum() - gammaln(pooled.sum())
        return float(above - gammaln(pooled).sum()) - self.log_jacobian

    def impose(self, gammas: Array, shapes: Array, rng: np.random.Generator) -> None:
        """Rescale the pools in `gammas`, of shape (draws, cells), to products of drawn margins.

        The table's total and the split within each pool stay, since the equalities leave them free.
        """
        totals = np.column_stack([gammas[:, pool].sum(axis=1) for pool in self.pools])
        wanted = totals.sum(axis=1, keepdims=True)
        for line, margin in zip(self.lines, self._shapes(shapes)[1], strict=True):
            wanted = wanted * rng.dirichlet(margin, len(gammas))[:, line]
        for pool, factors in zip(self.pools, (wanted / totals.clip(1e-300)).T, strict=True):
            gammas[:, pool] *= factors[:, None]


def independent_grids(simplex: NDArray[np.intp], hypothesis: Hypothesis) -> list[Grid]:
    """Return the tables that a hypothesis calls independent; none if it says anything else."""
    if any(region.rows for region in hypothesis.regions):
        return []
    try:
        rows = list(map(_log_contrast, hypothesis.ties))
        blocks = linked(frozenset().union(*row) for row in rows)
        return [_grid([rows[k] for k in block], simplex) for block in blocks]
    except UnfitError:
        return []


def _log_contrast(tie: Expression) -> dict[Cells, float]:
    """Return the weight of each pool's logarithm, in a sum of log ratios that is 0 or a ratio that is 1."""
    terms, contrast = weights_of(tie), dict[Cells, float]()
    is_ratio = [(q.is_log, weight) for q, weight in terms.items()] == [(False, -tie.constant)]
    if not is_ratio and (tie.constant or not all(quantity.is_log for quantity in terms)):
        raise UnfitError("An equality does not set a contrast of logarithms to zero.")
    for quantity, weight in terms.items():
        for cells, power in quantity.powers:
            contrast[cells] = contrast.get(cells, 0.0) + weight * power
    return contrast


def _grid(contrasts: list[dict[Cells, float]], simplex: NDArray[np.intp]) -> Grid:
    """Return the table of which some contrasts are all the interactions."""
    pools = list(dict.fromkeys(cells for contrast in contrasts for cells in contrast))
    samples = [frozenset(simplex[list(cells)].tolist()) for cells in pools]
    if sum(map(len, pools)) > len(frozenset().union(*pools)) or max(map(len, samples)) > 1:
        raise UnfitError("The pools overlap, or one of them crosses samples.")
    matrix = np.array([[contrast.get(cells, 0.0) for cells in pools] for contrast in contrasts])
    # Redundant equalities are left out, the same ones under any shapes.
    axes, triangle, _ = qr(matrix.T, mode="economic", pivoting=True)
    lengths = np.abs(np.diagonal(triangle))
    axes = axes[:, : (rank := int((lengths > RANK_TOLERANCE * lengths[0]).sum()))]
    # The projection on the interactions is negative between the pools of one row or one column.
    is_aligned = (axes @ axes.T < -RANK_TOLERANCE) | np.eye(len(pools), dtype=bool)
    in_row = is_aligned[0] & is_aligned[np.flatnonzero(is_aligned[0])[-1]]
    in_column = is_aligned[0] & ~in_row | (np.arange(len(pools)) == 0)
    lines = []
    for heads in (np.flatnonzero(in_column), np.flatnonzero(in_row)):
        line = is_aligned[:, heads].argmax(axis=1)
        line[heads] = range(len(heads))
        lines.append(line)
    height, width = int(in_column.sum()), int(in_row.sum())
    labels = [*lines, np.array([min(each) for each in samples])]
    sums = np.hstack([matrix @ (x[:, None] == np.unique(x)) for x in labels])
    is_table = len({*zip(*lines, strict=True)}) == len(pools) == height * width
    if not is_table or rank != (height - 1) * (width - 1) or np.abs(sums).max() > RANK_TOLERANCE:
        raise UnfitError("The contrasts are not the interactions of a two-way table.")
    log_unit = ((width - 1) * math.log(height) + (height - 1) * math.log(width)) / 2
    log_jacobian = float(np.log(lengths[:rank]).sum()) - log_unit
    return Grid([sorted(cells) for cells in pools], (lines[0], lines[1]), log_jacobian)
