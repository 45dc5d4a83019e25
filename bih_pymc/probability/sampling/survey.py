"""Where the mass of an unconstrained density lies: its modes, and whether its draws have missed one."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.hypothesis import unconstrained
from bih_pymc.mass.stages import Target
from bih_pymc.probability.sampling.constraints import Constraints
from bih_pymc.probability.sampling.integrand import Integrand, Joint, UnsuitedError, evaluated
from bih_pymc.probability.sampling.marginal import Marginal
from bih_pymc.probability.sampling.mixture import Mixture, around
from bih_pymc.probability.sampling.modes import Search, find_modes, merged

_GUIDES = 1000
_MOST_JOINT = 300
"""Coordinates. Past this number a dense Hessian costs too much, and is no guide."""
_LEAST_LEAN = 0.15
"""In SDs. Less may be the noise of the draws."""
_HIGH = 4.0
"""A mode is high if its log density is within this of the highest."""
_TRACE = 0.002
"""The share of the mass above which further modes call for a check of the count."""
_UNVISITED = 0.01
"""The share above which missed modes rule a count out."""


@dataclass(frozen=True)
class Layout:
    """What a model's structure tells of its density."""

    effects: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    """The coordinates of a hierarchy's effects."""
    prior_points: Callable[[np.random.Generator, int], Array] | None = None
    """Draws points from the prior."""
    may_have_modes: bool = True
    """False if the density is that of a generalised linear model."""
    mirrors: Sequence[NDArray[np.intp]] = ()
    """Sets of coordinates that the density may allow to change sign together."""
    are_draws_independent: bool = False
    """If so, they miss no mode."""
    has_draws: bool = True
    """False if the target's starting points are not draws from it, but only a guess."""
    known_modes: Array | None = None
    """Points next to all modes, which spare a search from further away."""
    has_countless_modes: bool = False
    """Whether there are known to be too many to go through."""


class Survey:
    """A search for modes, from a target's draws and from far away."""

    def __init__(self, target: Target, layout: Layout, rng: np.random.Generator) -> None:
        self._target, self._layout, self._rng = target, layout, rng
        self._is_exhaustive = True

    @cached_property
    def integrand(self) -> Integrand:
        """The density, with any effects integrated out."""
        if self._layout.has_countless_modes:
            raise UnsuitedError
        draws = self._target.start(self._rng, _GUIDES)
        if len(self._layout.effects):
            with suppress(UnsuitedError):
                return Marginal(self._target, draws, self._layout.effects)
        if draws.shape[1] > _MOST_JOINT:
            raise UnsuitedError
        return Joint(self._target, draws)

    @property
    def is_nested(self) -> bool:
        """Whether effects are integrated out, which makes each point costly."""
        return isinstance(self.integrand, Marginal)

    @property
    def is_doubtful(self) -> bool:
        """Whether the density may have a ridge or a funnel, which no mode shows."""
        return not self.is_nested and (self._layout.may_have_modes or len(self._layout.effects) > 0)

    @property
    def witnesses(self) -> Array:
        """Draws that a proposal must reach."""
        draws = self.integrand.draws
        return draws[:: 20 if self.is_nested else 1] if self._layout.has_draws else draws[:0]

    def _prior_points(self, count: int) -> Array:
        if not (count and self._layout.prior_points):
            return self.integrand.draws[:0]
        drawn = self._layout.prior_points(self._rng, count)
        return drawn[:, self.integrand.outer] if isinstance(self.integrand, Marginal) else drawn

    @cached_property
    def scattered(self) -> Array:
        """Starting points far from the draws: at 3 to 30 SDs on either side, and from the prior."""
        integrand = self.integrand
        if self._layout.known_modes is not None:
            return self._layout.known_modes
        if not self._layout.may_have_modes:
            return integrand.draws[:0]
        pairs, from_prior = (1, 6) if self.is_nested else (6, 24)
        steps = self._rng.standard_normal((pairs, len(integrand.root))) @ integrand.root.T
        steps *= np.geomspace(3, 30, pairs)[:, None]
        centre = np.median(integrand.draws, axis=0)
        return np.vstack([centre + steps, centre - steps, self._prior_points(from_prior)])

    @cached_property
    def _everything(self) -> Constraints:
        return Constraints(self.integrand, unconstrained(), is_complement=False)

    def _climbed(self, starts: Array) -> list[Search]:
        return find_modes(self.integrand, self._everything, [starts]) if len(starts) else []

    @cached_property
    def _modes(self) -> list[Search]:
        draws = self.integrand.draws
        near = draws[:: len(draws) // (4 if self.is_nested else 16)][: len(self.scattered)]
        modes = self._climbed(np.vstack([np.median(draws, axis=0), near, self.scattered]))
        if self._layout.are_draws_independent or not self._layout.prior_points:
            return modes
        for multiple in (2, 4, 8):
            if not _may_be_more(modes):
                return modes
            further = self._climbed(self._prior_points(multiple * len(self.scattered)))
            modes = merged(modes + further, self.integrand.root)
        self._is_exhaustive = not _may_be_more(modes)
        return modes

    @property
    def lean(self) -> Array:
        """How far the draws' mean lies from a single mode. Under constraints it leans alike."""
        integrand = self.integrand
        if len(self._modes) != 1 or not self._layout.has_draws:
            return np.zeros(len(integrand.root))
        gap = np.linalg.solve(integrand.root, integrand.draws.mean(axis=0) - self._modes[0].point)
        return np.where(np.abs(gap) > _LEAST_LEAN, gap, 0.0)

    @cached_property
    def _around(self) -> tuple[Mixture, Array]:
        return around(self.integrand, self._everything, self._modes, self.lean)

    @property
    def mixture(self) -> Mixture:
        """A proposal around all modes, unless there are signs of more."""
        mixture = self._around[0]
        if not self._is_exhaustive or (self._misses_a_mirror and len(mixture.charts) < 2):
            raise UnsuitedError
        return mixture

    @property
    def peaks(self) -> Array:
        """The modes, from the weightiest down."""
        mixture, log_masses = self._around
        return np.array([mixture.charts[k].mode.point for k in np.argsort(-log_masses)])

    def finds_more_from(self, starts: Array) -> bool:
        """Climb from further points, and return whether they lead to a mode that was not known."""
        modes = merged(self._modes + self._climbed(starts), self.integrand.root)
        if len(modes) <= len(self._modes):
            return False
        self._modes = modes
        del self._around
        return True

    @cached_property
    def _misses_a_mirror(self) -> bool:
        """Whether a change of sign takes the draws elsewhere, to a like density and other values."""
        target = self._target
        for columns in self._layout.mirrors:
            draws = target.start(self._rng, _GUIDES // 5)
            flipped = draws.copy()
            flipped[:, columns] *= -1
            if np.abs(np.sign(draws[:, columns]).mean(axis=0)).max(initial=0) == 1:
                gaps = evaluated(target, flipped)[0] - evaluated(target, draws)[0]
                is_same = np.allclose(target.values(flipped), target.values(draws))
                if np.median(gaps) > math.log(_UNVISITED) and not is_same:
                    return True
        return False

    def has_modes(self) -> bool:
        """Return whether there is more than one mode of some weight."""
        if not self._layout.may_have_modes:
            return False
        return self._misses_a_mirror or bool(softmax(self._around[1]).max() < 1 - _TRACE)

    def misses_a_mode(self) -> bool:
        """Return whether one of those holds none of the target's own draws."""
        if self._misses_a_mirror or not self.has_modes():
            return self._misses_a_mirror
        mixture, log_masses = self._around
        owners = mixture.log_densities(self.integrand.draws) + np.log(mixture.shares)
        visited = {mixture.components[k].chart for k in owners.argmax(axis=1)}
        missed = [chart not in visited for chart in mixture.charts]
        return bool(softmax(log_masses) @ missed > _UNVISITED)


def _may_be_more(modes: Sequence[Search]) -> bool:
    """While one of several high modes was reached only once, others probably were not (Good, 1953)."""
    lowest = max((mode.log_density for mode in modes), default=0) - _HIGH
    arrivals = [mode.arrivals for mode in modes if mode.log_density > lowest]
    return len(arrivals) > 1 and min(arrivals) == 1
