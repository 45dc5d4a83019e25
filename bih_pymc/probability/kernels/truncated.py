"""Draws of truncated distributions, and Gibbs sweeps within `rows @ x + constants > 0`.

The left side of a constraint is its *slack*. A sweep takes one direction after another, finds the
interval along it in which all slacks stay positive, and draws from the density within that interval.
Such draws are made by rejection from an envelope of a log-concave density (Devroye, 1986, ch. 7).
"""

import math

import numpy as np
from numpy.typing import NDArray

from bih_pymc.probability.kernels.compiling import compiled

type Floats = NDArray[np.float64]
type Places = tuple[NDArray[np.intp], ...]
"""The row and the column of each nonzero entry of a matrix."""

NORMAL, GAMMA, BETA, INVERSE_GAMMA = range(4)
"""The kinds of distribution, as numbers that a compiled function can take."""
_compiled = compiled()

_WIDE_SHARE, _WIDE_SLICE = 0.3, 6.0
"""The share of slice updates that have at least this width, in logits.

With huge counts a chain may start thousands of SDs away, from where steps of a few SDs would not arrive.
"""


@_compiled
def _softplus(t: float) -> float:
    return max(t, 0.0) + math.log1p(math.exp(-abs(t)))


@_compiled
def _log_drop(kind: int, a: float, b: float, t: float, d: float) -> float:
    """Return by how much the log density at `t + d` is below that at `t`."""
    if kind == NORMAL:
        return d * (t + d / 2)
    if kind == GAMMA:
        return b * math.exp(t) * math.expm1(d) - a * d
    return (a + b) * (_softplus(t + d) - _softplus(t)) - a * d


@_compiled
def truncated(
    kind: int, a: float, b: float, low: float, high: float, rng: np.random.Generator
) -> float:
    """Draw a standard normal, the log of a gamma or the logit of a beta, between two bounds.

    All three are log-concave, so a flat top with two exponential tails covers them. That needs no
    distribution function, and is exact however far out the bounds are.
    """
    mode = min(max(0.0 if kind == NORMAL else math.log(a / b), low), high)
    if not low < high or not math.isfinite(mode):
        return mode
    slope, curvature = -mode, 1.0
    if kind == GAMMA:
        curvature = b * math.exp(mode)
        slope = a - curvature
    elif kind == BETA:
        share = 1 / (1 + math.exp(-mode))
        slope, curvature = a - (a + b) * share, (a + b) * share * (1 - share)
    reach = 2 / (abs(slope) + math.sqrt(slope * slope + 2 * curvature))
    left, right = min(reach, mode - low), min(reach, high - mode)
    left_rate = right_rate = 1.0
    left_kept = right_kept = 0.0
    if reach < mode - low:
        left_rate = max(_log_drop(kind, a, b, mode, -reach) / reach, 1e-300)
        left_kept = -math.expm1(-left_rate * (mode - low - reach))
    if reach < high - mode:
        right_rate = min(max(_log_drop(kind, a, b, mode, reach) / reach, 1e-300), 1e300)
        right_kept = -math.expm1(-right_rate * (high - mode - reach))
    left_mass = math.exp(-left_rate * reach) * left_kept / left_rate
    right_mass = math.exp(-right_rate * reach) * right_kept / right_rate
    while True:
        u = rng.random() * (left_mass + right_mass + left + right)
        if u < left_mass:
            d = math.log1p(-left_kept * u / left_mass) / left_rate - reach
            envelope = -left_rate * d
        elif u < left_mass + right_mass:
            d = reach - math.log1p(-right_kept * (u - left_mass) / right_mass) / right_rate
            envelope = right_rate * d
        else:
            d, envelope = u - left_mass - right_mass - left, 0.0
        if _log_drop(kind, a, b, mode, d) - envelope <= -math.log1p(-rng.random()):
            return mode + d


@_compiled
def _fill_slacks(x: Floats, rows: Floats, used: Places, constants: Floats, slacks: Floats) -> None:
    """Write `rows @ x + constants`, from the `used` entries of the rows, which in an order are few."""
    for i in range(len(rows)):
        slacks[i] = constants[i]
    for k in range(len(used[0])):
        i, j = used[0][k], used[1][k]
        slacks[i] += rows[i, j] * x[j]


@_compiled
def room(slacks: Floats, effects: Floats) -> tuple[float, float]:
    """Return how far one can move either way, if a unit step adds `effects` to the slacks."""
    low, high = -np.inf, np.inf
    for i in range(len(slacks)):
        if effects[i] > 0:
            low = max(low, -max(slacks[i], 0.0) / effects[i])
        elif effects[i] < 0:
            high = min(high, -max(slacks[i], 0.0) / effects[i])
    return low, high


@_compiled
def sweep_normal(
    x: Floats,
    shift: Floats,
    curved: Floats,
    directions: Floats,
    effects: Floats,
    rows: Floats,
    constants: Floats,
    rng: np.random.Generator,
) -> None:
    """Move x along each direction in turn, under the log density `shift @ x - x @ P @ x / 2`.

    For m coordinates, k directions and r constraints, `curved` (k, m) is `directions @ P`, and
    `effects` (k, r) is `directions @ rows.T`.
    """
    slacks = np.empty(len(rows))
    _fill_slacks(x, rows, np.nonzero(rows), constants, slacks)
    for k in range(len(directions)):
        precision = slope = 0.0
        for j in range(len(x)):
            precision += curved[k, j] * directions[k, j]
            slope += directions[k, j] * shift[j] - curved[k, j] * x[j]
        sd, mean = 1 / math.sqrt(precision), slope / precision
        low, high = room(slacks, effects[k])
        step = mean + sd * truncated(NORMAL, 1.0, 1.0, (low - mean) / sd, (high - mean) / sd, rng)
        if low < step < high:
            for j in range(len(x)):
                x[j] += step * directions[k, j]
            for i in range(len(rows)):
                slacks[i] += step * effects[k, i]


@_compiled
def to_line(kind: int, x: float) -> float:
    """Return the logit of a beta variable or the log of a gamma variable, also past their ends."""
    if x <= 0:
        return -np.inf
    if kind == BETA:
        return math.log(x) - math.log1p(-x) if x < 1 else np.inf
    return math.log(x)


@_compiled
def sweep_shapes(
    kind: int,
    x: Floats,
    a: Floats,
    b: Floats,
    groups: NDArray[np.bool_],
    rows: Floats,
    constants: Floats,
    rng: np.random.Generator,
    trace: Floats,
) -> None:
    """Update independent gamma, inverse gamma or beta variables: singly, and then in groups.

    Variables that the data press together can hardly move alone, so each group is rescaled as one.
    There is one sweep for each row of `trace`, and the state before it is written there.
    """
    size, count = len(x), len(rows)
    slacks, effects, trial = np.empty(count), np.empty(count), np.empty(size)
    used, zeros = np.nonzero(rows), np.zeros(count)
    for sweep, k in np.ndindex(len(trace), size + len(groups)):
        if k < size:  # No earlier step of this sweep has moved it.
            trace[sweep, k] = x[k]
        if kind == BETA and k >= size:
            _shift_rates(x, a, b, groups[k - size], rows, used, constants, rng)
            continue
        _fill_slacks(x, rows, used, constants, slacks)
        for j in range(size):
            trial[j] = x[j] if (j == k if k < size else groups[k - size, j]) else 0.0
        shape = rate = 0.0
        for j in range(size):
            if trial[j]:
                shape += a[j]
                rate += b[j] * (1.0 if kind == BETA else x[j] if kind == GAMMA else 1 / x[j])
        # Multiplying the group by t adds (t - 1) times these effects to the slacks.
        _fill_slacks(trial, rows, used, zeros, effects)
        low, high = room(slacks, effects)
        unit = float(x[k]) if kind == BETA else 1.0
        ends = to_line(kind, unit * (1 + low)), to_line(kind, unit * (1 + high))
        if kind == INVERSE_GAMMA:
            factor = math.exp(-truncated(GAMMA, shape, rate, -ends[1], -ends[0], rng))
        else:
            factor = math.exp(truncated(kind, shape, rate, ends[0], ends[1], rng))
            factor = 1 / (1 + 1 / factor) / unit if kind == BETA else factor
        if low < factor - 1 < high or (low <= -1 and 0 < factor <= 1):
            for j in range(size):
                if 1e-300 < trial[j] * factor < (1.0 if kind == BETA else 1e300):
                    x[j] *= factor


@_compiled
def _shift_rates(
    x: Floats,
    a: Floats,
    b: Floats,
    group: NDArray[np.bool_],
    rows: Floats,
    used: Places,
    constants: Floats,
    rng: np.random.Generator,
) -> None:
    """Add one amount to the logits of a group of beta variables, by slice sampling."""
    trial, slacks, information = np.empty(len(x)), np.empty(len(rows)), 0.0
    for j in range(len(x)):
        information += group[j] * a[j] * b[j] / (a[j] + b[j])
    width, depth = 6 / math.sqrt(information), -math.log1p(-rng.random())
    if rng.random() < _WIDE_SHARE:
        width = max(width, _WIDE_SLICE)
    low = -width * rng.random()
    high = low + width
    for _ in range(60):
        d, drop = low + (high - low) * rng.random(), 0.0
        odds_ratio = math.exp(d)
        for j in range(len(x)):
            trial[j] = x[j]
            if group[j]:
                trial[j] *= odds_ratio / (1 - x[j] + x[j] * odds_ratio)
                drop += 0.0 if 0 < trial[j] < 1 else np.inf
        _fill_slacks(trial, rows, used, constants, slacks)
        for i in range(len(rows)):
            drop += 0.0 if slacks[i] > 0 else np.inf
        for j in range(len(x)):
            if group[j] and drop < np.inf:
                drop += (a[j] + b[j]) * math.log(1 - x[j] + x[j] * odds_ratio) - a[j] * d
        if drop < depth:
            for j in range(len(x)):
                x[j] = trial[j]
            return
        low, high = (d, high) if d < 0 else (low, d)
