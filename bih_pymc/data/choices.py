"""The design of a choice among categories, with a row and a set of coefficients for each category."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import helmert

from bih_pymc.data.clusters import Grouping
from bih_pymc.data.coding import RegressionDesign
from bih_pymc.data.design import crossed_with, each_level, kronecker
from bih_pymc.hypotheses import Array, Axis


@dataclass(frozen=True)
class ChoiceDesign(RegressionDesign):
    """Its last factor is the category."""

    plain: RegressionDesign
    """The design with one row for each observation."""

    @property
    def predictors(self) -> str:
        return self.plain.predictors


@dataclass(frozen=True)
class ChoiceGrouping(Grouping):
    """Each effect of the `plain` grouping, for each of the Helmert contrasts of the categories.

    The contrasts are independent and alike, so the log odds of any two categories have the plain covariance.
    """

    plain: Grouping

    @cached_property
    def centring(self) -> Array:
        return kronecker(
            [self.plain.centring, np.eye(len(self.effects) // len(self.plain.effects))]
        )


def by_category(
    design: RegressionDesign, groupings: Sequence[Grouping], axis: Axis
) -> tuple[ChoiceDesign, list[Grouping]]:
    """Cross every fixed and random term with the categories."""
    count, size = len(design.outcome.values), len(axis.labels)
    taken = {each.name for each in design.factors} | design.user_columns.raw.keys()
    factor = each_level("category" + "_" * ("category" in taken), axis, count)
    rows, blocks = np.arange(count).repeat(size), crossed_with(design.blocks, factor, np.eye(size))
    crossed = ChoiceDesign(
        blocks,
        design.outcome.taking(rows),
        design.notes,
        Axis(tuple(label for block in blocks for label in block.labels)),
        [*(replace(each, codes=each.codes[rows]) for each in design.factors), factor],
        design,
        user_columns=design.user_columns.taking(rows),
    )
    contrasts = -helmert(size).T / 2**0.5
    return crossed, [
        ChoiceGrouping(
            replace(each.clusters, codes=each.clusters.codes[rows]),
            [crossed_with(bracket, factor, contrasts) for bracket in each.brackets],
            each.weights[rows],
            each,
        )
        for each in groupings
    ]
