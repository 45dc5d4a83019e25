"""Which hypotheses of a call imply which others."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import permutations

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Hypothesis, Values, unconstrained
from bih_pymc.hypotheses.hypothesis import naming
from bih_pymc.hypotheses.relations import lies_within
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.probability.estimate import Distribution

_MOST_PAIRS_OF_ROWS = 200_000
"""Past this, comparing two hypotheses would take longer than weighing them."""
_DRAWS, _ENOUGH_HITS = 4_000, 300
"""If so many draws within one hypothesis all meet another, 99% of it does, with 95% confidence."""


def are_comparable(one: Hypothesis, other: Hypothesis) -> bool:
    """Return whether two hypotheses are small enough to work out how they stand to each other."""
    sizes = (sum(len(region.linear) for region in each.regions) for each in (one, other))
    return math.prod(sizes) < _MOST_PAIRS_OF_ROWS


def implications(
    hypotheses: Sequence[Hypothesis], distributions: Sequence[Distribution] = ()
) -> dict[str, tuple[str, ...]]:
    """Return for each hypothesis the names of those that hold wherever it does.

    Linear constraints are compared exactly. Nonlinear inequalities, such as two bounds on an odds ratio,
    are compared on the draws of some `distributions`: the prior and the posterior.
    """
    solid = [each for each in hypotheses if not each.has_equality]
    is_needed = len(solid) > 1 and any(each.nonlinear for each in solid)
    samples = _samples(solid, distributions) if is_needed else []
    hits = {h.name: np.concatenate([h.holds(x) for x in samples]) for h in solid if samples}

    def implies(inner: Hypothesis, outer: Hypothesis) -> bool:
        if (inner.nonlinear or outer.nonlinear) and {inner.name, outer.name} <= hits.keys():
            met = hits[outer.name][hits[inner.name]]
            if len(met) >= _ENOUGH_HITS:
                return bool(met.all())
        return are_comparable(inner, outer) and lies_within(inner, outer)

    found: dict[str, tuple[str, ...]] = {each.name: () for each in hypotheses}
    for inner, outer in permutations(hypotheses, 2):
        if implies(inner, outer):
            found[inner.name] += (outer.name,)
    return found


def _samples(
    hypotheses: Sequence[Hypothesis], distributions: Sequence[Distribution]
) -> list[Values]:
    everything = naming(unconstrained(), named_positions(hypotheses))
    with suppress(ModelError):  # Some priors have no draws.
        return [x.draw(everything, np.random.default_rng(0), _DRAWS) for x in distributions]
    return []
