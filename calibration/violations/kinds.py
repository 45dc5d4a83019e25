"""Kinds of synthetic data, each with the model that a user would state and the null that it tests."""

# ruff: noqa: E501
# The tables at the end have one line for each kind.

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal, special

import bih_pymc as bih

type Rng = np.random.Generator


@dataclass(frozen=True)
class Kind:
    """Data under which the `null` is true or, for a sound model, false by a moderate effect."""

    name: str
    data: Callable[[Rng], pd.DataFrame]
    model: Callable[..., Any]
    """Takes the data, and any `robust=`."""
    null: str
    runs: int = 400
    is_hard: bool = False
    """Whether the errors are serially correlated, or there are under 50 rows."""


def _labels(*sizes: int) -> np.ndarray:
    return np.repeat([*"abcdefgh", *(f"g{k}" for k in range(8, len(sizes)))][: len(sizes)], sizes)


def _normal(rng: Rng, size: int) -> np.ndarray:
    return rng.standard_normal(size)


def _lognormal(rng: Rng, size: int) -> np.ndarray:
    """Return skewed errors with the mean 0 and the variance 1."""
    return (rng.lognormal(size=size) - np.e**0.5) / (np.e * (np.e - 1)) ** 0.5


def _student(rng: Rng, size: int) -> np.ndarray:
    return rng.standard_t(4, size) / 2**0.5


def groups(sizes, sds, means=0.0, errors=_normal):
    def data(rng):
        n = sum(sizes)
        centres, spreads = (np.broadcast_to(x, len(sizes)).repeat(sizes) for x in (means, sds))
        y = centres + spreads * errors(rng, n)
        return pd.DataFrame({"g": _labels(*sizes), "x": _normal(rng, n), "y": y})

    return data


def line(n, sd=np.ones_like, slope=0.0, predictor=_normal, errors=_normal):
    def data(rng):
        x, w = predictor(rng, n), _normal(rng, n)
        y = slope * x + w / 2 + sd(x) * errors(rng, n)
        return pd.DataFrame({"x": x, "w": w, "y": y, "v": y / 2 + _normal(rng, n)})

    return data


def series(n, *lags, slope=0.0, parallel=1):
    def data(rng):
        noise = rng.standard_normal((parallel, n + 200))
        errors = signal.lfilter([1], [1, *(-np.array(lags))], noise)[:, 200:].ravel()
        x = np.tile(np.arange(n), parallel)
        y = slope * x / n + errors
        counts = rng.poisson(np.exp(2 + 0.3 * y))
        return pd.DataFrame({"x": 1950 + x, "g": _labels(*[n] * parallel), "y": y, "k": counts})

    return data


def counts(sizes, mean, cvs=0.0, ratio=1.0, zeros=0.0):
    def data(rng):
        n, shapes = sum(sizes), np.broadcast_to(cvs, 2).clip(1e-4).repeat(sizes) ** -2.0
        rates = np.repeat([mean, mean * ratio], sizes) * rng.gamma(shapes) / shapes
        k = rng.poisson(rates) * (rng.random(n) >= zeros)
        return pd.DataFrame({"g": _labels(*sizes), "x": _normal(rng, n), "k": k})

    return data


def successes(n, trials, sd=0.0, slope=0.0):
    def data(rng):
        x = _normal(rng, n)
        latent = slope * x + sd * _normal(rng, n)
        times = rng.exponential(np.exp(-latent))
        frame = {"x": x, "k": rng.binomial(trials, special.expit(latent))}
        frame["o"] = np.digitize(latent + rng.logistic(size=n), [-1, 0, 1])
        return pd.DataFrame(frame | {"t": times.clip(max=2), "died": times < 2})

    return data


def clustered(clusters, rows, slope_sd=0.0, slope=0.0, row_sd=0.0, noisy=1.0, spread=1.0):
    """Return clusters with a predictor `x` within them, and `z` and an unbalanced `g` between them."""

    def data(rng):
        c, n = np.arange(clusters).repeat(rows), clusters * rows
        x, is_first = _normal(rng, n), c < clusters // 5
        levels = _normal(rng, clusters)[c] * np.where(is_first, spread, 1) * 0.7
        eta = levels + (slope + slope_sd * _normal(rng, clusters)[c]) * x + row_sd * _normal(rng, n)
        times = rng.exponential(np.exp(-eta))
        frame = {"c": c, "x": x, "z": _normal(rng, clusters)[c], "g": np.where(is_first, "a", "b")}
        frame |= {"y": eta + _normal(rng, n) * noisy**x, "k": rng.poisson(np.exp(1 + eta))}
        frame |= {"yes": rng.random(n) < special.expit(eta), "t": times.clip(max=2)}
        frame |= {"died": times < 2, "o": np.digitize(eta + rng.logistic(size=n), [-1, 0, 1])}
        return pd.DataFrame(frame)

    return data


def crossed(by_person, by_item):
    def data(rng):
        person, item = np.indices((20, 12)).reshape(2, -1)
        x = (person + item) % 2 - 0.5
        slopes = by_person * _normal(rng, 20)[person] + by_item * _normal(rng, 12)[item]
        y = _normal(rng, 20)[person] + _normal(rng, 12)[item] + slopes * x + _normal(rng, 240)
        return pd.DataFrame({"person": person, "item": item, "x": x, "y": y})

    return data


def surveyed(rng):
    """Sample people more often where x and y agree, which the weights undo."""
    x, y = rng.standard_normal((2, 1500))
    chance = np.where(x * y > 0, 0.4, 0.08)
    frame = pd.DataFrame({"x": x, "y": y, "yes": y > 0, "weight": 1 / chance})
    return frame[rng.random(1500) < chance]


def pairs(sizes, correlations, errors=_normal, shared_scale=False):
    def data(rng):
        n, r = sum(sizes), np.repeat(correlations, sizes)
        common, first, second = (errors(rng, n) for _ in range(3))
        x, y = (r**0.5 * common + (1 - r) ** 0.5 * own for own in (first, second))
        scale = rng.chisquare(5, n) ** -0.5 if shared_scale else 1
        return pd.DataFrame({"g": _labels(*sizes), "x": x * scale, "y": y * scale})

    return data


def measured(sizes, sds, gain=0.0):
    def data(rng):
        n = sum(sizes)
        before = _normal(rng, n)
        after = before + np.repeat(sds, sizes) * _normal(rng, n) + np.repeat([gain, 0], sizes)
        return pd.DataFrame({"g": _labels(*sizes), "pre": before, "post": after})

    return data


def studies(taus, effect=0.0):
    def data(rng):
        se = rng.uniform(0.1, 0.25, 60)
        truths = np.repeat(taus, (12, 48)) * _normal(rng, 60) + np.repeat([effect, 0], (12, 48))
        return pd.DataFrame({"g": _labels(12, 48), "d": truths + se * _normal(rng, 60), "se": se})

    return data


def _from_stats(data, **options):
    stats = data.groupby("g").y.agg(mean="mean", sd="std", n="size").rename_axis("group")
    return bih.anova_from_stats(stats.reset_index(), **options)


def _fitted(formula, name):
    def model(data, robust=None):
        import statsmodels.formula.api as smf

        return getattr(smf, name)(formula, data).fit(**({} if name == "ols" else {"disp": 0}))

    return model


def _regression(formula, **options):
    return partial(bih.regression, formula, **options)


def _multilevel(formula, **options):
    return partial(bih.multilevel, formula, **options)


def _uniform(rng, size):
    return rng.uniform(0, 2, size)


ANOVA, BY_GROUP, SLOPE = partial(bih.anova, "y ~ g"), _regression("y ~ g"), _regression("y ~ x + w")
POISSON, TREND = partial(bih.anova, "k ~ g", family="poisson"), _regression("y ~ x")
NEGATIVE = partial(bih.anova, "k ~ g", family="negativebinomial")
BINOMIAL = _regression("k ~ x", family="binomial", trials=20)
MIXED = _multilevel("y ~ x + (1 | c)")
MIXED_COUNTS = _multilevel("k ~ x + (1 | c)", family="poisson")
CROSSED = _multilevel("y ~ x + (1 | person) + (1 | item)")
CORRELATIONS = partial(bih.correlations, columns=["x", "y"], by="g")
REPEATED = partial(bih.repeated_measures, measures=["pre", "post"], between="g")
META = partial(bih.meta_analysis, effect="d", se="se", moderators="g")
OUTCOMES, PATHS = _regression("c(y, v) ~ x + w"), partial(bih.path_model, ["y ~ x + w", "v ~ y"])
VARIANCES, SAME_R = "sigma2[a] = sigma2[b]", "r[a, x, y] = r[b, x, y]"
SAME_GAIN = "mu[a, post] - mu[a, pre] = mu[b, post] - mu[b, pre]"
COX = {"family": "cox", "event": "died"}

VIOLATIONS = [
    Kind("Groups of 20 and 180, SDs 3 and 1", groups((20, 180), (3, 1)), ANOVA, "a = b"),
    Kind("Groups of 12 and 60, SDs 1.8 and 1", groups((12, 60), (1.8, 1)), ANOVA, "a = b"),
    Kind("Groups of 8 and 32, SDs 2.5 and 1", groups((8, 32), (2.5, 1)), ANOVA, "a = b", is_hard=True),
    Kind("Four groups, the small ones noisy", groups((10, 15, 40, 80), (2.2, 1.6, 1, 1)), ANOVA, "a = b = c = d"),
    Kind("Two noisy groups among six", groups((25,) * 6, (2, 2, 1, 1, 1, 1)), ANOVA, "a = b"),
    Kind("A tie of 60 groups of 5, whose SDs vary", groups((5,) * 60, np.geomspace(0.6, 1.6, 60)), ANOVA, "=".join(_labels(*[1] * 60)), 200),
    Kind("Published summaries, SDs 1.8 and 1", groups((12, 60), (1.8, 1)), _from_stats, "a = b"),
    Kind("ANCOVA, SDs 2 and 1", groups((15, 85), (2, 1)), partial(bih.anova, "y ~ g + x"), "a = b"),
    Kind("Regression on a factor, SDs 3 and 1", groups((20, 180), (3, 1)), BY_GROUP, "mu[a] = mu[b]"),
    Kind("One lognormal in groups of 15 and 200", groups((15, 200), 1, errors=_lognormal), ANOVA, "a = b"),
    Kind("SD proportional to abs(x)", line(100, np.abs), SLOPE, "x = 0"),
    Kind("SD proportional to abs(x), 30 rows", line(30, np.abs), SLOPE, "x = 0", is_hard=True),
    Kind("SD rises exponentially with x", line(200, lambda x: np.exp(0.6 * x)), SLOPE, "x = 0"),
    Kind("SD proportional to a skewed x", line(100, lambda x: x + 1, predictor=_lognormal), SLOPE, "x = 0"),
    Kind("Skewed errors whose SD rises with x", line(150, np.square, predictor=_uniform, errors=_lognormal), SLOPE, "x = 0"),
    Kind("Student-t errors, SD proportional to abs(x)", line(100, lambda x: 0.3 + np.abs(x), errors=_student), _regression("y ~ x + w", errors="t"), "x = 0", 200),
    Kind("Two outcomes, SD proportional to abs(x)", line(100, np.abs), OUTCOMES, "beta[x, y] = 0", 200),
    Kind("Path model, SD proportional to abs(x)", line(100, np.abs), PATHS, "beta[x, y] = 0", 200),
    Kind("Repeated measures, gains with SDs 1.8 and 1", measured((12, 60), (1.8, 1)), REPEATED, SAME_GAIN, 200),
    Kind("Meta-analysis, one subgroup heterogeneous", studies((0.5, 0.05)), META, "mu[a] = mu[b]", 200),
    Kind("statsmodels OLS, SD proportional to abs(x)", line(100, np.abs), _fitted("y ~ x + w", "ols"), "x = 0"),
    Kind("statsmodels Poisson, overdispersed", counts((60, 60), 8, 0.8), _fitted("k ~ x", "poisson"), "x = 0"),
    Kind("Trend, AR(1) errors at 0.5", series(100, 0.5), TREND, "x = 0", is_hard=True),
    Kind("Trend, AR(1) errors at 0.85", series(100, 0.85), TREND, "x = 0", is_hard=True),
    Kind("Trend, AR(1) errors at 0.6, 40 rows", series(40, 0.6), TREND, "x = 0", is_hard=True),
    Kind("Trend, AR(2) errors", series(150, 0.4, 0.35), TREND, "x = 0", is_hard=True),
    Kind("Trends of two series, AR(1) at 0.7", series(60, 0.7, parallel=2), _regression("y ~ g * x"), "g[b]:x = 0", is_hard=True),
    Kind("Trend in yearly labels of monthly rows", lambda rng: series(360, 0.9)(rng).eval("x = 1950 + (x - 1950) // 12"), TREND, "x = 0", 200, True),
    Kind("Trend at irregular times", lambda rng: series(300, 0.9)(rng).rename(columns={"x": "day"}).sample(120, random_state=rng), _regression("y ~ day"), "day = 0", 200, True),
    Kind("Trend in counts, AR(1) at 0.7", series(100, 0.7), _regression("k ~ x", family="poisson"), "x = 0", 200, True),
    Kind("Poisson, strongly overdispersed", counts((60, 60), 8, 0.8), POISSON, "a = b", 200),
    Kind("Poisson, mildly overdispersed", counts((40, 40), 3, 0.5), POISSON, "a = b", 200),
    Kind("Poisson, overdispersed, 20 rows", counts((10, 10), 10, 0.6), POISSON, "a = b", 200, True),
    Kind("Poisson, with extra zeros", counts((50, 50), 6, zeros=0.4), POISSON, "a = b", 200),
    Kind("Negative binomial, one group dispersed", counts((25, 150), 10, (1.0, 0.2)), NEGATIVE, "a = b", 200),
    Kind("Binomial, overdispersed", successes(60, 20, 1.0), BINOMIAL, "x = 0", 200),
    Kind("Slopes vary over 20 clusters", clustered(20, 15, 0.5), MIXED, "x = 0", 200),
    Kind("Slopes vary over 8 clusters", clustered(8, 30, 0.5), MIXED, "x = 0", 200),
    Kind("Slopes vary a little over 40 clusters", clustered(40, 20, 0.2), MIXED, "x = 0", 200),
    Kind("Mixed, residual SD rises with x", clustered(30, 8, noisy=2.0), MIXED, "x = 0", 200),
    Kind("Mixed, the small group of clusters varies more", clustered(50, 6, spread=3.0), _multilevel("y ~ g + (1 | c)"), "mu[a] = mu[b]", 200),
    Kind("Logistic, slopes vary", clustered(15, 30, 0.9), _multilevel("yes ~ x + (1 | c)", family="bernoulli"), "x = 0", 100),
    Kind("Mixed Poisson, slopes vary", clustered(15, 10, 0.3), MIXED_COUNTS, "x = 0", 100),
    Kind("Mixed Poisson, overdispersed", clustered(15, 10, row_sd=0.7), MIXED_COUNTS, "x = 0", 100),
    Kind("Crossed, slopes vary over people and items", crossed(1.0, 0.8), CROSSED, "x = 0", 60),
    Kind("cluster=, 12 clusters", clustered(12, 20), _regression("y ~ z", cluster="c"), "z = 0"),
    Kind("cluster=, logistic", clustered(25, 20), _regression("yes ~ z", family="bernoulli", cluster="c"), "z = 0", 200),
    Kind("cluster=, ordinal", clustered(25, 20), _regression("o ~ z", family="cumulative", cluster="c"), "z = 0", 100),
    Kind("cluster=, Cox", clustered(25, 10), _regression("t ~ z", cluster="c", **COX), "z = 0", 100),
    Kind("weights=, informative sampling", surveyed, _regression("y ~ x", weights="weight"), "x = 0"),
    Kind("weights=, logistic", surveyed, _regression("yes ~ x", family="bernoulli", weights="weight"), "x = 0", 200),
    Kind("Equal variances, lognormal", groups((60, 60), 1, errors=_lognormal), ANOVA, VARIANCES),
    Kind("Equal variances, Student-t", groups((100, 100), 1, errors=_student), ANOVA, VARIANCES),
    Kind("Equal correlations, lognormal", pairs((100, 100), (0.5, 0.5), _lognormal), CORRELATIONS, SAME_R, 200),
    Kind("No correlation, multivariate t", pairs((100, 100), (0, 0), shared_scale=True), CORRELATIONS, "r[a, x, y] = 0", 200),
]  # fmt: skip

SOUND = [
    Kind("Two groups of 50", groups((50, 50), 1, (0.7, 0)), ANOVA, "a = b"),
    Kind("Two groups of 10", groups((10, 10), 1, (1.6, 0)), ANOVA, "a = b"),
    Kind("Groups of 15 and 150", groups((15, 150), 1, (0.9, 0)), ANOVA, "a = b"),
    Kind("Four groups of 25", groups((25,) * 4, 1, (1, 0.6, 0.3, 0)), ANOVA, "a = b = c = d"),
    Kind("Published summaries", groups((20, 40), 1, (0.95, 0)), _from_stats, "a = b"),
    Kind("Regression, 100 rows", line(100, slope=0.35), SLOPE, "x = 0"),
    Kind("Regression, 20 rows", line(20, slope=0.9), SLOPE, "x = 0"),
    Kind("Trend over 60 years", series(60, 0.0, slope=1.6), TREND, "x = 0"),
    Kind("Trend in 20 yearly surveys", lambda rng: line(400)(rng).assign(x=np.arange(400) // 20 + 1990).eval("y = y + 0.035 * x"), TREND, "x = 0"),
    Kind("Two outcomes", line(100, slope=0.35), OUTCOMES, "beta[x, y] = 0", 200),
    Kind("Path model", line(100, slope=0.35), PATHS, "beta[x, y] = 0", 200),
    Kind("Repeated measures", measured((30, 30), (1, 1), 0.9), REPEATED, SAME_GAIN, 200),
    Kind("Meta-analysis", studies((0.2, 0.2), 0.3), META, "mu[a] = mu[b]", 200),
    Kind("Poisson", counts((40, 40), 4, ratio=1.45), POISSON, "a = b", 200),
    Kind("Negative binomial", counts((50, 50), 8, 0.5, 1.55), NEGATIVE, "a = b", 200),
    Kind("Binomial", successes(50, 20, slope=0.24), BINOMIAL, "x = 0", 200),
    Kind("Ordinal", successes(150, 1, slope=0.55), _regression("o ~ x", family="cumulative"), "x = 0", 100),
    Kind("Cox", successes(120, 1, slope=0.37), _regression("t ~ x", **COX), "x = 0", 100),
    Kind("Random intercepts", clustered(20, 10, slope=0.27), MIXED, "x = 0", 200),
    Kind("Mixed Poisson", clustered(15, 10, slope=0.17), MIXED_COUNTS, "x = 0", 100),
    Kind("Variances of two groups", groups((60, 60), (1.55, 1)), ANOVA, VARIANCES),
    Kind("Correlations of two groups", pairs((100, 100), (0.58, 0.2)), CORRELATIONS, SAME_R, 200),
]  # fmt: skip
