"""Bayes factors from chains. The quick tests use exact posterior draws in their place."""

import math

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bih_pymc as bih
from tests import examples
from tests.checks import assert_agree, assert_factor, first
from tests.user_models import normal_means, order_probability, poisson_rates, tree


@pytest.mark.parametrize(
    ("mean", "text", "expected"), [(1, "a = 0", -47.20), (-1, "a > 0", -52.04)]
)
def test_far_tails_of_a_hand_written_model(mean, text, expected):
    model, idata = normal_means(mean)
    row = first(model, text, idata=idata)
    assert row.mcse_u <= 0.05
    assert_factor(row, math.exp(expected), 0.005)


def test_two_groups_with_a_known_variance():
    means = [np.mean(examples.PATIENTS), np.mean(examples.AMNESIACS)]
    model, idata = normal_means(means, [19, 25], 3**0.5, (3.75, 3.42**0.5))
    table = bih.evaluate(model, "b > a; a ~ b", delta=0.3, idata=idata, random_seed=1).table
    assert_factor(table.iloc[0], 1.993, 5e-4)
    assert_factor(table.iloc[0], 0.9966 / 0.0034, 0.015, against="c")
    assert_factor(table.iloc[1], 0.177, 3e-3)
    assert table.mcse_c[:2].max() <= 0.05


def test_chains_with_enough_hits_are_only_counted():
    model, idata = poisson_rates()
    result = bih.evaluate(model, "increasing(rate)", idata=idata)
    grid = np.linspace(0, 20, 4001)
    fit = order_probability(
        [stats.gamma.pdf(grid, k + 2, scale=1 / 3.5) for k in (9, 14, 12)], grid
    )
    assert_factor(result.table.iloc[0], 6 * fit)
    assert result.table.method["H1"] == "counted orderings, counted chains"
    assert result.idata is idata
    assert result.model is model
    assert "R-hat" in repr(result)


def test_the_error_follows_the_effective_sample_size():
    model, idata = normal_means([0.0, 0.0])
    sticky = tree(
        model, posterior={"mu": idata.posterior.mu.to_numpy().reshape(-1, 2)[:1000].repeat(4, 0)}
    )
    errors = [first(model, "a > b", idata=each, method="count").mcse_u for each in (idata, sticky)]
    assert errors[1] == pytest.approx(1000**-0.5, rel=0.25)
    assert errors[1] > 1.4 * errors[0]


def test_a_full_order_on_twelve_means_has_an_exact_complexity():
    model, idata = normal_means(np.arange(12) * 0.2)
    assert first(model, "increasing(mu)", idata=idata).complexity == pytest.approx(
        1 / math.factorial(12)
    )


def test_a_prior_that_favours_some_orders_is_pointed_out():
    with pm.Model() as model:
        a = pm.Normal("a")
        b, c = (pm.Deterministic(name, a + pm.Normal(f"d{name}")) for name in "bc")
        pm.Normal("y", b + c, 1e6, observed=0.0)
    draws = dict(
        zip(["a", "db", "dc"], np.random.default_rng(1).normal(size=(3, 4000)), strict=True)
    )
    result = bih.evaluate(model, "a < b < c; b < a < c; b < c", idata=tree(model, posterior=draws))
    assert result.table.complexity[:3].tolist() == pytest.approx([1 / 8, 1 / 4, 1 / 2], rel=0.01)
    assert sum("favours some orders" in note for note in result.notes) == 2


def test_chains_that_have_not_converged_are_refused():
    model, idata = normal_means([0.0, 0.1])
    apart = idata.posterior.mu.to_numpy() + np.arange(4)[:, None, None]
    with pytest.raises(bih.ModelError, match="R-hat"):
        bih.evaluate(model, "a > b", idata=tree(model, posterior={"mu": apart.reshape(-1, 2)}))
    idata["sample_stats"] = tree(sample_stats={"diverging": np.arange(4000) % 10 == 0})[
        "sample_stats"
    ]
    with pytest.raises(bih.ModelError, match="400 draws diverged"):
        bih.evaluate(model, "a > b", idata=idata)


def test_a_potential_must_be_declared():
    model, _ = normal_means([0.0, 0.0], n=1e-9)
    with model:
        pm.Potential("extra", pm.logp(pm.Normal.dist(1, 1), model["mu"][0]))
    draws = np.random.default_rng(1).normal([0.5, 0], [0.5**0.5, 1], (4000, 2))
    options = {"idata": tree(model, posterior={"mu": draws})}
    with pytest.raises(bih.ModelError, match="potentials="):
        bih.evaluate(model, "a > 0", **options)
    assert_factor(first(model, "a > 0", potentials={"extra": "prior"}, **options), 1)
    row = first(model, "a > 0", potentials={"extra": "likelihood"}, **options)
    assert_factor(row, 2 * special.ndtr(0.5**0.5))


def ordered_draws(seed):
    draws = np.random.default_rng(seed).normal(size=(24_000, 3))
    return np.sort(draws[:4000]), draws[4000:]


def test_an_ordering_transform_never_gives_k_factorial():
    with pm.Model() as model:
        mu = pm.Normal("mu", shape=3, transform=pm.distributions.transforms.ordered)
        pm.Normal("y", mu, 1e6, observed=np.zeros(3))
    posterior, prior = ordered_draws(1)
    idata = tree(model, posterior={"mu": posterior}, prior={"mu": prior})
    assert first(model, "increasing(mu)", idata=idata, method="count").bf_u == pytest.approx(
        1, abs=0.01
    )
    with pytest.raises(bih.ModelError, match="stop at a boundary"):
        bih.evaluate(idata, "increasing(mu)")


def test_draws_alone_are_counted_or_bounded():
    model, idata = normal_means([0.1, 0.0, -1.0])
    with pytest.raises(bih.ModelError, match=r"no prior draws of 'mu'.*sample_prior_predictive"):
        bih.evaluate(idata, "a > b")
    idata["prior"] = tree(model, 1, prior={"mu": ordered_draws(2)[1]})["prior"]
    result = bih.evaluate(idata, "a > b; c > b", trust_prior_draws=True)
    assert_factor(result.table.iloc[0], 2 * special.ndtr(10 / 101**0.5 / 2**0.5))
    assert result.table.mcse_u["H2"] == np.inf
    assert "< 0.00" in repr(result)
    with pytest.raises(bih.ModelError, match="about-equality"):
        bih.evaluate(idata, "a = b")


@pytest.mark.slow
def test_constrained_models_and_their_draws_are_refused(amnesia, tmp_path):
    draws = bih.sample(amnesia, "con > amn > pat", draws=200)
    draws.to_netcdf(tmp_path / "draws.nc")
    stored = pytest.importorskip("xarray").load_datatree(tmp_path / "draws.nc")
    for model, idata in (
        (amnesia, draws),
        (amnesia, stored),
        (draws, None),
        (bih.constrain(amnesia, "con > amn"), None),
    ):
        with pytest.raises(bih.ModelError, match="unconstrained model"):
            bih.evaluate(model, "con > amn > pat", idata=idata)


@pytest.mark.slow
def test_chains_the_count_and_the_exact_route_agree_on_a_builder_s_model(scores):
    model, text = bih.anova("y ~ g + x", scores), "a < b < c; a = b < c; a > c"
    chains = bih.evaluate(model, text, idata=bih.sample(model, random_seed=1), random_seed=1)
    assert "around modes" in chains.table.method["H2"]
    assert_agree(chains, bih.evaluate(model, text, random_seed=1))


@pytest.mark.parametrize("text", ["con > 13", "amn ~ pat"])
def test_a_builder_s_chains_are_reweighted_to_the_resolved_prior(amnesia, text):
    options = {"delta": 1, "random_seed": 1}
    result = bih.evaluate(amnesia, text, idata=bih.sample(amnesia, random_seed=1), **options)
    assert "reweighted" in " ".join(result.notes)
    assert_agree(result, bih.evaluate(amnesia, text, **options))
    again = bih.evaluate(amnesia, text, idata=result.idata, **options)
    assert again.idata is result.idata


def test_chains_are_not_used_where_reweighting_is_unreliable(amnesia):
    prior = bih.priors.Encompassing(mean=0, sd=0.5)
    result = bih.evaluate(amnesia, "con > amn", idata=bih.sample(amnesia, draws=200), prior=prior)
    assert result.idata is None
    assert_agree(result, bih.evaluate(amnesia, "con > amn", prior=prior))


def test_the_chains_of_one_resolved_prior_do_not_pass_for_another_s(amnesia):
    tied = bih.evaluate(amnesia, "amn = pat")
    idata = bih.sample(tied.model, random_seed=1)
    assert bih.evaluate(amnesia, "amn > pat", idata=idata).idata is None


def test_an_extended_model_refuses_the_chains_of_the_plain_one(scores):
    model = bih.anova("y ~ g", scores)
    idata = bih.sample(model, draws=200)
    with model:
        pm.Normal("more", model["mu"][0], 0.1, observed=[20.0])
    with pytest.raises(bih.ModelError, match="without 'more'"):
        bih.evaluate(model, "a > b", idata=idata)


def test_an_added_deterministic_can_be_named_and_keeps_the_shortcut_for_the_rest(scores):
    model = bih.anova("y ~ g", scores)
    exact = bih.evaluate(model, "b > a + 0*c")
    with model:
        pm.Deterministic("gap", model["mu"][1] - model["mu"][0])
    assert bih.evaluate(model, "b > a").idata is None
    assert_agree(
        exact, bih.evaluate(model, "gap > 0", idata=bih.sample(model, random_seed=1), random_seed=1)
    )


def test_an_interrupt_leaves_the_model_and_the_chains_as_they_were(monkeypatch):
    model, idata = normal_means(-1)
    before = (
        idata.copy(deep=True),
        dict(model.named_vars),
        dict(model.rvs_to_values),
        set(vars(model)),
    )

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("bih_pymc.probability.sampling.integral.Integral.estimate", interrupt)
    with pytest.raises(KeyboardInterrupt):
        bih.evaluate(model, "a > 0", idata=idata)
    assert idata.identical(before[0])
    assert (dict(model.named_vars), dict(model.rvs_to_values), set(vars(model))) == before[1:]
    assert pm.Model.get_context(error_if_none=False) is None
