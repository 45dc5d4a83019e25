"""Masses under normal distributions, and under mixtures of them over variances."""
