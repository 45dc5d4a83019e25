"""Encompassing priors, for the `prior=` argument of `evaluate` and of the builders."""

from bih_pymc.priors.approximate import ApproximateFractional
from bih_pymc.priors.conjugate import Conjugate
from bih_pymc.priors.dirichlet import Dirichlet
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.expected import ExpectedPosterior
from bih_pymc.priors.fractional import Fractional
from bih_pymc.priors.hierarchical import Hierarchical
from bih_pymc.priors.intrinsic import Intrinsic
from bih_pymc.priors.statistic import TestStatistic
from bih_pymc.priors.zellner_siow import ZellnerSiow

__all__ = [
    "ApproximateFractional",
    "Conjugate",
    "Dirichlet",
    "Encompassing",
    "ExpectedPosterior",
    "Fractional",
    "Hierarchical",
    "Intrinsic",
    "TestStatistic",
    "ZellnerSiow",
]
