"""The default prior of many simulated studies at once, where all groups are equally large.

`priors.default` resolves one study at a time, and a plan has thousands at each sample size. With
equal groups its rule reduces to a few operations on arrays of shape (studies, groups):

1. `covering` centres the prior on the boundaries, and makes it cover each group's interval.
2. `narrowing` applies `priors.many_contrasts` to a tie of all groups.

It marks the studies for which that is not the whole rule, and those are resolved one by one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import orth

from bih_pymc.hypotheses import Array, Hypothesis, matrix_form
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.priors import widths
from bih_pymc.priors.boundaries import Boundary, boundaries
from bih_pymc.priors.builder_prior import moved
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.linked_sets import linked_sets, solved
from bih_pymc.priors.many_contrasts import MOST_GAIN, SMALL_TIE, balanced_width_factors
from bih_pymc.priors.ties import tie_of
from bih_pymc.probability.normal.batches import DenseNormals

_VAGUE = 1e9
"""The prior SD that stands for an infinite one, in residual SDs. It shrinks means by less than rounding."""


@dataclass(frozen=True)
class BalancedRule:
    """What `priors.default.resolved` comes to where all groups have intervals of one length."""

    unit: LinearSummary
    """The design, with a residual variance of 1."""
    is_known: bool
    """Whether the residual variance is known."""
    means: Array
    """The sample means, of shape (studies, groups)."""
    scales: Array
    """The residual SD of each study, in a column."""

    def covering(
        self, settings: Encompassing, hypotheses: Sequence[Hypothesis]
    ) -> tuple[Array, Array]:
        """Return the prior means and SDs before any tie is narrowed, with a row for each study."""
        means, everyone = self.means, np.arange(self.means.shape[1])
        centres = np.broadcast_to(_midrange(means), means.shape)
        if settings.is_vague:
            return centres, np.broadcast_to(_VAGUE * self.scales, means.shape)
        plain, is_centred = tuple(map(solved, hypotheses)), settings.mean is None
        sets = linked_sets(self.unit.layout, plain) if settings.sd is None else ()
        narrow = [each for each in sets if each.depends_on_width]
        taken = {position for each in narrow for position in each.coefficients}
        edges = [e for e in boundaries(plain, len(everyone)) if not e.contrast.parameters <= taken]
        placed = self._moved(centres, edges) if is_centred else np.full(means.shape, settings.mean)
        if settings.sd is not None:
            return placed, np.full(means.shape, settings.sd)
        fit = self.unit.pilot_estimate(1.0 if self.is_known else None)
        reach = np.maximum(_furthest(means - centres), _furthest(means - placed))
        reach += widths.Intervals(fit, everyone).half_widths[0] * self.scales
        sds = np.tile(np.maximum(reach, self.scales / 2), len(everyone))
        for each in narrow:
            cells, tested = each.cells, each.tested
            if is_centred:
                start = np.broadcast_to(_midrange(means[:, cells]), means.shape)
                misses = (means - self._moved(start, each.boundaries))[:, cells] @ tested.T @ tested
                if np.abs(tested.sum(axis=1)).max() < 1e-9:
                    misses -= _midrange(misses)
                placed[:, cells] = means[:, cells] - misses
            intervals = widths.levels(fit, cells).capped()
            reach = _furthest((means - placed)[:, cells]) + intervals.half_widths[0] * self.scales
            sds[:, cells] = np.maximum(reach, intervals.width(intervals.estimates) * self.scales)
        return placed, sds

    def narrowing(
        self, settings: Encompassing, hypotheses: Sequence[Hypothesis], centres: Array, sds: Array
    ) -> tuple[Array, NDArray[np.bool_]]:
        """Return the share of its width that the prior of all contrasts keeps in each study.

        The second array marks the studies in which `priors.ties` narrows only some contrasts.
        """
        studies, size = self.means.shape
        shares, is_partial = np.ones(studies), np.zeros(studies, dtype=bool)
        errors = self.scales * math.sqrt(size / self.unit.count)
        constraints = [row for each in hypotheses for row in each.constraints]
        are_contrasts = np.allclose(matrix_form(constraints, range(size))[0].sum(axis=1), 0)
        for tie in (tie_of(solved(each), size) for each in hypotheses):
            if settings.sd is not None or not tie.parameters:
                continue
            rows = orth(matrix_form(tie.constraints, range(size))[0].T).T
            own_centres, own_sds = self.covering(settings, [tie])
            is_centred = are_contrasts and np.allclose(
                centres / sds, own_centres / sds, rtol=0, atol=1e-9
            )
            if len(rows) <= SMALL_TIE:
                alone = self._log_marginals(rows, errors, own_centres, own_sds)
                gains = alone - self._log_marginals(rows, errors, centres, sds)
                is_partial |= gains > math.log(MOST_GAIN)
            elif is_centred and len(rows) == size - 1:
                squares = (((self.means - centres) @ rows.T / errors) ** 2).sum(axis=1)
                shares = balanced_width_factors(squares, (sds / errors)[:, 0], len(rows))
            else:
                is_partial[:] = True
        return shares, is_partial

    def _log_marginals(self, rows: Array, errors: Array, centres: Array, sds: Array) -> Array:
        """Return the log density of some contrasts' estimates, under independent normal priors."""
        cov_factors = np.hypot(sds, errors)[..., None] * np.eye(rows.shape[1])
        return DenseNormals(self.means - centres, cov_factors).given(rows, np.zeros(len(rows)))[1]

    def _moved(self, levels: Array, edges: Sequence[Boundary]) -> Array:
        """Move rows with one value throughout onto some boundaries, which is affine in that value."""
        names, size = self.unit.parameters.short_names, levels.shape[1]
        first, second = levels[0, 0], levels[0, 0] + self.scales[0, 0]
        one, other = (
            moved(np.full(size, level), np.eye(size), edges, [], names)[0]
            for level in (first, second)
        )
        return np.asarray(one + (levels - first) / (second - first) * (other - one))


def _midrange(rows: Array) -> Array:
    return np.asarray((rows.min(axis=1) + rows.max(axis=1))[:, None] / 2)


def _furthest(misses: Array) -> Array:
    return np.asarray(np.abs(misses).max(axis=1, keepdims=True))
