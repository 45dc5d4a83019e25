"""A hypothesis as a path of soft constraints for sequential Monte Carlo.

1. A quadratic penalty sweeps up to each boundary from behind the draws.
2. A logistic factor stiffens on each inequality, and a Gaussian kernel narrows on each equality.
3. Once a fair share of the particles is inside, hard inequalities replace the soft ones, and the kernels
   are normalised. The result is the mass of the inequalities times the density at the equalities.

The second phase alone would fail in a heavy tail, where the mass jumps to the boundary and leaves the
particles behind.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.probability.slacks import Slacks
from bih_pymc.probability.smc.sampler import Schedule

_SETTLED = 0.15
"""The `drift` below which the kernels dominate. It is above the drift's noise in 500 particles."""
_STIFFEST = 1e8
"""The largest stiffness, per SD. Its square is the limit of double precision."""
_SWEEP = 0.7
"""The stiffness of the quadratic penalty, per SD. It is below the density's own, so particles keep up."""


class PathInside:
    """The `TemperingPath` into a hypothesis. `draws` (n, k) of the values set the slacks' units."""

    _side = 1.0
    """The sign of the slacks that the path leads to."""

    def __init__(self, hypothesis: Hypothesis, draws: Array) -> None:
        self._hypothesis, groups = hypothesis, [region.rows for region in hypothesis.regions]
        self._sizes = np.array([len(rows) for rows in groups if rows], dtype=int)
        self._starts = self._sizes.cumsum() - self._sizes
        self._inequalities = Slacks([row for rows in groups for row in rows], draws)
        self._equalities = Slacks(hypothesis.ties, draws)
        violations = np.hstack(
            [-self._side * self._inequalities(draws), np.abs(self._equalities(draws))]
        )
        self.distance = float(np.quantile(violations.max(axis=1, initial=0.0), 0.95))
        """How many SDs most draws are from the hypothesis."""
        self.others: Sequence[PathInside] = ()
        """Paths to other pieces, with which it shares the mass of any point that they hold too."""
        self._narrowest = math.inf
        self.work = self._inequalities.work + self._equalities.work
        self.log_start = float(self.log_factor(draws[:1], Schedule())[0][0])
        """The log factor at the start, which is constant."""

    @property
    def log_margin(self) -> float:
        """How far, in the logarithm, the factor can be below one where the hypothesis holds."""
        return math.log(2) * self._sizes.sum()

    def _joined(self, log_rows: Array) -> tuple[Array, Array]:
        """Return the log of a soft 'all rows of some region', and its gradient by the rows."""
        regions = np.add.reduceat(log_rows, self._starts, axis=1)
        total = np.logaddexp.reduce(regions, axis=1)
        return total, np.exp(regions - total[:, None]).repeat(self._sizes, axis=1)

    def holds(self, values: Array) -> NDArray[np.bool_]:
        """Return whether some values lie at the end of the path, as far as inequalities say."""
        return self._hypothesis.holds(dict(enumerate(values.T))) == (self._side > 0)

    def _overshoot(self, violations: Array, schedule: Schedule) -> Array:
        """Return by how much some violations exceed the one at which the quadratic penalty now starts."""
        edge = self.distance * (1 - schedule.progress)
        return np.maximum(violations - edge, 0) * (schedule.progress > 0)

    def _soft_factor(self, values: Array, schedule: Schedule) -> tuple[Array, Array]:
        if not len(self._sizes):
            return np.zeros(len(values)), np.zeros(values.shape)
        slacks = self._side * self._inequalities(values)
        behind, stiffness = (
            _SWEEP * self._overshoot(-slacks, schedule),
            schedule.inequality_stiffness,
        )
        scaled = stiffness * slacks
        logistic = np.minimum(scaled, 0) - np.log1p(np.exp(-np.abs(scaled)))
        total, shares = self._joined(logistic - behind**2 / 2)
        slopes = shares * (_SWEEP * behind - stiffness * np.expm1(logistic))
        return total, self._inequalities.pullback(values, self._side * slopes)

    def log_factor(self, values: Array, schedule: Schedule) -> tuple[Array, Array]:
        """Return the log of the soft inequalities and kernels, and its gradient."""
        total, gradient = self._soft_factor(values, schedule)
        if len(self._equalities.scales):
            slacks, stiffness = self._equalities(values), _SWEEP + schedule.equality_stiffness
            violations = stiffness * self._overshoot(np.abs(slacks), schedule)
            total = total - (violations**2).sum(axis=1) / 2
            gradient += self._equalities.pullback(values, -stiffness * violations * np.sign(slacks))
        return total, gradient

    def drift(self, values: Array, schedule: Schedule) -> float:
        """Return the slope of the log estimated density in the kernels' log stiffness, as a magnitude.

        It tends to zero if the density has a limit.
        """
        violations = (_SWEEP + schedule.equality_stiffness) * self._equalities(values)
        return abs(float(1 - (violations**2).mean())) if violations.size else 0.0

    def has_density(self, values: Array) -> bool:
        """Return whether no equality is redundant: particles miss them in independent directions."""
        violations = self._equalities(values)
        count = violations.shape[1]
        return not count or np.linalg.matrix_rank(violations, rtol=1e-6) == count

    def next_increment(self, values: Array, schedule: Schedule) -> Schedule:
        """Go on until 30% of the particles are inside, and until the kernels dominate the density."""
        is_rare, has_equalities = self.holds(values).mean() < 0.3, len(self._equalities.scales) > 0
        if schedule.progress < 1 - 1e-12:
            return Schedule(1 - schedule.progress if is_rare or has_equalities else 0.0)
        drift, stiffness = self.drift(values, schedule), _SWEEP + schedule.equality_stiffness
        if drift < _SETTLED:
            # Narrowing ten times more leaves a hundredth of the kernel's bias.
            self._narrowest = min(self._narrowest, 10 * stiffness)
        elif drift > 2 * _SETTLED:  # On the way from a far tail, the drift passes through zero.
            self._narrowest = math.inf
        stiffer = narrower = 0.0
        if is_rare and schedule.inequality_stiffness < _STIFFEST:
            stiffer = 10 * (1 + schedule.inequality_stiffness)
        if has_equalities and schedule.equality_stiffness < _STIFFEST:
            narrower = min(10 * stiffness, self._narrowest - stiffness)
        return Schedule(0.0, stiffer, narrower if narrower > 1e-9 * stiffness else 0.0)

    def log_finish(self, values: Array, schedule: Schedule) -> Array:
        """Replace the soft inequalities by hard ones, and normalise the kernels."""
        stiffness = _SWEEP + schedule.equality_stiffness
        kernels = np.log(stiffness / self._equalities.scales / math.sqrt(2 * math.pi)).sum()
        rest = self.log_start - self._soft_factor(values, schedule)[0] + kernels
        rest -= np.log1p(sum(other.holds(values) for other in self.others))
        return np.where(self.holds(values), rest, -np.inf)


class PathOutside(PathInside):
    """The path out of a hypothesis without equalities."""

    _side = -1.0

    def _joined(self, log_rows: Array) -> tuple[Array, Array]:
        """Return the log of a soft 'some row of every region fails', and its gradient."""
        regions = np.logaddexp.reduceat(log_rows, self._starts, axis=1)
        return regions.sum(axis=1), np.exp(log_rows - regions.repeat(self._sizes, axis=1))
