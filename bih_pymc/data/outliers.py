"""Values far from the rest of their column: codes for missing values, and gross outliers.

A value is judged by its gap to the others and by how their tail thins out, so that skewed data pass.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

from bih_pymc.data import columns
from bih_pymc.data.columns import AsIs, Factor, Mask, way_out
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array

_NINES = [10.0**digits - 1 for digits in range(2, 10)]
_LONG_CODES = [
    *(nines - less for nines in _NINES for less in (0, 1, 2)),
    *(nines / 9 * digit for nines in _NINES for digit in (6, 7, 8)),
    *(round(nines + tail, 2) for nines in _NINES[:4] for tail in (0.9, 0.99)),
]
_CODES = np.array([*_LONG_CODES, *np.negative(_LONG_CODES), -9, -8, -7, -1, 8, 9])
"""The numbers that surveys use for a missing answer, such as 99, 998, 777, 99.9 and -9."""
_CHANCE = 1e-4
"""Of a normal value as far out as a code must be. It keeps tiny samples from raising an alarm."""
_ENOUGH = 20
"""From so many values on, the shape of a column is evidence too, and not only its spread."""
_MOST_CELLS = 50
"""A factor with more labels names people rather than groups, so it is not searched for codes."""
_RANGES, _TAIL_STEPS = 10.0, 12.0
"""A gross outlier's gap: in ranges of the other values, and in their tail's steps on a log scale."""


def is_code(values: Array) -> Mask:
    """Mark the values that commonly stand for a missing one."""
    marked = (np.abs(values) >= 7) | (values == -1)
    marked[marked] = pd.Index(values[marked]).isin(_CODES)
    return marked


class Screen:
    """The columns of numbers and the factors of one model, on its complete rows."""

    def __init__(
        self, numbers: Sequence[pd.Series], kept: Mask, factors: Sequence[Factor], meant: AsIs
    ) -> None:
        self.kept, self.factors, self.meant = kept, factors, meant
        self.series: dict[object, pd.Series] = {each.name: each for each in numbers}
        self.values = {name: columns.read_numbers(each)[kept] for name, each in self.series.items()}

    def require_no_codes(self, outcomes: Collection[str]) -> None:
        """Refuse a code that lies apart from its column or, in an outcome, from its group."""
        for name, values in self.values.items():
            if name in self.meant or not (marked := is_code(values)).any():
                continue
            rest = values[~marked]
            codes = np.sort(pd.unique(values[marked]))[::-1]
            outside = (codes < rest.min(initial=np.inf)) | (codes > rest.max(initial=-np.inf))
            for code in codes[outside]:
                # Small codes are ordinary values too, so they count as such beside a long code.
                others = values[~marked | ((np.abs(values) < 10) & (np.abs(values - code) > 2))]
                if _is_apart(code, int((values == code).sum()), others):
                    raise self._refusal(name, values == code, others, _AS_CODE)
            if name in outcomes:
                self._require_no_codes_in_groups(name, marked & (np.abs(values) > 90))

    def _require_no_codes_in_groups(self, name: object, marked: Mask) -> None:
        values = self.values[name]
        for factor in self.factors:
            if len(factor) > _MOST_CELLS:
                continue
            for level in np.unique(factor.codes[marked]):
                inside = factor.codes == level
                rest = values[inside & ~marked]
                if len(rest) < 5 or rest.min() == rest.max():
                    continue
                gaps = np.maximum(values[inside] - rest.max(), rest.min() - values[inside])
                if (far := gaps > _RANGES * np.ptp(rest)).any() and far.mean() < 0.3:
                    rows = inside & (values == values[inside][far][0])
                    raise self._refusal(name, rows, rest, _AS_CODE, " of that group")

    def require_no_outliers(self, names: Collection[object]) -> None:
        """Refuse a few values far beyond the others, unless a group or a column explains them."""
        for name in names:
            if name in self.meant:
                continue
            values = self.values[name]
            for side in (values, -values):
                far = _beyond_gap(side)
                if far is not None and not self._is_explained(name, far):
                    raise self._refusal(name, far, values[~far], _AS_OUTLIER)

    def _is_explained(self, name: object, far: Mask) -> bool:
        """Return whether some rows are whole groups, or the most extreme in another column too."""
        in_cells = np.ones(np.count_nonzero(~far), dtype=bool)
        for factor in self.factors:
            in_cells &= np.isin(factor.codes[~far], factor.codes[far])
        if not in_cells.any():
            return True
        others = (values for other, values in self.values.items() if other != name)
        return any(x[far].min() > x[~far].max() or x[far].max() < x[~far].min() for x in others)

    def _refusal(
        self, name: object, rows: Mask, rest: Array, advice: str, among: str = ""
    ) -> DataError:
        places: NDArray[np.intp] = np.flatnonzero(self.kept)[rows]
        where = columns.row_name(self.series[name], int(places[0]))
        if len(places) > 1:
            where += f", and {len(places) - 1:,} more like it"
        return DataError(
            f"{name!r} has the value {self.values[name][rows][0]:.10g} in {where}, while the other "
            f"values{among} lie between {rest.min():.6g} and {rest.max():.6g}. {advice} "
            + way_out(name, "it is a real value")
        )


_AS_CODE = "If it is a code for a missing value, replace it by NaN."
_AS_OUTLIER = (
    "If it is a slip or a code for a missing value, correct it or replace it by NaN. Otherwise "
    "consider a transform, or errors='t' for the outcome of anova and regression."
)


def _is_apart(code: float, repeats: int, rest: Array) -> bool:
    """Return whether a code lies too far beyond the other values to be one of them."""
    if len(rest) < 3:
        return False
    low, high = rest.min(), rest.max()
    gap, spread = max(code - high, low - code), rest.std(ddof=1)
    if low == high or gap < 0.2 * abs(code):
        return False
    is_large = len(rest) >= _ENOUGH
    if 0 < code < 10:
        return bool(is_large and gap > 2 and _is_rating_scale(rest))
    if low >= 0 and code < -90:
        return True
    if low >= 0 and code == -9:
        is_wide = gap > (1.5 if is_large else 3) * spread
        if (is_large and repeats > 1) or (len(rest) > 4 and is_wide):
            return True
    step = _tail_step(rest if code > high else -rest)
    if (code == -1 and (low <= 0 or gap <= 2)) or (code in (-7, -8) and not is_large):
        return False
    if is_large and repeats > 2 and gap > max(1.5 * spread, 4 * step):
        return True
    is_far = abs(code - rest.mean()) > spread * stdtrit(len(rest) - 1, 1 - _CHANCE)
    return bool(is_far and gap > max(3 * spread, 6 * step))


def _is_rating_scale(values: Array) -> bool:
    """Return whether whole numbers up to 5 stop at a ceiling, and do not thin out as counts do."""
    low, high = values.min(), values.max()
    if low < 0 or high > 5 or (values % 1).any():
        return False
    bottom, top = np.count_nonzero(values == low), np.count_nonzero(values == high)
    return bool(top >= max(len(values) / 20, bottom / 4) and (low > 0 or top > 7))


def _tail_step(values: Array) -> float:
    """Return the mean excess in the upper tail: the gap to expect above the largest value."""
    count = int(np.clip(len(values) // 3, 1, 5))
    top = np.sort(np.partition(values, -count - 1)[-count - 1 :])
    return float(top[1:].mean() - top[0])


def _beyond_gap(values: Array) -> Mask | None:
    """Mark the few largest values, if a gap parts them from the others that no tail explains."""
    if len(values) < 10:
        return None
    most = min(max(len(values) // 10, 1), 1000)
    count = min(most + 11, len(values))
    top = np.sort(np.partition(values, -count)[-count:])[::-1]
    heights = top - values.min()
    gaps = heights[:most] > (_RANGES + 1) * heights[1 : most + 1]
    for k in (np.flatnonzero(gaps) + 1).tolist():
        tail = heights[k : k + 1 + min(10, (len(values) - k) // 2)]
        if tail[-1] > 0:
            # Hill's estimate of the step between the logarithms of the largest values.
            step = np.log(tail[:-1] / tail[-1]).mean()
            if np.log(heights[k - 1] / tail[0]) > _TAIL_STEPS * step:
                return np.asarray(values > top[k])
    return None
