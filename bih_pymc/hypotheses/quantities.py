"""The quantities that some hypotheses speak of, for which a result gives estimates."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product

import numpy as np

from bih_pymc.hypotheses.expressions import Expression, apply, matrix_form, parameter, parameters_of
from bih_pymc.hypotheses.names import Operand, Parameters, Role
from bih_pymc.hypotheses.outcome_scale import on_outcome_scale
from bih_pymc.hypotheses.parts import Part, Quantity
from bih_pymc.hypotheses.standardized import cohens_d
from bih_pymc.hypotheses.terms import TermError


def defined_terms(shorthands: Mapping[str, Operand]) -> Iterator[Quantity]:
    """Name each member of some shorthands."""
    for name, operand in shorthands.items():
        labels = product(*(axis.labels for axis in operand.labelled_axes))
        for index, member in zip(labels, operand.members, strict=True):
            yield Quantity(f"{name}[{', '.join(index)}]" if index else name, member)


def cell_means(parameters: Parameters) -> dict[int, Quantity]:
    """Return the means or marginal means of the cells that hold data, by their flat index."""
    if positions := parameters.with_role(Role.MEAN):
        filled = ((k, p) for k, p in enumerate(positions) if p not in parameters.empty)
        return {k: Quantity(parameters.names[p], parameter(p)) for k, p in filled}
    derived = parameters.derived
    return _derived(parameters) if derived and derived.variable.role == Role.MEAN else {}


def _derived(parameters: Parameters) -> dict[int, Quantity]:
    if (derived := parameters.derived) is None:
        return {}
    cells = derived.elements
    rows = derived.expressions(range(len(cells.names)))
    return {k: Quantity(cells.names[k], row) for k, row in enumerate(rows) if k not in cells.empty}


def reported(
    parts: Sequence[Part], shorthands: Mapping[str, Operand], parameters: Parameters
) -> dict[str, list[Quantity]]:
    """Return the parameters, the contrasts, their effect sizes and the defined terms, by that kind."""
    sides = [x for part in parts for x in (part.left, part.right) if not x.value.is_constant]
    derived, defined = list(_derived(parameters).values()), list(defined_terms(shorthands))
    compared = {side.value for side in sides}
    named = [each for each in derived if each.value in compared]
    is_plain = {each.value for each in named if len(each.value.terms) == 1}
    positions = parameters_of(compared - {each.value for each in named})
    names = {each.value: each.name for each in derived if len(each.value.terms) == 1}
    # A model's coefficients go by their own name, and those of a path model by the derived one.
    names = {} if parameters.derived and parameters.derived.variable.role == Role.MEAN else names
    plain = [
        Quantity(names.get(parameter(k), parameters.names[k]), parameter(k))
        for k in positions
        if parameter(k) not in is_plain
    ]
    seen = {each.value for each in (*plain, *named, *defined)}
    # An order gives a contrast its direction, so those of ties come after.
    ranked = sorted(parts, key=lambda part: part.relation in "=~")
    directed = list(_new((part.directed_contrast for part in ranked), set()))
    contrasts = list(_new([*sides, *directed], seen))
    # A comparison keeps its own name and direction, although it may equal a coefficient.
    contrasts += [
        x
        for x in directed
        if {x.value, -x.value}.isdisjoint([*compared, *(y.value for y in (*contrasts, *defined))])
    ]
    differences = list(_new([*contrasts, *defined, *plain], set()))
    levels = {each.value for each in cell_means(parameters).values()} | _levels(parameters)
    kinds = {
        "parameter": [*plain, *named],
        "contrast": contrasts,
        "cohens_d": list(_effect_sizes(differences, parameters)),
        "ratio": list(
            _ratios([x for x in (*plain, *contrasts) if x.value not in levels], parameters)
        ),
    }
    shown = {each.value for group in (*kinds.values(), defined) for each in group}
    written = list(_new([*directed, *sides], set()))
    for kind, group in on_outcome_scale(written, parameters).items():
        kinds[kind] = [*kinds.get(kind, ()), *_new(group, shown)]
    return kinds | {"defined": defined}


def _marginal_means(parameters: Parameters) -> Iterator[list[Expression]]:
    """Yield the marginal means of each factor that has them all."""
    terms = parameters.terms
    if terms is None or terms.outcomes:
        return
    for name, axis in terms.factors.items():
        with suppress(TermError):
            yield terms.marginal_means([{name: k} for k in range(len(axis.labels))])


def _levels(parameters: Parameters) -> set[Expression]:
    return {mean for means in _marginal_means(parameters) for mean in means}


def _new(quantities: Iterable[Quantity], seen: set[Expression]) -> Iterator[Quantity]:
    """Yield the quantities that were not seen before, with either sign."""
    for each in quantities:
        if seen.isdisjoint([each.value, -each.value]):
            seen.add(each.value)
            yield each


def _ratios(quantities: Sequence[Quantity], parameters: Parameters) -> Iterator[Quantity]:
    """Exponentiate the slopes and the differences of a model on the scale of logarithms."""
    if not parameters.are_logarithms:
        return
    for each in quantities:
        is_linear = not each.value.calls and each.value.parameters <= parameters.coefficients
        if is_linear and "Intercept" not in each.name:
            yield Quantity(f"exp({each.name})", apply("exp", [each.value]))


def _effect_sizes(quantities: Sequence[Quantity], parameters: Parameters) -> Iterator[Quantity]:
    """Standardise each difference of two means or averages of means, and the mean of a single sample."""
    variances, means = parameters.score_variances, cell_means(parameters).values()
    if not (variances and means):
        return
    positions = parameters_of(each.value for each in means)
    cells = matrix_form([*(each.value for each in means), *_levels(parameters)], positions)[0]
    # Two cells differ by a row if one of them, moved by that row, is the other.
    keys = {row.tobytes() for row in cells.round(7) + 0.0}
    for each in quantities:
        value = each.value
        if value.calls or not value.parameters <= {*positions}:
            continue
        (weights,), _ = matrix_form([value], positions)
        if parameters.derived:
            is_difference = any(row.tobytes() in keys for row in (cells + weights).round(7) + 0.0)
        else:
            sums = weights.clip(0).sum(), weights.clip(None, 0).sum()
            is_difference = np.allclose(sums, (1, -1 if len(means) > 1 else 0))
        if is_difference and value.terms:
            yield Quantity(f"d({each.name})", cohens_d(value, value.parameters, variances))
