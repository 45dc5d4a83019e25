"""The prior of any model, read from its graph.

1. `PriorDraws` finds the free variables behind a hypothesis, and the Potentials and transforms that
   reweight them. It draws from their prior by rejection.
2. If too few draws would be kept, or a prior is given by its `logp` alone, chains are run on the prior,
   and it is treated as a posterior is.
3. Otherwise a mass is exact where `recognition.py` knows the prior, else counted, and else found by
   importance sampling.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pytensor.tensor import TensorVariable

from bih_pymc.errors import ModelError, listing, suggestion
from bih_pymc.graphs.batches import Draws, Tensors
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.graphs.diagnostics import Diagnostics
from bih_pymc.graphs.discrete import sampler_of
from bih_pymc.graphs.editing import part_of
from bih_pymc.graphs.forward import Forward, has_no_draws, improper_error
from bih_pymc.graphs.recognition import Recognition
from bih_pymc.graphs.stamps import CONSTRAINED
from bih_pymc.graphs.supports import is_reached, may_restrict, support_of
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.counting import counted_mass, require_no_ties, uncountable_error
from bih_pymc.probability.estimate import Distribution, Effort, Estimate, Mass
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.probability.singularities import unsettled_error

_ROLES = ("prior", "likelihood")
_PROBES = 2_000
"""Enough draws to show a tie, an overflow or a restriction that affects a few in a thousand."""
_MANY_DRAWS = 200_000
"""For the largest weight, and for quantiles of 1 in 10,000, which then have 20 draws beyond them."""
_LEAST_ACCEPTED = 2e-3
"""Below this rate, a draw by rejection costs more than one by NUTS."""
_MOST_LOST = 1e-3
"""So small a share of undefined draws moves a counted mass by less than its usual error."""
_ALL = Mass(Estimate(0.0))


def prior_potentials(view: View, potentials: Mapping[str, str] | None) -> list[TensorVariable]:
    """Return the Potentials that belong to the prior. The graph cannot tell, so the user must."""
    roles, names = dict(potentials or {}), [potential.name for potential in view.model.potentials]
    for name, role in roles.items():
        if name not in names:
            hint = suggestion(str(name), names) if names else "The model has none."
            raise ModelError(f"potentials names {name!r}, which is not a Potential. {hint}")
        if role not in _ROLES:
            raise ModelError(f"The Potential {name!r} is 'prior' or 'likelihood', not {role!r}.")
    if unknown := [name for name in names if name not in roles]:
        raise ModelError(
            f"The Potential {listing(unknown)} may be part of the prior or of the likelihood. Say "
            f"which: potentials={{{unknown[0]!r}: 'likelihood'}} or 'prior'."
        )
    return [potential for potential in view.model.potentials if roles[potential.name] == "prior"]


def _require_numbers(lost: NDArray[np.bool_], what: str) -> None:
    """Refuse draws of which too many are not numbers, since those would count as misses."""
    count = lost.reshape(len(lost), -1).any(axis=1).sum()
    if count > 2 + _MOST_LOST * len(lost):
        raise ModelError(
            f"{count / len(lost):.1%} of the prior draws of {what} overflow or are undefined. A "
            "prior as vague as Gamma(0.001, 0.001) does that. Use one on the scale of the data."
        )


def _is_flat(variable: TensorVariable) -> bool:
    return isinstance(variable.owner.op, FlatRV | HalfFlatRV)


def _is_given_by_logp(variable: TensorVariable) -> bool:
    return has_no_draws(variable) and not _is_flat(variable)


class PriorDraws:
    """Draws of all that some quantities depend on a priori.

    PyMC's own prior draws ignore Potentials and ordering transforms. Here they weight the draws.
    """

    def __init__(self, view: View, quantities: Tensors, potentials: Tensors) -> None:
        # A density that is given by `logp` alone may lack the constant that depends on its parents.
        free = view.model.free_RVs
        candidates = [
            *potentials,
            *(v for v in free if may_restrict(view.model, v) or _is_given_by_logp(v)),
        ]
        self.view, self._factors = view, list[TensorVariable]()
        while True:
            self.variables = view.sources([*quantities, *self._factors])
            joined = [v for v in candidates if set(view.sources([v])) & set(self.variables)]
            if joined == self._factors:
                break
            self._factors = joined
        self.potentials = [v for v in self._factors if v in potentials]
        self.forward = Forward(view, self.variables)
        self.undrawable = [v for v in self.variables if has_no_draws(v)]
        self._weights = view.batched(
            [sum(map(self._log_factor, () if self.undrawable else self._factors), pt.zeros(()))]
        )

    def require_proper(self) -> None:
        """Refuse a flat prior that no Potential or other density bears on."""
        for variable in self.undrawable:
            if _is_flat(variable) and not any(
                variable in self.view.sources([x]) for x in self.potentials
            ):
                raise improper_error(variable)
        if not self.undrawable:
            self.forward.draw(np.random.default_rng(0), 1)

    def _log_factor(self, factor: TensorVariable) -> TensorVariable:
        if factor in self.potentials:
            return factor.sum()
        return pt.switch(is_reached(self.view.model.rvs_to_transforms[factor], factor), 0, -np.inf)

    def _log_weights(self, draws: Draws, size: int) -> Array:
        return np.nan_to_num(self._weights(draws, size)[0], nan=-np.inf, neginf=-np.inf)

    @cached_property
    def _probe(self) -> Array:
        """The log weights of enough draws to find the largest."""
        if not self._factors or self.undrawable:
            return np.zeros(1)
        rng = np.random.default_rng(0)
        for size in (_PROBES, int(min(_MANY_DRAWS, 20 * BATCH_SIZE / self.forward.cost))):
            log_weights = self._log_weights(self.forward.draw(rng, size), size)
            if not self.potentials and not log_weights.any():
                break
        return log_weights

    @property
    def is_plain(self) -> bool:
        """Whether the forward draws are the prior."""
        return not (self.potentials or self.undrawable or self._probe.any())

    @property
    def has_hard_boundary(self) -> bool:
        """Whether a Potential rules some values out."""
        return bool(self.potentials) and bool(np.isinf(self._probe).any())

    @cached_property
    def acceptance(self) -> float:
        """The share of forward draws that are kept."""
        top = self._probe.max()
        return (
            float(np.exp(self._probe - top).mean())
            if np.isfinite(top) and not self.undrawable
            else 0.0
        )

    def draw(self, rng: np.random.Generator, size: int) -> Draws:
        """Draw independently from the prior, by rejection if it has weights."""
        if self.is_plain:
            return self._checked_draws(rng, size)
        parts: list[Draws] = []
        while (lacking := size - sum(len(part[self.variables[0]]) for part in parts)) > 0:
            count = (
                int(min(1.2 * lacking / self.acceptance, 2 * BATCH_SIZE / self.forward.cost)) + 10
            )
            draws = self._checked_draws(rng, count)
            kept = self._log_weights(draws, count) > self._probe.max() - rng.exponential(size=count)
            parts.append({variable: values[kept] for variable, values in draws.items()})
        return {v: np.concatenate([part[v] for part in parts])[:size] for v in self.variables}

    def _checked_draws(self, rng: np.random.Generator, size: int) -> Draws:
        draws = self.forward.draw(rng, size)
        for variable, values in draws.items():
            _require_numbers(np.isnan(values), repr(variable.name))
        return draws

    def chains(self, sampler: Sampler) -> Chains:
        """Run chains on the prior, where too few forward draws would be kept."""
        names = [v.name for v in (*self.variables, *self.potentials)]
        sampler = replace(sampler, has_hard_boundary=self.has_hard_boundary)
        try:
            idata = sampler.run(part_of(self.view.model, list(dict.fromkeys(names))))
        except ModelError:
            if self.undrawable:
                raise improper_error(self.undrawable[0]) from None
            raise
        diagnostics = Diagnostics.of(idata, names[: len(self.variables)], self.has_hard_boundary)
        if self.undrawable and diagnostics.faults:  # An improper prior's chains wander off.
            raise improper_error(self.undrawable[0])
        if faults := diagnostics.faults:
            raise ModelError(
                f"The prior that {listing(v.name for v in self._factors)} shapes cannot be "
                f"sampled: {', and '.join(faults)}. If that is a constraint, leave it out of the "
                "model and state it as a hypothesis."
            )
        return Chains(self.view, idata, self.variables, self.potentials)


class GraphPrior:
    """The prior of the parameters that some hypotheses name, as a `Distribution`."""

    def __init__(
        self, view: View, hypotheses: Sequence[Hypothesis], potentials: Tensors, sampler: Sampler
    ) -> None:
        self._view, self._potentials, self._sampler = view, potentials, sampler
        self._positions = named_positions(hypotheses)
        self._parts: dict[tuple[str, ...], Distribution] = {}

    def part(self, hypothesis: Hypothesis) -> Distribution:
        """Return the prior of the variables that one hypothesis names."""
        locate, sampler = self._view.parameters.locate, self._sampler
        names = tuple(locate(hypothesis.parameters))
        if names not in self._parts:
            positions = [p for p in self._positions if next(iter(locate([p]))) in names]
            source = PriorDraws(self._view, [self._view.vector(positions)], self._potentials)
            if marked := [v.name for v in source.variables if hasattr(v.owner.op, CONSTRAINED)]:
                raise ModelError(
                    f"{hypothesis.name} depends on {marked[0]!r}, which is already constrained. "
                    "A Bayes factor needs the unconstrained model and its own chains."
                )
            source.require_proper()
            if source.acceptance >= _LEAST_ACCEPTED:
                self._parts[names] = _ForwardPrior(source, positions, sampler.rng)
            else:
                self._parts[names] = source.chains(sampler).sampled(positions, sampler.rng)
        return self._parts[names]

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        return self.part(hypothesis).mass(hypothesis, effort) if hypothesis.parameters else _ALL

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        return self.part(hypothesis).count(hypothesis, effort) if hypothesis.parameters else _ALL

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        return self.part(hypothesis).draw(hypothesis, rng, size)


class _ForwardPrior:
    """The prior of some parameters, of which rejection keeps enough forward draws."""

    def __init__(self, source: PriorDraws, positions: list[int], rng: np.random.Generator) -> None:
        self.source, self.positions, self._rng = source, positions, rng
        self.view = source.view
        self.exact = Recognition(source.forward, positions)
        self._named = self.view.batched([self.view.vector(positions)])

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        local = hypothesis.renumbered(self.positions)

        def integrator() -> Integrator | None:
            if hypothesis.has_equality and self._integrator:
                # This refuses an overflow.
                self.draw(hypothesis, np.random.default_rng(0), _PROBES)
                self._require_finite(local)
            return self._integrator

        return best_mass(
            hypothesis,
            effort,
            exact=lambda: self.exact.mass(local, effort) if self.source.is_plain else None,
            # Prior draws are cheap, so they leave most of the error to the posterior.
            count=partial(self.count, hypothesis, effort.scaled(min(effort.refinement, 0.5))),
            integrator=integrator,
        )

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        if hypothesis.has_equality:
            raise uncountable_error(hypothesis)
        draw = partial(self.draw, hypothesis, effort.rng)
        require_no_ties(hypothesis, draw(_PROBES))
        cost = self.source.forward.cost / self.source.acceptance + self._named.work / 10
        return counted_mass(draw, hypothesis, effort.precision, cost)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        (named,) = self._named(self.source.draw(rng, size), size)
        values = dict(zip(self.positions, np.ascontiguousarray(named.T), strict=True))
        columns = named.take(np.searchsorted(self.positions, hypothesis.parameters), axis=1)
        # One infinite value still lies on a known side of a constant.
        lost = np.isnan(columns) if columns.shape[1] == 1 else ~np.isfinite(columns)
        _require_numbers(lost, "the parameters")
        return values

    @cached_property
    def _integrator(self) -> Integrator | None:
        source = self.source
        parts = source.variables, source.potentials, source.draw, self.positions
        return sampler_of(self.view, *parts, self._rng, are_draws_independent=True)

    def _require_finite(self, hypothesis: Hypothesis) -> None:
        """Refuse an equality whose density is infinite because a scale can vanish.

        With `a, b ~ Normal(m, tau)` the density of `a = b` is the mean of `1 / tau`. That diverges
        so slowly that no sampler would notice, so the far quantiles of each scale are probed.
        """
        forward, rng = self.source.forward, np.random.default_rng(0)
        named = self.view.parameters.locate(self.positions)
        for scale in forward.variables:
            support = support_of(scale)
            if scale.name in named or support is None or np.any(support.lower) or support.total:
                continue
            above = Forward(self.view, self.view.sources([scale]))
            size = int(min(_MANY_DRAWS, 2 * BATCH_SIZE / above.cost))
            ranked = np.sort(above.draw(rng, size)[scale], axis=0)
            for ends in ((size // 100, size // 10_000), (-size // 100, -size // 10_000)):
                log_densities = []
                for end in ends:
                    fixed = {scale: np.broadcast_to(ranked[end], (_PROBES, *ranked.shape[1:]))}
                    (values,) = self._named(forward.draw(rng, _PROBES, fixed), _PROBES)
                    slacks = [tie.evaluate(dict(enumerate(values.T))) for tie in hypothesis.ties]
                    log_densities.append(_log_density_at_zero(slacks))
                # A density that grows nearly as fast as the quantile's share falls has no mean.
                if log_densities[1] - log_densities[0] > 0.8 * np.log(100):
                    raise unsettled_error(hypothesis, f" under the prior of {scale.name!r}")


def _log_density_at_zero(slacks: list[Array]) -> float:
    """Return the rough log density of some draws at zero, up to a constant."""
    low, middle, high = np.nanquantile(slacks, [0.16, 0.5, 0.84], axis=1)
    spread = np.maximum((high - low) / 2, 1e-150)
    return float(-(np.log(spread) + np.minimum(np.abs(middle) / spread, 1e3) ** 2 / 2).sum())
