"""The mass of a cone under Student-t distributions, against quadrature over their scale."""

import numpy as np
import pytest

from bih_pymc.hypotheses import Axis, Parameters, Variable
from bih_pymc.hypotheses.reader import read_hypotheses
from bih_pymc.probability.estimate import Effort
from bih_pymc.probability.normal.batches import DenseNormals
from bih_pymc.probability.normal.students import Students
from bih_pymc.probability.normal.unions import union_inside

NAMES = Parameters([Variable("mu", (Axis(tuple("abcd")),))])


@pytest.mark.parametrize("df", [1, 2, 5, 300])
@pytest.mark.parametrize("distance", [0.5, 40])
@pytest.mark.parametrize("text", ["a < b < c < d", "a > b > c > d", "a > b > c or d < {a, b}"])
def test_sampling_the_scale_agrees_with_quadrature(df, distance, text):
    rng = np.random.default_rng(1)
    means = distance * (np.arange(4) + rng.normal(0, 0.3, (5, 4)))
    members = DenseNormals(means, np.eye(4) * rng.uniform(0.5, 2, (5, 1, 4)))
    students, effort = Students(members, rng.normal(size=5), df), Effort(0.01, rng)
    (hypothesis,) = read_hypotheses(text, NAMES, None)
    sampled = students.cone_mass(hypothesis, effort)
    exact = union_inside(students, hypothesis.regions, effort)
    assert sampled.mcse < 0.01
    allowed = 4 * np.hypot(sampled.mcse, exact.mcse) + 1e-5
    assert sampled.log_value == pytest.approx(exact.log_value, abs=allowed)
