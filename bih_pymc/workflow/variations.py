"""The settings under which a sensitivity analysis evaluates the hypotheses again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from bih_pymc import priors as known
from bih_pymc.constrained.geometry import direct_sources
from bih_pymc.errors import HypothesisError, listing
from bih_pymc.evaluation.evaluate import evaluate
from bih_pymc.evaluation.result import Evaluation
from bih_pymc.graphs.chains import Chains
from bih_pymc.graphs.view import View
from bih_pymc.graphs.widening import can_widen, reweighted, scales_in, widened
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.reader import Hypotheses
from bih_pymc.priors.prior import Prior, suited_to
from bih_pymc.sources.bambi import is_bambi, with_backend
from bih_pymc.sources.builder import Built
from bih_pymc.sources.dispatch import Subject, read_against
from bih_pymc.sources.draws import Stored
from bih_pymc.sources.pymc_model import General

type Variation = Callable[[], tuple[Evaluation, str]]
"""Evaluates, and says where the chains came from if there are any."""


@dataclass(frozen=True)
class Variations:
    """A call of `evaluate`, and ways to change it."""

    model: Any
    hypotheses: Hypotheses
    options: Mapping[str, Any]
    rng: np.random.Generator
    notes: list[str] = field(default_factory=list)

    @cached_property
    def base(self) -> Evaluation:
        """The result of the call as it is."""
        return self._evaluated(self.model)

    @cached_property
    def _read(self) -> tuple[Subject, list[Hypothesis]]:
        delta, define = self.options.get("delta"), self.options.get("define")
        return read_against(self.model, self.hypotheses, delta, define, self.options.get("prior"))

    def _evaluated(self, model: Any, **changes: Any) -> Evaluation:
        result = evaluate(
            model, self.hypotheses, random_seed=self.rng, **{**self.options, **changes}
        )
        result.findings.require_all()
        return result

    def _under(self, prior: Prior) -> tuple[Evaluation, str]:
        result = self._evaluated(self.model, prior=prior, idata=None)
        return result, "" if result.idata is None else "refitted"

    def priors(self, given: Mapping[str, Prior] | None) -> dict[object, Variation]:
        """Take the given priors, or else all that suit a builder's model, at their defaults."""
        subject = self._read[0]
        if given is None and isinstance(subject, Built) and subject.has_shortcut([]):
            # A prior that needs one variance gets it, unless the user has asked for several.
            names = suited_to((self._pooled or subject).family.summary)
            given = {name: getattr(known, name)() for name in names if len(names) > 1}
        return {name: partial(self._under, prior) for name, prior in (given or {}).items()}

    @property
    def _pooled(self) -> Any:
        """The model as a prior with one variance takes it, if the hypotheses can be read against it."""
        delta, define = self.options.get("delta"), self.options.get("define")
        try:
            return read_against(self.model, self.hypotheses, delta, define, known.Conjugate())[0]
        except HypothesisError:
            return None

    def deltas(self, given: Sequence[float] | None) -> dict[object, Variation]:
        """Take the given values for `~`, or else half, once and twice the one in use."""
        if not any(each.has_tolerance for each in self._read[1]):
            self.notes.extend(["No hypothesis has '~', so delta plays no part."] if given else [])
            return {}
        idata = None if isinstance(self._read[0], Stored) else self.base.idata

        def under(delta: float) -> tuple[Evaluation, str]:
            result = self._evaluated(self.model, delta=delta, idata=idata)
            return result, "" if result.idata is None else "reused"

        values = given or [self.options["delta"] * factor for factor in (0.5, 1, 2)]
        return {delta: partial(under, delta) for delta in values}

    def widths(self, given: Sequence[float]) -> dict[object, Variation]:
        """Multiply the spread of the prior that was used."""
        subject = self._read[0]
        if isinstance(subject, General):
            return dict(self._own_widths(subject.view, given))
        if isinstance(subject, Stored):
            self.notes.append("The width of the prior cannot be varied without the model.")
            return {}
        prior: Any = self.base.prior
        if (widen := getattr(prior, "widened", None)) is None:
            self.notes.append(f"{type(prior).__name__} has no width to vary.")
            return {}
        return {width: partial(self._under, widen(width)) for width in given}

    def _own_widths(self, view: View, given: Sequence[float]) -> Iterator[tuple[float, Variation]]:
        read = self._read[1]
        # Widening a scale as well as what it multiplies would square the width.
        scales = {own for each in read for own in scales_in(view, view.vector(each.parameters))}
        sources = (own for each in read for own in direct_sources(view, each))
        named = dict.fromkeys(own for own in sources if own not in scales)
        if fixed := [own.name for own in named if not can_widen(own)]:
            self.notes.append(f"The prior of {listing(fixed)} has no known width, so it stays.")
        variables = [own for own in named if can_widen(own)]
        chains = Chains.of_posterior(view, self.base.idata)

        def under(width: float) -> tuple[Evaluation, str]:
            if width == 1:
                return self.base, "reused"
            wider = widened(view.model, variables, width)
            model = with_backend(self.model, wider) if is_bambi(self.model) else wider
            idata = reweighted(chains, wider, self.rng)
            return self._evaluated(
                model, idata=idata
            ), "refitted" if idata is None else "reweighted"

        yield from ((width, partial(under, width)) for width in given if variables)
