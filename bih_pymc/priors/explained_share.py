"""The default prior where a hypothesis compares `R2` with a constant.

The usual prior is wide enough for each slope alone, so many slopes together make a large R2 all but
certain a priori. "R2 < 0.1" would then win on data whose R2 is 0.15. So all that R2 depends on is
scaled by one factor, until the constant is its prior median. If the data show R2 to be larger than
that, their lower limit takes the constant's place, so that the prior still covers them.
"""

from collections.abc import Sequence, Set

import numpy as np
from scipy.special import chdtri

from bih_pymc.hypotheses import Array, Hypothesis, matrix_form
from bih_pymc.hypotheses.expressions import ModelFunction
from bih_pymc.priors.cholesky import triangular, with_marginal
from bih_pymc.priors.pilot import PilotEstimate
from bih_pymc.priors.widths import QUANTILE


def centred_on_share(
    fit: PilotEstimate, chol: Array, hypotheses: Sequence[Hypothesis], given: Set[int]
) -> Array:
    """Return the scaled Cholesky factor, for hypotheses whose variances stand at their estimates."""
    bounds = {
        -row.constant / weight: call
        for each in hypotheses
        for row in each.nonlinear
        for call, weight in row.calls
        if isinstance(call.function, ModelFunction)
        and call.function.is_share_of_squares
        and len(row.calls) + len(row.terms) == 1
        and 0 < -row.constant / weight < 1
        and given.isdisjoint(row.parameters)
    }
    if not bounds:
        return chol
    share, call = (min(bounds) + max(bounds)) / 2, next(iter(bounds.values()))
    assert isinstance(call.function, ModelFunction)
    size = call.function.n_tested
    rows = matrix_form(call.arguments[:size], range(len(chol)))[0]
    at_one = call.function.at(
        np.array([*np.eye(size)[0], *(x.constant for x in call.arguments[size:])]), np
    )
    wanted = share / (1 - share) * (1 / at_one - 1)
    noise = _quantile_of_squares(rows @ fit.errors, QUANTILE)
    lower = max(np.linalg.norm(rows @ fit.estimates) - noise**0.5, 0) ** 2
    factor = (max(wanted, lower) / _quantile_of_squares(rows @ chol, 0.5)) ** 0.5
    return with_marginal(chol, rows, factor * triangular(rows @ chol))


def _quantile_of_squares(factor: Array, probability: float) -> float:
    """Return a quantile of the squared length of a centred normal vector, by Satterthwaite's (1946) rule."""
    cov = factor @ factor.T
    df = np.trace(cov) ** 2 / (cov**2).sum()
    return float(np.trace(cov) * chdtri(df, 1 - probability) / df)
