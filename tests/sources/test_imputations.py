"""Multiple imputation, against closed forms and against bain's rule."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.stats import multivariate_normal, norm

import bih_pymc as bih
from tests.examples import reference, scores
from tests.studies import BUILDERS, names, rows


def pooled(values, variances=1.0):
    pairs = zip(values, np.broadcast_to(variances, len(values)), strict=True)
    return bih.pool([bih.from_estimates({"b": b}, [[v]], 50) for b, v in pairs])


def test_the_mean_fit_is_set_against_one_prior():
    values, variances = np.array([0.4, 1.9, 1.1, 0.7]), np.array([1.0, 1.3, 0.8, 1.1])
    table = bih.evaluate(pooled(values, variances), "b > 0; b = 0").table
    fits = [norm.cdf(values / variances**0.5).mean(), norm.pdf(0, values, variances**0.5).mean()]
    assert table.fit[:2].tolist() == pytest.approx(fits)
    assert table.complexity[:2].tolist() == pytest.approx(
        [0.5, norm.pdf(0, 0, (50 * variances.mean()) ** 0.5)]
    )


def test_bains_rule_on_the_air_quality_data():
    case = reference("peers")["imputation"]
    study = bih.pool([bih.from_estimates(**fit, n=153) for fit in case["fits"]])
    result = bih.evaluate(study, case["hypotheses"], precision=0.002, random_seed=1)
    signs = np.array([-1, 1, -1])
    fits = [
        multivariate_normal.cdf(
            [0, 0, -1.5],
            signs * list(fit["estimates"].values()),
            np.outer(signs, signs) * fit["cov"],
            rng=1,
        )
        for fit in case["fits"]
    ]
    assert result.table.fit["H2"] == pytest.approx(np.mean(fits), abs=1e-3)
    # bain simulates each fit, and misses those above by up to 0.012.
    assert result.table.bf_u.drop("Hu").to_numpy() == pytest.approx(case["bain_bf_u"], rel=0.015)
    assert "More imputations are needed" in repr(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("centre", "spread", "count"), [(0.5, 0.5, 5), (2, 1, 10), (4, 1, 10), (6, 1, 40)]
)
def test_two_errors_cover_what_endless_imputations_would_give(centre, spread, count):
    rng, total, runs = np.random.default_rng(1), (1 + spread**2) ** 0.5, 40
    truth, covered = [norm.logcdf(-centre / total), norm.logpdf(0, centre, total)], 0
    for _ in range(runs):
        table = bih.evaluate(pooled(rng.normal(centre, spread, count)), "b < 0; b = 0").table[:2]
        covered += (np.abs(table.log_fit - truth) < 2 * table.mcse_u).to_numpy()
    assert (covered >= 0.95 * runs - 3 * (0.05 * 0.95 * runs) ** 0.5).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", names(BUILDERS))
def test_copies_of_one_data_set_give_its_own_result(name):
    build, text, term = BUILDERS[name]
    model, options = build(rows()), {"define": {"term": term}, "random_seed": 1}
    alone, both = (bih.evaluate(each, text, **options) for each in (model, bih.pool([model] * 3)))
    errors = np.hypot(alone.table.mcse_u, both.table.mcse_u)
    assert ((alone.table.log_bf_u - both.table.log_bf_u).abs() <= 4 * errors + 1e-6).all()
    one, other = alone.estimates(), both.estimates()
    assert ((one["median"] - other["median"]).abs() < 0.15 * one.sd).all()


def test_builders_and_fits_agree_with_rubins_rules():
    rng, data = np.random.default_rng(1), scores(sizes=(60, 60, 60))
    sets = [
        data.assign(y=data.y + rng.normal(0, 1, len(data)) * (data.index % 3 == 0))
        for _ in range(20)
    ]
    fits = [smf.ols("y ~ z", each).fit() for each in sets]
    values, within = [fit.params["z"] for fit in fits], np.mean([fit.bse["z"] ** 2 for fit in fits])
    total = within + 1.05 * np.var(values, ddof=1)
    for study in (
        bih.pool(bih.from_fit(x, robust=False) for x in fits),
        bih.pool(bih.regression("y ~ z", each, robust=False) for each in sets),
    ):
        found = bih.evaluate(study, "z > 0", random_seed=1).estimates().iloc[0]
        assert [found["mean"], found.sd] == pytest.approx([np.mean(values), total**0.5], rel=0.08)
        fit = bih.goric(study, "z = 0").table.log_likelihood
        assert fit["Hu"] - fit["H1"] == pytest.approx(np.mean(values) ** 2 / total / 2)


def test_draws_under_a_hypothesis_weigh_each_data_set_by_its_fit():
    values = np.array([-2.0, 1.0])
    drawn = bih.sample(pooled(values), "b > 0", random_seed=1).posterior["b"].to_numpy()
    expected = (values * norm.cdf(values) + norm.pdf(values)).sum() / norm.cdf(values).sum()
    assert drawn.mean() == pytest.approx(expected, abs=4 * drawn.std() / 40)


def test_one_choice_of_variances_serves_all_and_the_order_does_not_matter(scores):
    wide = scores.assign(y=scores.y * np.where(scores.g == "a", 9, 1))
    models = [bih.anova("y ~ g", each) for each in (wide, scores, wide.assign(y=wide.y + 1))]
    one, other = (
        bih.evaluate(bih.pool(each), "b = c") for each in (models, models[1:] + models[:1])
    )
    assert "unequal variances" in one.findings.design
    assert one.table.bf_u["H1"] == pytest.approx(other.table.bf_u["H1"])
    varied = bih.sensitivity(bih.pool(models), "b = c", widths=[1, 2]).table.query(
        "hypothesis == 'H1'"
    )
    assert varied.bf_u.tolist() == pytest.approx(one.table.bf_u["H1"] * np.array([1, 2]), rel=0.2)


def test_models_that_do_not_match_are_refused(scores):
    model = bih.anova("y ~ g", scores)
    for other, match in [
        (bih.anova("y ~ h", scores), "parameters"),
        (bih.anova("x ~ g", scores), "design"),
        (bih.anova("y ~ g", scores[1:]), "sample size"),
        (bih.anova("y ~ g", scores, prior=bih.priors.Encompassing(sd=3)), "prior"),
        (bih.constrain(model, "a > b"), "pool takes"),
    ]:
        with pytest.raises(bih.ModelError, match=match):
            bih.pool([model, other])
    with pytest.raises(bih.ModelError, match="two or more"):
        bih.pool([model])
    with pytest.raises(bih.ModelError, match="share one prior"):
        bih.evaluate(bih.pool([model] * 2), "a = b", prior=bih.priors.ZellnerSiow())
    with pytest.raises(bih.ModelError, match="no single PyMC model"):
        bih.marginal_likelihood(bih.pool([model] * 2))


def test_estimates_and_criteria_have_the_error_of_their_few_imputations():
    rng, runs, covered = np.random.default_rng(1), 40, 0
    for _ in range(runs):
        study = pooled(rng.normal(2, 1, 5))
        mean, table = (
            bih.evaluate(study, "b > 0", random_seed=1).estimates().loc["b"],
            bih.goric(study, "b = 0").table,
        )
        gap = table.criterion["H1"] - table.criterion["Hu"] - (2**2 / 2 - 2)
        covered += np.abs([(mean["mean"] - 2) / mean.mcse, gap / table.mcse["H1"]]) < 2
    assert (covered >= 0.95 * runs - 3 * (0.05 * 0.95 * runs) ** 0.5).all()


def test_the_scale_and_the_link_must_match_but_not_the_events():
    data = rows()
    formulas = [(bih.regression, "y ~ x"), (bih.regression, "c(y, time) ~ x")]
    for builder, formula in [*formulas, (bih.path_model, ["y ~ x", "time ~ y"])]:
        with pytest.raises(bih.ModelError, match="scale"):
            bih.pool([builder(formula, data, standardize) for standardize in (False, True)])
    links = sm.families.links.Logit(), sm.families.links.Probit()
    with pytest.raises(bih.ModelError, match="probit link"):
        bih.pool(
            [smf.glm("hit ~ x", data, family=sm.families.Binomial(link)).fit() for link in links]
        )
    sets = [data.assign(seen=data.index % k > 0) for k in (4, 5)]
    study = bih.pool(
        [bih.regression("time ~ x", each, family="cox", event="seen") for each in sets]
    )
    assert bih.evaluate(study, "x > 0", random_seed=1).table.bf_u["H1"] > 1
    fits = bih.pool([smf.phreg("time ~ x", each, status=each.seen).fit() for each in sets])
    assert bih.evaluate(fits, "x > 0").table.bf_u["H1"] > 1
