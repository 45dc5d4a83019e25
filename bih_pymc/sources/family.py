"""A family that answers by its solvers alone, as estimates from other software do."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Sampler, storable
from bih_pymc.graphs.trees import dataset
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Array, Hypotheses, Hypothesis, Parameters, Variable
from bih_pymc.hypotheses.reader import named_variables
from bih_pymc.models.base import Description, Family, Observed, Solver, first_solver
from bih_pymc.priors.prior import Prior, Resolution, Update
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.estimate import Effort
from bih_pymc.sources.base import AnyModel, Definitions, Source
from bih_pymc.sources.evidence import ModelEvidence, model_evidence

UNUSED = "The chains were not used, as this prior or these hypotheses need another model."


@dataclass(frozen=True, kw_only=True)
class FamilySource(Source):
    """A family without a model that the user could have extended."""

    family: Family

    @property
    def parameters(self) -> Parameters:
        return self.family.parameters

    @property
    def _added(self) -> list[Variable]:
        """The variables that are not parameters of the family."""
        return []

    @property
    def _is_as_built(self) -> bool:
        """Whether the user has added nothing, so that a variant may have another PyMC model."""
        return True

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        """Add the source of the prior to the family's own description."""
        told, reference = (
            self.family.describe(hypotheses),
            (self.prior or self.family.prior).reference,
        )
        return told._replace(references=(*told.references, reference)) if reference else told

    def variant(self, hypotheses: Hypotheses | None, define: Definitions) -> Self:
        def named(known: Parameters) -> Mapping[str, bool]:
            return named_variables(hypotheses, known.extended(self._added), define)

        family = self.family.variant(self.prior, named, self._is_as_built)
        return self if family is self.family else replace(self, family=family)

    def solver(self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None) -> Solver | None:
        return first_solver(self.family, prior or self.prior or self.family.prior, hypotheses)

    def resolve(self, hypotheses: Sequence[Hypothesis]) -> Resolution:
        return self.family.resolve(hypotheses, self.prior)

    def condition(self, prior: Prior, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> Update:
        self._require_no_potentials()
        solver = self.solver(hypotheses, prior)
        assert solver is not None
        notes = () if self.idata is None else (UNUSED,)
        return replace(solver.condition(prior), notes=notes, solvers={solver.name: None})

    def _require_no_potentials(self) -> None:
        if self.potentials:
            raise ModelError("potentials= was given, but the model has no Potential.")

    def view(self, prior: Prior) -> View:
        return View.of(self.family.build(prior), list(self.parameters.variables.values()))

    def used_model(self, prior: Prior) -> AnyModel | None:
        return self.family

    def observed(self) -> Observed:
        return self.family.observed

    def draws(self, prior: Prior, hypothesis: Hypothesis, sampler: Sampler) -> xr.DataTree:
        """Let a solver draw if one can, and else sample the PyMC model."""
        drawn = self._solver_draws(prior, hypothesis, sampler)
        return super().draws(prior, hypothesis, sampler) if drawn is None else drawn

    def _solver_draws(
        self, prior: Prior, hypothesis: Hypothesis, sampler: Sampler
    ) -> xr.DataTree | None:
        if (drawn := self._solver_arrays(prior, hypothesis, sampler)) is None:
            return None
        return self._tree(drawn[0], prior, drawn[1], sampler)

    def _solver_arrays(
        self, prior: Prior, hypothesis: Hypothesis, sampler: Sampler
    ) -> tuple[Solver, dict[str, Array]] | None:
        """Return the first solver that accepts a hypothesis and can draw under it, with its draws."""
        if self.solver([hypothesis], prior) is None:
            return None
        for solver in self.family.solvers:
            if solver.objection(prior, hypothesis) is None:
                arrays = solver.draws(prior, hypothesis, sampler)
                if arrays is not None:
                    return solver, arrays
        return None

    def _tree(
        self, solver: Solver, prior: Prior, arrays: dict[str, Array], sampler: Sampler
    ) -> xr.DataTree:
        """Label a solver's draws."""
        named = {storable(name): values for name, values in arrays.items()}
        return xr.DataTree.from_dict({"posterior": dataset(None, named)})

    def evidence(self, prior: Prior, sampler: Sampler, effort: Effort) -> ModelEvidence:
        """Return a solver's marginal likelihood, or else that of the PyMC model."""
        if solver := self.solver([], prior):
            if (evidence := solver.condition(prior).evidence) is None:
                raise ModelError(
                    "This prior is improper or approximate, so it gives no marginal likelihood."
                )
            with suppress(UnsuitedError):
                return ModelEvidence(evidence(effort), self.idata)
        # The user's chains may be of another prior than the resolved one.
        whole = model_evidence(self.view(prior), None, self.potentials, sampler, effort)
        return ModelEvidence(whole.estimate, self.idata)
