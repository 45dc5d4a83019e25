"""`Density`, the one interface through which a prior or a posterior is given to the samplers.

Three words recur in importance sampling and sequential Monte Carlo (SMC):

- A *point* holds a model's free parameters, transformed so that every real vector is allowed.
  Arrays of points have shape (n, d).
- Its *values* are the k parameters that hypotheses name, on their own scale: shape (n, k).
- *Whitened coordinates* z are those with `point = centre + chol @ z`. The density has about unit
  covariance in them, so that lengths and tolerances are in SDs whatever the model's units.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.estimate import Estimate
from bih_pymc.probability.newton import Indices, NewtonSteps, newton_ascent
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.smc.jumps import Jumps

if TYPE_CHECKING:
    from bih_pymc.probability.effects.named import NamedEffects

N_TYPICAL = 1000
"""The number of `Density.typical_points`. It gives each SD to about 3%, more than whitening needs."""
_MOST_COORDINATES = 300
"""Past this dimension the dense Hessians of importance sampling cost more than SMC does."""


class UnsuitedError(Exception):
    """A sampler cannot be trusted with a density, so the caller must take another route."""

    def __init__(self, reason: str, partial_estimate: Estimate | None = None) -> None:
        super().__init__(reason)
        self.partial_estimate = partial_estimate
        """The mass that was found before the failure, if any. More may lie elsewhere."""


@contextmanager
def numerical_guard() -> Iterator[None]:
    """Let far points overflow, which gives them no weight, and give up if they spoil a matrix."""
    try:
        with np.errstate(all="ignore"):
            yield
    except np.linalg.LinAlgError as error:
        raise UnsuitedError("A covariance or a Hessian is singular.") from error


@dataclass(frozen=True)
class Structure:
    """What a model knows of its density's modes. The defaults assume the worst."""

    may_have_modes: bool = True
    """False if the density has one mode once its `scales` are given, as a GLM's has."""
    scales: Sequence[int] = ()
    """The coordinates that rise with a scale parameter, as its log does, along which a second mode may lie."""
    has_effects: bool = False
    """Whether some coordinates are a hierarchy's effects, which may form a funnel with their scale."""
    prior_points: Callable[[np.random.Generator, int], Array] | None = None
    """Draws so many points from the prior, as starts for the search for modes."""
    mirrors: Sequence[Sequence[int]] = ()
    """Sets of coordinates whose signs may flip together without a change in the likelihood."""
    are_draws_independent: bool = False
    """Whether `draw_points` is exact, so that unlike chains it cannot have missed a mode."""
    known_modes: Array | None = None
    """Points next to all modes, which replace the search from far away."""
    images: Callable[[Array], Array] | None = None
    """Maps a point (d,) to the others (m, d) of equal density, such as its classes relabelled."""
    has_countless_modes: bool = False
    """Whether there are too many modes to go through, which rules importance sampling out."""
    linear_values: tuple[Array, Array] | None = None
    """A matrix and offsets such that the first values are `matrix @ point + offsets`.

    Giving them promises that `mode` is the only mode, `chol` whitens there, and linear constraints
    on those values leave one mode. Importance sampling then skips its wide search.
    """


class Density(ABC):
    """An unnormalised density on points. A subclass gives `positions`, `work` and `values`, and either

    - `draw_points` and `log_density_and_gradient`, which serve importance sampling and SMC; or
    - `has_draws = False`, `log_density`, a `mode` and a `chol` (guessed, then improved by
      `find_mode`), and `gradient` or `has_gradient = False`, which serve importance sampling alone.
    """

    positions: Sequence[int]
    """The position of each of the k values among the model's parameters."""
    work: float
    """About how many arithmetic operations one point takes; see `budget.py`."""
    mode: Array
    """The highest point, of shape (d,). Only a density without draws has it."""
    chol: Array
    """A lower triangle (d, d) for which `chol @ chol.T` is about the covariance of the points."""
    has_heavy_tails: bool = False
    """Whether it is known to have tails that a few rough points would leave out."""
    has_draws = True
    """Whether importance sampling starts from `draw_points`, and not from `mode` and `chol`."""
    has_gradient = True
    """False if derivatives must come from differences of `log_density`."""
    resolution = 1e-4
    """The shortest step, in SDs, over which a change of `gradient` stands out from its error."""
    integrates_effects = False
    """Whether random effects are integrated out, which makes a point costly and its density noisy."""
    evaluations_per_point = 1
    """About how often the model is evaluated for one point, as for a Hessian by its effects."""
    has_normal_effects = False
    """Whether the effects are exactly normal given a point, so that their integral has no noise."""
    has_funnel = False
    """Whether it may narrow with a scale although its effects are integrated out."""
    retained: Indices | None = None
    """If `whitened` has integrated effects out, the coordinates of the joint density that remain."""
    is_whitened = False
    """Whether `find_mode` ended with a `chol` that matches the curvature at `mode`."""
    spent: float = 0
    """How often the model has been evaluated. Subclasses add to it, and budgets are charged by it."""
    charged: float = 0
    """How much of that the budget of a call has been charged for."""
    jumps: Jumps | None = None
    """Proposals that carry SMC's particles between modes, if the model knows of any."""

    @property
    def structure(self) -> Structure:
        """What the search for modes may rely on."""
        return Structure()

    @abstractmethod
    def values(self, points: Array) -> Array:
        """Return the parameters that hypotheses name, of shape (n, k)."""

    def draw_points(self, rng: np.random.Generator, size: int) -> Array:
        """Return draws from the density, of shape (size, d). Only neighbours may be dependent."""
        raise UnsuitedError("The density has no draws for sequential Monte Carlo to start from.")

    def log_density_and_gradient(self, points: Array, cotangent: Array, /) -> tuple[Array, Array]:
        """Return the log density (n,), and the gradient (n, d) of it plus `sum(cotangent * values)`.

        The gradient is by the points themselves. `cotangent`, of shape (n, k), lets SMC add the
        gradient of a penalty on the values by the chain rule.
        """
        raise UnsuitedError("The density has no gradient for sequential Monte Carlo to move by.")

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        """Return the log density, minus infinity where it is undefined, and its gradient by the points."""
        self.spent += len(points)
        cotangent = np.zeros((len(points), len(self.positions)))
        log_density, gradient = self.log_density_and_gradient(points, cotangent)
        return np.where(np.isfinite(log_density), log_density, -np.inf), gradient

    def log_density(self, points: Array) -> Array:
        """Return the log density (n,), minus infinity where it is undefined.

        If effects are integrated out it may be a smooth approximation, which only shapes proposals.
        """
        batches = np.array_split(points, 1 + points.size // BATCH_SIZE)
        return np.concatenate([self.evaluate(batch)[0] for batch in batches])

    def rounding_error(self, points: Array) -> Array:
        """Return about how far rounding may have moved each log density, if the model can tell."""
        return np.zeros(len(points))

    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        """Return the points, with the log of an unbiased estimate of the density at each.

        Such estimates keep importance sampling unbiased, as they do pseudo-marginal methods.
        A density that integrates effects out may return longer points, which hold draws of those.
        """
        return Weighted(points, self.log_density(points))

    def gradient(self, points: Array) -> Array:
        """Return the gradient of `log_density` by the whitened coordinates, of shape (n, d)."""
        if self.has_gradient:
            return self.evaluate(points)[1] @ self.chol
        step = 0.05  # In SDs: long enough to rise above the error of an inner search for effects.
        around = points[:, None] + step * np.vstack([0 * self.chol[0], self.chol.T])
        logs = self.log_density(np.concatenate(around)).reshape(len(points), -1)
        return (logs[:, 1:] - logs[:, :1]) / step

    def precision(self, point: Array) -> Array:
        """Return minus the Hessian (d, d) by the whitened coordinates at one point, from differences."""
        if self.has_gradient:
            steps = self.resolution * self.chol.T
            below, above = np.split(self.gradient(np.vstack([point - steps, point + steps])), 2)
            return (below - above + (below - above).T) / (4 * self.resolution)
        step = 0.4  # In SDs. A second difference divides the error by its square, so it is long.
        steps, (i, j) = step * self.chol.T, np.triu_indices(len(point), 1)
        logs = self.log_density(point + np.vstack([0 * point, steps, -steps, steps[i] + steps[j]]))
        above, below, pairs = np.split(logs[1:] - logs[0], [len(point), 2 * len(point)])
        hessian = np.diag(above + below)
        hessian[i, j] = hessian[j, i] = pairs - above[i] - above[j]
        return -hessian / step**2

    @property
    def named_effects(self) -> "NamedEffects | None":
        """The effects that are integrated out, if a hypothesis may name them all the same."""
        return None

    def retaining_named_effects(self) -> "Density":
        """Return the density that keeps among its coordinates the effects that hypotheses name."""
        raise UnsuitedError("The hypothesis is not linear in the random effects.")

    @property
    def edges(self) -> Mapping[int, float]:
        """The log prior density at zero of each parameter, such as an SD, whose support ends there."""
        return {}

    def at_zero(self, positions: frozenset[int]) -> Self:
        """Return the density of the smaller model in which some parameters of `edges` are zero."""
        raise NotImplementedError

    @cached_property
    def typical_points(self) -> Array:
        """`N_TYPICAL` draws or, for a density without any, points of the normal around its mode."""
        z = np.random.default_rng(0).standard_normal((N_TYPICAL, len(self.mode)))
        return self.mode + z @ self.chol.T

    def whitened(self, rng: np.random.Generator) -> "Density":
        """Return this density with a `chol` and `typical_points`. Its points keep their coordinates."""
        return self.whitened_by(self.draw_points(rng, N_TYPICAL)) if self.has_draws else self

    def whitened_by(self, points: Array) -> Self:
        """Return a copy whose `typical_points` are some points (n, d), and whose `chol` fits them."""
        if points.shape[1] > _MOST_COORDINATES:
            raise UnsuitedError(f"The density has more than {_MOST_COORDINATES} coordinates.")
        whitened = copy(self)
        whitened.typical_points, whitened.chol = points, robust_cholesky(points)
        return whitened

    @np.errstate(all="ignore")
    def find_mode(self, tolerance: float) -> Self:
        """Improve `mode` and `chol` by Newton's method, until a step is shorter than `tolerance` SDs."""
        (self.mode,) = newton_ascent(
            self.mode[None], self._newton_step, lambda _, x: self.log_density(x), tolerance
        )
        return self

    def gradient_at_mode(self) -> Array:
        """Return the gradient at the present `mode`. An override may also prepare for work there."""
        return self.gradient(self.mode[None])[0]

    def _newton_step(self, _: Indices, points: Array) -> NewtonSteps:
        """Move `mode` to the one point, whiten by the Hessian there, and return the next step."""
        (self.mode,) = points
        gradient, precision = self.gradient_at_mode(), self.precision(self.mode)
        if not (np.isfinite(gradient).all() and np.isfinite(precision).all()):
            # The differences reached past the density's support, and say nothing of its shape.
            self.chol, self.is_whitened = self.chol / 2, False
            return NewtonSteps(0 * points, np.zeros(1), is_reliable=False)
        curvatures, axes = np.linalg.eigh(precision)
        # Absolute values lead away from a saddle. The floor lets an SD grow fivefold at most.
        axes /= np.sqrt(np.abs(curvatures).clip(1 / 5**2))
        gradient, axes = gradient @ axes, self.chol @ axes
        lower = np.linalg.qr(axes.T, mode="r").T
        self.chol = lower * np.sign(np.diagonal(lower))
        # The differences can be trusted if the SDs that set their steps were right to a factor of 1.8.
        self.is_whitened = curvatures[0] > 0.3 and curvatures[-1] < 3
        return NewtonSteps(
            gradient[None] @ axes.T, np.linalg.norm([gradient], axis=1), self.is_whitened
        )


def robust_cholesky(points: Array) -> Array:
    """Return the Cholesky factor of the points' covariance, which a few far points do not inflate."""
    low, middle, high = np.quantile(points, [0.16, 0.5, 0.84], axis=0)
    if not (high > low).all():
        raise UnsuitedError("A parameter has the same value in most draws.")
    sds, size = (high - low) / 2, points.shape[1]
    clipped = ((points - middle) / sds).clip(-4, 4)
    # This keeps the factor regular where there are few points for their dimension.
    shrinkage = max(size / len(points), 1e-4) ** 2
    covariance = np.atleast_2d(np.cov(clipped.T)) + shrinkage * np.eye(size)
    return sds[:, None] * np.linalg.cholesky(covariance)
