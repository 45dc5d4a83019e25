"""Importance sampling for a density with one mode, where linear constraints need no wide search.

It spares the far starts and the probes of the general `Integrator`, and takes only as many defensive
points as the density's distance from Laplace's normal calls for.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bih_pymc.hypotheses import Array, Hypothesis, unconstrained
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.sampling.constraints import LinearConstraints
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.probability.sampling.integrator import Integrator, guarded
from bih_pymc.probability.sampling.mixture import around
from bih_pymc.probability.sampling.modes import newton_modes
from bih_pymc.probability.sampling.survey import Structure
from bih_pymc.probability.sampling.weighting import Integral
from bih_pymc.probability.target import Target

_PILOT = 32
_FEWEST = 256
_PAIRS_PER_AXIS = 30


class _Shape(NamedTuple):
    """How a density differs from Laplace's normal."""

    lean: Array
    """About how far its mean lies from its mode, in whitened coordinates."""
    roughness: float
    """The SD of the log weights."""


class ConcaveIntegrator(Integrator):
    """An `Integrator` for a structure with `linear_values`, whose integrand is whitened at `mode`."""

    def __init__(
        self, target: Target, rng: np.random.Generator, structure: Structure, mode: Array
    ) -> None:
        super().__init__(target, rng, structure)
        assert structure.linear_values is not None
        self._integrand, self._mode = self._survey.integrand, mode
        self._linear_values, self._rng = structure.linear_values, rng

    @cached_property
    def _shape(self) -> _Shape:
        """Take the lean from the third derivatives, and try the normal on a few points."""
        integrand, axes = self._integrand, self._integrand.chol.T
        lean = self._lean()
        z = self._rng.standard_normal((_PILOT // 2, len(axes)))
        z = np.vstack([z, -z])
        roughness = np.std(integrand.log_density(self._mode + z @ axes) + (z**2).sum(axis=1) / 2)
        return _Shape(np.nan_to_num(lean), float(np.nan_to_num(roughness, nan=math.inf)))

    def _lean(self) -> Array:
        """Return the mean gradient under Laplace's normal, from both ends of each axis.

        Where each gradient takes differences along all axes, random points give that mean for less,
        by Stein's (1981) identity.
        """
        integrand, axes = self._integrand, self._integrand.chol.T
        before = integrand.spent
        integrand.gradient(self._mode[None])
        if integrand.spent - before < 2 * _PAIRS_PER_AXIS:
            return np.asarray(
                integrand.gradient(self._mode + np.vstack([axes, -axes])).sum(axis=0) / 2
            )
        z = self._rng.standard_normal((_PAIRS_PER_AXIS * len(axes), len(axes)))
        above, below = (integrand.log_density(self._mode + sign * z @ axes) for sign in (1, -1))
        usable = np.isfinite(above - below)
        return np.asarray(np.linalg.lstsq(z[usable], (above - below)[usable] / 2)[0])

    def _within(self, hypothesis: Hypothesis, is_complement: bool) -> Integral:
        integrand, shape = self._integrand, self._shape
        constraints = LinearConstraints(integrand, hypothesis, is_complement, self._linear_values)
        modes = newton_modes(integrand, constraints, self._mode)
        if len(modes) < len(constraints.pieces):
            raise UnsuitedError
        first = int(min(_FEWEST + 4000 * shape.roughness, self._budget.first))
        budget = replace(self._budget, first=first, wanted=self._budget.needed)
        return Integral(integrand, around(integrand, constraints, modes, *shape), budget)

    @cached_property
    def _whole(self) -> Integral:
        return self._within(unconstrained(), is_complement=False)

    def _is_linear(self, hypothesis: Hypothesis) -> bool:
        return not hypothesis.nonlinear and max(hypothesis.parameters) < len(self._linear_values[1])

    def _integral(self, hypothesis: Hypothesis, is_complement: bool) -> Integral:
        if self._is_linear(hypothesis):
            return self._within(hypothesis, is_complement)
        return super()._integral(hypothesis, is_complement)

    def evidence(self, effort: Effort) -> Estimate:
        """Return the integral of the whole density."""
        with guarded():
            return self._whole.estimate(effort)

    def _part(self, integral: Integral, hypothesis: Hypothesis, effort: Effort) -> Estimate:
        if self._is_linear(hypothesis):
            return integral.estimate(effort)
        return super()._part(integral, hypothesis, effort)

    def _finds_a_mode(self, integral: Integral, rng: np.random.Generator) -> bool:
        return False
