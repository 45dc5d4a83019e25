"""From the text of a formula to its terms, by the rules of Wilkinson & Rogers (1973).

The parser of the formulae package is not used. It reads `post - pre ~ x` as `post ~ x` and `-x**2`
as `(-x)**2`, keeps `a:b` after `- b:a`, and merges calls that differ only in their brackets.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import chain, product
from typing import cast

from lark import Lark, Transformer, UnexpectedInput, v_args

from bih_pymc.data.components import Component
from bih_pymc.data.spellings import advice_on
from bih_pymc.errors import DataError
from bih_pymc.hypotheses.names import canonical

type Product = tuple[Component, ...]
"""Components that are multiplied; none for the intercept."""

MOST_COEFFICIENTS = 2_000
"""The limit of any model. A matrix of coefficients by coefficients then takes 32 MB."""
_GRAMMAR = r"""
start: component "~" total
?total: cross | total "+" cross -> add | [total] "-" cross -> remove
?cross: joint | cross "*" joint | cross "/" joint -> nest
?joint: power | joint ":" power
?power: atom | atom ("**" | "^") /\d+/
?atom: "(" total ")" -> group | "(" total "|" total ")" -> varying | /[01]/ -> constant | component
?component: (NAME | QUOTED) -> column | NAME bracket -> call | "{" code "}" -> braces
bracket: "(" code ")"
code: (/[^(){}'"`]+/ | /'[^']*'|"[^"]*"/ | QUOTED | inner)*
inner: "(" code ")" -> bracket
NAME: /[^\W\d][\w.]*/
QUOTED: /`[^`]+`/
%ignore /\s+/
"""


@dataclass(frozen=True)
class Terms:
    """A sum of products."""

    products: tuple[Product, ...] = ()
    """With any repeats, since dropping those at each `+` would take seconds in a long sum."""
    intercept: bool | None = None
    """None if the text does not say."""
    varying: tuple[tuple[tuple[Product, ...], Product], ...] = ()
    """For each bracket, the products that vary between clusters, and the one that defines those."""

    @property
    def fixed(self) -> tuple[Product, ...]:
        """The products, after the intercept unless that was removed."""
        products = _distinct(self.products)
        return products if self.intercept is False else ((), *products)

    @property
    def plain(self) -> tuple[Product, ...]:
        """The products, where nothing else may stand."""
        if self.varying or self.intercept is not None:
            raise DataError("In a formula, 0, 1 and a bracket with '|' can only be added.")
        return _distinct(self.products)


def _distinct(products: Iterable[Product]) -> tuple[Product, ...]:
    found: dict[frozenset[Component], Product] = {}
    for term in products:
        found.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
        if len(found) > MOST_COEFFICIENTS:
            raise DataError(f"The formula is past the limit of {MOST_COEFFICIENTS:,} coefficients.")
    return tuple(found.values())


@v_args(inline=True)
class _Algebra(Transformer):  # type: ignore[type-arg]
    """One method for each rule of the grammar."""

    def start(self, left: Terms, right: Terms) -> tuple[Terms, Terms]:
        return left, right

    def add(self, left: Terms, right: Terms) -> Terms:
        intercept = left.intercept if right.intercept is None else right.intercept
        return Terms(left.products + right.products, intercept, left.varying + right.varying)

    def remove(self, left: Terms | None, right: Terms) -> Terms:
        left, gone = left or Terms(), set(map(frozenset, replace(right, intercept=None).plain))
        intercept = left.intercept if right.intercept is None else not right.intercept
        kept = tuple(term for term in left.products if frozenset(term) not in gone)
        return Terms(kept, intercept, left.varying)

    def joint(self, left: Terms, right: Terms) -> Terms:
        return Terms(_distinct(a + b for a, b in product(left.plain, right.plain)))

    def cross(self, left: Terms, right: Terms) -> Terms:
        return reduce(self.add, [left, right, self.joint(left, right)])

    def nest(self, left: Terms, right: Terms) -> Terms:
        return self.add(left, self.joint(Terms((tuple(chain(*left.plain)),)), right))

    def power(self, base: Terms, times: str) -> Terms:
        if len(base.plain) < 2 or not int(times):
            raise DataError("In a formula, a power crosses terms. For a square, write I(x**2).")
        return reduce(self.cross, [base] * min(int(times), len(base.plain)))

    def varying(self, effects: Terms, clusters: Terms) -> Terms:
        brackets = ((effects.fixed, grouping) for grouping in clusters.plain)
        return Terms(varying=(*effects.varying, *brackets))

    def group(self, inner: Terms) -> Terms:
        if inner.intercept is False:
            # R drops the intercept here and patsy keeps it, while the user may mean a subtraction.
            raise DataError(
                "A formula cannot remove the intercept within brackets. To subtract, write "
                "I(z - 1). For no intercept, start with 0, as in y ~ 0 + x + z."
            )
        return inner

    def constant(self, digit: str) -> Terms:
        return Terms(intercept=digit == "1")

    def column(self, word: str) -> Terms:
        name = word.strip("`")
        return Terms(((Component(name, (name,)),),))

    def call(self, function: str, bracket: str) -> Terms:
        return Terms(((Component.of_call(function + bracket),),))

    def braces(self, code: str) -> Terms:
        return self.call("I", self.bracket(code))

    def bracket(self, code: str) -> str:
        return f"({code})"

    def code(self, *pieces: str) -> str:
        return "".join(pieces)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_Algebra())


def read_terms(formula: str) -> tuple[Component, Terms]:
    """Return the outcome and the right-hand side."""
    example = "Write it as 'outcome ~ group', with backticks around a name that has spaces."
    if hasattr(formula, "columns"):
        raise DataError(
            "The formula comes first and the data second, as in anova('y ~ group', data)."
        )
    if "||" in str(formula):
        raise DataError(
            "Write '|', not '||'. For uncorrelated effects, give each a bracket: (1 | g) + (0 + x | g)."
        )
    try:
        left, right = cast("tuple[Terms, Terms]", _parser().parse(canonical(str(formula))))
    except UnexpectedInput as error:
        outcome, tilde, _ = str(formula).partition("~")
        if tilde and (error.pos_in_stream or 0) < len(outcome):
            example += " To compute an outcome, write as in 'I(post - pre) ~ group'."
        advice = advice_on(str(formula)) or f" {example}"
        raise DataError(f"Cannot read the formula {formula!r}.{advice}") from None
    return left.products[0][0], right
