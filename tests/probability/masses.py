"""Hypotheses on bare parameters, and the check of an estimate against its own error."""

import numpy as np

from bih_pymc.hypotheses import Parameters, Variable
from bih_pymc.hypotheses.reader import read_hypotheses
from bih_pymc.probability.estimate import Effort


def hypothesis(text):
    """Read a hypothesis on the parameters a, b, c, ..., which have the positions 0, 1, 2, ..."""
    return read_hypotheses(text, Parameters([Variable(name) for name in "abcdefghi"]))[0]


def effort(precision=0.02):
    return Effort(precision, np.random.default_rng(1))


def assert_estimate(estimate, expected, method=None):
    """Check an estimate within four of its errors. The 1e-8 is for rounding and SciPy's quadrature."""
    assert np.isfinite(estimate.mcse)
    assert abs(estimate.log_value - np.log(expected)) <= 1e-8 + 4 * estimate.mcse
    assert method is None or estimate.method == method
