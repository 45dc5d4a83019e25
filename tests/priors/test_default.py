"""Nothing that an equality does not compare decides its Bayes factor under the default prior."""

import copy
import math

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bih_pymc as bih
from bih_pymc.graphs.widening import widened
from bih_pymc.models.base import stamp_of
from tests.checks import assert_agree, assert_factor, first
from tests.examples import groups, r_data, scores

GAP = 2.5 * (2 / 30) ** 0.5
SEEDS = st.integers(0, 10**6)
FAR = st.floats(-1e3, 1e3)


def factor(model, text, **options):
    return first(model, text, **options).bf_u


def assert_within(value, expected, share=0.25):
    assert 1 / (1 + share) < value / expected < 1 + share


def orthogonal(t, n=100, seed=1):
    """Synthetic z-scores x and z, and an outcome whose slope on x has a given t."""
    noise = np.column_stack([np.ones(n), np.random.default_rng(seed).normal(size=(n, 3))])
    x, z, e = np.linalg.qr(noise)[0].T[1:] * (n - 1) ** 0.5
    return pd.DataFrame({"x": x, "z": z, "y": e + t * x / (n - 3) ** 0.5})


@pytest.fixture(scope="module")
def shoes():
    return r_data("MASS", "shoes")


@pytest.fixture(scope="module")
def rats():
    weights = r_data("nlme", "BodyWeight")
    return weights.pivot_table(index="Rat", columns="Time", values="weight").add_prefix("d")


@pytest.mark.parametrize(
    ("third", "text"), [(10, "g0 = g1"), (100, "g0 = g1"), (10, "g0 = g1; g2 > 100")]
)
def test_a_far_third_group_does_not_favour_an_equality(third, text):
    assert factor(groups([0, GAP, third], n=30), text) == pytest.approx(0.26, rel=0.05)


@pytest.mark.parametrize("slope", [3, 100])
def test_a_strong_covariate_does_not_favour_another_slope_s_equality(slope):
    model = bih.regression("y ~ x + z", orthogonal(2.65).eval(f"y = y + {slope} * z"))
    assert factor(model, "x = 0") == pytest.approx(0.22, rel=0.1)


@pytest.mark.parametrize("tested", ["x", "square"])
def test_a_saved_square_is_as_a_computed_one(tested):
    data = orthogonal(2.5).eval("age = 40 + 10 * z").eval("saved = age ** 2")
    saved, computed = (
        factor(
            bih.regression(f"y ~ x + age + {term}", data), f"{tested.replace('square', term)} = 0"
        )
        for term in ("saved", "I(age**2)")
    )
    assert_within(saved, computed, 0.1)


@pytest.mark.parametrize(("n", "expected"), [(2, 1.8), (3, 2.0), (5, 2.4), (10, 3.3)])
def test_tiny_samples_give_little_evidence(n, expected):
    assert factor(groups([0, 0], n=n), "g0 = g1") == pytest.approx(expected, rel=0.05)


def test_paired_measures_give_the_test_of_their_differences(shoes, rats):
    for data, (a, b), expected in ((shoes, "AB", 0.129), (rats, ("d1", "d22"), 0.0027)):
        paired = first(bih.repeated_measures(data, [a, b]), f"{a} = {b}")
        assert_factor(paired, factor(bih.anova(f"I({b} - {a}) ~ 1", data), "mu = 0"), 0.03)
        assert_within(paired.bf_u, expected)


def test_the_interval_of_a_paired_difference_is_not_swamped_by_the_people(shoes):
    model = bih.repeated_measures(shoes, ["A", "B"])
    assert_within(first(model, "B > A").bf_c, 243, 0.1)
    mu = bih.sample(model, draws=5000, random_seed=1).posterior.mu.to_numpy()
    assert np.quantile(mu @ [-1, 1], [0.025, 0.975]) == pytest.approx([0.13, 0.69], abs=0.03)


def test_growing_rats_grow(rats):
    model = bih.repeated_measures(rats, ["d1", "d8", "d15", "d22"])
    result = bih.evaluate(model, "increasing(mu); d1 = d8 = d15 = d22", random_seed=1)
    assert result.bayes_factor("H1", "H2") > 100
    assert result.table.complexity["H1"] == pytest.approx(1 / 24)


def test_a_multilevel_model_tests_within_and_between_as_their_plain_analyses_do(shoes):
    long = shoes.assign(boy=range(10)).melt("boy").eval("side = boy % 2")
    within = bih.multilevel("value ~ variable + (1 | boy)", long)
    assert_within(factor(within, "variable[B] = 0"), 0.129)
    between = bih.multilevel("value ~ C(side) + variable + (1 | boy)", long)
    means = long.groupby("boy").mean(numeric_only=True)
    plain = factor(bih.anova("value ~ C(side)", means), "mu[0] = mu[1]")
    assert_within(factor(between, "side[1] = 0"), plain)


def test_groups_that_are_equal_on_each_measure_do_not_depend_on_its_unit():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(60, 2)) + rng.normal(size=(60, 1)), columns=["a", "b"])
    data = data.assign(g=["u", "v"] * 30).eval("a = a + (g == 'v')")
    alike, unlike = (
        bih.evaluate(
            bih.repeated_measures(d, ["a", "b"], "g"), "mu[u, :] = mu[v, :]", random_seed=1
        )
        for d in (data, data.assign(a=5 * data.a, b=113 * data.b + 900))
    )
    assert_agree(alike, unlike)


def test_many_correlated_measures_do_not_each_reward_the_equality_of_two_groups():
    rng = np.random.default_rng(1)
    values = rng.normal(size=(60, 1)) + 0.2 * rng.normal(size=(60, 5))
    data = pd.DataFrame(values + 2.0 * (np.arange(60) % 2)[:, None]).add_prefix("t")
    model = bih.repeated_measures(data.assign(g=["u", "v"] * 30), list(data), "g")
    assert factor(model, "mu[u, :] = mu[v, :]", precision=0.1) < 1e-3


@given(SEEDS, FAR, st.integers(2, 50))
def test_an_unnamed_group_changes_nothing(seed, distance, size):
    table = scores(seed, (20, 25)).groupby("g").y.agg(["mean", "std", "count"])
    # The pooled variance is the model's business, so the new group shares it.
    sd = np.sqrt(np.average(table["std"] ** 2, weights=table["count"] - 1))
    more = pd.concat([table, pd.DataFrame([[distance, sd, size]], ["c"], table.columns)])
    alone, beside = (first(bih.anova_from_stats(each), "a = b").log_bf_u for each in (table, more))
    # More degrees of freedom sharpen a large t, as they should.
    assert beside == pytest.approx(alone, abs=math.log(1.1) + 0.2 * max(-alone, 0))


@given(SEEDS, st.floats(-3, 3), FAR)
def test_an_unnamed_covariate_changes_nothing(seed, t, slope):
    data = orthogonal(t, seed=seed)
    beside = bih.regression("y ~ x + z", data.assign(y=data.y + slope * data.z))
    assert_within(factor(beside, "x = 0"), factor(bih.regression("y ~ x", data), "x = 0"), 0.1)


@pytest.mark.slow
@given(SEEDS, FAR, st.sampled_from(["> {}", "= {}", "~ {}", "> 0"]))
def test_a_rival_about_other_parameters_changes_nothing(seed, constant, rival):
    data = scores(seed, (30, 30, 30))
    for model, text, other in (
        (bih.anova("y ~ g", data), "a = b", "c"),
        (bih.regression("y ~ g * x + z", data), "g[b]:x = 0", "z"),
        (bih.regression("y ~ x + z", data), "x = 0", "Intercept"),
    ):
        both = f"{text}; {other} {rival.format(constant)}"
        assert_within(factor(model, both, delta=0.1), factor(model, text))


@pytest.mark.slow
@given(SEEDS, FAR, FAR)
def test_main_effects_do_not_decide_an_interaction(seed, shift, slope):
    data = scores(seed, (20, 20))
    moved = data.assign(y=data.y + shift * (data.h == "v"), w=data.y + slope * data.x)
    for build, formula, text in (
        (bih.anova, "y ~ g * h", "mu[a, u] - mu[a, v] = mu[b, u] - mu[b, v]"),
        (bih.regression, "y ~ g * h", "g[b]:h[v] = 0; h[v] > 0"),
        (bih.regression, "w ~ g * x", "g[b]:x = 0; x > 0"),
    ):
        frames = data.assign(w=data.y), moved
        assert_within(*(factor(build(formula, frame), text) for frame in frames))


@pytest.mark.slow
@settings(max_examples=10)
@given(SEEDS, st.floats(0, 100))
def test_a_constant_added_to_each_person_s_measures_changes_nothing(seed, spread):
    rng = np.random.default_rng(seed)
    wide = pd.DataFrame(rng.normal([0, 0.3, 5], size=(24, 3)), columns=list("abc"))
    results = []
    for frame in (wide, wide + spread * rng.normal(size=(24, 1))):
        long = frame.reset_index().melt("index")
        results.append(
            [
                factor(bih.repeated_measures(frame, list("abc")), "a = b"),
                factor(bih.multilevel("value ~ variable + (1 | index)", long), "variable[b] = 0"),
            ]
        )
    assert_within(results[0][0], results[1][0])
    assert_within(results[0][1], results[1][1], 0.5)


@given(st.integers(2, 3000), st.integers(2, 5), st.booleans())
def test_evidence_for_a_true_equality_never_falls_as_the_sample_grows(n, count, equal_var):
    text = " = ".join(f"g{k}" for k in range(count))
    tables = (
        pd.DataFrame({"mean": 0, "sd": 1, "n": size}, text.split(" = ")) for size in (n, n + 1)
    )
    small, large = (factor(bih.anova_from_stats(x, equal_var=equal_var), text) for x in tables)
    assert large >= small


@given(FAR)
def test_a_known_offset_between_two_groups_is_as_none(offset):
    shifted = factor(groups([0, GAP + offset, 0.1], n=30), f"g0 = g1 - ({offset}) = g2")
    assert shifted == pytest.approx(factor(groups([0, GAP, 0.1], n=30), "g0 = g1 = g2"), rel=1e-4)


def test_the_spelling_of_a_joint_equality_does_not_matter():
    model = bih.regression("y ~ x + z", orthogonal(2.5).eval("y = y + 0.1 * z"))
    assert factor(model, "x = z = 0") == pytest.approx(factor(model, "x = 0 & z = 0"))


def test_orders_keep_their_complexity_beside_equalities():
    model = bih.regression("y ~ g + h + x + z", scores(1, (20, 30, 25)))
    text = "0 < g[b] < g[c]; x > 0 & z > 0; g[b] = 0; h[v] = 0; x = 0 & z = 0"
    assert bih.evaluate(model, text).table.complexity[:2].tolist() == pytest.approx([1 / 6, 1 / 4])


def test_every_call_resolves_the_same_prior():
    model, text = groups([0, GAP, 100], n=30), "g0 = g1"
    result = bih.evaluate(model, text)
    whole = bih.marginal_likelihood(model, prior=result.prior)
    gain = bih.marginal_likelihood(model, text).log_value - whole.log_value
    assert gain == pytest.approx(result.table.log_bf_u["H1"])
    compared = bih.compare({h or "Hu": bih.marginal_likelihood(model, h) for h in (text, None)})
    assert compared.log_bf[text] == pytest.approx(gain)
    widths = bih.sensitivity(model, text, widths=[1], priors={}).table
    assert widths.log_bf_u[0] == pytest.approx(gain)
    mu = pm.draw(bih.constrain(model, text)["mu"], 100, random_seed=1, mode="FAST_COMPILE")
    assert mu[:, 0].std() == pytest.approx(result.prior.sd.iloc[0] / 2**0.5, rel=4 / 200**0.5)
    assert_agree(result, bih.evaluate(model, text, prior=result.prior))


@pytest.mark.parametrize(
    "copied",
    [
        pm.Model.copy,
        copy.deepcopy,
        lambda m: pm.do(m, {}),
        lambda m: cloudpickle.loads(cloudpickle.dumps(m)),
    ],
)
def test_a_copy_answers_as_the_model_does(copied):
    rows = scores()
    for model, text in (
        (groups([0, GAP, 100], n=30), "g0 = g1; g2 > 101"),
        (bih.repeated_measures(rows, ["x", "y"], "g"), "mu[a, x] = mu[b, x]"),
        (bih.multilevel("y ~ x + (1 | g)", rows), "x = 0"),
        (bih.contingency_table(rows, ["g", "h"]), "P(u | a) = P(u | b)"),
    ):
        tables = (bih.evaluate(m, text, random_seed=1).table for m in (model, copied(model)))
        pd.testing.assert_frame_equal(*tables)


def test_a_copy_with_other_data_or_another_prior_is_the_user_s_own():
    model = bih.anova("y ~ g", scores())
    assert stamp_of(pm.observe(model, {"y": scores(2).y})) is None
    assert stamp_of(widened(model, [model["mu"]], 2)) is None
    assert not stamp_of(fixed := pm.do(model, {"sigma2": 1.0})).is_current(fixed)


def test_a_deterministic_counts_as_what_it_is_computed_from():
    model = groups([0, GAP, 100], n=30)
    plain = bih.evaluate(model, "g0 = g1")
    with model:
        pm.Deterministic("total", model["mu"].sum())
        pm.Deterministic("gap", pm.math.dot([1.0, -1.0], model["mu"][:2]))
    result = bih.evaluate(model, "gap = 0", random_seed=1, progressbar=False)
    assert result.prior == plain.prior
    assert_agree(result, plain)


def test_a_hypothesis_about_the_variance_gets_a_prior_that_favours_no_side():
    for constant in (0.01, 1.5, 1000):
        result = bih.evaluate(groups([0, GAP], n=30), f"sigma2 > {constant}; g0 = g1")
        assert result.table.complexity["H1"] == pytest.approx(0.5, abs=1e-5)
        assert_within(result.table.bf_u["H2"], 0.27, 0.15)


def test_hypotheses_about_a_covariance_get_a_neutral_prior():
    model = bih.repeated_measures(scores().eval("x = x + 0.3 * y"), ["x", "y"])
    text = "Sigma[x, y] > 0; Sigma[x, x] > Sigma[y, y]"
    prior = bih.evaluate(model, text, method="count", random_seed=1, progressbar=False).prior
    draws = stats.invwishart.rvs(prior.others[0].df, prior.others[0].scales[0], 20_000, 1)
    shares = [np.mean(draws[:, 0, 1] > 0), np.mean(draws[:, 0, 0] > draws[:, 1, 1])]
    assert shares == pytest.approx([0.5, 0.5], abs=4 * 0.5 / 20_000**0.5)


@pytest.mark.slow
def test_a_true_effect_seldom_crosses_for_the_equality_in_the_first_rows():
    rng, crossed = np.random.default_rng(1), 0
    for _ in range(300):
        data = pd.DataFrame({"g": ["a", "b"] * 10, "y": rng.normal([0.5, 0] * 10)})
        result = bih.sequential(
            lambda d: bih.anova("y ~ g", d), data, "a = b", looks=range(4, 21, 2)
        )
        crossed += result.crossings.direction["H1"] == "for"
    assert crossed < 3
