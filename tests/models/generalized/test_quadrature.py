"""Two groups of each family, against sums over a grid."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from scipy.interpolate import CubicSpline

import bih_pymc as bih
from tests.checks import assert_factor, assert_same_draws
from tests.outcomes import KINDS

SD = 2.0
PRIOR = bih.priors.Encompassing(0, SD)
NODES, WEIGHTS = np.polynomial.legendre.leggauss(60)


def log_joint(kind, data, differences):
    """Return the log of the joint density of the data and `b - a`, at some values of that."""
    is_b, cells = (data.g == "b").to_numpy() - 0.5, ["g", "y", "n", "years", "died"]
    prior = stats.norm.logpdf(differences, 0, SD * 2**0.5)
    if kind.options["family"] == "cox":
        return prior + kind.log_likelihood(differences[:, None] * is_b, data)
    levels, (further, weights) = (
        np.linspace(-7, 7, 281),
        kind.further(data) if kind.further else ([], 1),
    )
    means = levels[:, None] + np.multiply.outer([-0.5, 0.5], differences)[:, None]
    logs = stats.norm.logpdf(levels, 0, SD / 2**0.5)[:, None, None] + np.log(0.05) + prior[:, None]
    logs = logs + np.log(weights)
    for (group, *_), rows in data.groupby(cells):
        # Each group's likelihood is smooth in its own mean, so it is tabulated once.
        table = np.linspace(-16, 16, 641)
        with np.errstate(divide="ignore", over="ignore"):
            terms = kind.log_likelihood(table[:, None, None], rows[:1], *further).clip(-1e4)
        logs = logs + len(rows) * CubicSpline(table, terms)(means[int(group == "b")])
    return special.logsumexp(logs, axis=(0, 2))


def log_integral(kind, data, end):
    """Integrate the joint density from a difference of zero to some end, with most nodes near zero."""
    u = (NODES + 1) / 2
    return special.logsumexp(log_joint(kind, data, end * u**2), b=abs(end) * u * WEIGHTS)


def assert_exact(kind, data):
    """Check an order, its opposite and the equality; return the smaller fit."""
    above, below = (log_integral(kind, data, end) for end in (14, -14))
    whole, model = np.logaddexp(above, below), kind.anova(data, prior=PRIOR, robust=False)
    table = bih.evaluate(model, "a > b; a = b", random_seed=1).table
    assert_factor(table.loc["H1"], 2 * np.exp(below - whole), 2e-3, errors=3)
    assert_factor(table.loc["H1"], np.exp(below - above), 2e-3, errors=3, against="c")
    tie = log_joint(kind, data, np.zeros(1))[0] - whole - stats.norm.logpdf(0, 0, SD * 2**0.5)
    assert_factor(table.loc["H2"], np.exp(tie), 2e-3, errors=3)
    assert table.mcse_u.max() <= 0.0125
    found = bih.marginal_likelihood(model, precision=0.01, random_seed=1)
    assert found.log_value == pytest.approx(whole, abs=2e-3 + 3 * found.mcse)
    return np.exp(min(above, below) - whole)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * bool(KINDS[x].further)) for x in KINDS]
)
def test_a_small_study(name):
    assert assert_exact(KINDS[name], KINDS[name].frame([-0.4, 0.4], 8)) > 1e-4


@pytest.mark.parametrize(
    "name", [name for name in KINDS if not name.startswith(("zero", "beta", "gamma", "weibull"))]
)
@pytest.mark.slow
def test_a_far_tail(name):
    assert (
        assert_exact(KINDS[name], KINDS[name].frame([-1.2, 1.2], 150 if "logit" in name else 80))
        < 1e-15
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "y"),
    [
        ("logit", [0] * 9 + [1] * 9),
        ("probit", [0] * 9 + [1] * 9),
        ("logit", [0] * 17 + [1]),
        ("logit", [0] * 18),
        ("poisson", [0] * 17 + [1]),
        ("negative binomial", [0] * 9 + [3, 0, 9, 1, 2, 0, 4, 1, 0]),
        ("ordered logit", [0] * 9 + [1] + [2] * 8),
        ("cox", list(range(18, 0, -1))),
    ],
    ids=[
        "separated",
        "separated probit",
        "one success",
        "none",
        "one event",
        "zeros",
        "ordered",
        "cox",
    ],
)
def test_separated_and_sparse_data(name, y):
    data = KINDS[name].frame([0, 0], 9).assign(y=y)
    assert_exact(KINDS[name], data)
    table = bih.evaluate(KINDS[name].anova(data), "b > a; a = b", random_seed=1).table
    assert (table.mcse_u < 0.0125).all()
    assert (table.bf_u["H1"] > 1.2) == (max(y) > 0)


def test_one_success_rate_in_each_group_has_its_posterior():
    data = pd.DataFrame({"g": ["a", "b"], "y": [7, 2], "n": [9, 12]})
    grid, rng = np.linspace(-9, 9, 3601), np.random.default_rng(1)
    chances = stats.binom.pmf(data.y, data.n, special.expit(grid)[:, None]).T * stats.norm.pdf(
        grid, 0, SD
    )
    exact = np.column_stack([rng.choice(grid, 400_000, p=p / p.sum()) for p in chances])
    model, risks = KINDS["binomial"].anova(data, prior=PRIOR), special.expit(exact)
    assert_same_draws(
        bih.sample(model, "b > a", random_seed=1).posterior.mu, exact[exact[:, 1] > exact[:, 0]]
    )
    prior = special.expit(rng.normal(0, SD, (400_000, 2)))
    expected = np.mean(risks @ [1, -1] > 0.7) / np.mean(prior @ [1, -1] > 0.7)
    row = bih.evaluate(model, "invlogit(a) - invlogit(b) > 0.7", random_seed=1).table.iloc[0]
    assert_factor(row, expected, 0.02)
