"""The display that the results of a study's other steps share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import pandas as pd

from bih_pymc.results import numbers
from bih_pymc.results.display import html_block, wrapped
from bih_pymc.results.findings import RIVALS, Findings


class Tabled(ABC):
    """A result that shows itself as a small table, a sentence and its `notes`."""

    @property
    @abstractmethod
    def _shown(self) -> pd.DataFrame:
        """The cells to show, as text."""

    @property
    @abstractmethod
    def summary(self) -> str:
        """What the result says."""

    @property
    @abstractmethod
    def notes(self) -> list[str]:
        """What the reader should know."""

    @property
    def _data(self) -> list[str]:
        """The sample size and what was compared, for each study that there is."""
        return []

    def __repr__(self) -> str:
        notes = wrapped([f"Note: {note}" for note in self.notes])
        data = [*wrapped(self._data), ""] if self._data else []
        return "\n".join([*data, self._shown.to_string(), "", *wrapped([self.summary], ""), *notes])

    def _repr_html_(self) -> str:
        table = self._shown.to_html(border=0).replace("$", "<span>$</span>")
        return html_block(self._data, table, self.summary, self.notes)


def factor_cells(results: Mapping[str, Findings], against: str) -> pd.DataFrame:
    """Return a row of Bayes factors for each result."""
    rows = {
        key: {name: numbers.with_error(result.against(name, against)) for name in result.hypotheses}
        for key, result in results.items()
    }
    return pd.DataFrame.from_dict(rows, "index").rename_axis(columns=f"BF vs {RIVALS[against]}")
