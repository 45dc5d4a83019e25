"""A path model as a set of regressions, and how it is read from its formulas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import block_diag

from bih_pymc.data.coding import RegressionDesign, regression_design, z_scores
from bih_pymc.data.columns import Names, Numeric
from bih_pymc.data.formulas import Variables, column_norms, columns_of, read_formula
from bih_pymc.data.outcome_lists import single_formulas
from bih_pymc.data.terms import read_terms
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array, Axis, Parameters, Role, Variable, parameter
from bih_pymc.hypotheses.names import Derived
from bih_pymc.models.linear.fits import regression_summary
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.regression.likelihoods import Gaussian
from bih_pymc.models.regression.parameter_priors import VARIANCE
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.models.regression.score_variance import ScoreVariances
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.priors.pilot import PilotEstimate, stacked

_MOST_PATHS = 200
"""Several times the paths of a published model. A hypothesis that links all factors a matrix of this size
at each draw of the variances."""


@dataclass(frozen=True, eq=False)
class PathSpec:
    """Linear regressions with independent errors, each on the rows that have its own columns."""

    regressions: Sequence[RegressionSpec]
    fits: Sequence[LinearSummary]
    """The least-squares fit of each."""
    description: str
    """What is compared, in words that follow the sample size."""

    @cached_property
    def equations(self) -> NDArray[np.intp]:
        """The number of each coefficient's regression."""
        return np.repeat(np.arange(len(self.fits)), [len(fit.estimates) for fit in self.fits])

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients as `paths`, and the variances. `beta` names the former by term and outcome."""
        axes = {each.outcome: each.whole.variables[0].axes[0] for each in self.regressions}
        pairs = [(term, outcome) for outcome, axis in axes.items() for term in axis.labels]
        labels = tuple(dict.fromkeys(term for term, _ in pairs))
        references = {level for axis in axes.values() for level in axis.references} - {*labels}
        terms, outcomes = Axis(labels, references=tuple(sorted(references))), Axis(tuple(axes))
        weights = np.zeros((len(terms.labels), len(outcomes.labels), len(pairs)))
        weights[[terms.places[term] for term, _ in pairs], self.equations, range(len(pairs))] = 1
        holes = frozenset(np.flatnonzero(~weights.any(axis=2)).tolist())
        beta = Variable(
            "beta", (terms, outcomes), empty=holes, why_empty="a path that no formula has"
        )
        paths = Variable("paths", (Axis(tuple(map(" -> ".join, pairs))),), role=Role.COEFFICIENT)
        variances = dict(enumerate(map(parameter, (len(pairs) + self.equations).tolist())))
        sigma2 = replace(VARIANCE, axes=(outcomes,), lends_labels=False)
        scores = ScoreVariances(variances, self._variance_ratios)
        parameters = Parameters([paths, sigma2], scores, Derived(beta, weights))
        parameters.short_names = [
            *map(beta.spell, pairs),
            *(sigma2.spell([x]) for x in outcomes.labels),
        ]
        return parameters

    def _variance_ratios(self) -> Array:
        """Return for each path the variance of its outcome's scores, over the residual variance."""
        return np.concatenate([fit.variance_ratios() for fit in self.fits])

    @property
    def variances(self) -> dict[int, float]:
        """The estimate of each residual variance, by its position."""
        return dict(enumerate((fit.mean_square() for fit in self.fits), len(self.equations)))

    @cached_property
    def _pilot_estimate(self) -> PilotEstimate:
        fits = [fit.pilot_estimate() for fit in self.fits]
        places = [np.flatnonzero(self.equations == k) for k in range(len(fits))]
        sds = [float(each.likelihood.y.std(ddof=1)) for each in self.regressions]
        return stacked(fits, places, block_diag(*(fit.errors for fit in fits)), sds)

    def pilot_estimate(self, known_variance: float | None = None) -> PilotEstimate:
        """Return the least-squares fits as one."""
        return self._pilot_estimate


def read_paths(
    formulas: str | Sequence[str], data: pd.DataFrame, standardize: bool, as_is: Names
) -> PathSpec:
    """Fit each formula on the rows that have its own columns.

    The likelihood is the product of the regressions', so people who drop out still count in the
    earlier ones. Leaving them out would bias those, if dropout depends on a mediator.
    """
    if isinstance(formulas, str):
        formulas = [line for line in formulas.replace(";", "\n").splitlines() if line.strip()]
    if not isinstance(formulas, Sequence) or not formulas:
        raise DataError("The formulas come first, as in path_model(['m ~ x', 'y ~ x + m'], data).")
    formulas = [each for formula in formulas for each in single_formulas(formula) or [formula]]
    # Each formula has a coefficient, and so has each term, which is known before any column is read.
    _require_few_paths(len(formulas))
    _require_few_paths(sum(len(read_terms(formula)[1].fixed) for formula in formulas))
    _require_recursive(formulas)
    used = columns_of(formulas)
    equations = [
        read_formula(formula, data, as_is, norms=column_norms, elsewhere=used)
        for formula in formulas
    ]
    if standardize:
        equations = _standardized(equations)
    designs = [regression_design(*each, False) for each in zip(formulas, equations, strict=True)]
    _require_same_references(designs)
    _require_few_paths(sum(len(each.axis.labels) for each in designs))
    regressions = []
    for design in designs:
        # A path model has no marginal means, whose names would clash between its regressions.
        predictor, y = replace(Predictor.of(design), means=None), design.outcome.values
        words = design.outcome.name, f"N = {len(y):,}"
        regressions.append(RegressionSpec(predictor, Gaussian(y), *words, standardize=standardize))
    parts = "; ".join(f"{each.outcome.name} on {each.predictors}" for each in designs)
    return PathSpec(regressions, [*map(regression_summary, designs)], f"the regressions of {parts}")


def _require_few_paths(count: int) -> None:
    if count > _MOST_PATHS:
        raise DataError(
            f"The model has at least {count:,} coefficients, past the limit of {_MOST_PATHS}."
        )


def _standardized(equations: Sequence[Variables]) -> list[Variables]:
    """Return z-scores. A variable has one unit in all regressions, so that paths multiply and add."""
    columns = []
    for each in equations:
        each.settle()
        columns += [each.outcome, *chain.from_iterable(each.numbers.values())]
    fullest = {column.name: column for column in sorted(columns, key=lambda x: len(x.values))}

    def scores(column: Numeric) -> Numeric:
        return z_scores(column, among=fullest[column.name])

    return [
        replace(
            each,
            outcome=scores(each.outcome),
            numbers={name: list(map(scores, parts)) for name, parts in each.numbers.items()},
            notes=[*each.notes, "The outcomes and the numeric predictors are z-scores."],
        )
        for each in equations
    ]


def _require_same_references(designs: Sequence[RegressionDesign]) -> None:
    """Refuse a factor whose coefficients would be differences from one level here and another there."""
    firsts: dict[str, str] = {}
    for design in designs:
        for factor in design.factors:
            first = f"{factor.name}[{factor.axis.labels[0]}]"
            if first in design.axis.references and firsts.setdefault(factor.name, first) != first:
                raise DataError(
                    f"The reference level would be {firsts[factor.name]} in one regression and "
                    f"{first} in another, since a level has no complete row there. Leave that "
                    f"level out, or choose another with C({factor.name}, Treatment(...))."
                )


def _require_recursive(formulas: Sequence[str]) -> None:
    """Refuse a cycle of paths, and two formulas for one column."""
    causes: dict[str, list[str]] = {}
    outcomes = []
    for outcome, terms in map(read_terms, formulas):
        named = [name for term in terms.fixed for part in term for name in part.columns]
        outcomes.append(outcome.name)
        # A change score may be adjusted for its own baseline, which it then does not explain.
        for name in outcome.columns:
            if name not in named or len(outcome.columns) == 1:
                causes.setdefault(name, []).extend(named)
    if len(set(outcomes)) < len(outcomes):
        raise DataError(
            f"An outcome has two formulas, among {listing(outcomes)}. Join their terms."
        )
    try:
        TopologicalSorter(causes).prepare()
    except CycleError as cycle:
        raise DataError(
            f"The paths form a cycle: {' -> '.join(cycle.args[1])}. In a path model, no variable may "
            "lead back to itself."
        ) from None
