"""Frames of any library as pandas frames."""

from typing import TYPE_CHECKING, cast

import pandas as pd

if TYPE_CHECKING:  # The alias below is lazy, and a user of pandas does without narwhals.
    from narwhals.typing import IntoDataFrame

type Frame = pd.DataFrame | IntoDataFrame
"""A frame of pandas or polars, or an Arrow table."""


def as_pandas(data: object) -> pd.DataFrame:
    """Convert a frame of another library. Anything else is left for `require_frame` to judge."""
    if isinstance(data, pd.DataFrame):
        return data
    import narwhals as nw

    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return cast(pd.DataFrame, data)
    converted = frame.to_pandas()
    if frame.implementation.is_polars():
        # Unlike an Enum, a polars Categorical lists its labels as they happened to appear.
        for name in frame.select(nw.selectors.categorical()).columns:
            converted[name] = converted[name].astype("str").astype("category")
    return converted
