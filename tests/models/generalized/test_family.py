"""Each generalised model against its own PyMC model, and in each step of a study."""

import copy
import pickle

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bih_pymc as bih
from bih_pymc.models.base import stamp_of
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.sampling.integrator import Integrator
from tests.checks import assert_agree, assert_same_draws
from tests.outcomes import KINDS
from tests.user_models import INTERPRETED

THEORIES = "c > b > a; a = b < c"


def studies(size=40):
    data = KINDS["logit"].frame([0, 0, 0], size // 4)
    return data.assign(se=0.2 + data.n / 10, d=data.index / size + data.x / 2)


def mixed(name, brackets):
    data = KINDS[name].frame([-0.3, 0.2, 0.6], 28)
    return bih.multilevel(f"y ~ g + {brackets}", data, **KINDS[name].options)


MODELS = {
    **{
        name: lambda k=kind: k.regression(k.frame([-0.3, 0.2, 0.6], 20))
        for name, kind in KINDS.items()
    },
    "cox by groups": lambda: KINDS["cox"].anova(
        KINDS["cox"].frame([-0.3, 0.2, 0.6], 20), "y ~ g + x"
    ),
    "crossed logit": lambda: mixed("logit", "(1 | site) + (1 | n)"),
    "slopes of counts": lambda: mixed("poisson", "(1 + x | site)"),
    "nested order": lambda: mixed("ordered logit", "(1 | site/years)"),
    "frailty": lambda: mixed("cox", "(1 | site)"),
    "mixed gamma": lambda: mixed("gamma", "(1 | site)"),
    "mixed zeros": lambda: mixed("zero-inflated Poisson", "(1 | site)"),
    "mixed t": lambda: bih.multilevel("d ~ g + (1 | site)", studies(80), errors="t"),
    "precision by group": lambda: KINDS["beta"].anova(
        KINDS["beta"].frame([-0.3, 0.2, 0.6], 20), robust=True
    ),
    "crossed normal": lambda: bih.multilevel("d ~ g + (1 | site) + (1 | n)", studies(80)),
    "meta-regression": lambda: bih.meta_analysis(studies(), "d", "se", "g"),
}


@pytest.mark.parametrize("name", MODELS)
def test_draws_keep_to_a_hypothesis_and_have_the_log_likelihood_of_pymc(name):
    model = bih.evaluate(MODELS[name](), "a = b > c", random_seed=1).model
    idata = bih.sample(model, "a = b > c", draws=50, chains=2, random_seed=1)
    a, b, c = idata.posterior["mu"].to_numpy().T
    assert a == pytest.approx(b, abs=1e-12)
    assert (b > c).all()
    (found,) = idata.log_likelihood.data_vars.values()
    again = pm.compute_log_likelihood(
        idata,
        model=model,
        extend_inferencedata=False,
        progressbar=False,
        compile_kwargs=INTERPRETED,
    )
    assert found.to_numpy() == pytest.approx(again[found.name].to_numpy(), abs=1e-6)


CONFORMING = {
    "cox",
    "probit",
    "ordered logit",
    "ordered probit",
    "logit",
    "negative binomial",
    "poisson",
    "binomial",
}
"""The tests of conformance set these beside their chains."""


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in MODELS if name not in CONFORMING])
def test_the_shortcut_agrees_with_the_chains_of_its_pymc_model(name):
    result = bih.evaluate(MODELS[name](), THEORIES, random_seed=1)
    model = result.model
    idata = pm.sample(1500, chains=2, model=model, target_accept=0.9, random_seed=1, quiet=True)
    through_chains = bih.evaluate(model, THEORIES, idata=idata, prior=result.prior, random_seed=1)
    assert through_chains.idata is idata
    assert not through_chains.table.method.str.contains("staged").any()  # The weights were even.
    assert_agree(result, through_chains)
    drawn = bih.sample(model, chains=2, prior=result.prior, random_seed=1).posterior
    for variable in {"mu", "sd", "tau", "gaps", "dispersion", "u_site"} & set(drawn.data_vars):
        # The SDs have heavy tails, and ranks do not.
        both = np.concatenate([idata.posterior[variable], drawn[variable]], axis=1)
        ranks = stats.rankdata(both.reshape(-1, *both.shape[2:]), axis=0).reshape(both.shape)
        assert_same_draws(ranks[:, :1500], np.concatenate(ranks[:, 1500:])[::2])


@pytest.mark.parametrize(
    "name", ["logit", "cox by groups", "ordered probit", "nested order", "meta-regression"]
)
@pytest.mark.slow
def test_each_step_of_a_study_works(name):
    model = MODELS[name]()
    result = bih.evaluate(model, THEORIES, random_seed=1)
    assert "H2: a = b" in result.report().replace("\\", "")
    for kind in ("evidence", "estimates", "region", "diagram"):
        assert result.plot(kind, None if kind == "evidence" else "H2").viz["figure"].item().axes
    table = bih.sensitivity(model, "a = b", widths=[1, 8], random_seed=1).table.query(
        "hypothesis == 'H1'"
    )
    assert 3 < table.bf_u.iloc[1] / table.bf_u.iloc[0] < 14
    one, other = (
        bih.marginal_likelihood(model, text, precision=0.03, random_seed=1)
        for text in THEORIES.split(";")
    )
    gap = bih.compare({"H1": one, "H2": other}).log_bf.diff().iloc[1]
    error = np.linalg.norm([one.mcse, other.mcse, *result.table.mcse_u[["H1", "H2"]]])
    assert gap == pytest.approx(np.log(result.bayes_factor("H2", "H1")), abs=4 * error)
    constrained = bih.constrain(model, "c > b > a")
    a, b, c = pm.draw(constrained["mu"], 5, random_seed=1, **INTERPRETED).T
    assert ((a < b) & (b < c)).all()


@pytest.mark.slow
def test_monitoring_ends_where_evaluate_does_and_a_plan_finds_a_size():
    kind = KINDS["logit"]
    data = kind.frame([-1, 1], 30).sample(frac=1, random_state=1)
    watched = bih.sequential(kind.anova, data, "b > a; a = b", looks=6, random_seed=1)
    assert len(watched.looks) == 6
    assert watched.final.table.equals(
        bih.evaluate(kind.anova(data), "b > a; a = b", random_seed=1).table
    )
    population = {"H1": lambda n, rng: kind.frame([-0.5, 0.5], n, rng)}
    plan = bih.plan_sample_size(
        population, "b > a", build=kind.anova, replications=30, precision=0.05, random_seed=1
    )
    # Odds of 10 take z = 1.34, and a log odds ratio of 1 has a variance of 8.5 / n, so n is near 40.
    assert 20 <= plan.n <= 80
    assert plan.failures.empty


def test_predictive_criteria_and_loo_take_the_draws():
    model = MODELS["poisson"]()
    criteria = bih.predictive_criteria(model, "c > a; a > c", random_seed=1)
    assert criteria.dic["H1"] < criteria.dic["H2"]
    # The effective number of parameters varies with the sample, far more than with the draws.
    assert az.loo(bih.sample(model, random_seed=1)).p == pytest.approx(4, abs=1.5)


def test_a_copy_keeps_the_shortcut_and_a_prior_can_be_used_again():
    model = MODELS["logit"]()
    result = bih.evaluate(model, THEORIES, random_seed=1)
    again = bih.evaluate(
        copy.copy(model), THEORIES, prior=pickle.loads(pickle.dumps(result.prior)), random_seed=1
    )
    assert again.table.equals(result.table)
    with pytest.raises(bih.ModelError, match="another model"):
        bih.evaluate(MODELS["negative binomial"](), THEORIES, prior=result.prior)
    assert stamp_of(result.model).prior == result.prior
    assert pickle.loads(pickle.dumps(result)).diagnose().equals(result.diagnose())


@pytest.mark.slow
def test_chains_take_over_where_importance_sampling_fails_its_checks(monkeypatch):
    model = MODELS["poisson"]()
    expected = bih.evaluate(model, THEORIES, random_seed=1)

    def fail(*_, **__):
        raise UnsuitedError("The test rules importance sampling out.")

    monkeypatch.setattr(Integrator, "evidence", fail)
    assert_agree(expected, bih.evaluate(model, THEORIES, random_seed=1, progressbar=False))
