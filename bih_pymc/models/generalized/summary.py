"""The data of a generalised model, and the penalised first fit from which its default prior follows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from bih_pymc.data.design import dense
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array, Parameters, Role, Variable, parameter
from bih_pymc.models.generalized.laws import Scales
from bih_pymc.models.generalized.links import Slopes
from bih_pymc.models.generalized.posterior import FixedDensity, MixedDensity, PosteriorDensity
from bih_pymc.models.generalized.predictor import Predictor
from bih_pymc.models.generalized.rows import Rows
from bih_pymc.models.linear.summary import least_squares, triangle_of
from bih_pymc.priors.builder_prior import triangular
from bih_pymc.priors.layout import FirstFit
from bih_pymc.priors.normal import NormalPrior

SCORE_VARIANCE = Variable("score_variance", bounds=(0.0, math.inf), role=Role.VARIANCE)
MOST_COEFFICIENTS, MOST_MIXED = 200, 100

_PENALTY, _NORMAL_PENALTY = 2.5, 100.0
"""The SD of the first fit's prior, in units of the latent error. Normal errors cannot separate."""
_CHUNK = 2**14
_OVERDISPERSED_Z, _OVERDISPERSED_RATIO = 2.6, 1.2


@dataclass(frozen=True, eq=False)
class GeneralizedSummary:
    """All rows, since a likelihood that is not normal has no shorter sufficient statistics."""

    rows: Rows
    whole: Predictor
    """The coefficients with their level, even where the likelihood has none."""
    sample: str
    notes: tuple[str, ...]
    given_fit: FirstFit | None = None
    """The first fit of the same model in another form, which gives both one default prior."""

    def __post_init__(self) -> None:
        size = len(self.whole.layout.constant)
        if size > (most := MOST_MIXED if self.rows.varying else MOST_COEFFICIENTS):
            raise DataError(f"The model has {size:,} coefficients, past the limit of {most}.")

    @property
    def predictor(self) -> Predictor:
        """The coefficients that the user names."""
        return self.whole if self.rows.likelihood.has_level else self.whole.without_level

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients, the likelihood's further parameters, and those of any random effects."""
        predictor, laws = self.predictor, self.rows.laws(Scales(1, 1, 1, 1))
        variables = [*predictor.variables, *(law.variable for law in laws)]
        if not self.rows.has_score_variance:
            return Parameters(variables, derived=predictor.means)
        total = parameter(len(Parameters(variables).names))
        variances = dict.fromkeys(range(len(predictor.layout.constant)), total)
        return Parameters([*variables, SCORE_VARIANCE], variances, predictor.means)

    @cached_property
    def _least_squares(self) -> tuple[Array, Array, float]:
        """The design's triangular factor, and the fit to the likelihood's `level` with its residual SD.

        An empty cell counts as one row at the average level.
        """
        design, empty = self.whole.design, sorted(Parameters(self.whole.variables).empty)
        levels = np.broadcast_to(self.rows.likelihood.level, len(design.outcome.values))
        triangle = triangle_of(design.blocks, levels)
        added = np.eye(len(triangle))[empty] + levels.mean() * np.eye(len(triangle))[-1]
        names = Parameters(self.whole.variables).short_names
        root, estimates, residual = least_squares(
            np.linalg.qr(np.vstack([triangle, added]), mode="r"), names
        )
        return root, estimates, math.sqrt(residual / max(len(levels) - len(root), 1))

    def _penalty_root(self) -> Array:
        """Return a root of the covariance that gives each coefficient one row's worth of unit variance.

        Rows count by their leverage, so no coding of the terms changes it, and each group has its own.
        """
        root, design = self._least_squares[0], self.whole.design
        inverse, count = solve_triangular(root, np.eye(len(root))), len(design.outcome.values)
        empty = inverse[sorted(Parameters(self.whole.variables).empty)]
        precision = empty.T @ empty
        for start in range(0, count, _CHUNK):
            columns = dense(design.blocks, slice(start, min(start + _CHUNK, count))) @ inverse
            precision += (columns.T * (columns**2).sum(axis=1)) @ columns
        return inverse @ np.linalg.inv(np.linalg.cholesky(precision)).T

    @cached_property
    def fitted(self) -> PosteriorDensity:
        """The posterior under a weak prior, which keeps the estimates finite where data are separated."""
        likelihood, (_, centre, residual_sd) = self.rows.likelihood, self._least_squares
        unit = likelihood.rough_unit(residual_sd)
        if not unit > 1e-13 * np.abs(likelihood.level).max():
            raise DataError(
                f"The outcome {self.whole.design.outcome.name!r} is constant, or the model predicts it exactly."
            )
        root = unit * (_NORMAL_PENALTY if likelihood.is_normal else _PENALTY) * self._penalty_root()
        if not likelihood.has_level:
            centre, root = self.whole.differences @ centre, self.whole.differences @ root
        weak = NormalPrior(tuple(self.parameters.names)[: len(root)], centre, triangular(root))
        scales, fixed = (
            Scales(unit, 2, unit**2, 1),
            self.rows.without_effects() if self.rows.varying else self.rows,
        )
        plain = FixedDensity(fixed, weak, fixed.laws(scales))
        plain.chol /= _NORMAL_PENALTY if likelihood.is_normal else 1
        plain.climb(1e-4)
        if not self.rows.varying:
            return plain
        mixed, size = MixedDensity(self.rows, weak, self.rows.laws(scales)), len(plain.mode)
        mixed.mode[:size], mixed.chol = (
            plain.mode,
            block_diag(plain.chol, mixed.chol[size:, size:] / 10),
        )
        return mixed.climb(0.1)

    @cached_property
    def outline(self) -> Array:
        """The values at the first fit's mode, and one SD from it along each axis."""
        return self.fitted.outline

    @property
    def unit(self) -> float:
        """The SD of the residual or latent error."""
        if self.given_fit:
            return math.sqrt(self.given_fit.variance)
        return self.rows.likelihood.unit(self.fitted.at(self.fitted.mode[None]).extra[0])

    @property
    def variances(self) -> dict[int, float]:
        """The estimate of each parameter beside the coefficients, by its position."""
        return dict(enumerate(self.outline[0].tolist()[self.fitted.count :], self.fitted.count))

    @cached_property
    def _residuals(self) -> tuple[Slopes, float]:
        """The derivatives of each packed row at the first fit, and the number of effects that it has spent."""
        fitted, (likelihood, matrix, _) = self.fitted, self.rows.packed
        point = fitted.at(fitted.mode[None])
        eta, spent = point.coefficients @ matrix, 0.0
        if isinstance(fitted, MixedDensity):
            effects, (given, normals) = (
                self.rows.effects.matrix,
                fitted.normals_at(fitted.mode[None]),
            )
            eta, precisions = (
                eta + effects.by_row(normals.modes),
                effects.pattern.diagonal(normals.factors)[0] ** 2,
            )
            for span, (whitener,) in zip(effects.spans, given.whiteners, strict=True):
                shares = np.diagonal(whitener) ** 2 / precisions[span].reshape(-1, len(whitener))
                spent += float((1 - shares).clip(0).sum())
        with np.errstate(over="ignore"):
            score, weight = likelihood.slopes(eta, point.extra)
        return Slopes(score[0], weight[0]), spent

    @cached_property
    def _first_fit(self) -> FirstFit:
        fitted, layout, (_, matrix, counts) = self.fitted, self.whole.layout, self.rows.packed
        root, weights = (
            fitted.normal.root,
            self._residuals[0].weight * (1 if counts is None else counts),
        )
        estimates, errors = (
            self.outline[0, : fitted.count],
            triangular(root @ fitted.chol[: fitted.count]),
        )
        row_errors, df = None, self.rows.likelihood.degrees_of_freedom(fitted.count)
        if self.rows.varying:
            columns = root.T @ matrix
            precision = columns * weights @ columns.T + np.eye(len(root))
            row_errors = root @ np.linalg.inv(np.linalg.cholesky(precision)).T
            df = max(min(each.shape[0] for each in self.rows.varying) - 1, 3)
        if not self.rows.likelihood.has_level:
            # The level of a Poisson model of the events stands in for the one that is missing.
            shift = np.eye(len(root) + 1)[:, 1:] - np.outer(
                layout.constant, matrix @ weights / weights.sum()
            )
            estimates = shift @ estimates
            errors = triangular(
                np.column_stack([shift @ errors, layout.constant / weights.sum() ** 0.5])
            )
        # A cell has as many rows as would give its error under normal errors of the unit's size.
        plain = solve_triangular(self._least_squares[0], layout.cells.T, trans="T").T * self.unit
        actual = layout.cells @ (errors if row_errors is None else row_errors)
        layout = replace(
            layout, sizes=layout.sizes * (plain**2).sum(axis=1) / (actual**2).sum(axis=1)
        )
        return FirstFit(estimates, errors, self.unit**2, df, layout, row_errors)

    def first_fit(self, known_variance: float | None = None) -> FirstFit:
        """Return the estimates of the `whole` coefficients, with the latent error for a residual."""
        return self.given_fit or self._first_fit

    @cached_property
    def caveats(self) -> tuple[str, ...]:
        """A sentence on overdispersion, if the score test of Dean & Lawless (1989) shows some that matters."""
        (likelihood, _, counts), name = self.rows.packed, self.whole.design.outcome.name
        if not likelihood.remedy_for_overdispersion:
            return ()
        (score, weight), spent = self._residuals
        counts = np.ones(len(score)) if counts is None else counts
        left = 1 - (self.fitted.count + spent) / counts.sum()
        seen, expected = counts @ score**2, left * (counts @ weight)
        z = (seen - expected) / math.sqrt(counts @ (2 * weight**2 + weight) + 1e-300)
        if not (left > 1e-9 and z > _OVERDISPERSED_Z and seen > _OVERDISPERSED_RATIO * expected):
            return ()
        return (
            f"But {name} is overdispersed: it varies about {seen / expected:.1f} times as much as this "
            f"model allows, so the evidence is overstated. {likelihood.remedy_for_overdispersion}",
        )
