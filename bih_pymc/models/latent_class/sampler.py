"""Draws of a latent class model under a hypothesis."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bih_pymc.constrained.polytope import homogeneous, interior, within_bounds
from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses.expressions import Array, Expression
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.models.latent_class.chains import ClassChains, LinearConstraints
from bih_pymc.models.latent_class.labellings import Labellings
from bih_pymc.models.latent_class.likelihood import ClassDensity, LatentClasses
from bih_pymc.models.latent_class.posterior import ClassPosterior, separate_modes
from bih_pymc.probability.smc.estimators import smc_draws
from bih_pymc.progress import tracked

_MOST_ROUNDS = 30


def class_draws(model: LatentClasses, hypothesis: Hypothesis, sampler: Sampler) -> Array:
    """Return the parameters by chain and draw, labelled as the hypothesis says.

    Without one, the classes are put in the order of their mean success probability.
    """
    rng, labellings, drawn = sampler.rng, Labellings(hypothesis, model.places), []
    if not hypothesis.has_equality and (apart := separate_modes(model, rng)):
        draws = _in_proportion(apart, labellings, sampler)
        return draws if hypothesis.parameters else _sorted(model, draws)
    # Where several labellings can fit one draw, a chain within walls would stay with one of them.
    is_walled = bool(hypothesis.parameters) and (labellings.are_disjoint or hypothesis.has_equality)
    walls, states = _class_walls(model, hypothesis, rng, sampler.chains)
    chains = ClassChains(model, states, rng, walls if is_walled else None)
    for chain in tracked(range(sampler.chains), "Sampling"):
        kept, rounds = np.empty((0, model.places.size)), 0
        while len(kept) < sampler.draws:
            if len(kept) * _MOST_ROUNDS < rounds * sampler.draws:
                return _staged_classes(model, labellings, sampler)
            draws = chains.run(chain, rng, sampler.draws)
            draws = draws if is_walled else model.shuffled(draws, rng)
            kept, rounds = np.vstack([kept, _fairly(labellings, draws, rng)]), rounds + 1
        drawn.append(kept[: sampler.draws])
    draws = np.stack(drawn)
    return draws if hypothesis.parameters else _sorted(model, draws)


def _sorted(model: LatentClasses, draws: Array) -> Array:
    return model.relabelled(draws, draws[..., model.places[:, :-1]].mean(axis=-1).argsort(axis=-1))


def _in_proportion(posterior: ClassPosterior, labellings: Labellings, sampler: Sampler) -> Array:
    rng, size = sampler.rng, sampler.draws
    chains = posterior.weighed_draws(labellings.hypothesis, rng, sampler.chains, 2 * size)
    kept = [_fairly(labellings, chain, rng) for chain in chains]
    return np.stack([np.resize(chain, (size, chain.shape[1])) for chain in kept])


def _fairly(labellings: Labellings, draws: Array, rng: np.random.Generator) -> Array:
    """Keep the draws that satisfy a hypothesis, and none more often for doing so in several ways."""
    values = dict(enumerate(draws.T))
    if not labellings.hypothesis.parameters:
        return draws
    ways = 1 if labellings.are_disjoint else labellings.excess(values)
    return draws[labellings.hypothesis.holds(values) & (rng.random(len(draws)) * ways < 1)]


def _staged_classes(model: LatentClasses, labellings: Labellings, sampler: Sampler) -> Array:
    hypothesis, posterior = labellings.hypothesis, ClassPosterior(model)
    if hypothesis.has_equality:
        raise ModelError("These equalities cannot be sampled. Write them with '~' and delta=.")
    target = ClassDensity(
        model, hypothesis.parameters, np.concatenate(posterior.drawn(sampler.rng))
    )
    points = smc_draws(target, hypothesis, sampler.rng, sampler.chains, 2 * sampler.draws)
    chains = [_fairly(labellings, target.everything(own), sampler.rng) for own in points]
    return np.stack([np.resize(own, (sampler.draws, own.shape[1])) for own in chains])


def _class_walls(
    model: LatentClasses, hypothesis: Hypothesis, rng: np.random.Generator, chains: int
) -> tuple[LinearConstraints, Array]:
    """Return the constraints that the Gibbs sampler can keep to, and starts inside them."""
    size, (first, *others) = model.places.size, hypothesis.regions
    rates, weights = size - model.classes, range(size - model.classes, size)

    def own(rows: Sequence[Expression]) -> list[Expression]:
        on_weights = [homogeneous(row, weights) for row in rows if min(row.parameters) >= rates]
        return [*(row for row in rows if max(row.parameters) < rates), *on_weights]

    ties = own(hypothesis.equalities)
    polytope = within_bounds(size, rates, ties, own(() if others else first.linear))
    if (
        polytope is None
        or len(ties) < len(hypothesis.equalities)
        or hypothesis.nonlinear_equalities
    ):
        raise ModelError(
            "Here an equality can only tie parameters or fix a rate. Use '~' and delta=."
        )
    leaders = np.where(polytope.basis.any(axis=1), polytope.free[polytope.basis.argmax(axis=1)], -1)
    # The sampler keeps to the bounds of its own accord.
    needed = replace(
        polytope,
        rows=tuple(r for r in polytope.rows if len(r.terms) > 1 or r.constant not in (0, 1)),
    )
    rows = np.zeros((len(needed.rows), size))
    rows[:, polytope.free] = needed.system[0]
    centres = model.prior_draws(rng, chains)[:, polytope.free]
    states = polytope.lifted(
        np.array([interior(*polytope.system, x, np.eye(len(x)) / 20) for x in centres])
    )
    states[:, rates:] /= states[:, rates:].sum(axis=1, keepdims=True)
    return (leaders, rows, needed.system[1]), states
