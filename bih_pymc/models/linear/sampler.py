"""Posterior draws of a linear model with one variance under a hypothesis, without PyMC.

1. Condition on the equalities, which leaves a mixture of normals over the variance.
2. Run a Gibbs sampler, if one region of linear inequalities remains.
3. Otherwise keep the independent draws that satisfy the hypothesis.
4. If too few do, run sequential Monte Carlo.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bih_pymc.constrained.polytope import interior, sweep_moves, tied
from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import BURN_IN, Sampler
from bih_pymc.hypotheses import Array, Expression, Hypothesis, matrix_form
from bih_pymc.models.linear.kernels import gibbs_chain
from bih_pymc.models.linear.priors.completion import ByCompletion
from bih_pymc.probability.counting import rejection_draws
from bih_pymc.probability.estimate import Distribution
from bih_pymc.probability.normal.gaussian import Gaussian, MixtureTarget
from bih_pymc.probability.normal.hierarchy import Moves
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.smc.estimators import smc_draws
from bih_pymc.progress import tracked


def mixture_draws(
    posterior: Distribution, hypothesis: Hypothesis, sampler: Sampler
) -> Array | None:
    """Return the coefficients and the variance, of shape (chains, draws, p + 1).

    It returns None if the posterior is no mixture over the variance alone.
    """
    if isinstance(posterior, ByCompletion):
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
    mixes_both = any(size in row.parameters and len(row.terms) > 1 for row in rows)

    def independent(count: int) -> Array:
        return np.column_stack(list(mixture.draw(range(size), rng, count).values()))

    if rows and len(rest.regions) == 1 and not rest.nonlinear and not mixes_both:
        values = np.stack(list(_chains(mixture, rows, sampler)))
    elif (kept := rejection_draws(independent, rest, sampler.chains * sampler.draws)) is not None:
        values = kept.reshape(sampler.chains, sampler.draws, -1)
    else:
        target = MixtureTarget(mixture, rest)
        points = smc_draws(target, rest, rng, sampler.chains, sampler.draws)
        values = np.stack([target.everything(chain) for chain in points])
    return tied(values, hypothesis)


def chain_starts(
    mixture: NormalMixture,
    rows: Sequence[Expression],
    mean: Array,
    cov_factor: Array,
    sampler: Sampler,
) -> Iterator[tuple[Array, Moves]]:
    """Yield each chain's first z, and the directions of its sweeps, within some linear inequalities.

    `mean` and `cov_factor` are roughly those of z without constraints.
    """
    matrix, constants = matrix_form(rows, range(len(mixture.origin)))
    matrix, constants = matrix @ mixture.basis, matrix @ mixture.origin + constants
    moves = sweep_moves(matrix, constants, mean, cov_factor)
    for _ in tracked(range(sampler.chains), "Sampling"):
        # Starts that are twice as spread as the posterior let R-hat show a chain that has not mixed.
        centre = mean + 2 * cov_factor @ sampler.rng.normal(size=len(mean))
        yield interior(matrix, constants, centre, cov_factor), moves


def _chains(mixture: NormalMixture, rows: list[Expression], sampler: Sampler) -> Iterator[Array]:
    """Yield Gibbs chains. Each inequality is on the coefficients alone, or bounds the variance."""
    (size, count), known = mixture.basis.shape, mixture.log_variance
    bounds = [-np.inf, np.inf] if known is None else [known, known]
    for row in (row for row in rows if size in row.parameters):
        bounds[row.terms[0][1] < 0] = np.log(-row.constant / row.terms[0][1])
    rows = [row for row in rows if size not in row.parameters]
    typical = replace(mixture, origin=np.zeros(count), basis=np.eye(count)).typical
    precision = 1.0 * (mixture.weight == 0) if mixture.flat else np.ones(count)
    design = np.diag(np.sqrt(mixture.weight))
    squares = design, design @ mixture.centre, np.zeros(count, np.intp)
    variance = np.array([mixture.shape]), np.array([mixture.rate]), *map(float, bounds)
    mean, cov_factor = typical.mean[0], np.diag(typical.scale[0])
    for z, moves in chain_starts(mixture, rows, mean, cov_factor, sampler):
        out, rng = np.empty((BURN_IN + sampler.draws, count + 1)), sampler.rng
        gibbs_chain(z, squares, variance, precision, moves, rng, out)
        coefficients = mixture.origin + out[BURN_IN:, :-1] @ mixture.basis.T
        yield np.column_stack([coefficients, out[BURN_IN:, -1]])
