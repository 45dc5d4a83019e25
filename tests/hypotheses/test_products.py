"""The sign of a product by its factors, against the arithmetic itself."""

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bih_pymc.hypotheses.expressions import apply, combine, parameter
from bih_pymc.hypotheses.products import factors_of

VALUES = dict(enumerate(np.random.default_rng(1).normal(size=(5, 200))))
A, B, C, D, E = map(parameter, range(5))


def times(*factors, weight=1.0):
    return combine([(apply("product", factors), weight)])


def plus(*terms):
    return combine((term, 1.0) for term in terms)


def grown(parts):
    weights = st.sampled_from([1.0, -1.0, 2.0, -0.3])
    return st.one_of(
        st.builds(times, parts, parts, weight=weights),
        st.builds(lambda x, y, z: plus(times(x, y), times(z, x)), parts, parts, parts),
    )


@given(st.recursive(st.sampled_from([A, B, C, D, E, A - B]), grown, max_leaves=10))
@example(times(E, plus(times(times(A, B, weight=2), C), times(A, B, D))))
@settings(max_examples=300, derandomize=True, deadline=None)
def test_the_factors_have_the_sign_of_the_expression(row):
    found = np.prod([factor.evaluate(VALUES) for factor in factors_of(row)], axis=0)
    value = row.evaluate(VALUES)
    assert ((np.sign(found) == np.sign(value)) | (np.abs(value) < 1e-12)).all()


def test_a_weighted_product_within_a_sum_is_factored():
    row = plus(times(times(A, B, weight=2), C), times(A, B, D))
    assert factors_of(row) == [A, B, combine([(C, 2.0), (D, 1.0)])]
