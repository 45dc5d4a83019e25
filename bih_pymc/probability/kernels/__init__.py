"""Compiled loops that the samplers share. They use plain loops, which compile faster than arrays."""
