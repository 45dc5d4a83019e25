"""Encompassing priors, for the `prior=` argument of `evaluate` and of the builders."""

from bih_pymc.priors.approximate import ApproximateFractional
from bih_pymc.priors.correlations import LKJ
from bih_pymc.priors.dirichlet import Dirichlet
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.linear import (
    Conjugate,
    ExpectedPosterior,
    Fractional,
    Hierarchical,
    Intrinsic,
    TestStatistic,
    ZellnerSiow,
)

__all__ = [
    "LKJ",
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
