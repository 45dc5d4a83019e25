"""Count the simulated studies on each side of a threshold, from exact Bayes factors of only a few.

1. A normal approximation ranks all studies by their log Bayes factor.
2. The studies that it puts nearest to the threshold are weighed exactly. That gives the mean and the SD of
   its error there.
3. Every other study counts with the probability, given that error, that it lies beyond the threshold.
4. More studies are weighed until the error of the count is small beside that of the simulation itself.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.probability.bounds import Bounds
from bih_pymc.probability.normal.batches import DenseNormals
from bih_pymc.probability.normal.unions import linear_masses
from bih_pymc.sources.populations import RoughStudies

_FIRST = 3
"""The studies from which the error is first estimated."""
_SHARE_OF_ERROR, _LEAST_ERROR = 0.4, 0.002
"""The count may err by this share of the simulation's error, which adds 8% to it, or by this share of all."""
_NEGLIGIBLE = 0.1
"""A change of the mean error, in log units, after which the same studies still count as the nearest."""
_OUT_OF_REACH = 3.0
"""The approximation was not seen to understate any log Bayes factor near a threshold by so much."""
_FAR = 30.0
"""No threshold is near a log Bayes factor of this size."""
_POINTS = 400
"""The draws that stand for a study's posterior, where a hypothesis is not linear."""


def rough_fits(
    studies: RoughStudies, hypothesis: Hypothesis, rng: np.random.Generator
) -> Bounds | None:
    """Return each study's log fit under a flat prior; None for an equality beside a nonlinear constraint."""
    _, positions, estimates, factors = studies
    if not hypothesis.nonlinear:
        logs, _ = linear_masses(hypothesis, positions, DenseNormals(estimates, factors), 1e-3, rng)
    elif hypothesis.has_equality:
        return None
    else:
        draws = estimates[..., None] + factors @ rng.standard_normal((len(positions), _POINTS))
        hits = hypothesis.holds(dict(zip(positions, draws.swapaxes(0, 1), strict=True))).sum(axis=1)
        logs = np.log((hits + 0.5) / (_POINTS + 1))
    return Bounds(logs, logs)


def count_above(rough: Array, level: float, exact: Callable[[int], float]) -> int:
    """Return how many studies have an `exact` log Bayes factor above a level, given their `rough` ones."""
    if (rough < level - _OUT_OF_REACH).all():
        return 0
    # Studies of counts may have the same data, and then one stands for all.
    values, firsts, counts = np.unique(
        rough.clip(-_FAR, _FAR).round(9), return_index=True, return_counts=True
    )
    known, offset, size = np.full(len(values), np.nan), 0.0, _FIRST
    while True:
        nearest = np.argsort(np.abs(values + offset - level), kind="stable")[:size]
        new = nearest[np.isnan(known[nearest])]
        known[new] = np.clip([exact(k) for k in firsts[new].tolist()], -_FAR, _FAR)
        errors, is_open = known[nearest] - values[nearest], np.isnan(known)
        # The factor allows for few studies.
        sd = max(float(errors.std()) * (1 + 2 / len(errors)), 1e-3)
        has_moved, offset = (
            abs(errors.mean() - offset) > sd + _NEGLIGIBLE and len(new) > 0,
            float(errors.mean()),
        )
        z = (values + offset - level) / sd
        total = float(counts @ np.where(is_open, ndtr(z), known > level))
        error = (counts * np.exp(-(z**2) / 2))[is_open].sum() / (2 * np.pi * size) ** 0.5
        allowed = max(
            _SHARE_OF_ERROR * (total * (1 - total / len(rough))) ** 0.5, _LEAST_ERROR * len(rough)
        )
        if not has_moved and error <= allowed:
            return round(total)
        size *= 1 if has_moved else 2
