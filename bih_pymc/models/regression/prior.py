"""The prior of all parameters of a regression, with its numbers filled in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bih_pymc.assumptions.adjustment import Adjustment, CoefficientMap, Tails, tails_of
from bih_pymc.assumptions.variances import TailsCheck
from bih_pymc.hypotheses import Array
from bih_pymc.models.regression.parameter_priors import InverseChiSquare, Known, ParameterPrior
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import Prior, Resolution


@dataclass(frozen=True, eq=False, repr=False)
class JointPrior(NormalPrior):
    """Normal coefficients, and an independent prior for each other variable."""

    others: tuple[ParameterPrior, ...] = ()
    """Those of the likelihood's variables, and then those of the random effects' covariances."""
    tails: Tails | None = None
    """Those of an adjusted likelihood. Like the prior, they are resolved for the hypotheses of a call."""

    def __repr__(self) -> str:
        return "; ".join(
            [super().__repr__(), *map(str, (*self.others, *filter(None, [self.tails])))]
        )

    @property
    def sigma2(self) -> float | None:
        """The residual variance, if it is taken as known."""
        return next((each.value for each in self.others if isinstance(each, Known)), None)

    @property
    def sigma2_scale(self) -> Array:
        """The scale of the residual variance's prior: a number, or an array with one for each group."""
        return np.array(self._residual.scale)[()]

    @property
    def sigma2_df(self) -> Array:
        """The degrees of freedom of the residual variance's prior, in the shape of `sigma2_scale`."""
        return np.array(self._residual.df)[()]

    @property
    def _residual(self) -> InverseChiSquare:
        if self.others and isinstance(self.others[0], InverseChiSquare):
            return self.others[0]
        raise AttributeError("This prior has no unknown sigma2.")

    def widened(self, factor: float) -> Self:
        """Return the prior with a multiple of the coefficients' SDs, and of the scale of each SD."""
        others = tuple(each.widened(factor) for each in self.others)
        return replace(super().widened(factor), others=others)

    def pooled(self, others: Sequence[Self]) -> Self:
        tails = [each.tails for each in (self, *others) if each.tails]
        widest = min(tails, key=lambda each: (each.df, each.efficiency), default=None)
        pooled = replace(super().pooled(others), tails=widest)
        if self.scaling or all(each.others == self.others for each in others):
            return pooled
        alike = zip(self.others, *(each.others for each in others), strict=True)
        return replace(pooled, others=tuple(first.pooled(rest) for first, *rest in alike))


def mapped_under(adjustment: Adjustment | None, prior: Prior) -> CoefficientMap | None:
    """Return where a likelihood is evaluated under a resolved prior, if it is adjusted."""
    return CoefficientMap(adjustment, tails_of(prior) or Tails()) if adjustment else None


def with_tails(
    resolution: Resolution, tails: Tails | None, heavy: TailsCheck | None, keeps_own: bool
) -> Resolution:
    """Give a resolved prior the tails of a sandwich, and the efficiency that heavy-tailed errors leave.

    A call without constraints `keeps_own`, so that the model of a result is the one that gave it.
    """
    if keeps_own and (own := tails_of(resolution.prior)) and (tails or own.efficiency < 1):
        return resolution
    if heavy and heavy.efficiency < 1:
        tails = replace(tails or Tails(), efficiency=heavy.efficiency)
    if not hasattr(resolution.prior, "tails") or tails == tails_of(resolution.prior):
        return resolution
    return resolution._replace(prior=replace(resolution.prior, tails=tails))  # type: ignore[type-var]
