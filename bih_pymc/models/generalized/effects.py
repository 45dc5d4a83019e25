"""A mixed model's random effects, in the form that `probability/effects` integrates out.

With Z the sparse design of all effects u, a row's linear predictor is `eta + Z @ u`. Their gradient
is `Z.T @ score` and their precision `Z.T @ diag(curvature) @ Z`, each plus the normal prior's. The
*score* is the derivative of a row's log likelihood by `eta`, and the *curvature* is minus the second.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from bih_pymc.data.design import chunks
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array
from bih_pymc.models.regression.likelihood import Likelihood
from bih_pymc.models.regression.random_effects import RandomEffects
from bih_pymc.probability.constants import CACHED_BATCH_SIZE
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.effects.conditional import Evaluation, Subset
from bih_pymc.probability.effects.laplace import LaplaceApproximation
from bih_pymc.probability.effects.lattice import ClusteredEffects, Clusters
from bih_pymc.probability.effects.sparsity import SparsityPattern
from bih_pymc.probability.newton import Indices

_MOST_PRODUCTS = 3e8
"""In one factorisation. Two fully crossed groupings may have about 1,200 effects in the smaller."""


class EffectsDesign:
    """The m effects of all groupings as one vector, and the sparse matrices that link them to the rows.

    The *leading* grouping is the one with the most clusters. Its effects come first, and the rows are
    sorted by it. Its clusters are independent given the other effects, and in this order nested
    groupings leave the precision's Cholesky factor as sparse as the precision.
    """

    def __init__(
        self, groupings: Sequence[RandomEffects], rows: Indices, counts: Array, categories: int = 1
    ) -> None:
        """Keep some `rows` of the model, each of which stands for `counts` equal ones."""
        ranked = sorted(groupings, key=lambda each: (-each.shape[0], each.suffix))
        ends = np.cumsum([0, *(math.prod(each.shape) for each in ranked)]).tolist()
        self.leading_index, self.size = groupings.index(ranked[0]), ends[-1]
        """The index of the leading grouping, and m."""
        self.spans = [slice(*ends[k : k + 2]) for k in map(ranked.index, groupings)]
        """Where each grouping's effects stand in the vector, cluster by cluster."""
        order = np.argsort(ranked[0].codes[rows], kind="stable")
        self.rows, self.counts = rows[order], counts[order]
        self.has_counts = bool((counts != 1).any())
        self.cluster_sizes = np.bincount(ranked[0].codes[rows])
        self.leading_columns = [
            None if (z == 1).all() else z for z in ranked[0].columns[self.rows].T
        ]
        """The predictor of each effect of a leading cluster; None for an intercept."""
        places = [
            np.arange(self.size)[span].reshape(each.shape)
            for each, span in zip(groupings, self.spans, strict=True)
        ]
        # Each row has a value of Z at each of the few effects that are `used` by it.
        z = np.hstack([each.columns for each in groupings])[self.rows]
        used = np.hstack([x[each.codes] for each, x in zip(groupings, places, strict=True)])
        used = used[self.rows]
        weighted, touches = z * self.counts[:, None], _by_row(np.ones_like(z), used, self.size)
        self.z, self.sums = (
            _by_row(z, used, self.size),
            _by_row(weighted, used, self.size).T.tocsr(),
        )
        """Z, of shape (rows, m), and `Z.T @ diag(counts)`."""
        linked = sparse.csr_array(touches.T @ touches, dtype=bool)
        self.pattern = _pattern(linked)
        i, j = np.tril_indices(z.shape[1])
        entries = self.pattern.places(used[:, i], used[:, j])
        self.products = _by_row(weighted[:, i] * z[:, j], entries, self.pattern.entries).T.tocsr()
        """Maps the rows' curvatures to the entries of `Z.T @ diag(counts * curvatures) @ Z`."""
        self.categories, self._parts = categories, (z, entries) if categories > 1 else ()
        """How many consecutive rows hold one observation."""
        self.blocks = [self.pattern.places(x[:, :, None], x[:, None]) for x in places]
        """For each grouping, where the matrix of each cluster's effects stands among the entries: (c, q, q)."""
        components = sparse.csgraph.connected_components(linked)[1]
        self.clusters = Clusters(self.blocks[self.leading_index], components)

    @cached_property
    def _pair_products(self) -> sparse.csr_array:
        """The `products` of the differences between each two categories of an observation."""
        z, entries = (x.reshape(-1, self.categories, x.shape[1]) for x in self._parts)
        (a, b), (i, j) = np.triu_indices(self.categories, 1), np.tril_indices(z.shape[2])
        differences = z[:, a] - z[:, b]
        values = (
            differences[..., i] * differences[..., j] * self.counts[:: self.categories, None, None]
        )
        places = entries[:, a].reshape(-1, len(i)).astype(np.intp)
        return _by_row(values.reshape(places.shape), places, self.pattern.entries).T.tocsr()

    def precision(self, curvatures: Array) -> Array:
        """Return the likelihood's precision of the effects (n, entries), given the rows' curvatures.

        Among categories with the probabilities p, each pair's difference has the curvature `p[a] * p[b]`.
        """
        if self.categories == 1:
            return times(self.products, curvatures)
        chances = curvatures.reshape(len(curvatures), -1, self.categories)
        a, b = np.triu_indices(self.categories, 1)
        return times(
            self._pair_products, (chances[..., a] * chances[..., b]).reshape(len(chances), -1)
        )

    def row_sds(self, factors: Array) -> Array:
        """Return the SD of each row's predictor (n, rows), given the precisions' factors (n, entries)."""
        # The entries are a lower triangle: twice their sum counts the diagonal once too often.
        covariances = self.pattern.covariances(factors)
        squares = times(self.z.power(2), self.pattern.diagonal(covariances))
        return np.sqrt((2 * (covariances @ self.products) / self.counts - squares).clip(0))


@dataclass
class RowEffects(ClusteredEffects):
    """The effects' prior times the likelihood, less its `log_normalizer`, given each of n points."""

    design: EffectsDesign
    likelihood: Likelihood
    matrix: Array
    """The fixed design, of shape (p, rows). It and the `likelihood` have the `design.rows`."""
    coefficients: Array
    """Of shape (n, p)."""
    aux_params: Array
    """Of shape (n, auxiliary parameters)."""
    whiteners: Sequence[Array]
    """The inverse of the Cholesky factor of each grouping's covariance, of shape (n, q, q)."""

    def __post_init__(self) -> None:
        self.pattern, self.is_normal = self.design.pattern, self.likelihood.is_normal

    def taking(self, subset: Subset) -> Self:
        whiteners = [whitener[subset] for whitener in self.whiteners]
        coefficients, aux_params = self.coefficients[subset], self.aux_params[subset]
        return replace(self, coefficients=coefficients, aux_params=aux_params, whiteners=whiteners)

    @cached_property
    def _fixed_part(self) -> Array:
        return self.coefficients @ self.matrix

    def predictors(self, effects: Array) -> Array:
        """Return each row's linear predictor, of shape (n, rows)."""
        return self._fixed_part + times(self.design.z, effects)

    def whitened(self, effects: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Yield each grouping's span, its whitener, and its whitened effects (n, clusters, q)."""
        for span, whitener in zip(self.design.spans, self.whiteners, strict=True):
            by_cluster = effects[:, span].reshape(len(effects), -1, whitener.shape[1])
            yield span, whitener, _matmul(by_cluster, whitener.mT)

    def log_priors(self, effects: Array) -> Array:
        terms = np.empty_like(effects)
        for span, whitener, standardised in self.whitened(effects):
            terms[:, span] = (_log_normalizers(whitener)[:, None] - standardised**2 / 2).reshape(
                len(standardised), -1
            )
        return terms

    def likelihood_at(self, effects: Array) -> Evaluation:
        """Return the likelihood's part of `evaluate`."""
        eta = self.predictors(effects)
        score, curvature = self.likelihood.score_and_curvature(eta, self.aux_params)
        logs = self.likelihood.logp(eta, self.aux_params) @ self.design.counts
        # An outlier under heavy tails has a negative curvature, which could spoil the precision.
        return Evaluation(effects, logs, times(self.design.sums, score), curvature.clip(0))

    def likelihood_precision(self, at: Evaluation) -> Array:
        """Return the likelihood's part of `precision`."""
        return self.design.precision(at.curvature)

    def evaluate(self, effects: Array) -> Evaluation:
        _, logs, gradient, curvature = self.likelihood_at(effects)
        for span, whitener, standardised in self.whitened(effects):
            gradient[:, span] -= _matmul(standardised, whitener).reshape(len(standardised), -1)
            logs += (
                standardised.shape[1] * _log_normalizers(whitener).sum(axis=1)
                - np.einsum("ncq,ncq->n", standardised, standardised) / 2
            )
        # `fmax` turns NaN into minus infinity.
        return Evaluation(effects, np.fmax(logs, -np.inf), gradient, curvature)

    def precision(self, at: Evaluation, rough_sds: Array) -> Array:
        entries = self.likelihood_precision(at)
        for block, whitener in zip(self.design.blocks, self.whiteners, strict=True):
            entries[:, block] += (whitener.mT @ whitener)[:, None]
        return entries

    def block_changes(
        self, at: Evaluation, moves: Sequence[Array], sums: sparse.csr_array
    ) -> Array:
        rows = sparse.csr_array(sums @ abs(self.design.z.T), dtype=bool) * self.design.counts

        def terms(effects: Array) -> Array:
            logs = self.likelihood.logp(self.predictors(effects), self.aux_params)
            return times(rows.tocsr(), logs) + times(sums, self.log_priors(effects))

        return (
            np.stack([terms(at.effects + move) for move in moves], axis=2)
            - terms(at.effects)[..., None]
        )

    def mean_gradient(self, laplace: LaplaceApproximation) -> Array:
        """Average each row's score at one SD to either side. The SD is capped at 2, against overflow."""
        eta, sds = self.predictors(laplace.modes), self.design.row_sds(laplace.factors).clip(max=2)
        below, at, above = (
            self.likelihood.score_and_curvature(eta + k * sds, self.aux_params).score
            for k in (-1, 0, 1)
        )
        return times(self.design.sums, (below + above) / 2 - at)

    def cluster_log_densities(self, effects: Array, moves: Sequence[Array]) -> Array:
        design, sizes = self.design, self.design.cluster_sizes
        # First each cluster's log prior at its nodes, and then the log likelihood of its rows.
        _, whitener, standardised = list(self.whitened(effects))[design.leading_index]
        logs = np.zeros_like(moves[0]) + _log_normalizers(whitener).sum(axis=1)[:, None, None]
        for i in range(len(moves)):
            moved = sum(whitener[:, i, j, None, None] * moves[j] for j in range(i + 1))
            logs -= (standardised[:, None, :, i] + moved) ** 2 / 2
        eta, firsts = self.predictors(effects)[:, None], sizes.cumsum() - sizes
        for nodes in chunks(logs.shape[1], 4 * CACHED_BATCH_SIZE // eta.size):
            moved = eta
            for move, column in zip(moves, design.leading_columns, strict=True):
                part = move[:, nodes].repeat(sizes, axis=2)
                moved = moved + (part if column is None else part * column)
            terms = self.likelihood.logp(moved, self.aux_params[:, None])
            if design.has_counts:
                terms *= design.counts
            logs[:, nodes] += np.add.reduceat(terms, firsts, axis=2)
        return logs


def _log_normalizers(whitener: Array) -> Array:
    """Return each effect's term (n, q) in the log of a normal prior's density at its centre."""
    return np.log(np.diagonal(whitener, axis1=1, axis2=2) / math.sqrt(2 * math.pi))


def _matmul(effects: Array, matrices: Array) -> Array:
    """Return `effects @ matrices`, which NumPy is slow at if each cluster has one effect."""
    return effects * matrices if matrices.shape[-1] == 1 else effects @ matrices


def times(matrix: sparse.csr_array, vectors: Array) -> Array:
    """Return the product with each of some vectors, in rows. A few long ones were measured quicker singly."""
    if len(vectors) <= 12 and matrix.nnz > 2000:
        return np.stack([matrix @ vector for vector in vectors])
    return np.ascontiguousarray((matrix @ vectors.T).T)


def _by_row(values: Array, columns: Indices, size: int) -> sparse.csr_array:
    """Return the matrix whose rows hold some values in some columns."""
    starts = np.arange(0, values.size + 1, values.shape[1])
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(values), size))


def _pattern(nonzero: sparse.csr_array) -> SparsityPattern:
    with suppress(UnsuitedError):
        if (pattern := SparsityPattern(nonzero)).work <= _MOST_PRODUCTS:
            return pattern
    raise DataError(
        "The groupings are crossed past the limit: all but the largest may have about 1,200 effects "
        "together, unless they are nested. Fit such a model with Bambi, and pass that to evaluate()."
    )
