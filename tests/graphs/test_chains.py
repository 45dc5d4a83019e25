"""Running chains, and reading them however a library has stored them."""

import multiprocessing
from types import SimpleNamespace

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pymc.backends.zarr import ZarrTrace
from scipy import special

import bih_pymc as bih
from bih_pymc.graphs.chains import Sampler
from bih_pymc.probability.draws import effective_size
from tests.checks import assert_factor, first
from tests.user_models import normal_means, tree

QUIET = {"progressbar": False, "random_seed": 1}


@pytest.fixture
def sampling(monkeypatch):
    """Stand in for `pm.sample`: hand out the `trees` in turn, and keep the arguments in `calls`."""
    record = SimpleNamespace(trees=[], calls=[])

    def sample(draws, **options):
        record.calls.append({"draws": draws, **options})
        if isinstance(result := record.trees.pop(0), Exception):
            raise result
        return result

    monkeypatch.setattr(pm, "sample", sample)
    return record


def chains_at(model, centres):
    noise = np.random.default_rng(1).normal(0, 0.1, (4000, 1))
    return tree(model, posterior={"mu": np.repeat(centres, 1000)[:, None] + noise})


def test_a_mode_that_the_second_run_loses_is_not_forgotten(sampling):
    model, _ = normal_means(1)
    apart = chains_at(model, [1, 1, -1, 1])
    sampling.trees += [apart, chains_at(model, [1, 1, 1, 1])]
    with pytest.raises(bih.ModelError, match="R-hat"):
        bih.evaluate(model, "a > 0")
    starts = [start["mu"] for start in sampling.calls[1]["initvals"]]
    assert np.array_equal(starts, apart.posterior.mu[:, -1])


def test_chains_that_were_only_slow_get_a_second_chance(sampling):
    model, idata = normal_means(0)
    sampling.trees += [chains_at(model, [0, 0.1, -0.1, 0]), idata]
    options = {"tune": 5000, "target_accept": 0.9, "cores": 1}
    assert_factor(first(model, "a > 0", sample_kwargs=options), 1)
    found = [
        (call["tune"], call["nuts"]["target_accept"], call["cores"]) for call in sampling.calls
    ]
    assert found == [(5000, 0.9, 1), (5000, 0.97, 1)]


@pytest.mark.slow
def test_the_second_run_starts_each_chain_in_the_mode_that_it_had_found(monkeypatch):
    with pm.Model(coords={"group": ["a"]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="group") ** 2, 0.2, observed=[9.0])
    runs, sample = [chains_at(model, [3, -3, 3, -3])], pm.sample
    monkeypatch.setattr(pm, "sample", lambda *a, **k: runs.pop() if runs else sample(*a, **k))
    monkeypatch.setattr("bih_pymc.graphs.chains.reaches", lambda *_: True)
    idata = Sampler(np.random.default_rng(1), False, options={"cores": 1}).run(model)
    assert "sample_stats" in idata.children
    # The tolerance only tells the two modes apart.
    assert idata.posterior.mu.mean("draw").to_numpy().ravel() == pytest.approx([3, -3] * 2, abs=0.1)


@pytest.mark.parametrize(
    "call",
    [
        bih.evaluate,
        bih.sample,
        bih.marginal_likelihood,
        bih.predictive_criteria,
        bih.sensitivity,
    ],
)
def test_sample_kwargs_reach_pymc(call, sampling):
    sampling.trees.append(LookupError())
    with pytest.raises(LookupError):
        call(normal_means(0)[0], "a > 0", sample_kwargs={"tune": 77})
    assert sampling.calls[0]["tune"] == 77


def test_sample_kwargs_set_the_length_of_the_chains(sampling):
    model, idata = normal_means(0)
    sampling.trees.append(idata.isel(chain=[0, 1], draw=slice(800)))
    bih.evaluate(model, "a > 0", sample_kwargs={"draws": 800, "chains": 2})
    assert (sampling.calls[0]["draws"], sampling.calls[0]["chains"]) == (800, 2)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (bih.evaluate, {"random_seed": 1}, "cannot set 'random_seed'. Pass random_seed="),
        (bih.evaluate, {"var_names": ["mu"]}, "cannot set 'var_names'"),
        (bih.evaluate, {"tunes": 10}, "Did you mean 'tune'"),
        (bih.evaluate, {"draws": 0}, "draws must be a whole number"),
        (bih.evaluate, [("tune", 1)], "must be a dict"),
        (bih.sample, {"draws": 10}, "cannot set 'draws'"),
    ],
)
def test_sample_kwargs_are_checked_even_if_nothing_is_sampled(amnesia, call, options, message):
    with pytest.raises(bih.ModelError, match=message):
        call(amnesia, "con > amn", sample_kwargs=options)


@pytest.mark.parametrize(("method", "daemon"), [("fork", True), ("spawn", False)])
def test_chains_share_one_process_where_it_cannot_fork(sampling, monkeypatch, method, daemon):
    model, idata = normal_means(0)
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", daemon)
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: method)
    sampling.trees += [idata, idata]
    for options in ({}, {"cores": 3}):
        bih.evaluate(model, "a > 0", sample_kwargs={"nuts_sampler": "pymc", **options})
    assert [call["cores"] for call in sampling.calls] == [1, 3]


def test_an_interrupt_that_the_sampler_swallows_stops_the_call(sampling):
    model, padded = normal_means(0)
    padded.posterior.mu[2, 600:] = np.nan
    sampling.trees += [padded, ValueError("Not enough samples to build a trace.")]
    for count in (1, 2):
        with pytest.raises(KeyboardInterrupt):
            bih.evaluate(model, "a > 0")
        assert len(sampling.calls) == count


@pytest.mark.slow
def test_a_model_without_a_valid_start_is_refused():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Beta("a", 1, 1), observed=2.0)
    with pytest.raises(bih.ModelError, match="cannot sample this model"):
        bih.evaluate(model, "a > 0.5", **QUIET)


@pytest.mark.parametrize("call", [bih.evaluate, bih.sample, bih.marginal_likelihood])
def test_minibatches_are_refused(call):
    with pm.Model() as model:
        batch = pm.Minibatch(np.ones(20), batch_size=5)
        pm.Normal("y", pm.Normal("a"), observed=batch, total_size=20)
    with pytest.raises(bih.ModelError, match=r"pm\.Minibatch"):
        call(model, "a > 0")


def test_a_nested_model_is_constrained_unless_it_depends_on_its_parent():
    with pm.Model():
        centre = pm.Normal("centre")
        with pm.Model("alone") as alone:
            pm.Normal("b", shape=2)
        with pm.Model("tied") as tied:
            pm.Normal("b", centre, shape=2)
    constrained = bih.constrain(alone, "alone::b[0] > alone::b[1]")
    assert (np.diff(pm.draw(constrained["alone::b"], 20, mode="FAST_COMPILE")) < 0).all()
    with pytest.raises(bih.ModelError, match="depends on 'centre'"):
        bih.constrain(tied, "tied::b[0] > tied::b[1]")


def test_a_tree_may_be_sorted_by_its_labels():
    data = np.array([1.0, 0.0, -2.0])
    with pm.Model(coords={"g": list("cab")}) as model:
        pm.Normal("y", pm.Normal("mu", dims="g"), observed=data, dims="g")
    draws = np.random.default_rng(1).normal(data / 2, 0.5**0.5, (4000, 3))
    idata = tree(model, posterior={"mu": draws})
    idata["observed_data"] = pd.DataFrame({"y": data}, pd.Index(list("cab"), name="g")).to_xarray()
    ordered = idata.map_over_datasets(
        lambda group: group.sortby("g") if "g" in group.dims else group
    )
    assert_factor(first(model, "c > a", idata=ordered), 2 * special.ndtr(0.5))
    ordered["observed_data"]["y"].values[:] = data
    with pytest.raises(bih.ModelError, match="other values of 'y'"):
        bih.evaluate(model, "c > a", idata=ordered)


@pytest.mark.slow
def test_the_statistics_of_a_zarr_trace_are_read():
    model, _ = normal_means([0.1, 0.0])
    options = {"model": model, "chains": 2, "cores": 1, "tune": 200, "quiet": True, **QUIET}
    idata = pm.sample(400, trace=ZarrTrace(draws_per_chunk=600), **options).load()
    assert_factor(first(model, "a > b", idata=idata), 2 * special.ndtr(10 / 202**0.5))
    with pytest.raises(bih.ModelError, match="log density differs"):
        bih.evaluate(normal_means([0.1, 0.0], prior=(0, 0.5))[0], "a > b", idata=idata)
    idata["sample_stats"]["sampler_0__diverging"].values[:, :50] = True
    with pytest.raises(bih.ModelError, match="100 draws diverged"):
        bih.evaluate(model, "a > b", idata=idata)
    step = bih.TruncatedNormalGibbs([model["mu"]], "a > b", model=model)
    idata = pm.sample(400, trace=ZarrTrace(draws_per_chunk=600), step=step, **options)
    with pytest.raises(bih.ModelError, match="under a constraint"):
        bih.evaluate(model, "a > b", idata=idata)


@pytest.mark.slow
def test_a_comma_in_a_dimension_s_name(scores):
    priors = {"poly(x, 2)": bambi.Prior("Normal", mu=0, sigma=1), "sigma": 1}
    model = bambi.Model("y ~ 0 + poly(x, 2)", scores.assign(y=0.0), priors=priors)
    posterior = bih.sample(model, sample_kwargs={"cores": 1}, **QUIET).posterior
    # The columns are orthonormal, so each coefficient has the posterior N(0, 1/2).
    squares = (posterior["poly(x, 2)"] ** 2).to_numpy().mean(axis=-1)
    error = squares.std() / effective_size(squares) ** 0.5
    assert squares.mean() == pytest.approx(0.5, abs=4 * error)


@pytest.mark.slow
def test_bambi_s_chains_are_reused_when_a_group_term_s_scale_has_an_alias():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": list("ab") * 60, "site": np.arange(120) // 6})
    data["y"] = rng.normal(size=20)[data.site] + rng.normal(size=120)
    model = bambi.Model("y ~ g + (1 | site)", data)
    model.set_alias({"sigma": "sd", "g": "arm", "Intercept": "base"})
    idata = model.fit(chains=4, **QUIET)
    row = first(model, "arm[b] > 0", idata=idata, method="count")
    assert row.fit == pytest.approx(float((idata.posterior.arm > 0).mean()))
    assert first(model, "arm[b] > arm[a]", idata=idata, method="count").fit == row.fit


@pytest.mark.parametrize("formula", ["y ~ 0 + g", "y ~ g"])
def test_a_level_that_bambi_has_dropped_is_no_reference(formula):
    data = pd.DataFrame({"g": list("abc") * 4, "y": [np.nan, 1, 2, np.nan, 2, 4] * 2})
    with pytest.raises(bih.HypothesisError, match="names 'a'"):
        bih.evaluate(bambi.Model(formula, data, dropna=True), "g[c] > g[a]")
