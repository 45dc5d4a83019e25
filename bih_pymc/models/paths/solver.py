"""The solver of a path model: a linear model with a variance for each regression.

The likelihood is the product of the regressions'. So a hypothesis needs only the regressions that it
names, and those that the prior links with them. Each such set is conditioned once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import block_diag

from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Hypothesis, Values, linked
from bih_pymc.models.base import Solver
from bih_pymc.models.linear.hierarchy_sampler import variance_draws
from bih_pymc.models.linear.priors.encompassing import grouped
from bih_pymc.models.linear.variances import Squares
from bih_pymc.models.paths.spec import PathSpec
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.priors.cholesky import triangular
from bih_pymc.priors.prior import Prior, Update
from bih_pymc.priors.variances import InverseChiSquares
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.estimate import Distribution, Effort, Mass
from bih_pymc.probability.normal.averaging import AVERAGED_PRECISION
from bih_pymc.probability.normal.variances import OverVariances
from bih_pymc.probability.singularities import require_single_factors


@dataclass(frozen=True)
class PathSolver(Solver):
    spec: PathSpec
    name = "conjugate, by regression"

    def condition(self, prior: JointPrior) -> Update:
        before = _ByRegression(prior, self.spec, is_posterior=False)
        whole = _conditioned(prior, self.spec, range(len(self.spec.fits)))
        return Update(
            before, replace(before, is_posterior=True), whole.evidence, AVERAGED_PRECISION
        )

    def draws(
        self, prior: JointPrior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        require_single_factors(hypothesis, self.spec.parameters.short_names)
        posterior = _conditioned(prior, self.spec, range(len(self.spec.fits))).posterior
        assert isinstance(posterior, OverVariances)
        drawn = variance_draws(posterior.model, hypothesis, sampler)
        return None if drawn is None else self.spec.parameters.split(drawn)

    def log_likelihood(self, prior: Prior, chains: Chains) -> list[Array]:
        paths, sigma2 = (
            chains.idata.posterior[name].to_numpy().reshape(chains.size, -1)
            for name in self.spec.parameters.variables
        )
        logs = []
        for k, each in enumerate(self.spec.regressions):
            expected = paths[:, self.spec.equations == k] @ each.whole.design.matrix.T
            logs.append(each.likelihood.logp(expected, sigma2[:, [k]]))
        return logs

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate:
        """Return the least-squares estimates of each regression."""
        pilot, count = self.spec.pilot_estimate(), min(fit.count for fit in self.spec.fits)
        return PointEstimate(range(len(pilot.errors)), pilot.estimates, pilot.errors, count)


def _conditioned(prior: JointPrior, spec: PathSpec, equations: Sequence[int]) -> Update:
    """Return the prior and the posterior of some regressions, as if the model had no others."""
    kept = np.flatnonzero(np.isin(spec.equations, equations))
    names, factor = tuple(prior.names[k] for k in kept), triangular(prior.cov_factor[kept])
    normal = replace(prior, names=names, centre=prior.centre[kept], cov_factor=factor)
    variances = InverseChiSquares(prior.sigma2_df[equations], prior.sigma2_scale[equations])
    fits, groups = (
        [spec.fits[k] for k in equations],
        np.searchsorted(equations, spec.equations[kept]),
    )
    design = block_diag(*(fit.r_factor for fit in fits))
    totals = np.transpose([(fit.residual, fit.count) for fit in fits])
    squares = Squares(design, design @ spec.pilot_estimate().estimates[kept], groups, *totals)
    return grouped(normal, squares, variances)


@dataclass(frozen=True)
class _ByRegression:
    """The prior or the posterior, which takes for each hypothesis only the regressions that bear on it."""

    prior: JointPrior
    spec: PathSpec
    is_posterior: bool
    _known: dict[tuple[int, ...], Update] = field(default_factory=dict, init=False)

    def _local(self, hypothesis: Hypothesis) -> tuple[Distribution, list[int]]:
        """Return the distribution of those regressions, and the positions of its parameters among all."""
        prior, spec, count = self.prior, self.spec, len(self.spec.fits)
        equation_of = np.append(spec.equations, range(count))
        named = set(equation_of[hypothesis.parameters].tolist()) or {0}
        links = [named, *(set(spec.equations[row != 0].tolist()) for row in prior.cov_factor)]
        if prior.scaling:
            links.append(set(range(count)))
        equations = sorted(set().union(*(links[k] for k in linked(links)[0])))
        if (key := tuple(equations)) not in self._known:
            self._known[key] = _conditioned(prior, spec, equations)
        side = self._known[key].posterior if self.is_posterior else self._known[key].prior
        return side, np.flatnonzero(np.isin(equation_of, equations)).tolist()

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        distribution, positions = self._local(hypothesis)
        return distribution.mass(hypothesis.renumbered(positions), effort)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        distribution, positions = self._local(hypothesis)
        return distribution.count(hypothesis.renumbered(positions), effort)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        distribution, positions = self._local(hypothesis)
        drawn = distribution.draw(hypothesis.renumbered(positions), rng, size)
        return {positions[k]: values for k, values in drawn.items()}
