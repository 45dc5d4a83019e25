import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special

import bih_pymc as bih
from bih_pymc.graphs.batches import Batched
from tests import examples
from tests.checks import SEEDS, assert_agree, assert_factor, assert_same_draws, assert_share, first
from tests.user_models import tree

FEW = examples.answers([[0.2, 0.3, 0.2], [0.8, 0.6, 0.9]], [1, 1], 12).astype(float)
FEW.iloc[0, 1] = np.nan
ORDER = "p[1, :] < p[2, :]"


@pytest.fixture(scope="module")
def weighted():
    """Prior draws with their likelihoods, which is all that a dozen people need."""
    rng = np.random.default_rng(1)
    p, w = rng.random((600_000, 2, 3)), rng.dirichlet([1, 1], 600_000)
    logs = np.log(p) @ (FEW == 1).T.to_numpy() + np.log1p(-p) @ (FEW == 0).T.to_numpy()
    return p, w, np.exp(np.log(np.einsum("nq,nqi->ni", w, np.exp(logs))).sum(axis=1))


def either(holds, p, w):
    return holds(p, w) | holds(p[:, ::-1], w[:, ::-1])


CASES = {
    ORDER: lambda p, w: (p[:, 0] < p[:, 1]).all(axis=1),
    "p[1, i1] > 0.7 & w[1] > 0.3": lambda p, w: (p[:, 0, 0] > 0.7) & (w[:, 0] > 0.3),
    "p[1, i1] * p[1, i2] > p[2, i3] & w[1] < w[2]": lambda p, w: (
        (p[:, 0, 0] * p[:, 0, 1] > p[:, 1, 2]) & (w[:, 0] < w[:, 1])
    ),
}


@pytest.mark.parametrize("text", CASES)
def test_a_hypothesis_holds_under_some_labelling(weighted, text):
    p, w, likelihood = weighted
    hits, model = either(CASES[text], p, w), bih.latent_class(FEW, 2)
    row = first(model, text)
    error = np.hypot(hits.std() / hits.mean() / len(hits) ** 0.5, row.mcse_u)
    assert row.log_complexity == pytest.approx(np.log(hits.mean()), abs=4 * error)
    assert_factor(row, likelihood[hits].mean() / likelihood.mean(), 0.02)
    draws = bih.sample(model, text, random_seed=1).posterior
    assert CASES[text](
        draws.p.to_numpy().reshape(-1, 2, 3), draws.w.to_numpy().reshape(-1, 2)
    ).all()
    kept = hits & (np.random.default_rng(2).random(len(p)) * likelihood.max() < likelihood)
    assert_same_draws(np.sort(draws.p, axis=2), np.sort(p[kept], axis=1))


def test_an_equality_is_summed_over_its_labellings(weighted):
    p, w, likelihood = weighted
    hits = either(lambda p, w: abs(p[:, 0, 0] - p[:, 0, 1]) < 0.02, p, w)
    model = bih.latent_class(FEW, 2)
    row = first(model, "p[1, i1] = p[1, i2]")
    assert row.complexity == pytest.approx(2)
    assert_factor(row, likelihood[hits].mean() / likelihood.mean(), 0.07)
    tied = bih.sample(model, "p[1, i1] = p[1, i2]", random_seed=1).posterior.p
    near = abs(p[:, 0, 0] - p[:, 0, 1]) < 0.02
    kept = near & (np.random.default_rng(2).random(len(p)) * likelihood[near].max() < likelihood)
    assert_same_draws(tied, p[kept])
    draws = bih.sample(model, "p[1, i1] = p[1, i2] & w[1] = w[2]", random_seed=1).posterior
    assert np.array_equal(draws.p[..., 0, 0], draws.p[..., 0, 1])
    assert draws.w.to_numpy() == pytest.approx(0.5)


def test_the_marginal_likelihood_is_the_mean_likelihood_under_the_prior(weighted):
    estimate = bih.marginal_likelihood(bih.latent_class(FEW, 2), random_seed=1)
    assert estimate.log_value == pytest.approx(
        np.log(weighted[2].mean()), abs=0.02 + 4 * estimate.mcse
    )


@pytest.mark.parametrize(("classes", "alpha"), [(2, 0.7), (3, 2.0)])
def test_bridge_sampling_agrees_with_tempering(classes, alpha, monkeypatch):
    model = bih.latent_class(FEW, classes, prior=bih.priors.Dirichlet(alpha))
    bridged = bih.marginal_likelihood(model, random_seed=1)
    monkeypatch.setattr("bih_pymc.models.latent_class.evidence._from_chains", lambda *_: None)
    tempered = bih.marginal_likelihood(model, random_seed=1)
    assert (bridged.method, tempered.method) == ("bridge sampling", "staged sampling")
    allowed = 4 * np.hypot(bridged.mcse, tempered.mcse)
    assert bridged.log_value == pytest.approx(tempered.log_value, abs=allowed)


def test_the_pymc_model_has_the_same_likelihood(weighted):
    p, w, likelihood = weighted
    model = bih.latent_class(FEW, 2)
    simplex = np.log(w[:5, :1]) - np.log(w[:5]).mean(axis=1, keepdims=True)
    points = dict(zip(model.value_vars, [special.logit(p[:5]), simplex], strict=True))
    assert Batched(model.value_vars, [model.observedlogp])(points, 5)[0] == pytest.approx(
        np.log(likelihood[:5])
    )
    assert pm.draw(model["count"], 20, random_seed=1, mode="FAST_COMPILE").sum(axis=1).max() <= 12


def test_the_labels_of_the_user_s_chains_do_not_matter():
    model = bih.latent_class(FEW, 2)
    draws = bih.sample(model, draws=2000, random_seed=1)
    switched = {name: draws.posterior[name].to_numpy().copy() for name in "pw"}
    for array in switched.values():
        array[:3] = array[:3, :, ::-1]
    idata = tree(
        model,
        posterior={name: array.reshape(-1, *array.shape[2:]) for name, array in switched.items()},
    )
    results = [
        bih.evaluate(model, ORDER, idata=each, method="count", random_seed=1)
        for each in (draws, idata)
    ]
    assert results[0].table.fit["H1"] == pytest.approx(results[1].table.fit["H1"])
    assert_agree(results[1], bih.evaluate(model, ORDER, random_seed=1))


def test_a_hypothesis_that_always_holds_is_refused():
    with pytest.raises(bih.HypothesisError, match="says nothing"):
        bih.evaluate(bih.latent_class(FEW, 2), "p[1, i1] > p[2, i1]")


def test_one_class_and_two_probabilities():
    data = pd.DataFrame({"a": [1] * 6 + [0] * 4, "b": [1] * 4 + [0] * 6})
    assert_factor(first(bih.latent_class(data, 1), "p[1, a] > p[1, b]"), 1.6051, 1e-4)


def test_two_labels_are_binary_and_the_result_names_the_success():
    words = FEW.assign(i3=1.0).map({1: "correct", 0: "wrong"}.get)
    result = bih.evaluate(bih.latent_class(words, 2), ORDER, precision=0.3, random_seed=1)
    plain = bih.evaluate(bih.latent_class(FEW.assign(i3=1), 2), ORDER, precision=0.3, random_seed=1)
    assert result.table.equals(plain.table)
    assert "'correct' counts as success in every item." in result.notes


@pytest.mark.parametrize(
    ("data", "classes", "message"),
    [
        (FEW.assign(age=range(12)), 2, "'age' must be binary"),
        (FEW, 0, "classes"),
        (FEW.assign(i1="maybe"), 2, "0 or 1"),
    ],
)
def test_bad_items_are_refused(data, classes, message):
    with pytest.raises(bih.DataError, match=message):
        bih.latent_class(data, classes)


@pytest.mark.slow
def test_three_ordered_classes_in_the_lsat():
    row = first(bih.latent_class(examples.r_data("psych", "lsat7"), 3), examples.ORDERED_CLASSES)
    assert row.complexity == pytest.approx(1 / 1296)
    assert row.bf_u == pytest.approx(107.9, abs=3 * np.hypot(1.4, row.bf_u * row.mcse_u))


@pytest.mark.slow
def test_the_number_of_classes_in_the_lsat():
    data = examples.r_data("psych", "lsat7")
    models = {str(k): bih.latent_class(data, k) for k in range(1, 5)}
    found = {k: bih.marginal_likelihood(model, random_seed=1) for k, model in models.items()}
    table, errors = bih.compare(found), np.array([each.mcse for each in found.values()])
    misses = table.log_marginal_likelihood - [-2760.404, -2689.5, -2686.9, -2686.5]
    assert (misses.abs() <= 0.05 + 4 * errors).all()  # The references are rounded.
    assert table.pmp.sum() == pytest.approx(1)


@pytest.mark.slow
def test_the_simulated_example():
    model = bih.latent_class(bih.load_dataset("latent_class_simulated"), 3, "count")
    row = first(model, examples.ORDERED_CLASSES, precision=0.07)
    assert_factor(row, np.exp(13.1), 0.05, errors=3.5)  # The reference is rounded.


@pytest.mark.slow
@pytest.mark.parametrize("classes", [3, 4])
def test_the_balance_scale_theories_are_recovered_from_synthetic_answers(classes):
    estimates = bih.load_dataset("latent_class_estimates")
    table = estimates[estimates.level.notna() & (estimates.table == "11.10")]
    patterns = {
        3: ["HHHHLLLL", "MMMMMMMM", "HHHHHHHH"],
        4: ["HHHHLLLL", "LHHLHLHL", "LLLLHHHH", "HHHHHHHH"],
    }[classes]
    levels = np.array([list(pattern) for pattern in patterns])
    rates = np.select([levels == "L", levels == "M"], [0.08, 0.5], 0.92)
    weights = [3, 2, 3, 2][:classes]
    if classes == table["class"].nunique():
        rates, weights = table.probability.to_numpy().reshape(classes, 8), table.weight[::8]
    cells = {
        level: [f"p[{q + 1}, i{j + 1}]" for q, j in np.argwhere(levels == level)] for level in "LMH"
    }
    text = " < ".join("{" + ", ".join(members) + "}" for members in cells.values() if members)
    p = bih.sample(
        bih.latent_class(examples.answers(rates, weights, 887), classes), text, random_seed=1
    ).posterior.p
    assert (abs(p.mean(("chain", "draw")) - rates) < 0.01 + 4 * p.std(("chain", "draw"))).all()


@pytest.mark.slow
def test_an_extended_model_takes_nuts_and_still_ignores_the_labels():
    model = bih.latent_class(FEW, 2)
    plain = bih.evaluate(model, ORDER, random_seed=1)
    with model:
        pm.Normal("other", pm.Normal("level"), observed=0.3)
    assert_agree(bih.evaluate(model, ORDER, random_seed=1, progressbar=False), plain)


def three_blocks():
    """Three equal classes, each good at its own three items; the data have that symmetry exactly."""
    scores = np.random.default_rng(1).random((200, 9)) < np.repeat([0.8, 0.2, 0.2], 3)
    rows = np.vstack([np.roll(scores, 3 * k, axis=1) for k in range(3)])
    return bih.latent_class(pd.DataFrame(rows.astype(int), columns=list("abcdefghi")), 2)


FIRST_BLOCK = "p[1, a] > p[2, a] & p[1, d] < p[2, d] & p[1, g] < p[2, g]"


@pytest.mark.parametrize("seed", SEEDS)
def test_two_classes_can_split_three_in_three_ways(seed):
    row = first(three_blocks(), FIRST_BLOCK, random_seed=seed)
    assert row.log_fit == pytest.approx(-np.log(3), abs=4 * row.mcse_u)


@pytest.mark.slow
def test_draws_visit_each_of_those_ways():
    p = bih.sample(three_blocks(), random_seed=1).posterior.p.to_numpy()
    apart = p[..., 0, ::3] - p[..., 1, ::3]
    assert_share(apart[..., 1] * apart[..., 2] > 0, 1 / 3, draws=2000)
