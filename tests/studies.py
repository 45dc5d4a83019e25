"""One small synthetic study for each kind of source, with hypotheses and a term that none of them uses."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import bih_pymc as bih
from tests.examples import scores


def rows(seed=1):
    data = scores(seed, (20, 24, 22))
    return data.assign(
        hit=(data.y > 11.2) * 1, site=np.arange(len(data)) % 11, time=np.exp(-data.y), seen=1
    )


BUILDERS = {
    "anova": (lambda d: bih.anova("y ~ g + x", d), "a < b < c; a = b", "beta[x] * 2"),
    "unequal": (
        lambda d: bih.anova("y ~ g", d, equal_var=False),
        "a < b < c; a = b",
        "sigma2[a] / sigma2[b]",
    ),
    "student": (lambda d: bih.anova("y ~ g", d, errors="t"), "a < b; a = b", "nu"),
    "regression": (
        lambda d: bih.regression("y ~ g + x", d),
        "mu[a] < mu[b] & x > 0; g[c] = 0",
        "sqrt(sigma2)",
    ),
    "logistic": (
        lambda d: bih.anova("hit ~ g", d, family="bernoulli"),
        "a < b; a = b",
        "exp(c - a)",
    ),
    "cox": (
        lambda d: bih.regression("time ~ g", d, family="cox", event="seen"),
        "mu[a] < mu[b]; g[c] = 0",
        "exp(g[c])",
    ),
    "multilevel": (
        lambda d: bih.multilevel("y ~ g + x + (1 | site)", d),
        "mu[a] < mu[b]; x = 0",
        "sigma2",
    ),
    "repeated": (
        lambda d: bih.repeated_measures(d, ["x", "z"], between="h"),
        "mu[u, x] > mu[v, x]; mu[u, z] = mu[v, z]",
        "mu[:, x] - mu[:, z]",
    ),
    "outcomes": (
        lambda d: bih.anova("c(y, x) ~ h", d),
        "mu[u, y] > mu[v, y]; mu[u, x] = mu[v, x]",
        "Sigma[x, y]",
    ),
    "paths": (
        lambda d: bih.path_model(["x ~ z", "y ~ x + z"], d),
        "beta[z, x] * beta[x, y] > 0; beta[z, y] = 0",
        "beta[x, y] / 2",
    ),
    "correlations": (
        lambda d: bih.correlations(d, ["y", "x", "z"]),
        "r[y, x] > 0; r[y, x] = 0",
        "r[y, z]",
    ),
    "table": (
        lambda d: bih.contingency_table(d, ["h", "hit"], given="h"),
        "p[u, 1] > p[v, 1]; p[u, 1] = p[v, 1]",
        "p[u, 0]",
    ),
    "meta": (
        lambda d: bih.meta_analysis(d.assign(se=0.1 + d.index / 200), "z", "se"),
        "mu < 0; tau = 0",
        "tau**2",
    ),
    "classes": (
        lambda d: bih.latent_class(
            pd.DataFrame({"i": d.y > 11, "j": d.x > 5, "k": d.y + d.x > 16}) * 1, 2
        ),
        "p[1, :] < p[2, :]; p[1, i] < p[2, i] & p[1, j] < p[2, j]",
        "w[1]",
    ),
}
OTHERS = {
    "fit": (lambda d: smf.ols("y ~ x + z", d).fit(), "x > 0; z = 0", "x + z"),
    "estimates": (
        lambda d: bih.from_estimates({"m": d.z.mean(), "k": 0.2}, np.eye(2), 9),
        "m > 0; m = 0",
        "k",
    ),
    "pool": (
        lambda d: bih.pool([bih.anova("y ~ g", d.assign(y=d.y + d.z * k / 9)) for k in range(3)]),
        "a < b; a = b",
        "c",
    ),
}


def names(studies):
    """The names of some studies as parameters of a test, of which those with long chains are slow."""
    slow = pytest.mark.slow
    return [pytest.param(x, marks=slow) if x in ("student", "classes") else x for x in studies]
