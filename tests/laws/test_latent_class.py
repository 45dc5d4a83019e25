"""The laws of the default prior for latent classes, on synthetic answers.

Most counts are the expected ones, at a spread that gives a chosen likelihood ratio. That comes
from a general optimiser, and not from the package's EM.
"""

from functools import cache
from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bih_pymc as bih
from tests import examples
from tests.checks import assert_agree, first

ITEMS = [f"i{k}" for k in range(1, 9)]
PATTERNS = np.array(list(product((0, 1), repeat=8)))
SLOPE, OTHER = np.linspace(-1, 1, 8), np.linspace(0.55, 0.95, 8)
TIE = " = ".join(f"p[1, {item}]" for item in ITEMS)
WAYS = {
    # The hypothesis, its contrasts, and the first class's chances under it from some free numbers.
    "tied": (TIE, 7, lambda free: np.full(8, free[0])),
    "fixed": ("p[1, :] = 0.3", 8, lambda free: np.full(8, 0.3)),
    "halves": (TIE.replace("i4] =", "i4] &"), 6, lambda free: np.repeat(free[:2], 4)),
}


def chances(rates, weights):
    return weights @ np.exp(np.log(rates) @ PATTERNS.T + np.log1p(-rates) @ (1 - PATTERNS.T))


def counts_at(spread, people=2000):
    return np.round(people * chances(np.array([0.3 + spread * SLOPE, OTHER]), np.full(2, 0.5)))


def deviance(counts, first_class):
    def cost(logits):
        x = special.expit(logits)
        rates = np.array([first_class(x[:8]), x[8:16]])
        return -2 * counts @ np.log(chances(rates, np.array([x[16], 1 - x[16]])))

    return optimize.minimize(cost, special.logit([*[0.3] * 8, *OTHER, 0.5])).fun


@cache
def study(way, p_value):
    """Return the data whose test of a hypothesis has about some p value, and no more."""
    _, contrasts, first_class = WAYS[way]

    def excess(spread):
        counts = counts_at(spread)
        statistic = deviance(counts, first_class) - deviance(counts, lambda free: free)
        return statistic - stats.chi2.isf(p_value, contrasts)

    spread = optimize.brentq(excess, 0, 0.2, xtol=5e-4) + 5e-4
    return pd.DataFrame(PATTERNS, columns=ITEMS).assign(n=counts_at(spread).astype(int))


def factor(data, text, **options):
    return first(bih.latent_class(data, 2, "n"), text, **options).bf_u


def test_law_1_estimates_on_the_boundary_give_no_evidence():
    data = pd.DataFrame(PATTERNS, columns=ITEMS).assign(n=counts_at(0).astype(int))
    text = "p[1, i1] < p[1, i2] & p[1, i3] < p[1, i4] & p[1, i8] < p[2, i8]"
    assert 1 / 3 < first(bih.latent_class(data, 2, "n"), text).bf_c < 3


@pytest.mark.slow
def test_law_1_no_effect_seldom_gives_strong_evidence():
    text, runs = "p[1, i1] < p[1, i2] < p[1, i3] & p[1, i8] < p[2, i8]", 20
    studies = (examples.answers([[0.3] * 8, OTHER], [1, 1], 300, seed) for seed in range(runs))
    strong = sum(first(bih.latent_class(x, 2), text, precision=0.2).bf_c > 10 for x in studies)
    assert strong <= stats.binom.isf(0.01, runs, 0.15)


@pytest.mark.parametrize("rival", ["", pytest.param(f"; {TIE}", id="tie", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_law_2_mirror_images_are_equally_complex(rival):
    text = "p[1, i1] > p[1, i8] & p[1, i2] < p[2, i2]; p[1, i1] < p[1, i8] & p[1, i2] < p[2, i2]"
    model = bih.latent_class(study("tied", 0.0003), 2, "n")
    complexity = bih.evaluate(model, text + rival, random_seed=1).table.complexity
    assert complexity[["H1", "H2"]].tolist() == pytest.approx([0.5, 0.5], rel=0.02)


@pytest.mark.parametrize(
    "way", ["tied", *(pytest.param(way, marks=pytest.mark.slow) for way in ("fixed", "halves"))]
)
@pytest.mark.slow
def test_law_3_a_tie_agrees_with_its_joint_test(way):
    text, contradicted = WAYS[way][0], study(way, 0.0003)
    assert factor(contradicted, text, prior=bih.priors.Dirichlet()) > 1
    assert factor(contradicted, text) < 1 / 3
    assert factor(study(way, 0.4), text) > 1


@pytest.mark.slow
def test_law_3_holds_for_a_tolerance():
    right = np.round(200 * (0.4 + 0.1 * SLOPE))
    assert 1e-4 < stats.chi2_contingency([right, 200 - right]).pvalue < 1e-3
    model = bih.latent_class(pd.DataFrame(1 * (np.c_[:200] < right), columns=ITEMS), 1, as_is=ITEMS)
    pairs = " & ".join(f"p[1, {one}] ~ p[1, {other}]" for one, other in pairwise(ITEMS))
    rough = {"delta": 0.005, "precision": 0.3}
    assert first(model, pairs, prior=bih.priors.Dirichlet(), **rough).bf_u > 1
    assert first(model, pairs, **rough).bf_u < 1 / 3


@pytest.mark.slow
def test_law_5_labels_orders_and_the_coding_do_not_matter():
    data = study("tied", 0.0003)
    plain = bih.evaluate(bih.latent_class(data, 2, "n"), TIE, random_seed=1)
    flipped = (1 - data[ITEMS[::-1]]).assign(n=data.n)[::-1]
    other = bih.evaluate(bih.latent_class(flipped, 2, "n"), TIE.replace("[1", "[2"), random_seed=2)
    assert_agree(plain, other, slack=0.02)


@pytest.mark.slow
def test_law_5_a_rival_on_other_parameters_does_not_matter():
    model = bih.latent_class(study("tied", 0.0003), 2, "n")
    long = " = ".join(f"p[1, {item}]" for item in ITEMS[:5])
    texts = [long, "p[1, i7] = p[1, i8]", "w[1] > 0.52"]
    together = bih.evaluate(model, "; ".join(texts), random_seed=1).table[:3]
    for text, (_, row) in zip(texts, together.iterrows(), strict=True):
        alone = first(model, text)
        assert abs(row.log_bf_u - alone.log_bf_u) <= 4 * np.hypot(row.mcse_u, alone.mcse_u) + 1e-6
