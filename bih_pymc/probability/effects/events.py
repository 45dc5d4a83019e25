"""The mass of a hypothesis that names effects which its density integrates out.

Each region of the hypothesis has *shared* constraints, on the density's own points, and constraints on the
effects. The latter become a factor of the density: their probability given the point (`truncation.py`).
Importance sampling then finds the modes of that product, so it follows a contradicted hypothesis to
wherever its mass lies, such as a small SD between the clusters. An event is a sum of such integrals.

- A union has one for each region. A draw of the effects is weighted by one over the regions that hold it.
- A complement is split by the region that holds most. Either its shared constraints fail, or they hold and
  those on the effects fail. A draw counts only if no other region holds it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from bih_pymc.hypotheses import Array, Expression, Hypothesis, Region, unconstrained
from bih_pymc.probability.constants import HALF_VARIANCE
from bih_pymc.probability.density import Density, Structure, numerical_guard
from bih_pymc.probability.effects.blocks import Blocks, EffectRows, NonlinearError
from bih_pymc.probability.effects.named import Function, NamedEffects, names_effects
from bih_pymc.probability.effects.sparsity import Mask
from bih_pymc.probability.effects.truncation import TruncatedEffects
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling import sums
from bih_pymc.probability.sampling.integral import ImportanceSample
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.progress import tracked

_MOST_REGIONS = 16
"""Each region has a search and a sample of its own."""
_PILOT_POINTS = 64
"""The typical points at which the regions are compared, and which show whether the proposal will serve."""
_EVEN = 0.25
"""If a constraint's probability leaves this share of those points effective, their proposal serves it too."""
_FIRST_DRAWS, _MOST_DRAWS = 400, 20_000
"""Those of a plain average. The first show its weights' tail, and the most cost about as much as a search."""
_SMALL_SHARE = 0.01
"""A smaller mass may lie mostly where the typical points are not, so it gets a search of its own."""


def _no_columns(points: Array, effects: Array) -> Array:
    return points[:, :0]


class RestrictedDensity(Density):
    """A density times the probability, given its point, of some constraints on its effects."""

    has_draws = has_gradient = False
    integrates_effects, resolution = True, 0.5

    def __init__(
        self, whole: Integrator, rule: TruncatedEffects | None, log_factor: Function | None = None
    ) -> None:
        """Without a `rule` the effects are free. `log_factor` multiplies the weight of each of their draws."""
        self._search, self._rule, self._log_factor = whole.search, rule, log_factor
        density = self._whole = whole.search.density
        assert density.named_effects is not None
        self._effects: NamedEffects = density.named_effects
        self.positions, self.retained, self.work = density.positions, density.retained, density.work
        self.evaluations_per_point = density.evaluations_per_point
        self.has_normal_effects, self.has_funnel = density.has_normal_effects, rule is not None
        self.mode, self.chol, self._is_tuned = whole.search.modes[0].point, density.chol, False
        self.output: Function = _no_columns
        """What `weigh` returns of each point and its effects."""

    @property
    def structure(self) -> Structure:
        # A constraint that the data contradict may be met both by a small SD and by a large one.
        return replace(self._search.structure, linear_values=None, are_draws_independent=False)

    def whitened(self, rng: np.random.Generator) -> Density:
        if not self.find_mode(tolerance=0.3).is_whitened:
            self.chol = self._whole.chol
        return self

    def values(self, points: Array) -> Array:
        return self._whole.values(points)

    def rounding_error(self, points: Array) -> Array:
        return self._whole.rounding_error(points)

    @property
    def _node_work(self) -> float:
        return self._rule.work if self._rule else 0.0

    def _batches(self, points: Array) -> list[Array]:
        size = (self._rule or self._effects).batch_size
        return np.array_split(points, math.ceil(len(points) / size))

    def _completed(self, logs: Array, points: Array, before: float) -> Array:
        logs = logs + self._effects.log_rest(points)
        # The work on the whole density is booked here, with that on the nodes.
        self.spent += self._whole.spent - before + len(points) * self._node_work / self.work
        self._whole.spent = before
        return np.where(logs < np.inf, logs, -np.inf)

    def log_density(self, points: Array) -> Array:
        if self._rule is None:
            return self._whole.log_density(points)
        before = self._whole.spent
        logs = np.concatenate([self._rule.log_integrals(batch) for batch in self._batches(points)])
        return self._completed(logs, points, before)

    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        if (
            self._rule
            and self._rule.is_exact
            and not self._log_factor
            and self.output is _no_columns
        ):
            return Weighted(points[:, :0], self.log_density(points))
        if self._rule and not self._is_tuned:
            self._rule.tune(np.median(points, axis=0))
        self._is_tuned, before, outputs, logs = True, self._whole.spent, [], []
        for batch in tracked(self._batches(points), "Weighing effects"):
            effects, log_weights = (self._rule or self._effects).weigh(batch, rng)
            outputs.append(self.output(batch, effects))
            logs.append(log_weights + (self._log_factor(batch, effects) if self._log_factor else 0))
        return Weighted(
            np.concatenate(outputs), self._completed(np.concatenate(logs), points, before)
        )


@dataclass
class _Part:
    """One region of a hypothesis, with its constraints sorted by whether they depend on the effects."""

    whole: Integrator
    shared: Region
    rows: EffectRows | None

    @cached_property
    def blocks(self) -> Blocks:
        assert self.rows is not None
        point = self.whole.search.modes[0].point
        return Blocks.of(self.rows, point, self.rows.effects.laplace(point[None]))

    def rule(self, is_outside: bool = False) -> TruncatedEffects | None:
        return TruncatedEffects(self.blocks, is_outside) if self.rows else None

    def shared_holds(self, points: Array) -> Mask:
        density = self.whole.search.density
        if not self.shared.rows:
            return np.ones(len(points), bool)
        return self.shared.holds(
            dict(zip(density.positions, density.values(points).T, strict=True))
        )

    def holds(self, points: Array, effects: Array) -> Mask:
        if self.rows is None:
            return self.shared_holds(points)
        slacks = self.rows.slacks(points, effects)[:, self.rows.n_ties :]
        return self.shared_holds(points) & (slacks > 0).all(axis=1)


@dataclass
class _Term:
    """One integral: a restricted density, over a shared hypothesis or its complement."""

    whole: Integrator
    density: RestrictedDensity
    shared: Hypothesis
    is_complement: bool = False

    @cached_property
    def _log_chances(self) -> Array:
        """About the log probability of the constraints on the effects, at some typical points."""
        density = self.whole.search.density
        points = density.typical_points[:: len(density.typical_points) // _PILOT_POINTS]
        return np.fmax(self.density.log_density(points) - density.log_density(points), -1e300)

    @property
    def rough_log_mass(self) -> float:
        return float(logsumexp(self._log_chances) - math.log(len(self._log_chances)))

    def integral(self, effort: Effort) -> Estimate:
        return self.sampler.integral(self.shared, effort, self.is_complement)

    @cached_property
    def sampler(self) -> Integrator:
        """Search for the modes anew, unless the constraints on the effects hardly move them."""
        weights = softmax(self._log_chances)
        is_even = 1 / (weights @ weights) > _EVEN * len(weights) and not self.shared.parameters
        if is_even and self.rough_log_mass > math.log(_SMALL_SHARE):
            self.density.has_funnel = False
            return self.whole.reweighted(self.density)
        return Integrator(self.density, self.whole.rng)


class EffectsSampler(Integrator):
    """Importance sampling that also takes hypotheses on the effects that its density integrates out."""

    @property
    def _effects(self) -> NamedEffects | None:
        return self.search.density.named_effects

    @cached_property
    def _retaining(self) -> Integrator:
        """The sampler in which the named effects are coordinates, as any other parameter is."""
        return Integrator(self.density.retaining_named_effects(), self.rng)

    def _terms(self, hypothesis: Hypothesis, is_complement: bool) -> list[_Term]:
        if len(hypothesis.regions) > _MOST_REGIONS:
            raise NonlinearError("The hypothesis on the effects has too many alternatives.")
        effects = self._effects
        assert effects is not None

        def split(rows: Sequence[Expression]) -> tuple[list[Expression], list[Expression]]:
            is_shared = [all(k not in effects.positions for k in row.parameters) for row in rows]
            pairs = list(zip(rows, is_shared, strict=True))
            return [row for row, x in pairs if x], [row for row, x in pairs if not x]

        (shared_ties, ties), parts = split(hypothesis.ties), []
        for shared, rows in (split(region.rows) for region in hypothesis.regions):
            on_effects = EffectRows(effects, ties, rows) if ties or rows else None
            parts.append(_Part(self, Region.of(shared), on_effects))
        tied = Region.of(shared_ties)
        frame = Hypothesis(hypothesis.name, "", (Region(),), tied.linear, tied.nonlinear)
        return self._outside(parts, frame) if is_complement else self._inside(parts, frame)

    def _inside(self, parts: Sequence[_Part], frame: Hypothesis) -> list[_Term]:
        def log_share(points: Array, effects: Array) -> Array:
            return -np.log(np.sum([part.holds(points, effects) for part in parts], axis=0).clip(1))

        log_factor = log_share if len(parts) > 1 else None
        return [
            _Term(
                self,
                RestrictedDensity(self, x.rule(), log_factor),
                replace(frame, regions=(x.shared,)),
            )
            for x in parts
        ]

    def _outside(self, parts: Sequence[_Part], frame: Hypothesis) -> list[_Term]:
        wholly_shared = [part.shared for part in parts if part.rows is None]
        main, *others = (part for part in parts if part.rows)
        if others:
            points = self.search.density.typical_points

            def rough_log_mass(part: _Part) -> float:
                given = _Term(self, RestrictedDensity(self, part.rule()), frame).rough_log_mass
                return given + math.log(part.shared_holds(points).mean() + 1 / len(points))

            main, *others = sorted([main, *others], key=rough_log_mass, reverse=True)

        def no_other(points: Array, effects: Array) -> Array:
            return np.log(1.0 - np.any([part.holds(points, effects) for part in others], axis=0))

        def beside_shared(points: Array, effects: Array) -> Array:
            return no_other(points, effects) + np.log(1.0 * main.shared_holds(points))

        log_factor = beside_shared if others or main.shared.rows else None
        density = RestrictedDensity(self, main.rule(is_outside=True), log_factor)
        shared = replace(frame, regions=tuple(wholly_shared)) if wholly_shared else frame
        terms = [_Term(self, density, shared, bool(wholly_shared))]
        if main.shared.rows:
            shared = replace(frame, regions=(*wholly_shared, main.shared))
            terms.append(_Term(self, RestrictedDensity(self, None, no_other), shared, True))
        return terms

    def _averaged(self, terms: Sequence[_Term], effort: Effort) -> Estimate | None:
        """Average the effects' probability over independent draws of the points, as a prior has them.

        That is importance sampling with the density itself for a proposal, so it needs no denominator.
        Returns None if the weights are too uneven for that.
        """
        density = self.search.density
        is_exact = self.search.structure.are_draws_independent and density.has_normal_effects
        if (
            not is_exact
            or density.retained is None
            or any(term.shared.parameters for term in terms)
        ):
            return None

        def drawn(size: int) -> ImportanceSample:
            points = self.density.draw_points(effort.rng, size)[:, density.retained]
            logs = logsumexp(
                [term.density.weigh(points, effort.rng).log_weights for term in terms], axis=0
            )
            log_weights = np.fmax(logs - density.log_density(points), -np.inf)
            return ImportanceSample(points, log_weights, np.zeros(size, np.intp), np.array([size]))

        sample = drawn(_FIRST_DRAWS)
        while sample.error > effort.aim:
            n_required = (
                sample.points_to_reach(effort.aim) if sample.is_reliable else 3 * sample.size
            )
            if sample.size + n_required > (_MOST_DRAWS if sample.is_reliable else 4 * _FIRST_DRAWS):
                return sample.estimate if sample.error <= effort.precision else None
            sample += drawn(int(np.clip(n_required, _FIRST_DRAWS / 4, 3 * sample.size)))
        return sample.estimate

    @numerical_guard()
    def mass(self, hypothesis: Hypothesis, effort: Effort, is_complement: bool = False) -> Estimate:
        if not names_effects(self.search.density, hypothesis):
            return super().mass(hypothesis, effort, is_complement)
        try:
            terms = self._terms(hypothesis, is_complement)
            if averaged := self._averaged(terms, effort):
                return averaged
            denominator = self.evidence(effort.scaled(HALF_VARIANCE))
            return (
                sums.total([term.integral for term in terms], effort.beside(denominator))
                / denominator
            )
        except NonlinearError:
            return self._retaining.mass(hypothesis, effort, is_complement)

    @numerical_guard()
    def draws(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Array:
        if not names_effects(self.search.density, hypothesis):
            return super().draws(hypothesis, rng, size)
        assert self._effects is not None
        try:
            terms = self._terms(hypothesis, is_complement=False)
            drawn, shares = [], np.ones(1)
            if len(terms) > 1:  # An error of 2% in a share is that of a few thousand draws.
                estimates = sums.estimated([term.integral for term in terms], Effort(0.02, rng))
                shares = softmax([each.log_value for each in estimates])
            for term, count in zip(terms, rng.multinomial(size, shares), strict=True):
                term.density.output = self._effects.joined
                drawn += [term.sampler.draws(term.shared, rng, count)] if count else []
        except NonlinearError:
            return self._retaining.draws(hypothesis, rng, size)
        return np.concatenate(drawn) if len(drawn) == 1 else rng.permutation(np.concatenate(drawn))

    @numerical_guard()
    def drawn(self, positions: Sequence[int] | None, rng: np.random.Generator, size: int) -> Array:
        """Return unconstrained draws of some parameters, or with None of the points and their effects."""
        effects, density = self._effects, RestrictedDensity(self, None)
        assert effects is not None
        density.output = effects.joined if positions is None else effects.values_of(positions)
        return self.reweighted(density).draws(unconstrained(), rng, size)
