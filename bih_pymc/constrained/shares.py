"""Draws of Dirichlet shares and of latent classes under a hypothesis."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bih_pymc.constrained.mixtures import BURN_IN
from bih_pymc.constrained.polytope import Polytope, interior
from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses.expressions import Array, Expression, combine, number, parameter
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.relabelling import Labellings
from bih_pymc.kernels.shares import run_chain
from bih_pymc.kernels.truncated import BETA, GAMMA
from bih_pymc.mass.classes import ClassDensity, Classes, ClassPosterior, Walls
from bih_pymc.mass.rare import rejection_draws, staged_draws
from bih_pymc.mass.shares import LogGammas, Shares
from bih_pymc.progress import tracked

_MOST_ROUNDS = 50


def homogeneous(row: Expression, cells: Sequence[int]) -> Expression:
    """Write a row on shares as one on the gamma variables: a constant is a share of their total."""
    return combine([(Expression(row.terms), 1.0), *((parameter(k), row.constant) for k in cells)])


def within_bounds(
    size: int, rates: int, ties: Sequence[Expression], rows: Sequence[Expression]
) -> Polytope | None:
    """Return the polytope of some rates and then gamma variables; None unless ties merge or fix."""
    bounds = [*map(parameter, range(size)), *(number(1.0) - parameter(k) for k in range(rates))]
    polytope = Polytope.of(size, ties, [*rows, *bounds])
    return polytope if polytope.only_merges and not polytope.origin[rates:].any() else None


def share_draws(posterior: Shares, hypothesis: Hypothesis, sampler: Sampler) -> Array | None:
    """Return the cells by chain and draw; None for an equality that takes a general sampler."""
    shape, rng = (sampler.chains, sampler.draws, -1), sampler.rng
    everything = LogGammas(posterior, range(len(posterior.shapes)))
    if not hypothesis.has_equality:
        kept = rejection_draws(
            lambda size: everything.draw(rng, size),
            hypothesis,
            sampler.chains * sampler.draws,
            0.02,
        )
        if kept is not None:
            return kept.reshape(shape)
    if len(hypothesis.regions) == 1 and not hypothesis.nonlinear:
        found = _gibbs(posterior, hypothesis, sampler)
        if found is not None:
            return found
    if hypothesis.has_equality:
        return None
    points = staged_draws(everything, hypothesis, rng, sampler.chains, sampler.draws)
    return everything.values(np.concatenate(points)).reshape(shape)


def _gibbs(posterior: Shares, hypothesis: Hypothesis, sampler: Sampler) -> Array | None:
    """Update one multinomial as gamma variables, or independent binomials as beta variables."""
    shapes, sizes = posterior.shapes, np.bincount(posterior.simplex)
    rows = hypothesis.equalities, hypothesis.regions[0].linear
    if binary := bool((sizes == 2).all()):
        first, second = posterior.simplex.argsort(kind="stable").reshape(-1, 2).T
        moves = {int(p): parameter(k) for k, p in enumerate(first)}
        moves |= {int(p): number(1.0) - parameter(k) for k, p in enumerate(second)}
        polytope = within_bounds(
            len(first), len(first), *([r.substitute(moves) for r in own] for own in rows)
        )
    elif len(sizes) == 1:
        cells = range(len(shapes))
        polytope = within_bounds(
            len(shapes), 0, *([homogeneous(r, cells) for r in own] for own in rows)
        )
    else:
        return None
    if polytope is None:
        return None
    a = (shapes[first] - 1 if binary else shapes - 1) @ polytope.basis + 1
    b = (shapes[second] - 1) @ polytope.basis + 1 if binary else polytope.basis.sum(axis=0)
    if min(a.min(initial=1), b.min(initial=1)) <= 0:
        raise ModelError("With so small an alpha, the product of the tied priors is improper.")
    centre = a / (a + b) if binary else a / b
    out = np.empty((sampler.chains, BURN_IN + sampler.draws, len(a)))
    for chain in tracked(out, "Sampling"):
        scale = centre / np.sqrt(1 + a)
        x = interior(
            *polytope.system, centre + scale * sampler.rng.normal(size=len(a)), np.diag(scale)
        )
        run_chain(
            BETA if binary else GAMMA,
            x,
            a,
            b,
            polytope.groups,
            *polytope.system,
            sampler.rng,
            chain,
        )
    values = polytope.lifted(out[:, BURN_IN:])
    if binary:
        return np.concatenate([values, 1 - values], axis=-1)[
            ..., np.append(first, second).argsort()
        ]
    return np.asarray(values / values.sum(axis=-1, keepdims=True))


def class_draws(model: Classes, hypothesis: Hypothesis, sampler: Sampler) -> Array:
    """Return the parameters by chain and draw, labelled as the hypothesis says.

    Without one, the classes are put in the order of their mean success probability.
    """
    rng, labellings, chains = sampler.rng, Labellings(hypothesis, model.places), []
    walls, states = _class_walls(model, hypothesis, rng, sampler.chains)
    thin = model.settled(states, rng, walls)
    for state in tracked(states, "Sampling"):
        kept = np.empty((0, len(state)))
        for rounds in range(_MOST_ROUNDS + 1):
            if len(kept) >= sampler.draws:
                break
            if rounds and len(kept) * _MOST_ROUNDS < rounds * sampler.draws:
                return _staged_classes(model, labellings, sampler)
            kept = np.vstack(
                [
                    kept,
                    _fairly(labellings, model.chain(state, rng, sampler.draws, thin, walls), rng),
                ]
            )
        chains.append(kept[: sampler.draws])
    draws = np.stack(chains)
    if hypothesis.parameters:
        return draws
    return model.relabelled(draws, draws[..., model.places[:, :-1]].mean(axis=-1).argsort(axis=-1))


def _fairly(labellings: Labellings, draws: Array, rng: np.random.Generator) -> Array:
    """Keep the draws that satisfy a hypothesis, and none more often for doing so in several ways."""
    values = dict(enumerate(draws.T))
    if not labellings.hypothesis.parameters:
        return draws
    ways = 1 if labellings.are_disjoint else labellings.excess(values)
    return draws[labellings.hypothesis.holds(values) & (rng.random(len(draws)) * ways < 1)]


def _staged_classes(model: Classes, labellings: Labellings, sampler: Sampler) -> Array:
    hypothesis, posterior = labellings.hypothesis, ClassPosterior(model)
    if hypothesis.has_equality:
        raise ModelError("These equalities cannot be sampled. Write them with '~' and delta=.")
    target = ClassDensity(
        model, hypothesis.parameters, np.concatenate(posterior.drawn(sampler.rng))
    )
    points = staged_draws(target, hypothesis, sampler.rng, sampler.chains, 2 * sampler.draws)
    chains = [_fairly(labellings, target.everything(own), sampler.rng) for own in points]
    return np.stack([np.resize(own, (sampler.draws, own.shape[1])) for own in chains])


def _class_walls(
    model: Classes, hypothesis: Hypothesis, rng: np.random.Generator, chains: int
) -> tuple[Walls, Array]:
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
