"""Equalities that fix the shares of a Dirichlet distribution, as expected proportions do.

Cells that the equalities treat alike are pooled, and the pools are Dirichlet again. If a single
point is left for them, the density of the equalities is the Dirichlet's there, over the Jacobian.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from bih_pymc.hypotheses import Array, Expression, Hypothesis, Region, linked
from bih_pymc.hypotheses.expressions import matrix_form, number, parameters_of
from bih_pymc.hypotheses.support import as_fraction

_LEAST_SHARE = 1e-14
"""A share below this is the rounding of zero, where the density is only a limit."""


@dataclass(frozen=True)
class FixedProbabilities:
    """Pools of cells with their fixed shares, and what else the hypothesis says."""

    pools: list[tuple[NDArray[np.intp], float]]
    log_density: float
    rest: Hypothesis
    """The constraints on the other simplexes, which are independent of these."""

    def imposed_on(self, draws: Array) -> Array:
        """Scale each pool of some draws to its share; the split within a pool is independent."""
        draws = draws.copy()
        for cells, share in self.pools:
            if len(cells) == 1:
                draws[..., cells] = share
            else:
                draws[..., cells] *= share / draws[..., cells].sum(axis=-1, keepdims=True)
        return draws


def fixed_probabilities(
    shapes: Array, simplex: NDArray[np.intp], hypothesis: Hypothesis
) -> FixedProbabilities | None:
    """Split off the simplexes that the equalities fix; None if there are none."""
    ties = hypothesis.ties
    bounded = {position for region in hypothesis.regions for position in region.parameters}
    pools, log_density, used = [], 0.0, set[Expression]()
    for block in linked(frozenset(simplex[list(tie.parameters)].tolist()) for tie in ties):
        if point := _only_point(shapes, simplex, [ties[k] for k in block], bounded):
            pools += point[0]
            log_density += point[1]
            used.update(ties[k] for k in block)
    if not pools:
        return None
    known = {int(cells[0]): number(share) for cells, share in pools if len(cells) == 1}
    linear = tuple(tie for tie in hypothesis.equalities if tie not in used)
    nonlinear = tuple(tie for tie in hypothesis.nonlinear_equalities if tie not in used)
    rest = replace(hypothesis, equalities=linear, nonlinear_equalities=nonlinear).substituted(known)
    regions = tuple(filter(None, map(_without_constants, rest.regions)))
    if not regions:
        return None
    regions = (Region(),) if Region() in regions else regions
    return FixedProbabilities(pools, log_density, replace(rest, regions=regions))


def _without_constants(region: Region) -> Region | None:
    """Drop the constraints that have become true; None if one has become false."""
    if not all(row.constant > 0 for row in region.rows if row.is_constant):
        return None
    return Region.of([row for row in region.rows if not row.is_constant])


def _only_point(
    shapes: Array, simplex: NDArray[np.intp], ties: Sequence[Expression], bounded: set[int]
) -> tuple[list[tuple[NDArray[np.intp], float]], float] | None:
    """Return the pools with their shares and the log density, if the ties leave one inner point."""
    fractions = [fraction for tie in ties if (fraction := as_fraction(tie))]
    if len(fractions) < len(ties):
        return None
    samples = np.unique(simplex[parameters_of(ties)])
    cells = np.flatnonzero(np.isin(simplex, samples))
    pools = _pools(cells, simplex, [row for pair in fractions for row in pair], bounded)
    if len(pools) != len(ties) + len(samples):
        return None
    firsts = [int(pool[0]) for pool in pools]
    others = {int(cell): number(0.0) for pool in pools for cell in pool[1:]}
    matrix, constants = matrix_form([above.substitute(others) for above, _ in fractions], firsts)
    totals = (simplex[firsts] == samples[:, None]).astype(float)
    if np.linalg.matrix_rank(system := np.vstack([matrix, totals])) < len(pools):
        return None
    shares = np.linalg.solve(system, np.append(-constants, np.ones(len(samples))))
    if shares.min() < _LEAST_SHARE:
        return None
    # Where its numerator is zero, a fraction's gradient is the numerator's over the denominator.
    below, offsets = matrix_form([row.substitute(others) for _, row in fractions], firsts)
    log_jacobian = np.linalg.slogdet(system)[1] - np.log(np.abs(below @ shares + offsets)).sum()
    pooled = np.array([shapes[pool].sum() for pool in pools])
    log_density = gammaln(totals @ pooled).sum() - gammaln(pooled).sum()
    log_density += (pooled - 1) @ np.log(shares) - log_jacobian
    return list(zip(pools, shares.tolist(), strict=True)), float(log_density)


def _pools(
    cells: NDArray[np.intp], simplex: NDArray[np.intp], rows: list[Expression], apart: set[int]
) -> list[NDArray[np.intp]]:
    """Group the cells of one simplex that have the same weight in every row; some stay apart."""
    weights: dict[int, list[tuple[int, float]]] = {cell: [] for cell in cells.tolist()}
    for k, row in enumerate(rows):
        for cell, weight in row.terms:
            weights[cell].append((k, weight))
    pools: dict[Hashable, list[int]] = {}
    for cell, terms in weights.items():
        pools.setdefault(cell if cell in apart else (simplex[cell], *terms), []).append(cell)
    return [np.array(pool) for pool in pools.values()]
