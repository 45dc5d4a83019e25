"""The recognition of partial orders, and the count of their linear extensions."""

import math
from itertools import permutations

import numpy as np
import pytest

from bih_pymc.hypotheses.posets import Poset
from bih_pymc.probability.independent.downsets import count_orderings
from bih_pymc.probability.independent.orders import as_order
from tests.probability.masses import hypothesis


def order(text):
    return as_order(hypothesis(text).regions[0].linear)


def test_a_zigzag_has_eulers_number_of_orderings():
    pairs = [(k, k + 1) if k % 2 else (k + 1, k) for k in range(11)]
    assert count_orderings(Poset.of(pairs)) == 2_702_765


def test_a_grid_has_the_number_of_its_young_tableaux():
    cells = np.arange(20).reshape(4, 5)
    pairs = [pair for x in (cells, cells.T) for pair in zip(x[1:].flat, x[:-1].flat, strict=True)]
    hooks = math.prod(i + j + 1 for i, j in np.ndindex(4, 5))
    assert count_orderings(Poset.of(np.array(pairs).tolist())) == math.factorial(20) // hooks


@pytest.mark.parametrize("seed", range(5))
def test_random_orders_against_enumeration(seed):
    pairs = np.argwhere(np.triu(np.random.default_rng(seed).random((7, 7)) < 0.35, 1))
    poset = Poset.of(pairs.tolist())
    greater, lesser = np.searchsorted(np.unique(pairs), pairs).T
    ranks = np.array(list(permutations(range(len(poset.labels)))))
    assert count_orderings(poset) == (ranks[:, greater] > ranks[:, lesser]).all(axis=1).sum()


def test_multiples_shifts_and_bounds_make_an_order_on_rescaled_parameters():
    found = order("3 > a > 2*b + 1 > -c")
    columns = found.poset.labels, found.slope, found.offset, found.upper
    assert sorted(zip(*columns, strict=True)) == [
        (0, 1, 0, 3),
        (1, 2, 1, np.inf),
        (2, -1, 0, np.inf),
    ]


@pytest.mark.parametrize("text", ["a > b + c", "a > b & a < 2*b", "a > b & c > d"])
def test_sums_conflicting_scales_and_separate_parts_are_no_order(text):
    assert order(text) is None
