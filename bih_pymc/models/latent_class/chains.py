"""Chains of a latent class model, which tune themselves."""

import math
from functools import partial

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.models.latent_class.kernels import (
    LinearConstraints,
    Posterior,
    ReflectiveHMC,
    run_chain,
)
from bih_pymc.models.latent_class.likelihood import LatentClasses
from bih_pymc.probability.draws import effective_size

_BURN_IN, _PILOT = 1_000, 150
_BEHIND = 5.0
_ACCEPTANCE = 0.8
_MOST_STEPS, _MOST_THIN = 16, 10


class ClassChains:
    """Gibbs sweeps with reflective HMC between them. Only constraints give the labels a meaning."""

    def __init__(
        self,
        model: LatentClasses,
        states: Array,
        rng: np.random.Generator,
        constraints: LinearConstraints | None = None,
    ) -> None:
        """Burn the states in, and tune the moves, which then stay as they are."""
        size = model.places.size
        self.model, self._states, self._is_free = model, states, constraints is None
        marks = model.patterns.T[:, None] == np.array([[0], [1]])
        answers, counts = np.ascontiguousarray(marks, dtype=float), model.counts.astype(float)
        shapes, normalisers = model.rate_prior.shapes, model.rate_prior.log_normalisers
        alpha = float(model.alpha)
        self._posterior = Posterior(answers, counts, model.classes, alpha, shapes, normalisers)
        free = LinearConstraints(np.arange(size), np.empty((size, 0)), np.empty(0))
        self._constraints, vector, matrix = constraints or free, np.empty(0), np.empty((0, 0))
        self._hmc, self._thin = ReflectiveHMC(vector, matrix, vector, matrix, matrix, 0.2, 0), 2
        pilot = self._rescued(self._all(rng, _BURN_IN // 2)[:, _BURN_IN // 4 :], rng)
        self._thin = 1
        for _ in range(2):
            self._tune(pilot, rng)
            pilot = self._rescued(self._all(rng, _PILOT), rng)
        weights = np.sort(pilot[..., -model.classes :], axis=-1).T
        sizes = [effective_size(row[None]) for rank in weights for row in rank.T if np.ptp(row)]
        self._thin = int(np.clip(_PILOT / 6 / np.median(sizes or [_PILOT]), 1, _MOST_THIN))

    @property
    def work(self) -> float:
        """About how many nanoseconds a draw takes."""
        return self.model.work * self._thin * (1 + self._hmc.steps / 5)

    def run(self, chain: int, rng: np.random.Generator, draws: int) -> Array:
        """Continue a chain."""
        return self._continued(chain, rng, draws)[0]

    def _all(self, rng: np.random.Generator, draws: int) -> Array:
        return np.stack([self.run(chain, rng, draws) for chain in range(len(self._states))])

    def _continued(self, chain: int, rng: np.random.Generator, draws: int) -> tuple[Array, float]:
        state, out = self._states[chain], np.empty((draws, self.model.places.size))
        hmc, thin = self._hmc, self._thin
        accepted = run_chain(state, self._posterior, self._constraints, hmc, thin, rng, out)
        return out, accepted / draws / thin

    def _rescued(self, pilot: Array, rng: np.random.Generator) -> Array:
        """Let a chain that is stuck in a mode of no weight join the best one."""
        heights = np.stack([self.model.log_likelihood(chain[::3]) for chain in pilot])
        best = heights.mean(axis=1).argmax()
        behind = heights.mean(axis=1) < heights[best].mean() - _BEHIND - heights[best].std()
        for k in np.flatnonzero(behind):
            self._states[k], pilot[k] = rng.choice(pilot[best]), pilot[best]
        return pilot

    def _tune(self, pilot: Array, rng: np.random.Generator) -> None:
        """Shape the HMC move as the pilot's draws, and find a step that is mostly accepted."""
        model, (leaders, columns, constants) = self.model, self._constraints
        unit, rates, score = np.eye(len(leaders)), model.places[:, :-1], np.empty(0)
        if self._is_free and model.classes > 1:
            # An HMC move keeps the order that it starts in, so sorting before it is reversible.
            score = separating_score(pilot[..., rates], rng)
            pilot = model.relabelled(pilot, (pilot[..., rates] @ score).argsort(axis=-1))
            columns, constants = np.diff(score @ unit[rates], axis=0).T, np.zeros(model.classes - 1)
        centred = (pilot - pilot.mean(axis=1, keepdims=True)).reshape(-1, len(leaders))
        values, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        kept = values > 1e-12 * values.max() + 1e-24
        moves = np.ascontiguousarray((axes[:, kept] * np.sqrt(values[kept])).T * (leaders >= 0))
        barriers = np.ascontiguousarray(np.vstack([columns.T, unit, -unit[: rates.size]]))
        heights = np.concatenate([constants, np.zeros(len(unit)), np.ones(rates.size)])
        effects, step_size = moves @ barriers.T, self._hmc.step_size
        hmc = partial(ReflectiveHMC, score, barriers, heights, moves, effects)
        for k in range(8):
            steps = min(math.ceil(2.5 / step_size), _MOST_STEPS)
            self._hmc = hmc(step_size, steps)
            acceptance = self._continued(k % len(self._states), rng, 12)[1]
            step_size = min(step_size * math.exp(acceptance - _ACCEPTANCE), 0.8)
        self._hmc = hmc(step_size, steps)


def separating_score(rates: Array, rng: np.random.Generator) -> Array:
    """Return weights of the items under which the classes' sums lie far apart."""
    options = np.vstack([np.ones(rates.shape[-1]), rng.normal(size=(30, rates.shape[-1]))])
    options /= np.linalg.norm(options, axis=1)[:, None]
    gaps = np.diff(np.sort(rates[:, ::10] @ options.T, axis=2), axis=2).min(axis=2)
    return options[gaps.mean(axis=(0, 1)).argmax()]
