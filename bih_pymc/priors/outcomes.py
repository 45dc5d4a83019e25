"""The pilot estimates of several outcomes as one, in which each outcome counts in its own SDs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from bih_pymc.hypotheses import Array
from bih_pymc.priors.layout import FirstFit, Layout, OutcomeFit


def stacked(
    fits: Sequence[FirstFit],
    places: Sequence[NDArray[np.intp]],
    errors: Array,
    sds: Sequence[float] | None = None,
) -> FirstFit:
    """Join the pilot estimates of some outcomes.

    `places` has the positions of each outcome's coefficients among all p, and `errors` is a factor of
    the covariance of all estimates, shape (p, p). Effects on different outcomes count as alike in
    the units `sds`, by default the residual SDs.
    """
    order, layouts = np.concatenate(places).argsort(), [fit.layout for fit in fits]
    units = sds or [fit.variance**0.5 for fit in fits]
    is_slope = np.concatenate([np.arange(len(x.cells)) >= len(x.means) for x in layouts])
    cells, step = is_slope.argsort(kind="stable"), len(order) + len(is_slope)

    def joined(name: str, chosen: NDArray[np.intp], apart: int = 0) -> NDArray[Any]:
        """Concatenate a field of the layouts. Labels are moved `apart`, so that no outcomes share one."""
        parts = [getattr(each, name) for each in layouts]
        return np.concatenate([x + k * apart if apart else x for k, x in enumerate(parts)])[chosen]

    def scaled(name: str, power: int) -> Array:
        """Join a matrix of the layouts, with each block times a power of its outcome's unit."""
        parts = (getattr(each, name) * sd**power for each, sd in zip(layouts, units, strict=True))
        return np.asarray(block_diag(*parts)[:, order])

    layout = Layout(
        basis=scaled("basis", 1)[order],
        constant=scaled("constant", 1).sum(axis=0),
        means=scaled("means", -1),
        slopes=scaled("slopes", -1),
        **{name: joined(name, order) for name in ("is_slope", "is_deviation", "tested")},
        **{name: joined(name, order, step) for name in ("terms", "tables")},
        **{name: joined(name, cells, step) for name in ("cell_tables", "profiles")},
        **{name: joined(name, cells) for name in ("sizes", "clusters")},
        keeps_slopes_apart=layouts[0].keeps_slopes_apart,
    )
    dfs = np.concatenate([np.broadcast_to(fit.df, len(fit.layout.cells)) for fit in fits])[cells]
    estimates = np.concatenate([fit.estimates for fit in fits])[order]
    outcomes = list(map(OutcomeFit, places, fits, units))
    return FirstFit(estimates, errors, 1.0, dfs, layout, outcomes=outcomes)
