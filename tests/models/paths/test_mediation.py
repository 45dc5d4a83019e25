"""Paths into outcomes of other families, and effects on their own scale, against simulated counterfactuals."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bih_pymc as bih
from bih_pymc.hypotheses.reader import read_shorthands
from bih_pymc.models.base import stamp_of
from tests.checks import assert_agree, assert_factor, first


def people(size=150):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": np.arange(size) % 2, "age": rng.normal(40, 9, size)})
    data["m"] = 0.6 * data.x + 0.02 * data.age + rng.normal(size=size)
    data["k"] = 0.5 * data.m + 0.3 * data.x + rng.normal(size=size)
    data["b"] = np.where(rng.logistic(data.x - 0.5) > 0, "yes", "no")
    data["y"] = (
        rng.logistic(0.4 * data.x + 0.5 * data.m + 0.3 * data.k + (data.b == "yes") - 1.5) > 0
    )
    return data.assign(n=rng.poisson(np.exp(0.3 * data.m)))


def value_at(model, text, values):
    parameters = stamp_of(model).family.parameters
    (member,) = read_shorthands(parameters, {"it": text})["it"].members
    return float(
        member.evaluate(
            {k: np.array(values[name]) for k, name in enumerate(parameters.short_names)}
        )
    )


def test_the_mediation_formula_against_simulated_people():
    data, rng = people(), np.random.default_rng(2)
    formulas = ["y ~ x * m + k + b", "m ~ x + age", "k ~ x + m", "b ~ x"]
    model = bih.path_model(formulas, data, family={"y": "bernoulli", "b": "bernoulli"})
    names = stamp_of(model).family.parameters.short_names
    values = dict(zip(names, rng.uniform(0.3, 0.9, len(names)), strict=True))
    values |= {"beta[age, m]": 0.02, "beta[Intercept, y]": -2}
    age, (e1, e2) = data.age.to_numpy(), rng.normal(size=(2, 4000, len(data)))

    def eta(outcome, **terms):
        return sum(
            values[f"beta[{term}, {outcome}]"] * x for term, x in ({"Intercept": 1} | terms).items()
        )

    def risk(rest, of_m, of_others):
        m = eta("m", x=of_m, age=age) + values["sigma2[m]"] ** 0.5 * e1
        k = eta("k", x=of_others, m=m) + values["sigma2[k]"] ** 0.5 * e2
        chance = expit(eta("b", x=of_others))
        risks = [
            expit(eta("y", x=rest, m=m, k=k, **{"x:m": rest * m, "b[yes]": b})) for b in (0, 1)
        ]
        return np.mean((1 - chance) * risks[0] + chance * risks[1])

    truths = {
        "total(x, y)": risk(1, 1, 1) - risk(0, 0, 0),
        "direct(x, y)": np.mean([risk(1, x, x) - risk(0, x, x) for x in (0, 1)]),
        "indirect(x, y)": np.mean([risk(x, 1, 1) - risk(x, 0, 0) for x in (0, 1)]),
        "indirect(x, m, y)": np.mean([risk(x, 1, x) - risk(x, 0, x) for x in (0, 1)]),
    }
    for text, truth in truths.items():
        assert value_at(model, text, values) == pytest.approx(truth, abs=5e-4), text


def test_a_numeric_cause_has_effects_per_unit():
    data = people()
    model = bih.path_model(["m ~ age", "n ~ m"], data, family={"n": "poisson"})
    names = ["beta[Intercept, m]", "beta[age, m]", "beta[Intercept, n]", "beta[m, n]", "sigma2[m]"]
    values = dict(zip(names, [0.1, 0.02, -0.2, 0.3, 1.5], strict=True))
    rate = np.exp(-0.2 + 0.3 * (0.1 + 0.02 * data.age) + 0.3**2 * 1.5 / 2).mean()
    assert value_at(model, "indirect(age, n)", values) == pytest.approx(0.02 * 0.3 * rate, rel=1e-4)


def test_linear_effects_are_the_products_of_paths():
    model = bih.path_model(["m ~ x", "k ~ x + m", "age ~ x + k"], people())
    through = "(beta[x, k] + beta[x, m] * beta[m, k]) * beta[k, age]"
    for texts in (
        ("indirect(x, age) > 0", f"{through} > 0"),
        ("direct(x, age) = 0", "beta[x, age] = 0"),
    ):
        assert_agree(*(bih.evaluate(model, text, random_seed=1) for text in texts))


@pytest.mark.slow
def test_a_path_has_the_evidence_of_its_own_regression():
    data = people()
    model = bih.path_model(["m ~ x", "y ~ x + m"], data, family={"y": "bernoulli"})
    alone = bih.regression("y ~ x + m", data, family="bernoulli")
    for sign in ">=":
        assert_factor(first(model, f"beta[x, y] {sign} 0"), first(alone, f"x {sign} 0").bf_u, 0.05)
    signs = first(model, "beta[x, m] * beta[m, y] > 0")
    assert_factor(first(model, "indirect(x, y) > 0"), signs.bf_u, 4 * signs.mcse_u)


@pytest.mark.parametrize(
    ("formulas", "text", "message"),
    [
        (["n ~ x", "y ~ n"], "indirect(x, y) > 0", "whole distribution of n"),
        (["n ~ x", "y ~ I(n ** 2)"], "indirect(x, y) > 0", "as they are"),
        (["n ~ age", "y ~ x + n"], "indirect(x, y) > 0", "nothing mediates"),
        (["log(age) ~ x", "n ~ x", "y ~ x + age"], "total(x, y) > 0", "in that same form"),
        (["n ~ x", "y ~ n"], "total(y, n) > 0", "no path leads"),
    ],
)
def test_an_effect_that_the_model_lacks_is_named(formulas, text, message):
    model = bih.path_model(formulas, people(), family={"y": "bernoulli", "n": "poisson"})
    with pytest.raises(bih.HypothesisError, match=message):
        bih.evaluate(model, text)


@pytest.mark.parametrize("family", ["bernoulli", {"y": "cox"}, {"z": "poisson"}])
def test_a_family_that_fits_no_formula_is_refused(family):
    with pytest.raises(bih.ModelError, match="family"):
        bih.path_model(["m ~ x", "y ~ m"], people(), family=family)


@pytest.mark.slow
def test_a_cause_that_spreads_the_mediator_raises_a_rare_risk():
    rng, x = np.random.default_rng(1), np.arange(1000) % 2
    data = pd.DataFrame({"x": x, "m": rng.normal(-0.5 * x, np.where(x, 2, 0.7))})
    data["y"] = rng.logistic(1.5 * data.m - 3) > 0
    model = bih.path_model(["m ~ x", "y ~ x + m"], data, family={"y": "bernoulli"})
    found = bih.evaluate(model, "total(x, y) > 0", random_seed=1).estimates().loc["total(x, y)"]
    assert found["mean"] == pytest.approx(data.groupby("x").y.mean().diff()[1], abs=found.sd)


@pytest.mark.parametrize(("yes", "no"), [(1, 0), (2, 1), (0, 1), (True, False)])
def test_the_coding_of_a_binary_mediator_changes_no_effect(yes, no):
    data = people()
    data["b"] = np.where(data.b == "yes", yes, no)
    model = bih.path_model(["b ~ x", "m ~ b"], data, family={"b": "bernoulli"}, success={"b": yes})
    names = ["beta[Intercept, b]", "beta[x, b]", "beta[Intercept, m]", "beta[b, m]", "sigma2[m]"]
    values = dict(zip(names, [-0.5, 1, 0, 2, 1], strict=True))
    expected = (expit(0.5) - expit(-0.5)) * 2 * (int(yes) - int(no))
    assert value_at(model, "indirect(x, m)", values) == pytest.approx(expected)
