"""What a builder knows about its model, and how the model carries that knowledge."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pymc as pm

from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.graphs.stamps import Blueprint, found_stamp, leave_stamp
from bih_pymc.graphs.trees import graph_log_likelihood
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.names import Parameters, Variable
from bih_pymc.models.linear.gradients import linear_gradient
from bih_pymc.models.linear.hierarchy_sampler import hierarchy_draws, variance_draws
from bih_pymc.models.linear.independent_groups import IndependentGroups
from bih_pymc.models.linear.priors.completion import Split
from bih_pymc.models.linear.priors.encompassing import LinearPrior
from bih_pymc.models.linear.sampler import mixture_draws
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.priors.prior import Prior, Resolution, Update, require_prior
from bih_pymc.probability.estimate import Distribution
from bih_pymc.probability.normal.averaging import Averaged
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.variances import OverVariances
from bih_pymc.probability.sampling.densities import LogDensity

type Naming = Callable[[Parameters], set[str]]
"""Reads a call's hypotheses against some parameters, and gives the variables that they mention."""


class Summary(Protocol):
    """Sufficient statistics."""

    @property
    def parameters(self) -> Parameters:
        """What a hypothesis can name."""

    @property
    def sample(self) -> str:
        """The sample size, as a report gives it."""

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader of a result should know about the data."""


@dataclass(frozen=True)
class Family(ABC):
    """Data and a prior, from which both the shortcut and the PyMC model follow."""

    prior: Prior

    @property
    @abstractmethod
    def summary(self) -> Summary:
        """The sufficient statistics."""

    @property
    def parameters(self) -> Parameters:
        """What a hypothesis can name."""
        return self.summary.parameters

    @property
    def is_conjugate(self) -> bool:
        """Whether the summary determines the posterior, so that no NUTS chains are needed."""
        return True

    @property
    def moments(self) -> tuple[float, ...]:
        """The number, sum and sum of squares of the raw data, if the model observes a summary."""
        return ()

    @property
    @abstractmethod
    def description(self) -> str:
        """What is compared, in words that follow the sample size."""

    def for_call(self, prior: Prior | None, named: Naming, may_switch: bool) -> Self:
        """Return the variant of the family that serves a prior and the hypotheses of `named`.

        Unless it `may_switch`, the variant has the same PyMC model.
        """
        return self

    def notes(self, hypotheses: Sequence[Hypothesis]) -> list[str]:
        """Return what the reader should know about the data, in view of some hypotheses."""
        return list(self.summary.notes)

    def covers(self, hypothesis: Hypothesis) -> bool:
        """Return whether the two distributions that `update` gives can weigh a hypothesis."""
        return max(hypothesis.parameters, default=0) < len(self.summary.parameters.names)

    @abstractmethod
    def build(self, used: Any) -> pm.Model:
        """Return the PyMC model under a prior with all its numbers filled in."""

    def log_likelihood(self, used: Any, chains: Chains) -> Sequence[Array]:
        """Return each person's log likelihood for each draw; nothing if there are no rows."""
        return graph_log_likelihood(chains)

    def draws(
        self, update: Update, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Sample the posterior under a hypothesis; return each variable by chain and draw.

        None hands over to a general sampler.
        """
        posterior = update.posterior
        if isinstance(posterior, Averaged):
            found = hierarchy_draws(posterior.model, hypothesis, sampler)
            return found and self.named(found, update.used)
        if isinstance(posterior, IndependentGroups | OverVariances):
            values = variance_draws(posterior.model, hypothesis, sampler)
            return None if values is None else self.parameters.split(values)
        if not isinstance(posterior, Gaussian | Split):
            return None
        values = mixture_draws(posterior, hypothesis, sampler)
        return None if values is None else self.parameters.split(values)

    def density(self, used: Any) -> LogDensity | None:
        """Return the posterior's log density, if the family has it but no exact posterior."""
        return None

    def named(self, found: dict[str, Array], used: Any) -> dict[str, Array]:
        """Turn what a `Hierarchy` draws into the variables of the PyMC model."""
        return found | self.parameters.split(np.dstack([found["coefficients"], found["sigma2"]]))

    def adapted(self, distribution: Distribution) -> Distribution:
        """Make a distribution of the general route read hypotheses as this family does."""
        return distribution

    def truncating(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return the constraints that cut the PyMC model down to a hypothesis."""
        return hypothesis

    def comparable(self, idata: Any) -> Any:
        """Return chains in a form in which they agree if they have converged."""
        return idata

    def resolve(self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None) -> Resolution:
        """Fix the numbers of the builder's prior, or of another, for some hypotheses."""
        chosen = require_prior(self.prior if prior is None else prior)
        return chosen.resolve(self.summary, hypotheses)

    def update(self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None) -> Update:
        """Return that prior and its posterior."""
        return self.resolve(hypotheses, prior).conditioned(self.summary)

    def model(self) -> pm.Model:
        """Return the PyMC model, stamped with this family."""
        used = self.resolve(()).prior
        model = self.build(used)
        leave_stamp(model, Stamp(self, used, Blueprint.of(model)))
        return model


@dataclass(frozen=True, eq=False)
class Stamp:
    """The family of a model, its prior, and what the model held when it was built."""

    family: Family
    used: object
    blueprint: Blueprint

    @property
    def variables(self) -> list[Variable]:
        """The builder's variables, with all that it knows of their labels."""
        return list(self.family.parameters.variables.values())

    def gradient(self, model: pm.Model, names: list[str]) -> Callable[..., Array] | None:
        """Return the log density's gradient by some variables, as a step method calls it."""
        summary, used = self.family.summary, self.used
        linear = isinstance(summary, LinearSummary) and isinstance(used, LinearPrior)
        is_plain = linear and used.scaling is None and self.family.is_conjugate  # type: ignore[attr-defined]
        if not (is_plain and self.is_current(model)):
            return None
        return linear_gradient(summary, used, names)  # type: ignore[arg-type]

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
