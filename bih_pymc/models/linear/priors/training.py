"""Priors that are made from a part of the data, under a flat prior with the density `1 / sigma2`.

The fractional prior (O'Hagan, 1995) takes a power of the likelihood, and has a closed form. The
expected-posterior prior (Pérez & Berger, 2002) is a mixture with one Student-t component for each
minimal training sample, which is one score of each group and one more.
"""

import math
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.priors.completion import Completion
from bih_pymc.models.linear.priors.subspace import Subspace
from bih_pymc.priors.linear import ExpectedPosterior, Fractional
from bih_pymc.probability.estimate import Estimate
from bih_pymc.probability.normal.batches import DenseNormals
from bih_pymc.probability.normal.students import Students


def fractional(prior: Fractional, space: Subspace) -> Completion:
    """Divide the marginal likelihood by that of a fraction of the likelihood."""
    count, size, most = space.summary.count, space.size, space.summary.count - space.summary.df
    used = prior.observations or most + 1
    if not most < used < count:
        raise ModelError(
            f"Fractional needs more observations than the {most} coefficients and fewer than "
            f"the {count} rows, not {used:g}."
        )
    log_value = math.lgamma((count - size) / 2) - math.lgamma((used - size) / 2)
    log_value += (count - used) / 2 * math.log(space.total_squares / space.residual)
    before = space.centred() if prior.centred else space.student(used - size)
    return Completion(before, space.student(count - size), Estimate(log_value))


def expected_posterior(prior: ExpectedPosterior, space: Subspace) -> Completion:
    """Average over the training samples, each of which is added to the data once more."""
    summary = space.summary
    assert summary.design is not None
    scores, cells = summary.design.outcome.values - summary.grand_mean, summary.design.cells
    groups = [np.sort(scores[cells == cell]) for cell in np.unique(cells)]
    memberships, values = _training_samples(groups, int(prior.samples))
    design = space.span[np.unique(cells)][memberships]
    gram = design.mT @ design
    cross = np.einsum("lij,li->lj", design, values)
    squares = (values**2).sum(axis=1)
    whole = summary.r_factor @ space.span
    prior_members, before = _flat_posteriors(space, gram, cross, squares, len(groups) + 1)
    joined = gram + whole.T @ whole, cross + whole.T @ space.target, squares + space.total_squares
    members, after = _flat_posteriors(space, *joined, summary.count + len(groups) + 1)
    logs, df = after - before, len(groups) + 1 - space.size
    sides = Students(prior_members, 0 * logs, df), Students(members, logs, summary.count + df)
    return Completion(*sides, Estimate(float(logsumexp(logs))))


def _flat_posteriors(
    space: Subspace, gram: Array, cross: Array, squares: Array, count: int
) -> tuple[DenseNormals, Array]:
    """Return the Student-t posteriors of m samples under a flat prior, and their log marginal likelihoods.

    X'X, X'y and y'y have the shapes (m, q, q), (m, q) and (m,). Each sample has `count` rows.
    """
    inverse_factors, df = np.linalg.inv(np.linalg.cholesky(gram)).mT, count - space.size
    projected = inverse_factors.mT @ cross[..., None]
    residual = squares - (projected**2).sum(axis=(1, 2))
    basis, sds = space.span @ inverse_factors, np.sqrt(residual / df)
    members = DenseNormals((basis @ projected)[..., 0], basis * sds[:, None, None])
    log_volume = np.log(np.diagonal(inverse_factors, axis1=1, axis2=2)).sum(axis=1)
    return members, math.lgamma(df / 2) - df / 2 * np.log(np.pi * residual) + log_volume


def _training_samples(groups: list[Array], most: int) -> tuple[NDArray[np.intp], Array]:
    """Return the group and the score of each member of each training sample, in rows.

    Where there are many more samples than `most`, a random subset with a fixed seed stands for all.
    """
    sizes, rng = np.array([len(group) for group in groups]), np.random.default_rng(0)
    if math.prod(sizes.tolist()) * int((sizes - 1).sum()) <= 2 * most:
        every = []
        for chosen in product(*map(range, sizes)):
            every += [[*chosen, g, k] for g, first in enumerate(chosen) for k in range(first)]
        picks = np.array(every)
    else:
        doubled = rng.choice(len(sizes), most, p=(sizes - 1) / (sizes - 1).sum())
        firsts = rng.integers(sizes, size=(most, len(sizes)))
        shifted = firsts[np.arange(most), doubled] + rng.integers(1, sizes[doubled])
        seconds = shifted % sizes[doubled]
        picks = np.column_stack([firsts, doubled, seconds])
    memberships = np.column_stack([np.tile(np.arange(len(sizes)), (len(picks), 1)), picks[:, -2]])
    values = np.concatenate(groups)[
        (sizes.cumsum() - sizes)[memberships] + np.delete(picks, -2, axis=1)
    ]
    # A tied pair leaves no variance, and so no proper posterior.
    gaps = values[:, -1] - values[np.arange(len(picks)), picks[:, -2]]
    untied = np.abs(gaps) > 1e-6 * values.std()
    if not untied.any():
        raise ModelError("ExpectedPosterior found no training sample without a tie.")
    return memberships[untied], values[untied]
