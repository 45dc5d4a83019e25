"""An estimate with its covariance, and the likelihood behind it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bih_pymc.errors import ModelError, listing
from bih_pymc.hypotheses import Array

_NORMAL_FALL = 0.5
"""By how much a normal log likelihood falls, one standard error from its maximum."""
_TOLERATED = 10
"""The factor by which the real fall may differ. It is wide, so that only a degenerate fit is refused."""


class LikelihoodSurface(NamedTuple):
    """The log likelihood around some estimates, which the GORIC maximises under constraints."""

    log_value: Callable[[Array, Array], float]
    """Takes the estimated parameters, and the steps of the `others` from their best values, in SEs."""
    others: int = 0
    """The number of further parameters that must be maximised over as well."""
    nuisance: int = 1
    """The number of further parameters that an information criterion counts."""
    is_elliptical: bool = False
    """Whether it falls with the distance from the estimates that their covariance measures."""


@dataclass(frozen=True, eq=False)
class PointEstimate:
    """The estimates of the parameters at some positions, with a factor of their covariance."""

    positions: Sequence[int]
    estimates: Array
    """Of shape (k,), with one for each position."""
    cov_factor: Array
    """A matrix with k rows such that `cov_factor @ cov_factor.T` is their covariance."""
    cases: float | None = None
    """The sample size, if it is known."""
    likelihood: LikelihoodSurface | None = None
    draws: float = math.inf
    """The number of independent draws or imputations that they are the mean of."""
    scatter: Array | None = None
    """A factor of the covariance between those."""
    logged: frozenset[int] = frozenset()
    """The positions of the parameters that are estimated as their logarithms."""


def require_normal_shape(point: PointEstimate, names: Mapping[int, str], remedy: str) -> None:
    """Refuse the named parameters whose standard errors do not describe the likelihood's shape."""
    assert point.likelihood is not None
    log_value, others = point.likelihood.log_value, np.zeros(point.likelihood.others)
    top, odd = log_value(point.estimates, others), []
    for position, name in names.items():
        row = point.cov_factor[point.positions.index(position)]
        step = point.cov_factor @ row / np.linalg.norm(row)
        with np.errstate(all="ignore"):
            falls = [top - log_value(point.estimates + side, others) for side in (step, -step)]
        if not all(1 / _TOLERATED < fall / _NORMAL_FALL < _TOLERATED for fall in falls):
            odd.append(name)
    if odd:
        raise ModelError(
            f"The estimate of {listing(odd)} is infinite, or its standard error means nothing, as "
            f"when the data are separated or a group has no events. {remedy}"
        )
