"""A covariance for each group, in repeated measures and with several outcomes."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bih_pymc as bih
from bih_pymc.sources.dispatch import source_of


def unequal(gaps=False, sizes=(12, 60)):
    """A small group whose scores vary five times as much, and are correlated the other way."""
    rng, parts = np.random.default_rng(1), []
    for name, size, sd, r, gain in zip("ab", sizes, (5, 1), (-0.3, 0.7), (3, 0), strict=True):
        values = rng.multivariate_normal([0, gain], sd**2 * np.array([[1, r], [r, 1]]), size)
        parts.append(
            pd.DataFrame(values, columns=["pre", "post"]).assign(g=name, x=rng.normal(size=size))
        )
    data = pd.concat(parts, ignore_index=True)
    return data.assign(post=data.post.mask(data.index % 6 == 1)) if gaps else data


GAINS = "mu[a, post] - mu[a, pre] > mu[b, post] - mu[b, pre]"


def test_by_default_the_difference_in_gains_has_welchs_error():
    data = unequal(sizes=(25, 120))
    gains = [rows.post - rows.pre for _, rows in data.groupby("g")]
    expected = stats.ttest_ind(*gains, equal_var=False, alternative="greater").pvalue
    found, pooled = (
        bih.evaluate(
            bih.repeated_measures(data, ["pre", "post"], "g", equal_var=choice),
            GAINS,
            random_seed=1,
        )
        for choice in (None, True)
    )
    assert found.table.fit["Hc"] == pytest.approx(expected, rel=0.35)
    assert pooled.table.fit["Hc"] < expected / 10
    assert "a covariance for each group" in found.findings.design


def test_one_outcome_gives_what_the_anova_gives():
    one, other = (
        bih.evaluate(
            bih.anova(f"{outcome} ~ g", unequal()), f"{a} = {b}; {a} > {b}", random_seed=1
        ).table
        for outcome, a, b in [("post", "a", "b"), ("c(post)", "mu[a, post]", "mu[b, post]")]
    )
    assert ((one.log_bf_u - other.log_bf_u).abs() <= 4 * other.mcse_u + 1e-4).all()


@pytest.mark.slow
def test_the_shortcut_agrees_with_chains_of_its_model():
    model = bih.anova("c(pre, post) ~ g + x", unequal(gaps=True))
    texts = [GAINS, "mu[a, post] = mu[b, post]"]
    result = bih.evaluate(model, texts, random_seed=1)
    idata = pm.sample(1000, model=result.model, chains=2, random_seed=1, quiet=True)
    chained = bih.evaluate(model, texts, idata=idata, random_seed=1)
    assert "averaged" not in chained.table.method["H1"]
    errors = np.hypot(result.table.mcse_c, chained.table.mcse_c)[:2]
    assert ((result.table.log_bf_c - chained.table.log_bf_c)[:2].abs() < 4 * errors).all()
    drawn = bih.sample(model, prior=result.prior, random_seed=1)
    for name in ("mu", "Sigma"):
        one, other = (each.posterior[name].to_numpy() for each in (drawn, idata))
        gaps = np.median(one, axis=(0, 1)) - np.median(other, axis=(0, 1))
        assert (np.abs(gaps) < 0.2 * other.std(axis=(0, 1))).all()
    expected = pm.compute_log_likelihood(
        drawn, model=result.model, extend_inferencedata=False, progressbar=False
    )
    for name in expected.data_vars:
        assert np.allclose(drawn.log_likelihood[name], expected[name])


def test_draws_keep_to_a_hypothesis_and_hold_each_groups_covariance():
    model = bih.repeated_measures(data := unequal(gaps=True), ["pre", "post"], "g")
    posterior = bih.sample(model, "mu[a, pre] = mu[b, pre] < mu[a, post]", random_seed=1).posterior
    mu = posterior["mu"].to_numpy()
    assert (mu[..., 0, 0] == mu[..., 1, 0]).all()
    assert (mu[..., 0, 0] < mu[..., 0, 1]).all()
    medians = np.median(posterior["Sigma"][..., 0, 0], axis=(0, 1))
    assert medians == pytest.approx(data.groupby("g").pre.var(), rel=0.25)


def test_a_hypothesis_on_one_covariance_still_gets_one():
    model = bih.repeated_measures(unequal(), ["pre", "post"], "g")
    prior = bih.evaluate(model, "mu[a, pre] > 0", random_seed=1).prior
    assert bih.evaluate(model, GAINS, prior=prior, random_seed=1).prior == prior
    result = bih.evaluate(
        model, "cohens_d(mu[a, pre], 0) > 0.1; mu[a, pre] > sqrt(Sigma[pre, pre])", random_seed=1
    )
    assert "pooled all the same" in repr(result).replace("\n    ", " ")
    with pytest.raises(bih.ModelError, match="sigma2_scale"):
        bih.evaluate(model, "Sigma[a, pre, pre] > Sigma[b, pre, pre]")


def test_a_cell_without_people_and_a_group_of_one_do_no_harm():
    data = unequal(gaps=True)
    data["h"] = np.where((data.index % 2 == 0) & (data.g == "b"), "v", "u")
    data.loc[0, "g"] = "c"
    results = [
        bih.evaluate(bih.repeated_measures(data, ["pre", "post"], between), text, random_seed=1)
        for between, text in [
            (["g", "h"], "mu[a, u, post] > mu[a, u, pre]"),
            ("g", "mu[a, post] > mu[a, pre]"),
        ]
    ]
    assert results[0].table.fit["H1"] == pytest.approx(results[1].table.fit["H1"], abs=0.03)


def test_the_length_of_an_index_tells_one_covariance_from_several():
    data = unequal().assign(g=lambda d: d.g.map({"a": "pre", "b": "post"}))
    model = bih.repeated_measures(data, ["pre", "post"], "g")
    for text, axes in [("Sigma[pre, post] > 0", 2), ("Sigma[pre, pre, post] > 0", 3)]:
        source = source_of(model).variant(text, None)
        assert len(source.parameters.variables["Sigma"].axes) == axes
