"""Draws of a table's cells under a hypothesis, made as the shares of its Dirichlet tree.

Splits that the hypothesis does not name are drawn freely. For the others, the first way that applies:

1. Fixed shares and independence are imposed on independent draws.
2. Inequalities that often hold are met by rejection sampling.
3. Linear constraints on one multinomial, or on binomials, are met by Gibbs sampling (Gelfand, Smith &
   Lee, 1992).
4. Nonlinear equalities are met by importance resampling, and other inequalities by SMC.
"""

from functools import partial

import numpy as np

from bih_pymc.constrained.polytope import homogeneous, interior, within_bounds
from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import BURN_IN, Sampler
from bih_pymc.hypotheses import Array, Hypothesis, number, parameter
from bih_pymc.probability.choice import best_draws
from bih_pymc.probability.counting import rejection_draws
from bih_pymc.probability.dirichlet.distribution import Dirichlets, LogGammas
from bih_pymc.probability.dirichlet.fixed import fixed_probabilities
from bih_pymc.probability.dirichlet.independence import independent_grids
from bih_pymc.probability.dirichlet.tree import DirichletTree
from bih_pymc.probability.kernels.truncated import BETA, GAMMA, sweep_shapes
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.probability.smc.estimators import smc_draws
from bih_pymc.progress import tracked

_LEAST_ACCEPTANCE = 0.02
"""Below this share of hits, rejection sampling costs more than the other ways."""


def cell_draws(posterior: DirichletTree, hypothesis: Hypothesis, sampler: Sampler) -> Array | None:
    """Return draws of shape (chains, draws, cells); None for an equality that is left to PyMC."""
    shares, rewritten, _ = posterior.in_shares(hypothesis)
    # The splits that the hypothesis does not name are independent of it.
    is_named = np.isin(shares.simplex, shares.simplex[rewritten.parameters])
    drawn = np.empty((sampler.chains, sampler.draws, len(is_named)))
    if is_named.any():
        named = shares.only(is_named)
        local = rewritten.renumbered(np.flatnonzero(is_named).tolist())
        found = _share_draws(named, local, sampler)
        if found is None and not hypothesis.nonlinear_equalities:
            return None
        drawn[..., is_named] = _weighted_draws(named, local, sampler) if found is None else found
    if not is_named.all():
        others = shares.only(~is_named)
        gammas = sampler.rng.standard_gamma(others.shapes, drawn[..., ~is_named].shape)
        drawn[..., ~is_named] = others.normalised(gammas)
    return posterior.probabilities(drawn)


def _weighted_draws(posterior: Dirichlets, hypothesis: Hypothesis, sampler: Sampler) -> Array:
    """Resample weighted points that meet some equalities."""
    everything, rng = LogGammas(posterior, range(len(posterior.shapes))), sampler.rng
    points = best_draws(Integrator(everything, rng), hypothesis, rng, sampler.chains, sampler.draws)
    return everything.values(np.concatenate(points)).reshape(sampler.chains, sampler.draws, -1)


def _share_draws(posterior: Dirichlets, hypothesis: Hypothesis, sampler: Sampler) -> Array | None:
    """Return the shares by chain and draw; None for an equality that has no sampler of its own."""
    shape, rng = (sampler.chains, sampler.draws, -1), sampler.rng
    if fixed := fixed_probabilities(posterior.shapes, posterior.simplex, hypothesis):
        cells = _share_draws(posterior, fixed.rest, sampler)
        return None if cells is None else fixed.imposed_on(cells)
    if grids := independent_grids(posterior.simplex, hypothesis):
        gammas = rng.standard_gamma(posterior.shapes, (shape[0] * shape[1], len(posterior.shapes)))
        for grid in grids:
            grid.impose(gammas, posterior.shapes, rng)
        return posterior.normalised(gammas).reshape(shape)
    everything = LogGammas(posterior, range(len(posterior.shapes)))
    if not hypothesis.has_equality:
        draw, size = partial(everything.draw, rng), sampler.chains * sampler.draws
        if (cells := rejection_draws(draw, hypothesis, size, _LEAST_ACCEPTANCE)) is not None:
            return cells.reshape(shape)
    is_convex = len(hypothesis.regions) == 1 and not hypothesis.nonlinear
    if is_convex and (cells := _gibbs(posterior, hypothesis, sampler)) is not None:
        return cells
    if hypothesis.nonlinear_equalities:
        return _weighted_draws(posterior, hypothesis, sampler)
    if hypothesis.has_equality:
        return None
    points = smc_draws(everything, hypothesis, rng, sampler.chains, sampler.draws)
    return everything.values(np.concatenate(points)).reshape(shape)


def _gibbs(posterior: Dirichlets, hypothesis: Hypothesis, sampler: Sampler) -> Array | None:
    """Update one multinomial as gamma variables, or independent binomials as beta variables."""
    shapes, sizes = posterior.shapes, np.bincount(posterior.simplex)
    groups = hypothesis.equalities, hypothesis.regions[0].linear
    if binary := bool((sizes == 2).all()):
        first, second = posterior.simplex.argsort(kind="stable").reshape(-1, 2).T
        moves = {int(p): parameter(k) for k, p in enumerate(first)}
        moves |= {int(p): number(1.0) - parameter(k) for k, p in enumerate(second)}
        ties, rows = ([row.substitute(moves) for row in group] for group in groups)
        polytope = within_bounds(len(first), len(first), ties, rows)
    elif len(sizes) == 1:
        ties, rows = ([homogeneous(row, range(len(shapes))) for row in group] for group in groups)
        polytope = within_bounds(len(shapes), 0, ties, rows)
    else:
        return None
    if polytope is None:
        return None
    # Tied variables become one, whose density is the product of theirs.
    a = (shapes[first] - 1 if binary else shapes - 1) @ polytope.basis + 1
    b = (shapes[second] - 1) @ polytope.basis + 1 if binary else polytope.basis.sum(axis=0)
    if min(a.min(initial=1), b.min(initial=1)) <= 0:
        raise ModelError("With so small an alpha, the product of the tied priors is improper.")
    kind, centre = (BETA, a / (a + b)) if binary else (GAMMA, a / b)
    scale, rng = centre / np.sqrt(1 + a), sampler.rng
    out = np.empty((sampler.chains, BURN_IN + sampler.draws, len(a)))
    for chain in tracked(out, "Sampling"):
        x = interior(*polytope.system, centre + scale * rng.normal(size=len(a)), np.diag(scale))
        sweep_shapes(kind, x, a, b, polytope.groups, *polytope.system, rng, chain)
    values = polytope.lifted(out[:, BURN_IN:])
    if binary:
        order = np.append(first, second).argsort()
        return np.concatenate([values, 1 - values], axis=-1)[..., order]
    return values / values.sum(axis=-1, keepdims=True)
