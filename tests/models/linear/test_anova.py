"""The examples of Hoijtink, Klugkist & Boelen (2008), against recomputed values."""

import math

import numpy as np
import pandas as pd
import pytest

import bih_pymc as bih
from tests import examples
from tests.checks import assert_agree, assert_factor, first


@pytest.mark.parametrize(
    ("text", "log_factor"),
    [
        ("con > {amn, pat} > sim", math.log(11.913)),
        ("con > amn > {pat, sim}", math.log(11.974)),
        ("con > amn = pat > sim", math.log(1.5794)),
        ("con > amn > pat = sim", math.log(6.0418)),
        ("con = amn = pat = sim", -94.144),
        ("con < amn < pat < sim", -105.501),
    ],
)
def test_amnesia(amnesia, text, log_factor):
    assert first(amnesia, text).log_bf_u == pytest.approx(log_factor, abs=1e-3)


def test_amnesia_against_complements(amnesia):
    table = bih.evaluate(amnesia, "con > {amn, pat} > sim; con > amn > {pat, sim}").table
    assert table.bf_c[:2].tolist() == pytest.approx([1502, 4990], rel=1e-3)


@pytest.mark.parametrize(
    ("text", "factor"), [("con > amn ~ pat > sim", 2.297), ("con > amn > pat ~ sim", 7.93)]
)
def test_amnesia_about_equalities(amnesia, text, factor):
    assert_factor(first(amnesia, text, delta=0.3), factor, 3 * 0.002, errors=3)


def test_two_groups_with_a_known_variance():
    data = pd.DataFrame(
        {"y": examples.PATIENTS + examples.AMNESIACS, "group": ["pat"] * 19 + ["amn"] * 25}
    )
    prior = bih.priors.Encompassing(mean=3.75, sd=3.42**0.5, sigma2=3)
    table = bih.evaluate(
        bih.anova("y ~ group", data, prior=prior), "amn > pat; amn ~ pat", delta=0.3
    ).table
    assert table.fit[:2].tolist() == pytest.approx([0.9966, 0.0162], abs=5e-5)
    assert table.complexity[:2].tolist() == pytest.approx([0.5, 0.0913], abs=5e-5)
    assert table.bf_u[:2].tolist() == pytest.approx([1.993, 0.177], abs=5e-4)


@pytest.mark.parametrize(
    ("k", "factor", "error"), [(0, 0.00080, 0.02), (1, 0.0256, 0.01), (2, 7.625, 0.001)]
)
def test_reactivity(k, factor, error):
    model = bih.anova_from_stats(bih.load_dataset("reactivity"), robust=False)
    assert_factor(first(model, examples.REACTIVITY[k]), factor, 3 * error, errors=3)


def test_grief():
    names = [f"g{k}" for k in range(1, 9)]
    hypotheses = [*examples.GRIEF, " ~ ".join(names), " = ".join(names)]
    table = bih.evaluate(bih.anova_from_stats(bih.load_dataset("grief")), hypotheses, delta=3).table
    assert (table.complexity[:5] * 40320).tolist() == pytest.approx([2520, 280, 48, 448, 152])
    expected = [7.8776, 20.754, 3.8152, 13.462, 6.8284, 1.180, 0.015926]
    assert table.bf_u[:7].tolist() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("outcome", "factors"),
    [("dbp", [0.1515, 0.1055, 2.028, 0.00962]), ("sbp", [0.3344, 0.0743, 5.793, 0.00463])],
)
def test_ancova_on_synthetic_blood_pressures(outcome, factors):
    data = bih.load_dataset("blood_pressure_synthetic").query("outcome == @outcome")
    model = bih.anova("stress ~ C(group) + baseline", data, robust=False)
    table = bih.evaluate(model, examples.BLOOD_PRESSURE, random_seed=1).table
    assert table.complexity[:4].tolist() == pytest.approx([1 / 225] * 4)
    for k, factor in enumerate(factors):
        assert_factor(table.iloc[k], factor, 0.01, errors=3)


@pytest.mark.parametrize(
    ("name", "mean", "variance"),
    [("did", 7.58, 44.78), ("reactivity", -2.17, 144.5), ("grief", 79.77, 134.7)],
)
def test_default_priors(name, mean, variance):
    prior = bih.evaluate(
        bih.anova_from_stats(bih.load_dataset(name), robust=False), "sigma2 = 1"
    ).prior
    assert prior.mean.to_numpy() == pytest.approx(mean, abs=0.005)
    assert prior.sd.to_numpy() ** 2 == pytest.approx(variance, rel=5e-4)


def test_summaries_give_the_result_of_the_rows(scores):
    text = "mu[a, u] < mu[b, u] < mu[c, v]; mu[:, u] = mu[:, v]"
    stats = scores.groupby(["g", "h"]).y.describe()
    raw = bih.evaluate(bih.anova("y ~ g * h", scores), text)
    assert_agree(raw, bih.evaluate(bih.anova_from_stats(stats), text))


def test_adjusted_means_are_those_of_least_squares(scores):
    design = np.column_stack([pd.get_dummies(scores.g), scores.x - scores.x.mean()]).astype(float)
    adjusted = np.linalg.lstsq(design, scores.y)[0]
    vague = bih.priors.Encompassing(sd=np.inf)
    model = bih.anova("y ~ g + x", scores, prior=vague)
    for name, estimate in zip(["a", "b", "c", "x"], adjusted, strict=True):
        assert first(model, f"{name} > {estimate}").fit == pytest.approx(0.5)
