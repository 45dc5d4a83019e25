"""The interface behind which `evaluate` and the other calls meet every kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pymc as pm
import xarray as xr

from bih_pymc.errors import ModelError, listed
from bih_pymc.graphs.chains import Sampler
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Hypotheses, Hypothesis, Parameters, unconstrained
from bih_pymc.hypotheses.hypothesis import naming
from bih_pymc.hypotheses.reader import read_hypotheses, read_one
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.models.base import Criteria, Family, RawScores, Symmetry
from bih_pymc.priors.prior import Prior, Resolution, Update
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.estimate import Effort
from bih_pymc.probability.evidence import Evidence
from bih_pymc.probability.normal.gaussian import exchangeable_mass
from bih_pymc.results import numbers
from bih_pymc.sources.criteria import Parts, drawn_criteria
from bih_pymc.sources.evidence import ModelEvidence, model_evidence
from bih_pymc.sources.moments import posterior_moments
from bih_pymc.sources.observations import Observations
from bih_pymc.sources.sampling import constrained_draws

if TYPE_CHECKING:
    import bambi

type BambiModel = "bambi.Model"
type AnyModel = pm.Model | BambiModel | xr.DataTree | Family | Source
"""What the first argument of a call may be."""
type Definitions = Mapping[str, str] | None

_MOMENTS = 100_000
_UNEVEN = 0.05
"""An order is favoured if its prior mass differs by this much from that of a fair prior."""


class Reading(NamedTuple):
    """Some hypotheses, and the variant of a source that they were read against."""

    source: "Source"
    hypotheses: list[Hypothesis]


class Widening(NamedTuple):
    """A map from a multiple of the prior's spread to a source, if there is one, and notes on it."""

    at: "Callable[[float], Source] | None"
    notes: Sequence[str] = ()


class ModelPrior(str, Prior):
    """A prior that the user's model or draws bring along, known by its description alone."""


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    """Parameters with a prior and a posterior. The fields are the arguments of `evaluate`.

    A call reads its hypotheses, resolves the prior for them, and passes that to the other methods.
    By default those work on the PyMC model of `view`.
    """

    idata: xr.DataTree | None = None
    prior: Prior | None = None
    potentials: Mapping[str, str] | None = None
    trust_prior_draws: bool = False

    @property
    @abstractmethod
    def parameters(self) -> Parameters:
        """What a hypothesis can name."""

    @property
    @abstractmethod
    def sample_size(self) -> str:
        """The sample size, in words."""

    @abstractmethod
    def resolve(self, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Fix the numbers of the prior for some hypotheses."""

    @abstractmethod
    def condition(self, prior: Prior, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> Update:
        """Return a resolved prior and its posterior, as distributions that can weigh some hypotheses."""

    @abstractmethod
    def view(self, prior: Prior) -> View:
        """Return the PyMC model under a resolved prior, or say why there is none."""

    @abstractmethod
    def used_model(self, prior: Prior) -> AnyModel | None:
        """Return what the user passed, as it is under a resolved prior; None if it cannot hold that."""

    @abstractmethod
    def widening(
        self,
        prior: Prior,
        hypotheses: Sequence[Hypothesis],
        idata: xr.DataTree | None,
        rng: np.random.Generator,
    ) -> Widening:
        """Return how to vary the spread of a resolved prior, given any chains drawn under it."""

    def read(self, hypotheses: Hypotheses, delta: float | None, define: Definitions) -> Reading:
        """Read some hypotheses, without the equalities that the model makes redundant."""
        source = self.variant(hypotheses, delta, define)
        read = read_hypotheses(hypotheses, source.parameters, delta, define)
        return Reading(source, [source.reduced(hypothesis) for hypothesis in read])

    def read_one(self, text: str | None, delta: float | None, define: Definitions) -> Reading:
        """Read a single hypothesis, as `read` does. None is the unconstrained model."""
        source = self.variant(text, delta, define)
        return Reading(source, [source.reduced(read_one(text, source.parameters, delta, define))])

    def variant(
        self, hypotheses: Hypotheses | None, delta: float | None, define: Definitions
    ) -> Self:
        """Return the source with the parameters that some hypotheses and the prior need."""
        return self

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        """Drop the equalities that the model's graph makes redundant."""
        return hypothesis

    def with_chains(self, idata: xr.DataTree | None) -> Self:
        """Return the source with chains that an earlier call on it has drawn."""
        return replace(self, idata=idata)

    @property
    def symmetry(self) -> Symmetry:
        """How the parameters can be relabelled without a change in the likelihood."""
        return Symmetry()

    @property
    def data_parameters(self) -> list[str]:
        """The names of the parameters that a builder has made from the labels in the data."""
        return []

    @property
    def other_priors(self) -> list[Prior]:
        """The priors that `sensitivity` tries by default."""
        return []

    @property
    def caveats(self) -> tuple[str, ...]:
        """Sentences on how the data contradict the model, which belong in the verdict."""
        return ()

    @property
    def references(self) -> list[str]:
        """The sources that a report cites for the prior, or for how the posterior came about."""
        return []

    @property
    def imputations(self) -> int:
        """The number of imputed data sets, if it pools some."""
        return 0

    @property
    def raw_scores(self) -> RawScores | None:
        """The observations by group, if a builder has read them."""
        return None

    def point_estimate(self, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> PointEstimate:
        """Return the posterior mean and covariance of the parameters that some hypotheses name."""
        if not self.symmetry.is_trivial:
            raise ModelError("Classes without fixed labels have no point estimate. Use evaluate().")
        positions = named_positions(hypotheses)
        update = self.condition(self.resolve(hypotheses).prior, hypotheses, sampler)
        values = update.posterior.draw(naming(unconstrained(), positions), sampler.rng, _MOMENTS)
        return posterior_moments(values, hypotheses, self.parameters)

    def design(self, hypotheses: Sequence[Hypothesis]) -> str:
        """Say what is compared."""
        names = [self.parameters.names[k] for k in named_positions(hypotheses)]
        return f"the parameters {listed(names)}" if names else ""

    def data_notes(self, hypotheses: Sequence[Hypothesis]) -> list[str]:
        """Say how a builder has read the data, in view of some hypotheses."""
        return []

    def remarks(self, hypothesis: Hypothesis, evidence: Evidence) -> list[str]:
        """Say so if the prior, where it is known by its graph or its draws, favours some orders."""
        complexity = evidence.complexity.inside
        if not hypothesis.is_order or not hypothesis.parameters or complexity.bound:
            return []
        fair = exchangeable_mass(hypothesis, Effort(0.01, np.random.default_rng(0))).inside
        if abs((ratio := complexity / fair).log_value) < _UNEVEN + 3 * ratio.mcse:
            return []
        return [
            f"This prior favours some orders: it gives {hypothesis.name} a mass of "
            f"{numbers.value(complexity, 3)}, where one that treats its parameters alike gives "
            f"{numbers.value(fair, 3)}."
        ]

    def exact(self, prior: Prior, hypotheses: Sequence[Hypothesis]) -> Update | None:
        """Return the prior and the posterior, if they take neither the graph nor chains."""
        return None

    def knows(self, prior: Prior, positions: Sequence[int]) -> bool:
        """Return whether the posterior that `condition` gives can draw some parameters."""
        return True

    def shares_prior_with(self, other: "Source") -> bool:
        """Return whether both are the same data with the same settings, which hypotheses resolve."""
        return False

    def constraints(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return the constraints that cut the PyMC model down to a hypothesis."""
        return hypothesis

    def draws(self, prior: Prior, hypothesis: Hypothesis, sampler: Sampler) -> xr.DataTree:
        """Sample the posterior under a resolved prior and a hypothesis."""
        return constrained_draws(self.view(prior), self.constraints(hypothesis), sampler)

    def evidence(self, prior: Prior, sampler: Sampler, effort: Effort) -> ModelEvidence:
        """Return the marginal likelihood of the unconstrained model."""
        return model_evidence(self.view(prior), self.idata, self.potentials, sampler, effort)

    def observations(self, prior: Prior) -> Observations:
        """Return what tells whether another model has the same data."""
        return Observations.of(self.view(prior).model)

    def for_prediction(self) -> Self:
        """Return the source as the predictive criteria need it."""
        return self

    def criteria(self, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> Iterator[Criteria]:
        """Return the predictive criteria of each hypothesis, under one prior."""
        prior = self.resolve(hypotheses).prior
        for hypothesis in hypotheses:
            draw = partial(self.draws, prior, hypothesis, sampler)
            yield drawn_criteria(self.view(prior), draw, sampler.rng, self._parts(prior))

    def _parts(self, prior: Prior) -> Parts:
        return lambda chains: None
