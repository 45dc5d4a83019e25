"""The posterior of the coefficients of complete scores, with their covariance integrated out.

The likelihood is then matrix t, which is a mixture of normals in two ways: over a covariance of the
measures, or over one of the predictors (Dickey, 1967). The second is far smaller where there are
many measures and few groups, and for one group it is a single number.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import exprel, multigammaln
from scipy.stats import wishart

from bih_pymc.hypotheses import Array
from bih_pymc.probability.normal.hierarchy import Hierarchy
from bih_pymc.probability.normal.mixture import NormalMixture


@dataclass(frozen=True)
class MatrixT(Hierarchy):
    """The likelihood `exp(log_constant) * det(I + E @ E.T) ** (-df / 2)`, with `E = design @ [-z, 1]`.

    That power is the mean of `exp(-df * trace(W @ E @ E.T) / 2)` over `W ~ Wishart(df, I / df)`.
    A point is the lower half of the matrix logarithm of W (Leonard & Hsu, 1992). That stays nearly
    normal in whatever direction a contradicted hypothesis shrinks W, as a Cholesky factor does not.
    """

    design: Array
    """Shape (predictors, m, len(z) + 1)."""
    df: float
    log_constant: float

    @property
    def central(self) -> Array:
        """The point at the prior mean of W."""
        return np.zeros(math.comb(len(self.design) + 1, 2))

    @property
    def mixture(self) -> NormalMixture | None:
        """With one predictor, `1 / (df * W)` takes the place of a linear model's variance."""
        if len(self.design) > 1:
            return None
        with_variance = replace(self.prior, log_variance=None, shape=self.df / 2, rate=0.5)
        return with_variance.with_squares(self.design[0, :, :-1], self.design[0, :, -1])

    def quadratic(self, points: Array) -> tuple[Array, Array]:
        (size, _, width), df = self.design.shape, self.df
        halves, (rows, columns) = np.zeros((len(points), size, size)), np.tril_indices(size)
        halves[:, rows, columns] = points.clip(-30, 30)
        logs, axes = np.linalg.eigh(halves)
        factors = axes * np.exp(logs / 2)[:, None]
        whitened = (factors.mT @ self.design.reshape(size, -1)).reshape(len(points), -1, width)
        # The Jacobian has a divided difference of exp for each pair of eigenvalues.
        differences = logs[:, columns] - logs[:, rows]
        log_jacobian = (logs[:, rows] + np.log(exprel(differences))).sum(axis=1)
        log_kernel = ((df - size - 1) * logs - df * np.exp(logs)).sum(axis=1) / 2
        log_constant = df * size / 2 * math.log(df / 2) - multigammaln(df / 2, size)
        log_prior = log_constant + log_kernel + log_jacobian
        return df * (whitened.mT @ whitened), self.log_constant + log_prior

    def rough_draws(self, rng: np.random.Generator, size: int = 2000) -> Array:
        """Draw W as under a flat prior on the coefficients."""
        k, m, _ = self.design.shape
        count = size + 100 * k**2
        drawn = wishart.rvs(max(self.df - m, k), np.eye(k) / self.df, count, rng)
        values, axes = np.linalg.eigh(np.reshape(drawn, (count, k, k)))
        logarithms = axes * np.log(values.clip(1e-13))[:, None] @ axes.mT
        return np.asarray(logarithms[:, *np.tril_indices(k)])
