import numpy as np
import pytest
from scipy import integrate, stats

from bih_pymc.probability.kernels import truncated as kernel

HEIGHTS = {
    kernel.NORMAL: lambda t, a, b: -(t**2) / 2,
    kernel.GAMMA: lambda t, a, b: a * t - b * np.exp(t),
    kernel.BETA: lambda t, a, b: a * t - (a + b) * np.logaddexp(0, t),
}


@pytest.mark.parametrize(
    ("kind", "a", "b", "low", "high"),
    [
        (kernel.NORMAL, 1, 1, -np.inf, np.inf),
        (kernel.NORMAL, 1, 1, -0.5, 3),
        (kernel.NORMAL, 1, 1, 40, np.inf),
        (kernel.NORMAL, 1, 1, -40.01, -40),
        (kernel.GAMMA, 0.2, 3, -np.inf, np.inf),
        (kernel.GAMMA, 81_357, 1, np.log(81_357 + 40 * 285), np.inf),
        (kernel.GAMMA, 2500, 1, -np.inf, np.log(500)),
        (kernel.BETA, 0.5, 0.5, -np.inf, np.inf),
        (kernel.BETA, 1000, 9000, -0.5, np.inf),
        (kernel.BETA, 3, 1, -1, 0.5),
    ],
)
def test_draws_follow_the_truncated_density_even_forty_sds_out(kind, a, b, low, high):
    rng = np.random.default_rng(1)
    arguments = kind, float(a), float(b), float(low), float(high), rng
    draws = np.array([kernel.truncated(*arguments) for _ in range(4000)])
    reach = 2 * np.ptp(draws)
    grid = np.linspace(max(low, draws.min() - reach), min(high, draws.max() + reach), 100_001)
    heights = HEIGHTS[kind](grid, a, b)
    cdf = integrate.cumulative_trapezoid(np.exp(heights - heights.max()), initial=0)
    assert low < draws.min() <= draws.max() < high
    assert stats.kstest(np.interp(draws, grid, cdf / cdf[-1]), "uniform").pvalue > 1e-4
