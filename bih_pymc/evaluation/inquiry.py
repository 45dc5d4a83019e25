"""Further questions to an evaluation, which are answered only when they are asked."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.evaluation.analysis import Request
from bih_pymc.evaluation.sample import sampled
from bih_pymc.graphs.chains import stored_values
from bih_pymc.hypotheses.expressions import Expression, Values
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.parts import Part, parts_of
from bih_pymc.models.latent_class.any_labelling import AnyLabelling
from bih_pymc.priors.prior import Prior, Update
from bih_pymc.probability.draws import Sampled
from bih_pymc.probability.estimate import Distribution, Effort
from bih_pymc.probability.evidence import Evidence
from bih_pymc.progress import tracked
from bih_pymc.results.diagnosis import Check
from bih_pymc.sources.dispatch import Subject
from bih_pymc.sources.draws import Stored

_DRAWS = 4_000
_ENOUGH_HITS = 1_000


@dataclass(frozen=True)
class Inquiry:
    """All that a call of `evaluate` was given, and the distributions that it found."""

    subject: Subject
    request: Request
    update: Update
    hypotheses: Mapping[str, Hypothesis]
    delta: float | None
    define: Mapping[str, str] | None
    seed: int
    _checks: dict[str, list[list[Check]]] = field(default_factory=dict)

    def meaning(self, name: str) -> Hashable:
        """Return what is the same for a hypothesis in any model and, if linear, in any spelling."""
        own, names = self.hypotheses[name], self.subject.parameters.names
        if own.nonlinear:
            return "".join(own.text.split())

        def named(*rows: Expression) -> Hashable:
            return frozenset(
                (frozenset((names[k], weight) for k, weight in row.terms), row.constant)
                for row in rows
            )

        ties = frozenset(named(row, -row) for row in own.equalities)
        return ties, frozenset(named(*region.linear) for region in own.regions)

    def parts(self, name: str) -> list[list[Part]]:
        """Return the single constraints of each alternative of a hypothesis."""
        return parts_of(self.hypotheses[name], self.subject.parameters, self.delta, self.define)

    def checks(self, name: str) -> list[list[Check]]:
        """Weigh each of those on its own."""
        if name not in self._checks:
            alternatives = self.parts(name)
            sides = [self.update.prior, self.update.posterior]
            if isinstance(self.update.posterior, AnyLabelling):
                # Alone, a constraint on two classes would always hold under some labelling.
                drawn = self.prior_draws(name), self.posterior_draws(name)
                sides = [Sampled({p: x[None] for p, x in own.items()}) for own in drawn]
            parts = list(dict.fromkeys(part for own in alternatives for part in own))
            found = {part: self._check(part, sides) for part in tracked(parts, "Diagnosing")}
            self._checks[name] = [[found[part] for part in own] for own in alternatives]
        return self._checks[name]

    def _check(self, part: Part, sides: Sequence[Distribution]) -> Check:
        (prior, posterior), alone = sides, part.alone
        effort = Effort(self.update.precision, np.random.default_rng(self.seed))
        # The chains tell a probability well enough, without stages into its far tail.
        counted = isinstance(posterior, Sampled) and not alone.has_equality
        try:
            fit = (posterior.count if counted else posterior.mass)(alone, effort)
            return Check(part, Evidence(fit, prior.mass(alone, effort), alone.has_equality))
        except ModelError:
            if not alone.has_equality:
                raise
            return Check(part, None)

    def prior_draws(self, name: str) -> Values:
        """Draw the parameters that a hypothesis names from the unconstrained prior."""
        rng = np.random.default_rng(self.seed)
        return self.update.prior.draw(self.hypotheses[name], rng, _DRAWS)

    def posterior_draws(self, name: str) -> Values:
        """Draw them from the unconstrained posterior."""
        rng = np.random.default_rng(self.seed + 1)
        return self.update.posterior.draw(self.hypotheses[name], rng, _DRAWS)

    def constrained_draws(self, name: str) -> Values:
        """Draw them from the posterior under the hypothesis."""
        hypothesis, values = self.hypotheses[name], self.posterior_draws(name)
        hits = hypothesis.holds(values)
        if not hypothesis.has_equality and hits.sum() >= _ENOUGH_HITS:
            return {position: own[hits] for position, own in values.items()}
        if isinstance(self.subject, Stored):
            raise ModelError(f"Too few draws satisfy {name}. Pass their model to evaluate().")
        used = self.update.used
        prior = used if isinstance(used, Prior) else self.request.prior
        sampler = replace(self.request.sampler, rng=np.random.default_rng(self.seed))
        posterior = sampled(self.subject, hypothesis, prior, sampler).posterior
        chains = stored_values(posterior, self.subject.parameters, hypothesis.parameters)
        return {position: own.ravel() for position, own in chains.items()}
