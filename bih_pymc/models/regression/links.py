"""The logit and the probit link, each as the distribution of a latent error."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy import special

from bih_pymc.hypotheses import Array


class Derivatives(NamedTuple):
    """The first derivative of a log density, and minus the second, in the shape of its argument."""

    score: Array
    curvature: Array


@dataclass(frozen=True)
class Link:
    """A symmetric distribution, whose quantile function is the link."""

    sd: float
    quantile: Callable[[float], float]
    log_cdf: Callable[[Array], Array]
    derivatives: Callable[[Array], Derivatives]
    """The derivatives of `log_cdf`."""
    ordered: type[pm.OrderedLogistic | pm.OrderedProbit]
    """PyMC's distribution of ordered categories under this link."""
    as_normals: tuple[tuple[float, float], ...] = ((1.0, 1.0),)
    """The weight and the SD of each centred normal in a mixture that has this distribution."""

    def chance(self, eta: Array, variance: Array | float, library: ModuleType) -> Array:
        """Return the probability at a predictor, averaged over normal noise with some variance."""
        if len(self.as_normals) > 1 and np.isscalar(variance) and not variance:
            return 1 / (1 + library.exp(-eta.clip(-700, 700)))
        erfc = special.erfc if library is np else library.erfc
        return sum(  # type: ignore[return-value]
            weight * erfc(-eta / library.sqrt(2 * (sd**2 + variance))) / 2
            for weight, sd in self.as_normals
        )


def _log_expit(x: Array) -> Array:
    logs = np.exp(-x)
    if logs.max(initial=0.0) < math.inf:
        return np.negative(np.log1p(logs, out=logs), out=logs)
    return special.log_expit(x)  # This never overflows, but takes ten times as long.


def _of_log_expit(x: Array) -> Derivatives:
    miss = 1 / (1 + np.exp(x))
    return Derivatives(miss, miss * (1 - miss))


def _of_log_ndtr(x: Array) -> Derivatives:
    hazard = math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2))
    return Derivatives(hazard, hazard * (hazard + x))


_LOGISTIC_SD = math.pi / math.sqrt(3)
_LOGISTIC_MIXTURE = (
    (0.09786813, 0.9721464),
    (0.39180664, 1.384561),
    (0.37171119, 1.9355858),
    (0.12772077, 2.6661031),
    (0.01089327, 3.6583349),
)
"""The logistic is a scale mixture of normals (Monahan & Stefanski, 1992). This fitted one errs by 1e-6."""
LINKS = {
    "logit": Link(
        _LOGISTIC_SD,
        special.logit,
        _log_expit,
        _of_log_expit,
        pm.OrderedLogistic,
        _LOGISTIC_MIXTURE,
    ),
    "probit": Link(1.0, special.ndtri, special.log_ndtr, _of_log_ndtr, pm.OrderedProbit),
}
