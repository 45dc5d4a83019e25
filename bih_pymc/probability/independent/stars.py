"""Orders such as `a > b > c` and `a > {b, c}`, whose constraints all name one variable.

Given that one the others are independent, so a single integral is left. It needs no compiled kernel,
and loading those takes far longer than a whole analysis of three groups.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, logsumexp

from bih_pymc.hypotheses import Array
from bih_pymc.probability.independent.kernels import FROM, MEAN, SD, TO
from bih_pymc.probability.independent.orders import Order

_MOST_VALUES = 400
"""Past so many normal probabilities for one integral, the kernel is quicker."""


@dataclass(frozen=True)
class Star:
    """Sets of normal variables under an order in which all are compared with one, the hub."""

    windows: Array
    """The kernels' `variables` for each set, of shape (sets, variables, 6)."""
    hub: int
    signs: Array
    """1 for a variable below the hub, -1 for one above it, and 0 for the hub."""
    steps: int
    """Of the trapezoidal rule over the hub's window, in its coarsest pass."""

    @classmethod
    def of(cls, order: Order, windows: Array) -> "Star | None":
        """Return an order as a star, if it is a small one without bounds."""
        covers = order.poset.covers()
        if order.is_bounded or not (hubs := set.intersection(*map(set, covers))):
            return None
        hub, signs = hubs.pop(), np.zeros(windows.shape[1])
        for greater, lesser in covers:
            signs[greater + lesser - hub] = 1 if greater == hub else -1
        # The integrand's logarithm bends by at most the sum of the precisions.
        finest = (windows[..., SD] ** -2).sum(axis=1) ** -0.5
        steps = math.ceil(((windows[:, hub, TO] - windows[:, hub, FROM]) / finest).max())
        return cls(windows, hub, signs, steps) if steps * len(covers) <= _MOST_VALUES else None

    def log_masses(self, rows: NDArray[np.intp], pieces: int) -> Array:
        """Integrate some of the sets by the trapezoidal rule, with each step cut in `pieces`."""
        windows, is_leaf = self.windows[rows], self.signs != 0
        hub = windows[:, self.hub]
        x, step = np.linspace(hub[:, FROM], hub[:, TO], self.steps * pieces + 1, retstep=True)
        z = (x[..., None] - windows[..., MEAN]) / windows[..., SD]
        logs = log_ndtr(z[..., is_leaf] * self.signs[is_leaf]).sum(axis=-1)
        logs -= z[..., self.hub] ** 2 / 2
        return logsumexp(logs, axis=0) + np.log(step / hub[:, SD] / math.sqrt(2 * math.pi))
