"""The normal encompassing prior (Klugkist, Laudy & Hoijtink, 2005)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar, Protocol

import numpy as np
import pandas as pd

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Parameters, Role
from bih_pymc.hypotheses.reader import read_selection
from bih_pymc.hypotheses.standardized import at_variances
from bih_pymc.priors.builder_prior import BuilderPrior, conflicts
from bih_pymc.priors.default import DefaultRule
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.pilot import PilotEstimate
from bih_pymc.priors.prior import Prior, Summary, require_finite, require_positive
from bih_pymc.priors.variances import InverseChiSquares, neutral_variances

type Setting = float | Mapping[str, float] | None


class NormalSummary(Summary, Protocol):
    """The statistics of a family whose coefficients have a normal prior."""

    @property
    def variances(self) -> dict[int, float]:
        """The estimate of each variance or covariance, by its position."""

    def pilot_estimate(self, known_variance: float | None) -> PilotEstimate:
        """Return estimates of the coefficients, with their errors."""


@dataclass(frozen=True)
class Encompassing(Prior):
    """A normal prior on the coefficients and an inverse gamma prior on the variance.

    This is the default wherever there is a linear predictor. What you leave out is set from the data
    that the hypotheses compare, and what you set is never moved.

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
    effect_scale, effect_df : float, optional
        The half-t prior of each SD of random effects, of ``tau`` in a meta-analysis and of a negative
        binomial's ``dispersion``. The scale defaults to the SD of the residual or latent error.
        ``effect_df=inf`` is a half-normal.

    References
    ----------
    Klugkist, Laudy & Hoijtink (2005). Inequality constrained analysis of variance: a Bayesian
    approach. Psychological Methods, 10, 477-493.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> prior = bih.priors.Encompassing(mean=5, sd=10, sigma2=3)
    >>> bih.evaluate(model, "amn > pat", prior=prior).prior
    each mu ~ Normal(5, sd 10); sigma2 = 3
    """

    reference: ClassVar[str] = (
        "Klugkist, Laudy & Hoijtink (2005). Inequality constrained analysis of variance: a "
        "Bayesian approach. Psychological Methods, 10, 477-493."
    )
    scope: ClassVar[str] = "is for the normal families"

    mean: Setting = None
    sd: Setting = None
    sigma2: float | None = None
    sigma2_scale: float | None = None
    sigma2_df: float = 1.0
    effect_scale: float | None = None
    effect_df: float = 2.0

    def __post_init__(self) -> None:
        for name in ("mean", "sd"):
            if isinstance(setting := getattr(self, name), Mapping | pd.Series):
                object.__setattr__(self, name, dict(setting))
        for value in _values(self.mean):
            require_finite("mean", value)
        for name in ("sd", "sigma2", "sigma2_scale", "sigma2_df", "effect_scale", "effect_df"):
            if name not in ("sd", "effect_df") or getattr(self, name) != math.inf:
                for value in _values(getattr(self, name)):
                    require_positive(name, value)
        if self.sigma2 and (self.sigma2_scale or self.sigma2_df != 1):
            raise ModelError("A known sigma2 has no prior: leave out sigma2_scale and sigma2_df.")

    @property
    def is_vague(self) -> bool:
        """Whether this is the limit of an infinite `sd`."""
        return isinstance(self.sd, Real) and self.sd == math.inf

    @property
    def sets_effects(self) -> bool:
        """Whether it sets the prior of random effects' SDs."""
        return self.effect_scale is not None or self.effect_df != 2

    def coefficients(
        self, summary: NormalSummary, hypotheses: Sequence[Hypothesis]
    ) -> tuple[NormalPrior, tuple[str, ...]]:
        """Return the prior of the coefficients, and notes on it. Each family adds that of its variances."""
        if self.sets_effects:
            raise ModelError("This model has no SD for effect_scale and effect_df to set.")
        parameters = summary.parameters
        if self.is_vague and parameters.empty:
            raise ModelError("The vague prior (sd=inf) needs data in every cell. Use a finite sd.")
        fit = summary.pilot_estimate(self.sigma2)
        names = tuple(parameters.names[k] for k in sorted(parameters.coefficients))
        if self.is_vague:
            return _vague(fit, names), ()
        means, sds = (_given(key, getattr(self, key), fit, parameters) for key in ("mean", "sd"))
        builder = BuilderPrior.of(fit, means, sds)
        if self.sigma2:
            variances = dict.fromkeys(parameters.with_role(Role.VARIANCE), self.sigma2)
            hypotheses = [at_variances(hypothesis, variances) for hypothesis in hypotheses]
        else:
            variances = summary.variances
        rule = DefaultRule(builder, hypotheses, parameters.short_names)
        default, scaling = rule.resolved(variances)
        normal = NormalPrior(names, default.mean, default.chol, scaling=scaling)
        warnings = conflicts(builder, default.mean, default.chol, parameters.short_names)
        return normal, (*default.notes, *warnings)

    def variances(
        self,
        estimates: Array,
        hypotheses: Sequence[Hypothesis],
        first: int,
        sample_dfs: Array | None = None,
    ) -> InverseChiSquares:
        """Return the prior of some variances, which stand among the parameters from `first` on.

        `estimates` and their degrees of freedom, `sample_dfs`, have the shape (variances,).
        """
        is_unset = self.sigma2_scale is None and self.sigma2_df == 1
        neutral = neutral_variances(
            estimates, hypotheses, first, self == Encompassing(), sample_dfs if is_unset else None
        )
        if is_unset:
            return neutral
        scales = np.full(len(estimates), self.sigma2_scale) if self.sigma2_scale else neutral.scales
        return InverseChiSquares(np.full(len(estimates), float(self.sigma2_df)), scales)


def _vague(fit: PilotEstimate, names: tuple[str, ...]) -> NormalPrior:
    """Return the flat prior. Its shape sets the complexities, and in it all means are independent."""
    builder = BuilderPrior.of(fit, {}, {})
    has_levels = fit.layout.is_deviation.any()
    chol = builder.scales.max() * np.eye(len(names)) if has_levels else builder.chol
    return NormalPrior(names, builder.mean, chol, vague=True)


def _values(setting: Setting) -> list[float]:
    if isinstance(setting, Mapping):
        return list(setting.values())
    return [] if setting is None else [setting]


def _given(
    name: str, setting: Setting, fit: PilotEstimate, parameters: Parameters
) -> dict[int, float]:
    """Return the user's value for each coefficient that has one; a narrower key wins."""
    if setting is None:
        return {}
    if not isinstance(setting, Mapping):
        return dict.fromkeys(np.flatnonzero(fit.layout.tested).tolist(), float(setting))
    chosen = []
    for key, value in setting.items():
        positions = read_selection(str(key), parameters, f"The prior's {name}")
        if not parameters.coefficients.issuperset(positions):
            raise ModelError(f"The prior's {name} names {key!r}, which has no normal prior.")
        chosen.append((positions, float(value)))
    chosen.sort(key=lambda pair: -len(pair[0]))
    return {position: value for positions, value in chosen for position in positions}
