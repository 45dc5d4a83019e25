"""Families from outside the package: one with closed forms, and that of the page on the architecture."""

import re
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bih_pymc as bih
from bih_pymc.hypotheses import Axis, Parameters, Role, Variable
from bih_pymc.models.base import Family, Solver
from bih_pymc.priors.prior import Prior, Update
from bih_pymc.probability.draws import effective_size
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.mixture import NormalMixture
from docs.refresh import ROOT
from tests.checks import assert_agree, assert_factor, assert_share, first

READINGS, ERROR = np.array([2.0, 0.5]), 0.5
VARIANCE = 1 / (2.0**-2 + ERROR**-2)
GAP = stats.norm(1.5 * VARIANCE / ERROR**2, (2 * VARIANCE) ** 0.5)
ORDER, TIE = 2 * GAP.sf(0), GAP.pdf(0) / stats.norm.pdf(0, 0, 8**0.5)
QUIET = {"random_seed": 1, "progressbar": False}


@dataclass(frozen=True)
class Spread(Prior):
    sd: float = 2.0

    def widened(self, factor):
        return Spread(self.sd * factor)


class KnownErrors(Family):
    """Two readings with a known standard error, each of its own mean."""

    parameters = Parameters([Variable("mu", (Axis(("a", "b")),), role=Role.MEAN)])

    def build(self, prior):
        with pm.Model(coords={"source": ["a", "b"]}, model=None) as model:
            pm.Normal("y", pm.Normal("mu", 0, prior.sd, dims="source"), ERROR, observed=READINGS)
        return model


class OrdersOnly(Solver):
    name = "orders only"

    def objection(self, prior, hypothesis):
        return f"{hypothesis.name} has an equality" if hypothesis.has_equality else None

    def condition(self, prior):
        variance = 1 / (prior.sd**-2 + ERROR**-2)
        before = NormalMixture.normal(np.zeros(2), prior.sd * np.eye(2))
        after = NormalMixture.normal(variance * READINGS / ERROR**2, variance**0.5 * np.eye(2))
        return Update(Gaussian(before), Gaussian(after))


class Conjugate(OrdersOnly):
    name = "conjugate"

    def objection(self, prior, hypothesis):
        return None


class Solved(KnownErrors):
    solvers = (OrdersOnly(), Conjugate())


def test_a_graph_alone_gives_the_closed_forms_without_chains():
    result = bih.evaluate(KnownErrors(Spread()).model(), "a > b; a = b", **QUIET)
    assert_factor(result.table.loc["H1"], ORDER)
    assert_factor(result.table.loc["H2"], TIE)
    assert result.idata is None
    assert result.diagnose("solvers").used.to_dict() == {"graph without chains": True}
    assert "2 observed values of y" in result.report()


def test_solvers_are_tried_in_order_and_say_why_they_decline():
    model = Solved(Spread()).model()
    assert bih.evaluate(model, "a > b").diagnose("solvers").used.to_dict() == {"orders only": True}
    result = bih.evaluate(model, "a > b; a = b")
    assert result.table.bf_u[:2].tolist() == pytest.approx([ORDER, TIE])
    reasons = {"orders only": "H2 has an equality", "conjugate": ""}
    assert result.diagnose("solvers").reason.to_dict() == reasons
    with pytest.raises(bih.ModelError, match="'constraints' or 'solvers'"):
        result.diagnose("chains")


@pytest.mark.slow
def test_no_solver_takes_a_model_that_was_extended():
    with Solved(Spread()).model() as model:
        pm.Normal("again", model["mu"], ERROR, observed=READINGS)
    result = bih.evaluate(model, "a = b", **QUIET)
    solvers, variance = result.diagnose("solvers"), 1 / (2.0**-2 + 2 * ERROR**-2)
    assert solvers.index[solvers.used].tolist() == ["chains"]
    assert solvers.reason["conjugate"] == "the model was extended after it was built"
    after = stats.norm.pdf(0, 3 * variance / ERROR**2, (2 * variance) ** 0.5)
    assert_factor(result.table.loc["H1"], after / stats.norm.pdf(0, 0, 8**0.5))


@pytest.mark.slow
def test_sample_keeps_to_the_hypothesis_and_its_chains_give_the_closed_form():
    model = KnownErrors(Spread()).model()
    mu = bih.sample(model, "a < b", **QUIET).posterior.mu
    gaps = (mu.sel(source="a") - mu.sel(source="b")).to_numpy()
    assert (gaps < 0).all()
    assert_share(gaps < -0.2, GAP.cdf(-0.2) / GAP.cdf(0), effective_size(gaps < -0.2))
    assert_factor(first(model, "a = b", idata=bih.sample(model, **QUIET), **QUIET), TIE)


@pytest.mark.parametrize("kind", [Solved, pytest.param(KnownErrors, marks=pytest.mark.slow)])
def test_sensitivity_varies_its_prior(kind):
    table = bih.sensitivity(kind(Spread()).model(), "a = 0", widths=[1, 3], **QUIET).table
    expected = stats.norm.pdf(2, 0, ERROR) / stats.norm.pdf(2, 0, np.hypot(ERROR, [2, 6]))
    rows = table.query("hypothesis == 'H1'").iterrows()
    for (_, row), value in zip(rows, expected, strict=True):
        assert_factor(row, value)


def test_each_family_refuses_the_other_s_prior(amnesia):
    with pytest.raises(bih.ModelError, match="This model takes Spread"):
        bih.evaluate(Solved(Spread()).model(), "a > b", prior=bih.priors.Encompassing())
    with pytest.raises(bih.ModelError, match="Spread is for other models"):
        bih.evaluate(amnesia, "con > amn", prior=Spread())


@pytest.mark.slow
def test_the_one_factor_model_of_the_architecture_agrees_with_nuts():
    page, names = (ROOT / "docs/architecture.md").read_text("utf-8"), {"__name__": "__main__"}
    exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), names)
    text = "loading[a] > loading[b] > loading[c] > loading[d]; loading[b] = loading[c]"
    quick = bih.evaluate(names["model"], text, **QUIET)
    assert quick.idata is None
    assert_agree(quick, bih.evaluate(names["model"], text, sample_kwargs={"draws": 1000}, **QUIET))
