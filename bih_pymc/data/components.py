"""The smallest parts of a formula: columns, and Python calls on them."""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import lazy_loader
import numpy as np
import pandas as pd

from bih_pymc.errors import DataError

formulae = lazy_loader.load("formulae")
"""The package formulae is slow to import, and summaries have no formula."""
type Encoding = Any
"""An encoding of formulae, or its class."""


@dataclass(frozen=True)
class Coded:
    """A column that the formula declares to be a factor."""

    values: pd.Series
    encoding: Encoding | None = None

    def __post_init__(self) -> None:
        kinds = tuple(formulae.categorical.ENCODINGS.values())
        if not (isinstance(self.encoding, kinds) or self.encoding in (None, *kinds)):
            raise ValueError(f"to choose a reference level, write Treatment({self.encoding!r}).")


def _afresh(transform: type) -> Callable[..., Any]:
    return lambda *arguments, **options: transform()(*arguments, **options)


def _label(text: str, values: pd.Series, must_occur: bool) -> str | float:
    """Return a quoted label as a column holds it; codes that were saved as text are numbers here."""
    label = float(text) if pd.api.types.is_numeric_dtype(values) else text
    if must_occur and not (values == label).any():
        raise ValueError(f"no row has the label {text!r}.")
    return label


_FACTOR_CALLS = {
    "C": lambda values, contrast=None: Coded(values, contrast),
    "T": lambda values, ref=None: Coded(values, formulae.categorical.Treatment(ref)),
    "S": lambda values, omit=None: Coded(values, formulae.categorical.Sum(omit)),
}
_TOKEN = re.compile(
    r"""'[^']*'|"[^"]*"|\^|`[^`]*`|(?<![\w.])(?P<name>"""
    r"[^\W\d][\w.]*(?=\.\w+\()|[^\W\d][\w.]*+(?!\s*(?:\(|=[^=])))"
)
_CONSTANTS = {"True", "False", "None", "Treatment", "Sum"}


@cache
def _functions() -> dict[str, Any]:
    """Return all that a formula can call."""
    transforms = formulae.transforms.TRANSFORMS
    return {
        **{name: _afresh(f) if isinstance(f, type) else f for name, f in transforms.items()},
        **_FACTOR_CALLS,
        **formulae.categorical.ENCODINGS,
        **{name: getattr(np, name) for name in ("log", "exp", "sqrt", "abs")},
        "np": np,
        "_label": _label,
    }


class _Counting(ast.NodeTransformer):
    """Add truth values as 0 and 1, where NumPy would take their 'or'; let & | ~ take 0 and 1."""

    def visit_Compare(self, node: ast.Compare) -> ast.Compare:
        operators = [getattr(side, "op", None) for side in (node.left, *node.comparators)]
        if any(isinstance(each, ast.BitAnd | ast.BitOr | ast.Invert) for each in operators):
            raise DataError(
                "Beside &, | or ~ a comparison needs brackets, as in (x > 0) & (z > 0)."
            )
        self.generic_visit(node)
        left, right = node.left, node.comparators[0]
        if isinstance(right, ast.Constant) and isinstance(right.value, str):
            must_occur = ast.Constant(isinstance(node.ops[0], ast.Eq | ast.NotEq))
            node.comparators[0] = ast.Call(ast.Name("_label"), [right, left, must_occur], [])
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.BinOp:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add | ast.Sub):
            node.left = ast.BinOp(node.left, ast.Mult(), ast.Constant(1))
        elif isinstance(node.op, ast.BitAnd | ast.BitOr):
            node.left, node.right = _truth(node.left), _truth(node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.UnaryOp:
        self.generic_visit(node)
        if isinstance(node.op, ast.Invert):
            node.operand = _truth(node.operand)
        return node


def _truth(node: ast.expr) -> ast.expr:
    return ast.Compare(node, [ast.NotEq()], [ast.Constant(0)])


@dataclass(frozen=True)
class Component:
    """A column or, with `code`, a call in which `_0_`, `_1_`, ... stand for its columns."""

    name: str
    columns: tuple[str, ...] = field(compare=False)
    code: str = ""

    @classmethod
    def of_call(cls, text: str) -> "Component":
        """Read a call, and spell it one way. As in R, `^` is a power."""
        columns: dict[str, int] = {}

        def hidden(token: re.Match[str]) -> str:
            word = token[0]
            is_name = token["name"] and word not in _CONSTANTS and word.partition(".")[0] != "np"
            if is_name or word.startswith("`"):
                return f"_{columns.setdefault(word.strip('`'), len(columns))}_"
            return "**" if word == "^" else word

        try:
            tree = ast.parse(_TOKEN.sub(hidden, text), mode="eval")
        except SyntaxError as error:
            raise DataError(f"Cannot read {text} in the formula: {error.msg}.") from None
        spelled = {f"_{k}_": column for column, k in columns.items()}
        name = re.sub(r"\b_\d+_\b", lambda word: spelled.get(word[0], word[0]), ast.unparse(tree))
        return cls(name, tuple(columns), ast.unparse(_Counting().visit(tree)))

    @property
    def declares_factor(self) -> bool:
        """Whether the call gives a `Coded`."""
        return self.code.partition("(")[0] in _FACTOR_CALLS

    @property
    def declares_column(self) -> bool:
        """Whether the `Coded` holds a column as it is."""
        return self.declares_factor and bool(re.match(r"\w\(_0_[,)]", self.code))

    def computed(self, values: Mapping[str, pd.Series]) -> Any:
        """Run the call."""
        columns = {f"_{k}_": values[column] for k, column in enumerate(self.columns)}
        try:
            with np.errstate(all="ignore"):
                return eval(self.code, {"__builtins__": {}, **_functions()}, columns)
        except Exception as error:  # A formula is the user's code.
            reason = f"{error.name!r} is not known." if isinstance(error, NameError) else error
            raise DataError(f"Cannot compute {self.name} in the formula: {reason}") from error
