"""The latent class model in NumPy: its prior draws, its likelihood and its relabellings."""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array
from bih_pymc.models.latent_class.kernels import class_probabilities, expectation_step
from bih_pymc.models.latent_class.rate_prior import RatePrior


class Expectations(NamedTuple):
    """The log likelihood at n rows of parameters, with what the data are then expected to hold."""

    log_likelihood: Array
    counts: Array
    """The failures and successes that fall to each rate, of shape (n, 2, rates)."""
    sizes: Array
    """The people in each class, of shape (n, classes)."""


@dataclass(frozen=True)
class LatentClasses:
    """Response patterns (1, 0, or -1 for missing) with their counts, and a symmetric prior.

    A row of parameters holds the rates, which are the success probabilities, class by class, and
    then the classes' weights. `patterns` has shape (patterns, items).
    """

    patterns: NDArray[np.int8]
    counts: NDArray[np.int64]
    classes: int
    alpha: float
    """The Dirichlet shape of each weight."""
    shapes: Array | None = None
    """The Beta shapes for failure and success, (2, classes, items), unless all are `alpha`."""

    @cached_property
    def rate_prior(self) -> RatePrior:
        if self.shapes is None:
            return RatePrior(np.full((1, 2, self.places[:, :-1].size), float(self.alpha)))
        return RatePrior.of(self.shapes)

    @cached_property
    def places(self) -> NDArray[np.intp]:
        """The positions of each class's rates and then its weight, of shape (classes, items + 1)."""
        size = self.classes * self.patterns.shape[1]
        rates = np.arange(size).reshape(self.classes, -1)
        return np.column_stack([rates, size + np.arange(self.classes)])

    @cached_property
    def answers(self) -> Array:
        """The patterns in the form of `kernels.Posterior.answers`."""
        return np.ascontiguousarray(self.patterns.T[:, None] == np.array([[0], [1]]), dtype=float)

    @property
    def work(self) -> float:
        """The cost of a Gibbs sweep, in the units of `Density.work`."""
        per_class = 50 * len(self.patterns) + 2 * self.patterns.size
        return 150.0 * self.places.size + self.classes * per_class

    def prior_draws(self, rng: np.random.Generator, size: int) -> Array:
        """Draw rows of parameters from the prior, kept off the ends where a logarithm is infinite."""
        rates = self.rate_prior.draw(rng, size)
        weights = rng.dirichlet([self.alpha] * self.classes, size)
        return np.hstack([rates.clip(1e-12, 1 - 1e-12), weights.clip(1e-300)])

    def at(self, draws: Array) -> Expectations:
        """Evaluate the likelihood at some rows of parameters. This is also the E step of EM."""
        size, rates = len(draws), self.places[:, :-1].size
        out = np.empty(size), np.empty((size, 2, rates)), np.empty((size, self.classes))
        expectation_step(self.answers, self.counts.astype(float), np.ascontiguousarray(draws), *out)
        return Expectations(*out)

    def predictions(self, draws: Array) -> Array:
        """Return each row's log probability of each pattern, in units of its sampling error.

        Unlike the parameters, these do not depend on how the classes are labelled.
        """
        logs, shares = (np.empty((size, len(self.counts))) for size in (len(draws), self.classes))
        for draw, row in zip(np.ascontiguousarray(draws), logs, strict=True):
            class_probabilities(self.answers, draw, shares, row)
        return logs * np.sqrt(self.counts)

    def sorted_by(self, draws: Array, score: Array) -> Array:
        """Put the classes of each draw in the order of `rates @ score`."""
        return self._relabelled(draws, (draws[..., self.places[:, :-1]] @ score).argsort(axis=-1))

    def all_labellings(self, draws: Array) -> Array:
        """Return each row under each order of its classes, the present one first."""
        orders = np.array(list(permutations(range(self.classes))))
        return self._relabelled(draws.repeat(len(orders), axis=0), np.tile(orders, (len(draws), 1)))

    def shuffled(self, draws: Array, rng: np.random.Generator) -> Array:
        """Give each draw a random labelling."""
        return self._relabelled(draws, rng.random((len(draws), self.classes)).argsort(axis=1))

    def _relabelled(self, draws: Array, orders: NDArray[np.intp]) -> Array:
        moved = np.empty_like(draws)
        moved[..., self.places] = np.take_along_axis(draws[..., self.places], orders[..., None], -2)
        return moved
