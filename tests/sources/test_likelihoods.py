"""Whole analyses with NUTS, each against a value that is known by another route."""

from functools import partial

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bih_pymc as bih
from tests.checks import assert_agree, assert_factor, assert_same_draws, first
from tests.user_models import order_probability, poisson_rates

pytestmark = pytest.mark.slow
QUIET = {"progressbar": False, "random_seed": 1}
GRID = np.linspace(-8, 8, 1601)


def test_poisson_rates_against_the_data_s_order():
    model, _ = poisson_rates((30, 14, 4))
    grid = np.linspace(0, 25, 10_001)
    densities = [stats.gamma.pdf(grid, k + 2, scale=1 / 3.5) for k in (30, 14, 4)]
    result = bih.evaluate(model, "increasing(rate); low = mid", **QUIET)
    assert_factor(result.table.iloc[0], 6 * order_probability(densities, grid))
    assert_factor(result.table.iloc[1], np.trapezoid(densities[0] * densities[1], grid) / 0.125)
    with model:
        pm.Potential("shift", -model["rate"].sum())
    with pytest.raises(bih.ModelError, match="log density differs"):
        bih.evaluate(model, "low > mid", idata=result.idata, potentials={"shift": "likelihood"})


def test_logistic_regression():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(60, 2))
    y = rng.random(60) < special.expit(x @ [1.0, 0.3])
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 1.5, shape=2)
        pm.Bernoulli("y", logit_p=x @ beta, observed=y)
    grid = np.linspace(-4, 4, 401)
    points = np.stack(np.meshgrid(grid, grid, indexing="ij"), axis=-1)
    logs = special.log_expit(points @ x.T * (2 * y - 1)).sum(-1) - (points**2).sum(-1) / 4.5
    weights = special.softmax(logs)
    inside = np.heaviside(grid[:, None] - grid, 0.5) * np.heaviside(grid, 0.5)
    table = bih.evaluate(model, "beta[0] > beta[1] > 0; beta[0] = 0", **QUIET).table
    assert_factor(table.iloc[0], 8 * (weights * inside).sum(), 0.003)
    assert_factor(table.iloc[1], weights[200].sum() / 0.02 / stats.norm.pdf(0, 0, 1.5))


def test_student_t_errors():
    y = np.array(
        [[-0.9, 0.1, -0.4, 7.0, -0.2], [0.8, 0.2, 1.1, 0.5, -6.0], [1.0, 2.1, 0.9, 1.7, 1.2]]
    )
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 2, shape=3)
        pm.StudentT("y", 3, mu=mu[:, None], sigma=1, observed=y)
    densities = [
        stats.norm.pdf(GRID, 0, 2) * stats.t.pdf(row[:, None] - GRID, 3).prod(0) for row in y
    ]
    table = bih.evaluate(model, "increasing(mu); decreasing(mu)", **QUIET).table
    assert_factor(table.iloc[0], 6 * order_probability(densities, GRID))
    assert_factor(table.iloc[1], 6 * order_probability(densities[::-1], GRID))


def test_a_hierarchical_model():
    y, se = np.array([-1.5, 0.2, 0.6, 2.4]), 0.5
    with pm.Model() as model:
        tau = pm.Gamma("tau", 4, 3)
        mu = pm.Normal("mu", pm.Normal("m", 0, 2), tau, shape=4)
        pm.Normal("y", mu, se, observed=y)
    weights, fits = [], []
    for t in np.linspace(0.05, 5, 45):
        for m in np.linspace(-5, 5, 31):
            evidence = stats.norm.pdf(y, m, np.hypot(t, se)).prod()
            weights.append(stats.gamma.pdf(t, 4, scale=1 / 3) * stats.norm.pdf(m, 0, 2) * evidence)
            sd = (t**-2 + se**-2) ** -0.5
            densities = stats.norm.pdf(GRID, ((m / t**2 + y / se**2) * sd**2)[:, None], sd)
            fits.append(
                [order_probability(densities[order], GRID) for order in ([0, 1, 2, 3], [3, 1])]
            )
    expected = np.average(fits, axis=0, weights=weights) * [24, 2]
    table = bih.evaluate(model, "increasing(mu); mu[3] < mu[1]", **QUIET).table
    assert table.complexity["H1"] == pytest.approx(1 / 24)
    for k in range(2):
        assert_factor(table.iloc[k], expected[k], 0.01)


def test_a_wall_in_a_potential_never_gives_k_factorial():
    with pm.Model() as model:
        mu = pm.Normal("mu", shape=3)
        pm.Potential("order", pt.switch((mu[0] < mu[1]) & (mu[1] < mu[2]), 0, -np.inf))
        pm.Normal("y", mu, 0.5, observed=[-1.0, 0.0, 1.0])
    row = first(model, "increasing(mu)", potentials={"order": "prior"}, **QUIET)
    assert row.bf_u == pytest.approx(1, abs=0.01)


def test_bambi_s_intercept_means_the_same_before_and_after_the_data(scores):
    priors = {
        "Intercept": bambi.Prior("Normal", mu=11, sigma=2),
        "common": bambi.Prior("Normal", mu=0, sigma=1),
        "sigma": 1,
    }
    model = bambi.Model("y ~ g + x", scores, priors=priors)
    text = "Intercept > 9; 0 < g[b] < g[c]"
    result = bih.evaluate(model, text, **QUIET)
    assert not model.built
    assert any("favour some orders" in note for note in result.notes)
    x = np.column_stack([np.ones(len(scores)), scores.g == "b", scores.g == "c", scores.x])
    back = np.eye(4)
    back[0, 1:] = -x[:, 1:].mean(axis=0)
    mean, cov = back @ [11, 0, 0, 0], back @ np.diag([4, 1, 1, 1]) @ back.T
    after = np.linalg.inv(np.linalg.inv(cov) + x.T @ x)
    centre = mean + after @ x.T @ (scores.y - x @ mean)
    expected = stats.norm.sf(9, centre[0], after[0, 0] ** 0.5) / stats.norm.sf(
        9, 11, cov[0, 0] ** 0.5
    )
    assert_factor(result.table.iloc[0], expected)
    assert_agree(result, bih.evaluate(model, text, idata=model.fit(chains=4, **QUIET), **QUIET))


def test_a_result_names_the_priors_that_bambi_chose_for_a_range(scores):
    model = bambi.Model("y ~ x + z", scores, priors={"z": bambi.Prior("Normal", mu=0, sigma=1)})
    result = bih.evaluate(model, "abs(x) < 0.2; abs(z) < 0.2", method="count", **QUIET)
    assert "Bambi chose it for Intercept, x." in " ".join(repr(result).split())
    (note,) = (each for each in result.notes if each.startswith("Bambi chose"))
    assert f"{2.5 * scores.y.std(ddof=0) / scores.x.std(ddof=0):.4f}" in note
    assert "z ~" not in note


def test_bambi_s_chains_of_a_multilevel_model_are_reused():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=200), "site": np.arange(200) % 20})
    data["y"] = 0.05 * data.x + rng.normal(size=20)[data.site] + rng.normal(size=200)
    model = bambi.Model("y ~ x + (1 | site)", data)
    idata = model.fit(2000, chains=4, **QUIET)
    row = first(model, "x > 0", idata=idata, method="count")
    assert row.fit == pytest.approx(float((idata.posterior.x > 0).mean()))
    assert_factor(first(model, "x > 0", idata=idata), 2 * row.fit, 4 * row.mcse_u)


def test_an_extended_model_is_the_model_of_all_the_data(scores):
    prior = bih.priors.Encompassing(mean=11, sd=2, sigma2_scale=1)
    model = bih.anova("y ~ g", scores, prior=prior)
    with model:
        pm.Normal("more", model["mu"][0], pt.sqrt(model["sigma2"]), observed=[12.0] * 6)
    everything = pd.concat([scores, pd.DataFrame({"y": [12.0] * 6, "g": "a"})])
    exact = bih.evaluate(bih.anova("y ~ g", everything, prior=prior), "a < b < c")
    assert_agree(bih.evaluate(model, "a < b < c", **QUIET), exact)


def test_the_default_prior_of_an_extended_model_moves_too(scores):
    model = bih.anova("y ~ g", scores)
    plain = bih.evaluate(model, "a > 10.5")
    with model:
        pm.Potential("nothing", 0 * model["mu"].sum())
    result = bih.evaluate(model, "a > 10.5", potentials={"nothing": "likelihood"}, **QUIET)
    assert_agree(result, plain)
    assert "nothing" in result.model.named_vars


@pytest.mark.parametrize("builder", [bih.anova, bih.regression])
def test_student_t_errors_ignore_an_outlier(scores, builder):
    spoiled = pd.concat([scores, scores[:1].assign(y=1e4)])
    results = [
        bih.evaluate(builder("y ~ g + x", d, errors="t"), "x > 0.2", **QUIET)
        for d in (scores, spoiled)
    ]
    assert results[1].prior.sigma2_scale == pytest.approx(results[0].prior.sigma2_scale, rel=0.5)
    assert results[1].table.fit["H1"] == pytest.approx(results[0].table.fit["H1"], abs=0.15)
    assert float(results[1].idata.posterior.nu.mean()) < 3


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("decreasing(rate)", lambda x: (np.diff(x) < 0).all(axis=1)),
        ("low * mid > 2 * high**2", lambda x: x[:, 0] * x[:, 1] > 2 * x[:, 2] ** 2),
        ("low > mid or high > mid", lambda x: (x[:, 0] > x[:, 1]) | (x[:, 2] > x[:, 1])),
    ],
)
def test_sample_takes_any_hypothesis_on_any_model(text, holds):
    import arviz as az

    model, _ = poisson_rates()
    idata = bih.sample(model, text, **QUIET)
    exact = np.random.default_rng(2).gamma([11, 16, 14], 1 / 3.5, (200_000, 3))
    assert holds(idata.posterior.rate.to_numpy().reshape(-1, 3)).all()
    assert_same_draws(idata.posterior.rate, exact[holds(exact)])
    assert len(az.summary(idata)) == 3


def test_a_product_inside_a_deterministic_has_no_density_at_zero():
    with pm.Model() as model:
        paths = pm.Normal("paths", shape=2)
        pm.Deterministic("indirect", paths[0] * paths[1])
        pm.Normal("y", paths, 0.1, observed=[0.6, 0.15])
    with pytest.raises(bih.ModelError, match=r"infinite.*about-equality"):
        bih.evaluate(model, "indirect = 0", **QUIET)


def test_sample_takes_a_prior_that_is_built_from_other_distributions():
    with pm.Model() as model:
        walk = pm.GaussianRandomWalk("walk", init_dist=pm.Normal.dist(), steps=2)
        pm.Normal("y", walk, observed=[0.5, 0.0, 1.0])
    cov = np.linalg.inv(np.linalg.inv(np.minimum.outer([1, 2, 3], [1, 2, 3])) + np.eye(3))
    exact = np.random.default_rng(2).multivariate_normal(cov @ [0.5, 0, 1], cov, 200_000)
    found = bih.sample(model, "increasing(walk)", **QUIET).posterior["walk"]
    assert_same_draws(found, exact[(np.diff(exact) > 0).all(axis=1)])


def test_bambi_s_intercept_is_constrained_as_it_is_reported(scores):
    model = bambi.Model("y ~ x", scores.assign(x=scores.x + 3))
    free = model.fit(5000, chains=4, **QUIET).posterior["Intercept"]
    cut = float(free.median())
    found = bih.sample(model, f"Intercept > {cut}", **QUIET).posterior["Intercept"]
    assert found.min() > cut
    assert_same_draws(found, free.to_numpy()[free > cut][::5])


def test_bambi_s_slopes_by_group_are_named_as_its_chains_have_them():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"arm": list("123") * 18, "site": np.repeat(list("123"), 18)})
    data["y"] = rng.normal(size=54) + (data.arm + data.site).map({"21": 0.6, "12": -0.6}).fillna(0)
    spread = bambi.Prior("Normal", mu=0, sigma=bambi.Prior("Gamma", alpha=8, beta=8))
    model = bambi.Model("y ~ 1 + (0 + arm | site)", data, priors={"arm|site": spread})
    idata = model.fit(chains=4, **QUIET)
    share = float((idata.posterior["arm|site"][:, :, 1, 0] > 0).mean())
    assert first(model, "arm|site[2, 1] > 0", idata=idata, method="count").fit == pytest.approx(
        share
    )
    assert_factor(first(model, "arm|site[2, 1] > 0", progressbar=False), 2 * share, 0.05)


def test_bambi_s_ordinal_model_is_sampled(scores):
    data = scores.assign(grade=pd.qcut(scores.y, 3, labels=list("lmn")))
    model = bambi.Model("grade ~ x", data, family="cumulative")
    given = model.fit(chains=4, **QUIET)
    count = partial(bih.evaluate, model, f"x > {float(given.posterior.x.median())}", method="count")
    assert_agree(count(**QUIET), count(idata=given, **QUIET))
