"""A path model as a set of regressions, and how it is read from its formulas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from types import ModuleType

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import block_diag

from bih_pymc.assumptions.adjustment import Assessment, CoefficientMap, Tails
from bih_pymc.assumptions.rows import Request
from bih_pymc.data.coding import RegressionDesign, regression_design, z_scores
from bih_pymc.data.columns import Mask, Names, Numeric
from bih_pymc.data.formulas import Variables, column_norms, columns_of, read_formula
from bih_pymc.data.outcome_lists import single_formulas
from bih_pymc.data.terms import read_terms
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array, Axis, Parameters, Role, Variable, parameter
from bih_pymc.hypotheses.names import Derived
from bih_pymc.models.linear.adjusted import AdjustedLinear, adjusted_linear
from bih_pymc.models.linear.assessment import assess_linear
from bih_pymc.models.linear.fits import regression_summary
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.linear.vectors.observed import patterns_of
from bih_pymc.models.paths.errors import ErrorStructure
from bih_pymc.models.regression.least_squares import residuals_of
from bih_pymc.models.regression.likelihoods import Discount, Gaussian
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
    """Linear regressions, each on the rows that have its own columns."""

    regressions: Sequence[RegressionSpec]
    fits: Sequence[LinearSummary]
    """The least-squares fit of each."""
    description: str
    """What is compared, in words that follow the sample size."""
    errors: ErrorStructure
    people: Sequence[NDArray[np.intp]]
    """The number of the person in each row of each regression."""
    assessments: Sequence[Assessment]

    def of_regressions(self, kept: Sequence[int]) -> "PathSpec":
        """Return the model of some regressions, whose errors are independent of the others'."""
        return replace(
            self,
            regressions=[self.regressions[k] for k in kept],
            fits=[self.fits[k] for k in kept],
            errors=self.errors.of_outcomes(kept),
            people=[self.people[k] for k in kept],
            assessments=[self.assessments[k] for k in kept],
        )

    @property
    def estimates(self) -> Array:
        """Those of least squares."""
        return np.concatenate([fit.estimates for fit in self.fits])

    def by_person(self, values: Sequence[Array], absent: float = np.nan) -> Array:
        """Spread the rows of each regression over all people, and put their columns side by side."""
        count, columns = 1 + max(rows.max() for rows in self.people), []
        for rows, own in zip(self.people, values, strict=True):
            columns.append(np.full((count, *own.shape[1:]), absent))
            columns[-1][rows] = own
        return np.column_stack(columns)

    @cached_property
    def residuals(self) -> Array:
        """Of shape (people, outcomes), with NaN where a person is not in a regression."""
        pairs = zip(self.regressions, self.fits, strict=True)
        return self.by_person(
            [residuals_of(x.blocks, x.likelihood.y, fit.estimates) for x, fit in pairs]
        )

    @cached_property
    def cross_products(self) -> list[tuple[Mask, int, Array]]:
        """For each set of regressions that people are in: their number, and the products of their columns.

        The columns are each regression's predictors, made orthonormal, and then all residuals.
        """
        pairs = zip(self.regressions, self.fits, strict=True)
        predictors = self.by_person(
            [x.whole.design.matrix @ fit.cov_factor for x, fit in pairs], 0.0
        )
        columns = np.hstack([predictors, np.nan_to_num(self.residuals)])
        found = patterns_of(self.residuals)
        return [(seen, int(rows.sum()), columns[rows].T @ columns[rows]) for seen, rows in found]

    @cached_property
    def partials(self) -> Array:
        """A rough estimate of `r_partials`, from the residuals with a missing one as zero."""
        residuals, found = np.nan_to_num(self.residuals), []
        products = residuals.T @ residuals
        products += np.diag(np.diagonal(products)) / len(
            residuals
        )  # One more person keeps it regular.
        for pair in self.errors.pairs:
            earlier = self.errors.earlier(pair.later)
            places = [*earlier[: earlier.index(pair.earlier) + 1], pair.later]
            inverse = np.linalg.inv(products[np.ix_(places, places)])
            found.append((1 - inverse[-1, -2] / np.sqrt(inverse[-1, -1] * inverse[-2, -2])) / 2)
        return np.array(found)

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
        parameters = Parameters(
            [paths, sigma2, *self._correlations(outcomes)], scores, Derived(beta, weights)
        )
        parameters.short_names = [*map(beta.spell, pairs), *list(parameters.names)[len(pairs) :]]
        return parameters

    def _correlations(self, outcomes: Axis) -> list[Variable]:
        """Describe `r_partials` and `r`, if any errors are correlated."""
        if not (pairs := self.errors.pairs):
            return []
        labels = (
            Axis(tuple(f"{outcomes.labels[a]} and {outcomes.labels[b]}" for a, b, _ in pairs)),
        )
        partials = Variable(
            "r_partials", labels, (0.0, 1.0), lends_labels=False, role=Role.NUISANCE
        )
        is_zero = ~self.errors.is_free & ~np.eye(len(self.fits), dtype=bool)
        r = Variable(
            "r",
            (outcomes, outcomes),
            (-1.0, 1.0),
            empty=frozenset(np.flatnonzero(is_zero).tolist()),
            why_empty="two outcomes with a path between them, whose errors are independent",
            lends_labels=False,
            is_correlation=True,
        )
        return [partials, r]

    def _variance_ratios(self) -> Array:
        """Return for each path the variance of its outcome's scores, over the residual variance."""
        return np.concatenate([fit.variance_ratios() for fit in self.fits])

    @property
    def variances(self) -> dict[int, float]:
        """The estimate of each residual variance, by its position."""
        return dict(enumerate((fit.mean_square() for fit in self.fits), len(self.equations)))

    @cached_property
    def _pilot_estimate(self) -> PilotEstimate:
        pairs = zip(self.fits, self.assessments, strict=True)
        fits = [fit.adjusted(each.adjustment, np.ones(1)).pilot_estimate() for fit, each in pairs]
        places = [np.flatnonzero(self.equations == k) for k in range(len(fits))]
        sds = [float(each.likelihood.y.std(ddof=1)) for each in self.regressions]
        return stacked(fits, places, block_diag(*(fit.errors for fit in fits)), sds)

    def pilot_estimate(self, known_variance: float | None = None) -> PilotEstimate:
        """Return the least-squares fits as one."""
        return self._pilot_estimate


@dataclass(frozen=True, eq=False)
class AdjustedPaths:
    """A path model's likelihood under the tails of a resolved prior."""

    spec: PathSpec
    tails: Tails | None

    @cached_property
    def regressions(self) -> list[AdjustedLinear]:
        """Each regression under the tails, unless it has no sandwich.

        A variance that is tied to others by correlations cannot give up its degrees of freedom alone. So
        there the tails come from the map of the coefficients, as in a generalised model.
        """
        spec, tails, found = self.spec, self.tails, []
        for k, each in enumerate(spec.assessments):
            is_correlated = spec.errors.is_free[k].any()
            own = (
                tails
                if not tails or (each.adjustment and not is_correlated)
                else Tails(efficiency=tails.efficiency)
            )
            found.append(adjusted_linear(spec.regressions[k], spec.fits[k], each.adjustment, own))
            if tails and each.adjustment and is_correlated:
                found[k] = found[k]._replace(
                    mapped=CoefficientMap(each.adjustment, replace(tails, contrasts=()))
                )
        return found

    @property
    def is_normal(self) -> bool:
        """Whether the paths are normal given the errors' covariance."""
        return all(not each.mapped or each.mapped.tails.is_normal for each in self.regressions)

    def drawn_in(self, paths: Array) -> Array:
        """Return where the likelihood without any Student-t tails has the value that it has at some paths."""
        parts = np.hsplit(paths, np.bincount(self.spec.equations).cumsum()[:-1])
        maps = (each.mapped for each in self.regressions)
        return np.hstack(
            [
                x.adjustment.widened(x.stated(own)) if x else own
                for x, own in zip(maps, parts, strict=True)
            ]
        )

    @property
    def fits(self) -> list[LinearSummary]:
        return [each.data.pooled for each in self.regressions]

    @property
    def r_factor(self) -> Array:
        """The matrix that takes the paths, less their estimates, to the weights of orthonormal predictors."""
        pairs = zip(self.spec.fits, self.regressions, strict=True)
        return block_diag(
            *(
                fit.r_factor @ x.mapped.adjustment.matrix if x.mapped else fit.r_factor
                for fit, x in pairs
            )
        )

    @property
    def discount(self) -> Discount:
        """What each variance has given up."""
        pairs = zip(self.spec.fits, self.fits, strict=True)
        return Discount(
            *np.transpose([(x.count - y.count, x.residual - y.residual) for x, y in pairs])
        )

    def stated_partials(self, partials: Array, library: ModuleType = np) -> Array:
        """Draw the partial correlations towards their estimates, on Fisher's scale, as heavy tails require."""
        if self.tails is None or self.tails.efficiency == 1:
            return partials
        share, odds = self.tails.efficiency**0.5, self.spec.partials / (1 - self.spec.partials)
        return 1 / (1 + odds ** (share - 1) * library.exp(share * library.log(1 / partials - 1)))


def read_paths(
    formulas: str | Sequence[str],
    data: pd.DataFrame,
    standardize: bool,
    correlated_errors: bool,
    robust: bool | None,
    as_is: Names,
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
    used, request = columns_of(formulas), Request(robust, regressions=len(formulas))
    if isinstance(data, pd.DataFrame) and not data.index.is_unique:
        data = data.reset_index(
            drop=True
        )  # The labels tell which rows of two regressions are one person.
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
        regressions.append(
            RegressionSpec(predictor, Gaussian(y), *words, standardize=standardize, request=request)
        )
    parts = "; ".join(f"{each.outcome.name} on {each.predictors}" for each in designs)
    fits, errors = (
        [*map(regression_summary, designs)],
        ErrorStructure.of(_parents(formulas), correlated_errors),
    )
    people = [data.index.get_indexer(x.originals[x.outcome.name].index) for x in equations]
    assessments = [assess_linear(*each) for each in zip(regressions, fits, strict=True)]
    description = f"the regressions of {parts}"
    if errors.pairs:
        description += ", with correlated errors for outcomes that no path links"
    return PathSpec(regressions, fits, description, errors, people, assessments)


def _parents(formulas: Sequence[str]) -> dict[str, set[str]]:
    """Return for each outcome the others that share a column with its predictors."""
    read = [read_terms(formula) for formula in formulas]
    parents = {}
    for outcome, terms in read:
        named = {name for term in terms.fixed for part in term for name in part.columns}
        # A change score is no parent of all that its baseline predicts.
        parents[outcome.name] = {
            x.name for x, _ in read if x is not outcome and named >= set(x.columns)
        }
    return parents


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
