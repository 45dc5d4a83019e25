"""Name the odds ratios of a table by their labels, and not by their cells."""

import numpy as np

from bih_pymc.hypotheses import Expression
from bih_pymc.hypotheses.names import Parameters, Variable
from bih_pymc.probability.dirichlet.products import Monomial, UnfitError, weights_of


def spelled_odds_ratios(row: Expression, parameters: Parameters) -> str:
    """Write an odds ratio or its logarithm, or a difference of two. Anything else gives no text."""
    table = next(iter(parameters.variables.values()))
    if not table.sums_over or max(row.parameters) >= np.prod(table.shape):
        return ""
    try:
        weights = weights_of(row)
    except UnfitError:
        return ""
    quantities = sorted(weights, key=lambda quantity: -weights[quantity])
    names = [_odds_ratio(quantity, table) for quantity in quantities]
    if not all(names) or [weights[quantity] for quantity in quantities] not in ([1], [1, -1]):
        return ""
    return " less ".join(names)


def _odds_ratio(quantity: Monomial, table: Variable) -> str:
    """Return "the odds ratio of a/b by c/d at factor=e", if that is what a quantity is."""
    sums = sorted(quantity.powers, key=lambda item: (-item[1], min(item[0])))
    if [power for _, power in sums] != [1, 1, -1, -1]:
        return ""
    # Each sum must be all combinations of some labels of each factor.
    places = [np.unravel_index(list(cells), table.shape) for cells, _ in sums]
    boxes = [[tuple(np.unique(along).tolist()) for along in each] for each in places]
    if [np.prod(list(map(len, box))) for box in boxes] != [len(cells) for cells, _ in sums]:
        return ""
    compared, strata = [], []
    for axis, a, d, b, c in zip(table.axes, *boxes, strict=True):
        first, second = ("+".join(axis.labels[k] for k in each) for each in (a, d))
        if {a, d} != {b, c}:
            return ""
        if a != d:
            compared.append(f"{first}/{second}")
        elif len(a) < len(axis.labels):
            strata.append(f"{axis.name}={first}")
    if len(compared) != 2:
        return ""
    name = "the log odds ratio" if quantity.is_log else "the odds ratio"
    return f"{name} of {' by '.join(compared)}" + (f" at {', '.join(strata)}" if strata else "")
