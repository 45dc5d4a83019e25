"""Where the mass of an unconstrained density lies: its modes, and whether its draws have missed one."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bih_pymc.hypotheses import Array, unconstrained
from bih_pymc.probability.sampling.constraints import Constraints
from bih_pymc.probability.sampling.integrand import Integrand, Joint, UnsuitedError, evaluated
from bih_pymc.probability.sampling.marginal import MarginalDensity
from bih_pymc.probability.sampling.mixture import Proposal, around
from bih_pymc.probability.sampling.modes import Mode, distinct, find_modes, may_be_more
from bih_pymc.probability.sampling.profiles import profiled
from bih_pymc.probability.target import Target

_GUIDES = 1000
_MOST_JOINT = 300
"""Coordinates. Past this number a dense Hessian costs too much, and is no guide."""
_LEAST_LEAN = 0.15
"""In SDs. Less may be the noise of the draws."""
_CHEAP = 2e4
"""Nanoseconds of one gradient, up to which a hierarchy's scales are profiled at more points."""
_MOST_SCALES = 12
_HOPELESS = 25.0
"""A profile this far below the highest mode leads to no other."""
_RUGGED = 0.25
"""The share of starts that end alone, above which the search goes on."""
_TRACE = 0.002
"""The share of the mass above which further modes call for a check of the count."""
_UNVISITED = 0.01
"""The share above which missed modes rule a count out."""


@dataclass(frozen=True)
class Structure:
    """What a model's structure tells of its density."""

    effects: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    """The coordinates of a hierarchy's effects."""
    prior_points: Callable[[np.random.Generator, int], Array] | None = None
    """Draws points from the prior."""
    may_have_modes: bool = True
    """False if the density is that of a generalised linear model, once its `scales` are given."""
    scales: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    """The coordinates that are logs of scale parameters."""
    mirrors: Sequence[NDArray[np.intp]] = ()
    """Sets of coordinates that the density may allow to change sign together."""
    are_draws_independent: bool = False
    """Independent draws miss no mode."""
    has_draws: bool = True
    """False if the target's starting points are not draws from it, but only a guess."""
    known_modes: Array | None = None
    """Points next to all modes, which spare a search from further away."""
    images: Callable[[Array], Array] | None = None
    """Gives the other points that have the density of one, as under other labels of classes."""
    has_countless_modes: bool = False
    """Whether there are known to be too many to go through."""
    integrand: Integrand | None = None
    """The density in the form that importance sampling needs, if the model brings that along."""
    linear_values: tuple[Array, Array] | None = None
    """The matrix and the offsets that give the target's first values, where those are linear."""


class Survey:
    """A search for modes, from a target's draws and from far away."""

    def __init__(self, target: Target, structure: Structure, rng: np.random.Generator) -> None:
        self._target, self._structure, self._rng = target, structure, rng
        self.images = structure.images
        self._is_exhaustive = True

    @cached_property
    def integrand(self) -> Integrand:
        """The density, with any effects integrated out."""
        structure, target = self._structure, self._target
        if structure.has_countless_modes:
            raise UnsuitedError
        if structure.integrand:
            return structure.integrand
        draws = target.start(self._rng, _GUIDES)
        if len(structure.effects):
            with suppress(UnsuitedError):
                return MarginalDensity(target, draws, structure.effects, structure.may_have_modes)
        if draws.shape[1] > _MOST_JOINT:
            raise UnsuitedError
        return Joint(target, draws)

    @property
    def is_nested(self) -> bool:
        """Whether effects are integrated out, which makes each point costly."""
        return self.integrand.is_nested

    @property
    def is_doubtful(self) -> bool:
        """Whether the density may have a ridge or a funnel, which no mode shows."""
        has_effects = len(self._structure.effects) > 0
        return not self.is_nested and (self._structure.may_have_modes or has_effects)

    @property
    def witnesses(self) -> Array:
        """Draws that a proposal must reach."""
        draws = self.integrand.draws
        return draws[:: 20 if self.is_nested else 1] if self._structure.has_draws else draws[:0]

    @property
    def _is_costly(self) -> bool:
        return self.is_nested and self._target.work > _CHEAP

    @property
    def is_log_concave(self) -> bool:
        """Whether there is one mode, also within any linear constraints."""
        return not (self._structure.may_have_modes or len(self._structure.scales))

    def far_points(self, multiple: int = 1) -> Array:
        """Return new starting points: at 3 to 30 SDs on either side of the draws, and from the prior."""
        integrand, prior_points = self.integrand, self._structure.prior_points
        pairs = multiple * (1 if self.is_nested else 6)
        steps = self._rng.standard_normal((pairs, len(integrand.chol))) @ integrand.chol.T
        steps *= np.geomspace(3, 30, pairs)[:, None]
        points = np.median(integrand.draws, axis=0) + np.vstack([steps, -steps])
        if prior_points is None:
            return points
        drawn = prior_points(self._rng, multiple * (6 if self.is_nested else 24))
        kept = integrand.outer if isinstance(integrand, MarginalDensity) else slice(None)
        return np.vstack([points, drawn[:, kept]])

    def _profiles(self, steps: Sequence[float]) -> list[Mode]:
        integrand, scales = self.integrand, self._structure.scales
        if isinstance(integrand, MarginalDensity):
            scales = np.flatnonzero(np.isin(integrand.outer, scales))
        return profiled(integrand, scales[:_MOST_SCALES].tolist(), steps)

    @cached_property
    def _raised(self) -> list[Mode]:
        return self._profiles([1.5] if self._is_costly else [1.5, 3.5])

    @cached_property
    def _far(self) -> Array:
        if self._structure.known_modes is not None:
            return self._structure.known_modes
        is_spared = self.is_log_concave or (self.is_nested and not self._structure.may_have_modes)
        return self.integrand.draws[:0] if is_spared else self.far_points()

    @cached_property
    def scattered(self) -> Array:
        """Starting points for an event, among them those at which a large scale may let it hold."""
        return np.vstack([self._far, *(mode.point for mode in self._raised)])

    @cached_property
    def _everything(self) -> Constraints:
        return Constraints(self.integrand, unconstrained(), is_complement=False)

    def _climbed(self, starts: Array) -> list[Mode]:
        return find_modes(self.integrand, self._everything, [starts]) if len(starts) else []

    @cached_property
    def _modes(self) -> list[Mode]:
        draws = self.integrand.draws
        near = draws[:: len(draws) // (4 if self.is_nested else 16)][: len(self._far)]
        modes = self._climbed(np.vstack([np.median(draws, axis=0), near, self._far]))
        structure = self._structure
        is_known = structure.are_draws_independent or structure.known_modes is not None
        if is_known or not structure.prior_points:
            return modes
        lowest = max((mode.log_density for mode in modes), default=-np.inf) - _HOPELESS
        profiles = self._raised + self._profiles([-3.0] if self._is_costly else [-2.5, -5.0])
        hopeful = np.array([mode.point for mode in profiles if mode.log_density > lowest])
        modes = distinct(self.integrand, modes + self._climbed(hopeful))
        for multiple in (2, 4, 8):
            arrivals = [mode.arrivals for mode in modes]
            is_rugged = not self.is_nested and arrivals.count(1) > max(_RUGGED * sum(arrivals), 2)
            if not (is_rugged or may_be_more(modes)):
                return modes
            modes = distinct(self.integrand, modes + self._climbed(self.far_points(multiple)))
        self._is_exhaustive = not may_be_more(modes)
        return modes

    @property
    def lean(self) -> Array:
        """How far the draws' mean lies from a single mode. Under constraints it leans alike."""
        integrand = self.integrand
        if len(self._modes) != 1 or not self._structure.has_draws:
            return np.zeros(len(integrand.chol))
        gap = np.linalg.solve(integrand.chol, integrand.draws.mean(axis=0) - self._modes[0].point)
        return np.where(np.abs(gap) > _LEAST_LEAN, gap, 0.0)

    @cached_property
    def mixture(self) -> Proposal:
        """A proposal around all modes that were found."""
        return around(self.integrand, self._everything, self._modes, self.lean)

    @property
    def is_exhaustive(self) -> bool:
        """Whether there is no sign of further modes."""
        is_alone = len(self.mixture.charts) < 2
        return self._is_exhaustive and not (is_alone and self._misses_a_mirror)

    @property
    def peaks(self) -> Array:
        """The modes, from the weightiest down."""
        charts = self.mixture.charts
        return np.array([charts[k].mode.point for k in np.argsort(-self.mixture.log_masses)])

    def finds_more_from(self, starts: Array) -> bool:
        """Climb from further points, and return whether they lead to a mode that was not known."""
        modes = distinct(self.integrand, self._modes + self._climbed(starts))
        if len(modes) <= len(self._modes):
            return False
        self._modes = modes
        del self.mixture
        return True

    @cached_property
    def _misses_a_mirror(self) -> bool:
        """Whether a change of sign takes the draws elsewhere, to a like density and other values."""
        target = self._target
        for columns in self._structure.mirrors:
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
        """Return whether there is a mode of some weight beside the one that the draws are in."""
        if self.is_log_concave:
            return False
        return self.misses_a_mode() or bool(softmax(self.mixture.log_masses).max() < 1 - _TRACE)

    def misses_a_mode(self) -> bool:
        """Return whether a mode of some weight holds hardly any of the target's draws."""
        if self._misses_a_mirror or len(self._modes) < 2:
            return self._misses_a_mirror
        shares, draws = softmax(self.mixture.log_masses), self.integrand.draws
        # A chart's first component is Laplace's normal. Most of a mode's draws lie in its bulk.
        firsts = {component.chart: component for component in reversed(self.mixture.components)}
        visits, jacobians = [], self._everything.equality_jacobian(draws)
        for chart in self.mixture.charts:
            normal, coordinates = firsts[chart], chart.located(draws, jacobians).points
            drops = normal.log_density(normal.mean[None]) - normal.log_density(coordinates)
            visits.append((drops < len(normal.mean) + 3).mean())
        return bool(shares @ (np.array(visits) < shares / 20) > _UNVISITED)
