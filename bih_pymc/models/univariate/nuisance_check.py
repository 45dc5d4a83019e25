"""Whether a precision or a share of zeros changes with the predictors, and the model in which it does.

1. A score test from the outer products of the rows' scores screens the plain fit at little cost.
2. That test is too eager in small samples. So if it objects, the model with slopes is fitted, and the
   likelihood ratio decides.
3. The slopes' prior SD grows with the evidence for them, as the weight of a sandwich does.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from scipy.special import chdtrc

from bih_pymc.assumptions.checks import AssumptionCheck, weight_of
from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.density import PriorDensity
from bih_pymc.models.generalized.summary import GeneralizedSummary
from bih_pymc.models.regression.nuisance_slopes import WithNuisanceSlopes

_MOST_SLOPES = 20
"""Each is a dimension of the posterior. Past so many, the one direction that the score test finds is kept."""
_SHIFT_SD = 1.5
"""The prior SD of a row's logarithm or logit. A precision may then well differ twentyfold between groups."""
_STEP = 1e-4
"""Of the central differences, on the scale of a log, a logit or a prior's normal score."""


class Extension(NamedTuple):
    """The fit that a model goes on with, and the record of the check."""

    data: GeneralizedSummary
    check: AssumptionCheck


def with_nuisance_slopes(data: GeneralizedSummary, is_wanted: bool | None) -> Extension | None:
    """Check a plain fit. The slopes are added as the evidence says, unless it `is_wanted` or not."""
    likelihood, rows = data.spec.likelihood, data.rows
    if not isinstance(likelihood, WithNuisanceSlopes):
        return None
    centre = rows.matrix @ rows.counts / rows.counts.sum()
    whitener = _whitener(rows.matrix.T - centre, rows.counts)
    if not (count := whitener.shape[1]):
        return None
    statistic, direction = _score_test(data, (rows.matrix.T - centre) @ whitener)
    p_value = float(chdtrc(count, statistic))
    if count > _MOST_SLOPES:
        whitener = whitener @ direction[:, None] / np.linalg.norm(direction)

    def fitted(weight: float) -> GeneralizedSummary:
        sd = weight * _SHIFT_SD / whitener.shape[1] ** 0.5
        varying = replace(likelihood, whitening=(centre, whitener), slope_sd=sd)
        design = data.spec.matrix(np.arange(len(likelihood.y))).T
        return GeneralizedSummary(replace(data.spec, likelihood=varying.moved_to(design, None)))

    full = None
    if weight_of(p_value) or is_wanted:
        full, size = fitted(1.0), rows.counts.sum()
        # This factor is roughly Bartlett's correction for small samples.
        ratio = (
            2 * (_log_likelihood(full) - _log_likelihood(data)) * max(1 - 2 * (count + 1) / size, 0)
        )
        p_value = max(p_value, float(chdtrc(count, max(ratio, 0))))
    name = likelihood.nuisance
    check = AssumptionCheck(f"one {name}", p_value, f"the {name} changes with the predictors")
    if not (full and (weight := weight_of(p_value, is_wanted))):
        return Extension(data, check)
    if shown := weight_of(p_value, data.spec.request.robust):
        check = replace(check, weight=shown, action=f"the {name} has slopes of its own")
    return Extension(full if weight == 1 else fitted(weight), check)


def _whitener(centred: Array, counts: Array) -> Array:
    """Return the matrix that takes some columns (rows, p) to independent ones of variance 1."""
    scaled = centred * np.sqrt(counts / counts.sum())[:, None]
    sds = np.where(np.ptp(centred, axis=0) > 0, np.linalg.norm(scaled, axis=0), np.inf)
    values, axes = np.linalg.eigh((scaled / sds).T @ (scaled / sds))
    return (axes / sds[:, None])[:, values > 1e-12] / np.sqrt(values[values > 1e-12])


def _score_test(data: GeneralizedSummary, whitened: Array) -> tuple[float, Array]:
    """Regress ones on the rows' scores by all parameters. Return the statistic, and the slopes' step."""
    fit, rows = data.fit, data.rows
    likelihood, density = cast("WithNuisanceSlopes", rows.likelihood), fit.density
    moves = _STEP * np.eye(len(density.mode))[density.n_coefficients :][: density.n_aux]
    others = density.parameters_at(density.mode + np.vstack([0 * moves[0], moves, -moves]))[1][
        :, : density.n_aux
    ]
    shifted = replace(likelihood, whitened=np.ones((len(fit.eta), 1)))

    def scores(own: WithNuisanceSlopes, aux_params: Array) -> Array:
        eta = np.broadcast_to(fit.eta, (len(aux_params), len(fit.eta)))
        above, below = np.split(own.logp(eta, aux_params) + own.log_normalizer(aux_params), 2)
        return (above - below).T / (2 * _STEP)

    by_slopes = whitened * scores(shifted, np.column_stack([others[[0, 0]], [_STEP, -_STEP]]))
    by_coefficients = (
        np.column_stack([np.ones(len(whitened)), whitened]) * fit.derivatives.score[:, None]
    )
    roots = np.sqrt(rows.counts)
    known = np.hstack([by_coefficients, scores(likelihood, others[1:])]) * roots[:, None]
    rest = by_slopes * roots[:, None]
    rest -= known @ np.linalg.lstsq(known, rest)[0]
    step = np.linalg.lstsq(rest, roots)[0]
    return float(roots @ rest @ step), step


def _log_likelihood(data: GeneralizedSummary) -> float:
    density = data.fit.density
    return float(
        (
            density.log_density(density.mode[None])
            - PriorDensity.log_density(density, density.mode[None])
        )[0]
    )
