"""`Hierarchy`, a posterior whose coefficients are normal given some variance parameters.

A *point* holds those d variance parameters, transformed so that every real vector is allowed. The
coefficients are `prior.origin + prior.basis @ z`, where the m elements of z are standard normal in the
prior. At each point the log likelihood is quadratic in z, so one Cholesky factorisation gives both the
normal posterior of z and the density of the point with z integrated out.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import multigammaln, softmax

from bih_pymc.hypotheses import Array, Expression, Hypothesis, Values
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.density import Density
from bih_pymc.probability.kernels.matrices import solve_each
from bih_pymc.probability.normal.batches import DenseNormals, WeightedNormals, log_determinant
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.resampling import Weighted, spaced_indices

type Moves = tuple[Array, Array, Array, Array]
"""A Gibbs sweep's directions, `directions @ rows.T`, and the constraints' rows and constants."""
type Trace = dict[str, Array]
"""The draws of each variable, by its name."""


def lower_triangles(points: Array, size: int) -> Array:
    """Read each point as the rows of a lower triangle (size, size), with logarithms on the diagonal."""
    factors, (rows, columns) = np.zeros((len(points), size, size)), np.tril_indices(size)
    factors[:, rows, columns] = np.where(rows == columns, np.exp(points.clip(-30, 30)), points)
    return factors


def as_points(covs: Array) -> Array:
    """Return the rows that `lower_triangles` reads as the Cholesky factors of some covariances."""
    rows, columns = np.tril_indices(covs.shape[-1])
    points = np.linalg.cholesky(covs)[:, rows, columns]
    points[:, rows == columns] = np.log(points[:, rows == columns])
    return points


def log_wishart(factors: Array, df: float) -> Array:
    """Return the Wishart log density of the rows that `lower_triangles` read as some factors.

    The terms with the scale are left out.
    """
    size, logs = factors.shape[-1], np.log(np.diagonal(factors, axis1=1, axis2=2))
    log_jacobian = size * math.log(2) + logs @ np.arange(size + 1, 1, -1)
    log_constant = -df * size / 2 * math.log(2) - multigammaln(df / 2, size)
    return np.asarray(log_jacobian + log_constant + (df - size - 1) * logs.sum(axis=1))


@dataclass(frozen=True, eq=False)
class Scaling:
    """The part `columns @ z` of some normal coefficients, which grows with an SD.

    Where the SD is `factor` times its estimate, z is `Normal((factor - 1) * offsets, factor)`.
    """

    ratio: Expression
    """The square of the factor, as a weighted sum of variances."""
    columns: Array
    offsets: Array

    def factor(self, variances: Values, library: ModuleType = np) -> Array:
        """Return the factor at some values of the variances, in NumPy or its like."""
        return library.sqrt(self.ratio.evaluate(variances, library))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scaling) and all(
            np.array_equal(value, vars(other)[name]) for name, value in vars(self).items()
        )


@dataclass(frozen=True)
class Hierarchy(ABC):
    """A subclass gives `quadratic` and `central`. All else that it may override is optional."""

    has_chain: ClassVar[bool] = True
    """False if it has no `chain`, so that a `MetropolisChain` must draw from it."""

    prior: NormalMixture
    scaling: Scaling | None = field(default=None, kw_only=True)

    @abstractmethod
    def quadratic(self, points: Array) -> tuple[Array, Array]:
        """Return Q of shape (n, m + 1, m + 1) and c of shape (n,), for points of shape (n, d).

        The log of the likelihood times the prior density of a point is `c - [-z, 1] Q [-z, 1] / 2`.
        """

    def chain(self, z: Array, moves: Moves, draws: int, rng: np.random.Generator) -> Trace:
        """Run the model's own Gibbs sampler from z, if it has one. The draws of z are under "z"."""
        raise NotImplementedError

    def rough_draws(self, rng: np.random.Generator, size: int = 2000) -> Array:
        """Return points from about the posterior, to which a first proposal is fitted.

        By default they come from Laplace's approximation at each mode, in proportion to its mass.
        """
        modes = [_VarianceDensity(self, start).find_mode(0.3) for start in self.starts]
        log_masses = [x.log_density(x.mode[None])[0] + log_determinant(x.chol) for x in modes]
        counts = rng.multinomial(size, softmax(log_masses))
        z = np.split(rng.standard_normal((size, len(self.central))), counts.cumsum()[:-1])
        return np.vstack([x.mode + some @ x.chol.T for x, some in zip(modes, z, strict=True)])

    @property
    def starts(self) -> Array:
        """A point near each mode that the posterior may have."""
        return self.central[None]

    @property
    @abstractmethod
    def central(self) -> Array:
        """A point near the centre of the posterior."""

    @property
    def blocks(self) -> NDArray[np.intp]:
        """A label for each element of a point. Those with different labels are nearly independent."""
        return np.zeros(len(self.central), dtype=np.intp)

    def free_chain(self, draws: int, rng: np.random.Generator) -> dict[str, Array]:
        """Run the Gibbs sampler without constraints, from the centre."""
        central, size = self.z_normals(self.central[None]), self.dimension
        directions = np.ascontiguousarray(central.cov_factor[0].T)
        moves = directions, np.empty((size, 0)), np.empty((0, size)), np.empty(0)
        return self.chain(central.mean[0], moves, draws, rng)

    def chained(self, rng: np.random.Generator, size: int) -> Weighted | None:
        """Return nearly independent points of a Gibbs sampler, with log weights up to a constant."""
        return None

    def variances(self, points: Array) -> Values:
        """Return the variances that a hypothesis can name at some points, by their positions."""
        return {}

    def names_variance(self, hypothesis: Hypothesis) -> bool:
        """Return whether a hypothesis names more than the coefficients."""
        return max(hypothesis.parameters, default=0) >= len(self.prior.origin)

    def target(self, positions: Sequence[int], points: Array) -> Density | None:
        """Return the joint density for importance sampling and SMC, if the family has its gradient."""
        return None

    @property
    def collapsed(self) -> "Hierarchy | None":
        """A hierarchy with shorter points and the same posterior of z and evidence, if there is one."""
        return None

    @property
    def mixture(self) -> NormalMixture | None:
        """The posterior of the coefficients as a mixture over one variance, if it is that."""
        return None

    @property
    def dimension(self) -> int:
        """The length of z."""
        return self.prior.basis.shape[1]

    @property
    def prior_precision(self) -> Array:
        """The precision of z in the prior."""
        return np.full(self.dimension, 0.0 if self.prior.flat else 1.0)

    @cached_property
    def scaled_axes(self) -> Array:
        """Orthonormal directions of z, along which its prior grows with an SD."""
        assert self.scaling is not None
        return np.asarray(np.linalg.solve(self.prior.basis, self.scaling.columns))

    def _scaled_quadratic(self, points: Array) -> tuple[Array, Array]:
        """Return `quadratic`, plus the amount by which a scaled prior of z differs from the standard normal."""
        joint, logs = self.quadratic(points)
        if self.scaling is None:
            return joint, logs
        factor, axes = self.scaling.factor(self.variances(points)), self.scaled_axes
        plain = np.vstack([axes, 0 * self.scaling.offsets])
        centres = np.outer(np.eye(len(plain))[-1], self.scaling.offsets)
        scaled = (plain + (factor[:, None, None] - 1) * centres) / factor[:, None, None]
        return joint + scaled @ scaled.mT - plain @ plain.T, logs - axes.shape[1] * np.log(factor)

    def _factored(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the Cholesky factor L of z's precision, `inv(L) @ linear_term`, and the log density."""
        joint, log_rest = self._scaled_quadratic(points)
        # Adding a little to the diagonal keeps absurd points, which weigh nothing, definite.
        identity = np.eye(self.dimension)
        square = (joint[:, :-1, :-1] + np.diag(self.prior_precision)) * (1 + 1e-13 * identity)
        usable = np.isfinite(square).all(axis=(1, 2))
        square[~usable] = identity
        try:
            lower = np.linalg.cholesky(square)
        except np.linalg.LinAlgError:
            values = np.linalg.eigvalsh(square)
            usable &= values[:, 0] > 1e-14 * values[:, -1]
            square[~usable] = identity
            lower = np.linalg.cholesky(square)
        whitened = _solved(lower, joint[:, :-1, -1:])
        squares = joint[:, -1, -1] - (whitened**2).sum(axis=(1, 2))
        logs = log_rest - squares / 2 - log_determinant(lower)
        return lower, whitened, np.where(usable & np.isfinite(logs), logs, -np.inf)

    def _chunks(self, points: Array) -> list[Array]:
        return np.array_split(
            points, math.ceil(len(points) * (self.dimension + 1) ** 2 / BATCH_SIZE)
        )

    @np.errstate(all="ignore")
    def log_density(self, points: Array) -> Array:
        """Return the log of the prior times the likelihood, with the coefficients integrated out."""
        return np.concatenate([self._factored(chunk)[2] for chunk in self._chunks(points)])

    def joint_log_density(self, z: Array, points: Array) -> Array:
        """Return the log of the prior times the likelihood, at n values of z and n points."""
        logs = []
        for chunk in self._chunks(np.hstack([-z, np.ones((len(z), 1)), points])):
            weights, own = np.hsplit(chunk, [self.dimension + 1])
            joint, rest = self._scaled_quadratic(own)
            logs.append(rest - np.vecdot(np.vecmat(weights, joint), weights) / 2)
        total = np.concatenate(logs) - (z**2 @ self.prior_precision) / 2
        return np.where(np.isfinite(total), total, -np.inf)

    def z_normals(self, points: Array) -> DenseNormals:
        """Return the distribution of z at each point."""
        return self._combinations(points, np.eye(self.dimension)).normals

    def _combinations(self, points: Array, matrix: Array) -> WeightedNormals:
        """Return the distribution of `matrix @ z` at each point, weighted by `log_density`."""
        lower, whitened, log_density = self._factored(points)
        factors = _solved(lower, matrix.T).mT
        return WeightedNormals(DenseNormals((factors @ whitened)[..., 0], factors), log_density)

    @np.errstate(all="ignore")
    def weighted_normals(self, points: Array, positions: Sequence[int]) -> WeightedNormals:
        """Return the distribution of some coefficients at each point, weighted by `log_density`."""
        origin, basis = self.prior.origin[list(positions)], self.prior.basis[list(positions)]
        parts = []
        for chunk in self._chunks(points):
            named, log_density = self._combinations(chunk, basis)
            parts.append((origin + named.mean, named.factors(range(len(positions))), log_density))
        means, factors, log_densities = map(np.concatenate, zip(*parts, strict=True))
        return WeightedNormals(DenseNormals(means, factors), log_densities)


def _solved(lowers: Array, values: Array) -> Array:
    """Return `inv(lower) @ values` for each lower triangle of a batch."""
    solutions = np.broadcast_to(values, (len(lowers), *values.shape[-2:])).copy()
    solve_each(np.ascontiguousarray(lowers), solutions)
    return solutions


class _VarianceDensity(Density):
    """The density of a hierarchy's points with z integrated out, for the search for a mode."""

    has_draws = has_gradient = False

    def __init__(self, model: Hierarchy, start: Array) -> None:
        # The SD of a log variance is a tenth with 200 rows. The search corrects this first guess.
        self.model, self.mode, self.chol = model, start, np.eye(len(start)) / 10

    def values(self, points: Array) -> Array:
        return np.column_stack(list(self.model.variances(points).values()))

    def log_density(self, points: Array) -> Array:
        return self.model.log_density(points)


class JointDensity[Model: Hierarchy](Density):
    """The base of a density whose points hold z, and then a point of the hierarchy."""

    def __init__(self, model: Model, positions: Sequence[int], points: Array) -> None:
        """`points` are posterior draws of the hierarchy's points."""
        self.model, self.positions, self.points = model, positions, points

    def draw_points(self, rng: np.random.Generator, size: int) -> Array:
        points = self.points[spaced_indices(len(self.points), size, rng)]
        return np.hstack([self.model.z_normals(points).draw(rng), points])
