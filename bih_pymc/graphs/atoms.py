"""Equalities on an atom of the prior, such as `switch = 41`, or `beta = 0` under a spike and a slab.

Such an equality has a probability in place of a density. It is written as a constraint that holds where
its two sides are the same, and is then counted, and has a complement, as any inequality.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.graphs.discrete import is_discrete
from bih_pymc.graphs.forms import has_plateaus
from bih_pymc.graphs.forward import Forward
from bih_pymc.graphs.supports import has_point_masses
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Expression, Hypothesis, Region, Values, number
from bih_pymc.hypotheses.expressions import TIE_ROUNDING, apply
from bih_pymc.probability.constants import BATCH_SIZE

_PROBES = 20_000
"""Prior draws. They show an atom that holds one part in some thousands of the prior."""
_TINY = 1e-100
"""Stands for the rounding of a quantity that is mostly zero."""
_INCLUSIVE = re.compile("[<>]=|=[<>]|[\N{LESS-THAN OR EQUAL TO}\N{GREATER-THAN OR EQUAL TO}]")


def with_atoms(view: View, hypothesis: Hypothesis) -> Hypothesis:
    """Turn each equality that lies on an atom of the prior into a constraint of every region.

    A bound on an atom, as in `switch < 38` or `beta > 0`, is strict. The reader does not keep `>=` apart
    from `>`, so a hypothesis with that sign keeps its bounds, and a count refuses it.
    """
    if (values := _prior_draws(view, hypothesis.parameters)) is None:
        return hypothesis

    def is_whole(row: Expression) -> bool:
        return all((values[k] == np.round(values[k])).all() for k in row.parameters)

    def rounding(row: Expression) -> float:
        terms = sum(abs(weight) * np.quantile(np.abs(values[k]), 0.75) for k, weight in row.terms)
        return max(TIE_ROUNDING * (abs(row.constant) + float(terms)), _TINY)

    def is_met(row: Expression) -> bool:
        return bool((np.abs(row.evaluate(values)) <= rounding(row)).sum() > 1)

    def strict(row: Expression) -> Expression:
        is_strict = not _INCLUSIVE.search(hypothesis.text) and is_met(row)
        return row - number(rounding(row)) if is_strict else row

    atoms = [tie for tie in hypothesis.ties if is_whole(tie) or is_met(tie)]
    rows = [apply("is_zero", [tie, number(rounding(tie))]) - number(0.5) for tie in atoms]
    return replace(
        hypothesis,
        regions=tuple(Region.of([*map(strict, x.rows), *rows]) for x in hypothesis.regions),
        equalities=tuple(tie for tie in hypothesis.equalities if tie not in atoms),
        nonlinear_equalities=tuple(
            tie for tie in hypothesis.nonlinear_equalities if tie not in atoms
        ),
    )


def _prior_draws(view: View, positions: Sequence[int]) -> Values | None:
    """Return draws of some parameters, if their graph can give them an atom.

    A draw that is only rounded to a value, as a wide gamma's is to zero, makes none.
    """
    variables = view.sources([named := view.vector(positions)])
    if not (
        any(has_point_masses(view.model, v) for v in variables)
        or has_plateaus([named], variables, view.model.observed_RVs)
    ):
        return None
    forward = Forward(view, variables)
    size = int(np.clip(4 * BATCH_SIZE / forward.cost, 100, _PROBES))
    try:
        (drawn,) = view.batched([named])(forward.draw(np.random.default_rng(0), size), size)
    except ModelError:  # Without prior draws, only whole numbers are known to have atoms.
        is_whole = [all(map(is_discrete, view.sources([view.vector([k])]))) for k in positions]
        drawn = np.where([is_whole], 1.0, np.pi)
    return dict(zip(positions, drawn.T, strict=True))
