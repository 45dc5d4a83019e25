"""The rows of a model as its density needs them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data.design import Block, dense
from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.effects import Effects
from bih_pymc.models.generalized.normals import EffectMatrix
from bih_pymc.models.regression.likelihood import Likelihood
from bih_pymc.models.regression.parameter_priors import Hyperparameters, ParameterPrior
from bih_pymc.models.regression.random_effects import RandomEffects, effect_priors


class CompactRows(NamedTuple):
    """A likelihood, the matrix that takes coefficients to its predictors, and how often each row occurs."""

    likelihood: Likelihood
    matrix: Array
    counts: Array | None = None


@dataclass(frozen=True, eq=False)
class ModelRows:
    """The outcomes, the columns of the coefficients and those of any random effects."""

    likelihood: Likelihood
    blocks: Sequence[Block]
    random_effects: Sequence[RandomEffects] = ()

    def parameter_priors(self, scales: Hyperparameters) -> tuple[ParameterPrior, ...]:
        """Return the priors of the likelihood's further parameters, and then those of the effects."""
        return (*self.likelihood.aux_priors(scales), *effect_priors(self.random_effects, scales))

    @property
    def has_score_variance(self) -> bool:
        """Whether a single score has a variance, by which an effect can be standardised."""
        return self.likelihood.is_normal and bool(self.random_effects)

    def matrix(self, rows: NDArray[np.intp]) -> Array:
        """Return a row for each coefficient and a column for some rows. Without a level, the first is 0."""
        columns = dense([block.taking(rows) for block in self.blocks], slice(0, len(rows)))
        return np.ascontiguousarray(columns.T if self.likelihood.has_level else columns.T[1:])

    @cached_property
    def effects(self) -> Effects:
        """What integrates the random effects out."""
        return Effects(EffectMatrix(self.random_effects, self.likelihood))

    @cached_property
    def compact(self) -> CompactRows:
        """The rows sorted by cluster if there are random effects, and else with equal ones merged."""
        if self.random_effects:
            return CompactRows(
                self.effects.matrix.likelihood, self.matrix(self.effects.matrix.order)
            )
        if not self.likelihood.has_level or (kinds := self._kinds()) is None:
            return CompactRows(self.likelihood, self.matrix(np.arange(len(self.likelihood.y))))
        _, firsts, counts = np.unique(kinds, return_index=True, return_counts=True)
        return CompactRows(
            self.likelihood.taking(firsts), self.matrix(firsts), counts.astype(float)
        )

    def _kinds(self) -> NDArray[np.intp] | None:
        """Number the distinct rows; None if most are distinct."""
        numbers = [block.number.values for block in self.blocks if block.number]
        cells = [block.cells for block in self.blocks if block.factors]
        kinds = np.zeros(len(self.likelihood.y), dtype=np.intp)
        for column in (*numbers, *cells, *self.likelihood.columns.values()):
            codes, values = pd.factorize(column)
            kinds, distinct = pd.factorize(kinds * len(values) + codes)
            if len(distinct) > 0.8 * len(kinds):
                return None
        return kinds
