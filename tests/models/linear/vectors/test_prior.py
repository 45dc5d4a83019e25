"""A resolved prior with a covariance matrix serves its own model again, and no other."""

import numpy as np
import pytest

import bih_pymc as bih
from bih_pymc.models.base import stamp_of
from tests import examples
from tests.checks import first

DATA = examples.scores()
BUILDERS = {
    "measures": lambda: bih.repeated_measures(DATA, ["x", "z"]),
    # Its means have the names of those measures.
    "groups": lambda: bih.anova("value ~ variable", DATA[["x", "z"]].melt()),
    "outcomes": lambda: bih.regression("c(y) ~ x", DATA),
    # Its coefficients have the names of that outcome's.
    "paths": lambda: bih.path_model(["y ~ x"], DATA),
}
TEXTS = {
    "measures": "x > z",
    "groups": "x > z",
    "outcomes": "beta[x, y] > 0",
    "paths": "beta[x, y] > 0",
}


@pytest.mark.parametrize("name", BUILDERS)
def test_a_prior_is_refused_by_another_model_with_the_same_coefficients(name):
    model = BUILDERS[name]()
    assert first(model, TEXTS[name], prior=stamp_of(model).prior).complexity == pytest.approx(0.5)
    for other in BUILDERS.keys() - {name}:
        with pytest.raises(bih.ModelError, match="belongs to another model"):
            first(model, TEXTS[name], prior=stamp_of(BUILDERS[other]()).prior)


def test_imputed_data_sets_share_the_average_scale():
    frames = DATA, DATA.assign(x=2 * DATA.x)
    one, other = (stamp_of(bih.repeated_measures(each, ["x", "z"])).prior for each in frames)
    expected = np.mean([each[["x", "z"]].cov() for each in frames], axis=0)
    assert one.pooled([other]).others[0].scales[0] == pytest.approx(expected)
