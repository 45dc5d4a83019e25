"""Masses under Dirichlet distributions."""
