"""The encompassing prior of a regression of several scores: normal coefficients, inverse Wishart covariances.

By default the inverse Wishart has m degrees of freedom and the estimate as its scale. The variance of
any contrast of the scores then has the prior that it would have in a one-sample test.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.stats import invwishart

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.models.linear.vectors.spec import MultivariateSpec
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import PriorRule, PriorRules, Resolution, Summary
from bih_pymc.priors.variances import about_variances, neutral_scatter


@dataclass(frozen=True, eq=False, repr=False)
class MultivariatePrior(NormalPrior):
    """Normal coefficients, and `Sigma ~ InverseWishart(df, scale)`."""

    scale: Array = field(default_factory=lambda: np.empty((0, 0)))
    """Shape (m, m), or (groups, m, m) if each group has its own covariance."""
    df: int = 0
    is_estimate: bool = False
    """Whether the scale is the estimate of Sigma."""

    def __repr__(self) -> str:
        if self.scale.ndim == 3:
            scale = "its estimate" if self.is_estimate else f"{self.scale[0, 0, 0]:.3g} * I"
            return f"{super().__repr__()}; each group's Sigma ~ InverseWishart({self.df}, {scale})"
        diagonal = ", ".join(f"{value:.3g}" for value in np.diagonal(self.scale))
        scale = f"diag({diagonal})"
        if self.is_estimate:
            scale = "the pooled covariance"
        elif np.count_nonzero(self.scale) > len(self.scale):
            rows = (", ".join(f"{value:.6g}" for value in row) for row in self.scale)
            scale = f"[[{'], ['.join(rows)}]]"
        return f"{super().__repr__()}; Sigma ~ InverseWishart({self.df}, {scale})"

    @property
    def scales(self) -> Array:
        """The scale of each group's covariance, or of the one for all, shape (groups or 1, m, m)."""
        return self.scale if self.scale.ndim == 3 else self.scale[None]

    def checked(self, summary: Summary, hypotheses: Sequence[Hypothesis]) -> Resolution:
        if math.prod(summary.parameters.variables["Sigma"].shape) != self.scale.size:
            raise ModelError("This prior is for another number of covariances. Check equal_var=.")
        return super().checked(summary, hypotheses)

    def draw_covariances(self, rng: np.random.Generator, size: int) -> Values:
        """Draw the elements of Sigma, by their positions among the parameters."""
        drawn = [invwishart.rvs(self.df, x, size, rng) for x in self.scales]
        return dict(
            enumerate(np.hstack([np.reshape(x, (size, -1)) for x in drawn]).T, len(self.names))
        )


def _resolved(
    settings: Encompassing, spec: MultivariateSpec, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    if settings.sigma2 or settings.sigma2_df != 1:
        raise ModelError("This model has a covariance matrix. Of its prior, set sigma2_scale only.")
    normal, _, notes = settings.coefficients(spec, hypotheses)
    estimate = spec.fit.covs[0] if spec.is_pooled else spec.fit.covs
    scale, df = estimate, estimate.shape[-1]
    if settings.sigma2_scale is not None:
        scale, df = settings.sigma2_scale * np.eye(df) + 0 * estimate, df + 1
    elif rows := about_variances(hypotheses, len(normal.names), estimate.size):
        if not spec.is_pooled:
            raise ModelError(
                "Each group's Sigma has a prior around its own estimate, which cannot weigh a hypothesis on "
                "them. Set sigma2_scale in the prior, or use anova() or correlations()."
            )
        scale = neutral_scatter(estimate, rows, len(normal.names))
    prior = MultivariatePrior(**vars(normal), scale=scale, df=df, is_estimate=scale is estimate)
    return Resolution(prior, notes)


MULTIVARIATE_RULES: PriorRules = {
    Encompassing: PriorRule(_resolved),
    MultivariatePrior: PriorRule(MultivariatePrior.checked),
}
