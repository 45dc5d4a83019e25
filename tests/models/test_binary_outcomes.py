"""A normal model says in its verdict and its report that an outcome has only two values."""

import numpy as np
import pandas as pd
import pytest

import bih_pymc as bih
from bih_pymc.models.base import stamp_of

RNG = np.random.default_rng(1)
DATA = pd.DataFrame(
    {
        **{name: RNG.normal(size=60) for name in "xy"},
        "arm": np.tile([0, 1], 30),
        "site": np.arange(60) % 5,
        "item": np.arange(60) % 6,
        "cured": RNG.integers(0, 2, 60),
    }
)
BUILDERS = {
    "anova": lambda d: bih.anova("cured ~ C(arm)", d),
    "regression": lambda d: bih.regression("cured ~ arm", d, standardize=True),
    "multilevel": lambda d: bih.multilevel("cured ~ x + (1 | site)", d),
    "crossed": lambda d: bih.multilevel("cured ~ x + (1 | site) + (1 | item)", d),
    "outcomes": lambda d: bih.regression("c(y, cured) ~ arm", d),
    "measures": lambda d: bih.repeated_measures(d, ["y", "cured"]),
    "correlations": lambda d: bih.correlations(d, ["y", "cured"]),
    "path outcome": lambda d: bih.path_model(["y ~ arm", "cured ~ y + arm"], d),
    "mediator": lambda d: bih.path_model(["cured ~ arm", "y ~ cured + arm"], d, standardize=True),
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=list(BUILDERS))
def test_only_an_outcome_with_two_values_is_pointed_out(build):
    ones_and_twos = (DATA.cured + 1).mask(DATA.index == 3)
    (caveat,) = stamp_of(build(DATA.assign(cured=ones_and_twos))).family.describe(()).caveats
    assert "cured has only two values" in caveat
    assert (
        not stamp_of(build(DATA.assign(cured=DATA.cured + DATA.index % 3)))
        .family.describe(())
        .caveats
    )


def test_the_verdict_and_the_report_of_a_path_model_say_so():
    result = bih.evaluate(BUILDERS["mediator"](DATA), "beta[arm, cured] > 0", random_seed=1)
    for text in (result.verdict, result.report()):
        assert "cured has only two values, and this model takes it as continuous" in text
