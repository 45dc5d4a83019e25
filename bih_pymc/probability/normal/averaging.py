"""Coefficients that are normal given some variance parameters, over which their mass is averaged.

The variance parameters are importance sampled from a fitted Student-t distribution. A hypothesis
that the data contradict owes its mass to unusual variances, so the fit adapts to the integrand.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.counting import counted_mass, uncountable_error
from bih_pymc.probability.estimate import Bound, Effort, Estimate, Mass, Route
from bih_pymc.probability.normal.batches import DenseNormals, WeightedNormals
from bih_pymc.probability.normal.conditional import Conditional
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.hierarchy import Hierarchy
from bih_pymc.probability.normal.masses import Masses
from bih_pymc.probability.normal.proposal import Proposal, effective_size, tempered
from bih_pymc.probability.normal.unions import POINTS_EACH, ConditionalMass, weighted_masses
from bih_pymc.probability.resampling import Weighted, systematic_resample
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.progress import tracked

_BASE, _FIRST, _MOST = 4_000, 256, 16_000
_LEAST_EFFECTIVE = 100
_MOST_SHIFTS, _PATIENCE = 20, 4
_ROUGH = 0.15
_MOST_LEARNT = 60


def _too_many_error() -> ModelError:
    return ModelError(
        "The model has too many covariances to integrate over. Merge or leave out some measures or effects."
    )


def _too_low(estimate: Estimate) -> Estimate:
    """Bound a sum that a few points carry. It exceeds the truth a hundredfold once in 100 at most."""
    return Estimate(estimate.log_value - math.log(100), math.inf, estimate.routes, Bound.ABOVE)


def _mean_weight(log_weights: Array) -> Estimate:
    error = math.sqrt(max(1 / max(effective_size(log_weights), 1) - 1 / len(log_weights), 0))
    log_mean = float(logsumexp(log_weights)) - math.log(len(log_weights))
    return Estimate(log_mean, error, frozenset({Route.AVERAGED}))


@dataclass(frozen=True)
class Averaged:
    """A posterior whose coefficients are the first parameters."""

    model: Hierarchy
    _fitted: list[tuple[Proposal | None, Weighted]] = field(default_factory=list)

    @cached_property
    def _collapsed(self) -> "Averaged | None":
        model = self.model.collapsed
        return Averaged(model) if model else None

    def _serving(self, hypothesis: Hypothesis) -> "Averaged":
        """Return the form of the posterior with the shortest points that holds all that is named."""
        names_variance = max(hypothesis.parameters, default=0) >= len(self.model.prior.origin)
        return self if names_variance else self._collapsed or self

    def weighted(self, proposal: Proposal | None, rng: np.random.Generator, size: int) -> Weighted:
        """Draw from a proposal or else from a chain, with importance weights for the posterior."""
        if proposal is None:
            if (chained := self.model.chained(rng, size)) is None:
                raise _too_many_error()
            return chained
        points, log_proposal = proposal.draw(rng, size)
        with np.errstate(all="ignore"):
            log_weights = self.model.log_density(points) - log_proposal
        return Weighted(points, np.nan_to_num(log_weights, nan=-np.inf, neginf=-np.inf))

    def base(self, rng: np.random.Generator) -> tuple[Proposal | None, Weighted]:
        """Return a proposal for the posterior itself, if one fits, and weighted draws. Both are made once."""
        if not self._fitted:
            proposal = self._proposal(rng)
            self._fitted.append(
                (proposal, self.weighted(proposal, rng, _BASE if proposal else _BASE // 4))
            )
        proposal, drawn = self._fitted[0]
        if proposal is None and effective_size(drawn.log_weights) < _LEAST_EFFECTIVE / 2:
            raise _too_many_error()
        return proposal, drawn

    def _proposal(self, rng: np.random.Generator) -> Proposal | None:
        """Fit a proposal; None if it has too many covariances to learn from its few effective points."""
        rough = self.model.rough_draws(rng)
        # Between blocks, the covariances of the rough draws are mostly noise.
        within = self.model.blocks[:, None] == self.model.blocks
        proposal = Proposal(rough.mean(axis=0), np.cov(rough.T) * within)
        if len(within) > _MOST_LEARNT:
            pilot = self.weighted(proposal, rng, _FIRST).log_weights
            if effective_size(pilot) < _FIRST / 10:
                return None
        best = 0.0
        for _ in range(8):
            points, log_weights = self.weighted(proposal, rng, _BASE // 2)
            proposal = proposal.refitted(points, tempered(log_weights))
            if (best := max(best, effective_size(log_weights))) > _BASE / 8:
                break
        return proposal if best > _LEAST_EFFECTIVE / 2 else None

    def log_evidence(self, effort: Effort) -> Estimate:
        """Return the marginal likelihood."""
        if self._collapsed:
            return self._collapsed.log_evidence(effort)
        proposal, (_, log_weights) = self.base(effort.rng)
        if proposal is None:  # A chain knows its density only up to the constant that is wanted.
            raise _too_many_error()
        more = _BASE * ((_mean_weight(log_weights).mcse / effort.precision) ** 2 - 1)
        if more > 0:
            further = self.weighted(proposal, effort.rng, int(1.2 * min(more, 4 * _MOST)) + 2)
            log_weights = np.append(log_weights, further.log_weights)
        return _mean_weight(log_weights)

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Average the conditional mass."""
        if not hypothesis.parameters:
            return Mass(Estimate(0.0))
        serving = self._serving(hypothesis)
        if mixture := serving.model.mixture:
            return Gaussian(mixture).mass(hypothesis, effort)
        if (conditional := Conditional.within(hypothesis, serving.model)) is None:
            return self.count(hypothesis, effort)
        mass = conditional.mass(_ConditionalMixture(serving, conditional, effort.rng), effort)
        if mass.error < _ROUGH:
            return mass

        def integrator() -> Integrator | None:
            _, (points, log_weights) = self.base(effort.rng)
            points = points[systematic_resample(log_weights[None], effort.rng)]
            target = self.model.target(hypothesis.parameters, points)
            return Integrator(target, effort.rng) if target else None

        rough = replace(effort, precision=max(effort.precision, _ROUGH / 3))
        return best_mass(hypothesis, rough, count=lambda: mass, integrator=integrator)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count draws of the coefficients."""
        if hypothesis.has_equality:
            raise uncountable_error(hypothesis)
        draw = self._serving(hypothesis).drawer(hypothesis, effort.rng)
        return counted_mass(draw, hypothesis, effort.precision, len(hypothesis.parameters) ** 2)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw the coefficients."""
        return self._serving(hypothesis).drawer(hypothesis, rng)(size)

    def drawer(self, hypothesis: Hypothesis, rng: np.random.Generator) -> Callable[[int], Values]:
        """Return a function that draws what a hypothesis names, by resampling the weighted points."""
        _, (points, log_weights) = self.base(rng)
        points, weights = points[np.isfinite(log_weights)], log_weights[np.isfinite(log_weights)]
        named = [k for k in hypothesis.parameters if k < len(self.model.prior.origin)]
        normals = self.model.weighted_normals(points, named).normals
        variances = self.model.variances(points)

        def draw(size: int) -> Values:
            chosen = rng.choice(len(weights), size, p=softmax(weights))
            drawn = DenseNormals(normals.mean[chosen], normals.root[chosen]).draw(rng)
            given = {k: variances[k][chosen] for k in hypothesis.parameters[len(named) :]}
            return dict(zip(named, drawn.T, strict=True)) | given

        return draw


@dataclass(frozen=True)
class _ConditionalMixture:
    """The named coefficients given the equalities, as a mixture for `union_mass`."""

    posterior: Averaged
    conditional: Conditional
    rng: np.random.Generator

    def _members(self, points: Array) -> WeightedNormals:
        model = self.posterior.model
        normals = model.weighted_normals(points, self.conditional.positions).normals
        variances = model.variances(points) if self.conditional.effects else {}
        return self.conditional.members(normals, variances)

    @cached_property
    def typical(self) -> DenseNormals:
        """The member at the centre of the posterior."""
        proposal, _ = self.posterior.base(self.rng)
        centre = proposal.mean if proposal else self.posterior.model.central
        return self._members(centre[None]).normals

    def average(self, integrand: ConditionalMass, effort: Effort, most_points: float) -> Estimate:
        """Average a conditional mass over the variance parameters."""

        def masses_at(points: Array, log_weights: Array) -> Masses:
            usable = np.isfinite(log_weights)
            masses = weighted_masses(integrand, self._members(points[usable]), self.rng)
            return Masses.exact(np.full(len(points), -np.inf)).replacing(usable, masses)

        proposal, (points, log_weights) = self.posterior.base(self.rng)
        affordable = min(most_points / POINTS_EACH, 3e7 / len(self.conditional.positions) ** 2)
        most = int(np.clip(affordable, 2 * _FIRST, _MOST if proposal else _BASE))
        size = min(max(_FIRST, 20 * points.shape[1]), most, len(points))
        points, log_weights = points[:size], log_weights[:size]
        masses = masses_at(points, log_weights)
        heights = log_weights + masses.log_value
        if not np.isfinite(heights).any():
            return masses.total(log_weights - logsumexp(log_weights))
        sampler = _Sampler(self.posterior, masses_at, effort, most)
        if proposal is None or effective_size(heights) > 0.6 * effective_size(log_weights):
            estimate = sampler.self_normalised(proposal, log_weights, masses.log_value)
        else:
            estimate = sampler.adaptive(proposal, points, heights)
        return replace(estimate, routes=estimate.routes | masses.routes - {Route.DRAWS})


@dataclass(frozen=True)
class _Sampler:
    """Importance sampling of a conditional mass, at about `most` values of the variances at most."""

    posterior: Averaged
    masses_at: Callable[[Array, Array], Masses]
    effort: Effort
    most: int

    def self_normalised(
        self, proposal: Proposal | None, log_weights: Array, logs: Array
    ) -> Estimate:
        """Average the masses `exp(logs)` on the posterior's points, whose errors largely cancel."""
        precision = self.effort.precision
        while True:
            count = len(log_weights)
            error = float(np.linalg.norm(softmax(log_weights + logs) - softmax(log_weights)))
            more = min(count * (1.5 * (error / precision) ** 2 - 1), self.most - count)
            if error <= precision or more < 2:
                log_value = float(logsumexp(log_weights + logs) - logsumexp(log_weights))
                estimate = Estimate(log_value, error, frozenset({Route.AVERAGED}))
                is_thin = not proposal and effective_size(log_weights + logs) < _LEAST_EFFECTIVE / 4
                return _too_low(estimate) if is_thin else estimate
            further = self.posterior.weighted(proposal, self.effort.rng, int(more))
            logs = np.append(logs, self.masses_at(*further).log_value)
            log_weights = np.append(log_weights, further.log_weights)

    def adaptive(self, proposal: Proposal, points: Array, heights: Array) -> Estimate:
        """Move the proposal to the integrand, and then draw afresh."""
        effort, most = self.effort, self.most

        def draw(size: int) -> Weighted:
            points, log_weights = self.posterior.weighted(proposal, effort.rng, size)
            log_masses = self.masses_at(points, log_weights).log_value
            return Weighted(points, log_weights + log_masses)

        best, levels = 0.0, []
        for _ in tracked(range(_MOST_SHIFTS), "Following the variances"):
            share = effective_size(heights) / len(heights)
            if share > 0.1:
                proposal = proposal.refitted(points, tempered(heights))
            else:
                proposal = proposal.regressed(points, heights)
            levels.append(np.median(heights))  # It rises as the proposal nears the integrand.
            if share > 0.3 or best > share > 0.1 or np.argmax(levels) < len(levels) - _PATIENCE:
                break
            best = max(best, share)
            points, heights = draw(len(points))
        wanted = effort.precision / math.sqrt(2)
        heights = draw(min(2 * len(points), most)).log_weights
        while (count := len(heights)) < most:
            error = _mean_weight(heights).mcse
            is_lacking = error > wanted or effective_size(heights) < _LEAST_EFFECTIVE
            if not is_lacking or count * error**2 > most * _ROUGH**2 / 4:
                break  # It is enough, or no affordable number of points would do.
            more = min(max(1.2 * (error / wanted) ** 2 - 1, 0.5) * count, most - count)
            heights = np.append(heights, draw(int(more) + 2).log_weights)
        evidence = self.posterior.log_evidence(replace(effort, precision=wanted))
        estimate = _mean_weight(heights) / evidence
        return _too_low(estimate) if effective_size(heights) < _LEAST_EFFECTIVE / 4 else estimate
