"""Cohen's d, by name and by hand, against the noncentral t distribution."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import bih_pymc as bih
from tests.checks import assert_agree, assert_factor, assert_same_draws, first
from tests.examples import groups, r_data, scores, standard

HAND = "(CBT - Cont) / sqrt(sigma2)"


@pytest.fixture(scope="module")
def anorexia():
    return bih.anova("I(Postwt - Prewt) ~ Treat", r_data("MASS", "anorexia"))


@pytest.mark.parametrize(("t", "n"), [(0.5, 8), (2.5, 30), (7, 12)])
def test_a_one_sample_effect_has_the_likelihood_of_a_noncentral_t(t, n):
    model = groups([100 + t / n**0.5], n=n)
    for text, low, high in (("{} = 0", 0, 0), ("abs({}) < 0.2", -0.2, 0.2), ("{} > 0.5", 0.5, 30)):
        result = bih.evaluate(model, text.format("cohens_d(g0, 100)"), random_seed=1)
        prior = stats.norm(result.prior.mean.iloc[0] - 100, result.prior.sd.iloc[0])

        def joint(d, prior=prior):
            # The prior of the variance adds one degree of freedom at its estimate.
            return prior.pdf(d) * stats.nct.pdf(t, n, d * n**0.5)

        whole = integrate.quad(joint, -8, 8, points=[t / n**0.5])[0]
        inside = joint(0) / prior.pdf(0)
        if high > low:
            inside = (
                integrate.quad(joint, low, min(high, 8))[0] / np.diff(prior.cdf([low, high]))[0]
            )
        assert_factor(result.table.iloc[0], inside / whole, 1e-3)


@pytest.mark.parametrize("width", [0.2, 0.02, 0.002])
def test_a_range_is_as_on_the_raw_scale(anorexia, width):
    raw = first(anorexia, f"abs(CBT - Cont) < {7.53 * width}").bf_u
    assert first(anorexia, f"abs({HAND}) < {width}").bf_u == pytest.approx(raw, rel=0.05)


@pytest.mark.parametrize(
    "text",
    [
        f"abs({HAND}) < 0.2",
        "abs(CBT - Cont) / sigma2**0.5 < 0.2",
        "abs(CBT - Cont) < 0.2 * sqrt(sigma2)",
        "-0.2 < CBT / sqrt(sigma2) - Cont / sqrt(sigma2) < 0.2",
        "cohens_d(CBT, Cont) ~ 0",
    ],
)
def test_the_spelling_does_not_matter(anorexia, text):
    named = bih.evaluate(anorexia, "abs(cohens_d(Cont, CBT)) < 0.2", random_seed=1)
    assert_agree(bih.evaluate(anorexia, text, delta=0.2, random_seed=2), named)


def test_a_sign_is_the_order_and_a_bound_has_complexity_one_half(anorexia):
    assert_agree(
        *(bih.evaluate(anorexia, text) for text in ("cohens_d(CBT, Cont) > 0", "CBT > Cont"))
    )
    assert first(anorexia, "cohens_d(CBT, Cont) > 0.8").complexity == pytest.approx(0.5)


def test_redundant_equalities_change_nothing(anorexia):
    text = "cohens_d(CBT, Cont) = 0 & cohens_d(FT, Cont) = 0"
    more = f"{text} & cohens_d(FT, CBT) = 0"
    assert_agree(*(bih.evaluate(anorexia, each, random_seed=1) for each in (text, more)))


@pytest.mark.parametrize(
    ("build", "pair"),
    [
        (lambda d: bih.anova("y ~ g + x", d, equal_var=False), "b, a"),
        (lambda d: bih.regression("y ~ g + x", d), "g[b], 0"),
        (lambda d: bih.repeated_measures(d.eval("w = y + z + 1"), ["y", "w"]), "w, y"),
        (lambda d: bih.multilevel("y ~ h + (1 | site)", d.assign(site=d.index // 4)), "h[v], 0"),
    ],
)
def test_in_every_normal_family_zero_is_the_limit_of_a_range_and_near_the_raw_equality(build, pair):
    model = build(scores(1, (20, 20)))
    zero = first(model, f"cohens_d({pair}) = 0")
    narrow = first(model, f"abs(cohens_d({pair})) < 0.001", random_seed=2)
    assert_factor(zero, narrow.bf_u, 0.002 + 4 * narrow.mcse_u)
    assert zero.bf_u == pytest.approx(first(model, pair.replace(",", " =")).bf_u, rel=0.2)


def test_a_paired_effect_over_the_sd_of_the_differences_is_the_one_sample_effect():
    shoes, sd = r_data("MASS", "shoes"), "sqrt(Sigma[A, A] + Sigma[B, B] - 2 * Sigma[A, B])"
    plain = first(bih.anova("I(B - A) ~ 1", shoes), "abs(cohens_d(mu, 0)) < 0.2")
    for text in (f"abs((B - A) / {sd}) < 0.2", f"abs(B - A) / {sd} < 0.2"):
        assert_factor(first(bih.repeated_measures(shoes, ["A", "B"]), text), plain.bf_u, 0.03)


def test_a_known_variance_makes_it_a_plain_contrast():
    model, prior = groups([0.4, 0]), bih.priors.Encompassing(sigma2=4)
    texts = "cohens_d(g0, g1) > 0.3; cohens_d(g0, g1) = 0", "g0 - g1 > 0.6; g0 = g1"
    assert_agree(*(bih.evaluate(model, text, prior=prior) for text in texts))


def test_draws_keep_to_the_hypothesis(anorexia):
    tied = bih.sample(anorexia, "cohens_d(CBT, Cont) = 0", random_seed=1).posterior.mu
    assert (tied.sel(Treat="CBT") == tied.sel(Treat="Cont")).all()
    result = bih.evaluate(anorexia, text := "cohens_d(CBT, Cont) > 0.5", random_seed=1)
    plain = bih.sample(result.model, draws=5000, chains=1, random_seed=1).posterior.isel(chain=0)
    holds = ((plain.mu[:, 0] - plain.mu[:, 1]) / plain.sigma2**0.5 > 0.5).to_numpy()
    assert holds.mean() == pytest.approx(result.table.fit["H1"], abs=4 * 0.5 / 5000**0.5)
    assert_same_draws(bih.sample(anorexia, text, random_seed=2).posterior.mu, plain.mu[holds])


@pytest.mark.parametrize(
    ("model", "text", "prior", "message"),
    [
        (standard(a=1.0, b=0.0), "cohens_d(a, b) > 0.2", None, "builder's normal model"),
        (groups([1, 0]), "cohens_d(g0) > 0.2", None, "two arguments"),
        (groups([1, 0]), "cohens_d(g0, g1) = 0", bih.priors.Encompassing(sd=1), "infinite"),
    ],
)
def test_what_has_no_answer_is_refused(model, text, prior, message):
    with pytest.raises((bih.HypothesisError, bih.ModelError), match=message):
        bih.evaluate(model, text, prior=prior, random_seed=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "text"),
    [
        (bih.anova("y ~ g * h", scores()), "cohens_d(mu[b, u], mu[a, u]) > 0.4"),
        (bih.anova("y ~ g", scores(), equal_var=False), "0.2 < cohens_d(c, a) < 0.8"),
        (bih.repeated_measures(scores().eval("w = y + z"), ["w", "y"]), "cohens_d(y, w) > 0.7"),
        (bih.multilevel("y ~ h + (1 | g)", scores()), "abs(cohens_d(h[v], 0)) < 0.2"),
    ],
)
def test_the_shortcut_agrees_with_the_prior_and_posterior_draws_of_its_model(model, text):
    exact = bih.evaluate(model, text, random_seed=1)
    idata = pm.sample(
        2000, model=exact.model, chains=4, target_accept=0.95, random_seed=1, quiet=True
    )
    assert_agree(bih.evaluate(exact.model, text, idata=idata, method="count", random_seed=1), exact)
    with (extended := exact.model.copy()):
        pm.Potential("nothing", 0 * extended.free_RVs[0].sum())
    options = {"idata": idata, "method": "count", "potentials": {"nothing": "prior"}}
    assert_agree(bih.evaluate(extended, text, random_seed=1, **options), exact)
