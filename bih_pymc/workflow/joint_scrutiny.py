"""Whether the estimates of several studies together contradict an equality that is to hold in each.

A small study favours an equality whatever it finds, so the product of the Bayes factors can be large
while all estimates lie on one side. Three tests look for that, and the least p-value counts.

- The signs: the sum of the studies' z-values (Stouffer's test), with equal weights, which suits studies on
  different scales, and with the weights 1 / se, which gives the fixed-effect estimate on a common scale.
- The sizes, whatever their signs: Fisher's combination of the studies' own p-values.
- The worst study, with Bonferroni's correction.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc, ndtr

from bih_pymc.results.scrutiny import Scrutiny, Tie


def joint_scrutiny(studies: Sequence[Scrutiny]) -> Scrutiny:
    """Return the scrutiny of the claim that a hypothesis holds in every one of some studies."""
    first, *others = studies
    if not others:
        return first
    p_values = np.array([study.p_value for study in studies]).clip(1e-300)
    sizes = chdtrc(2 * len(studies), -2 * np.log(p_values).sum())
    signs = _p_value_of_signs([study.ties for study in studies if study.ties])
    return Scrutiny(
        tuple(name for name in first.implies if all(name in study.implies for study in others)),
        math.prod(study.probability for study in studies),
        math.prod(study.range_share for study in studies),
        p_value=float(min(signs, sizes, len(studies) * p_values.min())),
        studies=len(studies),
    )


def _sides(tie: Tie) -> list[str]:
    return tie.name.split(" - ")


def _p_value_of_signs(studies: Sequence[Sequence[Tie]]) -> float:
    """Test each contrast across the studies, with Bonferroni's correction for their number.

    Contrasts are matched by name if all studies have the same ones, and else by their order. Under the
    hypothesis any matching is valid, so a wrong one only loses power.
    """
    by_name = [sorted(ties, key=lambda tie: sorted(_sides(tie))) for ties in studies]
    if len({str([sorted(_sides(tie)) for tie in ties]) for ties in by_name}) == 1:
        studies = by_name
    count = max(map(len, studies), default=0)
    matched = ([ties[k] for ties in studies if k < len(ties)] for k in range(count))
    return min((count * _stouffer(ties) for ties in matched), default=1.0)


def _stouffer(ties: Sequence[Tie]) -> float:
    """Return the two-sided p-value of the studies' z-values beyond what their ties allow."""
    signs = np.array([tie.direction for tie in ties])
    if not signs.all():
        # As written, but `b - a` is turned round where an earlier study has `a - b`.
        written: dict[frozenset[str], str] = {}
        firsts = [written.setdefault(frozenset(_sides(tie)), tie.name) for tie in ties]
        signs = np.where([tie.name == x for tie, x in zip(ties, firsts, strict=True)], 1, -1)
    estimates, errors, low, high = np.array([(x.estimate, x.se, x.low, x.high) for x in ties]).T
    scores = signs * (estimates - (low + high) / 2) / errors
    allowed = (high - low) / 2 / errors
    sums = [
        (abs(weights @ scores) - weights @ allowed) / np.linalg.norm(weights)
        for weights in (np.ones(len(ties)), errors.min() / errors)
    ]
    return float(min(2 * ndtr(-max(sums)), 1.0))
