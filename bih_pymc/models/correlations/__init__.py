"""Correlations, plain or partial, in one group or several."""
