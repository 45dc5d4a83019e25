"""The solver of a path model: a linear model with a variance for each regression.

The likelihood is the product of the regressions'. So a hypothesis needs only the regressions that it
names, and those that the prior links with them. Each such set is conditioned once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from bih_pymc.assumptions.adjustment import tails_of
from bih_pymc.constrained.polytope import tied
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Hypothesis, Values, linked
from bih_pymc.hypotheses.standardized import without_divisors
from bih_pymc.models.base import Solver
from bih_pymc.models.linear.hierarchy_sampler import resampled_draws, variance_draws
from bih_pymc.models.linear.priors.encompassing import grouped
from bih_pymc.models.linear.variances import Squares
from bih_pymc.models.paths.adjusted import AdjustedPaths
from bih_pymc.models.paths.posterior import CorrelatedErrors, OverCovariance
from bih_pymc.models.paths.spec import PathSpec
from bih_pymc.models.regression.parameter_priors import InverseChiSquare, PartialCorrelations
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.priors.cholesky import triangular
from bih_pymc.priors.prior import Prior, Update
from bih_pymc.priors.variances import InverseChiSquares
from bih_pymc.probability.choice import best_draws
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.estimate import Distribution, Effort, Mass
from bih_pymc.probability.normal.averaging import AVERAGED_PRECISION
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.variances import OverVariances
from bih_pymc.probability.singularities import require_single_factors


@dataclass(frozen=True)
class PathSolver(Solver):
    spec: PathSpec
    name = "conjugate, by regression"

    def objection(self, prior: Prior, hypothesis: Hypothesis) -> str | None:
        return "an outcome is not normal" if self.spec.generalized else None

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
        if isinstance(posterior, OverCovariance):
            return self._correlated_draws(posterior, hypothesis, sampler)
        assert isinstance(posterior, OverVariances)
        drawn = variance_draws(posterior.model, hypothesis, sampler)
        return None if drawn is None else self.spec.parameters.split(drawn)

    def _correlated_draws(
        self, posterior: OverCovariance, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array]:
        parameters, rng = self.spec.parameters, sampler.rng
        model = posterior.model
        if not model.is_normal or (values := resampled_draws(model, hypothesis, sampler)) is None:
            # On a curved equality or in a rare region, weighted points are resampled.
            ties = without_divisors(hypothesis, parameters.positive)
            integrator = posterior.integrator(range(len(parameters.names)), rng)
            points = best_draws(integrator, ties, rng, sampler.chains, sampler.draws)
            values = tied(integrator.density.values(np.concatenate(points)), ties)
        return parameters.split(values.reshape(sampler.chains, sampler.draws, -1))

    def log_likelihood(self, prior: Prior, chains: Chains) -> Sequence[Array]:
        if self.spec.errors.pairs:
            return super().log_likelihood(prior, chains)
        paths, sigma2 = (
            chains.idata.posterior[name].to_numpy().reshape(chains.size, -1)
            for name in self.spec.parameters.variables
        )
        logs = []
        for k, (_, each, mapped) in enumerate(
            AdjustedPaths(self.spec, tails_of(prior)).regressions
        ):
            own, variance = paths[:, self.spec.equations == k], sigma2[:, [k]]
            expected = (mapped.stated(own) if mapped else own) @ each.whole.design.matrix.T
            logs.append(
                each.likelihood.logp(expected, variance) + each.likelihood.log_normalizer(variance)
            )
        return logs

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate:
        """Return the least-squares estimates, generalised at the errors' estimated covariance."""
        spec, count = self.spec, min(fit.count for fit in self.spec.fits)
        estimates, errors = spec.estimates, spec.pilot_estimate().errors
        if spec.errors.pairs:
            flat = NormalMixture.normal(estimates, errors)
            model = CorrelatedErrors(replace(flat, flat=True), AdjustedPaths(spec, None), ())
            normal = model.z_normals(model.central[None])
            estimates, errors = estimates + errors @ normal.mean[0], errors @ normal.cov_factor[0]
        return PointEstimate(range(len(errors)), estimates, errors, count)


def _conditioned(prior: JointPrior, spec: PathSpec, equations: Sequence[int]) -> Update:
    """Return the prior and the posterior of some regressions, as if the model had no others."""
    kept = np.flatnonzero(np.isin(spec.equations, equations))
    names, factor = tuple(prior.names[k] for k in kept), triangular(prior.cov_factor[kept])
    normal = replace(prior, names=names, centre=prior.centre[kept], cov_factor=factor)
    dfs, scales = prior.sigma2_df[equations], prior.sigma2_scale[equations]
    own = spec if len(equations) == len(spec.fits) else spec.of_regressions(list(equations))
    adjusted = AdjustedPaths(own, prior.tails)
    if not own.errors.pairs:
        design = block_diag(*(fit.r_factor for fit in adjusted.fits))
        totals = np.transpose([(fit.residual, fit.count) for fit in adjusted.fits])
        squares = Squares(design, design @ own.estimates, own.equations, *totals)
        return grouped(normal, squares, InverseChiSquares(dfs, scales))
    variables, shapes = own.parameters.variables, tuple(pair.shape for pair in own.errors.pairs)
    others = (
        InverseChiSquare(variables["sigma2"], tuple(scales), tuple(dfs)),
        PartialCorrelations(variables["r_partials"], shapes),
    )
    model = CorrelatedErrors(normal.coefficients, adjusted, others, scaling=normal.scaling)
    before, after = OverCovariance(replace(model, has_data=False)), OverCovariance(model)

    def draw(rng: np.random.Generator, size: int) -> Values:
        sigma2, partials = (x.from_normal(rng.standard_normal((size, x.size))) for x in others)
        return model.variances(np.hstack([np.log(sigma2), ndtri(partials)]))

    return Update(
        normal.given_variances(draw, before), after, None if prior.vague else after.log_evidence
    )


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
        # Each parameter belongs to two regressions, which are one and the same but for a correlation.
        owners = [(k, k) for k in (*spec.equations, *range(count))]
        if spec.errors.pairs:
            owners += [pair[:2] for pair in spec.errors.pairs] + list(np.ndindex(count, count))
        equation_of = np.array(owners)
        named = set(equation_of[hypothesis.parameters].ravel().tolist()) or {0}
        links = [named, *(set(spec.equations[row != 0].tolist()) for row in prior.cov_factor)]
        links += [set(pair[:2]) for pair in spec.errors.pairs]
        if prior.scaling:
            links.append(set(range(count)))
        equations = sorted(set().union(*(links[k] for k in linked(links)[0])))
        if (key := tuple(equations)) not in self._known:
            self._known[key] = _conditioned(prior, spec, equations)
        side = self._known[key].posterior if self.is_posterior else self._known[key].prior
        return side, np.flatnonzero(np.isin(equation_of, equations).all(axis=1)).tolist()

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
