"""The adjustment of a likelihood to a sandwich's covariance and to its degrees of freedom.

With b the estimates, the stated likelihood is evaluated at `b + C @ (beta - b)`. The matrix C gives it the
sandwich's curvature, and keeps its peak and its skewness (Chandler & Bate, 2007; Ribatet, Cooley &
Davison, 2012). For a linear predictor that is only a new design and an offset.

A sandwich has an error of its own, which turns normal tails into Student-t tails. Their degrees of
freedom depend on the contrasts that a call tests, so they are resolved with its prior. They enter in one
of two ways:

- A linear model has Student-t tails already. Its variance keeps fewer degrees of freedom, and so the
  conjugate solver stays exact (`Tails.shares`).
- In any other model, the tested contrasts are drawn towards their estimates, just so far that a normal
  log likelihood becomes that of a multivariate t (`CoefficientMap`).
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from bih_pymc.assumptions.checks import AssumptionCheck
from bih_pymc.assumptions.sandwich import Sandwich, matrix_power
from bih_pymc.hypotheses import Array, Hypothesis

ESTIMATES = "bih_adjusted_around"
"""The name of b in a PyMC model, by which an adjusted likelihood is recognised."""

_MOST_DF = 1e6
"""It stands for no error at all, and keeps the formulas finite."""
_SOME_COEFFICIENTS = 15
"""Without hypotheses the tails are those of a typical coefficient, which is the median of so many."""
_LEAST_DF = 2.0
"""Hotelling's rule leaves none where contrasts outnumber clusters. Two keep a test's error near its level."""


@dataclass(frozen=True)
class Tails:
    """How much less sure an adjusted likelihood is of its errors than the stated one."""

    df: float = _MOST_DF
    """The degrees of freedom of the sandwich, beyond any of the model's own."""
    scale: float = 1.0
    """The squared scale of the multivariate t, over the sandwich's covariance."""
    contrasts: tuple[tuple[float, ...], ...] = ()
    """Independent rows that span what is tested. None stand for all coefficients."""
    efficiency: float = 1.0
    """The share of its degrees of freedom that a variance keeps if its errors have heavy tails."""
    has_cluster_variances: bool = False
    """Whether each cluster has its own multiple of the residual variance."""

    @property
    def is_normal(self) -> bool:
        return self.df >= _MOST_DF

    def shares(self, dfs: Array) -> Array:
        """Return the share that each variance of a linear model keeps of some degrees of freedom."""
        return 1 / (1 / self.efficiency + dfs * (1 / self.df - 1 / _MOST_DF))

    def __str__(self) -> str:
        parts = [] if self.is_normal else [f"{self.df:.3g} degrees of freedom"]
        if self.efficiency < 1:
            parts.append(f"{self.efficiency:.0%} of the information on variances")
        if self.has_cluster_variances:
            parts.append("a residual variance for each cluster")
        return " with ".join(["the likelihood is adjusted", *filter(None, [" and ".join(parts)])])


def tails_of(prior: object) -> Tails | None:
    """Return the part of a resolved prior that bears on an adjusted likelihood."""
    return getattr(prior, "tails", None)


@dataclass(frozen=True, eq=False)
class Adjustment:
    """The estimates of p coefficients, with their covariance by the model and as it is adjusted."""

    estimates: Array
    """b, of shape (p,)."""
    cov_factor: Array
    """F, of shape (p, p). The model's covariance is `F @ F.T`."""
    ratio: Array
    """M. The adjusted covariance is `F @ M @ F.T`."""
    sandwiches: Sequence[tuple[float, Sandwich]]
    """The estimates behind M, each with its weight."""
    model_df: float = np.inf
    """The degrees of freedom of the model's own variance, which a sandwich replaces."""
    of_variances: Array | None = None
    """The part of M that comes from normal errors whose variances differ between the rows."""

    def _unwhitened(self, power: float) -> Array:
        scaled = self.cov_factor @ matrix_power(self.ratio, power)
        return np.linalg.solve(self.cov_factor.T, scaled.T).T

    @cached_property
    def matrix(self) -> Array:
        """C, of shape (p, p)."""
        return self._unwhitened(-0.5)

    @cached_property
    def widening(self) -> Array:
        """The inverse of C, which takes a factor of the model's covariance to one of the adjusted."""
        return self._unwhitened(0.5)

    def stated(self, coefficients: Array, library: ModuleType = np) -> Array:
        """Return `b + C @ (beta - b)`, for coefficients of shape (..., p)."""
        b = self.estimates if library is np else library.constant(self.estimates, name=ESTIMATES)
        return b + library.dot(coefficients - b, self.matrix.T)

    def widened(self, stated: Array) -> Array:
        """Invert `stated`."""
        return self.estimates + (stated - self.estimates) @ self.widening.T

    def scaled(self, tails: Tails) -> "Adjustment":
        """Take in the scale of some tails, for a linear model."""
        return replace(self, ratio=self.ratio * tails.scale)

    def _excess(self, contrasts: Array) -> float:
        """Return one over the degrees of freedom of some contrasts, less that of the model's own."""
        own = 2 / (self.model_df * (len(contrasts) + 1))  # That of one variance for all.
        # A weight scales an estimate's SD. Without a floor the estimate may be too low, so it counts more.
        return sum(
            weight ** (2 if sandwich.is_floored else 1)
            * max(sandwich.inverse_df(contrasts) - own, 0)
            for weight, sandwich in self.sandwiches
        )

    def _df_and_scale(self, contrasts: Array) -> tuple[float, float]:
        """Return the multivariate t of q contrasts, whose covariance has n degrees of freedom.

        Hotelling's test leaves n - q + 1, and a larger scale, since some variances are too small by chance.
        A sandwich that is never below the model's errs by no more than the mean of what it adds.
        """
        if (inverse_df := self._excess(contrasts)) <= 1 / _MOST_DF:
            return _MOST_DF, 1.0
        whole = 1 / inverse_df
        left = max(whole - len(contrasts) + 1, min(whole, _LEAST_DF))
        if not self.sandwiches[0][1].is_floored:
            return left, whole / left
        axes = np.linalg.qr((contrasts @ self.cov_factor).T)[0]
        mean = float(np.trace(axes.T @ self.ratio @ axes)) / len(contrasts)
        return whole, min(whole / left, mean) ** max(weight for weight, _ in self.sandwiches)

    def _independent(self, contrasts: Array) -> Array:
        whitened = contrasts @ self.cov_factor
        whitened /= np.linalg.norm(whitened, axis=1, keepdims=True)
        triangle, order = qr(whitened.T, mode="r", pivoting=True)
        return contrasts[np.sort(order[: np.count_nonzero(abs(np.diagonal(triangle)) > 1e-7)])]

    def tails(self, tests: Sequence[Array] | None) -> Tails:
        """Return the widest tails that some tests need, each of which has q contrasts (q, p).

        None stands for a model that has no hypotheses yet.
        """
        size = len(self.estimates)
        if tests is None:
            singles = np.eye(size)[:: math.ceil(size / _SOME_COEFFICIENTS), None]
            return Tails(
                1 / max(float(np.median([self._excess(x) for x in singles])), 1 / _MOST_DF)
            )
        if not tests:
            return Tails()
        found = []
        for contrasts in map(self._independent, tests):
            for _, sandwich in self.sandwiches:
                sandwich.require_enough_clusters(contrasts)
            found.append(self._df_and_scale(contrasts))
        spanning = self._independent(np.vstack(tests))
        dfs, scales = zip(*found, strict=True)
        return Tails(min(dfs), max(scales), tuple(map(tuple, spanning.tolist())))

    def design_effects(self, contrasts: Array) -> Array:
        """Return how many rows are worth one independent row, for each of some contrasts (Kish, 1965).

        The default prior is scaled by the SD of one observation. Unequal variances change that, but
        dependence, weights and overdispersion change only how many observations there are in effect.
        """
        own = np.eye(len(self.ratio)) if self.of_variances is None else self.of_variances
        return (
            (self.error_ratios(contrasts) / replace(self, ratio=own).error_ratios(contrasts)) ** 2
        ).clip(1)

    def error_ratios(self, contrasts: Array) -> Array:
        """Return the adjusted standard error of each of some contrasts (q, p), over the model's."""
        whitened = contrasts @ self.cov_factor
        return np.sqrt(
            (np.vecdot(whitened @ self.ratio, whitened) + 1e-300)
            / (np.vecdot(whitened, whitened) + 1e-300)
        )


@dataclass(frozen=True, eq=False)
class CoefficientMap:
    """Where a likelihood without Student-t tails of its own is evaluated.

    Let t be the q tested contrasts of `beta - b`, whitened by the adjusted covariance. With `Q = t @ t`, a
    normal log likelihood is -Q / 2. Shortening t by a factor g with `g**2 * Q = (df + q) * log(1 + Q / df)`
    makes that the log density of a multivariate t.
    """

    adjustment: Adjustment
    tails: Tails

    @cached_property
    def _axes(self) -> tuple[Array, Array]:
        """The matrices (p, q) that take `beta - b` to t, and t to a change of the stated coefficients."""
        adjustment = self.adjustment
        factor = adjustment.widening @ adjustment.cov_factor
        contrasts = np.array(self.tails.contrasts) if self.tails.contrasts else np.eye(len(factor))
        axes = np.linalg.qr((contrasts @ factor).T)[0]
        return np.linalg.solve(factor.T, axes), adjustment.cov_factor @ axes

    def _shortening(self, t: Array, library: ModuleType = np) -> tuple[Array, Array]:
        """Return g, and Q over the squared scale and the degrees of freedom."""
        df, q = self.tails.df, self._axes[0].shape[1]
        # The addend keeps the ratio below defined at the estimates, and its derivative accurate.
        x = (t**2).sum(axis=-1, keepdims=True) / (df * self.tails.scale) + 1e-10
        return library.sqrt((df + q) / (df * self.tails.scale) * library.log1p(x) / x), x

    def stated(self, coefficients: Array, library: ModuleType = np) -> Array:
        """Return the stated model's coefficients, for adjusted ones of shape (..., p)."""
        stated = self.adjustment.stated(coefficients, library)
        if self.tails.is_normal:
            return stated
        to_t, from_t = self._axes
        t = library.dot(coefficients - self.adjustment.estimates, to_t)
        return stated + library.dot((self._shortening(t, library)[0] - 1) * t, from_t.T)

    def gradient(self, coefficients: Array, by_stated: Array) -> Array:
        """Turn gradients (n, p) by the `stated` coefficients into those by the adjusted ones."""
        linear = by_stated @ self.adjustment.matrix
        if self.tails.is_normal:
            return linear
        to_t, from_t = self._axes
        t, by_t = (coefficients - self.adjustment.estimates) @ to_t, by_stated @ from_t
        g, x = self._shortening(t)
        # This is twice the derivative of g by Q.
        bend = g * (1 / ((1 + x) * np.log1p(x)) - 1 / x) / (self.tails.df * self.tails.scale)
        return linear + ((g - 1) * by_t + bend * np.vecdot(by_t, t)[:, None] * t) @ to_t.T


def tested_contrasts(hypotheses: Sequence[Hypothesis], size: int) -> list[Array] | None:
    """Return what some hypotheses test of so many coefficients; None if they have no constraints.

    A hypothesis's equalities are one test, and each other constraint is one. A coefficient that stands in
    a nonlinear function is tested on its own.
    """
    if not any(each.parameters for each in hypotheses):
        return None
    unit, tests = np.eye(size), []
    for each in hypotheses:
        for rows in (each.ties, *([row] for row in each.constraints if row not in each.ties)):
            weights = (dict(row.terms) for row in rows)
            linear = np.array([[own.get(k, 0.0) for k in range(size)] for own in weights])
            if linear.any():
                tests.append(linear[linear.any(axis=1)])
        nested = {k for row in each.nonlinear for part in row.nested for k in part.parameters}
        tests += [unit[[k]] for k in sorted(nested) if k < size]
    return tests


def tails_for(adjustment: Adjustment | None, hypotheses: Sequence[Hypothesis]) -> Tails | None:
    """Return the tails that some hypotheses need, if the likelihood is adjusted."""
    if adjustment is None:
        return None
    return adjustment.tails(tested_contrasts(hypotheses, len(adjustment.estimates)))


class Assessment(NamedTuple):
    """The checks of a model, and the adjustment that they call for, if any."""

    checks: tuple[AssumptionCheck, ...] = ()
    adjustment: Adjustment | None = None
    on_contrasts: Callable[[Array], Iterable[AssumptionCheck]] | None = None
    """Makes the checks that depend on the contrasts (q, p) that are tested."""

    @property
    def ignored(self) -> "Assessment":
        """The same findings, for the model as it was stated."""
        checks = tuple(replace(each, weight=0.0, action="") for each in self.checks)
        return self._replace(checks=checks, adjustment=None)

    def bearing_on(
        self, hypotheses: Sequence[Hypothesis], size: int
    ) -> tuple[AssumptionCheck, ...]:
        """Return the checks for some hypotheses on a model with so many coefficients."""
        tests = tested_contrasts(hypotheses, size) if self.on_contrasts else None
        return (
            *self.checks,
            *(self.on_contrasts(np.vstack(tests)) if self.on_contrasts and tests else ()),
        )
