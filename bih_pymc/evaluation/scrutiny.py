"""Set the equalities, the ranges and the order of a hypothesis against the estimates, for the verdict."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.evaluation.diagnosis import Diagnosis
from bih_pymc.evaluation.inequalities import REVERSED, gain_given_ties, reversed_part
from bih_pymc.evaluation.joint_test import joint_p_value, without_prior
from bih_pymc.hypotheses import Array, Expression, Hypothesis, Parameters, Region, Values
from bih_pymc.hypotheses.parts import Part, Quantity, parts_of
from bih_pymc.hypotheses.relations import lies_on_bound, range_edges
from bih_pymc.results.estimates import signed, written_interval
from bih_pymc.results.findings import Findings
from bih_pymc.results.scrutiny import NARROW_BOUND, Scrutiny, Tie
from bih_pymc.sources.base import symmetry_of

type Draw = Callable[[Hypothesis, np.random.Generator, int], Values]

_DRAWS = 4_000
"""They give a z-value to about 0.03."""
_DRAWS_A_PARAMETER, _MOST_DRAWS = 80, 16_000
"""The covariance of many contrasts needs more, up to a number that takes about a second."""
_INTERVAL_DRAWS, _MOST_VALUES = 40_000, 400_000
"""The first give the ends of an interval to the two digits that are printed; the second bounds the work."""
_MOST_INTERVALS = 2
"""More would not fit into a verdict's sentence."""
_SAME_CONTRAST = 0.95
"""An inequality is on a tie's contrast, perhaps on another scale, if their draws correlate this much."""


def scrutinised(findings: Findings, diagnosis: Diagnosis) -> Findings:
    """Complete the scrutiny of each hypothesis of a call, which so far holds what it implies."""
    source, rows = diagnosis.source, dict(findings.rows)

    def posterior(hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        if not symmetry_of(source).is_trivial:
            raise ModelError("The contrasts of classes without labels have no estimates.")
        return diagnosis.for_estimates.update.posterior.draw(hypothesis, rng, size)

    def prior(hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        return diagnosis.for_estimates.update.prior.draw(hypothesis, rng, size)

    call = Scrutineer(
        diagnosis.hypotheses, source.parameters, diagnosis.delta, diagnosis.define, posterior, prior
    )
    for name in findings.hypotheses:
        row = rows[name]
        found = call.scrutiny(name, *row.probabilities)
        rows[name] = replace(row, scrutiny=replace(found, implies=row.scrutiny.implies))
    return replace(findings, rows=rows)


@dataclass(frozen=True)
class Scrutineer:
    """The hypotheses of one call, with what draws from their posterior and from any prior."""

    hypotheses: Mapping[str, Hypothesis]
    parameters: Parameters
    delta: float | None
    define: Mapping[str, str] | None
    posterior: Draw
    prior: Draw | None = None

    def scrutiny(self, name: str, probability: float, complexity: float = 0.5) -> Scrutiny:
        """Scrutinise a hypothesis, given its posterior and its prior probability."""
        hypothesis, found = self.hypotheses[name], Scrutiny(probability=probability)
        has_ties = hypothesis.has_equality or hypothesis.has_tolerance
        if not has_ties and _is_range(hypothesis, complexity):
            found = replace(found, range_share=probability)
        # No part can hold less of the posterior than the whole does.
        may_be_reversed = complexity < probability < REVERSED
        if not (
            hypothesis.parameters and (has_ties or found.is_improbable_range or may_be_reversed)
        ):
            return found
        alternatives = parts_of(hypothesis, self.parameters, self.delta, self.define)
        bounds = [part for part in alternatives[0] if part.relation not in "=~"]
        with suppress(ModelError):  # Without draws, the Bayes factor and the fit decide alone.
            draws = _Draws(self, hypothesis)
            if len(alternatives) == 1 and bounds and len(alternatives[0]) > 1:
                tied = [part for part in alternatives[0] if part.relation in "=~"]
                is_open = bool(tied) and not gain_given_ties(tied, bounds, draws.posterior)
                part = reversed_part(bounds, draws.posterior)
                found = replace(found, reversed_part=part, is_order_open=is_open)
            if has_ties:
                ties, p_value = draws.tested(alternatives)
                share = draws.range_share(bounds) if len(alternatives) == 1 else 1.0
                found = replace(found, ties=ties, p_value=p_value, range_share=share)
            if found.is_improbable_range:
                found = replace(found, intervals=self._intervals(hypothesis, bounds))
        return found

    def _intervals(self, hypothesis: Hypothesis, parts: Sequence[Part]) -> tuple[str, ...]:
        """Give the signed 95% intervals of the contrasts whose bounds hold least."""
        size = np.clip(_MOST_VALUES // len(hypothesis.parameters), _DRAWS, _INTERVAL_DRAWS)
        values = self.posterior(hypothesis, np.random.default_rng(0), int(size))
        worst_first = sorted(parts, key=lambda part: part.alone.holds(values).mean())
        contrasts: dict[Expression, Quantity] = {}
        for contrast in (signed(part.contrast, self.parameters) for part in worst_first):
            value = replace(contrast.value, constant=0.0)
            if -value not in contrasts:
                is_shifted = value != contrast.value
                name = value.spell(self.parameters.short_names) if is_shifted else contrast.name
                contrasts.setdefault(value, Quantity(name, value))
        told = []
        for contrast in list(contrasts.values())[:_MOST_INTERVALS]:
            if np.isfinite(draws := contrast.value.evaluate(values)).all():
                lower, upper = np.quantile(draws, [0.025, 0.975]).tolist()
                told.append(written_interval(contrast.name, lower, upper))
        return tuple(told)


def _is_range(hypothesis: Hypothesis, complexity: float) -> bool:
    """Return whether inequalities bound a quantity on both sides, or are a single narrow bound.

    Anything else is an order. A long order can hold little of the posterior and yet be the best of
    thousands, so its Bayes factor alone speaks for it.
    """
    if any(range_edges(replace(hypothesis, regions=(x,))) for x in hypothesis.regions):
        return True
    is_single = len(hypothesis.constraints) == 1
    return complexity < NARROW_BOUND and (is_single or any(map(_wedges, hypothesis.regions)))


def _wedges(region: Region) -> list[Expression]:
    """Return the inequalities that share all their parameters with another.

    They are the ends of a range whose width is itself estimated, as in `0.9 * c < t < 1.1 * c`.
    """
    counts = Counter(row.parameters for row in region.rows)
    return [row for row in region.rows if counts[row.parameters] > 1]


@dataclass(frozen=True)
class _Draws:
    """The draws of what one hypothesis names. Their seed is fixed, as the verdict is."""

    call: Scrutineer
    hypothesis: Hypothesis

    @property
    def _size(self) -> int:
        wanted = _DRAWS_A_PARAMETER * len(self.hypothesis.parameters)
        return min(max(wanted, _DRAWS), _MOST_DRAWS)

    @cached_property
    def posterior(self) -> Values:
        return self.call.posterior(self.hypothesis, np.random.default_rng(0), self._size)

    @cached_property
    def prior(self) -> Values | None:
        if self.call.prior is not None:
            with suppress(ModelError):
                return self.call.prior(self.hypothesis, np.random.default_rng(1), self._size)
        return None

    def range_share(self, bounds: Sequence[Part]) -> float:
        """Return the share of the posterior within the ranges that stand beside the ties."""
        plain = (part.alone.regions[0] for part in bounds if len(part.alone.regions) == 1)
        region = Region.of([row for each in plain for row in each.rows])
        edges = [*range_edges(Hypothesis(self.hypothesis.name, "", (region,))), *_wedges(region)]
        return float(np.mean(Region.of(edges).holds(self.posterior))) if edges else 1.0

    def tested(self, alternatives: Sequence[Sequence[Part]]) -> tuple[tuple[Tie, ...], float]:
        """Return the ties and their joint p-value, for the alternative that the estimates suit best."""
        distinct = {tuple(x for x in parts if x.relation in "=~"): None for parts in alternatives}
        return max(map(self._tested, distinct), key=lambda found: found[1])

    def _tested(self, parts: Sequence[Part]) -> tuple[tuple[Tie, ...], float]:
        ties, posteriors, priors = [], [], []
        for part in parts:
            # No estimate can reach the edge of the support, as in `sd = 0`, so none contradicts it.
            if part.alone.equalities and lies_on_bound(part.alone, self.call.parameters):
                continue
            contrast, (low, high) = part.contrast, part.interval
            posterior = _varying(contrast.value, self.posterior)
            prior = None if self.prior is None else _varying(contrast.value, self.prior)
            if posterior is None or _is_out_of_reach((low + high) / 2, posterior, prior):
                continue
            estimate, se = without_prior(posterior, prior)
            ties.append(Tie(contrast.name, estimate, se, low, high, self._direction(posterior)))
            posteriors.append(posterior)
            priors += [] if prior is None else [prior]
        if not ties:
            return (), 1.0
        of_prior = np.array(priors) if len(priors) == len(ties) else None
        return tuple(ties), joint_p_value(ties, np.array(posteriors), of_prior)

    def _direction(self, contrast: Array) -> int:
        """Return whether the first hypothesis by name that has a view expects a contrast high or low."""
        scores = _standardised(contrast)
        for slacks in self._inequalities:
            correlations = slacks @ scores
            if votes := np.sign(correlations[np.abs(correlations) > _SAME_CONTRAST]).sum():
                return int(np.sign(votes))
        return 0

    @cached_property
    def _inequalities(self) -> list[Array]:
        """For each other hypothesis, the standardised draws of its inequalities on these parameters."""

        def slacks(region: Region) -> Iterator[Array]:
            for row in (x for x in region.rows if x.parameters <= self.posterior.keys()):
                if (draws := _varying(row, self.posterior)) is not None:
                    yield _standardised(draws)

        others = (each for _, each in sorted(self.call.hypotheses.items()))
        plain = (x for x in others if x is not self.hypothesis and len(x.regions) == 1)
        return [np.array(rows) for x in plain if (rows := list(slacks(x.regions[0])))]


def _varying(quantity: Expression, values: Values) -> Array | None:
    """Return the draws of a quantity; None if it is constant, or has no finite variance."""
    draws = np.ravel(quantity.evaluate(values))
    with np.errstate(all="ignore"):
        return draws if 0 < draws.std() < math.inf else None


def _is_out_of_reach(value: float, posterior: Array, prior: Array | None) -> bool:
    """Return whether even the prior's draws lie on one side of a value: an edge that nothing declares."""
    if prior is None:
        return False
    both = np.concatenate([posterior, prior])
    return bool((both > value).all() or (both < value).all())


def _standardised(draws: Array) -> Array:
    centred = draws - draws.mean()
    return np.asarray(centred / np.linalg.norm(centred))
