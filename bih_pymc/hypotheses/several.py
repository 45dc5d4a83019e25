"""What is done with several hypotheses at once."""

import hashlib
from collections.abc import Callable, Sequence

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses.expressions import Expression
from bih_pymc.hypotheses.hypothesis import Hypothesis


def named_positions(hypotheses: Sequence[Hypothesis]) -> list[int]:
    """Return the positions of the parameters that some hypotheses name."""
    return sorted({position for hypothesis in hypotheses for position in hypothesis.parameters})


def each_apart[T](
    hypotheses: Sequence[Hypothesis], work: Callable[[Hypothesis], T]
) -> tuple[dict[str, T], dict[str, str]]:
    """Return by name the result for each hypothesis, and why any is refused. Raise if all are."""
    results, errors = {}, {}
    for each in hypotheses:
        try:
            results[each.name] = work(each)
        except ModelError as error:
            errors[each.name] = error
    if errors and not results:
        raise next(iter(errors.values()))
    return results, {name: f"{name} is left out. {error}" for name, error in errors.items()}


def meaning(hypothesis: Hypothesis, names: Sequence[str]) -> str:
    """Return a digest that is the same for a hypothesis in any model and, if linear, in any spelling."""

    def spelled(row: Expression) -> str:
        return repr((sorted((names[k], weight) for k, weight in row.terms), row.constant + 0.0))

    ties = sorted(min(spelled(row), spelled(-row)) for row in hypothesis.equalities)
    regions = sorted(sorted(map(spelled, region.linear)) for region in hypothesis.regions)
    text = "".join(hypothesis.text.split()) if hypothesis.nonlinear else repr((ties, regions))
    return hashlib.sha256(text.encode()).hexdigest()[:16]
