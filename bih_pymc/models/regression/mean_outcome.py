"""The mean outcome under a link, if every row had some values: regression standardisation.

Each row's linear predictor is computed at those values, with its other predictors as they were. Its
mean outcome is averaged over the random effects, and then over the rows (Lane & Nelder, 1982).

Equal rows are merged. If thousands remain, they are ranked by the pilot fit's predictor, and each stretch
of the ranks is represented by its middle row. The stretches shrink to single rows at both ends, where
a log link puts much of the mean.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import product
from types import ModuleType

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.assumptions.checks import AssumptionCheck
from bih_pymc.assumptions.mixed import ONE_VARIANCE
from bih_pymc.data.design import Block, chunks, dense
from bih_pymc.hypotheses import Array, Expression, combine, parameter
from bih_pymc.hypotheses.expressions import ModelFunction, apply, linear_rows
from bih_pymc.hypotheses.terms import Setting, TermError
from bih_pymc.models.regression.explained import ExplainedShare
from bih_pymc.models.regression.least_squares import residuals_of
from bih_pymc.models.regression.likelihood import Likelihood
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.regression.terms import LinearTerms, is_binary
from bih_pymc.probability.constants import CACHED_BATCH_SIZE

_MOST_ROWS = 1_000
"""With so many stretches, a mean is off by about 1e-5 of itself, and a million rows tell it to 1e-3."""
_UNEQUAL = 0.01
"""The p value below which one variance of the random effects would bias a comparison of mean outcomes."""
_MOST_GROUPS = 40
"""The mean outcomes of more groups would not fit into a table of estimates."""


@dataclass(frozen=True, eq=False)
class MeanOutcome(ModelFunction):
    """The arguments are the mean linear predictor, the standardised slopes, and all other parameters.

    A category's probability depends on the mean utility of each category, so there all of those come first.
    """

    name: str
    spec: RegressionSpec
    likelihood: Likelihood
    """That of the rows which are averaged."""
    deviations: Array
    """Their standardised predictors less the means of those, of shape (slopes, rows)."""
    varying: Sequence[Array]
    """For each grouping, the predictors of its effects, of shape (rows, effects)."""
    shares: Array
    """The weight of each row."""
    is_increasing: bool = field()
    n_tested: int = field()

    @cached_property
    def _digest(self) -> bytes:
        arrays = self.deviations, *self.varying, self.shares, *self.likelihood.mean_columns
        return hashlib.sha256(b"".join((x.round(9) + 0.0).tobytes() for x in arrays)).digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MeanOutcome) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def at(self, points: Array, library: ModuleType) -> Array:
        if library is not np:
            return self._of_batch(points, library)
        flat = points.reshape(-1, points.shape[-1])
        batches = chunks(len(flat), 4 * CACHED_BATCH_SIZE // len(self.shares))
        means = [np.empty(0), *(self._of_batch(flat[batch], np) for batch in batches)]
        return np.concatenate(means).reshape(points.shape[:-1])

    def _of_batch(self, points: Array, library: ModuleType) -> Array:
        first = self.n_tested + len(self.deviations)
        eta = points[..., :1] + library.dot(points[..., self.n_tested : first], self.deviations)
        factors = self.spec.covariances(self.spec.by_variable(points[..., first:]), library).factors
        variance = sum(
            (library.matmul(columns, factor) ** 2).sum(axis=-1)
            for columns, factor in zip(self.varying, factors, strict=True)
        )
        aux_params = points[..., first : first + self.spec.n_aux]
        return library.dot(self.likelihood.mean(eta, variance, aux_params, library), self.shares)


@dataclass(eq=False)
class RegressionTerms(LinearTerms):
    """The terms of a regression with any likelihood."""

    spec: RegressionSpec = field(kw_only=True)
    estimates: Callable[[], Array] = field(kw_only=True)
    """Gives the pilot estimates of the `spec.whole` coefficients."""
    checks: Callable[[], Sequence[AssumptionCheck]] = field(kw_only=True)
    """Gives the checks of the model's assumptions, or none if it is to be taken as stated."""

    @classmethod
    def of(
        cls,
        spec: RegressionSpec,
        estimates: Callable[[], Array],
        checks: Callable[[], Sequence[AssumptionCheck]],
        others: Sequence[Expression],
    ) -> "RegressionTerms":
        """`others` are the parameters after the coefficients."""
        design, likelihood = spec.whole.design, spec.likelihood
        residual = partial(likelihood.error_variance, others)
        terms = cls(
            spec.blocks,
            spec.whole.variables[0],
            likelihood.observations if design.weights is None else design.weights,
            (lambda: others[spec.n_others]) if spec.has_score_variance else residual,
            float(np.std(likelihood.level)) or 1.0,
            design.user_columns,
            spec.whole.categories,
            bool(spec.standardize),
            spec=spec,
            estimates=estimates,
            checks=checks,
        )
        terms.has_risks = likelihood.has_risks
        return terms

    def _expressions(self, rows: Array) -> list[Expression]:
        """Leave out the columns that a likelihood without a level holds at zero."""
        whole = super()._expressions(rows)
        return (
            whole
            if self.spec.likelihood.has_level
            else linear_rows(rows[:, self.spec.kept], np.zeros(len(rows)))
        )

    @property
    def _compared_outcomes(self) -> range:
        return super()._compared_outcomes[1:]  # The first category is the reference.

    def _marginal_rows(self, settings: Sequence[Setting]) -> Array:
        """Return the weights. As `mu` has them, log hazards are relative to the average cell."""
        rows = super()._marginal_rows(settings)
        if self.spec.likelihood.has_level or self.outcomes:
            return rows
        average = super()._marginal_rows([{}])
        return np.where(np.isclose(rows, average, 1e-12, 0), 0, rows - average)

    @cached_property
    def comparable(self) -> list[list[Setting]]:
        """The levels of each factor, the two values of a binary column, and the cells of all factors."""
        likelihood = self.spec.likelihood
        # A lognormal mean under one variance of the logs can be far from the group's own.
        has_pooled_logs = likelihood.is_normal and not likelihood.mean_columns
        if self.spec.link == "identity" or likelihood.is_partial or has_pooled_logs:
            return []
        options: dict[str, Sequence[float]] = {
            name: range(len(axis.labels)) for name, axis in self.factors.items()
        }
        outcomes = {self.outcomes: options.pop(self.outcomes)} if self.outcomes else {}
        sets = [{name: places} for name, places in options.items()]
        for name in self._numbers.keys() & self.columns:
            if is_binary(values := self._observed(name)):
                sets.append({name: [values.min(), values.max()]})
        sets += [options] if len(options) > 1 else []
        return [
            [dict(zip(each, values, strict=True)) for values in product(*each.values())]
            for each in (chosen | outcomes for chosen in sets)
            if np.prod([len(values) for values in each.values()]) <= _MOST_GROUPS
        ]

    def r_squared(self) -> Expression:
        spec, plain = self.spec, super().r_squared()
        if spec.has_score_variance or not spec.random_effects:
            return plain

        def of_effects(others: Array, library: ModuleType) -> Array:
            return spec.covariances(spec.by_variable(others), library).row_variance / self.unit**2  # type: ignore[return-value]

        function = ExplainedShare(len(self._explained), of_effects)
        return apply(function, [*plain.calls[0][0].arguments, *self._others])

    @property
    def _others(self) -> list[Expression]:
        return [parameter(self.spec.predictor.size + k) for k in range(self.spec.n_others)]

    def expected(self, setting: Setting) -> Expression:
        spec, likelihood = self.spec, self.spec.likelihood
        if spec.link == "identity":
            return super().expected(setting)
        if likelihood.is_partial:
            raise TermError(
                "uses expected, but a Cox model has no baseline hazard to give a mean time. Compare "
                "hazards, as in exp(a - b), or use family='weibull'."
            )
        for check in self.checks() if spec.random_effects else ():
            if check.assumption.startswith(ONE_VARIANCE) and check.p_value < _UNEQUAL:
                raise TermError(
                    f"uses expected, which depends on the random effects' variance, but {check.finding}. Give "
                    "each group its own, as in (0 + group | cluster), or use regression() with cluster=."
                )
        changed = {name: value for name, value in setting.items() if name != self.outcomes}
        blocks = self._at(self.blocks, changed)
        varying = [self._at(each.grouping.varying, changed) for each in spec.random_effects]
        rows, shares = self._representatives(blocks, [x for each in varying for x in each])
        chosen = [block.taking(rows) for block in blocks]
        design = dense(chosen, slice(0, len(rows)))
        own = likelihood.taking(rows).moved_to(
            design, chosen[0].cells if chosen[0].factors else None
        )
        mean_rows = self._mean_row(blocks)[None]
        if self.outcomes:
            count = len(self.factors[self.outcomes].labels)
            shares = (
                shares
                * count
                * (self._factors[self.outcomes].codes[rows] == setting[self.outcomes])
            )
            each = (self._at(blocks, {self.outcomes: k}) for k in range(count))
            mean_rows = np.array([*map(self._mean_row, each)]) - mean_rows
        levels, used = self._expressions(mean_rows), np.flatnonzero(np.ptp(design, axis=0))
        used = np.intersect1d(used, spec.kept)
        if not (len(used) or spec.random_effects) and (plain := likelihood.inverse_link(levels[0])):
            return plain
        centre = np.average(design, axis=0, weights=None if self.outcomes else shares)
        sds = design[:, used].std(axis=0)
        slopes = [
            combine([(parameter(int(k)), sd)])
            for k, sd in zip(np.searchsorted(spec.kept, used), sds, strict=True)
        ]
        columns = [
            dense([x.taking(rows) for x in own_blocks], slice(0, len(rows)))
            @ np.linalg.inv(each.grouping.centring)
            for each, own_blocks in zip(spec.random_effects, varying, strict=True)
        ]
        name = f"expected[{self.spell(setting)}]" if setting else "expected"
        deviations = ((design - centre)[:, used] / sds).T
        function = MeanOutcome(
            name, spec, own, deviations, columns, shares, not self.outcomes, len(levels)
        )
        return apply(function, [*levels, *slopes, *self._others])

    def _representatives(
        self, blocks: Sequence[Block], varying: Sequence[Block]
    ) -> tuple[NDArray[np.intp], Array]:
        """Return the rows that stand for all, and their weights. An observation may have several rows."""
        each, both = self.spec.likelihood.rows_each, [*blocks, *varying]
        columns: list[NDArray[np.number]] = [x.number.values[::each] for x in both if x.number]
        columns += [x.cells[::each] for x in both if x.factors]

        def predictors(firsts: NDArray[np.intp]) -> Array:
            chosen = [block.taking(firsts * each + each - 1) for block in blocks]
            return residuals_of(chosen, np.zeros(len(firsts)), -self.estimates())

        firsts, shares = representatives(columns, self.weights[::each], predictors, _MOST_ROWS)
        return (firsts[:, None] * each + np.arange(each)).ravel(), shares.repeat(each) / each


def representatives(
    columns: Sequence[NDArray[np.number]],
    weights: Array,
    ranking: Callable[[NDArray[np.intp]], Array],
    most: int,
) -> tuple[NDArray[np.intp], Array]:
    """Return at `most` so many rows that stand for all, and their shares. Equal rows are merged first."""
    patterns = np.zeros(len(weights), np.intp)
    for column in columns:
        codes, values = pd.factorize(column, sort=True)
        patterns = pd.factorize(patterns * len(values) + codes, sort=True)[0]
    firsts, shares = (
        np.unique(patterns, return_index=True)[1],
        np.bincount(patterns, weights) / weights.sum(),
    )
    if len(firsts) <= most:
        return firsts, shares
    order = np.argsort(ranking(firsts), kind="stable")
    ends = np.unique(
        (np.sin(np.linspace(0, np.pi / 2, most + 1)) ** 2 * len(order)).astype(np.intp)
    )
    return firsts[order[(ends[:-1] + ends[1:]) // 2]], np.add.reduceat(shares[order], ends[:-1])
