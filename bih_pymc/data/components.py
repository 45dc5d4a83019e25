"""The smallest parts of a formula: columns, and Python calls on them."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bih_pymc.data import spellings
from bih_pymc.data.functions import CONSTANTS, FACTOR_CALLS, namespace
from bih_pymc.errors import DataError, suggestion

_TOKEN = re.compile(
    r"""
    (?:\bQ\(\s*(?P<quote>['"])(?P<quoted>.*?)(?P=quote)\s*\))  # patsy's way to quote a column
    | '[^']*' | "[^"]*" | \^ | `[^`]*` | \bas\.factor(?=\s*\()
    | \b(?P<option>raw|center|scale|intercept)\s*=\s*(?P<truth>[TF])\b
    | (?<![\w.])(?P<name>
        [^\W\d][\w.]*(?=\.\w+\()  # before a method
        | [^\W\d][\w.]*+(?!\s*(?:\(|=[^=]))  # neither a function nor a keyword
    )
    """,
    re.VERBOSE,
)
_FACTOR_OF_COLUMN = re.compile(rf"(?:(?:{'|'.join(FACTOR_CALLS)})\()+_0_[,)]")


class _Counting(ast.NodeTransformer):
    """Add and negate truth values as 0 and 1, where pandas would take 'or' and 'not'.

    In turn, & | ~ take 0 and 1 as truth values.
    """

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
            node.left = _counted(node.left)
        elif isinstance(node.op, ast.BitAnd | ast.BitOr):
            node.left, node.right = _truth(node.left), _truth(node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.UnaryOp:
        self.generic_visit(node)
        if isinstance(node.op, ast.Invert):
            node.operand = _truth(node.operand)
        elif isinstance(node.op, ast.USub):
            node.operand = _counted(node.operand)
        return node


def _require_known_calls(tree: ast.AST, text: str) -> None:
    """Refuse a function that we spell otherwise, and an argument that NumPy would overwrite."""
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name = ast.unparse(call.func)
        if name in spellings.CALLS:
            raise DataError(f"A formula has no {text}. {spellings.CALLS[name]}")
        function = vars(np).get(name[3:]) if name.startswith("np.") else namespace().get(name)
        if isinstance(function, np.ufunc) and len(call.args) > function.nin:
            hint = " For a base, write log(x, base)." if name == "np.log" else ""
            raise DataError(f"In {text}, {name} has too many arguments.{hint}")


def _counted(node: ast.expr) -> ast.expr:
    return ast.Call(ast.Name("_summand"), [node], [])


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
            word = token["quoted"] or token[0]
            is_name = token["name"] and word not in CONSTANTS and word.partition(".")[0] != "np"
            if is_name or token["quoted"] or word.startswith("`"):
                return f"_{columns.setdefault(word.strip('`'), len(columns))}_"
            if token["option"]:
                return f"{token['option']}={token['truth'] == 'T'}"
            return {"^": "**", "as.factor": "as_factor"}.get(word, word)

        if advice := spellings.advice_on(re.sub(r"""'[^']*'|"[^"]*"|`[^`]*`""", "_", text)):
            raise DataError(f"Cannot read {text} in the formula.{advice}")
        try:
            tree = ast.parse(_TOKEN.sub(hidden, text), mode="eval")
        except SyntaxError as error:
            raise DataError(f"Cannot read {text} in the formula: {error.msg}.") from None
        _require_known_calls(tree, text)
        spelled = {f"_{k}_": column for column, k in columns.items()} | {"as_factor": "as.factor"}
        name = re.sub(r"\w+", lambda word: spelled.get(word[0], word[0]), ast.unparse(tree))
        if isinstance(tree.body, ast.Name):  # It was `Q("a column")`.
            return cls(name, (name,))
        return cls(name, tuple(columns), ast.unparse(_Counting().visit(tree)))

    @property
    def is_rowwise(self) -> bool:
        """Whether a row's value is sure not to depend on the other rows, as that of `scale(x)` does."""
        called = re.findall(r"(?:np\.)?([\w.]+)\(", self.code)
        plain = {"I", "B", "binary", "ifelse", "where", "c", "_label", "_summand", *FACTOR_CALLS}
        return all(x in plain or isinstance(getattr(np, x, None), np.ufunc) for x in called)

    @property
    def declares_factor(self) -> bool:
        """Whether the call gives a `Coded`."""
        return self.code.partition("(")[0] in FACTOR_CALLS

    @property
    def declares_column(self) -> bool:
        """Whether the `Coded` holds a column as it is."""
        return bool(_FACTOR_OF_COLUMN.match(self.code))

    def computed(self, values: Mapping[str, pd.Series]) -> Any:
        """Run the call."""
        columns = {f"_{k}_": values[column] for k, column in enumerate(self.columns)}
        try:
            with np.errstate(all="ignore"):
                return eval(self.code, {"__builtins__": {}, **namespace()}, columns)
        except Exception as error:  # A formula is the user's code.
            reason = str(error)
            if isinstance(error, NameError):
                functions = [name for name in namespace() if not name.startswith("_")]
                reason = f"{error.name!r} is not known. NumPy's functions start with np. "
                reason += suggestion(str(error.name), functions)
            raise DataError(f"Cannot compute {self.name} in the formula: {reason}") from error
