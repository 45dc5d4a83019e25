"""The one place that chooses an estimator for a mass, under any prior or posterior.

1. An exact method, if the distribution has one for the hypothesis.
2. The share of draws that satisfy it, if that is precise enough. An equality cannot be counted.
3. Importance sampling within the constraints (`sampling/integrator.py`).
4. Sequential Monte Carlo, or SMC (`smc/`), if importance sampling fails a check.

The last two estimate the smaller of the hypothesis and its complement, which keeps the digits of both.
The last three fail by missing mass, each in another way. So where one has seen clearly more mass than
another, it is believed.
"""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.probability.constants import HALF_VARIANCE
from bih_pymc.probability.density import Density, UnsuitedError
from bih_pymc.probability.estimate import Bound, Effort, Estimate, Mass
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.probability.singularities import require_no_product, unsettled_error
from bih_pymc.probability.smc.estimators import predicted_error, smc_density, smc_draws, smc_mass

_DISAGREEMENT = 4.0
"""The standard errors by which two estimates may differ. Chance exceeds it once in 30,000 times."""
_CONFIRMED = 2.5
"""The standard errors within which importance sampling confirms a count. Sound chains fail once in 80 times."""
_MOST_SHIFT = 1.5
"""The change in a counted log mass from a shift of half an SD, which the check of the chains would not miss."""
_MANY_CLUSTERS = 20
"""So many constraints, each with a parameter of its own, are most likely on the effects of a hierarchy."""


def best_mass(
    hypothesis: Hypothesis,
    effort: Effort,
    *,
    exact: Callable[[], Mass | None] = lambda: None,
    count: Callable[[], Mass],
    integrator: Callable[[], Integrator | None],
    may_have_modes: bool = False,
    is_verified: bool = True,
    longer_count: Callable[[], Mass] | None = None,
) -> Mass:
    """Compute a mass by the first estimator that applies and reaches the precision.

    Each estimator is a function, so that only those that are needed are prepared. `exact` returns None
    if it does not apply, `count` refuses an equality, and `integrator` returns None where there is no
    density. With `may_have_modes`, a count stands only if a search finds no second mode. Draws that are
    not `is_verified` to follow the density count once importance sampling agrees. A `longer_count` is
    dearer than importance sampling, but cheaper than sequential Monte Carlo.
    """
    if mass := exact():
        return mass
    if hypothesis.has_equality and (sampler := integrator()):
        return Mass(_density_at_equalities(sampler, hypothesis, effort, may_have_modes))
    counted = count()
    is_precise = counted.error <= effort.precision
    is_enough = is_precise and not _is_cheap_to_refine(counted, hypothesis, effort)
    if (
        (is_enough and is_verified and not may_have_modes)
        or counted.error == 0
        or not (sampler := integrator())
    ):
        return counted
    # Chains share their draws out wrongly among modes, so there even a precise count is not trusted.
    is_multimodal = may_have_modes and sampler.search.is_multimodal()
    is_doubted = is_multimodal or not is_verified
    if not is_doubted and (is_enough or not sampler.can_improve_on(counted.error, effort)):
        return counted
    partial = None
    try:
        weighted = _by_importance(counted, sampler, hypothesis, effort)
        if is_multimodal or (not is_verified and _shows_a_shift(weighted, counted)):
            return weighted
        if not _falls_short(weighted, counted):
            return counted if is_enough or counted.error < weighted.error / 2 else weighted
    except UnsuitedError as error:
        if not sampler.density.has_draws:  # SMC could not start, so the caller must turn to chains.
            raise
        partial = error.partial_estimate
    # Counts and SMC both start from the draws, and so cannot make up for a mode that those lack.
    if is_multimodal:
        _require_all_modes(sampler)
    if longer_count and not is_precise:
        first, counted = counted, longer_count()
        is_precise = counted.error <= effort.precision
        if _is_mostly_inside(first) != _is_mostly_inside(counted):
            partial = None  # It is an estimate of the other side.
    density = sampler.density_for_smc(hypothesis)
    if (
        is_precise
        or density is None
        or predicted_error(density, counted.smaller, effort) > counted.error
    ):
        return counted
    return _by_smc(counted, density, hypothesis, effort, partial)


def _is_cheap_to_refine(counted: Mass, hypothesis: Hypothesis, effort: Effort) -> bool:
    """Return whether a count misses the aim where each cluster has a constraint, whose product is quick."""
    if counted.inside.mcse <= effort.aim:
        return False
    uses = Counter(position for row in hypothesis.constraints for position in row.parameters)
    return min(len(hypothesis.constraints), [*uses.values()].count(1)) >= _MANY_CLUSTERS


def _density_at_equalities(
    integrator: Integrator, hypothesis: Hypothesis, effort: Effort, may_have_modes: bool
) -> Estimate:
    """Return the density at a hypothesis's equalities, by importance sampling or else by SMC."""
    require_no_product(hypothesis)
    try:
        return integrator.mass(hypothesis, effort)
    except UnsuitedError as error:
        if (
            not integrator.density.has_draws
        ):  # SMC could not start, so the caller must turn to chains.
            raise
        partial = error.partial_estimate
    if may_have_modes:
        _require_all_modes(integrator)
    if (density := integrator.density_for_smc(hypothesis)) is None:
        raise unsettled_error(hypothesis)
    return larger_estimate(smc_density(density, hypothesis, effort), partial)


def larger_estimate(by_smc: Estimate, partial: Estimate | None) -> Estimate:
    """Return SMC's estimate, unless importance sampling saw clearly more mass before it failed.

    Two standard errors are enough here, since that of a `partial` estimate has been widened.
    """
    if partial is None:
        return by_smc
    error = partial.mcse if by_smc.bound else math.hypot(partial.mcse, by_smc.mcse)
    return partial if partial.log_value - by_smc.log_value > 2 * error else by_smc


def best_draws(
    integrator: Integrator, hypothesis: Hypothesis, rng: np.random.Generator, chains: int, size: int
) -> Array:
    """Return points within a hypothesis that draws seldom meet, of shape (chains, size, d)."""
    with suppress(UnsuitedError):
        return integrator.draws(hypothesis, rng, chains * size).reshape(chains, size, -1)
    if hypothesis.has_equality:
        raise unsettled_error(hypothesis)
    return smc_draws(integrator.density, hypothesis, rng, chains, size)


def _is_mostly_inside(mass: Mass) -> bool:
    return mass.outside is not None and mass.smaller is mass.outside


def _from_side(small: Estimate, is_complement: bool, counted: Mass) -> Mass:
    """Return both sides of a hypothesis from an estimate of one."""
    small = replace(small, log_value=min(small.log_value, 0.0))
    if is_complement:
        return Mass.beyond(small)
    return Mass(small, small.complement() if counted.outside else None)


def _for_odds(mass: Mass, effort: Effort) -> Effort:
    """Return the effort for the smaller side that gives the odds their precision."""
    return effort.scaled(1 - min(math.exp(mass.smaller.log_value), 0.5) if mass.outside else 1)


def _by_importance(
    counted: Mass, integrator: Integrator, hypothesis: Hypothesis, effort: Effort
) -> Mass:
    """Weigh the smaller side, which is the other one if the count has missed a great mode."""
    is_complement = _is_mostly_inside(counted)
    small = integrator.mass(hypothesis, _for_odds(counted, effort), is_complement)
    if counted.outside and small.log_value > math.log(0.7):  # Clearly not the smaller side.
        with suppress(UnsuitedError):
            other = integrator.mass(hypothesis, effort.scaled(HALF_VARIANCE), not is_complement)
            return _from_side(other, not is_complement, counted)
    # If the count misjudged the size of that side, the odds need more precision than was asked for.
    elif small.mcse < effort.aim:
        first = _from_side(small, is_complement, counted)
        if first.error > 1.2 * effort.aim:  # A miss by less is not worth a second run.
            small = integrator.mass(hypothesis, _for_odds(first, effort), is_complement)
    return _from_side(small, is_complement, counted)


def _by_smc(
    counted: Mass,
    density: Density,
    hypothesis: Hypothesis,
    effort: Effort,
    partial: Estimate | None,
) -> Mass:
    """Estimate the smaller side by SMC, and return the more precise of that and the count."""
    is_complement = _is_mostly_inside(counted)
    small = smc_mass(density, hypothesis, is_complement, _for_odds(counted, effort))
    small = larger_estimate(small, partial)
    by_smc = _from_side(small, is_complement, counted)
    if _falls_short(by_smc, counted):
        # Only the draws saw that mass, unless they are at fault. SMC's lies two errors away.
        error = (counted.smaller.log_value - small.log_value) / 2
        return _from_side(replace(counted.smaller, mcse=error), is_complement, counted)
    return min(counted, by_smc, key=lambda mass: (mass.error, mass.smaller.log_value))


def _falls_short(mass: Mass, counted: Mass) -> bool:
    """Return whether draws have shown more mass on the smaller side than an estimate allows."""
    side, seen = mass.outside if _is_mostly_inside(counted) else mass.inside, counted.smaller
    if side is None or seen.bound or side.bound == Bound.ABOVE:
        return False
    error = seen.mcse if side.bound else math.hypot(seen.mcse, side.mcse)
    return seen.log_value - side.log_value > _DISAGREEMENT * error


def _shows_a_shift(mass: Mass, counted: Mass) -> bool:
    """Return whether an estimate differs from a count as it would if the chains were a little off."""
    side, seen = mass.outside if _is_mostly_inside(counted) else mass.inside, counted.smaller
    if side is None or seen.bound or side.bound:
        return False
    return (
        _CONFIRMED * math.hypot(seen.mcse, side.mcse)
        < abs(seen.log_value - side.log_value)
        < _MOST_SHIFT
    )


def _require_all_modes(integrator: Integrator) -> None:
    if integrator.search.draws_miss_a_mode():
        raise ModelError(
            "The posterior has a mode that the chains did not visit, and its weight could not be "
            "measured. If the modes are mirror images or relabellings, identify the model, as with "
            "one positive loading or an ordered transform. Otherwise run more chains."
        )
