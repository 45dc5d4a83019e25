"""Integrate out effects that are normal given the other parameters. Laplace's approximation is exact there."""

import math

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.effects.integrator import IntegrationRule
from bih_pymc.probability.effects.laplace import LaplaceApproximation
from bih_pymc.probability.resampling import Weighted

_NORMAL_WITHIN = 1e-3
"""The error in a log density that is put down to the differences behind a Hessian."""


class NormalRule(IntegrationRule):
    """A draw is weighted by the true density, so the rule has no bias even if that is not normal."""

    search_tolerance, weight_tolerance = math.inf, math.inf

    def log_integrals(self, laplace: LaplaceApproximation) -> Array:
        return laplace.conditional.evaluate(laplace.modes).log_density + laplace.log_volumes

    def weigh(self, laplace: LaplaceApproximation, rng: np.random.Generator) -> Weighted:
        return _at(laplace, rng.standard_normal(laplace.modes.shape))


def _at(laplace: LaplaceApproximation, z: Array) -> Weighted:
    """Return the effects that some standard normals stand for, with the true density over the normal's."""
    effects = laplace.modes + laplace.conditional.pattern.unwhitened(laplace.factors, z)
    log_density = laplace.conditional.evaluate(effects).log_density
    return Weighted(effects, log_density + np.vecdot(z, z) / 2 + laplace.log_volumes)


def is_normal(laplace: LaplaceApproximation) -> bool:
    """Return whether the approximation is exact at each point, out to three times as far as a draw."""
    z = np.random.default_rng(0).standard_normal(laplace.modes.shape)
    logs = [_at(laplace, multiple * z).log_weights for multiple in (0, 1, -3)]
    return bool((np.ptp(logs, axis=0) < _NORMAL_WITHIN).all())
