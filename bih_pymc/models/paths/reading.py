"""From the formulas of a path model to its description."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import NamedTuple

import pandas as pd

from bih_pymc.assumptions.rows import Request
from bih_pymc.data.coding import RegressionDesign, regression_design, z_scores
from bih_pymc.data.columns import AsIs, Names, Numeric, meant_as_is
from bih_pymc.data.formulas import Outcome, Variables, column_norms, columns_of, read_formula
from bih_pymc.data.outcome_lists import single_formulas
from bih_pymc.data.terms import read_terms
from bih_pymc.errors import DataError, ModelError, listed, listing, suggestion
from bih_pymc.models.linear.assessment import assess_linear
from bih_pymc.models.linear.fits import regression_summary
from bih_pymc.models.paths.errors import ErrorStructure
from bih_pymc.models.paths.spec import PathSpec
from bih_pymc.models.regression.families import FAMILIES
from bih_pymc.models.regression.likelihood import Likelihood, OutcomeInput
from bih_pymc.models.regression.likelihoods import Gaussian
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.univariate.family import Regression, regression_family

_MOST_PATHS = 200
"""Several times the paths of a published model. A hypothesis that links all factors a matrix of this size
at each draw of the variances."""


class OutcomeFamily(NamedTuple):
    """The likelihood of an outcome that is not normal, and the label of its success."""

    kind: type[Likelihood]
    success: object


def read_families(family: object, success: object) -> dict[str, OutcomeFamily]:
    """Read those two arguments of `path_model`."""
    family, success = ({} if each is None else each for each in (family, success))
    if not (isinstance(family, Mapping) and isinstance(success, Mapping)):
        raise ModelError(
            "In a path model, family= and success= are dicts, as in family={'y': 'bernoulli'}."
        )
    known = [
        name
        for name, kind in FAMILIES.items()
        if kind.has_level and not (kind.is_timed or kind.is_normal or "trials" in kind.options)
    ]
    for outcome, name in family.items():
        if name not in ("gaussian", *known):
            raise ModelError(
                f"The family of {outcome!r} is {name!r}, but a path model takes 'gaussian', "
                f"{', '.join(map(repr, known))}. For a lognormal outcome, write log(y) in the formulas."
            )
    if others := [outcome for outcome in success if family.get(outcome) != "bernoulli"]:
        raise ModelError(f"success= names {listing(others)}, whose family is not 'bernoulli'.")
    return {name: OutcomeFamily(FAMILIES[x], success.get(name)) for name, x in family.items()}


def read_paths(
    formulas: str | Sequence[str],
    data: pd.DataFrame,
    standardize: bool,
    correlated_errors: bool,
    robust: bool | None,
    as_is: Names,
    families: Mapping[str, OutcomeFamily],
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
        # The labels tell which rows of two regressions are one person.
        data = data.reset_index(drop=True)
    names = {formula: read_terms(formula)[0].name for formula in formulas}
    for name in families.keys() - names.values():
        raise ModelError(
            f"family= names {name!r}, which has no formula. {suggestion(str(name), names.values())}"
        )
    families = {name: each for name, each in families.items() if not each.kind.is_normal}
    formulas, parents = sorted(formulas, key=lambda x: names[x] in families), _parents(formulas)
    kinds = [
        families[names[x]].kind.outcome_kind if names[x] in families else Outcome.NORMAL
        for x in formulas
    ]
    equations = [
        read_formula(formula, data, as_is, kind, norms=column_norms, elsewhere=used)
        for formula, kind in zip(formulas, kinds, strict=True)
    ]
    if standardize:
        equations = _standardized(equations, families.keys())
    designs = [regression_design(*each, False) for each in zip(formulas, equations, strict=True)]
    _require_same_references(designs)
    _require_few_paths(sum(len(each.axis.labels) for each in designs))
    regressions, generalized = [], list[Regression]()
    for formula, variables, design in zip(formulas, equations, designs, strict=True):
        # A path model has no marginal means, whose names would clash between its regressions.
        predictor, y = replace(Predictor.of(design), means=None), design.outcome.values
        words = design.outcome.name, f"N = {len(y):,}"
        spec = RegressionSpec(
            predictor, Gaussian(y), *words, standardize=standardize, request=request
        )
        if names[formula] in families:
            spec = _with_family(
                spec, variables, families[names[formula]], meant_as_is(as_is, data.columns)
            )
            generalized.append(regression_family(spec, None))
        else:
            regressions.append(spec)
    scales = [
        *(x.outcome for x in regressions),
        *(f"{x.spec.scale} {x.spec.outcome}" for x in generalized),
    ]
    parts = "; ".join(
        f"{scale} on {each.predictors}" for scale, each in zip(scales, designs, strict=True)
    )
    fits = [*map(regression_summary, designs[: len(regressions)])]
    errors = ErrorStructure.of(parents, correlated_errors, families.keys())
    people = [data.index.get_indexer(x.originals[x.outcome.name].index) for x in equations]
    assessments = [assess_linear(*each) for each in zip(regressions, fits, strict=True)]
    assessments += [each.assessment for each in generalized]
    description = f"the regressions of {parts}"
    if errors.pairs:
        description += ", with correlated errors for outcomes that no path links"
    return PathSpec(regressions, fits, description, errors, people, assessments, generalized)


def _with_family(
    spec: RegressionSpec, variables: Variables, family: OutcomeFamily, meant: AsIs
) -> RegressionSpec:
    """Read an outcome anew, as that of another family."""
    link = family.kind.links[0]
    options = {"link": link, "success": family.success, "exposure": None}
    likelihood, outcome, scale, notes, *_ = family.kind.read(
        OutcomeInput(variables, options, meant)
    )
    design = replace(spec.whole.design, notes=(*spec.whole.design.notes, *notes))
    return replace(
        spec,
        whole=replace(spec.whole, design=design),
        likelihood=likelihood,
        outcome=outcome,
        link=link,
        scale=scale,
    )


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


def _standardized(equations: Sequence[Variables], kept: Collection[str]) -> list[Variables]:
    """Return z-scores of all that is not `kept`. A variable has one unit everywhere, so that paths multiply."""
    columns = []
    for each in equations:
        each.settle()
        columns += [each.outcome, *chain.from_iterable(each.numbers.values())]
    fullest = {column.name: column for column in sorted(columns, key=lambda x: len(x.values))}

    def scores(column: Numeric) -> Numeric:
        return column if column.name in kept else z_scores(column, among=fullest[column.name])

    note = f"The outcomes and the numeric predictors are z-scores{f', but for {listed(kept)}' if kept else ''}."
    return [
        replace(
            each,
            outcome=scores(each.outcome),
            numbers={name: list(map(scores, parts)) for name, parts in each.numbers.items()},
            notes=[*each.notes, note],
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
