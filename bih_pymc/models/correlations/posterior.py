"""The fit of a hypothesis on correlations, and draws under it, from their exact posterior.

Importance sampling is tried in up to three sets of coordinates, until one passes its checks:

1. `TiedCovariances`, in which the equalities hold and the inequalities bound Fisher's z;
2. the same with only the equalities;
3. `FreeCovariances`, with the general routes of `ByDensity`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Values, parameters_of, unconstrained
from bih_pymc.models.correlations.covariances import GroupPrior
from bih_pymc.models.correlations.densities import FreeCovariances
from bih_pymc.models.correlations.feasibility import inner_entries
from bih_pymc.models.correlations.likelihood import GroupLikelihood
from bih_pymc.models.correlations.matrices import MatrixBlock
from bih_pymc.models.correlations.tied import MISFIT, TiedCovariances
from bih_pymc.models.correlations.ties import TiedMatrices
from bih_pymc.probability.choice import best_draws
from bih_pymc.probability.density import UnsuitedError, numerical_guard
from bih_pymc.probability.estimate import Distribution, Effort, Estimate, Mass
from bih_pymc.probability.normal.gaussian import exchangeable_mass
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.probability.weighted import ByDensity

MOST_CORRELATIONS = 400
"""The proposals are dense normals, whose cost grows with the cube of this. It allows 28 columns."""
_UNOPPOSED = -10.0
"""A log mass that an order on a few correlations can have without any misfit: about 1 / 8!."""
_MOST_CHOSEN = 24
"""With more correlations than this as coordinates, the posterior is far from normal in them."""


class FarFromNormalError(ModelError):
    """Importance sampling has failed in all coordinates."""


def _refuse() -> Distribution:
    raise FarFromNormalError(
        "The posterior is too far from normal for importance sampling, as with few rows for many "
        "columns. Build the model on only the named columns with prior=priors.LKJ(), and pass its "
        "chains as idata=."
    )


class _FreePosterior(NamedTuple):
    """The unconstrained posterior of a block, which all hypotheses on that block share."""

    density: FreeCovariances
    distribution: ByDensity


@dataclass(frozen=True)
class CorrelationPosterior:
    """The correlations of some columns, given each group's likelihood for all columns."""

    likelihoods: Sequence[GroupLikelihood]
    columns: tuple[int, ...]
    priors: Sequence[GroupPrior]
    """Each group's prior on those columns."""
    fallback: Callable[[], Distribution] = _refuse
    """Gives this posterior by another route, for where importance sampling fails its checks."""
    _cache: dict[MatrixBlock, _FreePosterior] = field(default_factory=dict, init=False)

    def _block(self, hypothesis: Hypothesis) -> MatrixBlock:
        """Return the matrices of the groups that a hypothesis names."""
        named = MatrixBlock.named(hypothesis.parameters, len(self.likelihoods[0].estimate))
        return replace(named, columns=self.columns)

    def _free(self, block: MatrixBlock) -> _FreePosterior:
        if len(block.positions) > MOST_CORRELATIONS:
            raise ModelError(
                f"The groups and columns that are named have {len(block.positions):,} correlations, "
                f"past the limit of {MOST_CORRELATIONS}."
            )
        if block not in self._cache:
            likelihoods = [self.likelihoods[group] for group in block.groups]
            if len(block.columns) < block.size:
                likelihoods = [each.of_columns(list(block.columns)) for each in likelihoods]
            free = FreeCovariances(block, likelihoods, [self.priors[k] for k in block.groups])
            self._cache[block] = _FreePosterior(free, ByDensity(free, _refuse))
        return self._cache[block]

    def _tied(self, block: MatrixBlock, hypothesis: Hypothesis) -> Iterator[TiedCovariances]:
        """Yield the density in each set of coordinates that suits a hypothesis, the most promising first."""
        ties = hypothesis.equalities
        bounded = parameters_of(row for region in hypothesis.regions for row in region.rows)
        choices = [bounded] if 0 < len(bounded) <= _MOST_CHOSEN else []
        if (inner := inner_entries(block, ties)) is None:
            return
        for chosen in [*choices, []] if ties else choices:
            with suppress(UnsuitedError):
                with numerical_guard():
                    matrices = TiedMatrices(block, ties, chosen)
                    density = TiedCovariances(self._free(block).density, matrices, inner)
                yield density

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        if not hypothesis.parameters:
            return Mass(Estimate(0.0))
        block = self._block(hypothesis)
        whole = self._free(block).distribution
        for density in self._tied(block, hypothesis):
            with suppress(UnsuitedError):
                return _mass_in(density, whole, hypothesis, effort)
        try:
            return whole.mass(hypothesis, effort)
        except FarFromNormalError:
            return self.fallback().mass(hypothesis, effort)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        if not hypothesis.parameters:
            return Mass(Estimate(0.0))
        return self._free(self._block(hypothesis)).distribution.count(hypothesis, effort)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        return self._free(self._block(hypothesis)).distribution.draw(hypothesis, rng, size)

    def _each_group(self) -> list[MatrixBlock]:
        size = len(self.likelihoods[0].estimate)
        return [MatrixBlock((k,), self.columns, size) for k in range(len(self.likelihoods))]

    def evidence(self, effort: Effort) -> Estimate:
        """Return the marginal likelihood, if these are all the columns."""
        effort = effort.scaled(len(self.likelihoods) ** -0.5)
        parts = (self._free(block).distribution.evidence(effort) for block in self._each_group())
        return math.prod(parts, start=Estimate(0.0))

    def covariances(
        self, hypothesis: Hypothesis, rng: np.random.Generator, chains: int, size: int
    ) -> Array:
        """Draw under a hypothesis, with the shape (chains * size, groups, columns, columns)."""
        named, count = self._block(hypothesis), len(self.columns)
        covs = np.empty((chains * size, len(self.likelihoods), count, count))
        for block in self._each_group():
            if block.groups[0] not in named.groups:
                covs[:, block.groups] = self._drawn(block, unconstrained(), rng, chains, size)
        if named.groups:
            covs[:, named.groups] = self._drawn(named, hypothesis, rng, chains, size)
        return covs

    def _drawn(
        self,
        block: MatrixBlock,
        hypothesis: Hypothesis,
        rng: np.random.Generator,
        chains: int,
        size: int,
    ) -> Array:
        for tied in self._tied(block, hypothesis):
            rest = tied.local(hypothesis)
            tied.may_have_modes |= bool(rest.parameters)
            with suppress(UnsuitedError):
                return tied.covariances(Integrator(tied, rng).draws(rest, rng, chains * size))
        free = self._free(block).density
        points = best_draws(Integrator(free, rng), hypothesis, rng, chains, size)
        return free.covariances(np.concatenate(points))


def _mass_in(
    tied: TiedCovariances, whole: ByDensity, hypothesis: Hypothesis, effort: Effort
) -> Mass:
    """Weigh a hypothesis in some coordinates, and again with a wide search if the data are far from it."""
    rest, part = tied.local(hypothesis), ByDensity(tied, fallback=None)
    mass = whole.within(part, rest, effort) if hypothesis.equalities else part.mass(rest, effort)
    if tied.may_have_modes or not rest.parameters:
        return mass
    # A long order has little mass even where the data agree with it.
    by_chance = exchangeable_mass(rest, effort).inside.log_value if rest.is_order else 0.0
    fewest = min(each.df for each in tied.likelihoods)
    if mass.smaller.log_value > min(by_chance, _UNOPPOSED) - MISFIT * fewest:
        return mass
    tied.may_have_modes = True
    return _mass_in(tied, whole, hypothesis, effort)
