"""What must be known of a statsmodels fit, as one record that is the same for all kinds of fit.

`independent_rows` fills the record in as most fits need it. The functions in `kinds.py` and `glm.py`
start from that, and replace the fields in which their kind differs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bih_pymc.errors import ModelError, listed
from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.binary import on_binary_outcomes
from bih_pymc.models.regression.links import LINKS
from bih_pymc.probability.cones.estimates import LikelihoodSurface, PointEstimate

USE_A_BUILDER = "A builder with family= needs no normal approximation."
LATENT_VARIANCES = {name: link.sd**2 for name, link in LINKS.items()}
LATENT_VARIANCES |= {"log": 1.0, "cloglog": math.pi**2 / 6, "loglog": math.pi**2 / 6}
"""By link, the variance of the latent error, which the builders take in place of a residual's.

The log-log links have a Gumbel error. The log link has no latent error, and takes 1 as the builders do.
"""


@dataclass(frozen=True)
class Reading:
    """The estimates, the sample and the design of one fit.

    Options are read from the `fit`, since a later fit of the same model may have changed `fit.model`.
    """

    fit: Any
    values: Array
    """The coefficients, and after them any variances, dispersions and thresholds."""
    names: Sequence[str]
    """The names of the `values`, as the fit's summary prints them."""
    outcome: str
    counts: Array
    """The number of observations that each row stands for, with shape (rows,)."""
    cases: float
    """The sample size, if the rows are independent."""
    equations: list[Array]
    """The design matrix of each linear predictor; none if the coefficients have no columns."""
    covariance_type: str
    """The kind of covariance; empty if it is the one that the likelihood gives."""
    has_constraints: bool
    has_converged: Callable[[], bool]
    """It and `maximum` are called only once the fit has passed the checks that they rely on."""
    maximum: Callable[[], PointEstimate | None] = lambda: None
    """Gives the maximum of a likelihood that is at infinity whenever the fit's estimates are."""
    has_own_likelihood: bool = True
    """Whether that likelihood is the one that was fitted, and no stand-in."""
    nuisance_count: int = 0
    """The number of `values` that follow the coefficients."""
    cov_correction: float = 1.0
    """The factor on the reported covariance that leaves rows without weight out of its scale."""
    clusters: int | None = None
    df: Array | float = math.inf
    """The degrees of freedom of all standard errors, or of each coefficient's."""
    residual_variance: float | None = None
    """The variance of one observation or its latent error, if the covariance does not imply it."""
    has_random_effects: bool = False
    robust: bool | None = None
    has_events: bool = False
    """Whether the `cases` are its events."""
    traits: tuple[str, ...] = ()
    """All that tells the fit from another of its class with the same terms."""
    caveats: tuple[str, ...] = ()
    """A sentence on each choice of statsmodels that could reverse a sign unnoticed."""

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.values) - self.nuisance_count

    @cached_property
    def cov(self) -> Array:
        """The covariance of the `values`."""
        try:
            cov = np.atleast_2d(np.asarray(self.fit.cov_params(), dtype=float))
        except ValueError:
            raise ModelError(
                "This fit has no covariance, since its Hessian is singular or was skipped. The data "
                f"may be separated, or the terms collinear. {USE_A_BUILDER}"
            ) from None
        return (cov + cov.T) / 2 * self.cov_correction

    def clustered(self, groups: Any) -> Self:
        """Take the cluster of each row, or None. Of crossed clusterings, the one with fewest counts."""
        if groups is None:
            return self
        columns = np.reshape(np.asarray(groups), (len(groups), -1))[self.counts > 0].T
        clusters = min(len(set(column.tolist())) for column in columns)
        return replace(self, clusters=clusters, df=clusters - 1)

    def maximum_of(
        self, log_likelihood: Callable[[Array], float], cov: Array, is_elliptical: bool = False
    ) -> PointEstimate | None:
        """Return the `values` as the maximum of a likelihood, whose inverse information is `cov`."""
        best, size, others = self.values, self.size, self.nuisance_count
        try:
            cov_factor = np.linalg.cholesky(cov)
        except np.linalg.LinAlgError:
            if not others and not is_elliptical:
                raise convergence_error() from None
            return None  # A nuisance parameter lies on its bound.

        def log_value(coefficients: Array, nuisance_steps: Array) -> float:
            # Beyond their own steps, the nuisance parameters follow the coefficients by their covariance.
            steps = np.linalg.solve(cov_factor[:size, :size], coefficients - best[:size])
            return float(log_likelihood(best + cov_factor @ np.append(steps, nuisance_steps)))

        likelihood = LikelihoodSurface(log_value, others, max(others, 1), is_elliptical)
        return PointEstimate(
            range(size), best[:size], cov_factor[:size, :size], likelihood=likelihood
        )


def independent_rows(fit: Any, counts: ArrayLike | None = None) -> Reading:
    """Read a fit with one linear predictor and no likelihood. By default each row counts once."""
    model, covariance_type = fit.model, str(getattr(fit, "cov_type", "nonrobust"))
    counts = np.ones(len(model.endog)) if counts is None else np.asarray(counts, dtype=float)
    record = getattr(fit, "mle_retvals", None) or {}
    reading = Reading(
        fit,
        values=np.ravel(fit.params, "F").astype(float),
        names=list(getattr(fit.params, "index", model.data.param_names)),
        outcome=name if isinstance(name := model.endog_names, str) else listed(name),
        counts=counts,
        cases=float(counts.sum()),
        equations=[np.asarray(model.exog, dtype=float)],
        covariance_type="" if covariance_type == "nonrobust" else covariance_type,
        has_constraints=hasattr(fit, "constraints"),
        has_converged=lambda: bool(record.get("converged", getattr(fit, "converged", True))),
    )
    return reading.clustered(getattr(fit, "cov_kwds", {}).get("groups"))


def maximum_likelihood(reading: Reading) -> Reading:
    """Add the maximum of a fit whose model has the log likelihood and its Hessian."""

    def maximum() -> PointEstimate | None:
        return reading.maximum_of(reading.fit.model.loglike, inverse_information(reading))

    return replace(reading, maximum=maximum)


def inverse_information(reading: Reading) -> Array:
    """Return the covariance that the likelihood gives, whichever covariance the fit reports."""
    if not reading.covariance_type:
        return reading.cov
    return np.linalg.pinv(-reading.fit.model.hessian(reading.values), 0, hermitian=True)


def convergence_error() -> ModelError:
    """Return the error for a fit that is not at its optimum."""
    return ModelError(
        "The fit has not converged, so its estimates and errors cannot be trusted. Fit it with a "
        "larger maxiter or another method. If the data are separated, it cannot converge. "
        f"{USE_A_BUILDER}"
    )


def binary_caveats(reading: Reading) -> tuple[str, ...]:
    """Return the caveat of a model with normal errors, if its outcome has only two values."""
    outcomes = {reading.outcome: reading.fit.model.endog}
    return on_binary_outcomes(outcomes, "For log odds, use smf.logit.")


def reference_caveat(reference: object, outcome: str) -> str:
    """Say with which category a multinomial fit compares the others."""
    return (
        f"statsmodels compares each category of {outcome} with {str(reference)!r}, so a positive "
        "coefficient means higher odds of its category against that one."
    )
