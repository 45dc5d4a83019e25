"""Masses of hypotheses on classes, which hold if some labelling satisfies them.

That event is the union of the hypothesis's versions under all labellings. If the versions are
disjoint, its mass is that of one version times their number. An equality's density is summed over the
distinct sets of equalities in the same way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Hypothesis, Values
from bih_pymc.hypotheses.hypothesis import naming
from bih_pymc.models.base import Symmetry
from bih_pymc.models.latent_class.labellings import Labellings
from bih_pymc.probability.estimate import Bound, Distribution, Effort, Estimate, Mass

_SLIGHT = 0.01
"""A bound on a part of a mixture that holds less than this share makes no bound of the whole."""


@dataclass(frozen=True)
class AnyLabelling:
    """The `Distribution` under which a hypothesis means that some labelling satisfies it."""

    labelled: Distribution
    """The distribution under which the labels are taken as they are written."""
    places: NDArray[np.intp]
    is_symmetric: bool = True
    """Whether `labelled` treats the classes alike. The chains of an extended model need not."""
    unshuffled: Distribution | None = None
    """For a prior, the product of Betas and a Dirichlet that gives `labelled` when it is shuffled."""

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        labellings = self._labellings(hypothesis)
        if self.unshuffled and labellings.are_disjoint and len(labellings.joined.regions) > 1:
            copies = Estimate(math.log(labellings.equality_sets * len(labellings.joined.regions)))
            inside = self.labelled.mass(hypothesis, effort).inside * copies
            # Near 1, the complement would have too few digits left.
            if hypothesis.has_equality or inside.log_value < -0.1:
                return Mass(inside, None if hypothesis.has_equality else inside.complement())
        elif self.unshuffled and not hypothesis.has_equality and not labellings.are_disjoint:
            # The union over all labellings has one mass whichever class has which prior.
            return self.unshuffled.mass(labellings.joined, effort)
        joined = self.labelled.mass(labellings.joined, effort)
        return Mass(joined.inside * Estimate(math.log(labellings.equality_sets)), joined.outside)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        return self.labelled.count(self._labellings(hypothesis).joined, effort)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw, each time under the labelling that comes nearest to the hypothesis."""
        values = self.labelled.draw(naming(hypothesis, range(self.places.size)), rng, size)
        return Labellings(hypothesis, self.places).nearest(values)

    def _labellings(self, hypothesis: Hypothesis) -> Labellings:
        if hypothesis.has_equality and not self.is_symmetric:
            raise ModelError(
                "In an extended latent class model, write an equality with '~' and delta=."
            )
        return Labellings(hypothesis, self.places)


@dataclass(frozen=True)
class EqualMixture:
    """The `Distribution` of a `RatePrior` with several assignments, whose masses are averaged."""

    parts: Sequence[Distribution]

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        return _averaged([part.mass(hypothesis, effort) for part in self.parts])

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        return _averaged([part.count(hypothesis, effort) for part in self.parts])

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw equally often from each part, one after another."""
        drawn = [part.draw(hypothesis, rng, -(-size // len(self.parts))) for part in self.parts]
        return {k: np.concatenate([each[k] for each in drawn]) for k in drawn[0]}


def _averaged(masses: Sequence[Mass]) -> Mass:
    outside = [mass.outside for mass in masses if mass.outside]
    return Mass(_mean([mass.inside for mass in masses]), _mean(outside) if outside else None)


def _mean(parts: Sequence[Estimate]) -> Estimate:
    logs = np.array([part.log_value for part in parts])
    log_value = float(logsumexp(logs)) - math.log(len(parts))
    routes = frozenset(route for part in parts for route in part.routes)
    if log_value == -math.inf:
        return parts[0]
    shared = list(zip(parts, softmax(logs), strict=True))
    bound = next((x.bound for x, share in shared if x.bound and share > _SLIGHT), Bound.NONE)
    error = math.hypot(*(share * (1.0 if x.bound else x.mcse) for x, share in shared))
    return Estimate(log_value, math.inf if bound else error, routes, bound)


@dataclass(frozen=True)
class LabelSwitching(Symmetry):
    """Any permutation of the classes, whose parameters stand in the rows of `places`."""

    places: NDArray[np.intp]
    is_trivial = False

    def distribution(self, labelled: Distribution) -> Distribution:
        if isinstance(labelled, AnyLabelling):
            return labelled
        return AnyLabelling(labelled, self.places, is_symmetric=False)

    def constraints(self, hypothesis: Hypothesis) -> Hypothesis:
        # Fixing the labels changes nothing else if only one labelling can fit.
        labellings = Labellings(hypothesis, self.places)
        return hypothesis if labellings.are_disjoint else labellings.joined

    def aligned(self, idata: xr.DataTree) -> xr.DataTree:
        aligned = idata.copy()
        for name in ("p", "w"):
            draws = idata["posterior"][name].transpose("chain", "draw", ...)
            aligned["posterior"][name] = draws.copy(data=np.sort(draws.to_numpy(), axis=2))
        return aligned
