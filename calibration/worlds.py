"""For each family a fixed proper prior and synthetic data, simulated with NumPy and SciPy alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import bih_pymc as bih
from tests.user_models import tree

type Rng = np.random.Generator

VARIANCE = {"sigma2_scale": 2.0, "sigma2_df": 8.0}
X = np.random.default_rng(0).normal(size=(24, 2)) @ [[1, 0.6], [0, 0.8]]
FAMILIES = (
    "bernoulli",
    "binomial",
    "poisson",
    "negativebinomial",
    "cumulative",
    "lognormal",
    "gamma",
    "beta",
    "beta_binomial",
    "zero_inflated_poisson",
    "zero_inflated_negativebinomial",
    "weibull",
)
COV = np.array([[0.75, 0.4], [0.4, 0.75]])


@dataclass(frozen=True)
class Theory:
    """A hypothesis as text and as a test. One with an equality draws from its own prior."""

    text: str
    holds: Callable[[np.ndarray], bool] = lambda x: True
    prior: Callable[[Rng], np.ndarray] | None = None


@dataclass(frozen=True)
class World:
    """A prior of the named parameters, and a way from them to the arguments of `evaluate`."""

    prior: Callable[[Rng], np.ndarray]
    observe: Callable[[np.ndarray, Rng], Any]
    variables: tuple[str, ...]
    theories: tuple[Theory, ...]
    options: Mapping[str, Any] = field(default_factory=dict)

    def truth(self, theory: Theory, rng: Rng) -> np.ndarray:
        """Draw parameters under a hypothesis, by rejection."""
        while not theory.holds(x := (theory.prior or self.prior)(rng)):
            pass
        return x


def rises(x: np.ndarray) -> bool:
    """Test a full order."""
    return bool((np.diff(x) > 0).all())


def noise(rng: Rng, size: int) -> np.ndarray:
    """Draw a variance from its prior, and normal errors with it."""
    df, scale = VARIANCE["sigma2_df"], VARIANCE["sigma2_scale"]
    return rng.normal(size=size) * np.sqrt(df * scale / rng.chisquare(df))


def _normal(*names: str, **more: float) -> bih.priors.Encompassing:
    return bih.priors.Encompassing(dict.fromkeys(names, 0), dict.fromkeys(names, 1), **more)


def _tied(size: int) -> Callable[[Rng], np.ndarray]:
    """Return the standard normal prior under which the first two parameters are equal."""
    return lambda rng: np.append([rng.normal(0, 0.5**0.5)] * 2, rng.normal(size=size - 2))


def _anova(mu: np.ndarray, rng: Rng, prior: Any = None) -> pm.Model:
    groups = np.repeat([0, 1, 2], [2, 3, 5])
    data = pd.DataFrame({"y": mu[groups] + noise(rng, 10), "g": np.array(list("abc"))[groups]})
    return bih.anova("y ~ g", data, prior=prior or _normal("mu", **VARIANCE))


def _unequal(mu: np.ndarray, rng: Rng) -> pm.Model:
    parts = [mean + noise(rng, size) for mean, size in zip(mu, [2, 3, 5], strict=True)]
    data = pd.DataFrame({"y": np.concatenate(parts), "g": list("aabbbccccc")})
    return bih.anova("y ~ g", data, equal_var=False, prior=_normal("mu", **VARIANCE))


def _regression(beta: np.ndarray, rng: Rng) -> pm.Model:
    y = X[:8] @ beta[:2] + beta[2] * X[8:16, 0] + noise(rng, 8)
    data = pd.DataFrame({"y": y, "a": X[:8, 0], "b": X[:8, 1], "c": X[8:16, 0]})
    return bih.regression("y ~ 0 + a + b + c", data, prior=_normal("beta", **VARIANCE))


def _measures(mu: np.ndarray, rng: Rng) -> pm.Model:
    cov = stats.invwishart.rvs(4, 4 * np.eye(3), random_state=rng)
    data = pd.DataFrame(rng.multivariate_normal(mu, cov, 5), columns=list("abc"))
    return bih.repeated_measures(data, list("abc"), prior=_normal("mu", sigma2_scale=4))


def _multilevel(beta: np.ndarray, rng: Rng) -> pm.Model:
    site = np.repeat(np.arange(6), [2, 3, 3, 4, 5, 7])
    z = np.column_stack([np.ones(24), stats.zscore(X[:, 0], ddof=1)])
    mixers = stats.invgamma.rvs(0.5, scale=1 / VARIANCE["sigma2_scale"], size=2, random_state=rng)
    cov = stats.invwishart.rvs(3, 4 * np.diag(1 / mixers), random_state=rng)
    effects = rng.multivariate_normal([0, 0], cov, 6)[site]
    data = pd.DataFrame({"a": X[:, 0], "b": X[:, 1] / 3, "c": site % 2, "site": site})
    data["y"] = data[list("abc")] @ beta + (effects * z).sum(axis=1) + noise(rng, 24)
    prior = _normal("beta", **VARIANCE)
    return bih.multilevel("y ~ 0 + a + b + c + (1 + a | site)", data, prior=prior)


def _three_groups(size: int) -> pd.DataFrame:
    return pd.DataFrame({"g": np.repeat(list("abc"), size), "n": 1 + np.arange(3 * size) % 3})


def _half_t(rng: Rng, scale: float) -> float:
    return scale * abs(rng.standard_t(2))


def _shares(eta: np.ndarray, precision: float, rng: Rng) -> np.ndarray:
    return rng.beta(*precision * special.expit([eta, -eta]))


def _factors(cv: float, size: int, rng: Rng) -> np.ndarray:
    return rng.gamma(cv**-2, cv**2, size)


def _unrounded(draw: Callable[[], np.ndarray], most: float) -> np.ndarray:
    """Draw again while a value rounds to its bound. That depends little on the means."""
    while not ((y := draw()).min() > 1e-100 and y.max() < most):
        pass
    return y


def _choices(beta: np.ndarray, rng: Rng) -> pm.Model:
    """The three slopes are those of three categories against a fourth."""
    x = 1.5 * X[:, 0]
    utilities = np.outer(x, [0, *beta]) + rng.gumbel(size=(len(x), 4))
    # Rows with x = 0 tell nothing of the slopes, and make sure that every category occurs.
    data = pd.DataFrame({"x": [*x, 0, 0, 0, 0], "y": [*utilities.argmax(axis=1), 0, 1, 2, 3]})
    return bih.regression("y ~ 0 + x", data, family="categorical", prior=_normal("beta"))


def _outcomes(family: str, mu: np.ndarray, rng: Rng) -> pm.Model:
    data = _three_groups(15 if family == "cumulative" else 4)
    eta, options, prior = mu.repeat(len(data) // 3), {}, _normal("mu")
    match family:
        case "bernoulli":
            y, options = rng.normal(eta) > 0, {"link": "probit"}
        case "binomial":
            y, options = rng.binomial(data.n, special.expit(eta)), {"trials": "n"}
        case "poisson":
            y, options = rng.poisson(np.exp(eta) * data.n / 4), {"exposure": "years"}
        case "negativebinomial":
            spread, prior = _half_t(rng, 0.5) ** 2, _normal("mu", effect_scale=0.5)
            y = rng.poisson(np.exp(eta) * rng.gamma(1 / spread, spread, len(eta)))
        case "lognormal":
            y, prior = np.exp(eta + noise(rng, len(eta))), _normal("mu", **VARIANCE)
        case "gamma":
            y = _unrounded(
                lambda: np.exp(eta) * _factors(rng.lognormal(np.log(0.5), 2), len(eta), rng), np.inf
            )
        case "beta":
            y = _unrounded(lambda: _shares(eta, rng.lognormal(np.log(10), 3), rng), 1 - 1e-14)
        case "beta_binomial":
            y, options = (
                rng.binomial(data.n, _shares(eta, _half_t(rng, 0.85) ** -2, rng)),
                {"trials": "n"},
            )
        case "zero_inflated_poisson":
            y = rng.poisson(np.exp(eta) * data.n * 2) * (rng.random(len(eta)) > rng.random())
            options, data = {"exposure": "years"}, data.assign(n=8 * data.n)
        case "zero_inflated_negativebinomial":
            spread, prior = _half_t(rng, 0.5) ** 2, _normal("mu", effect_scale=0.5)
            y = rng.poisson(np.exp(eta) * rng.gamma(1 / spread, spread, len(eta)))
            y *= rng.random(len(eta)) > rng.random()
        case "weibull":
            times = np.exp(eta) * rng.weibull(np.clip(rng.lognormal(0, 1.5), 0.05, 50), len(eta))
            y, options = times.clip(max=np.sort(times)[8]), {"event": "died"}
            data["died"] = times == y
        case _:
            gap = rng.lognormal(np.log(2.5 * np.pi / 3**1.5))
            y = np.digitize(rng.logistic(eta), [-gap / 2, gap / 2])
            y = y if np.ptp(y) else rng.integers(3, size=len(y))  # About once in 10,000 studies.
    data = data.assign(y=y, years=data.n / 4)
    return bih.anova(
        "y ~ g",
        data,
        family=family,
        **options,
        as_is=["y", "died"][: 1 + ("died" in data)],
        robust=False if family in FAMILIES[5:] else None,
        prior=prior,
    )


def _hazards(beta: np.ndarray, rng: Rng) -> pm.Model:
    data = pd.DataFrame({"a": X[:12, 0], "b": X[:12, 1], "c": X[12:, 0]})
    times = rng.exponential(np.exp(-data.to_numpy() @ beta))
    end = np.sort(times)[8]
    data = data.assign(y=times.clip(max=end), died=times <= end)
    return bih.regression(
        "y ~ a + b + c", data, family="cox", event="died", as_is="y", prior=_normal("beta")
    )


def _crossed(mu: np.ndarray, rng: Rng) -> pm.Model:
    data = _three_groups(16)[["g"]].assign(person=np.arange(48) % 8, item=np.arange(48) // 8)
    eta = mu.repeat(16) + sum(
        rng.normal(0, _half_t(rng, 0.7), 8)[data[name]] for name in ("person", "item")
    )
    data["y"], prior = rng.logistic(eta) > 0, _normal("beta", effect_scale=0.7)
    return bih.multilevel(
        "y ~ 0 + g + (1 | person) + (1 | item)", data, family="bernoulli", prior=prior
    )


def _studies(mu: np.ndarray, rng: Rng) -> pm.Model:
    data = _three_groups(2).eval("se = n / 3")
    data["d"] = rng.normal(mu.repeat(2), np.hypot(data.se, _half_t(rng, 0.5)))
    return bih.meta_analysis(
        data, "d", "se", "0 + g", as_is="d", prior=_normal("beta", effect_scale=0.5)
    )


def _dropout(mu: np.ndarray, rng: Rng) -> pm.Model:
    scores = rng.multivariate_normal(
        mu, stats.invwishart.rvs(4, 4 * np.eye(3), random_state=rng), 8
    )
    ranks = scores[:, 0].argsort().argsort()
    scores[ranks > 5, 1] = scores[ranks > 3, 2] = np.nan
    data = pd.DataFrame(scores, columns=list("abc"))
    return bih.repeated_measures(
        data, list("abc"), as_is=list("abc"), prior=_normal("mu", sigma2_scale=4)
    )


def _table(p: np.ndarray, rng: Rng) -> pm.Model:
    data = pd.DataFrame({"cell": list("abcdefg")[: len(p)], "n": rng.multinomial(8, p)})
    return bih.contingency_table(data, "cell", "n", prior=bih.priors.Dirichlet(1))


def _binomials(p: np.ndarray, rng: Rng) -> pm.Model:
    hits = rng.binomial(2, p[::2])
    cells = pd.MultiIndex.from_product([range(len(hits)), ["hit", "miss"]], names=["dose", "shot"])
    data = cells.to_frame(index=False).assign(n=np.column_stack([hits, 2 - hits]).ravel())
    return bih.contingency_table(
        data, ["dose", "shot"], "n", given="dose", prior=bih.priors.Dirichlet(1)
    )


def _classes(x: np.ndarray, rng: Rng) -> pm.Model:
    rates = x[:6].reshape(2, 3)[rng.choice(2, 30, p=x[6:])]
    return bih.latent_class(pd.DataFrame(1 * (rng.random((30, 3)) < rates), columns=list("abc")), 2)


def _own(rate: np.ndarray, rng: Rng) -> tuple[pm.Model, Any]:
    events = rng.poisson(rate / 2)
    with pm.Model(coords={"dose": list("abc")}) as model:
        pm.Poisson("events", pm.Gamma("rate", [2, 3, 4], 1, dims="dose") / 2, observed=events)
    draws = rng.gamma(np.add([2, 3, 4], events), 1 / 1.5, (8000, 3))
    return model, tree(model, posterior={"rate": draws})


def _ordered(x: np.ndarray) -> bool:
    return bool((x[:3] < x[3:6]).all())


def _with_misses(hits: np.ndarray) -> np.ndarray:
    return np.column_stack([hits, 1 - hits]).ravel()


ORDER = Theory("a < b < c", rises)
PARTIAL = Theory("a > {b, c}", lambda x: x[0] > max(x[1:]))
TIE = Theory("a = b < c", lambda x: x[1] < x[2], _tied(3))
CONTRASTS = Theory("a - b > b - c > 0", lambda x: x[0] - x[1] > x[1] - x[2] > 0)


def _three_normals(observe: Callable[[np.ndarray, Rng], Any], variable: str) -> World:
    theories = ORDER, PARTIAL, TIE, CONTRASTS
    return World(lambda rng: rng.normal(size=3), observe, (variable,), theories, {"precision": 0.1})


WORLDS = {
    "anova": _three_normals(_anova, "mu"),
    "anova, unequal variances": _three_normals(_unequal, "mu"),
    "regression": _three_normals(_regression, "beta"),
    "repeated_measures": _three_normals(_measures, "mu"),
    "multilevel": _three_normals(_multilevel, "beta"),
    **{name: _three_normals(partial(_outcomes, name), "mu") for name in FAMILIES},
    "categorical": World(
        lambda rng: rng.normal(size=3) - rng.normal(),
        _choices,
        ("beta",),
        (
            Theory("beta[x, 1] < beta[x, 2] < beta[x, 3]", rises),
            Theory("beta[x, :] > 0", lambda x: min(x) > 0),
        ),
        {"precision": 0.1},
    ),
    "cox": _three_normals(_hazards, "beta"),
    "crossed effects": _three_normals(_crossed, "beta"),
    "meta_analysis": _three_normals(_studies, "beta"),
    "dropout": _three_normals(_dropout, "mu"),
    "from_estimates": World(
        # With two independent constraints and n = 100, the prior has 50 times the covariance.
        lambda rng: rng.multivariate_normal([0, 0], 50 * COV),
        lambda x, rng: bih.from_estimates(
            dict(zip("ab", rng.multivariate_normal(x, COV), strict=True)), COV, 100
        ),
        ("a", "b"),
        (Theory("a > b > 0", lambda x: x[0] > x[1] > 0), Theory("b < 0", lambda x: x[1] < 0)),
    ),
    "contingency_table": World(
        lambda rng: rng.dirichlet(np.ones(3)),
        _table,
        ("p",),
        (
            ORDER,
            PARTIAL,
            Theory("a = b", prior=lambda rng: rng.dirichlet([1, 1]) @ [[0.5, 0.5, 0], [0, 0, 1]]),
        ),
    ),
    "latent_class": World(
        lambda rng: np.append(rng.random(6), rng.dirichlet([1, 1])),
        _classes,
        ("p", "w"),
        (Theory("p[1, :] < p[2, :]", lambda x: _ordered(x) or _ordered(-x)),),
        {"precision": 0.2},
    ),
    "your own model": World(
        lambda rng: rng.gamma([2, 3, 4]), _own, ("rate",), (ORDER, PARTIAL), {"precision": 1}
    ),
}

POPULATION = World(
    lambda rng: np.sort(rng.normal(rng.normal(), (2 / rng.standard_gamma(3)) ** 0.5, 3)),
    partial(_anova, prior=bih.priors.Hierarchical(0, 1, (3, 2), (4, 8))),
    ("mu",),
    (ORDER,),
)
LABELLED = Theory("p[1, :] < p[2, :]", _ordered)
LONG_TABLE = World(
    lambda rng: np.sort(rng.dirichlet(np.ones(7))),
    _table,
    ("p",),
    (Theory("a < b < c < d < e < f < g"),),
)
LONG_BINOMIALS = World(
    lambda rng: _with_misses(np.sort(rng.random(8))),
    _binomials,
    ("p",),
    (Theory("increasing(p[:, hit])"),),
)
RARE_CURVE = World(
    lambda rng: rng.normal(size=2),
    lambda x, rng: bih.anova(
        "y ~ g",
        pd.DataFrame({"y": rng.normal(x, 10), "g": list("ab")}),
        prior=_normal("mu", sigma2=100),
    ),
    ("mu",),
    (Theory("a*b > 5.5", lambda x: x[0] * x[1] > 5.5),),
)
