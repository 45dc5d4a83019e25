"""The mass inside and outside a union of regions, under a mixture of normal distributions.

A Bayes factor against the complement needs both to a small relative error, so the smaller is computed:

- The inside is the sum over disjoint cells: each region less the ones before it.
- The outside is cut into cells too, if those are few and exact. Otherwise failures are simulated.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Protocol

import numpy as np

from bih_pymc.hypotheses import Array, Hypothesis, Region, matrix_form, parameter
from bih_pymc.hypotheses.cells import Cell, carve, covers_everything, in_turn
from bih_pymc.probability.estimate import Effort, Estimate, Mass
from bih_pymc.probability.normal.batches import DenseNormals, Normals, WeightedNormals
from bih_pymc.probability.normal.cells import cell_mass, is_one_contrast
from bih_pymc.probability.normal.failures import failing_mass
from bih_pymc.probability.normal.masses import Budget, Masses

type ConditionalMass = Callable[[Normals, Budget], Masses]
"""Gives the mass of some event under each member of a batch."""

POINTS_EACH = 64
"""The simulated points for the mass at one drawn value of the variances: the fewest, two in each shift."""
_HALF = -math.log(2)
_LIKELY = math.log(0.999)
"""If a region seems to hold more than this, one less its mass would be too rough to be worth a try."""
_EXACT = 1e-4
"""The error that a result may have and still be offered as exact, as it is below the digits shown."""
_NEGLIGIBLE = math.log(1e-9)
"""A cell that can add no more than this share is skipped. That is below the error of any quadrature."""
_FEWEST_CELLS, _FEW_CELLS, _MANY_CELLS = 6, 48, 256
"""The most cells to cut a set into: if each is simulated, if each is exact, and as a last resort."""
_MOST_WORK = 3e9
"""The bound on simulation, in multiplications; it amounts to a few seconds."""


class Mixture(Protocol):
    """A distribution that is normal given some further variables, which it knows how to average over."""

    @property
    def typical(self) -> Normals:
        """One central member, for choosing a route."""

    def average(self, integrand: ConditionalMass, effort: Effort, most_points: float) -> Estimate:
        """Average a mass over the members, with about `most_points` simulated points at most."""


def weighted_masses(
    integrand: ConditionalMass, members: WeightedNormals, rng: np.random.Generator
) -> Masses:
    """Return each member's mass times its weight, with the same effort for all."""
    count = len(members.normals)
    budget = Budget(np.full(count, 1 / count), POINTS_EACH * count, rng)
    return integrand(members.normals, budget) * Masses.exact(members.log_weights)


def union_mass(mixture: Mixture, regions: Sequence[Region], effort: Effort) -> Mass:
    """Compute the smaller of the masses inside and outside, and derive the other from it."""
    union = _Union(mixture, regions, effort)
    inside = None
    if _log_guess(mixture.typical, union.likeliest) < _LIKELY or union.likeliest.nonlinear:
        inside = union.inside()
        rest, allowed = inside.complement(), effort.precision if inside.is_simulated else _EXACT
        if inside.log_value < _HALF or inside.bound or (rest.mcse <= allowed and inside.log_value):
            return Mass(inside, rest)
    if covers_everything(regions):
        return Mass(Estimate(0.0))
    outside = union.outside()
    if inside is not None and inside.complement().mcse < outside.mcse and inside.log_value:
        return Mass(inside, inside.complement())
    return Mass.beyond(outside)


def union_inside(mixture: Mixture, regions: Sequence[Region], effort: Effort) -> Estimate:
    """Compute the mass inside a union of regions, without the mass outside."""
    return _Union(mixture, regions, effort).inside()


def inside_integrand(typical: Normals, regions: Sequence[Region]) -> ConditionalMass:
    """Return the mass inside a union of regions, as a function of normals that are like a typical one."""
    return partial(_cells_mass, _inside_cells(typical, regions))


def most_points(regions: Sequence[Region], cells: int) -> float:
    """Return the number of simulated points that are affordable in so many cells of some regions."""
    size = len({position for region in regions for position in region.parameters})
    rows = sum(len(region.linear) + 5 * len(region.nonlinear) for region in regions)
    return _MOST_WORK / max(cells * (size * (150 + (size + rows) / 4) + 10 * rows), 1)


@dataclass(frozen=True)
class _Union:
    mixture: Mixture
    regions: Sequence[Region]
    effort: Effort

    @cached_property
    def likeliest(self) -> Region:
        return max(self.regions, key=partial(_log_guess, self.mixture.typical))

    def inside(self) -> Estimate:
        """Add up each region less the ones before it."""
        return self._total(_inside_cells(self.mixture.typical, self.regions))

    def outside(self) -> Estimate:
        """Add up the ways to fail every region."""
        most = _FEWEST_CELLS if len(self.regions) > 1 else 0
        if _has_exact_cells(self.mixture.typical, self.regions):
            most = _FEW_CELLS
        if most and (cells := carve(Region(), self.regions, most)):
            return self._total(cells)
        estimate = self._average(self._failures, 1)
        if estimate.mcse > self.effort.precision and len(self.regions) > 1:
            # The other regions cover nearly all failures of the likeliest, so draws miss the rest.
            cells = carve(Region(), self.regions, _MANY_CELLS)
            if cells:
                return min(self._total(cells), estimate, key=attrgetter("mcse", "log_value"))
        return estimate

    def _failures(self, normals: Normals, budget: Budget) -> Masses:
        first = self.likeliest
        others = tuple(region for region in self.regions if region is not first)
        if not first.nonlinear:
            return failing_mass(normals, first.linear, others, budget)
        within = Cell(Region(first.linear), (Region((), first.nonlinear), *others))
        masses = cell_mass(normals, within, budget)
        if first.linear:
            masses += failing_mass(normals, first.linear, others, budget)
        return masses

    def _total(self, cells: list[Cell]) -> Estimate:
        return self._average(partial(_cells_mass, cells), len(cells))

    def _average(self, integrand: ConditionalMass, cells: int) -> Estimate:
        return self.mixture.average(integrand, self.effort, most_points(self.regions, cells))


def _log_guess(typical: Normals, region: Region) -> float:
    """Return the mass that a region would have if its constraints were independent."""
    return float(typical.log_chances(region.linear).sum()) + _HALF * len(region.nonlinear)


def _has_exact_cells(typical: Normals, regions: Sequence[Region]) -> bool:
    """Return whether cutting along these regions leaves cells with exact masses."""
    if any(region.nonlinear for region in regions):
        return False
    rows = list({row for region in regions for row in region.linear})
    if is_one_contrast(rows):
        return True
    if not all(row.is_difference or len(row.terms) == 1 for row in rows):
        return False
    blocks = typical.blocks(Region(tuple(rows)).parameters)
    return len(set(blocks.values())) == len(blocks)


def _inside_cells(typical: Normals, regions: Sequence[Region]) -> list[Cell]:
    """Cut a union into each region less the ones before it."""
    if len(regions) == 1:
        return [Cell(regions[0])]
    keys = [(not _has_exact_cells(typical, [each]), -_log_guess(typical, each)) for each in regions]
    cells: list[Cell] = []
    for cell in in_turn(regions, sorted(range(len(regions)), key=keys.__getitem__)):
        region, earlier = cell.region, cell.excluded
        may_carve = earlier and len(cells) < _MANY_CELLS
        is_exact = may_carve and _has_exact_cells(typical, [region, *earlier])
        carved = carve(region, earlier, _FEW_CELLS) if is_exact else None
        cells += [cell] if carved is None else carved
    return cells


def _cells_mass(cells: list[Cell], normals: Normals, budget: Budget) -> Masses:
    """Add up cells from the likeliest, with less effort for those that can add little."""
    if len(cells) == 1:
        return cell_mass(normals, cells[0], budget)
    bounds = [normals.log_chances(cell.region.linear).min(axis=1, initial=0.0) for cell in cells]
    main = budget.shares.argmax()
    first, *others = sorted(range(len(cells)), key=lambda k: -bounds[k][main])
    total = cell_mass(normals, cells[first], budget)
    for k in others:
        part = np.minimum(bounds[k] - total.log_ceiling, 0.0)
        matters = part > _NEGLIGIBLE
        if matters.any():
            shares = (budget.shares * np.exp(part))[matters]
            added = cell_mass(normals[matters], cells[k], replace(budget, shares=shares))
            total = total.replacing(matters, total[matters] + added)
    return total


def linear_masses(
    hypothesis: Hypothesis,
    positions: Sequence[int],
    normals: DenseNormals,
    share: float,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return a linear hypothesis's log mass under each of many normals of some parameters, and its error.

    A quadrature works as hard for each as if it were a `share` of one answer.
    """
    own = hypothesis.substituted({position: parameter(k) for k, position in enumerate(positions)})
    given, log_densities = normals.given(*matrix_form(own.equalities, range(len(positions))))
    budget = Budget(np.full(len(normals.mean), share), POINTS_EACH / share, rng)
    masses = inside_integrand(given[:1], own.regions)(given, budget)
    # The spread of so few points can miss a rare weight.
    floor = 0.2 / POINTS_EACH if masses.is_simulated else 0.0
    return masses.log_value + log_densities, np.exp(masses.log_error - masses.log_value) + floor
