"""Each cluster's own regression, and the check that all clusters have one residual variance.

Some people answer far more erratically than others. A mean over the clusters survives that, but a
hypothesis on how they differ does not: one variance for all takes the noise of an erratic person for
an effect of their own. So:

1. Each cluster's rows are fitted on their own, which leaves a variance for each.
2. Those are moderated, by an inverse chi-square prior that is fitted to all of them (Smyth, 2004).
3. As far as Bartlett's test says that they differ, they become known multiples of the model's `sigma2`.
4. A cluster whose residuals are small by chance gets a large weight, so the weighted squares understate
   `sigma2`. Stein's (1981) identity for a chi-square gives that bias, and the likelihood gets it back.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import digamma, polygamma

from bih_pymc.assumptions.checks import AssumptionCheck, among, weight_of
from bih_pymc.assumptions.mixed import MixedRegression
from bih_pymc.assumptions.variances import equal_variances_p_value
from bih_pymc.data.columns import Factor
from bih_pymc.hypotheses import Array

MODERATED_VARIANCES = (
    "Smyth (2004). Linear models and empirical Bayes methods for assessing differential expression in "
    "microarray experiments. Statistical Applications in Genetics and Molecular Biology, 3, Article 3."
)
_ROUNDING = 1e-9
"""The share of an average cluster's information, or of its variance, that stands for none."""
_LEAST_DF, _MOST_DF = 0.5, 1e6
"""Fewer degrees of freedom tell nothing of a variance, and more are as good as infinitely many."""
_UNIFORM = (np.arange(32)[:, None] + 0.5) / 32
"""Midpoints for a mean over a uniform variable. They give a smooth, bounded weight to about a per cent."""


@dataclass(frozen=True, eq=False)
class ClusterFits:
    """A regression of each of c clusters' residuals on its q `columns`, of shape (rows, q)."""

    fit: MixedRegression
    clusters: Factor
    columns: Array

    def _sums(self, values: Array) -> Array:
        return np.bincount(self.clusters.codes, values, len(self.clusters))

    @cached_property
    def _information(self) -> Array:
        weighted = self.columns.T * self.fit.precisions
        return np.array([[self._sums(a * b) for a in weighted] for b in self.columns.T]).T

    @cached_property
    def covariances(self) -> Array:
        """Those of the coefficients by the model (c, q, q). They are huge where the rows tell nothing."""
        ridge = _ROUNDING * np.diag(np.diagonal(self._information.mean(axis=0)))
        return np.linalg.inv(self._information + ridge)

    @cached_property
    def _scores(self) -> Array:
        scores = self.fit.rows.counts * self.fit.rows.scores
        return np.column_stack([self._sums(scores * z) for z in self.columns.T])

    @cached_property
    def coefficients(self) -> Array:
        """What takes each cluster's effects from their shrunken values to its own estimates (c, q)."""
        return np.matvec(self.covariances, self._scores)

    @cached_property
    def residual_variances(self) -> "Variances":
        """Each cluster's own, over the model's."""
        rows = self.fit.rows
        residuals = rows.pearson.residuals if rows.pearson else rows.residuals
        squares = self._sums(rows.counts * residuals**2) - np.vecdot(
            self._scores, self.coefficients
        )
        ranks = np.einsum("cij,cji->c", self.covariances, self._information).round()
        # The effects of other groupings take degrees of freedom too.
        dfs = np.minimum(
            self._sums(rows.counts) - ranks, self._sums(rows.counts * (1 - self.fit.leverages))
        )
        dfs[dfs < _LEAST_DF] = 0
        return Variances(squares.clip(0) / dfs.clip(_LEAST_DF), dfs)


class Variances(NamedTuple):
    """Some estimates of variances, with their degrees of freedom."""

    values: Array
    dfs: Array

    @property
    def _informative(self) -> "Variances":
        """Those of the clusters with any spread. Ratings are often all the same within a person."""
        is_used = (self.dfs > 0) & (self.values > math.sqrt(_ROUNDING) * self.values.mean())
        return Variances(self.values[is_used], self.dfs[is_used])

    @property
    def p_value(self) -> float | None:
        """That of the test that all are equal; None if fewer than two are known."""
        values, dfs = self._informative
        return equal_variances_p_value(values, dfs) if len(dfs) > 1 else None

    @property
    def prior(self) -> tuple[float, float]:
        """The degrees of freedom and the scale of the inverse chi-square that matches the logs' moments."""
        values, dfs = self._informative
        if len(dfs) < 2:
            return _MOST_DF, 1.0
        logs = np.log(values) - digamma(dfs / 2) + np.log(dfs / 2)
        least, most = polygamma(1, np.array([_MOST_DF, _LEAST_DF]) / 2)
        excess = np.clip(logs.var(ddof=1) - polygamma(1, dfs / 2).mean(), least, most)
        df = scipy.optimize.brentq(
            lambda x: polygamma(1, x / 2) - excess, _LEAST_DF / 2, 2 * _MOST_DF
        )
        return df, float(np.exp(logs.mean() + digamma(df / 2) - math.log(df / 2)))

    def moderated(self, shares: Array | float = 1.0) -> Array:
        """Return the posterior mean of each variance, as if its estimate were only some share of itself.

        Under three degrees of freedom that mean is huge or infinite, so thrice the scale stands in.
        """
        df, scale = self.prior
        totals = df + self.dfs
        return (df * scale + self.dfs * self.values * shares) / np.maximum(totals - 2, totals / 3)

    def weighted_squares(self, power: float) -> tuple[float, float]:
        """Return the sum of squares under the weights `moderated ** -power`, and the same without its bias.

        For any weight w, `variance * w(estimate)` has the mean of `estimate * w(estimate * U ** (2 / df))`.
        """
        squares, shares = self.dfs * self.values, _UNIFORM ** (2 / self.dfs.clip(_LEAST_DF))
        return float(squares @ self.moderated() ** -power), float(
            squares @ (self.moderated(shares) ** -power).mean(axis=0)
        )


class ClusterVariances(NamedTuple):
    """The checks of a normal model's groupings, and the variances that they call for."""

    checks: tuple[AssumptionCheck, ...]
    multiples: dict[str, Array]
    """Each cluster's multiple of the variance, by the name of each grouping whose check has a weight."""
    lacking_squares: float
    """What the residual sum of squares lacks under their inverses as weights, over the fitted variance."""


def cluster_variances(
    fit: MixedRegression, columns: Sequence[Array], robust: bool | None
) -> ClusterVariances:
    """Check each grouping, whose effects have some `columns`, on the residuals that the larger ones leave.

    A person's and an item's multiple of the variance are multiplied.
    """
    checks, multiples, ratios = [], {}, np.ones(len(fit.rows.scores))
    squares, inflation = 0.0, 1.0
    pairs = zip((each.clusters for each in fit.effects), columns, strict=True)
    for clusters, own in sorted(pairs, key=lambda pair: (len(pair[0]), pair[0].name)):
        left = replace(fit, rows=replace(fit.rows, scores=fit.rows.scores / np.sqrt(ratios)))
        variances = ClusterFits(left, clusters, own).residual_variances
        if (p_value := variances.p_value) is None:
            continue
        check = AssumptionCheck(
            f"one residual variance for each {clusters.name}",
            among(p_value, len(columns)),
            f"the residual variance differs between the clusters of {clusters.name}",
        )
        if weight := weight_of(check.p_value, robust):
            multiples[clusters.name] = variances.moderated() ** weight
            ratios *= multiples[clusters.name][clusters.codes]
            action = f"each {clusters.name} has its own multiple of sigma2"
            check = replace(check, weight=weight, action=action, references=(MODERATED_VARIANCES,))
        checks.append(check)
        squares, unbiased = variances.weighted_squares(weight)
        inflation *= unbiased / squares
    return ClusterVariances(tuple(checks), multiples, (inflation - 1) * squares)
