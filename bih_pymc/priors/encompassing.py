"""The normal encompassing prior (Klugkist, Laudy & Hoijtink, 2005)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import singledispatch
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.hypotheses.reader import read_selection
from bih_pymc.priors.covering import Covering
from bih_pymc.priors.normal import LinearPrior, NormalPrior
from bih_pymc.priors.prior import Prior, Update, require_finite, require_positive, unsuited
from bih_pymc.summaries.linear import FirstFit, LinearSummary

type Setting = float | Mapping[str, float] | None


@dataclass(frozen=True)
class Encompassing:
    """A normal prior on the coefficients and an inverse gamma prior on the variance.

    This is the default of the normal families. What you leave out is set from the data, and what
    you set is never moved.

    Parameters
    ----------
    mean, sd : float or dict, optional
        A number applies to every group mean, or in a regression to every coefficient but the
        intercept. A dict names parameters as a hypothesis does: ``{"mu": 0, "beta[age]": 1}``.
        ``sd=inf`` is the vague limit, which suits linear inequalities only.
    sigma2 : float, optional
        The residual variance, if it is known.
    sigma2_scale, sigma2_df : float, optional
        Otherwise the variance is ``InverseGamma(df / 2, df * scale / 2)``. The scale defaults to
        the residual mean square.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> prior = bih.priors.Encompassing(mean=5, sd=10, sigma2=3)
    >>> bih.evaluate(model, "amn > pat", prior=prior).prior
    each mu ~ Normal(5, sd 10); sigma2 = 3
    """

    mean: Setting = None
    sd: Setting = None
    sigma2: float | None = None
    sigma2_scale: float | None = None
    sigma2_df: float = 1.0

    def __post_init__(self) -> None:
        for name in ("mean", "sd"):
            if isinstance(setting := getattr(self, name), Mapping | pd.Series):
                object.__setattr__(self, name, dict(setting))
        for value in _values(self.mean):
            require_finite("mean", value)
        for value in () if self.is_vague else _values(self.sd):
            require_positive("sd", value)
        for name in ("sigma2", "sigma2_scale", "sigma2_df"):
            for value in _values(getattr(self, name)):
                require_positive(name, value)
        if self.sigma2 and (self.sigma2_scale or self.sigma2_df != 1):
            raise ModelError("A known sigma2 has no prior: leave out sigma2_scale and sigma2_df.")

    @property
    def is_vague(self) -> bool:
        """Whether this is the limit of an infinite `sd`."""
        return isinstance(self.sd, Real) and self.sd == math.inf

    def update(self, summary: Any, hypotheses: Sequence[Hypothesis]) -> Update:
        """Fill in the defaults for some data and hypotheses."""
        if completed.dispatch(type(summary)) is completed.dispatch(object):
            raise unsuited("Encompassing is for the normal families", summary)
        parameters = summary.parameters
        if self.is_vague and parameters.empty:
            raise ModelError("The vague prior (sd=inf) needs data in every cell. Use a finite sd.")
        fit = summary.first_fit(self.sigma2)
        covering = self.covering(fit, parameters, hypotheses)
        names = tuple(parameters.names[: len(fit.estimates)])
        prior = completed(
            summary, self, NormalPrior(names, covering.mean, covering.root, self.is_vague), fit
        )
        notes = (*covering.notes, *covering.conflicts(names), *covering.collinearity(names))
        return replace(prior.update(summary, hypotheses), notes=notes)

    def covering(
        self, fit: FirstFit, parameters: Parameters, hypotheses: Sequence[Hypothesis]
    ) -> Covering:
        """Return the prior of the coefficients, which come first among the parameters."""
        if self.is_vague:
            return Covering.of(fit, {}, {})
        means, sds = (_given(name, getattr(self, name), fit, parameters) for name in ("mean", "sd"))
        return Covering.of(fit, means, sds).moved(hypotheses, parameters.short_names)


@singledispatch
def completed(summary: object, settings: Encompassing, normal: NormalPrior, fit: FirstFit) -> Prior:
    """Add the prior of a family's variances to that of its coefficients; each family registers."""
    raise NotImplementedError


@completed.register
def _(
    summary: LinearSummary, settings: Encompassing, normal: NormalPrior, fit: FirstFit
) -> LinearPrior:
    scale = settings.sigma2_scale or summary.variance_scale or fit.variance
    return LinearPrior(
        **vars(normal), sigma2=settings.sigma2, sigma2_scale=scale, sigma2_df=settings.sigma2_df
    )


def _values(setting: object) -> list[object]:
    if setting is None:
        return []
    return list(setting.values()) if isinstance(setting, Mapping) else [setting]


def _given(name: str, setting: Setting, fit: FirstFit, parameters: Parameters) -> dict[int, float]:
    """Return the user's value for each coefficient that has one; a narrower key wins."""
    if setting is None:
        return {}
    if not isinstance(setting, Mapping):
        return dict.fromkeys(np.flatnonzero(fit.layout.tested).tolist(), float(setting))
    chosen = []
    for key, value in setting.items():
        positions = read_selection(str(key), parameters, f"The prior's {name}")
        if max(positions) >= len(fit.estimates):
            raise ModelError(f"The prior's {name} names {key!r}, which has no normal prior.")
        chosen.append((positions, float(value)))
    chosen.sort(key=lambda pair: -len(pair[0]))
    return {position: value for positions, value in chosen for position in positions}
