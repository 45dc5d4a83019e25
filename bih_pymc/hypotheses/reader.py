"""Read the user's hypotheses against the parameters of a model."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, islice
from numbers import Real

from bih_pymc.errors import HypothesisError, listed
from bih_pymc.hypotheses import limits
from bih_pymc.hypotheses.expansion import Alternatives, Constraint, Expansion
from bih_pymc.hypotheses.expressions import Expression, parameters_of
from bih_pymc.hypotheses.grammar import ORDERS, Syntax, parse
from bih_pymc.hypotheses.hypothesis import COMPLEMENT, UNCONSTRAINED, Hypothesis, unconstrained
from bih_pymc.hypotheses.lexer import FUNCTIONS, Lexeme, Lexer, UnreadShorthandError
from bih_pymc.hypotheses.names import Operand, Parameters, Selection, as_number, canonical
from bih_pymc.hypotheses.operands import Arithmetic
from bih_pymc.hypotheses.passage import Passage
from bih_pymc.hypotheses.polyhedra import linked
from bih_pymc.hypotheses.reduction import Reduction
from bih_pymc.hypotheses.terms import EXPECTED, Effect

type Hypotheses = str | Sequence[str] | Mapping[str, str]


def read_hypotheses(
    hypotheses: Hypotheses,
    parameters: Parameters,
    delta: float | None = None,
    define: Mapping[str, str] | None = None,
) -> list[Hypothesis]:
    """Turn a string, a list or a dict of hypothesis text into checked hypotheses."""
    if delta is not None and not (isinstance(delta, Real) and 0 < delta < math.inf):
        raise HypothesisError(f"delta must be a positive number, but it is {delta!r}.")
    return [_hypothesis(*piece, delta) for piece in tokenized(hypotheses, parameters, define)]


def tokenized(
    hypotheses: Hypotheses, parameters: Parameters, define: Mapping[str, str] | None
) -> list[tuple[Arithmetic, list[Lexeme]]]:
    """Return the tokens of each hypothesis, with what gives them their meaning."""
    entries = _entries(hypotheses)
    lexer = _with_shorthands(parameters, _definitions(define, entries))
    found = _split(hypotheses, lexer) if isinstance(hypotheses, str) else _each(entries, lexer)
    if len(pieces := list(islice(found, limits.HYPOTHESES + 1))) > limits.HYPOTHESES:
        raise HypothesisError(f"There are more hypotheses than the limit of {limits.HYPOTHESES}.")
    if not pieces:
        raise HypothesisError("There is no hypothesis to evaluate. Write one such as 'a > b'.")
    return [(Arithmetic(source, parameters, lexer.operands), tokens) for source, tokens in pieces]


def read_shorthands(parameters: Parameters, define: Mapping[str, str] | None) -> dict[str, Operand]:
    """Return what each shorthand stands for, in the order of `define`."""
    definitions = _definitions(define, {})
    operands = _with_shorthands(parameters, definitions).operands if definitions else {}
    return {name: operands[name] for name in definitions}


def _definitions(define: Mapping[str, str] | None, entries: Mapping[str, str]) -> dict[str, str]:
    """Check the shorthands, and the hypotheses beside them, for their type and their length."""
    if not isinstance(define, Mapping | None):
        raise HypothesisError("define must be a dict from names to expressions.")
    definitions = {canonical(str(name)): text for name, text in (define or {}).items()}
    for name, text in (*entries.items(), *definitions.items()):
        if not isinstance(text, str):
            raise HypothesisError(f"{name} must be text, but it is {text!r}.")
    if sum(map(len, (*entries.values(), *definitions.values()))) > limits.CHARACTERS:
        raise HypothesisError(f"The text is past the limit of {limits.CHARACTERS:,} characters.")
    return definitions


def named_variables(
    hypotheses: Hypotheses | None, parameters: Parameters, define: Mapping[str, str] | None
) -> dict[str, bool]:
    """Return the variables that some hypotheses, or their shorthands, mention by name or label.

    The value says whether the text tells a variable's elements apart, by an index or by ordering
    them. `expected` counts as a variable. Only the tokens are read.
    """
    pieces = [] if hypotheses is None else tokenized(hypotheses, parameters, define)
    texts = [(arithmetic.source, tokens) for arithmetic, tokens in pieces]
    if definitions := _definitions(define, {}):
        texts += _each(definitions, _with_shorthands(parameters, definitions))
    found: dict[str, bool] = {}
    for source, tokens in texts:
        for k, token in enumerate(tokens):
            if token.kind == "NAME" and isinstance(token.value, Selection):
                name, before = token.value.variable.name, tokens[max(k - 2, 0)]
                is_ordered = before.kind == "FUNCTION" and before.value in ORDERS
                is_indexed = source.text[token.end - 1] == "]" and not token.value.is_short
                found[name] = found.get(name, False) or is_indexed or is_ordered
            elif isinstance(token.value, Operand) and source.text.startswith(EXPECTED, token.start):
                found[EXPECTED] = True
    return found


def read_one(
    text: str | None,
    parameters: Parameters,
    delta: float | None = None,
    define: Mapping[str, str] | None = None,
) -> Hypothesis:
    """Read a single hypothesis; None is the unconstrained model."""
    if text is None:
        return unconstrained()
    hypothesis, *others = read_hypotheses(text, parameters, delta, define)
    if others:
        raise HypothesisError(
            f"Give one hypothesis here, not {len(others) + 1}. '&' joins constraints."
        )
    return hypothesis


def read_selection(text: str, parameters: Parameters, purpose: str) -> list[int]:
    """Return the positions of the parameters that a name, a label or a slice stands for."""
    source = Passage(purpose, canonical(text))
    tokens, _ = Lexer(parameters).read(source)
    if len(tokens) != 1 or not isinstance(tokens[0].value, Selection):
        raise source.error("needs the name of a parameter, such as mu[1].", 0, len(text))
    if parameters.derived and tokens[0].value.variable is parameters.derived.variable:
        members = Arithmetic(source, parameters, {}).operand(tokens[0]).members
        if any(len(member.terms) > 1 for member in members):
            raise source.error("names a sum of coefficients. Name a coefficient.", 0, len(text))
        return parameters_of(members)
    return [int(position) for position in parameters.positions(tokens[0].value).flat]


def _entries(hypotheses: Hypotheses) -> dict[str, str]:
    if isinstance(hypotheses, str):
        return {"H1": hypotheses}
    if isinstance(hypotheses, Sequence):
        return {f"H{k}": text for k, text in enumerate(hypotheses, start=1)}
    if not isinstance(hypotheses, Mapping):
        kind = type(hypotheses).__name__
        raise HypothesisError(f"Give hypotheses as a string, a list or a dict, not as {kind}.")
    for name in hypotheses:
        if not isinstance(name, str) or not name.strip():
            raise HypothesisError(f"The name of a hypothesis must be text, but one is {name!r}.")
        if name in (UNCONSTRAINED, COMPLEMENT):
            raise HypothesisError(f"Every result has its own row {name!r}. Choose another name.")
    return dict(hypotheses)


def _split(text: str, lexer: Lexer) -> Iterator[tuple[Passage, list[Lexeme]]]:
    text, at = canonical(text), 0
    for number in count(1):
        source = Passage(f"H{number}", text)
        tokens, at = lexer.read(source, at)
        if not tokens:
            return
        yield source, tokens


def _each(entries: Mapping[str, str], lexer: Lexer) -> Iterator[tuple[Passage, list[Lexeme]]]:
    for name, text in entries.items():
        source = Passage(name, canonical(text))
        tokens, at = lexer.read(source)
        if not tokens:
            raise HypothesisError(f"{name} is empty.")
        if more := lexer.read(source, at)[0]:
            message = (
                "goes on after a ';' or a line break, but an entry is one piece. Join the parts "
                "with an operator such as '&' at the end of the line, or give each its own entry."
            )
            raise source.error(message, more[0].start, more[-1].end)
        yield source, tokens


def _with_shorthands(parameters: Parameters, definitions: Mapping[str, str]) -> Lexer:
    """Return a lexer that has read the shorthands, each after those that it uses."""
    lexer = Lexer(parameters, definitions)
    for name in definitions:
        if name in parameters.meanings:
            raise HypothesisError(f"The shorthand {name!r} would hide a parameter. Rename it.")
        if as_number(name) is not None:
            raise HypothesisError(f"The shorthand {name!r} is a number. Give it a name.")
    pending, waiting = list(definitions)[::-1], dict[str, None]()
    while pending:
        if (name := pending.pop()) in lexer.operands:
            continue
        try:
            ((source, tokens),) = _each({f"The shorthand {name!r}": definitions[name]}, lexer)
            used = (token.value for token in tokens if token.kind == "SHORTHAND")
            unread = [x for x in used if isinstance(x, str) and x not in lexer.operands]
        except UnreadShorthandError as error:
            unread = list(error.args)
        waiting[name] = None
        if again := next(filter(waiting.__contains__, unread), None):
            circle = " -> ".join([*list(waiting)[list(waiting).index(again) :], again])
            raise HypothesisError(f"The shorthands define each other in a circle: {circle}.")
        if unread:
            pending += [name, *unread]
            continue
        arithmetic = Arithmetic(source, parameters, lexer.operands)
        lexer.operands[name] = arithmetic.operand(parse(source, tokens))
        _require_no_stray_percent(arithmetic, tokens, parameters_of(lexer.operands[name].members))
        del waiting[name]
    return lexer


def _hypothesis(arithmetic: Arithmetic, tokens: list[Lexeme], delta: float | None) -> Hypothesis:
    source, parameters = arithmetic.source, arithmetic.parameters
    tree = parse(source, tokens)
    expansion = Expansion(arithmetic, delta)
    alternatives = expansion.alternatives(tree)
    named = {p for alternative in alternatives for c in alternative for p in c.slack.parameters}
    if len(named) > limits.PARAMETERS and _most_linked(alternatives) > limits.PARAMETERS:
        message = (
            f"is past the limit of {limits.PARAMETERS:,} constrained parameters that are linked."
        )
        raise arithmetic.error(message, tree)
    _require_no_stray_percent(arithmetic, tokens, named)
    text = re.sub(r"\s*[\r\n]\s*", " ", source.text[tree.start : tree.end])
    hypothesis = Reduction(source, parameters).hypothesis(text, alternatives)
    # What holds for any hypothesis names none, so that a result says it once.
    notes = [*expansion.notes, *_second_readings(arithmetic, tokens)]
    if has_tolerance := any(token.value == "~" for token in tokens):
        notes.append(f"~ means within {delta:g} of each other.")
    spellings = _spellings(arithmetic, tree, alternatives[0]) if any(map(_is_term, tokens)) else {}
    return replace(
        hypothesis,
        notes=tuple(dict.fromkeys(notes)),
        has_tolerance=has_tolerance,
        spellings=spellings,
    )


def _is_term(token: Lexeme) -> bool:
    """Return whether a token stands for a long expression that the user has not written."""
    value = token.value
    if isinstance(value, Operand):
        return bool(value.names)
    return isinstance(value, Effect) or (isinstance(value, Selection) and value.is_averaged)


def _spellings(
    arithmetic: Arithmetic, tree: Syntax, constraints: Sequence[Constraint]
) -> dict[Expression, str]:
    """Name what some constraints compare, and the differences of their sides."""
    names = arithmetic.names_in(tree)
    pairs = ((c.left, c.right) for c in constraints if c.left in names and c.right in names)
    return {left - right: f"{names[left]} - {names[right]}" for left, right in pairs} | names


def _most_linked(alternatives: Alternatives) -> int:
    """Return the size of the largest set of parameters that the constraints link.

    A parameter that occurs in many of them, as a mean does beside each cluster's effect, links none.
    """
    rows = list({each.slack.parameters for alternative in alternatives for each in alternative})
    counts = Counter(position for row in rows for position in row)
    rows = [frozenset(k for k in row if counts[k] <= limits.SHARED_USES) for row in rows]
    return max(len(frozenset().union(*(rows[k] for k in block))) for block in linked(rows))


def _require_no_stray_percent(
    arithmetic: Arithmetic, tokens: list[Lexeme], named: Collection[int]
) -> None:
    """Let `40%` be 0.4 only among probabilities. A column may hold it as 40 or as 0.4."""
    bounds = {arithmetic.parameters.bounds.get(position) for position in named}
    if bounds == {(0, 1)} or any(map(_is_share, tokens)):
        return
    for token in tokens:
        written = arithmetic.source.text[token.start : token.end]
        if token.kind == "NUMBER" and written.endswith("%"):
            message = (
                f"has {written} beside something that is not known to be a probability. Write "
                f"{written.rstrip(' %')} if it is measured in per cent, or else {token.value:g}."
            )
            raise arithmetic.error(message, token)


def _is_share(token: Lexeme) -> bool:
    """Return whether a token is `R2`, or a risk that the model derives."""
    value = token.value
    if isinstance(value, Operand):
        return bool(value.names) and value.is_probability
    return isinstance(value, Effect) and not value.parts


def _second_readings(arithmetic: Arithmetic, tokens: list[Lexeme]) -> Iterator[str]:
    """Say how text was read where it could be a label as well as a number or arithmetic."""
    meanings = arithmetic.parameters.lone_names
    for token in tokens:
        written = arithmetic.source.text[token.start : token.end]
        if token.kind == "NUMBER" and meanings.get(written):
            yield f"{written} is read as a number, not as {meanings[written][0]}."
        elif isinstance(token.value, Selection) and range in map(type, token.value.index):
            labels = " by ".join(listed(axis.labels) for axis in token.value.axes)
            yield f"{written} takes the labels {labels}."
        elif token.kind == "NAME" and (written in meanings or token.is_reference):
            words = [word for word in re.split(r"\s*[-+*/()]\s*", written) if word]
            names = [word for word in words if as_number(word) is None]
            # Nobody means `18-25` as a subtraction, but `1/2` may well be a half.
            is_plausible = len(words) > 1 if names else len(words) == 2 and "/" in written
            if is_plausible and all(name in meanings or name in FUNCTIONS for name in names):
                yield f"{written} is read as the parameter of that name, not as arithmetic."
