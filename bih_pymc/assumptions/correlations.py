"""What heavy tails mean for a correlation.

Under normality, Fisher's z of a correlation has the variance 1 / (n - 3). Otherwise that depends on the
fourth moments, and can be several times as large (Browne, 1984). Those moments and the jackknife estimate it.
Mardia's (1970)
kurtosis of the two columns says how far to trust that estimate over the model.
"""

import math

import numpy as np
from scipy.special import ndtr

from bih_pymc.assumptions.checks import among
from bih_pymc.assumptions.variances import Kurtosis
from bih_pymc.hypotheses import Array

_FEWEST_ROWS = 8
"""With fewer, fourth moments say nothing."""


def kurtosis_of_pair(pair: Array) -> Kurtosis:
    """Test some residuals (n, 2). The `excess` is that of a variance whose error is as much too small."""
    pair, n = pair - pair.mean(axis=0), len(pair)
    scatter = pair.T @ pair
    if n < _FEWEST_ROWS or np.linalg.det(scatter) <= 1e-12 * scatter[0, 0] * scatter[1, 1]:
        return Kurtosis(0.0, 1.0)
    products = pair[:, [0, 0, 1]] * pair[:, [0, 1, 1]]
    first, both, second = (products.sum(axis=0) - products * n / (n - 1)).T
    without = both / np.sqrt((first * second).clip(1e-300))
    ratio = float(np.arctanh(without.clip(-1 + 1e-9, 1 - 1e-9)).var() * (n - 1) * (n - 3))
    x, y = (pair / pair.std(axis=0)).T
    r = np.mean(x * y)
    # Where a few rows dominate, the jackknife overstates the variance and the moments understate it.
    ratio = math.sqrt(ratio * np.var(x * y - r / 2 * (x**2 + y**2)) / (1 - r**2) ** 2)
    distances = n * np.vecdot(pair @ np.linalg.inv(scatter), pair)
    mean = 8 * (n - 1) / (n + 1)
    variance = 64 * (n - 3) ** 2 * (n - 1) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    sd = math.sqrt(math.log1p(variance / mean**2))  # Its logarithm is nearly normal.
    p_value = float(ndtr(-math.log(np.mean(distances**2) / mean) / sd - sd / 2))
    return Kurtosis(2 * (ratio - 1), p_value)


def heaviest(found: list[Kurtosis]) -> Kurtosis:
    """Return the test that takes most from its correlation, once its p value allows for the others."""
    shared = (each._replace(p_value=among(each.p_value, len(found))) for each in found)
    return min(shared, key=lambda each: (each.efficiency(), -each.excess))
