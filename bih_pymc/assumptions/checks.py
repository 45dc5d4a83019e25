"""The record of one check, and the rule by which its evidence becomes the weight of an adjustment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from bih_pymc.errors import ModelError

_NO_WEIGHT, _FULL_WEIGHT = 1.5, 3.0
"""In normal scores of a two-sided test. The first leaves 87% of sound data with their exact result.

The weight rises evenly between them, so that no small change of the data makes a large one of a result.
"""
CLEAR = 0.005
"""A failure that no adjustment mends is mentioned below this p value, which sound data seldom reach."""
HEAVY_TAILS = (
    "Browne (1984). Asymptotically distribution-free methods for the analysis of covariance structures. "
    "British Journal of Mathematical and Statistical Psychology, 37, 62-83."
)
CURVATURE_ADJUSTMENT = (
    "Chandler & Bate (2007). Inference for clustered data using the independence loglikelihood. "
    "Biometrika, 94, 167-183."
)
SMALL_SAMPLES = (
    "Bell & McCaffrey (2002). Bias reduction in standard errors for linear regression with multi-stage "
    "samples. Survey Methodology, 28, 169-181."
)


@dataclass(frozen=True)
class AssumptionCheck:
    """What was checked, what was found, and what was done."""

    assumption: str
    """A few words, such as "equal variances"."""
    p_value: float
    """Allowing for the number of tests behind it. NaN if the user's arguments settle the matter."""
    finding: str = ""
    """A clause that says how the assumption fails, such as "the variance changes with x"."""
    weight: float = 0.0
    """How far the model was adjusted, from 0 for not at all to 1."""
    action: str = ""
    """A clause that says what was done, such as "the standard errors are robust to that"."""
    fuller_model: str = ""
    """What to write for a model that has what this one lacks, if there is one."""
    references: tuple[str, ...] = ()
    is_mendable: bool = True
    """Whether other standard errors would mend the failure."""
    changes_meaning: bool = False
    """Whether the failure changes what a parameter means, so that no hypothesis can be called supported."""
    consequence: str = ""
    """A clause that says what then follows, if it is not that an effect has no one size."""
    hypothesis: str = ""
    """The name of the one hypothesis whose Bayes factor the failure leaves open, if it is not all of them."""


def read_robust(robust: object) -> bool | None:
    """Refuse anything but True, False and None."""
    if not (robust is None or isinstance(robust, bool | np.bool_)):
        raise ModelError(f"robust must be True, False or None, but it is {robust!r}.")
    return None if robust is None else bool(robust)


def among(p_value: float, tests: int) -> float:
    """Return the chance that the least of so many independent p values is as small (Šidák, 1967)."""
    return -math.expm1(tests * math.log1p(-p_value)) if p_value < 1 else 1.0


def least_of(p_values: Sequence[float]) -> tuple[int, float]:
    """Return the place of the least of some p values, and its value `among` them."""
    place = int(np.argmin(p_values))
    return place, among(float(p_values[place]), len(p_values))


def weight_of(p_value: float, robust: bool | None = None) -> float:
    """Return the weight of an adjustment: by the evidence for it, unless the user has set `robust`."""
    if robust is not None:
        return float(robust)
    return float(np.clip((-ndtri(p_value / 2) - _NO_WEIGHT) / (_FULL_WEIGHT - _NO_WEIGHT), 0, 1))


def p_value_at_weight(weight: float) -> float:
    """Invert `weight_of`."""
    return float(2 * ndtr(-_NO_WEIGHT - weight * (_FULL_WEIGHT - _NO_WEIGHT)))
