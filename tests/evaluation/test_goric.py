"""The order-restricted criteria, against restriktor and against likelihoods maximised elsewhere."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bih_pymc as bih
from tests.examples import groups, r_data, reference, standard
from tests.user_models import normal_means

PEERS = reference("peers")
KINDS = "goric", "goricc", "gorica", "goricac"


@cache
def model_of(name):
    if name == "estimates":
        return bih.from_estimates(**PEERS["estimates"])
    if name == "mtcars":
        return bih.regression("mpg ~ wt + hp + qsec + drat", r_data("datasets", "mtcars"))
    if name == "chickwts":
        data = r_data("datasets", "chickwts").query("feed not in ['casein', 'sunflower']")
        return bih.anova("weight ~ feed", data)
    data = r_data("datasets", "ToothGrowth")
    return bih.anova(
        "len ~ g", data.assign(g=data.supp + data.dose.map({0.5: "lo", 1: "mid", 2: "hi"}))
    )


def true_penalties(levels, kind, n):
    """Those of the hypothesis and of its complement, from the level probabilities by dimension."""
    free = np.arange(len(levels)) + 1.0
    free = free * n / (n - free - 1) if kind in ("goricc", "goricac") else free
    free -= kind.startswith("gorica")
    return free @ levels, levels[-1] * free[1] + (1 - levels[-1]) * free[-1]


@pytest.mark.parametrize("case", PEERS["criteria"], ids=lambda c: f"{c['data']}-{c['name']}")
def test_restriktors_criteria(case):
    for kind in (kind for kind in KINDS if f"{kind}_vs_unconstrained" in case):
        result = bih.goric(model_of(case["data"]), case["hypothesis"], kind, random_seed=1)
        for rival, row in {"unconstrained": "Hu", "complement": "Hc"}.items():
            if not (expected := case.get(f"{kind}_vs_{rival}")):
                continue
            fits, penalties = np.array(expected["loglik"]), np.array(expected["penalty"])
            if row == "Hc" and "exact_complement_loglik" in case:
                fits[1] = case["exact_complement_loglik"][kind]
            if "true_cone" in case:
                n = {"chickwts": 47, "toothgrowth": 60}[case["data"]]
                own, rest = true_penalties(np.array(case["true_cone"]), kind, n)
                penalties = np.array([own, rest if row == "Hc" else penalties[1]])
            criteria = result.table.criterion[["H1", row]].to_numpy()
            assert criteria == pytest.approx(2 * (penalties - fits), abs=0.02)
    restricted = list(case["restricted_estimates"].values())
    assert sorted(result.estimates["H1"]) == pytest.approx(sorted(restricted), abs=1e-4)


@pytest.mark.parametrize("case", PEERS["sets"], ids=lambda c: f"{c['data']}-{c['type']}")
def test_restriktors_weights_in_a_set(case):
    texts = {c["name"]: c["hypothesis"] for c in PEERS["criteria"] if c["data"] == case["data"]}
    hypotheses = {name: texts[name] for name in case["model"][:-1]}
    table = bih.goric(model_of(case["data"]), hypotheses, case["type"], random_seed=1).table
    assert table.weight.to_numpy() == pytest.approx(case["weight"], abs=0.002)


@pytest.mark.parametrize("kind", ["goric", "gorica"])
def test_restriktors_poisson_model_from_a_builder_and_from_a_fit(kind):
    data, expected = r_data("datasets", "warpbreaks"), PEERS["poisson"][f"{kind}_vs_complement"]
    data["tension"] = pd.Categorical(data.tension, ["L", "M", "H"])
    text = "wool[B] < 0 & tension[M] < 0 & tension[H] > tension[M]"
    built = bih.goric(
        bih.regression("breaks ~ wool + tension", data, family="poisson", robust=False), text, kind
    )
    fit = smf.glm("breaks ~ wool + tension", data, family=sm.families.Poisson()).fit()
    for result in (
        built,
        bih.goric(bih.from_fit(fit, robust=False), text.replace("[", "[T."), kind),
    ):
        table = result.table.loc[["H1", "Hc"]]
        # restriktor puts the GLM's restricted estimate into the normal likelihood, not that one's own.
        tolerance = 2e-3 if kind == "goric" else 0.011
        assert table.log_likelihood.to_numpy() == pytest.approx(expected["loglik"], abs=tolerance)
        # It counts the free intercept in the complement, but forgets it in the hypothesis.
        assert table.penalty.to_numpy() == pytest.approx(
            np.add(expected["penalty"], [1, 0]), abs=2e-3
        )


@pytest.mark.parametrize("case", PEERS["synthesis"], ids=lambda c: f"{c['rule']}-{c['against']}")
def test_restriktors_synthesis(case):
    pairs = zip(*PEERS["three_studies"].values(), strict=True)
    results = [bih.goric(bih.from_estimates(*pair, 100), case["hypotheses"]) for pair in pairs]
    joint = bih.synthesize(results, rule=case["rule"])
    left_out, weight = ("Hu", "weight_c") if case["against"] == "complement" else ("Hc", "weight")
    path = joint.path.query(f"hypothesis != '{left_out}'")
    assert path.criterion.to_numpy() == pytest.approx(
        np.ravel(case["cumulative_criterion"]), abs=0.02
    )
    assert path[weight].to_numpy() == pytest.approx(np.ravel(case["cumulative_weight"]), abs=0.002)
    assert "probab" not in f"{joint!r} {joint._repr_html_()} {results[0]!r}".lower()


@pytest.mark.parametrize("size", [2, 7, 20, 50])
def test_a_full_order_on_equal_groups_has_the_harmonic_number(size):
    order = " < ".join(f"g{k}" for k in range(size))
    penalty = bih.goric(groups(np.zeros(size)), order).table.penalty["H1"]
    assert penalty == pytest.approx((1 / np.arange(1, size + 1)).sum(), abs=1e-4)


def test_an_equality_has_the_likelihood_of_the_smaller_model():
    data = r_data("MASS", "quine").assign(
        x=lambda d: (d.Eth == "A") * 1.0, z=lambda d: (d.Sex == "F") * 1.0
    )
    data["level"] = pd.cut(data.Days, [-1, 5, 20, 99])
    pairs = {
        "negativebinomial": (
            "Days",
            lambda f: smf.negativebinomial(f"Days ~ {f}", data).fit(disp=0),
        ),
        "cumulative": (
            "level",
            lambda f: OrderedModel.from_formula(f"level ~ {f}", data, distr="logit").fit(
                method="bfgs", disp=0
            ),
        ),
    }
    for family, (outcome, fitted) in pairs.items():
        expected = [fitted("I(x + z)").llf, fitted("x + z").llf]
        for model in (bih.regression(f"{outcome} ~ x + z", data, family=family), fitted("x + z")):
            found = bih.goric(model, "x = z", "goric").table.log_likelihood[["H1", "Hu"]]
            assert found.to_numpy() == pytest.approx(expected, abs=2e-3)


def test_unequal_variances_have_their_own_likelihood():
    stats = pd.DataFrame({"mean": [1.0, 0.0], "sd": [1.0, 4.0], "n": [12, 9]}, index=["a", "b"])
    result = bih.goric(bih.anova_from_stats(stats, equal_var=False), "a < b", "goric")
    n, common = stats.n.to_numpy(), np.linspace(0, 1, 10_001)[:, None]
    squares = (n - 1) * stats.sd.to_numpy() ** 2 + n * (stats["mean"].to_numpy() - common) ** 2
    best = (-n / 2 * (np.log(2 * np.pi * squares / n) + 1)).sum(axis=1).max()
    assert result.table.loc["H1", ["log_likelihood", "penalty"]].tolist() == pytest.approx(
        [best, 3.5]
    )


def test_a_model_without_estimates_gives_its_posterior_moments():
    model, idata = normal_means([0.1, 0.9])
    result = bih.goric(model, "a > b", idata=idata, random_seed=1)
    difference = idata.posterior["mu"].diff(idata.posterior["mu"].dims[-1]).to_numpy()
    loss = result.table.log_likelihood["Hu"] - result.table.log_likelihood["H1"]
    assert loss == pytest.approx(difference.mean() ** 2 / difference.var(ddof=1) / 2)
    assert result.table.mcse["H1"] > 0


def test_variances_are_compared_as_logarithms():
    sprays = r_data("datasets", "InsectSprays")
    model, (one, other) = (
        bih.anova("count ~ spray", sprays),
        sprays.groupby("spray")["count"].var()[["F", "E"]],
    )
    result = bih.goric(model, "sigma2[F] = sigma2[E]", random_seed=1)
    fits, ratio = result.table.log_likelihood, 12 * np.log((one + other) / 2 / (one * other) ** 0.5)
    assert fits["Hu"] - fits["H1"] == pytest.approx(ratio, rel=0.25)
    assert other < result.estimates.H1["sigma2[E]"] < one
    with pytest.raises(bih.ModelError, match="too skewed"):
        bih.goric(model, "sigma2[F] > sigma2[E] + 5", random_seed=1)


def test_shares_that_add_up_to_one_have_one_parameter_less():
    counts = pd.DataFrame({"g": list("abc"), "n": [300, 300, 300]})
    table = bih.goric(bih.contingency_table(counts, "g", "n"), "a < b < c", random_seed=1).table
    assert table.penalty[["H1", "Hu"]].tolist() == pytest.approx([5 / 6, 2], abs=0.005)


def test_units_and_far_estimates_change_nothing():
    def gaps(scale):
        study = bih.from_estimates(
            {"a": 300 * scale, "b": 0.0, "c": 1.0}, np.diag([scale**2, 1, 1]), 50
        )
        fits = bih.goric(study, "a < 0 & b = c").table.log_likelihood
        return fits["Hu"] - fits["H1"]

    assert [gaps(1e-9), gaps(1e9)] == pytest.approx([300**2 / 2 + 0.25] * 2)


def test_what_it_cannot_take_is_refused():
    study = standard(a=1.0, b=2.0)
    for text, kind, error, match in [
        ("a * b > 1", "gorica", bih.HypothesisError, "not linear"),
        ("abs(a) > 1", "gorica", bih.HypothesisError, "alternatives"),
        ("a > b", "goric", bih.ModelError, "needs the likelihood"),
        ("0 < a < b < 9", "gorica", bih.HypothesisError, "closes its parameters in"),
        ("a > b", "aic", bih.ModelError, "kind must be"),
    ]:
        with pytest.raises(error, match=match):
            bih.goric(study, text, kind)
    with pytest.raises(bih.ModelError, match="sample size above 4"):
        bih.goric(bih.from_estimates({"a": 1, "b": 2}, np.eye(2), 4), "a > b", "goricac")
    with pytest.raises(bih.ModelError, match="not of both"):
        bih.synthesize([bih.goric(study, "a > b"), bih.evaluate(study, "a > b")])
    trial = pd.DataFrame({"arm": list("abc"), "cured": [0, 8, 4], "n": 20})
    model = bih.anova("cured ~ arm", trial, family="binomial", trials="n")
    with pytest.raises(bih.ModelError, match="separated"):
        bih.goric(model, "a < b")
    assert bih.goric(model, "c < b").estimates.H1["mu[c]"] == pytest.approx(
        np.log(4 / 16), abs=1e-4
    )


def test_a_wide_range_has_the_penalty_of_one_bound_and_a_narrow_one_that_of_an_equality():
    model = standard(a=5.0, b=0.0)
    texts = "-100 < a - b < 100; a - b > -100; 4.5 < a - b < 5.5; a - b = 5; abs(b - a) < 100"
    penalties = bih.goric(model, texts).table.penalty
    assert penalties.tolist() == pytest.approx([1.5, 1.5, 1, 1, 1.5, 2])
    widths = [f"abs(a - 5) < {half}" for half in np.arange(1.8, 3.6, 0.1)]
    steps = np.diff(bih.goric(model, widths).table.penalty[:-1])
    assert 0 <= steps.min() <= steps.max() < 0.1


@pytest.mark.parametrize(
    ("wide", "plain"),
    [
        ("0 < a < 1000 & b > a", "0 < a < b"),
        ("-1000 < a < 3 & b < a", "b < a < 3"),
        ("0 < a < 1000 & abs(b - c) < 0.01", "a > 0 & b = c"),
        ("0 < b - a < 1000 & 0 < c - b < 1000 & 0 < c - a < 2000", "a < b < c"),
    ],
)
def test_an_end_that_is_out_of_reach_changes_no_criterion(wide, plain):
    model = standard(a=1.0, b=2.0, c=2.0)
    tables = [bih.goric(model, text, random_seed=1).table for text in (wide, plain)]
    assert tables[0].criterion.tolist() == pytest.approx(tables[1].criterion.tolist(), abs=0.02)
