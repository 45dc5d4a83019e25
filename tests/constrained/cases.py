"""Constraints on four elements of x, with the same statement in Python."""

import numpy as np

CASES = {
    "chain": ("increasing(x)", lambda x: (np.diff(x) > 0).all(axis=-1)),
    "partial order": (
        "x[0] < {x[1], x[2]} < x[3]",
        lambda x: (x[..., 0] < x[..., 1:3].min(-1)) & (x[..., 1:3].max(-1) < x[..., 3]),
    ),
    "contrasts": (
        "x[0] - x[1] > x[2] - x[3] > 0",
        lambda x: (x[..., 0] - x[..., 1] > x[..., 2] - x[..., 3]) & (x[..., 2] > x[..., 3]),
    ),
    "range": (
        "0.2 < x[0] < 0.6 & -0.3 < x[1] - x[2] < 0.1",
        lambda x: (abs(x[..., 0] - 0.4) < 0.2) & (abs(x[..., 1] - x[..., 2] + 0.1) < 0.2),
    ),
}
