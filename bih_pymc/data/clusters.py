"""From a formula with brackets to its fixed columns, and those that vary between clusters."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from bih_pymc.data.coding import RegressionDesign, fixed_design
from bih_pymc.data.columns import Factor
from bih_pymc.data.design import INTERCEPT, Block, cells_of, design_blocks
from bih_pymc.data.formulas import Term, Variables
from bih_pymc.errors import DataError, joined, listing
from bih_pymc.hypotheses import Axis
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.names import as_number

MOST_FIXED, MOST_VARYING = 200, 10
"""The limits on the columns, above what studies bring. A covariance of 10 effects has 55 parameters."""
_BAMBI = "Fit such a model with Bambi, and pass that to evaluate()."


@dataclass(frozen=True)
class Grouping:
    """Some clusters, and the columns of each bracket of correlated effects that vary between them."""

    clusters: Factor
    brackets: list[list[Block]]
    weights: Array
    """How many observations each row stands for."""

    @property
    def varying(self) -> list[Block]:
        """The columns of all brackets."""
        return [block for bracket in self.brackets for block in bracket]

    @property
    def effects(self) -> tuple[str, ...]:
        """The labels of those columns."""
        return tuple(label for block in self.varying for label in block.labels)

    @property
    def sd_labels(self) -> tuple[str, ...]:
        """The label of each effect's SD: `school` for an intercept, and `x|school` for a slope."""
        name = self.clusters.name
        return tuple(name if label == INTERCEPT else f"{label}|{name}" for label in self.effects)

    @cached_property
    def centring(self) -> Array:
        """The matrix that takes effects to those whose intercept is at the means of its bracket."""
        matrix, shares, start = np.eye(len(self.effects)), self.weights / self.weights.sum(), 0
        for blocks in self.brackets:
            means = np.concatenate([block.summed(shares) for block in blocks])
            if blocks[0].labels == (INTERCEPT,):
                matrix[start, start : start + len(means)] = means
            start += len(means)
        return matrix


def cluster_design(
    formula: str, variables: Variables, allows_single_rows: bool
) -> tuple[RegressionDesign, list[Grouping]]:
    """Code the shared terms and each grouping. Only counts allow an effect for each single row."""
    if not variables.varying:
        raise DataError(f"{formula!r} names no clusters. Add (1 | cluster), or use regression().")
    variables.settle()
    predictors = [*variables.terms, *(term for terms, _ in variables.varying for term in terms)]
    brackets: dict[frozenset[str], tuple[Term, list[list[Term]]]] = {}
    for terms, names in variables.varying:
        _require_no_predictor(variables, names, predictors)
        brackets.setdefault(frozenset(names), (names, []))[1].append(terms)
    groupings = [_grouping(variables, *each) for each in brackets.values()]
    for clusters in (grouping.clusters for grouping in groupings):
        if len(clusters) < 2:
            raise DataError(f"There is a single cluster in {clusters.name!r}. Use regression().")
        if len(clusters) == variables.outcome.count and not allows_single_rows:
            raise DataError(
                f"Every row is a cluster of its own in {clusters.name!r}. Use regression()."
            )
    for one, other in combinations(groupings, 2):
        _require_distinct(one, other)
    variables.notes.extend(note for each in groupings for note in _within(variables, each))
    fixed = fixed_design(variables)
    widest = max(len(grouping.effects) for grouping in groupings)
    if widest > MOST_VARYING or len(fixed.axis.labels) > MOST_FIXED:
        raise DataError(
            f"The limit is {MOST_FIXED} fixed and {MOST_VARYING} varying effects. {_BAMBI}"
        )
    return fixed, groupings


def _within(variables: Variables, grouping: Grouping) -> list[str]:
    """Say which groups vary within clusters, since ids that each group counts from 1 look the same."""
    clusters, names = grouping.clusters, []
    for name in variables.fixed:
        if (factor := variables.factors.get(name)) is not None:
            label, values = factor.name, factor.codes.astype(float)
        else:
            label, values = name, variables.numbers[name][0].values
            if not ((values == values.min()) | (values == values.max())).all():
                continue
        one_of_each = np.empty(len(clusters))
        one_of_each[clusters.codes] = values
        if (values != one_of_each[clusters.codes]).any():
            names.append(label)
    if not names:
        return []
    group = names[0] if names[0] in variables.factors else f"C({names[0]})"
    verb = "varies" if len(names) == 1 else "vary"
    return [
        f"{joined(names)} {verb} within {clusters.name}. If each {names[0]} has clusters of its own "
        f"that only share their labels, write (1 | {group}:{clusters.name})."
    ]


def _require_no_predictor(variables: Variables, names: Term, predictors: list[Term]) -> None:
    """Refuse clusters that a fixed term tells apart, and numbers that are a slope and labels at once."""
    for name in (name for name in names if any(name in term for term in predictors)):
        factor = variables.factors[name]
        if len(names) == 1:
            raise DataError(f"{factor.name!r} names the clusters, so it cannot be a predictor too.")
        if name == factor.name and all(as_number(x) is not None for x in factor.axis.labels):
            raise DataError(
                f"{name!r} holds numbers, and both names clusters and is a predictor. Write "
                f"C({name}) wherever it stands for groups."
            )


def _grouping(variables: Variables, names: Term, brackets: list[list[Term]]) -> Grouping:
    coded = [design_blocks(variables, terms) for terms in brackets]
    for blocks in coded:
        blocks.sort(key=lambda block: block.number is not None)
    clusters, weights = (
        _crossed([variables.factors[name] for name in names]),
        variables.outcome.weights,
    )
    grouping = Grouping(
        clusters, coded, np.ones(len(clusters.codes)) if weights is None else weights
    )
    if not all(coded) or len(set(grouping.effects)) < len(grouping.effects):
        raise DataError(
            f"The brackets of {grouping.clusters.name!r} must hold each effect once, but they hold "
            f"{listing(grouping.effects) or 'none'}. A second one starts with 0, as in (0 + x | g)."
        )
    return grouping


def _crossed(factors: list[Factor]) -> Factor:
    """Return the combinations of labels that occur, as one factor."""
    if len(factors) == 1:
        return factors[0]
    _, firsts, codes = np.unique(cells_of(factors), return_index=True, return_inverse=True)
    parts = (np.array(factor.axis.labels)[factor.codes[firsts]].tolist() for factor in factors)
    labels = tuple(map(":".join, zip(*parts, strict=True)))
    return Factor(":".join(factor.name for factor in factors), codes, Axis(labels))


def _require_distinct(one: Grouping, other: Grouping) -> None:
    pairs = pd.unique(cells_of([one.clusters, other.clusters]))
    is_same = len(one.clusters) == len(other.clusters) == len(pairs)
    if is_same and not set(one.effects).isdisjoint(other.effects):
        raise DataError(
            f"{one.clusters.name!r} and {other.clusters.name!r} make the same clusters, so their "
            "effects cannot be told apart. Leave one out."
        )
