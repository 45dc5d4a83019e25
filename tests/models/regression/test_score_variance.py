"""Cohen's d beside covariates is in SDs of a score, not of what the covariates leave of it."""

import numpy as np
import pandas as pd
import pytest

import bih_pymc as bih
from tests.checks import assert_factor, first


def trial(size=200, d=0.3, r=0.9):
    """Synthetic arms with one pretest distribution, whose sample has exactly this d and this r."""
    rng = np.random.default_rng(1)
    noise = rng.normal(size=(size, 3))
    pre, error, other = np.linalg.qr(noise - noise.mean(axis=0))[0].T * (size - 1) ** 0.5
    score = r * pre + (1 - r**2) ** 0.5 * error
    rows = {"pre": pre, "y": score, "w": other, "site": np.arange(size) % 20}
    arms = [pd.DataFrame(rows).assign(t=t, y=score + d * t) for t in (0, 1)]
    data = pd.concat(arms, ignore_index=True)
    return data.assign(
        arm=np.where(data.t, "b", "a"),
        band=pd.qcut(data.pre, 10, labels=list("cdefghijkl")).astype(str),
        rater=np.arange(2 * size) % size // 20,
        late=50 + 10 * data.pre,
    )


CASES = {
    "regression": (lambda d: bih.regression("y ~ arm + pre", d), "arm[b], 0"),
    "marginal means": (lambda d: bih.regression("y ~ arm + late", d), "mu[b], mu[a]"),
    "a 0/1 number": (lambda d: bih.regression("y ~ t + pre", d), "t, 0"),
    "an interaction": (lambda d: bih.regression("y ~ arm * pre", d), "mu[b], mu[a]"),
    "a factor as covariate": (lambda d: bih.regression("y ~ arm + band", d), "arm[b], 0"),
    "no intercept": (lambda d: bih.regression("y ~ 0 + arm + pre", d), "arm[b], arm[a]"),
    "ancova": (lambda d: bih.anova("y ~ arm + pre + w", d), "b, a"),
    "unequal": (lambda d: bih.anova("y ~ arm + pre", d, equal_var=False), "b, a"),
    "multilevel": (lambda d: bih.multilevel("y ~ arm + pre + (1 | site)", d), "arm[b], 0"),
    "crossed": (
        lambda d: bih.multilevel("y ~ arm + pre + (1 | site) + (1 | rater)", d),
        "arm[b], 0",
    ),
    "outcomes": (lambda d: bih.anova("c(w, y) ~ arm + pre", d), "mu[b, y], mu[a, y]"),
    "regressions": (lambda d: bih.regression("c(w, y) ~ arm + pre", d), "beta[arm[b], y], 0"),
    "repeated": (
        lambda d: bih.repeated_measures(d, ["w", "y"], between="arm", covariates=["pre"]),
        "mu[b, y], mu[a, y]",
    ),
    "paths": (
        lambda d: bih.path_model(["w ~ t", "y ~ t + pre"], d, standardize=False),
        "beta[t, y], 0",
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_d_is_that_of_the_scores_in_every_normal_family(name):
    build, pair = CASES[name]
    result = bih.evaluate(
        build(trial()), "effect > 0.5", define={"effect": f"cohens_d({pair})"}, random_seed=1
    )
    # The standard error is 0.045. Over the residual SD, d would be 0.69.
    assert result.estimates()["median"]["effect"] == pytest.approx(0.3, abs=0.025)
    assert result.table.bf_c["H1"] < 0.01


def test_the_table_of_estimates_has_the_same_d():
    table = bih.evaluate(bih.anova("y ~ arm + pre", trial()), "b > a", random_seed=1).estimates()
    assert table["median"]["d(b - a)"] == pytest.approx(0.3, abs=0.01)


def test_each_group_with_its_own_variance_has_its_own_share_explained():
    data = trial()
    noisy = data.query("arm == 'a'").eval("y = y + 4 * w").assign(arm="c")
    model = bih.anova("y ~ arm + pre", pd.concat([data, noisy]), equal_var=False)
    table = bih.evaluate(model, "b > a", random_seed=1).estimates()
    assert table["median"]["d(b - a)"] == pytest.approx(0.3, abs=0.015)


def test_factors_that_interact_keep_the_sd_within_their_cells():
    data = trial().assign(h=lambda d: np.where(d.site % 2, "u", "v"))
    data["y"] += 5 * (data.h == "u")
    sd = data.groupby(["arm", "h"]).y.var().mean() ** 0.5
    for build in (bih.anova, bih.regression):
        result = bih.evaluate(
            build("y ~ arm * h + pre", data), "mu[b, u] > mu[a, u]", random_seed=1
        )
        d = result.estimates().query("kind == 'cohens_d'")["median"].item()
        assert d == pytest.approx(0.3 / sd, abs=0.015)


def test_zero_and_a_range_are_as_on_the_raw_scale():
    model = bih.regression("y ~ arm + pre", trial(d=0.08))
    zero = first(model, "cohens_d(arm[b], 0) = 0")
    narrow = first(model, "abs(cohens_d(arm[b], 0)) < 0.001", random_seed=1)
    assert_factor(zero, narrow.bf_u, 0.002 + 4 * narrow.mcse_u)
    assert zero.bf_u == pytest.approx(first(model, "arm[b] = 0").bf_u, rel=0.1)
    # The SD of a score is 1.
    wide = first(model, "abs(cohens_d(arm[b], 0)) < 0.1", random_seed=1)
    assert wide.bf_u == pytest.approx(first(model, "abs(arm[b]) < 0.1").bf_u, rel=0.05)
