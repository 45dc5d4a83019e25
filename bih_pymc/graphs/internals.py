"""All that is used of the private parts of PyMC, PyTensor, Bambi and statsmodels.

A new release may move any of these without notice. `tests/graphs/test_internals.py` says which.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import pymc as pm
from pymc.distributions import distribution, transforms
from pymc.logprob import abstract
from pymc.logprob.transforms import Transform
from pytensor.graph import FunctionGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import TensorVariable

type Hook = Callable[..., TensorVariable | Transform]

BAMBI_ROWS = "__obs__"
"""Bambi's dimension of the observations."""


def default_transform(variable: TensorVariable) -> Transform | None:
    """Return the transform that PyMC gives a variable unless told otherwise."""
    return transforms._default_transform(variable.owner.op, variable)


def register_distribution(op_type: type, logp: Hook, support_point: Hook, transform: Hook) -> None:
    """Tell PyMC the log density, the starting point and the transform of a random Op."""
    abstract._logprob.register(op_type)(logp)
    distribution._support_point.register(op_type)(support_point)
    transforms._default_transform.register(op_type)(transform)


def lacks_generator(op: Any) -> bool:
    """Return whether a `CustomDist` was given no `random` function."""
    return getattr(op._random_fn, "__qualname__", "").startswith("default_not_implemented")


def copyable(model: pm.Model) -> pm.Model:
    """Return a stand-in for a model without its starting values and its parent.

    PyMC copies no model that has either.
    """
    stand_in = object.__new__(type(model))
    vars(stand_in).update(vars(model), rvs_to_initial_values={}, _parent=None)
    return stand_in


def with_outputs(graph: FunctionGraph, outputs: Sequence[Variable]) -> FunctionGraph:
    """Return a model's graph with other outputs, and the same coordinates."""
    rebuilt = FunctionGraph(outputs=list(outputs), clone=False)
    rebuilt._coords, rebuilt._dim_lengths = graph._coords, graph._dim_lengths
    return rebuilt


def core_node(node: Apply) -> Apply:
    """Return the node that a Blockwise one applies to each element of its batch."""
    return node.op._create_dummy_core_node(node.inputs)


def bambi_pymc_model(model: Any) -> pm.Model:
    """Return the PyMC model of a built Bambi model."""
    return model.backend.model


def bambi_around(model: Any, edited: pm.Model) -> Any:
    """Return a copy of a built Bambi model around another PyMC model."""
    other = copy.copy(model)
    other.backend = copy.copy(other.backend)
    other.backend.model = edited
    return other


def bambi_predictors(model: Any) -> list[tuple[Any, Any]]:
    """Return each linear predictor of a built Bambi model, and the columns it centres or None."""
    parts = model.backend.distributional_components.values()
    return [(built.component, built.design_matrix_without_intercept) for built in parts]


def bambi_name(term: Any) -> str:
    """Return the name of a Bambi term in the PyMC model: its alias, if it has one."""
    from bambi.utils import get_aliased_name

    return get_aliased_name(term)


def bambi_references(term: Any) -> tuple[str, ...]:
    """Return the level that a Bambi term's coding sets to zero, if it is a single factor with one."""
    factor, *others = term.term.components
    if others or not term.categorical:
        return ()
    rows = zip(factor.levels, factor.contrast_matrix.matrix, strict=True)
    return tuple(str(level) for level, row in rows if not row.any())


def storable_names(model: pm.Model) -> list[str]:
    """Return what chains should hold. Bambi's Deterministics for each row may have wrong dims."""
    names = (variable.name for variable in (*model.free_RVs, *model.deterministics))
    return [name for name in names if BAMBI_ROWS not in model.named_vars_to_dims.get(name, ())]


def multinomial_reference(model: Any) -> object:
    """Return the label of the category with which a statsmodels `MNLogit` compares the others."""
    return model._ynames_map[0]
