"""The mass of a hypothesis under the posterior of a latent class model."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses.cells import covers_everything
from bih_pymc.hypotheses.expressions import Array, Values
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.mass.classes import ClassDensity, Classes
from bih_pymc.mass.counting import uncountable
from bih_pymc.mass.estimate import Effort, Estimate, Mass
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.class_chains import ClassChains
from bih_pymc.probability.draws import chain_mass, effective_size
from bih_pymc.probability.sampling.integrator import Integrator, Layout
from bih_pymc.progress import tracked

_CHAINS = 4
_FIRST_DRAWS = 2_000
_MOST_WORK = 2e10


@dataclass
class ClassPosterior:
    """Chains, lengthened as the hypotheses need."""

    model: Classes
    draws: Array | None = None
    """By chain and draw."""
    _chains: ClassChains | None = None

    def lengthen(self, rng: np.random.Generator, more: int) -> bool:
        """Add draws to each chain; return False if that is past the bound on the effort."""
        model = self.model
        if self._chains is None or self.draws is None:
            self._chains = ClassChains(model, model.prior_draws(rng, _CHAINS), rng)
            self.draws = np.empty((_CHAINS, 0, model.places.size))
        most = min(_MOST_WORK / self._chains.work, 3e7 / model.places.size) / _CHAINS
        more = int(min(more, max(most, _FIRST_DRAWS) - self.draws.shape[1]))
        if more < 100:
            return False
        chains = [self._chains.run(k, rng, more) for k in tracked(range(_CHAINS), "Sampling")]
        self.draws = np.concatenate([self.draws, chains], axis=1)
        spaced = self.draws[:, :: self.draws.shape[1] // 500]
        if effective_size(np.stack([model.log_likelihood(own) for own in spaced]), "bulk") < 50:
            raise ModelError(
                "The chains have not converged: they stay in different modes. The data may hold "
                "fewer classes, or other ones, than the model has."
            )
        return True

    def drawn(self, rng: np.random.Generator) -> Array:
        """Return the draws by chain, and make the first if need be."""
        while self.draws is None:
            self.lengthen(rng, _FIRST_DRAWS)
        return self.draws

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Return draws spread evenly over the chains."""
        draws = np.concatenate(self.drawn(rng))
        return dict(enumerate(draws[:: max(len(draws) // size, 1)].T))

    def count(self, hypothesis: Hypothesis, effort: Effort, most_growth: float = math.inf) -> Mass:
        """Count draws, and run on while that can reach the precision."""
        if hypothesis.has_equality:
            raise uncountable(hypothesis)
        if covers_everything(hypothesis.regions):
            return Mass(Estimate(0.0))
        while True:
            draws = self.drawn(effort.rng)
            values = {position: draws[..., position] for position in hypothesis.parameters}
            # The parameters themselves switch labels; how well the chains mix shows in these.
            weights = np.sort(draws[..., -self.model.classes :], axis=-1)
            mass = chain_mass(
                hypothesis.holds(values).astype(float), dict(enumerate(np.moveaxis(weights, -1, 0)))
            )
            growth = min(1.2 * (mass.error / effort.precision) ** 2, 100)
            if mass.error <= effort.precision or growth > most_growth:
                return mass
            if not self.lengthen(effort.rng, int(draws.shape[1] * max(growth - 1, 0.3))):
                return mass

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of a hypothesis by the best route."""

        def integrator() -> Integrator:
            target = ClassDensity(
                self.model, hypothesis.parameters, np.concatenate(self.drawn(effort.rng))
            )
            return Integrator(target, effort.rng, Layout(has_labels=True))

        count = partial(self.count, hypothesis, effort, 50)
        # Below twice the precision, stages would cost several times as much as the chains did.
        loose = effort if hypothesis.has_equality else effort.scaled(2)
        return best_mass(hypothesis, loose, count=count, integrator=integrator)
