"""Equalities that follow from the others in one model, as where effects add up to zero."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bih_pymc.errors import ModelError
from bih_pymc.graphs.forms import is_smooth
from bih_pymc.graphs.forward import Forward
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Array, Hypothesis

_SPARE_DRAWS = 200
"""Draws beyond one for each equality, so that no dependence holds in all of them by chance."""
_DEPENDENT = 1e-11
"""The share of a column that rounding may leave. It is strict, since to drop a real equality is wrong."""


def without_implied_equalities(view: View, hypothesis: Hypothesis) -> Hypothesis:
    """Drop each equality that is a linear combination of earlier ones in every prior draw.

    Together they would have no density. Draws prove the dependence only if the graph is smooth.
    """
    linear, curved = hypothesis.equalities, hypothesis.nonlinear_equalities
    if len(ties := (*linear, *curved)) < 2:
        return hypothesis
    named, size = view.vector(hypothesis.parameters), len(ties) + _SPARE_DRAWS
    variables = view.sources([named])
    if not is_smooth([named], variables, view.model.observed_RVs):
        return hypothesis
    try:
        draws = Forward(view, variables).draw(np.random.default_rng(0), size)
    except ModelError:  # An improper prior has no draws, and gives no Bayes factor.
        return hypothesis
    values = dict(zip(hypothesis.parameters, view.batched([named])(draws, size)[0].T, strict=True))
    with np.errstate(all="ignore"):
        implied = _is_dependent(np.column_stack([tie.evaluate(values) for tie in ties]))
    kept = {tie for tie, follows in zip(ties, implied, strict=True) if not follows}
    linear, curved = tuple(t for t in linear if t in kept), tuple(t for t in curved if t in kept)
    return replace(hypothesis, equalities=linear, nonlinear_equalities=curved)


def _is_dependent(slacks: Array) -> NDArray[np.bool_]:
    """Return whether each column lies in the span of those before it."""
    # Scaling the rows keeps the far draws of a heavy-tailed prior from hiding the others.
    slacks = slacks / np.abs(slacks).max(axis=1, keepdims=True)
    slacks = slacks[np.isfinite(slacks).all(axis=1)]
    if len(slacks) < slacks.shape[1] + _SPARE_DRAWS / 2:
        return np.zeros(slacks.shape[1], dtype=bool)
    left = np.abs(np.diagonal(np.linalg.qr(slacks, mode="r")))
    return left < _DEPENDENT * np.linalg.norm(slacks, axis=0)
