"""Each likelihood in NumPy, against its own PyMC variable and against differences of itself."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import bih_pymc as bih
from bih_pymc.models.regression import likelihoods
from bih_pymc.models.regression.families import (
    FAMILIES,
    amounts,
    proportions,
    weibull,
    zero_inflated,
)
from bih_pymc.models.regression.likelihood import Likelihood, OutcomeReading
from bih_pymc.models.regression.links import LINKS
from bih_pymc.models.regression.observation import Observation
from bih_pymc.models.regression.parameter_priors import HalfT, sd_variable

Y, ETA = np.array([0.0, 1, 2, 1, 0, 2]), np.array([[-2.0, 0.3, 1, 4, 0.5, -1]])
GROUPS = np.arange(6) % 2
SCORES = np.column_stack([GROUPS - 0.5, np.linspace(-1, 1, 6)])
CASES = {
    "normal": (likelihoods.Gaussian(Y), [0.7]),
    "normal by group": (likelihoods.Gaussian(Y, groups=GROUPS), [[0.7, 2.0]]),
    "t": (likelihoods.StudentT(Y), [0.7, 3.0]),
    "t by group": (likelihoods.StudentT(Y, groups=GROUPS), [[0.7, 2.0], 3.0]),
    "studies": (likelihoods.KnownVariances(Y, Y + 0.5), [0.7]),
    "logit": (likelihoods.Bernoulli(Y.clip(0, 1), LINKS["logit"]), []),
    "binomial probit": (likelihoods.Binomial(Y, LINKS["probit"], Y + GROUPS + 1), []),
    "ordered": (likelihoods.Cumulative(Y, LINKS["logit"], tuple("abc")), [[0.7]]),
    "poisson": (likelihoods.Poisson(Y, GROUPS / 2), []),
    "negative binomial": (likelihoods.NegativeBinomial(Y, GROUPS / 2), [0.7]),
    "gamma": (amounts.Gamma(Y + 0.5, GROUPS / 2), [0.7]),
    "beta": (proportions.Beta((Y + 1) / 4), [3.0]),
    "beta with slopes": (proportions.Beta((Y + 1) / 4, whitened=SCORES), [3.0, [0.4, -0.2]]),
    "beta-binomial": (
        proportions.BetaBinomial(Y, LINKS["logit"], Y + GROUPS + 1, whitened=SCORES),
        [0.7, [0.4, -0.2]],
    ),
    "nearly binomial": (proportions.BetaBinomial(Y, LINKS["probit"], Y + GROUPS + 1), [0.01]),
    "zero-inflated": (zero_inflated.ZeroInflatedPoisson(Y, GROUPS / 2), [0.3]),
    "zero-inflated with slopes": (
        zero_inflated.ZeroInflatedNegativeBinomial(Y, GROUPS / 2, whitened=SCORES),
        [0.7, 0.3, [0.4, -0.2]],
    ),
    "weibull": (weibull.Weibull(Y + 0.5, 1.0 * GROUPS, entries=Y / 2), [0.7]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_log_density_is_that_of_the_pymc_variable(name):
    likelihood, values = CASES[name]
    with pm.Model() as model:
        likelihood.observe("y", pt.constant(ETA[0]), [pt.constant(np.array(x)) for x in values])
    aux_params = np.hstack([[], *values])[None]
    found = likelihood.logp(ETA, aux_params) + likelihood.log_normalizer(aux_params)
    assert found[0] == pytest.approx(pm.logp(model["y"], likelihood.y).eval(mode="FAST_COMPILE"))


@pytest.mark.parametrize("name", CASES)
def test_the_derivatives_are_those_of_central_differences(name):
    likelihood, values = CASES[name]
    aux_params = np.hstack([[], *values])[None]
    expected = Likelihood.score_and_curvature(likelihood, ETA, aux_params)
    np.testing.assert_allclose(
        likelihood.score_and_curvature(ETA, aux_params), expected, 1e-5, 1e-4
    )


class LogisticErrors(Likelihood):
    """A likelihood with only the required members, and with an outcome that has units."""

    level = property(lambda self: self.y)

    @classmethod
    def read(cls, given):
        return OutcomeReading(cls(given.variables.outcome.values), "y", "the mean of")

    def aux_priors(self, hyper):
        return [HalfT(sd_variable("s"), hyper.effect_scale, hyper.effect_df)]

    def latent_sd(self, aux_params):
        return aux_params[0] * np.pi / 3**0.5

    def logp(self, eta, aux_params):
        distances = np.abs(self.y - eta) / aux_params
        return -distances - 2 * np.log1p(np.exp(-distances)) - np.log(aux_params)

    def distribution(self, eta, aux_params):
        return Observation(pm.Logistic, {"mu": eta, "s": aux_params[0]}, self.y)


@pytest.mark.parametrize("unit", [1e-5, 1e4])
def test_a_new_likelihood_gives_one_answer_in_any_unit(unit, monkeypatch):
    monkeypatch.setitem(FAMILIES, "logistic", LogisticErrors)
    x = np.linspace(-2, 2, 60)
    y = np.random.default_rng(1).logistic(0.4 * x)
    plain, scaled = (
        bih.evaluate(
            bih.regression("y ~ x", pd.DataFrame({"x": x, "y": y * each}), family="logistic"),
            "x = 0",
            random_seed=1,
        ).table.loc["H1"]
        for each in (1, unit)
    )
    assert scaled.log_bf_u == pytest.approx(plain.log_bf_u, abs=4 * 2**0.5 * plain.mcse_u)
