"""Estimates of a regression of several scores, with one covariance or with one for each group.

1. Each score is fitted alone by least squares, which also finds what is wrong with the data.
2. The EM algorithm gives the covariance of the residuals, with the scores that each person has.
3. Generalised least squares under that covariance gives the coefficients and their errors.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bih_pymc.data.coding import Design
from bih_pymc.data.columns import Mask
from bih_pymc.data.groups import GroupDesign
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.group_variances import log_factor_against_equality
from bih_pymc.models.linear.vectors.patterns import Patterns
from bih_pymc.models.regression.least_squares import collinear, least_squares

type Members = Sequence[NDArray[np.intp]]
"""The people of each group."""

_ROUNDING = 1e-13
"""Residuals that are this small beside the scores are a few hundred rounding errors, and no spread."""
_SINGULAR = 1e-10
"""A group has no spread below this: as a ratio of SDs, or as an eigenvalue of its standardised scatter."""


class MultivariateFit(NamedTuple):
    """Scores, their predictors, and the estimates."""

    values: Array
    """Shape (n, m), with NaN where a score is missing."""
    predictors: Array
    """Shape (n, k)."""
    coefficients: Array
    """Shape (k, m)."""
    errors: Array
    """A factor of the covariance of the flattened coefficients, shape (k m, k m)."""
    covs: Array
    """The covariance of the residuals, shape (1, m, m), or that of each group."""

    @property
    def residuals(self) -> Array:
        return self.values - self.predictors @ self.coefficients

    @property
    def is_empty(self) -> Mask:
        """The coefficients that no score informs, shape (k, m)."""
        return (self.predictors != 0).T @ np.isfinite(self.values) == 0

    def of_people(self, rows: NDArray[np.intp], cov: Array) -> Self:
        """Return the same estimates with the rows of only some people, who have one covariance."""
        return self._replace(
            values=self.values[rows], predictors=self.predictors[rows], covs=cov[None]
        )


def pooled_fit(values: Array, names: Sequence[str], design: Design) -> MultivariateFit:
    """Fit some named scores with one covariance, or say why the data do not allow that."""
    predictors, seen = design.matrix, ~np.isnan(values)
    groups = len(design.blocks[0].labels) if isinstance(design, GroupDesign) else 0
    slopes = [label for block in design.blocks for label in block.labels][groups:]
    rank = int(predictors[:, :groups].any(axis=0).sum()) + len(slopes)
    if len(values) < (needed := rank + len(names)):
        raise DataError(
            f"There are too few people for the covariance of {len(names)} measures: "
            f"{len(values)}, where at least {needed} are needed."
        )
    alone = (_fit_alone(*each, predictors, slopes) for each in zip(values.T, names, strict=True))
    start = np.column_stack(list(alone))
    residuals, is_complete = values - predictors @ start, seen.all(axis=1)
    sizes = np.nanmax(np.abs(values), axis=0) * len(values) ** 0.5
    if (is_constant := np.sqrt(np.nansum(residuals**2, axis=0)) <= _ROUNDING * sizes).any():
        name = names[int(is_constant.argmax())]
        raise DataError(f"The measure {name!r} is constant within each group.")
    if has_enough := is_complete.sum() >= needed:
        _require_full_rank(residuals[is_complete], predictors[is_complete], names)
    is_empty: Mask = (predictors != 0).T @ seen == 0
    # Sums of products would lose the digits of predictors that are nearly collinear.
    whitener = np.eye(len(start)) if groups else np.linalg.inv(np.linalg.qr(predictors, mode="r"))
    patterns = Patterns.of(predictors @ whitener, residuals)
    variances = np.nanmean(residuals**2, axis=0)
    change, cov = patterns.fitted(np.diag(variances), is_empty, 0 if has_enough else 1)
    cov *= len(values) / (len(values) - rank)
    information = patterns.sums(np.linalg.inv(cov)[None]).information[0]
    information += np.diag((is_empty / np.diagonal(cov)).ravel())
    errors = np.kron(whitener, np.eye(len(cov))) @ np.linalg.inv(np.linalg.cholesky(information)).T
    return MultivariateFit(values, predictors, start + whitener @ change, errors, cov[None])


def _fit_alone(values: Array, name: str, predictors: Array, covariates: list[str]) -> Array:
    """Return the least-squares estimates of one measure. A group without a score gets the others' mean."""
    seen = ~np.isnan(values)
    is_group = np.arange(predictors.shape[1]) < predictors.shape[1] - len(covariates)
    is_used = predictors[seen].any(axis=0) | ~is_group
    if seen.sum() <= is_used.sum():
        raise DataError(
            f"Too many scores are missing in {name!r}: it has {seen.sum()}, where at least "
            f"{is_used.sum() + 1} are needed. Leave that measure out."
        )
    level, estimates = values[seen].mean() if is_group.any() else 0.0, np.zeros(len(is_used))
    columns = np.column_stack([predictors[seen][:, is_used], values[seen] - level])
    labels = ["the groups"] * (is_used.sum() - len(covariates)) + covariates
    estimates[is_used] = least_squares(np.linalg.qr(columns, mode="r"), labels)[1]
    return estimates + level * is_group


def _require_full_rank(residuals: Array, predictors: Array, names: Sequence[str]) -> None:
    """Refuse scores of which one follows from the others and the predictors, in the complete rows."""
    rest = residuals - predictors @ np.linalg.lstsq(predictors, residuals)[0]
    rest /= np.linalg.norm(rest, axis=0).clip(1e-300)
    if involved := collinear(rest.T @ rest, names):
        raise DataError(f"The measures {listing(involved)} are collinear. Leave one out.")


def fit_by_group(pooled: MultivariateFit, members: Members) -> MultivariateFit:
    """Estimate each group's covariance, and the coefficients again under those.

    One more person, with the group's variances and the pooled correlations, keeps each definite.
    """
    residuals, is_empty, variances = pooled.residuals, pooled.is_empty, np.diagonal(pooled.covs[0])
    ratios = np.sqrt(_group_variances(pooled, members)[0] / variances)
    covs = pooled.covs * ratios[:, None] * ratios[..., None]
    information, score = np.diag((is_empty / variances).ravel()), np.zeros(is_empty.size)
    for k, rows in enumerate(members):
        if len(rows) > 1:
            alone = Patterns.of(np.ones((len(rows), 1)), residuals[rows])
            covs[k] = alone.fitted(covs[k], is_empty[k, None], 1)[1] * (len(rows) + 1) / len(rows)
        if len(rows):
            patterns = Patterns.of(pooled.predictors[rows], residuals[rows])
            sums = patterns.sums(np.linalg.inv(covs[[k]]))
            information, score = information + sums.information[0], score + sums.score[0]
    errors = np.linalg.inv(np.linalg.cholesky(information)).T
    change = (errors @ (errors.T @ score)).reshape(is_empty.shape)
    return pooled._replace(coefficients=pooled.coefficients + change, errors=errors, covs=covs)


def log_factor_against_pooling(pooled: MultivariateFit, members: Members) -> float:
    """Return the largest log Bayes factor against one covariance: for any score, or for all together."""
    variances, dfs = _group_variances(pooled, members)
    factors = [
        log_factor_against_equality((each * df)[df > 0, None, None], df[df > 0])
        for each, df in zip(variances.T, dfs.T, strict=True)
    ]
    residuals = pooled.residuals / np.sqrt(np.diagonal(pooled.covs[0]))
    complete = (residuals[rows][np.isfinite(residuals[rows]).all(axis=1)] for rows in members)
    centred = [rows - rows.mean(axis=0) for rows in complete if len(rows) > residuals.shape[1] + 1]
    if usable := [rows for rows in centred if np.linalg.eigvalsh(rows.T @ rows)[0] > _SINGULAR]:
        scatters, sizes = np.array([x.T @ x for x in usable]), np.array([len(x) for x in usable])
        factors.append(log_factor_against_equality(scatters, sizes - 1.0))
    return max(factors)


def _group_variances(pooled: MultivariateFit, members: Members) -> tuple[Array, Array]:
    """Return the variance of each score in each group, and its degrees of freedom, shape (groups, m).

    A group with one score gets the pooled variance, and one without spread the least of the others.
    """
    residuals, common = pooled.residuals, np.diagonal(pooled.covs[0])
    dfs = np.array([np.isfinite(residuals[rows]).sum(axis=0) - 1.0 for rows in members]).clip(0)
    squares = np.array([np.nansum(residuals[rows] ** 2, axis=0) for rows in members])
    variances = squares / dfs.clip(1)
    varies = (dfs > 0) & (variances > _SINGULAR**2 * variances.max(axis=0))
    least = np.where(varies, variances, np.inf).min(axis=0).clip(None, common)
    return np.where(varies, variances, np.where(dfs > 0, least, common)), dfs
