"""Plans from rates, a correlation and repeated measures, against classical power and exact counts."""

import numpy as np
import pytest
from scipy import stats

import bih_pymc as bih
from bih_pymc.workflow.replications import Replications
from bih_pymc.workflow.screening import count_above

DESIGNS = {
    "chances": (
        {"a": 0.4, "b": 0.25},
        "a > b",
        {"family": "bernoulli"},
        0.15 / (0.24 + 0.1875) ** 0.5,
    ),
    "counts": ({"a": 1.3, "b": 1.0}, "a > b", {"family": "poisson"}, 0.3 / 2.3**0.5),
    "correlation": (0.25, "r > 0", {}, np.arctanh(0.25)),
    "measures": (
        {"before": 0, "after": 0.4},
        "after > before",
        {"sd": 2, "correlation": 0.7},
        0.2 / 0.6**0.5,
    ),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_the_power_is_that_of_a_one_sided_test_at_odds_of_ten(name):
    population, text, options, effect = DESIGNS[name]
    plan = bih.plan_sample_size(
        {"H1": population}, text, smallest=80, largest=80, random_seed=1, **options
    )
    row = plan.table.iloc[0]
    expected = stats.norm.cdf(effect * 80**0.5 - stats.norm.ppf(10 / 11))
    assert row.power == pytest.approx(expected, abs=0.02 + 3 * row.mcse_power)


@pytest.mark.slow
@pytest.mark.parametrize("name", DESIGNS)
def test_a_few_exact_studies_count_as_all_would(name, monkeypatch):
    population, text, options, _ = DESIGNS[name]
    options |= {
        "smallest": 25,
        "largest": 25,
        "replications": 120,
        "threshold": 2,
        "random_seed": 1,
    }
    arguments = {"H1": population}, [text, text.replace(">", "=")]
    few = bih.plan_sample_size(*arguments, **options).table.iloc[0]
    monkeypatch.setattr(Replications, "_from_few", lambda *_: None)
    every = bih.plan_sample_size(*arguments, **options).table.iloc[0]
    assert [few.power, few.misleading] == pytest.approx(
        [every.power, every.misleading], abs=every.mcse_power
    )


def test_a_poor_approximation_costs_studies_and_not_the_count():
    rng, weighed = np.random.default_rng(1), []
    exact = rng.normal(2, 2, 1000)
    found = count_above(
        exact / 2 + rng.normal(0, 0.4, 1000), 2.3, lambda k: weighed.append(k) or exact[k]
    )
    assert found == pytest.approx((exact > 2.3).sum(), abs=25)
    assert 6 < len(weighed) < 500


@pytest.mark.parametrize(
    ("population", "options", "message"),
    [
        ({"a": 40, "b": 25}, {"family": "bernoulli"}, "below 1"),
        ({"a": 0.4, "b": 0.25}, {}, "family='bernoulli'"),
        ({"a": 0.4, "b": 0.25}, {"family": "poisson", "sd": 1}, "are for means"),
        ({"a": 0.4, "b": 0.25}, {"sd": 1, "correlation": 1}, "between -1 and 1"),
        ({"a": 0.2, "b": 0.25}, {"family": "bernoulli"}, "does not hold"),
    ],
)
def test_numbers_that_cannot_be_meant(population, options, message):
    with pytest.raises((bih.DataError, bih.HypothesisError, bih.ModelError), match=message):
        bih.plan_sample_size({"H1": population}, "a > b", **options)


def test_a_difference_of_rates_must_name_its_scale():
    with pytest.raises(bih.HypothesisError, match="which scale"):
        bih.plan_sample_size({"H1": {"a": 0.4, "b": 0.25}}, "a - b > 0.1", family="bernoulli")
