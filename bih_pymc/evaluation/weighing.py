"""Weigh hypotheses and their joint complement against the unconstrained model."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bih_pymc.errors import HypothesisError, ModelError, listed
from bih_pymc.evaluation.analysis import Analysis, each_apart
from bih_pymc.evaluation.coherence import reconciled
from bih_pymc.evaluation.intervals import excluded_equality
from bih_pymc.hypotheses.expressions import Values
from bih_pymc.hypotheses.hypothesis import COMPLEMENT, UNCONSTRAINED, Hypothesis, union
from bih_pymc.hypotheses.relations import leaves_nothing_out
from bih_pymc.priors.prior import Update
from bih_pymc.probability.draws import Sampled
from bih_pymc.probability.edges import at_edge, lies_beyond
from bih_pymc.probability.estimate import Distribution, Effort, Estimate, Mass, Route
from bih_pymc.probability.evidence import UNCONSTRAINED_EVIDENCE, Evidence
from bih_pymc.probability.singularities import require_no_spike
from bih_pymc.results.findings import Findings, Row
from bih_pymc.results.remarks import ceilings, relations
from bih_pymc.results.verdict import may_beat_unconstrained

_EMPTY = "it is empty, as the hypotheses cover all that the prior allows"
_PROBES = 20_000
_BLIND_TO_SPIKES = {Route.SMC, Route.MODES}
METHODS: dict[str, Callable[[Distribution, Hypothesis, Effort], Mass]] = {
    "auto": lambda distribution, hypothesis, effort: distribution.mass(hypothesis, effort),
    "count": lambda distribution, hypothesis, effort: distribution.count(hypothesis, effort),
}


@dataclass(frozen=True)
class Scales:
    """A prior and a posterior, and how precisely to weigh hypotheses with them."""

    update: Update
    method: str
    wanted: float | None
    """The user's precision."""
    rng: np.random.Generator

    @property
    def precision(self) -> float:
        """The error that a log Bayes factor should not exceed."""
        return self.wanted or self.update.precision

    def weigh(self, hypothesis: Hypothesis) -> Evidence:
        """Weigh a hypothesis against the unconstrained model."""
        prior, posterior = self.update.prior, self.update.posterior
        if hypothesis.has_equality and isinstance(posterior, Sampled) and self.method == "auto":
            probes = partial(_probes, hypothesis)
            draws = probes(posterior)
            if lies_beyond(hypothesis, draws) and lies_beyond(hypothesis, probes(prior)):
                return at_edge(self._weighed, hypothesis, draws)
        return self._weighed(hypothesis)

    def _weighed(self, hypothesis: Hypothesis) -> Evidence:
        mass = METHODS[self.method]
        # Two independent errors make up that of the Bayes factor. The fit gets what is left.
        half, (first, second) = self.precision / math.sqrt(2), self.rng.spawn(2)
        refinement = 1.0 if self.wanted else self.update.refinement
        complexity = mass(self.update.prior, hypothesis, Effort(half, first, refinement))
        if complexity.inside.log_value == -math.inf:
            raise HypothesisError(f"{hypothesis.name} is impossible: the prior gives it no mass.")
        if hypothesis.has_equality and complexity.inside.routes & _BLIND_TO_SPIKES:
            require_no_spike(self.update.prior, hypothesis)
        left, aim = (
            math.sqrt(whole**2 - min(complexity.error**2, whole**2 / 2))
            for whole in (self.precision, refinement * self.precision)
        )
        fit = mass(self.update.posterior, hypothesis, Effort(left, second, aim / left))
        return Evidence(fit, complexity, hypothesis.has_equality)

    def row(self, hypothesis: Hypothesis, weight: float = 1.0) -> Row:
        """Weigh a hypothesis, or say why nothing is known of its Bayes factor."""
        return self._row(hypothesis, self.weigh(hypothesis), weight)

    def _row(self, hypothesis: Hypothesis, evidence: Evidence, weight: float) -> Row:
        if (factor := evidence.against_unconstrained) is None:
            raise ModelError(self._too_rare(hypothesis))
        return Row(hypothesis.text, evidence, factor, evidence.against_complement, weight)

    def findings(
        self, hypotheses: Sequence[Hypothesis], weights: Mapping[str, float], analysis: Analysis
    ) -> Findings:
        """Weigh all hypotheses that can be weighed, and add the rows Hu and Hc."""
        rows, refused = each_apart(hypotheses, lambda each: self.row(each, weights[each.name]))
        hypotheses = [each for each in hypotheses if each.name in rows]
        joined, whole = self._union(hypotheses, rows)
        weighed = {each: rows[each.name].evidence for each in hypotheses}
        mended = reconciled(weighed | ({joined: whole} if isinstance(whole, Evidence) else {}))
        for each in mended.keys() & weighed.keys():
            rows[each.name] = self._row(each, mended[each], weights[each.name])
        for each in hypotheses:
            if may_beat_unconstrained(rows[each.name].factor):
                names = analysis.parameters.short_names
                doubt = excluded_equality(self.update.posterior, each, names)
                rows[each.name] = replace(rows[each.name], doubt=doubt)
        notes = [*refused.values(), *analysis.notes, *self.update.notes]
        notes += [note for each in hypotheses for note in each.notes]
        if mended:
            notes.append(
                f"The mass of {listed(each.name for each in mended)} contradicted that of another "
                "hypothesis. It was moved to agree, and its error was widened."
            )
        if not any(may_beat_unconstrained(row.factor) for row in rows.values()):
            notes.append("No hypothesis beats the unconstrained model Hu.")
        notes += [*ceilings(rows), *relations(hypotheses, analysis.parameters)]
        complement = (
            _complement(mended.get(joined, whole), weights[COMPLEMENT])
            if joined.regions
            else _everything(weights[COMPLEMENT])
        )
        weight = weights[UNCONSTRAINED]
        rows[UNCONSTRAINED] = Row(
            "unconstrained", UNCONSTRAINED_EVIDENCE, Estimate(0.0), None, weight
        )
        if isinstance(complement, Row):
            rows[COMPLEMENT] = complement
        else:
            notes.append(f"Hc, none of the hypotheses, is left out: {complement}.")
        notes += self._shortfalls(rows)
        notes += [
            note for each in hypotheses for note in analysis.remarks(each, rows[each.name].evidence)
        ]
        return Findings(
            rows,
            str(self.update.used),
            analysis.sample,
            tuple(dict.fromkeys(notes)),
            analysis.design,
            refused=refused,
        )

    def _union(
        self, hypotheses: Sequence[Hypothesis], rows: Mapping[str, Row]
    ) -> tuple[Hypothesis, Evidence | str]:
        """Return the union of those without equalities, and its evidence or why Hc has none."""
        solid = [each for each in hypotheses if not each.has_equality]
        joined = union(COMPLEMENT, solid)
        if not solid or (joined.nonlinear and leaves_nothing_out(joined)):
            return joined, _EMPTY
        for each in solid:
            if set(each.regions) == set(joined.regions):
                return each, rows[each.name].evidence
        try:
            return joined, self.weigh(joined)
        except ModelError:
            return joined, "its mass cannot be computed"

    def _too_rare(self, hypothesis: Hypothesis) -> str:
        remedy = "Check that it can hold. If you passed draws alone, pass their model too."
        if self.method == "count":
            remedy = "Leave out method='count'."
        return (
            f"Too few draws of the prior and of the posterior satisfy {hypothesis.name} to say "
            f"anything about its Bayes factor. {remedy}"
        )

    def _shortfalls(self, rows: Mapping[str, Row]) -> Iterator[str]:
        """Say which numbers fell short of the precision."""
        bounded, rough = [], []
        for name, row in rows.items():
            rest = "rest" if name == COMPLEMENT else "its complement"
            pairs = (("Hu", row.factor), (rest, row.against_complement))
            for rival, factor in pairs[: 1 if row.evidence.has_equality or rest == "rest" else 2]:
                if factor and factor.bound:
                    bounded.append(f"{name} against {rival}")
                elif factor and factor.mcse > 1.25 * self.precision:
                    rough.append(f"{name} against {rival} ({factor.mcse:.2g})")
        if bounded:
            yield (
                "Too few draws fell on one side to give more than a bound for "
                f"{', '.join(bounded)}. The table's probabilities take each bound as the value."
            )
        if rough:
            yield f"The error is above the precision of {self.precision:g} for {', '.join(rough)}."


def _complement(union_evidence: Evidence | str, weight: float) -> Row | str:
    """Return the row of Hc, or the reason why there is none."""
    if isinstance(union_evidence, str):
        return union_evidence
    if (evidence := union_evidence.complement) is None:
        return _EMPTY
    if (factor := evidence.against_unconstrained) is None:
        return "it is empty, or too small for any draw to fall in it"
    return Row("none of the hypotheses", evidence, factor, evidence.against_complement, weight)


def _probes(hypothesis: Hypothesis, distribution: Distribution) -> Values:
    return distribution.draw(hypothesis, np.random.default_rng(0), _PROBES)


def _everything(weight: float) -> Row:
    text = "none of the hypotheses; the same as Hu, since equalities have no mass"
    return Row(text, UNCONSTRAINED_EVIDENCE, Estimate(0.0), None, weight)
