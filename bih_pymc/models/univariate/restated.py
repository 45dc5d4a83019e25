"""A regression's pilot fit, restated as the checks of assumptions need it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import helmert

from bih_pymc.assumptions import proportionality
from bih_pymc.assumptions.adjustment import Assessment
from bih_pymc.assumptions.checks import AssumptionCheck
from bih_pymc.assumptions.mixed import Effects, MixedRegression
from bih_pymc.assumptions.working import WorkingRegression
from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.summary import GeneralizedSummary
from bih_pymc.models.linear.group_variances import LinearData
from bih_pymc.models.linear.priors.encompassing import resolved
from bih_pymc.models.regression.least_squares import residuals_of
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.regression.working import working_regression
from bih_pymc.priors.cholesky import triangular
from bih_pymc.priors.encompassing import Encompassing


class MixedFit(NamedTuple):
    """A mixed model at its pilot estimates."""

    regression: MixedRegression
    others: Array
    """The estimates of all parameters but the coefficients."""
    places: NDArray[np.intp] | slice
    """The model's rows that the regression has, since equal ones may be merged."""


def mixed_fit(data: GeneralizedSummary) -> MixedFit:
    """Restate a model with random effects."""
    spec = data.spec
    if not data.two_level:
        (rows, others), places = working_rows(data), data.rows.places
        rows = replace(rows, known_factor=data.fit.as_normal.errors)
        return MixedFit(
            MixedRegression(rows, whitened_effects(spec, others, places)), others, places
        )
    estimates, others = data.pilot_estimate().estimates, data.two_level.other_estimates
    eta = spec.likelihood.y - residuals_of(spec.blocks, spec.likelihood.y, estimates)
    rows = working_regression(
        spec.blocks, spec.likelihood, spec.likelihood.multipliers, estimates, eta, others[:1]
    )
    rows = replace(rows, known_factor=data.pilot_estimate().errors)
    return MixedFit(
        MixedRegression(rows, whitened_effects(spec, others)).at_modes(), others, slice(None)
    )


def working_rows(data: GeneralizedSummary) -> tuple[WorkingRegression, Array]:
    """Return the merged rows at the penalised fit, and its estimates of all but the coefficients."""
    fit, merged = data.fit, data.rows
    (estimates,), (others,) = fit.density.parameters_at(fit.density.mode[None])
    if not data.spec.likelihood.has_level:  # The columns without a coefficient have a zero.
        estimates = np.eye(data.spec.whole.size)[:, data.spec.kept] @ estimates
    blocks, aux_params = (
        [x.taking(merged.places) for x in data.spec.blocks],
        others[: fit.density.n_aux],
    )
    return working_regression(
        blocks, merged.likelihood, merged.counts, estimates, fit.eta, aux_params
    ), others


def student_rows(spec: RegressionSpec, data: LinearData) -> WorkingRegression:
    """Return the working regression at the posterior mode under Student-t errors."""
    from bih_pymc.models.generalized.solver import GlmSolver

    solver = GlmSolver(GeneralizedSummary(spec), resistant_fit=data)
    prior = cast("JointPrior", resolved(Encompassing(), data, ()).prior)
    density = solver.posterior(prior).find_mode(0.01)
    (estimates,), (aux_params,) = density.parameters_at(density.mode[None])
    likelihood = spec.likelihood
    eta = likelihood.y - residuals_of(spec.blocks, likelihood.y, estimates)
    return working_regression(
        spec.blocks, likelihood, likelihood.multipliers, estimates, eta, aux_params
    )


def whitened_effects(
    spec: RegressionSpec, others: Array, rows: np.ndarray | slice = slice(None)
) -> list[Effects]:
    """Return each grouping's effects for some rows, given the estimates of all but the coefficients."""
    factors = spec.covariances(spec.by_variable(others)).factors
    return [
        Effects(
            replace(each.grouping.clusters, codes=each.codes[rows]),
            each.columns[rows] @ factor,
            [block.taking(rows) for block in each.grouping.varying],
        )
        for each, factor in zip(spec.random_effects, factors, strict=True)
    ]


def pilot_coefficients(data: GeneralizedSummary) -> Array:
    return data.fit.mode_and_axes[0, : data.spec.predictor.size]


def pilot_factor(data: GeneralizedSummary) -> Array:
    """Return a triangular factor of the pilot fit's covariance of the coefficients."""
    density = data.fit.density
    return triangular(density.prior.cov_factor @ density.chol[: density.n_coefficients])


def with_changes(
    assessment: Assessment,
    spec: RegressionSpec,
    changes: proportionality.Changes,
    estimates: Array,
    words: AssumptionCheck,
) -> Assessment:
    """Add the check that the tested effects stay the same over time, or over the cutpoints."""
    inflation, adjustment = np.ones(len(estimates)), assessment.adjustment
    if adjustment:
        inflation = adjustment.error_ratios(np.eye(len(estimates))) ** 2
    found = partial(
        proportionality.varying_effects, changes, estimates, dict(_terms(spec)), inflation, words
    )
    return assessment._replace(on_contrasts=found)


def _terms(spec: RegressionSpec) -> Iterator[tuple[str, Array]]:
    """Yield the name and the contrasts of each term, in the coefficients that the user names."""
    unit, start, empty = np.eye(spec.whole.size), 0, sorted(spec.whole.variables[0].empty)
    for block in spec.blocks:
        contrasts = unit[start : (start := start + len(block.labels))]
        if not block.number and start == len(block.labels):  # This term holds the level.
            contrasts = np.delete(contrasts, empty, axis=0)
            contrasts = helmert(len(contrasts)) @ contrasts
        if len(contrasts):
            name = ":".join(x.name for x in (*block.factors, block.number) if x is not None)
            yield name, contrasts[:, spec.kept]
