"""Constraints on four elements of x, with the same statement in Python, and a check of chains."""

import numpy as np
import pytest

import bih_pymc as bih
from tests.checks import assert_same_draws

CASES = {
    "chain": ("increasing(x)", lambda x: (np.diff(x) > 0).all(axis=-1)),
    "partial order": (
        "x[0] < {x[1], x[2]} < x[3]",
        lambda x: (x[..., 0] < x[..., 1:3].min(-1)) & (x[..., 1:3].max(-1) < x[..., 3]),
    ),
    "contrasts": (
        "x[0] - x[1] > x[2] - x[3] > 0",
        lambda x: (x[..., 0] - x[..., 1] > x[..., 2] - x[..., 3]) & (x[..., 2] > x[..., 3]),
    ),
    "range": (
        "0.2 < x[0] < 0.6 & -0.3 < x[1] - x[2] < 0.1",
        lambda x: (abs(x[..., 0] - 0.4) < 0.2) & (abs(x[..., 1] - x[..., 2] + 0.1) < 0.2),
    ),
}


def assert_constrained_anova(model, text, idata):
    """Check that chains agree with the family's Gibbs sampler, and cannot pass as unconstrained."""
    gibbs = bih.sample(model, text, draws=20_000, chains=1, random_seed=1).posterior
    for name in ("mu", "sigma2"):
        assert_same_draws(idata.posterior[name], gibbs[name][0, ::2])
    with pytest.raises(bih.ModelError, match="under a constraint"):
        bih.evaluate(model, text, idata=idata)
