"""Distributions whose coefficients are normal given some variances, and their masses."""
