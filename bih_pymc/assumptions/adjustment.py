"""The adjustment of a likelihood to a sandwich's covariance and to its degrees of freedom.

With b the estimates, the stated likelihood is evaluated at `b + sqrt(f) * C @ (beta - b)`.

- The matrix C gives it the sandwich's curvature, and keeps its peak and its skewness (Chandler & Bate,
  2007; Ribatet, Cooley & Davison, 2012). For a linear predictor that is only a new design and an offset.
- The *precision factor* f is an unknown near 1, which stands for the sandwich's own error. It turns
  normal tails into Student-t tails. Its degrees of freedom depend on the contrasts that a call tests, so
  its distribution belongs to the prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import NamedTuple

import numpy as np

from bih_pymc.assumptions.checks import AssumptionCheck
from bih_pymc.assumptions.sandwich import Sandwich, matrix_power
from bih_pymc.hypotheses import Array

_MOST_DF = 1e4
"""With more, a log Bayes factor of 10 would change by under 0.01."""
_LEAST_DF = 2.0
"""Hotelling's rule leaves none where contrasts outnumber clusters. Two keep a test's error near its level."""


class Tails(NamedTuple):
    """A multivariate Student-t likelihood."""

    df: float
    scale: float = 1.0
    """Its squared scale, over the sandwich's covariance."""


@dataclass(frozen=True, eq=False)
class Adjustment:
    """The estimates of p coefficients, with their covariance by the model and as it is adjusted."""

    estimates: Array
    """b, of shape (p,)."""
    cov_factor: Array
    """F, of shape (p, p). The model's covariance is `F @ F.T`."""
    ratio: Array
    """M. The adjusted covariance is `F @ M @ F.T`."""
    sandwiches: Sequence[tuple[float, Sandwich]]
    """The estimates behind M, each with its weight."""
    rank: int
    """The number of coefficients that have data."""
    model_df: float = np.inf
    """The degrees of freedom that the model's own variance has, and that a sandwich replaces."""

    def _unwhitened(self, power: float) -> Array:
        scaled = self.cov_factor @ matrix_power(self.ratio, power)
        return np.linalg.solve(self.cov_factor.T, scaled.T).T

    @cached_property
    def matrix(self) -> Array:
        """C, of shape (p, p)."""
        return self._unwhitened(-0.5)

    @cached_property
    def widening(self) -> Array:
        """The inverse of C, which takes a factor of the model's covariance to one of the adjusted."""
        return self._unwhitened(0.5)

    def stated(
        self, coefficients: Array, factor: Array | float = 1.0, library: ModuleType = np
    ) -> Array:
        """Return where the stated likelihood is evaluated, for coefficients of shape (..., p)."""
        return self.estimates + factor**0.5 * library.dot(
            coefficients - self.estimates, self.matrix.T
        )

    def tails(self, contrasts: Array) -> Tails:
        """Return the tails that q independent contrasts (q, p) need, beyond those of the model.

        An estimated covariance with n degrees of freedom leaves n - q + 1 for q contrasts, and a larger
        scale, as in Hotelling's test. The model's own variance is one number, and has neither effect.
        """
        excess = sum(
            weight * max(sandwich.inverse_df(contrasts) - 1 / self.model_df, 0)
            for weight, sandwich in self.sandwiches
        )
        whole = 1 / max(excess, 1 / _MOST_DF)
        df = max(whole - len(contrasts) + 1, min(whole, _LEAST_DF))
        return Tails(df, whole / df)

    def error_ratios(self, contrasts: Array) -> Array:
        """Return the adjusted standard error of each of some contrasts (q, p), over the model's."""
        whitened = contrasts @ self.cov_factor
        return np.sqrt(np.vecdot(whitened @ self.ratio, whitened) / np.vecdot(whitened, whitened))


class Assessment(NamedTuple):
    """The checks of a model, and the adjustment that they call for, if any."""

    checks: tuple[AssumptionCheck, ...] = ()
    adjustment: Adjustment | None = None
