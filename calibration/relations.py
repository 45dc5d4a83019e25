"""Synthetic worlds for correlations, several outcomes, paths, and independence in a table."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import bih_pymc as bih
from calibration.worlds import VARIANCE, Rng, Theory, World, X, noise, rises


def _matrix(r: np.ndarray) -> np.ndarray:
    return np.array([[1, r[0], r[1]], [r[0], 1, r[2]], [r[1], r[2], 1]])


def _uniform(rng: Rng, ties: tuple[int, ...] = (0, 1, 2)) -> np.ndarray:
    while np.linalg.det(_matrix(r := rng.uniform(-1, 1, 3)[list(ties)])) <= 0:
        pass
    return r


def _columns(r: np.ndarray, rng: Rng) -> pm.Model:
    values = rng.multivariate_normal([0, 5, -5], _matrix(r), 12) * [1, 10, 0.1]
    values[:2, 0] = values[2, 1] = np.nan
    names = list("abc")
    return bih.correlations(
        pd.DataFrame(values, columns=names), names, as_is=names, prior=bih.priors.LKJ(1)
    )


def _outcomes(mu: np.ndarray, rng: Rng) -> pm.Model:
    cov, groups = stats.invwishart.rvs(3, 4 * np.eye(2), random_state=rng), np.arange(10) % 2
    values = rng.multivariate_normal([0, 0], cov, 10) + mu.reshape(2, 2)[groups]
    values[:2, 1] = np.nan
    data = pd.DataFrame(values, columns=["y", "z"]).assign(g=np.array(["a", "b"])[groups])
    prior = bih.priors.Encompassing(0, 1, sigma2_scale=4)
    return bih.anova("c(y, z) ~ g", data, as_is=["y", "z"], prior=prior)


def _paths(beta: np.ndarray, rng: Rng) -> pm.Model:
    x = X[:10, 0]
    m = beta[0] * x + noise(rng, 10)
    data = pd.DataFrame({"x": x, "m": m, "y": beta[1] * x + beta[2] * m + noise(rng, 10)})
    prior = bih.priors.Encompassing(0, 1, **VARIANCE)
    return bih.path_model(["m ~ 0 + x", "y ~ 0 + x + m"], data, as_is=["m", "y"], prior=prior)


def _crossing(p: np.ndarray, rng: Rng) -> pm.Model:
    data = pd.DataFrame(
        {"row": list("aaabbb"), "column": list("xyzxyz"), "n": rng.multinomial(25, p)}
    )
    return bih.contingency_table(data, ["row", "column"], "n", prior=bih.priors.Dirichlet(1))


INDIRECT = "beta[x, m] * beta[m, y]"
WORLDS = {
    "correlations": World(
        _uniform,
        _columns,
        ("r",),
        (
            Theory("r[a, b] < r[a, c] < r[b, c]", rises),
            Theory("r > 0", lambda r: r.min() > 0),
            Theory(
                "r[a, b] = r[a, c] > r[b, c]",
                lambda r: r[1] > r[2],
                lambda rng: _uniform(rng, (0, 0, 2)),
            ),
        ),
        {"precision": 0.1},
    ),
    "several outcomes": World(
        lambda rng: rng.normal(size=4),
        _outcomes,
        ("mu",),
        (
            Theory("mu[a, :] > mu[b, :]", lambda x: (x[:2] > x[2:]).all()),
            Theory("mu[a, :] = mu[b, :]", prior=lambda rng: np.tile(rng.normal(0, 0.5**0.5, 2), 2)),
        ),
        {"precision": 0.1},
    ),
    "path_model": World(
        lambda rng: rng.normal(size=3),
        _paths,
        ("paths",),
        (
            Theory(f"{INDIRECT} > beta[x, y] > 0", lambda x: x[0] * x[2] > x[1] > 0),
            Theory(f"{INDIRECT} < 0", lambda x: x[0] * x[2] < 0),
            Theory(
                f"{INDIRECT} > 0 & beta[x, y] = 0",
                lambda x: x[0] * x[2] > 0,
                lambda rng: rng.normal(size=3) * [1, 0, 1],
            ),
        ),
        {"precision": 0.1},
    ),
    "independence": World(
        lambda rng: rng.dirichlet(np.ones(6)),
        _crossing,
        ("p",),
        (
            Theory("P(a | x) > P(a | y)", lambda p: p[0] * p[4] > p[1] * p[3]),
            Theory(
                "independent(row, column)",
                prior=lambda rng: np.kron(rng.dirichlet([3, 3]), rng.dirichlet([2, 2, 2])),
            ),
        ),
    ),
}
