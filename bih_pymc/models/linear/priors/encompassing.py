"""The encompassing prior of the normal linear model, with one variance or one for each group."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.hypotheses.standardized import names_coefficient, standardizers
from bih_pymc.models.linear.group_variances import GroupVariances
from bih_pymc.models.linear.independent_groups import IndependentGroups
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.linear.variances import GroupedVariances, Squares
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import Prior, Resolution, Summary, Update
from bih_pymc.priors.variances import InverseChiSquares
from bih_pymc.priors.wording import distributed, inverse_gamma
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.scaled import unscaled_error
from bih_pymc.probability.normal.variances import OverVariances


@dataclass(frozen=True, eq=False, repr=False)
class LinearPrior(NormalPrior):
    """The prior of a linear model. Its variance is `sigma2`, or else scaled inverse chi-square."""

    sigma2: float | None = None
    sigma2_scale: float = 1.0
    sigma2_df: float = 1.0

    def __repr__(self) -> str:
        law = f"~ {inverse_gamma(self.sigma2_df, self.sigma2_scale)}"
        return f"{super().__repr__()}; sigma2 {f'= {self.sigma2:g}' if self.sigma2 else law}"

    def checked(self, summary: Summary, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Return this prior, unless it belongs to another model or fixes what a hypothesis tests."""
        resolution, coefficients = super().checked(summary, hypotheses), range(len(self.names))
        has_heavy_tail = not (self.sigma2 or self.scaling or self.sigma2_df > 1)
        for hypothesis in hypotheses:
            rows = hypothesis.constraints
            if self.sigma2 and not all(names_coefficient(row, coefficients) for row in rows):
                raise ModelError(
                    f"{hypothesis.name} names sigma2, which this prior takes as known."
                )
            if has_heavy_tail and standardizers(hypothesis.nonlinear_equalities, coefficients):
                raise unscaled_error(hypothesis)
        return resolution

    def condition(self, data: LinearSummary) -> Update:
        """Return this prior and its posterior."""
        if self.scaling:
            return self._scaled(data)
        prior, posterior = self._mixture(), self.posterior(data)

        def evidence(_: Effort) -> Estimate:
            # With a known variance the mixture holds no term of its prior.
            log_prior = 0.0 if self.sigma2 else prior.log_evidence
            log_value = posterior.log_evidence - log_prior - data.count * np.log(2 * np.pi) / 2
            return Estimate(float(log_value)) * posterior.quadrature_error

        sides = self.distribution(prior), Gaussian(posterior)
        return Update(*sides, None if self.vague else evidence)

    def _scaled(self, data: LinearSummary) -> Update:
        laws = InverseChiSquares(np.array([self.sigma2_df]), np.array([self.sigma2_scale]))
        groups = np.zeros(len(data.root), dtype=np.intp)
        totals = np.array([[data.residual], [data.count]])
        return grouped(self, Squares(data.root, data.root @ data.estimates, groups, *totals), laws)

    def posterior(self, summary: LinearSummary) -> NormalMixture:
        """Multiply the prior by the likelihood."""
        prior = self._mixture()
        shape, rate = prior.shape + summary.count / 2, prior.rate + summary.residual / 2
        matrix, target = summary.root @ self.root, summary.root @ (summary.estimates - self.centre)
        return replace(prior, shape=shape, rate=rate, flat=self.vague).with_squares(matrix, target)

    def _mixture(self) -> NormalMixture:
        normal = NormalMixture.normal(self.centre, self.root)
        if self.sigma2:
            return replace(normal, log_variance=float(np.log(self.sigma2)))
        shape = self.sigma2_df / 2
        return replace(normal, log_variance=None, shape=shape, rate=shape * self.sigma2_scale)


@dataclass(frozen=True, eq=False, repr=False)
class GroupVariancePrior(NormalPrior):
    """The prior of an ANOVA in which each group's variance is scaled inverse chi-square."""

    sigma2_scale: Array = field(default_factory=lambda: np.empty(0))
    sigma2_df: Array = field(default_factory=lambda: np.empty(0))

    def __repr__(self) -> str:
        laws = list(map(inverse_gamma, self.sigma2_df, self.sigma2_scale))
        names = [name.replace("mu", "sigma2", 1) for name in self.names[: len(laws)]]
        return f"{super().__repr__()}; {distributed(names, laws)}"

    def condition(self, summary: GroupVariances) -> Update:
        """Return this prior and its posterior."""
        laws = InverseChiSquares(self.sigma2_df, self.sigma2_scale)
        return grouped(self, summary.squares, laws, are_means=not summary.has_slopes)


def known_variance(prior: Prior) -> float | None:
    """Return the residual variance, if a resolved prior takes it as known."""
    return prior.sigma2 if isinstance(prior, LinearPrior) else None


def grouped(
    prior: NormalPrior, squares: Squares, laws: InverseChiSquares, are_means: bool = False
) -> Update:
    """Return the prior and the posterior, for rows that fall into one or more groups with a variance each.

    `are_means` says that the coefficients are the means of those groups.
    """
    size, count = len(prior.names), len(laws.dfs)
    positions = range(size, size + count)
    model = GroupedVariances(prior.coefficients, squares, laws, positions, scaling=prior.scaling)
    is_apart = are_means and prior.is_independent and prior.scaling is None
    kind = IndependentGroups if is_apart else OverVariances
    before, after = kind(replace(model, squares=Squares.without_data(size, count))), kind(model)
    sides = prior.given_variances(partial(_drawn, laws, size), before), after
    return Update(*sides, None if prior.vague else after.log_evidence)


def _drawn(laws: InverseChiSquares, first: int, rng: np.random.Generator, size: int) -> Values:
    return dict(enumerate(laws.draw(rng, size).T, start=first))


def pooled_prior(
    settings: Encompassing, summary: LinearSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    """Resolve the encompassing prior for a model with one variance."""
    normal, variance, notes = settings.coefficients(summary, hypotheses)
    laws = settings.variances(np.array([variance]), hypotheses, len(normal.names))
    scale, df = float(laws.scales[0]), float(laws.dfs[0])
    prior = LinearPrior(**vars(normal), sigma2=settings.sigma2, sigma2_scale=scale, sigma2_df=df)
    return Resolution(prior.checked(summary, hypotheses).prior, notes)


def unequal_prior(
    settings: Encompassing, summary: GroupVariances, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    """Resolve the encompassing prior for a model with a variance for each group."""
    if settings.sigma2:
        raise ModelError("A known sigma2 is one variance for all. Pass equal_var=True.")
    normal, _, notes = settings.coefficients(summary, hypotheses)
    laws = settings.variances(summary.estimates, hypotheses, len(normal.names), summary.dfs)
    prior = GroupVariancePrior(**vars(normal), sigma2_scale=laws.scales, sigma2_df=laws.dfs)
    return Resolution(prior, notes)
