"""The default priors of the literature, against recomputed values of Hoijtink et al. (2008)."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bih_pymc as bih
from bih_pymc import priors
from tests import examples
from tests.checks import assert_agree, assert_factor, assert_same_draws
from tests.examples import AMNESIA, NO_EFFECT, SMALL, amnesia_sums, as_in_the_book


def against_null(model, hypotheses, null, prior):
    """Return the table, and the log Bayes factors of the hypotheses and of Hu against a null."""
    table = bih.evaluate(model, [*hypotheses, null], prior=prior, random_seed=1).table
    logs = table.log_bf_u - table.log_bf_u.iloc[len(hypotheses)]
    return table, [*logs[: len(hypotheses)], logs["Hu"]]


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (priors.TestStatistic(), [3.202, 2.101, -3.237, 1.582]),
        (priors.Fractional(centred=False), [2.322, 1.772, -3.953, 1.439]),
        (priors.Fractional(), [3.117, 2.250, -4.829, 1.439]),
        (priors.ZellnerSiow(), [3.001, 1.995, -4.870, 1.329]),
        (priors.Intrinsic(), [3.440, 2.234, -4.178, 1.783]),
        # Each of the 720 training samples' Student-t masses by adaptive quadrature gives -4.07406.
        (priors.ExpectedPosterior(), [3.238, 2.381, -4.074, 2.482]),
        (as_in_the_book(0.01), np.array([-35.782, -35.688, -43.386, -37.432]) + 36.762),
    ],
    ids=str,
)
def test_the_small_case(prior, expected):
    _, logs = against_null(
        bih.anova("y ~ g", SMALL), ["A < B < C", "A = B < C", "A > B > C"], "A = B = C", prior
    )
    assert logs == pytest.approx(expected, abs=0.01)


def test_two_groups_give_the_jzs_t_test():
    data = pd.DataFrame(
        {"y": examples.PATIENTS + examples.AMNESIACS, "g": ["pat"] * 19 + ["amn"] * 25}
    )
    t = stats.ttest_ind(examples.AMNESIACS, examples.PATIENTS).statistic
    size = (19 * 25 / 44) ** 0.5
    sides = [
        integrate.quad(lambda d: stats.nct.pdf(t, 42, d * size) * stats.cauchy.pdf(d), *ends)[0]
        for ends in ((0, 4), (-3, 0))
    ]
    table = bih.evaluate(
        bih.anova("y ~ g", data), "amn = pat; amn < pat", prior=priors.TestStatistic()
    ).table
    assert 1 / table.bf_u["H1"] == pytest.approx(5.239745, rel=1e-4)
    assert 1 / table.bf_u["H1"] == pytest.approx(sum(sides) / stats.t.pdf(t, 42), rel=1e-4)
    assert table.fit["H2"] == pytest.approx(sides[1] / sum(sides), rel=1e-3)


@pytest.mark.parametrize(
    ("scale", "chain", "merge"),
    [
        (0.1, [0.2092, 0.6654, 0.1254], [0.1830, 0.6875, 0.1295]),
        (0.5, [0.2086, 0.6660, 0.1254], [0.1831, 0.6874, 0.1295]),
        (1, [0.2067, 0.6677, 0.1256], [0.1834, 0.6873, 0.1293]),
        (10, [0.1519, 0.7397, 0.1084], [0.2013, 0.6966, 0.1021]),
    ],
)
def test_table_6_1(scale, chain, merge):
    for rule, expected in {"chain": chain, "merge": merge}.items():
        table = bih.evaluate(
            amnesia_sums(), AMNESIA[:2], prior=priors.TestStatistic(scale, rule), random_seed=1
        ).table
        assert table.pmp_u[:3].tolist() == pytest.approx(expected, abs=3e-4)


@pytest.mark.parametrize(
    ("scale", "factors", "whole"),
    [
        (0.1, [12.3, 24.2, 6.9, 16.9, 8.2], 8.069),
        (0.5, [14.0, 31.8, 7.8, 21.3, 10.5], 7.461),
        (1, [14.8, 36.3, 7.9, 24.1, 12.1], 5.169),
    ],
)
def test_table_6_3(scale, factors, whole):
    model = bih.anova_from_stats(bih.load_dataset("grief"))
    null = " = ".join(f"g{k}" for k in range(1, 9))
    table, logs = against_null(model, examples.GRIEF, null, priors.TestStatistic(scale))
    assert logs[-1] == pytest.approx(whole, abs=1e-3)
    # The reference values have simulation errors of up to 2%.
    assert (table.bf_u[:5] / table.bf_u["Hc"]).tolist() == pytest.approx(factors, rel=0.06)


@pytest.mark.parametrize(
    ("prior", "complexities", "expected"),
    [
        (
            priors.Fractional(6, centred=False),
            [0.7665, 0.7701],
            -np.log([4.210e-40, 1.358e-40, 7.303e-41]),
        ),
        (priors.Fractional(6), [0.19099, 0.15450], -np.log([1.049e-40, 2.725e-41, 7.303e-41])),
        (priors.ZellnerSiow(), [0.19099, 0.15450], -np.log([3.666e-41, 9.278e-42, 5.551e-41])),
        (priors.Intrinsic(), [0.19099, 0.15450], [92.454, 93.820, 91.9693]),
    ],
)
def test_tables_7_2_to_7_5(prior, complexities, expected):
    table, logs = against_null(amnesia_sums(), AMNESIA[:2], NO_EFFECT, prior)
    assert table.complexity[:2].tolist() == pytest.approx(complexities, abs=1e-4)
    assert logs == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("a0", "expected"),
    [
        (0.01, [-294.70, -205.210, -203.996, -203.080, -203.15, -205.63]),
        (0.001, [-295.23, -201.131, -199.730, -199.460, -199.536, -202.02]),
        (0.0001, [-296.32, -203.752, -202.329, -203.150, -203.225, -205.71]),
    ],
)
def test_tables_8_7_and_8_8(a0, expected):
    found = [
        bih.marginal_likelihood(amnesia_sums(), text, prior=as_in_the_book(a0))
        for text in (NO_EFFECT, *AMNESIA, None)
    ]
    assert [estimate.log_value for estimate in found] == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize(
    ("a0", "expected"),
    [
        (1, [-464.09, -467.57, -465.35, -462.01, -463.72]),
        (0.1, [-455.59, -463.23, -459.93, -454.41, -456.48]),
        (0.01, [-458.30, -470.51, -466.98, -460.96, -463.09]),
        (0.0001, [-469.44, -490.85, -487.30, -481.21, -483.35]),
    ],
)
def test_tables_8_15_and_8_16(a0, expected):
    model = examples.reactivity_sums()
    options = {"prior": as_in_the_book(a0), "precision": 0.002, "random_seed": 1}
    found = [
        bih.marginal_likelihood(model, text, **options)
        for text in (examples.CONSTANT_REACTIVITY, *examples.REACTIVITY, None)
    ]
    assert [estimate.log_value for estimate in found] == pytest.approx(expected, abs=0.012)


def test_the_empirical_a0_is_the_smallest_maximiser():
    assert bih.evaluate(amnesia_sums(), AMNESIA, prior=as_in_the_book()).prior.a0 == pytest.approx(
        0.00162, rel=0.01
    )
    hypotheses = [examples.CONSTANT_REACTIVITY, *examples.REACTIVITY]
    assert bih.evaluate(
        examples.reactivity_sums(), hypotheses, prior=as_in_the_book()
    ).prior.a0 == pytest.approx(0.078, rel=0.01)


def test_table_15_1():
    table = bih.evaluate(
        examples.drugs(examples.DRUGS_PRIOR), examples.DRUGS, precision=0.02, random_seed=1
    ).table
    assert table.complexity[:4].tolist() == pytest.approx(
        [1 / 12, 1 / 24, 5.119e-6, 9.645e-7], rel=2e-3
    )
    for k, factor in enumerate([11.32, 20.09, 1002, 1578]):
        assert_factor(table.iloc[k], factor, 0.01, errors=3)


@pytest.mark.parametrize(
    "case",
    [c for c in examples.reference("approximate_fractional") if "builder" in c],
    ids=lambda c: c["name"],
)
def test_bain_s_numbers_for_the_linear_builders(case):
    options = {"standardize": True} if case.get("standardize") else {}
    model = getattr(bih, case["builder"])(
        case["formula"], examples.r_data("datasets", case["data"]), **options
    )
    table = bih.evaluate(
        model,
        case["hypotheses"],
        prior=priors.ApproximateFractional(case["fraction"]),
        random_seed=1,
    ).table
    for k, factor in enumerate(case["bf_u"]):
        assert_factor(table.iloc[k], factor, 0.01, errors=3)
    expected = np.array(case["pmp_c"], dtype=float)
    assert table.pmp_c[: len(expected)].to_numpy() == pytest.approx(
        expected, rel=0.015, nan_ok=True
    )


@pytest.mark.parametrize("name", sorted(set(priors.__all__) - {"Dirichlet", "LKJ"}))
def test_no_default_depends_on_the_unit_or_the_origin(name):
    prior = priors.ExpectedPosterior(40) if name == "ExpectedPosterior" else getattr(priors, name)()
    frames = SMALL, SMALL.assign(y=1e-3 * (SMALL.y + 5000))
    assert_agree(
        *(
            bih.evaluate(bih.anova("y ~ g", d), "A < B < C; A = B < C", prior=prior, random_seed=1)
            for d in frames
        ),
        1e-4,
    )


@pytest.mark.parametrize("name", ["ZellnerSiow", "Intrinsic", "Fractional", "Conjugate"])
def test_ancova_and_regression_are_one_model(name, scores):
    prior = getattr(priors, name)()
    means = bih.evaluate(
        bih.anova("y ~ g + x", scores), "a < b < c; a = b & x > 0", prior=prior, random_seed=1
    )
    slopes = bih.evaluate(
        bih.regression("y ~ g + x", scores),
        "0 < g[b] < g[c]; g[b] = 0 & x > 0",
        prior=prior,
        random_seed=1,
    )
    assert_agree(means, slopes, 1e-3)


def test_zellner_siow_on_one_slope_and_against_a_large_sample():
    x = np.random.default_rng(1).normal(size=(2, 20_000))
    data = pd.DataFrame({"x": x[0], "y": 0.3 * x[0] + x[1]})
    fit, n = data.corr().iloc[0, 1] ** 2, len(data)
    u = np.exp(np.linspace(-5, 40, 40_001))
    logs = (
        (n - 2) / 2 * np.log1p(u)
        - (n - 1) / 2 * np.log1p(u * (1 - fit))
        + stats.invgamma.logpdf(u, 0.5, scale=n / 2)
        + np.log(u * 45 / 40_000)
    )
    t = np.sqrt((n - 1) * fit * u / (1 + u * (1 - fit)))
    table = bih.evaluate(
        bih.regression("y ~ x", data), "x = 0; x < 0", prior=priors.ZellnerSiow()
    ).table
    assert table.log_bf_u["H1"] == pytest.approx(-np.logaddexp.reduce(logs), abs=1e-3)
    tails = stats.t.logpdf(t, n - 1) + np.log((n - 1 + t**2) / (n - 1) / t) - (1 - t**2 / n) / t**2
    assert table.log_fit["H2"] == pytest.approx(
        np.logaddexp.reduce(logs + tails) - np.logaddexp.reduce(logs), abs=0.01
    )


@pytest.mark.parametrize(
    ("prior", "text", "message"),
    [
        (priors.ZellnerSiow(), "con > 3", "no constants.*Encompassing"),
        (priors.Fractional(), "con > 2 * amn", "their level"),
        (priors.Intrinsic(), "con * amn > pat", "linear constraints"),
        (priors.TestStatistic(rule="chain"), "con = amn > pat", "one chain"),
        (priors.ExpectedPosterior(), "con > amn", "raw scores. This model takes.*TestStatistic"),
        (priors.Dirichlet(), "con > amn", "This model takes Encompassing"),
    ],
)
def test_an_unsuited_prior_is_refused_with_those_that_suit(amnesia, prior, text, message):
    with pytest.raises(bih.ModelError, match=message):
        bih.evaluate(amnesia, text, prior=prior)


@pytest.mark.parametrize(
    "prior", [priors.Conjugate(0.3), priors.Hierarchical()], ids=["conjugate", "hierarchical"]
)
@pytest.mark.slow
def test_a_builder_s_model_holds_the_same_prior(prior):
    import pymc as pm

    model = bih.anova("y ~ g", SMALL, prior=prior)
    text = "A < B < C" + "; A = B" * isinstance(prior, priors.Hierarchical)
    idata = pm.sample(2000, model=model, chains=4, target_accept=0.95, random_seed=1, quiet=True)
    ordered = idata.posterior.to_dataset().stack(sample=("chain", "draw"))
    ordered = ordered.isel(sample=(ordered.mu.diff("g") > 0).all("g")).transpose("sample", ...)
    for name, draws in bih.sample(model, "A < B < C", random_seed=1).posterior.data_vars.items():
        assert_same_draws(np.arcsinh(draws), np.arcsinh(ordered[name][::3]))
    assert_agree(
        bih.evaluate(model, text, idata=idata, random_seed=1),
        bih.evaluate(model, text, random_seed=1),
    )


def test_merged_groups_are_recognised_however_they_are_written(amnesia):
    texts = "con = amn & pat = sim; con = amn & con - amn = pat - sim"
    texts += "; amn = pat = sim; amn = pat & amn + pat = 2*sim"
    logs = bih.evaluate(amnesia, texts, prior=bih.priors.TestStatistic()).table.log_bf_u
    assert logs[["H2", "H4"]].tolist() == pytest.approx(logs[["H1", "H3"]].tolist())


def test_the_intrinsic_prior_serves_very_large_groups():
    """Far beyond the prior's reach, an order that the data bear out has its ceiling."""
    table = pd.DataFrame({"mean": [0, 1, 2, 3], "sd": 1.0, "n": 100_000}, list("abcd"))
    result = bih.evaluate(
        bih.anova_from_stats(table), "a < b < c < d; a = b < c < d", prior=bih.priors.Intrinsic()
    )
    assert result.table.bf_u["H1"] == pytest.approx(24, rel=1e-3)
    assert result.table.log_bf_u["H2"] == pytest.approx(-200_000 * np.log(1.125), rel=1e-2)


def test_the_hierarchical_prior_gives_a_standardised_effect(amnesia):
    result = bih.evaluate(amnesia, "con > amn", prior=bih.priors.Hierarchical(), random_seed=1)
    drawn = bih.sample(result.model, random_seed=1).posterior
    effects = (drawn.mu.sel(group="con") - drawn.mu.sel(group="amn")) / drawn.sigma2**0.5
    row = result.estimates().query("kind == 'cohens_d'").iloc[0]
    assert row.lower < effects.median() < row.upper
    assert result.report()
