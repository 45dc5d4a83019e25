"""Estimates with their covariance, from any software."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bih_pymc.data import columns
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array, Parameters, Role, Variable
from bih_pymc.hypotheses.names import canonical
from bih_pymc.priors.approximate import NormalApproximation

# Published matrices are rounded, so their two halves may differ by this much in correlation.
_ASYMMETRY = 1e-3


@dataclass(frozen=True)
class EstimateSummary:
    """Estimates, a triangular root of their covariance, and one size or a size for each."""

    names: tuple[str, ...]
    estimates: Array
    root: Array
    sizes: Array
    notes: tuple[str, ...] = ()

    @property
    def sample(self) -> str:
        """The sample size, as a report gives it."""
        return f"N = {self.sizes.sum():,.10g}"

    @cached_property
    def parameters(self) -> Parameters:
        """One scalar for each estimate."""
        return Parameters([Variable(name, role=Role.COEFFICIENT) for name in self.names])

    def approximation(self) -> NormalApproximation:
        """Return the estimates as a normal posterior. Each group gives its share of one observation."""
        unit = self.root * np.sqrt(len(self.sizes) * self.sizes)[:, None]
        return NormalApproximation(self.names, self.estimates, self.root, unit)


def read_estimates(
    estimates: Mapping[str, float] | pd.Series, cov: ArrayLike, n: ArrayLike | Mapping[str, float]
) -> EstimateSummary:
    """Check estimates, and align the covariance and the sizes with them by name."""
    if not isinstance(estimates, Mapping | pd.Series) or not len(estimates):
        raise DataError("estimates must be a dict or a Series from names to numbers.")
    series = pd.Series(estimates, name="estimates")
    names = _names(series.index)
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise DataError(f"More than one estimate is named {listing(twice)}.")
    values = columns.read_numbers(series)
    if np.isnan(values).any():
        raise DataError(f"The estimate of {names[np.isnan(values).argmax()]!r} is missing.")
    matrix, sizes = _covariance(cov, names), _sizes(n, names)
    if len(sizes) > 1 and np.count_nonzero(_correlation(matrix).round(9)) > len(names):
        raise DataError(
            "One n for each estimate means independent groups, but cov is not diagonal. For "
            "estimates from one sample, give its size as one number."
        )
    return EstimateSummary(tuple(names), values, _root(matrix, names), sizes)


def _names(index: pd.Index) -> list[str]:
    return [canonical(str(name)).strip() for name in index]


def _places(index: pd.Index, names: list[str], what: str) -> list[int]:
    labels = _names(index)
    if isinstance(index, pd.RangeIndex) and not set(names) <= set(labels):
        return list(range(len(labels)))
    if lacking := [name for name in names if labels.count(name) != 1]:
        raise DataError(
            f"{what} needs one entry for {listing(lacking)}, but has {listing(labels)}."
        )
    return [labels.index(name) for name in names]


def _numbers(values: ArrayLike, what: str) -> Array:
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"{what} must hold numbers only: {error}") from None


def _covariance(cov: ArrayLike, names: list[str]) -> Array:
    if isinstance(cov, pd.DataFrame):
        # A table read without its row labels has its rows in the order of its columns.
        rows = cov.columns if isinstance(cov.index, pd.RangeIndex) else cov.index
        if cov.shape[0] == cov.shape[1]:
            cov = cov.iloc[_places(rows, names, "cov"), _places(cov.columns, names, "cov")]
    matrix = np.atleast_2d(_numbers(cov, "cov"))
    if matrix.shape != (len(names), len(names)):
        raise DataError(
            f"cov must be a {len(names)} x {len(names)} matrix, but its shape is {np.shape(cov)}. "
            "For independent estimates with standard errors se, pass np.diag(se**2)."
        )
    if not np.isfinite(matrix).all():
        raise DataError("cov has a missing or infinite entry. Fill in both of its halves.")
    for name, variance in zip(names, np.diagonal(matrix), strict=True):
        if variance <= 0:
            raise DataError(f"cov is not positive definite: {name!r} has variance {variance:g}.")
    if (is_uneven := np.abs(_correlation(matrix) - _correlation(matrix).T) > _ASYMMETRY).any():
        i, j = np.argwhere(is_uneven)[0]
        raise DataError(f"cov is not symmetric: its halves differ for {names[i]!r}, {names[j]!r}.")
    return (matrix + matrix.T) / 2


def _correlation(matrix: Array) -> Array:
    sd = np.sqrt(np.diagonal(matrix))
    return np.asarray(matrix / sd / sd[:, None])


def _root(matrix: Array, names: list[str]) -> Array:
    values, vectors = np.linalg.eigh(_correlation(matrix))
    if values[0] < 1e-12:
        involved = [names[k] for k in np.flatnonzero(np.abs(vectors[:, 0]) > 1e-3)]
        raise DataError(
            f"cov is not positive definite: a combination of {listing(involved)} has no positive "
            "variance. Check these entries, or leave out an estimate that the others determine."
        )
    return np.asarray(np.linalg.cholesky(matrix), dtype=float)


def _sizes(n: ArrayLike | Mapping[str, float], names: list[str]) -> Array:
    if isinstance(n, Mapping | pd.Series):
        series = pd.Series(n)
        n = series.iloc[_places(series.index, names, "n")]
    sizes = _numbers(n, "n").ravel()
    if len(sizes) not in (1, len(names)):
        raise DataError(f"n must be one number or {len(names)} numbers, but has {len(sizes)}.")
    if len(bad := sizes[~((sizes > 0) & np.isfinite(sizes))]):
        raise DataError(f"n must be positive and finite, but it is {bad[0]:g}.")
    return sizes
