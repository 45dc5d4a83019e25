"""The PyMC models of the linear builders can be sampled, drawn and differentiated."""

import numpy as np
import pymc as pm
import pytest

import bih_pymc as bih
from bih_pymc.models.base import stamp_of
from tests import examples
from tests.checks import assert_share, first

DATA = examples.scores()
BUILDERS = {
    "one sample": lambda: bih.anova("y ~ 1", DATA),
    "ancova": lambda: bih.anova("y ~ g * h + x + z", DATA),
    "summaries": lambda: bih.anova_from_stats(DATA.groupby("g").y.describe()),
    "regression": lambda: bih.regression("y ~ g * x + h + z", DATA),
}


@pytest.mark.slow
def test_pymc_samples_the_model_and_every_printed_name_parses():
    import arviz as az

    model = bih.anova("y ~ g * h + x", DATA)
    idata = pm.sample(500, tune=500, chains=2, cores=1, model=model, random_seed=1, quiet=True)
    mu = idata.posterior.mu
    hits = (mu.sel(g="b", h="u") > mu.sel(g="a", h="u")).to_numpy()
    assert_share(hits, first(model, "mu[b, u] > mu[a, u]").fit, az.ess(hits * 1.0, method="mean"))
    for name in az.summary(idata).index.drop("sigma2"):
        assert first(model, f"{name} > 0").complexity == pytest.approx(0.5)


@pytest.mark.parametrize("name", BUILDERS)
def test_the_model_can_be_drawn(name):
    assert "sigma2" in pm.model_to_graphviz(BUILDERS[name]()).source


def test_columns_may_have_the_names_of_parameters():
    clashing = DATA.rename(columns={"y": "mu", "g": "draw", "x": "sigma2 / 2"})
    row = first(bih.anova("mu ~ draw + `sigma2 / 2`", clashing), "a < b")
    assert row.bf_u == pytest.approx(first(bih.anova("y ~ g + x", DATA), "a < b").bf_u)


def test_a_builder_leaves_an_enclosing_model_alone():
    with pm.Model() as outer:
        inner = bih.anova("y ~ g", DATA)
    assert (len(outer.named_vars), len(inner.named_vars)) == (0, 3)


@pytest.mark.parametrize("name", BUILDERS)
def test_the_step_methods_shortcut_is_the_gradient_of_the_model(name):
    model = BUILDERS[name]()
    stamp, point = stamp_of(model), model.initial_point()
    point = {key: value + 0.3 for key, value in point.items()}
    *coefficients, log_variance = point.values()
    expected = model.compile_dlogp(jacobian=False, mode="FAST_COMPILE")(point)
    x, variance = np.concatenate(coefficients, axis=None), np.exp([log_variance])
    assert stamp.gradient(model, list(point)[:-1])(x, log_variance) == pytest.approx(expected[:-1])
    assert stamp.gradient(model, ["sigma2"])(variance, *coefficients) == pytest.approx(
        expected[-1:] / variance
    )
