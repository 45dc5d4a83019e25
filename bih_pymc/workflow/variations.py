"""The settings under which a sensitivity analysis evaluates the hypotheses again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bih_pymc.evaluation.evaluate import evaluate
from bih_pymc.evaluation.result import Evaluation
from bih_pymc.hypotheses import Hypotheses
from bih_pymc.priors.prior import Prior
from bih_pymc.sources.base import AnyModel, Reading
from bih_pymc.sources.dispatch import source_of


class Varied(NamedTuple):
    """The result under one setting, and where its chains came from if there are any."""

    result: Evaluation
    chains: str


type Variation = Callable[[], Varied]


@dataclass(frozen=True)
class Variations:
    """A call of `evaluate`, and ways to change it."""

    model: AnyModel
    hypotheses: Hypotheses
    options: Mapping[str, Any]
    rng: np.random.Generator
    notes: list[str] = field(default_factory=list)

    @cached_property
    def base(self) -> Evaluation:
        """The result of the call as it is."""
        return self._evaluated(self.model)

    @cached_property
    def _reading(self) -> Reading:
        source = source_of(self.model, prior=self.options.get("prior"))
        return source.read(self.hypotheses, self.options.get("delta"), self.options.get("define"))

    def _evaluated(self, model: AnyModel, **changes: object) -> Evaluation:
        options = {**self.options, **changes}
        result = evaluate(model, self.hypotheses, random_seed=self.rng, **options)
        result.findings.require_all()
        return result

    def _under(self, prior: Prior) -> Varied:
        result = self._evaluated(self.model, prior=prior, idata=None)
        return Varied(result, "" if result.idata is None else "refitted")

    def priors(self, given: Mapping[str, Prior] | None) -> dict[str | float, Variation]:
        """Take the given priors, or else all that suit a builder's model, at their defaults."""
        if given is None:
            given = {type(prior).__name__: prior for prior in self._reading.source.other_priors}
        return {name: partial(self._under, prior) for name, prior in given.items()}

    def deltas(self, given: Sequence[float] | None) -> dict[str | float, Variation]:
        """Take the given values for `~`, or else half, once and twice the one in use."""
        source, hypotheses = self._reading
        if not any(hypothesis.has_tolerance for hypothesis in hypotheses):
            if given:
                self.notes.append("No hypothesis has '~', so delta plays no part.")
            return {}
        idata = source.with_chains(self.base.idata).idata

        def under(delta: float) -> Varied:
            result = self._evaluated(self.model, delta=delta, idata=idata)
            return Varied(result, "" if result.idata is None else "reused")

        values = given or [self.options["delta"] * factor for factor in (0.5, 1, 2)]
        return {delta: partial(under, delta) for delta in values}

    def widths(self, given: Sequence[float]) -> dict[str | float, Variation]:
        """Multiply the spread of the prior that was used."""
        (source, hypotheses), base = self._reading, self.base
        at, notes = source.widening(base.prior, hypotheses, base.idata, self.rng)
        self.notes.extend(notes)
        if at is None:
            return {}

        def under(width: float) -> Varied:
            if (wider := at(width)) is source:
                return Varied(base, "reused")
            result = self._evaluated(wider, prior=wider.prior, idata=wider.idata)
            chains = "refitted" if wider.idata is None else "reweighted"
            return Varied(result, "" if result.idata is None else chains)

        return {width: partial(under, width) for width in given}
