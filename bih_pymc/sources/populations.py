"""Populations from which a plan simulates studies."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from bih_pymc.data.group_table import GroupTable, read_group_table
from bih_pymc.errors import DataError, ModelError
from bih_pymc.evaluation.analysis import Request
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.reader import Hypotheses, read_hypotheses
from bih_pymc.hypotheses.relations import lies_within
from bih_pymc.models.linear.anova_stats import summarised
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior, Update, require_prior
from bih_pymc.sources.dispatch import read_against

type Study = Callable[[np.random.Generator], tuple[list[Hypothesis], Update]]
"""Simulates data, and returns the hypotheses with the prior and the posterior."""


@dataclass(frozen=True)
class StudyProtocol:
    """How each simulated study is analysed."""

    hypotheses: Hypotheses
    prior: Prior | None
    delta: float | None
    define: Mapping[str, str] | None
    potentials: Mapping[str, str] | None
    precision: float | None
    sample_kwargs: Mapping[str, Any]


@dataclass(frozen=True)
class Groups:
    """Normal groups with one SD, of which a study needs only the sufficient statistics."""

    protocol: StudyProtocol
    means: pd.Series
    sd: float

    @cached_property
    def _table(self) -> GroupTable:
        """The groups with two people each."""
        return read_group_table(pd.DataFrame({"mean": self.means, "sd": self.sd, "n": 2}))

    def _summary(self, n: int) -> LinearSummary:
        counts, squares = self._table.counts * n / 2, self._table.squares * (n - 1)
        return summarised(replace(self._table, counts=counts, squares=squares)).summary

    @cached_property
    def _read(self) -> list[Hypothesis]:
        own = self.protocol
        return read_hypotheses(own.hypotheses, self._summary(2).parameters, own.delta, own.define)

    def true_ones(self, name: str, hypotheses: list[Hypothesis]) -> Iterator[str]:
        """Yield the hypotheses that hold in this population."""
        numbers = [*self._summary(2).estimates, self.sd**2]
        values = {position: np.array([value]) for position, value in enumerate(numbers)}
        for each in hypotheses:
            ties = each.ties
            tied = all(abs(tie.evaluate(values)) < 1e-9 * self.sd for tie in ties)
            if tied and each.holds(values).all():
                yield each.name

    def study(self, n: int) -> Study:
        """Return a study with n people in each group."""
        population, prior = self._summary(n), require_prior(self.protocol.prior or Encompassing())

        def simulate(rng: np.random.Generator) -> tuple[list[Hypothesis], Update]:
            # By quantiles, one seed gives like data at every size, which smooths the power curve.
            means = population.estimates + self.sd / n**0.5 * rng.normal(size=len(population.root))
            squares = 2 * self.sd**2 * gammaincinv(population.df / 2, rng.random())
            summary = replace(population, estimates=means, residual=float(squares))
            return self._read, prior.resolve(summary, self._read).conditioned(summary)

        return simulate


@dataclass(frozen=True)
class Simulated:
    """The user's own way to simulate a frame, and to build its model."""

    protocol: StudyProtocol
    simulate: Callable[[int, np.random.Generator], pd.DataFrame]
    build: Callable[[pd.DataFrame], Any]

    def true_ones(self, name: str, hypotheses: list[Hypothesis]) -> Iterator[str]:
        """Yield the hypotheses that hold if the one that the population is named after does."""
        own = next(each for each in hypotheses if each.name == name)
        yield from (each.name for each in hypotheses if each is own or lies_within(own, each))

    def study(self, n: int) -> Study:
        """Return a study of size n."""
        own = self.protocol

        def simulate(rng: np.random.Generator) -> tuple[list[Hypothesis], Update]:
            model = self.build(self.simulate(n, rng))
            subject, read = read_against(model, own.hypotheses, own.delta, own.define, own.prior)
            sampler = Sampler.of(rng, progressbar=False, sample_kwargs=own.sample_kwargs)
            request = Request(sampler, None, own.prior, own.potentials)
            return read, subject.analyse(read, request).update

        return simulate


type Population = Groups | Simulated


def population_of(
    name: str, given: Any, sd: float | None, build: Any, protocol: StudyProtocol
) -> Population:
    """Read one entry of `populations`."""
    if callable(given):
        if not callable(build):
            raise ModelError(f"The population of {name} is a function, so pass build= as well.")
        return Simulated(protocol, given, build)
    if not isinstance(given, Mapping | pd.Series) or not len(given):
        raise DataError(
            f"The population of {name} must be a dict from groups to means, or a function of the "
            "sample size and a generator that returns a frame."
        )
    if build is not None:
        raise ModelError(
            f"The population of {name} is given by means, so build= would not be used."
        )
    if sd is None:
        raise ModelError("Means need the SD within groups: pass sd=, which is 1 for effect sizes.")
    return Groups(protocol, pd.Series(given), sd)
