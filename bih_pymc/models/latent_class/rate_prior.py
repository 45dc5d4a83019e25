"""The prior of the success probabilities, which must treat all classes alike.

Each rate has a Beta prior. Where the shapes differ between classes, any class may take any of those
roles, so the prior is the equal mixture over all assignments. Like the likelihood, it is then the
same under every labelling, which the chains, the modes and the masses all rely on.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import betaln, logsumexp, softmax

from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.probability.dirichlet.distribution import Dirichlets
from bih_pymc.probability.estimate import Bound, Distribution, Effort, Estimate, Mass

_SLIGHT = 0.01
"""A bound on a part of a mixture that holds less than this share makes no bound of the whole."""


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


@dataclass(frozen=True)
class EqualMixture:
    """Distributions of equal weight, whose masses are averaged."""

    parts: Sequence[Distribution]

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Average the masses, each computed by its best route."""
        return _averaged([part.mass(hypothesis, effort) for part in self.parts])

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Average the shares of draws."""
        return _averaged([part.count(hypothesis, effort) for part in self.parts])

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw equally often from each part, one after another."""
        drawn = [part.draw(hypothesis, rng, -(-size // len(self.parts))) for part in self.parts]
        return {k: np.concatenate([each[k] for each in drawn]) for k in drawn[0]}


def _averaged(masses: Sequence[Mass]) -> Mass:
    outside = [mass.outside for mass in masses if mass.outside]
    return Mass(_mean([mass.inside for mass in masses]), _mean(outside) if outside else None)


def _mean(parts: Sequence[Estimate]) -> Estimate:
    logs = np.array([part.log_value for part in parts])
    log_value = float(logsumexp(logs)) - math.log(len(parts))
    routes = frozenset(route for part in parts for route in part.routes)
    if log_value == -math.inf:
        return parts[0]
    shared = list(zip(parts, softmax(logs), strict=True))
    bound = next((x.bound for x, share in shared if x.bound and share > _SLIGHT), Bound.NONE)
    error = math.hypot(*(share * (1.0 if x.bound else x.mcse) for x, share in shared))
    return Estimate(log_value, math.inf if bound else error, routes, bound)
