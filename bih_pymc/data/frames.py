"""Frames of any library as pandas frames."""

from typing import TYPE_CHECKING, Any, cast

import pandas as pd

if TYPE_CHECKING:  # The alias below is lazy, and a user of pandas does without narwhals.
    from narwhals import Series
    from narwhals.typing import IntoDataFrame

type Frame = pd.DataFrame | IntoDataFrame
"""A frame of pandas or polars, or an Arrow table."""

_LARGEST_WHOLE_FLOAT = 2**53
"""Up to here a float holds every whole number."""


def as_pandas(data: object) -> pd.DataFrame:
    """Convert a frame of another library. Anything else is left for `require_frame` to judge."""
    if isinstance(data, pd.DataFrame):
        return data
    import narwhals as nw

    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return cast(pd.DataFrame, data)
    exact = [name for name in frame.columns if _needs_python_integers(frame[name])]
    converted = frame.with_columns(nw.lit(0).alias(name) for name in exact).to_pandas()
    for name in exact:
        converted[name] = pd.Series(frame[name].to_list(), dtype=object)
    if frame.implementation.is_polars():
        # Unlike an Enum, a polars Categorical lists its labels as they happened to appear.
        for name in frame.select(nw.selectors.categorical()).columns:
            converted[name] = converted[name].astype("str").astype("category")
    return converted


def _needs_python_integers(series: "Series[Any]") -> bool:
    """Return whether pandas has no type for a column of integers, or would round it to floats."""
    if "Int128" in str(series.dtype):  # Signed or not, and also within a list or a struct.
        return True
    if not series.dtype.is_integer() or series.null_count() in (0, len(series)):
        return False
    return bool(max(series.max(), -series.min()) > _LARGEST_WHOLE_FLOAT)
