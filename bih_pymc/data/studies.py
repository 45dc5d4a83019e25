"""A table with one row a study: its estimates and their errors, without any pooled rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import optimize

from bih_pymc.data import columns, words
from bih_pymc.data.cells import unused_columns
from bih_pymc.data.columns import AsIs, Mask, way_out
from bih_pymc.data.totals import last_digit, without_rows
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array

_AT_END = 3
"""A table ends with up to so many summaries: a fixed effect, a random one and a prediction."""
_CHANCE = 0.002
"""A row without a name is taken for a summary if a study would match as well less often than this."""
_MOST_PAIRED = 30
"""Among so many columns of numbers, every pair is tried as the limits of an interval."""
_Z = 1.96
"""Half the width of a 95% interval, in standard errors."""


def require_error_kind(
    data: pd.DataFrame, effects: pd.Series, errors: pd.Series, is_variance: bool, meant: AsIs
) -> None:
    """Refuse variances that were passed as standard errors, and the reverse.

    The evidence is the column's name, or another column: its root, its square, or the two limits of
    95% intervals whose widths fit the other reading.
    """
    name, values = errors.name, columns.read_numbers(errors)
    if name in meant or not (values[np.isfinite(values)] > 0).all():
        return
    given, other = ("variance", "se") if is_variance else ("se", "variance")
    kinds = {"se": "standard errors", "variance": "variances"}
    names = {"se": words.STANDARD_ERROR, "variance": words.VARIANCE}
    # `se squared` is a variance.
    is_misnamed = name in names[other] and (not is_variance or name not in words.VARIANCE)
    sign = "Its name suggests so." if is_misnamed else ""
    numbers = _numbers(data, name)
    stated, converted = (values**0.5, values) if is_variance else (values, values**0.5)
    for source, each in numbers.items():
        if _matches(each, values**2 if is_variance else converted) and not _matches(each, values):
            sign = f"{source!r} holds their {'squares' if is_variance else 'square roots'}."
    for low, high in _pairs(numbers):
        widths = (numbers[high] - numbers[low]) / (2 * _Z)
        offsets = np.abs((numbers[high] + numbers[low]) / 2 - columns.read_numbers(effects))
        is_centred = (offsets < widths / 2).mean() > 0.5
        if is_centred and _matches(widths, converted, 0.05) and not _matches(widths, stated, 0.2):
            sign = f"The intervals from {low!r} to {high!r} have such widths."
    otherwise = way_out(name, f"it holds {kinds[given]}")
    if sign:
        raise DataError(
            f"{name!r} seems to hold {kinds[other]}, not {kinds[given]}. {sign} If it does, pass "
            f"{other}={name!r} in place of {given}=. {otherwise}"
        )
    has_sizes = any(column in words.COUNT for column in numbers)
    is_other = name in words.NO_ERROR or (name in words.STANDARD_DEVIATION and has_sizes)
    if is_other and name not in names[given]:
        raise DataError(
            f"By its name, {name!r} does not hold the {kinds[given]} of the studies' estimates. "
            f"Compute those first. {otherwise}"
        )


def require_additive_scale(data: pd.DataFrame, effects: pd.Series, meant: AsIs) -> None:
    """Refuse ratios, for which no effect is 1 and not 0, and whose errors are those of their logarithms."""
    name, values = effects.name, columns.read_numbers(effects)
    if name in meant or not (values[np.isfinite(values)] > 0).all():
        return
    is_misnamed = name in words.RATIO and name not in words.LOGARITHM
    sign = "Its name suggests so, and all its values are positive." if is_misnamed else ""
    numbers = _numbers(data, name)
    for source, each in numbers.items():
        if source in words.LOGARITHM and _matches(np.exp(each.clip(max=100)), values):
            sign = f"{source!r} holds their logarithms."
    for low, high in _pairs(numbers):
        geometric = np.sqrt((numbers[low] * numbers[high]).clip(0))
        middle = (numbers[low] + numbers[high]) / 2
        # In narrow intervals the two centres are alike, so one must be far the nearer.
        misses = [np.nansum(np.abs(centre - values)) for centre in (geometric, middle)]
        if _matches(geometric, values) and 4 * misses[0] < misses[1]:
            sign = f"The intervals from {low!r} to {high!r} are symmetric around their logarithms."
    if sign:
        raise DataError(
            f"{name!r} seems to hold ratios, for which no effect is 1 and not 0. {sign} Pass their "
            "logarithms, with the standard errors of those. "
            + way_out(name, "it holds differences or logarithms")
        )


def _numbers(data: pd.DataFrame, name: object) -> dict[object, Array]:
    """Return the other columns of numbers."""
    others = (each for each in unused_columns(data, [name]) if each.dtype.kind in "iuf")
    found = {each.name: each.to_numpy(dtype=float, na_value=np.nan) for each in others}
    return {key: np.where(np.isfinite(values), values, np.nan) for key, values in found.items()}


def _pairs(numbers: dict[object, Array]) -> list[tuple[object, object]]:
    """Return the pairs of columns that may be lower and upper limits."""
    names = [name for name, values in numbers.items() if np.nansum(values % 1)][:_MOST_PAIRED]
    return [(a, b) for a, b in permutations(names, 2) if not (numbers[a] >= numbers[b]).any()]


def _matches(values: Array, expected: Array, tolerance: float = 0.03) -> bool:
    """Return whether three or more values are as expected, but for the rounding of a published table."""
    known = np.isfinite(values) & np.isfinite(expected)
    is_close = np.abs(values - expected)[known] <= tolerance * np.abs(expected[known]) + 1e-12
    return bool(len(np.unique(expected[known])) >= 3 and is_close.mean() >= 0.8)


def without_pooled_rows(
    data: pd.DataFrame, effect: str, error: str, is_variance: bool, meant: AsIs
) -> tuple[pd.DataFrame, list[str]]:
    """Drop the rows that are named as pooled estimates and are so; refuse those that are only one."""
    values, given = (columns.read_numbers(columns.column(data, name)) for name in (effect, error))
    complete = np.isfinite(values) & (given > 0)
    if effect in meant or complete.sum() < 3:
        return data, []
    errors = np.sqrt(given.clip(0)) if is_variance else given
    # Half a unit of a variance is that over twice the root in the standard error.
    slack = last_digit(given) / 2 / np.where(is_variance & complete, 2 * errors, 1)
    table = _Table(values, errors, complete, last_digit(values), slack)
    labels = _summary_labels(data)
    named = np.array([bool(label) for label in labels]) & complete
    found = np.zeros(len(data), dtype=bool)
    for place in np.flatnonzero(named).tolist():
        found[place] = table.is_near_pooled(place, named)
    # A label such as `combined` names summaries only if all its rows are such.
    found &= ~np.isin(labels, labels[named & ~found])
    rows = np.flatnonzero(complete)
    for place in {*rows[:1].tolist(), *rows[-_AT_END:].tolist()}:
        is_precise = table.errors[place] < np.median(table.errors[complete])
        is_lone = named[place] and np.count_nonzero(labels == labels[place]) == 1
        is_suspect = is_lone and (is_precise or found.any())
        # A prediction interval is always named.
        is_exact = place in (rows[0], *rows[-2:]) and table.is_exactly_pooled(place, found)
        if not found[place] and (is_suspect or is_exact):
            raise DataError(
                f"In {effect!r}, {columns.row_name(data, place)} seems to hold the pooled "
                "estimate of other rows. Drop any rows of totals. "
                + way_out(effect, "it is a study")
            )
    notes = [
        f"Left out {label!r}, which is the pooled estimate of other rows."
        for label in dict.fromkeys(labels[found].tolist())
    ]
    return without_rows(data, found), notes


def _summary_labels(data: pd.DataFrame) -> NDArray[np.object_]:
    """Return each row's word for a summary, from its index or any column; blank if it has none."""
    labels = np.full(len(data), "", dtype=object)
    index = (data.index.get_level_values(k).to_series() for k in range(data.index.nlevels))
    for series in (*index, *(each for _, each in data.items())):
        cells = [] if columns.holds_numbers(series) else series.tolist()
        texts = {cell for cell in cells if isinstance(cell, str)}
        summaries = {text for text in texts if text in words.TOTAL or text in words.POOLED}
        places = [k for k, cell in enumerate(cells) if isinstance(cell, str) and cell in summaries]
        # What most rows have is a property of the studies, such as the outcome `overall survival`.
        if len(places) <= len(data) / 2:
            labels[places] = [cells[k] for k in places]
    return labels


@dataclass(frozen=True)
class _Table:
    """The estimates and the standard errors of all rows."""

    values: Array
    errors: Array
    complete: Mask
    unit: float
    """The last digit of the estimates."""
    slack: Array
    """The most by which rounding has moved each standard error."""

    def _pooled(self, place: int, summaries: Mask) -> Iterator[tuple[float, float]]:
        """Yield the pooled estimates of all studies, of the run above a row, and of the run below it."""
        studies, rows = self.complete & ~summaries, np.arange(len(summaries))
        studies[place] = False
        runs = np.cumsum(summaries | (rows == place))
        above = runs == runs[studies & (rows < place)].max(initial=-1)
        for kept in (studies, studies & above, studies & (runs == runs[place])):
            if kept.sum() > 1:
                yield from _pooled_estimates(self.values[kept], self.errors[kept] ** 2)

    def is_near_pooled(self, place: int, summaries: Mask) -> bool:
        """Return whether a row is a pooled estimate by any usual method, such as Mantel-Haenszel."""
        unit, slack = self.unit, self.slack[place]
        return any(
            abs(self.values[place] - mean) <= unit + 0.3 * error
            and 0.8 * error - slack <= self.errors[place] <= 1.25 * error + slack
            for mean, error in self._pooled(place, summaries)
        )

    def is_exactly_pooled(self, place: int, summaries: Mask) -> bool:
        """Return whether a row pools all rows above it, or all below the first, as no study does by chance."""
        rows = np.arange(len(summaries))
        studies = self.complete & ~summaries & (rows != place)
        studies &= rows < place if studies[:place].any() else True
        values, errors = self.values[studies], self.errors[studies]
        # An error with hardly one significant digit matches too much.
        if len(values) < 3 or self.slack[place] > self.errors[place] / 4:
            return False
        # The studies themselves are rounded too, which moves their pooled estimate a little.
        near = self.unit / 2 + 0.03 * self.errors[place]
        alike = self.slack[place] + 0.01 * self.errors[place]
        is_match = any(
            abs(self.values[place] - mean) <= near and abs(self.errors[place] - error) <= alike
            for mean, error in _pooled_estimates(values, errors**2)
        )
        # Of k studies only one is the most precise, while most summaries are.
        rarity = 1 / len(values) if self.errors[place] < errors.min() else 1
        return is_match and rarity * _chance(near, values) * _chance(alike, errors) < _CHANCE


def _chance(distance: float, values: Array) -> float:
    """Return about how often one of some values lies within a distance of their centre."""
    spread = float(np.median(np.abs(values - np.median(values))))
    return distance / max(2 * spread, distance)


def _pooled_estimates(values: Array, variances: Array) -> list[tuple[float, float]]:
    """Return the mean and its error under a fixed effect, DerSimonian & Laird's rule, and REML."""

    def pooled(tau2: float) -> tuple[float, float]:
        weights = 1 / (variances + tau2)
        return float(weights @ values / weights.sum()), float(weights.sum() ** -0.5)

    def deviance(tau: float) -> float:
        (mean, error), total = pooled(tau**2), variances + tau**2
        return float((np.log(total) + (values - mean) ** 2 / total).sum() - 2 * np.log(error))

    weights = 1 / variances
    excess = float(weights @ (values - pooled(0)[0]) ** 2) - (len(values) - 1)
    spread = float(weights.sum() - weights @ weights / weights.sum())
    moments = max(excess, 0.0) / max(spread, 1e-300)
    most = float(np.ptp(values))
    best = optimize.minimize_scalar(deviance, bounds=(0, most), options={"xatol": 1e-4 * most})
    return [pooled(0), pooled(moments), pooled(best.x**2)]
