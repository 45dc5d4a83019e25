"""The distributions of odds and odds ratios of Dirichlet shares, with SciPy's method names.

A log odds ratio is the difference of two logit-beta variables, so its density is a convolution. The
integrand is log-concave, and for each value:

1. Its mode is the root of a quadratic equation.
2. Bisection in powers of two finds, on each side, where it has died out.
3. The trapezoidal rule integrates it between those two ends.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, betaln, logit, logsumexp

from bih_pymc.hypotheses import Array

_DEPTH = 36.0
"""The fall in the log integrand at which it has died out. It is then below the rounding of its peak."""
_GRID = np.linspace(0, 1, 97)
"""For an integrand that is normal these are over five points to an SD, which leaves room for skew."""


@dataclass(frozen=True)
class OddsRatio:
    """`(A / B) / (C / D)` for independent gamma variables with the shapes a to d, or its logarithm."""

    is_log: bool

    def support(self, *shapes: float) -> tuple[float, float]:
        return -np.inf if self.is_log else 0.0, np.inf

    def ppf(self, tail: Array, a: float, b: float, c: float, d: float) -> Array:
        """Return values at about some lower quantiles, a little further out."""
        parts = [logit(betaincinv(*pair, np.append(0.5, tail))) for pair in ((a, b), (d, c))]
        x = parts[0][0] + parts[1][0] - 1.1 * np.hypot(*(part[1:] - part[0] for part in parts))
        return x if self.is_log else np.exp(x)

    def isf(self, tail: Array, a: float, b: float, c: float, d: float) -> Array:
        """Return values at about some upper quantiles."""
        mirrored = self.ppf(tail, c, d, a, b)
        return -mirrored if self.is_log else 1 / mirrored

    def logpdf(self, x: Array | float, a: float, b: float, c: float, d: float) -> Array:
        """Integrate over the first log odds, between the points where the integrand dies out."""
        t = np.asarray(x if self.is_log else np.log(x))[..., None]

        def log_integrand(u: Array) -> Array:
            first = a * u - (a + b) * np.logaddexp(0, u)
            return first + c * (u - t) - (c + d) * np.logaddexp(0, u - t)

        # The slope is zero where y = exp(u - t/2) solves a quadratic, whose root is an arcsinh in logs.
        half = t.clip(-1000, 1000) / 2  # Further out `exp` overflows, and the mode is linear in t.
        middle = ((b - c) * np.exp(half) + (d - a) * np.exp(-half)) / np.sqrt((a + c) * (b + d))
        log_y = np.log((a + c) / (b + d)) / 2 - np.arcsinh(middle / 2)
        mode = t / 2 + log_y - np.sign(middle) * np.abs(t / 2 - half)
        floor, powers = log_integrand(mode) - _DEPTH, np.zeros((*t.shape[:-1], 2))
        for step in 8 / 2.0 ** np.arange(7):
            is_alive = log_integrand(mode + np.array([-1, 1]) * 2**powers) > floor
            powers += np.where(is_alive, step, -step)
        left, width = 2 ** powers[..., :1], (2**powers).sum(axis=-1, keepdims=True)
        total = logsumexp(log_integrand(mode - left + width * _GRID), axis=-1)
        total += np.log(width[..., 0] * _GRID[1])
        return np.asarray(total - betaln(a, b) - betaln(c, d) - (0 if self.is_log else t[..., 0]))


@dataclass(frozen=True)
class LogOdds:
    """`log(A / B)` for independent gamma variables with the shapes a and b."""

    def support(self, *shapes: float) -> tuple[float, float]:
        return -np.inf, np.inf

    def ppf(self, tail: Array, a: float, b: float) -> Array:
        return np.asarray(logit(betaincinv(a, b, tail)))

    def isf(self, tail: Array, a: float, b: float) -> Array:
        return -self.ppf(tail, b, a)

    def logpdf(self, x: Array | float, a: float, b: float) -> Array:
        return np.asarray(a * x - (a + b) * np.logaddexp(0, x) - betaln(a, b))
