"""What the priors that complete and split a hypothesis have in common."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bih_pymc.constrained.polytope import Polytope
from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, matrix_form, unconstrained
from bih_pymc.models.linear.priors.completion import Completing, Completion, Split
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.priors.prior import Prior, PriorRule, Resolution, Update
from bih_pymc.probability.normal.mixture import NormalMixture


@dataclass(frozen=True)
class Subspace:
    """The linear model that some equalities leave."""

    summary: LinearSummary
    hypothesis: Hypothesis
    origin: float | None = None
    """The level from which the coefficients are measured; by default the grand mean."""

    @cached_property
    def span(self) -> Array:
        """Columns that span the coefficients; for tied means, the indicators of their blocks."""
        ties = Polytope.of(len(self.summary.estimates), self.hypothesis.equalities, [])
        return ties.basis[:, (self.summary.root @ ties.basis).any(axis=0)]

    @property
    def size(self) -> int:
        """The number of free coefficients."""
        return self.span.shape[1]

    @cached_property
    def level(self) -> Array:
        """The direction of the intercept, of unit length in the design."""
        return self.summary.layout.constant / self.summary.count**0.5

    @cached_property
    def centre(self) -> Array:
        """The coefficients that predict the origin for everyone."""
        origin = self.summary.grand_mean if self.origin is None else self.origin
        return self.summary.layout.constant * origin

    @cached_property
    def target(self) -> Array:
        """The outcome less the origin, in the coordinates of the design."""
        return self.summary.root @ (self.summary.estimates - self.centre)

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        return np.linalg.qr(self.summary.root @ self.span)

    @cached_property
    def basis(self) -> Array:
        """Coefficients that are orthonormal in the design."""
        return self.span @ np.linalg.inv(self._factors[1])

    @cached_property
    def along(self) -> Array:
        """The least-squares estimate on that basis."""
        return self._factors[0].T @ self.target

    @cached_property
    def residual(self) -> float:
        """The residual sum of squares."""
        miss = self.target - self._factors[0] @ self.along
        return float(self.summary.residual + miss @ miss)

    @property
    def null(self) -> float:
        """The sum of squares about the origin."""
        return float(self.summary.residual + self.target @ self.target)

    def centred(self) -> NormalMixture:
        """Return a normal on zero with the shape of the estimates' covariance."""
        return NormalMixture.normal(np.zeros(len(self.basis)), self.basis)

    def student(self, df: float) -> NormalMixture:
        """Return the Student-t distribution around the estimate, with the residual as its scale."""
        factor = self.basis * (self.residual / df) ** 0.5
        return NormalMixture.student(self.basis @ self.along, factor, df)


def require_contrasts(
    prior: Prior,
    summary: LinearSummary,
    hypotheses: Sequence[Hypothesis],
    constants: bool = False,
    level: bool = False,
) -> None:
    """Refuse all but linear constraints on contrasts; `constants` and the `level` may be allowed."""
    summary.mean_square()  # This refuses data without any variance.
    name, size, ones = type(prior).__name__, len(summary.estimates), summary.layout.constant
    others = "Encompassing and ApproximateFractional take any hypothesis."
    if not level and not ones.any():
        raise ModelError(f"{name} needs a model with an intercept. {others}")
    for each in hypotheses:
        if each.nonlinear or max(each.parameters, default=0) >= size:
            raise ModelError(
                f"{name} takes linear constraints on the coefficients, unlike {each.name}. {others}"
            )
        matrix, offsets = matrix_form(each.constraints, range(size))
        if offsets.any() and not constants:
            raise ModelError(
                f"{name} takes no constants, so no ranges either, and {each.name} has one. {others}"
            )
        if not level and (np.abs(matrix @ ones) > 1e-9 * np.abs(matrix).sum(axis=1)).any():
            raise ModelError(
                f"{name} compares coefficients, but {each.name} constrains their level. {others}"
            )


def splitting[P: Prior](
    completion: Callable[[P, Subspace], Completion],
    key: Callable[[Hypothesis], Hashable] = lambda hypothesis: hypothesis.equalities,
) -> PriorRule[P, LinearSummary]:
    """Return the rule under which a Bayes factor is that of the completion, times fit over complexity.

    `key` gives what of a hypothesis its completion depends on.
    """

    def resolve(prior: P, summary: LinearSummary, hypotheses: Sequence[Hypothesis]) -> Resolution:
        require_contrasts(prior, summary, hypotheses)
        return Resolution(prior)

    def condition(prior: P, summary: LinearSummary) -> Update:
        return split_update(lambda each: completion(prior, Subspace(summary, each)), key)

    return PriorRule(resolve, condition)


def split_update(completion: Completing, key: Callable[[Hypothesis], Hashable]) -> Update:
    """Return a prior and a posterior that work out each completion once."""
    known: dict[Hashable, Completion] = {}

    def complete(hypothesis: Hypothesis) -> Completion:
        if key(hypothesis) not in known:
            known[key(hypothesis)] = completion(hypothesis)
        return known[key(hypothesis)]

    whole = complete(unconstrained()).evidence
    return Update(Split(complete), Split(complete, whole), is_ratio=False)
