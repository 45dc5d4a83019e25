"""The density of a hierarchical model's few other parameters, with its many effects integrated out."""

import math

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling.constraints import moving_coordinates
from bih_pymc.probability.sampling.grids import Effects, Grids
from bih_pymc.probability.sampling.integrand import (
    UnsuitedError,
    evaluated,
    gradient_from_heights,
    precision_from_heights,
    robust_cholesky,
)
from bih_pymc.probability.sampling.laplace import Laplace
from bih_pymc.probability.sampling.sparsity import Pattern, coupled
from bih_pymc.probability.target import Target
from bih_pymc.progress import tracked

_MOST_OUTER = 60
_CHUNK = 2**21
_PROBED = 6.0
"""How many SDs from their centre the other parameters are moved, to see if effects stay log-concave."""


class MarginalDensity:
    """A target with those of its `effects` integrated out on which its values do not depend."""

    resolution, is_nested = 0.5, True

    def __init__(
        self, target: Target, draws: Array, effects: NDArray[np.intp], may_have_modes: bool
    ) -> None:
        self._target, self._centre = target, np.median(draws, axis=0)
        self._inner = np.setdiff1d(effects, moving_coordinates(target.values, draws))
        self.outer = np.setdiff1d(np.arange(draws.shape[1]), self._inner)
        """The coordinates that are kept."""
        if not (len(self._inner) and 0 < len(self.outer) <= _MOST_OUTER):
            raise UnsuitedError
        self.draws = draws[:, self.outer]
        self.chol, self.spent = robust_cholesky(self.draws), 0
        first, spreads = self.draws[:1], draws.std(axis=0)
        start, steps = draws[0, self._inner], spreads[self._inner]
        nonzero = coupled(lambda inner: self._at(first, inner)[1], start, steps)
        order = np.diff(nonzero.indptr).argsort(kind="stable")
        self._inner, centre = self._inner[order], self._centre[self.outer]
        pattern = Pattern(nonzero[order][:, order])
        model = Effects(self._at, self._centre[self._inner], spreads[self._inner], pattern)
        probes = centre + _PROBED * np.vstack([0 * centre, self.chol.T, -self.chol.T])
        grids = Grids(model)
        is_gridded = may_have_modes and len(pattern.members) == 1 and not grids.are_concave(probes)
        self._effects = grids if is_gridded else Laplace(model, centre, self.chol, may_have_modes)

    def _whole(self, outer: Array, inner: Array) -> Array:
        points = np.empty((len(inner), len(self._centre)))
        points[:, self.outer], points[:, self._inner] = outer, inner
        return points

    def _at(self, outer: Array, inner: Array) -> tuple[Array, Array]:
        """Return the joint log density, and its gradient by the effects."""
        self.spent += len(inner)
        heights, gradients = evaluated(self._target, self._whole(outer, inner))
        return heights, gradients[:, self._inner]

    def _batches(self, points: Array) -> list[Array]:
        return np.array_split(points, math.ceil(len(points) / self._effects.batch))

    def values(self, points: Array) -> Array:
        """Return the parameters that hypotheses name."""
        inner = self._centre[None, self._inner]
        chunks = np.array_split(points, 1 + len(points) * inner.size // _CHUNK)
        wholes = (self._whole(chunk, inner.repeat(len(chunk), axis=0)) for chunk in chunks)
        return np.concatenate([self._target.values(whole) for whole in wholes])

    def log_density(self, points: Array) -> Array:
        """Return a smooth approximation to the log density."""
        return np.concatenate([self._effects.log_density(part) for part in self._batches(points)])

    def gradient(self, points: Array) -> Array:
        """Return the gradient of `log_density`, from forward differences."""
        return gradient_from_heights(self, points)

    def precision(self, point: Array) -> Array:
        """Return minus the Hessian of `log_density`, from second differences."""
        return precision_from_heights(self, point)

    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        """Return the points with their effects, weighted by an unbiased estimate of the density."""
        batches = tracked(self._batches(points), "Weighing effects")
        parts = [self._effects.weigh(batch, rng) for batch in batches]
        inner, log_density = map(np.concatenate, zip(*parts, strict=True))
        kept, wholes = np.isfinite(log_density), self._whole(points, inner)
        values = self._target.values
        if kept.any() and not np.allclose(values(wholes[kept]), self.values(points[kept])):
            raise UnsuitedError  # The values depend on an effect after all, behind a branch.
        return Weighted(wholes, log_density)
