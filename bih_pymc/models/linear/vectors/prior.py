"""The encompassing prior of a regression of several scores: normal coefficients, inverse Wishart covariances.

By default the inverse Wishart has m degrees of freedom and the estimate as its scale. The variance of
any contrast of the scores then has the prior that it would have in a one-sample test.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.stats import invwishart

from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import storable
from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.models.linear.vectors.spec import MultivariateSpec
from bih_pymc.models.regression.parameter_priors import Dims, ParameterPrior
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import PriorRule, PriorRules, Resolution
from bih_pymc.priors.variances import about_variances, neutral_scatter


@dataclass(frozen=True)
class InverseWishart(ParameterPrior):
    """The prior of a covariance `Sigma[a, b]`, or of each group's `Sigma[group..., a, b]`.

    PyMC holds it as `L @ inv(W) @ L.T`, where L is the Cholesky factor of the scale and
    `W ~ Wishart(df, identity)` is the free variable.
    """

    scale: tuple[float, ...]
    """A number for each element of the variable."""
    df: int
    is_estimate: bool
    """Whether the scale is the estimate of Sigma."""

    @property
    def is_pooled(self) -> bool:
        return len(self.variable.axes) == 2

    @property
    def scales(self) -> Array:
        """The scale as matrices, shape (groups or 1, m, m)."""
        return np.reshape(self.scale, (-1, *self.variable.shape[-2:]))

    @property
    def suffixes(self) -> list[str]:
        """The end of the names of each covariance's PyMC variables."""
        cells = product(*(axis.labels for axis in self.variable.axes[:-2]))
        return [storable("_".join(["", *cell])) for cell in cells]

    def add(self, dims: Dims) -> TensorVariable:
        identity, covs = np.eye(self.variable.shape[-1]), []
        for scale, suffix in zip(self.scales, self.suffixes, strict=True):
            free = pm.Wishart(
                f"scaled_precision{suffix}", self.df, identity, dims=dims and dims[-2:]
            )
            inverse = pt.linalg.solve_triangular(pt.linalg.cholesky(free), identity, lower=True)
            factor = pt.dot(np.linalg.cholesky(scale), inverse.T)
            covs.append(factor @ factor.T)
        sigma = covs[0] if self.is_pooled else pt.stack(covs).reshape(self.variable.shape)
        return pm.Deterministic(self.variable.name, sigma, dims=dims)

    def free_variables(self, sigma: Array) -> dict[str, Array]:
        """Return each W behind some draws of Sigma, of the shape (chains, draws, m, m)."""
        factors = np.linalg.cholesky(self.scales)
        free = factors.mT @ np.linalg.inv(sigma.reshape(*sigma.shape[:2], *factors.shape)) @ factors
        free = (free + free.mT) / 2  # Rounding leaves an inverse not quite symmetric.
        return {f"scaled_precision{x}": free[:, :, k] for k, x in enumerate(self.suffixes)}

    def draw(self, first: int, rng: np.random.Generator, size: int) -> Values:
        """Draw the elements of Sigma, which stand among the parameters from `first` on."""
        drawn = [np.reshape(invwishart.rvs(self.df, x, size, rng), (size, -1)) for x in self.scales]
        return dict(enumerate(np.hstack(drawn).T, first))

    def pooled(self, others: Sequence[Self]) -> Self:
        return replace(self, scale=tuple(np.mean([x.scale for x in (self, *others)], 0).tolist()))

    def __str__(self) -> str:
        if not self.is_pooled:
            scale = "its estimate" if self.is_estimate else f"{self.scale[0]:.3g} * I"
            return f"each group's Sigma ~ InverseWishart({self.df}, {scale})"
        matrix = self.scales[0]
        if self.is_estimate:
            scale = "the pooled covariance"
        elif np.count_nonzero(matrix) == len(matrix):
            scale = f"diag({', '.join(f'{value:.3g}' for value in np.diagonal(matrix))})"
        else:
            rows = (", ".join(f"{value:.6g}" for value in row) for row in matrix)
            scale = f"[[{'], ['.join(rows)}]]"
        return f"Sigma ~ InverseWishart({self.df}, {scale})"


def covariance_prior(prior: JointPrior) -> InverseWishart:
    """Return the prior of Sigma, or refuse the prior of a model that has none."""
    if not (prior.others and isinstance(prior.others[0], InverseWishart)):
        raise ModelError(f"{prior.refusal}. This model takes Encompassing.")
    return prior.others[0]


def _resolved(
    settings: Encompassing, spec: MultivariateSpec, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    if settings.sigma2 or settings.sigma2_df != 1:
        raise ModelError("This model has a covariance matrix. Of its prior, set sigma2_scale only.")
    normal, notes = settings.coefficients(spec, hypotheses)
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
    variable = spec.parameters.variables["Sigma"]
    covariance = InverseWishart(variable, tuple(scale.ravel().tolist()), df, scale is estimate)
    return Resolution(JointPrior(**vars(normal), others=(covariance,)), notes)


def _checked(
    prior: JointPrior, spec: MultivariateSpec, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    resolution = prior.checked(spec, hypotheses)
    if covariance_prior(prior).size != spec.fit.covs.size:
        raise ModelError("This prior is for another number of covariances. Check equal_var=.")
    return resolution


MULTIVARIATE_RULES: PriorRules = {
    Encompassing: PriorRule(_resolved),
    JointPrior: PriorRule(_checked),
}
