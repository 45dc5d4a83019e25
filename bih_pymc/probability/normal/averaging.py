"""The posterior mass of a hypothesis, as an average over variance parameters of its normal mass.

Given the variance parameters, the coefficients of a `Hierarchy` are normal. So:

1. Fit a Student-t proposal to the posterior of the variance parameters, and weight its draws. If
   they are too many for any proposal to fit, take draws of the model's Gibbs sampler.
2. At each draw, compute the mass of the hypothesis under the normal of the coefficients.
3. If those masses are alike, return their weighted mean (Rao-Blackwellisation).
4. Otherwise the data contradict the hypothesis, which owes its mass to unusual variances. Adapt the
   proposal to the posterior times the mass, draw afresh, and divide by the marginal likelihood.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.constants import HALF_VARIANCE
from bih_pymc.probability.counting import counted_mass, uncountable_error
from bih_pymc.probability.estimate import Bound, Effort, Estimate, Mass, Route
from bih_pymc.probability.normal.batches import DenseNormals
from bih_pymc.probability.normal.conditional import Conditional
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.hierarchy import Hierarchy
from bih_pymc.probability.normal.masses import Masses
from bih_pymc.probability.normal.proposal import StudentProposal, effective_count
from bih_pymc.probability.normal.unions import (
    POINTS_EACH,
    ConditionalMass,
    inside_integrand,
    weighted_masses,
)
from bih_pymc.probability.resampling import Weighted, systematic_resample
from bih_pymc.probability.sampling.integrator import Integrator

AVERAGED_PRECISION = 0.02
"""The default error of a log Bayes factor here. A few hundred draws of the variances mostly reach it."""
FIRST_DRAWS = 256
"""The draws of the variances in a first average: enough to tell how many the precision needs."""
_POSTERIOR_DRAWS = 4_000
"""The weighted draws that all hypotheses share. They mostly give the evidence to `AVERAGED_PRECISION`."""
_MOST_DRAWS = 16_000
"""The draws for one hypothesis. Each may cost a simulated mass, so these take a few seconds."""
_LEAST_EFFECTIVE = 100
"""With fewer effective draws than about this, their spread no longer shows their error."""
_UNEVEN = 0.6
"""If the masses leave only this share of the effective draws, adapting the proposal to them pays."""
_ROUGH = 0.15
"""An average with a larger error is checked by sampling the coefficients and the variances jointly."""


class MassDraws(NamedTuple):
    """The masses at n draws of the variances, and the log importance weights (n,) of those draws."""

    log_weights: Array
    masses: Masses

    @property
    def log_terms(self) -> Array:
        """The log of each weight times its mass."""
        return self.log_weights + self.masses.log_value


def self_normalised_mean(
    drawn: MassDraws, draw: Callable[[int], MassDraws], precision: float, most_draws: float
) -> tuple[Estimate, float]:
    """Return the weighted mean of masses, and its effective draws. `draw` adds so many more to `drawn`.

    The weights' own errors largely cancel, since the same ones stand in the denominator.
    """
    while True:
        (log_weights, masses), count = drawn, len(drawn.log_weights)
        if not np.isfinite(drawn.log_terms).any():
            return masses.total(log_weights - logsumexp(log_weights)), math.inf
        error = float(np.linalg.norm(softmax(drawn.log_terms) - softmax(log_weights)))
        more = min(count * (1.5 * (error / precision) ** 2 - 1), most_draws - count)
        if error <= precision or more < 2:
            log_mean = float(logsumexp(drawn.log_terms) - logsumexp(log_weights))
            estimate = Estimate(log_mean, error, masses.averaged_routes)
            return estimate, effective_count(drawn.log_terms)
        new = draw(int(more))
        drawn = MassDraws(np.append(log_weights, new.log_weights), masses.followed_by(new.masses))


def _mean_weight(log_weights: Array) -> Estimate:
    error = math.sqrt(max(1 / max(effective_count(log_weights), 1) - 1 / len(log_weights), 0))
    log_mean = float(logsumexp(log_weights)) - math.log(len(log_weights))
    return Estimate(log_mean, error, frozenset({Route.AVERAGED}))


def _too_many_error() -> ModelError:
    return ModelError(
        "The model has too many covariances to integrate over. Merge or leave out some measures or effects."
    )


@dataclass(frozen=True)
class Averaged:
    """The posterior of a hierarchy. The coefficients are the first parameters, and the variances follow."""

    model: Hierarchy
    _fitted: list[tuple[StudentProposal | None, Weighted]] = field(default_factory=list)

    @cached_property
    def _collapsed(self) -> "Averaged | None":
        model = self.model.collapsed
        return Averaged(model) if model else None

    def _smallest_for(self, hypothesis: Hypothesis) -> "Averaged":
        """Return the form of the posterior with the fewest variance parameters that a hypothesis allows."""
        return self if self.model.names_variance(hypothesis) else self._collapsed or self

    def weighted(
        self, proposal: StudentProposal | None, rng: np.random.Generator, size: int
    ) -> Weighted:
        """Draw from a proposal or else from a chain, with importance weights for the posterior."""
        if proposal is None:
            if (chained := self.model.chained(rng, size)) is None:
                raise _too_many_error()
            return chained
        points, log_proposal = proposal.draw(rng, size)
        return Weighted(points, self.model.log_density(points) - log_proposal)

    def fitted(self, rng: np.random.Generator) -> tuple[StudentProposal | None, Weighted]:
        """Return a proposal for the posterior, if one fits, and weighted draws. Both are made once."""
        if not self._fitted:
            proposal = self._proposal(rng)
            size = _POSTERIOR_DRAWS if proposal else _POSTERIOR_DRAWS // 4
            self._fitted.append((proposal, self.weighted(proposal, rng, size)))
        proposal, drawn = self._fitted[0]
        if proposal is None and effective_count(drawn.log_weights) < _LEAST_EFFECTIVE / 2:
            raise _too_many_error()
        return proposal, drawn

    def _proposal(self, rng: np.random.Generator, most_learnt: int = 60) -> StudentProposal | None:
        """Fit a proposal to pilot draws and refit it to its own; None if too few of those are effective.

        In over `most_learnt` dimensions a poor start cannot be mended, so a small trial decides.
        """
        pilot = self.model.rough_draws(rng)
        # Between blocks, the covariances of the pilot draws are mostly noise.
        within = self.model.blocks[:, None] == self.model.blocks
        proposal = StudentProposal(pilot.mean(axis=0), np.cov(pilot.T) * within)
        if len(within) > most_learnt:
            trial = self.weighted(proposal, rng, FIRST_DRAWS)
            if effective_count(trial.log_weights) < FIRST_DRAWS / 10:
                return None
        best = 0.0
        for _ in range(8):
            drawn = self.weighted(proposal, rng, _POSTERIOR_DRAWS // 2)
            proposal = proposal.refitted(*drawn)
            if (best := max(best, effective_count(drawn.log_weights))) > len(drawn.points) / 4:
                break
        return proposal if best > _LEAST_EFFECTIVE / 2 else None

    def proposal_given(
        self, hypothesis: Hypothesis, rng: np.random.Generator
    ) -> StudentProposal | None:
        """Return a proposal for the variance parameters given some inequalities; None if none fits."""
        proposal, conditional = self._proposal(rng), Conditional.within(hypothesis, self.model)
        if proposal is None or conditional is None or not hypothesis.parameters:
            return proposal
        mixture = _OverDraws(self, conditional, proposal, rng)
        draw = partial(mixture.terms, inside_integrand(mixture.typical, conditional.local.regions))
        return proposal.adapted(draw(proposal, mixture.first_draws), draw)

    def log_evidence(self, effort: Effort) -> Estimate:
        """Return the marginal likelihood."""
        if self._collapsed:
            return self._collapsed.log_evidence(effort)
        proposal, (_, log_weights) = self.fitted(effort.rng)
        if proposal is None:  # A chain knows its density only up to the constant that is wanted.
            raise _too_many_error()
        more = _POSTERIOR_DRAWS * ((_mean_weight(log_weights).mcse / effort.precision) ** 2 - 1)
        if more > 0:
            further = self.weighted(proposal, effort.rng, int(1.2 * min(more, 4 * _MOST_DRAWS)) + 2)
            log_weights = np.append(log_weights, further.log_weights)
        return _mean_weight(log_weights)

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Average the conditional mass, or count draws if the hypothesis has none."""
        if not hypothesis.parameters:
            return Mass(Estimate(0.0))
        posterior, rng = self._smallest_for(hypothesis), effort.rng
        if mixture := posterior.model.mixture:
            return Gaussian(mixture).mass(hypothesis, effort)
        if (conditional := Conditional.within(hypothesis, posterior.model)) is None:
            return self.count(hypothesis, effort)
        proposal, _ = posterior.fitted(rng)
        mass = conditional.mass(_OverDraws(posterior, conditional, proposal, rng), effort)
        if mass.error < _ROUGH:
            return mass

        def integrator() -> Integrator | None:
            _, (points, log_weights) = self.fitted(rng)
            points = points[systematic_resample(log_weights[None], rng)]
            density = self.model.target(hypothesis.parameters, points)
            return Integrator(density, rng) if density else None

        rough = replace(effort, precision=max(effort.precision, _ROUGH / 3))
        return best_mass(hypothesis, rough, count=lambda: mass, integrator=integrator)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Estimate the mass of a hypothesis as the share of draws that satisfy it."""
        if hypothesis.has_equality:
            raise uncountable_error(hypothesis)
        draw = self._smallest_for(hypothesis).drawer(hypothesis, effort.rng)
        return counted_mass(draw, hypothesis, effort.precision, len(hypothesis.parameters) ** 2)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw the parameters that a hypothesis names."""
        return self._smallest_for(hypothesis).drawer(hypothesis, rng)(size)

    def drawer(self, hypothesis: Hypothesis, rng: np.random.Generator) -> Callable[[int], Values]:
        """Return a function that draws what a hypothesis names, by resampling the weighted points."""
        _, (points, log_weights) = self.fitted(rng)
        points, weights = points[np.isfinite(log_weights)], log_weights[np.isfinite(log_weights)]
        named = [k for k in hypothesis.parameters if k < len(self.model.prior.origin)]
        normals = self.model.weighted_normals(points, named).normals
        variances = self.model.variances(points)

        def draw(size: int) -> Values:
            chosen = rng.choice(len(weights), size, p=softmax(weights))
            given = {k: variances[k][chosen] for k in hypothesis.parameters[len(named) :]}
            return dict(zip(named, normals[chosen].draw(rng).T, strict=True)) | given

        return draw


@dataclass(frozen=True)
class _OverDraws:
    """The variables of a hypothesis given its equalities, as a `Mixture` over drawn variances."""

    posterior: Averaged
    conditional: Conditional
    proposal: StudentProposal | None
    """The proposal for the posterior; None if its draws come from a chain."""
    rng: np.random.Generator

    @cached_property
    def typical(self) -> DenseNormals:
        centre = self.proposal.mean if self.proposal else self.posterior.model.central
        return self.conditional.members_at(self.posterior.model, centre[None]).normals

    @property
    def first_draws(self) -> int:
        """The number of draws to begin with, which must suffice to refit the proposal."""
        return max(FIRST_DRAWS, 20 * len(self.posterior.model.central))

    def _masses(self, integrand: ConditionalMass, points: Array) -> MassDraws:
        """Return the masses at some points, weighted by the posterior's density."""
        model, conditional = self.posterior.model, self.conditional
        normals, log_density = model.weighted_normals(points, conditional.positions)
        usable = np.isfinite(log_density)
        variances = model.variances(points[usable]) if conditional.effects else {}
        masses = weighted_masses(
            integrand, conditional.members(normals[usable], variances), self.rng
        )
        zeros = Masses.exact(np.full(len(usable), -np.inf))
        return MassDraws(log_density, zeros.replacing(usable, masses))

    def terms(self, integrand: ConditionalMass, proposal: StudentProposal, size: int) -> Weighted:
        """Draw from a proposal, with importance weights for the posterior times a conditional mass."""
        points, log_proposal = proposal.draw(self.rng, size)
        return Weighted(points, self._masses(integrand, points).log_terms - log_proposal)

    def average(self, integrand: ConditionalMass, effort: Effort, most_points: float) -> Estimate:
        proposal, (points, log_weights) = self.posterior.fitted(self.rng)
        # A draw costs its simulated points, and a covariance matrix that must fit in memory.
        affordable = min(most_points / POINTS_EACH, 3e7 / len(self.conditional.positions) ** 2)
        limit = _MOST_DRAWS if proposal else _POSTERIOR_DRAWS
        most = int(np.clip(affordable, 2 * FIRST_DRAWS, limit))
        size = min(self.first_draws, most, len(points))
        first = MassDraws(log_weights[:size], self._masses(integrand, points[:size]).masses)

        def draw(size: int) -> MassDraws:
            points, log_weights = self.posterior.weighted(proposal, self.rng, size)
            return MassDraws(log_weights, self._masses(integrand, points).masses)

        evenness = effective_count(first.log_terms) / max(effective_count(first.log_weights), 1)
        if proposal and 0 < evenness <= _UNEVEN:
            draw_terms = partial(self.terms, integrand)
            adapted = proposal.adapted(Weighted(points[:size], first.log_terms), draw_terms)
            estimate, count = self._ratio(partial(draw_terms, adapted), 2 * size, most, effort)
            estimate = replace(estimate, routes=first.masses.averaged_routes)
        else:
            estimate, count = self_normalised_mean(first, draw, effort.precision, most)
            count = math.inf if proposal else count
        if count >= _LEAST_EFFECTIVE / 4:
            return estimate
        # A few draws carry the sum. By Markov's inequality it is a hundredfold too high once in 100.
        return Estimate(estimate.log_value - math.log(100), math.inf, estimate.routes, Bound.ABOVE)

    def _ratio(
        self, draw_terms: Callable[[int], Weighted], size: int, most: int, effort: Effort
    ) -> tuple[Estimate, float]:
        """Return the mean of `size` to `most` terms over the evidence, and their effective number."""
        wanted = effort.precision * HALF_VARIANCE
        log_terms = draw_terms(min(size, most)).log_weights
        while (count := len(log_terms)) < most:
            error = _mean_weight(log_terms).mcse
            is_lacking = error > wanted or effective_count(log_terms) < _LEAST_EFFECTIVE
            if not is_lacking or count * error**2 > most * _ROUGH**2 / 4:
                break  # It is enough, or no affordable number of draws would do.
            more = min(max(1.2 * (error / wanted) ** 2 - 1, 0.5) * count, most - count)
            log_terms = np.append(log_terms, draw_terms(int(more) + 2).log_weights)
        evidence = self.posterior.log_evidence(replace(effort, precision=wanted))
        return _mean_weight(log_terms) / evidence, effective_count(log_terms)
