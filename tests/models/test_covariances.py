"""Repeated measures and two-level models."""

import numpy as np
import pymc as pm
import pytest

import bih_pymc as bih
from bih_pymc.graphs.chains import Chains
from bih_pymc.graphs.trees import graph_log_likelihood
from bih_pymc.graphs.view import View
from bih_pymc.models.base import stamp_of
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


@pytest.mark.slow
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
    for variable, values in zip(
        model.deterministics, view.batched(model.deterministics)(chains.draws, 20), strict=True
    ):
        assert values.ravel() == pytest.approx(idata.posterior[variable.name].to_numpy().ravel())
    (stored,) = idata.log_likelihood.data_vars.values()
    assert graph_log_likelihood(chains)[0].ravel() == pytest.approx(stored.to_numpy().ravel())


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
    shortcut = bih.marginal_likelihood(model, random_seed=1)
    with model:
        pm.Potential("nothing", 0 * model.free_RVs[0].sum())
    other = bih.marginal_likelihood(
        model, potentials={"nothing": "likelihood"}, precision=0.3, random_seed=1
    )
    assert shortcut.log_value == pytest.approx(
        other.log_value, abs=4 * np.hypot(shortcut.mcse, other.mcse)
    )


@pytest.mark.slow
def test_a_step_method_runs_on_repeated_measures():
    model, (order, _) = MODELS["measures"][0](), MODELS["measures"][1]
    step = bih.TruncatedNormalGibbs([model["mu"]], order, model=model)
    idata = pm.sample(step=step, model=model, chains=2, cores=1, random_seed=1, quiet=True)
    assert_same_draws(
        idata.posterior.mu,
        bih.sample(model, order, chains=1, draws=9000, random_seed=1).posterior.mu[0],
    )


def test_incomplete_rows_are_reported():
    witnesses = WITNESSES.assign(a=WITNESSES.a.mask(WITNESSES.index < 2))
    sites = SITES.assign(x=SITES.x.mask(SITES.index < 2))
    assert (
        "of whom 2 lack"
        in bih.evaluate(bih.repeated_measures(witnesses, ["a", "b"]), "a > b").notes[0]
    )
    assert (
        "Dropped 2 of"
        in bih.evaluate(bih.multilevel("y ~ x + (1 | site)", sites), "x > 0").notes[0]
    )
