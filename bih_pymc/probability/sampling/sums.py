"""The sum of several integrals, each of which has a sampler of its own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from scipy.special import logsumexp, softmax

from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.estimate import Effort, Estimate

type Term = Callable[[Effort], Estimate]
"""Estimates one integral. A second call refines the same sample."""

_ROUGH = 0.2
"""The error of a first estimate, which only shares the effort out."""
_NEGLIGIBLE = 1e-6
"""A term that fails its checks with a smaller share would not matter even if most of it had been missed."""


def estimated(terms: Sequence[Term], effort: Effort) -> list[Estimate]:
    """Estimate each term: first roughly, and then as precisely as its share of the sum asks."""
    if len(terms) == 1:
        return [terms[0](effort)]
    rough, failed = list[Estimate](), dict[int, UnsuitedError]()
    for k, term in enumerate(terms):
        try:
            rough.append(term(replace(effort, precision=_ROUGH, refinement=1)))
        except UnsuitedError as error:
            if error.partial_estimate is None:
                raise
            rough.append(error.partial_estimate)
            failed[k] = error
    shares = softmax([each.log_value for each in rough])
    for k, failure in failed.items():
        if shares[k] > _NEGLIGIBLE:
            raise UnsuitedError(str(failure))
    return [
        term(effort.scaled(share**-0.5)) if share * first.mcse**2 > effort.aim**2 else first
        for term, first, share in zip(terms, rough, shares, strict=True)
    ]


def total(terms: Sequence[Term], effort: Effort) -> Estimate:
    """Return the sum, with the error of independent terms."""
    try:
        estimates = estimated(terms, effort)
    except UnsuitedError as error:
        error.partial_estimate = None  # What it has seen is no mass.
        raise
    logs = [each.log_value for each in estimates]
    mcse = math.hypot(*softmax(logs) * [each.mcse for each in estimates])
    return Estimate(float(logsumexp(logs)), mcse, estimates[0].routes)
