"""A normal prior with all its numbers filled in, as a result reports it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import groupby
from typing import Any, Self

import numpy as np
import pandas as pd

from bih_pymc.errors import ModelError, listing
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.mass.estimate import Distribution, Effort, Estimate
from bih_pymc.mass.gaussian import Gaussian
from bih_pymc.mass.mixture import NormalMixture
from bih_pymc.mass.vague import Vague
from bih_pymc.priors.prior import Update
from bih_pymc.summaries.linear import LinearSummary

_MOST_DESCRIBED = 8


def _rounded(value: float) -> str:
    """Write three digits, without an exponent below a million."""
    return f"{float(f'{value:.3g}'):g}"


@dataclass(frozen=True, eq=False, repr=False)
class NormalPrior:
    """Coefficients `centre + root @ z`, with z standard normal or, if vague, flat."""

    names: tuple[str, ...]
    centre: Array
    root: Array
    vague: bool = False

    @property
    def mean(self) -> pd.Series:
        """The prior mean of each coefficient."""
        return pd.Series(self.centre, self.names, copy=True)

    @property
    def sd(self) -> pd.Series:
        """The prior standard deviation of each coefficient."""
        return pd.Series(np.inf if self.vague else np.linalg.norm(self.root, axis=1), self.names)

    @property
    def cov(self) -> pd.DataFrame:
        """The prior covariance of the coefficients; of a vague prior, its shape."""
        return pd.DataFrame(self.root @ self.root.T, self.names, self.names)

    @property
    def is_independent(self) -> bool:
        """Whether the coefficients are independent."""
        return np.count_nonzero(self.root) == len(self.root)

    def __repr__(self) -> str:
        if self.vague:
            return "flat on the coefficients"
        sds = np.linalg.norm(self.root, axis=1)
        # Enough digits to place the mean within its spread, and none of the rounding noise.
        means = (
            round(m, 2 - int(np.log10(s) // 1)) + 0.0 for m, s in zip(self.centre, sds, strict=True)
        )
        laws = [
            f"Normal({mean:.12g}, sd {_rounded(sd)})" for mean, sd in zip(means, sds, strict=True)
        ]
        parts = []
        pairs = zip(self.names, laws, strict=True)
        for variable, group in groupby(pairs, key=lambda pair: pair[0].split("[")[0]):
            own = dict(group)
            if len(own) > 1 and len(set(own.values())) == 1:
                own = {f"each {variable}": own.popitem()[1]}
            parts += [f"{name} ~ {law}" for name, law in own.items()]
        more = [f"and {len(parts) - _MOST_DESCRIBED} more"] * (len(parts) > _MOST_DESCRIBED)
        return ", ".join(
            parts[:_MOST_DESCRIBED] + more + ["correlated"] * (not self.is_independent)
        )

    def widened(self, factor: float) -> Self:
        """Return the prior with a multiple of its standard deviations."""
        return replace(self, root=self.root * factor)

    def distribution(self, mixture: NormalMixture | None = None) -> Distribution:
        """Return the distribution of the coefficients, or of a mixture that adds a variance."""
        mixture = mixture or NormalMixture.normal(self.centre, self.root)
        centred = replace(mixture, origin=np.zeros(len(self.centre)))
        return Vague(Gaussian(centred)) if self.vague else Gaussian(mixture)

    def own_summary[T](self, summary: Any, kind: type[T]) -> T:
        """Refuse the data of another model."""
        names = summary.parameters.names[: len(self.names)]
        if not isinstance(summary, kind) or tuple(names) != self.names:
            raise ModelError(f"This prior belongs to another model, of {listing(self.names)}.")
        return summary

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(getattr(self, own.name), getattr(other, own.name))
            for own in fields(self)
        )

    def __hash__(self) -> int:
        return hash(self.names)


@dataclass(frozen=True, eq=False, repr=False)
class LinearPrior(NormalPrior):
    """The prior of a linear model. Its variance is `sigma2`, or else scaled inverse chi-square."""

    sigma2: float | None = None
    sigma2_scale: float = 1.0
    sigma2_df: float = 1.0

    def __repr__(self) -> str:
        shape, rate = self.sigma2_df / 2, self.sigma2_df * self.sigma2_scale / 2
        law = (
            f"= {self.sigma2:g}" if self.sigma2 else f"~ InverseGamma({shape:g}, {_rounded(rate)})"
        )
        return f"{super().__repr__()}; sigma2 {law}"

    def update(self, summary: object, hypotheses: Sequence[Hypothesis]) -> Update:
        """Return this prior and its posterior."""
        own = self.own_summary(summary, LinearSummary)
        for each in hypotheses if self.sigma2 else ():
            if len(self.names) in each.parameters:
                raise ModelError(f"{each.name} names sigma2, which this prior takes as known.")
        prior, posterior = self._mixture(), self.posterior(own)

        def evidence(_: Effort) -> Estimate:
            # With a known variance the mixture holds no term of its prior.
            log_prior = 0.0 if self.sigma2 else prior.log_evidence
            log_value = posterior.log_evidence - log_prior - own.count * np.log(2 * np.pi) / 2
            return Estimate(float(log_value)) * posterior.certainty

        return Update(
            self.distribution(prior),
            Gaussian(posterior),
            self,
            (),
            None if self.vague else evidence,
        )

    def posterior(self, summary: LinearSummary) -> NormalMixture:
        """Multiply the prior by the likelihood."""
        prior = self._mixture()
        return replace(
            prior,
            shape=prior.shape + summary.count / 2,
            rate=prior.rate + summary.residual / 2,
            flat=self.vague,
        ).with_squares(summary.root @ self.root, summary.root @ (summary.estimates - self.centre))

    def _mixture(self) -> NormalMixture:
        normal = NormalMixture.normal(self.centre, self.root)
        if self.sigma2:
            return replace(normal, log_variance=float(np.log(self.sigma2)))
        shape = self.sigma2_df / 2
        return replace(normal, log_variance=None, shape=shape, rate=shape * self.sigma2_scale)
