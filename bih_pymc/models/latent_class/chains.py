"""Chains of a latent class model, which tune themselves before they give draws.

1. Burn in with Gibbs sweeps alone. A chain that is stuck far below the best one joins it.
2. Twice, take the covariance of a pilot run as the metric of the Hamiltonian move, and adapt its step size.
3. Thin by the effective sample size of the classes' weights.

The iteration itself is in `kernels.py`.
"""

import math
from functools import partial

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.models.latent_class import kernels
from bih_pymc.models.latent_class.likelihood import LatentClasses
from bih_pymc.probability.draws import effective_size

_BURN_IN, _PILOT = 500, 150
"""Draws in each chain. A pilot need only give a rough covariance, since any metric leaves the move valid."""
_BEHIND = 5.0
"""A chain whose mean log likelihood is lower than the best by this, plus one SD, has under 1% of its weight."""
_ACCEPTANCE = 0.8
"""The target for the share of accepted moves, as in PyMC's NUTS."""
_MOST_STEPS, _MOST_THIN = 16, 10
"""Limits on the leapfrog steps and on the thinning, which bound the cost of a draw where mixing is poor."""


class ClassChains:
    """Gibbs sweeps with reflective HMC between them. Only constraints give the labels a meaning."""

    def __init__(
        self,
        model: LatentClasses,
        states: Array,
        rng: np.random.Generator,
        constraints: kernels.GibbsConstraints | None = None,
    ) -> None:
        """Burn in and tune, from `states` of shape (chains, parameters). The moves then stay fixed."""
        size = model.places.size
        self.model, self._states, self._is_free = model, states, constraints is None
        data = model.answers, model.counts.astype(float), model.classes
        prior = float(model.alpha), model.rate_prior.shapes, model.rate_prior.log_normalisers
        self._posterior = kernels.Posterior(*data, *prior)
        free = kernels.GibbsConstraints(np.arange(size), np.empty((size, 0)), np.empty(0))
        self._constraints, vector, matrix = constraints or free, np.empty(0), np.empty((0, 0))
        self._hmc = kernels.ReflectiveHMC(vector, matrix, vector, matrix, matrix, 0.2, steps=0)
        self._thin = 2
        pilot = self._rescued(self._all(rng, _BURN_IN)[:, _BURN_IN // 2 :], rng)
        self._thin = 1
        for _ in range(2):
            self._tune(pilot, rng)
            pilot = self._rescued(self._all(rng, _PILOT), rng)
        weights = np.sort(pilot[..., -model.classes :], axis=-1).T
        sizes = [effective_size(row[None]) for rank in weights for row in rank.T if np.ptp(row)]
        # The aim is one effective draw in six.
        self._thin = int(np.clip(_PILOT / 6 / np.median(sizes or [_PILOT]), 1, _MOST_THIN))

    @property
    def work(self) -> float:
        """The cost of a draw, in the units of `Density.work`."""
        return self.model.work * self._thin * (1 + self._hmc.steps / 5)

    def run(self, chain: int, rng: np.random.Generator, draws: int) -> Array:
        """Continue one chain, and return its draws as rows of parameters."""
        return self._continued(chain, rng, draws)[0]

    def _all(self, rng: np.random.Generator, draws: int) -> Array:
        return np.stack([self.run(chain, rng, draws) for chain in range(len(self._states))])

    def _continued(self, chain: int, rng: np.random.Generator, draws: int) -> tuple[Array, float]:
        """Return more draws of a chain, and the share of its Hamiltonian moves that were accepted."""
        state, out = self._states[chain], np.empty((draws, self.model.places.size))
        settings = self._posterior, self._constraints, self._hmc, self._thin
        return out, kernels.run_chain(state, *settings, rng, out) / draws / self._thin

    def _rescued(self, pilot: Array, rng: np.random.Generator) -> Array:
        """Let a chain that is stuck in a mode of no weight join the best one."""
        logs = np.stack([self.model.at(chain[::3]).log_likelihood for chain in pilot])
        best = logs.mean(axis=1).argmax()
        behind = logs.mean(axis=1) < logs[best].mean() - _BEHIND - logs[best].std()
        for k in np.flatnonzero(behind):
            self._states[k], pilot[k] = rng.choice(pilot[best]), pilot[best]
        return pilot

    def _tune(self, pilot: Array, rng: np.random.Generator) -> None:
        """Fit the Hamiltonian move to the covariance of some draws, and adapt its step size."""
        model, (leaders, columns, constants) = self.model, self._constraints
        unit, rates, score = np.eye(len(leaders)), model.places[:, :-1], np.empty(0)
        if self._is_free and model.classes > 1:
            # An HMC move keeps the order that it starts in, so sorting before it is reversible.
            score = separating_score(pilot[..., rates], rng)
            pilot = model.sorted_by(pilot, score)
            columns, constants = np.diff(score @ unit[rates], axis=0).T, np.zeros(model.classes - 1)
        centred = (pilot - pilot.mean(axis=1, keepdims=True)).reshape(-1, len(leaders))
        values, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        kept = values > 1e-12 * values.max() + 1e-24
        moves = np.ascontiguousarray((axes[:, kept] * np.sqrt(values[kept])).T * (leaders >= 0))
        # The support's own bounds are constraints too: all parameters above 0, and the rates below 1.
        columns = np.ascontiguousarray(np.hstack([columns, unit, -unit[:, : rates.size]]))
        constants = np.concatenate([constants, np.zeros(len(unit)), np.ones(rates.size)])
        hmc = partial(kernels.ReflectiveHMC, score, columns, constants, moves, moves @ columns)
        step_size = self._hmc.step_size
        for k in range(8):
            steps = min(math.ceil(2.5 / step_size), _MOST_STEPS)
            self._hmc = hmc(step_size, steps)
            acceptance = self._continued(k % len(self._states), rng, 12)[1]
            step_size = min(step_size * math.exp(acceptance - _ACCEPTANCE), 0.8)
        self._hmc = hmc(step_size, steps)


def separating_score(rates: Array, rng: np.random.Generator) -> Array:
    """Return weights of the items under which the classes' weighted sums of rates lie far apart.

    `rates` has shape (chains, draws, classes, items). The best of some random directions is taken.
    """
    options = np.vstack([np.ones(rates.shape[-1]), rng.normal(size=(30, rates.shape[-1]))])
    options /= np.linalg.norm(options, axis=1)[:, None]
    gaps = np.diff(np.sort(rates[:, ::10] @ options.T, axis=2), axis=2).min(axis=2)
    return options[gaps.mean(axis=(0, 1)).argmax()]
