"""The posterior of a latent class model, and hypotheses that hold under some labelling."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, softmax

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses.cells import covers_everything
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.relabelling import Labellings
from bih_pymc.kernels.classes import likelihood, run_chain
from bih_pymc.mass.counting import uncountable
from bih_pymc.mass.draws import chain_mass, effective_size
from bih_pymc.mass.estimate import Distribution, Effort, Estimate, Mass
from bih_pymc.mass.rare import refined, staged_density
from bih_pymc.progress import tracked

type Walls = tuple[NDArray[np.intp], Array, Array]

CHAINS = 4
_FIRST_DRAWS = 2_000
_MOST_WORK = 2e10
_BEHIND = 5.0
_PILOT = 1_000


@dataclass(frozen=True)
class Classes:
    """Response patterns (1, 0, or -1 for missing) with their counts, and a symmetric prior.

    The parameters are the success probabilities, class by class, and then the weights.
    """

    patterns: NDArray[np.int8]
    counts: NDArray[np.int64]
    classes: int
    alpha: float

    @cached_property
    def places(self) -> NDArray[np.intp]:
        """The positions of each class's parameters."""
        size = self.classes * self.patterns.shape[1]
        return np.column_stack(
            [np.arange(size).reshape(self.classes, -1), size + np.arange(self.classes)]
        )

    @property
    def work(self) -> float:
        """About how many nanoseconds a sweep takes."""
        return 150.0 * self.places.size + self.classes * (
            50 * len(self.patterns) + 2 * self.patterns.size
        )

    def prior_draws(self, rng: np.random.Generator, size: int) -> Array:
        """Draw the parameters from the prior."""
        rates = rng.beta(self.alpha, self.alpha, (size, self.places[:, 1:].size)).clip(
            1e-12, 1 - 1e-12
        )
        return np.hstack([rates, rng.dirichlet([self.alpha] * self.classes, size).clip(1e-300)])

    def chain(
        self,
        state: Array,
        rng: np.random.Generator,
        draws: int,
        thin: int,
        walls: Walls | None = None,
    ) -> Array:
        """Continue a Gibbs chain from a state, which is updated.

        `walls` holds for each parameter the one that leads its tie (or -1 if it is fixed), and then
        linear rows and their constants.
        """
        size = self.places.size
        leaders, rows, constants = walls or (np.arange(size), np.empty((0, size)), np.empty(0))
        out = np.empty((draws, size))
        data = (self.patterns, self.counts, self.classes, float(self.alpha))
        run_chain(state, *data, leaders, np.ascontiguousarray(rows.T), constants, thin, rng, out)
        return out

    def settled(self, states: Array, rng: np.random.Generator, walls: Walls | None = None) -> int:
        """Burn some states in, and return a thinning that leaves a fair share of effective draws."""
        pilot = np.stack([self.chain(state, rng, _PILOT, 2, walls) for state in states])
        pilot = pilot[:, _PILOT // 2 :]
        # A chain that is stuck in a mode of no weight joins the best one.
        heights = self.log_likelihood(pilot[:, ::5].reshape(-1, self.places.size)).reshape(
            len(states), -1
        )
        best = heights.mean(axis=1).argmax()
        for k in np.flatnonzero(
            heights.mean(axis=1) < heights[best].mean() - _BEHIND - heights[best].std()
        ):
            states[k], pilot[k] = pilot[best, rng.integers(_PILOT // 4)], pilot[best]
        weights = np.sort(pilot[..., -self.classes :], axis=-1).T
        sizes = [effective_size(own[None]) for each in weights for own in each.T if np.ptp(own)]
        return int(np.clip(_PILOT / 3 / np.quantile(sizes or [_PILOT], 0.25), 1, 40))

    def log_likelihood(self, draws: Array) -> Array:
        """Return the log likelihood of each row of parameters."""
        points = np.hstack([logit(draws[:, : -self.classes]), np.log(draws[:, -self.classes :])])
        logs = np.empty(len(draws))
        likelihood(points, self.patterns, self.counts, self.classes, logs, np.empty((0, 0)))
        return logs

    def relabelled(self, draws: Array, orders: NDArray[np.intp]) -> Array:
        """Put the classes of each draw in a given order."""
        moved = np.empty_like(draws)
        moved[..., self.places] = np.take_along_axis(draws[..., self.places], orders[..., None], -2)
        return moved


class ClassDensity:
    """The logits of the rates and the logs of gamma variables for the weights, as a target."""

    def __init__(
        self, model: Classes, positions: Sequence[int], draws: Array | None = None
    ) -> None:
        """Without posterior draws it is the prior, whose one value is the log likelihood."""
        self.model, self.positions, self._draws = model, positions, draws
        self.work = (1 + (draws is None)) * (
            60.0 * model.places.size + 30 * model.classes * len(model.patterns)
        )

    def start(self, rng: np.random.Generator, size: int) -> Array:
        """Return draws, each under a random labelling."""
        model, count = self.model, self.model.classes
        if self._draws is None:
            draws = model.prior_draws(rng, size)
        else:
            draws = self._draws[
                ((np.arange(size) + rng.random()) * len(self._draws) / size).astype(int)
            ]
            draws = model.relabelled(draws, rng.random((size, count)).argsort(axis=1))
        totals = rng.standard_gamma(model.alpha * count, (size, 1))
        return np.hstack([logit(draws[:, :-count]), np.log(draws[:, -count:] * totals)]).clip(
            -700, 36
        )

    def everything(self, points: Array) -> Array:
        """Return all parameters at some points."""
        count = self.model.classes
        return np.hstack([expit(points[:, :-count]), softmax(points[:, -count:], axis=1)])

    def values(self, points: Array) -> Array:
        """Return the named parameters, or the log likelihood."""
        if self._draws is None:
            return self._likelihood(points, with_gradient=False)[0][:, None]
        return self.everything(points)[:, self.positions]

    def _likelihood(self, points: Array, with_gradient: bool = True) -> tuple[Array, Array]:
        logs, gradient = np.empty(len(points)), np.empty(points.shape)
        model = self.model
        likelihood(
            points,
            model.patterns,
            model.counts,
            model.classes,
            logs,
            gradient[: len(points) * with_gradient],
        )
        return logs, gradient

    def density(self, points: Array, pull: Array) -> tuple[Array, Array]:
        """Return the log density, and the gradient of it plus `sum(pull * values)`."""
        alpha, count, values = self.model.alpha, self.model.classes, self.everything(points)
        logits = points[:, :-count]
        logs = points[:, -count:]
        rates = values[:, :-count]
        weights = values[:, -count:]
        prior = alpha * (logits - 2 * np.logaddexp(0, logits)).sum(axis=1) + (
            alpha * logs - np.exp(logs)
        ).sum(axis=1)
        gradient = np.hstack([alpha * (1 - 2 * rates), alpha - np.exp(logs)])
        log_likelihood, slope = self._likelihood(points)
        if self._draws is None:
            return prior, gradient + pull * slope
        pulled = np.zeros(points.shape)
        pulled[:, self.positions] = pull * values[:, self.positions]
        pulled[:, :-count] *= 1 - rates
        pulled[:, -count:] -= weights * pulled[:, -count:].sum(axis=1, keepdims=True)
        return prior + log_likelihood, gradient + slope + pulled


@dataclass
class ClassPosterior:
    """Gibbs chains, lengthened as the hypotheses need, or else the user's own."""

    model: Classes
    draws: Array | None = None
    """By chain and draw."""
    _states: Array = field(default_factory=lambda: np.empty(0))
    _thin: int = 1

    def lengthen(self, rng: np.random.Generator, more: int) -> bool:
        """Add draws to each chain; return False if that is past the bound on the effort."""
        model = self.model
        if self.draws is None:
            self._states = model.prior_draws(rng, CHAINS)
            self._thin = model.settled(self._states, rng)
            self.draws = np.empty((CHAINS, 0, model.places.size))
        most = min(_MOST_WORK / model.work / self._thin, 3e7 / model.places.size) / CHAINS
        more = int(min(more, max(most, _FIRST_DRAWS) - self.draws.shape[1]))
        if not len(self._states) or more < 100:
            return False
        chains = [
            model.chain(state, rng, more, self._thin) for state in tracked(self._states, "Sampling")
        ]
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
        """Count draws, and go on in stages if they hold too little."""
        counted = None if hypothesis.has_equality else self.count(hypothesis, effort, 50)
        if counted and counted.error < 2 * effort.precision:
            return counted  # Stages would cost several times as much again.
        draws = self.drawn(effort.rng)
        target = ClassDensity(self.model, hypothesis.parameters, draws.reshape(-1, draws.shape[-1]))
        if counted is None:
            return Mass(staged_density(target, hypothesis, effort))
        return refined(counted, target, hypothesis, effort)


@dataclass(frozen=True)
class AnyLabelling:
    """The mass of the event that some labelling of the classes satisfies a hypothesis."""

    fixed: Distribution
    places: NDArray[np.intp]
    is_symmetric: bool = True
    """Whether `fixed` treats the classes alike. The chains of an extended model need not."""
    is_exact: bool = False

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass by the best route."""
        return self._joined(self.fixed.mass, hypothesis, effort)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count draws."""
        return replace(self, is_exact=False)._joined(self.fixed.count, hypothesis, effort)

    def _joined(
        self, mass: Callable[[Hypothesis, Effort], Mass], hypothesis: Hypothesis, effort: Effort
    ) -> Mass:
        labellings = Labellings(hypothesis, self.places)
        if hypothesis.has_equality and not self.is_symmetric:
            raise ModelError(
                "In an extended latent class model, write an equality with '~' and delta=."
            )
        if self.is_exact and labellings.are_disjoint and len(labellings.joined.regions) > 1:
            copies = Estimate(math.log(labellings.places * len(labellings.joined.regions)))
            inside = mass(hypothesis, effort).inside * copies
            if hypothesis.has_equality or inside.log_value < -0.1:
                return Mass(inside, None if hypothesis.has_equality else inside.complement())
        found = mass(labellings.joined, effort)
        return Mass(found.inside * Estimate(math.log(labellings.places)), found.outside)
