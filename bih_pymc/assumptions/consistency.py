"""Whether a family's estimates agree with ones that do not need its shape (Hausman, 1978).

Beta and Weibull estimates are biased if the outcome has another shape, which no sandwich mends. The mean
proportion, and the hazard ratio of the partial likelihood, stay right. Where the two estimates differ by
more than chance, the square of their difference is added to the covariance, as a bias is in a mean
squared error.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from bih_pymc.assumptions.adjustment import Adjustment, Assessment
from bih_pymc.assumptions.checks import AssumptionCheck, weight_of
from bih_pymc.assumptions.sandwich import Sandwich
from bih_pymc.hypotheses import Array

_LEAST_EXCESS = 0.1
"""The least variance of a difference, over the estimate's own. A smaller one is not well estimated, and a
bias of that order changes no conclusion."""


def with_bias(
    assessment: Assessment,
    estimates: Array,
    cov_factor: Array,
    other: tuple[Array, Array],
    words: AssumptionCheck,
    robust: bool | None,
) -> Assessment:
    """Add the check. `other` has the second estimate's distance and covariance, whitened by `cov_factor`."""
    difference, cov = other
    values, axes = np.linalg.eigh(cov)
    statistic = ((difference @ axes) ** 2 / (values - 1).clip(_LEAST_EXCESS)).sum()
    check = replace(words, p_value=float(chdtrc(len(values), statistic)))
    if not (weight := weight_of(check.p_value, False if robust is False else None)):
        return assessment._replace(checks=(*assessment.checks, check))
    check = replace(check, weight=weight, action="the standard errors cover that difference")
    unit = np.eye(len(estimates))
    own = assessment.adjustment or Adjustment(
        estimates, cov_factor, unit, [(weight, Sandwich(cov_factor, unit))]
    )
    bias = np.linalg.solve(own.cov_factor, cov_factor @ difference)
    adjustment = replace(own, ratio=own.ratio + weight * np.outer(bias, bias))
    return assessment._replace(checks=(*assessment.checks, check), adjustment=adjustment)
