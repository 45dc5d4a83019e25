"""`constrain`."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bih_pymc as bih
from bih_pymc.graphs.batches import Batched
from tests.checks import assert_same_draws, first
from tests.constrained.cases import assert_constrained_anova
from tests.examples import groups
from tests.user_models import INTERPRETED, poisson_rates

RNG = np.random.default_rng(1)


def prior_draws(model, *names):
    prior = pm.sample_prior_predictive(400, model, list(names), 1, compile_kwargs=INTERPRETED).prior
    return np.concatenate([prior[name].to_numpy().reshape(1, 400, -1) for name in names], axis=-1)


def test_the_old_model_is_left_alone(amnesia):
    before = dict(amnesia.named_vars), first(amnesia, "con > amn > pat").bf_u
    bih.constrain(amnesia, "con = amn")
    assert (dict(amnesia.named_vars), first(amnesia, "con > amn > pat").bf_u) == before


@pytest.mark.slow
def test_equalities_merge_under_the_product_of_the_densities():
    constrained = bih.constrain(poisson_rates()[0], "low = mid < high")
    merged, high = RNG.gamma(3, 1, 50_000), RNG.gamma(2, 2, 50_000)
    draws = prior_draws(constrained, "rate")
    assert (draws[..., 0] == draws[..., 1]).all()
    assert_same_draws(draws, np.column_stack([merged, merged, high])[merged < high])


def test_the_merged_density_is_normalised():
    with pm.Model() as model:
        pm.Normal("x", [0, 1], [1, 2])
    constrained = bih.constrain(model, "2*x[0] = x[1]")
    grid, (value,) = np.linspace(-20, 20, 2001)[:, None], constrained.value_vars
    (logp,) = Batched([value], [constrained.logp()])({value: grid}, len(grid))
    assert np.trapezoid(np.exp(logp), grid[:, 0]) == pytest.approx(1)


def test_several_variables_and_deterministics_can_be_constrained():
    with pm.Model() as model:
        a = pm.Normal("a", initval=0.3)
        b = pm.Gamma("b", 2, 1)
        pm.Deterministic("total", a + pm.Normal("c", b))
    a, b = RNG.normal(size=100_000), RNG.gamma(2, 1, 100_000)
    total = a + RNG.normal(b)
    draws = np.column_stack([a, b, total])
    for text, holds in (
        ("total < b < a", (total < b) & (b < a)),
        ("a*b > 1 or total < 0", (a * b > 1) | (total < 0)),
    ):
        assert_same_draws(prior_draws(bih.constrain(model, text), "a", "b", "total"), draws[holds])


def test_a_simplex_can_be_ordered():
    with pm.Model() as model:
        pm.Dirichlet("p", np.ones(3))
    expected = np.sort(stats.dirichlet.rvs(np.ones(3), 5000, random_state=1))
    assert_same_draws(prior_draws(bih.constrain(model, "increasing(p)"), "p"), expected)


def test_prior_draws_raise_where_the_constraint_would_change_a_parent():
    with pm.Model() as model:
        pm.Normal("x", pm.Normal("m"), shape=2)
    assert (np.diff(prior_draws(bih.constrain(model, "increasing(x)"), "x")) > 0).all()
    with pytest.raises(bih.ModelError, match="parents"):
        prior_draws(bih.constrain(model, "x > 1"), "x")


def test_a_whole_variable_can_be_fixed(scores):
    constrained = bih.constrain(bih.anova("y ~ g + x", scores), "x = 0")
    assert {variable.name for variable in constrained.free_RVs} == {"mu", "sigma2"}
    assert not prior_draws(constrained, "beta").any()


@pytest.mark.slow
@pytest.mark.parametrize("text", ["g0 < g1 < g2", "g0 = g1 < g2"])
def test_nuts_on_the_constrained_model_agrees_with_the_gibbs_sampler(text):
    model = groups([9, 5, 1])
    idata = pm.sample(model=bih.constrain(model, text), chains=4, random_seed=1, quiet=True)
    assert (np.diff(idata.posterior.mu) >= 0).all()
    assert_constrained_anova(model, text, idata)


def test_a_kink_far_from_zero_is_not_taken_for_a_line():
    with pm.Model() as model:
        pm.Deterministic("miss", abs(pm.Normal("mu", 500, 50) - 500))
    draws = pm.draw(bih.constrain(model, "miss < 50")["mu"], 300, random_seed=1, **INTERPRETED)
    assert_same_draws(draws[None], stats.truncnorm.rvs(-1, 1, 500, 50, 5000, random_state=1))


def test_a_mixture_is_not_drawn_from_one_component():
    with pm.Model() as model:
        pm.NormalMixture("mu", [0.5, 0.5], [50, 100], 5, shape=2)
    with pytest.raises(bih.ModelError, match="cannot be drawn forwards"):
        pm.draw(bih.constrain(model, "increasing(mu)")["mu"], **INTERPRETED)
