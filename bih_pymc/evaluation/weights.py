"""Prior probabilities of the hypotheses."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd

from bih_pymc.errors import HypothesisError, listing, suggestion
from bih_pymc.hypotheses import COMPLEMENT, UNCONSTRAINED

type Weights = Sequence[float] | Mapping[str, float] | None


def read_weights(weights: Weights, names: Sequence[str]) -> dict[str, float]:
    """Return a weight for each hypothesis. Hu and Hc get the mean weight unless they are named."""
    extra = (UNCONSTRAINED, COMPLEMENT)
    if weights is None:
        return dict.fromkeys([*names, *extra], 1.0)
    if isinstance(weights, Mapping | pd.Series):
        given = dict(weights)
    elif np.ndim(weights) == 1 and len(weights) == len(names):
        given = dict(zip(names, weights, strict=True))
    else:
        raise HypothesisError(f"weights needs one number for each of {listing(names)}.")
    for name, weight in given.items():
        if name not in (*names, *extra):
            hint = suggestion(str(name), [*names, *extra])
            raise HypothesisError(f"weights names {name!r}, which is not a hypothesis. {hint}")
        if not (isinstance(weight, Real) and 0 <= weight < math.inf):
            raise HypothesisError(f"The weight of {name} must be 0 or more, but it is {weight!r}.")
    if lacking := [name for name in names if name not in given]:
        raise HypothesisError(f"weights has no entry for {listing(lacking)}.")
    mean = float(np.mean([given[name] for name in names]))
    if not mean:
        raise HypothesisError("At least one hypothesis needs a weight above 0.")
    return {name: float(given.get(name, mean)) for name in (*names, *extra)}
