"""What repeated measures and several outcomes share: a multivariate normal regression."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Hypothesis, Parameters, Role
from bih_pymc.hypotheses.standardized import is_conditionally_normal
from bih_pymc.models.base import Family, RawScores
from bih_pymc.models.linear.hierarchy_sampler import hierarchy_draws
from bih_pymc.models.linear.variables import WISHART, coefficients, covariance_root, symmetric
from bih_pymc.models.linear.vectors.observed import log_likelihoods, observe_scores
from bih_pymc.models.linear.vectors.prior import MEASURES_RULES, MeasuresPrior
from bih_pymc.models.linear.vectors.summary import VectorSummary
from bih_pymc.models.naming import add_axes
from bih_pymc.priors.prior import Prior
from bih_pymc.probability.cones.estimates import PointEstimate


@dataclass(frozen=True)
class VectorFamily[S: VectorSummary](Family):
    """Coefficients for each of a person's scores, and one covariance of those."""

    data: S
    priors = MEASURES_RULES
    score = "measure"
    """What one of a person's scores is called."""

    @property
    @abstractmethod
    def dimensions(self) -> tuple[list[list[str]], list[str]]:
        """The names of each variable's first axes, and of the last ones, which are those of the scores."""

    @property
    def summary(self) -> S:
        """The sufficient statistics."""
        return self.data

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate:
        """Return the generalised least-squares estimates."""
        fit = self.data.fit
        seen = sorted(set(range(fit.means.size)) - self.parameters.empty)
        return PointEstimate(seen, fit.means.ravel()[seen], fit.errors[seen], len(fit.values))

    @property
    def raw_scores(self) -> RawScores | None:
        """The scores by group and measure, if the coefficients are their means."""
        fit, means = self.data.fit, self.data.coefficients[0]
        if means.role != Role.MEAN:
            return None
        size, seen = len(fit.pooled), ~np.isnan(fit.values)
        groups = fit.predictors[:, : math.prod(means.shape) // size].argmax(axis=1)
        return RawScores(
            "Scores", fit.values[seen], (groups[:, None] * size + np.arange(size))[seen]
        )

    def covers(self, hypothesis: Hypothesis) -> bool:
        """Return whether a hypothesis is on coefficients that are normal given the variances."""
        is_normal = is_conditionally_normal(hypothesis, self.parameters.coefficients)
        return is_normal and super().covers(hypothesis)

    def draws(
        self, prior: MeasuresPrior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Run the Gibbs sampler, and add the variable behind the covariance."""
        if (found := hierarchy_draws(prior.posterior(self.summary), hypothesis, sampler)) is None:
            return None
        root = np.linalg.cholesky(prior.scale)
        wishart = symmetric(root.T @ np.linalg.inv(found["cov"]) @ root)
        means = Parameters(self.data.coefficients).split(found["coefficients"])
        return means | {WISHART: wishart, "Sigma": found["cov"]}

    def log_likelihood(self, prior: Prior, chains: Chains) -> list[Array]:
        """Return each person's log likelihood for each draw, by pattern of gaps."""
        fit, posterior = self.data.fit, chains.idata.posterior
        *means, covs = (
            posterior[name].to_numpy().reshape(chains.size, -1, len(fit.pooled))
            for name in self.parameters.variables
        )
        return log_likelihoods(fit.values, fit.predictors, np.concatenate(means, axis=1), covs)

    def build(self, prior: MeasuresPrior) -> pm.Model:
        """Return the PyMC model, with an observed variable for each pattern of gaps."""
        data, variables, (firsts, lasts) = self.data, self.data.coefficients, self.dimensions
        with pm.Model(model=None) as model:
            pairs = zip(firsts, variables, strict=False)
            dims = [add_axes(model, names, each.axes[: len(names)]) for names, each in pairs]
            within = add_axes(model, lasts, variables[0].axes[len(firsts[0]) :])
            joined = within if len(within) == 1 else add_axes(model, [self.score], [data.measures])
            pair = *joined, *add_axes(model, [f"other_{self.score}"], [data.measures])
            root = pt.dot(np.linalg.cholesky(prior.scale), covariance_root(prior.df, pair))
            cov, parts, start = pm.Deterministic("Sigma", root @ root.T, dims=pair), [], 0
            for variable, axes in zip(variables, dims, strict=True):
                added = coefficients(variable, prior, (*axes, *within), start, [cov])
                parts.append(added.reshape((-1, len(prior.scale))))
                start += math.prod(variable.shape)
            expected = pt.dot(data.fit.predictors, pt.concatenate(parts))
            observe_scores("scores", data.fit.values, data.measures.labels, expected, cov)
        return model
