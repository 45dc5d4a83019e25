"""Integrate a model's random effects out, without bias. Begin with `integrator.py`."""
