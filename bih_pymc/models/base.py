"""What a family of models provides, and how a builder's PyMC model carries its family.

A `Family` describes a model: its parameters, its prior and its PyMC graph. That is enough for every
public call. A `Solver` is an optional, quicker way to the posterior of that same model.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from bih_pymc.assumptions.checks import AssumptionCheck
from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.graphs.criteria import Replicated
from bih_pymc.graphs.stamps import Blueprint, found_stamp, leave_stamp
from bih_pymc.graphs.trees import graph_log_likelihood
from bih_pymc.hypotheses import Array, Hypothesis, Parameters, Variable, unconstrained
from bih_pymc.priors.pilot import PilotEstimate
from bih_pymc.priors.prior import (
    Prior,
    PriorRules,
    Resolution,
    Summary,
    Update,
    require_prior,
    rule_for,
)
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.estimate import Distribution

type Naming = Callable[[Parameters], Mapping[str, bool]]
"""Gives the variables that a call's hypotheses mention, and whether they tell its elements apart."""


class Moments(NamedTuple):
    """The number, the sum and the sum of squares of what a model observes."""

    size: float
    total: float
    squares: float


class RawScores(NamedTuple):
    """What was observed, and for each score the flat index of its cell among the model's means."""

    outcome: str
    values: Array
    cells: NDArray[np.signedinteger]
    scale: str = ""
    """What the means are, if they are on the scale of a link."""
    errors: Array | None = None
    """The standard error of each score, where the scores are the estimates of studies."""
    categories: tuple[str, ...] = ()
    """The labels of an ordered outcome, whose `values` number them from 0."""
    counts: Array | None = None
    """How many observations each score stands for, times any sampling weight, if that is not one."""


class Observed(NamedTuple):
    """What a family knows of its data beyond what its PyMC model shows."""

    scores: RawScores | None = None
    """The observations by group, for the plot of the data."""
    moments: Moments | None = None
    """The moments of the raw data, if the PyMC model observes only a summary of them."""
    given: Hashable = None
    """What the likelihood conditions on where there is a choice, such as a table's totals."""
    is_standardized: bool = False
    """Whether the builder has turned any column into z-scores."""
    size: str = ""
    """The sample size in words, where `Description.sample` adds a count that imputation can change."""


class Description(NamedTuple):
    """What a result says of its model and data. Whatever is empty is read from the PyMC model."""

    sample: str = ""
    """The sample size, as a report gives it."""
    design: str = ""
    """What is compared, in words that follow the sample size."""
    notes: Sequence[str] = ()
    """How the data were read."""
    caveats: tuple[str, ...] = ()
    """How the data contradict the model. These sentences go into the verdict."""
    references: tuple[str, ...] = ()
    """What a report cites beside the method."""
    imputations: int = 0
    """The number of imputed data sets, if several are pooled."""
    checks: tuple[AssumptionCheck, ...] = ()
    """The assumptions that were checked, and what was done about each."""


class Symmetry:
    """How parameters can be relabelled without a change in the likelihood. Here, they cannot."""

    is_trivial = True

    def distribution(self, labelled: Distribution) -> Distribution:
        """Return a distribution under which a hypothesis holds if some labelling satisfies it."""
        return labelled

    def constraints(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return the constraints that cut the PyMC model down to a hypothesis."""
        return hypothesis

    def aligned(self, idata: xr.DataTree) -> xr.DataTree:
        """Return chains in a form in which they agree if they have converged."""
        return idata


class Criteria(NamedTuple):
    """How well one hypothesis predicts the data."""

    parts: Replicated
    """The parts of the L measure and of the deviance information criterion."""
    log_likelihood: Array | None = None
    """Of shape (chains, draws, people)."""
    log_ordinates: Array | None = None
    """The log density of each person given the others, where that needs no draws.

    Its shape is (replicates of the simulation, people), with one replicate if it is exact.
    """
    is_too_large: bool = False
    """Whether the `log_likelihood` was left out for its size."""


class Solver(ABC):
    """A way to a family's posterior that is quicker than sampling its PyMC model.

    It changes neither the model nor the prior. Only `name` and `condition` are required. Where
    another method returns None, the PyMC model does that job.
    """

    name: str
    """What `result.diagnose("solvers")` calls it."""

    def objection(self, prior: Prior, hypothesis: Hypothesis) -> str | None:
        """Return why it declines a hypothesis, or None if it accepts. The prior may be unresolved."""
        return None

    @abstractmethod
    def condition(self, prior: Any) -> Update:
        """Return a resolved prior as a distribution, and its posterior."""

    def draws(
        self, prior: Any, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Return posterior draws under a hypothesis, each variable of shape (chains, draws, ...)."""
        return None

    def log_likelihood(self, prior: Any, chains: Chains) -> Sequence[Array]:
        """Return an array of shape (draws, people) for each observed variable; none without rows."""
        return graph_log_likelihood(chains)

    def gradient(self, prior: Any, names: list[str]) -> Callable[..., Array] | None:
        """Return the log density's gradient by some variables, as a step method calls it."""
        return None

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate | None:
        """Return estimates that need no prior, for the GORICA. Hypotheses name the `positions`."""
        return None

    def exact_criteria(
        self, prior: Prior | None, hypotheses: Sequence[Hypothesis], sampler: Sampler
    ) -> Iterator[Criteria] | None:
        """Return the predictive criteria of each hypothesis, under the call's prior if it has one."""
        return None

    def drawn_criteria(self, prior: Any, chains: Chains) -> Replicated | None:
        """Return the `Criteria.parts` of some draws."""
        return None


@dataclass(frozen=True)
class Family(ABC):
    """A model of some data. It needs only its `prior`, its `parameters` and `build`."""

    prior: Prior

    @property
    @abstractmethod
    def parameters(self) -> Parameters:
        """What a hypothesis can name."""

    @abstractmethod
    def build(self, prior: Any) -> pm.Model:
        """Return the PyMC model under a resolved prior."""

    def resolve(self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None) -> Resolution:
        """Fill in the numbers of its prior, or of a call's own, for some hypotheses."""
        prior = require_prior(self.prior if prior is None else prior)
        if not isinstance(prior, type(self.prior)):
            raise ModelError(f"{prior.refusal}. This model takes {type(self.prior).__name__}.")
        return Resolution(prior)

    def model(self) -> pm.Model:
        """Return the PyMC model, stamped with this family. A builder ends with this."""
        prior = self.resolve(()).prior
        model = self.build(prior)
        leave_stamp(model, Stamp(self, prior, Blueprint.of(model)))
        return model

    @property
    def solvers(self) -> Sequence[Solver]:
        """Its solvers, the quickest first. The PyMC model takes what they all decline."""
        return ()

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        """Say what the data are and how they were read, in view of some hypotheses."""
        return Description()

    @property
    def observed(self) -> Observed:
        return Observed()

    @property
    def by_cluster(self) -> str:
        """The text that names every effect of its largest set of clusters, if it has any."""
        return ""

    @property
    def symmetry(self) -> Symmetry:
        return Symmetry()

    @property
    def alternatives(self) -> list[type[Prior]]:
        """The kinds of prior that `sensitivity` tries."""
        return []

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return a hypothesis in the simplest form that has the same Bayes factor."""
        return hypothesis

    def variant(self, prior: Prior | None, named: Naming, may_switch: bool) -> "Family":
        """Return the family with the choices that a call needs, such as a variance for each group.

        `named` says which variables its hypotheses mention. Only with `may_switch` may the PyMC
        model differ from the one that was built.
        """
        return self

    def as_stated(self) -> "Family":
        """Return the variant without any adjustment, whose likelihood is a distribution of the data."""
        return self

    def for_prediction(self, prior: Prior | None) -> "Family":
        """Return the variant for predictive criteria, under a call's own prior if it has one."""
        return self.as_stated()

    def matching(self, other: Self) -> Self:
        """Return the variant that makes the same choices as that of another imputed data set."""
        return self

    def part(self, prior: Prior) -> "Family":
        """Return the family restricted to the data that a resolved prior uses."""
        return self


@dataclass(frozen=True)
class SummaryFamily[S: Summary](Family):
    """A family that takes several kinds of prior, each by a rule on its sufficient statistics."""

    data: S

    @property
    @abstractmethod
    def priors(self) -> PriorRules:
        """The kinds of prior that it takes, each with what it means for the `data`."""

    @property
    def parameters(self) -> Parameters:
        return self.data.parameters

    def pilot_estimate(self) -> PilotEstimate:
        """Return the estimates of the coefficients that a hypothesis names, with any adjusted errors."""
        return self.data.pilot_estimate(None)  # type: ignore[attr-defined]

    @property
    def alternatives(self) -> list[type[Prior]]:
        return [kind for kind in self.priors if kind.has_defaults]

    def resolve(self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None) -> Resolution:
        prior = require_prior(self.prior if prior is None else prior)
        return rule_for(self.priors, prior).resolve(prior, self.data, hypotheses)


def first_solver(family: Family, prior: Prior, hypotheses: Sequence[Hypothesis]) -> Solver | None:
    """Return the first of a family's solvers that accepts some hypotheses, or the model without any."""
    hypotheses = hypotheses or [unconstrained()]
    for solver in family.solvers:
        if not any(solver.objection(prior, hypothesis) for hypothesis in hypotheses):
            return solver
    return None


@dataclass(frozen=True, eq=False)
class Stamp:
    """The family of a model, its resolved prior, and what the model held when it was built."""

    family: Family
    prior: Prior
    blueprint: Blueprint

    @property
    def variables(self) -> list[Variable]:
        """The builder's variables, with all that it knows of their labels."""
        return list(self.family.parameters.variables.values())

    def gradient(self, model: pm.Model, names: list[str]) -> Callable[..., Array] | None:
        """Return a solver's gradient by some variables, unless the user has changed the density."""
        solver = first_solver(self.family, self.prior, [])
        return solver.gradient(self.prior, names) if solver and self.is_current(model) else None

    def is_as_built(self, model: pm.Model) -> bool:
        """Return whether the user has added nothing at all."""
        return model.named_vars.keys() == self.blueprint.names and self.is_current(model)

    def is_current(self, model: pm.Model) -> bool:
        """Return whether the user has left the density as it was built."""
        return self.blueprint.is_whole(model)


def stamp_of(model: object) -> Stamp | None:
    """Return the stamp of a builder's model, or of a copy or an extension of it."""
    stamp = found_stamp(model) if isinstance(model, pm.Model) else None
    return stamp if isinstance(stamp, Stamp) else None
