"""The prior density of linear equalities on correlations, or the mass of a rare order, by importance sampling.

The prior is that of the correlations in a Wishart matrix for each group. Each draw is built in three steps:

1. If inequalities are to hold, the correlations that they name come from a normal truncated to them.
2. `TiedMatrices` fills in the Cholesky factors row by row, on the equalities. The free part of a row
   is drawn as Bartlett (1933) has it: normal around a regression on the rows above, over a chi variable.
3. The weight is the prior density over that of the proposal. The prior is LKJ if the Wishart's mean has
   no correlations. Otherwise it is LKJ times a likelihood ratio, which also needs a draw of each SD.

Without any constraints the draws are exact, and all weights are 1.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from bih_pymc.hypotheses import Array, Expression, Hypothesis, matrix_form, parameters_of
from bih_pymc.models.correlations.bartlett import WishartFactors
from bih_pymc.models.correlations.matrices import below, log_lkj_constant, unit_covariances
from bih_pymc.models.correlations.ties import RowBall, TiedMatrices
from bih_pymc.probability.constants import BATCH_SIZE, RANK_TOLERANCE
from bih_pymc.probability.estimate import Estimate, Route
from bih_pymc.probability.normal.batches import LOG_TWO_PI, log_determinant
from bih_pymc.probability.normal.importance import TruncatedNormal

_PILOT = 2000
"""The size of the first batch. It gives an error of 0.02 where the weights' SD equals their mean."""
_MOST_VALUES = 3e7
"""The numbers that one estimate may compute, as for a count of draws. That takes a second or two."""
_WIDENING = 1.1
"""The truncated normal is so much wider than the prior, since a proposal must err on that side."""


class WeightedMatrices:
    """Draws of a prior's matrices on a hypothesis's equalities and within some of its `inequalities`."""

    def __init__(
        self,
        prior: WishartFactors,
        hypothesis: Hypothesis,
        inequalities: Sequence[Expression],
        rng: np.random.Generator,
    ) -> None:
        self._prior, self._rng = prior, rng
        self._hypothesis, self._logs = hypothesis, np.empty(0)
        self._matrices = TiedMatrices(
            prior.block, hypothesis.equalities, parameters_of(inequalities)
        )
        self._mean, self._root = _normal_cover(prior, self._matrices.chosen)
        matrix, constants = matrix_form(inequalities, self._matrices.chosen)
        self._normal = TruncatedNormal(matrix @ self._root, -constants - matrix @ self._mean)

    def estimate(self, precision: float = math.inf) -> Estimate:
        """Return the mean weight, after as many more draws as a precision needs and the budget allows."""
        width = 4 * len(self._prior.positions) + 20
        if not len(self._logs):
            self._logs = self._log_weights(_PILOT)
        mean = _mean(self._logs)
        while mean.mcse > precision and len(self._logs) * width < _MOST_VALUES:
            lacking = min(1.1 * (mean.mcse / precision) ** 2 - 1, 10) * len(self._logs)
            size = int(max(min(lacking, BATCH_SIZE / width), _PILOT))
            self._logs = np.append(self._logs, self._log_weights(size))
            mean = _mean(self._logs)
        return mean

    @np.errstate(all="ignore")
    def _log_weights(self, size: int) -> Array:
        z, logs = self._normal.draw(size, self._rng)
        logs += (z**2 + LOG_TWO_PI).sum(axis=1) / 2 + log_determinant(self._root)
        chosen = self._mean + z @ self._root.T
        entries, more = _weighted_entries(self._prior, self._matrices, chosen, self._rng)
        values = dict(zip(self._prior.positions, entries.T, strict=True))
        return np.where(self._hypothesis.holds(values) & ~np.isnan(more), logs + more, -np.inf)


def _mean(log_weights: Array) -> Estimate:
    if (top := log_weights.max()) == -np.inf:
        return Estimate(-math.inf, math.inf)
    weights = np.exp(log_weights - top)
    error = float(weights.std() / weights.mean()) / len(weights) ** 0.5
    return Estimate(top + math.log(weights.mean()), error, frozenset({Route.IMPORTANCE}))


def _normal_cover(prior: WishartFactors, chosen: Sequence[int]) -> tuple[Array, Array]:
    """Return the mean and the Cholesky factor of a normal that covers the prior of some correlations.

    It is nowhere narrower than without correlations, since a high one has a long tail towards zero.
    """
    places = np.searchsorted(prior.positions, chosen)
    groups, pairs = np.divmod(places, len(prior.positions) // len(prior.dfs))
    units = unit_covariances(prior.centres)[groups[:, None], pairs[:, None], pairs]
    variances, axes = np.linalg.eigh(units * (groups[:, None] == groups))
    cov_factor = np.linalg.cholesky(axes * variances.clip(1) @ axes.T) * _WIDENING
    mean = prior.centres[:, *below(len(prior.block.columns))][groups, pairs]
    return mean, cov_factor / np.sqrt(prior.dfs[groups, None])


def _weighted_entries(
    prior: WishartFactors, matrices: TiedMatrices, chosen: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Complete n rows of `chosen` entries. The mean weight is the density of those and the equalities."""
    count, size, dfs = len(chosen), len(prior.block.columns), prior.dfs
    etas, whiteners = (dfs - size + 1) / 2, np.linalg.inv(prior.roots)
    # The chi variable of a row keeps it off the edge of its ball. It gets a degree of freedom only for
    # each later row that needs the room, which bounds the weights under LKJ.
    shapes = np.repeat(etas[:, None], size, axis=1)
    for row in matrices.rows:
        is_tied = (np.abs(row.tied) > RANK_TOLERANCE).any(axis=0)
        is_tied[np.flatnonzero(is_tied)[:1]] = False
        shapes[row.group, : row.column] += ~is_tied / 2
    sds, log_weights = np.zeros((count, len(dfs), size)), np.zeros(count)

    def vectors(ball: RowBall) -> Array:
        group, k, half = ball.row.group, ball.row.column, len(ball.row.free) / 2
        df, shape = dfs[group], shapes[group, k]
        mean = -np.einsum("nij,ni->nj", ball.above, sds[:, group, :k] * whiteners[group, k, :k])
        free_mean = ball.projected(mean)
        normal = ball.projected(mean + rng.standard_normal((count, k)))
        chi_square = rng.chisquare(2 * shape, count)
        v = normal / np.sqrt(chi_square)[:, None]
        # With a mean of zero, v has a multivariate t distribution.
        log_weights[:] -= gammaln(shape + half) - gammaln(shape) - half * math.log(math.pi)
        log_weights[:] += (shape + half) * np.log1p(np.vecdot(v, v))
        if not prior.is_lkj:
            # Made up to `df` degrees of freedom, the length of the draw is about the column's SD. It is
            # moved from the mode that it has in the proposal to the one that it has in the prior.
            lacking = 2 * rng.standard_gamma(max(df / 2 - shape - half, 0), count)
            drawn = np.sqrt(np.vecdot(normal, normal) + chi_square + lacking)
            drawn_tilt = np.vecdot(normal, free_mean) / drawn
            tilt = np.vecdot(ball.factor_row(v)[0], mean)
            length = drawn * _likeliest_length(tilt, df) / _likeliest_length(drawn_tilt, df)
            log_weights[:] += _log_tilted_chi(length, tilt, mean, df)
            log_weights[:] -= _log_tilted_chi(drawn, drawn_tilt, free_mean, df)
            sds[:, group, k] = length / whiteners[group, k, k]
        return v

    factors, entries, log_jacobians = matrices.filled(chosen, vectors)
    log_lkj = 2 * log_determinant(factors) @ (etas - 1)
    log_lkj += sum(log_lkj_constant(size, eta) for eta in etas)
    return entries, log_weights + log_jacobians + log_lkj


def _log_tilted_chi(length: Array, tilt: Array, mean: Array, df: float) -> Array:
    """Return the chi density of a log length, up to a constant, times the likelihood ratio of a mean.

    `tilt` is the part of that mean that lies in the direction of the row.
    """
    return df * np.log(length) - length**2 / 2 + length * tilt - np.vecdot(mean, mean) / 2


def _likeliest_length(tilt: Array, df: float) -> Array:
    return (tilt + np.sqrt(tilt**2 + 4 * df)) / 2
