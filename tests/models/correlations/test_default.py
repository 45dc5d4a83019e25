"""The default prior of correlations: its laws, and its routes against simulation and its model."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bih_pymc as bih
from bih_pymc.models.correlations.matrices import correlations_of
from tests.checks import assert_agree, assert_factor, first

UNIFORM = bih.priors.LKJ(1)
NAMES = list("yabcdefghijk")  # All data are synthetic.


def alike(size, r):
    return r + (1 - r) * np.eye(size)


def beside_noise(size, r):
    """A column `y`, and so many others that are related to each other only."""
    matrix = np.eye(size + 1)
    matrix[1:, 1:] = alike(size, r)
    return matrix


def frame(matrix):
    return pd.DataFrame(matrix, NAMES[: len(matrix)], NAMES[: len(matrix)])


def in_groups(matrices, n):
    frames = {f"g{k}": frame(matrix) for k, matrix in enumerate(matrices)}
    return bih.correlations(frames, n=dict.fromkeys(frames, n))


def scatters(matrix, df, rng, size):
    """Wishart matrices, as the products of so many normal rows."""
    rows = rng.standard_normal((size, df, len(matrix))) @ np.linalg.cholesky(matrix).T
    return rows.mT @ rows


def drawn(matrix, n, rng, size=1):
    return correlations_of(scatters(matrix, n - 1, rng, size).squeeze())


def test_estimates_on_the_boundary_give_no_evidence():
    noise, chain = beside_noise(6, 0.7), 0.8 ** abs(np.arange(7) - np.arange(7)[:, None])
    chain[0, 1:] = chain[1:, 0] = 0.3
    cases = [
        (bih.correlations(frame(noise), n=100), "r[y, :] > 0"),
        (bih.correlations(frame(chain), n=100), "r[y, :] > 0.3"),
        (bih.correlations(frame(chain), n=100), " > ".join(f"r[y, {x}]" for x in "abcde")),
        (in_groups([noise] * 2, 100), "r[g0, y, :] > r[g1, y, :]"),
        (in_groups([alike(4, 0.6)] * 2, 100), "r[g0, :, :] > r[g1, :, :]"),
    ]
    for model, text in cases:
        assert 1 / 3 < first(model, text, precision=0.1).bf_c < 3
    assert first(*cases[0], prior=UNIFORM, precision=0.1).bf_c > 8


@pytest.mark.slow
def test_noise_seldom_passes_for_evidence():
    models = [
        bih.correlations(frame(matrix), n=100)
        for matrix in drawn(beside_noise(6, 0.7), 100, np.random.default_rng(1), 60)
    ]
    passed = sum(first(model, "r[y, :] > 0", precision=0.1).bf_c > 10 for model in models)
    assert passed <= 0.15 * len(models)


def test_mirror_images_are_equally_complex_and_orders_of_groups_keep_their_share():
    matrix = drawn(alike(4, 0.5), 30, np.random.default_rng(1))
    model = bih.correlations(frame(matrix), n=30)
    for text in ("abs(r[y, a]) > abs(r[y, b])", "r[y, a] > r[b, c]"):
        assert first(model, text).complexity == pytest.approx(0.5, abs=0.03)
    groups = in_groups([alike(2, r) for r in (0.2, 0.5, 0.9)], 40)
    order = "r[g0, y, a] < r[g1, y, a] < r[g2, y, a]"
    assert first(groups, order).complexity == pytest.approx(1 / 6)


def with_p_value(target, matrix_at, p_value):
    """Move some estimates away from a tie until its classical test has a p value."""
    steps = np.linspace(0, 1, 2001)
    return matrix_at(next(step for step in steps if p_value(matrix_at(step)) < target))


@pytest.mark.parametrize(("target", "low", "high"), [(0.001, 0, 1), (0.3, 0.1, np.inf)])
def test_many_zeros_do_not_conflict_with_bartletts_test(target, low, high):
    noise = drawn(np.eye(8), 12, np.random.default_rng(1)) - np.eye(8)

    def bartlett(matrix):
        return stats.chi2.sf(-(99 - 21 / 6) * np.linalg.slogdet(matrix)[1], 28)

    matrix = with_p_value(target, lambda step: np.eye(8) + step * noise, bartlett)
    assert low < first(bih.correlations(frame(matrix), n=100), "r = 0", precision=0.1).bf_u < high


@pytest.mark.parametrize(("target", "low", "high"), [(0.001, 0, 1), (0.3, 0.1, np.inf)])
@pytest.mark.parametrize(("groups", "z"), [(2, 2.5), (5, 0.0), (20, 1.0)])
def test_equal_groups_do_not_conflict_with_fishers_test(groups, z, target, low, high):
    shape = stats.norm.ppf((np.arange(groups) + 0.5) / groups)
    values = with_p_value(
        target,
        lambda step: z + step * shape,
        lambda x: stats.chi2.sf(97 * groups * x.var(), groups - 1),
    )
    model = in_groups([alike(2, r) for r in np.tanh(values)], 100)
    tie = " = ".join(f"r[g{k}, y, a]" for k in range(groups))
    assert low < first(model, tie, precision=0.1).bf_u < high


@pytest.mark.parametrize(("n", "r"), [(12, 0.6), (100, 0.0), (100, 0.3), (3000, 0.05)])
def test_a_zero_correlation_agrees_with_a_zero_slope(n, r):
    noise = np.random.default_rng(1).normal(size=(n, 2))
    axes = np.linalg.qr(noise - noise.mean(axis=0))[0]
    data = pd.DataFrame(axes @ np.linalg.cholesky(alike(2, r)).T, columns=["x", "y"])
    slope = first(bih.regression("y ~ x", data), "x = 0").bf_u
    assert 0.2 < first(bih.correlations(data, ["x", "y"]), "r[x, y] = 0").bf_u / slope < 5


@pytest.mark.parametrize(
    "rival",
    [
        "r[b, c] + r[d, e] + r[f, g] > r[h, i] + r[j, k]",
        " & ".join(f"r[y, {x}] = 0" for x in "bcdef"),
    ],
)
@pytest.mark.slow
def test_a_rival_about_other_correlations_changes_nothing(rival):
    model, text = bih.correlations(frame(alike(12, 0.5)), n=60), "r[y, a] > 0.5"
    both = bih.evaluate(model, [text, rival], precision=0.05, random_seed=1).table
    assert_factor(both.iloc[0], first(model, text).bf_u, 0.03)


def test_the_complement_of_separate_hypotheses_is_a_product():
    model = bih.correlations(frame(alike(4, 0.3)), n=30)
    rows = bih.evaluate(model, "r[y, a] > 0.5; r[b, c] < 0", random_seed=1).table
    assert rows.complexity["Hc"] == pytest.approx(0.75 * 0.5)
    assert rows.fit["Hc"] == pytest.approx((1 - rows.fit["H1"]) * (1 - rows.fit["H2"]), rel=0.06)


def test_the_prior_has_the_masses_of_simulated_wishart_matrices():
    rng, centre = np.random.default_rng(1), beside_noise(2, 0.7)
    r = drawn(centre, 5, rng, 400_000)
    model = bih.correlations(frame(centre), n=50)
    near = abs(r[:, 0, 1] - r[:, 0, 2]) < 0.01
    assert first(model, "r[y, a] = r[y, b]").complexity == pytest.approx(
        near.mean() / 0.02, rel=0.07
    )
    # The signs are those of two normal variables with the columns' correlation.
    orthant = 1 / 4 + np.arcsin(0.7) / (2 * np.pi)
    assert first(model, "r[y, :] > 0").complexity == pytest.approx(orthant, rel=0.05)
    one, other = drawn(alike(2, 0.6), 4, rng, 800_000)[:, 0, 1].reshape(2, -1)
    tie = first(in_groups([alike(2, 0.6)] * 2, 50), "r[g0, y, a] = r[g1, y, a]")
    assert tie.complexity == pytest.approx((abs(one - other) < 0.005).mean() / 0.01, rel=0.07)


def test_the_fit_is_an_average_of_the_likelihood_over_the_prior():
    matrix = np.array([[1, 0.4, 0.1], [0.4, 1, 0.6], [0.1, 0.6, 1]])
    result = bih.evaluate(bih.correlations(frame(matrix), n=10), "r[y, :] > 0", random_seed=1)
    covs = scatters(beside_noise(2, 0.6) / 4, 4, np.random.default_rng(1), 400_000)
    traces = np.trace(np.linalg.solve(covs, matrix), axis1=1, axis2=2)
    weights = np.exp(-9 / 2 * (np.linalg.slogdet(covs)[1] + traces))
    expected = weights @ (covs[:, 0, 1:] > 0).all(axis=1) / weights.sum()
    assert result.table.fit.iloc[0] == pytest.approx(expected, rel=0.05)


def test_the_prior_of_a_result_serves_again_and_refuses_other_hypotheses():
    model = bih.correlations(frame(beside_noise(3, 0.6)), n=40)
    text = "r[y, a] > 0 & r[y, b] > 0"
    result = bih.evaluate(model, text, random_seed=1)
    assert_agree(bih.evaluate(model, text, prior=result.prior, random_seed=2), result)
    assert_agree(bih.evaluate(result.model, text, random_seed=2), result)
    assert len(bih.sensitivity(model, text, widths=[0.5, 1]).settings) == 2
    with pytest.raises(bih.ModelError, match="other data or hypotheses"):
        bih.evaluate(model, "r[y, c] > 0", prior=result.prior)


def test_imputed_data_sets_share_one_prior():
    rng, names = np.random.default_rng(1), NAMES[:3]
    data = pd.DataFrame(rng.multivariate_normal(np.zeros(3), alike(3, 0.3), 60), columns=names)
    imputed = [data.assign(a=np.append(rng.normal(size=2), data.a[2:])) for _ in range(3)]
    models = [bih.correlations(each, names) for each in imputed]
    factors = [first(model, "r[y, :] > 0").bf_u for model in models]
    assert_factor(first(bih.pool(models), "r[y, :] > 0"), np.mean(factors), 0.05)


@pytest.mark.slow
def test_against_the_chains_of_the_model_that_was_weighed():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.multivariate_normal(np.zeros(3), alike(3, 0.4), 20), columns=NAMES[:3])
    model = bih.correlations(data, NAMES[:3], as_is=NAMES[:3])
    texts = ["r[y, a] > r[y, b] > 0", "r[a, b] > 0.5"]
    exact = bih.evaluate(model, texts, random_seed=1)
    idata = pm.sample(1500, chains=2, cores=1, model=exact.model, random_seed=1, progressbar=False)
    prior = pm.draw(exact.model["r"], 10_000, random_seed=1)
    for column, r in (("complexity", prior), ("fit", np.concatenate(idata.posterior["r"].values))):
        hits = [(r[:, 0, 1] > r[:, 0, 2]) & (r[:, 0, 2] > 0), r[:, 1, 2] > 0.5]
        assert exact.table[column].iloc[:2].tolist() == pytest.approx(
            np.mean(hits, axis=1), abs=0.035
        )


def test_the_centre_is_printed_without_negative_zeros():
    model = bih.correlations(frame(drawn(alike(5, 0.3), 100, np.random.default_rng(1))), n=100)
    result = bih.evaluate(model, "r[y, a] = r[y, b] > r[y, c] = r[y, d] > 0", precision=0.1)
    assert "around (0, 0, " in repr(result.prior)
    assert "-0," not in repr(result.prior)
