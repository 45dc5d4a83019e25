"""The checks of a mixed model, and the adjustment that follows.

1. For each grouping, a score test asks whether the slope of a predictor varies between its clusters,
   although no bracket has it (Lin, 1997). The residuals are checked as those of any regression, and the
   clusters' effects for a variance that changes with a predictor.
2. Given its variances, a mixed model is a regression with a further row for each random effect, which
   pulls it to zero (Henderson, 1975). With the effects partialled out of the design, the rows of a cluster
   and those of the effects within it are one unit of a sandwich. Crossed effects keep the model's variance.
3. What the model lacks can only add variance. So a sandwich is never taken to be below the model's
   covariance, and the excesses of several groupings add up.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import fdtrc

from bih_pymc.assumptions.adjustment import Adjustment, Assessment
from bih_pymc.assumptions.checks import AssumptionCheck, least_of
from bih_pymc.assumptions.predictors import Predictors
from bih_pymc.assumptions.rows import Request, variance_checks, weighted
from bih_pymc.assumptions.sandwich import Sandwich, Units, matrix_power, sandwich_of
from bih_pymc.assumptions.variances import variance_trend
from bih_pymc.assumptions.working import WorkingRegression, clustered
from bih_pymc.data.columns import Factor
from bih_pymc.data.design import Block, dense
from bih_pymc.hypotheses import Array

ONE_VARIANCE = "one variance of"


class Effects(NamedTuple):
    """The q random effects of one grouping, made standard normal by their estimated covariance."""

    clusters: Factor
    columns: Array
    """Their predictors, of shape (rows, q)."""
    varying: Sequence[Block]
    """The terms in the grouping's brackets."""

    @property
    def matrix(self) -> sparse.csr_array:
        """Z, with the q effects of each cluster side by side."""
        count, size = self.columns.shape
        places = self.clusters.codes.astype(np.intp)[:, None] * size + np.arange(size)
        parts = self.columns.ravel(), places.ravel(), np.arange(count + 1) * size
        return sparse.csr_array(parts, (count, len(self.clusters) * size))


@dataclass(frozen=True, eq=False)
class MixedRegression:
    """A working regression whose scores are those at the modes of some random `effects`."""

    rows: WorkingRegression
    effects: Sequence[Effects]

    @cached_property
    def precisions(self) -> Array:
        return self.rows.counts * self.rows.curvatures

    @cached_property
    def _z(self) -> sparse.csr_array:
        return sparse.hstack([each.matrix for each in self.effects], format="csr")

    def modes_for(self, values: Array) -> Array:
        """Return the effects (m, k) that the model would fit to each column of some values (rows, k)."""
        weighted_z = self._z.T.multiply(self.precisions).tocsr()
        precision = weighted_z @ self._z + sparse.eye_array(self._z.shape[1])
        return scipy.sparse.linalg.splu(precision.tocsc(), "MMD_AT_PLUS_A").solve(
            weighted_z @ values
        )

    def at_modes(self) -> "MixedRegression":
        """Fit the effects to normal errors whose scores do not have them yet."""
        scores, curvatures = self.rows.scores, self.rows.curvatures
        fitted = self._z @ self.modes_for(scores / curvatures)
        return replace(self, rows=replace(self.rows, scores=scores - curvatures * fitted))

    def information(self, each: Effects) -> Array:
        """Return what each cluster's rows tell of each of its effects, of shape (clusters, q)."""
        return np.column_stack(
            [_sums(each.clusters, self.precisions * z**2) for z in each.columns.T]
        )

    def modes(self, each: Effects) -> Array:
        """Return the effects of a grouping (clusters, q). At their mode they equal their rows' scores."""
        scores = self.rows.counts * self.rows.scores
        return np.column_stack([_sums(each.clusters, scores * z) for z in each.columns.T])

    @cached_property
    def leverages(self) -> Array:
        """Roughly the share of each row's variance that the effects and the coefficients take up."""
        shares = len(self.rows.estimates) / self.rows.counts.sum()
        for each in self.effects:
            variances = 1 / (1 + self.information(each))
            shares += self.rows.curvatures * np.vecdot(
                each.columns**2, variances[each.clusters.codes]
            )
        return np.minimum(shares, 0.99)

    @cached_property
    def _partialled(self) -> tuple[Array, Array, Array]:
        """A factor of the coefficients' covariance, and the whitened design of the rows and the effects."""
        design = dense(self.rows.blocks, slice(0, len(self.rows.scores))) @ self.rows.cov_factor
        of_effects = self.modes_for(design)
        design -= self._z @ of_effects
        information = design.T * self.precisions @ design + of_effects.T @ of_effects
        whitener = np.linalg.inv(np.linalg.cholesky(information)).T
        return self.rows.cov_factor @ whitener, design @ whitener, of_effects @ whitener

    def sandwich(self, clusters: Factor) -> Sandwich:
        """Return the sandwich over some clusters, raised to the model's covariance where it is below."""
        (cov_factor, design, of_effects), rows = self._partialled, self.rows
        weights = np.ones(len(design)) if rows.weights is None else rows.weights
        parts = [
            (
                design * np.sqrt(rows.curvatures[:, None]),
                design * rows.scores[:, None],
                rows.counts,
                weights,
                clusters.codes,
            )
        ]
        ends = np.cumsum([len(each.clusters) * each.columns.shape[1] for each in self.effects])
        for each, own in zip(self.effects, np.split(of_effects, ends[:-1]), strict=True):
            if (owners := _owners(each.clusters, clusters)) is not None:
                size, modes = each.columns.shape[1], self.modes(each).ravel()
                parts.append(
                    (
                        own,
                        own * modes[:, None],
                        np.ones(len(own)),
                        np.ones(len(own)),
                        owners.repeat(size),
                    )
                )
        whole = sandwich_of(cov_factor, [_units(parts)])
        values, axes = np.linalg.eigh(whole.ratio)
        in_model = sandwich_of(cov_factor, [_units(parts[1:])]) if parts[1:] else None
        return replace(
            whole, ratio=axes * values.clip(1) @ axes.T, is_floored=True, in_model=in_model
        )


def _units(parts: Sequence[tuple[Array, Array, Array, Array, NDArray[np.integer]]]) -> Units:
    """Join some rows into clusters. Each part has their design, scores, counts, weights and clusters."""
    design, scores, counts, weights, codes = map(np.concatenate, zip(*parts, strict=True))
    order, sizes = codes.argsort(kind="stable"), np.bincount(codes)
    rows = Units(
        design[order], scores[order], np.ones(len(order), np.intp), counts[order], weights[order]
    )
    return clustered(rows, sizes[sizes > 0])


def _sums(clusters: Factor, values: Array) -> Array:
    return np.bincount(clusters.codes, values, len(clusters))


def _one_of_each[T: np.generic](clusters: Factor, values: NDArray[T]) -> NDArray[T] | None:
    """Return each cluster's value, if all of its rows have the same."""
    one_of_each = np.empty(len(clusters), values.dtype)
    one_of_each[clusters.codes] = values
    return one_of_each if (one_of_each[clusters.codes] == values).all() else None


def _owners(inner: Factor, outer: Factor) -> NDArray[np.signedinteger] | None:
    """Return the outer cluster of each inner one, if they are nested."""
    return _one_of_each(inner, outer.codes)


def _candidate_slopes(predictors: Predictors, each: Effects) -> Iterator[tuple[str, Array]]:
    """Yield the columns that vary within the clusters and stand in no bracket, by the name of their term."""
    own = Predictors(each.varying, predictors.counts)
    for name, values in predictors.numbers.items():
        if name not in own.numbers:
            yield name, values
    known = [set(name.split(":")) for name in own.groupings]
    for name, cells in predictors.groupings.items():
        if set(name.split(":")) not in known and _one_of_each(each.clusters, cells) is None:
            levels = np.flatnonzero(np.bincount(cells))
            for level in levels[1:] if len(levels) == 2 else levels:
                yield name, (cells == level).astype(float)


def _slope_check(fit: MixedRegression, each: Effects) -> AssumptionCheck | None:
    """Test whether the clusters' scores for a slope vary more than the residuals explain, by an F ratio."""
    clusters, precisions, rows = each.clusters, fit.precisions, fit.rows
    totals, scores = _sums(clusters, precisions).clip(1e-300), rows.counts * rows.scores
    residual_df = float(rows.counts @ (1 - fit.leverages))
    dispersion = float(rows.counts @ rows.residuals**2) / residual_df if rows.is_continuous else 1.0
    tests = []
    for name, values in _candidate_slopes(rows.predictors, each):
        within = values - (_sums(clusters, precisions * values) / totals)[clusters.codes]
        information = _sums(clusters, precisions * within**2)
        if not (total := information.sum()) > 1e-12 * (precisions @ values**2):
            continue
        shares, sums = information / total, _sums(clusters, scores * within)
        df = 1 / float(shares @ shares) - 1
        if df < 0.5:  # One cluster has nearly all that is known of this slope.
            continue
        ratio = float(
            ((sums - shares * sums.sum()) ** 2).sum() / (total * (1 - shares @ shares)) / dispersion
        )
        rest = max(residual_df - df, 1) if rows.is_continuous else 1e9
        tests.append((name, fdtrc(df, rest, ratio * rest / max(rest + df * (1 - ratio), 1e-9))))
    if not tests:
        return None
    place, p_value = least_of([p for _, p in tests])
    term = tests[place][0]
    finding = f"the effect of {term} varies between the clusters of {clusters.name}"
    fuller = f"add {term} to the bracket of {clusters.name}, as in ({term} | {clusters.name})"
    return AssumptionCheck(
        f"one slope for each {clusters.name}", p_value, finding, fuller_model=fuller
    )


def _effect_check(fit: MixedRegression, each: Effects) -> AssumptionCheck | None:
    """Test whether the first effect of a grouping has one variance, whatever its clusters' predictors."""
    clusters, information = each.clusters, fit.information(each)[:, 0]
    firsts = np.empty(len(clusters), np.intp)
    firsts[clusters.codes] = np.arange(len(clusters.codes))
    between = [
        block.taking(firsts)
        for block in fit.rows.blocks
        if (not block.factors or _one_of_each(clusters, block.cells) is not None)
        and (not block.number or _one_of_each(clusters, block.number.values) is not None)
    ]
    if not information.all():
        return None
    residuals = fit.modes(each)[:, 0] * np.sqrt(1 + 1 / information)
    ones = np.ones(len(clusters))
    means = WorkingRegression(
        between, np.zeros(sum(len(x.labels) for x in between)), residuals, ones, ones
    )
    if not between or len(clusters) <= len(means.estimates):
        return None
    left = (1 - means.leverages).clip(1e-12)
    trend = variance_trend(
        residuals / np.sqrt(left), left, Predictors(between, ones), means.kurtosis
    )
    if trend is None:
        return None
    finding = f"the variance between the clusters of {clusters.name} changes with {trend.predictor}"
    return AssumptionCheck(f"{ONE_VARIANCE} {clusters.name}", trend.p_value, finding)


def _least(checks: Iterable[AssumptionCheck | None]) -> AssumptionCheck | None:
    """Return the clearest of some like checks, allowing for their number."""
    if not (made := [check for check in checks if check]):
        return None
    place, p_value = least_of([check.p_value for check in made])
    return replace(made[place], p_value=p_value)


def assessed_mixed(
    fit: MixedRegression, request: Request, views: Sequence[MixedRegression] = ()
) -> Assessment:
    """Check the slopes and the variances, and adjust by a sandwich over each grouping at fault.

    The slopes and the effects are tested on some `views` of the fit, if it has no terms of its own.
    """
    finest = max(fit.effects, key=lambda each: (len(each.clusters), each.clusters.name)).clusters
    found = [
        (each.clusters, _least(check(view, view.effects[k]) for view in views or [fit]))
        for k, each in enumerate(fit.effects)
        for check in (_slope_check, _effect_check)
    ]
    rows = replace(fit.rows, known_leverages=fit.leverages)
    if len(finest) < rows.counts.sum():  # An effect for each row leaves no dispersion to check.
        found += [(finest, check) for check in variance_checks(rows, request.remedy)]
    tested = [] if request.weights else [(clusters, check) for clusters, check in found if check]
    checks = [(x, weighted(check, request.robust, x.name, len(tested))) for x, check in tested]
    if request.clusters:
        checks.append((request.clusters, request.stated_over(request.clusters.name)))
    if request.robust or (request.weights and request.robust is None):
        checks += [(x.clusters, request.stated_over(x.clusters.name)) for x in fit.effects]
    groupings = {clusters.name: clusters for clusters, _ in checks}
    weights = {name: max(x.weight for own, x in checks if own.name == name) for name in groupings}
    ratio, sandwiches = np.eye(len(fit.rows.estimates)), []
    for name, clusters in groupings.items():
        # A sandwich over larger clusters has all that one over the clusters within them would add.
        outer = (
            weights[other.name]
            for other in groupings.values()
            if weights[other.name]
            and (len(other), other.name) < (len(clusters), name)
            and _owners(clusters, other) is not None
        )
        if (weight := weights[name] - max(outer, default=0)) > 0:
            sandwiches.append((weight, sandwich := fit.sandwich(clusters)))
            ratio += matrix_power(sandwich.ratio, weight) - np.eye(len(ratio))
    recorded = tuple(check for _, check in checks)
    if not sandwiches:
        return Assessment(recorded)
    return Assessment(
        recorded, Adjustment(fit.rows.estimates, sandwiches[0][1].cov_factor, ratio, sandwiches)
    )
