"""A regression's prior, in coordinates in which it is standard normal.

A *point* holds a standard normal z for each parameter, in the order of `spec.parameters`:

- The p coefficients are `prior.centre + prior.cov_factor @ z`.
- Each of the *others* is its own prior's quantile at `Phi(z)`: the probability integral transform. They
  are the likelihood's auxiliary parameters, such as a residual variance, and then the random effects' SDs
  and partial correlations.

So any real vector is a point, and no density here needs a Jacobian. The random effects themselves
are never among the coordinates.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.hypotheses.standardized import is_conditionally_normal
from bih_pymc.models.generalized.cluster_prior import product_mass
from bih_pymc.models.generalized.named import prior_effects
from bih_pymc.models.regression.parameter_priors import HalfT
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.counting import count_draws
from bih_pymc.probability.density import Density, Structure
from bih_pymc.probability.effects.named import NamedEffects, StandardEffects, names_effects
from bih_pymc.probability.estimate import Effort, Estimate, Mass
from bih_pymc.probability.weighted import ByDensity

_ZERO = -5.8
"""The z of an SD that is held at zero. It gives 4e-9 of the scale, and keeps a covariance invertible."""


class PriorDensity(Density):
    """The prior of all parameters but the SDs at the positions `zeros`, which are held at zero."""

    work, has_draws = 200.0, False  # The work is measured, here and in the subclasses.
    resolution = 0.01  # A posterior's gradient is partly made of differences itself.

    def __init__(
        self, spec: RegressionSpec, prior: JointPrior, zeros: frozenset[int] = frozenset()
    ) -> None:
        self.spec, self.prior, self.zeros = spec, prior, zeros
        self.n_coefficients = len(prior.names)
        ends = np.cumsum([self.n_coefficients, *(each.size for each in prior.others)]).tolist()
        self._spans = [(each, slice(*ends[k : k + 2])) for k, each in enumerate(prior.others)]
        """The prior of each other variable, and the positions of its elements."""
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

    @cached_property
    def named_effects(self) -> NamedEffects | None:
        return prior_effects(self) if self.spec.cluster_coefficients else None

    def at_zero(self, positions: frozenset[int]) -> Self:
        return type(self)(self.spec, self.prior, positions)

    @property
    def structure(self) -> Structure:
        scales = [k for k, position in enumerate(self._kept) if position in self.edges]
        return Structure(scales=scales, prior_points=self.prior_points)

    def parameters_at(self, points: Array) -> tuple[Array, Array]:
        """Return the coefficients (n, p) and the others (n, k). Columns past a point's own are ignored."""
        all_z, prior = np.full((len(points), self._size), _ZERO), self.prior
        all_z[:, self._kept] = points[:, : len(self._kept)]
        z = all_z[:, : self.n_coefficients]
        parts = (each.from_normal(all_z[:, span]) for each, span in self._spans)
        coefficients, others = prior.centre + z @ prior.cov_factor.T, np.hstack([z[:, :0], *parts])
        if scaling := prior.scaling:  # The prior of a standardised effect grows with an SD.
            # Its part `columns @ z` becomes `columns @ (factor * z + (factor - 1) * offsets)`.
            factor = scaling.factor(self.spec.variance_values(others))
            scaled = z @ np.linalg.solve(prior.cov_factor, scaling.columns) + scaling.offsets
            coefficients += (factor[:, None] - 1) * scaled @ scaling.columns.T
        return coefficients, others

    def values(self, points: Array) -> Array:
        coefficients, others = self.parameters_at(points)
        return np.column_stack([coefficients, *self.spec.variance_values(others).values()])

    def points_of(self, values: Array) -> Array:
        """Invert `values`, but for any `prior.scaling`. That is near enough for the start of a search."""
        deviations = values[:, : self.n_coefficients] - self.prior.centre
        z = np.linalg.solve(self.prior.cov_factor, deviations.T).T
        others = (each.to_normal(values[:, span]) for each, span in self._spans)
        return np.hstack([z, *others])[:, self._kept]

    def prior_points(self, rng: np.random.Generator, size: int) -> Array:
        """Return draws from the prior, of shape (size, d)."""
        return rng.standard_normal((size, len(self._kept)))

    def log_density(self, points: Array) -> Array:
        """Return the log prior. A subclass adds the log likelihood."""
        self.spent += len(points)
        squares = np.einsum("ij,ij->i", points, points)
        return -(squares + points.shape[1] * math.log(2 * math.pi)) / 2

    def gradient(self, points: Array) -> Array:
        return -points @ self.chol  # By the whitened coordinates, as in every `Density`.


@dataclass(frozen=True)
class RegressionPrior(ByDensity):
    """The prior as a `Distribution`, which gives a hypothesis's complexity.

    The coefficients are normal given the others, so most masses are exact. The rest are counted from
    draws, or found by importance sampling as in a posterior.
    """

    density: PriorDensity

    def evidence(self, effort: Effort) -> Estimate:
        return Estimate(0.0)

    def _inside(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        prior, size = self.density.prior, self.density.n_coefficients
        self._require_finite_density(hypothesis)

        def exact() -> Mass | None:
            if names_effects(self.density, hypothesis):
                return product_mass(self.density, hypothesis, effort)
            is_normal = max(hypothesis.parameters, default=0) < size and not prior.scaling
            if is_normal or is_conditionally_normal(hypothesis, range(size)):
                return prior.given_variances(partial(self._drawn, size)).mass(hypothesis, effort)
            return None

        count = partial(self.count, hypothesis, effort)
        integrator = partial(self.integrator, effort.rng)
        return best_mass(hypothesis, effort, exact=exact, count=count, integrator=integrator)

    def _require_finite_density(self, hypothesis: Hypothesis) -> None:
        """Refuse equalities that say of the random effects alone that they are zero or alike."""
        clusters = self.density.spec.cluster_coefficients
        if clusters and len(clusters.on_fixed_parts(hypothesis).ties) < len(hypothesis.ties):
            sd = "tau" if self.density.spec.studies else "sd[x|cluster]"
            raise ModelError(
                f"{hypothesis.name} gives several clusters the same effect, which has an infinite prior "
                f"density. That all have the same effect is '{sd} = 0'. For a few, use '~' and delta=."
            )

    def _drawn(self, first: int, rng: np.random.Generator, size: int) -> Values:
        """Return draws of the parameters from the position `first` on."""
        values = self.density.values(self.density.prior_points(rng, size))
        return dict(enumerate(values.T[first:], first))

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        # A quantile costs about as much as 20 random numbers.
        cost, effects = 20 * len(self.density.mode), self.density.named_effects
        if isinstance(effects, StandardEffects) and names_effects(self.density, hypothesis):
            cost += effects.size
        return count_draws(self, hypothesis, effort, cost)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        effects = self.density.named_effects
        if effects is None or not names_effects(self.density, hypothesis):
            return self._drawn(0, rng, size)
        values, points = (
            effects.values_of(hypothesis.parameters),
            self.density.prior_points(rng, size),
        )
        batches = np.array_split(points, math.ceil(size / effects.batch_size))
        drawn = np.hstack([values(x, effects.weigh(x, rng).points).T for x in batches])
        return dict(zip(hypothesis.parameters, drawn, strict=True))
