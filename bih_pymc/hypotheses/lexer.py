"""Cut hypothesis text into tokens, matching whole known names first."""

import ast
import re
from bisect import bisect_left
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from bih_pymc.errors import HypothesisError, suggestion
from bih_pymc.hypotheses import limits
from bih_pymc.hypotheses.events import QUERIES, read_query
from bih_pymc.hypotheses.indices import NO_ROWS, REFERENCE, read_index
from bih_pymc.hypotheses.labels import labels_that_need_an_index, mistyped_label, number_patterns
from bih_pymc.hypotheses.names import (
    NUMBER,
    Operand,
    Parameters,
    Role,
    Selection,
    Variable,
    as_number,
)
from bih_pymc.hypotheses.passage import Passage
from bih_pymc.hypotheses.term_reading import MEDIATION, TermReader
from bih_pymc.hypotheses.terms import Effect

FUNCTIONS = (
    *("abs", "log", "exp", "logit", "invlogit", "sqrt", "min", "max"),
    *("sum", "mean", "cohens_d", "increasing", "decreasing", "umbrella"),
)
_SYMBOLS = {
    **dict.fromkeys([">", ">=", "≥"], ("RELATION", ">")),
    **dict.fromkeys(["<", "<=", "≤"], ("RELATION", "<")),
    **dict.fromkeys(["=", "=="], ("RELATION", "=")),
    **dict.fromkeys(["~", "≈"], ("RELATION", "~")),
    **dict.fromkeys(["&", "&&", "and", "AND"], ("AND", "&")),
    **dict.fromkeys(["or", "OR"], ("OR", "or")),
    **dict.fromkeys(["-", "\N{MINUS SIGN}", "\N{EN DASH}"], ("SIGN", "-")),
    **dict.fromkeys(["*", "\N{MULTIPLICATION SIGN}"], ("TIMES", "*")),
    **dict.fromkeys(["**", "^"], ("POWER", "**")),
    **{bracket: ("OPEN", bracket) for bracket in "({"},
    **{bracket: ("CLOSE", bracket) for bracket in ")}"},
    "+": ("SIGN", "+"),
    "/": ("TIMES", "/"),
    ",": ("COMMA", ","),
}
_SYMBOL = re.compile(
    "|".join(
        re.escape(symbol) + (r"\b" if symbol.isalpha() else "")
        for symbol in sorted(_SYMBOLS, key=len, reverse=True)
    )
)
_HINTS = {
    "|": " Write 'or' between alternatives.",
    "!": " 'Not equal' is the unconstrained model Hu, which every result includes.",
    ":": " An interaction names its terms in the order of the formula.",
    "[": " Square brackets index a variable; write a set as {a, b}.",
    "'": " Quote a name with backticks: `wait-list`.",
    '"': " Quote a name with backticks: `wait-list`.",
}
_OF_A_FORMULA = ("slope", "expected", "R2", *MEDIATION)
_NO_FORMULA = (
    "uses {}, which needs the formula of a builder's model. Write it out in the parameters."
)
_PEAK = re.compile(r"`[^`]*`|[^,;\r\n]+?(?=\s*\)\s*(?:$|[;&)\r\n]|(?:and|or|AND|OR)\b))")
_SPACE = re.compile(r"[^\S\r\n]*")
_WORD = re.compile(r"\w[\w.]*")
_WORD_GOES_ON = re.compile(r"\.?\w")
_CALL = re.compile(r"(\w+)[^\S\r\n]*\(")
_TERM = re.compile(r"[\w.]+\(")
_INTERACTION = re.compile(r":[^\s<>=~&;,{}]+")
_PHRASE = re.compile(r"[^<>=~&;,(){}\r\n]*")
_OPERAND_FOLLOWS = re.compile(r"[^\S\r\n]*(?!(?:and|or|AND|OR)\b)[\w.({`]")
_PERCENT = re.compile(r"[^\S\r\n]?%")
_OPERANDS = ("NAME", "SHORTHAND", "NUMBER", "CLOSE")


@dataclass(frozen=True, slots=True)
class Lexeme:
    """A token, what it stands for, and where it stands."""

    kind: str
    value: Selection | Operand | Effect | float | str
    """A shorthand is a selection from a variable of its name, or that name if it has no index."""
    start: int
    end: int

    @property
    def is_reference(self) -> bool:
        """Whether it names the reference level of a factor, whose coefficient is zero."""
        return self.kind == "NAME" and isinstance(self.value, float)


class UnreadShorthandError(Exception):
    """A text indexes a shorthand whose labels are not known yet. The argument is its name."""


class Lexer:
    """Reads text against the names of one model and the user's shorthands."""

    def __init__(self, parameters: Parameters, shorthands: Collection[str] = ()) -> None:
        self.parameters = parameters
        self.shorthands = shorthands
        self.operands: dict[str, Operand] = {}
        """The shorthands that have been read."""
        self._meanings = parameters.lone_names
        self._indexed_labels = labels_that_need_an_index(parameters)
        self._references = _reference_levels(parameters, shorthands) - self._meanings.keys()
        self._bare = {
            name
            for name in (*self._meanings, *shorthands, *self._references, *self._indexed_labels)
            if name.strip() and as_number(name) is None
        }
        """All that is matched whole, before any arithmetic."""
        self._terms = parameters.terms and TermReader(parameters.terms)
        self._number_patterns = number_patterns(self._bare)
        self._lengths = sorted({len(name) for name in self._bare}, reverse=True)

    def read(self, source: Passage, at: int = 0) -> tuple[list[Lexeme], int]:
        """Return the tokens of the next hypothesis, and the place where reading can go on."""
        text = source.text
        tokens: list[Lexeme] = []
        opened: list[Lexeme] = []
        while (at := _end_of(_SPACE, text, at)) < len(text):
            after_operand = bool(tokens) and tokens[-1].kind in _OPERANDS
            if text[at] in ";\r\n":
                if (text[at] == ";" and tokens) or (after_operand and not opened):
                    break
                at += 1
                continue
            token = (
                _peak(text, at, tokens, opened)
                or (after_operand and _symbol(text, at))
                or self._operand(source, at)
            )
            if token.kind == "OPEN":
                opened.append(token)
                if len(opened) > limits.NESTING:
                    message = f"nests brackets past the limit of {limits.NESTING} deep."
                    raise source.error(message, at, token.end)
            elif token.kind == "CLOSE" and (
                not opened or f"{opened.pop().value}{token.value}" not in ("()", "{}")
            ):
                raise source.error("closes a bracket that it has not opened.", at, token.end)
            tokens.append(token)
            at = token.end
        if opened:
            raise source.error("leaves a bracket open.", opened[-1].start, opened[-1].end)
        return tokens, at

    def _operand(self, source: Passage, at: int) -> Lexeme:
        text = source.text
        if text[at] == "`":
            end = text.find("`", at + 1) + 1
            if not end:
                raise source.error("leaves a backtick open.", at, at + 1)
            name = text[at + 1 : end - 1]
            known = (
                end if (name in self._meanings or name in self._bare) and self._is_one(name) else at
            )
            return self._by_term(source, at, known) or self._name(source, name, at, end)
        name = self._longest_name(text, at)
        term, end = self._term(text, at)
        if token := self._by_term(source, at, max(end, at + len(name) * self._is_one(name))):
            return token
        if end > at + len(name):
            return self._name(source, term, at, end)
        call = _CALL.match(text, at)
        if call and call[1] in FUNCTIONS and len(name) <= len(call[1]):
            return Lexeme("FUNCTION", call[1], at, call.end(1))
        if call and call[1] in QUERIES and len(name) <= len(call[1]):
            query, end = read_query(source, self.parameters, call[1], at, call.end())
            return Lexeme("NAME", query, at, end)
        if name:
            return self._name(source, name, at, at + len(name))
        if token := _symbol(text, at):
            return token
        if label := mistyped_label(text, at, self._number_patterns):
            message = (
                f"has {label!r}, which looks like a label but is not a parameter. "
                f"{suggestion(label, self._meanings)} For arithmetic, write its result."
            )
            raise source.error(message, at, at + len(label))
        number = NUMBER.match(text, at)
        if number and (percent := _PERCENT.match(text, number.end())):
            return Lexeme("NUMBER", _value(number) / 100, at, percent.end())
        if number and not _WORD_GOES_ON.match(text, number.end()):
            return Lexeme("NUMBER", _value(number), at, number.end())
        if number and (rest := self._longest_name(text, number.end())):
            message = f"has a number against a name. For a product, write '{number[0]}*{rest}'."
            raise source.error(message, at, number.end() + len(rest))
        if call and call[1] in _OF_A_FORMULA:
            raise source.error(_NO_FORMULA.format(call[1]), at, call.end(1))
        if call:
            message = f"calls {call[1]!r}, which is no function. {suggestion(call[1], (*FUNCTIONS, *QUERIES))}"
            raise source.error(message, at, call.end(1))
        if word := _WORD.match(text, at):
            raise self._unknown(source, word[0], at, word.end())
        message = f"has {text[at]!r}, which has no meaning here.{_HINTS.get(text[at], '')}"
        raise source.error(message, at, at + 1)

    def _is_one(self, name: str) -> bool:
        """Return False for a predictor that has a coefficient for each outcome, and so can only be a term."""
        meanings = self._meanings.get(name, [])
        is_label = name not in self.parameters.variables and name not in self.shorthands
        return not (
            is_label
            and meanings
            and all(x.axes and x.variable.role == Role.COEFFICIENT for x in meanings)
        )

    def _by_term(self, source: Passage, at: int, known: int) -> Lexeme | None:
        """Read a spelling of the formula's terms, unless it is no longer than a name that ends at `known`."""
        call = _CALL.match(source.text, at)
        if call and call[1] in (*FUNCTIONS, *QUERIES):
            known = max(known, call.end())
        found = self._terms.read(source, at, known) if self._terms else None
        return Lexeme("NAME", found[0], at, found[1]) if found else None

    def _term(self, text: str, at: int) -> tuple[str, int]:
        """Find a formula's term however it is spaced, or log(x+1) would be a function of x."""
        call, longest = _TERM.match(text, at), max(self._lengths, default=0)
        if not call or not any(name.startswith(call[0]) for name in self._bare):
            return "", at
        known = {_squeezed(name): name for name in self._bare if name.startswith(call[0])}
        for end in range(min(at + 2 * longest, len(text)), call.end(), -1):
            typed = text[at:end]
            if not _WORD_GOES_ON.match(text, end) and typed == typed.rstrip():
                for spelled in (typed, _as_python_prints(typed)):
                    if name := known.get(_squeezed(spelled)):
                        return name, end
        return "", at

    def _longest_name(self, text: str, at: int) -> str:
        for length in self._lengths:
            name = text[at : at + length]
            if name in self._bare and _is_whole(name, text, at + len(name)):
                return name
        return ""

    def _name(self, source: Passage, name: str, start: int, end: int) -> Lexeme:
        bracket = _end_of(_SPACE, source.text, end)
        has_index = source.text.startswith("[", bracket)
        if name in self.shorthands:
            if has_index and name not in self.operands:
                raise UnreadShorthandError(name)
            if not (has_index and (axes := self.operands[name].axes)):
                return Lexeme("SHORTHAND", name, start, end)
            selection, end = read_index(source, Variable(name, axes), start, bracket + 1)
            return Lexeme("SHORTHAND", selection, start, end)
        if name in self._references:
            if term := _INTERACTION.match(source.text, end):
                raise source.error(REFERENCE.format(name + term[0]), start, term.end())
            return Lexeme("NAME", 0.0, start, end)
        variable, derived = self.parameters.variables.get(name), self.parameters.derived
        if derived and name == derived.variable.name and not variable:
            variable = derived.variable
        if variable and variable.axes and has_index:
            selection, end = read_index(source, variable, start, bracket + 1)
            return Lexeme("NAME", selection, start, end)
        meanings = self._meanings.get(name)
        if meanings is None:
            if name in self._indexed_labels:
                message = (
                    f"names {name!r}, a label that is no parameter on its own. It belongs to "
                    f"{self._indexed_labels[name]}. For arithmetic, write its result."
                )
                raise source.error(message, start, end)
            if name.endswith("]") and name.partition("[")[0].strip() in self._bare:
                # Backticks may stand around a name together with its index.
                inner = self._operand(Passage(source.name, name), 0)
                if inner.end == len(name):
                    return replace(inner, start=start, end=end)
            raise self._unknown(source, name, start, end)
        if not meanings:
            raise source.error(NO_ROWS.format(name), start, end)
        terms, is_mean = self.parameters.terms, meanings[0].variable.role == Role.MEAN
        if len(meanings) == 1 and variable is None and is_mean and terms and not terms.outcomes:
            level = replace(meanings[0], is_averaged=bool(meanings[0].axes))
            return Lexeme("NAME", level, start, end)
        if len(meanings) > 1 or (variable is None and meanings[0].axes):
            options = " or ".join(map(str, meanings))
            message = f"names {name!r}, which is not one parameter. Say which, or write {options}."
            if len(meanings) == 1:
                message += f" That compares each cell; for a main effect, write mean({options})."
            raise source.error(message, start, end)
        return Lexeme("NAME", meanings[0], start, end)

    def _unknown(self, source: Passage, name: str, start: int, end: int) -> HypothesisError:
        if re.match(r"\s*: ", source.text[end:]):
            message = f"starts with a name. To name hypotheses, pass a dict: {{{name!r}: ...}}."
            return source.error(message, start, end)
        axes = (axis for variable in self.parameters.variables.values() for axis in variable.axes)
        for level in (level for axis in axes for level in axis.references):
            if source.text.startswith(level, start) and len(level) >= len(name):
                return source.error(REFERENCE.format(level), start, start + len(level))
        terms = self.parameters.terms
        if name in _OF_A_FORMULA and not terms:
            return source.error(_NO_FORMULA.format(name), start, end)
        known = [*self._meanings, *self.shorthands, *(terms.factors if terms else ())]
        # The slip may be in a name of several words.
        hint = suggestion(source.text[start : _end_of(_PHRASE, source.text, start)], known)
        if not hint.startswith("Did"):
            hint = suggestion(name, known)
        return source.error(f"names {name!r}, which is not a parameter. {hint}", start, end)


def _peak(text: str, at: int, tokens: list[Lexeme], opened: list[Lexeme]) -> Lexeme | None:
    """Read the second argument of `umbrella`, which is a label even if it is a number."""
    if not (opened and tokens[-1].kind == "COMMA"):
        return None
    bracket = bisect_left(tokens, opened[-1].start, key=lambda token: token.start)
    label = _PEAK.match(text, at) if bracket and tokens[bracket - 1].value == "umbrella" else None
    return Lexeme("NAME", Operand(()), at, label.end()) if label else None


def _value(number: re.Match[str]) -> float:
    return float(number[0].replace("\N{MINUS SIGN}", "-"))


def _is_whole(name: str, text: str, end: int) -> bool:
    """Tell a name from the start of a longer word, and a label such as `-` from the sign in `-1`."""
    if not any(map(str.isalnum, name)):
        return not _OPERAND_FOLLOWS.match(text, end)
    return not (_WORD.match(name[-1]) and _WORD_GOES_ON.match(text, end))


def _reference_levels(parameters: Parameters, shorthands: Collection[str]) -> set[str]:
    """Return the names, such as `g[a]` and `beta[g[a]]`, of the contrasts that are zero by their coding."""
    derived = [parameters.derived.variable.name] if parameters.derived else []
    indexed = {*parameters.variables, *derived, *shorthands}
    return {
        name
        for variable in parameters.variables.values()
        if len(variable.axes) == 1
        for level in variable.axes[0].references
        if level.partition("[")[0] not in indexed
        for name in (level, variable.spell([level]))
    }


def _squeezed(term: str) -> str:
    return re.sub(r"[ `]", "", term).replace("^", "**").replace('"', "'")


def _as_python_prints(call: str) -> str:
    """Respell numbers and brackets, as a formula's reader does."""
    if call.endswith(")"):
        with suppress(SyntaxError):
            return ast.unparse(ast.parse(call.replace("^", "**"), mode="eval"))
    return call


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _symbol(text: str, at: int) -> Lexeme | None:
    match = _SYMBOL.match(text, at)
    return Lexeme(*_SYMBOLS[match[0]], at, match.end()) if match else None
