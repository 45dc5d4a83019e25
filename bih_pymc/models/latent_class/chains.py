"""Chains of a latent class model, which tune themselves."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses.expressions import Array
from bih_pymc.models.latent_class.kernels import run_chain
from bih_pymc.models.latent_class.likelihood import LatentClasses
from bih_pymc.probability.draws import effective_size

_BURN_IN, _PILOT = 1_000, 150
_BEHIND = 5.0
_ACCEPTANCE = 0.8
_MOST_STEPS, _MOST_THIN = 16, 10


class LinearConstraints(NamedTuple):
    """Ties between parameters, and the inequalities `rows @ state + constants > 0`."""

    leaders: NDArray[np.intp]
    """For each parameter the one that leads its tie, or -1 if it is fixed."""
    rows: Array
    constants: Array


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
        self._answers = np.ascontiguousarray(marks, dtype=float)
        free = LinearConstraints(np.arange(size), np.empty((0, size)), np.empty(0))
        self._constraints = constraints or free
        self._hmc = (np.empty(0), *np.empty((2, 0, size)), np.empty(0), np.empty((0, 0)))
        self._step_size, self._steps, self._thin = 0.2, 0, 2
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
        return self.model.work * self._thin * (1 + self._steps / 5)

    def run(self, chain: int, rng: np.random.Generator, draws: int) -> Array:
        """Continue a chain."""
        return self._continued(chain, rng, draws)[0]

    def _all(self, rng: np.random.Generator, draws: int) -> Array:
        return np.stack([self.run(chain, rng, draws) for chain in range(len(self._states))])

    def _continued(self, chain: int, rng: np.random.Generator, draws: int) -> tuple[Array, float]:
        model, (leaders, rows, constants) = self.model, self._constraints
        data = self._answers, model.counts.astype(float), model.classes, float(model.alpha)
        linear = leaders, np.ascontiguousarray(rows.T), constants
        tuning, out = (self._step_size, self._steps, self._thin), np.empty((draws, len(leaders)))
        accepted = run_chain(self._states[chain], *data, *linear, *self._hmc, *tuning, rng, out)
        return out, accepted / draws / self._thin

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
        model, (leaders, rows, constants) = self.model, self._constraints
        unit, rates, score = np.eye(len(leaders)), model.places[:, :-1], np.empty(0)
        if self._is_free and model.classes > 1:
            # An HMC move keeps the order that it starts in, so sorting before it is reversible.
            score = _separating_score(pilot[..., rates], rng)
            pilot = model.relabelled(pilot, (pilot[..., rates] @ score).argsort(axis=-1))
            rows, constants = np.diff(score @ unit[rates], axis=0), np.zeros(model.classes - 1)
        centred = (pilot - pilot.mean(axis=1, keepdims=True)).reshape(-1, len(leaders))
        values, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        kept = values > 1e-12 * values.max() + 1e-24
        moves = np.ascontiguousarray((axes[:, kept] * np.sqrt(values[kept])).T * (leaders >= 0))
        barriers = np.vstack([rows, unit, -unit[: rates.size]])
        heights = np.concatenate([constants, np.zeros(len(unit)), np.ones(rates.size)])
        self._hmc = score, moves, barriers, heights, moves @ barriers.T
        for k in range(8):
            self._steps = min(math.ceil(2.5 / self._step_size), _MOST_STEPS)
            acceptance = self._continued(k % len(self._states), rng, 12)[1]
            self._step_size = min(self._step_size * math.exp(acceptance - _ACCEPTANCE), 0.8)


def _separating_score(rates: Array, rng: np.random.Generator) -> Array:
    """Return weights of the items under which the classes' sums lie far apart."""
    options = np.vstack([np.ones(rates.shape[-1]), rng.normal(size=(30, rates.shape[-1]))])
    options /= np.linalg.norm(options, axis=1)[:, None]
    gaps = np.diff(np.sort(rates[:, ::10] @ options.T, axis=2), axis=2).min(axis=2)
    return options[gaps.mean(axis=(0, 1)).argmax()]
