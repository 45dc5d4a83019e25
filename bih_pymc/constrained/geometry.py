"""A hypothesis in terms of the free variables of a model, joined into one vector.

If the named parameters are linear in that vector, the linear constraints and the variables' supports
make a *polytope*, which a transform or a Gibbs sweep can keep to. Nonlinear constraints and `or` make
a *hard boundary*, outside which the log density is minus infinity.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from bih_pymc.constrained.polytope import Polytope, box_rows
from bih_pymc.errors import ModelError, listing
from bih_pymc.graphs.batches import Batched, Draws, shape_of
from bih_pymc.graphs.forms import affine_fit, is_algebraic
from bih_pymc.graphs.internals import default_transform
from bih_pymc.graphs.supports import support_of
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Array, Expression, Hypothesis, Region
from bih_pymc.hypotheses.expressions import linear_rows


def direct_sources(view: View, hypothesis: Hypothesis) -> list[TensorVariable]:
    """Return the free variables from which the named parameters are computed."""
    model = view.model
    upstream = set(ancestors([view.vector(hypothesis.parameters)], blockers=model.basic_RVs))
    return [variable for variable in model.free_RVs if variable in upstream]


class Supports(NamedTuple):
    """The bounds of each element, and the equalities that the distributions impose."""

    lower: Array
    upper: Array
    totals: list[Expression]


@dataclass(frozen=True)
class Geometry:
    """Linear constraints and supports as a polytope, and other constraints as a hard boundary."""

    view: View
    variables: Sequence[TensorVariable]
    hypothesis: Hypothesis

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        return [shape_of(variable) for variable in self.variables]

    @cached_property
    def _spans(self) -> list[tuple[slice, tuple[int, ...]]]:
        """Where each variable lies in the joined vector, and its shape."""
        ends = np.cumsum([0, *map(math.prod, self.shapes)]).tolist()
        return list(zip(map(slice, ends, ends[1:]), self.shapes, strict=True))

    @property
    def size(self) -> int:
        """The length of the joined vector."""
        return sum(map(math.prod, self.shapes))

    def split(self, x: Array | TensorVariable) -> list[Any]:
        """Cut arrays or tensors along their last axis into the variables."""
        return [x[..., span].reshape((*tuple(x.shape)[:-1], *shape)) for span, shape in self._spans]

    def joined(self, draws: Draws) -> Array:
        """Return draws of the variables as one vector in each row."""
        return np.hstack([draws[v].reshape(len(draws[v]), -1) for v in self.variables])

    @cached_property
    def supports(self) -> Supports:
        """The support of the joined vector."""
        lower, upper, totals = [], [], []
        for variable, places in zip(self.variables, self.split(np.arange(self.size)), strict=True):
            if (support := support_of(variable)) is None or not self._is_plain(variable):
                raise ModelError(
                    f"{variable.name!r} cannot be constrained this way: it is discrete, has a "
                    "transform of its own, or its bounds are not fixed numbers."
                )
            lower += np.broadcast_to(support.lower, places.shape).ravel().tolist()
            upper += np.broadcast_to(support.upper, places.shape).ravel().tolist()
            if support.total is not None:
                for row in places.reshape(-1, places.shape[-1]).tolist():
                    totals.append(Expression(tuple((k, 1.0) for k in row), -support.total))
        return Supports(np.array(lower), np.array(upper), totals)

    @cached_property
    def probes(self) -> Array:
        """Fixed points within the bounds of each element, (24, size), at which a form is tested."""
        lower, upper, _ = self.supports
        noise = np.random.default_rng(0).uniform(0.1, 0.9, (24, self.size))
        with np.errstate(invalid="ignore"):
            between = lower + noise * (upper - lower)
        unbounded_below = np.where(np.isfinite(upper), upper - 4 * noise, 8 * noise - 4)
        unbounded = np.where(np.isfinite(lower), lower + 4 * noise, unbounded_below)
        return np.where(np.isfinite(between), between, unbounded)

    @cached_property
    def named(self) -> TensorVariable:
        """The parameters that the hypothesis names."""
        sources = direct_sources(self.view, self.hypothesis)
        if others := [variable.name for variable in sources if variable not in self.variables]:
            raise ModelError(
                f"The hypothesis also depends on {listing(others)}, whose sampler would ignore it. "
                "Give all that it names to one step."
            )
        return self.view.vector(self.hypothesis.parameters)

    @cached_property
    def _named(self) -> Batched:
        return self.view.batched([self.named])

    def _values(self, x: Array) -> Array:
        return self._named(dict(zip(self.variables, self.split(x), strict=True)), len(x))[0]

    @cached_property
    def _linearized(self) -> Hypothesis | None:
        """The hypothesis on the joined vector, if the named parameters are linear in it."""
        if not is_algebraic([self.named], self.variables, self.view.model.basic_RVs):
            return None
        fit = affine_fit(self._values, np.vstack([self.probes, 30 * self.probes]))
        if not np.allclose(fit.actual, fit.predicted, 1e-9, 1e-9):
            return None
        rows = linear_rows(fit.matrix, fit.offset)
        return self.hypothesis.substituted(dict(zip(self.hypothesis.parameters, rows, strict=True)))

    @cached_property
    def polytope(self) -> Polytope:
        """The supports, and the linear constraints that always hold."""
        linear, (lower, upper, totals) = self._linearized, self.supports
        if self.hypothesis.nonlinear_equalities or (linear is None and self.hypothesis.equalities):
            raise ModelError(
                "An equality can merge parameters only if it is linear in the free variables. "
                "Write an about-equality with '~' and delta=."
            )
        rows = box_rows(lower, upper)
        if linear and len(linear.regions) == 1:
            rows += linear.regions[0].linear
        return Polytope.of(self.size, [*totals, *(linear.equalities if linear else ())], rows)

    @cached_property
    def hard_boundary(self) -> Hypothesis | None:
        """The constraints that the polytope leaves out, on the named parameters numbered from 0."""
        whole = replace(self.hypothesis, equalities=()).renumbered(self.hypothesis.parameters)
        if self._linearized is None or len(whole.regions) > 1:
            return whole
        curved = Region((), tuple(whole.nonlinear))
        return replace(whole, regions=(curved,)) if whole.nonlinear else None

    @property
    def is_polytope(self) -> bool:
        """Whether the supports and the hypothesis are all linear constraints."""
        return all(map(self._is_plain, self.variables)) and self.hard_boundary is None

    def _is_plain(self, variable: TensorVariable) -> bool:
        usual = (type(None), type(default_transform(variable)))
        transform = self.view.model.rvs_to_transforms[variable]
        return bool(support_of(variable)) and type(transform) in usual

    def passes(self, x: Array) -> NDArray[np.bool_]:
        """Return whether each point lies within the hard boundary."""
        if self.hard_boundary is None:
            return np.ones(len(x), dtype=bool)
        return self.hard_boundary.holds(dict(enumerate(self._values(x).T)))

    def log_indicator(self, named: TensorVariable) -> TensorVariable:
        """Return zero where the named parameters are within the hard boundary, else minus infinity."""
        if self.hard_boundary is None:
            return pt.zeros(())
        values = {k: named[k] for k in self.hard_boundary.parameters}
        regions = [
            pt.all([row.evaluate(values, pt) > 0 for row in region.rows])
            for region in self.hard_boundary.regions
        ]
        return pt.switch(pt.any(regions), 0.0, -np.inf)
