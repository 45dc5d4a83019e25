"""The risks or rates of the groups that a hypothesis compares, with their differences and ratios."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from bih_pymc.hypotheses.expressions import Expression, apply, matrix_form, number
from bih_pymc.hypotheses.links import inverse_link_of, unlinked
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.hypotheses.parts import Quantity
from bih_pymc.hypotheses.terms import Setting, TermError, Terms


def on_outcome_scale(
    quantities: Sequence[Quantity], parameters: Parameters
) -> dict[str, list[Quantity]]:
    """Return by kind the mean outcomes behind those quantities that are a group, or one less another."""
    terms = parameters.terms
    if terms is None or not terms.comparable:
        return {}
    means: dict[str, Quantity] = {}
    kinds: dict[str, list[Quantity]] = {"expected": [], "difference": [], "ratio": []}
    linear = [_on_link_scale(each.value) for each in quantities]
    rows = [
        x for x in linear if x.terms and not x.calls and x.parameters <= parameters.coefficients
    ]
    for settings in _matches(terms, rows, len(parameters.coefficients)):
        with suppress(TermError):
            names = [f"expected[{terms.spell(each)}]" for each in settings]
            for name, setting in zip(names, settings, strict=True):
                if name not in means:
                    means[name] = Quantity(name, terms.expected(setting))
            if len(names) == 2:
                first, second = (means[name].value for name in names)
                kinds["difference"].append(Quantity(" - ".join(names), first - second))
                # Under a log link, this ratio is often the exponential that the table already has.
                if (
                    terms.has_risks
                    or not parameters.are_logarithms
                    or unlinked(first - second).calls
                ):
                    ratio = apply("product", [first, apply("power", [second, number(-1)])])
                    kinds["ratio"].append(Quantity(" / ".join(names), ratio))
    return kinds | {"expected": list(means.values())}


def _on_link_scale(value: Expression) -> Expression:
    """Return the difference of the predictors within a difference of two mean outcomes."""
    if value.terms or sorted(weight for _, weight in value.calls) != [-1, 1]:
        return value
    (first, _), (second, _) = sorted(value.calls, key=lambda call: -call[1])
    return inverse_link_of(first)[1] - inverse_link_of(second)[1]


def _matches(terms: Terms, rows: Sequence[Expression], size: int) -> Iterator[Sequence[Setting]]:
    """Yield for each row the first group whose marginal mean it is, or the first two that differ by it."""
    left = matrix_form(rows, range(size))[0]
    for settings in terms.comparable:
        try:
            means = matrix_form(terms.marginal_means(settings), range(size))[0]
        except TermError:
            continue
        kinds = np.array([each.get(terms.outcomes or "", 0) for each in settings])
        differences, is_left = means[:, None] - means, []
        for row in left:
            pairs = np.argwhere(
                np.isclose(differences, row, 1e-7, 1e-12).all(axis=2) & (kinds[:, None] == kinds)
            )
            singles = np.argwhere(np.isclose(means, row, 1e-7, 1e-12).all(axis=1))
            found = [*pairs[:1], *singles[:1]]
            is_left.append(not found)
            if found:
                yield [settings[k] for k in found[0]]
        left = left[np.array(is_left, bool)]
