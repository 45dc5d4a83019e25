"""A builder's PyMC model, and the choice of the way to its posterior.

The ways are tried in one order, and each that declines leaves its reason in `Update.solvers`:

1. the family's own solvers, as long as the model's density is the one that was built;
2. the model's graph, weighed without chains, if no solver can take the model at all;
3. chains: the user's, or those of a solver's sampler, or those of NUTS.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pymc as pm
import xarray as xr

from bih_pymc.assumptions.adjustment import tails_of
from bih_pymc.errors import ModelError
from bih_pymc.graphs.atoms import with_atoms
from bih_pymc.graphs.chains import Chains, Sampler, require_draws
from bih_pymc.graphs.editing import with_priors
from bih_pymc.graphs.provenance import require_provenance
from bih_pymc.graphs.redundancy import without_implied_equalities
from bih_pymc.graphs.stamps import require_unconstrained
from bih_pymc.graphs.trees import completed, dataset, with_data
from bih_pymc.graphs.view import View
from bih_pymc.graphs.widening import reweighted
from bih_pymc.hypotheses import Array, Hypothesis, Parameters, Values, Variable, unconstrained
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.models.base import Criteria, Description, Observed, Solver, Stamp
from bih_pymc.priors.prior import Prior, Resolution, Update
from bih_pymc.probability.draws import Once
from bih_pymc.probability.estimate import Distribution
from bih_pymc.sources.base import named_parameters
from bih_pymc.sources.conditioning import converged, graph_prior
from bih_pymc.sources.family import UNUSED, FamilySource
from bih_pymc.sources.graph_solver import GraphSolver
from bih_pymc.sources.observations import model_moments, model_sizes

_PRIOR = "bih_prior"
"""The attribute of a posterior that marks the prior under which it was drawn."""
_REWEIGHTED = "The chains were reweighted from the builder's prior to that of these hypotheses."


@dataclass(frozen=True, kw_only=True)
class BuilderSource(FamilySource):
    """A family or a variant of it, and its model with all that the user has added."""

    model: pm.Model
    stamp: Stamp

    @cached_property
    def _is_current(self) -> bool:
        """Whether the density is the one that was built, although Deterministics may be new."""
        return self.stamp.is_current(self.model)

    @property
    def _is_as_built(self) -> bool:
        return self.stamp.is_as_built(self.model)

    @cached_property
    def _added(self) -> list[Variable]:
        known, derived = self.family.parameters.variables, self.family.parameters.derived
        names = {*known, derived.variable.name} if derived else set(known)
        if all(rv.name in names for rv in (*self.model.free_RVs, *self.model.deterministics)):
            return []
        variables = View.of(self.model, list(known.values())).parameters.variables
        return [variable for name, variable in variables.items() if name not in names]

    @cached_property
    def parameters(self) -> Parameters:
        """The family's parameters, and after them the model's other variables."""
        known = self.family.parameters
        return known.extended(self._added) if self._added else known

    def _added_positions(self, hypotheses: Sequence[Hypothesis]) -> list[int]:
        """Return what some hypotheses name beyond the family's parameters."""
        return [k for k in named_positions(hypotheses) if k >= len(self.family.parameters.names)]

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        """Fill in what the family leaves empty. Its caveats do not hold of an extended model."""
        told = super().describe(hypotheses)
        told = told._replace(design=told.design or named_parameters(self.parameters, hypotheses))
        if not told.sample:
            return told._replace(sample=model_sizes(self.model))
        if self._is_current:
            return told
        sample = f"{told.sample}, in a model that was extended to {model_sizes(self.model)}"
        return told._replace(
            sample=sample, caveats=(), checks=tuple(x for x in told.checks if x.weight)
        )

    def solver(self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None) -> Solver | None:
        return self._solver_as_built(hypotheses, prior) if self._is_current else None

    def _solver_as_built(
        self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None
    ) -> Solver | None:
        """Return the solver that would take some hypotheses if the user had not extended the model."""
        return None if self._added_positions(hypotheses) else super().solver(hypotheses, prior)

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        if self._solver_as_built([hypothesis]):
            return self.family.reduced(hypothesis)
        view = self._view_of(self.model)
        return without_implied_equalities(view, with_atoms(view, hypothesis))

    def resolve(self, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Resolve the prior for some hypotheses, as they read in the family's parameters."""
        known, added = self.family.parameters, self._added_positions(hypotheses)
        if added and known.score_variances:
            moves = self._view_of(self.model).in_terms_of(known, added)
            hypotheses = [hypothesis.rewritten(moves) for hypothesis in hypotheses]
        return super().resolve(hypotheses)

    def condition(self, prior: Prior, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> Update:
        """Take the first solver that accepts all hypotheses, and else chains."""
        # Even where it cannot give the posterior, a solver knows the prior.
        fitting = self._solver_as_built(hypotheses, prior)
        solver = fitting or self._solver_as_built([], prior)
        solved = solver.condition(prior) if solver else None
        known_prior = solved.prior if solved and fitting else None
        needs_solver = solved and not solved.is_ratio and any(h.has_equality for h in hypotheses)
        idata, notes = self.idata, []
        if idata is not None:
            require_draws(idata)
            require_unconstrained(None, idata)
            idata = None if needs_solver else self._reused(idata, prior, sampler)
            if idata is not self.idata:
                notes.append(UNUSED if idata is None else _REWEIGHTED)
        graph = GraphSolver(partial(self.view, prior), hypotheses, self.potentials, sampler)
        solvers = self.family.solvers if solver else [*self.family.solvers, graph]
        tried = self._objections(solvers, prior, hypotheses, idata)
        by_chains = Once(partial(self._by_chains, prior, known_prior, hypotheses, idata, sampler))
        if None in tried.values():
            if solved:
                self._require_no_potentials()
            update = self._with_fallback(solved or graph.condition(prior), prior, by_chains)
        elif needs_solver:
            raise ModelError(
                "This prior weighs an equality only in the builder's model as it was built."
            )
        else:
            update, tried["chains"] = by_chains(), None
        if idata is None and len(tried) > 1 and self._has_all_data(prior):
            earlier = self._by_earlier_solvers(prior, hypotheses, tried, by_chains)
            update = replace(update, by_earlier_solver=earlier)
        return replace(update, notes=(*notes, *update.notes), solvers=tried)

    def _objections(
        self,
        solvers: Sequence[Solver],
        prior: Prior,
        hypotheses: Sequence[Hypothesis],
        idata: xr.DataTree | None,
    ) -> dict[str, str | None]:
        """Return why each solver declines, up to the first that has no objection."""
        shared = None
        if idata is not None:
            shared = "chains were passed as idata="
        elif not self._is_current:
            shared = "the model was extended after it was built"
        elif added := self._added_positions(hypotheses):
            shared = f"{self.parameters.names[added[0]]} was added after the model was built"
        tried = {}
        for solver in solvers:
            reasons = (solver.objection(prior, each) for each in hypotheses or [unconstrained()])
            tried[solver.name] = shared or next(filter(None, reasons), None)
            if tried[solver.name] is None:
                break
        return tried

    def _by_earlier_solvers(
        self,
        prior: Prior,
        hypotheses: Sequence[Hypothesis],
        tried: Mapping[str, str | None],
        by_chains: Callable[[], Update],
    ) -> dict[Hypothesis, Update]:
        """Leave each hypothesis to the solver that would take it alone, whatever its rivals need."""
        updates, found = dict[str, Update](), {}
        for each in hypotheses:
            if (solver := self.solver([each], prior)) and tried.get(solver.name):
                if solver.name not in updates:
                    update = solver.condition(prior)
                    updates[solver.name] = self._with_fallback(update, prior, by_chains)
                found[each] = updates[solver.name]
        return found

    def _has_all_data(self, prior: Prior) -> bool:
        """Return whether a prior uses all data, as the PyMC model and its chains do."""
        return self.family.part(prior) is self.family

    def _with_fallback(self, update: Update, prior: Prior, other: Callable[[], Update]) -> Update:
        """Give a posterior that can fail its checks another route, for when it does."""
        if not (hasattr(update.posterior, "fallback") and self._has_all_data(prior)):
            return update
        posterior = replace(update.posterior, fallback=lambda: other().posterior)  # type: ignore[type-var]
        return replace(update, posterior=posterior)

    def _by_chains(
        self,
        prior: Prior,
        known_prior: Distribution | None,
        hypotheses: Sequence[Hypothesis],
        idata: xr.DataTree | None,
        sampler: Sampler,
    ) -> Update:
        """Return a posterior that is known by the user's chains, or by new ones."""
        view, symmetry = self.view(prior), self.family.symmetry
        drawn = self._solver_draws(prior, unconstrained(), sampler) if idata is None else None
        if not self.stamp.blueprint.transforms.keys() <= _free_names(self.model):
            known_prior = None  # It does not hold once a variable was given a value.
        before = graph_prior(view, hypotheses, self.potentials, sampler, known_prior)
        idata = idata if drawn is None else drawn
        idata, after, notes = converged(view, hypotheses, idata, self.potentials, sampler, symmetry)
        if idata is not self.idata:
            idata["posterior"].attrs[_PRIOR] = _digest(prior)
        if drawn is not None:
            # A solver's own sampler covers its modes. A search of the graph would cost minutes, and
            # can take the funnel of a small SD for a mode that the draws have missed.
            further = partial(self._further_draws, prior, view, hypotheses, sampler)
            after = replace(after, may_have_modes=False, further=further)
        sides = symmetry.distribution(before), symmetry.distribution(after)
        return Update.of_draws(*sides, idata, *notes)

    def _further_draws(
        self, prior: Prior, view: View, hypotheses: Sequence[Hypothesis], sampler: Sampler
    ) -> Values | None:
        """Run the solver's sampler once more, and return what some hypotheses name."""
        if (drawn := self._solver_arrays(prior, unconstrained(), sampler)) is None:
            return None
        known = {name: values for name, values in drawn[1].items() if name in view.quantities}
        return _marked(view, known, prior).values(named_positions(hypotheses))

    def _reused(self, idata: xr.DataTree, prior: Prior, sampler: Sampler) -> xr.DataTree | None:
        """Return the user's chains, reweighted if they are of another prior; None if that fails."""
        built, mark = self.stamp.prior, idata["posterior"].attrs.get(_PRIOR)
        if not self._has_all_data(prior):
            return None
        if mark == _digest(prior) or (mark is None and built == prior):
            return idata
        model = self.used_model(prior)
        if model is None or type(built) is not type(prior) or mark not in (None, _digest(built)):
            return None
        if _free_names(model) != _free_names(self.model):
            return None
        chains = Chains.of_posterior(self._view_of(self.model), idata)
        try:
            require_provenance(chains)
        except ModelError:
            return idata  # They may be those of `result.model`, and are checked against that.
        return reweighted(chains, model, sampler.rng, tails_of(prior) != tails_of(built))

    def _tree(
        self, solver: Solver, prior: Prior, arrays: dict[str, Array], sampler: Sampler
    ) -> xr.DataTree:
        """Add the model's other variables, its data and their log likelihood to a solver's draws."""
        view = self.view(prior)
        arrays = {name: values for name, values in arrays.items() if name in view.quantities}
        if view.quantities.keys() - arrays.keys():
            flat = {name: x.reshape(-1, *x.shape[2:]) for name, x in arrays.items()}
            arrays = completed(view, view.free_draws(flat), (sampler.chains, sampler.draws))
        return with_data(_marked(view, arrays, prior), partial(solver.log_likelihood, prior))

    def view(self, prior: Prior) -> View:
        """Return the model under a resolved prior, with all that the user has added."""
        return self._view_of(self._under(prior))

    def _view_of(self, model: pm.Model) -> View:
        # An edited model may list its variables in another order than the hypotheses were read in.
        return View.of(model, list(self.parameters.variables.values()))

    def used_model(self, prior: Prior) -> pm.Model | None:
        if not self._has_all_data(prior):
            return self.family.part(prior).model()
        try:
            return self._under(prior)
        except ModelError:
            return None

    def _under(self, prior: Prior) -> pm.Model:
        """Return the user's model with a resolved prior in place of the builder's."""
        built = self.stamp.family.parameters.variables
        if self.stamp.prior == prior and self.family.parameters.variables.keys() <= built.keys():
            return self.model
        rebuilt = replace(self.family, prior=prior).model()
        if self._is_as_built:
            return rebuilt
        if _free_names(rebuilt) != self.stamp.blueprint.transforms.keys():
            raise ModelError("That prior has other variables. Pass it to the builder instead.")
        is_same_likelihood = tails_of(prior) == tails_of(self.stamp.prior)
        return with_priors(
            self.model, rebuilt.free_RVs if is_same_likelihood else rebuilt.basic_RVs
        )

    def observed(self) -> Observed:
        observed = self.family.observed
        if observed.moments and self._is_current:
            return observed
        return observed._replace(moments=model_moments(self.model))

    def criteria(self, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> Iterator[Criteria]:
        """Return a solver's exact criteria if it has them, and else those of draws."""
        solver = self.solver(hypotheses)
        if solver and (exact := solver.exact_criteria(self.prior, hypotheses, sampler)):
            return exact
        if self.family.observed.moments and not (self._is_current or self.model.potentials):
            raise ModelError("An extended model needs its raw scores for predictive criteria.")
        return super().criteria(hypotheses, sampler)


def _marked(view: View, arrays: dict[str, Array], prior: Prior) -> Chains:
    """Return some draws as chains that bear the mark of their prior."""
    posterior = dataset(view.model, arrays).assign_attrs({_PRIOR: _digest(prior)})
    return Chains.of_posterior(view, xr.DataTree.from_dict({"posterior": posterior}))


def _free_names(model: pm.Model) -> set[str]:
    return {variable.name for variable in model.free_RVs}


def _digest(prior: Prior) -> str:
    """Return a mark that tells the chains of one resolved prior from those of another."""
    numbers = (
        x.astype(np.float32).tobytes() for x in vars(prior).values() if isinstance(x, np.ndarray)
    )
    return hashlib.sha256(repr(prior).encode() + b"".join(numbers)).hexdigest()[:16]
