"""The encompassing prior of the two-level model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.stats import invwishart

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.models.linear.priors.covariances import HierarchyPrior
from bih_pymc.models.multilevel.kernels import TAILS
from bih_pymc.models.multilevel.posterior import Clusters
from bih_pymc.models.multilevel.summary import ClusterSummary
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import PriorRule, PriorRules, Resolution
from bih_pymc.priors.variances import InverseChiSquares
from bih_pymc.priors.wording import inverse_gamma


@dataclass(frozen=True, eq=False, repr=False)
class ClusterPrior(HierarchyPrior[ClusterSummary]):
    """The fixed effects, the residual variance, and the prior of Huang & Wand (2013) for V."""

    scales: Array = field(default_factory=lambda: np.empty(0))
    basis: Array = field(default_factory=lambda: np.empty((0, 0)))
    """Takes effects of standardised predictors, which `scales` refers to, to the user's."""
    sigma2_scale: float = 1.0
    sigma2_df: float = 1.0

    def __repr__(self) -> str:
        spread = f"V ~ HuangWand(2, scale {self.scales[0]:.3g}) on standardised predictors"
        variance = f"sigma2 ~ {inverse_gamma(self.sigma2_df, self.sigma2_scale)}"
        return f"{super().__repr__()}; {variance}; {spread}"

    def hierarchy(self, summary: ClusterSummary) -> Clusters:
        """Return the posterior."""
        pooled, root = summary.pooled, summary.restricted_fit[0]
        sigma2 = summary.first_fit().variance
        variance = self.sigma2_df / 2, self.sigma2_df * self.sigma2_scale / 2
        data = summary.products, pooled.root, pooled.estimates, pooled.count
        start = sigma2, sigma2 * root @ root.T
        return Clusters(self.coefficients, *data, variance, self.scales, start, self.basis)

    def draw_variances(self, rng: np.random.Generator, size: int) -> Array:
        """Draw sigma2 and the elements of V."""
        count = len(self.scales)
        law = InverseChiSquares(np.array([self.sigma2_df]), np.array([self.sigma2_scale]))
        sds = self.scales * np.sqrt(2 * TAILS * rng.standard_gamma(0.5, (size, 1, count)))
        unit = invwishart.rvs(TAILS + count - 1, np.eye(count), size, rng)
        roots = self.basis * sds
        covs = roots @ np.reshape(unit, (size, count, count)) @ roots.mT
        return np.hstack([law.draw(rng, size), covs.reshape(size, -1)])


def _resolved(
    settings: Encompassing, summary: ClusterSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    if settings.sigma2:
        raise ModelError("multilevel cannot take sigma2 as known. Set sigma2_scale and sigma2_df.")
    normal, variance, notes = settings.coefficients(summary, hypotheses)
    law = settings.variances(np.array([variance]), hypotheses, len(normal.names))
    prior = ClusterPrior(
        **vars(normal),
        scales=np.full(len(summary.effects), (settings.sigma2_scale or variance) ** 0.5),
        basis=summary.basis,
        sigma2_scale=float(law.scales[0]),
        sigma2_df=float(law.dfs[0]),
    )
    return Resolution(prior, notes)


CLUSTER_RULES: PriorRules = {
    Encompassing: PriorRule(_resolved),
    ClusterPrior: PriorRule(ClusterPrior.checked, ClusterPrior.condition),
}
