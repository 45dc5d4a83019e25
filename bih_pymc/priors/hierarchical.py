"""Group means that are drawn from one population."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.models.linear.priors.population import InverseGamma, Population
from bih_pymc.models.linear.priors.splitting import linear_summary, require_contrasts
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.priors.builder_prior import BuilderPrior
from bih_pymc.priors.prior import Resolution, Update, require_finite, require_positive
from bih_pymc.probability.estimate import Effort, Mass
from bih_pymc.probability.normal.averaging import Averaged
from bih_pymc.probability.normal.gaussian import Gaussian, exchangeable_mass
from bih_pymc.probability.normal.mixture import NormalMixture


@dataclass(frozen=True)
class Hierarchical:
    """The means are ``Normal(eta, tau2)``, and ``eta`` is ``Normal(mean, sd)``, so they shrink together.

    Parameters
    ----------
    mean, sd : float, optional
        By default those that `Encompassing` gives a group mean.
    tau2, sigma2 : tuple of float, optional
        The shape and the rate of an inverse gamma prior. By default `tau2` has shape 1 and the
        square of half that `sd` as its rate, and `sigma2` is as in `Encompassing`.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"), prior=bih.priors.Hierarchical())
    >>> round(bih.evaluate(model, "con > {amn, pat} > sim", random_seed=1).bayes_factor("H1", "Hu"))
    12
    """

    mean: float | None = None
    sd: float | None = None
    tau2: InverseGamma | None = None
    sigma2: InverseGamma | None = None

    def __post_init__(self) -> None:
        require_finite("mean", 0 if self.mean is None else self.mean)
        require_positive("sd", 1 if self.sd is None else self.sd)
        for name in ("tau2", "sigma2"):
            if (pair := getattr(self, name)) is not None and np.shape(pair) != (2,):
                raise ModelError(f"{name} must be a pair (shape, rate), but it is {pair!r}.")
            for value in pair or ():
                require_positive(name, value)

    def __str__(self) -> str:
        mean, sd, tau2, sigma2 = self._numbers
        laws = [
            f"{name} ~ InverseGamma({a:.3g}, {b:.3g})"
            for name, (a, b) in (("tau2", tau2), ("sigma2", sigma2))
        ]
        return (
            f"each mu ~ Normal(eta, tau2); eta ~ Normal({mean:.4g}, sd {sd:.3g}); {'; '.join(laws)}"
        )

    @property
    def _numbers(self) -> tuple[float, float, InverseGamma, InverseGamma]:
        unset = math.nan, math.nan
        return self.mean or 0.0, self.sd or math.nan, self.tau2 or unset, self.sigma2 or unset

    def widened(self, factor: float) -> "Hierarchical":
        """Return the prior with a multiple of the population's standard deviation."""
        shape, rate = self._numbers[2]
        return replace(self, tau2=(shape, rate * factor**2))

    def resolve(self, summary: object, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Fill in the defaults for some data."""
        own = linear_summary(self, summary, only_means=True)
        require_contrasts(self, own, hypotheses, constants=True)
        default = BuilderPrior.of(own.first_fit(), {}, {})
        tau = float(default.scales[0])
        used = Hierarchical(
            float(default.mean[0]) if self.mean is None else self.mean,
            self.sd or tau,
            self.tau2 or (1.0, tau**2 / 4),
            self.sigma2 or (0.5, own.mean_square() / 2),
        )
        return Resolution(used)

    def condition(self, summary: object) -> Update:
        """Return this prior and its posterior."""
        data = linear_summary(self, summary, only_means=True)
        size, (mean, _, tau2, _) = len(data.estimates), self._numbers
        # The contrasts do not see eta, so a priori they are Student t.
        prior = NormalMixture.scaled(np.zeros(size), np.eye(size), *tau2)
        root = BuilderPrior.of(data.first_fit(), {}, {}).root
        flat = replace(NormalMixture.normal(np.full(size, mean), root), flat=True)
        posterior = Averaged(Population(flat, data, *self._numbers))
        return Update(_Contrasts(prior), posterior, self, posterior.log_evidence)

    def variables(
        self, summary: LinearSummary, dims: tuple[str, ...]
    ) -> tuple[TensorVariable, TensorVariable]:
        """Add the means and the variance to a model."""
        mean, sd, tau2, sigma2 = self._numbers
        eta, spread = pm.Normal("eta", mean, sd), pt.sqrt(pm.InverseGamma("tau2", *tau2))
        return pm.Normal("mu", eta, spread, dims=dims or None), pm.InverseGamma("sigma2", *sigma2)


@dataclass(frozen=True)
class _Contrasts(Gaussian):
    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        if hypothesis.is_order and hypothesis.parameters:
            return exchangeable_mass(hypothesis, effort)
        return super().mass(hypothesis, effort)
