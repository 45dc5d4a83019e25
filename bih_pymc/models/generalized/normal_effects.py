"""The random effects of a normal outcome, from cross-products whose size does not grow with the rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.effects import EffectsDesign, RowEffects, times
from bih_pymc.models.regression.likelihoods import Gaussian
from bih_pymc.probability.effects.conditional import Evaluation


@dataclass(frozen=True)
class NormalProducts:
    """The weighted cross-products of Z, X and y. To keep their digits, y is its residual at an `origin`."""

    origin: Array
    """The least-squares coefficients, of shape (p,)."""
    triangle: Array
    """The R of the QR decomposition of `[X, y]`."""
    crossed: Array
    """`[X, y]'Z`, of shape (p + 1, m)."""
    gram: sparse.csr_array
    """`Z'Z`."""
    gram_entries: Array
    """The same, as the entries of the design's pattern."""
    log_ratios: float
    """What any known ratios of the rows' variances add to the log determinant of their covariance."""

    @classmethod
    def of(cls, design: EffectsDesign, matrix: Array, likelihood: Gaussian) -> Self:
        """`matrix` (p, rows) and `likelihood` have the rows of the design."""
        y, ratios = likelihood.y, likelihood.variance_ratios
        precisions = np.ones(len(y)) if ratios is None else 1 / ratios
        roots, sums = np.sqrt(design.counts * precisions), design.sums * precisions
        origin = np.linalg.lstsq((matrix * roots).T, y * roots)[0]
        columns = np.vstack([matrix, y - origin @ matrix]).T
        triangle = np.linalg.qr(columns * roots[:, None], mode="r")
        triangle[-1, -1] = np.hypot(
            triangle[-1, -1], np.sqrt(likelihood.added_square * design.counts.sum())
        )
        gram, log_ratios = (
            sparse.csr_array(sums @ design.z),
            -float(design.counts @ np.log(precisions)),
        )
        return cls(
            origin, triangle, (sums @ columns).T, gram, design.products @ precisions, log_ratios
        )


@dataclass
class NormalRowEffects(RowEffects):
    """`RowEffects` with one residual variance, which is the first of the `aux_params`."""

    products: NormalProducts = field(kw_only=True)

    @cached_property
    def _given_coefficients(self) -> tuple[Array, Array]:
        """Each point's sum of squares (n,) without the effects, and its residuals' products with Z (n, m)."""
        deviations = self.products.origin - self.coefficients
        weights = np.column_stack([deviations, np.ones(len(deviations))])
        return ((weights @ self.products.triangle.T) ** 2).sum(
            axis=1
        ), weights @ self.products.crossed

    def likelihood_at(self, effects: Array) -> Evaluation:
        (squares, crossed), variances = self._given_coefficients, self.aux_params[:, 0]
        left = crossed - times(self.products.gram, effects)
        squares = squares - np.vecdot(crossed + left, effects)
        logs = -(squares / variances + self.design.counts.sum() * np.log(2 * np.pi * variances)) / 2
        logs -= self.products.log_ratios / 2
        return Evaluation(effects, logs, left / variances[:, None], effects[:, :0])

    def likelihood_precision(self, at: Evaluation) -> Array:
        return self.products.gram_entries / self.aux_params[:, :1]
