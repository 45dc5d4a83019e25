"""The mean and the covariance of a posterior, where a model has no other point estimate."""

import math
from collections.abc import Sequence

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Hypothesis, Parameters, Values
from bih_pymc.hypotheses.links import in_logarithms
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.draws import effective_size

_MOST_SKEW = 1.0
"""The usual rule of thumb for a distribution that is too skewed to be taken as normal."""


def posterior_moments(
    values: Values, hypotheses: Sequence[Hypothesis], parameters: Parameters
) -> PointEstimate:
    """Take some draws as normal: variances and rates as logarithms, if the constraints stay linear so."""
    positions, rows = named_positions(hypotheses), [x for h in hypotheses for x in h.constraints]
    logged = {k for k in positions if parameters.bounds.get(k) == (0, math.inf)}
    while plain := [
        row
        for row in rows
        if row.parameters & logged and not (row.parameters <= logged and in_logarithms(row))
    ]:
        logged -= {k for row in plain for k in row.parameters}
    draws = np.column_stack([np.log(values[k]) if k in logged else values[k] for k in positions])
    centred = draws - draws.mean(axis=0)
    skews = np.abs((centred**3).mean(axis=0)) / (centred.std(axis=0) ** 3).clip(1e-300)
    if skews.max() > _MOST_SKEW:
        raise ModelError(
            f"The posterior of {parameters.names[positions[skews.argmax()]]} is too skewed for an "
            "estimate and a standard error to describe it. evaluate() needs neither."
        )
    count = min(effective_size(column[None]) for column in draws.T)
    cov_factor = np.linalg.qr(centred, mode="r").T / (len(draws) - 1) ** 0.5
    return PointEstimate(
        positions, draws.mean(axis=0), cov_factor, None, None, count, cov_factor, frozenset(logged)
    )
