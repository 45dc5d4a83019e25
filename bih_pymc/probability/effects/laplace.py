"""Laplace's approximation to the effects given each point: a normal around their mode.

Newton's method finds the modes. Each search starts from the mode at the nearest point that has been
solved, moved along the modes' derivative by the point, so that most need one or two steps.
"""

from typing import NamedTuple

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.effects.conditional import ConditionalEffects, Evaluation, Subset
from bih_pymc.probability.newton import Indices, NewtonSteps, newton_ascent

_EXTRAPOLATED = 5.0
"""Over how many SDs of the points the modes are taken as linear. Further out they could overflow."""
_FEWEST_KEPT, _MOST_KEPT = 4, 256
"""Solved points. The fewest hold the centre and the latest work; more make the look-up costly."""


class LaplaceApproximation(NamedTuple):
    """For each of n points, a normal that approximates the effects' conditional density."""

    conditional: ConditionalEffects
    modes: Array
    """Of shape (n, m)."""
    factors: Array
    """The entries of the Cholesky factor of each precision, of shape (n, `pattern.entries`)."""
    at: Evaluation
    """Where the precision was measured, which is one short Newton step before the mode."""

    def taking(self, subset: Subset) -> "LaplaceApproximation":
        """Return the approximation at some of the points."""
        arrays = (np.ascontiguousarray(array[subset]) for array in (self.modes, self.factors))
        return LaplaceApproximation(
            self.conditional.taking(subset), *arrays, self.at.taking(subset)
        )


class _Searches:
    """The state of `newton_ascent`: each search's best evaluation so far, and its latest factor."""

    def __init__(
        self, conditional: ConditionalEffects, starts: Array, factors: Array, tolerance: float
    ) -> None:
        self._conditional, self._tolerance = conditional, tolerance
        self.best, self.factors = conditional.evaluate(starts), factors
        self._uses = np.zeros(len(starts))

    def _taking(self, searches: Indices) -> ConditionalEffects:
        is_all = np.array_equal(searches, np.arange(len(self.factors)))
        return self._conditional if is_all else self._conditional.taking(searches)

    def log_density(self, searches: Indices, effects: Array) -> Array:
        """Evaluate the trials of a line search, and keep the best with its gradient for the next step."""
        if np.array_equal(effects, self.best.effects[searches]):
            return self.best.log_density[searches]
        trials = self._taking(searches).evaluate(effects)
        gains = np.flatnonzero(trials.log_density > self.best.log_density[searches])
        gains = gains[trials.log_density[gains].argsort()]  # Of several trials, the last is kept.
        for kept, tried in zip(self.best, trials, strict=True):
            kept[searches[gains]] = tried[gains]
        return trials.log_density

    def steps(self, searches: Indices, _: Array) -> NewtonSteps:
        """Renew the Hessians that are old, or by which a search would end, and solve for the steps."""
        pattern, gradient = self._conditional.pattern, self.best.gradient[searches]
        lengths = np.linalg.norm(pattern.whitened(self.factors[searches], gradient), axis=1)
        is_old = self._uses[searches] >= self._conditional.steps_per_hessian
        is_renewed = is_old | ~(lengths > self._tolerance / 2)
        if len(renewed := searches[is_renewed]):
            sds = 1 / pattern.diagonal(self.factors)[renewed]
            precision = self._taking(renewed).precision(self.best.taking(renewed), sds)
            self.factors[renewed], self._uses[renewed] = pattern.factorized(precision), 0
        self._uses[searches] += 1
        factors = self.factors[searches]
        whitened = pattern.whitened(factors, gradient)
        lengths = np.where(is_renewed, np.linalg.norm(whitened, axis=1), np.inf)
        return NewtonSteps(pattern.unwhitened(factors, whitened), lengths, is_renewed)


class ModeFinder:
    """Finds the effects' modes at any points, and keeps some as starts for later ones."""

    def __init__(self, point: Array, effects: Array, factor: Array) -> None:
        """Begin with a guess at the mode (m,) and at its factor's entries, given one point (d,)."""
        kept = np.clip(BATCH_SIZE // (len(effects) + len(factor)), _FEWEST_KEPT, _MOST_KEPT)
        self._points, self._modes, self._factors = (
            np.tile(guess, (kept, 1)) for guess in (point, effects, factor)
        )
        self._solved = 0
        self._whitener = np.eye(len(point))
        """Maps the difference of two points to units of their SDs."""
        self._derivative = np.zeros((len(point), len(effects)))
        """How each effect's mode moves with each coordinate of a point."""

    def approximate(
        self, points: Array, conditional: ConditionalEffects, tolerance: float
    ) -> LaplaceApproximation:
        """Return the normals given some points. A search ends with a step below `tolerance` SDs."""
        solved = self._points[: 1 + self._solved]
        new, old = ((x - solved[0]) @ self._whitener.T for x in (points, solved))
        nearest = np.nan_to_num((old**2).sum(axis=1) - 2 * new @ old.T).argmin(axis=1)
        distances = np.linalg.norm(new - old[nearest], axis=1, keepdims=True)
        moves = np.nan_to_num((points - solved[nearest]) / (distances / _EXTRAPOLATED).clip(1))
        starts = self._modes[nearest] + moves @ self._derivative
        tolerance = np.inf if conditional.is_normal else tolerance
        searches = _Searches(conditional, starts, self._factors[nearest], tolerance)
        best, factors = searches.best, searches.factors
        if len(lost := np.flatnonzero(np.isinf(best.log_density))):
            searches.log_density(lost, self._modes[nearest[lost]])  # The move may be to blame.
        modes = newton_ascent(best.effects, searches.steps, searches.log_density, tolerance)
        best.log_density[~np.isfinite(factors.sum(axis=1) + modes.sum(axis=1))] = -np.inf
        # The first place belongs to the centre, and the others are overwritten in turn.
        chosen = np.flatnonzero(np.isfinite(best.log_density))[: len(self._points) // 4]
        places = 1 + (self._solved + np.arange(len(chosen))) % (len(self._points) - 1)
        self._keep(places, points[chosen], modes[chosen], factors[chosen])
        self._solved += len(chosen)
        return LaplaceApproximation(conditional, modes, factors, best)

    def _keep(self, places: Subset, points: Array, modes: Array, factors: Array) -> None:
        self._points[places], self._modes[places], self._factors[places] = points, modes, factors

    def recentre(self, point: Array, at: LaplaceApproximation, chol: Array, changes: Array) -> None:
        """Keep the approximation `at` one point for good, and take the modes' derivative there.

        `changes` (d, m) is the derivative of the effects' gradient along each column of `chol`. The
        gradient stays zero at the mode, so the mode moves by the inverse precision times that.
        """
        self._keep(slice(1), point, at.modes, at.factors)
        pattern, self._whitener = at.conditional.pattern, np.linalg.inv(chol)
        moves = [pattern.solved(at.factors, change[None])[0] for change in changes]
        self._derivative = self._whitener.T @ np.nan_to_num(moves, posinf=0, neginf=0)
