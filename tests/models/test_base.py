"""A family from outside the package, as the page on the architecture writes it."""

import re

import numpy as np
import pytest
from scipy import stats

import bih_pymc as bih
from bih_pymc.probability.draws import effective_size
from docs.refresh import ROOT
from tests.checks import assert_agree, assert_share

VARIANCE = 1 / (2.0**-2 + 0.5**-2)
GAP = stats.norm(1.5 * VARIANCE / 0.5**2, (2 * VARIANCE) ** 0.5)


@pytest.fixture(scope="module")
def toy():
    page, names = (ROOT / "docs/architecture.md").read_text("utf-8"), {"__name__": "__main__"}
    exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), names)
    return names


def test_evaluate_and_the_report_give_the_closed_forms(toy):
    result = bih.evaluate(toy["model"], "a > b; a = b")
    expected = [2 * GAP.sf(0), GAP.pdf(0) / stats.norm.pdf(0, 0, 8**0.5)]
    assert result.table.bf_u[:2].tolist() == pytest.approx(expected)
    assert result.prior == toy["Spread"](2.0)
    for words in ("2 readings", "the means of some readings", f"{expected[0]:.3f}"):
        assert words in result.report()


def test_sample_keeps_to_the_hypothesis_and_its_chains_agree_with_the_shortcut(toy):
    model, options = toy["model"], {"random_seed": 1, "progressbar": False}
    mu = bih.sample(model, "a < b", **options).posterior.mu
    gaps = (mu.sel(source="a") - mu.sel(source="b")).to_numpy()
    assert (gaps < 0).all()
    assert_share(gaps < -0.2, GAP.cdf(-0.2) / GAP.cdf(0), effective_size(gaps < -0.2))
    chains = bih.evaluate(model, "a = b", idata=bih.sample(model, **options), **options)
    assert_agree(chains, bih.evaluate(model, "a = b"))


def test_sensitivity_varies_its_prior(toy):
    table = bih.sensitivity(toy["model"], "a = 0", widths=[1, 3]).table
    expected = stats.norm.pdf(2, 0, 0.5) / stats.norm.pdf(2, 0, np.hypot(0.5, [2, 6]))
    assert table.query("hypothesis == 'H1'").bf_u.tolist() == pytest.approx(expected)


def test_each_family_refuses_the_other_s_prior(toy, amnesia):
    with pytest.raises(bih.ModelError, match="This model takes Spread"):
        bih.evaluate(toy["model"], "a > b", prior=bih.priors.Encompassing())
    with pytest.raises(bih.ModelError, match="Spread is for other models"):
        bih.evaluate(amnesia, "con > amn", prior=toy["Spread"]())
