"""The checks that each row of a frame is one observation, for every builder of rows."""

from collections.abc import Sequence

import pandas as pd

from bih_pymc.data import columns
from bih_pymc.data.columns import AsIs
from bih_pymc.data.copies import require_no_copies
from bih_pymc.data.frequencies import require_no_frequencies
from bih_pymc.data.headers import require_one_header
from bih_pymc.data.summary_rows import without_summary_rows


def observed_rows(
    data: pd.DataFrame,
    outcomes: Sequence[str],
    used: Sequence[str],
    meant: AsIs,
    elsewhere: Sequence[str] = (),
) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows without any totals, and a note on those.

    Header rows, stacked copies and the cells of a frequency table are refused. `used` names all
    columns of the model, with its `outcomes`. `elsewhere` names those of its other formulas, which
    hold neither counts nor the name of a copy. An outcome in `as_is` turns these checks off.
    """
    if not outcomes or any(name in meant for name in outcomes):
        return data, []
    names = list(dict.fromkeys([*outcomes, *used]))
    require_one_header(data, [columns.column(data, name) for name in names], meant)
    data, notes = without_summary_rows(data, outcomes, names, meant)
    series = [columns.column(data, name) for name in dict.fromkeys([*names, *elsewhere])]
    require_no_copies(data, series, meant)
    require_no_frequencies(data, series, len(set(outcomes)), meant)
    return data, notes
