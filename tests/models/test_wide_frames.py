"""Too many columns are refused before any is read, and columns may be named by numbers."""

import numpy as np
import pandas as pd
import pytest

import bih_pymc as bih
from tests.checks import first

NAMES = [f"v{k}" for k in range(2000)]
SUM = " + ".join(NAMES)
TOO_WIDE = {
    "outcomes": lambda d: bih.regression(f"c({', '.join(NAMES)}) ~ x", d),
    "their predictors": lambda d: bih.regression(f"c(x, y) ~ {SUM}", d),
    "counts": lambda d: bih.regression(f"x ~ {SUM}", d, family="poisson"),
    "equations": lambda d: bih.path_model([f"{name} ~ x" for name in NAMES], d),
    "paths": lambda d: bih.path_model(f"x ~ {SUM}", d),
    "correlations": lambda d: bih.correlations(d, NAMES),
    "matrix": lambda d: bih.correlations(d, NAMES, n=5000),
    "measures": lambda d: bih.repeated_measures(d, NAMES),
    "covariates": lambda d: bih.repeated_measures(d, ["x", "y"], covariates=NAMES),
}


@pytest.mark.parametrize("build", TOO_WIDE.values(), ids=list(TOO_WIDE))
def test_the_limit_comes_before_the_columns(build):
    # The frame lacks those columns, so reading one would raise another error.
    with pytest.raises(bih.DataError, match="past the limit"):
        build(pd.DataFrame({"x": [1.0, 2.0], "y": [2.0, 1.0]}))


CALLS = {
    "formula": (lambda d, a, b, c: bih.regression(f"`{a}` ~ `{b}`", d), "beta[1] > 0"),
    "measures": (
        lambda d, a, b, c: bih.repeated_measures(d, [a, b], covariates=c),
        "mu[0] > mu[1]",
    ),
    "correlations": (lambda d, a, b, c: bih.correlations(d, [a, b], given=c), "r[0, 1] > 0"),
}


@pytest.mark.parametrize(("build", "text"), CALLS.values(), ids=list(CALLS))
def test_a_column_named_by_an_integer_is_as_one_named_by_text(build, text):
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(30, 3)))
    found, wanted = build(data, 0, 1, 2), build(data.rename(columns=str), "0", "1", "2")
    assert first(found, text).fit == first(wanted, text).fit
