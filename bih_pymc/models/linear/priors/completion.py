"""Priors that give the completion of each hypothesis, its equalities alone, a prior of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import logsumexp, softmax

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Values, unconstrained
from bih_pymc.probability.counting import counted_mass
from bih_pymc.probability.estimate import Effort, Estimate, Mass
from bih_pymc.probability.normal.batches import DenseNormals, Normals
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.masses import Budget, Masses
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.unions import ConditionalMass, Mixture, union_inside, union_mass


@dataclass(frozen=True)
class Completion:
    """The prior and the posterior under some equalities, and their evidence on any common scale."""

    prior: Mixture
    posterior: Mixture
    evidence: Estimate


type Completing = Callable[[Hypothesis], Completion]


@dataclass(frozen=True)
class Split:
    """One side of a Bayes factor. The fit also holds that of the completion against the whole model."""

    complete: Completing
    whole: Estimate | None = None
    """The evidence of the unconstrained model, on the posterior's side only."""

    def mixture(self, hypothesis: Hypothesis) -> Mixture:
        """Return the distribution under the equalities."""
        completion = self.complete(hypothesis)
        return completion.posterior if self.whole else completion.prior

    def _times(self, hypothesis: Hypothesis, mass: Mass) -> Mass:
        if not hypothesis.has_equality:
            return mass
        factor = self.complete(hypothesis).evidence / self.whole if self.whole else Estimate(0.0)
        return Mass(mass.inside * factor)

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of the inequalities under the completion."""
        regions, mixture = hypothesis.regions, self.mixture(hypothesis)
        if not regions[0].parameters:
            return self._times(hypothesis, Mass(Estimate(0.0)))
        if isinstance(mixture, Students) and not self.whole and len(hypothesis.parameters) > 2:
            # Such heavy tails take very many nodes, but they also put many draws on each side.
            draw, cost = partial(mixture.draw, effort.rng), mixture.members.root[0].size / 4
            counted = counted_mass(draw, hypothesis, effort.precision / 3, cost)
            if counted.error <= effort.precision:
                return self._times(hypothesis, counted)
        if hypothesis.has_equality:
            return self._times(hypothesis, Mass(union_inside(mixture, regions, effort)))
        return union_mass(mixture, regions, effort)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count draws, where the distribution has them."""
        if not isinstance(mixture := self.mixture(hypothesis), NormalMixture):
            raise ModelError("This prior is integrated, not drawn from. Leave out method='count'.")
        counted = Gaussian(mixture).count(replace(hypothesis, equalities=()), effort)
        return self._times(hypothesis, counted)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw from the unconstrained posterior, where it has draws."""
        mixture = self.mixture(unconstrained())
        if not self.whole or not isinstance(mixture, NormalMixture):
            raise ModelError(
                "This prior is integrated, not drawn from, so it has no draws to show. For the "
                "picture, evaluate under priors.Encompassing()."
            )
        return mixture.draw(hypothesis.parameters, rng, size)


@dataclass(frozen=True)
class Students:
    """A weighted average of Student-t distributions that have the same degrees of freedom."""

    members: DenseNormals
    log_weights: Array
    df: float

    @property
    def typical(self) -> Normals:
        """The heaviest member, as a normal."""
        best = int(self.log_weights.argmax())
        return self.members[best : best + 1]

    def draw(self, rng: np.random.Generator, size: int) -> Values:
        """Draw all parameters independently."""
        chosen = rng.choice(len(self.members), size, p=softmax(self.log_weights))
        z = rng.standard_normal((size, self.members.root.shape[2]))
        z /= np.sqrt(rng.chisquare(self.df, (size, 1)) / self.df)
        values = self.members.mean[chosen] + np.einsum("nij,nj->ni", self.members.root[chosen], z)
        return dict(enumerate(values.T))

    def average(self, integrand: ConditionalMass, effort: Effort, most_points: float) -> Estimate:
        """Average over the members at each value of the scale that they share."""
        members, logs = self.members, self.log_weights - logsumexp(self.log_weights)

        def summed(scales: Normals, budget: Budget) -> Masses:
            means = np.tile(members.mean, (len(scales), 1))
            roots = scales.sd([0])[..., None, None] * members.root
            normals = DenseNormals(means, roots.reshape(-1, *members.root.shape[1:]))
            shares = np.outer(budget.shares, np.exp(logs)).ravel()
            masses = integrand(normals, replace(budget, shares=shares))
            values = masses.log_value.reshape(-1, len(members)) + logs
            variances = 2 * (masses.log_error.reshape(-1, len(members)) + logs)
            return Masses(logsumexp(values, 1), logsumexp(variances, 1) / 2, masses.routes)

        scale = NormalMixture.student(np.zeros(1), np.eye(1), self.df)
        return scale.average(summed, effort, most_points)
