"""The complexity of a hypothesis on correlations.

Both priors give correlations the distribution that they have in a Wishart matrix. LKJ(eta) on k columns
is the case of `2 * eta + k - 1` degrees of freedom around a mean without correlations. The routes are:

1. a count of orderings, or quadrature, where the named correlations are exchangeable or independent;
2. `WeightedMatrices`, for linear equalities and rare orders;
3. the general routes of `best_mass`, on the density of the Cholesky factors.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import stats
from scipy.special import betaincinv, gammaln, xlog1py

from bih_pymc.hypotheses import Array, Hypothesis, Values, linked
from bih_pymc.models.correlations.bartlett import WishartFactors
from bih_pymc.models.correlations.covariances import WishartCovariance
from bih_pymc.models.correlations.likelihood import CompleteLikelihood
from bih_pymc.models.correlations.matrices import MatrixBlock, entries_of
from bih_pymc.models.correlations.posterior import CorrelationPosterior, FarFromNormalError
from bih_pymc.models.correlations.weighting import WeightedMatrices
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.counting import count_draws
from bih_pymc.probability.estimate import Effort, Estimate, Mass
from bih_pymc.probability.independent.marginals import Marginal, independent_mass
from bih_pymc.probability.normal.gaussian import exchangeable_mass
from bih_pymc.probability.sampling.integrator import Integrator

_ROUGH = 0.1
"""An error past which the weights are too uneven to rely on: they are worth fewer than 100 draws."""
_RARE_UNDER_LKJ, _RARE = math.log(0.4), math.log(0.01)
"""The log mass below which weights replace a count. Under LKJ they are even, and serve until the
complement may be the smaller side. Otherwise they serve where a count would near the end of its budget."""
_NEARLY_NORMAL = 3
"""With so many times the least degrees of freedom, the prior is as normal as a small sample's posterior."""


@dataclass(frozen=True, eq=False)
class WishartCorrelations:
    """Independent correlation matrices of all groups, on some `columns` out of `size`."""

    dfs: Array
    centres: Array
    """The correlation matrix of each group's mean, of shape (groups, len(columns), len(columns))."""
    columns: tuple[int, ...]
    size: int

    def _centres_of(self, block: MatrixBlock) -> Array:
        places = np.searchsorted(self.columns, block.columns)
        return self.centres[:, places[:, None], places]

    def _named(self, hypothesis: Hypothesis) -> WishartFactors:
        """Return the prior of the least block that holds what a hypothesis names, which is Wishart too."""
        block = MatrixBlock.named(hypothesis.parameters, self.size)
        groups = list(block.groups)
        return WishartFactors(block, self.dfs[groups], self._centres_of(block)[groups])

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        if not hypothesis.parameters:
            return Mass(Estimate(0.0))
        prior = self._named(hypothesis)
        return best_mass(
            hypothesis,
            effort,
            exact=lambda: _exact(prior, hypothesis, effort) or self._weighted(hypothesis, effort),
            count=partial(self.count, hypothesis, effort),
            integrator=lambda: Integrator(prior, effort.rng),
        )

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        block = MatrixBlock.named(hypothesis.parameters, self.size)
        return count_draws(self, hypothesis, effort, cost=4 * len(block.positions))

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        prior = self._named(hypothesis)
        return dict(zip(prior.positions, prior.values(prior.draw_points(rng, size)).T, strict=True))

    def _weighted(self, hypothesis: Hypothesis, effort: Effort) -> Mass | None:
        """Weigh matrices that meet the linear constraints; None if the general routes do better."""
        prior, (region, *others) = self._named(hypothesis), hypothesis.regions
        inequalities, has_ties = () if others else region.linear, bool(hypothesis.equalities)
        if hypothesis.nonlinear_equalities or not (has_ties or inequalities):
            return None
        sampler = plain = WeightedMatrices(prior, hypothesis, (), effort.rng)
        is_rare = plain.estimate().log_value < (_RARE_UNDER_LKJ if prior.is_lkj else _RARE)
        if inequalities and (has_ties or is_rare):
            truncated = WeightedMatrices(prior, hypothesis, inequalities, effort.rng)
            sampler = min(plain, truncated, key=lambda each: each.estimate().mcse)
        if sampler is plain and not has_ties:
            return None
        # The weights grow uneven with the number of ties, but those mostly have a narrow prior.
        is_narrow = prior.dfs.min() > _NEARLY_NORMAL * (len(prior.block.columns) + 1)
        if has_ties and is_narrow and sampler.estimate().mcse > _ROUGH:
            with suppress(FarFromNormalError):
                return self._without_data(prior.block).mass(hypothesis, effort)
        estimate = sampler.estimate(effort.precision)
        # For ties alone around a centre with correlations, the general routes have less to offer.
        has_better = prior.is_lkj or bool(region.rows) or math.isinf(estimate.mcse)
        if has_better and estimate.mcse > max(_ROUGH, effort.precision):
            return None
        return Mass(estimate, None if has_ties else estimate.complement())

    def _without_data(self, block: MatrixBlock) -> CorrelationPosterior:
        """Return the prior of a block's columns as the posterior of a sample without people."""
        nobody = [CompleteLikelihood(np.eye(self.size), 0.0)] * len(self.dfs)
        priors = list(map(WishartCovariance, self.dfs, self._centres_of(block)))
        return CorrelationPosterior(nobody, block.columns, priors)


def _exact(prior: WishartFactors, hypothesis: Hypothesis, effort: Effort) -> Mass | None:
    """Use that correlations are independent in different groups, and under LKJ if they close no cycle.

    Those of three columns can also trade places, if they are alike.
    """
    block, positions = prior.block, hypothesis.parameters
    rhos = dict(zip(block.positions, entries_of(prior.centres[None])[0].round(12), strict=True))
    dfs = dict(zip(block.groups, prior.dfs, strict=True))
    marginals = {k: _marginal(rhos[k], dfs[k // block.size**2]) for k in positions}
    groups, rows, columns = np.unravel_index(positions, (max(dfs) + 1, block.size, block.size))
    edges = np.column_stack([rows, columns]) + block.size * groups[:, None]
    is_forest = len(edges) == len(np.unique(edges)) - len(linked(edges.tolist()))
    are_independent = is_forest if prior.is_lkj else len(block.groups) == len(positions)
    are_alike, is_triangle = len(set(marginals.values())) == 1, len(np.unique(edges)) == 3
    if hypothesis.is_order and are_alike and (are_independent or is_triangle):
        return exchangeable_mass(hypothesis, effort)
    return independent_mass(marginals, hypothesis) if are_independent else None


def _marginal(rho: float, df: float) -> Marginal:
    if rho:
        return Marginal(SampleCorrelation(), (rho, df))
    return Marginal(stats.beta, ((df - 1) / 2, (df - 1) / 2, -1, 2))


@dataclass(frozen=True)
class SampleCorrelation:
    """The correlation in a Wishart matrix whose mean has the correlation `rho`, in SciPy's manner."""

    def support(self, rho: float, df: float) -> tuple[float, float]:
        return -1.0, 1.0

    def ppf(self, tail: Array, rho: float, df: float) -> Array:
        """Return values at about some lower quantiles: those without correlation, shifted in Fisher's z."""
        r = 2 * betaincinv((df - 1) / 2, (df - 1) / 2, tail) - 1
        return (r + rho) / (1 + r * rho)

    def isf(self, tail: Array, rho: float, df: float) -> Array:
        return -self.ppf(tail, -rho, df)

    def logpdf(self, r: Array | float, rho: float, df: float) -> Array:
        """Return the log density (Hotelling, 1953)."""
        r, series = np.asarray(r), np.ones(np.shape(r))
        # So many terms of the hypergeometric series leave a relative error below 1e-4 at 3 df.
        for k in reversed(range(60)):
            series = 1 + series * (1 + rho * r) / 2 * (k + 0.5) ** 2 / ((df + 0.5 + k) * (k + 1))
        constant = math.log(df - 1) + gammaln(df) - gammaln(df + 0.5) - math.log(2 * math.pi) / 2
        logs = df / 2 * math.log1p(-(rho**2)) + xlog1py((df - 3) / 2, -(r**2))
        return constant + logs - (df - 0.5) * np.log1p(-rho * r) + np.log(series)
