"""The errors that bad input raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class HypothesisError(ValueError):
    """A hypothesis cannot be read, cannot be true, or is past a limit.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> try:
    ...     bih.evaluate(model, "con > amm")
    ... except bih.HypothesisError as error:
    ...     print(error)
    H1 names 'amm', which is not a parameter. Did you mean 'amn'?
        con > amm
              ^^^
    """


class DataError(ValueError):
    """The data, or the formula that describes them, cannot be used as they are.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> try:
    ...     bih.from_estimates({"a": 0.4}, cov=[[0.01]], n=-5)
    ... except bih.DataError as error:
    ...     print(error)
    n must be positive and finite, but it is -5.
    """


class ModelError(Exception):
    """The model, its prior and the request do not go together.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> try:
    ...     bih.priors.Encompassing(sd=0)
    ... except bih.ModelError as error:
    ...     print(error)
    sd must be a positive number, but it is 0.
    """


def listed(labels: Iterable[str], most: int = 8) -> str:
    """Join some labels, and cut a long list short."""
    words = list(labels)
    more = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more


def joined(words: Iterable[str]) -> str:
    """Join one or more words as a sentence does: a, b and c."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message, and cut a long list short."""
    return listed(map(repr, names), most)


def suggestion(unknown: str, known: Iterable[str]) -> str:
    """Return a sentence with the known names nearest to a mistyped one, or else with all."""
    names = list(known)
    folded = {name.casefold(): name for name in names}
    near = get_close_matches(unknown.casefold().strip(), folded, n=3)
    if not near:
        return f"The choices are {listing(names)}."
    if near[0].strip() == unknown.casefold().strip():
        near = near[:1]
    return f"Did you mean {' or '.join(repr(folded[name]) for name in near)}?"
