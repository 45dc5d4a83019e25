"""The posterior of a meta-analysis, whose coefficients are normal given `tau`, by quadrature over that."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.models.generalized.posterior import PosteriorDensity
from bih_pymc.models.regression.parameter_priors import HalfT
from bih_pymc.probability.estimate import Effort, Estimate, Mass, Route
from bih_pymc.probability.normal.batches import DenseNormals, WeightedNormals, log_determinant
from bih_pymc.probability.normal.conditional import Conditional
from bih_pymc.probability.normal.masses import Budget
from bih_pymc.probability.normal.mixture import Terms
from bih_pymc.probability.normal.unions import POINTS_EACH, ConditionalMass
from bih_pymc.probability.weighted import ByDensity

_WIDEST = 1e8
"""The largest `tau`, over the spread of the effects and of the priors."""
_RULE = Estimate(0.0, 1e-6, frozenset({Route.QUADRATURE}))
"""The number one, with the error of the trapezoidal rule."""


@dataclass(frozen=True)
class OverTau(ByDensity):
    """Hypotheses on the coefficients are exact. Others take importance sampling."""

    density: PosteriorDensity

    def _nodes(self) -> tuple[Array, Array]:
        """Return values of `tau` and their log prior weights. An even integrand suits the rule."""
        (other,), likelihood = self.density.other_priors, self.density.rows.likelihood
        assert isinstance(other, HalfT)
        if self.density.zeros:
            return np.zeros(1), np.zeros(1)
        least = min(math.sqrt(likelihood.variances.min()), other.scale)
        most = _WIDEST * max(
            np.ptp(likelihood.y), other.scale, np.abs(self.density.normal.root).max()
        )
        step = 0.45 / math.sqrt(len(likelihood.y) + min(other.df, 30) + 2)
        angles = np.arange(0, math.asinh(most / least), step)
        taus = least * np.sinh(angles)
        return taus, other.log_densities(taus) + np.log(
            step * least * np.cosh(angles) / np.where(angles, 1, 2)
        )

    @cached_property
    def _members(self) -> WeightedNormals:
        """The coefficients at each node, weighted by the prior times the likelihood."""
        (taus, logs), normal = self._nodes(), self.density.normal
        likelihood, matrix, counts = self.density.rows.compact
        counts = np.ones(len(likelihood.y)) if counts is None else counts
        # The triangle of the weighted rows and the prior's keeps the digits that their products would lose.
        rows = np.column_stack([matrix.T @ normal.root, likelihood.y - normal.centre @ matrix])
        prior, triangles = np.eye(len(matrix), len(matrix) + 1), []
        for k, tau in enumerate(taus):
            variances = likelihood.variances + tau**2
            triangles.append(
                np.linalg.qr(
                    np.vstack([rows * np.sqrt(counts / variances)[:, None], prior]), mode="r"
                )
            )
            logs[k] -= counts @ np.log(2 * math.pi * variances) / 2
        upper, rest = np.split(np.array(triangles), [len(matrix)], axis=2)
        roots = normal.root @ np.linalg.inv(upper[:, :-1])
        logs -= rest[:, -1, 0] ** 2 / 2 + log_determinant(upper[:, :-1])
        return WeightedNormals(
            DenseNormals(normal.centre + (roots @ rest[:, :-1])[..., 0], roots), logs
        )

    def evidence(self, effort: Effort) -> Estimate:
        """Return the marginal likelihood."""
        return Estimate(float(np.logaddexp.reduce(self._members.log_weights))) * _RULE

    def _is_on_coefficients(self, hypothesis: Hypothesis) -> bool:
        return max(hypothesis.parameters, default=0) < self.density.count

    def _inside(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        conditional = self._is_on_coefficients(hypothesis) and Conditional.of(
            hypothesis, self.density.count, {}
        )
        if not conditional or hypothesis.nonlinear:
            return super()._inside(hypothesis, effort)
        (normals, logs), named = self._members, conditional.positions
        given = conditional.members(
            DenseNormals(normals.mean[:, named], normals.cov_factor[:, named]), {}
        )
        logs = logs + given.log_weights - self.evidence(effort).log_value
        return conditional.mass(_Nodes(given.normals, logs), effort)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw the coefficients independently, or else choose among weighted points."""
        if not self._is_on_coefficients(hypothesis):
            return super().draw(hypothesis, rng, size)
        normals, logs = self._members
        chosen = rng.choice(len(logs), size, p=softmax(logs))
        return dict(
            enumerate(DenseNormals(normals.mean[chosen], normals.cov_factor[chosen]).draw(rng).T)
        )


@dataclass(frozen=True)
class _Nodes:
    """Normal distributions with log weights, as the `Mixture` whose masses `union_mass` adds up."""

    normals: DenseNormals
    log_weights: Array

    @property
    def typical(self) -> DenseNormals:
        return self.normals[(best := int(self.log_weights.argmax())) : best + 1]

    def average(self, integrand: ConditionalMass, effort: Effort, most_points: float) -> Estimate:
        total = float(np.logaddexp.reduce(self.log_weights))
        points = min(POINTS_EACH * len(self.log_weights), most_points)
        masses = integrand(self.normals, Budget(softmax(self.log_weights), points, effort.rng))
        terms = Terms(integrand, self.normals, self.log_weights - total, masses)
        return terms.refined_total(effort, points, most_points) * Estimate(total) * _RULE
