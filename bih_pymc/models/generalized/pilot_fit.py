"""The pilot fit, from which the default prior of a generalised model takes its place and width.

1. Least squares finds any collinear columns, and gives a centre and a rough error SD.
2. A weak normal prior around that centre keeps the estimates finite where the data are separated,
   much as in Gelman, Jakulin, Pittau & Su (2008). Newton's method finds the mode under it, first
   without the random effects and then with them.
3. The mode and its curvature are restated as the fit of a linear model, whose residual is the
   likelihood's latent error, so that one rule for default priors serves all likelihoods.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from bih_pymc.data.design import chunks, dense
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array, Parameters
from bih_pymc.models.generalized.frailty import fitted_frailty
from bih_pymc.models.generalized.posterior import GlmmPosterior, GlmPosterior, PosteriorDensity
from bih_pymc.models.generalized.rows import ModelRows
from bih_pymc.models.linear.group_variances import GroupVariances, LinearData
from bih_pymc.models.regression.families.cox import Cox
from bih_pymc.models.regression.least_squares import least_squares, residuals_of, triangle_of
from bih_pymc.models.regression.likelihood import Likelihood
from bih_pymc.models.regression.likelihoods import KnownVariances
from bih_pymc.models.regression.links import Derivatives
from bih_pymc.models.regression.parameter_priors import Hyperparameters, InverseChiSquare
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.priors.cholesky import triangular
from bih_pymc.priors.pilot import PilotEstimate
from bih_pymc.probability.constants import BATCH_SIZE

_PRIOR_SD, _NORMAL_PRIOR_SD = 2.5, 100.0
"""The SD of the fit's prior, in units of the latent error. Normal errors cannot separate."""
_LEAST_RESIDUAL = 1e-4
"""Random effects that leave less of the residual SD have explained the outcome but for rounding."""


def _rough_latent_sd(likelihood: Likelihood, mean_square: float) -> float:
    """Guess the SD of the latent error, from the residuals of a least-squares fit to the `level`."""
    if isinstance(likelihood, KnownVariances):
        tau = math.sqrt(max(mean_square - likelihood.variances.mean(), 0))
        return likelihood.latent_sd(np.array([tau]))
    if np.ndim(likelihood.level):  # The outcome is on the predictor's scale, and has units.
        return math.sqrt(mean_square)
    size = sum(each.size for each in likelihood.aux_priors(Hyperparameters()))
    return likelihood.latent_sd(np.ones(size))


def resistant_mode_and_axes(data: LinearData) -> Array:
    """Return rough `mode_and_axes` under Student-t errors, where an outlier would mislead least squares.

    The log of a variance from n rows is given an SD of `sqrt(3 / (n + 1))`, and `nu` is about 10.
    """
    fit = data.pilot_estimate(None)
    counts = data.counts if isinstance(data, GroupVariances) else np.array([data.count])
    axes = block_diag(fit.errors.T, np.diag(np.append(np.sqrt(3 / (counts + 1)), 0.5)))
    steps, logs = np.hsplit(np.vstack([0 * axes[0], axes, -axes]), [len(fit.estimates)])
    return np.hstack([fit.estimates + steps, np.exp(logs) * [*data.variances.values(), 10]])


class PenalisedFit:
    """The mode under a weak prior, which keeps the estimates finite where the data are separated."""

    def __init__(self, rows: ModelRows) -> None:
        self._rows, self._predictor, likelihood = rows, rows.spec.whole, rows.spec.likelihood
        design, coefficients = self._predictor.design, Parameters(self._predictor.variables)
        self._empty = sorted(coefficients.empty)
        levels = np.broadcast_to(likelihood.level, len(design.outcome.values))
        triangle = triangle_of(design.blocks, levels, design.weights)
        # An empty cell counts as one row at the average level.
        unit = np.eye(len(triangle))
        triangle = np.vstack(
            [triangle, unit[self._empty] + np.average(levels, weights=design.weights) * unit[-1]]
        )
        self._triangle, centre, residual = least_squares(
            np.linalg.qr(triangle, mode="r"), coefficients.short_names
        )
        rough = _rough_latent_sd(likelihood, residual / max(design.outcome.count - len(centre), 1))
        if not rough > 1e-13 * np.abs(levels).max():
            raise DataError(
                f"The outcome {design.outcome.name!r} is constant, or predicted exactly."
            )
        self._cox_contrasts = None
        if isinstance(likelihood, Cox):
            self._cox_contrasts = likelihood.compared_rows(design, coefficients.short_names)
        if self._cox_contrasts is not None:
            contrasts, weights = self._cox_contrasts
            stacked = np.vstack([contrasts * np.sqrt(weights[:, None]), unit[self._empty, :-1]])
            self._triangle = np.linalg.qr(stacked, mode="r")
        self.density = self._fitted(centre, rough)
        self.mode_and_axes = self.density.mode_and_axes
        self._coefficients, others = self.density.parameters_at(self.density.mode[None])
        self._aux_params = others[:, : self.density.n_aux]
        self.latent_sd = likelihood.latent_sd(self._aux_params[0])
        """The SD of the residual or latent error."""
        if self.latent_sd < _LEAST_RESIDUAL * rough:
            raise DataError(f"{design.outcome.name!r} does not vary within the clusters.")

    def _unit_information_factor(self) -> Array:
        """Return a factor of the covariance that gives each coefficient one row's worth of unit variance.

        The precision is the sum of `h * outer(x, x)` over the rows x, with h their leverage. So no coding
        of the terms changes it, and no group bears on another.
        """
        design = self._predictor.design
        inverse = solve_triangular(self._triangle, np.eye(len(self._triangle)))
        precision, count = inverse[self._empty].T @ inverse[self._empty], len(design.outcome.values)
        weights = np.ones(count) if design.weights is None else design.weights
        whole = (
            (dense(design.blocks, x), weights[x]) for x in chunks(count, BATCH_SIZE // len(inverse))
        )
        for part, each in whole if self._cox_contrasts is None else [self._cox_contrasts]:
            columns = part @ inverse
            precision += (columns.T * (columns**2).sum(axis=1) * each) @ columns
        return inverse @ np.linalg.inv(np.linalg.cholesky(precision)).T

    def _fitted(self, centre: Array, sd: float) -> PosteriorDensity:
        """Fit the coefficients alone, and from there with any random effects. `sd` is the rough latent SD."""
        rows, spec = self._rows, self._rows.spec
        # Random effects may leave far less than `sd`, so the residual variance is all but free.
        tiny = (_LEAST_RESIDUAL * sd / 100) ** 2
        hyper = Hyperparameters(effect_scale=sd, effect_df=2, sigma2_scale=tiny, sigma2_df=0.1)
        prior_sd = _NORMAL_PRIOR_SD if spec.likelihood.is_normal else _PRIOR_SD
        factor = sd * prior_sd * self._unit_information_factor()
        if not spec.likelihood.has_level:
            centre, factor = spec.whole.differences @ centre, spec.whole.differences @ factor
        names, others = ("",) * len(centre), spec.other_priors(hyper)
        weak = JointPrior(names, centre, triangular(factor), others=others)
        fixed = ModelRows.of(replace(spec, random_effects=())) if spec.random_effects else rows
        plain = GlmPosterior(fixed, replace(weak, others=fixed.spec.other_priors(hyper)))
        plain.chol *= _PRIOR_SD / prior_sd
        if others and isinstance(others[0], InverseChiSquare):
            plain.mode[len(centre) : len(centre) + 1] = others[0].to_normal(np.array([sd**2]))
        plain.find_mode(1e-4)
        if not spec.random_effects:
            return plain
        if isinstance(rows.likelihood, Cox):
            return fitted_frailty(rows, weak, plain)
        return GlmmPosterior(rows, weak).started_without_effects(plain)

    @cached_property
    @np.errstate(over="ignore")
    def eta(self) -> Array:
        """The linear predictor of each of the `ModelRows` at the mode, with that of any random effects."""
        if isinstance(self.density, GlmmPosterior):
            return self.density.eta_at_mode()
        return self._coefficients[0] @ self._rows.matrix

    @cached_property
    @np.errstate(over="ignore")
    def derivatives(self) -> Derivatives:
        """Those of each of the `ModelRows` there."""
        likelihood = self._rows.likelihood
        score, curvature = likelihood.score_and_curvature(self.eta[None], self._aux_params)
        return Derivatives(score[0], curvature[0])

    @cached_property
    def as_normal(self) -> PilotEstimate:
        """The estimates with their errors, and the latent error in place of a residual."""
        rows, spec, layout = self._rows, self._rows.spec, self._predictor.layout
        factor, size = self.density.prior.cov_factor, self.density.n_coefficients
        weights, has_level = self.derivatives.curvature * rows.counts, spec.likelihood.has_level
        estimates, errors = (
            self.mode_and_axes[0, :size],
            triangular(factor @ self.density.chol[:size]),
        )
        row_errors, df = None, math.inf
        if spec.likelihood.is_normal:
            df = max(spec.likelihood.cases - size, 1)
        if spec.random_effects:  # The errors that the rows would give if the effects were known.
            columns = factor.T @ (rows.matrix if has_level else rows.compared(weights))
            precision = columns * weights @ columns.T + np.eye(size)
            row_errors = factor @ np.linalg.inv(np.linalg.cholesky(precision)).T
            # With under 3, the intervals that the default prior covers would be absurdly wide.
            df = max(min(each.shape[0] for each in spec.random_effects) - 1, 3)
        if not has_level:
            shift, of_levels = self._levels(weights)
            estimates, errors = (
                shift @ estimates,
                triangular(np.hstack([shift @ errors, of_levels])),
            )
            if row_errors is not None:
                row_errors = triangular(np.hstack([shift @ row_errors, of_levels]))
        # A cell has as many rows as would give its error under normal errors with the latent SD.
        plain = solve_triangular(self._triangle, layout.cells.T, trans="T").T * self.latent_sd
        if self._cox_contrasts is not None:
            plain *= math.sqrt(self._cox_contrasts[1].sum() / spec.whole.design.outcome.count)
        actual = layout.cells @ (errors if row_errors is None else row_errors)
        layout = replace(layout, sizes=layout.sizes * (plain**2).sum(1) / (actual**2).sum(1))
        variance = self.latent_sd**2
        return PilotEstimate(
            estimates, errors, variance, df, layout, row_errors, has_level=has_level
        )

    def _levels(self, weights: Array) -> tuple[Array, Array]:
        """Fill in the directions that the likelihood absorbs, from the Poisson model that is equivalent to it.

        Its rows have the `weights`, and the weighted mean of its predictor is zero in each such direction.
        Returns the matrix that takes the coefficients to the `whole` ones, and a factor of the further errors.
        """
        rows, absorbed = self._rows, self._predictor.absorbed
        blocks = [block.taking(rows.places) for block in rows.spec.blocks]
        levels = np.array([residuals_of(blocks, 0 * weights, -each) for each in absorbed.T])
        factor = np.linalg.inv(np.linalg.cholesky(levels * weights @ levels.T)).T
        means = factor @ factor.T @ (levels * weights @ rows.matrix.T)
        shift = np.eye(len(absorbed))[:, rows.spec.kept] - absorbed @ means
        return shift, absorbed @ factor
