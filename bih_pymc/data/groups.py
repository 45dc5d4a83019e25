"""From the formula of an ANOVA to its cells and covariates."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from operator import mul

import numpy as np
import pandas as pd

from bih_pymc.data.coding import Design, levels, lone_labels, require_no_clusters, require_varying
from bih_pymc.data.columns import Factor, Numeric
from bih_pymc.data.design import Block, require_few
from bih_pymc.data.formulas import Variables
from bih_pymc.errors import DataError, listed

_FEW_VALUES = 6
"""A covariate with no more whole values than this may be a numbered factor, so a note says so."""


@dataclass(frozen=True)
class GroupDesign(Design):
    """An indicator for each cell of some factors, and then the covariates, centred."""

    factors: list[Factor]
    covariates: list[Numeric]
    """The covariates before centring."""


def group_design(formula: str, variables: Variables) -> GroupDesign:
    """Code the cells and the covariates of an ANOVA or an ANCOVA."""
    require_no_clusters(formula, variables)
    factors, covariates = _roles(formula, variables)
    size = math.prod(map(len, factors))
    require_few(size + len(covariates), factors)
    blocks = [Block(("",) * size, tuple(factors), tuple(np.eye(len(f)) for f in factors))]
    for covariate in covariates:
        centred = replace(covariate, values=covariate.values - covariate.mean)
        require_varying(centred)
        blocks.append(Block((covariate.name,), number=centred))
    lone = lone_labels(factors, variables.outcome.weights)
    notes = (*variables.notes, *_possible_groups(covariates), *lone)
    return GroupDesign(
        blocks, variables.outcome, notes, factors, covariates, user_columns=variables.user_columns
    )


def by_groups(factors: Sequence[Factor], covariates: Iterable[str]) -> str:
    """Name any factors and covariates, in words that follow an outcome's name."""
    words = f" by {levels(factors)}" if factors else ""
    return f"{words}, adjusted for {names}" if (names := listed(covariates)) else words


def _roles(formula: str, variables: Variables) -> tuple[list[Factor], list[Numeric]]:
    """Return the factors, which must be fully crossed, and the covariates."""
    crossed = {name for term in variables.terms if len(term) > 1 for name in term}
    alone = not variables.factors and not crossed.intersection(variables.undecided)
    for name in [name for name in variables.undecided if alone or name in crossed]:
        variables.factors[name] = variables.undecided.pop(name)
    variables.settle()
    names = [name for name in variables.fixed if name in variables.factors]
    for name in variables.numbers:
        if not names or any(name in term and set(term) & set(names) for term in variables.terms):
            raise DataError(
                f"{name!r} holds numbers, so it would get a slope. If they stand for groups, write "
                f"C({name}). For slopes alone, or slopes that differ by group, use regression()."
            )
    if names and not any(set(names) == set(term) for term in variables.terms):
        raise DataError(
            f"anova gives every cell its own mean, so write {' * '.join(names)}. A model with "
            "additive effects belongs to regression()."
        )
    covariates = []
    for term in (term for term in variables.terms if term and term[0] not in names):
        choices = product(*(variables.numbers[name] for name in term))
        covariates += [reduce(mul, choice) for choice in choices]
    return [variables.factors[name] for name in names], covariates


def _possible_groups(covariates: list[Numeric]) -> list[str]:
    return [
        f"{each.name} is a covariate with one slope. If its {count} values stand for groups, "
        f"cross C({each.name}) with the other factors."
        for each in covariates
        if 2 < (count := len(pd.unique(each.values))) <= _FEW_VALUES and not (each.values % 1).any()
    ]
