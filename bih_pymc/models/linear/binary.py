"""The caveat of a normal model whose outcome has only two values."""

from collections.abc import Mapping

import numpy as np

from bih_pymc.errors import listed
from bih_pymc.hypotheses import Array

BERNOULLI = "To model it as binary, pass family='bernoulli'."


def on_binary_outcomes(outcomes: Mapping[str, Array], remedy: str = BERNOULLI) -> tuple[str, ...]:
    """Return a sentence for the verdict if an outcome is binary. NaN marks a missing value.

    Such a model is a linear probability model. It is often a fair approximation, so it is not refused.
    But its errors cannot be normal or of one variance, which matters most for rare outcomes.
    """
    names = [name for name, values in outcomes.items() if _has_two_values(values)]
    if not names:
        return ()
    verb, pronoun = ("has", "it") if len(names) == 1 else ("have", "them")
    return (
        f"But {listed(names)} {verb} only two values, and this model takes {pronoun} as continuous "
        f"and normal, so the evidence is approximate. {remedy}",
    )


def _has_two_values(values: Array) -> bool:
    low, high = np.nanmin(values, initial=np.inf), np.nanmax(values, initial=-np.inf)
    return bool(low < high and not ((values > low) & (values < high)).any())
