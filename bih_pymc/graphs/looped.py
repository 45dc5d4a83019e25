"""A graph that the interpreter cannot batch, as PyMC's compiled function in a loop over the draws."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import Variable

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array
from bih_pymc.progress import interruptible


class LoopedFunction:
    """Some outputs as a function of some inputs, one draw at a time."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._inputs, self._outputs = list(inputs), list(outputs)
        self._undefined: list[Array] | None = None

    @cached_property
    def _function(self) -> Any:
        return pm.compile(self._inputs, self._outputs, on_unused_input="ignore")

    def __call__(self, draws: Sequence[Array], size: int) -> list[Array]:
        """Return each output in the shape (size, ...). A draw at which the graph raises gives NaN."""
        rows, failure = list[list[Array] | None](), None
        with interruptible():
            for k in range(size):
                try:
                    rows.append(self._function(*(values[k] for values in draws)))
                except (ArithmeticError, IndexError, ValueError) as error:
                    # Such as that of a singular matrix.
                    rows.append(None)
                    failure = error
        if self._undefined is None:
            if (first := next((row for row in rows if row is not None), None)) is None:
                raise ModelError(f"PyMC cannot compute this model at its own draws: {failure}")
            self._undefined = [np.full(np.shape(x), np.nan) for x in first]
        try:
            return [
                np.array(x) for x in zip(*(row or self._undefined for row in rows), strict=True)
            ]
        except ValueError:
            raise ModelError(
                "The shape of a quantity in this model differs between draws."
            ) from None
