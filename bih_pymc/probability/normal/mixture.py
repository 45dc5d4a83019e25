"""The coefficients of the normal linear model, which are a scale mixture of normals over its variance.

1. `with_squares` rotates the coefficients, by one singular value decomposition, into coordinates z
   that are independent given the variance in both the prior and the posterior.
2. `restricted` imposes equalities, which leaves a mixture of the same form in fewer coordinates.
3. `average` integrates a conditional mass over the log variance, on the nodes of a `Lattice`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from bih_pymc.hypotheses import Array, Expression, Values, matrix_form
from bih_pymc.probability.estimate import Effort, Estimate, Route
from bih_pymc.probability.normal.batches import (
    LOG_TWO_PI,
    DenseNormals,
    Normals,
    ScaledNormals,
    log_determinant,
)
from bih_pymc.probability.normal.lattice import DEPTH, ERROR, Lattice, Nodes
from bih_pymc.probability.normal.masses import Budget, Masses
from bih_pymc.probability.normal.unions import POINTS_EACH, ConditionalMass

_FIRST_POINTS = 2048
"""The simulated points of a first pass over all nodes. In a few dimensions they reach the default precision."""
_COSTLY = 1e5
"""If no more simulated points are affordable, one node costs more than a round of the search."""


@dataclass(frozen=True)
class Terms:
    """The terms of a quadrature over variances: each node's normal, log weight and first mass."""

    integrand: ConditionalMass
    normals: Normals
    log_weights: Array
    masses: Masses

    def refined_total(self, effort: Effort, points: float, most_points: float) -> Estimate:
        """Add up the terms, with more than the first `points` until the sum has the precision."""
        # An early result must be well within the precision, or lucky low errors would be favoured.
        masses, wanted = self.masses, effort.precision / 2
        if not masses.is_simulated and masses.total(self.log_weights).mcse > 1e-3:
            # A quadrature is so rough only if the search took a node to matter less than it does.
            shares = softmax(masses.log_value + self.log_weights)
            masses = self.integrand(self.normals, Budget(shares, points, effort.rng))
        while (estimate := masses.total(self.log_weights)).mcse > wanted:
            if not masses.is_simulated or points >= most_points:
                break
            growth = min(max((estimate.mcse / (0.7 * effort.precision)) ** 2, 2.0), 32.0)
            points, wanted = min(points * growth, most_points), effort.precision
            shares = softmax(masses.log_ceiling + self.log_weights)
            masses = self.integrand(self.normals, Budget(shares, points, effort.rng))
        return replace(estimate, log_value=min(estimate.log_value, 0.0))


@dataclass(frozen=True)
class FiniteMixture:
    """A weighted sum of normal distributions, such as those at the nodes of a quadrature."""

    members: DenseNormals
    log_weights: Array
    rule: Estimate = field(default=Estimate(0.0), kw_only=True)
    """The number one, with the error and the route of any quadrature that gave the weights."""

    @property
    def typical(self) -> DenseNormals:
        """The heaviest member."""
        return self.members[self.log_weights.argmax(keepdims=True)]

    @property
    def log_total(self) -> float:
        """The log of the sum of the weights."""
        return float(np.logaddexp.reduce(self.log_weights))

    @property
    def log_shares(self) -> Array:
        """The log weights, normalised."""
        return self.log_weights - self.log_total

    def weighted_mean(
        self, integrand: ConditionalMass, effort: Effort, points: float, most_points: float
    ) -> Estimate:
        """Average a mass by the members' shares, with `points` simulated points or more."""
        masses = integrand(self.members, Budget(np.exp(self.log_shares), points, effort.rng))
        terms = Terms(integrand, self.members, self.log_shares, masses)
        return terms.refined_total(effort, points, most_points)

    def average(self, integrand: ConditionalMass, effort: Effort, most_points: float) -> Estimate:
        """Return the weighted sum of a mass."""
        points = min(POINTS_EACH * len(self.members), most_points)
        mean = self.weighted_mean(integrand, effort, points, most_points)
        return mean * Estimate(self.log_total) * self.rule


@dataclass(frozen=True)
class NormalMixture:
    """Coefficients `origin + basis @ z` and a variance `exp(s)`, with the joint log density

        log_constant - shape * s - sum(z**2) / 2
        - exp(-s) * (rate + sum(weight * (z - centre)**2) / 2).

    `sum(z**2)` is the prior's part, which a `flat` prior lacks; the rest is the likelihood and the
    inverse gamma prior of the variance. `basis` has shape (k, m), for k coefficients and m elements of z.
    A plain normal has zero weights and a known `log_variance`.
    """

    origin: Array
    basis: Array
    weight: Array
    centre: Array
    shape: float = 0.0
    rate: float = 0.0
    log_variance: float | None = 0.0
    flat: bool = False
    log_constant: float = 0.0

    @classmethod
    def normal(cls, mean: Array, factor: Array) -> "NormalMixture":
        """Return the normal distribution with covariance `factor @ factor.T`."""
        return cls(mean, factor, np.zeros(factor.shape[1]), np.zeros(factor.shape[1]))

    @classmethod
    def scaled(cls, mean: Array, factor: Array, shape: float, rate: float) -> "NormalMixture":
        """Return the normal with covariance `sigma2 * factor @ factor.T`, sigma2 inverse gamma."""
        ones, zeros = np.ones(factor.shape[1]), np.zeros(factor.shape[1])
        return cls(mean, factor, ones, zeros, shape + len(ones) / 2, rate, None, flat=True)

    @classmethod
    def student(cls, mean: Array, factor: Array, df: float) -> "NormalMixture":
        """Return the Student-t distribution with scale `factor @ factor.T`."""
        return cls.scaled(mean, factor, df / 2, df / 2)

    def with_squares(self, matrix: Array, target: Array) -> "NormalMixture":
        """Return the mixture whose sum of squares in z is `|matrix @ z - target|**2`."""
        diagonal = np.diagonal(matrix)
        square = matrix.shape[0] == matrix.shape[1]
        if square and np.count_nonzero(matrix) == np.count_nonzero(diagonal):
            basis, singular, along, unexplained = self.basis, diagonal, target, np.zeros(0)
        else:
            left, singular, right = np.linalg.svd(matrix, full_matrices=False)
            singular[singular < 1e-14 * singular.max(initial=0)] = 0.0
            basis, along = self.basis @ right.T, left.T @ target
            unexplained = target - left @ along
        known = singular != 0
        centre = np.divide(along, singular, out=np.zeros(len(singular)), where=known)
        rate = self.rate + (unexplained @ unexplained + along[~known] @ along[~known]) / 2
        return replace(self, basis=basis, weight=singular**2, centre=centre, rate=float(rate))

    def restricted(self, equalities: Sequence[Expression]) -> "NormalMixture":
        """Return the slice on which independent linear expressions of the coefficients are zero.

        Its `log_evidence`, less this one's, is their joint log density at zero.
        """
        matrix, constants = matrix_form(equalities, range(len(self.origin)))
        count = len(equalities)
        axes, triangle = np.linalg.qr((matrix @ self.basis).T, mode="complete")
        triangle = triangle[:count]
        nearest = axes[:, :count] @ np.linalg.solve(triangle.T, -matrix @ self.origin - constants)
        log_prior = 0.0 if self.flat else -nearest @ nearest / 2
        log_density = float(log_prior - count * LOG_TWO_PI / 2 - log_determinant(triangle))
        free, scale = axes[:, count:], np.sqrt(self.weight)
        origin, log_constant = self.origin + self.basis @ nearest, self.log_constant + log_density
        moved = replace(self, origin=origin, basis=self.basis @ free, log_constant=log_constant)
        return moved.with_squares(scale[:, None] * free, scale * (self.centre - nearest))

    def at(self, s: Array) -> ScaledNormals:
        """Return the distribution of the coefficients at each value of `s`."""
        data, precision = self._precisions(s)
        mean = self.origin + (self.centre * data / precision) @ self.basis.T
        return ScaledNormals(mean, self.basis, precision**-0.5)

    def log_weights(self, s: Array) -> Array:
        """Return the log density of `s`, up to `log_evidence`."""
        data, precision = self._precisions(s)
        penalty = np.log(precision) + (0.0 if self.flat else self.centre**2 * data / precision)
        return self.log_constant - self.shape * s - self.rate * np.exp(-s) - penalty.sum(axis=1) / 2

    def _precisions(self, s: Array) -> tuple[Array, Array]:
        data = np.exp(-s)[:, None] * self.weight
        return data, data + (self.weight == 0 if self.flat else 1.0)

    @cached_property
    def _lattice(self) -> Lattice:
        return Lattice(self.shape, self.rate)

    @cached_property
    def _posterior_nodes(self) -> tuple[Nodes, Array]:
        """The nodes on which the distribution of `s` lies, and its log weights there."""
        first, last = self._lattice.ends
        nodes, log_terms = np.empty(0, dtype=np.intp), np.empty(0)
        more = np.append(np.arange(first, first + 40), last)
        while len(more):
            nodes = np.concatenate([nodes, more])
            log_terms = np.concatenate([log_terms, self.log_weights(self._lattice.values(more))])
            more, _ = self._lattice.missing(nodes, log_terms)
        kept = np.flatnonzero(log_terms > log_terms.max() - DEPTH)
        kept = kept[nodes[kept].argsort()]
        return nodes[kept], log_terms[kept]

    @property
    def is_normal(self) -> bool:
        """Whether the coefficients do not depend on an unknown variance."""
        return self.log_variance is not None or not self.weight.any()

    @cached_property
    def log_evidence(self) -> float:
        """The log of the joint density's integral, with a factor `sqrt(2 pi)` off for each z."""
        if self.log_variance is not None:
            return float(self.log_weights(np.array([self.log_variance]))[0])
        if self.is_normal:
            return self.log_constant + math.lgamma(self.shape) - self.shape * math.log(self.rate)
        return float(np.logaddexp.reduce(self._posterior_nodes[1])) + math.log(self._lattice.step)

    @cached_property
    def typical(self) -> ScaledNormals:
        """The coefficients at the most probable variance."""
        return self.at(np.array([self.typical_log_variance]))

    @property
    def typical_log_variance(self) -> float:
        """The most probable value of `s`."""
        if self.log_variance is not None:
            return self.log_variance
        if self.is_normal:
            return math.log(self.rate / self.shape)
        nodes, log_terms = self._posterior_nodes
        return float(self._lattice.values(nodes[[log_terms.argmax()]])[0])

    def average(self, integrand: ConditionalMass, effort: Effort, most_points: float) -> Estimate:
        """Average a mass over the variance, with more points until it has the precision."""
        points = min(float(_FIRST_POINTS), most_points)
        if self.is_normal:
            masses = integrand(self.typical, Budget(np.ones(1), points, effort.rng))
            terms = Terms(integrand, self.typical, np.zeros(1), masses)
        else:
            terms = self._search(integrand, points, effort.rng, 1 if most_points < _COSTLY else 8)
        return terms.refined_total(effort, points, most_points) * self.quadrature_error

    @property
    def quadrature_error(self) -> Estimate:
        """The number one, with the error of integrating over the variance."""
        if self.is_normal:
            return Estimate(0.0)
        return Estimate(0.0, ERROR, frozenset({Route.QUADRATURE}))

    def _search(
        self, integrand: ConditionalMass, points: float, rng: np.random.Generator, reach: int
    ) -> Terms:
        """Evaluate the integrand wherever its product with the variance's density may matter.

        Each round takes nodes within `reach` of a possible peak. Few waste less, in more rounds.
        """
        grid, (nodes, log_terms) = self._lattice, self._posterior_nodes
        if reach == 1:
            nodes = nodes[[log_terms.argmax()]]
        nodes = np.union1d(nodes, grid.ends)
        s = grid.values(nodes)
        log_weights = self.log_weights(s)
        masses = integrand(self.at(s), Budget(softmax(log_weights), points, rng))
        while True:
            log_terms = log_weights + masses.log_ceiling
            more, bounds = grid.missing(nodes, log_terms, reach)
            if not len(more):
                break
            s, shares = grid.values(more), softmax(np.append(bounds, log_terms))[: len(more)]
            masses = masses.followed_by(integrand(self.at(s), Budget(shares, points, rng)))
            nodes, log_weights = np.append(nodes, more), np.append(log_weights, self.log_weights(s))
        kept = log_terms > log_terms.max() - DEPTH
        log_weights = log_weights[kept] + math.log(grid.step) - self.log_evidence
        return Terms(integrand, self.at(grid.values(nodes[kept])), log_weights, masses[kept])

    def draw(self, positions: Sequence[int], rng: np.random.Generator, size: int) -> Values:
        """Draw some parameters independently; the variance follows the coefficients."""
        if self.log_variance is not None:
            s = np.array([self.log_variance])
        elif self.is_normal:
            s = np.log(self.rate) - np.log(np.maximum(rng.gamma(self.shape, size=size), 1e-250))
        else:
            first, last = self._posterior_nodes[0][[0, -1]]
            # The density is taken as constant within each of 64 parts of a step.
            fine = self._lattice.values(np.arange(first - 1, last + 1, 1 / 64))
            s = rng.choice(fine, size, p=softmax(self.log_weights(fine)))
            s += (fine[1] - fine[0]) * rng.uniform(-0.5, 0.5, size)
        wanted = [position for position in positions if position < len(self.origin)]
        used = self.basis[wanted].any(axis=0)
        origin, basis = self.origin[wanted], self.basis[wanted][:, used]
        weight, centre = self.weight[used], self.centre[used]
        part = replace(self, origin=origin, basis=basis, weight=weight, centre=centre)
        normals = part.at(s[:1] if self.is_normal else s)
        drawn = normals.mean + (normals.scale * rng.standard_normal((size, used.sum()))) @ basis.T
        values = dict(zip(wanted, drawn.T, strict=True))
        return values | {len(self.origin): np.broadcast_to(np.exp(s), size)}
