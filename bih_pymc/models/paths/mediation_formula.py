"""Direct, indirect and total effects on the outcome's own scale: the mediation formula (Pearl, 2001).

Let Y(a, b) be the mean outcome over the people, if the cause were b in the regressions of the chosen
mediators and a in all others. The indirect effect changes b and holds a, and the direct effect does the
reverse. Each is averaged over the two values that it could hold (Imai, Keele & Tingley, 2010), so they add
up to the total effect. A numeric cause changes by a small step, and its effects are per unit.

The mediators are integrated out exactly. Where all that follows one is linear, its mean serves. Otherwise
a binary mediator takes both its values in turn, and a normal one adds variance to the later predictors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from types import ModuleType
from typing import NamedTuple

import numpy as np

from bih_pymc.data.design import chunks
from bih_pymc.hypotheses import Array
from bih_pymc.hypotheses.expressions import ModelFunction
from bih_pymc.models.regression.likelihood import Likelihood
from bih_pymc.probability.constants import CACHED_BATCH_SIZE


class Step(NamedTuple):
    """One regression on the way, for the people who are averaged."""

    likelihood: Likelihood
    coefficients: list[int]
    aux_params: list[int]
    """The places of these two among a function's arguments."""
    designs: Array
    """By the cause's two values: the design with every mediator at zero, and then what one unit of each
    earlier mediator adds to it. Its shape is (2, 1 + earlier mediators, coefficients, rows)."""
    is_chosen: bool
    has_distribution: bool
    """Whether something that is not linear follows it, so that its mean is not enough."""
    variance_ratios: Array
    """By the cause's two values, each row's multiple of a normal error's variance."""


@dataclass(frozen=True)
class Mediation(ModelFunction):
    """The arguments are the coefficients and other parameters of the `steps`, each in its `unit`."""

    may_be_zero = False

    name: str
    n_tested: int
    weights: tuple[tuple[int, int, float], ...]
    """The a and b of each Y(a, b), and its weight."""
    steps: Sequence[Step] = field(compare=False)
    correlations: Mapping[tuple[int, int], int] = field(compare=False)
    """The place of the correlation between two steps' errors."""
    units: Array = field(compare=False)
    shares: Array = field(compare=False)

    def at(self, points: Array, library: ModuleType) -> Array:
        def total(batch: Array) -> Array:
            values = batch * self.units
            terms = (weight * self._mean(values, a, b, library) for a, b, weight in self.weights)
            return library.dot(sum(terms), self.shares)

        if library is not np:
            return total(points)
        flat = points.reshape(-1, points.shape[-1])
        means = [
            total(flat[batch]) for batch in chunks(len(flat), CACHED_BATCH_SIZE // len(self.shares))
        ]
        return np.concatenate([np.empty(0), *means]).reshape(points.shape[:-1])

    def _mean(self, values: Array, a: int, b: int, library: ModuleType) -> Array:
        """Return Y(a, b) for each row. A mediator is a mean, plus `loadings` on the normal steps' errors."""
        slopes = [
            [
                library.dot(values[..., x.coefficients], each)
                for each in x.designs[b if x.is_chosen else a]
            ]
            for x in self.steps
        ]
        options = [
            (0, 1) if x.has_distribution and not x.likelihood.is_normal else (None,)
            for x in self.steps
        ]
        total: Array = 0.0  # type: ignore[assignment]
        for fixed in product(*options):
            chance, means, loadings = 1.0, list[Array](), list[dict[int, Array]]()
            for k, (step, (eta, *own)) in enumerate(zip(self.steps, slopes, strict=True)):
                errors: dict[int, Array] = {}
                for slope, mean, earlier in zip(own, means, loadings, strict=True):
                    eta = eta + slope * mean
                    errors |= {j: errors.get(j, 0.0) + slope * x for j, x in earlier.items()}
                aux_params = values[..., step.aux_params]
                if step.likelihood.is_normal:
                    ratios = step.variance_ratios[b if step.is_chosen else a]
                    errors |= (
                        {k: library.sqrt(aux_params * ratios)} if step.has_distribution else {}
                    )
                else:
                    eta, errors = (
                        step.likelihood.mean(
                            eta, self._variance(values, errors), aux_params, library
                        ),
                        {},
                    )
                if fixed[k] is not None:
                    chance, eta = chance * (eta if fixed[k] else 1 - eta), fixed[k]
                means.append(eta)
                loadings.append(errors)
            total = total + chance * means[-1]
        return total

    def _variance(self, values: Array, loadings: Mapping[int, Array]) -> Array | float:
        pairs = (
            (i, j, place)
            for (i, j), place in self.correlations.items()
            if {i, j} <= loadings.keys()
        )
        crossed = sum(
            2 * loadings[i] * loadings[j] * values[..., place, None] for i, j, place in pairs
        )
        return sum(x**2 for x in loadings.values()) + crossed
