"""The encompassing prior of several scores of each person."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.stats import invwishart

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.models.linear.priors.covariances import HierarchyPrior
from bih_pymc.models.linear.vectors.posterior import Measures
from bih_pymc.models.linear.vectors.summary import VectorSummary
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import PriorRule, PriorRules, Resolution
from bih_pymc.priors.variances import neutral_scatter


@dataclass(frozen=True, eq=False, repr=False)
class MeasuresPrior(HierarchyPrior[VectorSummary]):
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

    def hierarchy(self, summary: VectorSummary) -> Measures:
        """Return the posterior."""
        fit = summary.fit
        data = fit.predictors, fit.means, fit.values - fit.predictors @ fit.means, fit.pooled
        return Measures(self.coefficients, *data, self.scale, self.df)

    def draw_variances(self, rng: np.random.Generator, size: int) -> Array:
        """Draw the elements of Sigma."""
        return np.reshape(invwishart.rvs(self.df, self.scale, size, rng), (size, -1))


def _resolved(
    settings: Encompassing, summary: VectorSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    if settings.sigma2 or settings.sigma2_df != 1:
        raise ModelError("This model has a covariance matrix. Of its prior, set sigma2_scale only.")
    size, (normal, _, notes) = len(summary.fit.pooled), settings.coefficients(summary, hypotheses)
    prior = partial(MeasuresPrior, **vars(normal))
    if settings.sigma2_scale is not None:
        return Resolution(prior(scale=settings.sigma2_scale * np.eye(size), df=size + 1), notes)
    # Under the pooled covariance, each contrast's variance has the prior of a one-sample test.
    neutral = neutral_scatter(summary.fit.pooled, hypotheses, len(normal.names))
    scale = summary.fit.pooled if neutral is None else neutral
    return Resolution(prior(scale=scale, df=size, is_pooled=neutral is None), notes)


MEASURES_RULES: PriorRules = {
    Encompassing: PriorRule(_resolved),
    MeasuresPrior: PriorRule(MeasuresPrior.checked, MeasuresPrior.condition),
}
