"""The encompassing prior of several scores of each person."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.stats import invwishart

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.models.linear.priors.covariances import HierarchyPrior
from bih_pymc.models.linear.vectors.groups import Groups
from bih_pymc.models.linear.vectors.posterior import Measures
from bih_pymc.models.linear.vectors.summary import VectorSummary
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import PriorRule, PriorRules, Resolution, Summary
from bih_pymc.priors.variances import about_variances, neutral_scatter
from bih_pymc.probability.normal.hierarchy import Hierarchy


@dataclass(frozen=True, eq=False, repr=False)
class MeasuresPrior(HierarchyPrior[VectorSummary]):
    """The means, and `Sigma ~ InverseWishart(df, scale)`. Groups with their own have a scale each."""

    scale: Array = field(default_factory=lambda: np.empty((0, 0)))
    df: int = 0
    is_pooled: bool = False
    """Whether the scale is the estimate of Sigma."""

    def __repr__(self) -> str:
        if self.scale.ndim == 3:
            scale = "its estimate" if self.is_pooled else f"{self.scale[0, 0, 0]:.3g} * I"
            return f"{super().__repr__()}; each group's Sigma ~ InverseWishart({self.df}, {scale})"
        diagonal = ", ".join(f"{value:.3g}" for value in np.diagonal(self.scale))
        scale = f"diag({diagonal})"
        if self.is_pooled:
            scale = "the pooled covariance"
        elif np.count_nonzero(self.scale) > len(self.scale):
            rows = (", ".join(f"{value:.6g}" for value in row) for row in self.scale)
            scale = f"[[{'], ['.join(rows)}]]"
        return f"{super().__repr__()}; Sigma ~ InverseWishart({self.df}, {scale})"

    @property
    def scales(self) -> Array:
        """The scale of each group's covariance, or of the one for all."""
        return self.scale if self.scale.ndim == 3 else self.scale[None]

    def checked(self, summary: Summary, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Return this prior, unless it belongs to another model."""
        if math.prod(summary.parameters.variables["Sigma"].shape) != self.scale.size:
            raise ModelError("This prior is for another number of covariances. Check equal_var=.")
        return super().checked(summary, hypotheses)

    def hierarchy(self, summary: VectorSummary) -> Hierarchy:
        """Return the posterior."""
        fit = summary.fit
        residuals = fit.values - fit.predictors @ fit.means
        if fit.covs is None:
            data = fit.predictors, fit.means, residuals, fit.pooled
            return Measures(self.coefficients, *data, self.scale, self.df)
        members = (summary.cells == k for k in range(len(fit.covs)))
        parts = [
            Measures(
                self.coefficients,
                fit.predictors[rows],
                fit.means,
                residuals[rows],
                cov,
                scale,
                self.df,
            )
            for rows, cov, scale in zip(members, fit.covs, self.scale, strict=True)
        ]
        return Groups(self.coefficients, parts)

    def draw_variances(self, rng: np.random.Generator, size: int) -> Array:
        """Draw the elements of Sigma."""
        drawn = (invwishart.rvs(self.df, scale, size, rng) for scale in self.scales)
        return np.hstack([np.reshape(each, (size, -1)) for each in drawn])


def _resolved(
    settings: Encompassing, summary: VectorSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    if settings.sigma2 or settings.sigma2_df != 1:
        raise ModelError("This model has a covariance matrix. Of its prior, set sigma2_scale only.")
    size, (normal, _, notes) = len(summary.fit.pooled), settings.coefficients(summary, hypotheses)
    prior = partial(MeasuresPrior, **vars(normal))
    covs = summary.fit.covs
    if settings.sigma2_scale is not None:
        scale = settings.sigma2_scale * np.eye(size) + (0 if covs is None else 0 * covs)
        return Resolution(prior(scale=scale, df=size + 1), notes)
    if covs is not None:
        if about_variances(hypotheses, len(normal.names), covs.size):
            raise ModelError(
                "Each group's Sigma has a prior around its own estimate, which cannot weigh a hypothesis on "
                "them. Set sigma2_scale in the prior, or use anova() or correlations()."
            )
        return Resolution(prior(scale=covs, df=size, is_pooled=True), notes)
    # Under the pooled covariance, each contrast's variance has the prior of a one-sample test.
    neutral = neutral_scatter(summary.fit.pooled, hypotheses, len(normal.names))
    scale = summary.fit.pooled if neutral is None else neutral
    return Resolution(prior(scale=scale, df=size, is_pooled=neutral is None), notes)


MEASURES_RULES: PriorRules = {
    Encompassing: PriorRule(_resolved),
    MeasuresPrior: PriorRule(MeasuresPrior.checked, MeasuresPrior.condition),
}
