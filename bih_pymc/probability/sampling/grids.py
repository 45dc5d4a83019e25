"""Effects that may each have several modes, as an outlier has under a heavy-tailed prior.

Given all else, one gradient of the model holds the slope of each effect's log density. Integrating
those slopes along a grid gives each density whole, as in griddy Gibbs (Ritter & Tanner, 1992).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import exprel, logsumexp, softmax

from bih_pymc.hypotheses import Array
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.probability.sampling.sparsity import Pattern

_CHUNK = 2**14
_DEPTH = 60.0
"""How far a log density falls before the grid ends. A valley between two modes is less deep."""
_MOST_STEPS = 300
_ERROR = 0.03
"""The wanted second difference of the slopes, times the step."""
_FIRST_STEP = 0.02
"""In SDs of the draws."""
_LOW = 8.0
"""A second mode this far below the first holds next to no mass."""


@dataclass(frozen=True)
class Effects:
    """A model's effects, as a function of its other parameters."""

    at: Callable[[Array, Array], tuple[Array, Array]]
    """Maps rows of the other parameters and of the effects to the log density and its gradient by these."""
    centre: Array
    spreads: Array
    pattern: Pattern


@dataclass(frozen=True)
class _Profiles:
    """Each effect's log density, relative to that at its start; by knot, row and effect."""

    knots: Array
    heights: Array
    slopes: Array
    is_whole: NDArray[np.bool_]
    """For each row, whether all its grids have reached their ends."""

    @property
    def log_masses(self) -> Array:
        """The integral between each two knots, with the log density taken as straight."""
        widths, rises = np.diff(self.knots, axis=0), np.diff(self.heights, axis=0)
        tops = np.maximum(self.heights[1:], self.heights[:-1])
        return tops + np.log(widths * exprel(-np.abs(rises)))


def _profiles(effects: Effects, outer: Array, starts: Array, moved: NDArray[np.bool_]) -> _Profiles:
    """Go both ways from the starts by Simpson's rule, in adaptive steps of at most one local SD."""
    outer, here = np.vstack([outer, outer]), np.vstack([starts, starts])
    steps = _FIRST_STEP * np.repeat([-1, 1], len(starts))[:, None] * effects.spreads * moved
    height, top, slope = 0 * here, 0 * here, np.nan_to_num(effects.at(outer, here)[1])
    path = [(here, height, slope)]
    while len(rows := np.flatnonzero(steps.any(axis=1))) and len(path) < 2 * _MOST_STEPS:
        middle, end = both = np.array([slope, slope])
        probes = np.vstack([(here + steps / 2)[rows], (here + steps)[rows]])
        reached, slopes = effects.at(np.tile(outer[rows], (2, 1)), probes)
        both[:, rows] = np.split(np.where(np.isfinite(reached)[:, None], slopes, np.nan), 2)
        bend = np.abs((end - slope) * steps)
        error = np.nan_to_num(np.abs((slope - 2 * middle + end) * steps), nan=np.inf) / _ERROR
        taken = np.where(error < 4, steps, 0)
        middle, end = np.where(error < 4, both, slope)
        halfway = height + taken * (5 * slope + 8 * middle - end) / 24
        path.append((here + taken / 2, halfway, middle))
        here, height = here + taken, height + taken * (slope + 4 * middle + end) / 6
        top, slope = np.maximum(top, height), end
        steps = steps / np.fmax(np.sqrt(bend), np.cbrt(error)).clip(0.5, 8)
        # A grid also ends at a hard boundary.
        steps *= (height > top - _DEPTH) & (np.abs(steps) > 1e-9 * effects.spreads)
        path.append((here, height, slope))
    below, above = np.split(np.moveaxis(np.array(path), 1, 0), 2, axis=2)
    knots, heights, slopes = np.concatenate([below[:, :0:-1], above], axis=1)
    return _Profiles(knots, heights, slopes, ~steps.reshape(2, len(starts), -1).any(axis=(0, 2)))


def has_second_mode(effects: Effects, outer: Array, modes: Array) -> bool:
    """Return whether an effect has another mode of some weight while those linked to it stay."""
    for members in effects.pattern.members:
        grid = _profiles(effects, outer, modes, members)
        is_far = np.abs(grid.knots - modes) > 0.5 * effects.spreads
        is_high = grid.heights > -_LOW
        if (is_far & is_high & (grid.slopes * (grid.knots - modes) > 0)).any():
            return True
    return False


class Grids:
    """Effects that are independent given the other parameters, each on a grid."""

    def __init__(self, effects: Effects) -> None:
        self._effects = effects
        self.batch = max(_CHUNK // len(effects.centre), 1)
        """How many values of the other parameters to take at once."""

    def _profiles(self, outer: Array) -> _Profiles:
        starts = np.tile(self._effects.centre, (len(outer), 1))
        return _profiles(self._effects, outer, starts, self._effects.pattern.members[0])

    def are_concave(self, outer: Array) -> bool:
        """Return whether each effect's slope falls throughout, at some values of the other parameters."""
        grid = self._profiles(outer)
        return not (np.diff(grid.slopes, axis=0) * np.diff(grid.knots, axis=0) > 1e-3).any()

    def log_density(self, outer: Array) -> Array:
        """Return the log density of the other parameters, by quadrature."""
        grid = self._profiles(outer)
        bends = np.diff(grid.slopes, axis=0) * np.diff(grid.knots, axis=0)
        log_masses = logsumexp(grid.log_masses - bends.clip(-1, 1) / 12, axis=0)
        # Measured from the peaks, the error of the long way from the start cancels.
        peaks = np.take_along_axis(grid.knots, grid.heights.argmax(axis=0)[None], axis=0)[0]
        total = self._effects.at(outer, peaks)[0] + (log_masses - grid.heights.max(axis=0)).sum(1)
        return np.where(grid.is_whole & np.isfinite(total), total, -np.inf)

    def weigh(self, outer: Array, rng: np.random.Generator) -> Weighted:
        """Draw effects, weighted by an unbiased estimate of the other parameters' density."""
        grid = self._profiles(outer)
        if grid.is_whole.mean() < 0.99:
            raise UnsuitedError
        log_masses, (first, second) = grid.log_masses, rng.random((2, *grid.knots.shape[1:]))
        chosen = (softmax(log_masses, axis=0).cumsum(axis=0)[:-1] < first).sum(axis=0)
        ends = np.stack([chosen, chosen + 1])
        low, high = np.take_along_axis(grid.knots, ends, axis=0)
        left, right = np.take_along_axis(grid.heights, ends, axis=0)
        rise = np.where(right == left, 1e-12, right - left).clip(-700, 700)
        share = np.log1p(second * np.expm1(rise)) / rise
        inner = low + share * (high - low)
        log_proposal = (left + share * rise - logsumexp(log_masses, axis=0)).sum(axis=1)
        log_weights = self._effects.at(outer, inner)[0] - log_proposal
        return Weighted(inner, np.where(np.isfinite(log_weights), log_weights, -np.inf))
