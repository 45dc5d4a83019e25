"""Integrate effects out by annealed importance sampling (Neal, 2001), which needs only their gradient.

1. A Cornish-Fisher expansion gives each effect of Laplace's normal its skewness and kurtosis, which
   come from differences of the gradient. The effects are then a smooth map of a standard normal z.
2. A pilot measures how much the log weights of such draws vary.
3. So many tempering steps lead from the standard normal to the true density of z that little of
   that variance is left. Each moves z by Hamiltonian Monte Carlo.
"""

import math
from dataclasses import dataclass

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.effects.grids import has_second_mode
from bih_pymc.probability.effects.integrator import IntegrationRule
from bih_pymc.probability.effects.laplace import LaplaceApproximation
from bih_pymc.probability.hamiltonian import Dynamics, State, hamiltonian_move
from bih_pymc.probability.resampling import Weighted

_VARIANCE = 0.35
"""About the variance that a log weight has from other causes, and so the most that this one adds."""
_MOST_TEMPERATURES = 200
"""Bounds the cost of a point. Effects that would need more fail the checks of the weights."""
_PILOT_POINTS = 12
"""They give a variance within a factor of about two, which only sets the number of temperatures."""
_SKEWED_SHARE = 0.02
"""The skewness of a colour with a smaller share of the effects is not worth two gradients."""
_PROBE = 0.6
"""The step of the differences for skewness and kurtosis, in SDs: about a typical draw's distance."""
_STRAIGHT_FROM = 10.0
"""Beyond so many SDs, where no draw falls, the map is straight, so that a leapfrog step stays finite."""
_LEAST_SLOPE = 0.1
"""The map must rise everywhere. Much flatter, and the true density of z would have a far tail."""


@dataclass(frozen=True)
class AnnealingRule(IntegrationRule):
    """The rule for any effects with one mode."""

    sds: Array | None
    """The SD of each effect (m,), if the effects must be checked for a second mode."""

    # Laplace's determinant is the smooth approximation here, so it needs an exact mode.
    search_tolerance, weight_tolerance = 0.002, 0.3

    def log_integrals(self, laplace: LaplaceApproximation) -> Array:
        return laplace.at.log_density + laplace.log_volumes

    def weigh(self, laplace: LaplaceApproximation, rng: np.random.Generator) -> Weighted:
        conditional, shape = laplace.conditional, laplace.modes.shape
        pilot = laplace.taking(slice(None, None, math.ceil(shape[0] / _PILOT_POINTS)))
        highest = pilot.taking(np.argsort(-pilot.at.log_density)[:3])
        if self.sds is not None and has_second_mode(highest, self.sds):
            raise UnsuitedError("A random effect has a second mode given the other parameters.")
        # Other draws than those that count choose the temperatures, so the weights stay unbiased.
        variance = _SkewedNormals(pilot).log_weight_variance(rng)
        leapfrogs, fewest = max(math.ceil(min(variance, 1e3) ** 0.25), 1), variance / _VARIANCE
        # More temperatures than the fewest pay if a point has already cost many gradients.
        overhead = len(conditional.pattern.colour_members) + conditional.steps_per_hessian
        wanted = max(fewest, math.sqrt(fewest * overhead / leapfrogs))
        temperatures = round(np.clip(wanted, 1, _MOST_TEMPERATURES))
        normals, z = _SkewedNormals(laplace), rng.standard_normal(shape)
        state = State(z, *normals.log_ratio(z))
        log_weights = laplace.log_volumes + state.log_density / temperatures
        for power in np.arange(1, temperatures) / temperatures:
            dynamics = _split_dynamics(math.pi / 2 / leapfrogs, power)
            state = hamiltonian_move(state, normals.log_ratio, dynamics, leapfrogs, rng)
            log_weights += state.log_density / temperatures
        return Weighted(normals.mapped(state.points)[0], log_weights)


class _SkewedNormals:
    """Laplace's normals, with each whitened effect about a cubic polynomial of a standard normal z."""

    def __init__(self, laplace: LaplaceApproximation) -> None:
        conditional, _, factors, at, _ = self._laplace = laplace
        pattern = conditional.pattern
        sds, sets = 1 / pattern.diagonal(factors), pattern.colour_members
        sets = sets[sets.mean(axis=1) > _SKEWED_SHARE]
        below, above = np.zeros((2, len(sds), *sets.shape))
        if len(sets):
            below = np.nan_to_num(conditional.gradient_changes(at, -_PROBE * sds, sets) / _PROBE)
            above = np.nan_to_num(conditional.gradient_changes(at, _PROBE * sds, sets) / _PROBE)
        # The third and the fourth derivative of the log density, in SDs. Past 1 the expansion fails.
        curvatures = pattern.precision_diagonal(factors) * sds
        third = ((above + below) * sets).sum(axis=1) * sds / _PROBE
        fourth = (((above - below) / 2 + curvatures[:, None]) * sets).sum(axis=1)
        third, fourth = third.clip(-1, 1), (6 * fourth * sds / _PROBE**2).clip(-1, 1)
        mean_gradient = at.gradient + (above + below).sum(axis=1) / (2 * _PROBE)
        # The polynomial's derivative is `linear + quadratic * z + cubic * z**2`.
        self._shifts = pattern.whitened(factors, mean_gradient).clip(-1, 1)
        self._quadratic, cubic = third / 3, 5 * third**2 / 24 + fourth / 8
        self._linear = 1 + cubic + third**2 / 18
        room, fall = self._linear - _LEAST_SLOPE, np.abs(self._quadratic)
        flattest = np.minimum(2 * room / np.maximum(fall, 1e-9), _STRAIGHT_FROM)
        self._cubic = np.maximum(cubic, (fall * flattest - room) / flattest**2)

    def mapped(self, z: Array) -> tuple[Array, Array, Array]:
        """Return the effects (n, m), the polynomials' slopes, and the derivatives of the slopes' logs."""
        linear, quadratic, cubic, limit = self._linear, self._quadratic, self._cubic, _STRAIGHT_FROM
        radius = np.sqrt(1 + (z / limit) ** 2)
        whitened = self._shifts + linear * z + quadratic * (limit**2 * (radius - 1) - 0.5)
        whitened += cubic * limit**2 * (z - limit * np.arctan(z / limit))
        bounded = z / radius
        slopes = linear + bounded * (quadratic + cubic * bounded)
        bends = (quadratic + 2 * cubic * bounded) / (radius * radius * radius * slopes)
        conditional, _, factors, at, _ = self._laplace
        return at.effects + conditional.pattern.unwhitened(factors, whitened), slopes, bends

    def log_ratio(self, z: Array) -> tuple[Array, Array]:
        """Return the log of the true density of z over exp(-z'z / 2), and its gradient.

        The height at the mode is left out, since it would only be added again. Where a search has
        stopped short, its log is so large that rounding would wipe out the density.
        """
        (conditional, _, factors, *_), (effects, slopes, bends) = self._laplace, self.mapped(z)
        _, log_density, gradient, _ = conditional.evaluate(effects)
        log_ratio = log_density + (np.log(slopes) + z**2 / 2).sum(axis=1)
        return log_ratio, conditional.pattern.whitened(factors, gradient) * slopes + bends + z

    def log_weight_variance(self, rng: np.random.Generator) -> float:
        """Return about the variance of a log weight without annealing, robustly."""
        shape = self._shifts.shape
        rounds = 1 + math.ceil(_PILOT_POINTS / shape[0])
        logs = [self.log_ratio(rng.standard_normal(shape))[0] for _ in range(rounds)]
        differences = np.abs(np.diff(logs, axis=0))
        differences = differences[np.isfinite(differences)]
        # The squared median distance between two standard normals is 0.91.
        return float(np.median(differences)) ** 2 / 0.91 if len(differences) else 0.0


def _split_dynamics(angle: float, power: float) -> Dynamics:
    """Solve the normal's part of the motion exactly (Shahbaba, Lan, Johnson & Neal, 2014)."""
    cos, sin = math.cos(angle), math.sin(angle)
    return Dynamics(
        kick=lambda gradient: angle * power * gradient,
        drift=lambda z, p: (cos * z + sin * p, cos * p - sin * z),
        log_joint=lambda at, p: power * at.log_density - (at.points**2 + p**2).sum(axis=1) / 2,
    )
