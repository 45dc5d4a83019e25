"""Masses under normal distributions, against closed forms and reference values."""

import itertools
import math

import numpy as np
import pytest
from scipy import integrate, stats

import bih_pymc as bih
from tests.checks import assert_factor, assert_share, first
from tests.examples import groups, hard_order, reference, standard


def chain(count, sign=">"):
    return f" {sign} ".join(f"g{k}" for k in range(count))


@pytest.mark.parametrize("case", reference("hard_orders"), ids=lambda case: case["name"])
def test_hard_orders(case):
    row = first(hard_order(case), case["hypothesis"])
    expected = {"u": case["log_fit"] - case["log_complexity"], "c": case["log_bf_c"]}
    for against, log_factor in expected.items():
        mcse = row[f"mcse_{against}"]
        assert mcse <= 0.01
        allowed = 0.002 + 3 * mcse if "loading" in case else 0.005
        assert row[f"log_bf_{against}"] == pytest.approx(log_factor, abs=allowed)


@pytest.mark.parametrize("count", [3, 12, 20, 100])
def test_full_order_of_exchangeable_means_has_mass_one_over_k_factorial(count):
    row = first(groups(np.linspace(1, 0, count)), chain(count))
    assert row.log_complexity == pytest.approx(-math.lgamma(count + 1), abs=1e-9)


def test_one_mean_above_a_hundred_is_a_one_dimensional_integral():
    means = np.linspace(-1, 1, 100)
    model = standard(top=2.0, **{f"g{k}": mean for k, mean in enumerate(means)})
    row = first(model, f"top > {{{chain(100, ',')}}}")
    fit, _ = integrate.quad(
        lambda x: stats.norm.pdf(x, 2) * stats.norm.cdf(x - means).prod(), -5, 9
    )
    assert_factor(row, 101 * fit)


def test_a_grid_order_has_as_many_orderings_as_young_tableaux():
    steps = [(k, k + 1) for k in range(25) if k % 5 < 4] + [(k, k + 5) for k in range(20)]
    row = first(groups(np.zeros(25)), " & ".join(f"g{i} < g{j}" for i, j in steps))
    assert row.complexity * math.factorial(25) == pytest.approx(701_149_020)


@pytest.mark.parametrize("count", [3, 8, 40])
def test_about_equal_means_have_the_distribution_of_a_range(count):
    row = first(standard(**{f"g{k}": 0.0 for k in range(count)}), chain(count, "~"), delta=3.0)
    assert row.fit == pytest.approx(stats.studentized_range.cdf(3.0, count, np.inf), rel=1e-6)


def test_a_far_tail_keeps_its_logarithm():
    row = first(standard(a=-70.0, b=0.0), "a > b")
    assert row.log_fit == pytest.approx(stats.norm.logcdf(-70 / 2**0.5))
    assert first(standard(a=70.0, b=0.0), "a > b").log_bf_c == pytest.approx(-row.log_fit)


def test_a_narrow_range_tends_to_the_equality():
    model = groups([0.0, 0.4, 0.9])
    assert_factor(first(model, "g0 ~ g1 < g2", delta=1e-7), first(model, "g0 = g1 < g2").bf_u, 1e-5)


def test_all_orderings_add_up_to_one_and_leave_no_complement():
    orders = [" < ".join(each) for each in itertools.permutations(["g0", "g1", "g2", "g3"])]
    result = bih.evaluate(groups([0, 0.3, 0.5, 0.2], n=[3, 9, 20, 5]), orders)
    assert result.table.fit.drop("Hu").sum() == pytest.approx(1, abs=1e-6)
    assert "Hc" not in result.table.index


DRAWS = np.random.default_rng(2).normal([0.5, 0.0, -0.3, 0.2], size=(400_000, 4)).T
a, b, c, d = DRAWS
UNIONS = {
    "a > b > c or d > a > c": ((a > b) & (b > c)) | ((d > a) & (a > c)),
    "a + b > c + d or abs(a - c) < 0.5": (a + b > c + d) | (abs(a - c) < 0.5),
    "a*b > c & d > 0": (a * b > c) & (d > 0),
    "a*b > 1 or c > d": (a * b > 1) | (c > d),
    "a > 2*b + 1 & b > c > -1": (a > 2 * b + 1) & (b > c) & (c > -1),
    "a > -3 & a + b > -4 & a - c > -4": (a > -3) & (a + b > -4) & (a - c > -4),
}


@pytest.mark.parametrize("text", UNIONS)
def test_fit_is_the_share_of_independent_draws(text):
    row = first(standard(a=0.5, b=0.0, c=-0.3, d=0.2), text, precision=0.002)
    assert_share(UNIONS[text], row.fit, 1 / (1 / len(a) + row.mcse_c**2 * row.fit * (1 - row.fit)))


def test_the_joint_complement_counts_an_overlap_once():
    model = standard(a=0.5, b=0.0, c=-0.3, d=0.2)
    rest = bih.evaluate(model, "a > b > c; a > d; b = c").table.loc["Hc"]
    assert_share(~(((a > b) & (b > c)) | (a > d)), rest.fit)
    assert rest.complexity == pytest.approx(11 / 24)


def test_too_few_hits_give_a_true_bound():
    result = bih.evaluate(standard(a=-9.0, b=0.0), "a > b", method="count", precision=0.5)
    row = result.table.iloc[0]
    assert row.mcse_u == np.inf
    assert stats.norm.logcdf(-9 / 2**0.5) < row.log_fit < -10
    assert "upper bound" in row.method
    assert f"< {row.bf_u:.0e}"[:2] in repr(result)


@pytest.mark.parametrize(
    "either", ["g{0} > g{1} + 1 or g{1} > g{0} + 1", "g{0} > g{1} or g{1} > 1"]
)
@pytest.mark.parametrize("correlation", [0.0, 0.3])
def test_many_alternatives_have_the_share_of_independent_draws(either, correlation):
    means, cov = np.linspace(-1, 1, 12), correlation + (1 - correlation) * np.eye(12)
    model = bih.from_estimates({f"g{k}": x for k, x in enumerate(means)}, cov, 50)
    row = first(model, " & ".join(f"({either.format(k, k + 1)})" for k in range(0, 12, 2)))
    draws = np.random.default_rng(1).multivariate_normal(means, cov, 400_000)
    left, right = draws[:, ::2], draws[:, 1::2]
    hits = abs(left - right) > 1 if "+" in either else (left > right) | (right > 1)
    assert_share(hits.all(axis=1), row.fit, 1 / (1 / len(draws) + row.mcse_u**2 * row.fit))


def test_a_long_contradicted_order_is_sampled_to_what_quadrature_gives(monkeypatch):
    model = groups(0.05 * np.arange(60))
    exact = first(model, chain(60))
    monkeypatch.setattr("bih_pymc.probability.independent.quadrature._MOST_JOINT_CONFLICT", 100)
    monkeypatch.setattr("bih_pymc.probability.normal.mixture._COSTLY", np.inf)
    sampled = first(model, chain(60))
    assert "sampling" in sampled.method
    assert "sampling" not in exact.method
    assert sampled.log_fit == pytest.approx(exact.log_fit, abs=4 * sampled.mcse_u + 1e-5)
