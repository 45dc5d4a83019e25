"""The mass of a hypothesis where each group has a variance, and the coefficients are normal given those.

Under any hypothesis the variances are a mixture of inverse gamma distributions with known shapes.
Data that contradict a constraint can be met by a larger variance in any one of the groups, so the
integrand (the posterior of the log variances times the conditional mass) may have a mode for each.

1. Find its modes by the EM algorithm (Dempster, Laird & Rubin, 1977), from the estimates and from a
   far larger variance in each of the groups that would help the hypothesis most.
2. Put a product of inverse gamma distributions at each mode, and a wider one for the tails.
3. Weight randomly shifted Sobol points of that mixture. The shifts give the error.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import gammaincinv, gammaln, logsumexp, softmax

from bih_pymc.hypotheses import Array, Hypothesis, Region, Values
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.counting import count_draws, rejection_draws
from bih_pymc.probability.estimate import Effort, Estimate, Mass, Route
from bih_pymc.probability.newton import Indices, NewtonSteps, newton_ascent
from bih_pymc.probability.normal.batches import DenseNormals
from bih_pymc.probability.normal.conditional import Conditional
from bih_pymc.probability.normal.hierarchy import Hierarchy
from bih_pymc.probability.normal.importance import sobol
from bih_pymc.probability.normal.masses import Masses
from bih_pymc.probability.normal.unions import POINTS_EACH, ConditionalMass, weighted_masses
from bih_pymc.probability.resampling import averaged, systematic_resample
from bih_pymc.probability.sampling.integrator import Integrator

_SHIFTS = 16
"""The independent shifts of the Sobol points. Fewer would leave the standard error itself too unsure."""
_FAR = 12.0
"""How far above its estimate a log variance starts, in the search for a mode where it gives way.

The SD is then 400 times its estimate, so that the group no longer holds the coefficients.
"""
_RESAMPLED = 4_000
"""The draws of the variances that start importance sampling, or that serve many draws of coefficients."""

type Integrand = Callable[[Array], Masses]
"""Gives the value of an integrand at points of shape (n, d), each a row of log variances."""


@dataclass(frozen=True)
class Variances(Hierarchy):
    """A hierarchy whose points are the logarithms of some variances."""

    @property
    @abstractmethod
    def shapes(self) -> Array:
        """The shape of each variance's inverse gamma distribution, given the coefficients."""


@dataclass(frozen=True)
class _InverseGammas:
    """A mixture of products of inverse gamma distributions, on the log scale.

    `modes` and `shapes` have a row for each component, and `shares` holds their probabilities.
    """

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


def _proposal(integrand: Integrand, model: Variances, most_suspects: int = 8) -> _InverseGammas:
    """Fit a mixture to the modes that EM finds from the centre, and from far out along some axes.

    Those are the variances whose rise would help the hypothesis most. Each costs a search.
    """
    centre, shapes, unit = model.central, model.shapes, np.eye(len(model.central))
    sds, starts = np.minimum(shapes**-0.5, 1.0), centre[None]
    around = np.vstack([0 * centre, sds * unit, -sds * unit])
    if most_suspects:
        gains = integrand(centre + unit).log_ceiling - model.log_density(centre + unit)
        starts = np.vstack([centre, centre + _FAR * unit[np.argsort(-gains)[:most_suspects]]])
    log_peaks, curvatures = np.empty(len(starts)), np.empty(starts.shape)

    def em_steps(searches: Indices, points: Array) -> NewtonSteps:
        logs = integrand((points[:, None] + around).reshape(-1, len(centre))).log_ceiling
        logs = logs.clip(-1e300).reshape(len(points), -1)
        here, above, below = np.split(logs, [1, 1 + len(centre)], axis=1)
        # Along an axis the log integrand is near `-shape * s - rate * exp(-s)`.
        relative_rates = (above - below + 2 * shapes * sds) / (2 * np.sinh(sds)) / shapes
        steps = np.log(relative_rates.clip(math.exp(-4), 1e300)).clip(max=_FAR)
        log_peaks[searches] = here[:, 0]
        curvatures[searches] = (2 * here - above - below) / (2 * np.cosh(sds) - 2)
        return NewtonSteps(steps, np.abs(steps / sds).max(axis=1))

    modes = newton_ascent(starts, em_steps, None, tolerance=0.5, most_steps=30)
    is_repeat = np.tril((np.abs(modes[:, None] - modes) <= sds).all(axis=2), -1).any(axis=1)
    # A mode that is exp(15) times lower than the highest adds less than any error.
    kept = ~is_repeat & (log_peaks > log_peaks[~is_repeat].max() - 15)
    shares = 0.8 * softmax(log_peaks[kept]) + 0.2 / kept.sum()
    # Smaller shapes give the proposal the heavier tails. In many axes they would empty its centre.
    widened = curvatures[kept].clip(shapes / 4, shapes) * 0.7 ** min(1, 2 / len(centre) ** 0.5)
    shares = np.append(0.9 * shares, 0.1 * shares)
    return _InverseGammas(np.tile(modes[kept], (2, 1)), np.vstack([widened, widened / 4]), shares)


def _integral(
    integrand: Integrand, proposal: _InverseGammas, effort: Effort, most: float
) -> Estimate:
    """Weight 64 to 2,048 Sobol points in each shift, until that has the precision or takes `most` points."""
    count, width = 64, proposal.modes.shape[1] + 1
    while True:
        shifts = effort.rng.integers(2**32, size=(_SHIFTS, 1, width), dtype=np.uint32)
        uniforms = ((sobol(width, count) ^ shifts).reshape(-1, width) + 0.5) / 2**32
        points = proposal.points(uniforms)
        masses = integrand(points)
        log_weights = -proposal.log_density(points) - math.log(count)
        totals = logsumexp((masses.log_value + log_weights).reshape(_SHIFTS, count), axis=1)
        if not np.isfinite(totals).all():
            return masses.total(log_weights - math.log(_SHIFTS))
        estimate = averaged(totals, Route.AVERAGED)
        if estimate.mcse <= effort.precision / 3 or 2 * count * _SHIFTS > most or count >= 2048:
            return replace(estimate, routes=masses.averaged_routes)
        count *= 4 if estimate.mcse > effort.precision and 4 * count * _SHIFTS <= most else 2


def _resampled(
    integrand: Integrand, proposal: _InverseGammas, rng: np.random.Generator, size: int
) -> Array:
    """Draw from an integrand, by choosing among so many weighted points that few repeat."""
    points = proposal.draw(rng, 3 * size)
    log_weights = integrand(points).log_value - proposal.log_density(points)
    return np.asarray(points[rng.permutation(systematic_resample(log_weights[None], rng)[::3])])


@dataclass(frozen=True)
class OverVariances:
    """A distribution of the coefficients, and of the variances that follow them."""

    model: Variances

    def _densities(self, points: Array) -> Masses:
        return Masses.exact(self.model.log_density(points))

    @cached_property
    def _posterior_proposal(self) -> _InverseGammas:
        return _proposal(self._densities, self.model, most_suspects=0)

    def _points(self, rng: np.random.Generator, size: int) -> Array:
        return _resampled(self._densities, self._posterior_proposal, rng, size)

    @property
    def most_points(self) -> float:
        """The number of points whose densities take a few seconds."""
        return 3e8 / (self.model.dimension + 3) ** 2 / 10

    def log_evidence(self, effort: Effort) -> Estimate:
        """Return the marginal likelihood."""
        return _integral(self._densities, self._posterior_proposal, effort, self.most_points)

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
            mass = conditional.mass(_OverProposal(self, conditional), effort)
            # A curved boundary is counted, which leaves too few hits in a tail.
            if not is_curved or mass.error < 2 * effort.precision:
                return mass

        counted = partial(count or self.count, hypothesis, effort)
        integrator = partial(self.integrator, hypothesis.parameters, effort.rng)
        return best_mass(hypothesis, effort, count=counted, integrator=integrator)

    def integrator(self, positions: Sequence[int], rng: np.random.Generator) -> Integrator | None:
        """Return importance sampling of the joint density, whose values are some parameters."""
        density = self.model.target(positions, self._points(rng, _RESAMPLED))
        return Integrator(density, rng) if density else None

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Estimate the mass of a hypothesis as the share of draws that satisfy it."""
        cost = 20 * (self.model.dimension + len(self.model.shapes))
        return count_draws(self, hypothesis, effort, cost)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw the parameters that a hypothesis names; resampling leaves them nearly independent."""
        named = [k for k in hypothesis.parameters if k < len(self.model.prior.origin)]
        # Coefficients vary far more than their variances move them, so those can serve several times.
        count = min(size, _RESAMPLED) if named == hypothesis.parameters else size
        points, turns = self._points(rng, count), np.arange(size) % count
        drawn = self.model.weighted_normals(points, named).normals[turns].draw(rng)
        return {**self.model.variances(points[turns]), **dict(zip(named, drawn.T, strict=True))}

    def constrained_draws(
        self, hypothesis: Hypothesis, rng: np.random.Generator, size: int
    ) -> Array | None:
        """Draw all parameters under a hypothesis, by rejection; None if that does not serve."""
        model, count = self.model, len(self.model.prior.origin)
        ties = replace(hypothesis, regions=(Region(),))
        if (conditional := Conditional.within(ties, model, range(count))) is None:
            return None
        members = partial(conditional.members_at, model)

        def on_ties(points: Array) -> Masses:
            return Masses.exact(members(points).log_weights)

        proposal = _proposal(on_ties, model)

        def draw(size: int) -> Array:
            points = _resampled(on_ties, proposal, rng, size)
            coefficients = members(points).normals.draw(rng)[:, :count]
            return np.column_stack([coefficients, *model.variances(points).values()])

        return rejection_draws(draw, hypothesis, size)


@dataclass(frozen=True)
class _OverProposal:
    """The variables of a hypothesis, as a `Mixture` over the variances."""

    distribution: OverVariances
    conditional: Conditional

    @cached_property
    def typical(self) -> DenseNormals:
        model = self.distribution.model
        return self.conditional.members_at(model, model.central[None]).normals

    def average(self, integrand: ConditionalMass, effort: Effort, most_points: float) -> Estimate:
        def joint(points: Array) -> Masses:
            members = self.conditional.members_at(self.distribution.model, points)
            return weighted_masses(integrand, members, effort.rng)

        most = min(most_points / POINTS_EACH, self.distribution.most_points)
        integral = _integral(joint, _proposal(joint, self.distribution.model), effort, most)
        estimate = integral / self.distribution.log_evidence(effort)
        if self.conditional.local.has_equality:
            return estimate
        return replace(estimate, log_value=min(estimate.log_value, 0.0))
