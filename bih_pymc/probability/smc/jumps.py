"""Independence proposals (Tierney, 1994), which cross between modes that local moves keep apart."""

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array
from bih_pymc.probability.hamiltonian import LogDensityFunction, State, metropolis

_BINS = 128
"""Enough for a mode with a few percent of the draws to have bins of its own."""


class Jumps:
    """Redraws one of some coordinates from a histogram whose bins hold equally many given draws."""

    def __init__(self, columns: NDArray[np.intp], draws: Array) -> None:
        """`draws` (n, len(columns)) are of those coordinates, as under their prior."""
        self._columns = columns
        self._edges = np.quantile(draws, np.linspace(0, 1, _BINS + 1), axis=0).T
        self.rounds = min(len(columns), 8)
        """The proposals before each local move: one a coordinate, but no more than that move costs."""

    def move(self, state: State, density: LogDensityFunction, rng: np.random.Generator) -> State:
        """Make the rounds of proposals, and accept or reject each."""
        for _ in range(self.rounds):
            points, log_ratio = self._propose(state.points, rng)
            new = State(points, *density(points))
            state = metropolis(state, new, new.log_density - state.log_density + log_ratio, rng)
        return state

    def _propose(self, points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return new points, and the log density of proposing the old ones over that of the new."""
        rows, chosen = np.arange(len(points)), rng.integers(len(self._columns), size=len(points))
        edges, columns = self._edges[chosen], self._columns[chosen]
        old = (edges <= points[rows, columns][:, None]).sum(axis=1) - 1
        new, widths = rng.integers(_BINS, size=len(points)), np.diff(edges, axis=1)
        there = points.copy()
        there[rows, columns] = edges[rows, new] + rng.random(len(points)) * widths[rows, new]
        log_ratio = np.log(widths[rows, new] / widths[rows, old.clip(0, _BINS - 1)])
        return there, np.where((old >= 0) & (old < _BINS), log_ratio, -np.inf)
