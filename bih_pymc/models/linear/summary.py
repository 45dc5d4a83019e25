"""The sufficient statistics of a normal linear model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from bih_pymc.data.columns import Numeric
from bih_pymc.data.design import Block
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses.expressions import Array, parameter
from bih_pymc.hypotheses.names import Parameters, Variable
from bih_pymc.priors.layout import FirstFit, Layout

VARIANCE = Variable("sigma2", bounds=(0.0, np.inf))
_CHUNK = 2**18
_COLLINEAR = 1e-7
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Rows:
    """The columns of the design and the outcome, for the few methods that need them."""

    blocks: Sequence[Block]
    outcome: Array

    @property
    def cells(self) -> NDArray[np.signedinteger]:
        """The group of each person in an ANOVA."""
        means = self.blocks[0]
        return means.cells if means.factors else np.zeros(len(self.outcome), dtype=np.int8)


@dataclass(frozen=True)
class LinearSummary:
    """Coefficients b leave a sum of squares `residual + |root @ (b - estimates)|**2`.

    `root` is upper triangular, with a zero row for a cell that holds no data.
    """

    coefficients: tuple[Variable, ...]
    outcome: str
    count: int
    root: Array
    estimates: Array
    residual: float
    layout: Layout
    notes: tuple[str, ...] = ()
    rows: Rows | None = None
    is_standardized: bool = False

    @property
    def priors(self) -> tuple[str, ...]:
        """The names of the priors that suit this model."""
        general = ("ApproximateFractional", "Fractional", "ZellnerSiow", "Intrinsic", "Conjugate")
        of_means = ("TestStatistic", "Hierarchical", *["ExpectedPosterior"] * bool(self.rows))
        only_means = [variable.name for variable in self.coefficients] == ["mu"]
        return ("Encompassing", *general, *of_means * only_means)

    @property
    def grand_mean(self) -> float:
        """The mean of the outcome, if the model has an intercept."""
        return float((self.root @ self.layout.constant) @ (self.root @ self.estimates)) / self.count

    @property
    def df(self) -> int:
        """The residual degrees of freedom."""
        return self.count - int(np.count_nonzero(np.diagonal(self.root)))

    @property
    def sample(self) -> str:
        """The sample size, as a report gives it."""
        return f"N = {self.count:,}"

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients, and then the variance."""
        size = len(self.estimates)
        return Parameters(
            [*self.coefficients, VARIANCE], dict.fromkeys(range(size), parameter(size))
        )

    @property
    def variances(self) -> dict[int, float]:
        """The estimate of the variance, by its position."""
        return {len(self.estimates): self.mean_square()}

    @cached_property
    def inverse_root(self) -> Array:
        """A square root of `inv(X'X)`."""
        filled = self.root + np.diag(np.diagonal(self.root) == 0)
        return np.asarray(solve_triangular(filled, np.eye(len(filled))))

    def first_fit(self, known_variance: float | None = None) -> FirstFit:
        """Return the least-squares fit."""
        variance, df = known_variance, np.inf
        if variance is None:
            variance, df = self.mean_square(), self.df
        return FirstFit(
            self.estimates, self.inverse_root * variance**0.5, variance, df, self.layout
        )

    def mean_square(self) -> float:
        """Return the residual mean square, or say why the data hold none."""
        if self.df < 1:
            raise DataError(
                f"There are too few rows to estimate a variance: {self.count}, for "
                f"{self.count - self.df} coefficients. At least one more is needed."
            )
        if self.residual**0.5 <= _ROUNDING * np.linalg.norm(self.root @ self.estimates):
            raise DataError(
                f"The outcome {self.outcome!r} is constant, or the model predicts it exactly, so "
                "there is no variance to estimate."
            )
        return self.residual / self.df


def triangle_of(blocks: Sequence[Block], outcome: Array) -> Array:
    """Return R of the QR decomposition of the design and the outcome, in one pass over the rows."""
    width = sum(len(block.labels) for block in blocks) + 1
    triangle, step = np.zeros((width, width)), max(_CHUNK // width, 4 * width)
    for start in range(0, len(outcome), step):
        chunk = slice(start, start + step)
        stacked, at = np.empty((width + len(outcome[chunk]), width), order="F"), 0
        stacked[:width], stacked[width:, -1] = triangle, outcome[chunk]
        for block in blocks:
            stacked[width:, at : (at := at + len(block.labels))] = block.rows(chunk)
        triangle = np.linalg.qr(stacked, mode="r")
    return triangle


def least_squares(triangle: Array, labels: Sequence[str]) -> tuple[Array, Array, float]:
    """Return the root, the estimates and the residual sum of squares; refuse collinear terms."""
    root = triangle[:-1, :-1]
    lengths, own = np.linalg.norm(root, axis=0), np.abs(np.diagonal(root))
    # Measured after the first column, the intercept, a large origin does not look like a tie.
    varying = np.linalg.norm(root[1:], axis=0)
    for k in np.flatnonzero(own <= np.maximum(_COLLINEAR * varying, _ROUNDING * lengths)).tolist():
        if not lengths[k]:
            raise DataError(f"No row has data on {labels[k]!r}. Leave that term out.")
        weights = np.abs(solve_triangular(root[:k, :k], root[:k, k])) * lengths[:k]
        others = [labels[j] for j in np.flatnonzero(weights > 1e-6 * lengths[k]).tolist()]
        raise DataError(
            f"The terms are collinear: {labels[k]!r} can be computed from {listing(others)}, so "
            "their effects cannot be told apart. Leave one out, or collect more rows."
        )
    return root, solve_triangular(root, triangle[:-1, -1]), float(triangle[-1, -1] ** 2)


def standardized(number: Numeric) -> Numeric:
    """Return z-scores; a constant becomes zero."""
    centred = number.values - number.values.mean()
    spread = centred.std(ddof=1) if np.ptp(number.values) else np.inf
    return replace(number, values=centred / spread)
