"""Comparisons in units of the Monte Carlo error."""

import numpy as np
import pytest

import bih_pymc as bih
from bih_pymc.probability.draws import effective_size

SEEDS = [0, pytest.param(1, marks=pytest.mark.slow)]


def first(model, hypotheses, **options):
    """Return the first row of a seeded evaluation."""
    return bih.evaluate(model, hypotheses, **{"random_seed": 1, **options}).table.iloc[0]


def assert_factor(row, expected, slack=1e-6, errors=4, against="u"):
    """Check a Bayes factor against a value whose own relative error is `slack`."""
    mcse = row[f"mcse_{against}"]
    assert np.isfinite(mcse)
    assert abs(row[f"log_bf_{against}"] - np.log(expected)) <= slack + errors * mcse


def assert_agree(one, other, slack=1e-6):
    """Check that two evaluations give the same Bayes factors."""
    assert list(one.table.index) == list(other.table.index)
    for against in "uc":
        logs = [each.table[f"log_bf_{against}"].to_numpy() for each in (one, other)]
        errors = np.hypot(one.table[f"mcse_{against}"], other.table[f"mcse_{against}"]).to_numpy()
        applies = ~np.isnan(logs[0])
        assert np.array_equal(applies, ~np.isnan(logs[1]))
        assert np.isfinite(errors[applies]).all()
        assert (np.abs(logs[0] - logs[1]) <= slack + 4 * errors)[applies].all(), logs


def assert_share(hits, expected, draws=None):
    """Check the share of hits among draws, of which `draws` are effectively independent."""
    error = np.sqrt(expected * (1 - expected) / (draws or np.size(hits)))
    assert abs(np.mean(hits) - expected) <= 4 * error + 1e-9


def assert_same_draws(chains, independent):
    """Compare the means and mean squares of chains with those of independent draws."""
    chains = np.reshape(np.asarray(chains), (*np.shape(chains)[:2], -1))
    independent = np.reshape(np.asarray(independent), (len(independent), -1))
    for column, other in zip(np.moveaxis(chains, -1, 0), independent.T, strict=True):
        for power in (1, 2):
            x, y = (column - other.mean()) ** power, (other - other.mean()) ** power
            error = np.sqrt(x.var() / effective_size(x) + y.var() / len(y))
            assert abs(x.mean() - y.mean()) <= 4.5 * error + 1e-9
