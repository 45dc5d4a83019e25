"""The modes of a whole density, and whether its draws have missed one: step 2 of `integrator.py`.

The search optimises from ever more starts, as far as the density's `Structure` calls for them:

1. From the median, from some typical points, and from far points and prior draws.
2. From profiles along each scale parameter. A scale can absorb a conflict in the data, so there may
   be one mode where it does and one where it does not. A random start seldom finds the narrow one.
3. From twice as many far points, three times over, while some modes have been reached only once.

The modes then give the mixture for the denominator (`proposal`), and tell `choice.py` whether the
density's draws can be trusted (`is_multimodal`, `draws_miss_a_mode`).
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from bih_pymc.hypotheses import Array, Hypothesis, Region, number, parameter, unconstrained
from bih_pymc.probability.density import N_TYPICAL, Density, UnsuitedError, numerical_guard
from bih_pymc.probability.sampling.constraints import Constraints, LinearConstraints
from bih_pymc.probability.sampling.mixture import MixtureProposal, NonNormality, mixture_around
from bih_pymc.probability.sampling.modes import (
    Mode,
    find_modes,
    may_have_more_modes,
    projected,
    single_modes,
)

_COSTLY_WORK = 2e4
"""The `Density.work` past which a hierarchy gets fewer profiles, since each takes thousands of points."""
_MOST_SCALES = 12
"""The number of scales that are profiled. The cost grows with its square, as each is a constraint."""
_NOTABLE_SHARE = 0.002
"""The share of the mass in further modes that calls a count into question: a tenth of a usual error."""
_MISSED_SHARE = 0.01
"""The share of the mass in unvisited modes that rules the draws out: half of a usual error."""
_MOST_LOWERED = 3
"""The pieces of an event, from the highest down, that are searched at small scales too."""
_MOST_RIDGES = 12
"""Where more scales can vanish, as in a horseshoe, they do so in any combination, which no few pieces cover."""
_RIDGE_DEPTH = 12.0
"""A ridge may be some hundred times as wide as a mode. If it is lower by e**12, it still holds under 1%."""


class _Profile(NamedTuple):
    """The highest point at which a scale's coordinate lies beyond a bound."""

    scale: int
    bound: float
    mode: Mode


class ModeSearch:
    """What is known of a density's modes. Each part is worked out when it is first needed."""

    def __init__(self, joint: Density, rng: np.random.Generator) -> None:
        self._joint, self._rng, self.structure = joint, rng, joint.structure
        self.has_one_known_mode = self.structure.linear_values is not None
        """Whether the density has found its only mode, so that nothing is left to search for."""
        self.is_log_concave = not (self.structure.may_have_modes or len(self.structure.scales))
        """Whether there is one mode, with light tails, though its place is not known."""
        self._has_given_up = False

    @cached_property
    def density(self) -> Density:
        """The whitened density, with any effects integrated out. All modes are its points."""
        if self.structure.has_countless_modes:
            raise UnsuitedError("The density has too many modes to go through.")
        return self._joint.whitened(self._rng)

    def shared_with(self, density: Density) -> "ModeSearch":
        """Return this search's modes and proposal as those of a like density, on the same points."""
        self.proposal, self._misses_a_mirror  # noqa: B018 (They are worked out once, for both.)
        shared = copy(self)
        shared.density = density
        density.typical_points = self.density.typical_points
        return shared

    @property
    def may_have_funnel(self) -> bool:
        """Whether the density may have a ridge or a funnel, which no mode shows."""
        structure = self.structure
        if self.density.integrates_effects:
            return self.density.has_funnel
        return structure.may_have_modes or structure.has_effects

    @property
    def reference_draws(self) -> Array:
        """The density's own draws (m, d), which a proposal must cover; fewer if a point is costly."""
        if not self._joint.has_draws:
            return np.empty((0, len(self.density.chol)))
        return self.density.typical_points[:: 20 if self.density.integrates_effects else 1]

    def constraints(self, hypothesis: Hypothesis, is_complement: bool = False) -> Constraints:
        """Return the constraints of a hypothesis whose parameters are numbered as the values are."""
        linear = self.structure.linear_values
        is_linear = linear and all(k < len(linear[1]) for k in hypothesis.parameters)
        if linear and is_linear and not hypothesis.nonlinear:
            return LinearConstraints(self.density, hypothesis, is_complement, linear)
        return Constraints(self.density, hypothesis, is_complement)

    @cached_property
    def _unconstrained(self) -> Constraints:
        return self.constraints(unconstrained())

    @cached_property
    def modes(self) -> list[Mode]:
        """The modes that the steps above find, from the highest down."""
        density, structure = self.density, self.structure
        if self.has_one_known_mode:
            return single_modes(density, self._unconstrained)
        typical, far = density.typical_points, self._first_far_points
        # Where one mode is promised there are no far starts, and the median alone is enough.
        near = typical[:: len(typical) // (4 if density.integrates_effects else 16)][: len(far)]
        modes = self._extended([], np.vstack([np.median(typical, axis=0), near, far]))
        # Exact draws show every mode of some weight, and so does a model that knows its modes.
        is_known = structure.are_draws_independent or structure.known_modes is not None
        if is_known or not structure.prior_points:
            return modes
        profiles = [*self._large_scale_profiles, *(x.mode for x in self._small_scale_profiles)]
        # A profile that lies e**25 times below the highest mode is taken to lead to no other.
        lowest = max((mode.log_density for mode in modes), default=-np.inf) - 25
        modes = self._extended(modes, [x.point for x in profiles if x.log_density > lowest])
        for multiple in (2, 4, 8):
            # Where over a quarter of the starts end alone, even in low modes, the density is rugged.
            n_starts = [mode.n_starts for mode in modes]
            is_rugged = not density.integrates_effects and n_starts.count(1) > max(
                sum(n_starts) / 4, 2
            )
            if not (is_rugged or may_have_more_modes(modes)):
                return modes
            modes = self._extended(modes, self.far_points(multiple))
        self._has_given_up = may_have_more_modes(modes)
        return modes

    def _extended(self, modes: list[Mode], starts: Array | list[Array]) -> list[Mode]:
        """Return some modes together with those that further starts lead to."""
        if not len(starts):
            return modes
        return find_modes(self.density, self._unconstrained, [np.asarray(starts)], known=modes)

    def add_modes_from(self, starts: Array) -> bool:
        """Optimise from further points, and return whether they lead to a mode that was not known."""
        modes = self._extended(self.modes, starts)
        # A higher mode may have absorbed a known one, which leaves their number as it was.
        if len(modes) <= len(self.modes) and modes[0].log_density < self.modes[0].log_density + 1:
            return False
        self.modes = modes
        del self.proposal
        return True

    def far_points(self, multiple: int = 1) -> Array:
        """Return new starts: in pairs at 3 to 30 SDs on either side of the median, and from the prior."""
        density, prior_points = self.density, self.structure.prior_points
        pairs = multiple * (1 if density.integrates_effects else 6)
        steps = self._rng.standard_normal((pairs, len(density.chol))) @ density.chol.T
        steps *= np.geomspace(3, 30, pairs)[:, None]
        points = np.median(density.typical_points, axis=0) + np.vstack([steps, -steps])
        if prior_points is None:
            return points
        drawn = prior_points(self._rng, multiple * (6 if density.integrates_effects else 24))
        return np.vstack(
            [points, drawn if density.retained is None else drawn[:, density.retained]]
        )

    @cached_property
    def _first_far_points(self) -> Array:
        """The far starts of step 1, of which a density with one mode given its scales needs none."""
        density, structure = self.density, self.structure
        if structure.known_modes is not None:
            return structure.known_modes
        if self.is_log_concave or (density.integrates_effects and not structure.may_have_modes):
            return np.empty((0, len(density.chol)))
        points = [self.far_points()]
        if not self._joint.has_draws:  # Then `_misses_a_mirror` cannot check, so go and look.
            for columns in structure.mirrors:
                image = np.median(density.typical_points, axis=0)
                image[self._remaining(columns)] *= -1
                points += [image, image]  # An image is no lucky find, as one arrival would say.
        return np.vstack(points)

    def _remaining(self, columns: Sequence[int]) -> list[int]:
        """Return where some coordinates of the joint density stand, once effects are integrated out."""
        retained = self.density.retained
        return (
            list(columns)
            if retained is None
            else np.flatnonzero(np.isin(retained, columns)).tolist()
        )

    def _profiles(self, steps: Sequence[float], if_costly: Sequence[float]) -> list[_Profile]:
        """Return the highest points at which a log scale lies beyond its median by each of some steps.

        The steps are in the coordinate's own units, not in SDs: -2.5 is a twelfth of the scale.
        Each is a constrained mode, in one piece of a union of such constraints on the points.
        """
        density, regions, starts, bounds = self.density, [], [], []
        centre = np.median(density.typical_points, axis=0)
        if (
            density.integrates_effects
            and self._joint.work * max(density.evaluations_per_point / 6, 1) > _COSTLY_WORK
        ):
            steps = if_costly
        for scale in self._remaining(self.structure.scales)[:_MOST_SCALES]:
            for step in steps:
                regions.append(Region(((parameter(scale) - number(centre[scale] + step)) / step,)))
                starts.append((centre + step * np.eye(len(centre))[scale])[None])
                bounds.append((scale, centre[scale] + step))
        if not regions:
            return []
        union = Constraints(density, Hypothesis("", "", tuple(regions)), False, lambda x: x)
        return [_Profile(*bounds[mode.piece], mode) for mode in find_modes(density, union, starts)]

    @cached_property
    def _large_scale_profiles(self) -> list[Mode]:
        return [each.mode for each in self._profiles([1.5, 3.5], if_costly=[1.5])]

    @cached_property
    def _small_scale_profiles(self) -> list[_Profile]:
        return self._profiles([-2.5, -5.0], if_costly=[-3.0])

    def with_small_scales(
        self, constraints: Constraints, modes: list[Mode]
    ) -> tuple[Constraints, list[Mode]]:
        """Add the parts of an event in which a scale is small, as pieces with modes of their own.

        A scale that vanishes frees what it multiplies: a correlation may be anything once an SD is
        zero. The data then cost the event nothing more, and its mass lies along a ridge that need
        have no mode. The whole density's profiles show which scales can be small enough to matter.
        """
        structure, density, parts, starts = self.structure, self.density, [], []
        if (
            constraints.is_unimodal
            or structure.are_draws_independent
            or structure.known_modes is not None
        ):
            return constraints, modes
        best = {mode.piece: mode for mode in reversed(modes)}
        highest = sorted(best.values(), key=lambda mode: -mode.log_density)[:_MOST_LOWERED]
        for mode, (scale, ceiling, profile) in product(highest, self._small_scale_profiles):
            if (
                mode.point[scale] > ceiling
                and profile.log_density > highest[0].log_density - _RIDGE_DEPTH
            ):
                parts.append((mode.piece, scale, ceiling))
                starts.append(profile.point[None])
        if not 0 < len(parts) <= _MOST_RIDGES:
            return constraints, modes
        wider, first = constraints.with_ceilings(parts), len(constraints.pieces)
        starts = [projected(density, wider, first + k, x) for k, x in enumerate(starts)]
        found = find_modes(density, wider, [starts[0][:0]] * first + starts)
        return wider, [
            *modes,
            *(x for x in found if x.log_density > highest[0].log_density - _RIDGE_DEPTH),
        ]

    @cached_property
    def far_starts(self) -> Array:
        """Starts for the search within any event, among them those where a large scale may let it hold."""
        return np.vstack([self._first_far_points, *(x.point for x in self._large_scale_profiles)])

    @cached_property
    def proposal(self) -> MixtureProposal:
        """The mixture around all modes, for the integral of the whole density."""
        if self.density.has_funnel:
            return self.proposal_around(*self.with_small_scales(self._unconstrained, self.modes))
        return self.proposal_around(self._unconstrained, self.modes)

    def proposal_around(self, constraints: Constraints, modes: list[Mode]) -> MixtureProposal:
        """Return the mixture around the modes within some constraints."""
        if constraints.is_unimodal:
            return mixture_around(self.density, constraints, modes, self.non_normality)
        proposal = mixture_around(
            self.density, constraints, modes, NonNormality(self._mean_minus_mode)
        )
        return replace(proposal, scales=self._remaining(self.structure.scales))

    @cached_property
    def non_normality(self) -> NonNormality:
        """How a density with one known mode differs from Laplace's normal there."""
        return NonNormality.at_mode(self.density, self._rng)

    @property
    def _mean_minus_mode(self) -> Array:
        """The draws' mean minus a single mode, whitened. It shifts the constrained proposals too."""
        density = self.density
        if len(self.modes) != 1 or not self._joint.has_draws:
            return np.zeros(len(density.chol))
        mean = density.typical_points.mean(axis=0)
        shift = np.linalg.solve(density.chol, mean - self.modes[0].point)
        return np.where(np.abs(shift) > 0.15, shift, 0.0)  # Less may be the noise of the chains.

    @property
    def is_exhaustive(self) -> bool:
        """Whether there is no sign of further modes."""
        lacks_mirror = len(self.proposal.modes) < 2 and self._misses_a_mirror
        return not (self._has_given_up or lacks_mirror)

    @cached_property
    def _misses_a_mirror(self) -> bool:
        """Whether all draws keep one sign, though the other gives a like density and other values."""
        joint = self._joint
        if not joint.has_draws:
            return False
        for columns in self.structure.mirrors:
            draws = joint.draw_points(self._rng, N_TYPICAL // 5)
            flipped = draws.copy()
            flipped[:, columns] *= -1
            if np.abs(np.sign(draws[:, columns]).mean(axis=0)).max(initial=0) == 1:
                log_ratios = joint.log_density(flipped) - joint.log_density(draws)
                is_same = np.allclose(joint.values(flipped), joint.values(draws))
                if np.median(log_ratios) > math.log(_MISSED_SHARE) and not is_same:
                    return True
        return False

    def is_multimodal(self) -> bool:
        """Return whether a search finds modes of some weight beside the main one; False if it fails."""
        if self.is_log_concave:
            return False
        with suppress(UnsuitedError), numerical_guard():
            is_split = self._misses_a_mirror or max(self.proposal.mode_shares) < 1 - _NOTABLE_SHARE
            return is_split or self.draws_miss_a_mode()
        return False

    def draws_miss_a_mode(self) -> bool:
        """Return whether modes of some weight hold under a twentieth of the draws that they should."""
        with suppress(UnsuitedError), numerical_guard():
            if self._misses_a_mirror or len(self.modes) < 2:
                return self._misses_a_mirror
            shares = self.proposal.mode_shares
            visits = self.proposal.share_near_each_mode(self.density.typical_points)
            return bool(shares @ (visits < shares / 20) > _MISSED_SHARE)
        return False
