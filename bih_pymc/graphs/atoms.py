"""Equalities that hold with a positive probability, such as `switch = 41`, or `beta = 0` under a spike and a slab.

Such an equality has a probability in place of a density. It is written as a constraint that holds where
its two sides are the same, and is then counted, and has a complement, as any inequality.
"""

from dataclasses import replace

import numpy as np
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import DiracDeltaRV
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable

from bih_pymc.errors import ModelError
from bih_pymc.graphs.discrete import is_discrete
from bih_pymc.graphs.forms import has_plateaus
from bih_pymc.graphs.forward import Forward
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Expression, Hypothesis, Region, number
from bih_pymc.hypotheses.expressions import TIE_ROUNDING, apply
from bih_pymc.probability.constants import BATCH_SIZE

_PROBES = 20_000
"""Prior draws. They show an atom that holds one part in some thousands of the prior."""


def with_atoms(view: View, hypothesis: Hypothesis) -> Hypothesis:
    """Turn each equality that lies on an atom of the prior into a constraint of every region."""
    rows = {tie: row for tie in hypothesis.ties if (row := _on_atom(view, tie))}
    if not rows:
        return hypothesis
    return replace(
        hypothesis,
        regions=tuple(Region(x.linear, (*x.nonlinear, *rows.values())) for x in hypothesis.regions),
        equalities=tuple(tie for tie in hypothesis.equalities if tie not in rows),
        nonlinear_equalities=tuple(
            tie for tie in hypothesis.nonlinear_equalities if tie not in rows
        ),
    )


def _on_atom(view: View, tie: Expression) -> Expression | None:
    positions = sorted(tie.parameters)
    named = view.vector(positions)
    variables = view.sources([named])
    # A draw that is only rounded to a value, as a wide gamma's is to zero, makes no atom.
    if not (
        any(map(_has_atoms, variables)) or has_plateaus([named], variables, view.model.observed_RVs)
    ):
        return None
    forward = Forward(view, variables)
    size = int(np.clip(4 * BATCH_SIZE / forward.cost, 100, _PROBES))
    try:
        (drawn,) = view.batched([named])(forward.draw(np.random.default_rng(0), size), size)
    except ModelError:  # Without prior draws, only whole numbers are known to have atoms.
        drawn = np.full((1, len(positions)), 0.5)
    values = dict(zip(positions, drawn.T, strict=True))
    terms = sum(abs(weight) * np.median(np.abs(values[k])) for k, weight in tie.terms)
    rounding = TIE_ROUNDING * (abs(tie.constant) + float(terms))
    is_whole = all(map(is_discrete, variables)) or (drawn == np.round(drawn)).all()
    if not (is_whole or (np.abs(tie.evaluate(values)) <= rounding).sum() > 1):
        return None
    return apply("is_zero", [tie, number(rounding)]) - number(0.5)


def _has_atoms(variable: TensorVariable) -> bool:
    parts = toposort([variable])
    return is_discrete(variable) or any(
        isinstance(node.op, CensoredRV | DiracDeltaRV) for node in parts
    )
