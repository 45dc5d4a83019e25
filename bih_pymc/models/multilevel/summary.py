"""The sufficient statistics of a two-level model: the cross-products within each cluster."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, sparse

from bih_pymc.data.clusters import ClusterDesign
from bih_pymc.data.design import Block, chunks, dense
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array, Axis, Parameters, Role, Variable, combine, parameter
from bih_pymc.models.linear.score_variance import ScoreVariances
from bih_pymc.models.linear.summary import VARIANCE, LinearSummary, regression_summary
from bih_pymc.models.multilevel.posterior import Products
from bih_pymc.priors.layout import FirstFit
from bih_pymc.probability.normal.hierarchy import lower_triangles

_CHUNK = 2**16
_COLLINEAR = 1e-10


@dataclass(frozen=True)
class ClusterSummary:
    """Cross-products of orthonormal predictors and of the residual, both from `pooled`."""

    pooled: LinearSummary
    products: Products
    effects: tuple[str, ...]
    basis: Array
    """Takes effects of the standardised varying predictors, which `products` has, to the user's."""

    @property
    def sample(self) -> str:
        """The sample size, as a report gives it."""
        return f"{self.pooled.sample} in {len(self.products.within):,} clusters"

    @cached_property
    def parameters(self) -> Parameters:
        """The fixed effects, the variance within clusters, and the covariance of their effects."""
        size, axis = len(self.pooled.estimates), Axis(self.effects, ordered=True)
        # A score's variance is sigma2 and that of its cluster's effects, averaged over the rows.
        weights = enumerate(self.moments.ravel().tolist(), start=size + 1)
        total = combine([(parameter(size), 1.0), *((parameter(k), x) for k, x in weights)])
        cov = Variable("V", (axis, axis), lends_labels=False, role=Role.VARIANCE)
        variables = [*self.pooled.coefficients, VARIANCE, cov]
        variances = ScoreVariances(dict.fromkeys(range(size), total), self.pooled.variance_ratios)
        parameters = Parameters(variables, variances, self.pooled.marginal_means)
        diagonal = size + 1 + np.arange(len(self.effects)) * (len(self.effects) + 1)
        parameters.bounds |= dict.fromkeys(diagonal.tolist(), VARIANCE.bounds)
        return parameters

    @property
    def variances(self) -> dict[int, float]:
        """The estimates of sigma2 and of the elements of V, by their positions."""
        sigma2, root = self.first_fit().variance, self.basis @ self.restricted_fit[0]
        values = [sigma2, *(sigma2 * root @ root.T).ravel().tolist()]
        return dict(enumerate(values, start=len(self.pooled.estimates)))

    @property
    def moments(self) -> Array:
        """The mean products of the varying predictors, as the user has them."""
        inverse = np.linalg.inv(self.basis)
        return inverse.T @ self.products.within.sum(axis=0) @ inverse / self.pooled.count

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader should know about the data."""
        return self.pooled.notes

    @cached_property
    def restricted_fit(self) -> tuple[Array, Array]:
        """By restricted maximum likelihood: a root of V over sigma2, and the products given it."""
        size, df = len(self.effects), self.pooled.df
        unit = self.pooled.mean_square()

        def fitted(x: Array) -> tuple[Array, Array, float]:
            root = lower_triangles(x[None], size)
            (joint,), (log_volume,) = self.products.collapsed(root)
            lengths = np.diagonal(np.linalg.cholesky(joint))
            deviance = log_volume + 2 * np.log(lengths[:-1]).sum()
            return root[0], joint, deviance + df * np.log(lengths[-1] ** 2 / unit / df)

        def deviance(x: Array) -> float:
            try:
                return fitted(x)[2]
            except np.linalg.LinAlgError:  # Rounding has left nothing, so turn back.
                return fitted(0 * x)[2] + 1

        bounds = [(-7, 10) if i == j else (-2e4, 2e4) for i in range(size) for j in range(i + 1)]
        best = optimize.minimize(deviance, np.zeros(len(bounds)), bounds=bounds, jac="3-point")
        return fitted(best.x)[:2]

    def first_fit(self, known_variance: float | None = None) -> FirstFit:
        """Return the generalised least-squares fit."""
        pooled, lower = self.pooled, np.linalg.cholesky(self.restricted_fit[1])
        variance = lower[-1, -1] ** 2 / pooled.df
        errors = pooled.inverse_root @ np.linalg.inv(lower[:-1, :-1]).T
        if variance < 1e-8 * pooled.mean_square():
            raise DataError(f"{pooled.outcome!r} does not vary within the clusters.")
        estimates = pooled.estimates + errors @ lower[-1, :-1]
        df = max(len(self.products.within) - 1, 3)
        errors, row_errors = errors * variance**0.5, pooled.inverse_root * variance**0.5
        return FirstFit(estimates, errors, variance, df, pooled.layout, row_errors)


def cluster_summary(design: ClusterDesign) -> ClusterSummary:
    """Fit the fixed effects as if there were no clusters, and sum the products within each."""
    (grouping,) = design.groupings
    pooled = regression_summary(design.fixed, grouping.clusters)
    basis = _standardising(grouping.varying, pooled.count)
    return ClusterSummary(pooled, _products(design, pooled, basis), grouping.effects, basis)


def _standardising(varying: list[Block], count: int) -> Array:
    """Return the matrix that centres the varying predictors, and makes them uncorrelated z-scores.

    On a predictor far from zero, such as a year, intercepts and slopes would be all but collinear.
    V's prior would then depend on the origin, and its posterior would have two modes.
    """
    labels = [label for block in varying for label in block.labels]
    size, root = len(labels), np.zeros((len(labels), len(labels)))
    for chunk in chunks(count, _CHUNK):
        root = np.linalg.qr(np.vstack([root, dense(varying, chunk)]), mode="r")
    if (np.abs(np.diagonal(root)) <= _COLLINEAR * np.linalg.norm(root, axis=0)).any():
        raise DataError(f"The effects that vary between clusters are collinear: {listing(labels)}.")
    # An intercept, or else one for each level of a factor, stays as it is.
    kept = 0 if varying[0].number else len(varying[0].labels)
    rest = root[kept:, kept:] / np.sqrt(count - 1)
    sds = np.linalg.norm(rest, axis=0)
    _, values, axes = np.linalg.svd(rest / sds)
    basis = np.eye(size)
    basis[kept:, kept:] = axes.T / values @ axes / sds[:, None]
    means = np.linalg.solve(root[:kept, :kept], root[:kept, kept:])
    basis[:kept, kept:] = -means @ basis[kept:, kept:]
    return basis


def _products(design: ClusterDesign, pooled: LinearSummary, basis: Array) -> Products:
    (grouping,), outcome = design.groupings, design.fixed.outcome.values
    clusters = grouping.clusters
    sums, total = np.zeros(()), np.zeros(())
    for chunk in chunks(len(outcome), _CHUNK):
        x, z = dense(design.fixed.blocks, chunk), dense(grouping.varying, chunk) @ basis
        codes = clusters.codes[chunk]
        both = np.column_stack([x @ pooled.inverse_root, outcome[chunk] - x @ pooled.estimates])
        places, wide = (codes, np.arange(len(codes))), np.hstack([z, both])
        members = (sparse.coo_array((x, places), (len(clusters), len(codes))) for x in z.T)
        sums = sums + np.stack([weights @ wide for weights in members], axis=1)
        total = total + both.T @ both
    within, between = np.split(sums, [z.shape[1]], axis=2)
    return Products(np.ascontiguousarray(within), np.ascontiguousarray(between), total)
