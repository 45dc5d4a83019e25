"""Tell from a graph which variables are a hierarchy's effects, and whether it may have several modes.

One pass notes the free variables behind each input of each operation. Every answer is then a rule
on products, powers and distributions. A variable is *signed* if no transform keeps it positive or
bounded. The answers guide importance sampling, and where the graph is unclear they assume the worst.
"""

import math
from itertools import combinations, product

from pymc.distributions.transforms import CholeskyCovPacked, ZeroSumTransform
from pytensor import scalar
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape, Shape_i

from bih_pymc.graphs import forms
from bih_pymc.graphs.batches import Tensors, core_op, is_draw, shape_of
from bih_pymc.graphs.forms import distribution_name, does, is_algebraic_step, is_link
from bih_pymc.graphs.view import View

_FEWEST_EFFECTS = 3
"""A shorter vector is cheaper to keep among the other parameters than to integrate out."""
_MANY = 50
"""A longer vector counts as effects whatever its prior, since a dense proposal for it would be poor."""
_LOCATION_SCALE = {*forms.LOCATION_SCALE, "lognormal", "multivariate_normal"}
_SCALE_PRIORS = {"halfcauchy", "halfstudentt", "uniform", "lkjcorr"}


class Layout:
    """What the operations from the free variables to some terms tell of the terms' density."""

    def __init__(self, view: View, terms: Tensors) -> None:
        self._view, self._terms, transforms = view, terms, view.model.rvs_to_transforms
        free = view.model.free_RVs
        self._signed = {v for v in free if isinstance(transforms[v], ZeroSumTransform | None)}
        self._steps: dict[Apply, list[set[Variable]]] = {}
        """Each operation, and the free variables that each of its inputs is computed from."""
        sources = {variable: {variable} for variable in free}
        for node in toposort(terms):
            if does(node, scalar.EQ):
                continue  # It is false almost everywhere, as in Bambi's guards against rounding.
            inputs = [sources.get(variable, set()) for variable in node.inputs]
            if is_draw(node):
                self._steps[node] = inputs
            elif any(inputs) and not isinstance(node.op, Shape | Shape_i):
                self._steps[node] = inputs
                sources |= dict.fromkeys(node.outputs, set().union(*inputs))

    def effects(self, variables: Tensors) -> set[Variable]:
        """Return the vectors whose prior has parameters, that parameters scale, or that are long.

        The density with these integrated out is estimated without bias, whichever are chosen.
        """
        sizes = {variable: math.prod(shape_of(variable)) for variable in self._view.model.free_RVs}
        parents = {variable: self._view.sources(variable.owner.inputs) for variable in variables}
        effects = {v for v in variables if parents[v] or sizes[v] > _MANY}
        scales = set().union(*parents.values()) - self._signed
        for node, inputs in self._steps.items():
            if _is_product(node) and len(factors := [factor for factor in inputs if factor]) > 1:
                factors.sort(key=lambda factor: max((sizes[v], v in self._signed) for v in factor))
                effects |= {max(factors[-1], key=lambda v: (sizes[v], v.name))} & self._signed
                scales |= set().union(*factors[:-1]) - factors[-1]
        # Given the others, an effect must have one mode, which its own square would double.
        scales |= {v for pair in self.mirrored() for v in pair if len(pair) == 1}
        return {variable for variable in effects - scales if sizes[variable] >= _FEWEST_EFFECTS}

    def mirrored(self) -> list[frozenset[Variable]]:
        """Return the variables that are squared or multiplied, and so might change sign together."""
        pairs = set[frozenset[Variable]]()
        for node, inputs in self._steps.items():
            signed = [sources & self._signed for sources in inputs if sources & self._signed]
            if _is_product(node):
                pairs |= {frozenset(p) for a, b in combinations(signed, 2) for p in product(a, b)}
            elif does(node, (scalar.Sqr, scalar.Pow, scalar.Abs)) and [*map(len, signed)] == [1]:
                pairs.add(frozenset(signed[0]))
        return sorted(pairs, key=lambda pair: sorted(v.name for v in pair))

    def may_have_modes(self) -> bool:
        """Return False only for a model that is a generalised linear one, given its scales."""
        linked = set[Variable]()
        for node, inputs in self._steps.items():
            signed = [bool(sources & self._signed) for sources in inputs]
            is_linked = not linked.isdisjoint(node.inputs)
            if is_draw(node):
                is_plain = is_algebraic_step(node) or self._is_usual_scale(node)
                # A spread such as `exp(log_sd)` is no coordinate that a profile could follow.
                is_plain &= not (distribution_name(node) in _LOCATION_SCALE and signed[-1])
            elif is_link(node):
                is_plain = not is_linked
            else:
                is_plain = is_algebraic_step(node) and not (
                    (is_linked and sum(map(bool, inputs)) > 1)
                    or (forms.is_power_or_log(node) and any(signed))
                    or (_is_product(node) and sum(signed) > 1)
                    or (does(node, scalar.TrueDiv) and signed[1])
                )
            if not is_plain:
                return True
            if (is_linked or is_link(node)) and not is_draw(node):
                linked.update(node.outputs)
        return any(term in self._view.model.potentials for term in self._terms)

    def _is_usual_scale(self, node: Apply) -> bool:
        """Return whether a draw is from a usual prior of scales or correlations, with one mode."""
        transform = self._view.model.rvs_to_transforms.get(node.outputs[-1])
        is_factor = isinstance(transform, CholeskyCovPacked)
        return is_factor or distribution_name(node) in _SCALE_PRIORS

    def scales(self) -> set[Variable]:
        """Return the positive variables that set the spread of a normal term, or multiply effects."""
        scales = set[Variable]()
        for node, inputs in self._steps.items():
            sources = set().union(*inputs)
            if distribution_name(node) in _LOCATION_SCALE:
                scales |= inputs[-1]
            elif _is_product(node) and sum(map(bool, inputs)) > 1 and sources & self._signed:
                scales |= sources
        return scales - self._signed


def _is_product(node: Apply) -> bool:
    return isinstance(core_op(node), Dot) or does(node, (scalar.Mul, scalar.TrueDiv))


def is_log_concave(view: View, terms: Tensors) -> bool:
    """Return whether a model is a generalised linear one without a scale, which has one mode."""
    layout = Layout(view, terms)
    return not (layout.may_have_modes() or layout.scales())


def effects_among(view: View, variables: Tensors, terms: Tensors) -> set[Variable]:
    """Return those of some variables that act as a hierarchy's effects in some terms."""
    return Layout(view, terms).effects(variables)
