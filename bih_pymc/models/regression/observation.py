"""An observed variable of a PyMC model, whose rows may have weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorLike, TensorVariable

from bih_pymc.hypotheses import Array


class Observation(NamedTuple):
    """A distribution of PyMC, its arguments, and what is observed of it."""

    kind: Any
    arguments: Mapping[str, Any]
    values: NDArray[Any]
    addend: TensorLike | None = None
    """Any term that is added to each row's log density."""
    core_dims: str = ""
    """The signature of the arguments and the value, such as `(m),(m,m)->(m)`, unless all are scalars."""

    def add(self, name: str, multipliers: Array | None = None) -> None:
        """Add the variable to the open model. The `multipliers` bear on its density, and not on its draws."""
        if multipliers is None and self.addend is None:
            self.kind(name, **self.arguments, observed=self.values)
            return
        weighted = _Weighted(self.kind, tuple(self.arguments))
        changes = (
            1.0 if multipliers is None else multipliers,
            0.0 if self.addend is None else self.addend,
        )
        inputs = map(pt.as_tensor_variable, (*changes, *self.arguments.values()))
        pm.CustomDist(
            name,
            *inputs,
            dist=weighted.dist,
            logp=weighted.logp,
            signature=f"(),(),{self.core_dims}" if self.core_dims else None,
            observed=self.values,
            dtype=str(self.values.dtype),
        )


@dataclass(frozen=True)
class _Weighted:
    """The two functions of a `CustomDist`. Their inputs start with the multipliers and the addend."""

    kind: Any
    names: tuple[str, ...]

    def dist(self, *inputs: TensorVariable) -> TensorVariable:
        return self.kind.dist(**dict(zip(self.names, inputs[2:-1], strict=True)), size=inputs[-1])

    def logp(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        multipliers, addend, *arguments = inputs
        plain = self.kind.dist(**dict(zip(self.names, arguments, strict=True)))
        return multipliers * (pm.logp(plain, value) + addend)
