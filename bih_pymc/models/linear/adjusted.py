"""A linear model with normal errors, once its likelihood is adjusted.

The design becomes `X @ C`, and each variance keeps only a share of its residuals and of their degrees of
freedom. The result is a linear model again, so that all of its solvers serve.
"""

from dataclasses import replace
from typing import NamedTuple

from bih_pymc.assumptions.adjustment import Adjustment, CoefficientMap, Tails
from bih_pymc.models.linear.group_variances import LinearData
from bih_pymc.models.regression.likelihoods import Discount, Gaussian
from bih_pymc.models.regression.spec import RegressionSpec


class AdjustedLinear(NamedTuple):
    """The same likelihood as sufficient statistics, and as rows with the map of their coefficients."""

    data: LinearData
    spec: RegressionSpec
    mapped: CoefficientMap | None = None


def adjusted_linear(
    spec: RegressionSpec, data: LinearData, adjustment: Adjustment | None, tails: Tails | None
) -> AdjustedLinear:
    """Apply any adjustment and any tails."""
    if not (adjustment or tails):
        return AdjustedLinear(data, spec)
    tails, squares = tails or Tails(), data.squares
    shares = tails.shares(squares.dfs)
    if (shares < 1).any():
        assert isinstance(spec.likelihood, Gaussian)
        discount = Discount((1 - shares) * squares.dfs, (1 - shares) * squares.residuals)
        spec = replace(spec, likelihood=replace(spec.likelihood, discount=discount))
    if adjustment is None:
        return AdjustedLinear(data.adjusted(None, shares), spec)
    adjustment = adjustment.scaled(tails)
    return AdjustedLinear(
        data.adjusted(adjustment, shares), spec, CoefficientMap(adjustment, Tails())
    )
