"""A formula's numeric predictors, computed anew for other values of the user's columns.

A call such as `scale(x)` or `poly(x, 2)` learns from its rows, and so does `standardize=True`. So the call
is run on the observed and the changed rows together. Its result on the observed ones is then regressed on
the model's own column, which undoes any new centre or scale. A call for which that is not exact is refused.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import columns
from bih_pymc.data.columns import Numeric
from bih_pymc.data.components import Component
from bih_pymc.hypotheses import Array
from bih_pymc.hypotheses.terms import TermError

_EXACT = 1e-7
"""The share of a column's SD that the regression may leave by rounding alone."""


@dataclass(frozen=True, eq=False)
class UserColumns:
    """The components of a formula, and the columns from which they were computed."""

    components: Mapping[str, Component] = field(default_factory=dict)
    raw: Mapping[str, pd.Series] = field(default_factory=dict)
    rows: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))
    """The rows of those columns that the model has."""

    def taking(self, rows: NDArray[np.intp]) -> "UserColumns":
        return replace(self, rows=self.rows[rows])

    def component_of(self, number: Numeric) -> Component:
        """Return the component that gave a column, which may be one of a basis, as `poly(x, 2)[0]` is."""
        names = number.name, number.name.rpartition("[")[0]
        found = (self.components[name] for name in names if name in self.components)
        return next(found, Component(number.name, (number.name,)))

    def observed(self, name: str) -> pd.Series:
        """Return one of the user's columns, as numbers if it spells them."""
        series = self.raw[name].iloc[self.rows].reset_index(drop=True)
        if columns.is_boolean(series):
            return (series.astype(str) == "True").astype(float)
        is_numeric = columns.holds_numbers(series) or columns.looks_numeric(series)
        return pd.Series(columns.read_numbers(series)) if is_numeric else series

    def changed(self, number: Numeric, values: Mapping[str, Array | float]) -> Array:
        """Return a predictor of the model, if some of the user's columns had other values."""
        component, count = self.component_of(number), len(number.values)
        if values.keys().isdisjoint(component.columns):
            return number.values
        if not self.raw:  # The predictor is the column itself.
            return np.broadcast_to(values[number.name], count)
        both = {}
        for name in component.columns:
            old = self.observed(name)
            new = pd.Series(np.broadcast_to(values[name], count)) if name in values else old
            both[name] = pd.concat([old, new], ignore_index=True)
        computed = component.computed(both) if component.code else both[component.name]
        before, after = np.split(np.asarray(computed, float).reshape(2 * count, -1), 2)
        if not np.isfinite(after).all():
            raise TermError(f"needs {component.name} at a value where it is undefined.")
        if np.array_equal(before[:, 0], number.values):
            return after[:, 0]
        centre, level = before.mean(axis=0), number.values.mean()
        weights = np.linalg.lstsq(before - centre, number.values - level)[0]
        if np.abs(level + (before - centre) @ weights - number.values).max() > _EXACT * number.sd:
            raise TermError(
                f"needs {component.name} at other values, but that call learns its shape from the rows. "
                "Write the quantity out in the coefficients."
            )
        return level + (after - centre) @ weights
