"""A covariance for each group: whether the data ask for it, its estimate, and its posterior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array, Values
from bih_pymc.models.linear.group_variances import log_factor_against_equality
from bih_pymc.models.linear.vectors.patterns import Patterns
from bih_pymc.models.linear.vectors.summary import VectorFit
from bih_pymc.probability.normal.hierarchy import Hierarchy
from bih_pymc.probability.resampling import Weighted


def _variances(fit: VectorFit, cells: NDArray[np.intp], count: int) -> tuple[Array, Array]:
    """Return the variance of each score in each group, and its degrees of freedom.

    A group with one score gets the pooled variance, and one without spread the least of the others.
    """
    residuals, members = fit.values - fit.predictors @ fit.means, np.eye(count)[cells].T
    dfs = (members @ np.isfinite(residuals) - 1).clip(0)
    variances = members @ np.nan_to_num(residuals) ** 2 / dfs.clip(1)
    varies = (dfs > 0) & (variances > 1e-20 * variances.max(axis=0))
    least = np.where(varies, variances, np.inf).min(axis=0).clip(None, np.diagonal(fit.pooled))
    return np.where(varies, variances, np.where(dfs > 0, least, np.diagonal(fit.pooled))), dfs


def log_factor_against_one(fit: VectorFit, cells: NDArray[np.intp], count: int) -> float:
    """Return the largest log Bayes factor against one covariance: for any score, or for all together."""
    variances, dfs = _variances(fit, cells, count)
    factors = [
        log_factor_against_equality((each * df)[df > 0, None, None], df[df > 0])
        for each, df in zip(variances.T, dfs.T, strict=True)
    ]
    residuals = (fit.values - fit.predictors @ fit.means) / np.sqrt(np.diagonal(fit.pooled))
    wholes = (residuals[(cells == k) & np.isfinite(residuals).all(axis=1)] for k in range(count))
    groups = [rows - rows.mean(axis=0) for rows in wholes if len(rows) > len(fit.pooled) + 1]
    if usable := [rows for rows in groups if np.linalg.eigvalsh(rows.T @ rows)[0] > 1e-10]:
        scatters = np.array([rows.T @ rows for rows in usable])
        factors.append(
            log_factor_against_equality(scatters, np.array([len(x) - 1.0 for x in usable]))
        )
    return max(factors)


def by_group(fit: VectorFit, cells: NDArray[np.intp], count: int) -> VectorFit:
    """Estimate each group's covariance, and the means again under those.

    One more person, with the group's variances and the pooled correlations, keeps each definite.
    """
    residuals, size = fit.values - fit.predictors @ fit.means, len(fit.pooled)
    ratios = np.sqrt(_variances(fit, cells, count)[0] / np.diagonal(fit.pooled))
    covs = fit.pooled * ratios[:, None] * ratios[..., None]
    is_empty = ((fit.predictors != 0).T @ np.isfinite(residuals) == 0).reshape(fit.means.shape)
    information, score = (
        np.diag((is_empty / np.diagonal(fit.pooled)).ravel()),
        np.zeros(fit.means.size),
    )
    for k in np.unique(cells).tolist():
        rows = residuals[cells == k]
        alone = Patterns.of(np.ones((len(rows), 1)), rows)
        if len(rows) > 1:
            covs[k] = alone.fitted(covs[k], is_empty[k, None], 1)[1] * (len(rows) + 1) / len(rows)
        sums = Patterns.of(fit.predictors[cells == k], rows).sums(np.linalg.inv(covs[k, None]))
        information, score = information + sums.information[0], score + sums.score[0]
    errors = np.linalg.inv(np.linalg.cholesky(information)).T
    means = fit.means + (errors @ (errors.T @ score)).reshape(-1, size)
    return VectorFit(fit.values, fit.predictors, means, errors, fit.pooled, covs)


@dataclass(frozen=True)
class Groups(Hierarchy):
    """The same coefficients in several sets of rows, each with its variances. A point joins theirs."""

    given: Sequence[Hierarchy]

    @cached_property
    def _parts(self) -> list[Hierarchy]:
        return [replace(part, prior=self.prior) for part in self.given]

    def _split(self, points: Array) -> list[tuple[Hierarchy, Array]]:
        ends = np.cumsum([len(part.central) for part in self._parts])[:-1]
        return list(zip(self._parts, np.hsplit(points, ends), strict=True))

    @property
    def central(self) -> Array:
        """The central point of each."""
        return np.concatenate([part.central for part in self._parts])

    @property
    def blocks(self) -> NDArray[np.intp]:
        """The blocks of each part, all apart."""
        return np.concatenate([x.blocks * len(self.given) + k for k, x in enumerate(self._parts)])

    def quadratic(self, points: Array) -> tuple[Array, Array]:
        """Add up the parts' Q and c."""
        joint, constant = np.zeros(()), np.zeros(())
        for part, some in self._split(points):
            more, rest = part.quadratic(some)
            joint, constant = joint + more, constant + rest
        return joint, constant

    def variances(self, points: Array) -> Values:
        """Return the variances of one part after another."""
        columns = (x for part, some in self._split(points) for x in part.variances(some).values())
        return dict(enumerate(columns, len(self.prior.origin)))

    @property
    def _alone(self) -> list[Hierarchy]:
        """Each part as if its rows were all. A flat prior would not hold the others' coefficients."""
        return [replace(part, prior=replace(self.prior, flat=False)) for part in self.given]

    def rough_draws(self, rng: np.random.Generator) -> Array:
        """Draw each part's points alone."""
        drawn = [part.rough_draws(rng) for part in self._alone]
        return np.hstack([each[: min(map(len, drawn))] for each in drawn])

    def chained(self, rng: np.random.Generator, size: int) -> Weighted | None:
        """Run each part's chain alone, and weigh in what the parts share."""
        pairs = [(part, drawn.points) for part in self._alone if (drawn := part.chained(rng, size))]
        if len(pairs) < len(self.given):
            return None
        points = np.hstack([some for _, some in pairs])
        return Weighted(points, self.log_density(points) - sum(x.log_density(y) for x, y in pairs))

    @property
    def collapsed(self) -> "Groups | None":
        """The posterior with each part's covariance integrated out, if all parts allow that."""
        parts = [collapsed for part in self._parts if (collapsed := part.collapsed)]
        return None if self.scaling or len(parts) < len(self.given) else Groups(self.prior, parts)
