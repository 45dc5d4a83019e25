"""The mass of a hypothesis under the posterior of a latent class model.

1. Find the modes by EM, and start a chain in each high one.
2. Count the draws that satisfy the hypothesis, and lengthen the chains while that is the cheapest way.
3. Otherwise use importance sampling around all labellings of the modes, or SMC; see `best_mass`.

If the chains stay in different modes, their draws give those the wrong weights. They are then
replaced by draws from importance resampling.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Values, unconstrained
from bih_pymc.hypotheses.cells import covers_everything
from bih_pymc.models.latent_class.chains import ClassChains
from bih_pymc.models.latent_class.density import ClassDensity
from bih_pymc.models.latent_class.likelihood import LatentClasses
from bih_pymc.models.latent_class.modes import class_modes
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.counting import uncountable_error
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.draws import chain_mass, effective_size
from bih_pymc.probability.estimate import ROUGHEST, Effort, Estimate, Mass
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.progress import tracked

_CHAINS, _FIRST_DRAWS = 4, 2_000
"""The fewest chains, which must be several to show whether they agree, and their first length."""
_MOST_MODES = 8
"""The modes that get a chain and a proposal. Each adds the cost of a chain, and they come highest first."""
_HIGH = 12.0
"""A mode gets a chain if its log likelihood is within this of the highest, a ratio of 6e-6."""
_FEWEST_EFFECTIVE = 50
"""Chains in different modes have about one effective draw each, and chains that mix have hundreds."""
_MOST_WORK, _MOST_VALUES = 2e10, 3e7
"""Limits on all chains together: some 20 seconds in the units of `Density.work`, and 240 MB."""
_AS_IMPORTANCE, _AS_SMC = 6_000, 300_000
"""The lengths of chains that cost about as much as those estimators; the first for each class squared."""


@dataclass
class ClassPosterior:
    """The posterior as a `Distribution`, whose chains all hypotheses of a call share."""

    model: LatentClasses
    draws: Array | None = None
    """Of shape (chains, draws, parameters), once there are any."""
    _chains: ClassChains | None = None
    _modes: Array | None = None
    _importance: Integrator | None = None
    _are_apart: bool = False
    """Whether the chains stay in different modes."""

    def lengthen(self, rng: np.random.Generator, more: int) -> bool:
        """Add draws to each chain; return False if that is past the bound on the effort."""
        model = self.model
        if self._chains is None or self.draws is None:
            high = self.high_modes(rng)
            starts = np.vstack([high, model.prior_draws(rng, max(_CHAINS - len(high), 0))])
            self._chains = ClassChains(model, starts, rng)
            self.draws = np.empty((len(starts), 0, model.places.size))
        most = min(_MOST_WORK / self._chains.work, _MOST_VALUES / model.places.size)
        more = int(min(more, max(most / len(self.draws), _FIRST_DRAWS) - self.draws.shape[1]))
        if more < 100 or self._are_apart:
            return False
        chains = tracked(range(len(self.draws)), "Sampling")
        self.draws = np.hstack([self.draws, [self._chains.run(k, rng, more) for k in chains]])
        if self._stay_apart(self.draws):
            self._are_apart, self._importance = True, None
            self.draws = self.resampled_draws(unconstrained(), rng, _CHAINS, _FIRST_DRAWS)
        return True

    def high_modes(self, rng: np.random.Generator) -> Array:
        """Search for modes, and return those that may hold much of the posterior."""
        if self._modes is None:
            self._modes = class_modes(self.model, rng)[:_MOST_MODES]
        logs = self.model.at(self._modes).log_likelihood
        return self._modes[logs > logs[0] - _HIGH]

    def _stay_apart(self, draws: Array) -> bool:
        """Return whether chains differ in their likelihood, or in which mode they predict like."""
        model, spaced = self.model, draws[:, :: draws.shape[1] // 250]
        statistics = [np.stack([model.at(chain).log_likelihood for chain in spaced])]
        if self._modes is not None and len(self._modes) > 1:
            first, *others = model.predictions(self._modes)
            along = np.stack([model.predictions(chain) @ (others - first).T for chain in spaced])
            statistics += list(np.moveaxis(along, -1, 0))
        return min(effective_size(each, "bulk") for each in statistics) < _FEWEST_EFFECTIVE

    def density(self, positions: Sequence[int], rng: np.random.Generator) -> ClassDensity:
        """Return the density with the chains' draws, and with some parameters as its values."""
        draws = np.concatenate(self.drawn(rng))
        return ClassDensity(self.model, positions, draws, self._modes)

    def _integrator(self, rng: np.random.Generator) -> Integrator:
        if self._importance is None:
            self._importance = Integrator(self.density(range(self.model.places.size), rng), rng)
        return self._importance

    def has_separate_modes(self, rng: np.random.Generator) -> bool:
        """Return whether chains stay in the mode that they start in."""
        self.drawn(rng)
        return self._are_apart

    def resampled_draws(
        self, hypothesis: Hypothesis, rng: np.random.Generator, chains: int, draws: int
    ) -> Array:
        """Return parameters under a hypothesis, from each separate mode as often as its mass says."""
        integrator = self._integrator(rng)
        try:
            points = integrator.draws(hypothesis, rng, chains * draws)
        except UnsuitedError:
            raise ModelError(
                "The chains have not converged: they stay in different modes. The data may hold "
                "more classes, fewer or other ones than the model has."
            ) from None
        return integrator.density.values(points).reshape(chains, draws, -1)

    def drawn(self, rng: np.random.Generator) -> Array:
        """Return the draws by chain, and make the first if need be."""
        while self.draws is None:
            self.lengthen(rng, _FIRST_DRAWS)
        return self.draws

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Return draws spread evenly over the chains."""
        draws = np.concatenate(self.drawn(rng))
        return dict(enumerate(draws[:: max(len(draws) // size, 1)].T))

    def count(self, hypothesis: Hypothesis, effort: Effort, most_draws: float = math.inf) -> Mass:
        """Count draws, and run on while chains of `most_draws` may reach the precision."""
        if hypothesis.has_equality:
            raise uncountable_error(hypothesis)
        if covers_everything(hypothesis.regions):
            return Mass(Estimate(0.0))
        while True:
            draws = self.drawn(effort.rng)
            values = {position: draws[..., position] for position in hypothesis.parameters}
            # The parameters themselves switch labels; how well the chains mix shows in these.
            weights = np.sort(draws[..., -self.model.classes :], axis=-1)
            hits = hypothesis.holds(values).astype(float)
            mass = chain_mass(hits, dict(enumerate(np.moveaxis(weights, -1, 0))))
            # A count that gave only a bound has at least the roughest error.
            error = mass.error if math.isfinite(mass.error) else ROUGHEST
            growth = 1.2 * (error / effort.precision) ** 2
            if mass.error <= effort.precision or growth * draws.shape[1] > most_draws:
                return mass
            if not self.lengthen(effort.rng, int(draws.shape[1] * np.clip(growth - 1, 0.3, 5))):
                return mass

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        count = partial(self.count, hypothesis, effort)
        return best_mass(
            hypothesis,
            effort,
            count=partial(count, _AS_IMPORTANCE * self.model.classes**2),
            integrator=partial(self._integrator, effort.rng),
            may_have_modes=self.has_separate_modes(effort.rng),
            longer_count=partial(count, _AS_SMC),
        )
