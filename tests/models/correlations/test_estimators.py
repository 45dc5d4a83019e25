"""The estimators and densities of correlations, each against a closed form."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, special, stats

from bih_pymc.hypotheses import Region, number, parameter, unconstrained
from bih_pymc.models.correlations.bartlett import WishartFactors
from bih_pymc.models.correlations.covariances import LKJCovariance, WishartCovariance
from bih_pymc.models.correlations.densities import FreeCovariances
from bih_pymc.models.correlations.feasibility import inner_entries
from bih_pymc.models.correlations.likelihood import CompleteLikelihood, likelihood_of
from bih_pymc.models.correlations.matrices import MatrixBlock, matrices_of
from bih_pymc.models.correlations.posterior import CorrelationPosterior
from bih_pymc.models.correlations.weighting import WeightedMatrices
from bih_pymc.models.correlations.wishart import SampleCorrelation
from bih_pymc.probability.estimate import Effort

BLOCK = MatrixBlock((0,), (0, 1, 2), 3)
AB, AC, BC = map(parameter, BLOCK.positions)
CENTRE = matrices_of(np.array([[0.5, 0.2, 0.6]]), 3)


def hypothesis(ties=(), rows=()):
    return replace(unconstrained(), equalities=tuple(ties), regions=(Region(tuple(rows)),))


def hotelling(r, rho, df):
    """The density of the correlation in a Wishart matrix."""
    constant = (df - 1) * special.gamma(df) / special.gamma(df + 0.5) / math.sqrt(2 * math.pi)
    kernel = (1 - rho**2) ** (df / 2) * (1 - r**2) ** ((df - 3) / 2) / (1 - rho * r) ** (df - 0.5)
    return constant * kernel * special.hyp2f1(0.5, 0.5, df + 0.5, (1 + rho * r) / 2)


def assert_estimate(estimate, expected):
    assert estimate.mcse < 0.05
    assert estimate.log_value == pytest.approx(math.log(expected), abs=1e-6 + 4 * estimate.mcse)


@pytest.mark.parametrize(
    ("centres", "ties", "rows", "expected"),
    [
        # Uniform matrices of three columns fill a volume of pi**2 / 2, and its diagonal is 1.5 long.
        (np.eye(3)[None], [AB, AC, BC], [], 2 / math.pi**2),
        (np.eye(3)[None], [AB - AC, AB - BC], [], 3 / math.pi**2),
        (np.eye(3)[None], [], [AB - AC, AC - BC], 1 / 6),
        (CENTRE, [BC - number(0.3)], [], hotelling(0.3, 0.6, 4)),
        # The signs of an unrelated column's correlations are those of two normal variables.
        (matrices_of(np.array([[0, 0, 0.7]]), 3), [], [AB, -AC], math.acos(0.7) / math.tau),
    ],
)
def test_weighted_matrices_have_the_mass_of_the_prior(centres, ties, rows, expected):
    prior, rng = WishartFactors(BLOCK, np.array([4.0]), centres), np.random.default_rng(1)
    sampler = WeightedMatrices(prior, hypothesis(ties, rows), rows, rng)
    assert_estimate(sampler.estimate(0.02), expected)


@pytest.mark.parametrize(("rho", "df"), [(0.9, 3), (-0.4, 12)])
def test_the_density_of_one_correlation_is_hotellings(rho, df):
    r = np.linspace(-0.99, 0.99, 7)
    found = np.exp(SampleCorrelation().logpdf(r, rho, df))
    assert found == pytest.approx(hotelling(r, rho, df), rel=2e-4)


def test_a_posterior_without_people_is_its_prior():
    nobody, effort = CompleteLikelihood(np.eye(3), 0.0), Effort(0.02, np.random.default_rng(1))
    posterior = CorrelationPosterior([nobody], BLOCK.columns, [WishartCovariance(20, CENTRE[0])])
    assert_estimate(posterior.evidence(effort), 1)
    tie = posterior.mass(hypothesis([BC - number(0.3)]), effort)
    assert_estimate(tie.inside, hotelling(0.3, 0.6, 20))
    tail = posterior.mass(hypothesis(rows=[-AB]), effort)
    assert_estimate(tail.inside, integrate.quad(hotelling, -1, 0, (0.5, 20))[0])


def densities():
    residuals = stats.multivariate_normal(cov=CENTRE[0]).rvs(15, random_state=1)
    incomplete = np.where(np.eye(15, 3, dtype=bool), np.nan, residuals)
    yield WishartFactors(BLOCK, np.array([6.0]), CENTRE)
    for rows, prior in (residuals, LKJCovariance(2)), (incomplete, WishartCovariance(5, CENTRE[0])):
        yield FreeCovariances(BLOCK, [likelihood_of(np.ones((15, 1)), rows)], [prior])


def test_gradients_are_those_of_the_log_density_and_the_values():
    rng, step = np.random.default_rng(1), 1e-5
    point, cotangent = rng.normal(0, 0.3, (1, 6)), rng.normal(size=3)
    around = point + step * np.vstack([np.eye(6), -np.eye(6)])
    for density in densities():
        above, below = np.split(density.log_density(around) + density.values(around) @ cotangent, 2)
        (gradient,) = density.log_density_and_gradient(point, cotangent[None])[1]
        assert gradient == pytest.approx((above - below) / (2 * step), abs=1e-5)


@pytest.mark.parametrize(("bound", "is_possible"), [(-0.499, True), (-0.501, False)])
def test_three_correlations_cannot_all_lie_below_minus_a_half(bound, is_possible):
    rows = [number(bound) - r for r in (AB, AC, BC)]
    assert (inner_entries(BLOCK, [], rows) is not None) == is_possible
