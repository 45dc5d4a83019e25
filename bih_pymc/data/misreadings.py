"""The likely cause, in how a file was read, of a missing column or of text among numbers."""

import re

import pandas as pd

from bih_pymc.errors import suggestion
from bih_pymc.hypotheses.names import canonical

_SEPARATORS = {";": "';'", "\t": r"'\t'", ",": "','", "|": "'|'"}
_TOP_ROWS = 30
"""So many rows are searched for a header, which is more than the titles of a spreadsheet take."""
_COMMA = re.compile(r"[-+]?[\d.]+(,\d+)+(\.\d+)?")


def why_missing(data: pd.DataFrame, name: str) -> str:
    """Say why a frame may lack a column."""
    if name in data.index.names:
        return "It is the index; call data.reset_index() first."
    if data.columns.nlevels > 1:
        return (
            f"The columns have {data.columns.nlevels} levels of names, as from a pivot without "
            "values= or from several header rows. Pass values= to pivot, or keep one level with "
            "data.droplevel(0, axis=1)."
        )
    names = [canonical(str(each)) for each in data.columns]
    for header in names:
        if separator := _separator(header, name, len(names)):
            return f"Its name is inside another. Was the file read without sep={separator}?"
    top = data.head(_TOP_ROWS).reset_index(allow_duplicates=True)
    for place, row in enumerate(top.itertuples(index=False)):
        cells = [canonical(cell).strip() for cell in row if isinstance(cell, str)]
        if any(cell == name or _separator(cell, name, len(names)) for cell in cells):
            if pd.api.types.is_integer_dtype(data.columns):
                return "The names stand in a row of the data. Was the file read with header=None?"
            return (
                "Its name stands in a row of the data, so there may be title rows above the "
                f"header. Read the file with header={place + 1}, or with skiprows=."
            )
    return suggestion(name, names)


def _separator(line: str, name: str, width: int) -> str:
    """Return the separator that would cut a name out of a line, as it is typed."""
    for separator, typed in _SEPARATORS.items():
        if separator in line and name in (part.strip(" \"'") for part in line.split(separator)):
            return typed
    words = [word.strip("\"'") for word in line.split()]
    return r"r'\s+'" if width == 1 and len(words) > 1 and name in words else ""


def why_text(series: pd.Series, text: str) -> str:
    """Say why a column of numbers may hold some text; nothing if there is no sign of a cause."""
    if _COMMA.fullmatch(text):
        return "Read the file with decimal=',' or thousands=',', whichever the comma is."
    if text == str(series.name).strip():
        return "That is the column's name, so the header is repeated among the rows. Drop that row."
    is_text = series.notna() & pd.to_numeric(series.astype(object), errors="coerce").isna()
    count = int(is_text.sum())
    if 0 < count <= 2 < len(series) and is_text.iloc[:count].all():
        rows = list(range(1, count + 1))
        return (
            f"Only the top of the column is text. If that is a second header row, read the file "
            f"with skiprows={rows}. If it is a missing value, replace it by NaN."
        )
    return ""
