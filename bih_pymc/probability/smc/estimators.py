"""Masses that draws cannot resolve: rare events, rare failures, and equalities."""

import math

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses.expressions import Array, Expression
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.probability.estimate import Bound, Distribution, Effort, Estimate, Route
from bih_pymc.probability.smc.pieces import Pieces, inside, outside
from bih_pymc.probability.target import Target

_MOST_DRIFT = 0.1
_MOST_STAGES = 150
"""They reach some 90 SDs. Beyond that, a bound on a mass says all that a reader needs."""
_MOST_NEEDED_STAGES = 400
"""For a density or for draws, which have no bound to fall back on."""
_SPIKE_DRAWS = (50_000, 100_000, 150_000, 200_000, 250_000, 250_000)
_WIDE_SHARE, _NARROWING, _MOST_RISE = 0.03, 30, 1.2
"""From the nearest 3% of its draws to a window 30 times as narrow, `a*b` rises 1.8 times."""


def smc_mass(
    target: Target, hypothesis: Hypothesis, is_complement: bool, effort: Effort
) -> Estimate:
    """Return the mass of a hypothesis or of its complement; a bound if that is out of reach."""
    paths = (outside if is_complement else inside)(target, hypothesis, effort.rng)
    pieces = Pieces(target, paths, effort.rng, _MOST_STAGES)
    if pieces.arrived and math.isfinite((estimate := pieces.estimate(effort)[0]).log_value):
        return estimate
    log_bound = min(pieces.log_ceiling, -1e-3)
    return Estimate(log_bound, math.inf, frozenset({Route.SMC}), Bound.BELOW)


def smc_density(target: Target, hypothesis: Hypothesis, effort: Effort) -> Estimate:
    """Return the joint density of the equalities at zero, times the mass of the inequalities."""
    pieces = Pieces(target, inside(target, hypothesis, effort.rng), effort.rng, _MOST_NEEDED_STAGES)
    if pieces.arrived:
        estimate, drift = pieces.estimate(effort)
        if drift < _MOST_DRIFT and math.isfinite(estimate.log_value):
            return estimate
    raise unsettled(hypothesis)


def require_no_product(hypothesis: Hypothesis) -> None:
    """Refuse `a*b = 0` and its like, whose density grows without bound, but only slowly."""
    if any(map(_is_bare_product, hypothesis.nonlinear_equalities)):
        raise unsettled(hypothesis)


def require_no_spike(prior: Distribution, hypothesis: Hypothesis) -> None:
    """Refuse an equality towards which the density of prior draws keeps rising.

    Where it rises as a logarithm, as that of `a*b - a*c` does, the stages seem to settle. The draws
    in a narrow window around the equality are then more than their share of those in a wide one.
    """
    rng, found = np.random.default_rng(0), list[Array]()
    ties = hypothesis.ties
    for size in _SPIKE_DRAWS:
        values = prior.draw(hypothesis, rng, size)
        with np.errstate(all="ignore"):
            found.append(np.abs([tie.evaluate(values) for tie in ties]))
        scores = []
        for misses in map(np.unique, np.hstack(found)):  # Chains repeat their draws.
            wide = math.ceil(_WIDE_SHARE * len(misses))
            allowed = _MOST_RISE * wide / _NARROWING
            seen = np.searchsorted(misses, misses[wide - 1] / _NARROWING)
            scores.append((seen - allowed) / math.sqrt(allowed))
        if max(scores) < -2:
            return
        if max(scores) > 4:
            raise unsettled(hypothesis, " under the prior")


def unsettled(hypothesis: Hypothesis, cause: str = "") -> ModelError:
    """Return the error for an equality that has no usable density."""
    return ModelError(
        f"The density at the equality of {hypothesis.name} is zero, infinite or out of reach"
        f"{cause}, so it gives no Bayes factor. Write an about-equality with '~' and delta=."
    )


def smc_draws(
    target: Target, hypothesis: Hypothesis, rng: np.random.Generator, runs: int, size: int
) -> Array:
    """Return points inside a hypothesis, by independent run."""
    pieces = Pieces(target, inside(target, hypothesis, rng), rng, _MOST_NEEDED_STAGES)
    if not pieces.arrived or (points := pieces.draws(runs, size)) is None:
        raise ModelError(f"No draw could be found that satisfies {hypothesis.name}. Can it hold?")
    return points


def _is_bare_product(slack: Expression) -> bool:
    (call, _), *others = slack.calls
    factors = [
        each for each in call.arguments if not any(c.function == "power" for c, _ in each.calls)
    ]
    return (
        call.function == "product"
        and len(factors) > 1
        and not (others or slack.terms or slack.constant)
    )
