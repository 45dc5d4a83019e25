"""The encompassing priors of repeated measures and of two-level models."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.mass.averaging import Averaged
from bih_pymc.mass.clusters import Clusters
from bih_pymc.mass.hierarchy import Hierarchy
from bih_pymc.mass.measures import Measures
from bih_pymc.mass.mixture import NormalMixture
from bih_pymc.priors.encompassing import Encompassing, completed
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import Update
from bih_pymc.summaries.clusters import ClusterSummary
from bih_pymc.summaries.linear import FirstFit
from bih_pymc.summaries.measures import MeasuresSummary

AVERAGED_PRECISION = 0.02


@dataclass(frozen=True, eq=False, repr=False)
class HierarchyPrior(NormalPrior):
    """Normal coefficients, and a covariance with a scale for each of its rows."""

    scales: Array = field(default_factory=lambda: np.empty(0))

    def hierarchy(self, summary: object) -> Hierarchy:
        """Return the posterior."""
        raise NotImplementedError

    @property
    def _mixture(self) -> NormalMixture:
        return replace(NormalMixture.normal(self.centre, self.root), flat=self.vague)

    def update(self, summary: object, hypotheses: Sequence[Hypothesis]) -> Update:
        """Return this prior and its posterior."""
        posterior = Averaged(self.hierarchy(summary))
        evidence = None if self.vague else posterior.log_evidence
        return Update(self.distribution(), posterior, self, (), evidence, AVERAGED_PRECISION)


@dataclass(frozen=True, eq=False, repr=False)
class MeasuresPrior(HierarchyPrior):
    """The means, and `Sigma ~ InverseWishart(T + 1, diag(scales))`."""

    def __repr__(self) -> str:
        scales = ", ".join(f"{scale:.3g}" for scale in self.scales)
        return (
            f"{super().__repr__()}; Sigma ~ InverseWishart({len(self.scales) + 1}, diag({scales}))"
        )

    def hierarchy(self, summary: object) -> Measures:
        """Return the posterior."""
        own = self.own_summary(summary, MeasuresSummary)
        return Measures(
            self._mixture, own.counts.astype(float), own.means, own.squares, self.scales
        )


@dataclass(frozen=True, eq=False, repr=False)
class ClusterPrior(HierarchyPrior):
    """The fixed effects, the residual variance, and the prior of Huang & Wand (2013) for V."""

    sigma2_scale: float = 1.0
    sigma2_df: float = 1.0

    def __repr__(self) -> str:
        shape = self.sigma2_df / 2
        spread = f"V ~ HuangWand(2, scale {self.scales[0]:.3g}) on standardised predictors"
        variance = f"sigma2 ~ InverseGamma({shape:g}, {shape * self.sigma2_scale:.3g})"
        return f"{super().__repr__()}; {variance}; {spread}"

    def hierarchy(self, summary: object) -> Clusters:
        """Return the posterior."""
        own = self.own_summary(summary, ClusterSummary)
        pooled, sigma2, root = own.pooled, own.first_fit().variance, own.restricted_fit[0]
        variance = self.sigma2_df / 2, self.sigma2_df * self.sigma2_scale / 2
        data = own.products, pooled.root, pooled.estimates, pooled.count
        return Clusters(
            self._mixture, *data, variance, self.scales, (sigma2, sigma2 * root @ root.T)
        )


@completed.register
def _(
    summary: MeasuresSummary, settings: Encompassing, normal: NormalPrior, fit: FirstFit
) -> MeasuresPrior:
    if settings.sigma2 or settings.sigma2_df != 1:
        raise ModelError(
            "Repeated measures have a covariance matrix. Of its prior, set sigma2_scale only."
        )
    scales = (
        summary.variances
        if settings.sigma2_scale is None
        else 0 * summary.variances + settings.sigma2_scale
    )
    return MeasuresPrior(**vars(normal), scales=scales)


@completed.register
def _(
    summary: ClusterSummary, settings: Encompassing, normal: NormalPrior, fit: FirstFit
) -> ClusterPrior:
    if settings.sigma2:
        raise ModelError("multilevel cannot take sigma2 as known. Set sigma2_scale and sigma2_df.")
    scale = settings.sigma2_scale or fit.variance
    return ClusterPrior(
        **vars(normal),
        scales=np.full(len(summary.effects), scale**0.5),
        sigma2_scale=scale,
        sigma2_df=settings.sigma2_df,
    )
