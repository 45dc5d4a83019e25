"""The prior and the posterior as densities, in coordinates in which the prior is standard normal."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.rows import ModelRows
from bih_pymc.models.regression.parameter_priors import HalfT, ParameterPrior
from bih_pymc.models.regression.random_effects import cov_factors_of
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.probability.sampling.densities import Drawless
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.probability.sampling.peaks import Peaked
from bih_pymc.probability.sampling.survey import Structure

_ZERO = -5.8
"""The score at which an SD is as good as zero: about 4e-9 of its scale."""


class Point(NamedTuple):
    """The parameters at some points."""

    coefficients: Array
    variance_params: Array
    """The elements of all variables that have a `ParameterPrior`."""
    aux_params: Array
    """The `variance_params` that belong to the likelihood."""
    cov_factors: list[Array]
    """The Cholesky factor of each grouping's covariance."""
    score_variance: Array
    """One column, or none if the model has no such variance. In a two-level model `V` follows."""

    def taking(self, rows: slice) -> "Point":
        """Return some of the points."""
        arrays = self.coefficients[rows], self.variance_params[rows], self.aux_params[rows]
        return Point(*arrays, [root[rows] for root in self.cov_factors], self.score_variance[rows])


class PriorDensity(Peaked):
    """A point holds a standard normal score for each parameter but the SDs in `zeros`."""

    work = 200.0

    def __init__(
        self,
        rows: ModelRows,
        normal: NormalPrior,
        other_priors: tuple[ParameterPrior, ...],
        zeros: frozenset[int] = frozenset(),
    ) -> None:
        self.rows, self.normal, self.other_priors, self.zeros = rows, normal, other_priors, zeros
        self.count = len(normal.names)
        self._ends = np.cumsum([self.count, *(other.size for other in other_priors)]).tolist()
        self._kept = [k for k in range(self._ends[-1]) if k not in zeros]
        self.mode, self.chol = np.zeros(len(self._kept)), np.eye(len(self._kept))

    def _spans(self) -> Iterator[tuple[ParameterPrior, slice]]:
        return ((other, slice(*self._ends[k : k + 2])) for k, other in enumerate(self.other_priors))

    @cached_property
    def edges(self) -> Mapping[int, float]:
        """The log prior density at zero of each SD."""
        return {
            position: float(log_density)
            for other, span in self._spans()
            if isinstance(other, HalfT)
            for position, log_density in enumerate(other.log_densities(np.zeros(1)), span.start)
        }

    def at_zero(self, positions: frozenset[int]) -> Self:
        """Return the density of the model in which some SDs are zero."""
        return type(self)(self.rows, self.normal, self.other_priors, positions)

    def at(self, points: Array) -> Point:
        """Return the parameters at some points."""
        scores, normal = np.full((len(points), self._ends[-1]), _ZERO), self.normal
        scores[:, self._kept] = points[:, : len(self._kept)]
        z, none = scores[:, : self.count], scores[:, :0]
        parts = {
            other.variable.name: other.from_normal(scores[:, span]) for other, span in self._spans()
        }
        variance_params = np.hstack([none, *parts.values()])
        sds, partials = parts.pop("sd", none), parts.pop("V_partials", none)
        aux_params = np.hstack([none, *parts.values()])
        cov_factors = cov_factors_of(self.rows.random_effects, sds.T, partials.T)
        coefficients, variance = normal.centre + z @ normal.root.T, none
        if self.rows.has_score_variance:
            pairs = zip(self.rows.random_effects, cov_factors, strict=True)
            variance = (
                aux_params
                + np.sum([each.variance(root, np) for each, root in pairs], axis=0)[:, None]
            )
            if [len(each.grouping.brackets) for each in self.rows.random_effects] == [1]:
                factor = self.rows.random_effects[0].uncentred(cov_factors[0], np)
                variance = np.hstack([variance, (factor @ factor.mT).reshape(len(points), -1)])
        if scaling := normal.scaling:
            factor = scaling.factor(
                dict(enumerate(np.hstack([variance_params, variance]).T, self.count))
            )
            scaled = z @ np.linalg.solve(normal.root, scaling.columns) + scaling.offsets
            coefficients += (factor[:, None] - 1) * scaled @ scaling.columns.T
        return Point(coefficients, variance_params, aux_params, cov_factors, variance)

    def values(self, points: Array) -> Array:
        """Return all parameters that a hypothesis can name."""
        point = self.at(points)
        return np.hstack([point.coefficients, point.variance_params, point.score_variance])

    def points(self, values: Array) -> Array:
        """Return the points of some values, as if no part of the prior grew with an SD."""
        z = np.linalg.solve(self.normal.root, (values[:, : self.count] - self.normal.centre).T).T
        return np.hstack([z, *(other.to_normal(values[:, span]) for other, span in self._spans())])[
            :, self._kept
        ]

    def prior_points(self, rng: np.random.Generator, size: int) -> Array:
        """Return points from the prior."""
        return rng.standard_normal((size, len(self._kept)))

    def log_density(self, points: Array) -> Array:
        """Return the log prior density."""
        self.spent += len(points)
        return (
            np.einsum("ij,ij->i", points, points) / -2 - points.shape[1] * math.log(2 * math.pi) / 2
        )

    def gradient(self, points: Array) -> Array:
        """Return the gradient by the coordinates that `chol` whitens."""
        return -points @ self.chol

    @property
    def target(self) -> Drawless:
        """The parameters that `values` returns, and the work of one point."""
        return Drawless(range(self.values(self.mode[None]).shape[1]), self.work, self.values)

    @property
    def structure(self) -> Structure:
        """What the search for modes may rely on: given the SDs, there is one."""
        scales = np.flatnonzero(np.isin(self._kept, list(self.edges)))
        return Structure(
            prior_points=self.prior_points,
            may_have_modes=not self.is_nested,
            scales=scales,
            has_draws=False,
            integrand=self,
        )

    def integrator(self, rng: np.random.Generator) -> Integrator:
        """Return importance sampling under this density."""
        return Integrator(self.target, rng, self.structure)
