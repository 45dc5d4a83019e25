"""The result of `evaluate`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bih_pymc.errors import HypothesisError, suggestion
from bih_pymc.report.display import as_html, as_text
from bih_pymc.report.findings import Findings


class Evaluation:
    """Bayes factors and posterior probabilities of some hypotheses, made by `evaluate`.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each hypothesis, for the unconstrained model ``Hu`` and for ``Hc``, none of the
        hypotheses. The manual's page on reading a result explains the columns.
    notes : list of str
        What the reader should know: dropped rows, a prior that moved, a precision not reached.
    prior
        The prior that was used, with all its numbers.
    idata : xarray.DataTree or None
        The chains, where chains were used.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> result = bih.evaluate(model, "con > amn = pat > sim; con > amn > pat = sim")
    >>> result.table["bf_u"].round(2).to_dict()
    {'H1': 1.58, 'H2': 6.04, 'Hu': 1.0, 'Hc': 1.0}
    >>> round(result.bayes_factor("H2", "H1"), 2)
    3.83
    """

    def __init__(
        self, findings: Findings, prior: Any, model: Callable[[], Any], idata: Any = None
    ) -> None:
        self._findings, self._model = findings, model
        self.table = findings.table()
        self.notes = list(findings.notes)
        self.prior, self.idata = prior, idata

    @property
    def hypotheses(self) -> dict[str, str]:
        """The text of each hypothesis, by its name."""
        return {name: self._findings.rows[name].text for name in self._findings.hypotheses}

    @cached_property
    def model(self) -> Any:
        """The model that was used: a new one if the prior moved, and None if none can hold it."""
        return self._model()

    @property
    def log_matrix(self) -> pd.DataFrame:
        """The logarithm of `matrix`, which never overflows."""
        names = list(self._findings.rows)
        logs = [[self._log_factor(row, column) for column in names] for row in names]
        return pd.DataFrame(logs, names, names)

    @property
    def matrix(self) -> pd.DataFrame:
        """The Bayes factor of each row's hypothesis against each column's."""
        with np.errstate(over="ignore"):
            return self.log_matrix.apply(np.exp)

    def bayes_factor(self, a: str, b: str) -> float:
        """Return how many times better hypothesis `a` predicts the data than `b` does.

        Parameters
        ----------
        a, b : str
            Names of rows of the table.

        Returns
        -------
        float
            The Bayes factor. It is a bound if that of either row is one, and NaN if those bounds
            say nothing about it.
        """
        for name in (name for name in (a, b) if name not in self._findings.rows):
            hint = suggestion(str(name), self._findings.rows)
            raise HypothesisError(f"The result has no hypothesis {name!r}. {hint}")
        with np.errstate(over="ignore"):
            return float(np.exp(self._log_factor(a, b)))

    def _log_factor(self, a: str, b: str) -> float:
        above, below = self._findings.rows[a].factor, self._findings.rows[b].factor
        unknown = a != b and above.bound and above.bound == below.bound
        return np.nan if unknown else above.log_value - below.log_value

    def __repr__(self) -> str:
        return as_text(self._findings)

    def _repr_html_(self) -> str:
        return as_html(self._findings)
