"""Priors of variances: on the scale of the data, but neutral about what a hypothesis says of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import betaln, chdtrc, gammainc, gammaincinv

from bih_pymc.hypotheses import Array, Expression, Hypothesis, linked, parameters_of
from bih_pymc.hypotheses.standardized import names_coefficient
from bih_pymc.priors.many_contrasts import MOST_GAIN, SMALL_TIE, width_factor

_SEARCHED = np.linspace(-60, 60, 241)
"""The logarithms of the multiples of an estimate among which a boundary is bracketed. They span 26
powers of ten to each side, which is more than any mistake of units."""


@dataclass(frozen=True)
class InverseChiSquares:
    """Independent variances, each `InverseGamma(df / 2, df * scale / 2)`."""

    dfs: Array
    scales: Array

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        """Return independent draws, shape (size, variances)."""
        chi_squares = rng.chisquare(self.dfs, (size, len(self.dfs)))
        # With a small df a chi-square can underflow to zero.
        return np.asarray(self.dfs * self.scales / chi_squares.clip(1e-40))


def about_variances(hypotheses: Sequence[Hypothesis], first: int, count: int) -> list[Expression]:
    """Return the constraints that name only variances, which are `count` parameters from `first`."""
    rows = (row for each in hypotheses for row in each.constraints)
    others = (row for row in rows if not names_coefficient(row, range(first)))
    return [row for row in others if max(row.parameters, default=math.inf) < first + count]


def neutral_variances(
    estimates: Array,
    hypotheses: Sequence[Hypothesis],
    first: int,
    may_move: bool,
    sample_dfs: Array | None = None,
) -> InverseChiSquares:
    """Give each variance one degree of freedom at its estimate, unless a hypothesis is about it.

    Variances that are compared with each other share one prior. With `may_move`, one that is
    compared with a constant has that constant as its prior median. Given the estimates' degrees of
    freedom, a tie of many variances is narrowed as `many_contrasts` describes.
    """
    dfs, scales = np.ones(len(estimates)), estimates.copy()
    rows = about_variances(hypotheses, first, len(estimates))
    ties = {row for each in hypotheses for row in each.ties}
    for members in linked(row.parameters for row in rows):
        together = [rows[k] for k in members]
        places = np.array(parameters_of(together)) - first
        # A scale above a group's variance would outweigh that group's data.
        df, scale = 1.0, float(estimates[places].min())
        is_order = ties.isdisjoint(together) and all(row.is_difference for row in together)
        if len(places) > 1 and not is_order:
            scale = _tie_scale(estimates[places])
        if may_move and (edges := [edge for row in together for edge in _edges(row, scale)]):
            df, scale = _with_median(math.sqrt(min(edges) * max(edges)), scale)
        dfs[places], scales[places] = df, scale
    # The smaller ties come last, so that a far group in a larger one has no say in their prior.
    for places in sorted(_tied(hypotheses, first, len(estimates)), key=len, reverse=True):
        own, count = _tie_scale(estimates[places]), len(places) - 1
        if count > SMALL_TIE and sample_dfs is not None:
            dfs[places], scales[places] = _narrowed(estimates[places], sample_dfs[places], own)
        elif (dfs[places] == 1).all():
            # The Bayes factor falls with this power of a scale that a small variance has lowered.
            scales[places] = np.maximum(scales[places], own / MOST_GAIN ** (1 / count))
    return InverseChiSquares(dfs, scales)


def _tie_scale(estimates: Array) -> float:
    """Return the scale for an equality or a range, whose Bayes factor depends on it.

    This one keeps that near the fractional one of Böing-Messing & Mulder (2016).
    """
    return 1.5 / float(np.mean(1 / estimates))


def _tied(hypotheses: Sequence[Hypothesis], first: int, count: int) -> Iterator[list[int]]:
    """Yield the numbers of the variances that one hypothesis sets equal to each other."""
    for hypothesis in hypotheses:
        own = set(about_variances([hypothesis], first, count))
        rows = [row for row in hypothesis.ties if row in own and row.is_difference]
        for members in linked(row.parameters for row in rows):
            yield [k - first for k in parameters_of(rows[member] for member in members)]


def _narrowed(estimates: Array, dfs: Array, scale: float) -> tuple[float, float]:
    """Return the df and the scale of the prior that some variances share in a tie.

    A share w of the width gives the prior 1 / w**2 degrees of freedom, and as w falls its scale
    approaches the pooled variance. Each estimate over that scale then has an F distribution.
    """
    contrasts = len(dfs) - 1
    estimates, dfs = estimates[dfs > 0], dfs[dfs > 0]
    pooled = float(np.average(estimates, weights=dfs))

    def at(share: float) -> tuple[float, float]:
        return share**-2, scale**share * pooled ** (1 - share)

    def log_marginal(share: float) -> float:
        df, centre = at(share)
        terms = dfs * np.log(df * centre) + (df + dfs) * np.log1p(dfs * estimates / (df * centre))
        return -float((terms / 2 + betaln(df / 2, dfs / 2)).sum())

    bartlett = chdtrc(len(dfs) - 1, max(float(dfs @ np.log(pooled / estimates)), 0.0))
    return at(width_factor(log_marginal, contrasts, float(bartlett)))


def _edges(row: Expression, estimate: float) -> list[float]:
    """Return the values at which a constraint on one variance changes its sign."""
    if len(row.parameters) > 1:
        return []

    def slack(log_ratio: Array | float) -> Array:
        return row.evaluate(dict.fromkeys(row.parameters, estimate * np.exp(log_ratio)))

    signs = np.sign(slack(_SEARCHED))
    changes = np.flatnonzero((signs[:-1] * signs[1:] <= 0) & (signs[:-1] != 0))
    return [
        estimate * math.exp(scipy.optimize.brentq(slack, *_SEARCHED[k : k + 2])) for k in changes
    ]


def _with_median(median: float, largest: float) -> tuple[float, float]:
    """Return the df and the scale of a prior with a given median, and `df * scale <= largest`."""
    squares = 2 * median * float(gammaincinv(0.5, 0.5))
    if squares <= largest:
        return 1.0, squares
    df = 2 * scipy.optimize.brentq(
        lambda shape: gammainc(shape, largest / 2 / median) - 0.5, 1e-4, 0.5
    )
    return df, largest / df


def neutral_scatter(pooled: Array, rows: Sequence[Expression], first: int) -> Array:
    """Return an inverse Wishart's scale that is neutral about some constraints on the covariance.

    `pooled` is its estimate, whose elements stand among the parameters from `first` on.

    The named measures are uncorrelated in it, and those that are compared have one variance. It
    nowhere exceeds the pooled covariance, so it swamps the variance of no contrast.
    """
    elements = [np.divmod(np.array(sorted(row.parameters)) - first, len(pooled)) for row in rows]
    measures = [np.unique(each) for each in elements]
    named = np.unique(np.concatenate(measures))
    variances = np.diagonal(pooled).copy()
    compared = [each for each, row in zip(measures, rows, strict=True) if _is_comparison(row)]
    for members in linked(each.tolist() for each in compared):
        places = np.unique(np.concatenate([compared[k] for k in members]))
        variances[places] = variances[places].min()
    block, sds = pooled[np.ix_(named, named)], np.sqrt(variances[named])
    variances *= np.linalg.eigvalsh(block / sds / sds[:, None])[0]
    slopes = np.linalg.solve(block, pooled[named]).T
    scatter = pooled + slopes @ (np.diag(variances[named]) - block) @ slopes.T
    return np.asarray((scatter + scatter.T) / 2)


def _is_comparison(row: Expression) -> bool:
    """Tell `Sigma[a, a] > Sigma[b, b]` from a constraint on one element or on correlations."""
    return len(row.parameters) > 1 and not any(call.function == "product" for call, _ in row.calls)
