"""Importance sampling of a `Density` within constraints. `integrator.py` is the place to start."""
