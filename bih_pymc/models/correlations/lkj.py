"""Hypotheses under the LKJ distribution, which is that of the correlations in a Wishart matrix."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import stats
from scipy.special import gammaln

from bih_pymc.hypotheses import Array, Hypothesis, Values, linked
from bih_pymc.hypotheses.expressions import Expression, matrix_form, parameters_of
from bih_pymc.models.correlations.matrices import (
    Block,
    by_covariances,
    entries_of,
    log_lkj_constant,
)
from bih_pymc.models.correlations.ties import Step, Ties
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.counting import count_draws
from bih_pymc.probability.estimate import Effort, Estimate, Mass, Route
from bih_pymc.probability.independent.marginals import Marginal, independent_mass
from bih_pymc.probability.normal.batches import LOG_TWO_PI
from bih_pymc.probability.normal.gaussian import exchangeable_mass
from bih_pymc.probability.normal.hierarchy import lower_triangles
from bih_pymc.probability.normal.importance import TruncatedNormal
from bih_pymc.probability.sampling.integrator import Integrator

_FIRST, _CHUNK, _MOST_VALUES = 2000, 2**20, 3e7
ROUGH, _RARE, _WIDER = 0.1, math.log(0.4), 1.1


class WishartCorrelations(ABC):
    """A prior whose draws are the correlations in a Wishart matrix for each group."""

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of a hypothesis by the best route."""
        if not hypothesis.parameters:
            return Mass(Estimate(0.0))
        return best_mass(
            hypothesis,
            effort,
            exact=lambda: self._exact(hypothesis, effort) or self._weighed(hypothesis, effort),
            count=partial(self.count, hypothesis, effort),
            integrator=lambda: Integrator(self._target(hypothesis), effort.rng),
        )

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count independent draws."""
        return count_draws(self, hypothesis, effort, 4 * len(self._target(hypothesis).positions))

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw independently."""
        target = self._target(hypothesis)
        return dict(zip(target.positions, target.values(target.start(rng, size)).T, strict=True))

    @abstractmethod
    def _target(self, hypothesis: Hypothesis) -> "Bartlett": ...

    @abstractmethod
    def _exact(self, hypothesis: Hypothesis, effort: Effort) -> Mass | None: ...

    @abstractmethod
    def _weighed(self, hypothesis: Hypothesis, effort: Effort) -> Mass | None: ...


@dataclass(frozen=True)
class LKJs(WishartCorrelations):
    """Independent matrices of the groups, out of `size` columns.

    Any k of the columns have an LKJ distribution with `eta = (df - k + 1) / 2`.
    """

    df: float
    size: int

    def _block(self, hypothesis: Hypothesis) -> Block:
        return Block.named(hypothesis.parameters, self.size)

    def _target(self, hypothesis: Hypothesis) -> "Bartlett":
        block = self._block(hypothesis)
        return Bartlett(block, [self.df] * len(block.groups), np.eye(len(block.columns)))

    def _exact(self, hypothesis: Hypothesis, effort: Effort) -> Mass | None:
        """Use that correlations are independent if they close no cycle, and alike if they are a triangle."""
        ends = [
            (k // self.size, k // self.size**2 * self.size + k % self.size)
            for k in hypothesis.parameters
        ]
        columns = len(np.unique(ends))
        is_forest = len(ends) == columns - len(linked(ends))
        if hypothesis.is_order and (is_forest or columns == 3):
            return exchangeable_mass(hypothesis, effort)
        law = Marginal(stats.beta, ((self.df - 1) / 2, (self.df - 1) / 2, -1, 2))
        return (
            independent_mass(dict.fromkeys(hypothesis.parameters, law), hypothesis)
            if is_forest
            else None
        )

    def _weighed(self, hypothesis: Hypothesis, effort: Effort) -> Mass | None:
        """Weigh matrices that meet the linear constraints; None if that is no better than other routes."""
        if hypothesis.nonlinear_equalities:
            return None
        block, (region, *others) = self._block(hypothesis), hypothesis.regions
        ways = [()] if others or not region.linear else [(), region.linear]
        samplers = [_Sampler(block, hypothesis, rows, self.df, effort.rng) for rows in ways]
        pilots = [sampler.log_weights(_FIRST) for sampler in samplers]
        best = int(np.argmin([_mean(logs).mcse for logs in pilots]))
        if not hypothesis.equalities and (best == 0 or _mean(pilots[best]).log_value > _RARE):
            return None
        estimate = mean_weight(samplers[best].log_weights, block, effort.precision)
        if estimate.mcse > max(ROUGH, effort.precision):
            return None
        return Mass(estimate, None if hypothesis.equalities else estimate.complement())


def mean_weight(log_weights: Callable[[int], Array], block: Block, precision: float) -> Estimate:
    """Average the weights of as many matrices as a precision needs, or as the budget allows."""
    logs, width = log_weights(_FIRST), 4 * len(block.positions) + 20
    while precision < (estimate := _mean(logs)).mcse and len(logs) * width < _MOST_VALUES:
        lacking = min(1.1 * (estimate.mcse / precision) ** 2 - 1, 10) * len(logs)
        size = int(np.clip(lacking, _FIRST, max(_CHUNK / width, _FIRST)))
        logs = np.append(logs, log_weights(size))
    return estimate


def _mean(logs: Array) -> Estimate:
    weights = np.exp(logs - (top := logs.max(initial=-1e300)))
    if not weights.any():
        return Estimate(-math.inf, math.inf)
    error = float(weights.std() / weights.mean()) / len(logs) ** 0.5
    return Estimate(top + math.log(weights.mean()), error, frozenset({Route.IMPORTANCE}))


class _Sampler:
    """Importance sampling on the equalities, in which a truncated normal keeps to some more `rows`."""

    def __init__(
        self,
        block: Block,
        hypothesis: Hypothesis,
        rows: Sequence[Expression],
        df: float,
        rng: np.random.Generator,
    ) -> None:
        self._ties, self._df, self._rng = (
            Ties(block, hypothesis.equalities, parameters_of(rows)),
            df,
            rng,
        )
        self._rest, self._sd = block.local(hypothesis), _WIDER / df**0.5
        matrix, constants = matrix_form(rows, self._ties.chosen)
        self._normal = TruncatedNormal(self._sd * matrix, -constants) if rows else None

    def log_weights(self, size: int) -> Array:
        z, logs = self._normal.draw(size, self._rng) if self._normal else (np.empty((size, 0)), 0)
        logs = logs + (z**2 / 2 + LOG_TWO_PI / 2 + math.log(self._sd)).sum(axis=1)
        with np.errstate(all="ignore"):
            entries, more = _weighted(self._ties, self._sd * z, self._df, self._rng)
        return np.where(self._rest.holds(dict(enumerate(entries.T))), logs + more, -np.inf)


def _weighted(ties: Ties, given: Array, df: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw entries that meet some equalities, with weights whose mean is the density of those.

    A row shuns the edge of its ball only for the later rows that need the room. That bounds the weights.
    """
    size, count, log_proposal = len(ties.block.columns), len(given), np.zeros(len(given))
    eta = (df - size + 1) / 2
    shapes = np.full((len(ties.block.groups), size), eta)
    for row in ties.rows:
        is_tied = (np.abs(row.tied) > 1e-9).any(axis=0)
        is_tied[np.flatnonzero(is_tied)[:1]] = False
        shapes[row.group, : row.column] += ~is_tied / 2

    def vectors(step: Step, _: Array) -> Array:
        shape, half = shapes[step.row.group, step.row.column], len(step.row.free) / 2
        v = step.projected(rng.standard_normal((count, step.row.column)))
        v /= np.sqrt(rng.chisquare(2 * shape, (count, 1)))
        log_proposal[:] += gammaln(shape + half) - gammaln(shape) - half * math.log(math.pi)
        log_proposal[:] -= (shape + half) * np.log1p((v**2).sum(axis=1)) * bool(half)
        return v * bool(half)

    factors, entries, logs = ties.filled(given, vectors)
    log_determinants = 2 * np.log(np.diagonal(factors, axis1=2, axis2=3)).sum(axis=(1, 2))
    logs += len(shapes) * log_lkj_constant(size, eta) + (eta - 1) * log_determinants
    return entries, np.nan_to_num(logs - log_proposal, nan=-np.inf, neginf=-np.inf)


class Bartlett:
    """A `Target` whose points are Cholesky factors of Wishart matrices (Bartlett, 1933)."""

    def __init__(self, block: Block, dfs: Sequence[float], roots: Array) -> None:
        """Each group has its degrees of freedom, and a root of its scale matrix."""
        self._roots = roots
        self.positions, self._size, self._groups = (
            block.positions,
            len(block.columns),
            len(block.groups),
        )
        self.work = 300.0 + 100 * len(self.positions)
        self._lower = rows, columns = np.tril_indices(self._size)
        self._dfs = np.concatenate([np.where(rows == columns, df - rows, 0) for df in dfs])

    def _factors(self, points: Array) -> Array:
        factors = lower_triangles(points.reshape(len(points) * self._groups, -1), self._size)
        return factors.reshape(len(points), self._groups, self._size, self._size)

    def start(self, rng: np.random.Generator, size: int) -> Array:
        """Draw points independently."""
        points, dfs = rng.standard_normal((size, len(self._dfs))), self._dfs[self._dfs > 0]
        points[:, self._dfs > 0] = np.log(rng.chisquare(dfs, (size, len(dfs)))) / 2
        return points

    def values(self, points: Array) -> Array:
        """Return the correlations."""
        return entries_of((factors := self._roots @ self._factors(points)) @ factors.mT)

    def density(self, points: Array, cotangent: Array) -> tuple[Array, Array]:
        """Return the log density, and the gradient of it plus `sum(cotangent * values)`."""
        factors = self._factors(points)
        scaled = self._roots @ factors
        slopes = 2 * self._roots.mT @ by_covariances(scaled @ scaled.mT, cotangent) @ scaled
        slopes -= factors
        flat, slopes = (x[..., *self._lower].reshape(points.shape) for x in (factors, slopes))
        gradient = np.where(self._dfs > 0, slopes * flat + self._dfs, slopes)
        return points @ self._dfs - (flat**2).sum(axis=1) / 2, gradient
