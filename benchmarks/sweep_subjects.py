"""The models of the sweep: each family and each source on synthetic data, at a size of 1 or 10."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm

import bih_pymc as bih
from benchmarks import plain


@dataclass(frozen=True)
class Subject:
    """A way from a frame to a model, with an order and an equality on it."""

    data: pd.DataFrame
    build: Callable[[pd.DataFrame], object]
    order: str
    equality: str
    has_rows: bool = True
    """Whether the first rows of the frame make a smaller study."""
    chains: Callable[[object], object] | None = field(default=None, kw_only=True)
    """Fits the model beforehand, for the calls that take chains."""
    options: dict[str, object] = field(default_factory=dict, kw_only=True)
    """Further arguments of `evaluate`."""


def scores(groups: int, each: int = 30) -> pd.DataFrame:
    """Return groups `g` with rising means, a covariate, clusters and an outcome of each kind."""
    rng, row = np.random.default_rng(1), np.arange(groups * each)
    x, codes, cluster = rng.normal(size=len(row)), row % groups, row // 6
    line = codes / groups + 0.3 * x + rng.normal(0, 0.5, len(row))[cluster]
    y, rate = line + rng.normal(size=len(row)), np.exp(line)
    return pd.DataFrame(
        {"g": pd.Categorical.from_codes(codes, labels("g", groups), ordered=True), "x": x, "y": y}
        | {"cluster": cluster, "item": row % 15, "yes": 1 * (y > 0.5), "count": rng.poisson(rate)}
        | {"grade": np.digitize(y, [-0.5, 0.5, 1.5]), "time": rng.exponential(1 / rate)}
        | {
            "trials": 9,
            "hits": rng.binomial(9, rate / (1 + rate)),
            "se": rng.uniform(0.5, 1, len(row)),
        }
    )


def measures(count: int, people: int) -> pd.DataFrame:
    """Return two groups `g`, and variables `v0`, `v1`, ... whose means and loadings on one factor rise."""
    rng, rise = np.random.default_rng(1), np.linspace(0.4, 1, count)
    values = rng.normal(size=(people, count)) + rng.normal(size=(people, 1)) * rise + rise
    return pd.DataFrame(values, columns=labels("v", count)).assign(g=np.resize(["a", "b"], people))


def labels(stem: str, count: int) -> list[str]:
    """Return a stem with each of the first numbers."""
    return [f"{stem}{k}" for k in range(count)]


def _chain(names: list[str], form: str = "{}") -> tuple[str, str]:
    terms = [form.format(name) for name in names]
    return " < ".join(terms), " = ".join(terms)


def _groups(size: int, build: Callable, has_rows: bool = True) -> Subject:
    """Ten times the size is ten times the groups."""
    return Subject(scores(4 * size), build, *_chain(labels("g", 4 * size)), has_rows)


def _rows(size: int, build: Callable, form: str = "{}", **options: Callable) -> Subject:
    """Ten times the size is ten times the rows."""
    return Subject(scores(4, 60 * size), build, *_chain(labels("g", 4), form), **options)


def _regression(size: int) -> Subject:
    *slopes, last = labels("v", 5 * size + 1)
    build = partial(bih.regression, f"{last} ~ {' + '.join(slopes)}")
    return Subject(measures(5 * size + 1, 150 * size), build, *_chain(slopes))


def _repeated(size: int, has_dropout: bool = False) -> Subject:
    """Ten times the size is ten times the measures or, with dropout, the people."""
    count, people = (5, 100 * size) if has_dropout else (3 * size, 100)
    data, names = measures(count, people), labels("v", count)
    if has_dropout:
        data[names] = data[names].where(np.arange(count) <= np.arange(people)[:, None] % 13)
    build = partial(bih.repeated_measures, measures=names, between="g")
    return Subject(data, build, *_chain(names, "mu[a, {}]"))


def _outcomes(size: int) -> Subject:
    count = 2 * size
    build = partial(bih.anova, f"c({', '.join(labels('v', count))}) ~ g")
    return Subject(measures(count, 200), build, "mu[a, :] > mu[b, :]", "mu[a, :] = mu[b, :]")


def _correlations(size: int) -> Subject:
    """Five variables have 10 correlations, and fifteen have 105."""
    _, *others = names = labels("v", 5 if size == 1 else 15)
    build = partial(bih.correlations, columns=names)
    return Subject(measures(len(names), 200), build, *_chain(others, "r[v0, {}]"))


def _paths(size: int) -> Subject:
    *causes, last = labels("v", size + 2)
    formulas = [*(f"{name} ~ v0" for name in causes[1:]), f"{last} ~ {' + '.join(causes)}"]
    texts = f"beta[v0, v1] * beta[v1, {last}] > 0", f"beta[v0, {last}] = 0"
    return Subject(measures(size + 2, 200), partial(bih.path_model, formulas), *texts)


def _table(size: int) -> Subject:
    build = partial(bih.contingency_table, factors=["g", "yes"], given="g")
    return Subject(
        scores(4 * size)[["g", "yes"]], build, *_chain(labels("g", 4 * size), "p[{}, 1]")
    )


def _classes(size: int) -> Subject:
    data = 1 * (measures(6, 500 * size).drop(columns="g") > 0.7)
    texts = "p[1, :] < p[2, :]", "p[1, v0] = p[1, v1]"
    return Subject(data, partial(bih.latent_class, classes=2), *texts)


def _from_stats(data: pd.DataFrame) -> object:
    return bih.anova_from_stats(data.groupby("g").y.agg(["mean", "std", "count"]))


def _estimates(data: pd.DataFrame) -> object:
    groups = data.groupby("g").y
    return bih.from_estimates(groups.mean().to_dict(), np.diag(groups.sem() ** 2), len(data))


def _imputed(data: pd.DataFrame) -> object:
    noises = np.random.default_rng(1).normal(0, 0.2, (10, len(data)))
    return bih.pool([bih.anova("y ~ g", data.assign(y=data.y + noise)) for noise in noises])


def _statsmodels(data: pd.DataFrame) -> object:
    import statsmodels.formula.api as smf

    return smf.ols("y ~ 0 + g + x", data).fit()


def _bambi(data: pd.DataFrame) -> object:
    import bambi

    return bambi.Model("count ~ 0 + g + x", data, family="poisson")


def _by_hand(data: pd.DataFrame) -> pm.Model:
    with pm.Model(coords={"g": list(data.g.cat.categories)}) as model:
        line = (
            pm.Normal("mu", 0, 2, dims="g")[data.g.cat.codes] + pm.Normal("x") * data.x.to_numpy()
        )
        pm.Poisson("count", pm.math.exp(line), observed=data["count"])
    return model


def _draws(data: pd.DataFrame) -> object:
    idata = plain.fit(model := _by_hand(data))
    idata["prior"] = pm.sample_prior_predictive(4000, model=model, var_names=["mu", "x"]).prior
    return idata


def _generalized(formula: str, builder: Callable = bih.anova, **options: str) -> Callable:
    return partial(_rows, build=partial(builder, formula, **options))


SUBJECTS: dict[str, Callable[[int], Subject]] = {
    "anova": partial(_groups, build=partial(bih.anova, "y ~ g")),
    "ancova": partial(_groups, build=partial(bih.anova, "y ~ g + x")),
    "unequal variances": partial(_groups, build=partial(bih.anova, "y ~ g", equal_var=False)),
    "t errors": _generalized("y ~ g", errors="t"),
    "summaries": partial(_groups, build=_from_stats, has_rows=False),
    "regression": _regression,
    "repeated measures": _repeated,
    "dropout": partial(_repeated, has_dropout=True),
    "several outcomes": _outcomes,
    "correlations": _correlations,
    "paths": _paths,
    "contingency": _table,
    "latent class": _classes,
    "multilevel": _generalized("y ~ 0 + g + x + (1 | cluster)", bih.multilevel),
    "bernoulli": _generalized("yes ~ g + x", family="bernoulli"),
    "binomial": _generalized("hits ~ g + x", family="binomial", trials="trials"),
    "poisson": _generalized("count ~ g + x", family="poisson"),
    "negative binomial": _generalized("count ~ g + x", family="negativebinomial"),
    "cumulative": _generalized("grade ~ g + x", family="cumulative"),
    "cox": _generalized("time ~ g + x", family="cox", event="yes"),
    "crossed bernoulli": _generalized(
        "yes ~ 0 + g + (1 | cluster) + (1 | item)", bih.multilevel, family="bernoulli"
    ),
    "meta-analysis": lambda size: Subject(
        scores(4, 10 * size), partial(bih.meta_analysis, effect="y", se="se"), "mu > 0", "mu = 0"
    ),
    "estimates": partial(_groups, build=_estimates),
    "imputations": partial(_groups, build=_imputed, has_rows=False),
    "statsmodels": partial(_rows, build=_statsmodels, form="g[{}]"),
    "pymc": partial(_rows, build=_by_hand, has_rows=False, chains=plain.fit),
    "bambi": partial(
        _rows, build=_bambi, has_rows=False, chains=lambda model: model.fit(quiet=True)
    ),
    "draws": lambda size: Subject(
        scores(4, 60 * size),
        _draws,
        "g0 < g1 < g2",
        "g0 ~ g1",
        False,
        options={"delta": 0.2, "trust_prior_draws": True},
    ),
}
