"""From a formula to a coded design, for any likelihood. Nothing here fits a model."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, product

import numpy as np
from numpy.typing import NDArray

from bih_pymc.data.columns import Factor, Numeric
from bih_pymc.data.counterfactuals import UserColumns
from bih_pymc.data.design import Block, cells_of, dense, design_blocks
from bih_pymc.data.formulas import Variables
from bih_pymc.data.rows import identifies
from bih_pymc.data.terms import MOST_COEFFICIENTS
from bih_pymc.errors import DataError, listed, listing
from bih_pymc.hypotheses import Array, Axis, Expression, Variable
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.names import Derived, Role


@dataclass(frozen=True)
class Design:
    """The columns of a linear predictor and the outcome, with notes on how the rows were read."""

    blocks: Sequence[Block]
    outcome: Numeric
    notes: tuple[str, ...]
    user_columns: UserColumns = field(default_factory=UserColumns, kw_only=True)

    @property
    def weights(self) -> Array | None:
        """How many observations each row stands for, if that is not one."""
        return self.outcome.weights

    @property
    def matrix(self) -> Array:
        """All columns, with a row for each person."""
        return dense(self.blocks, slice(0, len(self.outcome.values)))

    @property
    def cells(self) -> NDArray[np.signedinteger]:
        """Each person's cell of the first term, which in an ANOVA is their group."""
        first = self.blocks[0]
        return first.cells if first.factors else np.zeros(len(self.outcome.values), dtype=np.int8)

    @property
    def groups(self) -> NDArray[np.signedinteger]:
        """Each person's cell among those that have a mean."""
        return self.cells


@dataclass(frozen=True)
class RegressionDesign(Design):
    """A design with a coefficient for each column, labelled as R labels them."""

    axis: Axis
    factors: list[Factor]
    """In the order of the formula."""

    @property
    def groups(self) -> NDArray[np.signedinteger]:
        """Each person's cell of all factors."""
        return cells_of(self.factors) if self.factors else self.cells

    @cached_property
    def marginal_means(self) -> Derived | None:
        """The mean of each cell of the factors, with each numeric column at its mean.

        These are the estimated marginal means of Searle, Speed & Milliken (1980).
        """
        shape = tuple(map(len, self.factors))
        if not shape or math.prod(shape) > MOST_COEFFICIENTS:
            return None
        places = dict(zip((factor.name for factor in self.factors), np.indices(shape), strict=True))
        parts = []
        for block in self.blocks:
            cells = np.zeros(shape, dtype=np.intp)
            for factor in block.factors:
                cells = cells * len(factor) + places[factor.name]
            parts.append(block.coding[cells] * (block.number.mean if block.number else 1))
        means = Variable("mu", tuple(factor.axis for factor in self.factors), role=Role.MEAN)
        return Derived(means, np.concatenate(parts, axis=-1))

    def notes_on_units(
        self, hypotheses: Sequence[Hypothesis], kept: Iterable[int] | None = None
    ) -> list[str]:
        """Point out a comparison of slopes that depends on the predictors' units.

        By default all columns have a coefficient, and otherwise those that are `kept`.
        """
        units = [block.number for block in self.blocks for _ in block.labels]
        units = units if kept is None else [units[k] for k in kept]
        names = {k: unit.name for k, unit in enumerate(units) if unit}
        mixed = [
            each.name
            for each in hypotheses
            for row in (*each.equalities, *(r for region in each.regions for r in region.linear))
            if row.parameters <= names.keys()
            and len({names[k] for k in row.parameters}) > 1
            and not _is_one_term(row, each)
        ]
        if not mixed:
            return []
        return [
            f"Slopes of different predictors are compared in {', '.join(dict.fromkeys(mixed))}. "
            "Unless they have the same unit, pass standardize=True."
        ]

    def notes_on_origins(self, hypotheses: Sequence[Hypothesis], kept: Iterable[int]) -> list[str]:
        """Point out a coefficient that is an effect where another column is 0, if no row is near that."""
        owners = [block for block in self.blocks for _ in block.labels]
        columns, notes = list(kept), []
        rows = (
            row for each in hypotheses for row in each.constraints if not _is_one_term(row, each)
        )
        alone = {
            columns[k]
            for row in rows
            if len(row.parameters) == 1
            for k in row.parameters
            if k < len(columns)
        }
        for column, block in product(sorted(alone), self.blocks):
            own, whole = _parts(owners[column]), _parts(block)
            others = [part for name, part in whole.items() if name not in own]
            if (
                own
                and own.keys() < whole.keys()
                and len(others) == 1
                and isinstance(other := others[0], Numeric)
            ):
                low, high, label = other.values.min(), other.values.max(), self.axis.labels[column]
                if not low <= 0 <= high:
                    instead = (
                        "compare the levels" if owners[column].factors else f"write slope({label})"
                    )
                    notes.append(
                        f"{label} is the effect where {other.name} is 0, although that runs from {low:g} to "
                        f"{high:g}. For the average effect, {instead}."
                    )
        return notes

    @property
    def description(self) -> str:
        """The outcome and the terms, in words."""
        return f"the regression of {self.outcome.name} on {self.predictors}"

    @property
    def predictors(self) -> str:
        """The terms, in words."""
        parts = ((*block.factors, block.number) for block in self.blocks)
        terms = (":".join(part.name for part in each if part is not None) for each in parts)
        return listed(dict.fromkeys(filter(None, terms))) or "a constant"


def _parts(block: Block) -> dict[str, Factor | Numeric]:
    parts: list[Factor | Numeric] = [*block.factors, *block.numbers]
    return {part.name: part for part in parts}


def _is_one_term(row: Expression, hypothesis: Hypothesis) -> bool:
    """Return whether a constraint is about one quantity that a short spelling names."""
    quantity = replace(row, constant=0.0)
    name = hypothesis.spellings.get(quantity) or hypothesis.spellings.get(-quantity, " - ")
    return " - " not in name


def regression_design(formula: str, variables: Variables, standardize: bool) -> RegressionDesign:
    """Code the terms of a regression, with numeric predictors as z-scores if it is standardised."""
    require_no_clusters(formula, variables)
    variables.settle()
    if standardize:
        for name, numbers in variables.numbers.items():
            variables.numbers[name] = [z_scores(number) for number in numbers]
    return fixed_design(variables)


def fixed_design(variables: Variables) -> RegressionDesign:
    """Code the terms that all rows share."""
    blocks, count = design_blocks(variables, variables.terms), variables.outcome.count
    labels = [label for block in blocks for label in block.labels]
    if not labels:
        raise DataError("The formula has no term.")
    if twice := [label for label, times in Counter(labels).items() if times > 1]:
        raise DataError(f"The formula gives more than one coefficient named {listing(twice)}.")
    if count < len(labels):
        raise DataError(f"There are too few rows: {count}, for {len(labels)} coefficients.")
    for number in chain.from_iterable(variables.numbers.values()):
        require_varying(number)
    absent = [f"{f.name}[{label}]" for f in variables.factors.values() for label in f.axis.absent]
    references = _references(variables, labels)
    axis = Axis(tuple(labels), absent=tuple(absent), references=tuple(references.values()))
    factors = list({id(f): f for block in blocks for f in block.factors}.values())
    chosen = {f.name for name, f in variables.factors.items() if name in variables.encodings}
    coded = (
        f"The coefficients of {factor.name} are differences from "
        f"{'its first level' if identifies(factor) else references[factor.name]}."
        for factor in factors
        if factor.name in references and factor.name not in chosen
    )
    notes = (*variables.notes, *coded, *lone_labels(factors, variables.outcome.weights))
    factors = [variables.factors[name] for name in variables.fixed if name in variables.factors]
    return RegressionDesign(
        blocks, variables.outcome, notes, axis, factors, user_columns=variables.user_columns
    )


def require_no_clusters(formula: str, variables: Variables) -> None:
    """Refuse a formula with a bracket of varying effects."""
    if variables.varying:
        raise DataError(f"{formula!r} has effects that vary between clusters. Use multilevel().")


def require_varying(number: Numeric) -> None:
    """Refuse a constant predictor."""
    if np.ptp(number.values) <= 1e-14 * abs(number.values[0]):
        raise DataError(f"{number.name!r} is constant, so it can have no slope.")


def lone_labels(factors: Sequence[Factor], weights: Array | None = None) -> list[str]:
    """Point out the labels that occur once, since a slip of the keyboard makes such a group."""
    notes = []
    for factor in factors:
        is_lone = (np.bincount(factor.codes) == 1) & (np.bincount(factor.codes, weights) < 2)
        lone = np.array(factor.axis.labels, dtype=object)[is_lone]
        if len(lone) and identifies(factor):
            notes.append(f"In {factor.name}, {len(lone):,} of the labels have only one row.")
        elif len(lone):
            notes.append(f"In {factor.name}, only one row has {listing(lone)}.")
    return notes


def levels(factors: Sequence[Factor]) -> str:
    """Name some factors with their labels, or with their number where they may be people's."""
    return " and ".join(
        f"{each.name} ({f'{len(each)} groups' if identifies(each) else listed(each.axis.labels)})"
        for each in factors
    )


def _references(variables: Variables, labels: list[str]) -> dict[str, str]:
    """Return the level that each factor's coefficients are differences from, if there is one."""
    found, known = {}, set(labels)
    for name, factor in variables.factors.items():
        levels = (f"{factor.name}[{label}]" for label in factor.axis.labels)
        lacking = [level for level in levels if level not in known]
        # Sum coding omits a level too, whose effect is not zero.
        encoding = variables.encodings.get(name)
        is_treatment = encoding is None or hasattr(encoding, "reference")
        if len(lacking) == 1 and is_treatment:
            found[factor.name] = lacking[0]
    return found


def z_scores(number: Numeric, among: Numeric | None = None) -> Numeric:
    """Return z-scores, by the mean and SD of the values or of `among`; a constant becomes zero."""
    norms = among or number
    spread = norms.sd if np.ptp(norms.values) else np.inf
    return replace(number, values=(number.values - norms.mean) / spread)
