"""The linear model that remains when the equalities of a hypothesis are imposed on the coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bih_pymc.constrained.polytope import Polytope
from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, matrix_form
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.priors.prior import Prior
from bih_pymc.probability.constants import RANK_TOLERANCE
from bih_pymc.probability.normal.mixture import NormalMixture


@dataclass(frozen=True)
class Subspace:
    """The least-squares fit of p coefficients, of which some equalities leave q free.

    Its coordinates c give the coefficients `centre + basis @ c`, and a sum of squares of
    `residual + |c - estimates|**2`.
    """

    summary: LinearSummary
    hypothesis: Hypothesis
    origin: float | None = None
    """The level from which the coefficients are measured; by default the grand mean."""

    @cached_property
    def span(self) -> Array:
        """Columns that span the coefficients, of shape (p, q). For tied means they are indicators."""
        ties = Polytope.of(len(self.summary.estimates), self.hypothesis.equalities, [])
        return ties.basis[:, (self.summary.r_factor @ ties.basis).any(axis=0)]

    @property
    def size(self) -> int:
        """The number of free coefficients."""
        return self.span.shape[1]

    @cached_property
    def intercept(self) -> Array:
        """The coefficients whose fitted values are constant and of unit length."""
        return self.summary.layout.constant / self.summary.count**0.5

    @cached_property
    def centre(self) -> Array:
        """The coefficients that predict the origin for everyone."""
        origin = self.summary.grand_mean if self.origin is None else self.origin
        return self.summary.layout.constant * origin

    @cached_property
    def target(self) -> Array:
        """The outcome less the origin, projected on the design's orthonormal columns; of shape (p,)."""
        return self.summary.r_factor @ (self.summary.estimates - self.centre)

    @cached_property
    def _qr(self) -> tuple[Array, Array]:
        return np.linalg.qr(self.summary.r_factor @ self.span)

    @cached_property
    def basis(self) -> Array:
        """Coefficients whose fitted values are orthonormal, of shape (p, q)."""
        return self.span @ np.linalg.inv(self._qr[1])

    @cached_property
    def estimates(self) -> Array:
        """The least-squares estimates of c, of shape (q,)."""
        return self._qr[0].T @ self.target

    @cached_property
    def residual(self) -> float:
        """The residual sum of squares."""
        miss = self.target - self._qr[0] @ self.estimates
        return float(self.summary.residual + miss @ miss)

    @property
    def total_squares(self) -> float:
        """The sum of squares about the origin."""
        return float(self.summary.residual + self.target @ self.target)

    def centred(self) -> NormalMixture:
        """Return a normal on zero with the shape of the estimates' covariance."""
        return NormalMixture.normal(np.zeros(len(self.basis)), self.basis)

    def student(self, df: float) -> NormalMixture:
        """Return the Student-t distribution around the estimate, with the residual as its scale."""
        factor = self.basis * (self.residual / df) ** 0.5
        return NormalMixture.student(self.basis @ self.estimates, factor, df)


def require_contrasts(
    prior: Prior,
    summary: LinearSummary,
    hypotheses: Sequence[Hypothesis],
    constants: bool = False,
    level: bool = False,
) -> None:
    """Refuse data without any variance, and the hypotheses that have a `contrast_objection`."""
    summary.mean_square()
    if objection := contrast_objection(summary, hypotheses, constants, level):
        raise ModelError(
            f"{type(prior).__name__} {objection}. "
            "Encompassing and ApproximateFractional take any hypothesis."
        )


def contrast_objection(
    summary: LinearSummary,
    hypotheses: Sequence[Hypothesis],
    constants: bool = False,
    level: bool = False,
) -> str | None:
    """Say why some hypotheses are not all linear in contrasts, in words that follow a prior's name.

    `constants` allows constraints such as `a - b > 2`, and `level` such as `a > 0`.
    """
    size, ones = len(summary.estimates), summary.layout.constant
    if not level and not ones.any():
        return "needs a model with an intercept"
    for each in hypotheses:
        if each.nonlinear or max(each.parameters, default=0) >= size:
            return f"takes linear constraints on the coefficients, unlike {each.name}"
        matrix, offsets = matrix_form(each.constraints, range(size))
        if offsets.any() and not constants:
            return f"takes no constants, so no ranges either, and {each.name} has one"
        sees_level = np.abs(matrix @ ones) > RANK_TOLERANCE * np.abs(matrix).sum(axis=1)
        if sees_level.any() and not level:
            return f"compares coefficients, but {each.name} constrains their level"
    return None
