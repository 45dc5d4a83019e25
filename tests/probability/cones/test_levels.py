"""Level probabilities against Stirling numbers and against projections by SciPy."""

import numpy as np
import pytest
from scipy.optimize import nnls

from bih_pymc.probability.cones import levels
from bih_pymc.probability.estimate import Effort

RNG = np.random.default_rng(3)


def found(rows, precision=0.004):
    return levels.level_probabilities(rows[:0], rows, Effort(precision, np.random.default_rng(1)))


def projected(rows, size=6000):
    """The number of dimensions that each of some projections loses."""
    draws = np.random.default_rng(2).normal(size=(size, rows.shape[1]))
    return np.array([np.count_nonzero(nnls(-rows.T, z)[0]) for z in draws])


def chain(sds):
    return np.diff(np.diag(sds), axis=0)


def grid(height, width):
    cells = np.eye(height * width).reshape(height, width, -1)
    return np.vstack([np.concatenate(np.diff(cells, axis=k)) for k in (0, 1)])


@pytest.mark.parametrize("size", [2, 3, 4, 5, 12, 50])
def test_an_order_on_equal_groups_has_stirling_numbers(size):
    stirling = np.ones(1)
    for k in range(1, size):
        stirling = np.convolve(stirling, [1, k]) / (k + 1)
    result = found(chain(np.ones(size)))
    assert result.mcse == 0
    assert result.probabilities == pytest.approx(stirling, abs=2e-6)


CONES = {
    "unequal groups": chain(np.exp(RNG.normal(0, 1.5, 9))),
    "shuffled and redundant": RNG.permutation(
        np.vstack([chain([1, 2, 1, 3, 1, 1]), [-1, 0, 1, 0, 0, 0]])
    ),
    "correlated": chain(np.ones(8)) @ (np.eye(8) + 0.3 * RNG.normal(size=(8, 8))),
    "positive signs": np.eye(7) + 0.4,
    "three rows": RNG.normal(size=(3, 3)),
    "grid": grid(3, 4),
    "sets": np.array([a - b for a in np.eye(9)[:4] for b in np.eye(9)[4:]]),
    "two blocks": np.kron(np.eye(2), grid(2, 2)),
}


@pytest.mark.parametrize("name", CONES)
def test_they_agree_with_projections(name):
    result, lost = found(CONES[name]), projected(CONES[name])
    size = len(result.probabilities)
    error = np.hypot(lost.std() / len(lost) ** 0.5, result.mcse)
    assert result.probabilities @ np.arange(size) == pytest.approx(lost.mean(), abs=4 * error)
    shares = np.bincount(lost, minlength=size) / len(lost)
    assert result.probabilities == pytest.approx(shares, abs=4 * 0.5 / len(lost) ** 0.5)


def test_a_simulated_chain_has_the_harmonic_number_within_its_error():
    rows = chain(np.ones(20)) / 2**0.5
    result = levels._simulated(rows, Effort(0.004, np.random.default_rng(1)))
    assert 0.003 < result.mcse < 0.005
    lost = result.probabilities @ np.arange(20)
    assert 20 - lost == pytest.approx((1 / np.arange(1, 21)).sum(), abs=4 * result.mcse)


def test_opposite_rows_are_a_tie_and_a_closed_region_has_no_levels():
    result = found(np.array([[1.0, 0], [-1, 0], [1, 1]]))
    assert (result.ties, result.probabilities.tolist()) == (1, [0.5, 0.5])
    assert found(np.array([[1.0, 0], [-1, 1], [0, -1]])) is None
