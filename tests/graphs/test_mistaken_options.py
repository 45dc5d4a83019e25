"""Settings that the sampler does not know, and Deterministics that are cut to integers."""

import pymc as pm
import pytensor.tensor as pt
import pytest

import bih_pymc as bih


@pytest.mark.parametrize(
    "options",
    [
        {"nuts": 3},
        {"target_accept": "high"},
        pytest.param({"nuts": {"no_such_setting": 1}}, marks=pytest.mark.slow),
    ],
)
def test_a_mistaken_sampler_setting_gets_our_error(options):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a"), observed=[0.3, 1.0])
    with pytest.raises(bih.ModelError, match="sample_kwargs"):
        bih.evaluate(model, "a > 0", sample_kwargs=options, progressbar=False)


def test_a_cast_to_integers_is_not_the_identity(scores):
    def evidence(cut):
        with bih.anova("y ~ g", scores) as model:
            pm.Deterministic("k", cut(model["mu"][1] - model["mu"][0]))
        result = bih.evaluate(model, "k > 0.5", random_seed=1, progressbar=False)
        return result.findings.prior, *result.table.iloc[0][["fit", "complexity"]]

    assert evidence(lambda x: x.astype("int64")) == evidence(pt.trunc)
