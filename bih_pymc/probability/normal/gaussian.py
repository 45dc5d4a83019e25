"""Hypotheses under a normal distribution or a scale mixture of normals.

Linear equalities are imposed exactly, and give their density at zero. Linear inequalities then go to
`union_mass`. Nonlinear constraints are counted or importance sampled, as `best_mass` chooses.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.hypotheses.standardized import at_variances
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.counting import counted_mass, uncountable_error
from bih_pymc.probability.density import Density
from bih_pymc.probability.estimate import Effort, Estimate, Mass
from bih_pymc.probability.independent.marginals import independent_mass
from bih_pymc.probability.independent.tabulated import variance_marginal
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.unions import union_mass
from bih_pymc.probability.sampling.integrator import Integrator


class Conditioned(NamedTuple):
    """A mixture given some equalities, and their joint density at zero if there are any."""

    mixture: NormalMixture
    density: Estimate | None = None

    def times(self, mass: Mass) -> Mass:
        """Multiply the mass of the inequalities by the density of the equalities."""
        return mass if self.density is None else Mass(self.density * mass.inside)


@dataclass(frozen=True)
class Gaussian:
    """The coefficients of a mixture as the first parameters, and its variance as the last."""

    mixture: NormalMixture

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of a hypothesis by the best route."""
        hypothesis = self.settled(hypothesis)
        given = Conditioned(self.mixture) if self.is_curved(hypothesis) else self.given(hypothesis)
        mixture, density = given
        rest = replace(hypothesis, equalities=()) if density else hypothesis

        def count() -> Mass:
            if any(self._variance in region.parameters for region in rest.regions):
                mass = Gaussian(mixture).count(rest, effort)
            else:
                # The errors of the two sides add up, and each may be counted.
                mass = union_mass(mixture, rest.regions, effort.scaled(0.45))
            return Mass(mass.inside) if density else mass

        def integrator() -> Integrator:
            return Integrator(MixtureTarget(mixture, rest), effort.rng)

        exact = partial(Gaussian(mixture)._exact, rest, effort)
        return given.times(best_mass(rest, effort, exact=exact, count=count, integrator=integrator))

    def _exact(self, hypothesis: Hypothesis, effort: Effort) -> Mass | None:
        """Return the mass of linear inequalities on the coefficients, or of any on the variance alone."""
        if hypothesis.has_equality:
            return None
        if not hypothesis.regions[0].parameters:
            return Mass(Estimate(0.0))
        if hypothesis.parameters == [self._variance] and self.mixture.log_variance is None:
            return independent_mass({self._variance: variance_marginal(self.mixture)}, hypothesis)
        if self._variance in hypothesis.parameters or hypothesis.nonlinear:
            return None
        return union_mass(self.mixture, hypothesis.regions, effort)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count independent draws, made under the equalities if there are any."""
        hypothesis = self.settled(hypothesis)
        given = self.given(hypothesis)
        draw = partial(given.mixture.draw, hypothesis.parameters, effort.rng)
        return given.times(counted_mass(draw, hypothesis, effort.precision))

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw independently."""
        return self.mixture.draw(hypothesis.parameters, rng, size)

    @property
    def _variance(self) -> int:
        return len(self.mixture.origin)

    def settled(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return a hypothesis with the value of a known variance in place of its name."""
        known = self.mixture.log_variance
        if known is None:
            return hypothesis
        return at_variances(hypothesis, {self._variance: math.exp(known)})

    def is_curved(self, hypothesis: Hypothesis) -> bool:
        """Return whether the equalities leave something other than a mixture of normals."""
        mixed = (self._variance in r.parameters and len(r.terms) > 1 for r in hypothesis.equalities)
        return bool(hypothesis.nonlinear_equalities) or any(mixed)

    def given(self, hypothesis: Hypothesis) -> Conditioned:
        """Condition on the equalities of a hypothesis."""
        if not hypothesis.has_equality:
            return Conditioned(self.mixture)
        if self.is_curved(hypothesis):
            raise uncountable_error(hypothesis)
        on_variance = [row for row in hypothesis.equalities if self._variance in row.parameters]
        mixture = self.mixture
        if rows := [row for row in hypothesis.equalities if row not in on_variance]:
            mixture = mixture.restricted(rows)
        for row in on_variance:
            log_variance = math.log(-row.constant / row.terms[0][1])
            log_constant = mixture.log_constant - math.log(abs(row.constant))
            mixture = replace(mixture, log_variance=log_variance, log_constant=log_constant)
        log_density = mixture.log_evidence - self.mixture.log_evidence
        return Conditioned(mixture, Estimate(log_density) * self.mixture.quadrature_error)


def exchangeable_mass(hypothesis: Hypothesis, effort: Effort) -> Mass:
    """Return the mass of an order, which is the same under all exchangeable distributions."""
    size = len(hypothesis.parameters)
    standard = Gaussian(NormalMixture.normal(np.zeros(size), np.eye(size)))
    return standard.mass(hypothesis.renumbered(hypothesis.parameters), effort)


class MixtureTarget(Density):
    """The density of a mixture, whose points hold its z, and then the log of an unknown variance."""

    def __init__(self, mixture: NormalMixture, hypothesis: Hypothesis) -> None:
        self.mixture, self.positions = mixture, hypothesis.parameters
        self.work = 30.0 * (mixture.basis.shape[1] + 1)
        self._unknown = mixture.log_variance is None

    def draw_points(self, rng: np.random.Generator, size: int) -> Array:
        mixture, count = self.mixture, self.mixture.basis.shape[1]
        plain = replace(mixture, origin=np.zeros(count), basis=np.eye(count))
        *z, variance = plain.draw(range(count), rng, size).values()
        return np.column_stack([*z, np.log(variance)] if self._unknown else z)

    def everything(self, points: Array) -> Array:
        """Return the coefficients and the variance at some points."""
        z, s = self._split(points)
        return np.column_stack([self.mixture.origin + z @ self.mixture.basis.T, np.exp(s)])

    def values(self, points: Array) -> Array:
        return self.everything(points)[:, self.positions]

    def log_density_and_gradient(self, points: Array, cotangent: Array) -> tuple[Array, Array]:
        mixture, (z, s) = self.mixture, self._split(points)
        by_parameter = np.zeros((len(z), len(mixture.origin) + 1))
        by_parameter[:, self.positions] = cotangent
        prior_slope = np.zeros_like(z) if mixture.flat else z
        residuals = mixture.weight * (z - mixture.centre)
        data = np.exp(-s) * (mixture.rate + (residuals * (z - mixture.centre)).sum(axis=1) / 2)
        gradient = by_parameter[:, :-1] @ mixture.basis - prior_slope
        gradient -= np.exp(-s)[:, None] * residuals
        if self._unknown:
            by_s = data - mixture.shape + by_parameter[:, -1] * np.exp(s)
            gradient = np.column_stack([gradient, by_s])
        return -mixture.shape * s - (prior_slope**2).sum(axis=1) / 2 - data, gradient

    def _split(self, points: Array) -> tuple[Array, Array]:
        if self._unknown:
            return points[:, :-1], points[:, -1]
        return points, np.full(len(points), self.mixture.log_variance)
