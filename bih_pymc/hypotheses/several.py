"""What is done with several hypotheses at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses.hypothesis import Hypothesis


def named_positions(hypotheses: Sequence[Hypothesis]) -> list[int]:
    """Return the positions of the parameters that some hypotheses name."""
    return sorted({position for hypothesis in hypotheses for position in hypothesis.parameters})


class Outcomes[T](NamedTuple):
    """By the names of some hypotheses, the results, and the reasons for those that were refused."""

    results: dict[str, T]
    refused: dict[str, str]


def each_apart[T](hypotheses: Sequence[Hypothesis], work: Callable[[Hypothesis], T]) -> Outcomes[T]:
    """Work on each hypothesis, and raise only if all are refused."""
    results, errors = {}, {}
    for each in hypotheses:
        try:
            results[each.name] = work(each)
        except ModelError as error:
            errors[each.name] = error
    if errors and not results:
        raise next(iter(errors.values()))
    return Outcomes(
        results, {name: f"{name} is left out. {error}" for name, error in errors.items()}
    )
