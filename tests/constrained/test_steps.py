"""The step methods, against rejection sampling."""

import cloudpickle
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bih_pymc as bih
from bih_pymc.probability.draws import effective_size
from tests.checks import assert_same_draws
from tests.constrained.cases import CASES, assert_constrained_anova
from tests.examples import groups
from tests.user_models import INTERPRETED

DATA = np.array([3, 2, 4, 3])
STEPS = {
    bih.TruncatedNormalGibbs: (
        lambda: pm.Normal("y", pm.Normal("x", shape=4), 0.5, observed=DATA / 8),
        stats.norm(DATA / 10, 0.2**0.5),
    ),
    bih.TruncatedGammaGibbs: (
        lambda: pm.Poisson("y", 6 * pm.Gamma("x", 2, 1, shape=4), observed=DATA),
        stats.gamma(DATA + 2, scale=1 / 7),
    ),
    bih.TruncatedBetaGibbs: (
        lambda: pm.Binomial("y", 8, pm.Beta("x", 1, 1, shape=4), observed=DATA),
        stats.beta(DATA + 1, 9 - DATA),
    ),
    bih.TruncatedSlice: (lambda: pm.Logistic("x", DATA / 8, 0.3), stats.logistic(DATA / 8, 0.3)),
}
BACK = {"x": lambda t: t, "x_log__": np.exp, "x_logodds__": lambda t: 1 / (1 + np.exp(-t))}


def model_of(kind):
    with pm.Model() as model:
        STEPS[kind][0]()
    return model


def kept(kind, holds):
    draws = STEPS[kind][1].rvs((300_000, 4), random_state=1)
    return draws[holds(draws)]


def run(kind, model, text, steps=600):
    step = kind([model["x"]], text, model=model, rng=1, compile_kwargs=INTERPRETED)
    step, point, draws = cloudpickle.loads(cloudpickle.dumps(step)), model.initial_point(), []
    for k in range(steps + 60):
        step.tune = k < 60
        point, _ = step.step(point)
        draws += [BACK[name](value) for name, value in point.items()]
    return np.array(draws[60:])


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", STEPS)
def test_each_step_keeps_the_constrained_posterior(kind, case):
    text, holds = CASES[case]
    draws = run(kind, model_of(kind), text, 300 if kind is bih.TruncatedSlice else 600)
    assert holds(draws).all()
    assert_same_draws(draws[None], kept(kind, holds))


def test_the_slice_step_takes_nonlinear_constraints():
    draws = run(bih.TruncatedSlice, model_of(bih.TruncatedSlice), "x[0]**2 + x[1]**2 < x[2]", 300)
    expected = kept(bih.TruncatedSlice, lambda x: x[:, 0] ** 2 + x[:, 1] ** 2 < x[:, 2])
    assert_same_draws(draws[None], expected)


def test_merged_rates_share_their_data():
    draws = run(
        bih.TruncatedBetaGibbs, model_of(bih.TruncatedBetaGibbs), "x[0] = x[1] & x[3] = 0.5"
    )
    assert_same_draws(
        draws[None, :, :2], stats.beta(6, 12).rvs((9000, 1), random_state=1).repeat(2, 1)
    )
    assert draws[:, 3] == pytest.approx(0.5)


@pytest.mark.parametrize("kind", [bih.TruncatedGammaGibbs, bih.TruncatedBetaGibbs])
def test_rates_that_the_data_press_together_still_mix(kind):
    with pm.Model() as model:
        if kind is bih.TruncatedBetaGibbs:
            pm.Binomial("y", 4000, pm.Beta("x", 1, 1, shape=3), observed=[3000, 2000, 1000])
        else:
            pm.Poisson("y", 4000 * pm.Gamma("x", 1, 1, shape=3), observed=[3000, 2000, 1000])
    draws = run(kind, model, "increasing(x)")
    assert draws.mean(axis=0) == pytest.approx(0.5, abs=0.002)
    assert effective_size(draws[None, :, 1]) > 200


def test_a_precision_is_gamma_given_its_normal_data():
    with pm.Model() as model:
        pm.Normal("y", 0, tau=pm.Gamma("x", 2, 1, shape=4), observed=DATA)
    exact = stats.gamma.rvs(2.5, scale=1 / (1 + DATA**2 / 2), size=(300_000, 4), random_state=1)
    draws = run(bih.TruncatedGammaGibbs, model, "x[1] < x[2]")
    assert_same_draws(draws[None], exact[exact[:, 1] < exact[:, 2]])


def test_a_conditional_of_another_form_is_refused():
    for kind in list(STEPS)[:3]:
        with pytest.raises(bih.ModelError, match="TruncatedSlice"):
            run(kind, model_of(bih.TruncatedSlice), "increasing(x)")


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda x: pm.Laplace("y", x, 2, observed=[20, 25]),
        lambda x: pm.TruncatedNormal("y", x, 5, upper=100, observed=[95, 99]),
        lambda x: pm.Normal("y", pm.math.minimum(x, 50), observed=[45, 49]),
        lambda x: pm.Potential("wall", pm.math.switch(x[0] < 50, 0, -np.inf)),
    ],
)
def test_a_density_that_is_normal_only_near_zero_is_refused(likelihood):
    with pm.Model():
        likelihood(x := pm.Normal("x", 0, 30, shape=2))
        with pytest.raises(bih.ModelError, match="TruncatedSlice"):
            bih.TruncatedNormalGibbs([x], "increasing(x)", compile_kwargs=INTERPRETED)


def test_cross_terms_that_an_indicator_switches_on_are_found():
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        pm.Normal("y", (pm.Bernoulli("on", 0.3, shape=2) * x).sum(), 0.5, observed=1.0)
        step = bih.TruncatedNormalGibbs([x], "increasing(x)", rng=1, compile_kwargs=INTERPRETED)
    point = model.initial_point() | {"on": np.ones(2, dtype=int)}
    draws = [(point := step.step(point)[0])["x"] for _ in range(500)]
    exact = stats.multivariate_normal.rvs([4 / 9] * 2, np.eye(2) - 4 / 9, 9000, random_state=1)
    assert_same_draws([draws], np.sort(exact))


def test_a_step_must_own_all_that_its_hypothesis_names(amnesia):
    with pytest.raises(bih.ModelError, match="also depends on 'sigma2'"):
        bih.TruncatedSlice(
            [amnesia["mu"]], "con > sigma2", model=amnesia, compile_kwargs=INTERPRETED
        )


@pytest.mark.slow
@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("kind", STEPS)
def test_each_step_runs_in_pm_sample_beside_nuts(kind, cores):
    text, holds = CASES["partial order"]
    with model_of(kind) as model:
        pm.Normal("other", 3)
        step = kind([model["x"]], text)
        idata = pm.sample(
            700, tune=200, step=step, chains=2, cores=cores, random_seed=1, quiet=True
        )
    assert_same_draws(idata.posterior.x, kept(kind, holds))
    assert_same_draws(idata.posterior.other, stats.norm(3).rvs(9000, random_state=1))


@pytest.mark.slow
def test_two_gibbs_steps_sample_an_anova_and_are_refused_as_unconstrained_chains():
    text, model = "g0 < g1 < g2", groups([9, 5, 1])
    with model:
        steps = [
            bih.TruncatedNormalGibbs([model["mu"]], text),
            bih.TruncatedGammaGibbs([model["sigma2"]]),
        ]
        idata = pm.sample(step=steps, chains=4, cores=1, random_seed=1, quiet=True)
    assert_constrained_anova(model, text, idata)


def test_the_gamma_step_takes_a_dirichlet_vector():
    with pm.Model() as model:
        pm.Multinomial("y", DATA.sum(), pm.Dirichlet("x", np.ones(4)), observed=DATA)
    step = bih.TruncatedGammaGibbs(
        [model["x"]], "increasing(x) & x[3] < 0.4", model=model, rng=1, compile_kwargs=INTERPRETED
    )
    point, logs = model.initial_point(), []
    for _ in range(800):
        point, _ = step.step(point)
        logs.append(np.append(point["x_simplex__"], -point["x_simplex__"].sum()))
    exact = stats.dirichlet.rvs(DATA + 1, 300_000, random_state=1)
    assert_same_draws(
        special.softmax(logs[30:], axis=1)[None],
        exact[(np.diff(exact) > 0).all(axis=1) & (exact[:, 3] < 0.4)],
    )


@pytest.mark.slow
def test_every_chain_tunes_its_slices_beside_another_step_on_one_core():
    with pm.Model():
        x, other = pm.Normal("x", 0, 1000, shape=2), pm.Normal("other")
        steps = [
            bih.TruncatedSlice([x], "x[0] < x[1]", compile_kwargs=INTERPRETED),
            pm.Metropolis([other], compile_kwargs=INTERPRETED),
        ]
        idata = pm.sample(300, tune=100, chains=3, cores=1, step=steps, random_seed=1, quiet=True)
    gaps = idata.posterior.x.diff("x_dim_0").squeeze().to_numpy()
    exact = np.abs(np.random.default_rng(1).normal(0, 1000 * 2**0.5, 100_000))
    for chain in gaps:
        assert_same_draws(chain[None], exact)
    assert min(effective_size(gap[None]) for gap in gaps) > 30
