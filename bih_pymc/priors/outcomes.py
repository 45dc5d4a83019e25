"""The first fits of several outcomes as one, in which each outcome counts in its residual SDs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from bih_pymc.hypotheses import Array
from bih_pymc.priors.layout import FirstFit, Layout


def stacked(
    fits: Sequence[FirstFit], places: Sequence[NDArray[np.intp]], errors: Array
) -> FirstFit:
    """Join some fits, given where each one's coefficients stand, and a root of the covariance of all."""
    order, layouts = np.concatenate(places).argsort(), [fit.layout for fit in fits]
    sds = [fit.variance**0.5 for fit in fits]
    is_slope = np.concatenate([np.arange(len(x.cells)) >= len(x.means) for x in layouts])
    cells, step = is_slope.argsort(kind="stable"), len(order) + len(is_slope)

    def joined(name: str, chosen: NDArray[np.intp], apart: int = 0) -> NDArray[Any]:
        parts = [getattr(each, name) for each in layouts]
        return np.concatenate([x + k * apart if apart else x for k, x in enumerate(parts)])[chosen]

    def scaled(name: str, power: int) -> Array:
        parts = (getattr(each, name) * sd**power for each, sd in zip(layouts, sds, strict=True))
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
    )
    dfs = np.concatenate([np.broadcast_to(fit.df, len(fit.layout.cells)) for fit in fits])[cells]
    estimates = np.concatenate([fit.estimates for fit in fits])[order]
    return FirstFit(
        estimates, errors, 1.0, dfs, layout, outcomes=list(zip(places, fits, strict=True))
    )
