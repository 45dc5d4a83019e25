"""Staged sampling, against the exact routes."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

import bih_pymc as bih
from bih_pymc.hypotheses.reader import read_one
from bih_pymc.models.base import stamp_of
from bih_pymc.models.estimates.posterior import PosteriorBySet
from bih_pymc.probability.estimate import Effort
from bih_pymc.probability.normal.gaussian import MixtureTarget
from bih_pymc.probability.smc.estimators import smc_density, smc_mass
from tests.checks import assert_factor, first
from tests.examples import groups, standard


def staged_and_exact(family, text, seed):
    hypothesis = read_one(text, family.parameters)
    posterior = family.solvers[0].condition(family.resolve([hypothesis]).prior).posterior
    if isinstance(posterior, PosteriorBySet):
        posterior = posterior.of(hypothesis)
    effort = Effort(0.05, np.random.default_rng(seed))
    exact = posterior.mass(hypothesis, replace(effort, precision=1e-3))
    target = MixtureTarget(posterior.mixture, hypothesis)
    if hypothesis.has_equality:
        return smc_density(target, hypothesis, effort), exact.inside
    is_complement = exact.smaller is exact.outside
    return smc_mass(target, hypothesis, is_complement, effort), exact.smaller


CASES = {
    "a tail": (standard(a=-12.0, b=0.0), "a > b"),
    "few misses": (standard(a=15.0, b=8.0, c=0.0), "a > b > c"),
    "alternatives": (standard(a=0.0, b=0.0), "a > 5 or b < -5.2"),
    "an equality": (standard(a=3.0, b=0.0, c=4.0), "a = b > c"),
    "a heavy tail": (stamp_of(groups([0, 30], n=3)).family, "g0 > g1"),
}


@pytest.mark.parametrize("name", CASES)
def test_stages_reach_the_exact_mass(name):
    staged, exact = staged_and_exact(*CASES[name], seed=1)
    assert staged.mcse <= 0.05
    assert staged.log_value == pytest.approx(exact.log_value, abs=4 * staged.mcse)


def test_a_nonlinear_equality_is_the_limit_of_a_band():
    row = first(standard(a=2.0, b=1.0, c=0.5), "a*b = c", precision=0.05)
    fit, _ = integrate.quad(
        lambda a: stats.norm.pdf(a, 2) * stats.norm.pdf(0.5, a, np.hypot(a, 1)), -9, 12
    )
    assert row.log_fit == pytest.approx(np.log(fit), abs=4 * row.mcse_u)


def test_a_rare_nonlinear_event_is_resolved():
    row = first(standard(a=0.0, b=0.0), "a**2 + b**2 > 60", precision=0.05)
    assert row.log_fit == pytest.approx(-30, abs=4 * row.mcse_u)
    assert row.mcse_u < 0.1


def test_an_equality_with_infinite_density_is_refused():
    with pytest.raises(bih.ModelError, match="about-equality"):
        bih.evaluate(standard(a=2.0, b=1.0), "a*b = 0")


@pytest.mark.slow
def test_an_equality_of_products_that_share_a_factor_has_no_finite_density():
    """It is `a * (b - c) = 0`. Without the shared factor, the difference is Laplace."""
    model = standard(a=0.0, b=0.0, c=0.0, d=0.0)
    result = bih.evaluate(model, "a*b = a*c; a = b = c = d = 0", random_seed=1)
    assert result.table.method["H1"] == "refused"
    assert "infinite" in result.notes[0]
    options = {"prior": bih.priors.ApproximateFractional(), "random_seed": 1, "precision": 0.05}
    result = bih.evaluate(model, "a*b = c*d; a = b = c = d = 0", **options)
    assert_factor(result.table.iloc[0], 50 / 5)  # The prior's variance: n over five constraints.
