"""The grammar of one hypothesis: tokens in, a tree out."""

from dataclasses import dataclass
from functools import cache

from lark import Lark, Token, Tree, UnexpectedToken

from bih_pymc.errors import HypothesisError
from bih_pymc.hypotheses.lexer import Lexeme
from bih_pymc.hypotheses.names import Operand
from bih_pymc.hypotheses.passage import Passage

type Syntax = Node | Lexeme

ORDERS = "increasing", "decreasing", "umbrella"
# Parentheses hold arithmetic, sets and constraints alike; `expansion` tells them apart.
_GRAMMAR = """
?start: either
?either: both (OR both)*
?both: chain (AND chain)*
?chain: total (RELATION total)*
?total: product (SIGN product)*
?product: signed (TIMES signed)*
?signed: SIGN* power
?power: atom (POWER exponent)?
exponent: SIGN* atom -> signed
?atom: NUMBER | NAME | SHORTHAND | bracket | call
bracket: OPEN either (COMMA either)* CLOSE
call: FUNCTION bracket
%declare OR AND RELATION SIGN TIMES POWER NUMBER NAME SHORTHAND FUNCTION OPEN CLOSE COMMA
"""


@dataclass(frozen=True, slots=True)
class Node:
    """A rule of the grammar, with the tokens and nodes that it matched."""

    kind: str
    children: list[Syntax]
    start: int
    end: int


def is_constraint(node: Syntax) -> bool:
    """Tell a statement that is true or false from a quantity."""
    if not isinstance(node, Node):
        return isinstance(node.value, Operand) and node.value.is_claim
    if node.kind == "bracket":
        return any(map(is_constraint, node.children))
    return node.kind in ("either", "both", "chain") or symbol(node.children[0]) in ORDERS


def symbol(item: Syntax) -> str:
    """Return the standard spelling of an operator or function, and nothing for an operand."""
    if isinstance(item, Lexeme) and item.kind not in ("NAME", "SHORTHAND", "NUMBER"):
        return str(item.value)
    return ""


def arguments_of(call: Node) -> list[Syntax]:
    """Return what stands between the commas of a call."""
    bracket = call.children[1]
    return bracket.children[1::2] if isinstance(bracket, Node) else []


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic")


def parse(source: Passage, tokens: list[Lexeme]) -> Syntax:
    """Return the tree of a hypothesis or of a shorthand."""
    _check_commas(source, tokens)
    parser = _parser().parse_interactive("")
    for place, token in enumerate(tokens):
        try:
            parser.feed_token(Token(token.kind, "", start_pos=place))
        except UnexpectedToken:
            raise _unexpected(source, tokens, place) from None
    try:
        tree = parser.feed_eof()
    except UnexpectedToken:
        last = tokens[-1]
        message = f"ends after {source.text[last.start : last.end]!r}."
        raise source.error(message, last.start, last.end) from None

    def convert(item: Tree[Token] | Token) -> Syntax:
        if isinstance(item, Token):
            return tokens[item.start_pos or 0]
        children = [convert(child) for child in item.children]
        return Node(str(item.data), children, children[0].start, children[-1].end)

    return convert(tree)


def _unexpected(source: Passage, tokens: list[Lexeme], place: int) -> HypothesisError:
    token = tokens[place]
    found = source.text[token.start : token.end]
    if token.kind in ("NAME", "SHORTHAND", "NUMBER", "FUNCTION", "OPEN"):
        message = f"needs an operator such as '>', '&' or '*' before {found!r}."
    elif place == 0:
        message = f"starts with {found!r}. To go on from the line above, end that line with it."
    else:
        message = f"has {found!r} where a name or a number should be."
    return source.error(message, token.start, token.end)


def _check_commas(source: Passage, tokens: list[Lexeme]) -> None:
    """Refuse a comma that could be a decimal mark, forgotten braces or 'and'."""
    text, depth = source.text, 0
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        depth += (before.kind == "OPEN") - (before.kind == "CLOSE")
        if token.kind != "COMMA":
            continue
        if before.kind == after.kind == "NUMBER" and before.end + 1 == after.start:
            whole, part = text[before.start : before.end], text[after.start : after.end]
            thousands = f" {whole}{part} for thousands," if len(part) == 3 else ""
            message = (
                f"has '{whole},{part}', which is ambiguous. Write {whole}.{part} for a decimal,"
                f"{thousands} or {{{whole}, {part}}} for a set."
            )
            raise source.error(message, before.start, after.end)
        if not depth:
            options = " or ".join(f"'{spelling}'" for spelling in _spellings(text, tokens))
            message = f"has a comma outside brackets, which is ambiguous. Write {options}."
            raise source.error(message, token.start, token.end)


def _spellings(text: str, tokens: list[Lexeme]) -> list[str]:
    """Write the text again with braces around its comma lists, and with '&' and ';'."""
    sides: list[list[Lexeme]] = [[]]
    clauses: list[list[Lexeme]] = [[]]
    listed: set[int] = set()
    depth = 0
    for token in tokens:
        depth += (token.kind == "OPEN") - (token.kind == "CLOSE")
        if not depth and token.kind in ("RELATION", "AND", "OR"):
            sides += [[token], []]
        else:
            sides[-1].append(token)
        if not depth and token.kind == "COMMA":
            listed.add(len(sides) - 1)
            clauses.append([])
        else:
            clauses[-1].append(token)

    def quote(part: list[Lexeme]) -> str:
        return text[part[0].start : part[-1].end] if part else ""

    braced = (f"{{{quote(s)}}}" if k in listed else quote(s) for k, s in enumerate(sides))
    spellings = [" ".join(braced)]
    if all(any(token.kind == "RELATION" for token in clause) for clause in clauses):
        spellings += [joint.join(map(quote, clauses)) for joint in (" & ", "; ")]
    return spellings
