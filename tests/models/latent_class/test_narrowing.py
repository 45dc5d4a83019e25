"""The prior of a long tie is one and the same in the masses, the chains and the PyMC model."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bih_pymc as bih
from bih_pymc.graphs.batches import Batched
from bih_pymc.models.latent_class.chains import ClassChains
from bih_pymc.models.latent_class.likelihood import LatentClasses
from bih_pymc.models.latent_class.prior import CentredBetas
from tests import examples
from tests.checks import assert_factor, assert_same_draws, first

FEW = examples.answers([[0.2, 0.3, 0.2], [0.8, 0.6, 0.9]], [1, 1], 12)
PRIOR = CentredBetas(np.array([[[6.0] * 3, [1.0] * 3], [[3.0] * 3, [1.0] * 3]]))
"""One class has Beta(3, 6) on each item, and the other is uniform."""


def likelihood(p, w):
    logs = np.log(p) @ (FEW == 1).T.to_numpy() + np.log1p(-p) @ (FEW == 0).T.to_numpy()
    return np.einsum("nq,nqi->ni", w, np.exp(logs)).prod(axis=1)


@pytest.fixture(scope="module")
def weighted():
    """Draws in which the first class has the narrow prior, with their likelihoods."""
    rng = np.random.default_rng(1)
    p, w = rng.beta([[3], [1]], [[6], [1]], (300_000, 2, 3)), rng.dirichlet([1, 1], 300_000)
    return p, w, likelihood(p, w)


def test_one_class_has_a_closed_form():
    data = examples.answers([np.linspace(0.33, 0.47, 8)], [1], 200)
    result = bih.evaluate(
        bih.latent_class(data, 1), " = ".join(f"p[1, {x}]" for x in data), random_seed=1
    )
    (b, a), right = result.prior.shapes[:, 0], data.sum().to_numpy()
    assert (a - 1) / (a + b - 2) == pytest.approx(right.mean() / 200, abs=1e-3)
    free = (special.betaln(a + right, b + 200 - right) - special.betaln(a, b)).sum()
    a, b = a.sum() - 7, b.sum() - 7
    tied = special.betaln(a + right.sum(), b + 1600 - right.sum()) - special.betaln(a, b)
    assert_factor(result.table.iloc[0], np.exp(tied - free))


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("p[1, :] < p[2, :]", lambda p: (p[:, 0] < p[:, 1]).all(axis=1)),
        ("p[1, i1] > 0.7 & p[1, i2] > 0.5", lambda p: (p[:, 0, 0] > 0.7) & (p[:, 0, 1] > 0.5)),
    ],
)
def test_an_inequality_holds_under_some_labelling(weighted, text, holds):
    p, _, heights = weighted
    hits = holds(p) | holds(p[:, ::-1])
    row = first(bih.latent_class(FEW, 2), text, prior=PRIOR)
    assert row.complexity == pytest.approx(hits.mean(), rel=0.05)
    assert_factor(row, heights[hits].mean() / heights.mean(), 0.02)


def test_either_class_may_hold_the_tie(weighted):
    p, w, heights = weighted
    rng, tied = np.random.default_rng(2), []
    for k, shapes in enumerate([(7, 16), (1, 1)]):
        on_tie = p.copy()
        on_tie[:, k] = rng.beta(*shapes, (len(p), 1))
        tied.append(likelihood(on_tie, w).mean())
    densities = np.array([special.beta(7, 16) / special.beta(3, 6) ** 3, 1.0])
    row = first(bih.latent_class(FEW, 2), "p[1, i1] = p[1, i2] = p[1, i3]", prior=PRIOR)
    assert row.complexity == pytest.approx(densities.sum(), rel=0.02)
    assert_factor(row, np.average(tied, weights=densities) / heights.mean(), 0.02)


def test_the_marginal_likelihood_is_the_mean_likelihood(weighted):
    estimate = bih.marginal_likelihood(bih.latent_class(FEW, 2, prior=PRIOR), random_seed=1)
    expected = np.log(weighted[2].mean())
    assert estimate.log_value == pytest.approx(expected, abs=0.02 + 4 * estimate.mcse)


def test_the_chains_have_that_prior(weighted):
    (p, _, heights), rng = weighted, np.random.default_rng(2)
    model = LatentClasses(FEW.to_numpy(np.int8, copy=True), np.ones(12, int), 2, 1.0, PRIOR.shapes)
    chains = ClassChains(model, model.prior_draws(rng, 4), rng)
    draws = np.stack([chains.run(k, rng, 3000) for k in range(4)])[..., :6].reshape(4, -1, 2, 3)
    kept = rng.random(len(p)) * heights.max() < heights
    assert_same_draws(np.sort(draws, axis=2), np.sort(p[kept], axis=1))


def test_the_pymc_model_has_that_prior(weighted):
    model, p = bih.latent_class(FEW, 2, prior=PRIOR), weighted[0][:5]
    value = model.rvs_to_values[model["p"]]
    logp = Batched([value], [model.logp([model["p"]], jacobian=False)])
    expected = np.log(stats.beta.pdf(p, 3, 6).prod(axis=2).mean(axis=1))
    assert logp({value: special.logit(p)}, 5)[0] == pytest.approx(expected)
    drawn = pm.draw(model["p"], 1000, random_seed=1, mode="FAST_COMPILE")
    mixed = np.concatenate([weighted[0], weighted[0][:, ::-1]])
    assert_same_draws(drawn[None], mixed)


@pytest.mark.slow
def test_short_ties_orders_and_an_explicit_dirichlet_keep_the_uniform_prior():
    model = bih.latent_class(examples.answers([[0.4] * 5], [1], 100), 1)
    four, uniform = "p[1, i1] = p[1, i2] = p[1, i3] = p[1, i4]", bih.priors.Dirichlet()
    for text in (four, f"{four} < p[1, i5]", "0.2 < p[1, :] < 0.8"):
        assert bih.evaluate(model, text, random_seed=1).prior == uniform
    assert bih.evaluate(model, f"{four} = p[1, i5]", prior=uniform, random_seed=1).prior == uniform
