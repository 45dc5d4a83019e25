"""Group means that are drawn from one normal population, whose mean is eta and whose variance is tau2.

Given tau2 and sigma2, and with eta integrated out, the means are normal. So a mass is averaged over
those two variances. See Hoijtink, Klugkist & Boelen (2008), section 15.3.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.models.linear.priors.subspace import require_contrasts
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.regression.graph import ModelVariables
from bih_pymc.models.regression.parameter_priors import Dims
from bih_pymc.priors.builder_prior import BuilderPrior
from bih_pymc.priors.linear import Hierarchical, InverseGamma
from bih_pymc.priors.prior import PriorRule, Resolution, Update
from bih_pymc.probability.estimate import Effort, Mass
from bih_pymc.probability.kernels.truncated import sweep_normal
from bih_pymc.probability.normal.averaging import Averaged
from bih_pymc.probability.normal.gaussian import Gaussian, exchangeable_mass
from bih_pymc.probability.normal.hierarchy import Hierarchy, Moves, Trace
from bih_pymc.probability.normal.mixture import NormalMixture


@dataclass(frozen=True)
class PopulationOfMeans(Hierarchy):
    """The posterior at points (log tau2, log sigma2). The means' prior is part of the quadratic."""

    summary: LinearSummary
    mean: float
    sd: float
    tau2: InverseGamma
    sigma2: InverseGamma

    @property
    def central(self) -> Array:
        """The variances that the sample means and the residual suggest."""
        summary, (shape, rate) = self.summary, self.tau2
        seen = summary.estimates[np.diagonal(summary.r_factor) > 0]
        tau2 = (rate + len(seen) * seen.var() / 2) / (shape + len(seen) / 2)
        sigma2 = (self.sigma2[1] + summary.residual / 2) / (self.sigma2[0] + summary.df / 2)
        return np.log([tau2, sigma2])

    def variances(self, points: Array) -> Values:
        return {len(self.prior.origin): np.exp(points[:, 1])}

    def quadratic(self, points: Array) -> tuple[Array, Array]:
        # Without eta, the contrasts have the variance tau2, and the level `tau2 + size * sd**2`.
        summary, prior, size = self.summary, self.prior, len(self.prior.origin)
        tau2, sigma2 = np.exp(points).T[..., None, None]
        data = summary.r_factor @ np.column_stack([prior.basis, summary.estimates - prior.origin])
        spread = np.column_stack([prior.basis, self.mean - prior.origin])
        level, level_variance = spread.mean(axis=0, keepdims=True), tau2 + size * self.sd**2
        joint = data.T @ data / sigma2 + (spread - level).T @ (spread - level) / tau2
        joint += size * level.T @ level / level_variance
        logs = np.linalg.slogdet(prior.basis.T @ prior.basis)[1] - (size - 1) * np.log(tau2)
        log_variances = np.log(level_variance) + summary.count * np.log(2 * np.pi * sigma2)
        logs -= log_variances + summary.residual / sigma2
        logs = logs.ravel() / 2
        for (shape, rate), s in zip((self.tau2, self.sigma2), points.T, strict=True):
            logs += shape * (math.log(rate) - s) - math.lgamma(shape) - rate * np.exp(-s)
        return joint, logs

    def chain(self, z: Array, moves: Moves, draws: int, rng: np.random.Generator) -> Trace:
        summary, origin, basis = self.summary, self.prior.origin, self.prior.basis
        counts, size = np.diagonal(summary.r_factor) ** 2, len(origin)
        out, (tau2, sigma2) = np.empty((draws, len(z) + 3)), np.exp(self.central)
        for row in out:
            mu, precision = origin + basis @ z, size / tau2 + self.sd**-2
            centre = (mu.sum() / tau2 + self.mean / self.sd**2) / precision
            eta = rng.normal(centre, precision**-0.5)
            squares = summary.residual + counts @ (mu - summary.estimates) ** 2
            tau2 = _draw_variance(self.tau2, size, ((mu - eta) ** 2).sum(), rng)
            sigma2 = _draw_variance(self.sigma2, summary.count, float(squares), rng)
            linear = counts * (summary.estimates - origin) / sigma2 + (eta - origin) / tau2
            precision_rows = moves[0] @ (basis.T * (counts / sigma2 + 1 / tau2)) @ basis
            sweep_normal(z, linear @ basis, precision_rows, *moves, rng)
            row[:] = *z, eta, tau2, sigma2
        return {"z": out[:, :-3], "eta": out[:, -3], "tau2": out[:, -2], "sigma2": out[:, -1]}


def _draw_variance(
    prior: InverseGamma, count: int, squares: float, rng: np.random.Generator
) -> float:
    """Draw a variance, given a sum of squares."""
    return (prior[1] + squares / 2) / rng.standard_gamma(prior[0] + count / 2)


@dataclass(frozen=True)
class _ContrastPrior(Gaussian):
    """The prior of the means' contrasts, under which all orders are equally probable."""

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        if hypothesis.is_order and hypothesis.parameters:
            return exchangeable_mass(hypothesis, effort)
        return super().mass(hypothesis, effort)


def _resolved(
    prior: Hierarchical, summary: LinearSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    require_contrasts(prior, summary, hypotheses, constants=True)
    default = BuilderPrior.of(summary.pilot_estimate(), {}, {})
    mean = float(default.mean[0]) if prior.mean is None else prior.mean
    tau = float(default.scales[0])
    variances = prior.tau2 or (1.0, tau**2 / 4), prior.sigma2 or (0.5, summary.mean_square() / 2)
    return Resolution(Hierarchical(mean, prior.sd or tau, *variances))


def _conditioned(prior: Hierarchical, summary: LinearSummary) -> Update:
    size, (mean, _, tau2, _) = len(summary.estimates), prior.numbers
    # The contrasts do not see eta, so a priori they are Student t.
    contrasts = NormalMixture.scaled(np.zeros(size), np.eye(size), *tau2)
    cov_factor = BuilderPrior.of(summary.pilot_estimate(), {}, {}).chol
    flat = replace(NormalMixture.normal(np.full(size, mean), cov_factor), flat=True)
    posterior = Averaged(PopulationOfMeans(flat, summary, *prior.numbers))
    return Update(_ContrastPrior(contrasts), posterior, posterior.log_evidence)


def add_means(prior: Hierarchical, dims: Dims) -> ModelVariables:
    """Add the population, the group means and the variance to the open PyMC model."""
    mean, sd, tau2, sigma2 = prior.numbers
    eta, spread = pm.Normal("eta", mean, sd), pt.sqrt(pm.InverseGamma("tau2", *tau2))
    mu = pm.Normal("mu", eta, spread, dims=dims)
    return ModelVariables([mu], [pm.InverseGamma("sigma2", *sigma2)])


HIERARCHICAL_RULE = PriorRule(_resolved, _conditioned)
