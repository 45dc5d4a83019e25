"""Repeated measures and two-level models."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import bih_pymc as bih
from bih_pymc.graphs.chains import Chains
from bih_pymc.graphs.trees import graph_log_likelihood
from bih_pymc.graphs.view import View
from bih_pymc.models.base import stamp_of
from bih_pymc.probability.draws import effective_size
from tests import examples
from tests.checks import assert_agree, assert_factor, assert_same_draws, first

WITNESSES = bih.load_dataset("confidence_synthetic")
SITES = examples.clustered()
MODELS = {
    "measures": (
        lambda: bih.repeated_measures(WITNESSES[::6], ["a", "b"], "condition"),
        ["mu[2, a] > mu[2, b] > mu[3, b]", "mu[2, a] = mu[3, a] > mu[3, b]"],
    ),
    "multilevel": (
        lambda: bih.multilevel("y ~ g + x + (1 + x | site)", SITES),
        ["g[b] > x > 0", "g[b] = 0 & x > 0"],
    ),
}


def test_the_eyewitness_hypothesis_on_synthetic_data():
    model = bih.repeated_measures(WITNESSES, ["a", "b"], "condition")
    row = first(model, examples.EYEWITNESS, prior=bih.priors.Encompassing(sd=np.inf))
    assert row.complexity == pytest.approx(31 / 4480)
    assert row.fit == pytest.approx(0.9535, abs=0.005)


@pytest.mark.parametrize(
    ("n", "gap", "measures"),
    [(8, 1, 2), (8, 6, 2), (30, -3, 2), pytest.param(20, 4, 8, marks=pytest.mark.slow)],
)
def test_a_paired_comparison_under_a_flat_prior_is_student_t(n, gap, measures):
    x = np.random.default_rng(1).normal(size=(n, measures)) + gap * np.eye(measures)[1]
    data = pd.DataFrame(x).add_prefix("t")
    row = first(
        bih.repeated_measures(data, list(data), prior=bih.priors.Encompassing(sd=np.inf)), "t0 > t1"
    )
    difference = x[:, 0] - x[:, 1]
    # The prior of the difference's variance adds one degree of freedom at its estimate.
    t = difference.mean() / stats.sem(difference)
    assert_factor(row, np.exp(stats.t.logcdf(t, n) - stats.t.logsf(t, n)), against="c")


def test_units_and_origins_do_not_matter():
    def results(unit, origin):
        witnesses = WITNESSES.assign(
            a=unit * (WITNESSES.a + origin), b=unit * (WITNESSES.b + origin)
        )
        sites = SITES.assign(y=unit * (SITES.y + origin), x=SITES.x / unit)
        yield bih.evaluate(
            bih.repeated_measures(witnesses, ["a", "b"], "condition"),
            "mu[2, a] = mu[3, a]",
            random_seed=1,
        )
        yield bih.evaluate(
            bih.multilevel("y ~ g + x + (1 + x | site)", sites), "x = 0; g[b] > 0", random_seed=1
        )

    for one, other in zip(results(1, 0), results(1e-4, 1e5), strict=True):
        assert_agree(one, other)


@pytest.mark.parametrize("name", MODELS)
def test_the_gibbs_sampler_and_the_average_agree(name):
    model, (order, tie) = MODELS[name][0](), MODELS[name][1]
    idata = bih.sample(model, draws=4000, random_seed=1)
    exact = bih.evaluate(model, order, random_seed=1)
    assert_agree(bih.evaluate(model, order, idata=idata, method="count", random_seed=1), exact)
    assert_agree(bih.evaluate(model, order, method="count", random_seed=1), exact)
    narrow = first(model, tie.replace("=", "~"), delta=1e-3)
    row = first(model, tie, random_seed=2)
    assert_factor(row, narrow.bf_u, 0.002 + 4 * narrow.mcse_u)


def test_constrained_draws_are_those_of_rejection_sampling():
    model = MODELS["multilevel"][0]()
    plain = bih.sample(model, draws=30_000, chains=1, random_seed=1).posterior.isel(
        chain=0, draw=slice(None, None, 5)
    )
    draws = bih.sample(model, "x < 0.2", prior=stamp_of(model).prior, random_seed=2).posterior
    kept = plain.beta[:, 2] < 0.2
    for name in ("beta", "sigma2"):
        assert_same_draws(draws[name], plain[name][kept.to_numpy()])


@pytest.mark.parametrize("name", MODELS)
def test_the_sampler_s_variables_are_those_of_the_pymc_model(name):
    model = MODELS[name][0]()
    idata = bih.sample(model, draws=5, random_seed=1)
    chains = Chains.of_posterior(view := View.of(model), idata)
    for own, values in zip(
        model.deterministics, view.batched(model.deterministics)(chains.draws, 20), strict=True
    ):
        assert values.ravel() == pytest.approx(idata.posterior[own.name].to_numpy().ravel())
    (stored,) = idata.log_likelihood.data_vars.values()
    assert graph_log_likelihood(chains)[0].ravel() == pytest.approx(stored.to_numpy().ravel())


def test_high_school_and_beyond():
    model = bih.multilevel(examples.SCHOOLS, examples.schools())
    sector, minority = "sector[Catholic] > sector[Public]", "minority < 0"
    slopes = f"{sector} & {minority} & sector[Catholic]:cses {{}} sector[Public]:cses".format
    hypotheses = [sector, minority, f"{sector} & {minority}", slopes("<"), slopes(">")]
    table = bih.evaluate(model, hypotheses, precision=0.1, random_seed=1).table
    assert table.pmp_u[:6].tolist() == pytest.approx(
        [0.118, 0.118, 0.235, 0.471, 0, 0.059], abs=0.01
    )
    assert 1e-10 < table.fit["H5"] < 1e-8
    assert table.mcse_u["H5"] < 0.1
    terms = [
        "sector[Catholic]",
        "sector[Public]",
        "mses",
        "sector[Catholic]:cses",
        "sector[Public]:cses",
        "mses:cses",
        "minority",
    ]
    beta = bih.sample(model, slopes("<"), random_seed=1).posterior.beta.sel(term=terms)
    sds = np.array([0.219, 0.191, 0.355, 0.178, 0.161, 0.306, 0.205])
    means = [14.333, 12.667, 4.185, 1.161, 2.636, 0.980, -2.756]
    assert (abs(beta.mean(("chain", "draw")) - means) < sds / 4).all()
    assert beta.std(("chain", "draw")).to_numpy() == pytest.approx(sds, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_shortcut_agrees_with_nuts_on_its_model(name):
    model, hypotheses = MODELS[name][0](), MODELS[name][1]
    idata = pm.sample(2000, model=model, chains=4, target_accept=0.95, random_seed=1, quiet=True)
    general = bih.evaluate(model, hypotheses, idata=idata, precision=0.1, random_seed=1)
    assert_agree(general, bih.evaluate(model, hypotheses, random_seed=1))
    gibbs = bih.sample(model, draws=40_000, chains=1, random_seed=1).posterior.isel(
        chain=0, draw=slice(None, None, 20)
    )
    variances = [
        np.log(np.diagonal(each["V" if "V" in each else "Sigma"], axis1=-2, axis2=-1))
        for each in (idata.posterior, gibbs)
    ]
    assert_same_draws(*variances)
    own = bih.marginal_likelihood(model, random_seed=1)
    with model:
        pm.Potential("nothing", 0 * model.free_RVs[0].sum())
    other = bih.marginal_likelihood(
        model, potentials={"nothing": "likelihood"}, precision=0.3, random_seed=1
    )
    assert own.log_value == pytest.approx(other.log_value, abs=4 * np.hypot(own.mcse, other.mcse))


@pytest.mark.slow
def test_a_step_method_runs_on_repeated_measures():
    model, (order, _) = MODELS["measures"][0](), MODELS["measures"][1]
    step = bih.TruncatedNormalGibbs([model["mu"]], order, model=model)
    idata = pm.sample(step=step, model=model, chains=2, cores=1, random_seed=1, quiet=True)
    assert_same_draws(
        idata.posterior.mu,
        bih.sample(model, order, chains=1, draws=9000, random_seed=1).posterior.mu[0],
    )


@pytest.mark.parametrize(
    ("data", "measures", "message"),
    [
        (WITNESSES, ["a", "c"], "no column 'c'"),
        (WITNESSES.assign(b=np.nan), ["a", "b"], "missing in 'b'"),
        (WITNESSES[::40], ["a", "b"], "too few people for the covariance"),
        (WITNESSES.assign(b=WITNESSES.a + 1), ["a", "b"], "collinear"),
        (WITNESSES, ["a"], "two or more"),
    ],
)
def test_bad_measures_are_refused(data, measures, message):
    with pytest.raises(bih.DataError, match=message):
        bih.repeated_measures(data, measures, "condition")


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("y ~ x + (1 | site) + (1 | g)", SITES, "Bambi"),
        ("y ~ x + (1 | g / site)", SITES, "Bambi"),
        ("y ~ x + (1 | site) + (0 + x | site)", SITES, "Bambi"),
        ("y ~ x + (1 | site)", SITES.assign(site=1), "single cluster"),
        ("y ~ x + (1 | site)", SITES.assign(site=SITES.index), "cluster of its own"),
        ("y ~ x + (1 | site)", SITES.assign(y=SITES.site**2), "does not vary within"),
        ("y ~ x", SITES, "names no clusters"),
    ],
)
def test_bad_clusters_are_refused(formula, data, message):
    with pytest.raises(bih.DataError, match=message):
        bih.multilevel(formula, data)


def test_dropped_rows_are_reported():
    witnesses = WITNESSES.assign(a=WITNESSES.a.mask(WITNESSES.index < 2))
    sites = SITES.assign(x=SITES.x.mask(SITES.index < 2))
    assert (
        "Dropped 2 of"
        in bih.evaluate(bih.repeated_measures(witnesses, ["a", "b"]), "a > b").notes[0]
    )
    assert (
        "Dropped 2 of"
        in bih.evaluate(bih.multilevel("y ~ x + (1 | site)", sites), "x > 0").notes[0]
    )


def growth(sd=1.0):
    rng, people = np.random.default_rng(2), np.arange(25).repeat(6)
    wave = np.tile(np.arange(6) - 2.5, 25)
    y = rng.normal(0, sd, 25)[people] + rng.normal(0.1, 0.5, 25)[people] * wave
    return pd.DataFrame({"person": people, "t": wave, "y": y + rng.normal(0, 0.7, 150)})


def test_a_varying_slope_does_not_depend_on_its_predictor_s_origin():
    centred, years = (
        bih.multilevel("y ~ t + (t | person)", growth().eval(f"t = t + {origin}"))
        for origin in (0, 2015)
    )
    assert_agree(
        *(bih.evaluate(m, "t > 0; t = 0", random_seed=k) for k, m in enumerate([centred, years]))
    )
    near, far = (
        bih.sample(m, random_seed=1).posterior.u.to_numpy()[:, :, :2] for m in (centred, years)
    )
    assert_same_draws(far @ [[1, 0], [2015, 1]], near.reshape(-1, 2, 2)[::5])


def test_clusters_may_differ_far_more_than_their_members():
    one, other = (bih.multilevel("y ~ t + (1 | person)", growth(sd)) for sd in (30, 3000))
    assert first(other, "t > 0").fit == pytest.approx(first(one, "t > 0").fit, abs=0.01)


def test_errors_are_honest_when_a_slope_hardly_varies():
    """The posterior of V's root is then a funnel. The truth is a long chain's share."""
    rng, people = np.random.default_rng(3), np.arange(20).repeat(4)
    age = np.tile(np.arange(4), 20) + rng.normal(50, 15, 20)[people]
    y = rng.normal(0, 5, 20)[people] + rng.normal(size=80)
    model = bih.multilevel("y ~ age + (age | id)", pd.DataFrame({"y": y, "age": age, "id": people}))
    hits = bih.sample(model, draws=20_000, random_seed=1).posterior.beta[..., 1].to_numpy() > 0
    error = (effective_size(hits) * hits.var()) ** -0.5
    for seed in range(20):
        row = first(model, "age > 0", random_seed=seed)
        assert row.mcse_c < 0.05
        assert abs(row.log_bf_c - special.logit(hits.mean())) < 4 * np.hypot(row.mcse_c, error)
