"""A prior under which `a > b > 0` and its mirror image `b > a > 0` are equally complex.

bain's prior has the covariance of the estimates, so it makes the order that starts with the
noisier estimate less specific than its mirror image. Where a hypothesis orders three things, or
the sizes of two, the covariance is therefore averaged over their permutations.

If the estimates are very unlike, full symmetry would reward an order although the estimates are
all tied. So the covariance moves only as far as keeps that reward below 3 to 1. No longer order
could be made symmetric within that limit, and so those keep the estimates' covariance.

`priors/mirror_images.py` serves the same law for the builders, whose prior starts from independent
coefficients and needs only equal widths.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
import scipy

from bih_pymc.hypotheses import Array, Expression, Hypothesis, linked, matrix_form, parameters_of
from bih_pymc.models.estimates.design import Design, FactorCells, as_cells
from bih_pymc.priors.cholesky import triangular

_MOST_ODDS = 2.8
"""The Bayes factor that tied estimates may give an order against its complement: safely below 3."""
_PROBES = np.array([[0.3, 1.7, 0.2], [1.1, 0.4, 0.9]])
"""Three pairs of values at which a constraint is compared with its mirror image. Any unrelated ones do."""


class _Order(NamedTuple):
    """An order of two or three cells of a factor."""

    factor: FactorCells
    cells: list[int]
    rows: Array
    """The two contrasts of all the estimates that are positive under the order."""
    wedges: int
    """1, or 2 if it also holds where both are negative, as an order of sizes does."""

    def images(self) -> Iterator[Array]:
        """Yield, for each permutation of the cells, the linear map that it is of all estimates."""
        places, coding, decoding = self.factor.places, self.factor.coding, self.factor.decoding
        for permutation in permutations(self.cells):
            image, moved = np.eye(self.rows.shape[1]), coding.copy()
            moved[self.cells] = coding[list(permutation)]
            image[np.ix_(places, places)] = decoding @ moved
            yield image

    def log_odds(self, cov_factor: Array) -> float:
        """Return the log odds of the order under a normal that is centred on its apex."""
        first, second = self.rows @ cov_factor
        correlation = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
        share = self.wedges * math.acos(np.clip(-correlation, -1 + 1e-15, 1 - 1e-15)) / math.tau
        return math.log(share / (1 - share))


def symmetric_cov_factor(
    cov_factor: Array, hypotheses: Sequence[Hypothesis], design: Design
) -> Array:
    """Return a factor of the prior covariance that favours no mirror image of some hypotheses."""
    found = (order for each in hypotheses for order in _short_orders(each, design, len(cov_factor)))
    # An order and its mirror image, as rivals, ask for the same move, which is made once.
    distinct = {(len(x.cells), *x.factor.places, *x.cells, x.wedges): x for x in found}
    for key in sorted(distinct):
        cov_factor = _averaged(cov_factor, distinct[key])
    return cov_factor


def _averaged(cov_factor: Array, order: _Order) -> Array:
    """Move a covariance towards its average over an order's permutations, as far as `_MOST_ODDS` allows."""
    images = [image @ cov_factor for image in order.images()]
    symmetric = np.hstack(images) / len(images) ** 0.5
    # At tied estimates, an order's fit is its mass under their own covariance.
    fits = [order.log_odds(image) for image in images]

    def excess(weight: float) -> float:
        mixed = (np.hstack([x * (1 - weight) ** 0.5, symmetric * weight**0.5]) for x in images)
        rewards = (fit - order.log_odds(each) for fit, each in zip(fits, mixed, strict=True))
        return max(rewards) - math.log(_MOST_ODDS)

    if np.ptp(fits) < 1e-9:
        return cov_factor
    weight = 1.0 if excess(1.0) <= 0 else scipy.optimize.brentq(excess, 0.0, 1.0)
    return triangular(np.hstack([cov_factor * (1 - weight) ** 0.5, symmetric * weight**0.5]))


def _short_orders(hypothesis: Hypothesis, design: Design, size: int) -> Iterator[_Order]:
    """Yield each order of three things or of two sizes, on parameters that the hypothesis does not tie."""
    tied = set(parameters_of(hypothesis.ties))
    for region in hypothesis.regions:
        for members in linked(map(design.links, region.linear)):
            rows = [region.linear[k] for k in members]
            named = parameters_of(rows)
            if len(rows) != 2 or not tied.isdisjoint(named):
                continue
            # An order of absolute values has been written as `a - b > 0 & a + b > 0`, or the reverse.
            weights = matrix_form(rows, named)[0]
            if len(named) == 2 and _are_sum_and_difference(weights):
                yield _order_of_sizes(named, size)
            elif factor := design.cells(named):
                yield from _order_of_three(matrix_form(rows, range(size))[0], factor)
        for row in filter(_compares_sizes, region.nonlinear):
            yield _order_of_sizes(sorted(row.parameters), size)


def _are_sum_and_difference(weights: Array) -> bool:
    first, second = weights.T
    return bool(np.allclose(abs(first), abs(second), atol=0) and weights.prod() < 0)


def _order_of_sizes(pair: list[int], size: int) -> _Order:
    sides = np.array([[1, -1], [1, 1]]) @ np.eye(size)[pair]
    return _Order(as_cells(pair), [0, 1], sides, 2)


def _order_of_three(rows: Array, factor: FactorCells) -> Iterator[_Order]:
    """Yield the order of two rows if they say `a > b > c`, where one end may be a constant."""
    weights = rows[:, factor.places] @ factor.decoding
    weights = (weights / np.abs(weights).max(axis=1, keepdims=True)).round(9)
    # The constant is one more cell, with the weight that makes each row a contrast.
    weights = np.column_stack([weights, -weights.sum(axis=1)])
    links = np.vstack([weights, weights.sum(axis=0)])
    if (np.count_nonzero(links, axis=1) == 2).all() and np.isin(links, (-1, 0, 1)).all():
        yield _Order(factor, np.flatnonzero(weights[:, :-1].any(axis=0)).tolist(), rows, 1)


def _compares_sizes(row: Expression) -> bool:
    """Return whether a row ignores the signs of its two parameters, and changes sign if they swap."""
    if len(named := sorted(row.parameters)) != 2:
        return False
    plain, swapped, negated = (
        row.evaluate(dict(zip(named, values, strict=True)))
        for values in (_PROBES, _PROBES[::-1], -_PROBES)
    )
    return bool(np.allclose(plain, -swapped, atol=0) and np.allclose(plain, negated, atol=0))
