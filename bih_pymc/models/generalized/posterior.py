"""A regression's prior times its likelihood, on the points of `density.py`.

The log likelihood has two parts. The `logp` of each row depends on its linear predictor `eta`, and
`log_normalizer` does not, so it stays outside any integral over random effects.
"""

from abc import ABC
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from bih_pymc.assumptions.adjustment import CoefficientMap
from bih_pymc.data.design import chunks
from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.density import PriorDensity
from bih_pymc.models.generalized.effects import RowEffects
from bih_pymc.models.generalized.named import MixedEffects, study_effects
from bih_pymc.models.generalized.normal_effects import NormalRowEffects
from bih_pymc.models.generalized.rows import ModelRows
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.probability.constants import CACHED_BATCH_SIZE
from bih_pymc.probability.density import Density, Structure
from bih_pymc.probability.effects.integrator import EffectsIntegrator, IntegrationRule
from bih_pymc.probability.effects.laplace import ModeFinder
from bih_pymc.probability.effects.lattice import LatticeRule
from bih_pymc.probability.effects.named import NamedEffects
from bih_pymc.probability.effects.normal import NormalRule
from bih_pymc.probability.resampling import Weighted

_FEW_DF = 10
"""With fewer degrees of freedom, a 95% interval is over an eighth wider than a normal one."""
_MODE_TOLERANCE = 0.3
"""In posterior SDs. The mode only centres a proposal, whose error the importance weights correct."""


class PosteriorDensity(PriorDensity, ABC):
    """The prior times the likelihood, with all constants, so that its integral is the marginal likelihood.

    It is ready for use once `started_from` or `find_mode` has set its `mode` and `chol`.
    """

    def __init__(
        self,
        rows: ModelRows,
        prior: JointPrior,
        zeros: frozenset[int] = frozenset(),
        adjusted: CoefficientMap | None = None,
    ) -> None:
        super().__init__(rows.spec, prior, zeros)
        self.adjusted = adjusted
        self.has_heavy_tails = adjusted is not None and adjusted.tails.df < _FEW_DF
        self.rows, self._batch_size = rows, CACHED_BATCH_SIZE // len(rows.counts)
        self.n_aux = rows.spec.n_aux
        """How many of the other parameters, from the first on, belong to the likelihood."""

    @property
    def mode_and_axes(self) -> Array:
        """The values at the mode, then one SD above it along each axis, then one below: (1 + 2d, values).

        They carry a posterior's location and shape over to another prior, which has other coordinates.
        """
        return self.values(self.mode + np.vstack([0 * self.mode, self.chol.T, -self.chol.T]))

    def started_from(self, mode_and_axes: Array) -> Self:
        """Find the mode, starting from the `mode_and_axes` of a like posterior, such as the pilot fit's.

        They stand in for a normal likelihood, which the coefficients' prior updates to a first guess.
        """
        points, size = self.points_of(mode_and_axes), len(self.mode)
        above, below = np.split(points[1:], 2)
        axes = (above - below) / 2
        precision = np.linalg.inv(axes.T @ axes + 1e-14 * np.eye(size))
        # Add the precision of the standard normal prior, for the coefficients only.
        covariance = np.linalg.inv(precision + np.diag(np.arange(size) < self.n_coefficients))
        self.mode, self.chol = covariance @ precision @ points[0], np.linalg.cholesky(covariance)
        return self.find_mode(_MODE_TOLERANCE)

    def under(
        self,
        prior: JointPrior,
        adjusted: CoefficientMap | None,
        zeros: frozenset[int] = frozenset(),
    ) -> Self:
        """Return the density of the same rows under another prior, without its mode."""
        return type(self)(self.rows, prior, zeros, adjusted)

    def at_zero(self, positions: frozenset[int]) -> Self:
        return self.under(self.prior, self.adjusted, positions).started_from(self.mode_and_axes)

    def stated_at(self, points: Array) -> tuple[Array, Array]:
        """Return `parameters_at`, with the coefficients at which the rows' likelihood is evaluated."""
        coefficients, others = self.parameters_at(points)
        return self.adjusted.stated(coefficients) if self.adjusted else coefficients, others

    def completed(self, logs: Array, points: Array, others: Array) -> Array:
        """Add the log prior and the `log_normalizer` to the part (n,) that depends on `eta`."""
        logs, rows = logs + PriorDensity.log_density(self, points), self.rows
        # Without auxiliary parameters the normaliser is the same at every point.
        varies = self.n_aux and not self.has_normal_effects
        for batch in chunks(len(points), self._batch_size if varies else len(points)):
            normalizers = rows.likelihood.log_normalizer(others[batch, : self.n_aux])
            logs[batch] += (normalizers * rows.counts).sum(axis=-1)
        return np.where(logs < np.inf, logs, -np.inf)


class GlmPosterior(PosteriorDensity):
    """The posterior of a model without random effects, whose other parameters are all auxiliary."""

    @property
    def work(self) -> float:  # type: ignore[override]
        return 500 + len(self.rows.counts) * (8 + self.n_coefficients / 4)

    @cached_property
    def named_effects(self) -> NamedEffects | None:
        return study_effects(self) if self.spec.studies else None

    @property
    def structure(self) -> Structure:
        """One mode if the likelihood is log-concave, or is that of a meta-analysis with `tau = 0`."""
        prior, likelihood = self.prior, self.rows.likelihood
        is_concave = likelihood.is_log_concave or (likelihood.is_normal and self.zeros)
        if prior.scaling or not is_concave:
            return super().structure
        linear = prior.cov_factor @ np.eye(self.n_coefficients, len(self.mode)), prior.centre
        # Student-t tails can have a second mode under a prior that is far from the data.
        return replace(super().structure, may_have_modes=bool(self.adjusted), linear_values=linear)

    def log_density(self, points: Array) -> Array:
        (coefficients, aux_params), rows = self.stated_at(points), self.rows
        logs = [
            rows.total(rows.likelihood.logp(coefficients[batch] @ rows.matrix, aux_params[batch]))
            for batch in chunks(len(points), self._batch_size)
        ]
        return self.completed(np.concatenate(logs), points, aux_params)

    def gradient(self, points: Array) -> Array:
        """Use the rows' scores for the coefficients, and central differences for the other coordinates."""
        (coefficients, aux_params), rows = self.parameters_at(points), self.rows
        gradient = -points  # That of the prior.
        # Under a `scaling` the coefficients are not linear in their z, and take differences too.
        exact = 0 if self.prior.scaling else self.n_coefficients
        for batch in chunks(len(points), self._batch_size):
            own, adjusted = coefficients[batch], self.adjusted
            eta = (adjusted.stated(own) if adjusted else own) @ rows.matrix
            scores = rows.likelihood.score_and_curvature(eta, aux_params[batch]).score * rows.counts
            by_stated = scores @ rows.matrix.T
            by_own = adjusted.gradient(own, by_stated) if adjusted else by_stated
            gradient[batch, :exact] += by_own @ self.prior.cov_factor[:, :exact]
        if points.shape[1] > exact:
            lengths = self.resolution * np.linalg.norm(self.chol[exact:], axis=1)
            steps = np.eye(points.shape[1])[exact:] * lengths[:, None]
            logs = self.log_density(np.concatenate(points[:, None] + np.vstack([steps, -steps])))
            above, below = np.hsplit(logs.reshape(len(points), -1), 2)
            gradient[:, exact:] = (above - below) / (2 * lengths)
        self.spent += len(points)
        return gradient @ self.chol


class GlmmPosterior(PosteriorDensity):
    """The posterior of a mixed model's parameters, with the random effects integrated out.

    The integral is known in two ways. `log_density` is smooth but approximate, and only places the
    proposal. `weigh` is random but unbiased, and every reported number comes from it.
    """

    integrates_effects, has_gradient = True, False
    resolution = 0.5  # The inner search for the effects leaves an error in `log_density`.
    gradient = Density.gradient  # By differences of `log_density`, in place of the prior's.
    keeps_effects = False
    """Whether `weigh` appends a draw of the effects to each point. Only posterior draws need that."""

    def __init__(
        self,
        rows: ModelRows,
        prior: JointPrior,
        zeros: frozenset[int] = frozenset(),
        adjusted: CoefficientMap | None = None,
    ) -> None:
        super().__init__(rows, prior, zeros, adjusted)
        assert rows.effects is not None
        self.design = design = rows.effects
        guess = np.zeros(design.size), design.pattern.diagonal_factor(np.ones(design.size))
        rule: IntegrationRule = LatticeRule(design.clusters)
        batch_size, self.has_normal_effects = self._batch_size, rows.normal_products is not None
        if self.has_normal_effects:
            rule, batch_size = NormalRule(), 4 * CACHED_BATCH_SIZE // design.pattern.entries
        finder = ModeFinder(self.mode, *guess)
        self.effects = EffectsIntegrator(self.effects_given, rule, finder, batch_size)

    @property
    def work(self) -> float:  # type: ignore[override]
        rule, by_rows = self.effects.rule, 70 * self.design.pattern.entries
        if isinstance(rule, LatticeRule):
            # Finding the effects' mode takes about as long as 15 passes over the rows.
            by_rows = 4 * (15 + rule.nodes * rule.repeats) * len(self.rows.counts)
        return 2e4 + by_rows + 3 * self.design.pattern.work

    @cached_property
    def named_effects(self) -> NamedEffects | None:
        return MixedEffects(self) if self.spec.cluster_coefficients else None

    @property
    def structure(self) -> Structure:
        """Given the SDs, a log-concave likelihood leaves one mode."""
        return replace(super().structure, may_have_modes=not self.rows.likelihood.is_log_concave)

    def effects_given(self, points: Array) -> RowEffects:
        """Return the density of the random effects given some points."""
        (coefficients, others), rows = self.stated_at(points), self.rows
        factors = self.spec.covariances(self.spec.by_variable(others)).factors
        aux_params, whiteners = others[:, : self.n_aux], [np.linalg.inv(x) for x in factors]
        given = self.design, rows.likelihood, rows.matrix, coefficients, aux_params, whiteners
        products = rows.normal_products
        return NormalRowEffects(*given, products=products) if products else RowEffects(*given)

    def started_without_effects(self, plain: PosteriorDensity) -> Self:
        """Find the mode, starting from that of the model without random effects."""
        size = len(plain.mode)
        self.mode[:size] = plain.mode
        # A first guess: the data tell each SD ten times better than its prior does.
        self.chol = block_diag(plain.chol, self.chol[size:, size:] / 10)
        return self.find_mode(0.1)

    @np.errstate(over="ignore")
    def eta_at_mode(self) -> Array:
        """Return each row's linear predictor at the mode, with the effects at theirs."""
        return self.effects_given(self.mode[None]).predictors(
            self.effects.laplace_at(self.mode).modes
        )[0]

    def gradient_at_mode(self) -> Array:
        """Tune the integrator for the present `mode`, and take central differences there.

        `find_mode` calls this at each step. The forward differences of `gradient` would bias the mode.
        """
        self.effects.recentre(self.mode, self.chol)
        step = self.resolution / 4  # A first difference can be shorter than a second one.
        around = self.mode + step * np.vstack([self.chol.T, -self.chol.T])
        above, below = np.split(self.log_density(around), 2)
        return (above - below) / (2 * step)

    def log_density(self, points: Array) -> Array:
        _, others = self.parameters_at(points)
        return self.completed(self.effects.log_integrals(points), points, others)

    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        _, others = self.parameters_at(points)
        effects, logs = self.effects.weigh(points, rng, self.keeps_effects)
        return Weighted(np.hstack([points, effects]), self.completed(logs, points, others))
