"""The marginal likelihood, by raising the likelihood's power from zero to one in stages."""

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.smc.sampler import SMCSampler
from bih_pymc.probability.target import Target


class _Powers:
    work = 10.0

    def log_factor(self, values: Array, place: Array) -> tuple[Array, Array]:
        logs = np.where(np.isfinite(values[:, 0]), values[:, 0], -np.inf)
        slope = np.full(values.shape, place[0])
        return place[0] * logs if place[0] else np.zeros(len(values)), slope

    def room(self, values: Array, place: Array) -> Array:
        return np.array([1 - place[0], 0, 0]) * (place[0] < 1 - 1e-12)

    def log_finish(self, values: Array, place: Array) -> Array:
        return np.zeros(len(values))


def tempered(prior: Target, effort: Effort) -> Estimate:
    """Return the marginal likelihood, given a prior whose one value is the log likelihood."""
    # A mass that is out of reach still has a bound, but here giving up leaves nothing.
    staging = SMCSampler(prior, _Powers(), effort.rng, patience=20)
    if not staging.arrived:
        raise ModelError(
            "The likelihood is too costly, or too far from the prior, for sequential Monte Carlo "
            "to reach it within about ten minutes."
        )
    return staging.estimate(effort).estimate
