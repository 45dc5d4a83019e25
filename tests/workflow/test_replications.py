"""Studies that are weighed together in arrays, against the same studies one by one."""

import numpy as np
import pytest

import bih_pymc as bih
from bih_pymc.evaluation.weighing import weigh
from bih_pymc.sources.populations import Groups, Setup, StudyProtocol, population_of

Encompassing = bih.priors.Encompassing
MEANS = {"a": 10.0, "b": 10.8, "c": 11.6, "d": 11.6}
TEXTS = [
    "a < b < c; a = b = c = d",
    "a = b & c = d; a < b",
    "a < b < c = d; a + 1 < b",
    "a + 1 < b & c > 11; d = 12",
    "a ~ b; c < d or a > d",
    "b - a > c - b > 0",
    "b - a = d - c; 9 < a < 11",
]
PRIORS = [
    Encompassing(),
    Encompassing(mean=9),
    Encompassing(sd=0.3, sigma2_df=4),
    Encompassing(mean=12, sd=2, sigma2_scale=9),
    Encompassing(sigma2=3),
]


@pytest.mark.slow
@pytest.mark.parametrize("n", [3, 40])
@pytest.mark.parametrize("prior", PRIORS, ids=range(len(PRIORS)))
@pytest.mark.parametrize("text", TEXTS)
def test_the_bounds_hold_what_evaluate_finds(text, prior, n):
    assert_bounds_hold(MEANS, text, prior, n)


@pytest.mark.parametrize("n", [5, 40])
@pytest.mark.parametrize("count", [6, 12])
def test_they_do_for_a_tie_of_many_groups(count, n):
    means = {f"g{k}": k / count for k in range(count)}
    studies = assert_bounds_hold(means, f"{' = '.join(means)}; g0 < g1 < g2", Encompassing(), n)
    assert (studies.shares < 0.9).any()
    assert not studies.is_left_out.any()


def test_studies_with_a_tie_beside_a_far_group_are_left_to_evaluate():
    studies = assert_bounds_hold({"a": 0, "b": 0, "c": 50}, "a = b < c", Encompassing(), 20)
    assert studies.is_left_out.all()


def assert_bounds_hold(means, text, prior, n):
    protocol = StudyProtocol(text, prior, 0.5, None, None, None, {})
    population = population_of("H1", means, Setup(2.0, None, "gaussian", None), protocol)
    hypotheses, studies = population.together(n, tuple((k,) for k in range(6)))
    rng, study = np.random.default_rng(1), population.study(n)
    updates = [study(np.random.default_rng(k)).update for k in range(6)]
    for hypothesis in hypotheses:
        exact = [weigh(hypothesis, update, rng) for update in updates]
        found = [("fit", studies.fits(hypothesis, nodes, rng)) for nodes in (2, 3, 6)]
        for side, (low, high) in [*found, ("complexity", studies.complexities(hypothesis, rng))]:
            masses = [getattr(each, side).inside for each in exact]
            logs, errors = np.transpose([(each.log_value, each.mcse) for each in masses])
            margins = 4 * errors + 1e-6
            assert ((low - margins < logs) & (logs < high + margins)).all()
    return studies


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a < b < c; a = b = c", {}),
        ("a < b < c", {"prior": Encompassing(sd=np.inf)}),
        ("a < b < c = d", {"threshold": 3}),
        ("a < b < c", {"threshold": 3, "against": "Hu"}),
    ],
)
def test_a_plan_counts_the_same_studies_either_way(text, options, monkeypatch):
    def counts():
        sizes = {"smallest": 6, "largest": 12, "replications": 80, "random_seed": 1}
        return bih.plan_sample_size({"H1": MEANS}, text, sd=2, **sizes, **options).table

    together = counts()
    monkeypatch.setattr(Groups, "together", lambda *_: None)
    assert together.equals(counts())
