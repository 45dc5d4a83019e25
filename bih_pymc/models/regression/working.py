"""The rows of any likelihood at a fit, as the checks of assumptions need them."""

import math
from collections.abc import Sequence

import numpy as np

from bih_pymc.assumptions.working import Pearson, WorkingRegression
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
    if weights is not None:
        scores, curvatures, counts = (
            scores * weights,
            curvatures * weights,
            (counts / weights).round(),
        )
    pearson = None
    if (moments := likelihood.moments(eta, aux_params)) and np.isfinite(moments.kurtoses).any():
        pearson = Pearson(
            (likelihood.y - moments.means) / np.sqrt(moments.variances), moments.kurtoses
        )
    is_continuous = isinstance(likelihood, Gaussian)
    df = max(counts.sum() - len(estimates), 1) if is_continuous else math.inf
    return WorkingRegression(
        blocks, estimates, scores, curvatures, counts, weights, is_continuous, pearson, df
    )
