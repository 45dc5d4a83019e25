"""The latent class model: its prior draws, its likelihood and its labellings."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from bih_pymc.hypotheses import Array
from bih_pymc.models.latent_class.likelihood_kernels import likelihood
from bih_pymc.models.latent_class.rate_prior import RatePrior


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
    shapes: Array | None = None
    """The Beta shapes of the rates by outcome, class and item, if they are not all `alpha`."""

    @cached_property
    def rate_prior(self) -> RatePrior:
        """The prior of the success probabilities."""
        if self.shapes is None:
            return RatePrior(np.full((1, 2, self.places[:, :-1].size), float(self.alpha)))
        return RatePrior.of(self.shapes)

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
        rates = self.rate_prior.draw(rng, size)
        weights = rng.dirichlet([self.alpha] * self.classes, size)
        return np.hstack([rates.clip(1e-12, 1 - 1e-12), weights.clip(1e-300)])

    def log_likelihood(self, draws: Array) -> Array:
        """Return the log likelihood of each row of parameters."""
        points = np.hstack([logit(draws[:, : -self.classes]), np.log(draws[:, -self.classes :])])
        return self.at(points).log_likelihood

    def at(self, points: Array) -> Evaluated:
        """Return the parameters, the log likelihood and its gradient, given logits and log weights."""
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
