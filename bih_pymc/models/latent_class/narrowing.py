"""The default prior of rates that a hypothesis ties by many contrasts.

Under uniform priors each contrast pays for the whole width, so a long tie wins against its own
likelihood ratio test. The tied rates get Beta priors with their mode on the tie instead:

1. EM fits the model under the tie, from each labelling of the free fit. The best says which
   classes the tie is about, and gives the likelihood ratio test.
2. The free fit's expected successes and failures stand in for binomial data. Since people's classes
   are not known, they are scaled down until they give the same likelihood ratio.
3. For such data the tie's Bayes factor is known at any concentration, and `width_factor` picks one.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.special import betaln, xlogy

from bih_pymc.hypotheses import Array, Expression, Hypothesis, matrix_form
from bih_pymc.hypotheses.expressions import solutions
from bih_pymc.hypotheses.relations import range_edges
from bih_pymc.models.latent_class.labellings import Labellings
from bih_pymc.models.latent_class.likelihood import LatentClasses
from bih_pymc.models.latent_class.modes import SETTLED, class_modes, run_em
from bih_pymc.priors.many_contrasts import SMALL_TIE, width_factor

_STARTS, _STEPS = 24, 300
"""The labellings that start EM, which are all those of four classes, and its most steps."""
_ADDED = 0.01
"""Added to each expected count, it keeps the rates off 0 and 1 and leaves the likelihood as it is."""
_EDGE = 1e-9
"""How near to 0 or 1 a tied rate may come. It is below one in any sample, and its variance is not zero."""
_PROJECTIONS = 10
"""Steps of reweighted least squares. A plain tie needs two."""
_MOST_CONCENTRATION = 1e4
"""In multiples of the data. A prior is as good as a point there, and beyond it `betaln` loses digits."""


def narrowed_shapes(model: LatentClasses, hypotheses: Sequence[Hypothesis]) -> Array | None:
    """Return `LatentClasses.shapes` for a call; None if no hypothesis ties many contrasts."""
    rates = model.places[:, :-1]
    found = [(each, _contrasts(each, rates.size)) for each in hypotheses]
    if not (long := [(each, rows) for each, rows in found if len(rows) > SMALL_TIE]):
        return None
    # The prior must not depend on the call's seed.
    modes = class_modes(model, np.random.default_rng(0))
    # Under so weak a prior, EM maximises the likelihood.
    model = replace(model, alpha=_ADDED)
    best = run_em(model, modes, _STEPS)[0]
    added = np.zeros((2, rates.size))
    for hypothesis, rows in long:
        own = _added_shapes(model, best, hypothesis, _Tie(*matrix_form(rows, range(rates.size))))
        # A rate that several hypotheses tie takes the narrowest of their priors.
        added = np.where(own.sum(axis=0) > added.sum(axis=0), own, added)
    return 1 + added[:, rates]


def _contrasts(hypothesis: Hypothesis, rates: int) -> list[Expression]:
    """Return independent linear functions of the rates that a hypothesis holds at zero, or near it."""
    shared = Counter(row for region in hypothesis.regions for row in set(region.linear))
    edges = [
        x.normalized() for x in range_edges(hypothesis) if shared[x] == len(hypothesis.regions)
    ]
    constants = {Expression(edge.terms): edge.constant for edge in edges}
    # A range of one rate, as in `0.2 < p[1, a] < 0.8`, restricts its level and compares nothing.
    middles = [
        Expression(row.terms, (constant - constants[-row]) / 2)
        for row, constant in constants.items()
        if len(row.terms) > 1 and -row in constants
    ]
    rows = [row for row in (*hypothesis.equalities, *middles) if max(row.parameters) < rates]
    return [Expression(((k, 1.0),)) - value for k, value in solutions(rows).items()]


@dataclass(frozen=True)
class _Tie:
    """The independent constraints `matrix @ rates + constants = 0`."""

    matrix: Array
    constants: Array

    def fitted(self, counts: Array) -> Array:
        """Return the tied rates that best fit some failures and successes, of shape (n, 2, rates).

        The fit is by iteratively reweighted least squares, with Lagrange multipliers.
        """
        sizes = counts.sum(axis=1)
        free = counts[:, 1] / sizes
        misses, rates = free @ self.matrix.T + self.constants, np.full(free.shape, 0.5)
        for _ in range(_PROJECTIONS):
            before, weighted = rates, self.matrix * (rates * (1 - rates) / sizes)[:, None]
            multipliers = np.linalg.solve(weighted @ self.matrix.T, misses[..., None])
            rates = (free - (weighted * multipliers).sum(axis=1)).clip(_EDGE, 1 - _EDGE)
            if np.abs(rates - before).max() < _EDGE:
                break
        return rates


def _added_shapes(model: LatentClasses, best: Array, hypothesis: Hypothesis, tie: _Tie) -> Array:
    """Return what one hypothesis adds to the uniform shapes, under the labels of the `best` fit."""
    matrix, is_tied, rates = tie.matrix, tie.matrix.any(axis=0), model.places[:, :-1]
    starts = best[Labellings(hypothesis, model.places).sources]
    misses = ((starts[:, : rates.size] @ matrix.T + tie.constants) ** 2).sum(axis=1)
    tied = run_em(model, starts[misses.argsort()[:_STARTS]], _STEPS, tie.fitted)[:1]
    # The tie may split the people in another way, so it is set against the free fit that is nearest.
    freed = run_em(model, tied, _STEPS)
    low, near, high = model.at(np.vstack([tied, freed, best])).log_likelihood
    p_value = float(scipy.special.chdtrc(len(matrix), 2 * max(high - low, near - low, 0.0)))

    counts = model.at(freed).counts + _ADDED
    centre = tie.fitted(counts)[0]
    modes, counts = np.array([1 - centre, centre]), counts[0]
    log_ratio_if_known = xlogy(counts, counts / counts.sum(axis=0) / modes).sum()
    if log_ratio_if_known > max(near - low, SETTLED):
        counts *= max(near - low, SETTLED) / log_ratio_if_known
    binomials = _Binomials(counts[:, is_tied], modes[:, is_tied], matrix[:, is_tied])
    width = width_factor(binomials.log_marginal, len(matrix), p_value)
    added = binomials.concentration(width) * modes * is_tied
    order = matched_classes(best[rates], freed[0, rates])
    return added[:, rates[order].ravel()]


def matched_classes(reference: Array, rates: Array) -> NDArray[np.intp]:
    """Return the order of some classes, given as rows, that brings them nearest to a reference."""
    distances = ((reference[:, None] - rates) ** 2).sum(axis=2)
    return np.asarray(scipy.optimize.linear_sum_assignment(distances)[1])


@dataclass(frozen=True)
class _Binomials:
    """Independent counts of failures and successes, with their best fitting chances under a tie."""

    counts: Array
    modes: Array
    """Both have shape (2, tied rates), for failure and success."""
    matrix: Array

    def concentration(self, width: float) -> float:
        """Return the number of observations that a prior is worth, at a share of the uniform's width.

        Worth k observations, a Beta prior has a variance in proportion to 1 / (k + 3).
        """
        return min(3 / width**2 - 3, _MOST_CONCENTRATION * (1 + float(self.counts.sum())))

    def log_marginal(self, width: float) -> float:
        """Return the log Bayes factor against the tie, whose free rates take Laplace's approximation."""
        concentration, sizes = self.concentration(width), self.counts.sum(axis=0)
        shapes = 1 + concentration * self.modes
        free = (betaln(*(shapes + self.counts)) - betaln(*shapes)).sum()
        variances = ((sizes * self.modes + 0.5) / (sizes + 1)).prod(axis=0)
        before, after = (
            self._log_volume(each / variances) for each in (concentration, concentration + sizes)
        )
        return float(free - xlogy(self.counts, self.modes).sum() - (after - before))

    @cached_property
    def _directions(self) -> Array:
        return np.asarray(scipy.linalg.null_space(self.matrix))

    def _log_volume(self, precisions: Array) -> float:
        """Return the log width of a peak along the tie, up to a constant."""
        # A normal of precision 1 is about as wide as a uniform common rate of several items.
        along = (self._directions.T * (precisions + 1)) @ self._directions
        return float(np.linalg.slogdet(along)[1]) / -2
