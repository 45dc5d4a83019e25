"""People's scores as PyMC observes them: one multivariate normal for each pattern of missing scores."""

from collections.abc import Iterator, Sequence

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from bih_pymc.data.columns import Mask
from bih_pymc.hypotheses import Array
from bih_pymc.models.naming import free_name
from bih_pymc.probability.normal.batches import LOG_TWO_PI, log_determinant


def _patterns(scores: Array) -> Iterator[tuple[Mask, Mask]]:
    """Yield the columns and the people of each pattern of missing scores, from the fullest down."""
    patterns, kinds = np.unique(np.isnan(scores), axis=0, return_inverse=True)
    return ((~each, kinds == k) for k, each in enumerate(patterns))


def observe_scores(
    name: str, scores: Array, labels: Sequence[str], expected: TensorVariable, cov: TensorVariable
) -> None:
    """Add scores of shape (n, m), with NaN where one is missing, to the open PyMC model."""
    for seen, people in _patterns(scores):
        lacking = "_".join(np.array(labels)[~seen])
        free = free_name(pm.modelcontext(None), f"{name}_without_{lacking}" if lacking else name)
        rows, columns = np.flatnonzero(people), np.flatnonzero(seen)
        mean = expected if people.all() else expected[rows]
        mean, part = (mean[:, columns], cov[columns][:, columns]) if lacking else (mean, cov)
        pm.MvNormal(free, mean, part, observed=scores[np.ix_(rows, columns)])


def log_likelihoods(scores: Array, predictors: Array, means: Array, covs: Array) -> list[Array]:
    """Return each person's log likelihood for each draw, in the order of `observe_scores`.

    `means` are draws of the coefficients, shape (draws, k, m), and `covs` has the shape (draws, m, m).
    Each array of the result has the shape (draws, people).
    This is several times as quick as evaluating the PyMC graph.
    """
    logs = []
    for seen, people in _patterns(scores):
        factors = np.linalg.cholesky(covs[:, seen][..., seen])
        residuals = scores[people][:, seen] - predictors[people] @ means[..., seen]
        whitened = residuals @ np.linalg.inv(factors).mT
        log_volume = log_determinant(factors) + seen.sum() * LOG_TWO_PI / 2
        logs.append(np.einsum("ijk,ijk->ij", whitened, whitened) / -2 - log_volume[:, None])
    return logs
