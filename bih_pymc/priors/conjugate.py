"""The conjugate normal and inverse gamma prior."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.optimize import minimize_scalar

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses.hypothesis import Hypothesis, unconstrained
from bih_pymc.models.linear.priors.completion import Completion
from bih_pymc.models.linear.priors.splitting import (
    Splitting,
    Subspace,
    linear_summary,
    require_contrasts,
)
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.priors.prior import Resolution, Update, require_finite, require_positive
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.unions import union_inside

_LARGEST_A0 = 100.0


@dataclass(frozen=True)
class Conjugate(Splitting):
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

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> result = bih.evaluate(model, "con > amn > pat = sim", prior=bih.priors.Conjugate())
    >>> round(result.bayes_factor("H1", "Hu"))
    5
    """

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
        settings = (
            f"{name}={value:.4g}" for name, value in vars(self).items() if value is not None
        )
        return f"Conjugate({', '.join(settings)})"

    def widened(self, factor: float) -> "Conjugate":
        """Return the prior with a multiple of its standard deviations."""
        return replace(self, a0=(self.a0 or 1.0) / factor**2)

    def fitted(self, summary: object, hypotheses: Sequence[Hypothesis]) -> "Conjugate":
        """Check the model and the hypotheses, and fill in all but `a0`."""
        own = linear_summary(self, summary)
        require_contrasts(self, own, hypotheses, level=self.mean == 0)
        mean = own.grand_mean if self.mean is None else self.mean
        return replace(self, mean=mean, beta0=self.beta0 or self.alpha0 * own.mean_square())

    def resolve(self, summary: object, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Fill in the defaults for some data and hypotheses."""
        used, own, notes = self.fitted(summary, hypotheses), linear_summary(self, summary), []
        if used.a0 == 0:
            raise ModelError("a0=0 is improper, so it serves predictive_criteria only.")
        if used.a0 is None:
            best = min(
                used.best_a0(Subspace(own, each, used.mean))
                for each in (*hypotheses, unconstrained())
            )
            if best == math.inf:
                notes.append("No marginal likelihood has a maximum over a0, so a0 is 1.")
            used = replace(used, a0=best if best < math.inf else 1.0)
        return Resolution(used, tuple(notes))

    def condition(self, summary: object) -> Update:
        """Return the two sides, with the marginal likelihood."""
        data = linear_summary(self, summary)
        whole = self.completion(Subspace(data, unconstrained(), self.mean)).evidence
        return replace(self.sides(data, self.mean), evidence=lambda _: whole)

    def variance(self, space: Subspace) -> tuple[float, float]:
        """Return the shape and the rate of the variance's posterior."""
        a0 = self.a0 or 0.0
        squares = space.residual + space.along @ space.along * a0 / (1 + a0)
        return self.alpha0 + space.summary.count / 2, (self.beta0 or 0.0) + float(squares) / 2

    def posterior(self, space: Subspace) -> NormalMixture:
        """Return the posterior under the equalities."""
        (shape, rate), shrink = self.variance(space), 1 / (1 + (self.a0 or 0.0))
        mean = space.centre + space.basis @ space.along * shrink
        return NormalMixture.scaled(mean, space.basis * shrink**0.5, shape, rate)

    def completion(self, space: Subspace) -> Completion:
        """Return the closed forms."""
        (shape, rate), a0, count = self.variance(space), self.a0 or 0.0, space.summary.count
        log_value = (
            self.alpha0 * math.log(self.beta0 or 0.0)
            - math.lgamma(self.alpha0)
            + math.lgamma(shape)
        )
        log_value += (
            space.size * math.log(a0 / (1 + a0)) - count * math.log(2 * math.pi)
        ) / 2 - shape * math.log(rate)
        return Completion(space.centred(), self.posterior(space), Estimate(log_value))

    def best_a0(self, space: Subspace) -> float:
        """Return the `a0` that maximises a hypothesis's marginal likelihood, or infinity."""
        explained, shape = float(space.along @ space.along), self.alpha0 + space.summary.count / 2
        share = (
            space.size
            * (space.residual + 2 * (self.beta0 or 0.0))
            / (2 * shape - space.size)
            / max(explained, 1e-300)
        )
        if share >= 1 or not space.hypothesis.regions[0].parameters:
            return share / (1 - share) if share < 1 else math.inf

        def loss(log_a0: float) -> float:
            found = replace(self, a0=math.exp(log_a0)).completion(space)
            fit = union_inside(
                found.posterior, space.hypothesis.regions, Effort(0.05, np.random.default_rng(0))
            )
            return -(found.evidence * fit).log_value

        bounds = math.log(share) - 1, math.log(_LARGEST_A0)
        best = minimize_scalar(loss, bounds=bounds, options={"xatol": 0.01}).x
        return math.exp(best) if best < bounds[1] - 0.1 else math.inf

    def variables(
        self, summary: LinearSummary, dims: tuple[str, ...]
    ) -> tuple[TensorVariable, TensorVariable]:
        """Add the means and the variance to a model."""
        sigma2 = pm.InverseGamma("sigma2", self.alpha0, self.beta0, initval=summary.mean_square())
        sizes = np.maximum(np.diagonal(summary.root) ** 2, 1).reshape(summary.coefficients[0].shape)
        return pm.Normal(
            "mu", self.mean, pt.sqrt(sigma2 / (self.a0 * sizes)), dims=dims or None
        ), sigma2
