"""What must be known of one kind of statsmodels fit. `kinds.py` has the kinds, which override this."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bih_pymc.errors import ModelError, listed
from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.binary import on_binary_outcomes
from bih_pymc.probability.cones.estimates import Likelihood, PointEstimate

BY_HAND = "Pass its estimates and their covariance to from_estimates()."
EXACT = "A builder with family= needs no normal approximation."
LATENT_VARIANCES = {
    "logit": math.pi**2 / 3,
    "probit": 1.0,
    "log": 1.0,
    "cloglog": math.pi**2 / 6,
    "loglog": math.pi**2 / 6,
}
"""By link, the variance of the latent error, which the builders take in place of a residual's."""


def unconverged() -> ModelError:
    """Return the error for a fit that is not at its optimum."""
    return ModelError(
        "The fit has not converged, so its estimates and errors cannot be trusted. Fit it with a "
        f"larger maxiter or another method. If the data are separated, it cannot converge. {EXACT}"
    )


@dataclass(frozen=True)
class Reading:
    """A fit of independent rows with one linear predictor, and without a likelihood."""

    fit: Any
    has_residual_variance: ClassVar[bool] = False
    """Whether its standard errors rest on an estimated scale, which has degrees of freedom."""
    has_random_effects: ClassVar[bool] = False
    has_events: ClassVar[bool] = False
    """Whether its sample size is the number of its events."""

    @property
    def model(self) -> Any:
        """The model that was fitted. A later fit may have changed it, so options come from `fit`."""
        return self.fit.model

    # The estimates.

    @cached_property
    def values(self) -> Array:
        """The coefficients, and after them any variances, dispersions and thresholds."""
        return np.ravel(self.fit.params, "F").astype(float)

    @property
    def names(self) -> list[str]:
        """The names of the `values`, as the summary prints them."""
        return list(getattr(self.fit.params, "index", self.model.data.param_names))

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.values)

    @cached_property
    def cov(self) -> Array:
        """The covariance of the `values`."""
        try:
            cov = np.atleast_2d(np.asarray(self.fit.cov_params(), dtype=float))
        except ValueError:
            raise ModelError(
                "This fit has no covariance, since its Hessian is singular or was skipped. The data "
                f"may be separated, or the terms collinear. {EXACT}"
            ) from None
        return (cov + cov.T) / 2

    @property
    def covariance_type(self) -> str:
        """The kind of covariance; nothing if it is the one that the likelihood gives."""
        given = str(getattr(self.fit, "cov_type", "nonrobust"))
        return "" if given == "nonrobust" else given

    # The sample.

    @property
    def counts(self) -> Array:
        """The number of observations that each row stands for."""
        return np.ones(len(self.model.endog))

    @property
    def cases(self) -> float:
        """The sample size, if the rows are independent."""
        return float(self.counts.sum())

    @property
    def groups(self) -> Any:
        """The cluster of each row, with a column for each of several crossed ones; None without any."""
        return getattr(self.fit, "cov_kwds", {}).get("groups")

    @cached_property
    def clusters(self) -> int | None:
        """The number of independent clusters: with crossed ones, the smaller number."""
        if self.groups is None:
            return None
        columns = np.reshape(np.asarray(self.groups), (len(self.groups), -1))[self.counts > 0].T
        return min(len(set(column.tolist())) for column in columns)

    @property
    def df(self) -> Array | float:
        """The degrees of freedom of all standard errors, or of each coefficient's."""
        residual = self.residual_df if self.has_residual_variance else math.inf
        return residual if self.clusters is None else min(self.clusters - 1, residual)

    @property
    def residual_df(self) -> float:
        """The degrees of freedom of the estimated scale."""
        return math.inf if self.covariance_type == "fixed scale" else self.cases - self.size

    # The design.

    @property
    def equations(self) -> list[Array]:
        """The columns of each linear predictor; none if the coefficients have no columns."""
        return [np.asarray(self.model.exog, dtype=float)]

    @property
    def residual_variance(self) -> float | None:
        """The variance of one observation or its latent error, if the covariance does not imply it."""
        return None

    # What is modelled.

    @property
    def outcome(self) -> str:
        """The name of what is modelled."""
        names = self.model.endog_names
        return names if isinstance(names, str) else listed(names)

    def traits(self) -> Iterator[str]:
        """Yield all that tells the fit from another of its class with the same terms."""
        yield from ()

    def caveats(self) -> Iterator[str]:
        """Yield a sentence on each choice of statsmodels that could reverse a sign unnoticed."""
        yield from ()

    # Whether it can be trusted.

    @property
    def has_constraints(self) -> bool:
        """Whether it was fitted under constraints."""
        return hasattr(self.fit, "constraints")

    @property
    def has_converged(self) -> bool:
        """Whether it is at its optimum."""
        record = getattr(self.fit, "mle_retvals", None) or {}
        return bool(record.get("converged", getattr(self.fit, "converged", True)))

    @property
    def maximum(self) -> PointEstimate | None:
        """A likelihood's maximum that is infinite where the fit's estimates are; None without one."""
        return None

    @property
    def has_likelihood(self) -> bool:
        """Whether the `maximum` is of the fit's own likelihood, which a robust covariance distrusts."""
        return not self.covariance_type

    def _if_binary(self) -> tuple[str, ...]:
        """Return the caveat of a model with normal errors, if its outcome has only two values."""
        return on_binary_outcomes({self.outcome: self.model.endog}, "For log odds, use smf.logit.")

    def _maximum(
        self, log_likelihood: Callable[[Array], float], cov: Array, is_elliptical: bool = False
    ) -> PointEstimate | None:
        """Return the fit as the maximum of a likelihood, whose inverse information is `cov`."""
        best, size = self.values, self.size
        try:
            root = np.linalg.cholesky(cov)
        except np.linalg.LinAlgError:
            if size == len(best) and not is_elliptical:
                raise unconverged() from None
            return None  # A nuisance parameter lies on its bound.

        def log_value(coefficients: Array, others: Array) -> float:
            # Beyond their own steps, the nuisance parameters follow the coefficients by their covariance.
            steps = np.linalg.solve(root[:size, :size], coefficients - best[:size])
            return float(log_likelihood(best + root @ np.append(steps, others)))

        others = len(best) - size
        likelihood = Likelihood(log_value, others, max(others, 1), is_elliptical)
        return PointEstimate(range(size), best[:size], root[:size, :size], likelihood=likelihood)


class MaximumLikelihood(Reading):
    """A fit whose model has the log likelihood and its Hessian."""

    @cached_property
    def inverse_information(self) -> Array:
        """The covariance that the likelihood gives, whichever the fit reports."""
        if not self.covariance_type:
            return self.cov
        return np.asarray(np.linalg.pinv(-self.model.hessian(self.values), 0, hermitian=True))

    @property
    def maximum(self) -> PointEstimate | None:
        """The fit itself."""
        return self._maximum(self.model.loglike, self.inverse_information)
