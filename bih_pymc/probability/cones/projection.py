"""The maximum of a likelihood under linear constraints.

1. Project the estimates on the constraints, in the metric of their covariance.
2. That is the maximum of a normal or an elliptical likelihood. For any other it starts SciPy's SLSQP.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import LinearConstraint, minimize

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array
from bih_pymc.hypotheses.polyhedra import least_distance
from bih_pymc.probability.cones.estimates import LikelihoodSurface, PointEstimate


class Slacks(NamedTuple):
    """Linear functions `matrix @ z + values` of a step z from the estimates, in standard errors."""

    matrix: Array
    values: Array

    def taking(self, rows: slice) -> "Slacks":
        return Slacks(self.matrix[rows], self.values[rows])


def nearest_step(equalities: Slacks, inequalities: Slacks) -> Array:
    """Return the shortest step that meets some constraints."""
    matrix = np.vstack([equalities.matrix, -equalities.matrix, inequalities.matrix])
    values = np.concatenate([equalities.values, -equalities.values, inequalities.values])
    if (values >= 0).all():
        return np.zeros(matrix.shape[1])
    step = least_distance(matrix, -values)
    if not (matrix @ step + values > 1e-6 * min(values.min(), -1)).all():
        raise ModelError("No value that the estimates can take satisfies the hypothesis.")
    return step


def maximised(
    point: PointEstimate,
    likelihood: LikelihoodSurface | None,
    equalities: Slacks,
    inequalities: Slacks,
) -> tuple[Array, float]:
    """Return the best step under some constraints and its log likelihood, by default the normal one."""
    step = nearest_step(equalities, inequalities)
    if likelihood is None:
        log_volume = np.log(np.abs(np.diagonal(np.linalg.qr(point.cov_factor, mode="r")))).sum()
        return step, float(-(len(step) * np.log(2 * np.pi) + step @ step) / 2 - log_volume)
    size = len(step)

    def loss(x: Array) -> float:
        with np.errstate(all="ignore"):
            value = -likelihood.log_value(point.estimates + point.cov_factor @ x[:size], x[size:])
        return value if np.isfinite(value) else 1e30

    start = np.append(step, np.zeros(likelihood.others))
    if likelihood.is_elliptical or not step.any():
        return step, -loss(start)
    constraints = [
        LinearConstraint(np.pad(rows.matrix, ((0, 0), (0, likelihood.others))), -rows.values, upper)
        for rows, upper in ((equalities, -equalities.values), (inequalities, np.inf))
        if len(rows.values)
    ]
    options = {"ftol": 1e-8, "maxiter": 500}
    found = minimize(
        loss, start, method="SLSQP", jac="3-point", constraints=constraints, options=options
    )
    if not found.success or found.fun >= 1e30:
        raise ModelError(
            "The restricted maximum of the likelihood was not found. Try kind='gorica'."
        )
    return found.x[:size], -float(found.fun)
