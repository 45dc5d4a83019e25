"""The default prior of the correlations that some linked hypotheses test.

LKJ(1) is the distribution of the correlations that k + 1 people would show in k unrelated columns.
Under it the signs of `r[y, :]` are independent. Their estimates are not, if the other columns are
related, and so noise would pass for evidence. The default is therefore the distribution of the
correlations that so many people would show under the null that is nearest to the data:

1. The centre is the best-fitting matrix of each group that lies on the boundaries of all
   constraints. What no constraint restricts, such as the correlations among the other columns or
   the common value of a tie, stays at the data.
2. The covariances have a Wishart distribution around it, with k + 1 degrees of freedom. The tested
   correlations then depend on each other a priori as their estimates do. If the centre has no
   correlations, this is LKJ(1).
3. Where ties or ranges hold more than three contrasts, `width_factor` raises the degrees of freedom.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import block_diag, null_space, orth
from scipy.special import chdtrc

from bih_pymc.hypotheses import Array, Expression, Hypothesis, matrix_form, parameter, parameters_of
from bih_pymc.hypotheses.expressions import linear_rows
from bih_pymc.hypotheses.relations import range_edges
from bih_pymc.models.correlations.feasibility import inner_entries
from bih_pymc.models.correlations.likelihood import Likelihood
from bih_pymc.models.correlations.matrices import Block, below, entries_of
from bih_pymc.priors.many_contrasts import (
    FULL_PRICE,
    MOST_GAIN,
    LogMarginal,
    width_factor,
    width_reaching,
)

_TIE_WEIGHT = 1e4
"""Where boundaries conflict, the centre keeps to those of ties and lies between the others."""
_MOST_STEPS, _SETTLED = 50, 1e-6
"""Fisher scoring needs a handful of steps. A centre need not be exact, but it must be repeatable."""
_MOST_GAIN = MOST_GAIN / 2
"""A far group also moves the centre, by which a tie gains up to half as much again."""
_DIGITS = 9
"""Rounding the centre makes tied correlations equal, and zeros zero."""


@dataclass(frozen=True, eq=False)
class Centre:
    """A correlation matrix for each group of a block, and the degrees of freedom around them."""

    matrices: Array
    dfs: Array


def centre_of(
    block: Block, likelihoods: Sequence[Likelihood], hypotheses: Sequence[Hypothesis]
) -> Centre:
    """Set the prior for some hypotheses, given the block's likelihood in each of its groups."""
    df = len(block.columns) + 1.0
    if len(block.positions) == 1:
        # A single correlation leans on no other, and keeps the uniform prior of the literature.
        return Centre(np.eye(2)[None], np.array([df]))
    estimates = entries_of(np.array([[each.estimate for each in likelihoods]]))[0]
    sizes = np.array([each.df for each in likelihoods])
    start, free = _boundary(block, hypotheses, estimates)
    entries = _best_fit(block, block.matrices(estimates), sizes, start, free).round(_DIGITS)
    widths = _widths(block, hypotheses, entries, estimates, sizes)
    return Centre(block.matrices(entries), df / widths**2)


def _linear(rows: Sequence[Expression]) -> list[Expression]:
    """Return the linear rows, and in place of the others each correlation that they name."""
    curved = parameters_of(row for row in rows if row.calls)
    return [*(row for row in dict.fromkeys(rows) if not row.calls), *map(parameter, curved)]


def _boundary(
    block: Block, hypotheses: Sequence[Hypothesis], estimates: Array
) -> tuple[Array, Array]:
    """Return entries on the boundaries that make valid matrices, and the directions left free."""
    ties = _linear([tie for each in hypotheses for tie in each.ties])
    edges = _linear([row for each in hypotheses for region in each.regions for row in region.rows])
    matrix, constants = matrix_form([*ties, *edges], block.positions)
    weights = np.repeat([_TIE_WEIGHT, 1.0], [len(ties), len(edges)])
    weights /= np.linalg.norm(matrix, axis=1)
    point = np.linalg.lstsq(matrix * weights[:, None], -constants * weights)[0]
    tested = orth(matrix.T)
    free = null_space(tested.T)
    for start in (point + free @ (free.T @ estimates), point):
        if np.linalg.eigvalsh(block.matrices(start)).min() > _SETTLED:
            return start, free
    moves = dict(enumerate(map(parameter, block.positions)))
    rows = [row.substitute(moves) for row in linear_rows(tested.T, -tested.T @ point)]
    inner = inner_entries(block, rows)
    # No matrix may lie on all boundaries at once, as for `r > -0.5` among five columns.
    return np.zeros(len(point)) if inner is None else inner, free


def _best_fit(block: Block, observed: Array, sizes: Array, entries: Array, free: Array) -> Array:
    """Maximise the normal likelihood along some free directions, by Fisher scoring."""
    i, j = below(len(block.columns))

    def deviance(entries: Array) -> float:
        matrices = block.matrices(entries)
        if (values := np.linalg.eigvalsh(matrices)).min() <= 0:
            return np.inf
        traces = np.trace(np.linalg.solve(matrices, observed), axis1=1, axis2=2)
        return float(sizes @ (np.log(values).sum(axis=1) + traces))

    for _ in range(_MOST_STEPS):
        inverses = np.linalg.inv(block.matrices(entries))
        score = sizes[:, None] * (inverses @ observed @ inverses - inverses)[:, i, j]
        information = block_diag(*(sizes[:, None, None] * _products(inverses, (i, j), (i, j))))
        step = free @ np.linalg.solve(free.T @ information @ free, free.T @ score.ravel())
        before = deviance(entries)
        while np.abs(step).max() > _SETTLED and deviance(entries + step) > before:
            step /= 2
        if np.abs(step).max() <= _SETTLED:
            break
        entries = entries + step
    return entries


type _Pairs = tuple[np.ndarray, np.ndarray]


def _products(matrices: Array, rows: _Pairs, columns: _Pairs) -> Array:
    """Return m[i, k] m[j, l] + m[i, l] m[j, k] for the pairs (i, j) and (k, l), in each matrix.

    Of a covariance matrix, it is the covariance of one person's products.
    """
    (i, j), (k, m) = (each[:, None] for each in rows), columns
    return np.asarray(matrices[:, i, k] * matrices[:, j, m] + matrices[:, i, m] * matrices[:, j, k])


def _unit_covariances(matrices: Array) -> Array:
    """Return n times the covariance of each group's sample correlations, by the delta method."""
    size = matrices.shape[-1]
    i, j = below(size)
    pairs = np.append(i, range(size)), np.append(j, range(size))
    by_variances = -matrices[:, i, j, None] * (np.eye(size)[i] + np.eye(size)[j]) / 2
    by_covariances = np.broadcast_to(np.eye(len(i)), (len(matrices), len(i), len(i)))
    slopes = np.concatenate([by_covariances, by_variances], axis=2)
    return np.asarray(slopes @ _products(matrices, pairs, pairs) @ slopes.mT)


def _widths(
    block: Block, hypotheses: Sequence[Hypothesis], entries: Array, estimates: Array, sizes: Array
) -> Array:
    """Return the share of its usual width that each group's prior keeps.

    All ties together set one width. A far group in one of them must not favour another, so the groups
    of a tie get less where that would gain over `_MOST_GAIN` times what it does alone.
    """
    narrow = [_linear([*each.ties, *range_edges(each)]) for each in hypotheses]
    ties = [orth(matrix_form(rows, block.positions)[0].T).T for rows in narrow if rows]
    large = [tie for tie in ties if len(tie) > FULL_PRICE]
    if not large:
        return np.ones(len(sizes))
    approximated = partial(_approximated, block, entries, estimates, sizes)
    log_marginal, p_value = approximated(orth(np.vstack(ties).T).T)
    shared = width_factor(log_marginal, max(map(len, large)), p_value)
    widths = np.full(len(sizes), shared)
    for tie in large:
        log_marginal, p_value = approximated(tie)
        alone = log_marginal(width_factor(log_marginal, len(tie), p_value))
        is_named = (np.abs(tie) > _SETTLED).reshape(len(tie), len(sizes), -1).any(axis=(0, 2))
        widest = width_reaching(log_marginal, alone - math.log(_MOST_GAIN))
        widths[is_named] = np.minimum(widths[is_named], widest)
    return widths


def _approximated(
    block: Block, entries: Array, estimates: Array, sizes: Array, tested: Array
) -> tuple[LogMarginal, float]:
    """Return the marginal likelihood and the p value of some contrasts, as if Fisher's z were normal."""
    units = _unit_covariances(block.matrices(entries))
    misses = tested @ ((np.arctanh(estimates) - np.arctanh(entries)) * (1 - entries**2))
    # The variance of z is 1 / (n - 3), and `sizes` are n - 1.
    errors = tested @ block_diag(*(units / np.maximum(sizes - 2, 1)[:, None, None])) @ tested.T
    usual = tested @ block_diag(*units) @ tested.T / (len(block.columns) + 1)
    whitener = np.linalg.inv(np.linalg.cholesky(errors))
    ratios, axes = np.linalg.eigh(whitener @ usual @ whitener.T)
    scores = axes.T @ whitener @ misses

    def log_marginal(width: float) -> float:
        variances = 1 + width**2 * ratios
        return float(-(np.log(variances) + scores**2 / variances).sum() / 2)

    return log_marginal, float(chdtrc(len(scores), scores @ scores))
