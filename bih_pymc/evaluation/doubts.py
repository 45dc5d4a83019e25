"""Whether the posterior intervals agree with an equality or a range that the Bayes factor favours."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from bih_pymc.errors import HypothesisError, ModelError
from bih_pymc.evaluation.odds_ratios import spelled_odds_ratios
from bih_pymc.hypotheses import Expression, Hypothesis, Region
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.hypotheses.relations import lies_on_bound, range_edges
from bih_pymc.probability.draws import Sampled
from bih_pymc.probability.estimate import Distribution, Effort

_TAIL, _CLEARLY_INSIDE = 0.025, 0.06
"""The tail of a 95% interval, and a share of the draws that is seven standard errors above it."""
_DRAWS = 1_000
"""They only choose the tails that are then computed, so they can be few."""


def excluded_equality(
    posterior: Distribution, hypothesis: Hypothesis, parameters: Parameters
) -> str:
    """Return, as "a - b excludes 0", an equality or a range outside its central 95% interval.

    The text is empty if there is none.
    """
    # Every central interval excludes a bound, such as an SD of zero.
    alone = partial(Hypothesis, hypothesis.name, "", (Region(),))
    ties = [
        tie for tie in hypothesis.ties if tie.calls or not lies_on_bound(alone((tie,)), parameters)
    ]
    # The interval lies wholly on one side of an equality, or beyond one edge of a range.
    sides = {side: (tie, "excludes") for tie in ties for side in (tie, -tie)}
    if len(hypothesis.regions) == 1:
        sides |= {edge: (edge, "lies beyond") for edge in range_edges(hypothesis)}
    if not sides:
        return ""
    effort, suspects = Effort(0.05, np.random.default_rng(0)), list(sides)
    with suppress(ModelError):  # Some posteriors have no draws to narrow the search with.
        values = posterior.draw(hypothesis, effort.rng, _DRAWS)
        tails = {side: float(np.mean(side.evaluate(values) > 0)) for side in sides}
        suspects = [side for side in sides if tails[side] < _CLEARLY_INSIDE]
        suspects.sort(key=tails.__getitem__)
    weigh = posterior.count if isinstance(posterior, Sampled) else posterior.mass
    for side in suspects:
        with suppress(HypothesisError, ModelError):
            mass = weigh(Hypothesis(hypothesis.name, "", (Region.of([side]),)), effort)
            if mass.inside.log_value < math.log(_TAIL):
                return _spelled(*sides[side], parameters, hypothesis.spellings)
    return ""


def _spelled(
    row: Expression, relation: str, parameters: Parameters, spellings: Mapping[Expression, str]
) -> str:
    is_negative = all(weight < 0 for _, weight in (*row.terms, *row.calls))
    if replace(row, constant=0.0) not in spellings and (
        is_negative or replace(-row, constant=0.0) in spellings
    ):
        row = -row
    quantity = replace(row, constant=0.0)
    words = (
        spellings.get(quantity)
        or spelled_odds_ratios(quantity, parameters)
        or quantity.spell(parameters.short_names)
    )
    return f"{words} {relation} {0.0 - row.constant:.6g}"
