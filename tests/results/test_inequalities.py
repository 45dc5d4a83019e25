"""A hypothesis is not supported on the strength of its other parts. All data are synthetic."""

import numpy as np
import pytest

import bih_pymc as bih
from tests.examples import groups


def evaluate(means, n, text, **options):
    return bih.evaluate(groups(np.array(means, float), n=n), text, random_seed=1, **options)


def test_a_long_order_with_a_reversed_step_is_not_supported(tmp_path):
    order = " < ".join(f"g{k}" for k in range(10))
    result = evaluate([0, 1, 2, 3, 4, 5.7, 5, 7, 8, 9], 40, order)  # g5 > g6 at p = .002
    assert result.table.bf_c["H1"] > 1000
    assert result.supported is None
    assert "the estimates contradict its part g5 < g6" in result.verdict
    result.save(tmp_path / "order.json")
    assert bih.load_result(tmp_path / "order.json").verdict == result.verdict


def test_a_long_order_with_small_steps_is():
    result = evaluate(np.arange(12) / 12, 20, " < ".join(f"g{k}" for k in range(12)))
    assert result.table.fit["H1"] < 0.025
    assert result.supported == "H1"


@pytest.mark.parametrize("relation", ["=", "~"])
@pytest.mark.parametrize(("last", "supported"), [(-0.05, None), (0, None), (0.2, "H1")])
def test_an_order_beside_a_tie_must_gain_too(relation, last, supported):
    result = evaluate([0, 0, last], 300, f"g0 {relation} g1 < g2", delta=0.02)
    assert result.table.bf_u["H1"] > 3
    assert result.supported == supported
    assert ("bear out only its equalities" in result.verdict) == (supported is None)


def test_a_tie_does_not_carry_a_reversed_inequality():
    result = evaluate([0, 0, 0, 0, -0.2], 200, "g0 = g1 = g2 = g3 < g4")
    assert result.table.bf_u["H1"] > 3
    assert result.supported is None


@pytest.mark.parametrize(("last", "supported"), [(1, "H2"), (0.02, "H1")])
def test_an_order_that_is_added_to_the_same_tie_is_supported_where_it_holds(last, supported):
    assert evaluate([0, 0, last], 300, "g0 = g1; g0 = g1 < g2").supported == supported


@pytest.mark.parametrize(("count", "supported"), [(7, None), (5, "inert")])
def test_studies_that_all_lean_one_way_count_against_an_equality(count, supported):
    """Each study has z = 1, so five give p = .025 and seven p = .008."""
    theories = {"helps": "g0 > g1", "inert": "g0 = g1", "harms": "g0 < g1"}
    result = bih.synthesize([evaluate([k + 0.205, k], 50, theories) for k in range(count)])
    assert result.supported == supported
    assert "estimates together" in result.verdict
