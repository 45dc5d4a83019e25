"""The mass of a hypothesis under the posterior of a latent class model."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Values, unconstrained
from bih_pymc.hypotheses.cells import covers_everything
from bih_pymc.models.latent_class.chains import ClassChains
from bih_pymc.models.latent_class.density import ClassDensity
from bih_pymc.models.latent_class.likelihood import LatentClasses
from bih_pymc.models.latent_class.modes import all_labellings, class_modes, predictions
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.counting import uncountable_error
from bih_pymc.probability.draws import chain_mass, effective_size
from bih_pymc.probability.estimate import Effort, Estimate, Mass
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.probability.sampling.survey import Structure
from bih_pymc.progress import tracked

_CHAINS, _MOST_CHAINS = 4, 8
_HIGH = 12.0
"""A mode whose log likelihood is within this of the highest gets a chain."""
_FEWEST_EFFECTIVE = 50
_MOST_LABELLED = 4
"""With more classes, there are too many labellings to give each a proposal."""
_FIRST_DRAWS = 2_000
_MOST_WORK = 2e10
_AS_WEIGHING, _AS_STAGES = 6_000, 300_000
"""The lengths of chains that cost about as much as those estimators; the first for each class squared."""
_OF_FEW_HITS = 0.32
"""The least error of a count that gave only a bound."""


@dataclass
class ClassPosterior:
    """Chains, lengthened as the hypotheses need. Modes that they cannot cross between are weighed."""

    model: LatentClasses
    draws: Array | None = None
    """By chain and draw."""
    _chains: ClassChains | None = None
    _modes: Array | None = None
    _weighing: Integrator | None = None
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
        most = min(_MOST_WORK / self._chains.work, 3e7 / model.places.size) / len(self.draws)
        more = int(min(more, max(most, _FIRST_DRAWS) - self.draws.shape[1]))
        if more < 100 or self._are_apart:
            return False
        chains = tracked(range(len(self.draws)), "Sampling")
        self.draws = np.hstack([self.draws, [self._chains.run(k, rng, more) for k in chains]])
        if self._stay_apart(self.draws):
            self._are_apart, self._weighing = True, None
            self.draws = self.resampled_draws(unconstrained(), rng, _CHAINS, _FIRST_DRAWS)
        return True

    def high_modes(self, rng: np.random.Generator) -> Array:
        """Search for modes, and return those that may hold much of the posterior."""
        if self._modes is None:
            self._modes = class_modes(self.model, rng)
        heights = self.model.log_likelihood(self._modes)
        return self._modes[heights > heights[0] - _HIGH][:_MOST_CHAINS]

    def _stay_apart(self, draws: Array) -> bool:
        """Return whether chains differ in their likelihood, or in the mode that they predict as."""
        model, spaced = self.model, draws[:, :: draws.shape[1] // 250]
        marks = [np.stack([model.log_likelihood(chain) for chain in spaced])]
        if self._modes is not None and len(self._modes) > 1:
            first, *others = predictions(model, self._modes[:_MOST_CHAINS])
            along = np.stack([predictions(model, chain) @ (others - first).T for chain in spaced])
            marks += list(np.moveaxis(along, -1, 0))
        return min(effective_size(mark, "bulk") for mark in marks) < _FEWEST_EFFECTIVE

    def _integrator(self, rng: np.random.Generator) -> Integrator:
        """Return the importance sampling that all hypotheses share."""
        if self._weighing is None:
            draws = np.concatenate(self.drawn(rng))
            target = ClassDensity(self.model, range(self.model.places.size), draws)
            self._weighing = Integrator(target, rng, self._structure(target, rng))
        return self._weighing

    def _structure(self, target: ClassDensity, rng: np.random.Generator) -> Structure:
        """Start from each mode under each labelling."""
        model = self.model
        if self._modes is None or model.classes > _MOST_LABELLED:
            return Structure(has_countless_modes=True)
        return Structure(
            prior_points=lambda rng, size: target.points(model.prior_draws(rng, size), rng),
            known_modes=target.points(all_labellings(model, self._modes[:_MOST_CHAINS]), rng),
            images=lambda point: all_labellings(model, point[None])[1:],
        )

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
        return integrator.target.values(points).reshape(chains, draws, -1)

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
            error = mass.error if math.isfinite(mass.error) else _OF_FEW_HITS
            growth = 1.2 * (error / effort.precision) ** 2
            if mass.error <= effort.precision or growth * draws.shape[1] > most_draws:
                return mass
            if not self.lengthen(effort.rng, int(draws.shape[1] * np.clip(growth - 1, 0.3, 5))):
                return mass

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of a hypothesis by the best route."""
        count = partial(self.count, hypothesis, effort)
        return best_mass(
            hypothesis,
            effort,
            count=partial(count, _AS_WEIGHING * self.model.classes**2),
            integrator=partial(self._integrator, effort.rng),
            may_have_modes=self.has_separate_modes(effort.rng),
            longer_count=partial(count, _AS_STAGES),
        )


def separate_modes(model: LatentClasses, rng: np.random.Generator) -> ClassPosterior | None:
    """Return the posterior if it has modes that chains cannot cross between."""
    posterior = ClassPosterior(model)
    has_several = len(posterior.high_modes(rng)) > 1
    return posterior if has_several and posterior.has_separate_modes(rng) else None
