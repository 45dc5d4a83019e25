"""Recognise the columns that a user has multiplied beforehand."""

from dataclasses import replace

import numpy as np

from bih_pymc.summaries.columns import Numeric

_ROWS, _MOST_COLUMNS = 500, 200


def with_factors_traced(numbers: dict[str, list[Numeric]]) -> dict[str, list[Numeric]]:
    """Give a column that is the product of two others, or a square, the sources of those."""
    names = [name for name, own in numbers.items() if len(own) == 1]
    if not 1 < len(names) <= _MOST_COLUMNS:
        return numbers
    traced = [numbers[name][0] for name in names]
    rows = np.array([own.values[:: len(own.values) // _ROWS + 1] for own in traced])
    # A weighted sum over the rows picks the one pair that could give a column.
    weighted = rows * np.random.default_rng(0).random(rows.shape[1])
    pairs = weighted @ rows.T
    for k, total in enumerate(weighted.sum(axis=1)):
        misses = np.abs(pairs - total)
        misses[k] = misses[:, k] = np.inf
        i, j = divmod(int(misses.argmin()), len(names))
        if total and np.allclose(rows[i] * rows[j], rows[k], 1e-3, 0):
            traced[k] = replace(traced[k], sources=traced[i].sources | traced[j].sources)
    return numbers | {name: [own] for name, own in zip(names, traced, strict=True)}
