"""The single constraints of an evaluation, and draws to show them, computed when they are asked for."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Sampler, stored_values
from bih_pymc.hypotheses import Expression, Hypothesis, Values
from bih_pymc.hypotheses.expressions import parameter
from bih_pymc.hypotheses.hypothesis import Region
from bih_pymc.hypotheses.parts import Part, parts_of
from bih_pymc.priors.prior import Prior, Update
from bih_pymc.probability.draws import Sampled
from bih_pymc.probability.estimate import Distribution, Effort
from bih_pymc.probability.evidence import Evidence
from bih_pymc.progress import tracked
from bih_pymc.results.diagnosis import Check
from bih_pymc.sources.base import Source

_DRAWS = 4_000
_ENOUGH_HITS = 1_000


@dataclass(frozen=True)
class Diagnosis:
    """The hypotheses of a call of `evaluate`, under its resolved prior."""

    source: Source
    prior: Prior
    update: Update
    hypotheses: Mapping[str, Hypothesis]
    delta: float | None
    define: Mapping[str, str]
    sampler: Sampler
    seed: int
    _checks: dict[str, list[list[Check]]] = field(default_factory=dict)

    def meaning(self, name: str) -> Hashable:
        """Return what is the same for a hypothesis in any model and, if linear, in any spelling."""
        hypothesis, names = self.hypotheses[name], self.source.parameters.names
        if hypothesis.nonlinear:
            return "".join(hypothesis.text.split())

        def named(*rows: Expression) -> Hashable:
            return frozenset(
                (frozenset((names[k], weight) for k, weight in row.terms), row.constant)
                for row in rows
            )

        ties = frozenset(named(row, -row) for row in hypothesis.equalities)
        return ties, frozenset(named(*region.linear) for region in hypothesis.regions)

    def parts(self, name: str) -> list[list[Part]]:
        """Return the single constraints of each alternative of a hypothesis."""
        return parts_of(self.hypotheses[name], self.source.parameters, self.delta, self.define)

    def checks(self, name: str) -> list[list[Check]]:
        """Weigh each single constraint of each alternative of a hypothesis."""
        if name not in self._checks:
            alternatives = self.parts(name)
            sides = [self.update.prior, self.update.posterior]
            if not self.source.symmetry.is_trivial:
                # Alone, a constraint on two classes would always hold under some labelling.
                drawn = self.prior_draws(name), self.posterior_draws(name)
                sides = [Sampled({p: x[None] for p, x in side.items()}) for side in drawn]
            parts = list(dict.fromkeys(part for parts in alternatives for part in parts))
            found = {part: self._check(part, sides) for part in tracked(parts, "Diagnosing")}
            self._checks[name] = [[found[part] for part in parts] for parts in alternatives]
        return self._checks[name]

    def _check(self, part: Part, sides: Sequence[Distribution]) -> Check:
        (prior, posterior), alone = sides, part.alone
        effort = Effort(self.update.precision, np.random.default_rng(self.seed))
        # The chains tell a probability well enough, without an integral over its far tail.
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

    def posterior_draws(self, name: str, also: Sequence[int] = ()) -> Values:
        """Draw the parameters that a hypothesis names, and `also` some others, without its constraints."""
        hypothesis, posterior = self.hypotheses[name], self.update.posterior
        rng = np.random.default_rng(self.seed + 1)
        others = sorted({*also} - {*hypothesis.parameters})
        if others and self.update.idata is not None:
            return {
                **posterior.draw(hypothesis, rng, _DRAWS),
                **self._stored(self.update.idata, others),
            }
        naming = [Region(tuple(map(parameter, others)))] if others else []
        return posterior.draw(
            replace(hypothesis, regions=(*hypothesis.regions, *naming)), rng, _DRAWS
        )

    def constrained_draws(self, name: str, also: Sequence[int] = ()) -> Values:
        """Draw the parameters that a hypothesis names, and `also` some others, under it."""
        hypothesis, values = self.hypotheses[name], self.posterior_draws(name, also)
        hits = hypothesis.holds(values)
        if not hypothesis.has_equality and hits.sum() >= _ENOUGH_HITS:
            return {position: draws[hits] for position, draws in values.items()}
        sampler = replace(self.sampler, rng=np.random.default_rng(self.seed))
        idata = self.source.draws(self.prior, hypothesis, sampler)
        return self._stored(idata, sorted({*hypothesis.parameters, *also}))

    def _stored(self, idata: xr.DataTree, positions: list[int]) -> Values:
        chains = stored_values(idata.children["posterior"], self.source.parameters, positions)
        return {position: draws.ravel() for position, draws in chains.items()}
