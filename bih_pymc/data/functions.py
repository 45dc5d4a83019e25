"""The functions that a formula can call, with the meanings that R and patsy give them.

The package formulae is imported where it is needed, since that is slow and summaries have no formula.
A lazy module would not do: if Bambi is the first to touch it, its parts load twice and Bambi fails.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

type Encoding = Any
"""An encoding of formulae, or its class."""

CONSTANTS = {"True", "False", "None", "TRUE", "FALSE", "Treatment", "Sum"}
"""The words in a call that are no columns."""


@dataclass(frozen=True)
class Coded:
    """A column that the formula declares to be a factor."""

    values: pd.Series
    encoding: Encoding | None = None
    levels: Sequence[object] | None = None
    """All labels in their order, where the formula lists them."""

    def __post_init__(self) -> None:
        from formulae.categorical import ENCODINGS

        kinds = tuple(ENCODINGS.values())
        if not (isinstance(self.encoding, kinds) or self.encoding in (None, *kinds)):
            raise ValueError(f"to choose a reference level, write Treatment({self.encoding!r}).")
        if not (self.levels is None or isinstance(self.levels, list | tuple)):
            raise ValueError("levels must be a list, as in levels=['low', 'high'].")


def _coded(values: Any, contrast: Encoding | None = None, levels: Any = None) -> Coded:
    """Declare a factor, or change one that an inner call has declared."""
    coded = values if isinstance(values, Coded) else Coded(values)
    return replace(coded, encoding=contrast or coded.encoding, levels=levels or coded.levels)


def _against_reference(values: Any, ref: object = None, levels: Any = None) -> Coded:
    from formulae.categorical import Treatment

    return _coded(values, Treatment(ref), levels)


def _summing_to_zero(values: Any, omit: object = None, levels: Any = None) -> Coded:
    from formulae.categorical import Sum

    return _coded(values, Sum(omit), levels)


def _relevel(values: Any, ref: object) -> Coded:
    if not isinstance(ref, str):
        raise ValueError(f"R takes ref={ref} as a position. Give the label, in quotes.")
    return _against_reference(values, ref)


FACTOR_CALLS: dict[str, Callable[..., Coded]] = {
    "C": _coded,
    "T": _against_reference,
    "S": _summing_to_zero,
    "factor": lambda x, levels=None: _coded(x, None, levels),
    "as_factor": lambda x: _coded(x),
    "relevel": _relevel,
}
"""The calls that declare a factor. `as_factor` is R's `as.factor`, which Python cannot parse."""


def _label(text: str, values: pd.Series, must_occur: bool) -> str | float:
    """Return a quoted label as a column holds it; codes that were saved as text are numbers here."""
    label = float(text) if pd.api.types.is_numeric_dtype(values) else text
    if must_occur and not (values == label).any():
        raise ValueError(f"no row has the label {text!r}.")
    return label


def _summand(values: Any) -> Any:
    """Return True and False as 1 and 0, and anything else as it is."""
    return 1 * values if pd.api.types.is_bool_dtype(values) else values


def _binary(values: pd.Series, success: object = None) -> Any:
    """Return 1 for the success and 0 for the rest. Only 1 and True go without saying."""
    if success is None and not np.isin(values, (0, 1)).all():
        raise ValueError("say which value counts as 1, as in binary(x, 'yes').")
    if success is None:
        return 1.0 * values
    is_success = values == (_label(success, values, True) if isinstance(success, str) else success)
    if not is_success.any():
        raise ValueError(f"no row has the value {success!r}.")
    return 1.0 * is_success


def _log(values: Any, base: Any = None) -> Any:
    return np.log(values) if base is None else np.log(values) / np.log(base)


def _scale(values: Any, center: bool | float = True, scale: bool | float = True) -> Any:
    """Centre and divide as R does: by the root mean square with n - 1, or by a given number."""
    centred = values - (np.mean(values) if center is True else center)
    if scale is True:
        return centred / np.sqrt(np.sum(centred**2) / (len(centred) - 1))
    return centred if scale is False else centred / scale


def _afresh(transform: type) -> Callable[..., Any]:
    return lambda *arguments, **options: transform()(*arguments, **options)


@cache
def namespace() -> dict[str, Any]:
    """Return all that a formula can call."""
    from formulae.categorical import ENCODINGS
    from formulae.transforms import TRANSFORMS

    borrowed = ("center", "standardize", "bs", "poly")
    return {
        **{name: _afresh(TRANSFORMS[name]) for name in borrowed},
        **ENCODINGS,
        **FACTOR_CALLS,
        **{name: getattr(np, name) for name in ("log2", "log10", "log1p", "exp", "sqrt", "abs")},
        "I": lambda values: values,
        "B": _binary,
        "binary": _binary,
        "log": _log,
        "scale": _scale,
        "ifelse": np.where,
        "c": lambda *members: members,
        "TRUE": True,
        "FALSE": False,
        "np": np,
        "_label": _label,
        "_summand": _summand,
    }
