"""Whether the posterior intervals agree with an equality that the Bayes factor favours."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bih_pymc.errors import HypothesisError, ModelError
from bih_pymc.hypotheses.expressions import Expression
from bih_pymc.hypotheses.hypothesis import Hypothesis, Region
from bih_pymc.mass.draws import Sampled
from bih_pymc.mass.estimate import Distribution, Effort
from bih_pymc.mass.labellings import AnyLabelling

_TAIL, _CLEARLY_INSIDE = 0.025, 0.06
_DRAWS = 1_000


def excluded_equality(posterior: Distribution, hypothesis: Hypothesis, names: Sequence[str]) -> str:
    """Return, as "a - b excludes 0", an equality that lies outside its central 95% interval.

    The text is empty if there is none.
    """
    if isinstance(posterior, AnyLabelling) and posterior.is_symmetric:
        return ""  # Classes have no labels, so their contrasts have no intervals.
    effort = Effort(0.05, np.random.default_rng(0))
    ties = [*hypothesis.equalities, *hypothesis.nonlinear_equalities]
    with suppress(ModelError):  # Some posteriors have no draws to narrow the search with.
        values = posterior.draw(hypothesis, effort.rng, _DRAWS)
        tails = {tie: 0.5 - abs(float(np.mean(tie.evaluate(values) > 0)) - 0.5) for tie in ties}
        ties = sorted((tie for tie in ties if tails[tie] < _CLEARLY_INSIDE), key=tails.__getitem__)
    weigh = posterior.count if isinstance(posterior, Sampled) else posterior.mass
    for tie in ties:
        region = Region((), (tie,)) if tie.calls else Region((tie,))
        with suppress(HypothesisError, ModelError):
            mass = weigh(Hypothesis(hypothesis.name, "", (region,)), effort)
            if min(each.log_value for each in (mass.inside, mass.outside) if each) < math.log(
                _TAIL
            ):
                return _spelled(tie, names)
    return ""


def _spelled(tie: Expression, names: Sequence[str]) -> str:
    if all(weight < 0 for _, weight in (*tie.terms, *tie.calls)):
        tie = -tie
    return f"{replace(tie, constant=0.0).spell(names)} excludes {0.0 - tie.constant:.6g}"
