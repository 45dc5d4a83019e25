"""A family that answers by itself, as estimates from other software do."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Sampler, storable
from bih_pymc.graphs.trees import dataset
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Array, Hypotheses, Hypothesis, Parameters, Variable
from bih_pymc.hypotheses.reader import named_variables, read_hypotheses
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.hypotheses.standardized import without_divisors
from bih_pymc.models.base import Family, RawScores, Symmetry
from bih_pymc.priors.prior import Prior, Resolution, Update
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.estimate import Effort
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.sources.base import AnyModel, Definitions, Source, Widening
from bih_pymc.sources.evidence import ModelEvidence, model_evidence

UNUSED = "The chains were not used, as this prior or these hypotheses need another model."


@dataclass(frozen=True)
class FamilySource(Source):
    """A family, with the posterior and the sampler that it brings."""

    family: Family

    @property
    def parameters(self) -> Parameters:
        """The family's parameters."""
        return self.family.parameters

    @property
    def sample_size(self) -> str:
        """The number of people."""
        return self.family.summary.sample

    @property
    def symmetry(self) -> Symmetry:
        """How the family's parameters can be relabelled."""
        return self.family.symmetry

    @property
    def data_parameters(self) -> list[str]:
        """The names of the family's parameters."""
        return list(self.family.parameters.names)

    @property
    def other_priors(self) -> list[Prior]:
        """All that the family takes, at their defaults, if it has a choice and needs no chains."""
        kinds = self.family.alternatives
        return [kind() for kind in kinds] if len(kinds) > 1 and self.has_shortcut([]) else []

    @property
    def caveats(self) -> tuple[str, ...]:
        """How the data contradict the family."""
        return self.family.caveats

    @property
    def references(self) -> list[str]:
        """The source of the prior, unless that was given with all its numbers."""
        return list(filter(None, [(self.prior or self.family.prior).reference]))

    @property
    def raw_scores(self) -> RawScores | None:
        """The family's observations by group."""
        return self.family.raw_scores

    @property
    def _added(self) -> list[Variable]:
        """The variables that are not parameters of the family."""
        return []

    @property
    def _may_switch(self) -> bool:
        """Whether a variant may have another PyMC model."""
        return True

    def variant(
        self, hypotheses: Hypotheses | None, delta: float | None, define: Definitions
    ) -> Self:
        """Take the variant of the family that a call needs. An extended model stays as it is."""

        def named(known: Parameters) -> set[str]:
            parameters = known.extended(self._added)
            names = named_variables(hypotheses, parameters, define)
            if hypotheses is not None and any(
                not parameters.variables[name].axes for name in names & parameters.variables.keys()
            ):
                # The text may take a scalar for a slice, which only its grammar shows.
                read_hypotheses(hypotheses, parameters, delta, define)
            return names

        family = self.family.variant(self.prior, named, self._may_switch)
        return self if family is self.family else replace(self, family=family)

    def point_estimate(self, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> PointEstimate:
        """Return the family's estimates if they answer some hypotheses, and else posterior moments."""
        named = named_positions(hypotheses)
        point = self.family.point_estimate(named) if self.has_shortcut(hypotheses) else None
        if point and {*named} <= {*point.positions}:
            return point
        return super().point_estimate(hypotheses, sampler)

    def has_shortcut(self, hypotheses: Sequence[Hypothesis]) -> bool:
        """Return whether the family's own posterior answers some hypotheses."""
        return self.family.has_posterior and all(map(self.family.covers, hypotheses))

    def design(self, hypotheses: Sequence[Hypothesis]) -> str:
        """Say what the family compares."""
        return self.family.description

    def data_notes(self, hypotheses: Sequence[Hypothesis]) -> list[str]:
        """Say how the family has read the data."""
        return self.family.notes(hypotheses)

    def resolve(self, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Fix the numbers of the builder's prior, or of the call's, for some hypotheses."""
        return self.family.resolve(hypotheses, self.prior)

    def condition(self, prior: Prior, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> Update:
        """Return the family's prior and posterior."""
        self._require_no_potentials()
        notes = self.family.notes(hypotheses)
        if self.idata is not None:
            notes.append(UNUSED)
        return replace(self.family.condition(prior), notes=tuple(notes))

    def _require_no_potentials(self) -> None:
        if self.potentials:
            raise ModelError("potentials= was given, but the model has no Potential.")

    def exact(self, prior: Prior, hypotheses: Sequence[Hypothesis]) -> Update | None:
        """Return the family's prior and posterior, if they answer some hypotheses."""
        return self.family.condition(prior) if self.has_shortcut(hypotheses) else None

    def knows(self, prior: Prior, positions: Sequence[int]) -> bool:
        """Return whether some parameters are the family's, and the prior is on all of its data."""
        is_whole = self.family.part(prior) is self.family
        return is_whole and max(positions, default=0) < len(self.family.summary.parameters.names)

    def shares_prior_with(self, other: Source) -> bool:
        """Return whether both are one family under one `prior=`."""
        is_alike = isinstance(other, FamilySource) and other.family is self.family
        return is_alike and other.prior == self.prior

    def view(self, prior: Prior) -> View:
        """Return the PyMC model that the family builds."""
        return View.of(self.family.build(prior), list(self.parameters.variables.values()))

    def used_model(self, prior: Prior) -> AnyModel:
        """Return the family."""
        return self.family

    def widening(
        self,
        prior: Prior,
        hypotheses: Sequence[Hypothesis],
        idata: xr.DataTree | None,
        rng: np.random.Generator,
    ) -> Widening:
        """Multiply the spread of the resolved prior."""
        if prior.widened(1) is None:
            return Widening(None, [f"{type(prior).__name__} has no width to vary."])
        return Widening(lambda width: replace(self, prior=prior.widened(width), idata=None))

    def constraints(self, hypothesis: Hypothesis) -> Hypothesis:
        """Write standardised equalities as ties, and fix or free the labels."""
        return self.symmetry.constraints(without_divisors(hypothesis, self.parameters.positive))

    def draws(self, prior: Prior, hypothesis: Hypothesis, sampler: Sampler) -> xr.DataTree:
        """Run the family's sampler if it applies, and else a general one."""
        drawn = self._drawn(prior, hypothesis, sampler) if self.has_shortcut([hypothesis]) else None
        return super().draws(prior, hypothesis, sampler) if drawn is None else drawn

    def _drawn(self, prior: Prior, hypothesis: Hypothesis, sampler: Sampler) -> xr.DataTree | None:
        if (arrays := self.family.draws(prior, hypothesis, sampler)) is None:
            return None
        return self._tree(prior, arrays, sampler)

    def _tree(self, prior: Prior, arrays: dict[str, Array], sampler: Sampler) -> xr.DataTree:
        named = {storable(name): values for name, values in arrays.items()}
        return xr.DataTree.from_dict({"posterior": dataset(None, named)})

    def evidence(self, prior: Prior, sampler: Sampler, effort: Effort) -> ModelEvidence:
        """Return the family's marginal likelihood, or else that of its PyMC model."""
        if (update := self.exact(prior, [])) is not None:
            if update.evidence is None:
                raise ModelError(
                    "This prior is improper or approximate, so it gives no marginal likelihood."
                )
            with suppress(UnsuitedError):
                return ModelEvidence(update.evidence(effort), self.idata)
        # The user's chains may be of another prior than the resolved one.
        whole = model_evidence(self.view(prior), None, self.potentials, sampler, effort)
        return ModelEvidence(whole.estimate, self.idata)
