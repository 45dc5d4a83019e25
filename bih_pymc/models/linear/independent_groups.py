"""Groups with their own means and variances, which are independent in the prior and the posterior."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from bih_pymc.hypotheses.expressions import Array, Values
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.models.linear.variances import GroupedVariances
from bih_pymc.priors.variances import InverseChiSquares
from bih_pymc.probability.counting import counted_mass, uncountable
from bih_pymc.probability.estimate import Effort, Estimate, Mass
from bih_pymc.probability.independent.marginals import Marginal, independent_mass
from bih_pymc.probability.independent.tabulated import SPREAD, Tabulated, variance_marginal
from bih_pymc.probability.normal.gaussian import exchangeable_mass
from bih_pymc.probability.normal.hierarchy import LOG_TWO_PI
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.variances import OverVariances

_NEAR = np.linspace(-10, 10, 201)


@dataclass(frozen=True)
class _Group:
    """A mean with the prior `Normal(centre, sd)`, or a flat one, and its inverse gamma variance."""

    centre: float
    sd: float
    is_flat: bool
    shape: float
    rate: float
    count: float
    estimate: float

    @cached_property
    def mixture(self) -> NormalMixture:
        z = (self.estimate - self.centre) / self.sd
        plain = NormalMixture.normal(np.array([self.centre]), np.array([[self.sd]]))
        return replace(
            plain,
            weight=np.array([self.count * self.sd**2]),
            centre=np.array([z]),
            shape=self.shape,
            rate=self.rate,
            log_variance=None,
            flat=self.is_flat,
        )

    def of_mean(self) -> Marginal:
        """Return the marginal distribution of the mean: a normal times a Student-t density."""
        constant = math.lgamma(self.shape) - self.shape * math.log(self.rate) - LOG_TWO_PI / 2
        constant -= math.log(self.sd) + self.mixture.log_evidence

        def logpdf(x: Array) -> Array:
            prior = 0.0 if self.is_flat else ((x - self.centre) / self.sd) ** 2 / 2
            squares = self.count * (x - self.estimate) ** 2 / (2 * self.rate)
            return np.asarray(constant - prior - self.shape * np.log1p(squares))

        typical = self.mixture.typical
        mean, sd = typical.mean[0, 0], typical.sd([0])[0, 0]
        grid = np.union1d(mean + sd * SPREAD, self.centre + self.sd * _NEAR)
        return Marginal(Tabulated(logpdf, grid), ())


@dataclass(frozen=True)
class IndependentGroups:
    """Orders, bounds and ties by quadrature, and all else from the named groups alone."""

    model: GroupedVariances
    _groups: dict[int, _Group] = field(default_factory=dict)

    def _group(self, number: int) -> _Group:
        if number not in self._groups:
            model, squares = self.model, self.model.squares
            count, target = squares.counts[number], squares.targets[squares.groups == number].sum()
            self._groups[number] = _Group(
                model.prior.origin[number],
                model.prior.basis[number, number],
                model.prior.flat,
                model.shapes[number],
                model.rates[number],
                count,
                target / max(count, 1) ** 0.5,
            )
        return self._groups[number]

    def _named(self, hypothesis: Hypothesis) -> Sequence[int]:
        size = len(self.model.shapes)
        return sorted({position % size for position in hypothesis.parameters})

    def _part(self, hypothesis: Hypothesis) -> OverVariances:
        model, named = self.model, list(self._named(hypothesis))
        prior = NormalMixture.normal(model.prior.origin, model.prior.basis[:, named])
        part = replace(
            model,
            prior=replace(prior, flat=model.prior.flat),
            squares=model.squares.of_groups(named),
            laws=InverseChiSquares(model.laws.dfs[named], model.laws.scales[named]),
            positions=[model.positions[number] for number in named],
        )
        return OverVariances(part)

    def _marginals(self, hypothesis: Hypothesis) -> dict[int, Marginal] | None:
        """Return the distribution of each named parameter, if they are independent."""
        size, has_data = len(self.model.shapes), self.model.squares.counts.any()
        if has_data and len(self._named(hypothesis)) < len(hypothesis.parameters):
            return None
        return {
            k: self._group(k).of_mean()
            if k < size
            else variance_marginal(self._group(k - size).mixture)
            for k in hypothesis.parameters
        }

    def log_evidence(self, effort: Effort) -> Estimate:
        """Return the marginal likelihood."""
        model = self.model
        log_constant = model.quadratic(np.zeros((1, len(model.shapes))))[1][0] + model.rates.sum()
        mixtures = [self._group(number).mixture for number in range(len(model.shapes))]
        total = float(log_constant + sum(mixture.log_evidence for mixture in mixtures))
        return Estimate(total) * mixtures[0].certainty

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of a hypothesis by the best route."""
        if not hypothesis.parameters:
            return Mass(Estimate(0.0))
        size = len(self.model.shapes)
        alike = {(k < size, self._group(k % size)) for k in hypothesis.parameters}
        if hypothesis.is_order and len(alike) == 1:
            return exchangeable_mass(hypothesis, effort)
        marginals = None if hypothesis.nonlinear else self._marginals(hypothesis)
        exact = independent_mass(marginals, hypothesis) if marginals else None
        return exact or self._part(hypothesis).mass(hypothesis, effort, self.count)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count draws."""
        if hypothesis.has_equality:
            raise uncountable(hypothesis)
        draw = partial(self.draw, hypothesis, effort.rng)
        return counted_mass(draw, hypothesis, effort.precision, 20 * len(self._named(hypothesis)))

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw independently."""
        values, count = dict[int, Array](), len(self.model.shapes)
        for number in self._named(hypothesis):
            mean, variance = self._group(number).mixture.draw([0], rng, size).values()
            values |= {number: mean, count + number: variance}
        return values
