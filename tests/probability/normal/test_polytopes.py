"""Batches of small polytopes, against closed forms."""

import numpy as np
import pytest
from scipy import special, stats

from bih_pymc.probability.normal.polytopes import Polytopes

ORDER = np.array([[-1.0, 1, 0], [0, -1, 1], [-1, 0, 1]])


@pytest.mark.parametrize(
    ("slopes", "slacks", "n_ties", "mass"),
    [
        ([[3.0, 4, 0]], [-40.0], 0, special.ndtr(-8)),
        (ORDER, [0.0, 0, 0], 0, 1 / 6),
        ([[1.0, 0, 0], [-1, 0, 0], [0, 0, 0]], [-1.0, 2, 1], 0, special.ndtr(2) - special.ndtr(1)),
        (ORDER[:2], [0.0, 0], 1, stats.norm.pdf(0, 0, 2**0.5) / 2),
    ],
)
def test_nodes_lie_within_and_their_mean_weight_is_the_mass(slopes, slacks, n_ties, mass):
    polytopes = Polytopes.of(np.tile(slopes, (200, 1, 1)), np.tile(slacks, (200, 1)), n_ties)
    nodes, log_weights = polytopes.nodes(8, np.random.default_rng(1))
    means, found = np.exp(log_weights).mean(axis=1), nodes @ np.transpose(slopes) + slacks
    assert means.mean() == pytest.approx(mass, abs=4 * means.std() / 200**0.5 + 1e-9 * mass)
    assert found[..., :n_ties] == pytest.approx(0, abs=1e-9)
    assert (found[np.isfinite(log_weights)][:, n_ties:] > 0).all()
    assert polytopes.log_masses() == pytest.approx(np.log(mass), abs=0.25)
