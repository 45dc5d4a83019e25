"""Correlation matrices as papers print them, with their sample sizes."""

from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd

from bih_pymc.data import columns
from bih_pymc.data.columns import Names
from bih_pymc.data.frames import Frame, as_pandas
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array, Axis
from bih_pymc.models.correlations.likelihood import CompleteLikelihood
from bih_pymc.models.correlations.summary import (
    CorrelationGroup,
    CorrelationSummary,
    require_definite,
    require_enough,
    require_few_columns,
)

type Matrices = Frame | Mapping[str, Frame]
type Sizes = int | Mapping[str, int]

_TOLERANCE = 1e-6
"""Entries that differ by less are equal: it forgives single precision, but no digit that a paper prints."""


def is_matrix(data: pd.DataFrame) -> bool:
    """Return whether a frame has the labels of its columns on its rows, and ones on its diagonal."""
    names = list(map(columns.label_of, data.columns))
    return list(map(columns.label_of, data.index)) == names and bool((np.diagonal(data) == 1).all())


def summary_of_matrices(
    data: Matrices, names: Names, given: Names, sizes: Sizes
) -> CorrelationSummary:
    """Read one matrix, or a dict with one for each group."""
    by, frames, counts = {}, {"": data}, {"": sizes}
    if isinstance(data, Mapping):
        if not isinstance(sizes, Mapping | pd.Series) or set(sizes.keys()) != set(data) or not data:
            raise DataError("With a dict of matrices, n must be a dict with the same groups.")
        by = {"group": Axis(tuple(map(columns.label_of, data)))}
        frames, counts = dict(data), dict(sizes)
    matrices = {key: as_pandas(frame) for key, frame in frames.items()}
    for frame in matrices.values():
        columns.require_frame(frame)
    held = [str(name) for name in columns.names_in(given, "given")]
    if names is None:
        headers = map(columns.label_of, next(iter(matrices.values())))
        names = [name for name in headers if name not in held]
    wanted = [str(name) for name in columns.names_in(names, "columns")]
    require_few_columns(len(wanted))
    if len(wanted) < 2 or set(wanted) & set(held):
        raise DataError("columns must list two or more columns, none of which is in given.")
    groups = []
    for key, frame in matrices.items():
        count, where, size = counts[key], f" of {key!r}" if by else "", len(held)
        if not isinstance(count, Real) or not float(count).is_integer():
            raise DataError(f"n must be a whole number of people, but it is {count!r}.")
        require_enough(people := int(float(count)), len(wanted), size, where)
        # The last block of the Cholesky factor is that of the covariance given the held columns.
        cov_factor = np.linalg.cholesky(_matrix(frame, [*held, *wanted], where))[size:, size:]
        likelihood = CompleteLikelihood.published(cov_factor @ cov_factor.T, people - 1.0 - size)
        groups.append(CorrelationGroup(people, np.ones(len(wanted)), likelihood))
    return CorrelationSummary(groups, by, Axis(tuple(wanted), ordered=True), tuple(held))


def _matrix(frame: pd.DataFrame, names: Sequence[str], where: str) -> Array:
    """Return the correlations of some columns. One triangle, and the diagonal, may be blank."""
    headers, labels = (list(map(columns.label_of, axis)) for axis in (frame.columns, frame.index))
    if isinstance(frame.index, pd.RangeIndex) and len(labels) == len(headers):
        labels = headers
    if lacking := [name for name in names if labels.count(name) != 1]:
        raise DataError(
            f"With n, the data{where} must be a correlation matrix, but they have no single row "
            f"{listing(lacking)}. Read a matrix with index_col=0. For one row a person, leave n out."
        )
    rows = [labels.index(name) for name in names]
    cells = [columns.column(frame, name).iloc[rows] for name in names]
    matrix = np.column_stack([columns.read_numbers(each) for each in cells])
    np.fill_diagonal(matrix, np.nan_to_num(np.diagonal(matrix), nan=1.0))
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    is_not_one = np.diag(abs(np.diagonal(matrix) - 1) > _TOLERANCE)
    faults = {
        "is missing": np.isnan(matrix),
        "is not 1. Correlations are needed, without reliabilities or variances": is_not_one,
        "differs above and below the diagonal": abs(matrix - matrix.T) > _TOLERANCE,
        "lies beyond -1 or 1": abs(matrix) > 1 + _TOLERANCE,
    }
    for fault, is_so in faults.items():
        if is_so.any():
            i, j = np.argwhere(is_so)[0]
            raise DataError(
                f"In the matrix{where}, the entry of {names[i]!r} and {names[j]!r} {fault}."
            )
    require_definite(matrix, names, where)
    return (matrix + matrix.T) / 2
