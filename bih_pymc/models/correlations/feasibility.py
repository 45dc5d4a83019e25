"""Whether linear constraints leave any correlation matrix, and one that they do leave.

The least eigenvalue of a matrix is concave in its entries, so its maximum under the constraints decides
(Boyd & Vandenberghe, 2004). It is not smooth, and so a soft minimum is maximised, ever less soft.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import LinearConstraint, minimize
from scipy.special import logsumexp, softmax

from bih_pymc.errors import HypothesisError
from bih_pymc.hypotheses import Array, Expression, Hypothesis, matrix_form, parameters_of
from bih_pymc.models.correlations.matrices import MatrixBlock, below

_SOFTNESS = 10.0 ** -np.arange(1, 7)
"""Each starts from the optimum of the one before. Matrices within the last of singular count as none."""


def inner_entries(
    block: MatrixBlock, ties: Sequence[Expression], rows: Sequence[Expression] = ()
) -> Array | None:
    """Return entries that meet some constraints and make positive definite matrices; None if none do."""
    entries = np.zeros(len(block.positions))
    if not any(row.constant for row in ties) and all(row.constant >= 0 for row in rows):
        return entries
    matrix, constants = matrix_form([*ties, *rows], block.positions)
    is_tie = np.arange(len(matrix)) < len(ties)
    sides = (is_tie, -constants[is_tie]), (~is_tie, np.inf)
    limits = [LinearConstraint(matrix[k], -constants[k], upper) for k, upper in sides if k.any()]

    def shortfall(entries: Array, softness: float) -> tuple[float, Array]:
        values, axes = np.linalg.eigh(block.matrices(entries))
        gradient = axes * softmax(-values / softness)[:, None] @ axes.mT
        by_entry = gradient[:, *below(len(block.columns))].ravel()
        return softness * float(logsumexp(-values / softness)), -2 * by_entry

    for softness in _SOFTNESS:
        options = {"jac": True, "method": "SLSQP", "constraints": limits, "tol": softness / 1e3}
        found = minimize(shortfall, entries, (softness,), **options)
        if np.linalg.eigvalsh(block.matrices(entries := found.x)).min() > softness:
            return entries
        # The soft minimum lies at most `softness * log(eigenvalues)` below the true one.
        if found.fun > softness * (1 + math.log(len(block.groups) * len(block.columns))):
            break
    return None


def possible(hypothesis: Hypothesis, size: int) -> Hypothesis:
    """Drop the regions that hold no correlation matrix of so many columns, and refuse if all are such."""
    ties, regions = hypothesis.equalities, []
    for region in hypothesis.regions:
        block = MatrixBlock.named(parameters_of([*ties, *region.linear]), size)
        if len(block.columns) < 3 or inner_entries(block, ties, region.linear) is not None:
            regions.append(region)
    if not regions:
        raise HypothesisError(
            f"{hypothesis.name} is impossible: no columns can have these correlations at once, "
            "since their matrix would not be positive definite."
        )
    return replace(hypothesis, regions=tuple(regions))
