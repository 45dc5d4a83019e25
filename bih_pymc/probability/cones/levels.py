"""The level probabilities of a cone: how often a projected normal lands on a face of each dimension.

1. Remove the equalities, and split the inequalities into uncorrelated blocks.
2. A block of up to three has a closed form, and a full order on independent normals a recursion.
   For any other block, project simulated draws.
3. The dimensions that the blocks lose add up, so their probabilities are convolved.

See Robertson, Wright & Dykstra (1988), Order Restricted Statistical Inference, chapter 2, and
Silvapulle & Sen (2005), Constrained Statistical Inference, chapter 3.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import nnls
from scipy.sparse.csgraph import breadth_first_order

from bih_pymc.hypotheses import Array, linked
from bih_pymc.hypotheses.expressions import linear_rows
from bih_pymc.hypotheses.polyhedra import conflict
from bih_pymc.probability.cones.kernels import support_counts
from bih_pymc.probability.constants import RANK_TOLERANCE
from bih_pymc.probability.estimate import Effort
from bih_pymc.progress import tracked

_PILOT = 500
"""The draws that decide how many more are needed. They give the variance to about 6%."""
_BATCH = 2**18
"""The numbers in a batch of draws. At least one batch is drawn, so it is less than the usual size."""
_MOST_WORK = 2e10
"""The arithmetic operations, some seconds' worth, after which a simulation settles for its error."""
_LONGEST_CHAIN = 120
"""The recursion's work grows with the cube of an order's length. Past this, simulation takes over."""
_MOST_PRUNED = 300
"""The most rows that are tested for redundancy, since each test is a least squares fit to all others."""
_SPACING = 0.02
"""The recursion's step in the inverse hyperbolic sine of a mean. With 50 groups it errs by under 2e-6."""


class Levels(NamedTuple):
    """The probability that 0, 1, ... dimensions are lost to inequalities, after `ties` are lost for sure."""

    probabilities: Array
    ties: int = 0
    mcse: float = 0.0
    """The standard error of the mean number that is lost."""
    inside_mcse: float = 0.0
    """That of the first probability."""


def level_probabilities(equalities: Array, inequalities: Array, effort: Effort) -> Levels | None:
    """Project a standard normal on the cone where some rows are zero and others are not negative.

    Both matrices have a row for each constraint and a column for each dimension.
    Two opposite inequalities, the sides of a range, count as an equality. The result is None if the
    inequalities close a region in any other way.
    """
    size, rows = inequalities.shape[1], _unit(inequalities)
    space = null_space(_unit(equalities), RANK_TOLERANCE) if len(equalities) else np.eye(size)
    rows = _unit(rows @ space)
    if (is_range := (rows @ rows.T < RANK_TOLERANCE - 1).any(axis=1)).any():
        narrower = null_space(rows[is_range], RANK_TOLERANCE)
        space, rows = space @ narrower, _unit(rows[~is_range] @ narrower)
    if _rank(rows) < len(rows) and conflict(linear_rows(rows, np.zeros(len(rows)))):
        return None
    is_correlated = np.abs(rows @ rows.T) > RANK_TOLERANCE
    blocks = [_essential(rows[block]) for block in linked(map(np.flatnonzero, is_correlated))]
    exact = [_exact(block @ block.T) for block in blocks]
    shared = effort.scaled(max(sum(each is None for each in exact), 1) ** -0.5)
    found = [
        Levels(x) if x is not None else _simulated(block, shared)
        for block, x in zip(blocks, exact, strict=True)
    ]
    probabilities = reduce(np.convolve, (each.probabilities for each in found), np.ones(1))
    errors = (math.hypot(*(getattr(x, name) for x in found)) for name in ("mcse", "inside_mcse"))
    return Levels(probabilities, size - space.shape[1], *errors)


def _unit(rows: Array) -> Array:
    """Scale rows to unit length, and drop those that have vanished."""
    lengths = np.linalg.norm(rows, axis=1)
    return rows[lengths > RANK_TOLERANCE] / lengths[lengths > RANK_TOLERANCE, None]


def _rank(rows: Array) -> int:
    return int(np.linalg.matrix_rank(rows, RANK_TOLERANCE)) if rows.size else 0


def _essential(rows: Array) -> Array:
    """Drop the rows that the others imply, where there are few enough to try."""
    if len(rows) > _MOST_PRUNED or _rank(rows) == len(rows):
        return rows
    for k in reversed(range(len(rows))):
        others = np.delete(rows, k, axis=0)
        if len(others) and nnls(others.T, rows[k])[1] < RANK_TOLERANCE:
            rows = others
    return rows


def _exact(gram: Array) -> Array | None:
    """Return the probabilities for up to three independent rows, or for a chain, from their correlations."""
    size = len(gram)
    if np.linalg.eigvalsh(gram)[0] < RANK_TOLERANCE:
        return None
    if size <= 3:
        none, every = _orthant(gram), _orthant(np.linalg.inv(gram))
        # The even and the odd dimensions each have half of the probability.
        by_size = [0.5, 0.5], [none, 0.5, every], [none, 0.5 - every, 0.5 - none, every]
        return np.array(by_size[size - 1])
    is_linked = np.abs(gram - np.eye(size)) > RANK_TOLERANCE
    degrees = is_linked.sum(axis=1)
    is_path = degrees.max() <= 2 and degrees.min() <= 1
    if size > _LONGEST_CHAIN or not is_path or (gram[is_linked] > 0).any():
        return None
    order = breadth_first_order(is_linked, degrees.argmin(), return_predecessors=False)
    gram, ends = gram[np.ix_(order, order)], np.isin(range(size), [0, size - 1])
    # Such rows are multiples of the differences between neighbours among independent normals.
    scales = np.linalg.solve(gram, ends)
    return _chain(np.r_[scales[0], -np.diagonal(gram, 1) * scales[1:] * scales[:-1], scales[-1]])


def _orthant(cov: Array) -> float:
    """Return the probability that up to three centred normals are all positive."""
    sds = np.sqrt(np.diagonal(cov))
    angles = np.arcsin((cov / sds / sds[:, None])[np.triu_indices(len(cov), 1)])
    return float((1 + 2 / math.pi * angles.sum()) / 2 ** len(cov))


def _chain(variances: Array) -> Array:
    """Return the probabilities for a full order on independent normals (Miwa, Hayter & Liu, 2000).

    The projection pools neighbours into blocks. Whether a block pools is independent of its mean, and
    the means must increase, so a recursion over the last block integrates them out.
    """
    size, ends = len(variances), np.append(0, np.cumsum(1 / variances))
    narrowest, widest = ends[-1] ** -0.5, variances.max() ** 0.5
    reach = math.asinh(9 * widest / narrowest)
    steps = np.linspace(-reach, reach, 2 * math.ceil(reach / _SPACING) + 1)
    x, widths = narrowest * np.sinh(steps), narrowest * np.cosh(steps) * (steps[1] - steps[0])

    def masses(last: int) -> Array:
        """Return the mass at each point of the mean of each block that ends before `last`."""
        precisions = (ends[last] - ends[:last])[:, None]
        return np.sqrt(precisions / (2 * math.pi)) * np.exp(-precisions * x**2 / 2) * widths

    def below(mass: Array) -> Array:
        # The trapezoidal rule, with Euler and Maclaurin's correction.
        return mass.cumsum(axis=-1) - mass / 2 - np.gradient(mass, axis=-1) / 12

    # pooling[i, j] is the probability that the normals from i up to j form one block. reached[i, j] is
    # that of their forming any blocks, the last with a mean below each point.
    pooling, reached = np.zeros((size + 1, size + 1)), np.zeros((size + 1, size + 1, len(x)))
    by_blocks = np.zeros((size + 1, size + 1, len(x)))
    by_blocks[0, 0] = 1
    for j in range(1, size + 1):
        last = masses(j)
        for i in reversed(range(j)):
            later = slice(i + 1, j)
            several = np.einsum("k,kx,kx->x", pooling[later, j], last[later], reached[i, later])
            pooling[i, j] = 1 - several.sum()
            reached[i, j] = below(several + pooling[i, j] * last[i])
        last_blocks = pooling[:j, j, None] * last
        by_blocks[j, 1:] = below(np.einsum("kx,kbx->bx", last_blocks, by_blocks[:j, :-1]))
    return by_blocks[size, :0:-1, -1].clip(0)


def _simulated(rows: Array, effort: Effort) -> Levels:
    """Count the rows that bind, or the edges of the cone that span the projection if those are fewer."""
    rank, gram = _rank(rows), rows @ rows.T
    values, axes = np.linalg.eigh(gram)
    factor = np.ascontiguousarray((axes[:, -rank:] * np.sqrt(values[-rank:])).T)

    def counted(size: int) -> Array:
        counts = np.zeros(len(gram) + 1)
        support_counts(gram, effort.rng.standard_normal((size, rank)) @ factor, counts)
        return counts[: rank + 1]

    counts, lost = counted(_PILOT), np.arange(rank + 1)
    mean = lost @ counts / _PILOT
    if by_edges := rank == len(rows) and mean > rank / 2:
        edges = _unit(np.linalg.inv(factor))
        gram, factor, mean = edges @ edges.T, np.ascontiguousarray(edges.T), rank - mean
    variance = (lost - lost @ counts / _PILOT) ** 2 @ counts / _PILOT
    work = len(rows) * (rank / 4 + (1 + mean) ** 2) + mean**3
    # A margin of two errors of the pilot's variance makes it likely that the precision is reached.
    wanted = min(1.15 * variance / effort.precision**2, _MOST_WORK / work)
    batch = _BATCH // len(rows) + 1
    batches = tracked(range(int(wanted // batch) + 1), "Projecting")
    counts = np.sum([counted(batch) for _ in batches], axis=0)
    total = counts.sum()
    shares = counts[::-1] / total if by_edges else counts / total
    mcse = math.sqrt((lost - lost @ shares) ** 2 @ shares / total)
    return Levels(shares, 0, mcse, math.sqrt(shares[0] * (1 - shares[0]) / total))
