"""The single constraints of an evaluation, and its estimates, computed when they are asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Sampler, stored_values
from bih_pymc.hypotheses import Array, Hypothesis, Values, parameters_of, unconstrained
from bih_pymc.hypotheses.hypothesis import naming
from bih_pymc.hypotheses.parts import Part, Quantity, parts_of
from bih_pymc.hypotheses.quantities import reported
from bih_pymc.hypotheses.reader import read_shorthands
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.priors.prior import Prior, Update
from bih_pymc.probability.draws import Sampled
from bih_pymc.probability.estimate import Distribution, Effort
from bih_pymc.probability.evidence import Evidence
from bih_pymc.probability.weighted import ByDensity
from bih_pymc.progress import tracked
from bih_pymc.results.diagnosis import Check
from bih_pymc.results.estimates import Interval, signed
from bih_pymc.sources.base import Source, symmetry_of

_DRAWS, _MOST_DRAWS, _MOST_VALUES = 4_000, 40_000, 400_000
"""The first fill a plot. The second give an interval two digits, and the third bounds their memory."""
_MOST_SEARCHES = 6
"""The constraints on single clusters that are each weighed by a search. More are counted from draws."""
_ENOUGH_HITS = 1_000
"""So many draws within a hypothesis give its intervals, and spare a constrained sampler."""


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

    @property
    def solvers(self) -> dict[str, str | None]:
        """Why each solver declined, or gave way to chains as it ran. None for one that was used."""
        tried, posterior = dict(self.update.solvers), self.update.posterior
        if isinstance(posterior, ByDensity) and posterior.failures:
            tried |= {list(tried)[-1]: posterior.failures[0], "chains": None}
        return tried

    def idata(self) -> xr.DataTree | None:
        """Return the chains that were used, or new draws where the solver offers them."""
        if not self.update.offers_draws:
            return self.update.idata
        sampler = replace(self.sampler, rng=np.random.default_rng(self.seed))
        return self.source.draws(self.prior, unconstrained(), sampler)

    def parts(self, name: str) -> list[list[Part]]:
        """Return the single constraints of each alternative of a hypothesis."""
        return parts_of(self.hypotheses[name], self.source.parameters, self.delta, self.define)

    def checks(self, name: str) -> list[list[Check]]:
        """Weigh each single constraint of each alternative of a hypothesis."""
        if name not in self._checks:
            alternatives = self.parts(name)
            sides = [self.update.prior, self.update.posterior]
            # Alone, a constraint on two classes would always hold under some labelling. And a search
            # for each of many clusters would take far longer than that for all of them did.
            is_by_cluster = len(
                alternatives[0]
            ) > _MOST_SEARCHES and self.source.parameters.has_any_by_cluster(
                self.hypotheses[name].parameters
            )
            if is_by_cluster or not symmetry_of(self.source).is_trivial:
                drawn = self.prior_draws(name), self.posterior_draws(name)
                sides = [Sampled({p: x[None] for p, x in side.items()}) for side in drawn]
            parts = list(dict.fromkeys(part for parts in alternatives for part in parts))
            found = {part: self._check(part, sides) for part in tracked(parts, "Diagnosing")}
            self._checks[name] = [[found[part] for part in parts] for parts in alternatives]
        return self._checks[name]

    def distinct_checks(self, name: str) -> list[Check]:
        """Return the check of each single constraint once, whichever alternatives have it."""
        return list({c.part: c for checks in self.checks(name) for c in checks}.values())

    def _check(self, part: Part, sides: Sequence[Distribution]) -> Check:
        (prior, posterior), alone = sides, part.alone
        if alone.has_equality and self.update.idata is not None:
            alone = self.source.reduced(alone)  # It may lie on an atom.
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

    @cached_property
    def for_estimates(self) -> "Diagnosis":
        """The same, but under the builder's prior if the call's is another for each hypothesis."""
        if self.update.is_ratio or self.source.prior is None:
            return self
        source, hypotheses = (
            replace(self.source, prior=None, idata=None),
            [*self.hypotheses.values()],
        )
        prior = source.resolve(hypotheses).prior
        update = source.condition(prior, hypotheses, self.sampler)
        return replace(self, source=source, prior=prior, update=update, _checks={})

    def posterior_draws(self, name: str, also: Sequence[int] = (), size: int = _DRAWS) -> Values:
        """Draw the parameters that a hypothesis names, and `also` some others, without its constraints."""
        hypothesis, rng = self.hypotheses[name], np.random.default_rng(self.seed + 1)
        if not symmetry_of(self.source).is_trivial:  # These draws hold all, labelled to suit it.
            return self.update.posterior.draw(hypothesis, rng, size)
        wider = naming(hypothesis, also)
        if wider.parameters != hypothesis.parameters and self.update.idata is not None:
            return self._stored(self.update.idata, wider.parameters)
        if not self._can_draw(wider.parameters):
            return self._sampled(unconstrained(), wider.parameters)
        return self.update.posterior.draw(wider, rng, size)

    def _can_draw(self, positions: Sequence[int]) -> bool:
        """Return whether the posterior holds some parameters, which a solver's may not."""
        if (family := self.source.family) is None:
            return True
        # Only the solver that such a hypothesis takes has them.
        if self.source.parameters.has_any_by_cluster(positions):
            return self.source.parameters.has_any_by_cluster(
                named_positions(list(self.hypotheses.values()))
            )
        is_known = max(positions, default=0) < len(family.parameters.names)
        return is_known and family.part(self.prior) is family

    def constrained_draws(self, name: str, also: Sequence[int] = (), size: int = _DRAWS) -> Values:
        """Draw the parameters that a hypothesis names, and `also` some others, under it."""
        hypothesis = self.hypotheses[name]
        if not hypothesis.has_equality:
            values = self.posterior_draws(name, also, size)
            if (hits := hypothesis.holds(values)).sum() >= _ENOUGH_HITS:
                return {position: draws[hits] for position, draws in values.items()}
        return self._sampled(hypothesis, naming(hypothesis, also).parameters)

    @cached_property
    def _reported(self) -> list[tuple[str, Quantity]]:
        """All that the hypotheses speak of, each with its kind."""
        parameters = self.source.parameters
        written = (
            parts_of(x, parameters, self.delta, self.define, as_written=True)
            for x in self.hypotheses.values()
        )
        parts = [part for alternatives in written for parts in alternatives for part in parts]
        parts += [
            replace(part, left=signed(part.left, parameters), right=signed(part.right, parameters))
            for part in parts
            if part.left.value.is_constant or part.right.value.is_constant
        ]
        kinds = reported(parts, read_shorthands(parameters, self.define), parameters)
        return [(kind, each) for kind, group in kinds.items() for each in group]

    def _reported_draws(self, name: str, is_constrained: bool) -> list[Array]:
        """Draw each of the `_reported` quantities. Classes are labelled to suit the named hypothesis."""
        positions = parameters_of(each.value for _, each in self._reported)
        size = int(np.clip(_MOST_VALUES // max(len(positions), 1), _DRAWS, _MOST_DRAWS))
        constrains = is_constrained and self.hypotheses[name].parameters
        draw = self.constrained_draws if constrains else self.posterior_draws
        values = draw(name, positions, size) if positions else {}
        return [np.ravel(each.value.evaluate(values)) for _, each in self._reported]

    def intervals(self, name: str, is_constrained: bool) -> list[Interval]:
        """Summarise all that the hypotheses speak of, with or without the constraints of one."""
        return self._summarised(self._reported_draws(name, is_constrained), name, is_constrained)

    def _summarised(
        self, draws: Sequence[Array], name: str, is_constrained: bool
    ) -> list[Interval]:
        count = self.source.describe([]).imputations
        pairs = zip(self._reported, draws, strict=True)
        found = [Interval.of(each.name, kind, own, count) for (kind, each), own in pairs]
        if is_constrained and self.hypotheses[name].parameters and count:
            # These draws no longer tell their imputation.
            both = zip(found, self.intervals(name, False), strict=True)
            return [replace(x, mcse=free.mcse * x.sd / (free.sd or 1)) for x, free in both]
        return found

    def averaged_intervals(self, shares: Mapping[str, tuple[float, float]]) -> list[Interval]:
        """Summarise a mixture of hypotheses' posteriors, given each one's probability and its log error."""
        draws = {name: self._reported_draws(name, True) for name in shares}
        parts = [self._summarised(each, name, True) for name, each in draws.items()]
        weights, errors = np.transpose(list(shares.values()))
        by_quantity = zip(zip(*parts, strict=True), zip(*draws.values(), strict=True), strict=True)
        return [Interval.mixed(*each, weights / weights.sum(), errors) for each in by_quantity]

    def _sampled(self, hypothesis: Hypothesis, positions: list[int]) -> Values:
        sampler = replace(self.sampler, rng=np.random.default_rng(self.seed))
        return self._stored(self.source.draws(self.prior, hypothesis, sampler), positions)

    def _stored(self, idata: xr.DataTree, positions: list[int]) -> Values:
        chains = stored_values(idata.children["posterior"], self.source.parameters, positions)
        return {position: draws.ravel() for position, draws in chains.items()}
