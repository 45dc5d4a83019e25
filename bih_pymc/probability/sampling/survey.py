"""TRANSITIONAL."""

from dataclasses import dataclass

from bih_pymc.probability import density


@dataclass(frozen=True)
class Structure(density.Structure):
    has_draws: bool = True
    integrand: object = None
