"""The names of a model's parameters, which do not depend on what a hypothesis says."""

import numpy as np
import pymc as pm

from bih_pymc.graphs.view import View
from bih_pymc.hypotheses.reader import read_one

PEOPLE = [f"p{k}" for k in range(3000)]


def parameters():
    with pm.Model(coords={"group": ["a", "b"], "person": PEOPLE}) as model:
        mu = pm.Normal("mu", dims="group")
        pm.Deterministic("fitted", mu + np.zeros((3000, 2)), dims=("person", "group"))
        pm.Normal("u", dims="person")
    return View.of(model).parameters


def named(text):
    known = parameters()
    return [known.names[k] for k in read_one(text, known).parameters]


def test_each_element_of_a_large_variable_has_a_name():
    assert len(parameters().names) == 2 + 3000 + 6000
    assert named("fitted[p2999, a] > u[p7]") == ["u[p7]", "fitted[p2999, a]"]


def test_a_large_variable_lends_only_labels_that_no_other_has():
    assert named("a > b > p12") == ["mu[a]", "mu[b]", "u[p12]"]
