"""Hypotheses on correlations under their exact posterior."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Values, unconstrained
from bih_pymc.hypotheses.expressions import parameters_of
from bih_pymc.models.correlations.densities import Free
from bih_pymc.models.correlations.feasibility import inner_entries
from bih_pymc.models.correlations.laws import Law
from bih_pymc.models.correlations.likelihood import Likelihood
from bih_pymc.models.correlations.matrices import Block
from bih_pymc.models.correlations.tied import MISFIT, Tied
from bih_pymc.models.correlations.ties import Ties
from bih_pymc.probability.choice import best_draws
from bih_pymc.probability.estimate import Distribution, Effort, Estimate, Mass
from bih_pymc.probability.normal.gaussian import exchangeable_mass
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.probability.sampling.integrator import guarded
from bih_pymc.probability.weighted import ByDensity

MOST_CORRELATIONS = 400
_RARE = 10.0
"""Minus the log of a mass that an order on a few correlations has without any misfit."""
_MOST_CHOSEN = 24
"""With more correlations than this as coordinates, the posterior is far from normal in them."""


class FarFromNormalError(ModelError):
    """Importance sampling has failed in all coordinates."""


def _unsuited() -> Distribution:
    raise FarFromNormalError(
        "The posterior is too far from normal for importance sampling, as with few rows for many "
        "columns. Build the model on only the named columns with prior=priors.LKJ(), and pass its "
        "chains as idata=."
    )


@dataclass(frozen=True)
class Posterior:
    """The correlations of some columns, given each group's likelihood for all columns."""

    likelihoods: Sequence[Likelihood]
    columns: tuple[int, ...]
    laws: Sequence[Law]
    """Each group's prior on those columns."""
    fallback: Callable[[], Distribution] = _unsuited
    """Gives this posterior by another route, for where importance sampling fails its checks."""
    _known: dict[Block, tuple[Free, ByDensity]] = field(default_factory=dict, init=False)

    def _block(self, hypothesis: Hypothesis) -> Block:
        named = Block.named(hypothesis.parameters, len(self.likelihoods[0].estimate))
        return replace(named, columns=self.columns)

    def _free(self, block: Block) -> tuple[Free, ByDensity]:
        if len(block.positions) > MOST_CORRELATIONS:
            raise ModelError(
                f"The groups and columns that are named have {len(block.positions):,} correlations, "
                f"past the limit of {MOST_CORRELATIONS}."
            )
        if block not in self._known:
            mine = [self.likelihoods[group] for group in block.groups]
            if len(block.columns) < block.size:
                mine = [each.of_columns(list(block.columns)) for each in mine]
            free = Free(mine, [self.laws[group] for group in block.groups])
            self._known[block] = free, ByDensity(free, _unsuited)
        return self._known[block]

    def _forms(self, block: Block, hypothesis: Hypothesis) -> Iterator[Tied]:
        """Yield the density in coordinates that suit a hypothesis, from the most promising down."""
        ties, chosen = (
            hypothesis.equalities,
            parameters_of(r for x in hypothesis.regions for r in x.rows),
        )
        ways = [chosen] if 0 < len(chosen) <= _MOST_CHOSEN else []
        for each in [*ways, []] if ties else ways:
            if (inner := inner_entries(block, ties)) is not None:
                with suppress(UnsuitedError):
                    with guarded():
                        form = Tied(self._free(block)[0], Ties(block, ties, each), inner)
                    yield form

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of a hypothesis by the best route."""
        if not hypothesis.parameters:
            return Mass(Estimate(0.0))
        block = self._block(hypothesis)
        whole = self._free(block)[1]
        for form in self._forms(block, hypothesis):
            with suppress(UnsuitedError):
                return _mass_in(form, whole, hypothesis, effort)
        try:
            return whole.mass(block.local(hypothesis), effort)
        except FarFromNormalError:
            return self.fallback().mass(hypothesis, effort)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count weighted points."""
        if not hypothesis.parameters:
            return Mass(Estimate(0.0))
        block = self._block(hypothesis)
        return self._free(block)[1].count(block.local(hypothesis), effort)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Choose among weighted points."""
        block = self._block(hypothesis)
        drawn = self._free(block)[1].draw(block.local(hypothesis), rng, size)
        return {block.positions[k]: values for k, values in drawn.items()}

    def _each_group(self) -> list[Block]:
        size = len(self.likelihoods[0].estimate)
        return [Block((k,), self.columns, size) for k in range(len(self.likelihoods))]

    def evidence(self, effort: Effort) -> Estimate:
        """Return the marginal likelihood, if these are all the columns."""
        effort = effort.scaled(len(self.likelihoods) ** -0.5)
        parts = (self._free(block)[1].evidence(effort) for block in self._each_group())
        return math.prod(parts, start=Estimate(0.0))

    def covariances(
        self, hypothesis: Hypothesis, rng: np.random.Generator, chains: int, size: int
    ) -> Array:
        """Draw under a hypothesis, by draw and group."""
        named, shape = self._block(hypothesis), (len(self.columns),) * 2
        jobs = [
            (each, unconstrained())
            for each in self._each_group()
            if each.groups[0] not in named.groups
        ]
        covs = np.empty((chains * size, len(self.likelihoods), *shape))
        for block, mine in [*jobs, (named, hypothesis)] if named.groups else jobs:
            covs[:, list(block.groups)] = self._drawn(block, mine, rng, chains, size)
        return covs

    def _drawn(
        self, block: Block, hypothesis: Hypothesis, rng: np.random.Generator, chains: int, size: int
    ) -> Array:
        for form in self._forms(block, hypothesis):
            form.may_have_modes |= bool(form.local(hypothesis).parameters)
            with suppress(UnsuitedError):
                return form.covariances(
                    form.integrator(rng).draws(form.local(hypothesis), rng, chains * size)
                )
        free = self._free(block)[0]
        return free.covariances(
            np.concatenate(
                best_draws(free.integrator(rng), block.local(hypothesis), rng, chains, size)
            )
        )


def _mass_in(form: Tied, whole: ByDensity, hypothesis: Hypothesis, effort: Effort) -> Mass:
    """Weigh a hypothesis in some coordinates, and again with a wide search if the data are far from it."""
    rest, density = form.local(hypothesis), ByDensity(form, _refused)
    mass = (
        whole.within(density, rest, effort) if hypothesis.equalities else density.mass(rest, effort)
    )
    fewest = min(each.df for each in form.likelihoods)
    if form.may_have_modes or not rest.parameters:
        return mass
    # A long order has little mass even where the data agree with it.
    unopposed = exchangeable_mass(rest, effort).inside.log_value if rest.is_order else 0.0
    if mass.smaller.log_value > min(unopposed, -_RARE) - MISFIT * fewest:
        return mass
    form.may_have_modes = True
    return _mass_in(form, whole, hypothesis, effort)


def _refused() -> Distribution:
    raise UnsuitedError
