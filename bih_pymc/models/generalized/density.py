"""A regression's prior, in coordinates in which it is standard normal.

A *point* holds a standard normal score for each parameter: first the p coefficients, whitened by
their prior, and then the other parameters, each through its prior's quantile function. So any real
vector is allowed, and the prior needs no Jacobian.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.hypotheses.standardized import is_conditionally_normal
from bih_pymc.models.regression.parameter_priors import HalfT
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.counting import count_draws
from bih_pymc.probability.density import Density, Structure
from bih_pymc.probability.estimate import Effort, Estimate, Mass
from bih_pymc.probability.weighted import ByDensity

_ZERO = -5.8
"""The score at which an SD is as good as zero: about 4e-9 of its scale."""


class ParameterValues(NamedTuple):
    """The parameters at n points, each on its own scale."""

    coefficients: Array
    """Of shape (n, p)."""
    others: Array
    """A column for each further parameter that a hypothesis can name."""
    aux_params: Array
    """The columns of `others` that belong to the likelihood."""
    cov_factors: list[Array]
    """The Cholesky factor of each grouping's covariance, of shape (n, q, q)."""


class PriorDensity(Density):
    """The prior of all parameters but the SDs at the positions `zeros`, which are held at zero."""

    work, resolution, has_draws = 200.0, 0.01, False

    def __init__(
        self, spec: RegressionSpec, prior: JointPrior, zeros: frozenset[int] = frozenset()
    ) -> None:
        self.spec, self.prior, self.zeros = spec, prior, zeros
        self.n_coefficients = len(prior.names)
        ends = np.cumsum([self.n_coefficients, *(each.size for each in prior.others)]).tolist()
        self._spans = [(each, slice(*ends[k : k + 2])) for k, each in enumerate(prior.others)]
        self._size, self._kept = ends[-1], [k for k in range(ends[-1]) if k not in zeros]
        self.mode, self.chol = np.zeros(len(self._kept)), np.eye(len(self._kept))
        self.positions = range(self.values(self.mode[None]).shape[1])

    @cached_property
    def edges(self) -> Mapping[int, float]:
        return {
            position: float(log_density)
            for each, span in self._spans
            if isinstance(each, HalfT)
            for position, log_density in enumerate(each.log_density(np.zeros(1)), span.start)
        }

    def at_zero(self, positions: frozenset[int]) -> Self:
        return type(self)(self.spec, self.prior, positions)

    @property
    def structure(self) -> Structure:
        scales = [k for k, position in enumerate(self._kept) if position in self.edges]
        return Structure(scales=scales, prior_points=self.prior_points)

    def at(self, points: Array) -> ParameterValues:
        """Return the parameters at some points. Any further columns are ignored."""
        scores, prior = np.full((len(points), self._size), _ZERO), self.prior
        scores[:, self._kept] = points[:, : len(self._kept)]
        z, none = scores[:, : self.n_coefficients], scores[:, :0]
        named = {
            each.variable.name: each.from_normal(scores[:, span]) for each, span in self._spans
        }
        aux_params = np.hstack([none, *(named[k] for k in named if k not in ("sd", "V_partials"))])
        factors, others = self.spec.covariances(named).factors, np.hstack([none, *named.values()])
        if self.spec.has_score_variance:
            others = np.column_stack(list(self.spec.variance_values(others).values()))
        coefficients = prior.centre + z @ prior.cov_factor.T
        if scaling := prior.scaling:  # The prior of a standardised effect grows with an SD.
            factor = scaling.factor(dict(enumerate(others.T, self.n_coefficients)))
            scaled = z @ np.linalg.solve(prior.cov_factor, scaling.columns) + scaling.offsets
            coefficients += (factor[:, None] - 1) * scaled @ scaling.columns.T
        return ParameterValues(coefficients, others, aux_params, factors)

    def values(self, points: Array) -> Array:
        return np.hstack(self.at(points)[:2])

    def points(self, values: Array) -> Array:
        """Return the points of some values, as if no part of the prior grew with an SD."""
        deviations = values[:, : self.n_coefficients] - self.prior.centre
        others = (each.to_normal(values[:, span]) for each, span in self._spans)
        return np.hstack([np.linalg.solve(self.prior.cov_factor, deviations.T).T, *others])[
            :, self._kept
        ]

    def prior_points(self, rng: np.random.Generator, size: int) -> Array:
        """Return draws from the prior, of shape (size, d)."""
        return rng.standard_normal((size, len(self._kept)))

    def log_density(self, points: Array) -> Array:
        self.spent += len(points)
        squares = np.einsum("ij,ij->i", points, points)
        return -(squares + points.shape[1] * math.log(2 * math.pi)) / 2

    def gradient(self, points: Array) -> Array:
        return -points @ self.chol


@dataclass(frozen=True)
class RegressionPrior(ByDensity):
    """The prior as a distribution. Its coefficients are normal given the rest, so most masses are exact."""

    density: PriorDensity

    def evidence(self, effort: Effort) -> Estimate:
        return Estimate(0.0)

    def _inside(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        prior, size = self.density.prior, self.density.n_coefficients

        def exact() -> Mass | None:
            is_normal = max(hypothesis.parameters, default=0) < size and not prior.scaling
            if is_normal or is_conditionally_normal(hypothesis, range(size)):
                return prior.given_variances(partial(self._drawn, size)).mass(hypothesis, effort)
            return None

        count = partial(self.count, hypothesis, effort)
        integrator = partial(self.integrator, effort.rng)
        return best_mass(hypothesis, effort, exact=exact, count=count, integrator=integrator)

    def _drawn(self, first: int, rng: np.random.Generator, size: int) -> Values:
        """Return draws of the parameters from the position `first` on."""
        values = self.density.values(self.density.prior_points(rng, size))
        return dict(enumerate(values.T[first:], first))

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        return count_draws(self, hypothesis, effort, 20 * len(self.density.mode))

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        return self._drawn(0, rng, size)
