"""Draws of a `Hierarchy` within linear inequalities, under any prior of its variance parameters.

This is Metropolis-within-Gibbs (Tierney, 1994). First a proposal is fitted to the posterior of the
variance parameters given the inequalities. Each step of a chain then has two parts:

1. Given the coefficients, accept or reject an independent draw of that proposal.
2. Given the variance parameters, sweep the coefficients through their truncated normal.

No proposal depends on the chain's state, so the model evaluates them in batches, ahead of the steps.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.kernels.compiling import chained
from bih_pymc.probability.kernels.matrices import inner
from bih_pymc.probability.kernels.truncated import Floats, sweep_normal
from bih_pymc.probability.normal.hierarchy import Hierarchy, Moves, Trace
from bih_pymc.probability.normal.proposal import StudentProposal

_TRIAL_STEPS = 200
"""The steps that show a chain's acceptance rate, to within 0.04."""
_MOST_THINNING = 10
"""The most steps for one draw. A chain that would need thrice as many is given up."""


@dataclass(frozen=True)
class MetropolisChain:
    """A hierarchy without a Gibbs sampler of its own, and a proposal for its points."""

    model: Hierarchy
    proposal: StudentProposal

    def __call__(self, z: Array, moves: Moves, draws: int, rng: np.random.Generator) -> Trace:
        """Return draws of "z" and of the "points", thinned to about one accepted proposal each."""
        _, points = self._steps(z, self.proposal.mean, moves, _TRIAL_STEPS, rng)
        rate = np.diff(points[:, 0]).astype(bool).mean()
        if rate < 1 / (3 * _MOST_THINNING):
            raise UnsuitedError("The chain accepts too few proposals of the variances.")
        thinning = min(int(np.ceil(1 / rate)), _MOST_THINNING)
        zs, points = self._steps(z, points[-1], moves, draws * thinning, rng)
        return {"z": zs[::thinning], "points": points[::thinning]}

    @np.errstate(all="ignore")
    def _steps(
        self, z: Array, point: Array, moves: Moves, count: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Move z in place, and return it (count, m) and the point (count, d) after each step."""
        model, size = self.model, max(BATCH_SIZE // (len(z) + 1) ** 2, 1)
        zs, points = np.empty((count, len(z))), np.empty((count, len(point)))
        for first in range(0, count, size):
            batch = slice(first, first + size)
            offered = np.vstack([point, self.proposal.draw(rng, len(zs[batch]))[0]])
            quadratics, logs = model.quadratic(offered)
            logs -= self.proposal.log_density(offered)
            chosen = _run(z, quadratics, logs, model.prior_precision, moves, rng, zs[batch])
            points[batch], point = offered[chosen], offered[chosen[-1]]
        return zs, points


@chained
def _run(
    z: Floats,
    quadratics: Floats,
    log_weights: Floats,
    prior_precision: Floats,
    moves: Moves,
    rng: np.random.Generator,
    out: Floats,
) -> NDArray[np.intp]:
    """Write z after each step into `out`, and return the index of the point that each step kept.

    Point 0 is the chain's present one. Point i has the weight `log_weights[i] - [-z, 1] Q[i] [-z, 1] / 2`.
    """
    directions, effects, rows, constants = moves
    size, kept, chosen = len(z), 0, np.empty(len(out), np.intp)
    turned, curved = np.ascontiguousarray(directions.T), np.empty(directions.shape)
    precision, linear_term, signed = np.empty((size, size)), np.empty(size), np.ones(size + 1)
    for step in range(len(out)):
        log_ratio = log_weights[step + 1] - log_weights[kept]
        for r in range(size):
            signed[r] = -z[r]
        for r in range(size + 1):
            for c in range(size + 1):
                change = quadratics[step + 1, r, c] - quadratics[kept, r, c]
                log_ratio -= signed[r] * change * signed[c] / 2
        if log_ratio > -rng.standard_exponential():
            kept = step + 1
        if kept == step + 1 or step == 0:
            for r in range(size):
                linear_term[r] = quadratics[kept, r, size]
                for c in range(size):
                    precision[r, c] = quadratics[kept, r, c] + prior_precision[r] * (r == c)
            inner(turned, precision, curved)
        sweep_normal(z, linear_term, curved, directions, effects, rows, constants, rng)
        chosen[step] = kept
        for r in range(size):
            out[step, r] = z[r]
    return chosen
