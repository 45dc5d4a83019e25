"""A whole Gibbs chain for independent gamma or beta variables under linear constraints."""

import numpy as np
from numpy.typing import NDArray

from bih_pymc.probability.kernels.compiling import chained
from bih_pymc.probability.kernels.truncated import Floats, sweep_shapes


@chained
def run_chain(
    kind: int,
    x: Floats,
    a: Floats,
    b: Floats,
    groups: NDArray[np.bool_],
    rows: Floats,
    constants: Floats,
    rng: np.random.Generator,
    out: Floats,
) -> None:
    """Write the state after each sweep in a row of `out`. The arguments are those of `sweep_shapes`."""
    for draw in range(len(out)):
        sweep_shapes(kind, x, a, b, groups, rows, constants, rng)
        for j in range(len(x)):
            out[draw, j] = x[j]
