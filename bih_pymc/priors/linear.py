"""The priors of the literature on the normal linear model. `models.linear.priors` computes with them."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.priors.prior import Prior, require_finite, require_positive

type InverseGamma = tuple[float, float]
"""A shape and a rate."""

_LINEAR = "is for the normal linear model"
_MEANS = "is for group means, without covariates or slopes"


@dataclass(frozen=True)
class Fractional(Prior):
    """A small fraction of the likelihood serves as the prior, and the rest as the data.

    Parameters
    ----------
    observations : float, optional
        How many observations the fraction is worth; by default one more than there are coefficients.
    centred : bool
        Whether complexity is taken around no effect (Mulder, 2014). If False it is taken around the
        estimates, and then a true order earns little.

    References
    ----------
    O'Hagan (1995). Fractional Bayes factors for model comparison. JRSS B, 57, 99-138.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> result = bih.evaluate(model, "con > amn > pat = sim", prior=bih.priors.Fractional())
    >>> round(result.bayes_factor("H1", "Hu"), 1)
    4.0
    """

    reference: ClassVar[str] = (
        "O'Hagan (1995). Fractional Bayes factors for model comparison. JRSS B, 57, 99-138."
    )
    scope: ClassVar[str] = _LINEAR

    observations: float | None = None
    centred: bool = True

    def __post_init__(self) -> None:
        if self.observations is not None:
            require_positive("observations", self.observations)


@dataclass(frozen=True)
class ZellnerSiow(Prior):
    """A Cauchy prior on the effects, shaped as their estimates' covariance for one observation.

    It has nothing to tune. The complexity of an order depends on the group sizes.

    References
    ----------
    Zellner & Siow (1980). Posterior odds ratios for selected regression hypotheses. In Bayesian
    Statistics, 585-603.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> result = bih.evaluate(model, "con > amn > pat = sim", prior=bih.priors.ZellnerSiow())
    >>> round(result.bayes_factor("H1", "Hu"), 1)
    5.9
    """

    reference: ClassVar[str] = (
        "Zellner & Siow (1980). Posterior odds ratios for selected regression hypotheses. In "
        "Bayesian Statistics, 585-603."
    )
    scope: ClassVar[str] = _LINEAR


@dataclass(frozen=True)
class Intrinsic(Prior):
    """The posterior from a smallest training sample, averaged over samples without any effect.

    The training sample has one more observation than there are free coefficients, and the design of
    the whole sample. It has nothing to tune.

    References
    ----------
    Casella & Moreno (2006). Objective Bayesian variable selection. JASA, 101, 157-167.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> result = bih.evaluate(model, "con > amn > pat = sim", prior=bih.priors.Intrinsic())
    >>> round(result.bayes_factor("H1", "Hu"), 1)
    6.2
    """

    reference: ClassVar[str] = (
        "Casella & Moreno (2006). Objective Bayesian variable selection. JASA, 101, 157-167."
    )
    scope: ClassVar[str] = _LINEAR


@dataclass(frozen=True)
class Conjugate(Prior):
    """Each mean is ``Normal(mean, sigma2 / (a0 * n))``, and ``sigma2`` is ``InverseGamma(alpha0, beta0)``.

    Parameters
    ----------
    a0 : float, optional
        The weight of the prior against the data. By default the marginal likelihood of each
        hypothesis is maximised over it, and the smallest maximiser serves all.
    mean : float, optional
        By default the grand mean. A fixed value, such as the book's 0, makes results depend on the
        origin of the scale.
    alpha0, beta0 : float, optional
        By default `beta0` is `alpha0` times the residual mean square. The book has 0.0001 for both.

    References
    ----------
    Hoijtink, Klugkist & Boelen (2008). Bayesian Evaluation of Informative Hypotheses, chapter 8.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> result = bih.evaluate(model, "con > amn > pat = sim", prior=bih.priors.Conjugate())
    >>> round(result.bayes_factor("H1", "Hu"))
    5
    """

    reference: ClassVar[str] = (
        "Hoijtink, Klugkist & Boelen (2008). Bayesian Evaluation of Informative Hypotheses, "
        "chapter 8."
    )
    scope: ClassVar[str] = _LINEAR

    a0: float | None = None
    mean: float | None = None
    alpha0: float = 1e-4
    beta0: float | None = None

    def __post_init__(self) -> None:
        for name in ("a0", "alpha0", "beta0"):
            if (value := getattr(self, name)) is not None and not (name == "a0" and value == 0):
                require_positive(name, value)
        require_finite("mean", 0 if self.mean is None else self.mean)

    def __str__(self) -> str:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return f"Conjugate({', '.join(f'{name}={value:.4g}' for name, value in given.items())})"

    def widened(self, factor: float) -> "Conjugate":
        return replace(self, a0=(self.a0 or 1.0) / factor**2)


@dataclass(frozen=True)
class TestStatistic(Prior):
    """Each difference of two means, over the residual SD, is Cauchy. For two groups it is the JZS t test.

    Parameters
    ----------
    scale : float
        The scale of the Cauchy distribution; 0.1 to 2 is sensible.
    rule : {"merge", "chain"}
        Tied groups count as one group or, in a full chain only, the tied steps are left out.

    References
    ----------
    Johnson (2005). Bayes factors based on test statistics. JRSS B, 67, 689-701.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> result = bih.evaluate(model, "con > amn > pat = sim", prior=bih.priors.TestStatistic())
    >>> round(result.bayes_factor("H1", "Hu"), 1)
    5.2
    """

    reference: ClassVar[str] = (
        "Johnson (2005). Bayes factors based on test statistics. JRSS B, 67, 689-701."
    )
    scope: ClassVar[str] = _MEANS
    __test__ = False  # Despite its name, pytest should not collect it.

    scale: float = 1.0
    rule: Literal["merge", "chain"] = "merge"

    def __post_init__(self) -> None:
        require_positive("scale", self.scale)
        if self.rule not in ("merge", "chain"):
            raise ModelError(f"rule must be 'merge' or 'chain', but it is {self.rule!r}.")

    def widened(self, factor: float) -> "TestStatistic":
        return replace(self, scale=self.scale * factor)


@dataclass(frozen=True)
class Hierarchical(Prior):
    """The means are ``Normal(eta, tau2)``, and ``eta`` is ``Normal(mean, sd)``, so they shrink together.

    Parameters
    ----------
    mean, sd : float, optional
        By default those that `Encompassing` gives a group mean.
    tau2, sigma2 : tuple of float, optional
        The shape and the rate of an inverse gamma prior. By default `tau2` has shape 1 and the
        square of half that `sd` as its rate, and `sigma2` is as in `Encompassing`.

    References
    ----------
    Hoijtink, Klugkist & Boelen (2008). Bayesian Evaluation of Informative Hypotheses, section 15.3.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"), prior=bih.priors.Hierarchical())
    >>> round(bih.evaluate(model, "con > {amn, pat} > sim", random_seed=1).bayes_factor("H1", "Hu"))
    12
    """

    reference: ClassVar[str] = (
        "Hoijtink, Klugkist & Boelen (2008). Bayesian Evaluation of Informative Hypotheses, "
        "section 15.3."
    )
    scope: ClassVar[str] = _MEANS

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
        mean, sd, tau2, sigma2 = self.numbers
        means = f"each mu ~ Normal(eta, tau2); eta ~ Normal({mean:.4g}, sd {sd:.3g})"
        words = "InverseGamma({:.3g}, {:.3g})"
        return f"{means}; tau2 ~ {words.format(*tau2)}; sigma2 ~ {words.format(*sigma2)}"

    @property
    def numbers(self) -> tuple[float, float, InverseGamma, InverseGamma]:
        """The four settings, with NaN for a width that is still to be filled in."""
        unset = math.nan, math.nan
        return self.mean or 0.0, self.sd or math.nan, self.tau2 or unset, self.sigma2 or unset

    def widened(self, factor: float) -> "Hierarchical":
        """Return the prior with a multiple of the population's standard deviation."""
        shape, rate = self.numbers[2]
        return replace(self, tau2=(shape, rate * factor**2))


@dataclass(frozen=True)
class ExpectedPosterior(Prior):
    """The average of the posteriors from training samples: one person of each group, and one more.

    It needs the raw scores. It is centred on the data, so a true order earns little.

    Parameters
    ----------
    samples : int
        If there are more training samples than this, a fixed random subset defines the prior.

    References
    ----------
    Pérez & Berger (2002). Expected-posterior prior distributions for model selection. Biometrika,
    89, 491-511.

    Examples
    --------
    >>> import pandas as pd
    >>> import bih_pymc as bih
    >>> data = pd.DataFrame({"y": [4.1, 5.3, 3.6, 5.0, 6.2, 6.6], "group": list("aaabbb")})
    >>> result = bih.evaluate(bih.anova("y ~ group", data), "b > a", prior=bih.priors.ExpectedPosterior())
    >>> round(result.bayes_factor("H1", "Hu"), 1)
    1.2
    """

    reference: ClassVar[str] = (
        "Pérez & Berger (2002). Expected-posterior prior distributions for model selection. "
        "Biometrika, 89, 491-511."
    )
    scope: ClassVar[str] = f"{_MEANS}, and needs the raw scores"

    samples: int = 1000

    def __post_init__(self) -> None:
        require_positive("samples", self.samples)
