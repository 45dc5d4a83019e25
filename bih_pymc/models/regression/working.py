"""The rows of any likelihood at a fit, as the checks of assumptions need them."""

import math
from collections.abc import Sequence

import numpy as np

from bih_pymc.assumptions.working import WorkingRegression
from bih_pymc.data.design import Block
from bih_pymc.hypotheses import Array
from bih_pymc.models.regression.likelihood import Likelihood
from bih_pymc.models.regression.likelihoods import Gaussian


def working_regression(
    blocks: Sequence[Block],
    likelihood: Likelihood,
    multipliers: Array | None,
    estimates: Array,
    eta: Array,
    aux_params: Array,
) -> WorkingRegression:
    """Return the working regression of rows whose log densities have some `multipliers`."""
    with np.errstate(over="ignore"):
        (scores,), (curvatures,) = likelihood.score_and_curvature(eta[None], aux_params[None])
    counts, weights = np.ones(len(eta)) if multipliers is None else multipliers, likelihood.weights
    if curvatures.min() < 0:
        # A row far out can have a negative curvature. It gets nearly none, and the others share its loss.
        positive = curvatures.clip(1e-3 * curvatures.max())
        curvatures = positive * max(counts @ curvatures / (counts @ positive), 0.5)
    if weights is not None:
        scores, curvatures, counts = (
            scores * weights,
            curvatures * weights,
            (counts / weights).round(),
        )
    pearson = likelihood.pearson(eta, aux_params)
    if pearson and not np.isfinite(pearson.kurtoses).any():
        pearson = None
    is_continuous = isinstance(likelihood, Gaussian)
    df = max(counts.sum() - len(estimates), 1) if is_continuous else math.inf
    return WorkingRegression(
        blocks,
        estimates,
        scores,
        curvatures,
        counts,
        weights,
        is_continuous,
        pearson,
        df,
        known_residuals=likelihood.residuals_to_test(eta, aux_params),
    )
