"""The encompassing priors of repeated measures and of two-level models."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.stats import invwishart

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses.expressions import Array, Values
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.kernels.clusters import TAILS
from bih_pymc.mass.clusters import Clusters
from bih_pymc.mass.hierarchy import Hierarchy
from bih_pymc.mass.measures import Measures
from bih_pymc.priors.encompassing import Encompassing, completed
from bih_pymc.priors.normal import NormalPrior, inverse_gamma
from bih_pymc.priors.prior import Resolution, Update
from bih_pymc.priors.variances import InverseChiSquares, neutral_scatter
from bih_pymc.probability.averaging import Averaged
from bih_pymc.summaries.clusters import ClusterSummary
from bih_pymc.summaries.linear import FirstFit
from bih_pymc.summaries.measures import MeasuresSummary

AVERAGED_PRECISION = 0.02


@dataclass(frozen=True, eq=False, repr=False)
class HierarchyPrior(NormalPrior, ABC):
    """Normal coefficients, and variances that have no closed-form posterior."""

    @abstractmethod
    def hierarchy(self, summary: object) -> Hierarchy:
        """Return the posterior."""

    @abstractmethod
    def draw_variances(self, rng: np.random.Generator, size: int) -> Array:
        """Draw the parameters that follow the coefficients, one draw in each row."""

    def _variances(self, rng: np.random.Generator, size: int) -> Values:
        return dict(enumerate(self.draw_variances(rng, size).T, len(self.names)))

    def resolve(self, summary: object, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Return this prior, unless it belongs to another model."""
        self.hierarchy(summary)
        return Resolution(self)

    def condition(self, summary: object) -> Update:
        """Return this prior and its posterior."""
        posterior = Averaged(replace(self.hierarchy(summary), scaling=self.scaling))
        evidence = None if self.vague else posterior.log_evidence
        prior = self.given_variances(self._variances)
        return Update(prior, posterior, self, evidence, AVERAGED_PRECISION)


@dataclass(frozen=True, eq=False, repr=False)
class MeasuresPrior(HierarchyPrior):
    """The means, and `Sigma ~ InverseWishart(df, scale)`."""

    scale: Array = field(default_factory=lambda: np.empty((0, 0)))
    df: int = 0
    is_pooled: bool = False

    def __repr__(self) -> str:
        diagonal = ", ".join(f"{value:.3g}" for value in np.diagonal(self.scale))
        scale = f"diag({diagonal})"
        if self.is_pooled:
            scale = "the pooled covariance"
        elif np.count_nonzero(self.scale) > len(self.scale):
            scale = f"a matrix with the diagonal {diagonal}"
        return f"{super().__repr__()}; Sigma ~ InverseWishart({self.df}, {scale})"

    def hierarchy(self, summary: object) -> Measures:
        """Return the posterior."""
        data = self.own_summary(summary, MeasuresSummary)
        counts = data.counts.astype(float)
        return Measures(self.coefficients, counts, data.means, data.squares, self.scale, self.df)

    def draw_variances(self, rng: np.random.Generator, size: int) -> Array:
        """Draw the elements of Sigma."""
        return np.reshape(invwishart.rvs(self.df, self.scale, size, rng), (size, -1))


@dataclass(frozen=True, eq=False, repr=False)
class ClusterPrior(HierarchyPrior):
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

    def hierarchy(self, summary: object) -> Clusters:
        """Return the posterior."""
        own = self.own_summary(summary, ClusterSummary)
        pooled, sigma2, root = own.pooled, own.first_fit().variance, own.restricted_fit[0]
        variance = self.sigma2_df / 2, self.sigma2_df * self.sigma2_scale / 2
        data = own.products, pooled.root, pooled.estimates, pooled.count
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


@completed.register
def _(
    summary: MeasuresSummary,
    settings: Encompassing,
    normal: NormalPrior,
    fit: FirstFit,
    hypotheses: Sequence[Hypothesis],
) -> MeasuresPrior:
    if settings.sigma2 or settings.sigma2_df != 1:
        raise ModelError(
            "Repeated measures have a covariance matrix. Of its prior, set sigma2_scale only."
        )
    size = len(summary.pooled)
    if settings.sigma2_scale is not None:
        scale = settings.sigma2_scale * np.eye(size)
        return MeasuresPrior(**vars(normal), scale=scale, df=size + 1)
    # Under the pooled covariance, each contrast's variance has the prior of a one-sample test.
    neutral = neutral_scatter(summary.pooled, hypotheses, len(normal.names))
    if neutral is None:
        return MeasuresPrior(**vars(normal), scale=summary.pooled, df=size, is_pooled=True)
    return MeasuresPrior(**vars(normal), scale=neutral, df=size)


@completed.register
def _(
    summary: ClusterSummary,
    settings: Encompassing,
    normal: NormalPrior,
    fit: FirstFit,
    hypotheses: Sequence[Hypothesis],
) -> ClusterPrior:
    if settings.sigma2:
        raise ModelError("multilevel cannot take sigma2 as known. Set sigma2_scale and sigma2_df.")
    law = settings.variances(np.array([fit.variance]), hypotheses, len(normal.names))
    return ClusterPrior(
        **vars(normal),
        scales=np.full(len(summary.effects), (settings.sigma2_scale or fit.variance) ** 0.5),
        basis=summary.basis,
        sigma2_scale=float(law.scales[0]),
        sigma2_df=float(law.dfs[0]),
    )
