"""The density of a hierarchical model's few other parameters, with its many effects integrated out.

Given those parameters, the effects are nearly normal, whether they are centred or not. Laplace's
approximation (Tierney & Kadane, 1986) guides the search for modes. Annealed importance sampling
(Neal, 2001) from that normal to the effects' true distribution then removes its bias.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses.expressions import Array
from bih_pymc.mass.stages import Target
from bih_pymc.probability.sampling.annealing import LogRatio, annealed, weight_variance
from bih_pymc.probability.sampling.constraints import moving_coordinates
from bih_pymc.probability.sampling.integrand import UnsuitedError, covariance_root, evaluated
from bih_pymc.probability.sampling.sparsity import Pattern, coupled
from bih_pymc.progress import tracked

_MOST_OUTER = 60
_CHUNK = 2**21
_MOST_HESSIANS, _MOST_CHORDS = 12, 6
_FINE, _COARSE = 1e-6, 2e-2
"""The squared distance from the mode, in SDs, at which a search for it ends."""
_GRADIENT_STEP, _HESSIAN_STEP = 0.05, 0.4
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


class Marginal:
    """A target with those of its `effects` integrated out on which its values do not depend."""

    resolution = 0.5

    def __init__(self, target: Target, draws: Array, effects: NDArray[np.intp]) -> None:
        self._target, self._centre = target, np.median(draws, axis=0)
        self._inner = np.setdiff1d(effects, moving_coordinates(target.values, draws))
        self.outer = np.setdiff1d(np.arange(draws.shape[1]), self._inner)
        """The coordinates that are kept."""
        if not (len(self._inner) and 0 < len(self.outer) <= _MOST_OUTER):
            raise UnsuitedError
        self.draws = draws[:, self.outer]
        self.root, self.spent = covariance_root(self.draws), 0
        """The number of the model's gradients that were taken."""
        first, spreads = self.draws[:1], draws.std(axis=0)
        nonzero = coupled(
            lambda inner: self._at(first, inner)[1], draws[0, self._inner], spreads[self._inner]
        )
        order = np.diff(nonzero.indptr).argsort(kind="stable")
        self._inner, self._pattern = self._inner[order], Pattern(nonzero[order][:, order])
        self._members = self._pattern.colours == np.unique(self._pattern.colours)[:, None]
        self._batch = max(_CHUNK // (self._pattern.entries + len(self._members) * len(order)), 1)
        outer, inner = self._centre[None, self.outer], self._centre[None, self._inner]
        heights, gradients = self._at(outer, inner)
        self._known = _Normals(outer, inner, np.empty((1, 0)), heights, gradients)
        self._known.factors = self._factors(self._known, spreads[None, self._inner])
        self._known = self._fitted(outer, _FINE)
        if not np.isfinite(self._known.heights).all():
            raise UnsuitedError

    def _whole(self, outer: Array, inner: Array) -> Array:
        points = np.empty((len(inner), len(self._centre)))
        points[:, self.outer], points[:, self._inner] = outer, inner
        return points

    def _at(self, outer: Array, inner: Array) -> tuple[Array, Array]:
        """Return the joint log density, and its gradient by the effects."""
        self.spent += len(inner)
        heights, gradients = evaluated(self._target, self._whole(outer, inner))
        return heights, gradients[:, self._inner]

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
        gaps = np.linalg.solve(self.root, np.vstack([outer, self._known.outer]).T).T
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
        most = max(min(_REMEMBERED, self._batch), 8)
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

    def _batches(self, points: Array) -> list[Array]:
        return np.array_split(points, math.ceil(len(points) / self._batch))

    def _laplace(self, normals: _Normals) -> Array:
        log_volume = np.log(math.sqrt(2 * math.pi) / self._pattern.diagonal(normals.factors)).sum(1)
        return np.where(np.isfinite(normals.heights), normals.heights + log_volume, -np.inf)

    def values(self, points: Array) -> Array:
        """Return the parameters that hypotheses name."""
        inner = self._centre[None, self._inner]
        chunks = np.array_split(points, 1 + len(points) * inner.size // _CHUNK)
        wholes = (self._whole(chunk, inner.repeat(len(chunk), axis=0)) for chunk in chunks)
        return np.concatenate([self._target.values(whole) for whole in wholes])

    def log_density(self, points: Array) -> Array:
        """Return Laplace's approximation."""
        return np.concatenate(
            [self._laplace(self._fitted(p, _FINE)) for p in self._batches(points)]
        )

    def gradient(self, points: Array) -> Array:
        """Return its gradient, from forward differences."""
        steps = _GRADIENT_STEP * np.vstack([0 * self.root[0], self.root.T])
        heights = self.log_density(np.concatenate(points[:, None] + steps)).reshape(len(points), -1)
        return (heights[:, 1:] - heights[:, :1]) / _GRADIENT_STEP

    def precision(self, point: Array) -> Array:
        """Return minus its Hessian, from second differences."""
        steps, (i, j) = _HESSIAN_STEP * self.root.T, np.triu_indices(len(point), 1)
        around = np.vstack([0 * point, steps, -steps, steps[i] + steps[j]])
        heights = self.log_density(point + around)
        above, below, pairs = np.split(heights[1:] - heights[0], [len(point), 2 * len(point)])
        hessian = np.diag(above + below)
        hessian[i, j] = hessian[j, i] = pairs - above[i] - above[j]
        return -hessian / _HESSIAN_STEP**2

    def weigh(self, points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the log of an unbiased estimate of the density, and points with their effects."""
        parts = [self._weighed(p, rng) for p in tracked(self._batches(points), "Weighing effects")]
        log_density, wholes = map(np.concatenate, zip(*parts, strict=True))
        kept = np.isfinite(log_density)
        if kept.any() and not np.allclose(
            self._target.values(wholes[kept]), self.values(points[kept])
        ):
            raise UnsuitedError  # The values depend on an effect after all, behind a branch.
        return log_density, wholes

    def _weighed(self, outer: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        normals = self._fitted(outer, _COARSE)
        # Other draws than those that count choose the stages, so that the weights stay unbiased.
        few = normals[:: math.ceil(len(outer) / 12)]
        variance = weight_variance(self._ratio(few, self._skewed(few)), few.modes.shape, rng)
        effects, overhead = self._skewed(normals), len(self._members) + _MOST_CHORDS
        log_weights, z = annealed(
            self._ratio(normals, effects), normals.modes.shape, variance, overhead, rng
        )
        log_density = np.nan_to_num(
            self._laplace(normals) + log_weights, nan=-np.inf, neginf=-np.inf
        )
        return log_density, self._whole(outer, effects(z)[0])

    def _ratio(self, normals: _Normals, effects: _Map) -> LogRatio:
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
            below, above = (
                np.nan_to_num(self._changes(normals, side * _PROBE * spreads, members) / _PROBE)
                for side in (-1, 1)
            )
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
