"""The coefficients of a linear predictor: their names, and which of them a default prior treats alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bih_pymc.data.choices import ChoiceDesign
from bih_pymc.data.clusters import Grouping
from bih_pymc.data.coding import RegressionDesign
from bih_pymc.data.columns import Factor
from bih_pymc.data.groups import GroupDesign
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array, Axis, Role, Variable
from bih_pymc.hypotheses.names import Derived
from bih_pymc.priors.layout import Layout, group_layout, term_layout


def cell_means(factors: Sequence[Factor], counts: NDArray[np.intp] | Array) -> Variable:
    """Describe the mean of each cell of some factors, given the number of rows in each."""
    empty = frozenset(np.flatnonzero(counts == 0).tolist())
    return Variable("mu", tuple(factor.axis for factor in factors), empty=empty, role=Role.MEAN)


@dataclass(frozen=True, eq=False)
class Predictor:
    """A design, the variables that hold its coefficients, and any marginal means."""

    design: GroupDesign | RegressionDesign
    variables: tuple[Variable, ...]
    dims: tuple[tuple[str, ...], ...]
    """The names of each variable's axes."""
    means: Derived | None = None
    groupings: Sequence[Grouping] = ()

    @classmethod
    def of(cls, design: GroupDesign | RegressionDesign, groupings: Sequence[Grouping] = ()) -> Self:
        """Give each column of a regression a coefficient; in an ANOVA, means `mu` and slopes `beta`."""
        if isinstance(design, RegressionDesign):
            beta = Variable("beta", (design.axis,), role=Role.COEFFICIENT)
            return cls(design, (beta,), (("term",),), design.marginal_means, groupings)
        variables = [cell_means(design.factors, _cell_counts(design))]
        dims = [tuple(factor.name for factor in design.factors)]
        if names := tuple(each.name for each in design.covariates):
            variables.append(Variable("beta", (Axis(names),), role=Role.COEFFICIENT))
            dims.append(("covariate",))
        return cls(design, tuple(variables), tuple(dims))

    @property
    def categories(self) -> str | None:
        """The name of the last factor, if its levels are the categories of the outcome."""
        return self.design.factors[-1].name if isinstance(self.design, ChoiceDesign) else None

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return sum(math.prod(variable.shape) for variable in self.variables)

    @cached_property
    def layout(self) -> Layout:
        """The cells and slopes that the default prior treats alike.

        The grouping with most clusters says which factors vary within people. A cell is informed by as
        many clusters as it has in the grouping with the fewest.
        """
        design, count = self.design, self.design.outcome.count
        if isinstance(design, GroupDesign):
            return group_layout(_cell_counts(design), design.covariates)
        ranked = sorted(
            (each.clusters for each in self.groupings), key=lambda each: (-len(each), each.name)
        )
        layout = term_layout(design.blocks, count, next(iter(ranked), None), design.weights)
        for clusters in ranked[1:]:
            fewer = term_layout(design.blocks, count, clusters).clusters
            layout = replace(layout, clusters=np.minimum(layout.clusters, fewer))
        return layout

    @cached_property
    def absorbed(self) -> Array:
        """The directions (p, r) in which a likelihood without a level does not change.

        In a Cox model that is the level itself. Among categories, it is anything that they all share.
        """
        if self.categories is None:
            return self.layout.constant[:, None]
        count = len(self.design.factors[-1])
        return np.eye(self.size // count).repeat(count, axis=0)

    @cached_property
    def identified(self) -> NDArray[np.intp]:
        """The coefficients that are left once the first of each `absorbed` direction is held at zero."""
        return np.delete(np.arange(self.size), (self.absorbed != 0).argmax(axis=0))

    @property
    def differences(self) -> Array:
        """The matrix that takes all coefficients to the `identified` ones."""
        unit = np.eye(self.size)
        return (unit - self.absorbed @ np.delete(unit, self.identified, axis=0))[self.identified]

    @cached_property
    def without_level(self) -> "Predictor":
        """The predictor whose coefficients are the `differences`."""
        return self._against_first_category() if self.categories else self._of_hazards()

    def _against_first_category(self) -> "Predictor":
        """Return `beta[term, category]` and `mu`, as log odds against the first category."""
        assert isinstance(self.design, ChoiceDesign)
        axis = self.design.factors[-1].axis
        others = replace(axis, labels=axis.labels[1:], references=axis.labels[:1])
        beta = Variable("beta", (self.design.plain.axis, others), role=Role.COEFFICIENT)
        means = self.means if len(self.design.factors) > 1 else None
        if means:
            variable = replace(means.variable, axes=(*means.variable.axes[:-1], others))
            means = Derived(variable, means.weights[..., 1:, self.identified])
        return replace(self, variables=(beta,), dims=(("term", "category"),), means=means)

    def _of_hazards(self) -> "Predictor":
        """Return that of a Cox model, whose baseline hazard absorbs the level. Its means add up to zero."""
        (first, *others), size = self.variables, self.size
        if size < 2:
            raise DataError("The formula has no term that could change the hazard.")
        means = self.means
        if first.role == Role.MEAN:
            words = (
                [f"{each.name}[{label}]" for label in each.axis.labels]
                for each in self.design.factors
            )
            cells = [":".join(each) for each in product(*words)]
            axis = Axis((*cells, *(label for each in others for label in each.axes[0].labels)))
            axis = replace(axis, references=(cells[0],))
            means = Derived(first, np.eye(len(cells), size).reshape(*first.shape, size))
        else:
            axis = first.axes[0]
        if means:
            weights = means.weights.reshape(-1, size)
            centre = np.delete(weights, list(means.variable.empty), axis=0).mean(axis=0)
            centred = np.where(
                np.isclose(means.weights, centre, 1e-12, 0), 0, means.weights - centre
            )
            means = Derived(means.variable, centred[..., 1:])
        beta = Variable("beta", (replace(axis, labels=axis.labels[1:]),), role=Role.COEFFICIENT)
        return replace(self, variables=(beta,), dims=(("term",),), means=means)


def _cell_counts(design: GroupDesign) -> Array:
    return np.bincount(design.cells, design.weights, len(design.blocks[0].labels)).astype(float)
