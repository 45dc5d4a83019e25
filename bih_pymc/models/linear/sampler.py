"""Draws of a normal mixture under a hypothesis, without PyMC."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bih_pymc.constrained.polytope import directions, effects_of, interior, tied
from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import BURN_IN, Chains, Sampler
from bih_pymc.hypotheses import Array, Expression, Hypothesis, matrix_form
from bih_pymc.models.linear.kernels import pooled_chain
from bih_pymc.models.linear.priors.completion import Split
from bih_pymc.models.linear.priors.encompassing import known_variance
from bih_pymc.models.linear.summary import VARIANCE, LinearSummary
from bih_pymc.priors.prior import Prior
from bih_pymc.probability.counting import rejection_draws
from bih_pymc.probability.estimate import Distribution
from bih_pymc.probability.normal.gaussian import Gaussian, MixtureTarget
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.smc.estimators import smc_draws
from bih_pymc.progress import tracked


def mixture_draws(
    posterior: Distribution, hypothesis: Hypothesis, sampler: Sampler
) -> Array | None:
    """Return the coefficients and then the variance, by chain and draw; None if it is no such mixture."""
    if isinstance(posterior, Split):
        mixture = posterior.mixture(hypothesis)
        if not isinstance(mixture, NormalMixture):
            return None
        return restricted_draws(mixture, hypothesis, sampler)
    assert isinstance(posterior, Gaussian)
    hypothesis = posterior.settled(hypothesis)
    if posterior.is_curved(hypothesis):
        raise ModelError("No draw meets a nonlinear equality. Write it with '~' and delta=.")
    return restricted_draws(posterior.given(hypothesis)[0], hypothesis, sampler)


def restricted_draws(mixture: NormalMixture, hypothesis: Hypothesis, sampler: Sampler) -> Array:
    """Draw from a mixture that already meets the equalities."""
    size = len(mixture.origin)
    rest, rng = replace(hypothesis, equalities=()), sampler.rng
    rows = [row for region in rest.regions for row in region.linear]
    mixed = any(size in row.parameters and len(row.terms) > 1 for row in rows)

    def independent(count: int) -> Array:
        return np.column_stack(list(mixture.draw(range(size), rng, count).values()))

    if rows and len(rest.regions) == 1 and not rest.nonlinear and not mixed:
        chains = tracked(range(sampler.chains), "Sampling")
        values = np.stack([_chain(mixture, rows, sampler) for _ in chains])
    elif (kept := rejection_draws(independent, rest, sampler.chains * sampler.draws)) is not None:
        values = kept.reshape(sampler.chains, sampler.draws, -1)
    else:
        target = MixtureTarget(mixture, rest)
        points = smc_draws(target, rest, rng, sampler.chains, sampler.draws)
        values = np.stack([target.everything(chain) for chain in points])
    return tied(values, hypothesis)


def _chain(mixture: NormalMixture, rows: list[Expression], sampler: Sampler) -> Array:
    size, known = len(mixture.origin), mixture.log_variance
    bounds = [-np.inf, np.inf] if known is None else [known, known]
    for row in (row for row in rows if size in row.parameters):
        bounds[row.terms[0][1] < 0] = np.log(-row.constant / row.terms[0][1])
    matrix, constants = matrix_form([r for r in rows if size not in r.parameters], range(size))
    matrix, constants = matrix @ mixture.basis, matrix @ mixture.origin + constants
    count = mixture.basis.shape[1]
    typical = replace(mixture, origin=np.zeros(count), basis=np.eye(count)).typical
    mean, root = typical.mean[0], np.diag(typical.scale[0])
    moves = directions(matrix, constants, mean, root)
    z = interior(matrix, constants, mean + 2 * root @ sampler.rng.normal(size=count), root)
    precision = 1.0 * (mixture.weight == 0) if mixture.flat else np.ones(count)
    variance = np.array([mixture.shape, mixture.rate, *bounds])
    out = np.empty((BURN_IN + sampler.draws, count + 1))
    geometry = moves, effects_of(moves, matrix), matrix, constants
    pooled_chain(
        z, mixture.weight, mixture.centre, precision, variance, *geometry, sampler.rng, out
    )
    z, s = out[BURN_IN:, :-1], out[BURN_IN:, -1]
    return np.column_stack([mixture.origin + z @ mixture.basis.T, np.exp(s)])


class LinearDraws(NamedTuple):
    """The coefficients and the variances, with a row for each draw or one for all."""

    coefficients: Array
    variances: Array


def linear_draws(summary: LinearSummary, prior: Prior, chains: Chains) -> LinearDraws:
    """Read the chains of a linear model."""
    draws = {variable.name: x.reshape(len(x), -1) for variable, x in chains.draws.items()}
    coefficients = np.hstack([draws[variable.name] for variable in summary.coefficients])
    return LinearDraws(coefficients, draws.get(VARIANCE.name, np.array([[known_variance(prior)]])))
