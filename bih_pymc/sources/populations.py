"""Populations from which a plan simulates studies."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from bih_pymc.data.group_table import GroupTable, read_group_table
from bih_pymc.errors import DataError, ModelError
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses import Array, Hypotheses, Hypothesis
from bih_pymc.hypotheses.reader import read_hypotheses
from bih_pymc.hypotheses.relations import lies_within
from bih_pymc.models.linear.balanced_studies import BalancedStudies, balanced_studies
from bih_pymc.models.linear.fits import table_summary
from bih_pymc.models.linear.priors.rules import linear_rules
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior, Update, conditioned, require_prior, rule_for
from bih_pymc.sources.base import AnyModel, read_all
from bih_pymc.sources.dispatch import source_of


class Study(NamedTuple):
    """The hypotheses of one simulated study, with its prior and its posterior."""

    hypotheses: list[Hypothesis]
    update: Update


class Studies(NamedTuple):
    """The hypotheses of many simulated studies, with all their priors and data."""

    hypotheses: list[Hypothesis]
    balanced: BalancedStudies


type Seeds = tuple[tuple[int, ...], ...]
type Simulation = Callable[[np.random.Generator], Study]


@dataclass(frozen=True)
class StudyProtocol:
    """How each simulated study is analysed."""

    hypotheses: Hypotheses
    prior: Prior | None
    delta: float | None
    define: Mapping[str, str] | None
    potentials: Mapping[str, str] | None
    precision: float | None
    sample_kwargs: Mapping[str, object]


def _draws(rng: np.random.Generator, groups: int) -> Array:
    """Return a standard normal number for each group, and a uniform one for the variance."""
    return np.append(rng.normal(size=groups), rng.random())


@lru_cache(maxsize=16)  # Every size and every population starts from the same seeds.
def _seeded_draws(seeds: Seeds, groups: int) -> Array:
    return np.array([_draws(np.random.default_rng(seed), groups) for seed in seeds])


@dataclass(frozen=True)
class Groups:
    """Normal groups with one SD, of which a study needs only the sufficient statistics."""

    unit: ClassVar[str] = " per group"

    protocol: StudyProtocol
    means: pd.Series
    sd: float

    @cached_property
    def _table(self) -> GroupTable:
        """The groups with two people each."""
        return read_group_table(pd.DataFrame({"mean": self.means, "sd": self.sd, "n": 2}))

    def _design(self, n: int) -> LinearSummary:
        """Return the fit of a study with n people in each group, whose means are the population's."""
        counts, squares = self._table.counts * n / 2, self._table.squares * (n - 1)
        return table_summary(replace(self._table, counts=counts, squares=squares)).pooled

    @cached_property
    def _read(self) -> list[Hypothesis]:
        protocol, parameters = self.protocol, self._design(2).parameters
        return read_hypotheses(protocol.hypotheses, parameters, protocol.delta, protocol.define)

    def true_ones(self, name: str, hypotheses: list[Hypothesis]) -> Iterator[str]:
        """Yield the hypotheses that hold in this population."""
        numbers = [*self._design(2).estimates, self.sd**2]
        values = {position: np.array([value]) for position, value in enumerate(numbers)}
        for hypothesis in hypotheses:
            tied = all(abs(tie.evaluate(values)) < 1e-9 * self.sd for tie in hypothesis.ties)
            if tied and hypothesis.holds(values).all():
                yield hypothesis.name

    @property
    def _prior(self) -> Prior:
        return require_prior(self.protocol.prior or Encompassing())

    def _statistics(self, n: int, draws: Array) -> tuple[Array, Array]:
        """Return the means and the residual sum of squares of a study from each row of `_draws`."""
        # By quantiles, one seed gives like data at every size, which smooths the power curve.
        size = len(self.means)
        squares = 2 * self.sd**2 * gammaincinv(size * (n - 1) / 2, draws[:, -1])
        return self._table.means + self.sd / n**0.5 * draws[:, :-1], squares

    def _resolved(self, fit: LinearSummary) -> Prior:
        rule = rule_for(linear_rules(fit), self._prior)
        return rule.resolve(self._prior, fit, self._read).prior

    def study(self, n: int) -> Simulation:
        """Return a study with n people in each group."""
        design = self._design(n)

        def simulate(rng: np.random.Generator) -> Study:
            (means,), (squares,) = self._statistics(n, _draws(rng, len(self.means))[None])
            fit = replace(design, estimates=means, residual=float(squares))
            return Study(self._read, conditioned(linear_rules(fit), self._resolved(fit), fit))

        return simulate

    def together(self, n: int, seeds: Seeds) -> Studies | None:
        """Return the studies of some seeds in arrays, if their prior and hypotheses allow it."""
        design = self._design(n)
        means, squares = self._statistics(n, _seeded_draws(seeds, len(self.means)))
        if not (studies := balanced_studies(design, means, squares, self._prior, self._read)):
            return None
        for k in (0, -1):  # The general rule has the last word.
            prior = self._resolved(replace(design, estimates=means[k], residual=float(squares[k])))
            if not (isinstance(prior, JointPrior) and studies.has_prior(k, prior)):
                return None
        return Studies(self._read, studies)


@dataclass(frozen=True)
class Simulated:
    """The user's own way to simulate a frame, and to build its model."""

    unit: ClassVar[str] = ""

    protocol: StudyProtocol
    simulate: Callable[[int, np.random.Generator], pd.DataFrame]
    build: Callable[[pd.DataFrame], AnyModel]

    def true_ones(self, name: str, hypotheses: list[Hypothesis]) -> Iterator[str]:
        """Yield the hypotheses that hold if the one that the population is named after does."""
        true = next(each for each in hypotheses if each.name == name)
        yield from (each.name for each in hypotheses if each is true or lies_within(true, each))

    def study(self, n: int) -> Simulation:
        """Return a study of size n."""
        protocol = self.protocol

        def simulate(rng: np.random.Generator) -> Study:
            model = self.build(self.simulate(n, rng))
            source = source_of(model, prior=protocol.prior, potentials=protocol.potentials)
            source, read = read_all(source, protocol.hypotheses, protocol.delta, protocol.define)
            sampler = Sampler.of(rng, progressbar=False, sample_kwargs=protocol.sample_kwargs)
            return Study(read, source.condition(source.resolve(read).prior, read, sampler))

        return simulate

    def together(self, n: int, seeds: Seeds) -> None:
        """Return nothing, since each study has a model of its own."""


type Population = Groups | Simulated


def population_of(
    name: str, given: object, sd: float | None, build: object, protocol: StudyProtocol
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
