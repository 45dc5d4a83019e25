"""What a model observes, as far as is needed to tell whether two have the same data."""

import math
from collections.abc import Mapping
from itertools import pairwise

import pymc as pm

from bih_pymc.errors import ModelError
from bih_pymc.graphs.batches import constant_value, shape_of
from bih_pymc.models.base import Moments, Observed

_SAME_DATA = 1e-6
"""The relative difference in moments that single precision can leave between copies of one data set."""


def model_moments(model: pm.Model) -> Moments | None:
    """Return the moments of a model's observed values, unless a Potential may hold more data."""
    if model.potentials:
        return None
    parts = [constant_value(model.rvs_to_values[rv]).astype(float) for rv in model.observed_RVs]
    return Moments(*(sum(float((x**power).sum()) for x in parts) for power in range(3)))


def require_comparable(models: Mapping[str, Observed]) -> None:
    """Refuse to compare the marginal likelihoods of different data."""
    if len({seen.given for seen in models.values()} - {None}) > 1:
        raise ModelError(
            "Tables can be compared only if given= fixes the same totals in each, and Cox models "
            "only if they have the same rows and strata."
        )
    known = {name: seen.moments for name, seen in models.items() if seen.moments}
    for (a, one), (b, other) in pairwise(known.items()):
        has_same_sum = abs(one.total - other.total) <= _SAME_DATA * math.sqrt(
            one.size * one.squares
        )
        if one.size != other.size:
            fault = f"{a!r} has {one.size:,.0f} observations and {b!r} has {other.size:,.0f}"
            remedy = "Drop the rows with missing values before you build the models."
        elif not (has_same_sum and math.isclose(one.squares, other.squares, rel_tol=_SAME_DATA)):
            fault = f"{a!r} and {b!r} observe other values"
            remedy = "Give them the same rows, and do not transform or standardise the outcome."
        else:
            continue
        raise ModelError(f"Only models of the same data can be compared, but {fault}. {remedy}")


def observed_sizes(sizes: Mapping[str, int]) -> str:
    """Describe the sample size of a model that no builder made."""
    told = (
        f"{size:,} observed {'value' if size == 1 else 'values'} of {name}"
        for name, size in sizes.items()
    )
    return " and ".join(told) or "not recorded in the model"


def model_sizes(model: pm.Model) -> str:
    """Describe how many values each observed variable of a model holds."""
    return observed_sizes({rv.name: math.prod(shape_of(rv)) for rv in model.observed_RVs})
