"""What the default prior needs to know of the study behind some estimates.

There are three designs: `OneSample` and `Groups` for `from_estimates`, and `Columns` for a fit.
Contrasts are given as `rows`: q linearly independent rows of weights on p estimates, with shape (q, p).
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, orth

from bih_pymc.hypotheses import Array, Expression, matrix_form
from bih_pymc.probability.constants import RANK_TOLERANCE

type Places = NDArray[np.intp]

_LEVEL = re.compile(r"\[[^\[\]]*\](?=:|$)")
"""The level in a column name of patsy's form, such as `arm[T.drug]` or `arm[drug]:age`.

A fit that was given a design matrix keeps no other record of which columns make up one term.
"""


class Information(NamedTuple):
    """How much of a study bears on some contrasts."""

    share: float
    """The share of the sample that lies in the groups that they compare."""
    observation_sd: float
    """The SD of one observation, in standard errors: about the root of one group's size."""


@dataclass(frozen=True, eq=False)
class FactorCells:
    """The groups, or cells, that the coefficients of one factor code."""

    places: Places
    """The positions of the coefficients among all estimates."""
    coding: Array
    """The cells' effects are `coding @ coefficients`. Its shape is (cells, coefficients)."""
    sizes: Array
    """The number of observations in each cell."""

    @cached_property
    def decoding(self) -> Array:
        """The coefficients as weights of the cells. Beside an intercept they are contrasts."""
        cells, count = self.coding.shape
        return np.linalg.inv(np.column_stack([self.coding, np.ones(cells)])[:, :cells])[:count]


class Design(ABC):
    """The study behind some estimates."""

    has_rows = False
    """Whether the data are known, so that a builder could have answered the same question."""
    has_random_effects = False

    @abstractmethod
    def information(self, rows: Array, cov: Array) -> Information:
        """Say how much of the study bears on some contrasts of estimates with covariance `cov`."""

    def cells(self, named: Sequence[int]) -> FactorCells | None:
        """Return the groups that some estimates compare; None if their order is to keep bain's prior."""
        return as_cells(named)

    def links(self, constraint: Expression) -> set[Hashable]:
        """Return what a constraint is about. Constraints that share any of it are linked."""
        return set(constraint.parameters)


def _sd_ratio(rows: Array, cov: Array, other: Array) -> float:
    """Return the geometric mean of the ratios of some contrasts' SDs under two covariances."""
    above, below = (np.linalg.slogdet(rows @ each @ rows.T)[1] for each in (cov, other))
    return float(np.exp((above - below) / (2 * len(rows))))


def as_cells(named: Sequence[int]) -> FactorCells:
    """Return some estimates as groups, each of which has its own coefficient."""
    return FactorCells(np.array(named), np.eye(len(named)), np.ones(len(named)))


@dataclass(frozen=True)
class OneSample(Design):
    """Estimates of which only the total sample size is known."""

    size: float

    def information(self, rows: Array, cov: Array) -> Information:
        """Take q contrasts to compare q + 1 groups that share the sample equally."""
        return Information(1.0, (self.size / (len(rows) + 1)) ** 0.5)


@dataclass(frozen=True, eq=False)
class Groups(Design):
    """Estimates from independent groups of known sizes."""

    members: NDArray[np.bool_]
    """For each group, the estimates that it informs."""
    observation_cov: Array
    """The covariance that one observation of each group would give."""

    def information(self, rows: Array, cov: Array) -> Information:
        """Count the groups that inform a named estimate."""
        is_named = self.members[:, rows.any(axis=0)].any(axis=1)
        return Information(float(is_named.mean()), _sd_ratio(rows, self.observation_cov, cov))

    def cells(self, named: Sequence[int]) -> FactorCells | None:
        """Leave orders of groups alone, since bain's prior already weighs each group equally."""
        return as_cells(named) if len(named) <= 2 else None


@dataclass(frozen=True, eq=False)
class Columns(Design):
    """The design matrices of a fit."""

    has_rows = True
    names: Sequence[str]
    equations: Sequence[Array]
    """The columns of each linear predictor, in the order of the coefficients."""
    counts: Array
    """The number of observations that each row stands for."""
    residual_variance: float | None
    """That of one observation, or of its latent error; None to infer it from the covariance."""
    cluster_share: float
    """The number of clusters over that of the observations; 1 if those are independent."""
    has_random_effects: bool = False
    _factors: dict[tuple[int, ...], FactorCells | None] = field(default_factory=dict)

    def information(self, rows: Array, cov: Array) -> Information:
        """Average over the terms of the formula that the contrasts name."""
        shares, log_sds, ranks = [], [], []
        for places in self._terms(np.flatnonzero(rows.any(axis=0))):
            own = orth(rows[:, places].T, RANK_TOLERANCE).T
            share, size = self._observations(places, own)
            block = np.ix_(places, places)
            shares.append(share)
            log_sds.append(np.log(size * self._efficiency(own, block, cov[block])) / 2)
            ranks.append(len(own))
        return Information(max(shares), float(np.exp(np.average(log_sds, weights=ranks))))

    def cells(self, named: Sequence[int]) -> FactorCells | None:
        """Return the factor that some coefficients code, or else take each as a group."""
        places, *others = self._terms(np.array(named))
        factor = None if others else self._factor(places)
        return factor or as_cells(named)

    def links(self, constraint: Expression) -> set[Hashable]:
        """Add the levels that it compares, so that the links do not depend on the reference level."""
        found = super().links(constraint)
        (weights,), _ = matrix_form([Expression(constraint.terms)], range(len(self.names)))
        for places in self._terms(np.flatnonzero(weights)):
            if factor := self._factor(places):
                sizes = np.abs(weights[places] @ factor.decoding)
                found |= {
                    (places[0], k) for k in np.flatnonzero(sizes > RANK_TOLERANCE * sizes.max())
                }
        return found

    def _observations(self, places: Places, rows: Array) -> tuple[float, float]:
        """Return the share of the sample that one term's contrasts compare, and the typical group's size."""
        total = float(self.counts.sum())
        if (factor := self._factor(places)) is None:
            return 1.0, total
        weights = rows @ factor.decoding
        is_compared = np.abs(weights).max(axis=0) > RANK_TOLERANCE
        size = _sd_ratio(weights, np.eye(len(factor.sizes)), np.diag(1 / factor.sizes)) ** 2
        return float(factor.sizes[is_compared].sum()) / total, size

    def _efficiency(self, rows: Array, block: tuple[Places, ...], cov: Array) -> float:
        """Return what an observation is worth, where one with a normal residual is worth 1.

        Rare events make it small, and large counts make it large.
        """
        if self.residual_variance is None:
            return self.cluster_share
        ratio = self.residual_variance * _sd_ratio(rows, self._least_squares_cov[block], cov) ** 2
        # What the residuals leave of a contrast's variance lies between the clusters.
        return ratio + self.cluster_share * max(1 - ratio, 0) if self.has_random_effects else ratio

    @cached_property
    def _least_squares_cov(self) -> Array:
        """The covariance of least-squares estimates under a residual variance of 1."""
        blocks = []
        for columns in self.equations:
            if np.ptp(columns, axis=0).all():
                # A baseline hazard or a threshold may stand in for the intercept.
                centred = columns - np.average(columns, axis=0, weights=self.counts)
                is_spanned = np.linalg.matrix_rank(centred / centred.std(axis=0)) < len(centred.T)
                columns = columns if is_spanned else centred
            inverse = np.linalg.inv(np.linalg.qr(columns * self.counts[:, None] ** 0.5, mode="r"))
            blocks.append(inverse @ inverse.T)
        return block_diag(*blocks)

    @cached_property
    def _columns(self) -> list[tuple[int, Array]]:
        """The equation and the column of each coefficient."""
        return [(k, column) for k, columns in enumerate(self.equations) for column in columns.T]

    @cached_property
    def _term_numbers(self) -> Places:
        """A number for each coefficient, which those of one term of one equation share."""
        terms = [
            f"{equation} {_LEVEL.sub('[]', name)}"
            for (equation, _), name in zip(self._columns, self.names, strict=True)
        ]
        return np.unique(terms, return_inverse=True)[1]

    def _terms(self, named: Places) -> Iterator[Places]:
        """Yield all coefficients of each term that has a named one.

        Indicators that were made by hand are one term if no row has two of them.
        """
        terms = self._term_numbers.copy()
        plain = (k for k in named if "[" not in self.names[k])
        indicators = [k for k in plain if np.isin(self._columns[k][1], (0, 1)).all()]
        if len(indicators) > 1 and np.max(sum(self._columns[k][1] for k in indicators)) == 1:
            terms[indicators] = -1
        for term in np.unique(terms[named]):
            yield np.flatnonzero(terms == term)

    def _factor(self, places: Places) -> FactorCells | None:
        """Return the groups of a term; None if it is a slope or a spline."""
        if (key := tuple(places.tolist())) not in self._factors:
            self._factors[key] = self._read_factor(places)
        return self._factors[key]

    def _read_factor(self, places: Places) -> FactorCells | None:
        if len(places) == 1 and "[" not in self.names[places[0]]:
            return None
        columns = np.column_stack([self._columns[k][1] for k in places])
        # The slopes within groups differ in which rows they leave at zero.
        for coded in (columns, 1.0 * (columns != 0)):
            # Rows with one random projection are equal, and sorting that is far quicker.
            keys = (coded * np.random.default_rng(0).normal(size=len(places))).sum(axis=1)
            _, firsts, cells = np.unique(keys, return_index=True, return_inverse=True)
            if len(firsts) - len(places) in (0, 1):
                coding = coded[firsts]
                whole = np.column_stack([coding, np.ones(len(firsts))])[:, : len(firsts)]
                if np.linalg.matrix_rank(whole) == len(firsts):
                    return FactorCells(places, coding, np.bincount(cells, self.counts))
        return None


@dataclass(frozen=True, eq=False)
class CoefficientSubset(Design):
    """The design of some of a fit's coefficients."""

    has_rows = True
    whole: Design
    places: Places
    cov: Array
    """That of all the coefficients."""

    def information(self, rows: Array, cov: Array) -> Information:
        """Give the other coefficients no weight."""
        return self.whole.information(rows @ np.eye(len(self.cov))[self.places], self.cov)
