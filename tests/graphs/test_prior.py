"""Complexity from a model's graph."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bih_pymc as bih
from bih_pymc.graphs.batches import constant_value
from bih_pymc.graphs.chains import Sampler
from bih_pymc.graphs.forms import distribution_name
from bih_pymc.graphs.prior import GraphPrior
from bih_pymc.graphs.recognition import MARGINALS
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses.reader import read_one
from bih_pymc.probability.estimate import Effort

ORDERED = pm.distributions.transforms.ordered


def complexity(build, text):
    with pm.Model() as model:
        build()
    view, rng = View.of(model), np.random.default_rng(1)
    hypothesis = read_one(text, view.parameters)
    prior = GraphPrior(view, [hypothesis], model.potentials, Sampler(rng, False))
    return prior.mass(hypothesis, Effort(0.04, rng)).inside


def differences():
    a = pm.Normal("a")
    pm.Deterministic("b", a + pm.Normal("d1"))
    pm.Deterministic("c", a + pm.Normal("d2"))


def centred():
    pm.Normal("mu", pm.Normal("m"), pm.HalfNormal("tau"), shape=12)


def noncentred():
    pm.Deterministic("mu", pm.Normal("m") + pm.Gamma("tau", 3, 1) * pm.Normal("z", shape=3))


def scalars():
    scale = pm.Exponential("scale", 1)
    for name in "abc":
        pm.Laplace(name, 0, scale)


def tables():
    pm.Dirichlet("p", np.ones((2, 3)))
    pm.Dirichlet("q", np.ones(5))


def custom():
    def random(mean, rng=None, size=None):
        return rng.multivariate_normal(mean, np.eye(2), size)

    def logp(value, mean):
        return pm.logp(pm.Normal.dist(mean), value).sum(-1)

    pm.CustomDist("c", np.array([0.0, 1]), random=random, logp=logp, signature="(n)->(n)")


def summed():
    def walk(mean, size):
        return pm.Normal.dist(mean, size=size).cumsum(axis=0)

    pm.CustomDist("x", np.zeros(3), dist=walk, shape=3)


def walled():
    mu = pm.Normal("mu", shape=3)
    pm.Potential("wall", pt.switch(mu[0] < mu[1], 0, -np.inf))


def tilted():
    pm.Potential("tilt", pm.logp(pm.Normal.dist(1, 1), pm.Normal("a")))


@pytest.mark.parametrize(
    ("build", "text", "expected"),
    [
        (centred, "increasing(mu)", 1 / math.factorial(12)),
        (noncentred, "mu[0] > {mu[1], mu[2]}", 1 / 3),
        (scalars, "a > b > c", 1 / 6),
        (differences, "b = c", stats.norm.pdf(0, 0, 2**0.5)),
        (lambda: pm.Dirichlet("p", np.ones(18)), "decreasing(p)", 1 / math.factorial(18)),
        (lambda: pm.Dirichlet("p", [1.0, 2, 3]), "p[0] > p[1]", 1 / 4),
        (tables, "p[0, 0] > p[0, 1] & q[0] > q[1] > q[2]", 1 / 12),
        (lambda: pm.ZeroSumNormal("z", shape=4), "z[0] > z[1] > z[2]", 1 / 6),
        (lambda: pm.Gamma("r", [1, 2], 1), "r[0] = r[1]", 1 / 4),
        (lambda: pm.Exponential("r", [1, 3]), "r[0] > r[1]", 3 / 4),
        (lambda: pm.Beta("p", 1, 1, shape=2), "p[0] > p[1] > 0.5", 1 / 8),
        (lambda: pm.Cauchy("t", 0, 1), "t > 1e6", stats.cauchy.sf(1e6)),
        (lambda: pm.MvNormal("v", [0, 1], [[1, 0.5], [0.5, 1]]), "v[0] > v[1]", special.ndtr(-1)),
    ],
)
def test_recognised_priors_are_exact(build, text, expected):
    estimate = complexity(build, text)
    assert not estimate.is_simulated
    assert estimate.log_value == pytest.approx(math.log(expected), abs=1e-6)


@pytest.mark.parametrize(
    ("build", "text", "expected"),
    [
        (differences, "a < b < c", 1 / 8),
        (differences, "b < a < c", 1 / 4),
        # With one shared draw of the hyperparameters this would not be a half.
        (centred, "mu[0] > m + 0*tau & m > 0", 1 / 4),
        (noncentred, "mu[0] = mu[1]", stats.norm.pdf(0, 0, 2**0.5) / 2),
        (
            lambda: pm.Normal("a", pm.Normal("m", [0, 0]) * [1, 3]),
            "abs(a[0]) > abs(a[1])",
            math.atan(0.2**0.5) / (math.pi / 2),
        ),
        (lambda: pm.Poisson("k", 3), "k > 2.5", stats.poisson.sf(2, 3)),
        (lambda: pm.HalfStudentT("h", 3), "h > 300", 2 * stats.t.sf(300, 3)),
        (lambda: pm.Normal("mu", shape=3, transform=ORDERED), "mu[0] > 0", 1 / 8),
        # Swapping shares between Dirichlet vectors keeps the density, but not the totals.
        (tables, "p[0, 0] > q[0]", 2 / 3),
        (tables, "p[0, 0] > p[1, 0] & p[0, 1] < p[1, 1]", 1 / 3),
        (lambda: pm.HalfCauchy("s", [1, 2]), "s[1] > 2", 1 / 2),
        (lambda: pm.HalfCauchy("x", pm.Gamma("s", 2, 2, observed=5.0)), "x > 5", 1 / 2),
        (summed, "x[0] > 1", special.ndtr(-1)),
        (custom, "c[0] > c[1]", special.ndtr(-(0.5**0.5))),
        (walled, "increasing(mu)", 1 / 3),
        (tilted, "a > 0", special.ndtr(0.5**0.5)),
        (tilted, "a = 0", stats.norm.pdf(0, 0.5, 0.5**0.5)),
    ],
)
def test_other_priors_are_right_within_their_error(build, text, expected):
    estimate = complexity(build, text)
    assert estimate.mcse <= 0.04
    assert estimate.log_value == pytest.approx(math.log(expected), abs=1e-6 + 4 * estimate.mcse)


@pytest.mark.parametrize(
    ("build", "text", "message"),
    [
        (lambda: pm.Flat("slope"), "slope > 0", "'slope' is improper.*proper prior"),
        (lambda: pm.Normal("a", pm.Flat("m"), shape=2), "a[0] > 0", "'m' is improper"),
        (centred, "mu[0] = mu[1]", "infinite.*'tau'"),
        (lambda: pm.Poisson("k", 3), "k >= 3", "between them"),
        (differences, "b - a > d1", "model itself fixes"),
        (
            lambda: bih.Constrained("x", pm.Normal.dist(shape=2), "x[0] < x[1]"),
            "x[0] > 0",
            "already",
        ),
    ],
)
def test_priors_without_an_answer_are_refused(build, text, message):
    with pytest.raises(bih.ModelError, match=message):
        complexity(build, text)


def test_a_value_outside_the_support_is_impossible():
    with pytest.raises(bih.HypothesisError, match="add up to 1"):
        complexity(lambda: pm.Dirichlet("p", np.ones(3)), "p[0] > p[1] > 0.5")


def test_each_law_has_the_density_of_its_pymc_distribution():
    dists = [
        *(kind.dist(0.3, 1.7) for kind in (pm.Normal, pm.LogNormal, pm.Cauchy, pm.Laplace)),
        *(kind.dist(0.3, 1.7) for kind in (pm.Logistic, pm.Gamma, pm.InverseGamma, pm.Beta)),
        pm.Uniform.dist(0.3, 1.7),
        pm.HalfNormal.dist(1.7),
        pm.Exponential.dist(1.7),
        pm.StudentT.dist(3, mu=0.3, sigma=1.7),
    ]
    assert {distribution_name(dist.owner) for dist in dists} == MARGINALS.keys()
    for dist in dists:
        settings = map(constant_value, dist.owner.op.dist_params(dist.owner))
        expected = constant_value(pm.logp(dist, 0.6))
        assert MARGINALS[distribution_name(dist.owner)](*map(float, settings)).log_density(
            0.6
        ) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("build", "text", "message"),
    [
        (lambda: pm.Normal("x", tau=pm.Gamma("t", 1e-3, 1e-3)), "x > 0", "overflow"),
        (
            lambda: pm.Normal("x", 0, pm.InverseGamma("t", 1e-3, 1), shape=2),
            "x[0] > x[1] + 1",
            "overflow",
        ),
        (lambda: pm.Censored("x", pm.Normal.dist(), 0, None), "x = 1", "continuous"),
    ],
)
def test_draws_that_would_be_miscounted_are_refused(build, text, message):
    with pytest.raises(bih.ModelError, match=message):
        complexity(build, text)
