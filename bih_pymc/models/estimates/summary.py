"""Estimates with their covariance, from any software."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bih_pymc.data import columns
from bih_pymc.errors import DataError, listed, listing
from bih_pymc.hypotheses import Array, Parameters, Role, Variable
from bih_pymc.hypotheses.names import canonical
from bih_pymc.models.estimates.design import CoefficientSubset, Design, Groups, OneSample
from bih_pymc.models.regression.least_squares import collinear
from bih_pymc.priors.approximate import NormalApproximation

type Covariances = ArrayLike | Sequence[ArrayLike]
type Sizes = ArrayLike | Mapping[str, float]

_ASYMMETRY = 1e-3
"""By how much the two halves of a matrix may differ, as correlations, since published ones are rounded."""


@dataclass(frozen=True, eq=False)
class EstimateSummary:
    """The p estimates of a study, with covariances of shape (p, p)."""

    names: tuple[str, ...]
    estimates: Array
    cov: Array
    unit_cov: Array
    """The covariance of bain's prior for one constraint: that of a single case, shared among any groups."""
    df: Array
    """The degrees of freedom of each estimate's standard error, which may be infinite."""
    design: Design
    cases: float
    sample: str
    """The sample size, as a report gives it."""
    notes: tuple[str, ...] = ()

    @cached_property
    def parameters(self) -> Parameters:
        """One scalar for each estimate."""
        return Parameters([Variable(name, role=Role.COEFFICIENT) for name in self.names])

    @cached_property
    def _normal(self) -> NormalApproximation:
        cov_factor = _checked_cov_factor(self.cov, self.names, "cov")
        unit_cov_factor = np.linalg.cholesky(self.unit_cov)
        return NormalApproximation(self.names, self.estimates, cov_factor, unit_cov_factor)

    def approximation(self) -> NormalApproximation:
        """Return the estimates as a normal posterior."""
        return self._normal

    def subset(self, places: Sequence[int]) -> Self:
        """Return some of the estimates."""
        kept, block = np.array(places), np.ix_(places, places)
        return replace(
            self,
            names=tuple(self.names[k] for k in places),
            estimates=self.estimates[kept],
            cov=self.cov[block],
            unit_cov=self.unit_cov[block],
            df=self.df[kept],
            design=CoefficientSubset(self.design, kept, self.cov),
        )


def read_estimates(
    estimates: Mapping[str, float] | pd.Series, cov: Covariances, n: Sizes, shared: int, df: float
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
    if not isinstance(shared, Integral) or not 0 <= shared <= len(names):
        raise DataError(f"shared must be a whole number from 0 to {len(names)}, not {shared!r}.")
    if not (isinstance(df, Real) and df >= 1):
        raise DataError(f"df must be one number of at least 1, not {df!r}.")
    dfs = np.full(len(names), float(df))
    if _is_list_of_matrices(cov):
        return _of_groups(names, values, list(cov), n, shared, dfs)
    if shared:
        raise DataError("With shared=, cov must be a list with a matrix for each group.")
    matrix, sizes = _covariance(cov, names, "cov"), _sizes(n, names)
    if len(sizes) > 1 and np.count_nonzero(_correlation(matrix).round(9)) > len(names):
        raise DataError(
            "One n for each estimate means independent groups, but cov is not diagonal. For "
            "estimates from one sample, give its size as one number."
        )
    _checked_cov_factor(matrix, names, "cov")
    # Each group gives its share of one observation.
    unit_cov = matrix * len(sizes) * sizes
    design: Design = OneSample(sizes[0])
    if len(sizes) > 1:
        design = Groups(np.eye(len(sizes), dtype=bool), unit_cov / len(sizes))
    sample = _sample(sizes)
    return EstimateSummary(tuple(names), values, matrix, unit_cov, dfs, design, sizes.sum(), sample)


def _is_list_of_matrices(cov: object) -> bool:
    first = next(iter(cov), None) if isinstance(cov, list | tuple) else None
    return np.ndim(np.array(first, dtype=object)) == 2 or getattr(cov, "ndim", 0) == 3


def _of_groups(
    names: list[str], values: Array, covs: list[ArrayLike], n: Sizes, shared: int, dfs: Array
) -> EstimateSummary:
    """Add up the groups' precisions, as Hoijtink, Gu & Mulder (2019) do."""
    sizes = _positive(list(n.values()) if isinstance(n, Mapping) else n)
    if len(sizes) != len(covs):
        raise DataError(f"n needs a size for each of the {len(covs)} groups, but has {len(sizes)}.")
    counts = [len(np.atleast_2d(np.array(cov, dtype=object))) - shared for cov in covs]
    if min(counts) < 0 or sum(counts) + shared != len(names):
        raise DataError(
            f"The matrices have {listed(str(count + shared) for count in counts)} rows, which with "
            f"shared={shared} do not make {len(names)} estimates. Each is of its group's own "
            "parameters and then of the shared ones."
        )
    # The first precision is that of all the data, and the second that of each group's share of one case.
    precisions, ends = np.zeros((2, len(names), len(names))), np.cumsum([0, *counts]).tolist()
    members = np.zeros((len(covs), len(names)), dtype=bool)
    for k, (cov, size) in enumerate(zip(covs, sizes, strict=True)):
        places, what = [*range(*ends[k : k + 2]), *range(ends[-1], len(names))], f"cov[{k}]"
        labels, members[k, places] = [names[place] for place in places], True
        if isinstance(cov, pd.DataFrame) and set(_names(cov.columns)) != set(labels):
            if set(_names(cov.columns)) <= set(names):
                raise DataError(
                    f"{what} is of {listing(cov.columns)}, where the order of the estimates gives "
                    f"{listing(labels)}. List them group by group, and the shared ones last."
                )
            cov = cov.to_numpy()  # Each group's own fit may well use the same names.
        inverse = np.linalg.inv(_checked_cov_factor(_covariance(cov, labels, what), labels, what))
        weights = np.reshape([1, 1 / (len(covs) * size)], (2, 1, 1))
        precisions[:, *np.ix_(places, places)] += weights * (inverse.T @ inverse)
    factors = np.linalg.inv(np.linalg.cholesky(precisions))
    total, unit = factors.mT @ factors
    design, sample = Groups(members, unit / len(covs)), f"{_sample(sizes)} in {len(covs)} groups"
    return EstimateSummary(tuple(names), values, total, unit, dfs, design, sizes.sum(), sample)


def _sample(sizes: Array) -> str:
    return f"N = {sizes.sum():,.10g}"


def _names(index: pd.Index) -> list[str]:
    return [canonical(str(name)).strip() for name in index]


def _places(index: pd.Index, names: list[str], what: str) -> list[int]:
    """Return where each name stands in an index. One without labels is taken in its own order."""
    labels = _names(index)
    if isinstance(index, pd.RangeIndex) and not set(names) <= set(labels):
        return list(range(len(labels)))
    if lacking := [name for name in names if labels.count(name) != 1]:
        raise DataError(
            f"{what} needs one entry for {listing(lacking)}, but has {listing(labels)}."
        )
    return [labels.index(name) for name in names]


def _numbers(values: object, what: str) -> Array:
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"{what} must hold numbers only: {error}") from None


def _covariance(cov: Covariances, names: list[str], what: str) -> Array:
    """Return a symmetric matrix in the order of the names. `what` names the argument in errors."""
    if isinstance(cov, pd.DataFrame):
        # A table read without its row labels has its rows in the order of its columns.
        rows = cov.columns if isinstance(cov.index, pd.RangeIndex) else cov.index
        if cov.shape[0] == cov.shape[1]:
            cov = cov.iloc[_places(rows, names, what), _places(cov.columns, names, what)]
    matrix = np.atleast_2d(_numbers(cov, what))
    if matrix.shape != (len(names), len(names)):
        raise DataError(
            f"{what} must be a {len(names)} x {len(names)} matrix, but its shape is {matrix.shape}. "
            "For independent estimates with standard errors se, pass np.diag(se**2)."
        )
    if not np.isfinite(matrix).all():
        raise DataError(f"{what} has a missing or infinite entry. Fill in both of its halves.")
    for name, variance in zip(names, np.diagonal(matrix), strict=True):
        if variance <= 0:
            raise DataError(f"{what} is not positive definite: {name!r} has variance {variance:g}.")
    if (is_uneven := np.abs(_correlation(matrix) - _correlation(matrix).T) > _ASYMMETRY).any():
        i, j = np.argwhere(is_uneven)[0]
        raise DataError(
            f"{what} is not symmetric: its halves differ for {names[i]!r}, {names[j]!r}."
        )
    return (matrix + matrix.T) / 2


def _correlation(matrix: Array) -> Array:
    sd = np.sqrt(np.diagonal(matrix))
    return matrix / sd / sd[:, None]


def _checked_cov_factor(matrix: Array, names: Sequence[str], what: str) -> Array:
    """Return the Cholesky factor of a covariance, or say which estimates make it singular."""
    if involved := collinear(_correlation(matrix), names):
        raise DataError(
            f"{what} is not positive definite: a combination of {listing(involved)} has no positive "
            "variance. Check these entries, or leave out an estimate that the others determine."
        )
    return np.asarray(np.linalg.cholesky(matrix), dtype=float)


def _sizes(n: Sizes, names: list[str]) -> Array:
    if isinstance(n, Mapping | pd.Series):
        series = pd.Series(n)
        n = series.iloc[_places(series.index, names, "n")]
    if len(sizes := _positive(n)) not in (1, len(names)):
        raise DataError(
            f"n must be one number or {len(names)} numbers, but has {len(sizes)}. For groups with "
            "several parameters each, give cov as a list with a matrix for each group."
        )
    return sizes


def _positive(n: ArrayLike) -> Array:
    sizes = _numbers(n, "n").ravel()
    if len(bad := sizes[~((sizes > 0) & np.isfinite(sizes))]):
        raise DataError(f"n must be positive and finite, but it is {bad[0]:g}.")
    return sizes
