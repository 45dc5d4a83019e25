"""Two-level linear models."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from bih_pymc.data.clusters import ClusterDesign, Grouping
from bih_pymc.data.design import chunks, dense
from bih_pymc.errors import HypothesisError
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Axis, Hypothesis
from bih_pymc.hypotheses.standardized import is_conditionally_normal
from bih_pymc.models.base import Family, Naming, RawScores
from bih_pymc.models.linear.binary import on_binary_outcomes
from bih_pymc.models.linear.hierarchy_sampler import hierarchy_draws
from bih_pymc.models.linear.variables import (
    WISHART,
    add_marginal_means,
    coefficients,
    covariance_root,
    linear_predictor,
    log_densities,
    observe,
    symmetric,
)
from bih_pymc.models.multilevel.kernels import TAILS
from bih_pymc.models.multilevel.prior import CLUSTER_RULES, ClusterPrior
from bih_pymc.models.multilevel.summary import ClusterSummary
from bih_pymc.models.naming import add_axes
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.layout import FirstFit
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import Prior, PriorRules
from bih_pymc.probability.cones.estimates import PointEstimate

_CHUNK = 64


@dataclass(frozen=True)
class Multilevel(Family):
    """Fixed effects, and normal effects of one grouping, all correlated."""

    design: ClusterDesign
    fit: ClusterSummary
    with_sds: Callable[[FirstFit], Family]
    """Gives the same model in a form whose parameters are the SDs, from this one's first fit."""

    @property
    def _grouping(self) -> Grouping:
        return self.design.groupings[0]

    @cached_property
    def _with_sds(self) -> Family:
        return self.with_sds(self.fit.first_fit())

    def variant(self, prior: Prior | None, named: Naming, may_switch: bool) -> Family:
        """Take the form with the SDs if a hypothesis names them, or the prior sets their scale."""
        chosen = self.prior if prior is None else prior
        if not may_switch or isinstance(chosen, ClusterPrior):
            return self
        if not isinstance(chosen, Encompassing):
            return self._with_sds if isinstance(chosen, NormalPrior) else self
        try:
            named(self.parameters)
        except HypothesisError:  # As `sd[school]` is, unless a term or a shorthand is named so.
            return self._with_sds
        return self._with_sds if chosen.sets_effects else self

    @property
    def summary(self) -> ClusterSummary:
        """The sufficient statistics."""
        return self.fit

    @property
    def priors(self) -> PriorRules:
        """The encompassing prior."""
        return CLUSTER_RULES

    @property
    def description(self) -> str:
        """What is compared."""
        return f"{self.design.fixed.description}, clustered by {self._grouping.clusters.name}"

    @property
    def caveats(self) -> tuple[str, ...]:
        """A sentence on an outcome that is binary."""
        outcome = self.design.fixed.outcome
        return on_binary_outcomes({outcome.name: outcome.values})

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate:
        """Return the fixed effects by restricted maximum likelihood. Each cluster is one case."""
        fit, clusters = self.fit.first_fit(), len(self._grouping.clusters)
        return PointEstimate(range(len(fit.estimates)), fit.estimates, fit.errors, clusters)

    @property
    def raw_scores(self) -> RawScores:
        """The outcome by the cells of the factors."""
        design = self.design.fixed
        return RawScores(design.outcome.name, design.outcome.values, design.groups)

    def covers(self, hypothesis: Hypothesis) -> bool:
        """Return whether a hypothesis is on coefficients that are normal given the variances."""
        is_normal = is_conditionally_normal(hypothesis, self.parameters.coefficients)
        return is_normal and super().covers(hypothesis)

    def draws(
        self, prior: ClusterPrior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Run the Gibbs sampler, and add the variables behind the cluster effects and V."""
        if (found := hierarchy_draws(prior.posterior(self.fit), hypothesis, sampler)) is None:
            return None
        basis, sds = self.fit.basis, np.sqrt(2 * TAILS / found["mixers"])[..., None, :]
        wishart = symmetric(np.linalg.inv(found["cov"]) * sds * sds.mT)
        return {
            "beta": found["coefficients"],
            "sigma2": found["sigma2"],
            "V": symmetric(basis @ found["cov"] @ basis.T),
            "u": found["effects"] @ basis.T,
            "V_mixers": found["mixers"] * prior.scales**2,
            WISHART: wishart,
            "u_offset": found["effects"] / sds @ np.linalg.cholesky(wishart),
        }

    def log_likelihood(self, prior: Prior, chains: Chains) -> list[Array]:
        """Return each row's log likelihood for each draw, given its cluster's effects."""
        design, grouping, size = self.design, self._grouping, math.prod(chains.shape)
        beta, u, sigma2 = (
            chains.idata["posterior"][name].to_numpy().reshape(size, -1)
            for name in ("beta", "u", "sigma2")
        )
        codes, width = grouping.clusters.codes.astype(int), len(grouping.effects)
        rows = np.arange(len(codes)).repeat(width)
        columns = codes[:, None] * width + np.arange(width)
        varying = dense(grouping.varying, slice(0, len(codes))).ravel()
        effects = sparse.csr_array((varying, (rows, columns.ravel())), (len(codes), u.shape[1]))
        expected = beta @ design.fixed.matrix.T
        for some in chunks(size, _CHUNK):
            expected[some] += (effects @ u[some].T).T
        return [log_densities(expected, design.fixed.outcome.values, sigma2)]

    def build(self, prior: ClusterPrior) -> pm.Model:
        """Return the PyMC model."""
        fixed, grouping, size = self.design.fixed, self._grouping, len(prior.scales)
        clusters = grouping.clusters
        (variable,), effects = self.fit.pooled.coefficients, Axis(self.fit.effects)
        with pm.Model(model=None) as model:
            terms = add_axes(model, ["term"], variable.axes)
            names = [clusters.name, "effect", "other_effect"]
            cluster, *pair = add_axes(model, names, [clusters.axis, effects, effects])
            mixers = pm.InverseGamma("V_mixers", 0.5, 1, dims=pair[0])
            sds = prior.scales * pt.sqrt(2 * TAILS / mixers)
            root = (self.fit.basis * sds) @ covariance_root(TAILS + size - 1, tuple(pair))
            cov = pm.Deterministic("V", root @ root.T, dims=pair)
            shape = prior.sigma2_df / 2
            sigma2 = pm.InverseGamma("sigma2", shape, shape * prior.sigma2_scale)
            beta = coefficients(variable, prior, terms, 0, [sigma2, cov])
            offsets = pm.Normal("u_offset", dims=(cluster, pair[0]))
            u = pm.Deterministic("u", offsets @ root.T, dims=(cluster, pair[0]))
            varying = dense(grouping.varying, slice(0, len(clusters.codes)))
            by_cluster = (u[pt.constant(clusters.codes)] * varying).sum(axis=1)
            expected = linear_predictor(fixed.blocks, beta) + by_cluster
            observe(fixed.outcome, expected, sigma2, "normal")
            add_marginal_means(fixed.marginal_means, fixed.factors, beta)
        return model
