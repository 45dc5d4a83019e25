"""TRANSITIONAL."""

from bih_pymc.probability.sampling.integrator import Integrator


class ConcaveIntegrator(Integrator):
    def __init__(self, target, rng, structure, mode):
        super().__init__(target, rng, structure)
