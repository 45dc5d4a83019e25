"""Expand a tree into single constraints, and alternatives joined by `or`."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations, pairwise, product

from bih_pymc.errors import listing
from bih_pymc.hypotheses import limits
from bih_pymc.hypotheses.expressions import Expression, combine, number
from bih_pymc.hypotheses.grammar import Node, Syntax, arguments_of, is_constraint, symbol
from bih_pymc.hypotheses.lexer import Lexeme
from bih_pymc.hypotheses.names import Axis, Operand, Selection
from bih_pymc.hypotheses.operands import Arithmetic
from bih_pymc.hypotheses.standardized import simplified
from bih_pymc.hypotheses.term_reading import pointing_at
from bih_pymc.hypotheses.terms import Effect


@dataclass(frozen=True, slots=True, eq=False)
class Constraint:
    """`slack > 0`, or `slack = 0`, with the comparison that the user wrote."""

    slack: Expression
    left: Expression
    relation: str
    right: Expression
    start: int
    end: int


type Alternatives = list[list[Constraint]]
"""Constraints that all hold in at least one of the inner lists."""

_MOST_CASES, _MOST_SPLITS = 64, 8
"""The linear cases of all `abs`, `min` and `max` together, and the depth of their splitting. Each case is
a region to integrate, so past these limits a constraint stays nonlinear and is simulated."""
_LONGEST_SPELLED = 80
"""An order that takes more characters than a line has is described in words."""
_LONE_NUMBER = re.compile(r"(?<![\w.\[])[0-9.]+(?![\w\]])")


class Expansion:
    """Expands the tree of one hypothesis."""

    def __init__(self, arithmetic: Arithmetic, delta: float | None) -> None:
        self.arithmetic, self._error = arithmetic, arithmetic.error
        self.delta = delta
        self.notes: list[str] = []
        """What each short spelling, such as `increasing(dose)`, stands for."""
        self._count = 0

    def alternatives(self, node: Syntax) -> Alternatives:
        """Return the constraints of a tree."""
        if isinstance(node, Lexeme) and isinstance(node.value, Operand) and node.value.is_claim:
            members = node.value.members
            self._spend(len(members), node)
            return [[c for each in members for c in self._compare(each, "=", number(0.0), node)]]
        if not isinstance(node, Node) or not is_constraint(node):
            raise self._error("compares nothing here: add '>', '<', '=' or '~'.", node)
        if node.kind == "chain":
            return [self._chain(node)]
        if node.kind == "call":
            return self._order(node)
        if node.kind == "bracket":
            if len(node.children) > 3:
                message = (
                    "has a comma between constraints, which is ambiguous. Write '&' for 'and', "
                    "or put braces around a set: a > {b, c}."
                )
                raise self._error(message, node.children[2])
            return self.alternatives(node.children[1])
        parts = [self.alternatives(child) for child in node.children[::2]]
        sizes = [len(part) for part in parts]
        if (math.prod(sizes) if node.kind == "both" else sum(sizes)) > limits.ALTERNATIVES:
            message = f"is past the limit of {limits.ALTERNATIVES} alternatives joined by 'or'."
            raise self._error(message, node)
        if node.kind == "both":
            return _all_of(parts)
        for constraint in chain.from_iterable(chain.from_iterable(parts)):
            if constraint.relation == "=":
                message = (
                    "has '=' inside 'or'. An equality has no mass to add to an alternative's: "
                    "make it a hypothesis of its own, or use '~'."
                )
                raise self.arithmetic.source.error(message, constraint.start, constraint.end)
        return list(chain.from_iterable(parts))

    def _chain(self, node: Node) -> list[Constraint]:
        sides, relations = node.children[::2], [symbol(r) for r in node.children[1::2]]
        if _sets_effects_to_zero(sides, relations):
            return self._without_effects(sides, relations[0], node)
        operands = [self.arithmetic.operand(side) for side in sides]
        for k, pair in enumerate(pairwise(operands)):
            if all(member.is_constant for operand in pair for member in operand.members):
                message = f"compares two numbers.{self._labels_hint(node)}"
                if any(isinstance(x, Lexeme) and x.is_reference for x in sides[k : k + 2]):
                    message = (
                        "compares the reference level with a number, but its coefficient is always "
                        "0. For the mean of a level, write mu[level]."
                    )
                raise self.arithmetic.source.error(message, sides[k].start, sides[k + 1].end)
        constraints: list[Constraint] = []
        for i, relation, j in _comparisons(relations):
            span = Node("chain", [], sides[i].start, sides[j].end)
            self._require_no_numbered_group(sides[i], sides[j])
            self._require_proportions(operands[i], relation, operands[j], span)
            for left, right in self._pairs(operands[i], operands[j], span):
                constraints += self._compare(left, relation, right, span)
        return constraints

    def _without_effects(self, sides: list[Syntax], relation: str, node: Node) -> list[Constraint]:
        """Set each side of a chain such as `dose = sex = x = 0` to zero, or near it."""
        members: list[Expression] = []
        source = self.arithmetic.source
        for item in (item for side in sides for item in _items(side)):
            if not (isinstance(item, Lexeme) and isinstance(effect := item.value, Effect)):
                members += self.arithmetic.operand(item).members
                continue
            with pointing_at(source, item.start, item.end):
                members += effect.contrasts(all_pairs=relation == "~").members
            nearly = ", within delta" if relation == "~" else ""
            self.notes.append(f"{effect.name} {relation} 0 says that {effect.absence}{nearly}.")
        members = [member for member in members if member != number(0.0)]
        self._spend(len(members), node)
        return [c for each in members for c in self._compare(each, relation, number(0.0), node)]

    def _require_no_numbered_group(self, left: Syntax, right: Syntax) -> None:
        """Refuse `3+ > 2` where both are labels of one factor, as 2 may be the group or the number."""
        text, meanings = self.arithmetic.source.text, self.arithmetic.parameters.lone_names
        for one, other in product(_lone_tokens(left), _lone_tokens(right)):
            value, label = (one, other) if one.kind == "NUMBER" else (other, one)
            if value.kind != "NUMBER" or not isinstance(label.value, Selection):
                continue
            written = text[value.start : value.end]
            if text[label.start : label.end].strip("`") not in meanings:
                continue
            for group in meanings.get(written, []):
                is_level = label.value.is_averaged or not label.value.axes
                if (
                    group.variable is label.value.variable
                    and is_level
                    and group.axes == label.value.axes
                ):
                    message = (
                        f"has {written}, which is both a number and a label. Write {group} for the "
                        f"group, or ({written}) for the number."
                    )
                    raise self._error(message, value)

    def _require_proportions(
        self, left: Operand, relation: str, right: Operand, span: Syntax
    ) -> None:
        """Refuse a percentage beside a probability."""
        numbers = [m.constant for side in (left, right) for m in side.members[:1] if m.is_constant]
        numbers += [self.delta] if relation == "~" and self.delta else []
        largest = max(numbers, default=0)
        if largest > 1 and (left.is_probability or right.is_probability):
            message = (
                f"uses {largest:g} with a probability, which lies between 0 and 1. For "
                f"{largest:g}%, write {largest / 100:g}."
            )
            raise self._error(message, span)

    def _labels_hint(self, node: Node) -> str:
        """Suggest the chain with each number read as a label."""
        meanings = self.arithmetic.parameters.lone_names

        def spell(match: re.Match[str]) -> str:
            if not meanings.get(match[0]):
                return match[0]
            meaning = meanings[match[0]][0]
            return str(meaning) if meaning.index else f"`{meaning}`"

        written = self.arithmetic.source.text[node.start : node.end]
        hint = _LONE_NUMBER.sub(spell, written)
        return "" if hint == written else f" A number is a number; for the groups, write {hint}."

    def _pairs(
        self, left: Operand, right: Operand, span: Syntax
    ) -> Iterable[tuple[Expression, Expression]]:
        sizes = len(left.members), len(right.members)
        if left.is_set or right.is_set:
            self._spend(math.prod(sizes), span)
            return product(left.members, right.members)
        self._spend(max(sizes), span)
        lefts, rights = self.arithmetic.aligned([left, right], span)
        return zip(lefts, rights, strict=True)

    def _spend(self, constraints: int, span: Syntax) -> None:
        self._count += constraints
        if self._count > limits.CONSTRAINTS:
            message = f"expands past the limit of {limits.CONSTRAINTS:,} constraints."
            raise self._error(message, span)

    def _compare(
        self, left: Expression, relation: str, right: Expression, span: Syntax
    ) -> list[Constraint]:
        slacks = [right - left if relation == "<" else left - right]
        if relation == "~":
            if self.delta is None:
                message = "has '~', so say how near is about equal: pass delta=."
                raise self._error(message, span)
            slacks = [number(self.delta) - slacks[0], number(self.delta) - -slacks[0]]
        if relation != "=" and slacks[0].calls:
            slacks = [simplified(slack, self.arithmetic.parameters.positive) for slack in slacks]
        return [Constraint(slack, left, relation, right, span.start, span.end) for slack in slacks]

    def _order(self, node: Node) -> Alternatives:
        """Return a chain for each place at which the members may peak."""
        function, arguments = symbol(node.children[0]), arguments_of(node)
        is_peak_given = function == "umbrella" and len(arguments) == 2
        members, axis = self._row(function, arguments[:1] if is_peak_given else arguments, node)
        last = len(members) - 1
        peaks = {"increasing": [last], "decreasing": [0]}.get(function, range(last + 1))
        if is_peak_given:
            peaks = [self._peak(arguments[1], axis)]
        if len(peaks) > limits.ALTERNATIVES:
            raise self._error(f"is past the limit of {limits.ALTERNATIVES} peaks.", node)
        self._spend(len(peaks) * last, node)
        self._explain(node, members, peaks)
        steps = list(enumerate(pairwise(members)))
        return [
            [c for k, (a, b) in steps for c in self._compare(a, "<" if k < peak else ">", b, node)]
            for peak in peaks
        ]

    def _row(
        self, function: str, arguments: Sequence[Syntax], node: Node
    ) -> tuple[Sequence[Expression], Axis | None]:
        """Return what a function puts in order, and the labels if it is one slice or one factor."""
        first = arguments[0]
        if len(arguments) == 1 and isinstance(first, Lexeme) and isinstance(first.value, Effect):
            with pointing_at(self.arithmetic.source, first.start, first.end):
                operands = [first.value.levels()]
            members = operands[0].members
        else:
            operands = [self.arithmetic.operand(argument) for argument in arguments]
            members = self.arithmetic.pooled(arguments, node)
        axes = [axis for operand in operands for axis in operand.axes if len(axis.labels) > 1]
        if len(members) < 2 or len(axes) > 1 or any(member.is_constant for member in members):
            message = (
                f"needs one row of two or more parameters in {function}, "
                f"as in {function}(mu) or {function}(mu[:, post])."
            )
            raise self._error(message, node)
        if axes and not axes[0].ordered:
            message = (
                f"uses {function} on the labels {listing(axes[0].labels)}, whose order you did "
                "not choose. Write the order out, or make the column an ordered categorical."
            )
            raise self._error(message, node)
        return members, axes[0] if axes and len(arguments) == 1 else None

    def _peak(self, argument: Syntax, axis: Axis | None) -> int:
        label = self.arithmetic.source.text[argument.start : argument.end].strip("`'\"")
        if axis is None or (place := axis.find(label)) is None:
            known = f"The labels are {listing(axis.labels)}." if axis else "Write the chain out."
            raise self._error(
                f"puts the peak at {label!r}, which is no label there. {known}", argument
            )
        return place

    def _explain(self, node: Node, members: Sequence[Expression], peaks: Sequence[int]) -> None:
        """Note the chain that an order stands for or, if that is long, its shape."""
        written, names = self.arithmetic.names_in(node), self.arithmetic.parameters.short_names
        first, *_, last = words = [written.get(x) or x.spell(names) for x in members]
        peak, count, source = peaks[0], len(words), self.arithmetic.source
        order = " > ".join([" < ".join(words[: peak + 1]), *words[peak + 1 :]])
        if len(peaks) > 1:
            order = (
                f"a rise from {first} and a fall to {last}, with the peak anywhere, even at an end"
            )
        elif len(order) > _LONGEST_SPELLED and 0 < peak < count - 1:
            order = f"a rise from {first} to {words[peak]}, and then a fall to {last}"
        elif len(order) > _LONGEST_SPELLED:
            way = "rise" if peak else "fall"
            order = f"a {way} at each of the {count - 1} steps from {first} to {last}"
        self.notes.append(
            f"In {source.name}, {source.text[node.start : node.end]} stands for {order}."
        )


def _items(side: Syntax) -> list[Syntax]:
    """Return the members of a set, or else the side itself."""
    return side.children[1::2] if isinstance(side, Node) and side.kind == "bracket" else [side]


def _sets_effects_to_zero(sides: Sequence[Syntax], relations: Sequence[str]) -> bool:
    """Return whether a chain names a term, and ties all its sides to 0. `R2 ~ 0` is a range of one number."""
    tokens = [token for side in sides for token in _items(side) if isinstance(token, Lexeme)]
    effects = [token.value for token in tokens if isinstance(token.value, Effect)]
    has_zero = any(token.kind == "NUMBER" and token.value == 0 for token in tokens)
    if set(relations) == {"~"}:
        return has_zero and any(effect.parts for effect in effects)
    return has_zero and bool(effects) and set(relations) == {"="}


def _lone_tokens(side: Syntax) -> list[Lexeme]:
    """Return a side that is a single token, or those members of a set that are."""
    if isinstance(side, Lexeme):
        return [side]
    members = side.children[1::2] if side.kind == "bracket" else []
    return [each for each in members if isinstance(each, Lexeme)] if len(members) > 1 else []


def _comparisons(relations: Sequence[str]) -> Iterator[tuple[int, str, int]]:
    """Yield the pairs of a chain. Members tied by `~` all face each other and their neighbours."""
    blocks = [[0]]
    for k, relation in enumerate(relations):
        if relation in "=~":
            blocks[-1].append(k + 1)
        else:
            blocks.append([k + 1])
    loose = ["~" in relations[block[0] : block[-1]] for block in blocks]
    for b, block in enumerate(blocks):
        if b:
            before = blocks[b - 1] if loose[b - 1] else blocks[b - 1][-1:]
            for i, j in product(before, block if loose[b] else block[:1]):
                yield i, relations[block[0] - 1], j
        for i, j in combinations(block, 2) if loose[b] else pairwise(block):
            yield i, relations[i] if j == i + 1 else "~", j


def _all_of[T](parts: Iterable[list[list[T]]]) -> list[list[T]]:
    return [list(chain.from_iterable(choice)) for choice in product(*parts)]


def linear_cases(constraints: list[Constraint]) -> Alternatives:
    """Turn `abs`, `min` and `max` into linear cases, so that exact routes apply to them."""
    parts: list[Alternatives] = []
    room = _MOST_CASES
    for constraint in constraints:
        splits = constraint.slack.calls and constraint.relation != "="
        cases = _cases(constraint.slack, room, _MOST_SPLITS) if splits else None
        if cases is None:
            parts.append([[constraint]])
        else:
            parts.append([[replace(constraint, slack=slack) for slack in case] for case in cases])
            room //= len(cases)
    return _all_of(parts)


def _cases(slack: Expression, room: int, depth: int) -> list[list[Expression]] | None:
    """Split `slack > 0` at each `max`; None if that takes too many cases."""
    maxima = [(call, weight) for call, weight in slack.calls if call.function == "max"]
    if not maxima:
        return [[slack]]
    if math.prod(len(call.arguments) for call, _ in maxima) > limits.CONSTRAINTS or not depth:
        return None
    call, weight = max(maxima, key=lambda item: item[1])
    rest = slack - Expression(calls=((call, weight),))
    parts = []
    for option in call.arguments:
        part = _cases(combine([(rest, 1.0), (option, weight)]), room, depth - 1)
        if part is None or len(part) > room:
            return None
        room = room - len(part) if weight > 0 else room // len(part)
        parts.append(part)
    # A maximum exceeds something if any option does, and lies below it if all do.
    return list(chain.from_iterable(parts)) if weight > 0 else _all_of(parts)
