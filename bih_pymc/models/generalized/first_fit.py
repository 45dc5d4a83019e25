"""The penalised fit from which the default prior of a generalised model takes its place and width."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from bih_pymc.data.design import chunks, dense
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array, Parameters
from bih_pymc.models.generalized.posterior import FixedDensity, MixedDensity, PosteriorDensity
from bih_pymc.models.generalized.rows import ModelRows
from bih_pymc.models.linear.summary import least_squares
from bih_pymc.models.linear.triangle import triangle_of
from bih_pymc.models.regression.cox import Cox
from bih_pymc.models.regression.likelihood import Likelihood
from bih_pymc.models.regression.likelihoods import KnownVariances
from bih_pymc.models.regression.links import Derivatives
from bih_pymc.models.regression.parameter_priors import Hyperparameters
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.priors.builder_prior import triangular
from bih_pymc.priors.layout import FirstFit
from bih_pymc.priors.normal import NormalPrior

_PENALTY, _NORMAL_PENALTY = 2.5, 100.0
"""The SD of the fit's prior, in units of the latent error. Normal errors cannot separate."""
_LEAST_RESIDUAL = 1e-4
_CHUNK = 2**14


def _rough_latent_sd(likelihood: Likelihood, mean_square: float) -> float:
    """Guess the SD of the latent error, from the residuals of a least-squares fit to the `level`."""
    if isinstance(likelihood, KnownVariances):
        tau = math.sqrt(max(mean_square - likelihood.variances.mean(), 0))
        return likelihood.latent_sd(np.array([tau]))
    return likelihood.latent_sd(np.array([mean_square if likelihood.is_normal else 1.0]))


class PenalisedFit:
    """The mode under a weak prior, which keeps the estimates finite where the data are separated."""

    def __init__(self, rows: ModelRows, predictor: Predictor) -> None:
        """`predictor` has a level, even if the likelihood has none."""
        self._rows, self._predictor = rows, predictor
        design, coefficients = predictor.design, Parameters(predictor.variables)
        self._empty = sorted(coefficients.empty)
        levels = np.broadcast_to(rows.likelihood.level, len(design.outcome.values))
        triangle = triangle_of(design.blocks, levels)
        # An empty cell counts as one row at the average level.
        unit = np.eye(len(triangle))
        triangle = np.vstack([triangle, unit[self._empty] + levels.mean() * unit[-1]])
        self._root, centre, residual = least_squares(
            np.linalg.qr(triangle, mode="r"), coefficients.short_names
        )
        rough = _rough_latent_sd(rows.likelihood, residual / max(len(levels) - len(centre), 1))
        if not rough > 1e-13 * np.abs(levels).max():
            raise DataError(
                f"The outcome {design.outcome.name!r} is constant, or predicted exactly."
            )
        self._compared = None
        if isinstance(rows.likelihood, Cox):
            self._compared = rows.likelihood.compared_rows(design, coefficients.short_names)
        if self._compared is not None:
            self._root = np.linalg.qr(np.vstack([self._compared, unit[self._empty, :-1]]), mode="r")
        self.density = self._climbed(centre, rough)
        self.outline = self.density.outline
        """The values at the mode, and one SD from it along each axis."""
        self.latent_sd = rows.likelihood.latent_sd(
            self.density.at(self.density.mode[None]).aux_params[0]
        )
        """The SD of the residual or latent error."""
        if self.latent_sd < _LEAST_RESIDUAL * rough:
            raise DataError(f"{design.outcome.name!r} does not vary within the clusters.")

    def _penalty_root(self) -> Array:
        """Return a root of the covariance that gives each coefficient one row's worth of unit variance.

        Rows count by their leverage, so no coding of the terms changes it, and no group bears on another.
        """
        design, inverse = (
            self._predictor.design,
            solve_triangular(self._root, np.eye(len(self._root))),
        )
        precision, count = inverse[self._empty].T @ inverse[self._empty], len(design.outcome.values)
        whole = (dense(design.blocks, rows) for rows in chunks(count, _CHUNK))
        for part in whole if self._compared is None else [self._compared]:
            columns = part @ inverse
            precision += (columns.T * (columns**2).sum(axis=1)) @ columns
        return inverse @ np.linalg.inv(np.linalg.cholesky(precision)).T

    def _climbed(self, centre: Array, unit: float) -> PosteriorDensity:
        """Fit the coefficients alone, and from there with any random effects."""
        # Random effects may leave far less than the `unit`, so the variance is all but free.
        rows, scales = (
            self._rows,
            Hyperparameters(unit, 2, (_LEAST_RESIDUAL * unit / 100) ** 2, 0.1),
        )
        penalty = _NORMAL_PENALTY if rows.likelihood.is_normal else _PENALTY
        root = unit * penalty * self._penalty_root()
        if not rows.likelihood.has_level:
            centre, root = self._predictor.differences @ centre, self._predictor.differences @ root
        weak = NormalPrior(("",) * len(centre), centre, triangular(root))
        fixed = replace(rows, random_effects=()) if rows.random_effects else rows
        plain = FixedDensity(fixed, weak, fixed.parameter_priors(scales))
        plain.chol *= _PENALTY / penalty
        if rows.has_score_variance:
            plain.mode[-1:] = plain.other_priors[0].to_normal(np.array([unit**2]))
        plain.climb(1e-4)
        if not rows.random_effects:
            return plain
        mixed, size = MixedDensity(rows, weak, rows.parameter_priors(scales)), len(plain.mode)
        mixed.mode[:size] = plain.mode
        mixed.chol = block_diag(plain.chol, mixed.chol[size:, size:] / 10)
        return mixed.climb(0.1)

    @cached_property
    def residuals(self) -> tuple[Derivatives, float]:
        """The derivatives of each packed row at the mode, and about how many parameters were fitted."""
        density, (likelihood, matrix, _) = self.density, self._rows.compact
        point, spent = density.at(density.mode[None]), float(density.count)
        eta = point.coefficients @ matrix
        if isinstance(density, MixedDensity):
            effects = self._rows.effects.matrix
            given, normals = density.normals_at(density.mode[None])
            eta += effects.by_row(normals.modes)
            (diagonal,) = effects.pattern.diagonal(normals.factors)
            for span, (whitener,) in zip(effects.spans, given.whiteners, strict=True):
                shrinkage = (np.diagonal(whitener) / diagonal[span].reshape(-1, len(whitener))) ** 2
                spent += float((1 - shrinkage).clip(0).sum())
        with np.errstate(over="ignore"):
            score, weight = likelihood.score_and_curvature(eta, point.aux_params)
        return Derivatives(score[0], weight[0]), spent

    @cached_property
    def as_normal(self) -> FirstFit:
        """The estimates with their errors, and the latent error in place of a residual."""
        density, layout, (likelihood, matrix, counts) = (
            self.density,
            self._predictor.layout,
            self._rows.compact,
        )
        root, size = density.normal.root, density.count
        weights = self.residuals[0].curvature * (1 if counts is None else counts)
        estimates, errors = self.outline[0, :size], triangular(root @ density.chol[:size])
        row_errors, df = None, math.inf
        if likelihood.is_normal:
            df = max(len(self._rows.likelihood.y) - size, 1)
        if self._rows.random_effects:
            columns = root.T @ matrix
            precision = columns * weights @ columns.T + np.eye(size)
            row_errors = root @ np.linalg.inv(np.linalg.cholesky(precision)).T
            df = max(min(each.shape[0] for each in self._rows.random_effects) - 1, 3)
        if not likelihood.has_level:
            # The level of a Poisson model of the events stands in for the one that is missing.
            events = weights.sum()
            shift = np.eye(size + 1)[:, 1:] - np.outer(layout.constant, matrix @ weights / events)
            errors = np.column_stack([shift @ errors, layout.constant / events**0.5])
            estimates, errors = shift @ estimates, triangular(errors)
        # A cell has as many rows as would give its error under normal errors of the unit's size.
        plain = solve_triangular(self._root, layout.cells.T, trans="T").T * self.latent_sd
        if self._compared is not None:
            plain *= math.sqrt(len(self._compared) / len(likelihood.y))
        actual = layout.cells @ (errors if row_errors is None else row_errors)
        sizes = layout.sizes * (plain**2).sum(axis=1) / (actual**2).sum(axis=1)
        layout = replace(layout, sizes=sizes)
        return FirstFit(
            estimates,
            errors,
            self.latent_sd**2,
            df,
            layout,
            row_errors,
            has_level=likelihood.has_level,
        )
