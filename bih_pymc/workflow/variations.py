"""The settings under which a sensitivity analysis evaluates the hypotheses again."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from bih_pymc.evaluation.evaluate import evaluate
from bih_pymc.evaluation.result import Evaluation
from bih_pymc.hypotheses import Hypotheses
from bih_pymc.priors.prior import Prior
from bih_pymc.results.findings import Findings
from bih_pymc.sources.base import AnyModel, read_all
from bih_pymc.sources.dispatch import source_of

type Options = Mapping[str, Any]
type Varied = tuple[Findings, str]
"""The findings under one setting, and where their chains came from if there are any."""
type Variation = Callable[[], Varied]


class Variations:
    """A call of `evaluate`, and ways to change it."""

    def __init__(
        self, model: AnyModel, hypotheses: Hypotheses, options: Options, rng: np.random.Generator
    ) -> None:
        self.model, self.hypotheses, self.options, self.rng = model, hypotheses, options, rng
        prior, delta, define = map(options.get, ("prior", "delta", "define"))
        self.source, self.read = read_all(source_of(model, prior=prior), hypotheses, delta, define)
        self.notes: list[str] = []

    @cached_property
    def base(self) -> Evaluation:
        """The result of the call as it is."""
        return self._evaluated(self.model)

    @property
    def _chains(self) -> xr.DataTree | None:
        return self.base.diagnosis.update.idata

    def _evaluated(self, model: AnyModel, **changes: object) -> Evaluation:
        options = {**self.options, **changes}
        result = evaluate(model, self.hypotheses, random_seed=self.rng, **options)
        result.findings.require_all()
        return result

    def _varied(self, chains: str, model: AnyModel, **changes: object) -> Varied:
        result = self._evaluated(model, **changes)
        return result.findings, "" if result.diagnosis.update.idata is None else chains

    def priors(self, given: Mapping[str, Prior] | None) -> dict[str | float, Variation]:
        """Take the given priors, or else all that suit a builder's model, at their defaults."""
        if given is None:
            family = self.source.family
            kinds = family.alternatives if family and self.source.solver([]) else []
            given = {kind.__name__: kind() for kind in kinds} if len(kinds) > 1 else {}
        refit = partial(self._varied, "refitted", self.model, idata=None)
        return {name: partial(refit, prior=prior) for name, prior in given.items()}

    def deltas(self, given: Sequence[float] | None) -> dict[str | float, Variation]:
        """Take the given values for `~`, or else half, once and twice the one in use."""
        if not any(hypothesis.has_tolerance for hypothesis in self.read):
            if given:
                self.notes.append("No hypothesis has '~', so delta plays no part.")
            return {}
        idata = self.source.with_chains(self._chains).idata
        reuse = partial(self._varied, "reused", self.model, idata=idata)
        values = given or [self.options["delta"] * factor for factor in (0.5, 1, 2)]
        return {delta: partial(reuse, delta=delta) for delta in values}

    def widths(self, given: Sequence[float]) -> dict[str | float, Variation]:
        """Multiply the spread of the prior that was used."""
        at, notes = self.source.widening(self.base.prior, self.read, self._chains, self.rng)
        self.notes.extend(notes)
        if at is None:
            return {}

        def under(width: float) -> Varied:
            if width == 1:
                return self.base.findings, "" if self._chains is None else "reused"
            wider = at(width)
            chains = "refitted" if wider.idata is None else "reweighted"
            return self._varied(chains, wider, prior=wider.prior, idata=wider.idata)

        return {width: partial(under, width) for width in given}
