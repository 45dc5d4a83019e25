"""Recursive systems of regressions on observed variables."""
