"""The coefficients of a linear predictor: their names, and which of them a default prior treats alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from bih_pymc.data.clusters import Grouping
from bih_pymc.data.coding import Design, RegressionDesign
from bih_pymc.data.columns import Factor
from bih_pymc.data.groups import GroupDesign, by_groups
from bih_pymc.errors import DataError, listed
from bih_pymc.hypotheses import Array, Axis, Role, Variable
from bih_pymc.hypotheses.names import Derived
from bih_pymc.models.linear.groups import cell_means
from bih_pymc.priors.layout import Layout, group_layout, term_layout


@dataclass(frozen=True, eq=False)
class Predictor:
    """A design, the variables that hold its coefficients, and any marginal means."""

    design: Design
    variables: tuple[Variable, ...]
    dims: tuple[tuple[str, ...], ...]
    """The names of each variable's axes."""
    layout: Layout
    factors: Sequence[Factor]
    terms: str
    """What the outcome depends on, in words that follow its name."""
    means: Derived | None = None

    @classmethod
    def of_groups(cls, design: GroupDesign) -> Self:
        """Give each cell a mean, and each covariate a slope."""
        factors, names = design.factors, tuple(each.name for each in design.covariates)
        counts = np.bincount(design.cells, minlength=len(design.blocks[0].labels))
        variables, dims = [cell_means(factors, counts)], [tuple(factor.name for factor in factors)]
        if names:
            variables.append(Variable("beta", (Axis(names),), role=Role.COEFFICIENT))
            dims.append(("covariate",))
        layout = group_layout(counts, design.covariates)
        return cls(
            design, tuple(variables), tuple(dims), layout, factors, by_groups(factors, names)
        )

    @classmethod
    def of_terms(cls, design: RegressionDesign, groupings: Sequence[Grouping] = ()) -> Self:
        """Give each column a coefficient.

        The grouping with most clusters says which factors vary within people. A cell is informed by as
        many clusters as it has in the grouping with the fewest.
        """
        count = len(design.outcome.values)
        beta = Variable("beta", (design.axis,), role=Role.COEFFICIENT)
        ranked = sorted(
            (each.clusters for each in groupings), key=lambda each: (-len(each), each.name)
        )
        layout = term_layout(design.blocks, count, next(iter(ranked), None))
        for clusters in ranked[1:]:
            fewer = term_layout(design.blocks, count, clusters).clusters
            layout = replace(layout, clusters=np.minimum(layout.clusters, fewer))
        terms = f" as a function of {design.predictors}"
        if groupings:
            terms += f", clustered by {listed(each.clusters.name for each in groupings)}"
        return cls(
            design, (beta,), (("term",),), layout, design.factors, terms, design.marginal_means
        )

    @property
    def differences(self) -> Array:
        """The matrix that takes the coefficients to those that are left once the first is made zero."""
        unit = np.eye(len(self.layout.constant))
        return unit[1:] - np.outer(self.layout.constant[1:], unit[0])

    @cached_property
    def without_level(self) -> "Predictor":
        """The coefficients as their `differences`, with marginal means that add up to zero."""
        (first, *others), size = self.variables, len(self.layout.constant)
        if size < 2:
            raise DataError("The formula has no term that could change the hazard.")
        means = self.means
        if first.role == Role.MEAN:
            words = (
                [f"{each.name}[{label}]" for label in each.axis.labels] for each in self.factors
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
