"""The maximum of a generalised model's likelihood."""

from collections.abc import Sequence

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.density import PriorDensity
from bih_pymc.models.generalized.posterior import FixedDensity
from bih_pymc.models.generalized.summary import GeneralizedSummary
from bih_pymc.probability.cones.estimates import Likelihood, PointEstimate, require_normal_shape

_KEPT = 1e-7
"""The share of the first fit's log prior that stays, so that a separated coefficient is finite."""


class _Unpenalised(FixedDensity):
    """The likelihood, in the coordinates of the first fit."""

    def log_density(self, points: Array) -> Array:
        return super().log_density(points) - (1 - _KEPT) * PriorDensity.log_density(self, points)

    def gradient(self, points: Array) -> Array:
        prior = -points * (np.arange(points.shape[1]) < self.count)
        return super().gradient(points) - (1 - _KEPT) * prior @ self.chol


def point_estimate(summary: GeneralizedSummary, named: Sequence[int]) -> PointEstimate:
    """Return the maximum likelihood estimates or, with random effects, those of the first fit.

    Hypotheses name the coefficients at the positions `named`.
    """
    rows, first = summary.rows, summary.fit.density
    size, normal = first.count, first.normal
    seen = sorted(set(range(size)) - summary.parameters.empty)
    if rows.random_effects:
        clusters = min(each.shape[0] for each in rows.random_effects)
        root = normal.root @ first.chol[:size]
        return PointEstimate(seen, first.outline[0, seen], root[seen], clusters)
    density = _Unpenalised(rows, normal, first.other_priors)
    density.mode, density.chol = first.mode, first.chol
    density.climb(1e-4)
    estimates, root = density.outline[0, :size], normal.root @ density.chol[:size, :size]

    def log_value(coefficients: Array, others: Array) -> float:
        moves = np.zeros(size)
        moves[seen] = coefficients - estimates[seen]
        # The nuisance parameters follow the coefficients, as they would under a normal likelihood.
        steps = np.append(np.linalg.solve(root, moves), others)
        return float(density.log_density((density.mode + density.chol @ steps)[None])[0])

    others = len(density.mode) - size
    likelihood = Likelihood(log_value, others, max(others, 1))
    found = PointEstimate(seen, estimates[seen], root[seen], rows.likelihood.cases, likelihood)
    names = {k: summary.parameters.names[k] for k in named if k < size}
    require_normal_shape(found, names, "evaluate() needs no estimate, and works here.")
    return found
