"""Draws of a latent class model under a hypothesis, by the first way that applies.

1. If chains cannot cross between the modes, use importance resampling.
2. Run chains, within the linear constraints if only one labelling can meet those, and keep the draws
   that satisfy the rest.
3. If too few do, use SMC.

A draw that satisfies the hypothesis under k labellings is k times as likely to turn up, so it is
kept with probability 1 / k.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from bih_pymc.constrained.polytope import homogeneous, interior, within_bounds
from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses import Array, Expression, Hypothesis
from bih_pymc.models.latent_class.chains import ClassChains
from bih_pymc.models.latent_class.kernels import GibbsConstraints
from bih_pymc.models.latent_class.labellings import Labellings
from bih_pymc.models.latent_class.likelihood import LatentClasses
from bih_pymc.models.latent_class.posterior import ClassPosterior
from bih_pymc.probability.smc.estimators import smc_draws
from bih_pymc.progress import tracked

_MOST_ROUNDS = 30
"""If less than one draw in so many is kept, the chains are given up for SMC."""


def class_draws(model: LatentClasses, hypothesis: Hypothesis, sampler: Sampler) -> Array:
    """Return draws of shape (chains, draws, parameters), labelled as the hypothesis says.

    Without one, the classes are put in the order of their mean success probability.
    """
    rng, labellings = sampler.rng, Labellings(hypothesis, model.places)
    posterior, wanted = ClassPosterior(model), (sampler.chains, 2 * sampler.draws)
    may_be_apart = not hypothesis.has_equality and len(posterior.high_modes(rng)) > 1
    if may_be_apart and posterior.has_separate_modes(rng):
        draws = _thinned(labellings, posterior.resampled_draws(hypothesis, rng, *wanted), sampler)
    elif (chains := _chain_draws(model, labellings, sampler)) is not None:
        draws = chains
    elif hypothesis.has_equality:
        raise ModelError("These equalities cannot be sampled. Write them with '~' and delta=.")
    else:
        density = posterior.density(hypothesis.parameters, rng)
        points = smc_draws(density, hypothesis, rng, *wanted)
        draws = _thinned(labellings, map(density.parameters, points), sampler)
    return draws if hypothesis.parameters else model.sorted_by(draws, np.ones(len(model.answers)))


def _chain_draws(model: LatentClasses, labellings: Labellings, sampler: Sampler) -> Array | None:
    """Return the draws of chains that satisfy a hypothesis; None if too few of them do."""
    hypothesis, rng, drawn = labellings.hypothesis, sampler.rng, []
    # Where several labellings can fit one draw, a chain within constraints would stay with one of them.
    is_confined = hypothesis.parameters and (labellings.are_disjoint or hypothesis.has_equality)
    constraints, states = _linear_constraints(model, hypothesis, rng, sampler.chains)
    chains = ClassChains(model, states, rng, constraints if is_confined else None)
    for chain in tracked(range(sampler.chains), "Sampling"):
        kept, rounds = np.empty((0, model.places.size)), 0
        while len(kept) < sampler.draws:
            if len(kept) * _MOST_ROUNDS < rounds * sampler.draws:
                return None
            draws = chains.run(chain, rng, sampler.draws)
            draws = draws if is_confined else model.shuffled(draws, rng)
            kept, rounds = np.vstack([kept, _accepted(labellings, draws, rng)]), rounds + 1
        drawn.append(kept[: sampler.draws])
    return np.stack(drawn)


def _thinned(labellings: Labellings, chains: Iterable[Array], sampler: Sampler) -> Array:
    """Keep each chain's accepted draws, and repeat or cut them to the wanted number."""
    kept = [_accepted(labellings, chain, sampler.rng) for chain in chains]
    return np.stack([np.resize(chain, (sampler.draws, chain.shape[1])) for chain in kept])


def _accepted(labellings: Labellings, draws: Array, rng: np.random.Generator) -> Array:
    """Keep the draws that satisfy a hypothesis, and none more often for doing so in several ways."""
    values = dict(enumerate(draws.T))
    if not labellings.hypothesis.parameters:
        return draws
    ways = 1 if labellings.are_disjoint else labellings.multiplicity(values)
    return draws[labellings.hypothesis.holds(values) & (rng.random(len(draws)) * ways < 1)]


def _linear_constraints(
    model: LatentClasses, hypothesis: Hypothesis, rng: np.random.Generator, chains: int
) -> tuple[GibbsConstraints, Array]:
    """Return the constraints that the Gibbs sampler can keep to, and starts inside them."""
    size, (first, *others) = model.places.size, hypothesis.regions
    rates, weights = size - model.classes, range(size - model.classes, size)

    def supported(rows: Sequence[Expression]) -> list[Expression]:
        on_weights = [homogeneous(row, weights) for row in rows if min(row.parameters) >= rates]
        return [*(row for row in rows if max(row.parameters) < rates), *on_weights]

    ties = supported(hypothesis.equalities)
    polytope = within_bounds(size, rates, ties, supported(() if others else first.linear))
    if polytope is None or len(ties) < len(hypothesis.ties):
        raise ModelError(
            "Here an equality can only tie parameters or fix a rate. Use '~' and delta=."
        )
    leaders = np.where(polytope.basis.any(axis=1), polytope.free[polytope.basis.argmax(axis=1)], -1)
    # The sampler keeps to the bounds without being told.
    inner = tuple(row for row in polytope.rows if len(row.terms) > 1 or row.constant not in (0, 1))
    needed = replace(polytope, rows=inner)
    columns = np.zeros((size, len(inner)))
    columns[polytope.free] = needed.system[0].T
    centres = model.prior_draws(rng, chains)[:, polytope.free]
    starts = [interior(*polytope.system, x, np.eye(len(x)) / 20) for x in centres]
    states = polytope.lifted(np.array(starts))
    states[:, rates:] /= states[:, rates:].sum(axis=1, keepdims=True)
    return GibbsConstraints(leaders, columns, needed.system[1]), states
