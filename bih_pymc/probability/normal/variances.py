"""Coefficients that are normal given some variances which are nearly independent.

Under any hypothesis the variances are a mixture of inverse gamma distributions with known shapes.
Data that contradict a constraint can be met by a larger variance in any one of the groups, so the
integrand may have a mode for each. The EM algorithm (Dempster, Laird & Rubin, 1977) finds those,
and quasi-random points around them are weighted.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv, gammaln, logsumexp, softmax

from bih_pymc.hypotheses import Array, Hypothesis, Region, Values
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.counting import count_draws, rejection_draws
from bih_pymc.probability.estimate import Effort, Estimate, Mass, Route
from bih_pymc.probability.normal.batches import DenseNormals, WeightedNormals
from bih_pymc.probability.normal.conditional import Conditional
from bih_pymc.probability.normal.hierarchy import Hierarchy
from bih_pymc.probability.normal.importance import sobol
from bih_pymc.probability.normal.masses import Masses
from bih_pymc.probability.normal.unions import POINTS_EACH, ConditionalMass, weighted_masses
from bih_pymc.probability.resampling import averaged, systematic_resample
from bih_pymc.probability.sampling.integrator import Integrator

_SHIFTS, _FIRST, _MOST = 16, 64, 2048
_MOST_STARTS, _MOST_STEPS = 8, 30
_FAR = 12.0
"""How far above its estimate a log variance starts, in the search for a mode where it gives way."""
_NEGLIGIBLE = 15.0
_WIDER = 0.7
"""The share of the shape that a proposal keeps, so that its tails are the heavier ones."""
_POOL = 4_000

type Heights = Callable[[Array], Masses]
"""The integrand at some points, each a row of log variances."""


@dataclass(frozen=True)
class Variances(Hierarchy):
    """A hierarchy whose points are the logarithms of some variances."""

    @property
    @abstractmethod
    def shapes(self) -> Array:
        """The shape of each variance's inverse gamma distribution, given the coefficients."""


@dataclass(frozen=True)
class _InverseGammas:
    """A mixture of products of inverse gamma distributions, on the log scale."""

    modes: Array
    shapes: Array
    shares: Array

    def points(self, uniforms: Array) -> Array:
        """Turn uniform numbers, with one more column than there are variances, into points."""
        chosen = np.searchsorted(self.shares.cumsum()[:-1], uniforms[:, -1])
        shapes = self.shapes[chosen]
        gammas = gammaincinv(shapes, uniforms[:, :-1]).clip(1e-40)
        return np.asarray(self.modes[chosen] - np.log(gammas / shapes))

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        """Draw points independently."""
        chosen = rng.choice(len(self.shares), size, p=self.shares)
        shapes = self.shapes[chosen]
        return np.asarray(self.modes[chosen] - np.log(rng.gamma(shapes, 1 / shapes).clip(1e-40)))

    def log_density(self, points: Array) -> Array:
        """Return the log density of some rows of log variances."""
        gaps, shapes = self.modes - points[:, None], self.shapes
        terms = shapes * (gaps - np.exp(gaps) + np.log(shapes)) - gammaln(shapes)
        return np.asarray(logsumexp(terms.sum(axis=2) + np.log(self.shares), axis=1))


def _proposal(
    heights: Heights, centre: Array, shapes: Array, suspects: NDArray[np.intp]
) -> _InverseGammas:
    """Climb from the centre, and from far out along some axes, to the modes of an integrand."""
    steps, unit = np.minimum(shapes**-0.5, 1.0), np.eye(len(centre))
    around = np.vstack([0 * centre, steps * unit, -steps * unit])
    points, peaks = np.vstack([centre, centre + _FAR * unit[suspects]]), []
    for left in reversed(range(_MOST_STEPS)):
        logs = heights((points[:, None] + around).reshape(-1, len(centre))).log_ceiling
        logs = logs.clip(-1e300).reshape(len(points), -1)
        here, above, below = np.split(logs, [1, 1 + len(centre)], axis=1)
        # Along an axis the log integrand is near `-shape * s - rate * exp(-s)`.
        relative_rates = (above - below + 2 * shapes * steps) / (2 * np.sinh(steps)) / shapes
        moves = np.log(relative_rates.clip(math.exp(-4), 1e300)).clip(max=_FAR)
        curvatures = (2 * here - above - below) / (2 * np.cosh(steps) - 2)
        has_arrived = (np.abs(moves) < steps / 2).all(axis=1) | (left == 0)
        points = points + moves
        for k in np.flatnonzero(has_arrived):
            peaks.append((here[k, 0], points[k], curvatures[k].clip(shapes / 4, shapes)))
        distances = [np.abs((points - mode) / steps).max(axis=1) for _, mode, _ in peaks]
        points = points[np.min(distances, axis=0, initial=np.inf) > 1] if peaks else points
        if not len(points):
            break
    tops, modes, widths = map(np.array, zip(*peaks, strict=True))
    kept = tops > tops.max() - _NEGLIGIBLE
    shares = 0.8 * softmax(tops[kept]) + 0.2 / kept.sum()
    # Widening every axis of many would leave few points near the mode.
    modes, widths = modes[kept], widths[kept] * _WIDER ** min(1, 2 / len(centre) ** 0.5)
    shares = np.append(0.9 * shares, 0.1 * shares)
    return _InverseGammas(np.vstack([modes, modes]), np.vstack([widths, widths / 4]), shares)


def _integral(heights: Heights, proposal: _InverseGammas, effort: Effort, most: float) -> Estimate:
    """Weight randomly shifted Sobol points, with more of them until that has the precision."""
    count, width = _FIRST, proposal.modes.shape[1] + 1
    while True:
        shifts = effort.rng.integers(2**32, size=(_SHIFTS, 1, width), dtype=np.uint32)
        uniforms = ((sobol(width, count) ^ shifts).reshape(-1, width) + 0.5) / 2**32
        points = proposal.points(uniforms)
        masses = heights(points)
        log_weights = -proposal.log_density(points) - math.log(count)
        totals = logsumexp((masses.log_value + log_weights).reshape(_SHIFTS, count), axis=1)
        if not np.isfinite(totals).all():
            return masses.total(log_weights - math.log(_SHIFTS))
        estimate = averaged(totals, Route.AVERAGED)
        if estimate.mcse <= effort.precision / 3 or 2 * count * _SHIFTS > most or count >= _MOST:
            return replace(estimate, routes=estimate.routes | masses.routes - {Route.DRAWS})
        count *= 4 if estimate.mcse > effort.precision and 4 * count * _SHIFTS <= most else 2


def _resampled(
    heights: Heights, proposal: _InverseGammas, rng: np.random.Generator, size: int
) -> Array:
    """Draw from an integrand, by choosing among so many weighted points that few repeat."""
    points = proposal.draw(rng, 3 * size)
    log_weights = heights(points).log_value - proposal.log_density(points)
    return np.asarray(points[rng.permutation(systematic_resample(log_weights[None], rng)[::3])])


@dataclass(frozen=True)
class OverVariances:
    """A distribution of the coefficients, and of the variances that follow them."""

    model: Variances

    def _densities(self, points: Array) -> Masses:
        return Masses.exact(self.model.log_density(points))

    @cached_property
    def _base(self) -> _InverseGammas:
        model = self.model
        return _proposal(self._densities, model.central, model.shapes, np.empty(0, dtype=int))

    @property
    def most_points(self) -> float:
        """The number of points whose densities take a few seconds."""
        return 3e8 / (self.model.dimension + 3) ** 2 / 10

    def log_evidence(self, effort: Effort) -> Estimate:
        """Return the marginal likelihood."""
        return _integral(self._densities, self._base, effort, self.most_points)

    def mass(
        self,
        hypothesis: Hypothesis,
        effort: Effort,
        count: Callable[[Hypothesis, Effort], Mass] | None = None,
    ) -> Mass:
        """Average the conditional mass or, where there is none, take the best other route.

        `count` is a quicker way to count, if the caller has one.
        """
        conditional = Conditional.within(hypothesis, self.model)
        is_curved = not conditional or any(region.nonlinear for region in conditional.local.regions)
        if conditional and (hypothesis.has_equality or not is_curved):
            mass = conditional.mass(_ConditionalMixture(self, conditional), effort)
            # A curved boundary is counted, which leaves too few hits in a tail.
            if not is_curved or mass.error < 2 * effort.precision:
                return mass

        counted = partial(count or self.count, hypothesis, effort)
        return best_mass(
            hypothesis,
            effort,
            count=counted,
            integrator=partial(self.integrator, hypothesis.parameters, effort.rng),
        )

    def integrator(self, positions: Sequence[int], rng: np.random.Generator) -> Integrator | None:
        """Return importance sampling of the joint density, whose values are some parameters."""
        target = self.model.target(positions, _resampled(self._densities, self._base, rng, _POOL))
        return Integrator(target, rng) if target else None

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Estimate the mass of a hypothesis as the share of draws that satisfy it."""
        cost = 20 * (self.model.dimension + len(self.model.shapes))
        return count_draws(self, hypothesis, effort, cost)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw the parameters that a hypothesis names; resampling leaves them nearly independent."""
        named = [k for k in hypothesis.parameters if k < len(self.model.prior.origin)]
        # Coefficients vary far more than their variances move them, so those can serve several times.
        count = min(size, _POOL) if named == hypothesis.parameters else size
        points, turns = _resampled(self._densities, self._base, rng, count), np.arange(size) % count
        normals, points = self.model.weighted_normals(points, named).normals, points[turns]
        drawn = DenseNormals(normals.mean[turns], normals.root[turns]).draw(rng)
        return {**self.model.variances(points), **dict(zip(named, drawn.T, strict=True))}

    def constrained_draws(
        self, hypothesis: Hypothesis, rng: np.random.Generator, size: int
    ) -> Array | None:
        """Draw all parameters under a hypothesis, by rejection; None if that does not serve."""
        model, count = self.model, len(self.model.prior.origin)
        ties = replace(hypothesis, regions=(Region(),))
        if (conditional := Conditional.within(ties, model, range(count))) is None:
            return None
        given = _ConditionalMixture(self, conditional)

        def heights(points: Array) -> Masses:
            return Masses.exact(given.members(points).log_weights)

        proposal = given.proposal(heights)

        def draw(size: int) -> Array:
            points = _resampled(heights, proposal, rng, size)
            coefficients = given.members(points).normals.draw(rng)[:, :count]
            return np.column_stack([coefficients, *model.variances(points).values()])

        return rejection_draws(draw, hypothesis, size)


@dataclass(frozen=True)
class _ConditionalMixture:
    """The variables of a hypothesis, as a mixture over the variances."""

    distribution: OverVariances
    conditional: Conditional

    def members(self, points: Array) -> WeightedNormals:
        """Return the variables given the equalities, and the log weight of each point."""
        model = self.distribution.model
        normals, log_density = model.weighted_normals(points, self.conditional.positions)
        members, log_ties = self.conditional.members(normals, model.variances(points))
        return WeightedNormals(members, log_density + log_ties)

    @cached_property
    def typical(self) -> DenseNormals:
        """The member at the estimates of the variances."""
        return self.members(self.distribution.model.central[None]).normals

    def proposal(self, heights: Heights) -> _InverseGammas:
        """Return a distribution of the log variances that is near an integrand."""
        model = self.distribution.model
        # The groups whose variances would help the hypothesis most are those that may give way.
        raised = model.central + np.eye(len(model.shapes))
        gains = heights(raised).log_ceiling - model.log_density(raised)
        return _proposal(heights, model.central, model.shapes, np.argsort(-gains)[:_MOST_STARTS])

    def average(self, integrand: ConditionalMass, effort: Effort, most_points: float) -> Estimate:
        """Average a conditional mass over the variances."""

        def heights(points: Array) -> Masses:
            return weighted_masses(integrand, self.members(points), effort.rng)

        most = min(most_points / POINTS_EACH, self.distribution.most_points)
        integral = _integral(heights, self.proposal(heights), effort, most)
        estimate = integral / self.distribution.log_evidence(effort)
        if self.conditional.local.has_equality:
            return estimate
        return replace(estimate, log_value=min(estimate.log_value, 0.0))
