"""A step method for any continuous conditional, by slice sampling (Neal, 2003).

Along each direction of `sweep_moves` in turn:

1. Draw a level below the present log density.
2. Step an interval out until both its ends are below that level, or reach the polytope's boundary.
3. Draw from the interval, and shrink it to each draw that is below the level, until one is above.

Tuning moves each direction's width towards four times its typical step.
"""

from collections.abc import Callable

import numpy as np

from bih_pymc.constrained.models import passing_draws
from bih_pymc.constrained.polytope import interior, sweep_moves
from bih_pymc.constrained.steps import Point, TruncatedStep
from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array
from bih_pymc.probability.kernels import truncated as kernel

_MOST_STEPS_OUT = 20
"""Any limit leaves the update valid. This one bounds the cost while a width is still far too small."""


class TruncatedSlice(TruncatedStep):
    """Slice updates for any likelihood, under linear or nonlinear constraints.

    The parameters are those of `TruncatedNormalGibbs`. A chain stays in the connected piece of the
    hypothesis in which it starts, so use `sample` for one such as ``a*b > 1``.

    References
    ----------
    Neal (2003). Slice sampling. Annals of Statistics, 31, 705-767.

    Examples
    --------
    >>> import pymc as pm
    >>> import bih_pymc as bih
    >>> with pm.Model() as model:
    ...     b = pm.StudentT("b", nu=3, shape=2)
    ...     step = bih.TruncatedSlice([b], "b[0]**2 < b[1]", compile_kwargs={"mode": "FAST_COMPILE"})
    >>> first, second = step.step(model.initial_point())[0]["b"]
    >>> bool(first**2 < second)
    True
    """

    name = "truncated_slice"

    def _check(self, point: Point) -> None:
        geometry = self.geometry
        self._starts = passing_draws(geometry, self.rng)[:100] if geometry.hard_boundary else None

    def _begin(self, v: Array, logp: Callable[[Array], float]) -> Array:
        system, unit = self.polytope.system, np.eye(len(v))
        self._moves, self._effects, _, _ = sweep_moves(*system, v, unit)
        self._widths = np.ones(len(self._moves))
        for scale in 0.8 ** np.arange(100):
            start = interior(*system, v + scale * self.rng.uniform(-1, 1, len(v)), unit)
            start = start if self._starts is None else self.rng.choice(self._starts)
            if np.isfinite(logp(start)):
                return start
        raise ModelError("No starting point inside the hypothesis has a finite log density.")

    def _update(self, v: Array, function: Callable[[Array], Array]) -> Array:
        def logp(at: Array) -> float:
            return float(function(self.polytope.lifted(at)))

        v = v if self._steps else self._begin(v, logp)
        (matrix, constants), current = self.polytope.system, logp(v)
        for k, move in enumerate(self._moves):
            least, most = kernel.room(matrix @ v + constants, self._effects[k])
            level, width = current - self.rng.exponential(), self._widths[k]
            low = -width * self.rng.random()
            high, leftward = low + width, int(self.rng.integers(_MOST_STEPS_OUT))
            for _ in range(leftward):
                if low <= least or not logp(v + low * move) > level:
                    break
                low -= width
            for _ in range(_MOST_STEPS_OUT - 1 - leftward):
                if high >= most or not logp(v + high * move) > level:
                    break
                high += width
            low, high = max(low, least), min(high, most)
            for _ in range(100):
                step = self.rng.uniform(low, high)
                if (reached := logp(v + step * move)) > level:
                    v, current = v + step * move, reached
                    if self.tune:
                        self._widths[k] = 0.9 * width + 0.1 * 4 * abs(step)
                    break
                low, high = (step, high) if step < 0 else (low, step)
        return v
