"""Draws under a hypothesis, where the variances differ by group or bear on the coefficients."""

import numpy as np

from bih_pymc.constrained.hierarchies import hierarchy_draws
from bih_pymc.constrained.mixtures import tied
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.standardized import without_divisors
from bih_pymc.probability.variances import OverVariances, Variances


def variance_draws(model: Variances, hypothesis: Hypothesis, sampler: Sampler) -> Array | None:
    """Return the coefficients and then the variances, by chain and draw; None if no way serves."""
    if found := hierarchy_draws(model, hypothesis, sampler):
        return np.dstack([found["coefficients"], found["sigma2"]])
    size = sampler.chains * sampler.draws
    values = OverVariances(model).constrained_draws(hypothesis, sampler.rng, size)
    if values is None:
        return None
    ties = without_divisors(hypothesis, set(range(len(model.prior.origin), values.shape[1])))
    return tied(values, ties).reshape(sampler.chains, sampler.draws, -1)
