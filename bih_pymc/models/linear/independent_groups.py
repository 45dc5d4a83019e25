"""Groups with a mean and a variance each, which are independent in the prior and in the posterior.

A mean's marginal density is a normal times a Student-t density, and is tabulated. Orders, bounds and
equalities of independent quantities then have exact masses by quadrature. Any other hypothesis is
averaged over the variances of only those groups that it names.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.models.linear.variances import GroupedPosterior
from bih_pymc.priors.variances import InverseChiSquares
from bih_pymc.probability.counting import count_draws
from bih_pymc.probability.estimate import Effort, Estimate, Mass
from bih_pymc.probability.independent.marginals import Marginal, independent_mass
from bih_pymc.probability.independent.tabulated import SPREAD, Tabulated, variance_marginal
from bih_pymc.probability.normal.batches import LOG_TWO_PI
from bih_pymc.probability.normal.gaussian import exchangeable_mass
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.variances import OverVariances

_PRIOR_GRID = np.linspace(-10, 10, 201)
"""Nodes in prior SDs. A mean's Student-t likelihood has heavy tails, so the prior can hold a second mode."""


@dataclass(frozen=True)
class _Group:
    """A mean with the prior `Normal(centre, sd)`, or a flat one, and its inverse gamma variance."""

    is_flat: bool
    centre: float
    sd: float
    shape: float
    rate: float
    """The shape and the rate of the variance's posterior, if the mean is at its estimate."""
    count: float
    estimate: float

    @cached_property
    def mixture(self) -> NormalMixture:
        origin, basis = np.array([self.centre]), np.array([[self.sd]])
        weight, z = np.array([self.count * self.sd**2]), (self.estimate - origin) / self.sd
        return NormalMixture(origin, basis, weight, z, self.shape, self.rate, None, self.is_flat)

    def mean_marginal(self) -> Marginal:
        """Return the marginal distribution of the mean: a normal times a Student-t density."""
        constant = math.lgamma(self.shape) - self.shape * math.log(self.rate) - LOG_TWO_PI / 2
        constant -= math.log(self.sd) + self.mixture.log_evidence

        def logpdf(x: Array) -> Array:
            prior = 0.0 if self.is_flat else ((x - self.centre) / self.sd) ** 2 / 2
            squares = self.count * (x - self.estimate) ** 2 / (2 * self.rate)
            return np.asarray(constant - prior - self.shape * np.log1p(squares))

        typical = self.mixture.typical
        mean, sd = typical.mean[0, 0], typical.sd([0])[0, 0]
        grid = np.union1d(mean + sd * SPREAD, self.centre + self.sd * _PRIOR_GRID)
        return Marginal(Tabulated(logpdf, grid), ())


@dataclass(frozen=True)
class IndependentGroups:
    """A distribution of k means, and of the k variances that follow them."""

    model: GroupedPosterior

    @cached_property
    def _groups(self) -> list[_Group]:
        model, prior, squares = self.model, self.model.prior, self.model.squares
        targets = np.bincount(squares.groups, squares.targets, len(squares.counts))
        data = model.shapes, model.rates, squares.counts, targets / np.sqrt(squares.counts.clip(1))
        rows = zip(prior.origin, np.diagonal(prior.basis), *data, strict=True)
        return [_Group(prior.flat, *numbers) for numbers in rows]

    def _named_groups(self, hypothesis: Hypothesis) -> list[int]:
        return sorted({position % len(self._groups) for position in hypothesis.parameters})

    def _of_named_groups(self, hypothesis: Hypothesis) -> OverVariances:
        model, named = self.model, self._named_groups(hypothesis)
        normal = NormalMixture.normal(model.prior.origin, model.prior.basis[:, named])
        prior, squares = replace(normal, flat=model.prior.flat), model.squares.of_groups(named)
        variances = InverseChiSquares(
            model.variance_prior.dfs[named], model.variance_prior.scales[named]
        )
        positions = [model.positions[number] for number in named]
        return OverVariances(GroupedPosterior(prior, squares, variances, positions))

    def _marginal(self, position: int) -> Marginal:
        is_variance, number = divmod(position, len(self.model.shapes))
        group = self._groups[number]
        return variance_marginal(group.mixture) if is_variance else group.mean_marginal()

    def log_evidence(self, effort: Effort) -> Estimate:
        """Return the marginal likelihood."""
        model = self.model
        log_constant = model.quadratic(np.zeros((1, len(model.shapes))))[1][0] + model.rates.sum()
        mixtures = [group.mixture for group in self._groups]
        total = float(log_constant + sum(mixture.log_evidence for mixture in mixtures))
        return Estimate(total) * mixtures[0].quadrature_error

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        if not hypothesis.parameters:
            return Mass(Estimate(0.0))
        size = len(self.model.shapes)
        alike = {(k < size, self._groups[k % size]) for k in hypothesis.parameters}
        if hypothesis.is_order and len(alike) == 1:
            return exchangeable_mass(hypothesis, effort)
        # Given data, a group's mean and its variance are dependent.
        names_both = len(self._named_groups(hypothesis)) < len(hypothesis.parameters)
        exact = None
        if not hypothesis.nonlinear and not (names_both and self.model.squares.counts.any()):
            marginals = {k: self._marginal(k) for k in hypothesis.parameters}
            exact = independent_mass(marginals, hypothesis)
        return exact or self._of_named_groups(hypothesis).mass(hypothesis, effort, self.count)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        # A group's mean and variance take about 20 operations to draw.
        return count_draws(self, hypothesis, effort, 20 * len(self._named_groups(hypothesis)))

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        values, count = dict[int, Array](), len(self.model.shapes)
        for number in self._named_groups(hypothesis):
            mean, variance = self._groups[number].mixture.draw([0], rng, size).values()
            values |= {number: mean, count + number: variance}
        return values
