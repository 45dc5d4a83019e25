"""Synthetic outcomes of each kind, with the classical test that their groups are equal."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats
from statsmodels.duration.survfunc import survdiff

type Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Outcome:
    """How to draw the column `y`, and any that go with it, and how to test the groups `g`."""

    draw: Callable[[np.ndarray, np.random.Generator], Columns]
    """Takes each row's linear predictor, in units of about one SD of a row."""
    p_value: Callable[[pd.DataFrame], float]


def _by_group(data: pd.DataFrame) -> list[pd.Series]:
    return [values for _, values in data.groupby("g").y]


def _f_test(data: pd.DataFrame) -> float:
    return stats.f_oneway(*_by_group(data)).pvalue


def welch_test(data: pd.DataFrame) -> float:
    """Return the p value of equal means, where each group has its own variance."""
    return stats.f_oneway(*_by_group(data), equal_var=False).pvalue


def _g_test(data: pd.DataFrame) -> float:
    sums = data.groupby("g")[["y", "trials"]].sum()
    table = np.column_stack([sums.y, sums.trials - sums.y])
    return stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").pvalue


def _deviance_test(data: pd.DataFrame) -> float:
    groups = data.groupby("g").y
    expected = groups.size() * data.y.mean()
    return stats.power_divergence(groups.sum(), expected, lambda_="log-likelihood").pvalue


def _homogeneity(estimates: pd.Series, weights: pd.Series) -> float:
    misses = estimates - np.average(estimates, weights=weights)
    return stats.chi2.sf(weights @ misses**2, len(estimates) - 1)


def _fisher_z_test(data: pd.DataFrame) -> float:
    groups = data.groupby("g")
    found = groups[["y", "w"]].apply(lambda rows: rows.y.corr(rows.w))
    return _homogeneity(np.arctanh(found), groups.size() - 3)


def _successes(trials: int) -> Outcome:
    def draw(eta: np.ndarray, rng: np.random.Generator) -> Columns:
        chances = special.expit(2 * eta / trials**0.5)
        hits = rng.uniform(size=(trials, len(eta))) < chances
        return {"y": hits.sum(axis=0), "trials": np.full(len(eta), trials)}

    return Outcome(draw, _g_test)


def _normal(eta: np.ndarray, rng: np.random.Generator) -> Columns:
    """Draw scores, with a second score `w` that correlates 0.6 with their errors."""
    errors, others = rng.normal(size=(2, len(eta)))
    return {"y": eta + errors, "w": 0.6 * errors + 0.8 * others, "se": np.full(len(eta), 0.8)}


def _correlated(eta: np.ndarray, rng: np.random.Generator) -> Columns:
    """Draw two scores whose correlation has the linear predictor as its Fisher's z."""
    first, second = rng.normal(size=(2, len(eta)))
    return {"w": first, "y": np.tanh(eta) * first + second / np.cosh(eta)}


def _counts(eta: np.ndarray, rng: np.random.Generator, frailty: np.ndarray | float = 1) -> Columns:
    return {"y": stats.poisson.ppf(rng.uniform(size=len(eta)), 4 * frailty * np.exp(eta / 2))}


def _times(eta: np.ndarray, rng: np.random.Generator) -> Columns:
    event, censoring = rng.exponential(np.exp(-eta)), rng.exponential(4, len(eta))
    return {"y": np.minimum(event, censoring), "died": 1 * (event < censoring)}


def _shares(eta: np.ndarray, precision: float, rng: np.random.Generator) -> np.ndarray:
    shapes = precision * special.expit([eta, -eta])
    return stats.beta.ppf(rng.uniform(size=len(eta)), *shapes).clip(1e-12, 1 - 1e-12)


def _with_zeros(counts: Outcome) -> Outcome:
    def draw(eta: np.ndarray, rng: np.random.Generator) -> Columns:
        return {"y": counts.draw(eta, rng)["y"] * (rng.uniform(size=len(eta)) > 0.2)}

    return Outcome(draw, _f_test)


NORMAL = Outcome(_normal, _f_test)
CORRELATED = Outcome(_correlated, _fisher_z_test)
BINARY, SUCCESSES = _successes(1), _successes(5)
COUNTS = Outcome(_counts, _deviance_test)
SPREAD_COUNTS = Outcome(lambda eta, rng: _counts(eta, rng, rng.gamma(4, 0.25, len(eta))), _f_test)
RATINGS = Outcome(
    lambda eta, rng: {"y": np.digitize(1.8 * eta + rng.logistic(size=len(eta)), [-1, 0, 1])},
    lambda data: stats.kruskal(*_by_group(data)).pvalue,
)
TIMES = Outcome(_times, lambda data: survdiff(data.y, data.died, data.g)[1])
AMOUNTS = Outcome(lambda eta, rng: {"y": np.exp(eta / 2) * rng.gamma(4, 0.25, len(eta))}, _f_test)
LOG_NORMAL = Outcome(
    lambda eta, rng: {"y": np.exp((eta + rng.normal(size=len(eta))) / 2)},
    lambda data: _f_test(data.assign(y=np.log(data.y))),
)
SHARES = Outcome(lambda eta, rng: {"y": _shares(eta / 2, 15, rng)}, _f_test)
SPREAD_SUCCESSES = Outcome(
    lambda eta, rng: {
        "y": (rng.uniform(size=(10, len(eta))) < _shares(eta, 6, rng)).sum(axis=0),
        "trials": np.full(len(eta), 10),
    },
    _f_test,
)
ZEROS, SPREAD_ZEROS = _with_zeros(COUNTS), _with_zeros(SPREAD_COUNTS)
CHOICES = Outcome(
    lambda eta, rng: {
        "y": (np.outer(1.8 * eta, [0, 1, 0]) + rng.gumbel(size=(len(eta), 3))).argmax(axis=1)
    },
    lambda data: stats.chi2_contingency(pd.crosstab(data.g, data.y), correction=False).pvalue,
)
LIFETIMES = Outcome(lambda eta, rng: _times(-eta, rng), TIMES.p_value)
