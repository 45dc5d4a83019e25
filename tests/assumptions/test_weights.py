"""`count=`, `weights=` and `cluster=`, against repeated rows and against statsmodels."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import bih_pymc as bih
from bih_pymc.models.base import stamp_of
from tests.checks import assert_agree


def synthetic(n, seed=0):
    rng = np.random.default_rng(seed)
    c, x = rng.integers(n // 8, size=n), rng.normal(size=n).round(1)
    g = rng.choice(list("abc"), n)
    eta = 0.3 * x + 0.4 * (g == "a") + (rng.normal(size=n) * 0.6)[c]
    eta += x * (rng.normal(size=n) * 0.3)[c]
    times = rng.exponential(np.exp(-eta)).round(1) + 0.1
    return pd.DataFrame(
        {
            "c": c,
            "x": x,
            "g": g,
            "y": eta + rng.normal(size=n),
            "yes": (eta + rng.logistic(size=n) > 0).astype(int),
            "k": rng.poisson(np.exp(eta + 1)),
            "hits": rng.binomial(6, 1 / (1 + np.exp(-eta))),
            "o": np.digitize(eta + rng.logistic(size=n), [-1, 0, 1]),
            "t": times.clip(max=3),
            "died": (times < 3).astype(int),
            "times": rng.integers(4, size=n) + (x > 0),
            "w": rng.lognormal(0.3 * x, 0.5),
        }
    )


DATA, LARGE = synthetic(80), synthetic(1600, 1)
COX = {"family": "cox", "event": "died"}
MODELS = {
    "anova": (bih.anova, "y ~ g", {}),
    "ancova": (bih.anova, "y ~ g + x", {"equal_var": False}),
    "z-scores": (bih.regression, "y ~ g + x + I(x**2)", {"standardize": True}),
    "scale()": (bih.regression, "y ~ g * scale(x)", {}),
    "t": (bih.anova, "y ~ g + x", {"errors": "t"}),
    "logistic": (bih.regression, "yes ~ g + x", {"family": "bernoulli"}),
    "binomial": (bih.anova, "hits ~ g + x", {"family": "binomial", "trials": 6}),
    "poisson": (bih.regression, "k ~ g + x", {"family": "poisson"}),
    "negative binomial": (bih.anova, "k ~ g", {"family": "negativebinomial"}),
    "ordinal": (bih.regression, "o ~ g + x", {"family": "cumulative"}),
    "cox": (bih.regression, "t ~ g + x", COX),
    "two levels": (bih.multilevel, "y ~ g + x + (1 | c)", {}),
    "mixed poisson": (bih.multilevel, "k ~ g + (x | c)", {"family": "poisson"}),
}


def evaluated(name, data, **options):
    builder, formula, own = MODELS[name]
    model = builder(formula, data, **own, **options)
    return bih.evaluate(model, "mu[a] = mu[b]; mu[a] > mu[c]", random_seed=1, precision=0.05)


@pytest.mark.parametrize("name", MODELS)
def test_counts_give_what_the_repeated_rows_give(name):
    repeated = DATA.loc[DATA.index.repeat(DATA.times)].drop(columns="times")
    one = evaluated(name, DATA, count="times")
    other = evaluated(name, repeated, as_is=[MODELS[name][1].split()[0]])
    assert one.prior.cov_factor == pytest.approx(other.prior.cov_factor, rel=0.01, abs=1e-4)
    assert one.checks.weight.to_numpy() == pytest.approx(other.checks.weight.to_numpy(), abs=0.01)
    assert one.weighed.sample == other.weighed.sample
    assert_agree(one, other, slack=0.01)


def test_a_billion_people_take_no_more_room_than_their_table():
    table = pd.DataFrame({"g": list("aabb"), "yes": [0, 1, 0, 1], "n": [25e7, 25e7, 25e7, 25e7]})
    model = bih.anova("yes ~ g", table, family="bernoulli", count="n")
    totals = pd.DataFrame({"g": ["a", "b"], "k": [25e7, 25e7]})
    binomial = bih.anova("k ~ g", totals, family="binomial", trials=5 * 10**8)
    assert_agree(*(bih.evaluate(x, "a = b", random_seed=1) for x in (model, binomial)), slack=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_sampling_weights_may_have_any_scale(name):
    one, other = (evaluated(name, DATA.assign(w=DATA.w * x), weights="w") for x in (1, 1e7))
    assert_agree(one, other, slack=1e-3)
    assert "sampling weights w" in str(one)


def estimates_and_errors(model):
    adjustment = stamp_of(model).family.assessment.adjustment
    factor = adjustment.widening @ adjustment.cov_factor
    return adjustment.estimates, np.linalg.norm(factor, axis=1)


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize(
    "options", [{"weights": "w"}, {"cluster": "c"}, {"weights": "w", "cluster": "c"}]
)
@pytest.mark.parametrize(
    ("outcome", "family", "theirs"),
    [
        ("y", "gaussian", sm.families.Gaussian),
        ("yes", "bernoulli", sm.families.Binomial),
        ("k", "poisson", sm.families.Poisson),
    ],
)
def test_errors_agree_with_statsmodels(outcome, family, theirs, options):
    formula = f"{outcome} ~ g + x"
    cov = (
        {"cov_type": "cluster", "cov_kwds": {"groups": LARGE.c}}
        if "cluster" in options
        else {"cov_type": "HC0"}
    )
    weights = LARGE.w if "weights" in options else None
    fit = smf.glm(formula, LARGE, family=theirs(), var_weights=weights).fit(**cov)
    estimates, errors = estimates_and_errors(
        bih.regression(formula, LARGE, family=family, **options)
    )
    assert estimates == pytest.approx(fit.params.to_numpy(), abs=0.05 * fit.bse.min())
    # Ours make up for each unit's leverage, which is a few per cent at most.
    assert errors == pytest.approx(fit.bse.to_numpy(), rel=0.04)


def test_clustered_errors_of_a_cox_model_agree_with_statsmodels():
    untied = LARGE.assign(t=LARGE.t + np.random.default_rng(0).random(len(LARGE)) / 20)
    fit = smf.phreg("t ~ g + x", untied, status=untied.died).fit(groups=untied.c.to_numpy())
    estimates, errors = estimates_and_errors(
        bih.regression("t ~ g + x", untied, cluster="c", **COX)
    )
    assert estimates == pytest.approx(fit.params, abs=0.003)
    assert errors == pytest.approx(fit.bse, rel=0.04)


def test_pairs_as_clusters_give_the_paired_test():
    rng = np.random.default_rng(0)
    before = rng.normal(size=40) * 3
    after = before + 0.4 + rng.normal(size=40)
    data = pd.DataFrame(
        {"y": [*before, *after], "after": np.repeat([0, 1], 40), "id": [*range(40)] * 2}
    )
    _, errors = estimates_and_errors(bih.regression("y ~ after", data, cluster="id"))
    assert errors[1] == pytest.approx((after - before).std(ddof=1) / 40**0.5, rel=0.02)


def test_weights_of_whole_clusters_undo_their_selection():
    rng = np.random.default_rng(0)
    levels = rng.normal(size=1500)
    chances = np.where(levels > 0, 0.5, 0.1)
    kept = np.flatnonzero(rng.random(1500) < chances).repeat(6)
    data = pd.DataFrame(
        {"c": kept, "y": levels[kept] + rng.normal(size=len(kept)), "w": 1 / chances[kept]}
    )
    (estimate,), (error,) = estimates_and_errors(
        bih.multilevel("y ~ 1 + (1 | c)", data, weights="w")
    )
    fit = smf.wls("y ~ 1", data, weights=data.w).fit(
        cov_type="cluster", cov_kwds={"groups": data.c}
    )
    assert (estimate, error) == pytest.approx(
        (fit.params.iloc[0], fit.bse.iloc[0]), rel=0.03, abs=1e-3
    )


@pytest.mark.parametrize(
    ("options", "change", "words"),
    [
        ({"weights": "w"}, {"w": -1.0}, "'w' cannot be negative, but it is -1 in"),
        ({"weights": "w"}, {"w": np.nan}, "'w' is missing in"),
        ({"count": "times"}, {"times": np.nan}, "'times' is missing in"),
        ({"count": "times"}, {"times": 1.5}, "must hold whole numbers"),
        ({"weights": "weight"}, {}, "weight"),
        ({"weights": [1, 2]}, {}, "weights must name a column"),
        ({"robust": "yes"}, {}, "robust must be True, False or None"),
        ({"cluster": "c", "robust": False}, {}, "cannot go with robust=False"),
        ({"cluster": "c", "prior": bih.priors.ZellnerSiow()}, {}, "needs the model's own errors"),
    ],
)
def test_bad_input_gets_a_clear_error(options, change, words):
    data = DATA.astype({"times": float})
    for column, value in change.items():
        data.loc[3, column] = value
    with pytest.raises((bih.DataError, bih.ModelError), match=words):
        bih.regression("y ~ x", data, **options)


def test_more_equalities_than_clusters_are_refused():
    data = LARGE.assign(c=LARGE.c % 3, g=np.array(list("abcde"))[np.arange(len(LARGE)) % 5])
    with pytest.raises(bih.ModelError, match="4 equalities, which 3 clusters are too few"):
        bih.evaluate(bih.anova("y ~ g", data, cluster="c"), "a = b = c = d = e")


def test_a_weighted_likelihood_has_no_marginal_likelihood_and_no_criteria():
    model = bih.regression("y ~ x", DATA, weights="w")
    with pytest.raises(bih.ModelError, match="no distribution of the data"):
        bih.marginal_likelihood(model)
    with pytest.raises(bih.ModelError, match="no distribution of the data"):
        bih.predictive_criteria(model, "x > 0")


def test_the_plot_of_the_data_shows_the_people_and_not_the_rows():
    table = pd.DataFrame({"g": list("aabb"), "yes": [0, 1, 0, 1], "n": [30, 10, 5, 15]})
    result = bih.evaluate(
        bih.anova("yes ~ g", table, family="bernoulli", count="n"), "b > a", random_seed=1
    )
    figure = result.plot("data").viz["figure"].item()
    assert [line.get_xdata().mean() for line in figure.axes[0].lines] == [0.25, 0.75]
    assert figure.axes[0].get_yticklabels()[0].get_text().endswith("n = 40")
    plt.close(figure)
