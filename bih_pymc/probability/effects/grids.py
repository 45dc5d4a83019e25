"""Integrate out independent effects that may each have several modes, as an outlier has.

Given all else, one gradient of the model holds the slope of each effect's log density. Integrating
those slopes along a grid gives each density whole, as in griddy Gibbs (Ritter & Tanner, 1992). A
draw from the tabulated densities, weighted by the true one, then estimates the integral without bias.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import exprel, logsumexp, softmax

from bih_pymc.hypotheses import Array
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.effects.conditional import ConditionalEffects
from bih_pymc.probability.effects.integrator import IntegrationRule
from bih_pymc.probability.effects.laplace import LaplaceApproximation
from bih_pymc.probability.effects.sparsity import Mask
from bih_pymc.probability.resampling import Weighted

_DEPTH = 60.0
"""How far a log density falls before the grid ends. A valley between two modes is less deep."""
_MOST_STEPS = 300
"""In each direction. Steps can double, so only a density that never falls needs so many."""
_STEP_ERROR = 0.03
"""The wanted second difference of the slopes, times the step. Simpson's error is far below it."""
_FIRST_STEP = 0.02
"""In SDs of the draws. It is short, since an effect may be far narrower given the other parameters."""
_NEGLIGIBLE = 8.0
"""A second mode whose log density is this far below the first has a three-thousandth of its height."""


@dataclass(frozen=True)
class _Grids:
    """Each effect's log density, relative to that at its start, in the shape (knots, n, m)."""

    knots: Array
    log_densities: Array
    slopes: Array
    is_whole: Mask
    """For each point, whether all its grids have reached their ends."""

    @property
    def log_masses(self) -> Array:
        """The integral between each two knots, with the log density taken as straight."""
        widths, rises = np.diff(self.knots, axis=0), np.diff(self.log_densities, axis=0)
        tops = np.maximum(self.log_densities[1:], self.log_densities[:-1])
        return tops + np.log(widths * exprel(-np.abs(rises)))

    @property
    def bends(self) -> Array:
        """The second derivative between each two knots, in units of their distance."""
        return np.diff(self.slopes, axis=0) * np.diff(self.knots, axis=0)


def _tabulated(conditional: ConditionalEffects, starts: Array, sds: Array) -> _Grids:
    """Go both ways from the starts (n, m) by Simpson's rule, in adaptive steps of at most one local SD.

    `sds` (m,) is the scale of each effect. One with a scale of zero stays where it is.
    """
    owners, here = np.tile(np.arange(len(starts)), 2), np.vstack([starts, starts])
    steps = _FIRST_STEP * np.repeat([-1, 1], len(starts))[:, None] * sds
    slope = np.nan_to_num(conditional.taking(owners).evaluate(here).gradient)
    log_density, top = 0 * here, 0 * here
    path = [(here, log_density, slope)]
    while len(rows := np.flatnonzero(steps.any(axis=1))) and len(path) < 2 * _MOST_STEPS:
        middle, end = both = np.array([slope, slope])
        probes = np.vstack([(here + steps / 2)[rows], (here + steps)[rows]])
        _, reached, slopes, _ = conditional.taking(np.tile(owners[rows], 2)).evaluate(probes)
        both[:, rows] = np.split(np.where(np.isfinite(reached)[:, None], slopes, np.nan), 2)
        bend = np.abs((end - slope) * steps)
        error = np.nan_to_num(np.abs((slope - 2 * middle + end) * steps), nan=np.inf) / _STEP_ERROR
        taken = np.where(error < 4, steps, 0)
        middle, end = np.where(error < 4, both, slope)
        halfway = log_density + taken * (5 * slope + 8 * middle - end) / 24
        path.append((here + taken / 2, halfway, middle))
        here, log_density = here + taken, log_density + taken * (slope + 4 * middle + end) / 6
        top, slope = np.maximum(top, log_density), end
        steps = steps / np.fmax(np.sqrt(bend), np.cbrt(error)).clip(0.5, 8)
        # A grid also ends at a hard boundary.
        steps *= (log_density > top - _DEPTH) & (np.abs(steps) > 1e-9 * sds)
        path.append((here, log_density, slope))
    below, above = np.split(np.moveaxis(np.array(path), 1, 0), 2, axis=2)
    knots, log_densities, slopes = np.concatenate([below[:, :0:-1], above], axis=1)
    return _Grids(knots, log_densities, slopes, ~steps.reshape(2, len(starts), -1).any(axis=(0, 2)))


def has_second_mode(laplace: LaplaceApproximation, sds: Array) -> bool:
    """Return whether an effect has another mode of some weight while those linked to it stay."""
    for members in laplace.conditional.pattern.colour_members:
        grid = _tabulated(laplace.conditional, laplace.modes, sds * members)
        away = grid.knots - laplace.modes
        is_far, is_high = np.abs(away) > sds / 2, grid.log_densities > -_NEGLIGIBLE
        if (is_far & is_high & (grid.slopes * away > 0)).any():
            return True
    return False


@dataclass(frozen=True)
class GridRule(IntegrationRule):
    """The rule for effects that are independent given the other parameters."""

    centre: Array
    """Where each effect's grid starts, of shape (m,)."""
    sds: Array

    # No one mode describes such effects, so none is sought.
    search_tolerance, weight_tolerance = np.inf, np.inf

    def _grids(self, conditional: ConditionalEffects, count: int) -> _Grids:
        return _tabulated(conditional, np.tile(self.centre, (count, 1)), self.sds)

    def is_needed(self, conditional: ConditionalEffects, count: int) -> bool:
        """Return whether some effect's log density is not concave, given one of `count` points."""
        return bool((self._grids(conditional, count).bends > 1e-3).any())

    def log_integrals(self, laplace: LaplaceApproximation) -> Array:
        grid = self._grids(laplace.conditional, len(laplace.modes))
        log_masses = logsumexp(grid.log_masses - grid.bends.clip(-1, 1) / 12, axis=0)
        # Measured from the peaks, the error of the long way from the start cancels.
        peaks = np.take_along_axis(grid.knots, grid.log_densities.argmax(axis=0)[None], axis=0)[0]
        log_widths = (log_masses - grid.log_densities.max(axis=0)).sum(axis=1)
        total = laplace.conditional.evaluate(peaks).log_density + log_widths
        return np.where(grid.is_whole, total, -np.inf)

    def weigh(self, laplace: LaplaceApproximation, rng: np.random.Generator) -> Weighted:
        grid = self._grids(laplace.conditional, len(laplace.modes))
        if grid.is_whole.mean() < 0.99:
            raise UnsuitedError("The density of a random effect does not fall off within its grid.")
        log_masses, (first, second) = grid.log_masses, rng.random((2, *grid.knots.shape[1:]))
        chosen = (softmax(log_masses, axis=0).cumsum(axis=0)[:-1] < first).sum(axis=0)
        ends = np.stack([chosen, chosen + 1])
        low, high = np.take_along_axis(grid.knots, ends, axis=0)
        left, right = np.take_along_axis(grid.log_densities, ends, axis=0)
        # Between two knots the density is exponential, so its quantiles have a closed form.
        rise = np.where(right == left, 1e-12, right - left).clip(-700, 700)
        share = np.log1p(second * np.expm1(rise)) / rise
        effects = low + share * (high - low)
        log_proposal = (left + share * rise - logsumexp(log_masses, axis=0)).sum(axis=1)
        return Weighted(effects, laplace.conditional.evaluate(effects).log_density - log_proposal)
