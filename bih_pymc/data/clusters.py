"""From a formula with one level of clusters to its fixed and its varying columns."""

import re
from dataclasses import dataclass

import pandas as pd

from bih_pymc.data.coding import RegressionDesign, fixed_design
from bih_pymc.data.columns import Factor, Names
from bih_pymc.data.design import Block, design_blocks
from bih_pymc.data.formulas import read_formula
from bih_pymc.errors import DataError, listing

MOST_FIXED, MOST_VARYING = 200, 10
_BAMBI = "Fit such a model with Bambi, and pass that to evaluate()."


@dataclass(frozen=True)
class ClusterDesign:
    """The terms that all rows share, and those whose `effects` vary between clusters."""

    fixed: RegressionDesign
    varying: list[Block]
    effects: tuple[str, ...]
    clusters: Factor


def read_clusters(formula: str, data: pd.DataFrame, as_is: Names) -> ClusterDesign:
    """Read the design of a two-level model."""
    variables = read_formula(formula, data, as_is)
    groupings = list(dict.fromkeys(grouping for _, grouping in variables.varying))
    if not groupings:
        raise DataError(f"{formula!r} names no clusters. Add (1 | cluster), or use regression().")
    if len(groupings) > 1 or len(groupings[0]) > 1:
        found = listing(":".join(grouping) for grouping in groupings)
        raise DataError(f"multilevel takes one level of clusters, not {found}. {_BAMBI}")
    if re.sub(r"`[^`]*`", "", formula).count("|") > 1:
        raise DataError(f"multilevel takes one bracket of correlated effects. {_BAMBI}")
    variables.settle()
    clusters = variables.factors[groupings[0][0]]
    varying_terms = [term for term, _ in variables.varying]
    if any(groupings[0][0] in term for term in (*variables.terms, *varying_terms)):
        raise DataError(f"{clusters.name!r} names the clusters, so it cannot be a predictor too.")
    if len(clusters) < 2:
        raise DataError(f"There is a single cluster in {clusters.name!r}. Use regression().")
    if len(clusters) == len(clusters.codes):
        raise DataError(
            f"Every row is a cluster of its own in {clusters.name!r}. Use regression()."
        )
    fixed = fixed_design(variables)
    varying = design_blocks(variables, varying_terms)
    varying.sort(key=lambda block: block.number is not None)
    effects = tuple(label for block in varying for label in block.labels)
    if len(effects) > MOST_VARYING or len(fixed.axis.labels) > MOST_FIXED:
        raise DataError(
            f"The limit is {MOST_FIXED} fixed and {MOST_VARYING} varying effects. {_BAMBI}"
        )
    return ClusterDesign(fixed, varying, effects, clusters)
