"""Classify a graph's operations, to tell whether a function that is linear at a few points always is.

The package recognises a linear map or a normal density by probing it at random points. That proves
the form only if the graph is algebraic: sums, products, powers and logarithms have no kink, hard
boundary or plateau for the probes to miss. In each test below, `outputs` are taken as functions of
`variables`, and the graph is not followed past `stops`.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pymc as pm
from pymc.distributions.multivariate import ZeroSumNormalRV
from pymc.distributions.timeseries import AutoRegressiveRV, RandomWalkRV
from pytensor import scalar
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import get_underlying_scalar_constant_value
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.sort import SortOp
from pytensor.tensor.special import LogSoftmax, Softmax

from bih_pymc.graphs.batches import Variables, core_op, is_draw
from bih_pymc.hypotheses import Array

LOCATION_SCALE = ("normal", "t", "laplace", "logistic", "cauchy")
"""Distributions on the real line whose last two parameters are a location and a scale."""
_POWERS_AND_LOGS = (scalar.Reciprocal, scalar.Pow, scalar.Sqrt, scalar.Log, scalar.Log1p)
_ARITHMETIC = (scalar.Add, scalar.Sub, scalar.Neg, scalar.Mul, scalar.TrueDiv, scalar.Sqr)
_ALGEBRA = (
    *_ARITHMETIC,
    *_POWERS_AND_LOGS,
    scalar.Cast,
    scalar.Second,
    scalar.Identity,
    scalar.Switch,
)
_FLATTENING = (
    scalar.Clip,
    scalar.Maximum,
    scalar.Minimum,
    scalar.Sign,
    scalar.Trunc,
    scalar.Floor,
    scalar.Ceil,
    scalar.IntDiv,
    scalar.RoundHalfToEven,
    scalar.RoundHalfAwayFromZero,
)
_LINKS = (scalar.Exp, scalar.Expm1, scalar.Sigmoid, scalar.Softplus, scalar.Tanh)
_EXPONENTIAL_FAMILIES = {
    *("normal", "halfnormal", "lognormal", "multivariate_normal", "exponential", "gamma"),
    *("invgamma", "beta", "dirichlet", "poisson", "bernoulli", "binomial", "geometric"),
    *("negative_binomial", "categorical", "multinomial"),
}
_PLAIN_BETWEEN_BOUNDS = {"uniform", "flat", "half_flat", "truncated_normal", "pareto"}


def is_algebraic(outputs: Variables, variables: Variables, stops: Variables) -> bool:
    """Return whether some outputs follow from some variables without a branch or a saturation."""
    return all(is_algebraic_step(node) for node, _ in _dependent_nodes(outputs, variables, stops))


def is_polynomial(outputs: Variables, variables: Variables, stops: Variables) -> bool:
    """Return whether some outputs are sums and products of some variables, with no local bump."""
    return all(
        is_algebraic_step(node)
        and not is_power_or_log(node)
        and not (does(node, scalar.TrueDiv) and node.inputs[1] in dependent)
        for node, dependent in _dependent_nodes(outputs, variables, stops)
    )


def is_smooth(outputs: Variables, variables: Variables, stops: Variables) -> bool:
    """Return whether some outputs follow from some variables by algebra and link functions."""
    nodes = _dependent_nodes(outputs, variables, stops)
    return all(is_algebraic_step(node) or is_link(node) for node, _ in nodes)


def has_plateaus(outputs: Variables, variables: Variables, stops: Variables) -> bool:
    """Return whether some outputs may be constant over a range of some variables, as after a clip."""
    return any(
        does(node, _FLATTENING)
        or not getattr(node.outputs[0], "dtype", "float").startswith("float")
        for node, _ in _dependent_nodes(outputs, variables, stops)
    )


class AffineFit(NamedTuple):
    """The map `offset + matrix @ x`, with its values and a function's at some probes."""

    offset: Array
    matrix: Array
    predicted: Array
    actual: Array


def affine_fit(function: Callable[[Array], Array], probes: Array) -> AffineFit:
    """Read an affine map off a function of rows, at zero and at the unit vectors. `probes` is (n, d)."""
    size = probes.shape[1]
    values = function(np.vstack([np.zeros(size), np.eye(size), probes]))
    with np.errstate(invalid="ignore"):
        offset, matrix = values[0], (values[1 : size + 1] - values[0]).T
        return AffineFit(offset, matrix, offset + probes @ matrix.T, values[size + 1 :])


def _dependent_nodes(
    outputs: Variables, variables: Variables, stops: Variables
) -> Iterator[tuple[Apply, set[Variable]]]:
    """Yield each node that depends on the variables' values, with the set of results that do so far."""
    dependent, nodes = set(variables), list(toposort(outputs, blockers=[*stops, *variables]))
    harmless = {guard for node in nodes for guard in _precision_guards(node)}
    for node in nodes:
        if dependent.isdisjoint(node.inputs) or isinstance(node.op, Shape | Shape_i):
            continue
        if node not in harmless:
            yield node, dependent
        dependent.update(node.outputs)


def _precision_guards(node: Apply) -> tuple[Apply, ...]:
    """Return the two kinks in PyMC's `abs(tau) ** -0.5 * sign(tau)`, which no valid tau meets."""
    if not (does(node, scalar.Mul) and len(node.inputs) == 2):
        return ()
    power, sign = (factor.owner for factor in node.inputs)
    if not (does(power, scalar.Pow) and does(sign, scalar.Sign)):
        return ()
    size, exponent = power.inputs
    is_root = get_underlying_scalar_constant_value(exponent, raise_not_constant=False) == -0.5
    is_guard = is_root and does(size.owner, scalar.Abs) and size.owner.inputs == sign.inputs
    return (size.owner, sign) if is_guard else ()


def distribution_name(node: Apply) -> str:
    """Return PyTensor's name of the distribution that a node draws from, such as "normal"."""
    return str(getattr(node.op, "name", ""))


def is_power_or_log(node: Apply) -> bool:
    """Return whether an operation is a power or a logarithm."""
    return does(node, _POWERS_AND_LOGS)


def is_link(node: Apply) -> bool:
    """Return whether an operation is the inverse of a usual link function."""
    return isinstance(node.op, Softmax | LogSoftmax) or does(node, _LINKS)


def does(node: Apply | None, kind: type | tuple[type, ...]) -> bool:
    """Return whether an operation applies a scalar one of some kind to each element."""
    return node is not None and isinstance(getattr(node.op, "scalar_op", None), kind)


def is_algebraic_step(node: Apply) -> bool:
    """Return whether an operation is arithmetic, a rearrangement or a draw of an exponential family."""
    op = core_op(node)
    if isinstance(op, RNGConsumerOp):
        return _is_draw_from(node, _EXPONENTIAL_FAMILIES)
    if isinstance(op, SortOp | Softmax | LogSoftmax):
        return False
    if isinstance(op, HasInnerGraph):
        return is_algebraic(op.inner_outputs, op.inner_inputs, ())
    # A comparison or an index of the variables is no float.
    are_floats = all(getattr(output, "dtype", "").startswith("float") for output in node.outputs)
    return are_floats and isinstance(getattr(op, "scalar_op", scalar.identity), _ALGEBRA)


def _is_draw_from(node: Apply, names: set[str]) -> bool:
    """Return whether a draw is from one of some distributions, or is a sum of normal ones."""
    is_normal_sum = isinstance(node.op, RandomWalkRV | AutoRegressiveRV | ZeroSumNormalRV)
    return is_normal_sum or distribution_name(node) in names


def has_algebraic_density(model: pm.Model, variables: Variables, terms: Variables) -> bool:
    """Return whether the variables' own priors, and some other terms, are algebraic in them."""
    for term in dict.fromkeys([*variables, *terms]):
        stops = [variable for variable in model.basic_RVs if variable is not term]
        is_prior = term in variables
        if is_prior and not _is_plain_prior(term, variables, stops):
            return False
        if not is_algebraic(term.owner.inputs if is_prior else [term], variables, stops):
            return False
    return True


def _is_plain_prior(variable: Variable, variables: Variables, stops: Variables) -> bool:
    parts = set(ancestors([variable], blockers=stops)) - {variable}
    # Bounds that move with another of the variables are a hard boundary between the two.
    bounded = _PLAIN_BETWEEN_BOUNDS if parts.isdisjoint(variables) else set()
    draws = (part.owner for part in parts.difference(stops) if is_draw(part.owner))
    are_parts_plain = all(_is_draw_from(node, _EXPONENTIAL_FAMILIES) for node in draws)
    return are_parts_plain and _is_draw_from(variable.owner, _EXPONENTIAL_FAMILIES | bounded)
