"""Importance sampling of a standard normal vector z between `lower < rows @ z < upper`.

Expectation propagation (Cunningham, Hennig & Lacoste-Julien, 2011) replaces each constraint
by a Gaussian site. Each coordinate is then drawn given the earlier ones, within its own bounds,
and shifted towards the sites of the constraints still to come. The weights are exact however
rough the sites are.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bih_pymc.probability.kernels.compiling import NormalQuantile, compiled
from bih_pymc.probability.kernels.truncated import Floats

_ndtri: Any = NormalQuantile()

_ROOT_HALF = math.sqrt(0.5)
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_FAR = 25.0
"""Past so many SDs a normal tail is taken as exponential, well before its probability underflows at 38."""
_NARROW = 1e-3
"""Over fewer SDs than this the density is all but flat, and a difference of probabilities loses digits."""
_MOST_PRECISION = 1e9
"""The cap on a site's precision, beyond which the update of the covariance would lose its digits."""
_SUMS = {"reassoc", "contract"}


@compiled(fastmath=_SUMS)
def propagate(rows: Floats, lower: Floats, upper: Floats, damping: float, sites: Floats) -> None:
    """Write the precision and the linear term of each constraint's site into `sites`, of shape (r, 2).

    `rows` has shape (r, m), and each has unit length.
    """
    count, size = rows.shape
    cov, mean, cov_row = np.empty((size, size)), np.empty(size), np.empty(size)
    for j in range(size):
        mean[j] = 0.0
        for k in range(size):
            cov[j, k] = 1.0 if j == k else 0.0
    for _ in range(40):  # Sites that have not settled by then still give exact weights.
        change = 0.0
        for i in range(count):
            variance = centre = 0.0
            for j in range(size):
                total = 0.0
                for k in range(size):
                    total += cov[j, k] * rows[i, k]
                cov_row[j] = total
                variance += total * rows[i, j]
                centre += mean[j] * rows[i, j]
            if variance <= 0.0:
                continue
            cavity = 1.0 / max(1.0 / variance - sites[i, 0], 1.0)
            location = cavity * (centre / variance - sites[i, 1])
            sd = math.sqrt(cavity)
            a, b, side = (lower[i] - location) / sd, (upper[i] - location) / sd, 1.0
            if a + b > 0:
                a, b, side = -b, -a, -1.0
            if b - a < _NARROW:
                first, second = 0.5 * (a + b), (b - a) ** 2 / 12
            elif b < -_FAR:  # The tail is all but exponential.
                rate = -b - 2 / b
                lost = math.exp(-rate * min(b - a, 100.0))
                cut = min(b - a, 100.0) / (1 - lost)
                first, second = b - 1 / rate + cut * lost, 1 / rate**2 - cut * cut * lost
            else:
                a, b = max(a, -2 * _FAR), min(b, 2 * _FAR)
                mass = 0.5 * (math.erfc(-b * _ROOT_HALF) - math.erfc(-a * _ROOT_HALF))
                at_a = math.exp(-0.5 * a * a - _LOG_ROOT_TWO_PI) / mass
                at_b = math.exp(-0.5 * b * b - _LOG_ROOT_TWO_PI) / mass
                first = at_a - at_b
                second = 1 + (a - first) * at_a - (b - first) * at_b
            second = min(max(second, 1e-300), 1.0)
            precision = min((1 / second - 1) / cavity, _MOST_PRECISION)
            target = location + side * sd * first
            linear = target * (precision + 1 / cavity) - location / cavity
            added = precision - sites[i, 0]
            shift = (linear - sites[i, 1] - added * centre) / (1 + added * variance)
            shrink = added / (1 + added * variance)
            sites[i, 0], sites[i, 1] = precision, linear
            change = max(change, abs(added * variance), abs(shift) * math.sqrt(variance))
            for j in range(size):
                mean[j] += shift * cov_row[j]
                factor = shrink * cov_row[j]
                for k in range(size):
                    cov[j, k] -= factor * cov_row[k]
        if change < 0.01:
            break
    # Weaker sites with the same mean keep the proposal's tails wide enough.
    for i in range(count):
        for j in range(size):
            sites[i, 1] -= (1 - damping) * sites[i, 0] * rows[i, j] * mean[j]
        sites[i, 0] *= damping


@compiled(fastmath=_SUMS)
def sample(
    rows: Floats,
    lower: Floats,
    upper: Floats,
    sites: Floats,
    stops: NDArray[np.int64],
    points: NDArray[np.uint32],
    shifts: NDArray[np.uint32],
    log_weights: Floats,
    draws: Floats,
) -> None:
    """Write a log weight, and a draw if `draws` has rows, for each shift of each Sobol point.

    Rows `stops[k]` to `stops[k + 1]` are those whose last nonzero coordinate is k.
    `log_weights` has shape (shifts, points), and `draws` (shifts * points, m) or (0, m).
    """
    size, count = rows.shape[1], log_weights.shape[1]
    # From the last coordinate back: the normal times all later sites, in precision form.
    joint, linear_term = np.empty((size, size)), np.empty(size)
    slopes, centre, sd = np.empty((size, size)), np.empty(size), np.empty(size)
    for k in range(size):
        linear_term[k] = 0.0
        for j in range(size):
            joint[k, j] = 1.0 if j == k else 0.0
    for k in range(size - 1, -1, -1):
        joint[k, k] = max(joint[k, k], 1.0)
        centre[k], sd[k] = linear_term[k] / joint[k, k], 1 / math.sqrt(joint[k, k])
        for j in range(k):
            slopes[k, j] = -joint[k, j] / joint[k, k]
        for i in range(stops[k], stops[k + 1]):
            for j in range(k + 1):
                linear_term[j] += sites[i, 1] * rows[i, j]
                for m in range(j + 1):
                    joint[j, m] += sites[i, 0] * rows[i, j] * rows[i, m]
        for j in range(k):
            factor = joint[k, j] / joint[k, k]
            linear_term[j] -= factor * linear_term[k]
            for m in range(j + 1):
                joint[j, m] -= factor * joint[k, m]
    z = np.empty(size)
    for shift in range(len(shifts)):
        for point in range(count):
            log_weight, weight = 0.0, 1.0
            for k in range(size):
                location, low, high = centre[k], -np.inf, np.inf
                for j in range(k):
                    location += slopes[k, j] * z[j]
                for i in range(stops[k], stops[k + 1]):
                    known = 0.0
                    for j in range(k):
                        known += rows[i, j] * z[j]
                    one, other = (lower[i] - known) / rows[i, k], (upper[i] - known) / rows[i, k]
                    low, high = max(low, min(one, other)), min(high, max(one, other))
                if low >= high:
                    weight = 0.0
                    break
                u = ((points[point, k] ^ shifts[shift, k]) + 0.5) / 2.0**32
                a, b, side = (low - location) / sd[k], (high - location) / sd[k], 1.0
                if a + b > 0:
                    a, b, side, u = -b, -a, -1.0, 1 - u
                if b < -_FAR or b - a < _NARROW:
                    # Any density will do as a proposal, and an exponential one fits here.
                    rate = max(-b, 1e-3)
                    kept = -math.expm1(-rate * (b - a))
                    x = b + math.log1p(-(1 - u) * kept) / rate
                    log_weight += rate * (b - x) - _LOG_ROOT_TWO_PI
                    weight *= sd[k] * kept / rate
                else:
                    under = 0.5 * math.erfc(-a * _ROOT_HALF) if a > -np.inf else 0.0
                    mass = (0.5 * math.erfc(-b * _ROOT_HALF) if b < 9.0 else 1.0) - under
                    x = _ndtri(under + u * mass, 0)
                    log_weight += 0.5 * x * x
                    weight *= sd[k] * mass
                z[k] = location + side * sd[k] * x
                log_weight -= 0.5 * z[k] * z[k]
                if weight < 1e-100:
                    log_weight, weight = log_weight + math.log(weight), 1.0
            log_weights[shift, point] = log_weight + math.log(weight)
            if len(draws):
                for k in range(size):
                    draws[shift * count + point, k] = z[k] if weight else 0.0


@compiled()
def propagate_each(rows: Floats, lower: Floats, damping: float, sites: Floats) -> None:
    """Call `propagate` for each of a batch of problems without upper bounds."""
    upper = np.full(lower.shape[1], np.inf)
    for k in range(len(rows)):
        propagate(rows[k], lower[k], upper, damping, sites[k])


@compiled()
def sample_each(
    rows: Floats,
    lower: Floats,
    sites: Floats,
    stops: NDArray[np.int64],
    points: NDArray[np.uint32],
    shifts: NDArray[np.uint32],
    log_weights: Floats,
    draws: Floats,
) -> None:
    """Call `sample` for each of a batch of problems without upper bounds, which share their `points`."""
    upper = np.full(lower.shape[1], np.inf)
    for k in range(len(rows)):
        sample(
            rows[k],
            lower[k],
            upper,
            sites[k],
            stops[k],
            points,
            shifts[k],
            log_weights[k],
            draws[k],
        )
