from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bih_pymc as bih

TWO = {"H1": {"a": 0.5, "b": 0.0}}
ANOVA = partial(bih.anova, "y ~ g")
SMALL_PLAN = {"replications": 40, "smallest": 10, "largest": 40, "sd": 1, "random_seed": 1}


def two_groups(n, rng):
    return pd.DataFrame({"y": rng.normal(np.repeat([0.5, 0], n)), "g": np.repeat(["a", "b"], n)})


def assert_column(table, column, expected, replications):
    error = np.sqrt((expected * (1 - expected) + 1 / replications) / replications)
    assert (abs(table[column] - expected) < 4 * error).all()


def test_a_one_sided_z_test_has_a_closed_form():
    """With a flat prior and a known SD the posterior odds pass T when z passes its quantile."""
    prior = bih.priors.Encompassing(sd=np.inf, sigma2=4)
    plan = bih.plan_sample_size(
        {"H1": {"a": 1, "b": 0}}, "a > b", sd=2, threshold=3, prior=prior, random_seed=1
    )
    edge, shift = special.ndtri(3 / 4), 0.5 * np.sqrt(plan.table.n / 2)
    assert_column(plan.table, "power", special.ndtr(shift - edge), 1000)
    assert_column(plan.table, "misleading", special.ndtr(-shift - edge), 1000)
    ends = special.ndtri(0.8 + np.array([-4, 4]) * np.sqrt(0.16 / 1000))
    low, high = 2 * ((edge + ends) / 0.5) ** 2
    assert low <= plan.n <= high + 1
    assert plan.table.set_index("n").power[plan.n - 1] < 0.8


@pytest.mark.parametrize(
    "route", [(TWO, {}), ({"H1": two_groups}, {"build": ANOVA})], ids=["means", "rows"]
)
@pytest.mark.slow
def test_an_unknown_sd_makes_it_a_t_test(route):
    prior = bih.priors.Encompassing(sd=np.inf, sigma2_df=1e-9)
    sizes = {"smallest": 8, "largest": 8, "sd": 1, "replications": 300}
    plan = bih.plan_sample_size(route[0], "a > b", prior=prior, random_seed=1, **sizes, **route[1])
    assert_column(plan.table, "power", stats.nct.sf(stats.t.ppf(10 / 11, 14), 14, 1), 300)
    assert "Raise largest=" in plan.summary


def test_the_size_serves_every_population():
    populations = {"order": {"a": 1.0, "b": 0.0}, "same": {"a": 0.0, "b": 0.0}}
    plan = bih.plan_sample_size(
        populations,
        {"order": "a > b", "same": "a = b"},
        sd=1,
        threshold=2,
        replications=60,
        random_seed=1,
    )
    assert (plan.table.query("n == @plan.n").power >= 0.8).tolist() == [True, True]
    assert "its best rival" in plan.plot().viz["plot"][0].item().get_ylabel().replace("\n", " ")


@pytest.mark.parametrize(
    ("text", "against", "ceiling"),
    [("a > b > c", "Hu", "6.00"), ("a > b > c; a > c", "rival", "3.00")],
)
def test_a_ceiling_makes_the_threshold_unreachable(text, against, ceiling):
    plan = bih.plan_sample_size(
        {"H1": {"a": 2, "b": 1, "c": 0}}, text, against=against, **SMALL_PLAN
    )
    assert plan.n is None
    assert f"ceiling of {ceiling}" in repr(plan)
    assert plan.table.n.tolist() == [10]


def test_a_failed_replication_is_reported_and_does_not_pass():
    def sometimes(n, rng):
        if rng.random() < 0.25:
            raise RuntimeError("no power")
        return two_groups(n, rng).eval("y = y + 9 * (g == 'a')")

    plan = bih.plan_sample_size(
        {"H1": sometimes}, "a > b", build=ANOVA, **SMALL_PLAN | {"largest": 10}
    )
    assert plan.table.failed[0] == len(plan.failures) > 0
    assert plan.table.power[0] == 1 - len(plan.failures) / 40
    assert "RuntimeError: no power" in repr(plan).replace("\n    ", " ")


def planned(executor):
    populations, text = {"H1": {"a": 1.0, "b": 0.3, "c": 0.0}}, "a - b > b - c > 0"
    return bih.plan_sample_size(populations, text, executor=executor, **SMALL_PLAN).table


def test_one_seed_gives_one_answer_on_threads():
    with ThreadPoolExecutor(2) as pool:
        pd.testing.assert_frame_equal(planned(pool), planned(None))


@pytest.mark.slow
def test_one_seed_gives_one_answer_on_a_process_pool():
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        pd.testing.assert_frame_equal(planned(pool), planned(None))


@pytest.mark.slow
def test_one_seed_gives_one_answer_on_a_dask_cluster():
    from distributed import Client, LocalCluster

    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        pd.testing.assert_frame_equal(planned(client.get_executor()), planned(None))


@pytest.mark.parametrize(
    ("populations", "options", "message"),
    [
        ({"H1": {"a": 0, "b": 1}}, {}, "does not hold"),
        ({"H2": TWO["H1"]}, {}, "not a hypothesis"),
        (TWO["H1"], {}, "dict from groups to means"),
        ({"H1": two_groups}, {}, "pass build="),
        (TWO, {"sd": None}, "pass sd="),
        (TWO, {"power": 80}, "between 0 and 1"),
        (TWO, {"prior": bih.priors.Dirichlet()}, "This model takes"),
    ],
)
def test_bad_input_is_refused(populations, options, message):
    with pytest.raises((bih.DataError, bih.HypothesisError, bih.ModelError), match=message):
        bih.plan_sample_size(populations, "a > b", **{"sd": 1} | options)


def test_a_ceiling_that_rises_with_the_size_does_not_end_the_search():
    texts, options = {"large": "a > b + 2", "any": "a > b"}, {"replications": 30, "random_seed": 1}
    plan = bih.plan_sample_size({"large": {"a": 2.5, "b": 0}}, texts, sd=1, threshold=3, **options)
    assert 100 < plan.n < 1000


def test_an_equality_that_both_rivals_share_leaves_a_ceiling():
    plan = bih.plan_sample_size({"H1": {"a": 1, "b": 0, "c": 0}}, "a > b = c; b = c", **SMALL_PLAN)
    assert "No sample size will do for H1: its Bayes factor has a ceiling of 2.00" in plan.summary
