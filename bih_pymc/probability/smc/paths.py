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

from bih_pymc.hypotheses import Array, Expression, Hypothesis, matrix_form
from bih_pymc.probability.smc.sampler import Schedule

_SETTLED = 0.15
"""The `drift` below which the kernels dominate. It is above the drift's noise in 500 particles."""
_STIFFEST = 1e8
"""The largest stiffness, per SD. Its square is the limit of double precision."""
_SWEEP = 0.7
"""The stiffness of the quadratic penalty, per SD. It is below the density's own, so particles keep up."""


class Slacks:
    """Expressions of the columns of an array, each in units of its spread over some draws."""

    def __init__(self, rows: Sequence[Expression], draws: Array) -> None:
        self._curved = [(k, row) for k, row in enumerate(rows) if row.calls]
        straight = [Expression() if row.calls else row for row in rows]
        self._matrix, self._constants = matrix_form(straight, range(draws.shape[1]))
        self.scales = np.ones(len(rows))
        slacks = self(draws, np.nan)
        known = np.isfinite(slacks).any(axis=0)
        low, high = np.nanquantile(slacks[:, known], [0.16, 0.84], axis=0).reshape(2, -1)
        self.scales[known] = np.where(high > low, (high - low) / 2, 1.0)
        nodes = sum(row.size for _, row in self._curved)
        self.work = len(rows) * (40 + draws.shape[1] / 4) + 30.0 * nodes

    def __call__(self, values: Array, undefined: float = -10.0) -> Array:
        """Return the slacks (n, s) at some values (n, k). By default an undefined one fails by far."""
        slacks = values @ self._matrix.T + self._constants
        for k, row in self._curved:
            slacks[:, k] = row.evaluate(dict(enumerate(values.T)))
        return np.where(np.isfinite(slacks), slacks / self.scales, undefined)

    def pullback(self, values: Array, slopes: Array) -> Array:
        """Turn a gradient by the slacks into one by the values."""
        slopes = slopes / self.scales
        gradient = slopes @ self._matrix
        with np.errstate(all="ignore"):
            for k, row in self._curved:
                row.add_gradient(dict(enumerate(values.T)), slopes[:, k], gradient.T)
        return np.where(np.isfinite(gradient), gradient, 0.0)


class PathInside:
    """The `TemperingPath` into a hypothesis. `draws` (n, k) of the values set the slacks' units."""

    _side = 1.0

    def __init__(self, hypothesis: Hypothesis, draws: Array) -> None:
        groups = [region.rows for region in hypothesis.regions]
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
    def log_slack(self) -> float:
        """How far, in the logarithm, the factor can be below one where the hypothesis holds."""
        return math.log(2) * self._sizes.sum()

    def _joined(self, log_rows: Array) -> tuple[Array, Array]:
        """Return the log of a soft 'all rows of some region', and its gradient by the rows."""
        regions = np.add.reduceat(log_rows, self._starts, axis=1)
        total = np.logaddexp.reduce(regions, axis=1)
        return total, np.exp(regions - total[:, None]).repeat(self._sizes, axis=1)

    def holds(self, values: Array) -> NDArray[np.bool_]:
        """Test the inequalities."""
        if not len(self._sizes):
            return np.ones(len(values), dtype=bool)
        holds = self._inequalities(values) > 0
        return np.logical_and.reduceat(holds, self._starts, axis=1).any(axis=1)

    def _behind(self, violations: Array, schedule: Schedule) -> Array:
        """Return how far behind the start of the quadratic penalty some draws are."""
        edge = self.distance * (1 - schedule.progress)
        return np.maximum(violations - edge, 0) * (schedule.progress > 0)

    def _soft_factor(self, values: Array, schedule: Schedule) -> tuple[Array, Array]:
        if not len(self._sizes):
            return np.zeros(len(values)), np.zeros(values.shape)
        slacks = self._side * self._inequalities(values)
        behind, stiffness = _SWEEP * self._behind(-slacks, schedule), schedule.inequality_stiffness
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
            violations = stiffness * self._behind(np.abs(slacks), schedule)
            total = total - (violations**2).sum(axis=1) / 2
            gradient += self._equalities.pullback(values, -stiffness * violations * np.sign(slacks))
        return total, gradient

    def drift(self, values: Array, schedule: Schedule) -> float:
        """Return how fast the estimated density still changes with the kernels' log stiffness."""
        violations = (_SWEEP + schedule.equality_stiffness) * self._equalities(values)
        return float(1 - (violations**2).mean()) if violations.size else 0.0

    def has_density(self, values: Array) -> bool:
        """Return whether draws near the equalities miss them in independent directions."""
        violations = self._equalities(values)
        return (
            not violations.size
            or np.linalg.matrix_rank(violations, rtol=1e-6) == violations.shape[1]
        )

    def next_increment(self, values: Array, schedule: Schedule) -> Schedule:
        """Go on until 30% of the particles are inside, and until the kernels dominate the density."""
        is_rare, has_equalities = self.holds(values).mean() < 0.3, len(self._equalities.scales) > 0
        if schedule.progress < 1 - 1e-12:
            return Schedule(1 - schedule.progress if is_rare or has_equalities else 0.0)
        drift, stiffness = abs(self.drift(values, schedule)), _SWEEP + schedule.equality_stiffness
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

    def holds(self, values: Array) -> NDArray[np.bool_]:
        """Test that the hypothesis fails."""
        return ~super().holds(values)
