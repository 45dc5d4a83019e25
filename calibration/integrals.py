"""One parameter's posterior by quadrature, which shares no code with the package."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_OFFSETS = np.geomspace(1e-2, 1e3, 26)
_FAR = 1e-30
"""The prior mass that is left out at an end without a bound."""


def panels(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Gauss-Legendre nodes between successive edges, and the logarithms of their weights."""
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + _NODES)).ravel(), np.log(half * _WEIGHTS).ravel()


@dataclass(frozen=True)
class Scalar:
    """A SciPy prior, and a log likelihood from which all other parameters are integrated out."""

    prior: Any
    log_likelihood: Callable[[np.ndarray], np.ndarray]
    centre: float
    scale: float
    """With the centre, roughly where the likelihood lies."""

    def _terms(self, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        """Use panels that widen away from the likelihood's centre and from the given ends."""
        spots = [self.centre, *(end for end in (low, high) if np.isfinite(end))]
        least, most = self.prior.support()
        low = max(low, least if np.isfinite(least) else self.prior.ppf(_FAR))
        high = min(high, most if np.isfinite(most) else self.prior.isf(_FAR))
        edges = np.add.outer(spots, self.scale * np.r_[-_OFFSETS, _OFFSETS])
        x, log_weights = panels(np.unique(np.clip([low, high, *edges.flat], low, high)))
        return x, log_weights + self.prior.logpdf(x) + self.log_likelihood(x)

    @cached_property
    def _whole(self) -> tuple[np.ndarray, np.ndarray]:
        return self._terms(-np.inf, np.inf)

    def at(self, z: float) -> float:
        """Return the value so many posterior SDs from the posterior mean."""
        x, weights = self._whole[0], softmax(self._whole[1])
        mean = weights @ x
        return float(mean + z * np.sqrt(weights @ (x - mean) ** 2))

    def log_fit(self, low: float = -np.inf, high: float = np.inf) -> float:
        """Return the log posterior mass of an interval."""
        return float(logsumexp(self._terms(low, high)[1]) - logsumexp(self._whole[1]))

    def log_factor(self, relation: str, value: float) -> float:
        """Return the log Bayes factor against Hu of being below, at or above a value."""
        if relation == "=":
            return float(self.log_likelihood(np.array([value]))[0] - logsumexp(self._whole[1]))
        if relation == "<":
            return self.log_fit(high=value) - float(self.prior.logcdf(value))
        return self.log_fit(low=value) - float(self.prior.logsf(value))
