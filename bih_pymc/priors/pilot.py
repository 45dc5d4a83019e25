"""The pilot estimate from which a default prior takes its numbers, for one outcome or for several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from bih_pymc.hypotheses import Array
from bih_pymc.priors.layout import Layout


@dataclass(frozen=True)
class PilotEstimate:
    """Estimates of the coefficients, from which a default prior takes its place and width."""

    estimates: Array
    """Shape (p,)."""
    errors: Array
    """A factor of their covariance, `errors @ errors.T`, with a row for each coefficient."""
    variance: float
    """The residual variance of one observation, on the scale of the linear predictor."""
    df: float | Array
    """The degrees of freedom of the errors: one number, or one for each of the layout's cells."""
    layout: Layout
    row_errors: Array | None = None
    """Where rows are clustered, the part of `errors` that clusters of no variance would leave."""
    outcomes: Sequence["OutcomeEstimate"] = ()
    """The part of each outcome, if there are several."""
    shares_rows: bool = False
    """Whether the errors of several outcomes are correlated."""
    has_level: bool = True
    """Whether the data tell the means' overall level. Those of a Cox model tell only differences."""


class OutcomeEstimate(NamedTuple):
    """The fit of one outcome among several."""

    places: NDArray[np.intp]
    """The positions of its coefficients among all."""
    fit: PilotEstimate
    """In the outcome's own unit."""
    sd: float
    """The unit in which the joint layout measures it."""


def stacked(
    fits: Sequence[PilotEstimate],
    places: Sequence[NDArray[np.intp]],
    errors: Array,
    sds: Sequence[float] | None = None,
) -> PilotEstimate:
    """Join the pilot estimates of some outcomes into one, in which each outcome counts in its own SDs.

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
    outcomes = list(map(OutcomeEstimate, places, fits, units))
    return PilotEstimate(estimates, errors, 1.0, dfs, layout, outcomes=outcomes)
