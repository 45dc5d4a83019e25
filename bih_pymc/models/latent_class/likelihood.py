"""The latent class model, and its density as a target for importance sampling and SMC."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, softmax

from bih_pymc.hypotheses import Array
from bih_pymc.models.latent_class.likelihood_kernels import likelihood
from bih_pymc.probability.dirichlet.distribution import Dirichlets, LogGammas
from bih_pymc.probability.resampling import spaced_indices


class Evaluated(NamedTuple):
    """The parameters at some unconstrained points, with the log likelihood and its gradient."""

    values: Array
    log_likelihood: Array
    gradient: Array


@dataclass(frozen=True)
class LatentClasses:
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
        rates = np.arange(size).reshape(self.classes, -1)
        return np.column_stack([rates, size + np.arange(self.classes)])

    @property
    def work(self) -> float:
        """About how many nanoseconds a sweep takes."""
        per_class = 50 * len(self.patterns) + 2 * self.patterns.size
        return 150.0 * self.places.size + self.classes * per_class

    def prior_draws(self, rng: np.random.Generator, size: int) -> Array:
        """Draw the parameters from the prior."""
        rates = rng.beta(self.alpha, self.alpha, (size, self.places[:, 1:].size))
        weights = rng.dirichlet([self.alpha] * self.classes, size)
        return np.hstack([rates.clip(1e-12, 1 - 1e-12), weights.clip(1e-300)])

    def log_likelihood(self, draws: Array) -> Array:
        """Return the log likelihood of each row of parameters."""
        points = np.hstack([logit(draws[:, : -self.classes]), np.log(draws[:, -self.classes :])])
        return self.at(points).log_likelihood

    def at(self, points: Array) -> Evaluated:
        """Return the parameters, the log likelihood and its gradient at unconstrained points."""
        out = Evaluated(np.empty(points.shape), np.empty(len(points)), np.empty(points.shape))
        likelihood(np.ascontiguousarray(points), self.patterns, self.counts, self.classes, *out)
        return out

    def shuffled(self, draws: Array, rng: np.random.Generator) -> Array:
        """Give each draw a random labelling."""
        return self.relabelled(draws, rng.random((len(draws), self.classes)).argsort(axis=1))

    def relabelled(self, draws: Array, orders: NDArray[np.intp]) -> Array:
        """Put the classes of each draw in a given order."""
        moved = np.empty_like(draws)
        moved[..., self.places] = np.take_along_axis(draws[..., self.places], orders[..., None], -2)
        return moved


class ClassDensity:
    """The logits of the rates and the logs of gamma variables for the weights, as a target."""

    def __init__(
        self, model: LatentClasses, positions: Sequence[int], draws: Array | None = None
    ) -> None:
        """Without posterior `draws` the target is the prior, whose one value is the log likelihood."""
        self.model, self.positions, self._draws = model, positions, draws
        self.work = 25.0 * model.places.size + len(model.patterns) * (10 + model.places.size / 2)
        weights = Dirichlets(np.full(model.classes, model.alpha), np.zeros(model.classes, np.intp))
        self._weights = LogGammas(weights, range(model.classes))
        self._last = np.empty(0), Evaluated(*np.empty((3, 0)))

    def start(self, rng: np.random.Generator, size: int) -> Array:
        """Return draws, each under a random labelling."""
        if self._draws is None:
            return self.points(self.model.prior_draws(rng, size), rng)
        draws = self._draws[spaced_indices(len(self._draws), size, rng)]
        return self.points(self.model.shuffled(draws, rng), rng)

    def points(self, draws: Array, rng: np.random.Generator) -> Array:
        """Return points for some rows of parameters. The sum of their gamma variables is drawn."""
        count = self.model.classes
        totals = rng.standard_gamma(self.model.alpha * count, (len(draws), 1))
        points = np.hstack([logit(draws[:, :-count]), np.log(draws[:, -count:] * totals)])
        return points.clip(-700, 36)

    def _at(self, points: Array) -> Evaluated:
        # A move asks for the values and then for the density at the same points.
        if points is not self._last[0]:
            self._last = points, self.model.at(points)
        return self._last[1]

    def values(self, points: Array) -> Array:
        """Return the named parameters, or the log likelihood."""
        if self._draws is None:
            return self._at(points).log_likelihood[:, None]
        logits, log_weights = np.hsplit(points, [-self.model.classes])
        return np.hstack([expit(logits), softmax(log_weights, axis=1)])[:, self.positions]

    def density(self, points: Array, cotangent: Array) -> tuple[Array, Array]:
        """Return the log density, and the gradient of it plus `sum(cotangent * values)`."""
        alpha, count = self.model.alpha, self.model.classes
        values, log_likelihood, slope = self._at(points)
        rates, logits, by_values = values[:, :-count], points[:, :-count], np.zeros(points.shape)
        if self._draws is not None:
            by_values[:, self.positions] = cotangent
        log_prior, by_weights = self._weights.density(points[:, -count:], by_values[:, -count:])
        log_prior += alpha * (2 * np.log(rates) - logits).sum(axis=1)
        by_rates = alpha * (1 - 2 * rates) + by_values[:, :-count] * rates * (1 - rates)
        gradient = np.hstack([by_rates, by_weights])
        if self._draws is None:
            return log_prior, gradient + cotangent * slope
        return log_prior + log_likelihood, gradient + slope
