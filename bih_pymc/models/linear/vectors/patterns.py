"""The normal likelihood of people who lack some scores, summed over each pattern of missing values.

Values are taken as missing at random (Rubin, 1976), so each person counts with the scores that they have.
People with one pattern share one marginal covariance, so their cross-products are sufficient. Methods
take a batch of inverse covariances, `precisions`, of shape (batch, m, m).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bih_pymc.data.columns import Mask
from bih_pymc.hypotheses import Array

_MOST_STEPS, _SETTLED = 500, 1e-9
"""EM stops at this relative change of the covariance, far below any sampling error. It converges at the
rate of the fraction of missing information, so these steps suffice for a fraction of up to 0.95."""


class QuadraticForm(NamedTuple):
    """For each covariance, the parts of `-2 log likelihood` in a change d of the flattened coefficients."""

    information: Array
    """Shape (batch, k m, k m)."""
    score: Array
    """Shape (batch, k m)."""
    constant: Array
    """Together they are `d @ information @ d - 2 * d @ score + constant`, without the 2 pi."""


@dataclass(frozen=True)
class Patterns:
    """For each pattern, its people and the cross-products of their predictors and residuals."""

    seen: Mask
    """Shape (patterns, m)."""
    counts: Array
    products: Array
    """Shape (patterns, k + m, k + m). The predictors come first. A missing residual counts as zero."""

    @classmethod
    def of(cls, predictors: Array, residuals: Array) -> Self:
        """Sum over the people with each pattern, whose missing residuals are NaN."""
        seen, kinds, counts = np.unique(
            ~np.isnan(residuals), axis=0, return_inverse=True, return_counts=True
        )
        both = np.hstack([predictors, np.nan_to_num(residuals)])[kinds.argsort(kind="stable")]
        products = [rows.T @ rows for rows in np.split(both, counts.cumsum()[:-1])]
        return cls(seen, counts.astype(float), np.array(products))

    def _precisions(self, precisions: Array) -> tuple[Array, Array]:
        """Return each pattern's precision of what is seen, and what its log determinant has lost.

        Each missing score is eliminated by a Schur complement, which leaves zeros in its row and column.
        The shapes are (batch, patterns, m, m) and (batch, patterns).
        """
        marginal = precisions[:, None].repeat(len(self.seen), axis=1)
        logs = np.zeros(marginal.shape[:2])
        for measure in np.flatnonzero(~self.seen.all(axis=0)):
            lacking = np.flatnonzero(~self.seen[:, measure])
            column = marginal[:, lacking, measure]
            pivots = column[..., measure]
            marginal[:, lacking] -= column[..., None] * (column / pivots[..., None])[..., None, :]
            logs[:, lacking] += np.log(pivots)
        return marginal, logs

    def sums(self, precisions: Array) -> QuadraticForm:
        """Return the likelihood's parts under some inverse covariances."""
        (marginal, logs), (count, size, _) = self._precisions(precisions), precisions.shape
        xx = self.products[:, :-size, :-size]
        xe = self.products[:, :-size, -size:]
        ee = self.products[:, -size:, -size:]
        information = np.tensordot(marginal, xx, (1, 0)).transpose(0, 3, 1, 4, 2)
        score = np.tensordot(marginal, xe, ((1, 3), (0, 2))).mT.reshape(count, -1)
        volumes = (logs - np.linalg.slogdet(precisions)[1][:, None]) @ self.counts
        constant = marginal.reshape(count, -1) @ ee.ravel() + volumes
        return QuadraticForm(information.reshape(count, score.shape[1], -1), score, constant)

    def integrated(self, precisions: Array) -> Array:
        """Return the log likelihood with the means integrated out under a flat prior, but for its 2 pi."""
        information, score, constant = self.sums(precisions)
        gain = (score * np.linalg.solve(information, score[..., None])[..., 0]).sum(axis=1)
        return np.asarray((gain - constant - np.linalg.slogdet(information)[1]) / 2)

    def slopes(self, precisions: Array) -> Array:
        """Return the derivative of `integrated` by each element of the covariance."""
        (information, score, _), (count, size, _) = self.sums(precisions), precisions.shape
        error_cov = np.linalg.inv(information)
        change = (error_cov @ score[..., None]).reshape(count, 1, -1, size)
        identity = np.broadcast_to(np.eye(size), (count, 1, size, size))
        to_residuals = np.concatenate([-change, identity], axis=2)
        error_cov = error_cov.reshape(count, *change.shape[2:], *change.shape[2:])
        squares = to_residuals.mT @ self.products @ to_residuals
        squares += np.einsum("pab,naibj->npij", self.products[:, :-size, :-size], error_cov)
        marginal = self._precisions(precisions)[0]
        terms = marginal @ squares @ marginal - self.counts[:, None, None] * marginal
        return np.asarray(terms.sum(axis=1) / 2)

    def fitted(self, start: Array, is_empty: Mask, extra_people: float) -> tuple[Array, Array]:
        """Return the maximum-likelihood change of the coefficients, and the covariance, by EM.

        So many `extra_people` with the covariance `start` keep that from becoming singular, and
        coefficients that are `is_empty` do not change. The algorithm is that of Dempster et al. (1977).
        """
        cov, size = start, len(start)
        for _ in range(_MOST_STEPS):
            precision = np.linalg.inv(cov)[None]
            (information,), (score,), _ = self.sums(precision)
            change = np.linalg.solve(information + np.diag(is_empty.ravel()), score)
            to_residuals = np.vstack([-change.reshape(-1, size), np.eye(size)])
            regressions = cov @ self._precisions(precision)[0][0]
            squares = regressions @ to_residuals.T @ self.products @ to_residuals @ regressions.mT
            squares += self.counts[:, None, None] * (cov - regressions @ cov)
            before = cov
            cov = (squares.sum(axis=0) + extra_people * start) / (self.counts.sum() + extra_people)
            cov = (cov + cov.T) / 2
            if np.abs(precision[0] @ (cov - before)).max() < _SETTLED:
                break
        return change.reshape(-1, size), cov
