"""The maximum of a generalised model's likelihood, which the GORICA needs."""

from collections.abc import Sequence

import numpy as np

from bih_pymc.assumptions.adjustment import Adjustment
from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.density import PriorDensity
from bih_pymc.models.generalized.posterior import GlmPosterior, PosteriorDensity
from bih_pymc.probability.cones.estimates import (
    LikelihoodSurface,
    PointEstimate,
    require_normal_shape,
)

_KEPT = 1e-7
"""The share of the pilot fit's log prior that stays, so that a separated coefficient is finite."""


class _Unpenalised(GlmPosterior):
    """The likelihood, in the coordinates of the pilot fit."""

    def log_density(self, points: Array) -> Array:
        return super().log_density(points) - (1 - _KEPT) * PriorDensity.log_density(self, points)

    def gradient(self, points: Array) -> Array:
        # The other coordinates' part comes from differences of `log_density`, and has no prior.
        prior = -points * (np.arange(points.shape[1]) < self.n_coefficients)
        return super().gradient(points) - (1 - _KEPT) * prior @ self.chol


def point_estimate(
    pilot: PosteriorDensity, named: Sequence[int], adjustment: Adjustment | None
) -> PointEstimate:
    """Return the maximum likelihood estimates or, with random effects, those of the `pilot` fit.

    Hypotheses name the coefficients at the positions `named`.
    """
    spec, size, prior = pilot.spec, pilot.n_coefficients, pilot.prior
    estimable = sorted(set(range(size)) - spec.parameters.empty)
    widening = adjustment.widening if adjustment else np.eye(size)
    if spec.random_effects:
        clusters = min(each.shape[0] for each in spec.random_effects)
        cov_factor = widening @ prior.cov_factor @ pilot.chol[:size]
        return PointEstimate(
            estimable, pilot.mode_and_axes[0, estimable], cov_factor[estimable], clusters
        )
    density = _Unpenalised(pilot.rows, prior)
    density.mode, density.chol = pilot.mode, pilot.chol
    estimates = density.find_mode(1e-4).mode_and_axes[0, :size]
    cov_factor = widening @ prior.cov_factor @ density.chol[:size, :size]

    def log_value(coefficients: Array, others: Array) -> float:
        moves = np.zeros(size)
        moves[estimable] = coefficients - estimates[estimable]
        # The nuisance parameters follow the coefficients, as they would under a normal likelihood.
        steps = np.append(np.linalg.solve(cov_factor, moves), others)
        return float(density.log_density((density.mode + density.chol @ steps)[None])[0])

    others = len(density.mode) - size
    likelihood = LikelihoodSurface(log_value, others, max(others, 1))
    found = PointEstimate(
        estimable, estimates[estimable], cov_factor[estimable], spec.likelihood.cases, likelihood
    )
    names = {k: spec.parameters.names[k] for k in named if k < size}
    require_normal_shape(found, names, "evaluate() needs no estimate, and works here.")
    return found
