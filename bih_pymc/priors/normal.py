"""A normal prior with all its numbers filled in, as a result reports it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from bih_pymc.errors import ModelError, listing
from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.priors import wording
from bih_pymc.priors.cholesky import triangular
from bih_pymc.priors.prior import Prior, Resolution, Summary
from bih_pymc.probability.estimate import Distribution
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.hierarchy import Scaling
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.scaled import ScaledPrior
from bih_pymc.probability.normal.vague import Vague


@dataclass(frozen=True, eq=False, repr=False)
class NormalPrior(Prior):
    """Coefficients `centre + cov_factor @ z`, with z standard normal or, if vague, flat.

    `centre` has the shape (p,). `cov_factor` has the shape (p, p), and is lower triangular wherever
    a PyMC model holds the prior.
    """

    has_defaults: ClassVar[bool] = False

    names: tuple[str, ...]
    centre: Array
    cov_factor: Array
    vague: bool = False
    scaling: Scaling | None = None
    """The part of the prior that grows with an SD; `centre` and `cov_factor` hold at its estimate."""

    @property
    def mean(self) -> pd.Series:
        """The prior mean of each coefficient."""
        return pd.Series(self.centre, self.names, copy=True)

    @property
    def sd(self) -> pd.Series:
        """The prior standard deviation of each coefficient."""
        sds = np.inf if self.vague else np.linalg.norm(self.cov_factor, axis=1)
        return pd.Series(sds, self.names)

    @property
    def cov(self) -> pd.DataFrame:
        """The prior covariance of the coefficients; of a vague prior, its shape."""
        return pd.DataFrame(self.cov_factor @ self.cov_factor.T, self.names, self.names)

    @property
    def is_independent(self) -> bool:
        """Whether the coefficients are independent."""
        return np.count_nonzero(self.cov_factor) == len(self.cov_factor)

    def __repr__(self) -> str:
        if self.vague:
            return "flat on the coefficients"
        text = wording.normal(self.names, self.centre, self.cov_factor)
        if self.scaling:
            text += ", with standardised effects scaled by the SD over its estimate"
        return text

    def widened(self, factor: float) -> Self:
        scaling = self.scaling and replace(
            self.scaling,
            columns=self.scaling.columns * factor,
            offsets=self.scaling.offsets / factor,
        )
        return replace(self, cov_factor=self.cov_factor * factor, scaling=scaling)

    def pooled(self, others: Sequence[Self]) -> Self:
        """Average the means and the covariances. The mean stays on any boundary on which all of them lie."""
        if all(other == self for other in others):
            return self
        priors = [self, *others]
        if self.scaling:  # Its axes cannot be averaged, so take the prior of the median volume.
            priors.sort(key=lambda prior: np.linalg.slogdet(prior.cov_factor)[1])
            return priors[len(priors) // 2]
        factor = triangular(np.hstack([prior.cov_factor for prior in priors])) / len(priors) ** 0.5
        return replace(self, centre=np.mean([x.centre for x in priors], axis=0), cov_factor=factor)

    @property
    def coefficients(self) -> NormalMixture:
        """The distribution of the coefficients, in the form that a conditionally normal solver takes."""
        return replace(NormalMixture.normal(self.centre, self.cov_factor), flat=self.vague)

    def given_variances(
        self,
        variances: Callable[[np.random.Generator, int], Values],
        general: Distribution | None = None,
    ) -> Distribution:
        """Return the joint prior of the coefficients and some variances.

        `variances` draws those, by their positions. `general` weighs the hypotheses that need more than draws.
        """
        if self.vague:
            return Vague(Gaussian(NormalMixture.normal(0 * self.centre, self.cov_factor)), general)
        return ScaledPrior(self.centre, self.cov_factor, self.scaling, variances, general)

    def distribution(self, mixture: NormalMixture | None = None) -> Distribution:
        """Return the distribution of the coefficients, or of a mixture that adds a variance."""
        mixture = mixture or NormalMixture.normal(self.centre, self.cov_factor)
        centred = replace(mixture, origin=np.zeros(len(self.centre)))
        return Vague(Gaussian(centred)) if self.vague else Gaussian(mixture)

    @property
    def refusal(self) -> str:
        return f"This prior belongs to another model, of {listing(self.names)}"

    def checked(self, summary: Summary, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Return this prior as it is, unless it has the coefficients of another model."""
        if tuple(summary.parameters.names)[: len(self.names)] != self.names:
            raise ModelError(f"{self.refusal}.")
        return Resolution(self)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(value, vars(other)[name]) for name, value in vars(self).items()
        )

    def __hash__(self) -> int:
        return hash(self.names)
