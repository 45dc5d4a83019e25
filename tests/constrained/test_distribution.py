"""`Constrained` and its transforms, against rejection sampling."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bih_pymc as bih
from bih_pymc.constrained import transforms, truncation
from bih_pymc.graphs.batches import Batched, constant_value
from tests.checks import assert_same_draws
from tests.constrained.cases import CASES
from tests.user_models import INTERPRETED

SHIFTS = np.array([1.0, 2.0, 1.5, 3.0])
BASES = {
    "normal": (lambda: pm.Normal.dist(SHIFTS / 4, 0.7), stats.norm(SHIFTS / 4, 0.7)),
    "beta": (lambda: pm.Beta.dist(SHIFTS, 2), stats.beta(SHIFTS, 2)),
    "gamma": (lambda: pm.Gamma.dist(SHIFTS, 3), stats.gamma(SHIFTS, scale=1 / 3)),
    "half normal": (lambda: pm.HalfNormal.dist(1, shape=4), stats.halfnorm()),
}


def build(base, case):
    with pm.Model() as model:
        x = bih.Constrained("x", BASES[base][0](), CASES[case][0])
    draws = BASES[base][1].rvs((200_000, 4), random_state=1)
    return model, x, draws[CASES[case][1](draws)]


def assert_transform(model, x, case, kept):
    """Importance sampling through the transform must find total mass 1, and the right mean."""
    (value,), chart = model.value_vars, model.rvs_to_transforms[x]
    (z,) = Batched([x], [chart.forward(x)])({x: kept[:2000]}, 2000)
    proposal = stats.multivariate_t(z.mean(axis=0), np.cov(z.T), df=4, seed=2)
    points = np.vstack([z, proposal.rvs(20_000)])
    back, logp = Batched([value], [chart.backward(value), model.logp()])(
        {value: points}, len(points)
    )
    assert back[:2000] == pytest.approx(kept[:2000])
    weights = np.exp(logp[2000:] - proposal.logpdf(points[2000:]))
    back = back[2000:][weights > 1e-9]
    assert CASES[case][1](back).mean() > 0.999
    assert weights.mean() == pytest.approx(1, abs=0.008 + 4 * stats.sem(weights))
    terms = weights[weights > 1e-9, None] * (back - kept.mean(axis=0))
    assert (abs(terms.mean(axis=0)) < 4.5 * np.hypot(stats.sem(terms), stats.sem(kept))).all()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("base", BASES)
@pytest.mark.slow
def test_draws_density_and_transform_are_those_of_rejection_sampling(base, case):
    model, x, kept = build(base, case)
    draws = pm.draw(x, 400, random_seed=1, **INTERPRETED)
    assert CASES[case][1](draws).all()
    assert_same_draws(draws[None], kept)
    assert CASES[case][1](x.owner.op.truncation.start)
    assert_transform(model, x, case, kept)


def test_the_radial_map_serves_where_elimination_would_blow_up(monkeypatch):
    monkeypatch.setattr(transforms, "_MOST_ROWS", -100)
    model, x, kept = build("beta", "contrasts")
    assert isinstance(model.rvs_to_transforms[x], transforms.Radial)
    assert_transform(model, x, "contrasts", kept)


@pytest.mark.slow
@pytest.mark.parametrize("base", BASES)
def test_draws_that_rejection_would_not_find_come_from_a_chain_or_from_sorting(base, monkeypatch):
    monkeypatch.setattr(truncation, "_FIRST_TRIES", ())
    _, x, kept = build(base, "partial order")
    assert_same_draws(pm.draw(x, 300, random_seed=1, **INTERPRETED)[None], kept)


def test_a_long_order_with_a_shared_random_parameter():
    with pm.Model(coords={"rank": range(12)}):
        centre = pm.Normal("centre", 0, 10)
        x = bih.Constrained("x", pm.Laplace.dist(centre, 1), "increasing(x)", dims="rank")
    draws, centres = pm.draw([x, centre], 200, random_seed=1, **INTERPRETED)
    assert_same_draws(
        (draws - centres[:, None])[None],
        np.sort(stats.laplace.rvs(size=(5000, 12), random_state=1)),
    )
    (logp,) = Batched([centre], [pm.logp(x, draws[0], warn_rvs=False)])({centre: centres}, 1)
    assert logp[0] == pytest.approx(
        stats.laplace.logpdf(draws[0], centres[0]).sum() + special.gammaln(13)
    )


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_a_dirichlet_keeps_all_its_shares(shape):
    text = "increasing(p)" if shape == (3,) else "increasing(p[0, :])"
    with pm.Model() as model:
        p = bih.Constrained("p", pm.Dirichlet.dist(np.ones(shape)), text)
    draws = pm.draw(p, 400, random_seed=1, **INTERPRETED)
    expected = np.random.default_rng(1).dirichlet(np.ones(3), (5000, draws[0].size // 3))
    expected[:, 0].sort()
    assert draws.shape[1:] == shape
    assert_same_draws(draws[None], expected)
    # A uniform Dirichlet on three shares has the density 2, and an order keeps a sixth of it.
    free = model["p_free"]
    logp = constant_value(pm.logp(free, free.owner.op.truncation.start))
    assert np.exp(logp) == pytest.approx(6 * 2 ** len(shape))


def test_the_density_is_zero_outside():
    _, x, _ = build("normal", "chain")
    logp = constant_value(pm.logp(x, pt.as_tensor([[0.0, 1, 2, 3], [0, 2, 1, 3]])))
    assert np.isfinite(logp).tolist() == [True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [("x[0] = x[1]", "constrain"), ("x[0] * x[1] > 1", "constrain"), ("x[0] > 0", "normalised")],
)
def test_what_cannot_be_normalised_is_refused(text, message):
    with pm.Model(), pytest.raises(bih.ModelError, match=message):
        bih.Constrained("x", pm.Normal.dist(pm.Normal("m"), shape=2), text)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "case", "sampler"),
    [
        ("beta", "partial order", "pymc"),
        ("gamma", "contrasts", "nutpie"),
        ("normal", "range", "nutpie"),
    ],
)
def test_nuts_needs_no_starting_values(base, case, sampler):
    model, _, kept = build(base, case)
    idata = pm.sample(model=model, nuts_sampler=sampler, cores=2, random_seed=1, quiet=True)
    assert_same_draws(idata.posterior.x, kept)
    assert_same_draws(pm.sample_prior_predictive(model=model, random_seed=1).prior.x, kept)
