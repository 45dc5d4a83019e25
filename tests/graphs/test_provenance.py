"""Chains serve only the model that they were drawn from."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special

import bih_pymc as bih
from tests.checks import assert_factor, first
from tests.user_models import normal_means, tree


def test_chains_from_before_a_predictor_changed_are_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", [1.0]), observed=[1.0])
        pm.Deterministic("forecast", model["b"] * pm.Data("ahead", [5.0]))
    draws = np.random.default_rng(1).normal(0.5, 0.5**0.5, 4000)
    idata = tree(model, posterior={"b": draws})
    idata["constant_data"] = xr.DataTree(xr.Dataset({"x": ("i", [1.0]), "ahead": ("j", [5.0])}))
    model.set_data("ahead", [6.0])
    assert_factor(first(model, "b > 0", idata=idata), 2 * special.ndtr(0.5**0.5))
    model.set_data("x", [1.01])
    with pytest.raises(bih.ModelError, match="other values of 'x'"):
        bih.evaluate(model, "b > 0", idata=idata)


@pytest.mark.parametrize("prior", [(0, 0.1), (6, 1)], ids=["narrower", "moved"])
def test_draws_under_another_prior_are_refused_without_a_recorded_density(prior):
    _, idata = normal_means([0.2, 0.1])
    with pytest.raises(bih.ModelError, match="another density"):
        bih.evaluate(normal_means([0.2, 0.1], prior=prior)[0], "a > b", idata=idata)


def test_a_mean_field_approximation_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", shape=2).sum(), 0.3, observed=0.0)
    draws = np.random.default_rng(1).normal(0, (1 + 0.3**-2) ** -0.5, (4000, 2))
    with pytest.raises(bih.ModelError, match="approximation"):
        bih.evaluate(model, "b[0] > 0.5", idata=tree(model, posterior={"b": draws}))


@pytest.mark.parametrize("seed", range(5))
def test_sticky_draws_at_a_wall_are_in_balance(seed):
    with pm.Model() as model:
        x = pm.Normal("x", shape=30)
        pm.Potential("wall", pm.math.switch(x[0] > 0, 0, -np.inf))
    draws = np.random.default_rng(seed).normal(size=(500, 30)).repeat(8, axis=0)
    draws[:, 0] = np.abs(draws[:, 0])
    options = {"idata": tree(model, posterior={"x": draws}), "potentials": {"wall": "likelihood"}}
    assert_factor(first(model, "x[0] > 1", method="count", **options), 2)


def test_axes_are_matched_by_their_names():
    with pm.Model(coords={"row": [1, 2], "column": [1, 2]}) as model:
        pm.Normal("y", pm.Normal("u", dims=("row", "column")), observed=[[0, 1], [-0.5, 0]])
    draws = np.random.default_rng(1).normal([[0, 0.5], [-0.25, 0]], 0.5**0.5, (4000, 2, 2))
    posterior = tree(model, posterior={"u": draws}).posterior.to_dataset()
    idata = xr.DataTree.from_dict({"posterior": posterior.transpose(..., "column", "row")})
    assert_factor(first(model, "u[1, 2] > u[2, 1]", idata=idata), 2 * special.ndtr(0.75))


def imputing(sd):
    with pm.Model() as model:
        b = pm.Normal("b", 0, sd)
        pm.Poisson("y", pm.math.exp(b), observed=np.ma.masked_less([2, 1, 3, 2, 0, 2, 1, -1], 0))
    return model


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Data in y contains missing values")
@pytest.mark.parametrize("seed", range(10))
def test_the_recorded_density_shows_a_changed_prior_beside_an_imputed_count(seed):
    idata = pm.sample(model=imputing(10), chains=4, cores=1, random_seed=seed, quiet=True)
    assert bih.evaluate(imputing(10), "b > 0", idata=idata).idata is idata
    assert bih.evaluate(imputing(10), "b > 0", idata=idata.isel(draw=slice(None, None, 2))).idata
    for sd in (0.55, 2):
        with pytest.raises(bih.ModelError, match="log density differs"):
            bih.evaluate(imputing(sd), "b > 0", idata=idata)


def test_a_shift_of_a_quarter_of_an_sd_shows_without_a_recorded_density():
    _, idata = normal_means([0.2, 0.1])
    with pytest.raises(bih.ModelError, match="another density"):
        bih.evaluate(normal_means([0.2, 0.1], prior=(2.5, 1))[0], "a > b", idata=idata)
