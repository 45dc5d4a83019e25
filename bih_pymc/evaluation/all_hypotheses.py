"""Weigh all hypotheses of a call and their joint complement, and note what the reader should know."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from bih_pymc.errors import ModelError, listed
from bih_pymc.evaluation.coherence import reconciled
from bih_pymc.evaluation.doubts import excluded_equality
from bih_pymc.evaluation.weighing import Method, row_of, weigh
from bih_pymc.hypotheses import COMPLEMENT, UNCONSTRAINED, Hypothesis, Parameters
from bih_pymc.hypotheses.hypothesis import union
from bih_pymc.hypotheses.relations import leaves_nothing_out
from bih_pymc.hypotheses.several import each_apart
from bih_pymc.priors.prior import EXACT_PRECISION, Update
from bih_pymc.probability.budget import CallBudget
from bih_pymc.probability.estimate import Effort, Estimate, Route
from bih_pymc.probability.evidence import UNCONSTRAINED_EVIDENCE, Evidence
from bih_pymc.probability.normal.gaussian import exchangeable_mass
from bih_pymc.probability.singularities import require_single_factors
from bih_pymc.results import numbers
from bih_pymc.results.decision import may_beat_unconstrained
from bih_pymc.results.findings import Findings, Row
from bih_pymc.results.nesting import implications
from bih_pymc.results.remarks import ceilings, relations
from bih_pymc.results.scrutiny import Scrutiny
from bih_pymc.sources.base import Source, symmetry_of

_ENOUGH_IMPUTATIONS = 0.1
"""The error of a log Bayes factor that further imputations need not lower."""
_UNEVEN = 0.05
"""A prior favours an order if their log mass differs from a fair one by more than a reader would round off."""
_EMPTY = "it is empty, as the hypotheses cover all that the prior allows"


def weigh_all(
    source: Source,
    hypotheses: Sequence[Hypothesis],
    weights: Mapping[str, float],
    update: Update,
    rng: np.random.Generator,
    precision: float | None,
    method: Method,
) -> Findings:
    """Return a row for each hypothesis that can be weighed, and the rows Hu and Hc."""
    budget = CallBudget(len(hypotheses) + (len(hypotheses) > 1))  # Their union is one more.

    def weighed(hypothesis: Hypothesis) -> Evidence:
        try:
            return weigh(hypothesis, update, rng, precision, method, budget)
        finally:
            budget.waiting -= 1

    def row(hypothesis: Hypothesis, evidence: Evidence) -> Row:
        return row_of(hypothesis, evidence, weights[hypothesis.name], method)

    def alone(hypothesis: Hypothesis) -> Row:
        require_single_factors(hypothesis, source.parameters.short_names)
        return row(hypothesis, weighed(hypothesis))

    rows, refused = each_apart(hypotheses, alone)
    hypotheses = [each for each in hypotheses if each.name in rows]
    evidence = {hypothesis: rows[hypothesis.name].evidence for hypothesis in hypotheses}
    joined, whole = _union(evidence, weighed)
    mended = reconciled(evidence | ({joined: whole} if isinstance(whole, Evidence) else {}))
    for each in hypotheses:
        if each in mended:
            rows[each.name] = row(each, mended[each])
        # The contrasts of parameters without labels have no intervals.
        if may_beat_unconstrained(rows[each.name].factor) and symmetry_of(source).is_trivial:
            doubt = excluded_equality(update.posterior, each, source.parameters)
            rows[each.name] = replace(rows[each.name], doubt=doubt)
    notes = [*refused.values(), *update.notes, *(n for each in hypotheses for n in each.notes)]
    if mended:
        notes.append(
            f"The mass of {listed(each.name for each in mended)} contradicted that of another "
            "hypothesis. It was moved to agree, and its error was widened."
        )
    if not any(may_beat_unconstrained(row.factor) for row in rows.values()):
        notes.append("No hypothesis beats the unconstrained model Hu.")
    # Draws of classes without labels are labelled to suit one hypothesis, so they compare no two.
    drawn = (update.prior, update.posterior) if symmetry_of(source).is_trivial else ()
    implied = implications(hypotheses, drawn)
    rows = {name: replace(row, scrutiny=Scrutiny(implied[name])) for name, row in rows.items()}
    notes += [*ceilings(rows), *relations(hypotheses, implied, source.parameters)]
    rows[UNCONSTRAINED] = _everything("unconstrained", weights[UNCONSTRAINED])
    complement = _complement(joined, mended.get(joined, whole), weights[COMPLEMENT])
    if isinstance(complement, Row):
        rows[COMPLEMENT] = complement
    else:
        notes.append(f"Hc, none of the hypotheses, is left out: {complement}.")
    notes += _shortfalls(rows, precision or update.precision)
    if update.idata is not None:
        for each in hypotheses:
            notes += _favoured_orders(each, rows[each.name].evidence, source.parameters)
    return Findings(rows, notes=tuple(dict.fromkeys(notes)), refused=refused)


def _favoured_orders(
    hypothesis: Hypothesis, evidence: Evidence, parameters: Parameters
) -> list[str]:
    """Say so if a prior that is known by its graph or its draws favours some orders."""
    places = parameters.locate(hypothesis.parameters)
    compared = [parameters.variables[name] for name, indices in places.items() if len(indices) > 1]
    if known := [variable.remark for variable in compared if variable.remark]:
        return known
    complexity = evidence.complexity.inside
    if not hypothesis.is_order or not hypothesis.parameters or complexity.bound:
        return []
    fair = exchangeable_mass(hypothesis, Effort(EXACT_PRECISION, np.random.default_rng(0))).inside
    if abs((ratio := complexity / fair).log_value) < _UNEVEN + 3 * ratio.mcse:
        return []
    return [
        f"This prior favours some orders: it gives {hypothesis.name} a mass of "
        f"{numbers.value(complexity, 3)}, where one that treats its parameters alike gives "
        f"{numbers.value(fair, 3)}."
    ]


def _union(
    known: Mapping[Hypothesis, Evidence], weighed: Callable[[Hypothesis], Evidence]
) -> tuple[Hypothesis, Evidence | str]:
    """Return the union of the hypotheses without equalities, and its evidence or why Hc has none."""
    solid = [hypothesis for hypothesis in known if not hypothesis.has_equality]
    joined = union(COMPLEMENT, solid)
    if not solid or (joined.nonlinear and leaves_nothing_out(joined)):
        return joined, _EMPTY
    for hypothesis in solid:
        if set(hypothesis.regions) == set(joined.regions):
            return hypothesis, known[hypothesis]
    try:
        return joined, weighed(joined)
    except ModelError:
        return joined, "its mass cannot be computed"


def _complement(joined: Hypothesis, whole: Evidence | str, weight: float) -> Row | str:
    """Return the row of Hc from the evidence of the union, or the reason why there is none."""
    if not joined.regions:
        text = "none of the hypotheses; the same as Hu, since equalities have no mass"
        return _everything(text, weight)
    if isinstance(whole, str):
        return whole
    if (evidence := whole.complement) is None:
        return _EMPTY
    if (factor := evidence.against_unconstrained) is None:
        return "it is empty, or too small for any draw to fall in it"
    return Row("none of the hypotheses", evidence, factor, evidence.against_complement, weight)


def _everything(text: str, weight: float) -> Row:
    return Row(text, UNCONSTRAINED_EVIDENCE, Estimate(0.0), None, weight)


def _shortfalls(rows: Mapping[str, Row], precision: float) -> Iterator[str]:
    """Say which numbers fell short of the precision."""
    bounded, rough, imputed = [], [], {}
    for name, row in rows.items():
        factors: dict[str, Estimate | None] = {"Hu": row.factor}
        if name != COMPLEMENT and not row.evidence.has_equality:
            factors["its complement"] = row.against_complement
        for rival, factor in factors.items():
            if factor and factor.bound:
                bounded.append(f"{name} against {rival}")
            elif factor and Route.IMPUTATIONS in factor.routes:
                if factor.mcse > _ENOUGH_IMPUTATIONS:
                    imputed[f"{name} against {rival} ({factor.mcse:.2g})"] = factor.mcse
            elif factor and factor.mcse > 1.25 * precision:
                rough.append(f"{name} against {rival} ({factor.mcse:.2g})")
    if bounded:
        yield (
            "Too few draws fell on one side to give more than a bound for "
            f"{', '.join(bounded)}. The table's probabilities take each bound as the value."
        )
    if imputed:
        times = math.ceil((min(imputed.values()) / _ENOUGH_IMPUTATIONS) ** 2)
        yield (
            f"More imputations are needed: the variation between them leaves an error above "
            f"{_ENOUGH_IMPUTATIONS:g} for {', '.join(imputed)}. Try {min(times, 10)} times as many, or more."
        )
    if rough:
        yield f"The error is above the precision of {precision:g} for {', '.join(rough)}."
