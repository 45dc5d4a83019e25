"""The posterior of some regressions with correlated errors: seemingly unrelated regressions (Zellner, 1962).

Given the errors' covariance the log likelihood is quadratic in the paths, so this is a `Hierarchy`. A person
who lacks a column drops out of the regressions that use it, and has the marginal distribution of the
others. People who are in the same regressions are reduced, once, to the cross-products of all columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import ndtr, ndtri

from bih_pymc.hypotheses import Array, Hypothesis, Values, unconstrained
from bih_pymc.hypotheses.standardized import is_conditionally_normal
from bih_pymc.models.paths.adjusted import AdjustedPaths
from bih_pymc.models.regression.parameter_priors import ParameterPrior
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.counting import count_draws
from bih_pymc.probability.density import Density
from bih_pymc.probability.estimate import Effort, Mass
from bih_pymc.probability.normal.averaging import Averaged
from bih_pymc.probability.normal.batches import LOG_TWO_PI
from bih_pymc.probability.normal.hierarchy import Hierarchy, JointDensity
from bih_pymc.probability.resampling import systematic_resample
from bih_pymc.probability.sampling.integrator import Integrator

_COST_OF_DRAW = 500
"""In random numbers, for a resampled point of the joint density."""
_FARTHEST = 5.5
"""Past this probit a partial correlation would round to 1."""


@dataclass(frozen=True)
class CorrelatedErrors(Hierarchy):
    """A point holds the log of each variance, and then the probit of each of `r_partials`."""

    has_chain = False

    paths: AdjustedPaths
    other_priors: tuple[ParameterPrior, ...]
    """Those of `sigma2` and of `r_partials`."""
    has_data: bool = True

    @property
    def is_normal(self) -> bool:
        """Whether `quadratic` is all. If a sandwich adds Student-t tails, only the `target` has them."""
        return not self.has_data or self.paths.is_normal

    @cached_property
    def _affine(self) -> Array:
        """The matrix that takes `[-z, 1]` to the weights of the whitened predictors and of the residuals."""
        spec, prior = self.paths.spec, self.prior
        deviations = np.column_stack([prior.basis, spec.estimates - prior.origin])
        of_residuals = np.tile(np.eye(deviations.shape[1])[-1], (len(spec.fits), 1))
        return np.vstack([self.paths.r_factor @ deviations, of_residuals])

    def _values(self, points: Array) -> list[Array]:
        logs, probits = np.hsplit(points, [len(self.paths.spec.fits)])
        return [np.exp(logs.clip(-300, 300)), ndtr(probits.clip(-_FARTHEST, _FARTHEST))]

    def variances(self, points: Array) -> Values:
        sigma2, partials = self._values(points)
        r = self.paths.spec.errors.correlations(partials).reshape(len(points), -1)
        return dict(enumerate(np.hstack([sigma2, partials, r]).T, len(self.prior.origin)))

    @property
    def central(self) -> Array:
        spec = self.paths.spec
        return np.append(np.log([*spec.variances.values()]), ndtri(spec.partials) * self.has_data)

    def quadratic(self, points: Array) -> tuple[Array, Array]:
        spec, (sigma2, partials) = self.paths.spec, self._values(points)
        logs = (
            np.log(sigma2).sum(axis=1)
            - (points[:, sigma2.shape[1] :] ** 2 + LOG_TWO_PI).sum(axis=1) / 2
        )
        for prior, values in zip(self.other_priors, (sigma2, partials), strict=False):
            logs += prior.log_density(values).sum(axis=1)
        owners = np.append(spec.equations, range(len(spec.fits)))
        products = np.zeros((len(points), len(owners), len(owners)))
        if self.has_data:
            r, sds = spec.errors.correlations(self.paths.stated_partials(partials)), np.sqrt(sigma2)
            for is_seen, count, own in spec.cross_products:
                # The regressions that these people lack get errors that are independent, and zero.
                seen = np.where(np.outer(is_seen, is_seen), r, np.eye(len(is_seen)))
                precisions = np.linalg.inv(seen) / sds[:, None] / sds[..., None]
                products += own * precisions[:, owners][:, :, owners]
                logs -= (
                    count
                    / 2
                    * (np.linalg.slogdet(seen)[1] + (np.log(sigma2) + LOG_TWO_PI) @ is_seen)
                )
            dfs, squares = self.paths.discount
            logs += ((np.log(sigma2) + LOG_TWO_PI) @ dfs + 1 / sigma2 @ squares) / 2
        return self._affine.T @ products @ self._affine, logs

    def target(self, positions: Sequence[int], points: Array) -> Density:
        return _Joint(self, positions, points)


class _Joint(JointDensity[CorrelatedErrors]):
    """A point is z, and then a point of the hierarchy."""

    has_gradient = False

    @property
    def work(self) -> float:  # type: ignore[override]
        return 2000.0 + 10 * len(self.model.paths.spec.cross_products) * self.model.dimension**2

    def values(self, points: Array) -> Array:
        (z, rest), prior = np.hsplit(points, [self.model.dimension]), self.model.prior
        known = {
            **dict(enumerate((prior.origin + z @ prior.basis.T).T)),
            **self.model.variances(rest),
        }
        return np.column_stack([known[position] for position in self.positions])

    @np.errstate(all="ignore")
    def log_density(self, points: Array) -> Array:
        self.spent += len(points)
        model, (z, rest) = self.model, np.hsplit(points, [self.model.dimension])
        if model.is_normal:
            return model.joint_log_density(z, rest)
        prior, before = model.prior, replace(model, has_data=False)
        nearer = np.linalg.solve(
            prior.basis, (model.paths.drawn_in(prior.origin + z @ prior.basis.T) - prior.origin).T
        ).T
        log_likelihood = model.joint_log_density(nearer, rest) - before.joint_log_density(
            nearer, rest
        )
        return np.nan_to_num(before.joint_log_density(z, rest) + log_likelihood, nan=-np.inf)


@dataclass(frozen=True)
class OverCovariance(Averaged):
    """The prior or the posterior. What is not normal given the covariance is counted or sampled."""

    model: CorrelatedErrors

    def integrator(self, positions: Sequence[int], rng: np.random.Generator) -> Integrator:
        """Return the importance sampler of the joint density, whose values are those at some positions."""
        _, (points, log_weights) = self.fitted(rng)
        density = self.model.target(positions, points[systematic_resample(log_weights[None], rng)])
        return Integrator(density, rng)

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        is_normal = self.model.is_normal
        if not hypothesis.parameters or (
            is_normal and is_conditionally_normal(hypothesis, range(len(self.model.prior.origin)))
        ):
            return super().mass(hypothesis, effort)
        integrator = partial(self.integrator, hypothesis.parameters, effort.rng)
        count = partial(self.count, hypothesis, effort)
        return best_mass(hypothesis, effort, count=count, integrator=integrator)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        if self.model.is_normal:
            return super().draw(hypothesis, rng, size)
        integrator = self.integrator(hypothesis.parameters, rng)
        values = integrator.density.values(integrator.draws(unconstrained(), rng, size))
        return dict(zip(hypothesis.parameters, values.T, strict=True))

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        if self.model.is_normal:
            return super().count(hypothesis, effort)
        return count_draws(self, hypothesis, effort, _COST_OF_DRAW)
