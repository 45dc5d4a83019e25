"""Limits on what an equality or a range gains from the width of the default prior.

A tie is what one hypothesis sets equal or keeps within ranges. The prior of its contrasts is
narrowed until their marginal likelihood, in a normal approximation, reaches both of these:

1. That which `many_contrasts` allows a tie of its size.
2. A share of what the tie would have alone. Otherwise `a = b < c` would win by more, the further
   away `c` is, since the prior must cover `c`.
"""

import math
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np
import scipy

from bih_pymc.hypotheses import Array, Expression, Hypothesis, Region, matrix_form
from bih_pymc.priors.boundaries import ranges_and_signs
from bih_pymc.priors.cholesky import DEPENDENCE, triangular, unit_rows
from bih_pymc.priors.many_contrasts import MOST_GAIN, SMALL_TIE, NormalContrasts, width_reaching
from bih_pymc.priors.pilot import PilotEstimate
from bih_pymc.probability.constants import RANK_TOLERANCE

_NOTABLE = 0.9
"""A prior that keeps more of its width than this moves no estimate by enough to mention."""


@dataclass(frozen=True, eq=False)
class _WhitenedTie:
    """A tie's independent contrasts, `rows @ coefficients`, scaled so that their errors are standard normal."""

    name: str
    rows: Array
    estimates: Array
    values: Array
    """What the tie holds them at; for a range, its middle."""

    @classmethod
    def of(cls, fit: PilotEstimate, tie: Hypothesis) -> "_WhitenedTie":
        matrix, constants = matrix_form(tie.constraints, range(len(fit.estimates)))
        errors = matrix @ fit.errors
        lengths = np.linalg.norm(errors, axis=1, keepdims=True)
        left, sizes, _ = np.linalg.svd(errors / lengths, full_matrices=False)
        is_kept = sizes > RANK_TOLERANCE * sizes[0]
        whitener = (left[:, is_kept] / sizes[is_kept]).T / lengths.T
        rows = whitener @ matrix
        return cls(tie.name, rows, rows @ fit.estimates, -whitener @ constants)

    def offsets(self, mean: Array) -> Array:
        """Return the part of the prior mean that shrinks with the width.

        A rival constant can hold that mean off the tie. Narrowing around it would then not help a
        large tie, so that shrinks towards its own values.
        """
        if len(self.rows) <= SMALL_TIE:
            return np.zeros(len(self.rows))
        return np.asarray(self.rows @ mean - self.values)

    def under(self, mean: Array, chol: Array) -> NormalContrasts:
        """Return the contrasts under a normal prior of the coefficients."""
        deviations = self.estimates - self.rows @ mean
        return NormalContrasts.of(deviations, self.rows @ chol, self.offsets(mean))


def tie_of(hypothesis: Hypothesis, size: int) -> Hypothesis:
    """Return only the linear equalities and ranges on the first `size` parameters."""
    equalities = tuple(row for row in hypothesis.equalities if row.terms[-1][0] < size)
    first, *others = (ranges_and_signs(region, size)[0] for region in hypothesis.regions)
    ranges = tuple(row for row in first if all(row in other for other in others))
    return replace(
        hypothesis, regions=(Region(ranges),), equalities=equalities, nonlinear_equalities=()
    )


def narrowed(
    fit: PilotEstimate,
    mean: Array,
    chol: Array,
    hypotheses: Sequence[Hypothesis],
    given: Set[int],
    alone: Callable[[Hypothesis], tuple[Array, Array]],
) -> tuple[Array, Array, list[str]]:
    """Return a prior's mean and Cholesky factor under which no tie gains more than it may, and notes.

    `alone` gives the same two for a tie without the rest of the call. A tie on a
    coefficient whose SD the user has `given` stays as it is.
    """
    size, wanted, notes = len(chol), dict[_WhitenedTie, float](), list[str]()
    for hypothesis in hypotheses:
        only = tie_of(hypothesis, size)
        if not only.parameters or not given.isdisjoint(only.parameters):
            continue
        is_whole_call = hypotheses == (only,)
        if is_whole_call and len(only.constraints) <= SMALL_TIE:
            continue
        tie = _WhitenedTie.of(fit, only)
        wanted[tie] = tie.under(mean, chol).allowed_log_marginal
        if not is_whole_call:
            if_alone = tie.under(*alone(only)).allowed_log_marginal
            wanted[tie] = max(wanted[tie], if_alone - math.log(MOST_GAIN))
    # Narrowing one tie helps those that overlap it, so the one that needs most goes first.
    while wanted:
        shares = {x: width_reaching(x.under(mean, chol).log_marginal, wanted[x]) for x in wanted}
        tie = min(shares, key=lambda each: shares[each])
        if shares[tie] < 1:
            mean, chol = _shrunk(mean, chol, tie, shares[tie], _orders(hypotheses, size))
        if shares[tie] < _NOTABLE and len(tie.rows) > SMALL_TIE:
            notes.append(
                f"{tie.name} ties {len(tie.rows)} contrasts, so their prior was narrowed to "
                f"{shares[tie]:.2g} of its usual width. That draws their estimates together."
            )
        wanted = {x: value for x, value in wanted.items() if x is not tie and shares[x] < 1}
    return mean, chol, notes


def _orders(hypotheses: Sequence[Hypothesis], size: int) -> Array:
    """Return the one-sided constraints whose joint complexity a new shape could change."""
    plain = (region for each in hypotheses if not each.has_equality for region in each.regions)
    cones = (ranges_and_signs(region, size)[1] for region in plain)
    rows = {Expression(x.terms) / x.terms[0][1]: None for cone in cones if cone[1:] for x in cone}
    return matrix_form(list(rows), range(size))[0]


def _shrunk(
    mean: Array, chol: Array, tie: _WhitenedTie, share: float, orders: Array
) -> tuple[Array, Array]:
    """Multiply some contrasts by a share, and leave the constraints of rival orders as they are.

    Scaling `b - a` but not `c - b` keeps their correlation, and so the complexity of `a < b < c`.
    Where not all such constraints can stay, they change least in the sum of their squares.
    """
    # In standard normal coordinates, `axes` span the tie and `directions` undo it.
    axes, triangle = np.linalg.qr((tie.rows @ chol).T)
    others = unit_rows(orders @ chol)
    outside = others - others @ axes @ axes.T
    directions = axes - scipy.linalg.pinv(outside, atol=DEPENDENCE) @ others @ axes
    change = (share - 1) * chol @ directions
    moved = mean + change @ np.linalg.solve(triangle.T, tie.offsets(mean))
    return moved, triangular(chol + change @ axes.T)
