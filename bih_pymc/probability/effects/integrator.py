"""The integral over a model's random effects, given its other parameters.

A model describes its effects as `ConditionalEffects`: a generalised linear mixed model by its exact
scores and curvatures, and any PyMC graph by its gradient and sparsity pattern. For each point:

1. Newton's method finds the effects' mode and their sparse precision there, which make Laplace's
   approximation (Tierney & Kadane, 1986); see `laplace.py`.
2. An `IntegrationRule` corrects that normal. It gives a smooth approximation to the integral, which
   only guides the search for the other parameters' modes, and an unbiased estimate, which goes into
   their importance weights. So the approximation's error costs time, and never biases a result.

| Rule | Needs | Suits | Used by |
|---|---|---|---|
| `normal.py` | The precision | Effects that are exactly normal | Both |
| `lattice.py` | Each cluster's log density | Many small clusters; the quickest | Mixed models |
| `annealing.py` | The gradient alone | Effects with one mode, however linked | PyMC graphs |
| `grids.py` | Independent effects | Effects that may have several modes | PyMC graphs |

A hypothesis on the effects themselves is weighed in `events.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.effects.conditional import ConditionalEffects
from bih_pymc.probability.effects.laplace import LaplaceApproximation, ModeFinder
from bih_pymc.probability.resampling import Weighted
from bih_pymc.progress import tracked

_SAME_RULE = 2.0
"""Within so many SDs of the point at which a rule was tuned, the effects' scales are much the same."""


class IntegrationRule(ABC):
    """A way from Laplace's approximation at n points to the integrals."""

    search_tolerance: float
    weight_tolerance: float
    """How near to the mode, in SDs, `log_integrals` and `weigh` need the precision measured."""

    def tuned(self, laplace: LaplaceApproximation) -> Self:
        """Return the cheapest form of this rule that keeps the weights even near one point."""
        return self

    @abstractmethod
    def log_integrals(self, laplace: LaplaceApproximation) -> Array:
        """Return a smooth approximation to the log of each integral, of shape (n,)."""

    @abstractmethod
    def weigh(self, laplace: LaplaceApproximation, rng: np.random.Generator) -> Weighted:
        """Return a draw of the effects (n, m), whose weight estimates the integral without bias."""


class EffectsIntegrator[Rule: IntegrationRule]:
    """Integrates the effects out at points of shape (n, d). Call `recentre` first."""

    def __init__(
        self,
        given: Callable[[Array], ConditionalEffects],
        rule: Rule,
        finder: ModeFinder,
        batch_size: int,
    ) -> None:
        """`given` maps points to the effects' density there, and takes `batch_size` at once."""
        self._given, self._finder, self.batch_size = given, finder, max(batch_size, 1)
        self.rule = rule
        """The rule that suits the centre. `log_integrals` keeps to it everywhere, to stay smooth."""

    def laplace(self, points: Array) -> LaplaceApproximation:
        """Return Laplace's approximation at one batch of points."""
        return self._finder.approximate(points, self._given(points), self.rule.search_tolerance)

    def laplace_at(self, point: Array) -> LaplaceApproximation:
        """Return Laplace's approximation at one point, of shape (d,)."""
        return self.laplace(point[None])

    def recentre(self, centre: Array, chol: Array) -> bool:
        """Prepare for points around `centre` with the covariance `chol @ chol.T`.

        Returns False if the effects have no density there.
        """
        laplace, self._chol = self.laplace_at(centre), chol
        self.rule = self.rule.tuned(laplace)
        self._tuned_rules = [(centre, self.rule)]
        if np.isinf(laplace.at.log_density[0]):
            return False
        # How the effects' gradient changes with the point tells the finder how their mode moves.
        step = 0.1  # In SDs. The derivative only gives starts, so it may be rough.
        around = centre + step * np.vstack([0 * centre, chol.T])
        gradients = np.concatenate(
            [
                conditional.evaluate(laplace.modes.repeat(len(points), axis=0)).gradient
                for points, conditional in self._batches(around)
            ]
        )
        self._finder.recentre(centre, laplace, chol, (gradients[1:] - gradients[0]) / step)
        return True

    def _batches(self, points: Array) -> Iterator[tuple[Array, ConditionalEffects]]:
        whole, starts = self._given(points), range(0, len(points), self.batch_size)
        for start in tracked(starts, "Weighing effects"):
            subset = slice(start, start + self.batch_size)
            yield points[subset], whole.taking(subset)

    def log_integrals(self, points: Array) -> Array:
        """Return a smooth approximation to the log of the integral at each point."""
        logs = [
            self.rule.log_integrals(self._finder.approximate(*batch, self.rule.search_tolerance))
            for batch in self._batches(points)
        ]
        return _defined(np.concatenate(logs))

    def weigh(self, points: Array, rng: np.random.Generator, keeps_effects: bool) -> Weighted:
        """Return the log of an unbiased estimate of each integral, with a draw of the effects.

        Without `keeps_effects` the draws have no columns, which spares much memory.
        """
        rule, effects, logs = self._rule_near(np.median(points, axis=0)), [], []
        for batch in self._batches(points):
            drawn = rule.weigh(self._finder.approximate(*batch, rule.weight_tolerance), rng)
            effects.append(drawn.points if keeps_effects else np.empty((len(drawn.points), 0)))
            logs.append(drawn.log_weights)
        return Weighted(np.concatenate(effects), _defined(np.concatenate(logs)))

    def _rule_near(self, point: Array) -> Rule:
        """Return a rule for a point. Far in a tail the effects' scales, and so the rule, may differ."""
        for centre, rule in self._tuned_rules:
            if np.linalg.norm(np.linalg.solve(self._chol, point - centre)) < _SAME_RULE:
                return rule
        self._tuned_rules.append((point, rule := self.rule.tuned(self.laplace_at(point))))
        return rule


def _defined(logs: Array) -> Array:
    return np.where(logs < np.inf, logs, -np.inf)
