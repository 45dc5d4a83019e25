"""The Dirichlet shapes that the default prior gives the rows of a comparison.

The uniform prior expects rates near a half. A difference of rare rates then lies near zero by its
rarity alone, which rewards a tie, and two empty rows of unequal size seem to differ. And each of
many rows pays for the prior's width again. So the shapes are set for each comparison:

1. Each row gets the shapes 1/2 + weight * margin. The margin is the outcome's over the tied rows,
   which no tie restricts. The half makes up for the distance between mode and mean, which ties of
   many rates would otherwise pay on one scale and gain on another.
2. The weight gives the log odds about the same variance however rare a category is. For two
   categories it is that of half an event. If the rows differ by more than that allows, it is lowered
   to the weight of the greatest marginal likelihood.
3. Where a hypothesis ties more than three contrasts, `width_factor` raises the weight.

Where a comparison joins several ties, `gains.py` then limits what each gains from the others.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence

import numpy as np
import scipy
from scipy.special import gammaln

from bih_pymc.hypotheses import Array, linked
from bih_pymc.models.contingency.comparisons import TableComparison
from bih_pymc.priors.many_contrasts import SMALL_TIE, width_factor
from bih_pymc.probability.constants import RANK_TOLERANCE
from bih_pymc.probability.newton import Indices, NewtonSteps, newton_ascent

LEAST_SHAPE = 1.0
"""Below this, the product of many tied priors has no finite integral."""
_STEPS, _DIFFERENCE, _PSEUDOCOUNT = 12, 1e-6, 0.1
"""For a fit under ties. Newton's steps, each of at most 1 in the logs, reach expected counts 1e5 times
off the observed. The finite difference leaves six digits, and the pseudocount keeps empty cells finite."""
_SETTLED = 1e-4
"""The step, in SDs, that ends that fit. The fit only centres a prior, which is SDs wide."""


class ComparisonPrior(ABC):
    """The prior of a comparison, at any multiple of its usual width."""

    comparison: TableComparison
    weighted: Array
    """The weight times the centre. It broadcasts to the shape (rows, categories)."""
    pearson: tuple[float, int]
    """The chi-square statistic of the ties, and its degrees of freedom."""

    def log_marginal(self, width: float) -> float:
        """Return the log marginal likelihood over the tie's, which leaves out how well the margin fits."""
        shapes = np.broadcast_to(_shapes_at(self.weighted, width), self.comparison.counts.shape)
        return -float(self.log_bayes_factors(shapes)[0])

    @abstractmethod
    def log_bayes_factors(self, shapes: Array) -> Array:
        """Return the tie's two log Bayes factors under some shapes: as a tie of ratios, and of differences."""


def shapes_of(priors: Sequence[ComparisonPrior]) -> list[Array]:
    """Return the shape of each pool. The comparisons of one hypothesis share a width factor."""
    contrasts, widths = [Counter(each.comparison.contrasts) for each in priors], dict[int, float]()
    for members in linked(contrasts):
        total = sum((contrasts[k] for k in members), Counter[str]())
        tested = [k for k in members if contrasts[k].total()]
        width = _shared_width([priors[k] for k in tested], max(total.values(), default=0))
        widths |= dict.fromkeys(tested, width)
    return [
        _shapes_at(each.weighted, widths.get(k, 1.0)) * np.ones(each.comparison.all_counts.shape)
        for k, each in enumerate(priors)
    ]


def _shapes_at(weighted: Array, width: float) -> Array:
    """Return the shapes at a multiple of the usual width."""
    return np.maximum(0.5 + weighted / width**2, LEAST_SHAPE)


def _shared_width(priors: Sequence[ComparisonPrior], contrasts: int) -> float:
    """Return the one width factor of the comparisons that a hypothesis ties together."""
    statistic, df = np.sum([(0, 0), *(each.pearson for each in priors)], axis=0)
    p_value = float(scipy.special.chdtrc(max(df, 1), statistic))
    return width_factor(lambda w: sum(x.log_marginal(w) for x in priors), contrasts, p_value)


def prior_of(comparison: TableComparison) -> ComparisonPrior:
    """Return the form of prior that suits a comparison."""
    if len(comparison.pools) == 1:
        return _EqualCells(comparison)
    rows, categories = comparison.counts.shape
    contrasts, interactions = max(comparison.contrasts.values()), (rows - 1) * (categories - 1)
    if comparison.ties and not comparison.parts and SMALL_TIE < contrasts < interactions:
        fitted = _FittedRows(comparison)
        if fitted.pearson[1] < interactions:
            return fitted
    return _EqualRows(comparison)


class _EqualCells(ComparisonPrior):
    """Cells of one row, which start from the uniform prior."""

    def __init__(self, comparison: TableComparison) -> None:
        self.comparison, self.weighted, counts = comparison, np.full((1, 1), 0.5), comparison.counts
        self.pearson = _pearson(counts, np.full(counts.shape, counts.mean())), counts.size - 1

    def log_bayes_factors(self, shapes: Array) -> Array:
        counts = self.comparison.counts
        return np.full(2, -counts.sum() * np.log(counts.size) - _log_evidence(shapes, counts))


class _EqualRows(ComparisonPrior):
    """Rows around their common margin."""

    def __init__(self, comparison: TableComparison) -> None:
        self.comparison, counts = comparison, comparison.counts
        sizes, totals = counts.sum(axis=1, keepdims=True), counts.sum(axis=0)
        df = np.prod([max(int(np.count_nonzero(each)) - 1, 0) for each in (sizes, totals)])
        self.pearson = _pearson(counts, sizes * totals / max(totals.sum(), 1)), int(df)
        margin = (totals + 0.5) / (totals + 0.5).sum()
        # The generalised variance of J - 1 log odds is about 1 / (weight**(J - 1) * prod(margin)).
        weight = np.exp(-np.log(margin).sum() / (len(margin) - 1)) / 2
        usual = weight * margin[None]
        if len(margin) > 2 and not comparison.is_ordered:
            # The largest row decides the margin, and the tie would gain from that once for each
            # category. With weights in proportion to the rows' sizes it does not.
            usual = usual * (sizes + 1) / (sizes + 1).mean()
        # At the greatest width the weight is 1, and all shapes are about the least.
        best = scipy.optimize.minimize_scalar(
            lambda x: -_log_evidence(_shapes_at(usual, np.exp(x)), counts),
            bounds=(0, np.log(weight) / 2),
        )
        self.weighted = usual / np.exp(2 * best.x)

    def log_bayes_factors(self, shapes: Array) -> Array:
        """Tied rows add up their shapes, less one for each contrast if those are differences."""
        sums, totals = shapes.sum(axis=0)[None], self.comparison.counts.sum(axis=0)[None]
        tied = [_log_evidence(sums - less, totals) for less in (0, len(shapes) - 1)]
        return np.array(tied) - _log_evidence(shapes, self.comparison.counts)


class _FittedRows(ComparisonPrior):
    """Rows around their fit under many ties that let them differ, as a common odds ratio does.

    The maximum likelihood fit is by Newton's method with Lagrange multipliers, in the logs of the
    expected counts (Aitchison & Silvey, 1958).
    """

    def __init__(self, comparison: TableComparison) -> None:
        self.comparison, counts = comparison, comparison.counts.ravel() + _PSEUDOCOUNT
        offsets = _DIFFERENCE * np.eye(len(counts) + 1)[:, 1:]

        def newton_step(searches: Indices, logs: Array) -> NewtonSteps:
            slacks = self._slacks(logs + offsets)
            jacobian = (slacks[:, 1:] - slacks[:, :1]) / _DIFFERENCE
            variances = np.exp(-logs[0])
            free, gram = counts * variances - 1, jacobian * variances @ jacobian.T
            misses = slacks[:, 0] + jacobian @ free
            multipliers, _, rank, _ = np.linalg.lstsq(gram, misses, RANK_TOLERANCE)
            self._jacobian, self._rank = jacobian, int(rank)
            step = (free - variances * (multipliers @ jacobian))[None]
            return NewtonSteps(step.clip(-1, 1), np.sqrt(step**2 @ (1 / variances)))

        (logs,) = newton_ascent(np.log(counts + 0.5)[None], newton_step, None, _SETTLED, _STEPS)
        self._contrasts = np.linalg.svd(self._jacobian, full_matrices=False)[2][: self._rank]
        self._fitted = np.exp(logs).reshape(comparison.counts.shape)
        self.pearson = _pearson(counts, np.exp(logs)), self._rank
        self.weighted = self._fitted / np.exp(logs.mean()) / 2

    def _slacks(self, logs: Array) -> Array:
        """Return the value of each tie, for each row of log expected counts."""
        pools = self.comparison.pools
        shares = scipy.special.softmax(logs.reshape(len(logs), len(pools), -1), axis=2)
        values = {
            cell: shares[:, i, j] / len(pools[i][j])
            for i, j in np.ndindex(shares.shape[1:])
            for cell in pools[i][j]
        }
        return np.array([tie.evaluate(values) for tie in self.comparison.ties])

    def log_marginal(self, width: float) -> float:
        """Approximate the contrasts as normal, with a prior in proportion to their errors."""
        statistic, df = self.pearson
        ratio = (1 / _shapes_at(self.weighted, width)).sum() / (1 / (self._fitted + 0.5)).sum()
        return float(-(df * np.log1p(ratio) + statistic / (1 + ratio)) / 2)

    def log_bayes_factors(self, shapes: Array) -> Array:
        """Approximate the ties as linear in the logs of the cells, and those logs as normal."""

        def log_density(shapes: Array) -> float:
            means = self._contrasts @ (scipy.special.digamma(shapes) - np.log(self._fitted)).ravel()
            variances = scipy.special.polygamma(1, shapes).ravel()
            covariance = self._contrasts * variances @ self._contrasts.T
            distance = means @ np.linalg.solve(covariance, means)
            return -float(np.linalg.slogdet(covariance)[1] + distance) / 2

        return np.full(2, log_density(shapes + self.comparison.counts) - log_density(shapes))


def _pearson(counts: Array, expected: Array) -> float:
    """Return Pearson's chi-square statistic."""
    return float(((counts - expected)[expected > 0] ** 2 / expected[expected > 0]).sum())


def _log_evidence(shapes: Array, counts: Array) -> float:
    """Return the log marginal likelihood of some rows, without the multinomial coefficients."""
    totals = _log_rising(shapes.sum(axis=1), counts.sum(axis=1))
    return float(_log_rising(shapes, counts).sum() - totals.sum())


def _log_rising(shapes: Array, counts: Array) -> Array:
    """Return log(Gamma(shapes + counts) / Gamma(shapes)), which stays exact for huge shapes."""
    some = np.maximum(counts, 1)
    return np.where(counts > 0, gammaln(some) - scipy.special.betaln(shapes, some), 0.0)
