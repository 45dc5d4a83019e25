"""People's scores as PyMC observes them: one multivariate normal for each pattern of missing scores."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from bih_pymc.assumptions.sandwich import matrix_power
from bih_pymc.data.columns import Mask
from bih_pymc.hypotheses import Array
from bih_pymc.models.naming import free_name
from bih_pymc.models.regression.observation import Observation
from bih_pymc.probability.normal.batches import LOG_TWO_PI, log_determinant


class ScatterDiscount(NamedTuple):
    """The part of the complete people's residuals that does not bear on an adjusted model's covariance."""

    df: float
    scatter: Array

    @classmethod
    def of(cls, residuals: Array, predictors: Array, share: float) -> "ScatterDiscount | None":
        """Leave a share of all people's degrees of freedom, as far as the complete people can give them up."""
        is_complete = np.isfinite(residuals).all(axis=1)
        if share >= 1 or not is_complete.any():
            return None
        rest, rank = unexplained(residuals[is_complete], predictors[is_complete])
        if len(rest) <= rank:
            return None
        df = min((1 - share) * (len(residuals) - rank), len(rest) - rank)
        return cls(df, rest.T @ rest * df / (len(rest) - rank))

    @property
    def rows(self) -> tuple[Array, float]:
        """Residuals (m, m) whose log densities, times a weight, are what is taken from the log likelihood."""
        weight = self.df / len(self.scatter)
        return matrix_power(
            self.scatter / weight / np.outer(*[self._sds] * 2), 0.5
        ) * self._sds, weight

    @property
    def _sds(self) -> Array:
        return np.sqrt(np.diagonal(self.scatter)).clip(1e-150)


def unexplained(residuals: Array, predictors: Array) -> tuple[Array, int]:
    """Return what least squares leaves of some complete residuals, and the rank of their predictors."""
    scaled = predictors / np.linalg.norm(predictors, axis=0).clip(1e-300)
    weights, _, rank, _ = np.linalg.lstsq(scaled, residuals)
    return residuals - scaled @ weights, int(rank)


def patterns_of(scores: Array) -> Iterator[tuple[Mask, Mask]]:
    """Yield the columns and the people of each pattern of missing scores, from the fullest down."""
    patterns, kinds = np.unique(np.isnan(scores), axis=0, return_inverse=True)
    return ((~each, kinds == k) for k, each in enumerate(patterns))


def observe_scores(
    name: str,
    scores: Array,
    labels: Sequence[str],
    expected: TensorVariable,
    cov: TensorVariable,
    discount: ScatterDiscount | None = None,
) -> None:
    """Add scores of shape (n, m), with NaN where one is missing, to the open PyMC model."""
    for seen, people in patterns_of(scores):
        lacking = "_".join(np.array(labels)[~seen])
        free = free_name(pm.modelcontext(None), f"{name}_without_{lacking}" if lacking else name)
        rows, columns = np.flatnonzero(people), np.flatnonzero(seen)
        mean = expected if people.all() else expected[rows]
        mean, part = (mean[:, columns], cov[columns][:, columns]) if lacking else (mean, cov)
        addend = None
        if discount and not lacking:  # Each complete person takes an equal part.
            taken, weight = discount.rows
            addend = pm.logp(pm.MvNormal.dist(0 * taken[0], cov), taken).sum() * -weight / len(rows)
        values = scores[np.ix_(rows, columns)]
        Observation(pm.MvNormal, {"mu": mean, "cov": part}, values, addend, "(m),(m,m)->(m)").add(
            free
        )


def log_likelihoods(
    scores: Array,
    predictors: Array,
    means: Array,
    covs: Array,
    discount: ScatterDiscount | None = None,
) -> list[Array]:
    """Return each person's log likelihood for each draw, in the order of `observe_scores`.

    `means` are draws of the coefficients, shape (draws, k, m), and `covs` has the shape (draws, m, m).
    Each array of the result has the shape (draws, people).
    This is several times as quick as evaluating the PyMC graph.
    """
    logs = []
    for seen, people in patterns_of(scores):
        factors = np.linalg.cholesky(covs[:, seen][..., seen])
        residuals = scores[people][:, seen] - predictors[people] @ means[..., seen]
        logs.append(_log_densities(residuals, factors))
        if discount and seen.all():
            taken, weight = discount.rows
            logs[-1] -= (
                _log_densities(taken, factors).sum(axis=1, keepdims=True) * weight / people.sum()
            )
    return logs


def _log_densities(residuals: Array, factors: Array) -> Array:
    """Return the log density of each row, under each of some covariances with these Cholesky factors."""
    whitened = residuals @ np.linalg.inv(factors).mT
    log_volume = log_determinant(factors) + factors.shape[-1] * LOG_TWO_PI / 2
    return np.einsum("ijk,ijk->ij", whitened, whitened) / -2 - log_volume[:, None]
