import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import bih_pymc as bih
from tests.checks import assert_agree, assert_factor, first
from tests.examples import reference, standard

CASES = [case for case in reference("approximate_fractional") if "estimates" in case]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference_values(case):
    estimates = bih.from_estimates(case["estimates"], case["cov"], case["n"])
    table = bih.evaluate(estimates, case["hypotheses"], random_seed=1).table
    for k, factor in enumerate(case["bf_u"]):
        assert_factor(table.iloc[k], factor, 0.01, errors=3)
    expected = np.array(case["pmp_c"], dtype=float)
    assert table.pmp_c[: len(expected)].to_numpy() == pytest.approx(expected, rel=0.01, nan_ok=True)


def test_statsmodels_results_are_matched_by_name(scores):
    fitted = smf.ols("y ~ g + x", scores).fit()
    whole = bih.from_estimates(fitted.params, fitted.cov_params(), fitted.nobs)
    part = bih.from_estimates(fitted.params[["x", "g[T.c]"]], fitted.cov_params(), fitted.nobs)
    assert_agree(*(bih.evaluate(each, "g[T.c] > 0 & x = 0") for each in (whole, part)))
    assert first(part, "x > 0").fit == pytest.approx(stats.norm.cdf(fitted.tvalues["x"]))


def test_rival_constants_share_one_prior_and_say_so():
    result = bih.evaluate(standard(b=0.2), "b = 0; b = 1")
    assert result.prior.mean["b"] == pytest.approx(0.5)
    assert "least-squares point" in result.notes[0]


@pytest.mark.parametrize(
    ("estimates", "cov", "n", "message"),
    [
        ({"a": 1, "b": 2}, [[1, 2], [2, 1]], 9, "not positive definite.*'a', 'b'"),
        ({"a": 1, "b": 2}, [[1, 0], [0, 0]], 9, "'b' has variance 0"),
        ({"a": 1, "b": 2}, [[1, 0], [0.5, 1]], 9, "not symmetric"),
        ({"a": 1, "b": 2}, [1, 1], 9, "np.diag"),
        ({"a": 1, "b": 2}, [[1, 0.5], [0.5, 1]], [9, 9], "not diagonal"),
        ({"a": 1, "b": 2}, pd.DataFrame(np.eye(2), ["a", "c"], ["a", "c"]), 9, "entry for 'b'"),
        ({"a": np.nan}, [[1]], 9, "'a' is missing"),
        ({"a": "1,5"}, [[1]], 9, "'1,5'"),
        ([1.0], [[1]], 9, "dict or a Series"),
    ],
)
def test_bad_input_is_refused(estimates, cov, n, message):
    with pytest.raises(bih.DataError, match=message):
        bih.from_estimates(estimates, cov, n)
