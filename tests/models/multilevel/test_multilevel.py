"""The two-level model, against published values and its invariances."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bih_pymc as bih
from bih_pymc.probability.draws import effective_size
from tests import examples
from tests.checks import assert_agree, assert_same_draws, first

SITES = examples.clustered()


def test_high_school_and_beyond():
    model = bih.multilevel(examples.SCHOOLS, examples.schools(), robust=False)
    sector, minority = "sector[Catholic] > sector[Public]", "minority < 0"
    slopes = f"{sector} & {minority} & sector[Catholic]:cses {{}} sector[Public]:cses".format
    hypotheses = [sector, minority, f"{sector} & {minority}", slopes("<"), slopes(">")]
    table = bih.evaluate(model, hypotheses, precision=0.1, random_seed=1).table
    assert table.pmp_u[:6].tolist() == pytest.approx(
        [0.118, 0.118, 0.235, 0.471, 0, 0.059], abs=0.01
    )
    assert 1e-10 < table.fit["H5"] < 1e-8
    assert table.mcse_u["H5"] < 0.1
    terms = [
        "sector[Catholic]",
        "sector[Public]",
        "mses",
        "sector[Catholic]:cses",
        "sector[Public]:cses",
        "mses:cses",
        "minority",
    ]
    beta = bih.sample(model, slopes("<"), random_seed=1).posterior.beta.sel(term=terms)
    sds = np.array([0.219, 0.191, 0.355, 0.178, 0.161, 0.306, 0.205])
    means = [14.333, 12.667, 4.185, 1.161, 2.636, 0.980, -2.756]
    assert (abs(beta.mean(("chain", "draw")) - means) < sds / 4).all()
    assert beta.std(("chain", "draw")).to_numpy() == pytest.approx(sds, rel=0.1)


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("y ~ x + (1 | site)", SITES.assign(site=1), "single cluster"),
        ("y ~ x + (1 | site)", SITES.assign(site=SITES.index), "cluster of its own"),
        ("y ~ x + (1 | site)", SITES.assign(y=SITES.site**2), "does not vary within"),
        ("y ~ x", SITES, "names no clusters"),
    ],
)
def test_bad_clusters_are_refused(formula, data, message):
    with pytest.raises(bih.DataError, match=message):
        bih.multilevel(formula, data)


def growth(sd=1.0):
    rng, people = np.random.default_rng(2), np.arange(25).repeat(6)
    wave = np.tile(np.arange(6) - 2.5, 25)
    y = rng.normal(0, sd, 25)[people] + rng.normal(0.1, 0.5, 25)[people] * wave
    return pd.DataFrame({"person": people, "t": wave, "y": y + rng.normal(0, 0.7, 150)})


def test_a_varying_slope_does_not_depend_on_its_predictor_s_origin():
    centred, years = (
        bih.multilevel("y ~ t + (t | person)", growth().eval(f"t = t + {origin}"))
        for origin in (0, 2015)
    )
    assert_agree(
        *(bih.evaluate(m, "t > 0; t = 0", random_seed=k) for k, m in enumerate([centred, years]))
    )
    near, far = (
        bih.sample(m, random_seed=1).posterior.u.to_numpy()[:, :, :2] for m in (centred, years)
    )
    assert_same_draws(far @ [[1, 0], [2015, 1]], near.reshape(-1, 2, 2)[::5])


def test_clusters_may_differ_far_more_than_their_members():
    one, other = (bih.multilevel("y ~ t + (1 | person)", growth(sd)) for sd in (30, 3000))
    assert first(other, "t > 0").fit == pytest.approx(first(one, "t > 0").fit, abs=0.01)


def test_errors_are_honest_when_a_slope_hardly_varies():
    """The posterior of V's root is then a funnel. The truth is a long chain's share."""
    rng, people = np.random.default_rng(3), np.arange(20).repeat(4)
    age = np.tile(np.arange(4), 20) + rng.normal(50, 15, 20)[people]
    y = rng.normal(0, 5, 20)[people] + rng.normal(size=80)
    model = bih.multilevel("y ~ age + (age | id)", pd.DataFrame({"y": y, "age": age, "id": people}))
    hits = bih.sample(model, draws=20_000, random_seed=1).posterior.beta[..., 1].to_numpy() > 0
    error = (effective_size(hits) * hits.var()) ** -0.5
    for seed in range(20):
        row = first(model, "age > 0", random_seed=seed)
        assert row.mcse_c < 0.05
        assert abs(row.log_bf_c - special.logit(hits.mean())) < 4 * np.hypot(row.mcse_c, error)
