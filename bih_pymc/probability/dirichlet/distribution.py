"""The mass of a hypothesis under independent Dirichlet distributions, by the first way that applies.

1. Equalities that fix shares, or that make a table independent, have closed forms.
2. An order on independent rates, odds, odds ratios or totals is counted or integrated.
3. Anything else is simulated, in the logs of the gamma variables that the shares are made of.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.constants import RANK_TOLERANCE
from bih_pymc.probability.counting import count_draws
from bih_pymc.probability.density import Density
from bih_pymc.probability.dirichlet.fixed import fixed_probabilities
from bih_pymc.probability.dirichlet.independence import independent_grids
from bih_pymc.probability.dirichlet.products import Cells
from bih_pymc.probability.dirichlet.quantities import independent_forms
from bih_pymc.probability.estimate import Bound, Effort, Estimate, Mass, Route
from bih_pymc.probability.independent.marginals import independent_mass
from bih_pymc.probability.normal.gaussian import exchangeable_mass
from bih_pymc.probability.sampling.integrator import Integrator

_NEGLIGIBLE_LOG_MASS = -150.0
"""Below 1e-65, a bound on a mass says all that a reader needs, so it is not worth a simulation."""


@dataclass(frozen=True)
class Dirichlets:
    """Cells with Dirichlet `shapes`; those with the same number in `simplex` add up to one."""

    shapes: Array
    simplex: NDArray[np.intp]

    @cached_property
    def _simplexes(self) -> list[Cells]:
        order = self.simplex.argsort(kind="stable")
        ends = np.bincount(self.simplex).cumsum()[:-1]
        return [frozenset(cells.tolist()) for cells in np.split(order, ends)]

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        if not hypothesis.parameters:
            return Mass(Estimate(0.0))
        if fixed := fixed_probabilities(self.shapes, self.simplex, hypothesis):
            return Mass(self.mass(fixed.rest, effort).inside * Estimate(fixed.log_density))
        if grids := independent_grids(self.simplex, hypothesis):
            return Mass(Estimate(sum(grid.log_density(self.shapes) for grid in grids)))
        return best_mass(
            hypothesis,
            effort,
            exact=lambda: self._exact(hypothesis, effort) or self._bounded(hypothesis, effort),
            count=partial(self.count, hypothesis, effort),
            integrator=lambda: Integrator(LogGammas(self, hypothesis.parameters), effort.rng),
        )

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        return count_draws(self, hypothesis, effort, cost=0.0)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        cells = LogGammas(self, hypothesis.parameters).draw(rng, size)
        return dict(zip(hypothesis.parameters, cells.T, strict=True))

    def only(self, is_kept: NDArray[np.bool_]) -> "Dirichlets":
        """Return the distribution of some whole simplexes."""
        simplex = np.unique(self.simplex[is_kept], return_inverse=True)[1]
        return Dirichlets(self.shapes[is_kept], simplex)

    def normalised(self, gammas: Array) -> Array:
        """Divide gamma variables, which lie along the last axis, by the totals of their simplexes."""
        totals = np.zeros((*gammas.shape[:-1], self.simplex.max() + 1))
        np.add.at(totals.T, self.simplex, gammas.T)
        return np.asarray(gammas / np.maximum(totals, 1e-300)[..., self.simplex])

    def _bounded(self, hypothesis: Hypothesis, effort: Effort) -> Mass | None:
        """Bound what a union leaves out by what one of its regions does, if that is negligible."""
        if hypothesis.has_equality or len(hypothesis.regions) == 1:
            return None
        parts = (replace(hypothesis, regions=(region,)) for region in hypothesis.regions)
        masses = (self._exact(part, effort) for part in parts)
        least = min((m.outside.log_value for m in masses if m and m.outside), default=0.0)
        bound = Estimate(least, np.inf, frozenset({Route.QUADRATURE}), Bound.BELOW)
        return Mass.beyond(bound) if least < _NEGLIGIBLE_LOG_MASS else None

    def _shape(self, cells: Cells) -> float:
        return float(self.shapes[list(cells)].sum())

    def _exact(self, hypothesis: Hypothesis, effort: Effort) -> Mass | None:
        forms = independent_forms(hypothesis, self._simplexes, self._shape)
        for form, marginals, factor in forms:
            alike = form.is_order and len(set(marginals.values())) == 1
            mass = exchangeable_mass(form, effort) if alike else independent_mass(marginals, form)
            if mass:
                return Mass(mass.inside * factor, mass.outside) if factor else mass
        return None


class LogGammas(Density):
    """The density of some cells, whose points are the logs of independent gamma variables.

    There is one for each cell, and one for the rest of each simplex that has other cells.
    """

    def __init__(self, shares: Dirichlets, positions: Sequence[int]) -> None:
        self.positions, named = positions, list(positions)
        used, simplex = np.unique(shares.simplex[named], return_inverse=True)
        totals = np.bincount(shares.simplex, shares.shapes)[used]
        rest = totals - np.bincount(simplex, shares.shapes[named])
        kept = np.flatnonzero(rest > RANK_TOLERANCE)
        self._shapes = np.concatenate([shares.shapes[named], rest[kept]])
        self._simplex = np.concatenate([simplex, kept])
        self._members = np.eye(len(used))[self._simplex]
        self.work = 60.0 * len(self._shapes)

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        """Draw the cells, in the shape (size, cells)."""
        gammas = rng.standard_gamma(self._shapes, (size, len(self._shapes)))
        return self._normalised(gammas)[:, : len(self.positions)]

    def _normalised(self, gammas: Array) -> Array:
        return gammas / np.maximum(gammas @ self._members, 1e-300)[:, self._simplex]

    def draw_points(self, rng: np.random.Generator, size: int) -> Array:
        gammas = rng.standard_gamma(self._shapes, (size, len(self._shapes)))
        return np.log(np.maximum(gammas, 1e-300))

    def values(self, points: Array) -> Array:
        return self._normalised(np.exp(points))[:, : len(self.positions)]

    def log_density_and_gradient(self, points: Array, cotangent: Array) -> tuple[Array, Array]:
        gammas = np.exp(points)
        cells, scaled = self._normalised(gammas), np.zeros(points.shape)
        scaled[:, : cotangent.shape[1]] = cells[:, : cotangent.shape[1]] * cotangent
        totals = (scaled @ self._members)[:, self._simplex]
        gradient = self._shapes - gammas + scaled - cells * totals
        return points @ self._shapes - gammas.sum(axis=1), gradient
