"""An effect for each row of counts, and hypotheses on effects beside those on their SDs."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

import bih_pymc as bih
from tests.checks import assert_factor, first


def log_bayes_factor_of_no_variation(counts, model):
    """Integrate the intercept and the SD on a grid, and each row's effect by the trapezoid rule."""
    level = np.log(counts.mean()) + np.linspace(-0.5, 0.5, 81)
    step, z = 0.01, np.linspace(-7, 7, 141)
    sds = np.append(0, np.arange(step / 2, 0.8, step))
    values, repeats = np.unique(counts, return_counts=True)
    eta = (level[:, None, None] + sds[:, None] * z)[..., None]
    weights = stats.norm.pdf(z)[:, None] * (z[1] - z[0])
    log_likelihood = logsumexp(values * eta - np.exp(eta), axis=2, b=weights) @ repeats
    on_level = pm.logp(model["beta"], level[:, None]).eval().reshape(-1, 1)
    by_sd = logsumexp(log_likelihood + on_level, axis=0)
    on_sd = pm.logp(model["sd"], sds[1:, None]).eval().ravel()
    return by_sd[0] - logsumexp(by_sd[1:] + on_sd, b=step)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in (1, 2, 3))])
def test_no_overdispersion_is_weighed_with_one_row_an_id(seed):
    counts = np.random.default_rng(seed).negative_binomial(20, 0.5, 50)
    data = pd.DataFrame({"id": range(50), "y": counts})
    model = bih.multilevel("y ~ 1 + (1 | id)", data, family="poisson")
    result = bih.evaluate(model, "sd[id] = 0", random_seed=1)
    wanted = log_bayes_factor_of_no_variation(counts, result.model)
    assert_factor(result.table.iloc[0], np.exp(wanted), slack=0.01)


@pytest.mark.slow
def test_cluster_effects_and_an_sd_can_be_named_in_one_call():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": np.repeat(range(8), 10), "x": rng.normal(size=80)})
    data["y"] = rng.normal(size=80) + data.x * rng.normal(-0.8, 0.3, size=8)[data.g]
    model = bih.multilevel("y ~ x + (1 + x | g)", data)
    both = bih.evaluate(model, "x + u[:, x] < 0; sd[x|g] = 0", random_seed=1)
    alone = first(model, "sd[x|g] = 0", prior=both.prior, random_seed=2)
    assert_factor(both.table.loc["H2"], alone.bf_u, slack=4 * alone.mcse_u)
    with both.model:
        draws = pm.sample(random_seed=1, quiet=True, target_accept=0.9).posterior
    slopes = draws["beta"].sel(term="x") + draws["u"].sel(effect="x")
    assert both.table.fit["H1"] == pytest.approx(float((slopes < 0).all("g").mean()), abs=0.05)
