"""The interface behind which `evaluate` and the other calls meet every kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pymc as pm
import xarray as xr

from bih_pymc.errors import ModelError, listed
from bih_pymc.graphs.chains import Sampler
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Hypotheses, Hypothesis, Parameters, unconstrained
from bih_pymc.hypotheses.hypothesis import naming
from bih_pymc.hypotheses.reader import read_hypotheses, read_one
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.hypotheses.standardized import without_divisors
from bih_pymc.models.base import Criteria, Description, Family, Observed, Solver, Symmetry
from bih_pymc.priors.prior import Prior, Resolution, Update
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.estimate import Effort
from bih_pymc.sources.criteria import drawn_criteria
from bih_pymc.sources.evidence import ModelEvidence, model_evidence
from bih_pymc.sources.moments import posterior_moments
from bih_pymc.sources.sampling import constrained_draws

if TYPE_CHECKING:
    import bambi

type BambiModel = "bambi.Model"
type AnyModel = pm.Model | BambiModel | xr.DataTree | Family | Source
"""What the first argument of a call may be."""
type Definitions = Mapping[str, str] | None

_MOMENT_DRAWS = 100_000
"""With so many draws, a posterior mean is off by 0.003 of its SD, which no criterion notices."""


class Reading(NamedTuple):
    """Some hypotheses, and the variant of a source that they were read against."""

    source: "Source"
    hypotheses: list[Hypothesis]


class Widening(NamedTuple):
    """A map from a multiple of the prior's spread to a source, if there is one, and notes on it."""

    at: "Callable[[float], Source] | None"
    notes: Sequence[str] = ()


class ModelPrior(str, Prior):
    """A prior that the user's model or draws bring along, known by its description alone."""


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    """Parameters with a prior and a posterior.

    A call reads its hypotheses against the `parameters`, `resolve`s the prior for them, and passes
    that prior to `condition`, `draws` or `evidence`. By default those work on the PyMC model of `view`.
    """

    family: Family | None = None
    """The family, where a builder made the model. The other fields are arguments of `evaluate`."""
    idata: xr.DataTree | None = None
    prior: Prior | None = None
    potentials: Mapping[str, str] | None = None
    trust_prior_draws: bool = False

    @property
    @abstractmethod
    def parameters(self) -> Parameters:
        """What a hypothesis can name."""

    @abstractmethod
    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        """Say what the data are and what some hypotheses compare."""

    @abstractmethod
    def resolve(self, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Fill in the numbers of the prior for some hypotheses."""

    @abstractmethod
    def condition(self, prior: Prior, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> Update:
        """Return a resolved prior and its posterior, as distributions that can weigh some hypotheses."""

    @abstractmethod
    def view(self, prior: Prior) -> View:
        """Return the PyMC model under a resolved prior, or say why there is none."""

    @abstractmethod
    def used_model(self, prior: Prior) -> AnyModel | None:
        """Return what the user passed, as it is under a resolved prior; None if it cannot hold that."""

    def variant(self, hypotheses: Hypotheses | None, define: Definitions) -> Self:
        """Return the source with the parameters that some hypotheses and the prior need."""
        return self

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return a hypothesis without the equalities that the model makes redundant."""
        return hypothesis

    def solver(self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None) -> Solver | None:
        """Return the solver that takes some hypotheses; None if they are left to the PyMC model."""
        return None

    def with_chains(self, idata: xr.DataTree | None) -> Self:
        """Return the source with chains that an earlier call on it has drawn."""
        return replace(self, idata=idata)

    def widening(
        self,
        prior: Prior,
        hypotheses: Sequence[Hypothesis],
        idata: xr.DataTree | None,
        rng: np.random.Generator,
    ) -> Widening:
        """Return how to vary the spread of a resolved prior, given any chains drawn under it."""
        if isinstance(prior, ModelPrior):
            return Widening(None, ["The width of the prior cannot be varied without the model."])
        if prior.widened(1) is None:
            return Widening(None, [f"{type(prior).__name__} has no width to vary."])
        return Widening(lambda width: replace(self, prior=prior.widened(width), idata=None))

    def draws(self, prior: Prior, hypothesis: Hypothesis, sampler: Sampler) -> xr.DataTree:
        """Sample the posterior under a resolved prior and a hypothesis."""
        return constrained_draws(self.view(prior), constraints_on(self, hypothesis), sampler)

    def evidence(self, prior: Prior, sampler: Sampler, effort: Effort) -> ModelEvidence:
        """Return the marginal likelihood of the unconstrained model."""
        return model_evidence(self.view(prior), self.idata, self.potentials, sampler, effort)

    def observed(self) -> Observed:
        """Return what is known of the data, for plots and to tell whether two models share them."""
        return Observed()

    def point_estimate(self, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> PointEstimate:
        """Return a solver's estimates of what some hypotheses name, and else posterior moments."""
        positions, solver = named_positions(hypotheses), self.solver(hypotheses)
        point = solver.point_estimate(positions) if solver else None
        if point and {*positions} <= {*point.positions}:
            return point
        if not symmetry_of(self).is_trivial:
            raise ModelError("Classes without fixed labels have no point estimate. Use evaluate().")
        posterior = self.condition(self.resolve(hypotheses).prior, hypotheses, sampler).posterior
        values = posterior.draw(naming(unconstrained(), positions), sampler.rng, _MOMENT_DRAWS)
        return posterior_moments(values, hypotheses, self.parameters)

    def criteria(self, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> Iterator[Criteria]:
        """Return the predictive criteria of each hypothesis, from its draws under one prior."""
        prior = self.resolve(hypotheses).prior
        solver = self.solver([], prior)
        for hypothesis in hypotheses:
            draw = partial(self.draws, prior, hypothesis, sampler)
            yield drawn_criteria(self.view(prior), draw, sampler.rng, solver, prior)


def read_all(
    source: Source, hypotheses: Hypotheses, delta: float | None, define: Definitions
) -> Reading:
    """Read some hypotheses against the variant of a source that they need."""
    source = source.variant(hypotheses, define)
    read = read_hypotheses(hypotheses, source.parameters, delta, define)
    return Reading(source, [source.reduced(hypothesis) for hypothesis in read])


def read_single(
    source: Source, text: str | None, delta: float | None, define: Definitions
) -> Reading:
    """Read one hypothesis, as `read_all` does. None is the unconstrained model."""
    source = source.variant(text, define)
    return Reading(source, [source.reduced(read_one(text, source.parameters, delta, define))])


def symmetry_of(source: Source) -> Symmetry:
    """Return how the parameters can be relabelled, which only a family can know."""
    return source.family.symmetry if source.family else Symmetry()


def constraints_on(source: Source, hypothesis: Hypothesis) -> Hypothesis:
    """Return the constraints that cut a source's PyMC model down to a hypothesis.

    In a builder's model, standardised equalities become ties, and labels are fixed or freed.
    """
    if source.family is None:
        return hypothesis
    ties = without_divisors(hypothesis, source.parameters.positive)
    return source.family.symmetry.constraints(ties)


def named_parameters(parameters: Parameters, hypotheses: Sequence[Hypothesis]) -> str:
    """Say what some hypotheses compare, where no family describes the design."""
    names = [parameters.names[k] for k in named_positions(hypotheses)]
    return f"the parameters {listed(names)}" if names else ""
