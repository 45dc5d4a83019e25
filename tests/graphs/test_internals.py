"""The private parts of other libraries are where `graphs/internals.py` expects them."""

import ast
from operator import attrgetter
from pathlib import Path

import bambi
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.model.fgraph import fgraph_from_model

import bih_pymc as bih

OWNERS = {
    "pymc": lambda scores: pm,
    "Model": lambda scores: pm.Model(),
    "graph": lambda scores: fgraph_from_model(pm.Model())[0],
    "Blockwise": lambda scores: pt.linalg.cholesky(pt.tensor3()).owner.op,
    "bambi": lambda scores: bambi,
    "bambi.Model": lambda scores: built(scores),
    "predictor": lambda scores: built(scores).backend.distributional_components["mu"],
}
PRIVATE = [
    ("pymc", "distributions.transforms._default_transform.register"),
    ("pymc", "distributions.distribution._support_point.register"),
    ("pymc", "logprob.abstract._logprob.register"),
    ("Model", "_parent"),
    ("graph", "_coords"),
    ("graph", "_dim_lengths"),
    ("Blockwise", "_create_dummy_core_node"),
    ("bambi", "utils.get_aliased_name"),
    ("bambi.Model", "backend.model"),
    ("predictor", "design_matrix_without_intercept"),
    ("predictor", "component.common_terms"),
    ("predictor", "component.intercept_term"),
    ("predictor", "component.terms"),
]


def built(scores):
    model = bambi.Model("y ~ x", scores)
    model.build()
    return model


@pytest.mark.parametrize(("owner", "name"), PRIVATE)
def test_a_private_name_has_not_moved(owner, name, scores):
    try:
        attrgetter(name)(OWNERS[owner](scores))
    except AttributeError as error:
        pytest.fail(f"{name} of {owner} has moved ({error}). Update bih_pymc/graphs/internals.py.")


def test_no_other_module_uses_a_library_s_private_names():
    paths = Path(bih.__file__).parent.rglob("*.py")
    used, ours = set(), {"_replace"}  # That method of a named tuple is public.
    for path in (path for path in paths if path.name != "internals.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.FunctionDef):
                ours.add(node.name)
            elif isinstance(node, ast.ImportFrom):
                used |= {(path.name, alias.name) for alias in node.names}
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
                used.add((path.name, node.attr))
    private = {(file, name) for file, name in used if name[0] == "_" and name[1:2] != "_"}
    assert {(file, name) for file, name in private if name not in ours} == set()
