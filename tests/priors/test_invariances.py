"""What the default prior promises, on random data."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bih_pymc as bih
from tests.checks import assert_agree, first
from tests.examples import groups, scores

DATA = st.builds(scores, st.integers(0, 10**6), st.tuples(*[st.integers(4, 30)] * 3))
UNITS = st.floats(-6, 6).map(lambda power: 10**power)
ORIGINS = st.floats(-1e4, 1e4)


def evaluate(builder, formula, data, text, **options):
    return bih.evaluate(builder(formula, data), text, random_seed=1, **options)


@given(DATA, st.floats(-1e3, 1e3), st.sampled_from(["a > {}", "a > b + {}", "x < {}"]))
def test_a_lone_constraint_has_complexity_one_half(data, constant, text):
    row = first(bih.anova("y ~ g + x", data), text.format(constant))
    assert row.complexity == pytest.approx(0.5, abs=1e-8)


@given(st.lists(st.integers(2, 40), min_size=2, max_size=8), st.randoms(use_true_random=False))
def test_any_full_order_has_complexity_one_over_k_factorial(sizes, random):
    names = random.sample("abcdefgh"[: len(sizes)], len(sizes))
    row = first(bih.anova("y ~ g + x", scores(1, sizes)), " > ".join(names))
    assert row.complexity == pytest.approx(1 / math.factorial(len(sizes)))


@pytest.mark.slow
@given(DATA, UNITS, ORIGINS)
def test_the_unit_and_origin_of_the_outcome_do_not_matter(data, unit, origin):
    def result(unit, origin):
        text = f"a < b < c; a = b < c; b ~ c; a > {unit * (11 + origin)}; x = 0"
        rescaled = data.assign(y=unit * (data.y + origin))
        return evaluate(bih.anova, "y ~ g + x", rescaled, text, delta=0.4 * unit)

    assert_agree(result(1, 0), result(unit, origin))


@pytest.mark.slow
@given(DATA, UNITS, ORIGINS)
def test_nor_do_they_in_a_regression(data, unit, origin):
    text = "0 < g[b] < g[c]; x = 0 & z > 0; g[b]:x = 0"
    rescaled = data.assign(y=unit * (data.y + origin))
    assert_agree(*(evaluate(bih.regression, "y ~ g * x + z", d, text) for d in (data, rescaled)))


@pytest.mark.slow
@given(DATA, st.sampled_from(["y ~ g + h + x", "y ~ g * x", "y ~ g * h"]))
def test_the_reference_level_does_not_matter(data, formula):
    releveled = data.assign(g=pd.Categorical(data.g, ["c", "a", "b"]))
    assert_agree(
        evaluate(bih.regression, formula, data, "0 < g[b] < g[c]; g[b] = 0"),
        evaluate(bih.regression, formula, releveled, "g[a] < g[b] < 0; g[b] = g[a]"),
    )


@pytest.mark.slow
@given(DATA, st.integers(0, 1000), st.sampled_from([bih.anova, bih.regression]))
def test_the_order_of_rows_does_not_matter(data, seed, builder):
    shuffled = data.sample(frac=1, random_state=seed)
    assert_agree(*(evaluate(builder, "y ~ g + x", d, "x > 0; x = 0") for d in (data, shuffled)))


@pytest.mark.slow
@given(DATA, UNITS, ORIGINS, st.booleans())
def test_signs_and_zeros_do_not_depend_on_a_covariate_s_unit(data, unit, origin, standardize):
    text = "x > 0 & z > 0; x = 0; z = 0" + "; x > z; x = z" * standardize
    results = [
        bih.evaluate(bih.regression("y ~ g + x + z", d, standardize), text, random_seed=1)
        for d in (data, data.assign(x=unit * (data.x + origin)))
    ]
    assert_agree(*results)


@pytest.mark.slow
@given(st.integers(10, 10**6), st.integers(2, 5))
def test_evidence_for_a_true_equality_grows_with_the_sample(n, count):
    text = " = ".join(f"g{k}" for k in range(count))
    small, large = (
        first(groups(np.zeros(count), n=size), text).log_bf_u for size in (100 * n, 400 * n)
    )
    assert large - small == pytest.approx(min(count - 1, 3) * math.log(2), abs=0.01)
