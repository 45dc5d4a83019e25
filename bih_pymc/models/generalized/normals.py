"""The mode of all random effects and their sparse precision there, given the other parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array
from bih_pymc.models.regression.likelihood import Likelihood
from bih_pymc.models.regression.random_effects import RandomEffects
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.probability.sampling.sparsity import Pattern

_MOST_STEPS = 60
_FEW = 12
_MOST_PRODUCTS = 3e8
"""In one factorisation. Two fully crossed groupings may have about 1,200 effects in the smaller."""


class Given(NamedTuple):
    """What the other parameters fix, for each of some points."""

    eta: Array
    """The fixed part of each row's predictor."""
    aux_params: Array
    """The likelihood's further parameters."""
    whiteners: Sequence[Array]
    """The inverse of the Cholesky factor of each grouping's covariance."""


class Normals(NamedTuple):
    """For each point, the effects' mode and the entries of their precision's Cholesky factor."""

    modes: Array
    factors: Array


class EffectMatrix:
    """The effects of all groupings as one vector, with the rows sorted by the `leading` one.

    That has the most clusters and comes first, so its effects are independent given the others, and
    nested groupings leave the factor as sparse as the precision.
    """

    def __init__(self, random_effects: Sequence[RandomEffects], likelihood: Likelihood) -> None:
        ranked = sorted(random_effects, key=lambda each: (-each.shape[0], each.suffix))
        ends = np.cumsum([0, *(each.shape[0] * each.shape[1] for each in ranked)]).tolist()
        self.spans = [slice(*ends[k : k + 2]) for k in map(ranked.index, random_effects)]
        self.random_effects, self.leading, self.size = (
            random_effects,
            random_effects.index(ranked[0]),
            ends[-1],
        )
        self.order = np.argsort(ranked[0].codes, kind="stable")
        self.likelihood = likelihood.taking(self.order)
        places = [
            np.arange(self.size)[span].reshape(each.shape)
            for each, span in zip(random_effects, self.spans, strict=True)
        ]
        z = np.hstack([each.columns for each in random_effects])[self.order]
        used = np.hstack([x[each.codes] for each, x in zip(random_effects, places, strict=True)])[
            self.order
        ]
        self._design = _by_row(z, used, self.size)
        self._transposed, self._squares = self._design.T.tocsr(), self._design.power(2)
        touches = _by_row(np.ones_like(z), used, self.size)
        self.pattern = _pattern(sparse.csr_array(touches.T @ touches, dtype=bool))
        i, j = np.tril_indices(z.shape[1])
        entries = self.pattern.places(used[:, i], used[:, j])
        self._products = _by_row(z[:, i] * z[:, j], entries, self.pattern.entries).T.tocsr()
        self.blocks = [self.pattern.places(x[:, :, None], x[:, None]) for x in places]
        """For each grouping, where the matrix of each cluster's effects stands among the entries."""
        self.components = sparse.csgraph.connected_components(touches.T @ touches)[1]
        """A label for each effect. Those with different labels are independent."""

    def by_row(self, effects: Array) -> Array:
        """Return what some effects add to each row's predictor."""
        return _times(self._design, effects)

    def by_effect(self, values: Array) -> Array:
        """Return for each effect the sum of its rows' values, each times its column."""
        return _times(self._transposed, values)

    def row_sds(self, factors: Array) -> Array:
        """Return the SD of each row's predictor under the effects' normal."""
        covariances = self.pattern.covariances(factors)
        below = (covariances @ self._products) * 2
        return np.sqrt((below - _times(self._squares, self.pattern.diagonal(covariances))).clip(0))

    def fitted(self, given: Given, start: Array, tolerance: float) -> Normals:
        """Take Newton steps from a start for each point, until the last is shorter than `tolerance`, in SDs."""
        pattern, count = self.pattern, len(given.eta)
        modes, precisions = start.copy(), [x.mT @ x for x in given.whiteners]
        eta = given.eta + self.by_row(start)
        for _ in range(_MOST_STEPS):
            score, weight = self.likelihood.score_and_curvature(eta, given.aux_params)
            entries, gradient = _times(self._products, weight), self.by_effect(score)
            for span, block, precision in zip(self.spans, self.blocks, precisions, strict=True):
                entries[:, block] += precision[:, None]
                effects = modes[:, span].reshape(count, *block.shape[:2])
                gradient[:, span] -= (effects @ precision).reshape(count, -1)
            factors = pattern.factorized(entries)
            whitened = pattern.whitened(factors, gradient)
            step = pattern.coloured(factors, whitened)
            if self.likelihood.is_normal:
                return Normals(modes + step, factors)
            # Over a long move the weights change, so it is cut to its logarithm (Bach, 2010).
            move = self.by_row(step)
            longest = np.abs(move).max(axis=1, keepdims=True).clip(1)
            share = (1 + np.log(longest)) / longest
            modes += share * step
            if not ((whitened**2).sum(axis=1) > tolerance**2).any():
                break
            eta += share * move
        return Normals(modes, factors)


def _times(matrix: sparse.csr_array, vectors: Array) -> Array:
    """Return the product with each of some vectors, in rows. A few long ones are quicker one by one."""
    if len(vectors) <= _FEW:
        return np.stack([matrix @ vector for vector in vectors])
    return np.ascontiguousarray((matrix @ vectors.T).T)


def _by_row(values: Array, columns: NDArray[np.intp], size: int) -> sparse.csr_array:
    """Return the matrix whose rows hold some values in some columns."""
    starts = np.arange(0, values.size + 1, values.shape[1])
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(values), size))


def _pattern(nonzero: sparse.csr_array) -> Pattern:
    try:
        if (pattern := Pattern(nonzero)).work <= _MOST_PRODUCTS:
            return pattern
    except UnsuitedError:
        pass
    raise DataError(
        "The groupings are crossed past the limit: all but the largest may have about 1,200 effects "
        "together, unless they are nested. Fit such a model with Bambi, and pass that to evaluate()."
    )
