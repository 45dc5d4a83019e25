"""The checks for a hypothesis on how clusters differ: of their variances, and of their effects' shape."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bih_pymc.assumptions.checks import AssumptionCheck
from bih_pymc.assumptions.clusters import ClusterFits, ClusterVariances, cluster_variances
from bih_pymc.assumptions.shapes import ConstrainedEffects, shape_check
from bih_pymc.hypotheses import Array, Expression, Hypothesis, Variable
from bih_pymc.hypotheses.standardized import is_linear_given_variances
from bih_pymc.models.generalized.summary import GeneralizedSummary
from bih_pymc.models.regression.likelihoods import Gaussian, KnownVariances
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.univariate.restated import mixed_fit


def residual_variances(data: GeneralizedSummary) -> ClusterVariances:
    """Check that the clusters of a normal mixed model have one residual variance."""
    spec, (fit, _, places) = data.spec, mixed_fit(data)
    return cluster_variances(
        fit, [each.columns[places] for each in spec.random_effects], spec.request.robust
    )


def with_variances(data: GeneralizedSummary, variances: ClusterVariances) -> RegressionSpec:
    """Give each row the product of its clusters' multiples, such that `sigma2` is the mean variance."""
    spec, likelihood = data.spec, data.spec.likelihood
    assert isinstance(likelihood, Gaussian)
    codes = {each.grouping.clusters.name: each.codes for each in spec.random_effects}
    ratios = np.prod([own[codes[name]] for name, own in variances.multiples.items()], axis=0)
    mean, sigma2 = likelihood.total(ratios) / likelihood.cases, data.variances[spec.predictor.size]
    added = variances.lacking_squares * sigma2 * mean / likelihood.cases
    return replace(
        spec, likelihood=replace(likelihood, variance_ratios=ratios / mean, added_square=added)
    )


class _Estimates(NamedTuple):
    """The q random effects of each of c clusters, under the model and by their own rows alone."""

    cov: Array
    """That between the clusters, of shape (q, q)."""
    modes: Array
    """Of shape (c, q), as are the `own` estimates."""
    own: Array
    own_covs: Array
    """The covariances (c, q, q) of the own estimates, by the model."""
    dispersions: Array | float = 1.0
    """What multiplies those, by the spread of each cluster's rows."""
    is_discrete: bool = False

    def along(self, direction: Array, name: str, lower: Array, upper: Array) -> ConstrainedEffects:
        """Return one combination of the effects, with its bounds."""
        variance, crossed = direction @ self.cov @ direction, self.cov @ direction
        explained = np.linalg.solve(self.cov + self.own_covs, crossed) @ crossed
        errors = np.sqrt(self.own_covs @ direction @ direction * self.dispersions)
        sds = np.sqrt((variance - explained).clip(1e-12 * errors**2))
        sd, own, means = float(variance**0.5), self.own @ direction, self.modes @ direction
        return ConstrainedEffects(name, sd, own, errors, means, sds, self.is_discrete, lower, upper)


def _estimates(data: GeneralizedSummary) -> tuple[Array, list[_Estimates]]:
    """Return the estimates of the coefficients, and those of each grouping's effects."""
    spec, likelihood = data.spec, data.spec.likelihood
    if isinstance(likelihood, KnownVariances):
        coefficients, (tau,) = np.split(data.fit.mode_and_axes[0], [-1])
        own = likelihood.y - coefficients @ spec.matrix(np.arange(len(likelihood.y)))
        modes = own * tau**2 / (tau**2 + likelihood.variances)
        cov, own_covs = np.array([[tau**2]]), likelihood.variances[:, None, None]
        return coefficients, [_Estimates(cov, modes[:, None], own[:, None], own_covs)]
    (fit, others, places), found = mixed_fit(data), []
    factors = spec.covariances(spec.by_variable(others)).factors
    for each, whitened, factor in zip(spec.random_effects, fit.effects, factors, strict=True):
        fits = ClusterFits(fit, whitened.clusters, each.columns[places])
        as_written = each.uncentred(np.eye(len(factor)), np)
        factor = as_written @ factor
        modes = fit.modes(whitened) @ factor.T
        own, own_covs = (
            modes + fits.coefficients @ as_written.T,
            as_written @ fits.covariances @ as_written.T,
        )
        is_pooled = isinstance(likelihood, Gaussian) and likelihood.variance_ratios is None
        dispersions = fits.residual_variances.moderated() if is_pooled or fit.rows.pearson else 1.0
        is_discrete = not fit.rows.is_continuous
        found.append(_Estimates(factor @ factor.T, modes, own, own_covs, dispersions, is_discrete))
    return fit.rows.estimates, found


def shape_checks(
    data: GeneralizedSummary, hypotheses: Sequence[Hypothesis], has_wrong_errors: bool
) -> list[AssumptionCheck]:
    """Check each effect that some hypotheses constrain cluster by cluster."""
    clusters = data.spec.cluster_coefficients
    assert clusters is not None
    coefficients, groupings = _estimates(data)
    elements = clusters.matrix @ np.concatenate(
        [coefficients, *(each.modes.ravel() for each in groupings)]
    )
    values = (
        dict(enumerate(coefficients)) | data.variances | dict(enumerate(elements, clusters.start))
    )
    tables = clusters.split(np.array(clusters.positions)).values()
    overs = [f" over {each.grouping.clusters.name}" for each in data.spec.random_effects] or [""]

    def checks_of(rows: Sequence[Expression]) -> Iterator[AssumptionCheck]:
        linear = [row for row in rows if is_linear_given_variances(row, clusters.positions)]
        for variable, table, each, over in zip(
            clusters.variables, tables, groupings, overs, strict=True
        ):
            for direction, ends in _bounds(
                linear, table.reshape(each.modes.shape), values, each.modes
            ).items():
                effects = each.along(
                    np.array(direction), _in_words(direction, variable) + over, *ends
                )
                if check := shape_check(effects, has_wrong_errors):
                    yield check

    found = [
        replace(check, hypothesis=each.name) if check.changes_meaning else check
        for each in hypotheses
        for rows in _conjunctions(each)
        for check in checks_of(rows)
    ]
    doubted = {check.assumption for check in found if check.consequence}
    return list(dict.fromkeys(x for x in found if x.consequence or x.assumption not in doubted))


def _conjunctions(hypothesis: Hypothesis) -> Iterator[Sequence[Expression]]:
    """Yield the constraints of each alternative. "Someone does not" gives those of its complement."""
    regions = hypothesis.regions
    if len(regions) > 1 and all(len(region.rows) == 1 for region in regions):
        yield [-region.rows[0] for region in regions]
    else:
        yield from (region.rows for region in regions)


def _bounds(
    rows: Sequence[Expression], table: np.ndarray, values: Mapping[int, float], modes: Array
) -> dict[tuple[float, ...], Array]:
    """Return the lower and upper bounds (2, c) that some rows put on each combination of a cluster's effects.

    The `table` (c, q) has the position of each cluster's coefficients. Their `values` are at the `modes`.
    """
    found: dict[tuple[float, ...], Array] = {}
    for row in rows:
        named = {
            (k - table[0, 0]) // table.shape[1]
            for k in row.parameters
            if table[0, 0] <= k <= table[-1, -1]
        }
        if len(named) != 1 or not row.parameters <= values.keys():
            continue
        cluster, at = named.pop(), {k: np.array(values[k]) for k in row.parameters}
        steps = np.eye(table.shape[1] + 1)[1:]  # The first column moves nothing.
        moved = {
            k: at.get(k, 0) + step for k, step in zip(table[cluster].tolist(), steps, strict=True)
        }
        slack, *others = row.evaluate(at | moved)
        slopes = np.array(others) - slack
        unit = slopes[np.abs(slopes).round(9).argmax()]
        direction = (slopes / unit).round(6)
        ends = found.setdefault(
            tuple(direction.tolist()), np.tile([[-np.inf], [np.inf]], len(table))
        )
        bound = modes[cluster] @ direction - slack / unit
        if unit > 0:
            ends[0, cluster] = max(ends[0, cluster], bound)
        else:
            ends[1, cluster] = min(ends[1, cluster], bound)
    return found


def _in_words(direction: Sequence[float], variable: Variable) -> str:
    if len(variable.axes) == 1:
        return "the studies' effects"
    terms = tuple((k, weight) for k, weight in enumerate(direction) if weight)
    return f"the effects of {Expression(terms).spell(variable.axes[-1].labels)}"
