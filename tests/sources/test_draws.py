"""Draws that come without their model."""

import bambi
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bih_pymc as bih
from tests.checks import assert_factor, first
from tests.user_models import tree


def draws(means, sd=0.3):
    """Return posterior draws around some means, and prior draws from N(0, 10)."""
    rng = np.random.default_rng(1)
    posterior = rng.normal(means, sd, (4000, len(means)))
    return tree(posterior={"mu": posterior}, prior={"mu": rng.normal(0, 10, (40_000, len(means)))})


@pytest.mark.parametrize(
    ("means", "text", "finding"),
    [
        ([-9, -3, 3, 9], "increasing(mu)", "one side of a boundary"),
        ([-9, -3, 3, 9], "mu[0] < -9", "an increasing 'mu'"),
        ([5], "mu[0] > 5", "a positive 'mu'"),
    ],
)
def test_draws_that_may_hide_a_transform_give_no_number(means, text, finding):
    with pytest.raises(bih.ModelError, match=f"{finding}.*trust_prior_draws=True"):
        bih.evaluate(draws(means), text)


def test_the_user_may_vouch_for_the_prior_draws():
    assert_factor(first(draws([-9, -3, 3, 9]), "increasing(mu)", trust_prior_draws=True), 24, 1e-3)


def test_a_constraint_that_would_not_change_the_complexity_is_no_obstacle():
    assert_factor(first(draws([10.3, 10]), "mu[0] > mu[1]"), 2 * stats.norm.cdf(0.5**0.5))


def test_the_prior_s_axes_are_matched_by_name():
    rng, means = np.random.default_rng(1), np.array([[0, 1.0], [-1, 0]])
    prior, posterior = (
        xr.Dataset({"b": (("chain", "draw", "i", "j"), rng.normal(centre, 1, (4, 2000, 2, 2)))})
        for centre in (means, 0)
    )
    idata = xr.DataTree.from_dict({"prior": prior.transpose(..., "j", "i"), "posterior": posterior})
    assert_factor(first(idata, "b[0, 1] > 0"), 0.5 / stats.norm.cdf(1))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Intercept", "base"])
def test_bambi_s_intercept_is_refused_under_any_name(name):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(3, 1, 40), "y": rng.normal(size=40)})
    model = bambi.Model("y ~ x", data)
    model.set_alias({"Intercept": name})
    model.build()
    idata = model.prior_predictive(2000, random_seed=1)
    idata["posterior"] = idata["prior"].to_dataset().drop_vars("mu")
    with pytest.raises(bih.ModelError, match=f"'{name}' is one"):
        bih.evaluate(idata, f"{name} > 0")
    if name == "Intercept":
        assert_factor(first(idata, "x > 0"), 1)


def test_an_equality_is_refused_in_words_where_the_draws_keep_one_sign():
    with pytest.raises(bih.ModelError, match="about-equality"):
        bih.evaluate(draws([5]), "mu[0] = 5")
