"""What `evaluate` asks of a model of any kind, and what it gets: a prior and a posterior."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.priors.prior import Prior, Update
from bih_pymc.probability.evidence import Evidence


@dataclass(frozen=True)
class Request:
    """The arguments that decide which prior and posterior are meant."""

    sampler: Sampler
    idata: Any = None
    prior: Prior | None = None
    potentials: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Analysis:
    """A prior and a posterior, with where they come from."""

    update: Update
    parameters: Parameters
    sample: str
    """The sample size, in words."""
    model: Callable[[], Any]
    notes: Sequence[str] = ()
    idata: Any = None
    remarks: Callable[[Hypothesis, Evidence], list[str]] = lambda hypothesis, evidence: []
    design: str = ""
    """What is compared, in words."""


def each_apart[T](
    hypotheses: Sequence[Hypothesis], work: Callable[[Hypothesis], T]
) -> tuple[dict[str, T], dict[str, str]]:
    """Return the results and the reasons for refusal, by name. Raise only if all are refused."""
    results, errors = {}, {}
    for each in hypotheses:
        try:
            results[each.name] = work(each)
        except ModelError as error:
            errors[each.name] = error
    if errors and not results:
        raise next(iter(errors.values()))
    return results, {name: f"{name} is left out. {error}" for name, error in errors.items()}
