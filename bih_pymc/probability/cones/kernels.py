"""Count the constraints that bind when normal draws are projected on a cone.

Each projection is a non-negative least squares problem, solved by the active set method of Lawson &
Hanson (1974):

1. Free the entry along which the loss falls most steeply; stop if there is none.
2. Solve for the free entries, with a Cholesky factor that is kept up to date.
3. If one turns negative, move only until it is zero, fix it there, and go back to step 2.
"""

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.constants import RANK_TOLERANCE
from bih_pymc.probability.kernels.compiling import compiled


@compiled(fastmath=True)
def support_counts(gram: Array, targets: Array, counts: Array) -> None:
    """For each target t, minimise `x @ gram @ x / 2 - t @ x` over x >= 0, and tally its positive entries.

    `gram` has shape (k, k) and a unit diagonal, and `targets` has shape (n, k). One is added to
    `counts[m]` for each solution with m positive entries.
    """
    size = len(gram)
    free, lower = np.empty(size, np.intp), np.empty((size, size))
    x, trial, forward, slopes = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for target in targets:
        count = known = 0
        slopes[:] = target
        for _ in range(5 * size):  # Only a cycle from rounding takes so long.
            best, steepest = -1, RANK_TOLERANCE
            for j in range(size):
                if slopes[j] > steepest:
                    best, steepest = j, slopes[j]
            if best < 0 or count == size:
                break
            free[count], x[count] = best, 0.0
            count += 1
            while count:
                for i in range(known, count):
                    rest, value = 1.0, target[free[i]]
                    for j in range(i):
                        entry = gram[free[i], free[j]]
                        for k in range(j):
                            entry -= lower[i, k] * lower[j, k]
                        lower[i, j] = entry = entry * lower[j, j]
                        rest, value = rest - entry * entry, value - entry * forward[j]
                    lower[i, i] = 1 / np.sqrt(max(rest, 1e-14))  # The diagonal is kept inverted.
                    forward[i] = value * lower[i, i]
                known, step, blocking = count, 1.0, -1
                for i in range(count - 1, -1, -1):
                    value = forward[i]
                    for k in range(i + 1, count):
                        value -= lower[k, i] * trial[k]
                    trial[i] = value = value * lower[i, i]
                    if value < 0 and x[i] < step * (x[i] - value):
                        step, blocking = x[i] / (x[i] - value), i
                for i in range(count):
                    x[i] += step * (trial[i] - x[i])
                if blocking < 0:
                    break
                known, count = blocking, count - 1
                for i in range(blocking, count):
                    free[i], x[i] = free[i + 1], x[i + 1]
            slopes[:] = target
            for i in range(count):
                row, weight = gram[free[i]], x[i]
                for j in range(size):
                    slopes[j] -= weight * row[j]
        counts[count] += 1
