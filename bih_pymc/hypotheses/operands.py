"""Work out the sides of a constraint: arithmetic on parameters, slices and sets."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from bih_pymc.errors import HypothesisError
from bih_pymc.hypotheses import limits
from bih_pymc.hypotheses.expressions import Expression, apply, combine, number, parameter
from bih_pymc.hypotheses.grammar import Node, Syntax, arguments_of, is_constraint, symbol
from bih_pymc.hypotheses.lexer import Lexeme
from bih_pymc.hypotheses.links import invlogit, logit
from bih_pymc.hypotheses.names import Axis, Operand, Parameters, Selection, Variable
from bih_pymc.hypotheses.passage import Passage
from bih_pymc.hypotheses.standardized import cohens_d
from bih_pymc.hypotheses.term_reading import pointing_at
from bih_pymc.hypotheses.terms import Effect, TermError

type _Function = Callable[[Sequence[Expression]], Expression]

_CALLS_PER_LEVEL = 3
"""One level of brackets can add a quotient, its power and a function to the depth of calls."""
_COMPOSITES = {"logit": logit, "invlogit": invlogit, "abs": lambda x: apply("max", [x, -x])}
"""The functions that are written in terms of others."""


@dataclass(frozen=True)
class Arithmetic:
    """Evaluates the trees of one text."""

    source: Passage
    parameters: Parameters
    shorthands: Mapping[str, Operand]

    def error(self, message: str, node: Syntax) -> HypothesisError:
        """Return an error that points at a node."""
        return self.source.error(message, node.start, node.end)

    def operand(self, node: Syntax) -> Operand:
        """Evaluate a tree that should be a quantity."""
        if is_constraint(node):
            raise self.error("has a constraint where a name or a number should be.", node)
        if isinstance(node, Lexeme):
            return self._leaf(node)
        if node.kind == "call":
            return self._call(node)
        if node.kind == "bracket":
            return self._bracket(node)
        if node.kind == "signed":
            sign = (-1.0) ** sum(symbol(child) == "-" for child in node.children)
            return self._map(lambda x: combine([(x[0], sign)]), node.children[-1:], node)
        sides, operators = node.children[::2], ["", *map(symbol, node.children[1::2])]
        if node.kind == "total":
            signs = [-1.0 if operator == "-" else 1.0 for operator in operators]
            return self._map(lambda x: combine(zip(x, signs, strict=True)), sides, node)
        if node.kind == "product":
            return self._map(lambda x: _product(x, operators), sides, node)
        return self._map(lambda x: apply("power", x), sides, node)

    def names_in(self, node: Syntax) -> dict[Expression, str]:
        """Name the quantities that are compared by their text, but for the parameters in a slice."""
        if isinstance(node, Node) and (is_constraint(node) or node.kind == "bracket"):
            children = node.children[1::2] if node.kind == "bracket" else node.children[::2]
            parts = map(self.names_in, arguments_of(node) if node.kind == "call" else children)
            return {value: name for part in parts for value, name in part.items()}
        if isinstance(node, Lexeme) and node.is_reference:
            return {}  # Or every other zero would go by its name.
        if isinstance(node, Lexeme) and isinstance(node.value, Effect):
            return self._names_of(node.value)
        operand = self._leaf(node) if isinstance(node, Lexeme) else self.operand(node)
        if operand.names:
            return dict(zip(operand.members, operand.names, strict=True))
        text = self.source.text[node.start : node.end].replace("`", "")
        text = "log_ratio" if operand.is_claim else text
        derived, value = self.parameters.derived, getattr(node, "value", None)
        chosen = value if isinstance(value, Selection) else None
        if derived and chosen and chosen.variable is derived.variable and operand.axes:
            cells = derived.elements
            spelled = [cells.names[k] for k in cells.positions(chosen).ravel().tolist()]
            return dict(zip(operand.members, spelled, strict=True))
        if isinstance(node, Lexeme) and node.kind == "SHORTHAND":
            name = chosen.variable.name if chosen else text
            whole = self.shorthands[name]
            if whole.axes:
                names = Parameters([Variable(name, whole.axes)]).names
                return dict(zip(whole.members, names, strict=False))
        labels = () if operand.is_set else product(*(axis.labels for axis in operand.axes))
        return {
            member: f"{text}[{', '.join(index)}]" if index else text
            for member, index in zip(operand.members, labels, strict=False)
            if member.calls or len(member.terms) > 1 or not index
        }

    def _names_of(self, effect: Effect) -> dict[Expression, str]:
        """Name all that an effect may stand for, whether it is set to zero or put in order."""
        names: dict[Expression, str] = {}
        all_pairs = bool({"~", "\N{ALMOST EQUAL TO}"} & set(self.source.text))
        for read in (partial(effect.contrasts, all_pairs), effect.levels):
            with suppress(TermError):
                operand = read()
                names |= zip(operand.members, operand.names, strict=True)
        return names

    def aligned(self, operands: Sequence[Operand], node: Syntax) -> list[Sequence[Expression]]:
        """Pair slices element by element, and repeat single values to match."""
        shapes = {operand.shape for operand in operands if operand.axes}
        if len(shapes) > 1:
            sizes = " and ".join(" x ".join(map(str, shape)) for shape in sorted(shapes))
            message = (
                f"pairs slices of {sizes} elements. To compare every element with every "
                "other, put braces around each slice."
            )
            raise self.error(message, node)
        if len({operand.partner for operand in operands} - {None}) > 1:
            message = (
                "pairs the correlations of different columns, whose slices leave out different "
                "labels. Write the pairs out, or put braces around each slice."
            )
            raise self.error(message, node)
        size = max(len(operand.members) for operand in operands)
        return [[*o.members] * size if len(o.members) == 1 else o.members for o in operands]

    def _leaf(self, token: Lexeme) -> Operand:
        if isinstance(token.value, str):
            return self.shorthands[token.value]
        if isinstance(token.value, Operand):
            return token.value
        if isinstance(token.value, Effect):
            return self._r_squared(token.value, token)
        if not isinstance(token.value, Selection):
            return Operand([self._checked(number(token.value), token)])
        if token.value.is_averaged:
            cells = self._leaf(replace(token, value=replace(token.value, is_averaged=False)))
            return Operand([_reduce("mean", cells.members)])
        if token.kind == "SHORTHAND":
            return self.shorthands[token.value.variable.name].selected(token.value)
        selection, variable, derived = token.value, token.value.variable, self.parameters.derived
        if derived and variable is derived.variable:
            places = self._positions(derived.elements, selection, token)
            return Operand(derived.expressions(places), selection.axes)
        if selection.axes and variable.name in self.parameters.summaries:
            return Operand([self.parameters.summaries[variable.name]])
        if variable.is_correlation:
            return self._correlations(selection, token)
        positions = self._positions(self.parameters, selection, token)
        if len(positions) > limits.CONSTRAINTS:
            raise self.error(f"is past the limit of {limits.CONSTRAINTS:,} parameters.", token)
        members = [parameter(position) for position in positions]
        return Operand(members, selection.axes, is_probability=variable.bounds == (0, 1))

    def _r_squared(self, effect: Effect, token: Lexeme) -> Operand:
        """Return `R2`, and refuse any other effect, since that is no one number."""
        if effect.parts:
            advice = f"Compare its levels, or write increasing({effect.name})."
            if not effect.is_factor:
                advice = "For a direction, compare slopes, or differences of mu."
            if len(effect.parts) == 1 and not effect.is_factor:
                advice = f"It is not one parameter. For a direction, write beta[{effect.name}, :]."
            message = (
                f"uses the term {effect.name} as a number, but a term can only be absent: "
                f"{effect.name} = 0. {advice}"
            )
            raise self.error(message, token)
        with pointing_at(self.source, token.start, token.end):
            return Operand([effect.terms.r_squared()], is_probability=True)

    def _correlations(self, selection: Selection, token: Lexeme) -> Operand:
        """Return each correlation of a slice once, and none of a column with itself."""
        columns, whole = selection.variable.axes[-1], (*selection.index[:-2], None, None)
        labels, partner, entries = columns.labels, None, selection.index[-2:]
        chosen = (
            range(len(labels)) if entry is None else np.ravel(entry).tolist() for entry in entries
        )
        distinct = {frozenset(pair): pair for pair in reversed(list(product(*chosen)))}
        pairs = sorted(pair for both, pair in distinct.items() if len(both) == 2)
        fixed = [entry for entry in entries if isinstance(entry, int)]
        if not pairs:
            raise self.error(f"names {selection}, a column's correlation with itself.", token)
        if not fixed:
            axes = [Axis(tuple(f"{labels[i]}, {labels[j]}" for i, j in pairs))]
        elif len(fixed) == 1:
            partner = labels[fixed[0]]
            axes = [replace(columns, labels=tuple(labels[sum(pair) - fixed[0]] for pair in pairs))]
        else:
            axes = []
        matrices = Selection(selection.variable, whole)
        positions = self.parameters.positions(matrices)[..., *np.transpose(pairs)]
        held = self._with_data(self.parameters, positions.ravel().tolist(), selection, token)
        members = list(map(parameter, held))
        return Operand(members, (*matrices.axes[:-2], *axes), partner=partner)

    def _positions(self, parameters: Parameters, selection: Selection, token: Lexeme) -> list[int]:
        """Return the positions of a selection, and refuse one that holds a cell without data."""
        return self._with_data(
            parameters, parameters.positions(selection).ravel().tolist(), selection, token
        )

    def _with_data(
        self, parameters: Parameters, positions: list[int], selection: Selection, token: Lexeme
    ) -> list[int]:
        if empty := parameters.empty.intersection(positions):
            message = f"names {parameters.names[min(empty)]}, {selection.variable.why_empty}."
            raise self.error(message, token)
        return positions

    def _bracket(self, node: Node) -> Operand:
        items = node.children[1::2]
        if len(items) == 1 and symbol(node.children[0]) == "(":
            return self.operand(items[0])
        return Operand(self.pooled(items, node), is_set=True)

    def pooled(self, items: Sequence[Syntax], node: Syntax) -> list[Expression]:
        """Return the members of all items in one list."""
        members: list[Expression] = []
        for item in items:
            members += self.operand(item).members
            if len(members) > limits.CONSTRAINTS:
                message = f"is past the limit of {limits.CONSTRAINTS:,} constraints."
                raise self.error(message, node)
        return members

    def _call(self, node: Node) -> Operand:
        function, arguments = symbol(node.children[0]), arguments_of(node)
        if function in ("sum", "mean", "min", "max"):
            reduced = _reduce(function, self.pooled(arguments, node))
            return Operand([self._checked(reduced, node)])
        if function == "cohens_d":
            return self._cohens_d(arguments, node)
        if len(arguments) > 1:
            raise self.error(f"gives {function} more than one argument.", node)
        if function in _COMPOSITES:
            return self._map(lambda x: _COMPOSITES[function](x[0]), arguments, node)
        return self._map(lambda x: apply(function, x), arguments, node)

    def _cohens_d(self, arguments: Sequence[Syntax], node: Node) -> Operand:
        """Divide a difference by the SD of a score, pooled over the means that it compares."""
        if len(arguments) != 2:
            raise self.error("must give cohens_d two arguments, as in cohens_d(a, b).", node)
        known = self.parameters.score_variances

        def effect(pair: Sequence[Expression]) -> Expression:
            named = pair[0].parameters | pair[1].parameters
            if not named or not known.keys() >= named:
                message = (
                    "uses cohens_d, which takes the means or coefficients of a builder's normal "
                    "model. Elsewhere, write the difference over its SD: (a - b) / sigma."
                )
                raise self.error(message, node)
            return cohens_d(pair[0] - pair[1], named, known)

        return self._map(effect, arguments, node)

    def _map(self, function: _Function, items: Sequence[Syntax], node: Node) -> Operand:
        """Apply a function to the members of some trees, which are paired as in `aligned`."""
        operands = [self.operand(item) for item in items]
        several = [operand for operand in operands if len(operand.members) > 1]
        if len(several) > 1 and any(operand.is_set for operand in several):
            message = (
                "does arithmetic between a set and another set or slice, which could pair the "
                "members in more than one way. Write the terms out."
            )
            raise self.error(message, node)
        rows = zip(*self.aligned(operands, node), strict=True)
        like = (several or operands)[0]
        members = [self._checked(function(row), node) for row in rows]
        return Operand(members, like.axes, like.is_set, partner=like.partner)

    def _checked(self, result: Expression, node: Syntax) -> Expression:
        weights = [weight for _, weight in (*result.terms, *result.calls)]
        if not all(map(math.isfinite, [result.constant, *weights])):
            raise self.error("has arithmetic that gives no finite number.", node)
        if max(map(abs, [result.constant, *weights])) > limits.LARGEST:
            raise self.error(f"has a number past the limit of {limits.LARGEST:g}.", node)
        if result.calls and result.depth > _CALLS_PER_LEVEL * (limits.NESTING + 1):
            raise self.error(f"nests shorthands past the limit of {limits.NESTING} deep.", node)
        if result.calls and result.size > limits.CHARACTERS:
            message = f"is past the limit of {limits.CHARACTERS:,} characters when written out."
            raise self.error(message, node)
        return result


def _product(factors: Sequence[Expression], operators: Sequence[str]) -> Expression:
    pairs = zip(factors, operators, strict=True)
    powers = [apply("power", [x, number(-1.0)]) if operator == "/" else x for x, operator in pairs]
    return apply("product", powers)


def _reduce(function: str, members: Sequence[Expression]) -> Expression:
    if function == "max":
        return apply("max", members)
    if function == "min":
        return -apply("max", [-member for member in members])
    total = combine((member, 1.0) for member in members)
    return total / len(members) if function == "mean" else total
