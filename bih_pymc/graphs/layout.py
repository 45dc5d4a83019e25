"""Tell from a graph which variables are a hierarchy's effects, and whether it may have several modes."""

import math
from collections.abc import Sequence
from itertools import combinations, product

from pymc.distributions.transforms import CholeskyCovPacked, ZeroSumTransform
from pytensor import scalar
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.shape import Shape, Shape_i

from bih_pymc.graphs.forms import does, is_algebraic_step, is_curve, is_link
from bih_pymc.graphs.view import View, shape_of

_FEWEST_EFFECTS, _MANY = 3, 50
_LOCATION_SCALE = {
    "normal",
    "lognormal",
    "multivariate_normal",
    "t",
    "laplace",
    "logistic",
    "cauchy",
}
_SCALE_PRIORS = {"halfcauchy", "halfstudentt", "uniform", "lkjcorr"}

type _Step = tuple[Apply, list[set[Variable]]]
"""An operation, and the free variables that each of its inputs is computed from."""


def _steps(view: View, terms: Sequence[TensorVariable]) -> list[_Step]:
    """Return the operations that lead from free variables to some terms of the density."""
    sources: dict[Variable, set[Variable]] = {each: {each} for each in view.model.free_RVs}
    steps = []
    for node in toposort(terms):
        if does(node, scalar.EQ):
            continue  # It is false almost everywhere, as in Bambi's guards against rounding.
        inputs = [sources.get(each, set()) for each in node.inputs]
        if isinstance(node.op, RNGConsumerOp) or (
            any(inputs) and not isinstance(node.op, Shape | Shape_i)
        ):
            steps.append((node, inputs))
            if not isinstance(node.op, RNGConsumerOp):
                sources |= dict.fromkeys(node.outputs, set().union(*inputs))
    return steps


def _is_product(node: Apply) -> bool:
    return does(node, (scalar.Mul, scalar.TrueDiv)) or isinstance(
        getattr(node.op, "core_op", node.op), Dot
    )


def _of_free_sign(view: View) -> set[Variable]:
    transforms = view.model.rvs_to_transforms
    return {v for v in view.model.free_RVs if isinstance(transforms[v], ZeroSumTransform | None)}


def is_log_concave(view: View, terms: Sequence[TensorVariable]) -> bool:
    """Return whether a model is a generalised linear one without a scale, which has one mode."""
    return not (may_have_modes(view, terms) or scales_among(view, terms))


def effects_among(
    view: View, variables: Sequence[TensorVariable], terms: Sequence[TensorVariable]
) -> set[Variable]:
    """Return the vectors whose prior has parameters, that parameters scale, or that are long.

    The density with these integrated out is estimated without bias, whichever are chosen.
    """
    sizes = {each: math.prod(shape_of(each)) for each in view.model.free_RVs}
    unbounded, parents = _of_free_sign(view), {v: view.sources(v.owner.inputs) for v in variables}
    effects = {each for each in variables if parents[each] or sizes[each] > _MANY}
    scales = {parent for each in variables for parent in parents[each]} - unbounded
    for node, inputs in _steps(view, terms):
        factors = [factor for factor in inputs if factor] if _is_product(node) else []
        if len(factors) > 1:
            factors.sort(key=lambda factor: max((sizes[v], v in unbounded) for v in factor))
            effects |= {max(factors[-1], key=lambda v: (sizes[v], v.name))} & unbounded
            scales |= set().union(*factors[:-1]) - factors[-1]
    # Given the others, an effect must have one mode, which its own square would double.
    scales |= {v for pair in mirrored_among(view, terms) for v in pair if len(pair) == 1}
    return {each for each in effects - scales if sizes[each] >= _FEWEST_EFFECTS}


def mirrored_among(view: View, terms: Sequence[TensorVariable]) -> list[frozenset[Variable]]:
    """Return the variables that are squared or multiplied, and so might change sign together."""
    unbounded, found = _of_free_sign(view), []
    for node, inputs in _steps(view, terms):
        signed = [each & unbounded for each in inputs if each & unbounded]
        if _is_product(node):
            found += [frozenset(pair) for a, b in combinations(signed, 2) for pair in product(a, b)]
        elif does(node, (scalar.Sqr, scalar.Pow, scalar.Abs)) and list(map(len, signed)) == [1]:
            found.append(frozenset(signed[0]))
    return sorted(set(found), key=lambda pair: sorted(v.name for v in pair))


def may_have_modes(view: View, terms: Sequence[TensorVariable]) -> bool:
    """Return False only for a model that is a generalised linear one, given its scales."""
    unbounded, linked = _of_free_sign(view), set[Variable]()
    for node, inputs in _steps(view, terms):
        signed = [bool(each & unbounded) for each in inputs]
        is_linked = not linked.isdisjoint(node.inputs)
        if isinstance(node.op, RNGConsumerOp):
            is_plain = is_algebraic_step(node) or _is_usual_scale(view, node)
            # A spread such as `exp(log_sd)` is no coordinate that a profile could follow.
            is_plain &= not (getattr(node.op, "name", "") in _LOCATION_SCALE and signed[-1])
        elif is_link(node):
            is_plain = not is_linked
        else:
            is_plain = is_algebraic_step(node) and not (
                (is_linked and sum(map(bool, inputs)) > 1)
                or (is_curve(node) and any(signed))
                or (_is_product(node) and sum(signed) > 1)
                or (does(node, scalar.TrueDiv) and signed[1])
            )
        if not is_plain:
            return True
        if (is_linked or is_link(node)) and not isinstance(node.op, RNGConsumerOp):
            linked.update(node.outputs)
    return any(term in view.model.potentials for term in terms)


def _is_usual_scale(view: View, node: Apply) -> bool:
    """Return whether a draw is from a usual prior of scales or correlations, which has one mode."""
    is_factor = isinstance(view.model.rvs_to_transforms.get(node.outputs[-1]), CholeskyCovPacked)
    return is_factor or getattr(node.op, "name", "") in _SCALE_PRIORS


def scales_among(view: View, terms: Sequence[TensorVariable]) -> set[Variable]:
    """Return the positive variables that set the spread of a normal term, or multiply effects."""
    unbounded, found = _of_free_sign(view), set[Variable]()
    for node, inputs in _steps(view, terms):
        if getattr(node.op, "name", "") in _LOCATION_SCALE:
            found |= inputs[-1]
        elif (
            _is_product(node) and sum(map(bool, inputs)) > 1 and any(x & unbounded for x in inputs)
        ):
            found = found.union(*inputs)
    return found - unbounded
