"""The density of the posterior, with any random effects integrated out, and the search for its mode."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Self

import numpy as np

from bih_pymc.data.design import chunks
from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.density import Point, PriorDensity
from bih_pymc.models.generalized.effects import Rule
from bih_pymc.models.generalized.normals import Given, Normals
from bih_pymc.models.generalized.rows import ModelRows
from bih_pymc.models.regression.likelihoods import KnownVariances
from bih_pymc.models.regression.parameter_priors import ParameterPrior
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling.concave import ConcaveIntegrator
from bih_pymc.probability.sampling.integrand import gradient_from_heights, precision_from_heights
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.progress import tracked

_CHUNK = 2**15
_LOST = 30.0
"""In posterior SDs. Within that the latest anchor is the better start, as its effects may be huge."""
_TRUSTED, _SAME_RULE = 5.0, 2.0
"""How many SDs from a point the effects' slopes, and the rule of its pilot, still serve."""
_FINE, _COARSE = 0.02, 1.5
"""The length of the effects' last Newton step, in SDs, for a smooth density and for a weight."""


class PosteriorDensity(PriorDensity, ABC):
    """The prior times the likelihood. It is ready for use once `climb` has found its mode."""

    @abstractmethod
    def _log_likelihood(self, points: Array, point: Point) -> Array:
        """Return the log likelihood at a few points and their parameters, or a smooth approximation to it."""

    def log_density(self, points: Array) -> Array:
        """Return the log of the prior times the likelihood; minus infinity where that is undefined."""
        whole = self.at(points)
        parts = [
            self._log_likelihood(points[rows], whole.taking(rows))
            for rows in self._slices(len(points))
        ]
        logs = super().log_density(points) + np.concatenate(parts)
        return np.where(logs < math.inf, logs, -math.inf)

    def _slices(self, count: int) -> list[slice]:
        return chunks(count, _CHUNK // self.rows.compact.matrix.shape[1])

    @property
    def outline(self) -> Array:
        """The values at the mode, and one SD from it on either side along each axis."""
        return self.values(self.mode + np.vstack([0 * self.mode, self.chol.T, -self.chol.T]))

    def started(self, outline: Array, tolerance: float = 0.3) -> Self:
        """Climb to the mode, from the `outline` of the posterior under another prior."""
        points = self.points(outline)
        above, below = np.split(points[1:], 2)
        precision = np.linalg.inv(
            (above - below).T @ (above - below) / 4 + 1e-14 * np.eye(len(self.mode))
        )
        covariance = np.linalg.inv(precision + np.diag(np.arange(len(self.mode)) < self.count))
        self.mode, self.chol = covariance @ precision @ points[0], np.linalg.cholesky(covariance)
        return self.climb(tolerance)

    def at_zero(self, positions: frozenset[int]) -> Self:
        """Return the density of the model in which some SDs are zero."""
        return super().at_zero(positions).started(self.outline)


class FixedDensity(PosteriorDensity):
    """The posterior of a model without random effects."""

    @property
    def work(self) -> float:  # type: ignore[override]
        """About how many nanoseconds one point takes."""
        coefficients, rows = self.rows.compact.matrix.shape
        return 500 + rows * (8 + coefficients / 4)

    def _log_likelihood(self, points: Array, point: Point) -> Array:
        likelihood, matrix, counts = self.rows.compact
        terms = likelihood.logp(point.coefficients @ matrix, point.aux_params)
        constants = likelihood.log_normalizer(point.aux_params)
        if counts is None:
            return terms.sum(axis=1) + np.sum(constants, axis=-1)
        return terms @ counts + np.sum(constants * counts, axis=-1)

    def gradient(self, points: Array) -> Array:
        """Return the gradient by the whitened coordinates: by the coefficients exactly, else by differences."""
        (likelihood, matrix, counts), whole = self.rows.compact, self.at(points)
        gradient = -points
        for rows in self._slices(len(points)):
            score = likelihood.score_and_curvature(
                whole.coefficients[rows] @ matrix, whole.aux_params[rows]
            ).score
            score = score if counts is None else score * counts
            gradient[rows, : self.count] += score @ matrix.T @ self.normal.root
        if points.shape[1] > self.count:
            lengths = self.resolution * np.linalg.norm(self.chol[self.count :], axis=1)
            steps = np.eye(points.shape[1])[self.count :] * lengths[:, None]
            heights = self.log_density(np.concatenate(points[:, None] + np.vstack([steps, -steps])))
            above, below = np.hsplit(heights.reshape(len(points), -1), 2)
            gradient[:, self.count :] = (above - below) / (2 * lengths)
        self.spent += len(points)
        return gradient @ self.chol

    def integrator(self, rng: np.random.Generator) -> Integrator:
        """Return importance sampling. Only the SD between studies can give a second mode or a funnel."""
        if isinstance(self.rows.likelihood, KnownVariances) and not self.zeros:
            return super().integrator(rng)
        linear = self.normal.root @ np.eye(self.count, len(self.mode)), self.normal.centre
        structure = replace(self.structure, may_have_modes=False, linear_values=linear)
        return ConcaveIntegrator(self.target, rng, structure, self.mode)


class MixedDensity(PosteriorDensity):
    """The posterior of the coefficients and the SDs, with the random effects integrated out."""

    resolution, is_nested = 0.5, True
    keeps_effects = False
    """Whether `weigh` appends a draw of the effects to each point."""
    _rule: Rule
    """The rule that suits the mode. The smooth density has it everywhere."""
    _pilots: list[tuple[Array, Rule]]

    def __init__(
        self,
        rows: ModelRows,
        normal: NormalPrior,
        other_priors: tuple[ParameterPrior, ...],
        zeros: frozenset[int] = frozenset(),
    ) -> None:
        super().__init__(rows, normal, other_priors, zeros)
        self._matrix = rows.effects.matrix
        self._anchor = self.mode, np.zeros(self._matrix.size)
        """The point of the latest work, and the effects' mode there."""
        self._home = self._anchor
        """The same at the posterior's mode."""
        self._slopes = np.zeros((len(self.mode), self._matrix.size))
        """How that mode moves with each coordinate."""

    @property
    def work(self) -> float:  # type: ignore[override]
        """About how many nanoseconds one point takes."""
        passes = 15 + self._rule.lattice.count * self._rule.repeats
        return 2e4 + 4 * passes * len(self._matrix.order) + 3 * self._matrix.pattern.work

    def _given(self, point: Point) -> Given:
        eta = point.coefficients @ self.rows.compact.matrix
        return Given(eta, point.aux_params, [np.linalg.inv(root) for root in point.cov_factors])

    def _lengths(self, steps: Array) -> Array:
        """Return the length of some steps, in posterior SDs."""
        return np.linalg.norm(np.linalg.solve(self.chol, steps.T), axis=0)

    def _fitted(self, points: Array, given: Given, tolerance: float) -> Normals:
        """Find the effects' modes, from where their slopes lead within a few SDs of an anchor.

        A search may leave the latest anchor far out, with effects that would overflow anywhere else.
        """
        origins, modes = map(np.array, zip(self._anchor, self._home, strict=True))
        distances = np.array([self._lengths(points - origin) for origin in origins])
        nearer = 1 * ((distances[0] > _LOST) & (distances[1] < distances[0]))
        moves = (points - origins[nearer]) / (
            np.choose(nearer, distances)[:, None] / _TRUSTED
        ).clip(1)
        starts = modes[nearer] + np.nan_to_num(moves) @ self._slopes
        return self._matrix.fitted(given, starts, tolerance)

    def normals_at(self, points: Array) -> tuple[Given, Normals]:
        """Return what some points fix, and the effects' normal at each."""
        given = self._given(self.at(points))
        with np.errstate(over="ignore"):
            return given, self._fitted(points, given, _FINE)

    def _anchor_at(self, point: Array, modes: Array) -> None:
        if np.isfinite(modes).all():
            self._anchor = point, modes

    def _settle(self) -> Array:
        given, normals = self.normals_at(self.mode[None])
        self._rule = self.rows.effects.rule(given, normals)
        self._pilots = [(self.mode, self._rule)]
        self._anchor_at(self.mode, normals.modes[0])
        self._home = self._anchor
        steps = self.resolution / 4 * self.chol.T
        moved = [
            self.normals_at(self.mode + steps[rows])[1].modes for rows in self._slices(len(steps))
        ]
        self._slopes = np.nan_to_num(np.linalg.solve(steps, np.concatenate(moved) - normals.modes))
        # Central differences, so that the first fit leans to neither side.
        above, below = np.split(self.log_density(self.mode + np.vstack([steps, -steps])), 2)
        return (above - below) * 2 / self.resolution

    def _constants(self, point: Point) -> Array:
        return np.sum(self._matrix.likelihood.log_normalizer(point.aux_params), axis=-1)

    def _log_likelihood(self, points: Array, point: Point) -> Array:
        normals = self._fitted(points, given := self._given(point), _FINE)
        logs = self.rows.effects.smooth(given, normals, self._rule) + self._constants(point)
        best = int(np.nan_to_num(logs, nan=-np.inf).argmax())
        self._anchor_at(points[best], normals.modes[best])  # The next points are mostly near these.
        return logs

    def gradient(self, points: Array) -> Array:
        """Return the gradient by the whitened coordinates, from forward differences."""
        return gradient_from_heights(self, points)

    def precision(self, point: Array) -> Array:
        """Return minus the Hessian by the whitened coordinates, from second differences."""
        return precision_from_heights(self, point)

    def _rule_around(self, centre: Array) -> Rule:
        """Anchor at a point and return a rule for it. Far in a tail the SDs, and so the rule, may differ."""
        given, normals = self.normals_at(centre[None])
        self._anchor_at(centre, normals.modes[0])
        for point, rule in self._pilots:
            if self._lengths((centre - point)[None])[0] < _SAME_RULE:
                return rule
        self._pilots.append((centre, rule := self.rows.effects.rule(given, normals)))
        return rule

    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        """Return the points, weighted by an unbiased estimate of their density."""
        whole, logs, effects = self.at(points), PriorDensity.log_density(self, points), []
        rule = self._rule_around(np.median(points, axis=0))
        for rows in tracked(self._slices(len(points)), "Weighing effects"):
            given = self._given(point := whole.taking(rows))
            normals = self._fitted(points[rows], given, _COARSE)
            drawn, log_likelihood = self.rows.effects.weigh(given, normals, rule, rng)
            logs[rows] += log_likelihood + self._constants(point)
            effects.append(drawn if self.keeps_effects else np.empty((len(drawn), 0)))
        wholes = np.hstack([points, np.concatenate(effects)])
        return Weighted(wholes, np.where(logs < math.inf, logs, -math.inf))


def posterior_density(
    rows: ModelRows, normal: NormalPrior, other_priors: tuple[ParameterPrior, ...]
) -> PosteriorDensity:
    """Return the kind of density that some rows need, before it has climbed."""
    return (MixedDensity if rows.random_effects else FixedDensity)(rows, normal, other_priors)
