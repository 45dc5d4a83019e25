"""The logit and the probit link, each as the distribution of a latent error."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable
from scipy import special

from bih_pymc.hypotheses import Array


class Derivatives(NamedTuple):
    """The first derivative of a log density, and minus the second, in the shape of its argument."""

    score: Array
    curvature: Array


@dataclass(frozen=True)
class Link:
    """A symmetric distribution, whose quantile function is the link."""

    name: str
    sd: float
    quantile: Callable[[float], float]
    log_cdf: Callable[[Array], Array]
    derivatives: Callable[[Array], Derivatives]
    """The derivatives of `log_cdf`."""
    probability: Callable[[TensorVariable], TensorVariable]
    """The distribution function, in PyTensor."""
    ordered: type[pm.OrderedLogistic | pm.OrderedProbit]
    """PyMC's distribution of ordered categories under this link."""


def _logistic_log_cdf(x: Array) -> Array:
    logs = np.exp(-x)
    if logs.max(initial=0.0) < math.inf:
        return np.negative(np.log1p(logs, out=logs), out=logs)
    return special.log_expit(x)  # This never overflows, but takes ten times as long.


def _logistic_derivatives(x: Array) -> Derivatives:
    miss = 1 / (1 + np.exp(x))
    return Derivatives(miss, miss * (1 - miss))


def _normal_derivatives(x: Array) -> Derivatives:
    hazard = math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2))
    return Derivatives(hazard, hazard * (hazard + x))


LINKS = {
    "logit": Link(
        "logit",
        math.pi / math.sqrt(3),
        special.logit,
        _logistic_log_cdf,
        _logistic_derivatives,
        pm.math.invlogit,
        pm.OrderedLogistic,
    ),
    "probit": Link(
        "probit",
        1.0,
        special.ndtri,
        special.log_ndtr,
        _normal_derivatives,
        pm.math.invprobit,
        pm.OrderedProbit,
    ),
}
