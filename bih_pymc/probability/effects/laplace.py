"""Laplace's approximation to the effects given each point: a normal around their mode.

Newton's method (`probability/newton.py`) finds the modes.
Each search starts from the mode at the nearest point that has been
solved, moved along the modes' derivative by the point, so that most need one or two steps.
"""

import math
from typing import NamedTuple

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.constants import BATCH_SIZE, RANK_TOLERANCE
from bih_pymc.probability.effects.conditional import ConditionalEffects, Evaluation, Subset
from bih_pymc.probability.newton import Indices, NewtonSteps, newton_ascent

_EXTRAPOLATED = 5.0
"""Over how many SDs of the points the modes are taken as linear. Further out they could overflow."""
_LEAST_MULTIPLE = 1e-9
"""Of a Newton step. It must be tiny, since a step from far below an exponential mean is huge."""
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
    precisions: Array
    """The entries of the precisions themselves."""

    @property
    def log_volumes(self) -> Array:
        """The log of each normal's integral (n,), for a height of one at its mode."""
        diagonal = self.conditional.pattern.diagonal(self.factors)
        return np.log(math.sqrt(2 * math.pi) / diagonal).sum(axis=1)

    def taking(self, subset: Subset) -> "LaplaceApproximation":
        """Return the approximation at some of the points."""
        modes, factors = (np.ascontiguousarray(x[subset]) for x in (self.modes, self.factors))
        conditional, at = self.conditional.taking(subset), self.at.taking(subset)
        return LaplaceApproximation(conditional, modes, factors, at, self.precisions[subset])


class _Searches:
    """Supplies the steps of `newton_ascent`, and keeps each search's best evaluation and latest factor.

    Each step costs one evaluation, which both tests the last step and gives the next. A step that
    has lost is taken back, and tried again at a quarter of its length.
    """

    def __init__(
        self, conditional: ConditionalEffects, starts: Array, factors: Array, tolerance: float
    ) -> None:
        self._conditional, self._tolerance = conditional, tolerance
        self.best, self.factors = conditional.evaluate(starts), factors
        self.precisions = np.zeros_like(factors)
        self._ages = np.ones(len(starts))
        """How often `best` has moved since its factor was measured. The first is another point's."""
        self._multiples = np.ones(len(starts))
        """Of the Newton step."""
        self._has_stepped = False

    def _taking(self, searches: Indices) -> ConditionalEffects:
        is_all = len(searches) == len(self.factors)
        return self._conditional if is_all else self._conditional.taking(searches)

    def attempt(self, searches: Indices, effects: Array) -> None:
        """Evaluate some searches at new effects, and move those that gain."""
        trials, best = self._taking(searches).evaluate(effects), self.best
        gains = trials.log_density > best.log_density[searches] - RANK_TOLERANCE
        # The secant of the slope along the move makes up for an old factor (Barzilai & Borwein, 1988).
        moves = effects - best.effects[searches]
        before, after = np.vecdot(best.gradient[searches], moves), np.vecdot(trials.gradient, moves)
        secants = np.fmax(before / (before - after), 1 / 4).clip(max=4)
        self._multiples[searches] *= np.where(gains, secants, 1 / 4)
        self._ages[searches] += gains
        for kept, tried in zip(best, trials, strict=True):
            kept[searches[gains]] = tried[gains]

    def steps(self, searches: Indices, effects: Array) -> NewtonSteps:
        """Test the last steps, renew the factors that are old or would end a search, and solve."""
        if self._has_stepped:
            self.attempt(searches, effects)
        self._has_stepped, pattern = True, self._conditional.pattern
        gradient, ages = self.best.gradient[searches], self._ages[searches]
        is_due = (ages > self._conditional.steps_per_hessian) | self._conditional.is_normal
        if not is_due.all():
            lengths = np.linalg.norm(pattern.whitened(self.factors[searches], gradient), axis=1)
            is_due |= (ages > 0) & ~(lengths > self._tolerance / 2)
        if len(due := searches[is_due]):
            sds = 1 / pattern.diagonal(self.factors)[due]
            precision = self._taking(due).precision(self.best.taking(due), sds)
            self.precisions[due] = precision
            self.factors[due] = pattern.factorized(precision)
            self._ages[due], self._multiples[due] = 0, 1
        factors, multiples = self.factors[searches], self._multiples[searches]
        whitened = pattern.whitened(factors, gradient)
        # Only a fresh factor may end a search, unless no step gains any more, as at a kink.
        lengths = np.where(self._ages[searches], np.inf, np.linalg.norm(whitened, axis=1))
        lengths[multiples < _LEAST_MULTIPLE] = 0
        steps = multiples[:, None] * pattern.unwhitened(factors, whitened)
        return NewtonSteps(self.best.effects[searches] - effects + steps, lengths)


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

    @np.errstate(all="ignore")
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
            searches.attempt(lost, self._modes[nearest[lost]])  # The move may be to blame.
        modes = newton_ascent(best.effects, searches.steps, None, tolerance)
        best.log_density[~np.isfinite(factors.sum(axis=1) + modes.sum(axis=1))] = -np.inf
        # The first place belongs to the centre, and the others are overwritten in turn.
        chosen = np.flatnonzero(np.isfinite(best.log_density))[: len(self._points) // 4]
        places = 1 + (self._solved + np.arange(len(chosen))) % (len(self._points) - 1)
        self._keep(places, points[chosen], modes[chosen], factors[chosen])
        self._solved += len(chosen)
        return LaplaceApproximation(conditional, modes, factors, best, searches.precisions)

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
