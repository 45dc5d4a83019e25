"""The marginal likelihood, by SMC that raises the likelihood's power from zero to one."""

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array
from bih_pymc.probability.density import Density
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.smc.sampler import Schedule, SMCSampler


class _Powers:
    """The `TemperingPath` whose factor is a power of the likelihood."""

    work = 10.0

    def log_factor(self, values: Array, schedule: Schedule) -> tuple[Array, Array]:
        logs = np.where(np.isfinite(values[:, 0]), values[:, 0], -np.inf)
        power = schedule.progress
        return power * logs if power else np.zeros(len(values)), np.full(values.shape, power)

    def next_increment(self, values: Array, schedule: Schedule) -> Schedule:
        return Schedule(1 - schedule.progress if schedule.progress < 1 - 1e-12 else 0.0)

    def log_finish(self, values: Array, schedule: Schedule) -> Array:
        return np.zeros(len(values))


def tempered_evidence(prior: Density, effort: Effort) -> Estimate:
    """Return the marginal likelihood, given a prior whose one value is the log likelihood."""
    # A mass that is out of reach still has a bound, but here giving up leaves nothing.
    sampler = SMCSampler.from_pilot(prior, _Powers(), effort.rng, patience=20)
    if not sampler.arrived:
        raise ModelError(
            "The likelihood is too costly, or too far from the prior, for sequential Monte Carlo "
            "to reach it within about ten minutes."
        )
    return sampler.estimate(effort).estimate
