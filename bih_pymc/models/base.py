"""What every family of models provides, and how a builder's PyMC model carries its family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.graphs.criteria import Replicated
from bih_pymc.graphs.stamps import Blueprint, found_stamp, leave_stamp
from bih_pymc.graphs.trees import graph_log_likelihood
from bih_pymc.hypotheses import Array, Hypothesis, Parameters, Variable
from bih_pymc.priors.prior import (
    Prior,
    PriorRule,
    PriorRules,
    Resolution,
    Summary,
    Update,
    require_prior,
)
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.estimate import Distribution
from bih_pymc.probability.sampling.densities import LogDensity

type Naming = Callable[[Parameters], set[str]]
"""Reads a call's hypotheses against some parameters, and gives the variables that they mention."""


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


@dataclass(frozen=True)
class Family(ABC):
    """Data and a prior, from which both a posterior and a PyMC model follow.

    A family must have the four abstract members. All others have a default.
    """

    prior: Prior

    @property
    @abstractmethod
    def summary(self) -> Summary:
        """The sufficient statistics."""

    @property
    @abstractmethod
    def priors(self) -> PriorRules:
        """The kinds of prior that it takes, each with what it means for the `summary`."""

    @property
    @abstractmethod
    def description(self) -> str:
        """What is compared, in words that follow the sample size."""

    @abstractmethod
    def build(self, prior: Any) -> pm.Model:
        """Return the PyMC model under one of its `priors`, with all numbers filled in."""

    @property
    def parameters(self) -> Parameters:
        """What a hypothesis can name."""
        return self.summary.parameters

    @property
    def has_posterior(self) -> bool:
        """Whether `condition` gives the model's posterior. If not, only its prior is used."""
        return True

    @property
    def symmetry(self) -> Symmetry:
        """How its parameters can be relabelled."""
        return Symmetry()

    @property
    def moments(self) -> Moments | None:
        """The moments of the raw data, if the PyMC model observes only a summary of them."""
        return None

    @property
    def given(self) -> Hashable:
        """What the likelihood conditions on where there is a choice, such as a table's totals."""
        return None

    @property
    def alternatives(self) -> list[type[Prior]]:
        """The kinds of prior that `sensitivity` tries."""
        return [kind for kind in self.priors if kind.has_defaults]

    def variant(self, prior: Prior | None, named: Naming, may_switch: bool) -> "Family":
        """Return the variant of the family that serves a prior and a call's hypotheses.

        `named` says which variables those mention. Only with `may_switch` may the PyMC model differ.
        """
        return self

    def matching(self, other: Self) -> Self:
        """Return the variant that makes the same choices as that of another imputed data set."""
        return self

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate | None:
        """Return estimates that need no prior, if it has them. Hypotheses name the `positions`."""
        return None

    @property
    def raw_scores(self) -> RawScores | None:
        """The observations by group, if it has rows and means."""
        return None

    def part(self, prior: Prior) -> "Family":
        """Return the family of those data that a resolved prior lets bear on a Bayes factor."""
        return self

    @property
    def caveats(self) -> tuple[str, ...]:
        """Sentences on how the data contradict the model, which belong in the verdict."""
        return ()

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return a hypothesis in the simplest form that has the same Bayes factor."""
        return hypothesis

    def notes(self, hypotheses: Sequence[Hypothesis]) -> list[str]:
        """Return what the reader should know about the data, in view of some hypotheses."""
        return list(self.summary.notes)

    def covers(self, hypothesis: Hypothesis) -> bool:
        """Return whether the two distributions that `condition` gives can weigh a hypothesis."""
        return max(hypothesis.parameters, default=0) < len(self.summary.parameters.names)

    def draws(
        self, prior: Any, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Return each variable under a hypothesis, by chain and draw; None leaves that to PyMC."""
        return None

    def density(self, prior: Prior) -> LogDensity | None:
        """Return the posterior's log density, if the family has it but not the posterior itself."""
        return None

    def gradient(self, prior: Prior, names: list[str]) -> Callable[..., Array] | None:
        """Return the log density's gradient by some variables, as a step method calls it."""
        return None

    def log_likelihood(self, prior: Prior, chains: Chains) -> Sequence[Array]:
        """Return each person's log likelihood for each draw; nothing if there are no rows."""
        return graph_log_likelihood(chains)

    def rule(self, prior: Prior) -> PriorRule[Any, Any]:
        """Look a prior up among the `priors`, or refuse it. A subclass inherits its parent's rule."""
        rules = self.priors
        for kind in type(prior).__mro__:
            if kind in rules:
                return rules[kind]
        taken = ", ".join(kind.__name__ for kind in rules if kind.has_defaults)
        raise ModelError(f"{prior.refusal}. This model takes {taken}.")

    def resolve(self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None) -> Resolution:
        """Fix the numbers of the builder's prior, or of another, for some hypotheses."""
        prior = require_prior(self.prior if prior is None else prior)
        return self.rule(prior).resolve(prior, self.summary, hypotheses)

    def condition(self, prior: Prior) -> Update:
        """Return a resolved prior as a distribution, and its posterior."""
        condition = self.rule(prior).condition
        assert condition is not None
        return condition(prior, self.summary)

    def model(self) -> pm.Model:
        """Return the PyMC model, stamped with this family."""
        prior = self.resolve(()).prior
        model = self.build(prior)
        leave_stamp(model, Stamp(self, prior, Blueprint.of(model)))
        return model


@dataclass(frozen=True)
class SummaryFamily[S: Summary](Family):
    """A family whose `data` are the sufficient statistics that its priors see."""

    data: S

    @property
    def summary(self) -> S:
        """The sufficient statistics."""
        return self.data


class Criteria(NamedTuple):
    """How well one hypothesis predicts the data."""

    parts: Replicated
    """The parts of the L measure and of the deviance information criterion."""
    log_likelihood: Array | None = None
    """By chain, draw and person."""
    log_ordinates: Array | None = None
    """The log density of each person given the others, where that needs no draws.

    It has a row for each replicate of its simulation, or one if it is exact.
    """
    is_too_large: bool = False
    """Whether the `log_likelihood` was left out for its size."""


@runtime_checkable
class Predictive(Protocol):
    """A family with its own ways to the predictive criteria."""

    def for_prediction(self) -> Family:
        """Return the variant in which the criteria are exact under the default prior."""

    def exact_criteria(
        self, prior: Prior | None, hypotheses: Sequence[Hypothesis], sampler: Sampler
    ) -> Iterator[Criteria] | None:
        """Return the exact criteria of each hypothesis; None if the prior or a hypothesis rules that out."""

    def drawn_criteria(self, prior: Prior, chains: Chains) -> Replicated | None:
        """Return the `Criteria.parts` of some draws; None leaves them to the PyMC model."""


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
        """Return the family's gradient by some variables, unless the user has changed the density."""
        return self.family.gradient(self.prior, names) if self.is_current(model) else None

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
