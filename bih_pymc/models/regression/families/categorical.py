"""A choice among K unordered categories: multinomial logistic regression (McFadden, 1974).

Each observation has K consecutive rows, whose predictors are the categories' utilities. Only differences
of those matter, as in a Cox model. The default prior is stated for all K, so no category is special to
it. The user's coefficients are the differences from the first category.
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from types import ModuleType

import numpy as np
import pymc as pm
import scipy
from pytensor.tensor import TensorVariable
from scipy import special

from bih_pymc.data.formulas import Outcome
from bih_pymc.data.labels import read_factor
from bih_pymc.data.slips import require_no_slips
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array, Axis
from bih_pymc.models.regression.likelihood import Likelihood, OutcomeInput, OutcomeReading, Tensors
from bih_pymc.models.regression.links import Derivatives
from bih_pymc.models.regression.observation import Observation

MOST_CATEGORIES = 20
"""Each has its own coefficients, and the model's limit on those is soon reached."""
_NODES = 64
"""So many quasi-random points, and their mirror images, average over random effects to about 0.002."""


@dataclass(frozen=True, eq=False)
class Categorical(Likelihood):
    """`y` is the number of the chosen category. It is read with one row an observation, and then repeated."""

    links, outcome_kind = ("logit",), Outcome.LABELS
    is_log_concave = has_risks = True
    has_level, level = False, 0.0

    axis: Axis

    @classmethod
    def read(cls, given: OutcomeInput) -> OutcomeReading:
        factor = read_factor(given.series, given.meant, require_no_slips).within(slice(None))
        name, labels = str(given.series.name), factor.axis.labels
        if not 1 < len(labels) <= MOST_CATEGORIES:
            raise DataError(
                f"{name!r} must hold from 2 to {MOST_CATEGORIES} categories, but it holds {len(labels):,}."
            )
        note = f"In {name}, the coefficients are log odds of each category against {labels[0]!r}."
        likelihood = cls(factor.codes.astype(float), factor.axis)
        return OutcomeReading(
            likelihood, name, "the log odds of", (*factor.notes, note), sample=f"N = {given.size:,}"
        )

    @property
    def rows_each(self) -> int:
        return len(self.axis.labels)

    @property
    def cases(self) -> float:
        return super().cases / self.rows_each

    def latent_sd(self, aux_params: Array) -> float:
        """Return the SD of a utility's extreme value error. A difference of two is logistic."""
        return math.pi / math.sqrt(6)

    @cached_property
    def is_chosen(self) -> Array:
        return (self.y == np.arange(len(self.y)) % self.rows_each).astype(float)

    def _by_category(self, eta: Array) -> list[Array]:
        """Return each category's utilities less the highest. NumPy is slow along a short last axis."""
        each = [eta[..., k :: self.rows_each] for k in range(self.rows_each)]
        highest = reduce(np.maximum, each)
        return [x - highest for x in each]

    def logp(self, eta: Array, aux_params: Array) -> Array:
        """Return each observation's log probability in its first row, and zeros in the others."""
        utilities, logs = self._by_category(eta), np.zeros(eta.shape)
        chosen = sum(x * self.is_chosen[k :: self.rows_each] for k, x in enumerate(utilities))
        logs[..., :: self.rows_each] = chosen - np.log(sum(map(np.exp, utilities)))
        return logs

    def by_observation(self, terms: Array) -> Array:
        return super().by_observation(terms)[..., :: self.rows_each]

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        """Return the derivative by each utility, and as its curvature its probability."""
        odds = [np.exp(x) for x in self._by_category(eta)]
        chances = (np.stack(odds, axis=-1) / np.asarray(sum(odds))[..., None]).reshape(eta.shape)
        return Derivatives(self.is_chosen - chances, chances)

    def mean(
        self, eta: Array, variance: Array | float, aux_params: Array, library: ModuleType
    ) -> Array:
        """Return each category's probability. Centred over the categories, its utility has the `variance`."""
        count = self.rows_each
        shape = *(eta.shape[k] for k in range(eta.ndim - 1)), -1, count
        utilities, noise = eta.reshape(shape), [0.0]
        if not np.isscalar(variance):
            sds = library.sqrt(variance * count / (count - 1)).reshape(shape)
            points = special.ndtri(scipy.stats.qmc.Sobol(count, rng=0).random(_NODES))
            points /= points.std(axis=0)
            noise = (sds * point for point in (*points, *-points))  # type: ignore[assignment]
        softmax = special.softmax if library is np else library.special.softmax
        total = reduce(add, (softmax(utilities + each, axis=-1) for each in noise))
        return (total / total.sum(axis=-1, keepdims=True)).reshape(eta.shape)

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        arguments = {"logit_p": eta.reshape((len(self.y) // self.rows_each, self.rows_each))}
        return Observation(
            pm.Categorical, arguments, self.y[:: self.rows_each].astype(int), core_dims="(k)->()"
        )

    def observe(self, name: str, eta: TensorVariable, aux_params: Tensors) -> None:
        multipliers = None if self.multipliers is None else self.multipliers[:: self.rows_each]
        self.distribution(eta, aux_params).add(name, multipliers)
