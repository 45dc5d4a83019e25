"""Coefficients that are normal given some variance parameters, over which their mass is averaged.

The variance parameters are drawn from a fitted Student-t distribution and weighted. A hypothesis
that the data contradict owes its mass to unusual variances, so the fit then follows the integrand.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_t

from bih_pymc.hypotheses.expressions import Array, Values
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.counting import counted_mass, uncountable
from bih_pymc.probability.estimate import Bound, Effort, Estimate, Mass, Route
from bih_pymc.probability.normal.batches import DenseNormals, Normals
from bih_pymc.probability.normal.conditional import Conditional
from bih_pymc.probability.normal.hierarchy import Hierarchy
from bih_pymc.probability.normal.masses import Budget, Masses
from bih_pymc.probability.normal.unions import ConditionalMass
from bih_pymc.probability.resampling import resampled
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.progress import tracked

_BASE, _FIRST, _MOST = 4_000, 256, 16_000
_LEAST_EFFECTIVE = 100
_MOST_SHIFTS = 20
_ROUGH = 0.15
_POINTS_EACH = 64


@dataclass(frozen=True)
class Proposal:
    """A multivariate Student-t distribution."""

    mean: Array
    cov: Array

    def refitted(self, points: Array, log_weights: Array) -> "Proposal":
        """Follow weighted points, as far as their effective number can be trusted."""
        weights = softmax(log_weights)
        mean, size = weights @ points, 1 / (weights @ weights)
        cov = np.cov(points.T, aweights=weights, ddof=0)
        trust = size / (size + len(mean) ** 2 / 2 + 10)
        return Proposal(mean, trust * cov + (1 - trust) * self.cov)

    def draw(self, rng: np.random.Generator, size: int) -> tuple[Array, Array]:
        """Return points, and their log densities."""
        factor = np.linalg.cholesky(self.cov)
        unit = multivariate_t(np.zeros(len(factor)), df=max(6, 2 * len(factor)))
        z = unit.rvs(size, random_state=rng).reshape(size, -1)
        return self.mean + z @ factor.T, unit.logpdf(z) - np.log(np.diagonal(factor)).sum()


def effective_size(log_weights: Array) -> float:
    """Return the effective number of weighted points."""
    return float(1 / (softmax(log_weights) ** 2).sum()) if np.isfinite(log_weights).any() else 0.0


def _mean(log_weights: Array) -> Estimate:
    error = math.sqrt(max(1 / max(effective_size(log_weights), 1) - 1 / len(log_weights), 0))
    return Estimate(
        float(logsumexp(log_weights)) - math.log(len(log_weights)),
        error,
        frozenset({Route.AVERAGED}),
    )


@dataclass(frozen=True)
class Averaged:
    """A posterior whose coefficients are the first parameters."""

    model: Hierarchy
    _fitted: list[tuple[Proposal, Array, Array]] = field(default_factory=list)

    def weighted(
        self, proposal: Proposal, rng: np.random.Generator, size: int
    ) -> tuple[Array, Array]:
        """Return points with their log weights."""
        points, log_proposal = proposal.draw(rng, size)
        with np.errstate(all="ignore"):
            return points, np.nan_to_num(
                self.model.log_density(points) - log_proposal, nan=-np.inf, neginf=-np.inf
            )

    def base(self, rng: np.random.Generator) -> tuple[Proposal, Array, Array]:
        """Return a proposal for the posterior itself, with points and their log weights."""
        if not self._fitted:
            rough = self.model.rough_draws(rng)
            proposal = Proposal(rough.mean(axis=0), np.atleast_2d(np.cov(rough.T)))
            for _ in range(8):
                points, log_weights = self.weighted(proposal, rng, _BASE // 2)
                proposal = proposal.refitted(points, _tempered(log_weights))
                if effective_size(log_weights) > _BASE / 8:
                    break
            self._fitted.append((proposal, *self.weighted(proposal, rng, _BASE)))
        return self._fitted[0]

    def log_evidence(self, effort: Effort) -> Estimate:
        """Return the marginal likelihood."""
        proposal, _, log_weights = self.base(effort.rng)
        more = min(_BASE * ((_mean(log_weights).mcse / effort.precision) ** 2 - 1), 4 * _MOST)
        if more > 0:
            log_weights = np.append(
                log_weights, self.weighted(proposal, effort.rng, int(1.2 * more) + 2)[1]
            )
        return _mean(log_weights)

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Average the conditional mass."""
        if not hypothesis.parameters:
            return Mass(Estimate(0.0))
        if (conditional := Conditional.within(hypothesis, self.model)) is None:
            return self.count(hypothesis, effort)
        mass = conditional.mass(_ConditionalMixture(self, conditional, effort.rng), effort)

        def integrator() -> Integrator | None:
            _, points, log_weights = self.base(effort.rng)
            points = points[resampled(log_weights[None], effort.rng)]
            target = self.model.target(hypothesis.parameters, points)
            return Integrator(target, effort.rng) if target else None

        return best_mass(
            hypothesis,
            replace(effort, precision=max(effort.precision, _ROUGH / 3)),
            exact=lambda: mass if mass.error < _ROUGH else None,
            count=lambda: mass,
            integrator=integrator,
        )

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count draws of the coefficients."""
        if hypothesis.has_equality:
            raise uncountable(hypothesis)
        draw = self._drawer(hypothesis, effort.rng)
        return counted_mass(draw, hypothesis, effort.precision, len(hypothesis.parameters) ** 2)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw the coefficients."""
        return self._drawer(hypothesis, rng)(size)

    def _drawer(self, hypothesis: Hypothesis, rng: np.random.Generator) -> Callable[[int], Values]:
        _, points, log_weights = self.base(rng)
        points, weights = points[np.isfinite(log_weights)], log_weights[np.isfinite(log_weights)]
        named = [k for k in hypothesis.parameters if k < len(self.model.prior.origin)]
        normals, variances = (
            self.model.weighted_normals(points, named)[0],
            self.model.variances(points),
        )

        def draw(size: int) -> Values:
            chosen = rng.choice(len(weights), size, p=softmax(weights))
            drawn = DenseNormals(normals.mean[chosen], normals.root[chosen]).draw(rng)
            given = {k: variances[k][chosen] for k in hypothesis.parameters[len(named) :]}
            return dict(zip(named, drawn.T, strict=True)) | given

        return draw


def _tempered(log_weights: Array) -> Array:
    """Temper weights until a fifth of the points count."""
    power, usable = 1.0, np.isfinite(log_weights)
    while effective_size(power * log_weights) < usable.sum() / 5:
        power *= 0.8
    return np.asarray(power * log_weights)


@dataclass(frozen=True)
class _ConditionalMixture:
    """The named coefficients given the equalities, as a mixture for `union_mass`."""

    posterior: Averaged
    conditional: Conditional
    rng: np.random.Generator

    def _members(self, points: Array) -> tuple[Normals, Array]:
        """Return the conditional normals, and the log density of the equalities under each."""
        model = self.posterior.model
        normals = model.weighted_normals(points, self.conditional.positions)[0]
        return self.conditional.members(
            normals, model.variances(points) if self.conditional.effects else {}
        )

    @cached_property
    def typical(self) -> Normals:
        """The member at the centre of the posterior."""
        return self._members(self.posterior.base(self.rng)[0].mean[None])[0]

    def _log_masses(self, integrand: ConditionalMass, points: Array, log_weights: Array) -> Masses:
        usable, total = np.isfinite(log_weights), Masses.exact(np.full(len(points), -np.inf))
        normals, log_density = self._members(points[usable])
        count = len(normals)
        masses = integrand(
            normals, Budget(np.full(count, 1 / count), _POINTS_EACH * count, self.rng)
        )
        return total.replacing(usable, masses * Masses.exact(log_density))

    def average(self, integrand: ConditionalMass, effort: Effort, most_points: float) -> Estimate:
        """Average a conditional mass over the variance parameters."""
        proposal, points, log_weights = self.posterior.base(self.rng)
        evaluate = partial(self._log_masses, integrand)
        most = int(
            np.clip(
                min(most_points / _POINTS_EACH, 3e7 / len(self.conditional.positions) ** 2),
                2 * _FIRST,
                _MOST,
            )
        )
        size = min(max(_FIRST, 20 * points.shape[1]), most, len(points))
        masses = evaluate(points[:size], log_weights[:size])
        heights = log_weights[:size] + masses.log_value
        if not np.isfinite(heights).any():
            return masses.total(log_weights[:size] - logsumexp(log_weights[:size]))
        if effective_size(heights) > 0.6 * effective_size(log_weights[:size]):
            estimate = self._self_normalised(evaluate, effort, most, log_weights[:size], masses)
        else:
            estimate = self._adaptive(evaluate, effort, most, proposal, points[:size], heights)
        return replace(estimate, routes=estimate.routes | masses.routes - {Route.DRAWS})

    def _self_normalised(
        self,
        evaluate: Callable[[Array, Array], Masses],
        effort: Effort,
        most: int,
        log_weights: Array,
        masses: Masses,
    ) -> Estimate:
        """Use the posterior's own points, whose errors then largely cancel."""
        proposal, log_masses = self.posterior.base(self.rng)[0], masses.log_value
        while True:
            weights, shares = softmax(log_weights), softmax(log_weights + log_masses)
            error = float(np.linalg.norm(shares - weights))
            more = min(
                len(weights) * (1.5 * (error / effort.precision) ** 2 - 1), most - len(weights)
            )
            if error <= effort.precision or more < 2:
                log_value = float(logsumexp(log_weights + log_masses) - logsumexp(log_weights))
                return Estimate(log_value, error, frozenset({Route.AVERAGED}))
            points, further = self.posterior.weighted(proposal, self.rng, int(more))
            log_masses = np.append(log_masses, evaluate(points, further).log_value)
            log_weights = np.append(log_weights, further)

    def _adaptive(
        self,
        evaluate: Callable[[Array, Array], Masses],
        effort: Effort,
        most: int,
        proposal: Proposal,
        points: Array,
        heights: Array,
    ) -> Estimate:
        """Move the proposal to the integrand, and then draw afresh."""

        def draw(size: int) -> tuple[Array, Array]:
            points, log_weights = self.posterior.weighted(proposal, self.rng, size)
            return points, log_weights + evaluate(points, log_weights).log_value

        best = 0.0
        for _ in tracked(range(_MOST_SHIFTS), "Following the variances"):
            share = effective_size(heights) / len(heights)
            moved = proposal.refitted(points, _tempered(heights))
            if share > 0.3 or best > share > 0.1:
                proposal = moved
                break
            # Tempered weights narrow the fit before it has arrived, so only the mean follows them.
            proposal = moved if share > 0.1 else replace(proposal, mean=moved.mean)
            best = max(best, share)
            points, heights = draw(len(points))
        wanted = effort.precision / math.sqrt(2)
        heights = draw(min(2 * len(points), most))[1]
        while len(heights) < most and (
            _mean(heights).mcse > wanted or effective_size(heights) < _LEAST_EFFECTIVE
        ):
            more = max(1.2 * (_mean(heights).mcse / wanted) ** 2 - 1, 0.5) * len(heights)
            if len(heights) * _mean(heights).mcse ** 2 > most * _ROUGH**2 / 4:
                break  # No affordable number of points would do.
            heights = np.append(heights, draw(int(min(more, most - len(heights))) + 2)[1])
        estimate = _mean(heights) / self.posterior.log_evidence(replace(effort, precision=wanted))
        if effective_size(heights) < _LEAST_EFFECTIVE / 4:
            # A few points carry the sum. It exceeds the truth a hundredfold once in 100 at most.
            return Estimate(
                estimate.log_value - math.log(100), math.inf, estimate.routes, Bound.ABOVE
            )
        return estimate
