"""Effects that are nearly normal given a model's other parameters, whether they are centred or not.

Laplace's approximation (Tierney & Kadane, 1986) guides the search for modes. Annealed importance
sampling (Neal, 2001) from that normal to the effects' true distribution then removes its bias.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array
from bih_pymc.probability.hamiltonian import Density
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling.annealing import annealed, weight_variance
from bih_pymc.probability.sampling.grids import Effects, has_second_mode
from bih_pymc.probability.sampling.integrand import UnsuitedError

_CHUNK = 2**21
_MOST_HESSIANS, _MOST_CHORDS = 12, 6
_FINE, _COARSE = 1e-6, 2e-2
"""The squared distance from the mode, in SDs, at which a search for it ends."""
_REMEMBERED = 256
_SKEWED_SHARE = 0.02
"""The skewness of a colour with a smaller share of the effects is not worth two gradients."""
_BEND = 10.0
"""Beyond so many SDs, the map that gives a normal its skewness and kurtosis is straight."""
_PROBE = 0.6
"""The step of the differences that give those, in SDs."""
_LEAST_STRETCH = 0.1

type _Map = Callable[[Array], tuple[Array, Array, Array]]


@dataclass
class _Normals:
    """For each value of the other parameters, the effects' mode and the factor of their precision."""

    outer: Array
    modes: Array
    factors: Array
    heights: Array
    gradients: Array

    def __getitem__(self, rows: NDArray[np.intp] | slice) -> "_Normals":
        return _Normals(*(np.ascontiguousarray(array[rows]) for array in vars(self).values()))


class Laplace:
    """The effects as a normal around their mode. `chol` whitens the other parameters."""

    def __init__(self, effects: Effects, centre: Array, chol: Array, may_have_modes: bool) -> None:
        self._effects, self._chol, self._may_have_modes = effects, chol, may_have_modes
        self._at, self._pattern = effects.at, effects.pattern
        self._members = effects.pattern.members
        self.batch = max(_CHUNK // (self._pattern.entries + self._members.size), 1)
        """How many values of the other parameters to take at once."""
        outer, inner = centre[None], effects.centre[None].copy()
        self._known = _Normals(outer, inner, np.empty((1, 0)), *self._at(outer, inner))
        self._known.factors = self._factors(self._known, effects.spreads[None])
        self._known = self._fitted(outer, _FINE)
        if not np.isfinite(self._known.heights).all():
            raise UnsuitedError

    def _changes(self, normals: _Normals, steps: Array, members: NDArray[np.bool_]) -> Array:
        """Return how each gradient changes when each of some sets of effects takes its steps."""
        moved = normals.modes[:, None] + steps[:, None] * members
        _, gradients = self._at(normals.outer.repeat(len(members), axis=0), np.concatenate(moved))
        return gradients.reshape(moved.shape) - normals.gradients[:, None]

    def _factors(self, normals: _Normals, spreads: Array) -> Array:
        steps = 1e-3 * spreads
        return self._pattern.factors(self._changes(normals, steps, self._members), steps)

    def _fitted(self, outer: Array, tolerance: float) -> _Normals:
        """Find the effects' modes by Newton's method, from the nearest ones that are known."""
        gaps = np.linalg.solve(self._chol, np.vstack([outer, self._known.outer]).T).T
        new, old = gaps[: len(outer)], gaps[len(outer) :]
        normals = self._known[np.nan_to_num((old**2).sum(axis=1) - 2 * new @ old.T).argmin(axis=1)]
        normals.outer = outer
        normals.heights, normals.gradients = self._at(outer, normals.modes)
        waiting = np.flatnonzero(np.isfinite(normals.heights))
        for _ in range(_MOST_HESSIANS):
            if not len(waiting):
                break
            self._climb(normals, waiting, tolerance)
            spreads = 1 / self._pattern.diagonal(normals.factors)[waiting]
            normals.factors[waiting] = factors = self._factors(normals[waiting], spreads)
            slopes = self._pattern.whitened(factors, normals.gradients[waiting])
            waiting = waiting[(slopes**2).sum(axis=1) > 4 * tolerance]
        normals.heights[~np.isfinite(normals.factors).all(axis=1)] = -np.inf
        self._remember(normals[np.setdiff1d(np.flatnonzero(np.isfinite(normals.heights)), waiting)])
        return normals

    def _remember(self, normals: _Normals) -> None:
        most = max(min(_REMEMBERED, self.batch), 8)
        pairs = zip(vars(self._known).values(), vars(normals[: most // 4]).values(), strict=True)
        # The first, at the centre of the draws, stays.
        self._known = _Normals(*(np.concatenate([a[:1], b, a[1:]])[:most] for a, b in pairs))

    def _climb(self, normals: _Normals, rows: NDArray[np.intp], tolerance: float) -> None:
        """Take gradient steps, with the factors that there are as preconditioners."""
        pattern, factors = self._pattern, normals.factors[rows]
        slopes = pattern.whitened(factors, normals.gradients[rows])
        lengths = np.ones(len(rows))
        for _ in range(_MOST_CHORDS):
            kept = (slopes**2).sum(axis=1) > tolerance
            if not kept.all():
                rows, factors = rows[kept], factors[kept]
                slopes, lengths = slopes[kept], lengths[kept]
            if not len(rows):
                return
            tried = normals.modes[rows] + pattern.coloured(factors, lengths[:, None] * slopes)
            heights, gradients = self._at(normals.outer[rows], tried)
            gains = heights > normals.heights[rows] - 1e-9
            moved = rows[gains]
            normals.modes[moved], normals.heights[moved] = tried[gains], heights[gains]
            normals.gradients[moved] = gradients[gains]
            later = pattern.whitened(factors, gradients)
            # Barzilai and Borwein's (1988) length makes up for factors of another point.
            fall = (slopes * (slopes - later)).sum(axis=1)
            best = np.nan_to_num(lengths * (slopes**2).sum(axis=1) / fall)
            lengths = np.where(gains, best.clip(lengths / 4, 4 * lengths), lengths / 4)
            slopes = np.where(gains[:, None], later, slopes)

    def _laplace(self, normals: _Normals) -> Array:
        log_volume = np.log(math.sqrt(2 * math.pi) / self._pattern.diagonal(normals.factors)).sum(1)
        return np.where(np.isfinite(normals.heights), normals.heights + log_volume, -np.inf)

    def log_density(self, outer: Array) -> Array:
        """Return Laplace's approximation to the density of the other parameters."""
        return self._laplace(self._fitted(outer, _FINE))

    def weigh(self, outer: Array, rng: np.random.Generator) -> Weighted:
        """Draw effects, weighted by an unbiased estimate of the other parameters' density."""
        normals = self._fitted(outer, _COARSE)
        # Other draws than those that count choose the stages, so that the weights stay unbiased.
        few = normals[:: math.ceil(len(outer) / 12)]
        checked = few[np.argsort(-few.heights)[:3]]
        if self._may_have_modes and has_second_mode(self._effects, checked.outer, checked.modes):
            raise UnsuitedError
        variance = weight_variance(self._ratio(few, self._skewed(few)), few.modes.shape, rng)
        effects, overhead = self._skewed(normals), len(self._members) + _MOST_CHORDS
        log_ratio = self._ratio(normals, effects)
        z, log_weights = annealed(log_ratio, normals.modes.shape, variance, overhead, rng)
        log_weights += self._laplace(normals)
        return Weighted(effects(z)[0], np.nan_to_num(log_weights, nan=-np.inf, neginf=-np.inf))

    def _ratio(self, normals: _Normals, effects: _Map) -> Density:
        """Return the log of the true density of z over the standard normal, and its gradient."""

        def log_ratio(z: Array) -> tuple[Array, Array]:
            inner, stretches, bends = effects(z)
            heights, gradients = self._at(normals.outer, inner)
            slopes = self._pattern.whitened(normals.factors, gradients) * stretches + bends + z
            return heights - normals.heights + (np.log(stretches) + z**2 / 2).sum(axis=1), slopes

        return log_ratio

    def _skewed(self, normals: _Normals) -> _Map:
        """Return a map from standard normals to effects, by a Cornish-Fisher expansion.

        The map also returns the derivative of its first, elementwise part, and that of the
        logarithm of this derivative.
        """
        pattern, factors = self._pattern, normals.factors
        spreads = 1 / pattern.diagonal(factors)
        members = self._members[self._members.mean(axis=1) > _SKEWED_SHARE]
        below, above = np.zeros((2, len(spreads), *members.shape))
        if len(members):
            below = np.nan_to_num(self._changes(normals, -_PROBE * spreads, members) / _PROBE)
            above = np.nan_to_num(self._changes(normals, _PROBE * spreads, members) / _PROBE)
        # The third and the fourth derivative of the log density, in SDs.
        curvatures = pattern.precisions(factors) * spreads
        third = ((above + below) * members).sum(axis=1) * spreads / _PROBE
        fourth = (((above - below) / 2 + curvatures[:, None]) * members).sum(axis=1)
        third, fourth = third.clip(-1, 1), (6 * fourth * spreads / _PROBE**2).clip(-1, 1)
        drift = normals.gradients + (above + below).sum(axis=1) / (2 * _PROBE)
        shifts, squares = pattern.whitened(factors, drift).clip(-1, 1), third / 3
        cubes = 5 * third**2 / 24 + fourth / 8
        scales = 1 + cubes + third**2 / 18
        # The map must rise everywhere.
        room = scales - _LEAST_STRETCH
        worst = np.minimum(2 * room / np.maximum(np.abs(squares), 1e-9), _BEND)
        cubes = np.maximum(cubes, (np.abs(squares) * worst - room) / worst**2)

        def effects(z: Array) -> tuple[Array, Array, Array]:
            radius = np.sqrt(1 + (z / _BEND) ** 2)
            bent = shifts + scales * z + squares * (_BEND**2 * (radius - 1) - 0.5)
            bent += cubes * _BEND**2 * (z - _BEND * np.arctan(z / _BEND))
            bounded = z / radius
            stretches = scales + bounded * (squares + cubes * bounded)
            slopes = (squares + 2 * cubes * bounded) / (radius * radius * radius * stretches)
            return normals.modes + pattern.coloured(factors, bent), stretches, slopes

        return effects
