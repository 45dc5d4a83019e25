"""A graph as a function of rows, which is interpreted until compiling it would have paid.

The switch goes by a count of operations and not by the clock, so that one seed gives one answer.
"""

from collections.abc import Callable
from functools import cached_property

import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.tensor import TensorVariable
from pytensor.tensor.blockwise import Blockwise

from bih_pymc.graphs.batches import Batched, Draws
from bih_pymc.hypotheses import Array
from bih_pymc.progress import interruptible

_WORTH_COMPILING = 1_500
"""With fewer values computed for each point, NumPy on a batch keeps up with compiled code."""
_COMPILING = 1.5e9
"""How many values NumPy computes in the time that compiling takes."""
_EXPECTED_POINTS = 10_000
"""Any integral takes about so many, so a graph too costly for those is compiled at once."""
_WORK_PER_VALUE = 5.0
"""In units of `Density.work`: NumPy reads and writes memory for each value, besides computing it."""
_COMPILED_GAIN = 4.0
"""About how much quicker the compiled loop is, since it fuses the steps."""


class RowFunction:
    """Maps rows of vectors to rows of scalars or vectors. `first` holds one row of each input."""

    def __init__(self, first: Draws, outputs: list[TensorVariable]) -> None:
        self._inputs, self._outputs, self._points = list(first), outputs, _EXPECTED_POINTS
        self._interpreted = Batched(self._inputs, outputs)
        self.shapes = [output.shape[1:] for output in self._interpreted(first, 1)]
        self.work = self._interpreted.work * _WORK_PER_VALUE
        self._most_points = float("inf")
        if (cost := self._interpreted.work + self._interpreted.overhead) > _WORTH_COMPILING:
            self._most_points, self.work = _COMPILING / cost, self.work / _COMPILED_GAIN

    def __call__(self, *rows: Array) -> list[Array]:
        """Return the rows of each output, given those of each input."""
        self._points += len(rows[0])
        if self._points > self._most_points and not self._interpreted.is_compiled:
            try:
                with interruptible():
                    return self._compiled(*rows)
            except ValueError:  # As at a singular matrix, which the interpreter gives NaN.
                pass
            except (NotImplementedError, TypeError):  # Not every operation can be batched.
                self._most_points = float("inf")
        return self._interpreted(dict(zip(self._inputs, rows, strict=True)), len(rows[0]))

    @cached_property
    def _compiled(self) -> Callable[..., list[Array]]:
        outputs = list(map(pt.specify_shape, self._outputs, self.shapes))
        core = OpFromGraph(self._inputs, outputs, on_unused_input="ignore")
        ins = ",".join(f"(i{k})" for k in range(len(self._inputs)))
        outs = ",".join(f"(o{k})" if shape else "()" for k, shape in enumerate(self.shapes))
        rows = [pt.tensor(shape=(None, *vector.type.shape)) for vector in self._inputs]
        batched = Blockwise(core, signature=f"{ins}->{outs}")
        return pm.compile(rows, batched(*rows, return_list=True))
