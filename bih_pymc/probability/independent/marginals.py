"""Orders, bounds and ties on independent parameters with any continuous distributions.

1. Tied parameters become one, whose density is the product of theirs. A parameter that is fixed at
   a constant leaves its density there as a factor.
2. The union of the hypothesis's regions is cut into disjoint cells. Each cell is a product of partial
   orders on separate parameters.
3. Each order is mapped to an axis on which its densities are smooth, and integrated between their
   quantiles by `quadrature.py`.
4. If the mass is too near 1 to leave digits for the rest, the complement is integrated instead.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, logit, ndtr

from bih_pymc.hypotheses import Array, Expression, Hypothesis, Region, linked, parameters_of
from bih_pymc.hypotheses.cells import carve, covers_everything
from bih_pymc.hypotheses.posets import Poset
from bih_pymc.probability.estimate import Estimate, Mass, Route
from bih_pymc.probability.independent.orders import Order, as_order
from bih_pymc.probability.independent.quadrature import tabulated_mass
from bih_pymc.probability.singularities import unsettled_error

_TAILS = ndtr(-np.array([8.3, 6.5, 4.7, 3.0, 1.0]))
"""The tail probabilities at which panels end. For a normal they lie about 2 SDs apart. The furthest is
below the rounding of 1."""
_OUTWARDS = 4.0 ** np.arange(-4, 2)
"""Further ends of panels beyond a bound in a far tail, in widths of the widest panel. They are dense
next to the bound, where the density falls steeply."""
_MOST_CELLS, _MOST_PANELS = 128, 3000
"""Limits on the cells of a union and on the first panels of an order, past which simulation is cheaper."""
_COMPLEMENT_ERROR = 1e-4
"""The relative error up to which 1 - mass will do. It is a hundredth of the default precision."""
_DECAY = 12.0
"""How far the log of a product of densities must have fallen at both ends. That is to 6e-6 of its peak."""
_NEAR_ZERO = np.array([1e-200, 1e-100])
"""Two points at which only the leading power of a density near zero is left."""
_CUT_TAILS = 1e-7
"""The most that the tails beyond the reach of floating point can add."""


@dataclass(frozen=True)
class Marginal:
    """The distribution of one parameter."""

    distribution: Any
    """It has `logpdf`, `support`, `ppf` and `isf`, as SciPy's have. Its quantiles may be rough."""
    arguments: tuple[float, ...]
    """What those methods take last, such as shapes, a location and a scale."""

    def log_density(self, x: Array | float) -> Array:
        return self.distribution.logpdf(x, *self.arguments)

    @cached_property
    def quantiles(self) -> Array:
        """The ends of the support, and between them quantiles that reach far into both tails."""
        low, high = self.distribution.support(*self.arguments)
        with np.errstate(divide="ignore"):
            lower = self.distribution.ppf(_TAILS, *self.arguments)
            upper = self.distribution.isf(_TAILS, *self.arguments)
        # Some distributions round their furthest quantile onto the end of the support.
        upper[0] = upper[0] if np.isfinite(upper[0]) else 2 * upper[1] - upper[2]
        return np.array([low, *lower, *upper[::-1], high])


def independent_mass(marginals: Mapping[int, Marginal], hypothesis: Hypothesis) -> Mass | None:
    """Integrate a hypothesis, given the distribution at each position that it names.

    The result is None if the hypothesis has more than orders, bounds and ties, or is too hard.
    """
    if hypothesis.nonlinear or (merged := _merge_ties(marginals, hypothesis)) is None:
        return None
    members, log_density = merged
    regions = hypothesis.regions
    if not hypothesis.has_equality and covers_everything(regions):
        return Mass(Estimate(0.0))
    inside = _union_mass(members, [(region, regions[:k]) for k, region in enumerate(regions)])
    if inside is None or hypothesis.has_equality:
        return Mass(inside * Estimate(log_density)) if inside else None
    if inside.log_value < 0 and inside.complement().mcse < _COMPLEMENT_ERROR:
        return Mass(inside, inside.complement())
    outside = _union_mass(members, [(Region(), regions)])
    if outside is None or outside.log_value > -math.inf:
        return Mass.beyond(outside) if outside else None
    return Mass(Estimate(0.0))


def _merge_ties(
    marginals: Mapping[int, Marginal], hypothesis: Hypothesis
) -> tuple[dict[int, list[Marginal]], float] | None:
    """Join tied parameters under the product of their densities, and take out the fixed ones."""
    ties = hypothesis.equalities
    if not all(tie.is_difference or len(tie.terms) == 1 for tie in ties):
        return None
    free = {position for region in hypothesis.regions for position in region.parameters}
    members = {position: [marginals[position]] for position in free}
    log_density = -sum(math.log(abs(tie.terms[0][1])) for tie in ties)
    for block in linked(tie.parameters for tie in ties):
        positions = parameters_of(ties[k] for k in block)
        tied = [marginals[position] for position in positions]
        if fixed := [ties[k] for k in block if len(ties[k].terms) == 1]:
            value = -fixed[0].constant / fixed[0].terms[0][1]
            if not all(marginal.quantiles[0] < value < marginal.quantiles[-1] for marginal in tied):
                return None
            log_density += sum(float(marginal.log_density(value)) for marginal in tied)
        elif free.isdisjoint(positions) and _diverges(tied):
            raise unsettled_error(hypothesis)
        else:
            members[min(free.intersection(positions), default=positions[0])] = tied
    return members, log_density


def _diverges(tied: list[Marginal]) -> bool:
    """Return whether a product of densities rises at least as `1 / x` towards an edge at zero."""
    with np.errstate(all="ignore"):
        near, far = sum(marginal.log_density(_NEAR_ZERO) for marginal in tied) + np.log(_NEAR_ZERO)
    return bool(np.isfinite(far) and near > far - 1e-6)


def _union_mass(
    members: Mapping[int, list[Marginal]], parts: list[tuple[Region, Sequence[Region]]]
) -> Estimate | None:
    """Add up the masses of some regions, each without what it shares with its list of others."""
    logs, error = [-math.inf], _CUT_TAILS
    for region, others in parts:
        if (cells := carve(region, others, _MOST_CELLS - len(logs))) is None:
            return None
        for cell in cells:
            if (integral := _cell_mass(members, cell.region.linear)) is None:
                return None
            logs.append(integral.log_value)
            error = max(error, integral.mcse)
    return Estimate(float(np.logaddexp.reduce(logs)), error, frozenset({Route.QUADRATURE}))


def _cell_mass(
    members: Mapping[int, list[Marginal]], rows: Sequence[Expression]
) -> Estimate | None:
    """Multiply the masses of the independent orders in a cell, and add their errors."""
    blocks = linked(row.parameters for row in rows)
    orders = [as_order(tuple(rows[k] for k in block)) for block in blocks]
    loose = members.keys() - set(parameters_of(rows))
    anywhere = np.ones(1), np.zeros(1), np.full(1, -np.inf), np.full(1, np.inf)
    orders += [Order(Poset.single(p), *anywhere) for p in loose if len(members[p]) > 1]
    log_value = error = 0.0
    for order in orders:
        if order is None:
            return None
        integral = _TransformedOrder(order, [members[p] for p in order.poset.labels]).integrate()
        if integral is None:
            return None
        log_value, error = log_value + integral.log_value, error + integral.mcse
    return Estimate(log_value, error)


class _TransformedOrder:
    """The elements of an order on one unbounded axis t, on which their densities are smooth.

    The axis is a logit, a logarithm or an inverse hyperbolic sine, as the joint support has two
    ends, one or none. `members` has, for each element, the marginals that are tied in it.
    """

    @np.errstate(all="ignore")
    def __init__(self, order: Order, members: list[list[Marginal]]) -> None:
        self.order, self.members = order, members
        knots = [
            np.sort([marginal.quantiles * slope + offset for marginal in marginals], axis=1)
            for marginals, slope, offset in zip(members, order.slope, order.offset, strict=True)
        ]
        self.lower = np.maximum(order.lower, [rows[:, 0].max() for rows in knots])
        self.upper = np.minimum(order.upper, [rows[:, -1].min() for rows in knots])
        for greater, lesser in order.poset.covers():
            self.lower[greater] = max(self.lower[greater], self.lower[lesser])
        for greater, lesser in reversed(order.poset.covers()):
            self.upper[lesser] = min(self.upper[lesser], self.upper[greater])
        self.knots = np.vstack(knots)
        self.floor, self.ceiling = self.knots[:, 0].min(), self.knots[:, -1].max()
        middle = self.knots[:, len(_TAILS) : len(_TAILS) + 2]
        self.centre, self.width = np.median(middle), np.ptp(middle)

    def _to_axis(self, x: Array) -> Array:
        if math.isinf(self.floor):
            return np.arcsinh((x - self.centre) / self.width)
        if math.isinf(self.ceiling):
            return np.log(x - self.floor)
        return logit((x - self.floor) / (self.ceiling - self.floor))

    def _from_axis(self, t: Array) -> tuple[Array, Array]:
        """Return x, and the log of its derivative."""
        if math.isinf(self.floor):
            return self.centre + self.width * np.sinh(t), np.log(self.width * np.cosh(t))
        if math.isinf(self.ceiling):
            return self.floor + np.exp(t), t
        span = self.ceiling - self.floor
        return self.floor + span * expit(t), math.log(span) + log_expit(t) + log_expit(-t)

    def _log_densities(self, t: Array) -> Array:
        x, log_slope = self._from_axis(t)
        table = np.empty((len(self.members), *t.shape))
        known = cache(lambda marginal, slope, offset: marginal.log_density((x - offset) / slope))
        for k, (slope, offset) in enumerate(zip(self.order.slope, self.order.offset, strict=True)):
            logs = sum(known(marginal, slope, offset) for marginal in self.members[k])
            within = (self.lower[k] < x) & (x < self.upper[k]) & np.isfinite(logs)
            table[k] = np.where(within, logs + log_slope - math.log(abs(slope)), -np.inf)
        return table

    @np.errstate(all="ignore")
    def integrate(self) -> Estimate | None:
        """Return the mass of the order, or None where quadrature cannot give it."""
        if (self.lower >= self.upper).any():
            return Estimate(-math.inf)
        ends = np.array([self.floor, self.ceiling])
        inner = ends + np.array([1, -1]) * np.fmax(8 * np.abs(np.spacing(ends)), 1e-300)
        knots = self._to_axis(self.knots[:, 1:-1].clip(*inner))
        if (knots[:, 2:-2] != self._to_axis(self.knots[:, 3:-3])).any():
            return None  # Floating point cannot tell this much of the mass from the boundary.
        widths = np.diff(knots)
        widths = widths[widths > 0]
        bounds = self._to_axis(np.concatenate([self.lower, self.upper]))
        bounds = np.unique(bounds[np.isfinite(bounds)])
        points = np.unique([*knots.flat, *bounds])
        # A bound in a far tail moves the mass beyond all quantiles.
        beyond = widths.max() * _OUTWARDS
        lowest, highest = knots[:, 2].max(), knots[:, -3].min()
        below = [bound - beyond for bound in bounds if bound < lowest]
        above = [bound + beyond for bound in bounds if bound > highest]
        points = np.unique(np.concatenate([points, *below, *above]))
        pieces = np.ceil(np.diff(points) / (2 * widths.max())).astype(int)
        if pieces.sum() > _MOST_PANELS:
            return None
        starts = np.interp(np.arange(pieces.sum() + 1), np.append(0, pieces.cumsum()), points)
        tied = [len(marginals) > 1 for marginals in self.members]
        log_products = self._log_densities(starts)[tied] if any(tied) else np.empty((0, 1))
        if (log_products[:, [0, -1]] > log_products.max(axis=1, keepdims=True) - _DECAY).any():
            return None  # A product of densities that does not die out has no finite integral.
        edges = np.column_stack([starts[:-1], starts[1:]])
        return tabulated_mass(self.order, edges, self._log_densities)
