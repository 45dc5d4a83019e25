"""Graphs that the interpreter cannot batch, discrete parameters, and densities without draws or gradients."""

import os
import signal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from pytensor.conditional.op import ifelse
from scipy import special, stats

import bih_pymc as bih
from bih_pymc.graphs.batches import Batched
from bih_pymc.probability.budget import CallBudget
from bih_pymc.progress import interruptible
from calibration.integrals import panels
from tests.checks import assert_factor, first
from tests.user_models import normal_means, tree

Y = np.array([0.3, 0.9, 1.4])
TIED = stats.norm.pdf(0, 0.6 / 1.16, (0.32 / 1.16) ** 0.5) / stats.norm.pdf(0, 0, 2**0.5)
"""The Bayes factor of `mu[0] = mu[1]`, for standard normal means that are seen as Y with an error of 0.4."""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("graph", "plain"),
    [
        (pt.median, np.median),
        (lambda x: ifelse(x[0] > 0, x[1], x[2]), lambda x: x[1] if x[0] > 0 else x[2]),
        (lambda x: x[x > x.min()].mean(), lambda x: x[x > x.min()].mean()),
        (lambda x: x[: 1 + (x[0] > 0)].mean(), lambda x: x[: 1 + (x[0] > 0)].mean()),
    ],
)
def test_a_graph_without_a_batched_form_is_compiled(graph, plain):
    x, draws = pt.vector(shape=(3,)), np.random.default_rng(0).normal(size=(20, 3))
    (values,) = Batched([x], [graph(x)])({x: draws}, 20)
    assert values == pytest.approx([plain(row) for row in draws])


@pytest.mark.slow
def test_a_singular_matrix_costs_only_its_own_draw():
    x = pt.scalar()
    (values,) = Batched([x], [pt.linalg.inv(x * pt.eye(2))[0, 0]])(
        {x: np.array([2.0, 0.0, 4.0])}, 3
    )
    assert values[[0, 2]].tolist() == [0.5, 0.25]
    assert not np.isfinite(values[1])


def test_a_simulated_likelihood_is_counted_and_says_why_an_equality_is_not():
    with pm.Model() as model:
        pm.Simulator(
            "y",
            lambda rng, a, size=None: rng.normal(a, 1, size),
            pm.Normal("a"),
            observed=np.zeros(3),
        )
    idata = tree(model, posterior={"a": np.random.default_rng(0).normal(0.5, 1, 4000)})
    result = bih.evaluate(model, "a > 0; a = 0", idata=idata)
    assert_factor(result.table.loc["H1"], 2 * special.ndtr(0.5))
    assert result.table.method["H2"] == "refused"


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_a_missing_count_is_as_no_row():
    with pm.Model() as model:
        rates = pm.Gamma("r", 2, 0.4, shape=2)
        pm.Poisson(
            "y", rates[np.array([0, 0, 0, 1, 1, 1])], observed=np.array([3, 5, np.nan, 8, 9, 7])
        )
    rng, posteriors = np.random.default_rng(0), stats.gamma([10, 26], scale=[1 / 2.4, 1 / 3.4])
    r = posteriors.rvs((4000, 2), rng)
    idata = tree(model, posterior={"r": r, "y_unobserved": rng.poisson(r[:, :1])})
    x, logs = panels(np.linspace(0, 60, 200))
    fit = np.exp(logs) @ posteriors.pdf(x[:, None]).prod(axis=1)
    assert_factor(
        first(model, "r[0] = r[1]", idata=idata),
        fit / (np.exp(logs) @ stats.gamma.pdf(x, 2, scale=2.5) ** 2),
    )


def spike_and_slab(y):
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Deterministic("b", pm.Bernoulli("g", 0.5) * pm.Normal("s")), 0.3, observed=y
        )
    evidence, rng = stats.norm.pdf(y, 0, [0.3, 1.09**0.5]), np.random.default_rng(0)
    g, slab = (
        rng.random(4000) < evidence[1] / evidence.sum(),
        stats.norm(y / 1.09, (0.09 / 1.09) ** 0.5),
    )
    draws = {"g": 1 * g, "s": np.where(g, slab.rvs(4000, rng), rng.normal(size=4000))}
    return model, tree(model, posterior=draws), evidence / evidence.mean(), slab


@pytest.mark.parametrize("y", [0.3, 1.8])
def test_an_equality_on_a_spike_is_a_probability_with_a_complement(y):
    model, idata, factors, _ = spike_and_slab(y)
    result = bih.evaluate(model, "b = 0", idata=idata, random_seed=1)
    assert result.table.complexity["H1"] == pytest.approx(0.5, abs=0.02)
    assert_factor(result.table.loc["H1"], factors[0])
    assert_factor(result.table.loc["Hc"], factors[1])


@pytest.mark.slow
def test_a_spike_is_left_out_only_if_no_hypothesis_holds_it():
    model, idata, factors, _ = spike_and_slab(0.6)
    result = bih.evaluate(model, "b = 0; b > 0; b < 0", idata=idata, random_seed=1)
    assert "Hc" not in result.table.index
    assert not any("overlap" in note for note in result.notes)
    table = bih.evaluate(model, "b > 0; b < 0", idata=idata, random_seed=1).table
    assert_factor(table.loc["Hc"], factors[0])


def test_a_strict_bound_beside_a_spike_leaves_the_spike_out():
    model, idata, factors, slab = spike_and_slab(1.2)
    assert_factor(first(model, "b < 0", idata=idata), 2 * factors[1] * slab.cdf(0))
    with pytest.raises(bih.ModelError, match="'>' and '>='"):
        bih.evaluate(model, "b >= 0", idata=idata)


def test_a_bound_on_a_whole_number_is_strict():
    with pm.Model() as model:
        pm.Normal("y", pm.DiscreteUniform("k", 0, 4), 1, observed=1.5)
    chances = special.softmax(stats.norm.logpdf(1.5, np.arange(5)))
    idata = tree(model, posterior={"k": np.random.default_rng(0).choice(5, 4000, p=chances)})
    assert_factor(first(model, "k < 2", idata=idata), chances[:2].sum() / 0.4)
    assert_factor(first(model, "k > 2", idata=idata), chances[3:].sum() / 0.4)
    with pytest.raises(bih.ModelError, match="'>' and '>='"):
        bih.evaluate(model, "k <= 2", idata=idata)


def test_the_marginal_likelihood_sums_over_a_discrete_variable():
    model, idata, *_ = spike_and_slab(0.6)
    estimate = bih.marginal_likelihood(model, idata=idata, random_seed=1)
    truth = np.log(stats.norm.pdf(0.6, 0, [0.3, 1.09**0.5]).mean())
    assert estimate.log_value == pytest.approx(truth, abs=4 * estimate.mcse)


def test_a_cast_to_integers_cuts_the_number_off():
    model, idata = normal_means([1.0], n=4)
    with model:
        pm.Deterministic("whole", model["mu"][0].astype("int64"))
    posterior = stats.norm(0.8, 0.2**0.5)
    expected = (posterior.cdf(1) - posterior.cdf(-1)) / (2 * special.ndtr(1) - 1)
    assert_factor(first(model, "whole = 0", idata=idata), expected)


def test_a_likelihood_without_a_gradient_has_equalities_and_tails():
    @wrap_py(itypes=[pt.dvector], otypes=[pt.dscalar])
    def black_box(mu):
        return np.array(-((Y - mu) ** 2).sum() / 0.32)

    with pm.Model() as model:
        pm.Potential("likelihood", black_box(pm.Normal("mu", shape=3)))
    idata = tree(
        model,
        posterior={
            "mu": np.random.default_rng(0).normal(Y / 1.16, (0.16 / 1.16) ** 0.5, (4000, 3))
        },
    )
    options = {"idata": idata, "potentials": {"likelihood": "likelihood"}, "random_seed": 1}
    table = bih.evaluate(model, "mu[0] = mu[1]; mu[2] < -1", **options).table
    assert_factor(table.loc["H1"], TIED)
    assert_factor(
        table.loc["H2"], stats.norm.cdf(-1, 1.4 / 1.16, (0.16 / 1.16) ** 0.5) / special.ndtr(-1)
    )


@pytest.mark.slow
@pytest.mark.parametrize("as_potential", [False, True])
def test_a_proper_prior_may_be_given_by_its_logp_alone(as_potential):
    with pm.Model() as model:
        if as_potential:
            pm.Potential("p", -((mu := pm.Flat("mu", shape=3)) ** 2).sum() / 2)
        else:
            mu = pm.CustomDist("mu", logp=lambda x: -(x**2) / 2, shape=3)
        pm.Normal("y", mu, 0.4, observed=Y)
    options = {
        "potentials": {"p": "prior"} if as_potential else None,
        "progressbar": False,
        "random_seed": 1,
    }
    assert_factor(first(model, "mu[0] = mu[1]", **options), TIED)
    estimate = bih.marginal_likelihood(model, **options)
    assert estimate.log_value == pytest.approx(
        stats.norm.logpdf(Y, 0, 1.16**0.5).sum(), abs=4 * estimate.mcse
    )


@pytest.mark.slow
def test_an_improper_logp_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.CustomDist("mu", logp=lambda x: 0 * x, shape=3), 0.4, observed=Y)
    with pytest.raises(bih.ModelError, match="improper"):
        bih.evaluate(model, "mu[0] > 0", progressbar=False, random_seed=1)


@pytest.mark.slow
def test_neighbours_under_an_intrinsic_autoregression_have_independent_steps():
    with pm.Model() as model:
        phi = pm.ICAR("phi", np.eye(3, k=1, dtype=int) + np.eye(3, k=-1, dtype=int))
        pm.Normal("y", phi[1:] - phi[:-1], 0.4, observed=Y[:2])
    expected = stats.norm.pdf(0, 0.3 / 1.16, (0.16 / 1.16) ** 0.5) / stats.norm.pdf(0)
    assert_factor(first(model, "phi[0] = phi[1]", progressbar=False), expected)


@pytest.mark.slow
def test_rounding_noise_at_a_huge_concentration_is_no_mode():
    rng = np.random.default_rng(1)  # The counts are synthetic.
    y = np.array([rng.multinomial(30, rng.dirichlet([4, 4])) for _ in range(12)])
    with pm.Model() as model:
        shares = pm.Dirichlet("frac", np.ones(2))
        pm.DirichletMultinomial("y", 30, shares * pm.LogNormal("conc", 1, 1), observed=y)
    (p, log_p), (s, log_s) = panels(np.linspace(0, 1, 41)), panels(np.arange(-4, 10.1, 0.25))
    a, b = p[:, None] * np.exp(s), (1 - p[:, None]) * np.exp(s)
    logs = sum(stats.betabinom.logpmf(k, 30, a, b) for k in y[:, 0]) + log_p[:, None] + log_s
    fit = special.softmax(logs + stats.norm.logpdf(s, 1, 1))[:, s > 4].sum()
    assert_factor(
        first(model, f"conc > {np.exp(4)}", progressbar=False), fit / special.ndtr(-3), slack=1e-3
    )


def test_shifted_chains_that_pass_their_check_do_not_give_their_count(monkeypatch):
    monkeypatch.setattr("bih_pymc.sources.conditioning.require_balance", lambda chains: None)
    model, idata = normal_means([0.05] * 12)
    idata["posterior"]["mu"] = idata["posterior"]["mu"] + 0.012 * np.eye(12)[0]
    row = first(model, "a > 0", idata=idata)
    assert row.method == "importance sampling around modes"
    assert_factor(row, 2 * special.ndtr(5 / 101**0.5))


def test_hypotheses_share_one_budget(monkeypatch):
    budgets, charge = [], CallBudget.charge

    def recorded(self, evaluations, work):
        budgets.append(self)
        charge(self, evaluations, work)

    monkeypatch.setattr(CallBudget, "charge", recorded)
    monkeypatch.setattr("bih_pymc.probability.budget._SECONDS", 0)
    model, idata = normal_means([0.0])
    table = bih.evaluate(
        model, [f"a > {0.5 + k / 10}" for k in range(4)], idata=idata, precision=1e-4
    ).table
    assert len({id(budget) for budget in budgets}) == 1
    assert 0 < budgets[0].left < 0.3
    errors = table.mcse_u.iloc[:4]
    assert errors.max() < 3 * errors.min()


def test_an_interrupt_that_a_compiler_swallows_is_raised():
    def compile_and_fail():
        try:
            os.kill(os.getpid(), signal.SIGINT)
        except KeyboardInterrupt:
            raise RuntimeError("no compiled object yet") from None

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), interruptible():
            compile_and_fail()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
