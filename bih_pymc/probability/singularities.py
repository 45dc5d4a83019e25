"""Guards against an equality whose density is zero or infinite, and so gives no Bayes factor."""

import math
from collections.abc import Sequence

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.hypotheses.expressions import ModelFunction
from bih_pymc.hypotheses.products import factors_of
from bih_pymc.probability.estimate import Distribution

_SPIKE_DRAWS = (50_000, 100_000, 150_000, 200_000, 250_000, 250_000)
"""The batches of a sequential test. The narrow window holds one draw in 1,000, so 50 of the first."""
_WIDE_SHARE, _NARROWING, _MOST_RISE = 0.03, 30, 1.2
"""From the nearest 3% of its draws to a window 30 times as narrow, `a*b` rises 1.8 times."""


def require_no_product(hypothesis: Hypothesis) -> None:
    """Refuse `a*b = 0` and its like, whose density grows without bound, but only slowly."""
    for tie in hypothesis.nonlinear_equalities:
        (call, _), *others = tie.calls
        if others or tie.terms or tie.constant:
            continue
        if isinstance(call.function, ModelFunction) and not call.function.may_be_zero:
            raise ModelError(
                f"{hypothesis.name} sets {call.function.name} to zero, where its density is infinite. "
                "It is zero if one of its paths is, so weigh each path, or write an about-equality with '~' "
                "and delta=."
            )
        if call.function == "product":
            is_plain = [all(c.function != "power" for c, _ in f.calls) for f in call.arguments]
            if sum(is_plain) > 1:
                raise unsettled_error(hypothesis)


def require_no_spike(prior: Distribution, hypothesis: Hypothesis) -> None:
    """Refuse an equality towards which the density of prior draws keeps rising.

    Where it rises as a logarithm, as that of `a*b - a*c` does, SMC seems to settle. The draws
    in a narrow window around the equality are then more than their share of those in a wide one.
    """
    rng, batches = np.random.default_rng(0), list[Array]()
    for size in _SPIKE_DRAWS:
        values = prior.draw(hypothesis, rng, size)
        with np.errstate(all="ignore"):
            batches.append(np.abs([tie.evaluate(values) for tie in hypothesis.ties]))
        scores = []
        for misses in map(np.unique, np.hstack(batches)):  # Chains repeat their draws.
            wide = math.ceil(_WIDE_SHARE * len(misses))
            allowed = _MOST_RISE * wide / _NARROWING
            seen = np.searchsorted(misses, misses[wide - 1] / _NARROWING)
            scores.append((seen - allowed) / math.sqrt(allowed))
        if max(scores) < -2:
            return
        if max(scores) > 4:
            raise unsettled_error(hypothesis, " under the prior")


def unsettled_error(hypothesis: Hypothesis, cause: str = "") -> ModelError:
    """Return the error for an equality that has no usable density."""
    return ModelError(
        f"The density at the equality of {hypothesis.name} is zero, infinite or out of reach"
        f"{cause}, so it gives no Bayes factor. Write an about-equality with '~' and delta=."
    )


def require_single_factors(hypothesis: Hypothesis, names: Sequence[str]) -> None:
    """Refuse a product that is zero, with the hypotheses that say so of each factor."""
    for factors in map(factors_of, hypothesis.nonlinear_equalities):
        if len(zeros := list(dict.fromkeys(f"{each.spell(names)} = 0" for each in factors))) > 1:
            raise ModelError(
                f"{hypothesis.name} sets a product to zero, where its density is infinite. It means "
                "that one of the factors is zero. Weigh each way in which that can be, as "
                f"'{'; '.join([*zeros, ' & '.join(zeros)])}'. For a negligible product, write an "
                "about-equality with '~' and delta=."
            )
