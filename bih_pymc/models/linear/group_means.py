"""TRANSITIONAL."""

from bih_pymc.models.linear.group_variances import require_equal_var

__all__ = ["require_equal_var"]
