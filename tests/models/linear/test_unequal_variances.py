"""An ANOVA with a variance for each group, against quadrature, Welch's test and its own PyMC model."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, special, stats

import bih_pymc as bih
from bih_pymc.models.base import stamp_of
from tests.checks import assert_agree, assert_factor, assert_same_draws, assert_share, first
from tests.examples import groups, r_data, scores

SPREAD = scores().assign(y=lambda d: d.y + (d.g == "b") * 8 * (d.y - 11.3))
WELCH = {"means": [1.3 * 2.51**0.5, 0], "sd": [5, 1], "n": [10, 100]}


def unequal(means, sd, n):
    table = pd.DataFrame({"mean": means, "sd": sd, "n": n}, [f"g{k}" for k in range(len(means))])
    return bih.anova_from_stats(table, equal_var=False), table


def log_densities(result, table, grid):
    """The posterior of each mean, with its variance integrated out by hand."""
    prior = result.prior
    for k, (mean, sd, n) in enumerate(table.to_numpy()):
        squares = prior.sigma2_scale[k] + (n - 1) * sd**2 + n * (grid - mean) ** 2
        logs = stats.norm.logpdf(grid, prior.mean.iloc[k], prior.sd.iloc[k])
        logs -= (n + 1) / 2 * np.log(squares)
        yield logs - special.logsumexp(logs) - np.log(grid[1] - grid[0])


def test_the_default_follows_the_data_and_says_which_model_it_used():
    result = bih.evaluate(groups(**WELCH), "g0 > g1")
    assert result.table.bf_c["H1"] == pytest.approx(1 / stats.t.sf(1.3, 9.07) - 1, rel=0.25)
    assert "with unequal variances" in repr(result)
    assert "favour unequal variances" in result.notes[0]
    assert "with equal variances" in repr(bih.evaluate(groups([0, 1], sd=[1.5, 1]), "g0 > g1"))
    pooled = bih.anova_from_stats(unequal(**WELCH)[1], equal_var=True)
    assert first(pooled, "g0 > g1").bf_c > 1000


def test_the_test_of_equal_variances_is_bfpack_s():
    model = groups([0] * 3, np.sqrt([20.33854545, 2.112857143, 6.553846154]), [11, 7, 14])
    assert np.exp(-stamp_of(model).family.groups.log_factor_against_equality()) == pytest.approx(
        0.28345835
    )


@pytest.mark.parametrize(
    ("text", "prior"),
    [
        ("g0 > g1", bih.priors.ZellnerSiow()),
        ("g0 > g1", bih.priors.Encompassing(sigma2=2)),
    ],
)
def test_what_needs_one_variance_keeps_the_pooled_model(text, prior):
    model, pooled = groups(**WELCH), bih.anova_from_stats(unequal(**WELCH)[1], equal_var=True)
    results = [bih.evaluate(each, text, prior=prior, random_seed=1) for each in (model, pooled)]
    assert_agree(*results)
    assert "pooled all the same" in results[0].notes[0]
    pd.testing.assert_frame_equal(
        *(bih.predictive_criteria(each, "g0 > g1", random_seed=1) for each in (model, pooled))
    )


def test_a_rival_that_names_one_sigma2_does_not_bring_pooling_back():
    model = groups(**WELCH)
    result = bih.evaluate(model, "g0 > g1; (g0 - g1) / sqrt(sigma2) > 0.2", random_seed=1)
    assert result.table.bf_c["H1"] == pytest.approx(first(model, "g0 > g1").bf_c, rel=0.25)
    average = "(9 * sigma2[g0] + 99 * sigma2[g1]) / 108"
    spelled = f"g0 > g1; (g0 - g1) / sqrt({average}) > 0.2"
    assert_agree(result, bih.evaluate(model, spelled, random_seed=2))
    assert len(result.diagnose()) == 2


def test_doubtful_pooling_is_adjusted_for_or_else_noted():
    table = {
        "group": ["g0", "g1", "g2"],
        "mean": [0.9, 0, 0],
        "sd": [1, 1, 0.6],
        "n": [15, 15, 200],
    }
    stated, default = (
        bih.evaluate(bih.anova_from_stats(pd.DataFrame(table), robust=x), "g0 > g1")
        for x in (False, None)
    )
    assert "1.5 times the standard error" in stated.notes[0]
    assert default.table.fit.iloc[0] == pytest.approx(
        stats.t.cdf(0.9 / (2 / 15) ** 0.5, 28), abs=0.003
    )


def test_an_unnamed_group_does_not_lend_a_constant_one_its_variance():
    alone, beside = (unequal([0, 1.2, 200][:k], [0, 0.9, 50][:k], 10)[0] for k in (2, 3))
    assert_agree(*(bih.evaluate(model, "g0 = g1") for model in (alone, beside)))


def test_an_equality_of_variances_is_the_limit_of_its_range():
    model = groups([0, 1], n=100)
    narrow = first(model, "abs(sigma2[g0] - sigma2[g1]) < 0.02", precision=0.05)
    assert_factor(narrow, first(model, "sigma2[g0] = sigma2[g1]").bf_u, 0.01)


def test_an_order_and_its_far_complement_are_exact():
    model, table = unequal([0, 1, 8], 1.0, [100, 100, 6])
    result, grid = bih.evaluate(model, "g0 < g1 < g2"), np.linspace(-40, 40, 400_001)
    a, b, c = np.exp(list(log_densities(result, table, grid)))
    above = integrate.cumulative_trapezoid(a[::-1], dx=2e-4, initial=0)[::-1]
    below = integrate.cumulative_trapezoid(c, dx=2e-4, initial=0)
    outside = np.trapezoid(b * (above + below - above * below), grid)
    assert result.table.method["H1"].endswith("quadrature")
    assert_factor(result.table.iloc[0], 5 * (1 - outside) / outside, 1e-3, against="c")


@pytest.mark.parametrize(
    ("gap", "sd", "n"), [(1, [5, 1], [10, 100]), (9, [1, 1.2], [6, 5]), (5, [1, 1], [400, 400])]
)
def test_an_equality_and_a_range_however_far_and_whichever_variance_gives_way(gap, sd, n):
    model, table = unequal([gap, 0], sd, n)
    result = bih.evaluate(model, "g0 = g1; g0 ~ g1", delta=1e-4, random_seed=1)
    grid = np.linspace(-60, 60, 240_001)
    log_fit = special.logsumexp(sum(log_densities(result, table, grid))) + np.log(5e-4)
    expected = log_fit - stats.norm.logpdf(0, 0, 2**0.5 * result.prior.sd.iloc[0])
    assert result.table.log_bf_u["H1"] == pytest.approx(expected, abs=1e-4)
    assert result.table.mcse_u["H2"] < 0.01
    assert abs(result.table.log_bf_u["H2"] - expected) < 1e-3 + 4 * result.table.mcse_u["H2"]


@pytest.mark.parametrize("shift", [1, 12])
def test_an_interaction_is_the_convolution_of_its_four_means(shift):
    model, table = unequal([shift, 0, 0, 0.2], [1, 2, 0.5, 1], [6, 9, 5, 7])
    result = bih.evaluate(model, "g0 - g1 = g2 - g3", random_seed=1)
    a, b, c, d = np.exp(list(log_densities(result, table, np.linspace(-50, 50, 5001))))
    fit = np.convolve(a, d) @ np.convolve(b, c) * 0.02**3
    complexity = stats.norm.pdf(0, 0, 2 * result.prior.sd.iloc[0])
    assert_factor(result.table.iloc[0], fit / complexity, 1e-3)


def test_variances_are_compared_under_a_prior_that_treats_them_alike():
    cars = bih.anova("mpg ~ C(cyl)", r_data("datasets", "mtcars"))
    row = first(cars, "sigma2[6] < sigma2[8] < sigma2[4]")
    assert row.complexity == pytest.approx(1 / 6)
    assert row.fit == pytest.approx(0.884, abs=0.02)  # BFpack's, under its own prior.
    assert first(cars, "increasing(sigma2)").complexity == pytest.approx(1 / 6)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("sigma2 < 2", 1),
        ("max(sigma2) < 2", 1),
        ("sigma2[:] < 2", 2),
        ("sigma2 < 2; sigma2[g0] < 2", 2),
    ],
)
def test_the_groups_get_their_own_variances_if_a_hypothesis_tells_those_apart(text, count):
    result = bih.evaluate(groups([0, 1]), text, precision=0.1, random_seed=1)
    assert np.size(result.prior.sigma2_scale) == count


def test_an_equality_of_variances_is_a_ratio_of_inverse_gamma_integrals():
    model = groups([0, 1], sd=[1, 1.5], n=30)
    prior = bih.priors.Encompassing(mean=0, sd=1e4, sigma2_scale=2)

    def tied(*laws):
        return integrate.quad(lambda x: np.prod([law.pdf(x) for law in laws]), 0, np.inf)[0]

    after = (stats.invgamma(15, scale=(2 + 29 * variance) / 2) for variance in (1, 2.25))
    expected = tied(*after) / tied(*[stats.invgamma(0.5, scale=1)] * 2)
    assert_factor(first(model, "sigma2[g0] = sigma2[g1]", prior=prior), expected, 1e-4)
    assert first(groups([0, 1], n=100), "sigma2[g0] = sigma2[g1]").bf_u > 10


def test_welch_s_test_as_bain_does_it():
    model, table = unequal(**WELCH)
    estimates = bih.from_estimates(table["mean"], np.diag(table.sd**2 / table.n), table.n)
    text, prior = "g0 = g1; g0 > g1", bih.priors.ApproximateFractional()
    for each in (model, groups(**WELCH)):
        assert_agree(bih.evaluate(each, text, prior=prior), bih.evaluate(estimates, text))
    error, width = 2.51**0.5, (2 * 26) ** 0.5
    expected = stats.norm.pdf(1.3) / error / stats.norm.pdf(0, 0, width)
    assert first(model, text, prior=prior).bf_u == pytest.approx(expected)


def test_summaries_give_the_result_of_the_rows():
    models = bih.anova("y ~ g", SPREAD), bih.anova_from_stats(SPREAD.groupby("g").y.describe())
    assert_agree(*(bih.evaluate(model, "a = b < c; sigma2[b] > sigma2[a]") for model in models))


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ g + x"])
def test_the_gibbs_sampler_agrees_with_the_masses(formula):
    model = bih.anova(formula, SPREAD)
    idata = bih.sample(model, draws=5000, random_seed=1)
    mu, sigma2 = (idata.posterior[name].to_numpy().T for name in ("mu", "sigma2"))
    assert_share((mu[0] < mu[1]) & (mu[1] < mu[2]), first(model, "a < b < c").fit, 10_000)
    plain = {"prior": stamp_of(model).prior, "precision": 0.02}
    row = first(model, "a < c & sigma2[a] > sigma2[c]", **plain)
    assert_share((mu[0] < mu[2]) & (sigma2[0] > sigma2[2]), row.fit, 2_000)
    ordered = bih.sample(model, "b < a", draws=5000, random_seed=2).posterior.mu
    assert_same_draws(ordered, mu.T[mu.T[..., 1] < mu.T[..., 0]][::3])


def test_a_constant_group_and_a_group_of_one_work():
    model, _ = unequal([0, 1, 2, 3], [1, 0, np.nan, 4], [20, 20, 1, 20])
    row = first(model, "g0 < g1 < g2 < g3; g0 = g1")
    assert 0 < row.fit < 1
    assert row.mcse_u < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["y ~ g", "y ~ g + x"])
def test_the_shortcut_agrees_with_nuts_on_its_model(formula):
    text = "a < b < c; a = b < c; sigma2[a] > sigma2[c]"
    exact = bih.evaluate(bih.anova(formula, SPREAD), text, random_seed=1)
    idata = pm.sample(2000, model=exact.model, chains=4, random_seed=1, quiet=True)
    assert_agree(bih.evaluate(exact.model, text, idata=idata, precision=0.05, random_seed=1), exact)
    known = bih.marginal_likelihood(model := exact.model, random_seed=1)
    with model:
        pm.Potential("nothing", 0 * model["mu"].sum())
    other = bih.marginal_likelihood(model, potentials={"nothing": "likelihood"}, random_seed=1)
    assert known.log_value == pytest.approx(other.log_value, abs=4 * other.mcse)
