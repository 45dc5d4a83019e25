"""Hypotheses on the correlations of Wishart matrices, whose means may have correlations."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaincinv, gammaln, xlog1py

from bih_pymc.hypotheses import Array, Hypothesis, parameter
from bih_pymc.models.correlations.laws import WishartLaw
from bih_pymc.models.correlations.likelihood import Scatter
from bih_pymc.models.correlations.lkj import ROUGH, Bartlett, WishartCorrelations, mean_weight
from bih_pymc.models.correlations.matrices import Block, entries_of
from bih_pymc.models.correlations.posterior import FarFromNormalError, Posterior
from bih_pymc.models.correlations.ties import Step, Ties
from bih_pymc.probability.estimate import Effort, Mass
from bih_pymc.probability.independent.marginals import Marginal, independent_mass
from bih_pymc.probability.normal.batches import LOG_TWO_PI
from bih_pymc.probability.normal.gaussian import exchangeable_mass

_NEARLY_NORMAL = 3
"""With so many times the least degrees of freedom, the density suits a normal proposal."""
_TERMS = 60
"""Of the hypergeometric series, whose relative error is then below 1e-4 at 3 degrees of freedom."""


@dataclass(frozen=True)
class Wisharts(WishartCorrelations):
    """Independent matrices of all groups, on some `columns` out of `size`."""

    laws: Sequence[WishartLaw]
    columns: tuple[int, ...]
    size: int

    def _named(self, positions: list[int]) -> tuple[Block, list[WishartLaw]]:
        """Return the least block that holds some correlations, and its law in each of its groups."""
        block = Block.named(positions, self.size)
        places = np.ix_(*[np.searchsorted(self.columns, block.columns)] * 2)
        laws = [self.laws[group] for group in block.groups]
        return block, [replace(law, mean=law.mean[places]) for law in laws]

    def _target(self, hypothesis: Hypothesis) -> Bartlett:
        block, laws = self._named(hypothesis.parameters)
        return Bartlett(block, [law.df for law in laws], np.array([law.root for law in laws]))

    def _marginal(self, position: int) -> Marginal:
        (law,) = self._named([position])[1]
        rho = round(float(entries_of(law.mean[None, None])[0, 0]), 12)
        return Marginal(SampleCorrelation(), (rho, law.df))

    def _exact(self, hypothesis: Hypothesis, effort: Effort) -> Mass | None:
        """Use that groups are independent, and that like correlations of a triangle can be swapped."""
        block = Block.named(hypothesis.parameters, self.size)
        marginals = {position: self._marginal(position) for position in hypothesis.parameters}
        are_independent = len(block.groups) == len(marginals)
        is_triangle = len(block.groups) == 1 and len(block.columns) == 3
        are_alike = len(set(marginals.values())) == 1
        if hypothesis.is_order and are_alike and (are_independent or is_triangle):
            return exchangeable_mass(hypothesis, effort)
        return independent_mass(marginals, hypothesis) if are_independent else None

    def _weighed(self, hypothesis: Hypothesis, effort: Effort) -> Mass | None:
        """Return the density of linear equalities, from matrices that meet them."""
        if hypothesis.nonlinear_equalities or not hypothesis.equalities:
            return None
        block, laws = self._named(hypothesis.parameters)
        ties, rest = Ties(block, hypothesis.equalities), block.local(hypothesis)

        def log_weights(count: int) -> Array:
            with np.errstate(all="ignore"):
                entries, logs = _weighted(ties, laws, count, effort.rng)
            return np.where(rest.holds(dict(enumerate(entries.T))), logs, -np.inf)

        is_narrow = min(law.df for law in laws) > _NEARLY_NORMAL * (len(block.columns) + 1)
        # The weights grow uneven with the number of ties, but those mostly have a narrow prior.
        if is_narrow and mean_weight(log_weights, block, math.inf).mcse > ROUGH:
            with suppress(FarFromNormalError):
                return _as_posterior(block, laws, hypothesis, effort)
        estimate = mean_weight(log_weights, block, effort.precision)
        # Beside inequalities that these draws seldom meet, the general routes do better.
        is_rare = any(region.rows for region in hypothesis.regions) and estimate.mcse > ROUGH
        return None if is_rare or math.isinf(estimate.mcse) else Mass(estimate)


def _as_posterior(
    block: Block, laws: Sequence[WishartLaw], hypothesis: Hypothesis, effort: Effort
) -> Mass:
    """Weigh a hypothesis under the posterior that the block would have without any people."""
    size = len(block.columns)
    whole = Block(tuple(range(len(laws))), tuple(range(size)), size)
    moves = dict(zip(block.positions, map(parameter, whole.positions), strict=True))
    nobody = [Scatter(law.mean, 0.0) for law in laws]
    return Posterior(nobody, whole.columns, laws).mass(hypothesis.substituted(moves), effort)


def _weighted(
    ties: Ties, laws: Sequence[WishartLaw], count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw entries that meet some equalities, with log weights whose mean is the density of those.

    Given the rows above it, a row of a Wishart matrix's Cholesky factor is normal around a
    regression on them, and ends in a chi variable (Bartlett, 1933). Both are drawn from that
    distribution, except along the directions that the equalities fix.
    """
    size = len(ties.block.columns)
    log_diagonals, log_proposal = np.zeros((count, len(laws), size)), np.zeros(count)

    def vectors(step: Step, _: Array) -> Array:
        group, k, free = step.row.group, step.row.column, len(step.row.free)
        law, df = laws[group], laws[group].df - k
        whitener = law.inverse_root[k] * law.df**0.5
        sds = np.exp(log_diagonals[:, group, :k]) / np.diagonal(step.above, axis1=1, axis2=2)
        mean = step.projected(-np.einsum("nij,ni->nj", step.above, sds * whitener[:k]))
        noise, chi = (
            step.projected(rng.standard_normal((count, k))),
            rng.chisquare(df, count) ** 0.5,
        )
        log_diagonals[:, group, k] = np.log(chi / whitener[k])
        log_proposal[:] += (df + free) * np.log(chi) - (chi**2 + (noise**2).sum(axis=1)) / 2
        log_proposal[:] -= (df / 2 - 1) * math.log(2) + gammaln(df / 2) + free * LOG_TWO_PI / 2
        return np.asarray((mean + noise) / chi[:, None])

    factors, entries, logs = ties.filled(np.empty((count, 0)), vectors)
    log_sds = log_diagonals - np.log(np.diagonal(factors, axis1=2, axis2=3))
    roots = factors * np.exp(log_sds)[..., None]
    logs += sum(law.log_density(roots[:, k], log_sds[:, k]) for k, law in enumerate(laws))
    return entries, np.nan_to_num(logs - log_proposal, nan=-np.inf, neginf=-np.inf)


@dataclass(frozen=True)
class SampleCorrelation:
    """The correlation in a Wishart matrix whose mean has the correlation `rho`, in SciPy's manner."""

    def support(self, rho: float, df: float) -> tuple[float, float]:
        """Return the ends of the support."""
        return -1.0, 1.0

    def ppf(self, tail: Array, rho: float, df: float) -> Array:
        """Return values at about some lower quantiles: those without correlation, moved in z."""
        r = 2 * betaincinv((df - 1) / 2, (df - 1) / 2, tail) - 1
        return np.asarray((r + rho) / (1 + r * rho))

    def isf(self, tail: Array, rho: float, df: float) -> Array:
        """Return values at about some upper quantiles."""
        return -self.ppf(tail, -rho, df)

    def logpdf(self, r: Array | float, rho: float, df: float) -> Array:
        """Return the log density (Hotelling, 1953)."""
        r, series = np.asarray(r), np.ones(np.shape(r))
        for k in reversed(range(_TERMS)):
            series = 1 + series * (1 + rho * r) / 2 * (k + 0.5) ** 2 / ((df + 0.5 + k) * (k + 1))
        constant = math.log(df - 1) + gammaln(df) - gammaln(df + 0.5) - math.log(2 * math.pi) / 2
        logs = df / 2 * math.log1p(-(rho**2)) + xlog1py((df - 3) / 2, -(r**2))
        return np.asarray(constant + logs - (df - 0.5) * np.log1p(-rho * r) + np.log(series))
