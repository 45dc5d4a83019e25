"""A linear model whose rows fall into groups with a variance each.

Given the variances the coefficients are normal, and given the coefficients the variances are
inverse gamma. A group is a cell of an ANOVA, or one regression of a path model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from bih_pymc.hypotheses import Array, Values
from bih_pymc.models.linear.kernels import gibbs_chain
from bih_pymc.priors.variances import InverseChiSquares
from bih_pymc.probability.density import Density
from bih_pymc.probability.normal.batches import LOG_TWO_PI
from bih_pymc.probability.normal.hierarchy import JointDensity, Moves, Trace
from bih_pymc.probability.normal.variances import Variances


@dataclass(frozen=True)
class Squares:
    """Group g's sum of squares is `residuals[g]`, plus those of its rows of `targets - design @ b`."""

    design: Array
    """Of shape (rows, coefficients). The rows are those of triangular factors, and so are few."""
    targets: Array
    """Of shape (rows,)."""
    groups: NDArray[np.intp]
    """The group of each row."""
    residuals: Array
    """Of shape (groups,)."""
    counts: Array
    """The number of people in each group."""

    @classmethod
    def without_data(cls, coefficients: int, groups: int) -> "Squares":
        """Return the statistics of no rows, under which the posterior is the prior."""
        nothing = np.zeros(groups)
        return cls(np.empty((0, coefficients)), np.empty(0), np.empty(0, np.intp), nothing, nothing)

    @property
    def dfs(self) -> Array:
        """The degrees of freedom of each group's `residuals`."""
        rows = np.bincount(self.groups, self.design.any(axis=1), len(self.counts))
        return (self.counts - rows).clip(0)

    def of_groups(self, chosen: Sequence[int]) -> "Squares":
        """Return the statistics of some groups, whose numbers are sorted."""
        kept, places = np.isin(self.groups, chosen), list(chosen)
        groups = np.searchsorted(places, self.groups[kept])
        residuals, counts = self.residuals[places], self.counts[places]
        return Squares(self.design[kept], self.targets[kept], groups, residuals, counts)

    def profile(self, positions: Sequence[int]) -> Callable[[Array, Array], float]:
        """Return the log likelihood of the coefficients at some positions, each variance at its best."""
        design, used = self.design[:, positions], self.counts > 0

        def log_likelihood(coefficients: Array, others: Array) -> float:
            misses = self.targets - design @ coefficients
            sums = self.residuals + np.bincount(self.groups, misses**2, len(used))
            counts = self.counts[used]
            return float(counts @ (np.log(2 * np.pi * sums[used] / counts) + 1) / -2)

        return log_likelihood


@dataclass(frozen=True)
class GroupedPosterior(Variances):
    """The posterior under normal coefficients and scaled inverse chi-square variances."""

    squares: Squares
    variance_prior: InverseChiSquares
    positions: Sequence[int]
    """The position of each variance among the model's parameters."""

    @cached_property
    def shapes(self) -> Array:
        """The shape of each variance's inverse gamma distribution, given the coefficients."""
        return (self.variance_prior.dfs + self.squares.counts) / 2

    @cached_property
    def rates(self) -> Array:
        """The rate of each variance's inverse gamma distribution, at a perfect fit of the targets."""
        return (self.variance_prior.dfs * self.variance_prior.scales + self.squares.residuals) / 2

    @cached_property
    def design(self) -> Array:
        """The predictors of z, and then the targets less the prediction at z = 0."""
        squares, prior = self.squares, self.prior
        misses = squares.targets - squares.design @ prior.origin
        return np.column_stack([squares.design @ prior.basis, misses])

    @property
    def central(self) -> Array:
        """The logarithms of the variances' estimates."""
        return np.log(self.rates / self.shapes)

    def variances(self, points: Array) -> Values:
        return dict(zip(self.positions, np.exp(points.T), strict=True))

    def quadratic(self, points: Array) -> tuple[Array, Array]:
        whitened = self.design * np.exp(-points[:, self.squares.groups, None] / 2)
        halves, scales = self.variance_prior.dfs / 2, self.variance_prior.scales
        constants = halves * np.log(halves * scales) - gammaln(halves)
        log_constant = constants.sum() - self.squares.counts.sum() * LOG_TWO_PI / 2
        logs = log_constant - points @ self.shapes - np.exp(-points) @ self.rates
        return whitened.mT @ whitened, logs

    def chain(self, z: Array, moves: Moves, draws: int, rng: np.random.Generator) -> Trace:
        design, targets = map(np.ascontiguousarray, (self.design[:, :-1], self.design[:, -1]))
        data = (design, targets, self.squares.groups), (self.shapes, self.rates, -np.inf, np.inf)
        out = np.empty((draws, len(z) + len(self.shapes)))
        gibbs_chain(z, *data, self.prior_precision, moves, rng, out)
        return {"z": out[:, : len(z)], "sigma2": out[:, len(z) :]}

    def target(self, positions: Sequence[int], points: Array) -> Density:
        """Return the joint density of z and the log variances, given draws of the latter."""
        return _Joint(self, positions, points)


class _Joint(JointDensity[GroupedPosterior]):
    """A point is z before any scaling, and then the log variances."""

    @property
    def work(self) -> float:  # type: ignore[override]
        # An element of a point takes an exponential or a normal draw, and about 60 operations in all.
        return 60.0 * (self.model.dimension + len(self.model.shapes)) + self.model.design.size

    def _scaled(self, points: Array) -> tuple[Array, Array, Array, Array]:
        """Return z, its derivative by the factor of the scaling, that factor and the log variances."""
        model = self.model
        unscaled, logs = np.hsplit(points, [model.dimension])
        if model.scaling is None:
            return unscaled, 0 * unscaled, np.ones((len(points), 1)), logs
        factor = model.scaling.factor(model.variances(logs))[:, None]
        slope = (unscaled @ model.scaled_axes + model.scaling.offsets) @ model.scaled_axes.T
        return unscaled + (factor - 1) * slope, slope, factor, logs

    def draw_points(self, rng: np.random.Generator, size: int) -> Array:
        points = super().draw_points(rng, size)
        _, slope, factor, _ = self._scaled(points)
        points[:, : self.model.dimension] += (1 / factor - 1) * slope
        return points

    def values(self, points: Array) -> Array:
        (z, _, _, logs), prior = self._scaled(points), self.model.prior
        coefficients = prior.origin + z @ prior.basis.T
        known = {**dict(enumerate(coefficients.T)), **self.model.variances(logs)}
        return np.column_stack([known[position] for position in self.positions])

    def log_density_and_gradient(self, points: Array, cotangent: Array) -> tuple[Array, Array]:
        model, (z, slope, factor, logs) = self.model, self._scaled(points)
        size, unscaled = len(model.prior.origin), points[:, : model.dimension]
        by_parameter = np.zeros((len(z), max([*self.positions, *model.positions]) + 1))
        by_parameter[:, self.positions] = cotangent
        misses, precisions = model.design[:, -1] - z @ model.design[:, :-1].T, np.exp(-logs)
        members = np.eye(len(model.shapes))[model.squares.groups]
        rates = precisions * (model.rates + misses**2 @ members / 2)
        by_z = (misses * precisions[:, model.squares.groups]) @ model.design[:, :-1]
        by_z += by_parameter[:, :size] @ model.prior.basis
        by_variance = by_parameter[:, model.positions]
        if model.scaling is not None:
            weights = dict(model.scaling.ratio.terms)
            by_ratio = (by_z * slope).sum(axis=1, keepdims=True) / (2 * factor)
            by_variance += by_ratio * [weights.get(position, 0.0) for position in model.positions]
            by_z += (factor - 1) * (by_z @ model.scaled_axes) @ model.scaled_axes.T
        log_density = (
            -logs @ model.shapes - rates.sum(axis=1) - unscaled**2 @ model.prior_precision / 2
        )
        by_logs = rates - model.shapes + by_variance / precisions
        return log_density, np.hstack([by_z - unscaled * model.prior_precision, by_logs])
