"""Encompassing priors, for the `prior=` argument of `evaluate` and of the builders."""

from bih_pymc.priors.approximate import ApproximateFractional
from bih_pymc.priors.dirichlet import Dirichlet
from bih_pymc.priors.encompassing import Encompassing

__all__ = ["ApproximateFractional", "Dirichlet", "Encompassing"]
