import numpy as np
import pytest
from scipy import stats

import bih_pymc as bih
from bih_pymc.priors import Encompassing
from tests.checks import assert_agree, first

ORDER = "con > amn > pat > sim"


def test_the_prior_never_moves_off_a_boundary(amnesia):
    result = bih.evaluate(amnesia, [ORDER, "con > amn + 8"])
    assert result.table.bf_u["H1"] == first(amnesia, ORDER).bf_u
    assert result.model is amnesia
    assert "several constants" in result.notes[0]


def test_the_prior_stays_where_no_move_meets_all_boundaries(amnesia):
    result = bih.evaluate(amnesia, [ORDER, "con > sim + 8"])
    assert result.prior == bih.evaluate(amnesia, ORDER).prior
    assert "stays where it is" in result.notes[0]


def test_a_moved_prior_covers_the_intervals_again_and_has_its_own_model(amnesia):
    result = bih.evaluate(amnesia, "con > 100")
    upper = 13.28 - stats.t.ppf(0.9985, 90) * np.sqrt(237.712 / 90 / 25)
    assert result.prior.mean.round(2).tolist() == [7.58, 100, 7.58, 7.58]
    assert result.prior.sd.to_numpy() == pytest.approx(100 - upper, rel=1e-5)
    mean, _ = result.model["mu"].owner.op.dist_params(result.model["mu"].owner)
    assert mean.eval() == pytest.approx(result.prior.mean.to_numpy())
    assert_agree(result, bih.evaluate(result.model, "con > 100"))


@pytest.mark.parametrize("text", ["10 < con < 16", "con > 10; con < 16", "con = 12; 13 < con < 15"])
def test_ranges_and_rivals_count_as_their_midpoint(amnesia, text):
    assert bih.evaluate(amnesia, text).prior.mean["mu[con]"] == pytest.approx(13)


def test_four_hypotheses_on_one_slope_share_one_prior(scores):
    text = "x = 0;\n\nx = 0.3;\n-0.1 < x < 0.1;\n\n-0.4 < x < 0.4;\n"
    result = bih.evaluate(bih.regression("y ~ x", scores), text)
    prior = stats.norm(0, result.prior.sd["beta[x]"])
    expected = [*prior.pdf([0, 0.3]), *(2 * prior.cdf([0.1, 0.4]) - 1)]
    assert result.table.complexity[:4].tolist() == pytest.approx(expected)


def test_the_user_s_prior_is_never_moved(amnesia):
    row = first(amnesia, "con > 12", prior=Encompassing(mean=2, sd={"mu": 4, "con": 5}))
    assert row.complexity == pytest.approx(stats.norm.sf(2))


def test_an_intercept_s_prior_stays_at_the_covariate_means(scores):
    prior = Encompassing(mean=1, sd=3)
    used = bih.evaluate(bih.regression("y ~ x", scores, prior=prior), "x > 0").prior
    default = bih.evaluate(bih.regression("y ~ x", scores), "x > 0").prior
    at = np.array([1, scores.x.mean()])
    assert (used.mean["beta[x]"], used.sd["beta[x]"]) == pytest.approx((1, 3))
    assert at @ used.mean == pytest.approx(scores.y.mean())
    assert at @ used.cov @ at == pytest.approx(at @ default.cov @ at)


def test_a_result_s_prior_can_be_used_again(amnesia):
    moved = bih.evaluate(amnesia, "con > 100").prior
    assert first(amnesia, "con > 100", prior=moved).complexity == pytest.approx(0.5)


@pytest.mark.parametrize("text", ["amn = pat", "abs(amn - pat) < 1", "amn * pat > 1"])
def test_the_vague_prior_refuses_what_diverges(amnesia, text):
    with pytest.raises(bih.ModelError, match="finite sd"):
        bih.evaluate(amnesia, text, prior=Encompassing(sd=np.inf))


def test_the_vague_prior_is_the_limit_of_wide_ones(amnesia):
    text = "con > amn + 8 & pat > sim; amn > 4"
    results = [bih.evaluate(amnesia, text, prior=Encompassing(0, sd)) for sd in (np.inf, 1e8)]
    assert_agree(*results)


@pytest.mark.parametrize(
    "settings", [{"sd": -1}, {"mean": np.nan}, {"sigma2": 0}, {"sigma2": 1, "sigma2_df": 3}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(bih.ModelError, match=next(iter(settings))):
        Encompassing(**settings)
