"""The prior of the success probabilities, which must treat all classes alike.

Each rate has a Beta prior. Where the shapes differ between classes, any class may take any of those
roles, so the prior is the equal mixture over all assignments. Like the likelihood, it is then the
same under every labelling, which the chains, the modes and the masses all rely on.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import betaln, logsumexp, softmax

from bih_pymc.hypotheses import Array
from bih_pymc.probability.dirichlet.distribution import Dirichlets


@dataclass(frozen=True)
class RatePrior:
    """An equal mixture of products of Beta distributions."""

    shapes: Array
    """Of shape (assignments, 2, rates), with the shapes of failure before those of success."""

    @classmethod
    def of(cls, by_class: Array) -> "RatePrior":
        """Mix the distinct assignments of some shapes, given as (2, classes, items)."""
        roles, counts = np.unique(by_class, axis=1, return_counts=True)
        assigned = [np.full(by_class.shape[1], -1)]
        for role, count in enumerate(counts):
            assigned = [
                np.where(np.isin(range(len(each)), taken), role, each)
                for each in assigned
                for taken in combinations(np.flatnonzero(each < 0), count)
            ]
        return cls(np.ascontiguousarray([roles[:, each].reshape(2, -1) for each in assigned]))

    @cached_property
    def log_normalisers(self) -> Array:
        """For each assignment, the log of its integral over its weight."""
        logs = betaln(self.shapes[:, 0], self.shapes[:, 1]).sum(axis=1)
        return np.asarray(logs + math.log(len(self.shapes)))

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        """Draw all rates, in the shape (size, rates)."""
        shapes = self.shapes[rng.integers(len(self.shapes), size=size)]
        return rng.beta(shapes[:, 1], shapes[:, 0])

    def at(self, log_failures: Array, log_successes: Array) -> tuple[Array, Array]:
        """Return the log density of the logits, and the mean shapes given the rates.

        Both arguments have shape (n, rates). The mean shapes broadcast to (n, 2, rates).
        """
        flat = self.shapes.reshape(len(self.shapes), -1)
        logs = np.hstack([log_failures, log_successes]) @ flat.T - self.log_normalisers
        if len(flat) == 1:
            return logs[:, 0], self.shapes
        return logsumexp(logs, axis=1), np.tensordot(softmax(logs, axis=1), self.shapes, 1)

    def with_weights(self, weights: Array) -> list[Dirichlets]:
        """Return the prior of all parameters under each assignment, given the weights' shapes."""
        # Each rate is a simplex of two cells, of which the second comes after all parameters.
        rates = np.arange(self.shapes.shape[2])
        simplex = np.concatenate([rates, [len(rates)] * len(weights), rates])
        return [Dirichlets(np.concatenate([a, weights, b]), simplex) for b, a in self.shapes]
