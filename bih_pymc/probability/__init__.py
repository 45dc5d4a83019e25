"""Estimates of the mass of a hypothesis under a distribution. Nothing here knows a model."""
