"""The posterior of a linear model with Student-t errors, as a log density with its gradient."""

import math

import numpy as np
from scipy import sparse
from scipy.special import digamma, gammaln

from bih_pymc.data.coding import Design
from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.priors.encompassing import (
    GroupVariancePrior,
    LinearPrior,
    known_variance,
)
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.priors.prior import Prior

TAIL_SHAPE, TAIL_RATE = 2.0, 0.1
"""The gamma prior of Juarez & Steel (2010), which allows both heavy and nearly normal tails."""
_CHUNK = 2**15
_MOST_COORDINATES = 100


class StudentDensity:
    """Prior times likelihood under Student-t errors, on the coefficients, the log variances and log `nu`."""

    def __init__(
        self, prior: LinearPrior | GroupVariancePrior, first: LinearSummary, design: Design
    ) -> None:
        """`first` is a resistant fit, around which the search for the modes begins."""
        self._prior, self._first, self._outcome = prior, first, design.outcome.values
        self._design, count = design.matrix, first.count
        self._shapes = np.atleast_1d(prior.sigma2_df) / 2
        self._rates = self._shapes * prior.sigma2_scale
        self._cells = design.cells if len(self._shapes) > 1 else np.zeros_like(design.cells)
        self._members = sparse.csr_array(
            (np.ones(count), (self._cells, np.arange(count))), (len(self._shapes), count)
        )
        self._counts, self._whitener = self._members.sum(axis=1), np.linalg.inv(prior.root)
        self._ends = np.cumsum([len(prior.centre), len(self._shapes)]).tolist()
        constants = (
            np.linalg.slogdet(self._whitener)[1] - len(prior.centre) * math.log(2 * math.pi) / 2,
            (self._shapes * np.log(self._rates) - gammaln(self._shapes)).sum(),
            TAIL_SHAPE * math.log(TAIL_RATE) - math.lgamma(TAIL_SHAPE),
            -count * math.log(math.pi) / 2,
        )
        self._constant = float(sum(constants))
        self.positions = range(self._ends[1] + 1)
        self.work = count * (15 + len(prior.centre) / 4)

    def start(self, rng: np.random.Generator, size: int) -> Array:
        """Return points that are spread about as the posterior is."""
        first, count = self._first, len(self._shapes)
        typical = self._prior.sigma2_scale if count > 1 else first.mean_square()
        variances = np.broadcast_to(typical, count)
        weighted = self._design / variances[self._cells, None]
        precision = self._design.T @ weighted + self._whitener.T @ self._whitener
        root = np.linalg.inv(np.linalg.cholesky(precision))
        coefficients = first.estimates + rng.standard_normal((size, len(root))) @ root
        spreads = np.append(np.sqrt(3 / (self._counts + 1)), 0.5)
        logs = rng.normal(np.log([*variances, 10]), spreads, (size, count + 1))
        return np.hstack([coefficients, logs])

    def prior_points(self, rng: np.random.Generator, size: int) -> Array:
        """Return points from the prior."""
        prior = self._prior
        coefficients = prior.centre + rng.standard_normal((size, len(prior.root))) @ prior.root.T
        gammas = rng.gamma(self._shapes, size=(size, len(self._shapes)))
        variances = self._rates / gammas.clip(1e-40)
        tails = rng.gamma(TAIL_SHAPE, 1 / TAIL_RATE, (size, 1))
        return np.hstack([coefficients, np.log(variances), np.log(tails)])

    def values(self, points: Array) -> Array:
        """Return the coefficients, the variances and `nu`."""
        return np.hstack([points[:, : self._ends[0]], np.exp(points[:, self._ends[0] :])])

    def points(self, values: Array) -> Array:
        """Return the points that have some values of the coefficients, the variances and `nu`."""
        return np.hstack([values[:, : self._ends[0]], np.log(values[:, self._ends[0] :])])

    def density(self, points: Array, cotangent: Array) -> tuple[Array, Array]:
        """Return the log density, and the gradient of it plus `sum(cotangent * values)`."""
        count = min(1 + len(points) * len(self._outcome) // _CHUNK, len(points))
        chunks = np.array_split(points, count)
        log_density, gradient = map(np.concatenate, zip(*map(self._density, chunks), strict=True))
        slopes = self.values(points)
        slopes[:, : self._ends[0]] = 1
        return log_density + self._constant, gradient + cotangent * slopes

    def _density(self, points: Array) -> tuple[Array, Array]:
        coefficients, logs, log_nu = np.hsplit(points, self._ends)
        z, nu = (coefficients - self._prior.centre) @ self._whitener.T, np.exp(log_nu)
        rest = self._outcome - coefficients @ self._design.T
        scaled = rest * np.exp(-logs - log_nu)[:, self._cells]
        ratios = rest * scaled
        total = np.log1p(ratios).sum(axis=1, keepdims=True)
        scaled *= (nu + 1) / (1 + ratios)
        squares, count = (self._members @ (scaled * rest).T).T / 2, len(self._outcome)
        powers, penalties = self._shapes + self._counts / 2, self._rates * np.exp(-logs)
        of_tails = count * (gammaln((nu + 1) / 2) - gammaln(nu / 2) - log_nu / 2)
        of_tails += TAIL_SHAPE * log_nu - TAIL_RATE * nu - (nu + 1) / 2 * total
        by_tails = count * (nu * (digamma((nu + 1) / 2) - digamma(nu / 2)) - 1) / 2
        by_tails += TAIL_SHAPE - TAIL_RATE * nu - nu / 2 * total + squares.sum(1, keepdims=True)
        log_density = of_tails[:, 0] - logs @ powers - penalties.sum(1) - (z**2).sum(1) / 2
        by_coefficients = scaled @ self._design - z @ self._whitener
        return log_density, np.hstack([by_coefficients, squares + penalties - powers, by_tails])


def student_density(prior: Prior, first: LinearSummary, design: Design) -> StudentDensity | None:
    """Return the density if the prior is proper, with unknown variances, and the model not large."""
    if not isinstance(prior, LinearPrior | GroupVariancePrior) or prior.vague or prior.scaling:
        return None
    is_large = len(prior.centre) + np.size(prior.sigma2_df) > _MOST_COORDINATES
    return None if is_large or known_variance(prior) else StudentDensity(prior, first, design)
