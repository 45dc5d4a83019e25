"""A multivariate Student-t proposal for variance parameters, and its adaptation to an integrand.

Adaptive importance sampling alternates between drawing from the proposal and refitting it:

- While the weights are fairly even, it takes the mean and covariance of the weighted points.
- While a few points carry all weight, it regresses the log integrand on a quadratic, which is
  efficient importance sampling (Richard & Zhang, 2007). That learns from every point, however far
  off the peak is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import gammaln, softmax

from bih_pymc.hypotheses import Array
from bih_pymc.probability.normal.batches import log_determinant
from bih_pymc.probability.resampling import Weighted
from bih_pymc.progress import tracked

_DAMPINGS = np.append(0, np.geomspace(0.01, 1e12, 200))
"""Levenberg's damping factors, from none to one that shortens any step enough."""


@dataclass(frozen=True)
class StudentProposal:
    """A multivariate Student-t distribution with a `mean` (d,) and the scale matrix `cov` (d, d)."""

    mean: Array
    cov: Array

    @cached_property
    def _cov_factor(self) -> Array:
        return np.linalg.cholesky(self.cov)

    @property
    def _df(self) -> int:
        # In many dimensions, heavy tails would put few points at the radius of the target's.
        return max(6, 2 * len(self.mean))

    def _log_density(self, z: Array) -> Array:
        df, size = self._df, len(self.mean)
        log_constant = gammaln((df + size) / 2) - gammaln(df / 2) - size * np.log(df * np.pi) / 2
        kernel = -(df + size) / 2 * np.log1p((z**2).sum(axis=1) / df)
        return np.asarray(log_constant + kernel - log_determinant(self._cov_factor))

    def log_density(self, points: Array) -> Array:
        """Return the log density (n,) of some points (n, d)."""
        return self._log_density(self._whitened(points))

    def _whitened(self, points: Array) -> Array:
        return np.asarray(solve_triangular(self._cov_factor, (points - self.mean).T, lower=True).T)

    def draw(self, rng: np.random.Generator, size: int) -> tuple[Array, Array]:
        """Return points (size, d), and their log densities (size,)."""
        z = rng.standard_normal((size, len(self.mean)))
        z /= np.sqrt(rng.chisquare(self._df, (size, 1)) / self._df)
        return self.mean + z @ self._cov_factor.T, self._log_density(z)

    def adapted(
        self,
        drawn: Weighted,
        draw: Callable[["StudentProposal", int], Weighted],
        most_rounds: int = 20,
        patience: int = 4,
    ) -> "StudentProposal":
        """Return a proposal that is near an integrand, given own points weighted by that integrand.

        `draw` weights so many new points of a proposal in the same way. The search ends when 30% of
        the points are effective, when that share falls again, or after `patience` rounds without gain.
        """
        proposal, best_share, medians = self, 0.0, []
        for _ in tracked(range(most_rounds), "Following the variances"):
            share = effective_count(drawn.log_weights) / len(drawn.points)
            proposal = proposal.refitted(*drawn) if share > 0.1 else proposal.regressed(*drawn)
            # The median weight rises as the proposal nears the integrand.
            medians.append(np.median(drawn.log_weights))
            has_stalled = np.argmax(medians) < len(medians) - patience
            if share > 0.3 or best_share > share > 0.1 or has_stalled:
                break
            best_share, drawn = max(best_share, share), draw(proposal, len(drawn.points))
        return proposal

    def refitted(self, points: Array, log_weights: Array) -> "StudentProposal":
        """Match the moments of weighted points, after tempering the weights until a fifth count."""
        while effective_count(log_weights) < np.isfinite(log_weights).sum() / 5:
            log_weights = 0.8 * log_weights
        weights, count = softmax(log_weights), effective_count(log_weights)
        cov = np.cov(points.T, aweights=weights, ddof=0)
        # The old covariance counts for as many points as a covariance has elements.
        trust = count / (count + len(self.mean) ** 2 / 2 + 10)
        return StudentProposal(weights @ points, trust * cov + (1 - trust) * self.cov)

    def regressed(
        self, points: Array, log_weights: Array, longest_step: float = 6.0, growth: float = 2.0
    ) -> "StudentProposal":
        """Step towards the normal whose log density best fits the integrand's at some own draws.

        The mean moves by at most `longest_step` SDs, and a variance by at most the factor `growth`,
        since the fit holds only near the points.
        """
        usable = np.isfinite(log_weights)
        z = self._whitened(points[usable])
        squares, size = (z**2).sum(axis=1), len(self.mean)
        excess = log_weights[usable] + self._log_density(z) + squares / 2
        plane = np.eye(size)
        # With under three points for each term of a quadratic, fit its curvature along the gradient.
        if len(z) < 3 * size * (size + 3) / 2:
            plane = np.linalg.qr(_quadratic_fit(z, excess, plane[:, :0])[0][:, None])[0]
        gradient, hessian = _quadratic_fit(z, excess, plane)
        precisions, axes = np.linalg.eigh(np.eye(size) - hessian)
        precisions = precisions.clip(1 / growth)
        # Levenberg's damping turns a long step towards the gradient, and so out of a bent valley.
        steps = axes.T @ gradient / (precisions + _DAMPINGS[:, None])
        step = axes @ steps[np.argmax(np.linalg.norm(steps, axis=1) <= longest_step)]
        cov_factor = self._cov_factor @ axes / np.sqrt(precisions.clip(max=growth))
        return StudentProposal(self.mean + self._cov_factor @ step, cov_factor @ cov_factor.T)


def _quadratic_fit(z: Array, values: Array, plane: Array) -> tuple[Array, Array]:
    """Return a least-squares gradient at zero, and a Hessian within some orthonormal columns."""
    size, along, (rows, columns) = z.shape[1], z @ plane, np.tril_indices(plane.shape[1])
    design = np.column_stack([np.ones(len(z)), z, along[:, rows] * along[:, columns]])
    damping = 1 / (1 + (z**2).mean(axis=1)) ** 2  # A quadratic does not hold far out.
    fit = np.linalg.lstsq(design * damping[:, None], (values - values.max()) * damping)[0]
    half = (plane[:, rows] * fit[1 + size :]) @ plane[:, columns].T
    return fit[1 : 1 + size], half + half.T


def effective_count(log_weights: Array) -> float:
    """Return Kish's effective sample size of some importance weights."""
    return float(1 / (softmax(log_weights) ** 2).sum()) if np.isfinite(log_weights).any() else 0.0
