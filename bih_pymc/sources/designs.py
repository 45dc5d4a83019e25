"""Populations that a plan knows by a few numbers: rates, a correlation, and repeated measures.

A study's statistics come from uniform numbers by quantiles, so one seed gives like data at every size.
From them follow its estimates with a normal approximation, in arrays that hold every study, and on
demand a frame with exactly those statistics, for the builder.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

import numpy as np
import pandas as pd
import scipy
from scipy.special import gammaincinv, logit, ndtri

from bih_pymc.data.groups import group_design
from bih_pymc.data.scores import Scores, read_scores
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array
from bih_pymc.models.base import Family
from bih_pymc.models.correlations.family import Correlations
from bih_pymc.models.correlations.summary import summary_of_rows
from bih_pymc.models.linear.vectors.family import MultivariateRegression
from bih_pymc.models.repeated_measures.family import measures_spec
from bih_pymc.models.univariate.family import regression_family
from bih_pymc.models.univariate.response import FamilyArguments
from bih_pymc.priors.correlations import LKJ
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.unresolved import UnresolvedDefault


class Design(ABC):
    """A population, and the model of a study of it. Arrays have a row for each study."""

    unit: ClassVar[str] = ""
    variable: ClassVar[str] = "mu"
    """The variable whose elements are estimated."""

    @property
    @abstractmethod
    def truth(self) -> Array:
        """The population's values of the `variable`."""

    @property
    def n_uniforms(self) -> int:
        return len(self.truth)

    @abstractmethod
    def estimates(self, n: int, uniforms: Array) -> tuple[Array, Array]:
        """Return the estimates (studies, k), and factors (studies, k, k) of their covariances."""

    @abstractmethod
    def model(self, n: int, uniforms: Array) -> Family:
        """Return the model of one study. It needs no PyMC graph."""


@dataclass(frozen=True, eq=False)
class Rates(Design):
    """Groups with a chance of success each or, for counts, with a mean count for one person."""

    unit = " per group"

    rates: pd.Series
    are_counts: bool

    def __post_init__(self) -> None:
        if not self.rates.between(0, np.inf if self.are_counts else 1, "neither").all():
            raise DataError(
                "A rate must be positive, and a chance must be below 1, as 0.3 is for 30%."
            )

    @property
    def truth(self) -> Array:
        return np.asarray((np.log if self.are_counts else logit)(self.rates.to_numpy()))

    def _events(self, n: int, uniforms: Array) -> Array:
        rates = self.rates.to_numpy()
        events = scipy.stats.poisson(n * rates) if self.are_counts else scipy.stats.binom(n, rates)
        return np.asarray(events.ppf(uniforms))

    def estimates(self, n: int, uniforms: Array) -> tuple[Array, Array]:
        events = self._events(n, uniforms) + 0.5  # Haldane's correction keeps the logs finite.
        others = n if self.are_counts else n + 1 - events
        variances = 1 / events + (0 if self.are_counts else 1 / others)
        return np.log(events / others), np.sqrt(variances)[..., None] * np.eye(len(self.rates))

    def model(self, n: int, uniforms: Array) -> Family:
        groups = pd.Categorical(self.rates.index, self.rates.index, ordered=True)
        data = pd.DataFrame({"events": self._events(n, uniforms), "group": groups, "n": n})
        formula, arguments = "events ~ group", FamilyArguments("binomial", trials="n", robust=False)
        if self.are_counts:
            arguments = FamilyArguments("poisson", exposure="n", robust=False)
        response = arguments.response(formula, data, ["events", "group", "n"])
        return regression_family(response.spec(group_design(formula, response.variables)), None)


@dataclass(frozen=True, eq=False)
class Measures(Design):
    """Normal measures of each person, with one SD and one correlation between any two."""

    unit = " people"

    means: pd.Series
    sd: float
    correlation: float

    def __post_init__(self) -> None:
        least = -1 / max(len(self.means) - 1, 1)
        if len(self.means) < 2:
            raise DataError("A correlation within people needs two means at least.")
        if not (isinstance(self.correlation, Real) and least < self.correlation < 1):
            raise DataError(
                f"A correlation must lie between {least:.3g} and 1 here, but it is {self.correlation!r}."
            )

    @property
    def truth(self) -> Array:
        return self.means.to_numpy()

    @property
    def n_uniforms(self) -> int:
        return len(self.means) * (len(self.means) + 1)

    def _moments(self, n: int, uniforms: Array) -> tuple[Array, Array]:
        """Return the means, and factors of the sums of squares, by Bartlett's decomposition."""
        size, unit = len(self.means), np.eye(len(self.means))
        if n < size + 2:
            raise DataError(f"{size} measures need {size + 2} people at least.")
        factor = self.sd * np.linalg.cholesky(self.correlation + (1 - self.correlation) * unit)
        square = uniforms[..., size:].reshape(*uniforms.shape[:-1], size, size)
        squares = 2 * gammaincinv((n - 1 - np.arange(size)) / 2, square.diagonal(0, -2, -1))
        triangles = np.tril(ndtri(square), -1) + np.sqrt(squares)[..., None] * unit
        return self.means.to_numpy() + ndtri(
            uniforms[..., :size]
        ) @ factor.T / n**0.5, factor @ triangles

    def estimates(self, n: int, uniforms: Array) -> tuple[Array, Array]:
        means, factors = self._moments(n, uniforms)
        return means, factors / (n * (n - 1)) ** 0.5

    def _scores(self, n: int, uniforms: Array) -> Scores:
        means, factor = self._moments(n, uniforms)
        noise = np.random.default_rng(0).standard_normal((n, len(means)))
        scores = means + np.linalg.qr(noise - noise.mean(axis=0))[0] @ factor.T
        names = [str(name) for name in self.means.index]
        return read_scores(pd.DataFrame(scores, columns=names), names, [], [], names)

    def model(self, n: int, uniforms: Array) -> Family:
        return MultivariateRegression.of(
            Encompassing(), measures_spec(self._scores(n, uniforms)), None, False
        )


class Correlation(Measures):
    """Two normal measures, `x` and `y`, of which only the correlation is estimated."""

    variable = "r"

    @property
    def truth(self) -> Array:
        return np.array([self.correlation])

    def estimates(self, n: int, uniforms: Array) -> tuple[Array, Array]:
        _, factors = self._moments(n, uniforms)
        r = factors[:, 1, :1] / np.linalg.norm(factors[:, 1], axis=1, keepdims=True)
        return r, (1 - r[..., None] ** 2) / n**0.5

    def model(self, n: int, uniforms: Array) -> Family:
        return Correlations(
            UnresolvedDefault(LKJ.reference), summary_of_rows(self._scores(n, uniforms)), False
        )
