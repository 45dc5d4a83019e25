"""The families and fitted models that must obey the laws. A new one is one more `Subject`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pandas as pd
import statsmodels.formula.api as smf

import bih_pymc as bih
from calibration.laws import outcomes
from calibration.laws.outcomes import Outcome

type Fit = Callable[[str, pd.DataFrame], object]
"""Takes the right-hand side of a formula for `y`, and gives what `evaluate` takes."""


@dataclass(frozen=True)
class Subject:
    """How a family models an outcome, and how a hypothesis names its parameters."""

    name: str
    outcome: Outcome
    fit: Fit
    level: str | None = "mu[{}]"
    """A level of the factor `g`, in the model of `groups`; None if it has no groups."""
    slope: str | None = "{}"
    """The slope of a column; None if it has no slopes."""
    groups: str = "g"
    most_groups: int = 200
    reference: str | None = None
    """What stands for the first level, if that is a reference without a parameter."""
    own_test: Callable[[pd.DataFrame], float] | None = None
    """The classical test of equal groups, if the outcome's assumes more than the family does."""

    def p_value(self, data: pd.DataFrame) -> float:
        """Test that all groups are equal."""
        return (self.own_test or self.outcome.p_value)(data)

    def levels(self, labels: list[str]) -> list[str]:
        """Name some levels of `g`."""
        spelled = [self.level.format(label) for label in labels]
        if self.reference is not None and "g000" in labels:
            spelled[labels.index("g000")] = self.reference
        return spelled

    def slopes(self, columns: list[str]) -> list[str]:
        """Name the slopes of some columns."""
        return [self.slope.format(column) for column in columns]


def _built(builder: Callable, left: str = "y", brackets: str = "", **options: object) -> Fit:
    return lambda terms, data: builder(f"{left} ~ {terms}{brackets}", data, **options)


def _fitted(model: Callable, left: str = "y", **options: object) -> Fit:
    return lambda terms, data: model(f"{left} ~ {terms}", data).fit(**options)


def _estimates(terms: str, data: pd.DataFrame) -> object:
    fit = smf.ols(f"y ~ {terms}", data).fit()
    return bih.from_estimates(fit.params, fit.cov_params(), len(data))


def _correlations(terms: str, data: pd.DataFrame) -> object:
    if terms == "g":
        return bih.correlations(data, ["y", "w"], by="g")
    return bih.correlations(data, ["y", *terms.split(" + ")])


def _table(terms: str, data: pd.DataFrame, **options: object) -> object:
    answers = data[["g"]].assign(answer=data.y.map({0: "no", 1: "yes"}))
    return bih.contingency_table(answers, ["g", "answer"], **options)


_regression = partial(_built, bih.regression)
_multilevel = partial(_built, bih.multilevel, brackets=" + (1 | site)")
_in_fit = {"level": "g[{}]", "groups": "0 + g"}

SUBJECTS = [
    Subject("anova", outcomes.NORMAL, _built(bih.anova), slope=None),
    Subject(
        "unequal variances",
        outcomes.NORMAL,
        _built(bih.anova, equal_var=False),
        slope=None,
        own_test=outcomes.welch_test,
    ),
    Subject("regression", outcomes.NORMAL, _regression()),
    Subject("t errors", outcomes.NORMAL, _regression(errors="t"), most_groups=20),
    Subject(
        "repeated measures",
        outcomes.NORMAL,
        lambda terms, data: bih.repeated_measures(data, ["y", "w"], between=terms),
        "mu[{}, y]",
        slope=None,
        most_groups=100,
    ),
    Subject(
        "several outcomes",
        outcomes.NORMAL,
        _regression("c(y, w)"),
        "mu[{}, y]",
        "beta[{}, y]",
        most_groups=100,
    ),
    Subject(
        "paths",
        outcomes.NORMAL,
        lambda terms, data: bih.path_model([f"y ~ {terms}", "w ~ y"], data),
        "beta[g[{}], y]",
        "beta[{}, y]",
        most_groups=190,
        reference="0",
    ),
    Subject("multilevel", outcomes.NORMAL, _multilevel()),
    Subject("bernoulli", outcomes.BINARY, _regression(family="bernoulli")),
    Subject("probit", outcomes.BINARY, _regression(family="bernoulli", link="probit")),
    Subject("binomial", outcomes.SUCCESSES, _regression(family="binomial", trials="trials")),
    Subject("poisson", outcomes.COUNTS, _regression(family="poisson")),
    Subject("negative binomial", outcomes.SPREAD_COUNTS, _regression(family="negativebinomial")),
    Subject("cumulative", outcomes.RATINGS, _regression(family="cumulative")),
    Subject("cox", outcomes.TIMES, _regression(family="cox", event="died")),
    Subject("weibull", outcomes.LIFETIMES, _regression(family="weibull", event="died")),
    Subject("lognormal", outcomes.LOG_NORMAL, _regression(family="lognormal")),
    Subject("gamma", outcomes.AMOUNTS, _regression(family="gamma")),
    Subject("beta", outcomes.SHARES, _regression(family="beta")),
    Subject(
        "beta-binomial",
        outcomes.SPREAD_SUCCESSES,
        _regression(family="beta_binomial", trials="trials"),
    ),
    Subject("zero-inflated poisson", outcomes.ZEROS, _regression(family="zero_inflated_poisson")),
    Subject(
        "zero-inflated negative binomial",
        outcomes.SPREAD_ZEROS,
        _regression(family="zero_inflated_negativebinomial"),
    ),
    Subject(
        "categorical",
        outcomes.CHOICES,
        _regression(family="categorical"),
        "mu[{}, 1]",
        "beta[{}, 1]",
        most_groups=20,
    ),
    Subject("mixed bernoulli", outcomes.BINARY, _multilevel(family="bernoulli"), most_groups=100),
    Subject(
        "meta-analysis",
        outcomes.NORMAL,
        lambda terms, data: bih.meta_analysis(data, "y", "se", terms),
        most_groups=20,  # Each row is a study, so these are 2,000 studies.
    ),
    Subject("table", outcomes.BINARY, _table, "P(yes | {})", slope=None),
    Subject("table by rows", outcomes.BINARY, partial(_table, given="g"), "p[{}, yes]", slope=None),
    Subject("correlations", outcomes.NORMAL, _correlations, level=None, slope="r[y, {}]"),
    Subject(
        "correlations by group",
        outcomes.CORRELATED,
        _correlations,
        "r[{}, y, w]",
        slope=None,
        most_groups=100,
    ),
    Subject("from_estimates", outcomes.NORMAL, _estimates, **_in_fit),
    Subject("ols fit", outcomes.NORMAL, _fitted(smf.ols), **_in_fit),
    Subject("logit fit", outcomes.BINARY, _fitted(smf.logit, disp=0), **_in_fit),
    Subject("poisson fit", outcomes.COUNTS, _fitted(smf.poisson, disp=0), **_in_fit),
    Subject(
        "cox fit",
        outcomes.TIMES,
        lambda terms, data: smf.phreg(f"y ~ {terms}", data, status=data.died).fit(),
        "g[T.{}]",
        most_groups=20,
        reference="0",
    ),
]
