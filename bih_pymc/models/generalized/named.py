"""Each cluster's coefficients as functions of a density's points and effects, for `probability/effects`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from bih_pymc.hypotheses import Array
from bih_pymc.models.regression.likelihoods import KnownVariances
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.effects.laplace import LaplaceApproximation
from bih_pymc.probability.effects.named import Function, NamedEffects, StandardEffects
from bih_pymc.probability.resampling import Weighted

if TYPE_CHECKING:
    from bih_pymc.models.generalized.density import PriorDensity
    from bih_pymc.models.generalized.posterior import GlmmPosterior, GlmPosterior

type Deviations = Callable[[Array, Array, Array], Sequence[Array]]
"""Maps n rows of the coefficients, the other parameters and a density's effects to each grouping's `u`."""


def _values_of(
    density: "PriorDensity", deviations: Deviations, positions: Sequence[int]
) -> Function:
    """Return the function that gives some parameters, of which the clusters' coefficients come last."""
    clusters = density.spec.cluster_coefficients
    assert clusters is not None
    shared = [position for position in positions if position < clusters.start]
    matrix = sparse.csr_array(clusters.rows(positions[len(shared) :]))

    def values(points: Array, effects: Array) -> Array:
        coefficients, others = density.parameters_at(points)
        parts = (u.reshape(len(points), -1).T for u in deviations(coefficients, others, effects))
        own = (matrix @ np.vstack([coefficients.T, *parts])).T
        return np.hstack([density.values(points)[:, shared], own]) if shared else own

    return values


def _standard(density: "PriorDensity", deviations: Deviations) -> StandardEffects:
    clusters = density.spec.cluster_coefficients
    assert clusters is not None
    size = clusters.matrix.shape[1] - clusters.n_fixed
    return StandardEffects(
        density.log_density,
        clusters.positions,
        size,
        lambda positions: _values_of(density, deviations, positions),
        max(BATCH_SIZE // (4 * size), 1),
    )


def prior_effects(density: "PriorDensity") -> StandardEffects:
    """Return the effects under the prior, where they are standard normal times their covariance's factor."""
    spec = density.spec

    def deviations(coefficients: Array, others: Array, z: Array) -> list[Array]:
        if not spec.random_effects:
            return [others[:, :1] * z]
        ends = np.cumsum([math.prod(each.shape) for each in spec.random_effects])[:-1]
        factors = spec.covariances(spec.by_variable(others)).factors
        return [
            each.deviations(part.reshape(-1, *each.shape), factor)
            for each, part, factor in zip(
                spec.random_effects, np.hsplit(z, ends), factors, strict=True
            )
        ]

    return _standard(density, deviations)


def study_offsets(density: "GlmPosterior", coefficients: Array, tau: Array, z: Array) -> Array:
    """Return each study's deviation over `tau` (n, 1), given its estimate and standard normal z."""
    spec, likelihood = density.spec, density.spec.likelihood
    assert isinstance(likelihood, KnownVariances)
    stated = density.adjusted.stated(coefficients) if density.adjusted else coefficients
    residuals = likelihood.y - stated @ spec.matrix(np.arange(len(likelihood.y)))
    totals = likelihood.variances + tau**2
    return tau * residuals / totals + np.sqrt(likelihood.variances / totals) * z


def study_effects(density: "GlmPosterior") -> StandardEffects:
    """Return the studies' effects under the posterior. Each is normal given its own estimate."""
    return _standard(density, lambda beta, tau, z: [tau * study_offsets(density, beta, tau, z)])


@dataclass
class MixedEffects(NamedEffects):
    """The random effects under the posterior of a mixed model."""

    density: "GlmmPosterior"
    is_exact = has_fixed_slopes = True

    def __post_init__(self) -> None:
        clusters = self.density.spec.cluster_coefficients
        assert clusters is not None
        self.positions, self.batch_size = clusters.positions, self.density.effects.batch_size

    def laplace(self, points: Array) -> LaplaceApproximation:
        return self.density.effects.laplace(points)

    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        return self.density.effects.weigh(points, rng, keeps_effects=True)

    def log_rest(self, points: Array) -> Array:
        return self.density.completed(
            np.zeros(len(points)), points, self.density.parameters_at(points)[1]
        )

    def values_of(self, positions: Sequence[int]) -> Function:
        pairs = list(zip(self.density.spec.random_effects, self.density.design.spans, strict=True))

        def deviations(coefficients: Array, others: Array, effects: Array) -> list[Array]:
            return [
                each.deviations(effects[:, span].reshape(-1, *each.shape)) for each, span in pairs
            ]

        return _values_of(self.density, deviations, positions)
