"""Models written with pymc.dims."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from pymc.dims.distributions import transforms as named
from scipy import special, stats

import bih_pymc as bih
from bih_pymc.graphs.lowering import in_plain_tensors
from tests.checks import assert_factor, first
from tests.user_models import INTERPRETED, tree


def test_the_plain_model_has_the_same_density():
    with pm.Model(coords={"g": list("abc"), "row": range(4)}) as model:
        x = pmd.Data("x", np.arange(12.0).reshape(4, 3) / 10, dims=("row", "g"))
        b = pmd.ZeroSumNormal("b", sigma=pmd.HalfNormal("tau"), core_dims="g")
        mu = pmd.Deterministic("mu", (x * b).sum("g") + pmd.Normal("a"))
        pmd.Potential("pull", -(b**4))
        pmd.Poisson("y", pmd.math.exp(mu), observed=pmd.Data("k", [1, 0, 2, 3], dims="row"))
    point = {"tau_log__": 0.3, "b_zerosum__": np.array([0.2, -0.7]), "a": 0.1}
    plain = in_plain_tensors(model)
    one, other = (form.compile_logp(**INTERPRETED)(point) for form in (model, plain))
    assert other == pytest.approx(one)
    assert list(plain.named_vars) == list(model.named_vars)


def test_it_is_evaluated_like_any_other():
    with pm.Model(coords={"g": list("ab")}) as model:
        u = pmd.Normal("u", dims="g")
        pmd.Normal("y", u, observed=pmd.as_xtensor(np.array([1.0, 0.0]), dims=("g",)))
    draws = np.random.default_rng(1).normal([0.5, 0], 0.5**0.5, (4000, 2))
    idata = tree(model, posterior={"u": draws})
    assert_factor(first(model, "a > b", idata=idata), 2 * special.ndtr(0.5))
    assert_factor(
        first(model, "a = b", idata=idata), stats.norm.pdf(0.5) * 2**0.5 / stats.norm.pdf(0)
    )
    with pytest.raises(bih.ModelError, match=r"not with pymc\.dims"):
        bih.TruncatedSlice([u], "a > b", model=model)


def test_transforms_starts_and_total_sizes_are_kept():
    lower = pmd.as_xtensor(np.array([-1.0, 0.5]), dims=("g",))
    with pm.Model(coords={"g": list("ab"), "k": range(3)}) as model:
        a = pmd.Normal("a", 1.0, dims=("g", "k"), transform=named.IntervalTransform(lower, np.inf))
        b = pmd.HalfNormal("b", default_transform=named.IntervalTransform(0, 2))
        c = pm.Normal("c", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 2])
        pmd.Dirichlet("d", pmd.as_xtensor(np.ones(3), dims=("k",)), core_dims="k")
        pmd.Beta("e", 2, 3, initval=0.9)
        pmd.Uniform("f", 1, 4)
        pm.Normal("y", a.values.sum() + c, b.values, observed=[1.0, 2.0], total_size=10)
    plain = in_plain_tensors(model)
    start = model.initial_point()
    for name, values in plain.initial_point().items():
        assert values == pytest.approx(start[name])
    point = {name: values + 0.3 for name, values in start.items()}
    one, other = (form.compile_logp(**INTERPRETED)(point) for form in (model, plain))
    assert other == pytest.approx(one)


def test_a_transform_that_cuts_the_prior_counts_in_the_complexity():
    with pm.Model() as model:
        u = pmd.Normal("u", transform=named.log_transform)
        pmd.Normal("y", u, 1e6, observed=pmd.as_xtensor(0.0))
    draws = np.abs(np.random.default_rng(1).normal(size=4000))
    row = first(model, "u > 0.3", idata=tree(model, posterior={"u": draws}))
    assert row.complexity == pytest.approx(2 * stats.norm.sf(0.3), rel=0.03)


def test_a_transform_without_a_plain_form_is_refused():
    class Doubled(named.LogTransform):
        def backward(self, value, *inputs):
            return 2 * super().backward(value)

    with pm.Model() as model:
        pmd.Normal("u", transform=Doubled())
    with pytest.raises(bih.ModelError, match="Write 'u' with dims="):
        bih.evaluate(model, "u > 1")
