"""What `evaluate` asks of a model of any kind, and what it gets: a prior and a posterior."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.mass.evidence import Evidence
from bih_pymc.priors.prior import Prior, Update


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
