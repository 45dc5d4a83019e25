"""Masses under a batch of distributions, which can be added and multiplied with their errors."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array
from bih_pymc.probability.estimate import ROUGHEST, SIMULATED, Bound, Estimate, Route


@dataclass(frozen=True)
class Masses:
    """The logarithms (n,) of the masses under n distributions, and of their independent standard errors.

    The errors are absolute, so a count with no hits can still say how much it may have missed.
    """

    log_value: Array
    log_error: Array
    routes: frozenset[Route] = frozenset()

    @classmethod
    def exact(cls, log_value: Array, *routes: Route) -> "Masses":
        """Return masses without error."""
        return cls(log_value, np.full(len(log_value), -np.inf), frozenset(routes))

    @property
    def is_simulated(self) -> bool:
        """Whether more points would make the errors smaller."""
        return not SIMULATED.isdisjoint(self.routes)

    @property
    def log_ceiling(self) -> Array:
        """The log of each mass plus three standard errors."""
        return np.logaddexp(self.log_value, self.log_error + math.log(3))

    @property
    def averaged_routes(self) -> frozenset[Route]:
        """The routes of an average of these masses over drawn variances."""
        return self.routes - {Route.DRAWS} | {Route.AVERAGED}

    def __add__(self, other: "Masses") -> "Masses":
        log_value = np.logaddexp(self.log_value, other.log_value)
        log_error = np.logaddexp(2 * self.log_error, 2 * other.log_error) / 2
        return Masses(log_value, log_error, self.routes | other.routes)

    def __mul__(self, other: "Masses") -> "Masses":
        square = np.logaddexp(2 * other.log_value, 2 * other.log_error)
        variance = np.logaddexp(2 * self.log_error + square, 2 * (self.log_value + other.log_error))
        return Masses(self.log_value + other.log_value, variance / 2, self.routes | other.routes)

    def __getitem__(self, chosen: NDArray[np.intp] | NDArray[np.bool_]) -> "Masses":
        return Masses(self.log_value[chosen], self.log_error[chosen], self.routes)

    def replacing(self, chosen: NDArray[np.bool_], other: "Masses") -> "Masses":
        """Return a copy with the chosen entries taken from another batch."""
        log_value, log_error = self.log_value.copy(), self.log_error.copy()
        log_value[chosen], log_error[chosen] = other.log_value, other.log_error
        return Masses(log_value, log_error, self.routes | other.routes)

    def followed_by(self, other: "Masses") -> "Masses":
        """Join two batches."""
        log_value = np.concatenate([self.log_value, other.log_value])
        log_error = np.concatenate([self.log_error, other.log_error])
        return Masses(log_value, log_error, self.routes | other.routes)

    def total(self, log_weights: Array) -> Estimate:
        """Return the weighted sum, as an upper bound where it is too rough to be a value."""
        log_value = float(np.logaddexp.reduce(self.log_value + log_weights))
        log_error = float(np.logaddexp.reduce(2 * (self.log_error + log_weights))) / 2
        if log_error - log_value < math.log(ROUGHEST):
            return Estimate(log_value, math.exp(log_error - log_value), self.routes)
        ceiling = float(np.logaddexp(log_value, log_error + math.log(3)))
        return Estimate(min(ceiling, 0.0), math.inf, self.routes, Bound.BELOW)


@dataclass(frozen=True)
class Budget:
    """How hard to work on each distribution of a batch."""

    shares: Array
    """The part of the answer that each is expected to supply, of shape (n,)."""
    points: float
    """The number of simulated points for all of them together."""
    rng: np.random.Generator
