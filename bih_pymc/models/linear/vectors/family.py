"""What repeated measures and several outcomes share: a multivariate normal regression."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray

from bih_pymc.errors import HypothesisError
from bih_pymc.graphs.chains import Chains, Sampler, storable
from bih_pymc.hypotheses import Array, Hypothesis, Role
from bih_pymc.hypotheses.standardized import is_conditionally_normal
from bih_pymc.models.base import Family, Naming, RawScores
from bih_pymc.models.linear.binary import on_binary_outcomes
from bih_pymc.models.linear.group_variances import OVERWHELMING
from bih_pymc.models.linear.hierarchy_sampler import hierarchy_draws, resampled_draws
from bih_pymc.models.linear.variables import WISHART, coefficients, covariance_root, symmetric
from bih_pymc.models.linear.vectors.groups import by_group, log_factor_against_one
from bih_pymc.models.linear.vectors.observed import log_likelihoods, observe_scores
from bih_pymc.models.linear.vectors.prior import MEASURES_RULES, MeasuresPrior
from bih_pymc.models.linear.vectors.summary import VectorSummary
from bih_pymc.models.naming import add_axes
from bih_pymc.priors.prior import Prior
from bih_pymc.probability.cones.estimates import PointEstimate


@dataclass(frozen=True)
class VectorFamily[S: VectorSummary](Family):
    """Coefficients for each of a person's scores, and one covariance of those or one for each group."""

    data: S
    """The fit with one covariance."""
    equal_var: bool | None = None
    """What the user asked for."""
    choice: bool | None = None
    """Whether the groups have one covariance, where a call has decided that."""
    priors = MEASURES_RULES
    score = "measure"
    """What one of a person's scores is called."""

    @property
    @abstractmethod
    def dimensions(self) -> tuple[list[list[str]], list[str]]:
        """The names of each variable's first axes, and of the last ones, which are those of the scores."""

    @property
    def caveats(self) -> tuple[str, ...]:
        """A sentence on any scores that are binary."""
        names = (f"the {self.score} {label}" for label in self.data.measures.labels)
        remedy = "A binary outcome can take family='bernoulli' in regression() or multilevel()."
        return on_binary_outcomes(dict(zip(names, self.data.fit.values.T, strict=True)), remedy)

    @cached_property
    def _groups(self) -> list[str]:
        """The name of each group, as a suffix."""
        return [
            "_".join(["", *x]) for x in product(*(axis.labels for axis in self.data.group_axes))
        ]

    @cached_property
    def _differ(self) -> bool:
        """Whether the data favour a covariance for each group overwhelmingly."""
        count = len(self._groups)
        return (
            count > 1
            and log_factor_against_one(self.data.fit, self.data.cells, count) > OVERWHELMING
        )

    @property
    def is_pooled(self) -> bool:
        """Whether all groups have one covariance."""
        decided = self.choice if self.equal_var is None else self.equal_var
        return len(self._groups) == 1 or (not self._differ if decided is None else decided)

    @cached_property
    def summary(self) -> S:
        """The sufficient statistics."""
        if self.is_pooled:
            return self.data
        return replace(self.data, fit=by_group(self.data.fit, self.data.cells, len(self._groups)))

    @property
    def covariances(self) -> str:
        """Words for a description, if the groups have their own covariances."""
        return "" if self.is_pooled else ", with a covariance for each group"

    def variant(self, prior: Prior | None, named: Naming, may_switch: bool) -> Self:
        """Take the covariances that a resolved prior has, and one for all if a hypothesis speaks of that."""
        if self.equal_var is not None or not may_switch:
            return self
        if isinstance(prior, MeasuresPrior):
            return self._with(prior.scale.ndim == 2)
        try:
            return self._with(self.is_pooled or "Sigma" in named(self.data.parameters))
        except HypothesisError:  # As `Sigma[group, a, b]` is, beside a single covariance.
            return self._with(False)

    def matching(self, other: Self) -> Self:
        """Pool the covariances if another imputed data set does, unless the user has chosen."""
        return self._with(other.is_pooled) if self.equal_var is other.equal_var is None else self

    def _with(self, is_pooled: bool) -> Self:
        return self if is_pooled == self.is_pooled else replace(self, choice=is_pooled)

    def notes(self, hypotheses: Sequence[Hypothesis]) -> list[str]:
        """Say what the data make of one covariance, where the user did not choose."""
        notes = super().notes(hypotheses)
        if self.equal_var is not None or not self._differ:
            return notes
        done = "Each group therefore has its own; equal_var=True would pool them."
        if self.is_pooled:
            done = "They were pooled all the same, for this prior or for a hypothesis on Sigma."
        return [*notes, f"The data favour unequal covariances, by over 100 to 1. {done}"]

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate:
        """Return the generalised least-squares estimates."""
        fit = self.summary.fit
        seen = sorted(set(range(fit.means.size)) - self.parameters.empty)
        return PointEstimate(seen, fit.means.ravel()[seen], fit.errors[seen], len(fit.values))

    @property
    def raw_scores(self) -> RawScores | None:
        """The scores by group and measure, if the coefficients are their means."""
        fit, means = self.data.fit, self.data.coefficients[0]
        if means.role != Role.MEAN:
            return None
        size, seen = len(fit.pooled), ~np.isnan(fit.values)
        groups = self.data.cells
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
        """Run the Gibbs sampler or resample weighted points, and add the variables behind Sigma."""
        posterior, shape = prior.posterior(self.summary), (sampler.chains, sampler.draws)
        if self.is_pooled and (found := hierarchy_draws(posterior, hypothesis, sampler)):
            values = np.dstack([found["coefficients"], found["cov"].reshape(*shape, -1)])
        elif (resampled := resampled_draws(posterior, hypothesis, sampler)) is not None:
            values = resampled
        else:
            return None
        arrays, roots = self.parameters.split(values), np.linalg.cholesky(prior.scales)
        wisharts = symmetric(
            roots.mT @ np.linalg.inv(arrays["Sigma"].reshape(*shape, *roots.shape)) @ roots
        )
        return arrays | {
            WISHART + suffix: wisharts[:, :, k] for k, (suffix, _) in enumerate(self._parts)
        }

    @property
    def _parts(self) -> list[tuple[str, NDArray[np.intp]]]:
        """For each covariance, the suffix of its variables and its people."""
        if self.is_pooled:
            return [("", np.arange(len(self.data.cells)))]
        return [
            (storable(x), np.flatnonzero(self.data.cells == k)) for k, x in enumerate(self._groups)
        ]

    def log_likelihood(self, prior: Prior, chains: Chains) -> list[Array]:
        """Return each person's log likelihood for each draw, by covariance and pattern of gaps."""
        fit, posterior = self.data.fit, chains.idata.posterior
        *means, covs = (
            posterior[name].to_numpy().reshape(chains.size, -1, len(fit.pooled))
            for name in self.parameters.variables
        )
        pairs = zip(self._parts, np.hsplit(covs, len(self._parts)), strict=True)
        return [
            logs
            for (_, rows), cov in pairs
            for logs in log_likelihoods(
                fit.values[rows], fit.predictors[rows], np.hstack(means), cov
            )
        ]

    def build(self, prior: MeasuresPrior) -> pm.Model:
        """Return the PyMC model, with an observed variable for each pattern of gaps."""
        data, variables, (firsts, lasts) = self.data, self.data.coefficients, self.dimensions
        with pm.Model(model=None) as model:
            pairs = zip(firsts, variables, strict=False)
            dims = [add_axes(model, names, each.axes[: len(names)]) for names, each in pairs]
            within = add_axes(model, lasts, variables[0].axes[len(firsts[0]) :])
            joined = within if len(within) == 1 else add_axes(model, [self.score], [data.measures])
            pair = *joined, *add_axes(model, [f"other_{self.score}"], [data.measures])
            roots = [
                pt.dot(np.linalg.cholesky(scale), covariance_root(prior.df, pair, WISHART + suffix))
                for scale, (suffix, _) in zip(prior.scales, self._parts, strict=True)
            ]
            covs, shape = (
                [root @ root.T for root in roots],
                self.parameters.variables["Sigma"].shape,
            )
            whole = covs[0] if self.is_pooled else pt.stack(covs).reshape(shape)
            sigma = pm.Deterministic(
                "Sigma", whole, dims=pair if self.is_pooled else (*dims[0], *pair)
            )
            parts, start = [], 0
            for variable, axes in zip(variables, dims, strict=True):
                added = coefficients(variable, prior, (*axes, *within), start, [sigma])
                parts.append(added.reshape((-1, shape[-1])))
                start += math.prod(variable.shape)
            for cov, (suffix, rows) in zip(
                [sigma] if self.is_pooled else covs, self._parts, strict=True
            ):
                expected = pt.dot(data.fit.predictors[rows], pt.concatenate(parts))
                observe_scores(
                    f"scores{suffix}", data.fit.values[rows], data.measures.labels, expected, cov
                )
        return model
