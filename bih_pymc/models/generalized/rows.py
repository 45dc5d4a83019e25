"""The rows of a model, arranged so that its likelihood is quick to evaluate."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.effects import EffectsDesign
from bih_pymc.models.generalized.normal_effects import NormalProducts
from bih_pymc.models.regression.likelihood import Likelihood
from bih_pymc.models.regression.likelihoods import Gaussian
from bih_pymc.models.regression.spec import RegressionSpec


@dataclass(frozen=True, eq=False)
class ModelRows:
    """The model's rows with equal ones merged, and sorted by cluster if there are random effects."""

    spec: RegressionSpec
    likelihood: Likelihood
    """That of the rows as they are arranged here."""
    matrix: Array
    """Maps coefficients to linear predictors, in the shape (coefficients, rows)."""
    counts: Array
    """How many observations each one stands for, times any sampling weight. Every sum is weighted by it."""
    effects: EffectsDesign | None
    places: NDArray[np.intp]
    """For each, the first of the model's rows that it stands for."""

    @classmethod
    def of(cls, spec: RegressionSpec) -> Self:
        """Arrange the rows of a model. A partial likelihood compares its rows, so it keeps them all."""
        rows, counts = np.arange(len(spec.likelihood.y)), spec.likelihood.multipliers
        counts = np.ones(len(rows)) if counts is None else counts
        if not spec.likelihood.is_partial and (patterns := _row_patterns(spec)) is not None:
            rows, counts = np.unique(patterns, return_index=True)[1], np.bincount(patterns, counts)
        effects = (
            EffectsDesign(spec.random_effects, rows, counts, spec.likelihood.rows_each)
            if spec.random_effects
            else None
        )
        if effects:
            rows, counts = effects.rows, effects.counts
        return cls(spec, spec.likelihood.taking(rows), spec.matrix(rows), counts, effects, rows)

    @cached_property
    def normal_products(self) -> NormalProducts | None:
        """The cross-products, if the model has random effects and a normal outcome."""
        if self.effects is None or not (
            self.likelihood.is_normal and isinstance(self.likelihood, Gaussian)
        ):
            return None
        return NormalProducts.of(self.effects, self.matrix, self.likelihood)

    def compared(self, weights: Array) -> Array:
        """Return the `matrix` less its weighted means among the rows that the likelihood compares."""
        count = len(weights) if self.likelihood.is_partial else self.likelihood.rows_each
        columns, weights = (
            self.matrix.reshape(len(self.matrix), -1, count),
            weights.reshape(-1, count),
        )
        means = (columns * weights).sum(axis=2, keepdims=True) / weights.sum(axis=1, keepdims=True)
        return (columns - means).reshape(self.matrix.shape)

    def total(self, terms: Array) -> Array:
        """Sum the terms of `logp` over the model's rows. A partial likelihood has one for each event."""
        return terms.sum(axis=-1) if self.likelihood.is_partial else terms @ self.counts


def _row_patterns(spec: RegressionSpec) -> NDArray[np.intp] | None:
    """Give equal rows the same number; None if so many are distinct that merging would not pay."""
    numbers = [block.number.values for block in spec.blocks if block.number]
    cells = [block.cells for block in spec.blocks if block.factors]
    effects = [x for each in spec.random_effects for x in (each.codes, *each.columns.T)]
    clusters = [spec.request.clusters.codes] if spec.request.clusters else []
    patterns = np.zeros(len(spec.likelihood.y), dtype=np.intp)
    # The predictors of any nuisance slopes follow from the design.
    own = [column for column in spec.likelihood.columns.values() if column.ndim == 1]
    for column in (*numbers, *cells, *effects, *clusters, *own):
        codes, values = pd.factorize(column)
        patterns, distinct = pd.factorize(patterns * len(values) + codes)
        # Saving under a fifth of the rows would not repay the passes over the other columns.
        if len(distinct) > 0.8 * len(patterns):
            return None
    return patterns
