"""Populations from which a plan simulates studies."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from numbers import Real
from typing import ClassVar, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from bih_pymc.data.columns import read_numbers
from bih_pymc.data.group_table import GroupTable, read_group_table
from bih_pymc.errors import DataError, HypothesisError, ModelError
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses import Array, Hypotheses, Hypothesis
from bih_pymc.hypotheses.reader import read_hypotheses
from bih_pymc.hypotheses.relations import lies_within
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.models.linear.balanced_studies import BalancedStudies, balanced_studies
from bih_pymc.models.linear.fits import table_summary
from bih_pymc.models.linear.priors.rules import linear_rules
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior, Update, conditioned, require_prior, rule_for
from bih_pymc.sources.base import AnyModel, Reading, read_all
from bih_pymc.sources.designs import Correlation, Design, Measures, Rates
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


class RoughStudies(NamedTuple):
    """Many simulated studies, with normal estimates of the parameters at some `positions`."""

    hypotheses: list[Hypothesis]
    positions: list[int]
    estimates: Array
    cov_factors: Array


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

    def read(self, model: AnyModel) -> Reading:
        source = source_of(model, prior=self.prior, potentials=self.potentials)
        return read_all(source, self.hypotheses, self.delta, self.define)

    def study_of(self, model: AnyModel, rng: np.random.Generator) -> Study:
        source, read = self.read(model)
        sampler = Sampler.of(rng, progressbar=False, sample_kwargs=self.sample_kwargs)
        return Study(read, source.condition(source.resolve(read).prior, read, sampler))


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
        return lambda rng: self.protocol.study_of(self.build(self.simulate(n, rng)), rng)

    def together(self, n: int, seeds: Seeds) -> None:
        """Return nothing, since each study has a model of its own."""


@lru_cache(maxsize=16)
def _seeded_uniforms(seeds: Seeds, count: int) -> Array:
    return np.array([np.random.default_rng(seed).random(count) for seed in seeds])


@dataclass(frozen=True)
class Designed:
    """A population of rates, of a correlation or of repeated measures."""

    protocol: StudyProtocol
    design: Design

    @property
    def unit(self) -> str:
        return self.design.unit

    @cached_property
    def _read(self) -> tuple[list[Hypothesis], list[int]]:
        """The hypotheses and the positions of what is estimated, as a typical study of many people has them."""
        uniforms = np.full(self.design.n_uniforms, 0.5)
        source, read = self.protocol.read(self.design.model(100 + len(uniforms), uniforms))
        parameters, protocol = source.parameters, self.protocol
        if isinstance(self.design, Rates):
            for each in read_hypotheses(
                protocol.hypotheses, parameters, protocol.delta, protocol.define
            ):
                _require_clear_scale(each)
        by_variable = parameters.split(np.arange(len(parameters.names), dtype=float))
        places = by_variable[
            self.design.variable
        ]  # Of a correlation matrix, one element is estimated.
        return read, (places[1, :1] if places.ndim > 1 else places).astype(int).tolist()

    def true_ones(self, name: str, hypotheses: list[Hypothesis]) -> Iterator[str]:
        """Yield the hypotheses that hold in this population."""
        values = dict(zip(self._read[1], self.design.truth[:, None], strict=True))
        for each in hypotheses:
            # It says more than the population's numbers do.
            if not values.keys() >= set(each.parameters):
                yield from [name] * (each.name == name)
            elif each.holds(values).all() and all(
                abs(tie.evaluate(values)) < 1e-9 for tie in each.ties
            ):
                yield each.name

    def study(self, n: int) -> Simulation:
        """Return a study of size n."""
        return lambda rng: self.protocol.study_of(
            self.design.model(n, rng.random(self.design.n_uniforms)), rng
        )

    def together(self, n: int, seeds: Seeds) -> None:
        """Return nothing, since no bounds on their Bayes factors are known."""

    def roughly(self, n: int, seeds: Seeds) -> RoughStudies | None:
        """Return the studies of some seeds, if the hypotheses speak only of what is estimated."""
        hypotheses, positions = self._read
        if not set(named_positions(hypotheses)) <= set(positions):
            return None
        uniforms = _seeded_uniforms(seeds, self.design.n_uniforms)
        return RoughStudies(hypotheses, positions, *self.design.estimates(n, uniforms))


def _require_clear_scale(hypothesis: Hypothesis) -> None:
    """Refuse a constraint that means one thing for rates, and another for the logarithms that a model has."""
    if any(
        not row.calls and (row.constant or not row.is_difference) for row in hypothesis.constraints
    ):
        raise HypothesisError(
            f"{hypothesis.name} does more than order the groups, whose parameters are log odds or log rates. "
            "Say which scale you mean, as in 'expected[a] - expected[b] > 0.1' or 'exp(a - b) > 2'."
        )


type Population = Groups | Simulated | Designed


class Setup(NamedTuple):
    """The arguments of a plan that say what its populations' numbers are."""

    sd: float | None
    correlation: float | None
    family: str
    build: object


def population_of(name: str, given: object, setup: Setup, protocol: StudyProtocol) -> Population:
    """Read one entry of `populations`."""
    sd, correlation, family, build = setup
    if family not in ("gaussian", "bernoulli", "binomial", "poisson"):
        raise ModelError(
            "family must be 'gaussian', 'bernoulli' or 'poisson'. For others, pass build=."
        )
    is_number = isinstance(given, Real) and not isinstance(given, bool)
    if (callable(given) or is_number) and (correlation is not None or family != "gaussian"):
        raise ModelError(
            f"correlation= and family= are for a dict of groups, but the population of {name} is none."
        )
    if callable(given):
        if not callable(build):
            raise ModelError(f"The population of {name} is a function, so pass build= as well.")
        return Simulated(protocol, given, build)
    if not (is_number or (isinstance(given, Mapping | pd.Series) and len(given))):
        raise DataError(
            f"The population of {name} must be a dict from groups to means or rates, a correlation, or a "
            "function of the sample size and a generator that returns a frame."
        )
    if build is not None:
        raise ModelError(
            f"The population of {name} is given by numbers, so build= would not be used."
        )
    if is_number and sd is not None:
        raise DataError(
            f"With sd=, the population of {name} must be a dict from groups to means, as in "
            "{'H1': {'a': 0.5, 'b': 0}}. One number is a correlation."
        )
    if family != "gaussian" and (sd is not None or correlation is not None):
        raise ModelError("sd= and correlation= are for means, so leave them out for rates.")
    if is_number:
        return Designed(
            protocol, Correlation(pd.Series(0.0, ["x", "y"]), 1.0, cast("float", given))
        )
    numbers = pd.Series(given)
    if family == "gaussian" and sd is None:
        raise ModelError(
            "Means need the SD within groups: pass sd=, which is 1 for effect sizes. For rates, pass "
            "family='bernoulli' or family='poisson'."
        )
    if sd is not None and correlation is None:
        return Groups(protocol, numbers, sd)
    numbers = pd.Series(read_numbers(numbers.rename(f"the population of {name}")), numbers.index)
    if sd is not None and correlation is not None:
        return Designed(protocol, Measures(numbers, sd, correlation))
    return Designed(protocol, Rates(numbers, family == "poisson"))
