"""The L measure and the deviance information criterion, from posterior draws.

See Ibrahim, Chen & Sinha (2001), and Spiegelhalter, Best, Carlin & van der Linde (2002).
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pymc as pm
from pymc.logprob.basic import conditional_logp
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors

from bih_pymc.errors import ModelError
from bih_pymc.graphs.batches import Batched
from bih_pymc.graphs.chains import Chains
from bih_pymc.graphs.forward import Forward, require_whole
from bih_pymc.graphs.trees import dataset
from bih_pymc.hypotheses import Array

_BATCHES = 20
"""Batch means: enough to give an error within a sixth, and each long against autocorrelation."""


def _batches(size: int) -> list[slice]:
    ends = np.linspace(0, size, min(_BATCHES, size) + 1).astype(int).tolist()
    return [slice(*pair) for pair in pairwise(ends)]


class Replicated(NamedTuple):
    """Some named statistics of all draws, and the same statistics of each batch of the draws.

    The standard error of the replicates' mean is that of the values. Exact values have no replicates.
    """

    values: dict[str, float]
    replicates: Sequence[dict[str, float]] = ()

    @classmethod
    def of_draws(cls, compute: Callable[[slice], dict[str, float]], size: int) -> "Replicated":
        """Compute some numbers from all draws, and from batches of successive ones."""
        return cls(compute(slice(0, size)), list(map(compute, _batches(size))))

    def beside(self, other: "Replicated") -> "Replicated":
        """Join these numbers with others from the same draws."""
        pairs = zip(self.replicates, other.replicates, strict=True)
        return Replicated(self.values | other.values, [one | two for one, two in pairs])

    def mcse(self, weights: dict[str, float]) -> float:
        """Return the Monte Carlo standard error of a weighted sum of the values."""
        whole, *sums = (
            sum(weight * each[name] for name, weight in weights.items())
            for each in (self.values, *self.replicates)
        )
        if not np.isfinite([whole, *sums]).all():
            return np.nan
        return float(np.std(sums, ddof=1) / len(sums) ** 0.5) if sums else 0.0


def deviance_criterion(chains: Chains) -> Replicated:
    """Return the DIC at the posterior means of the named variables nearest to the likelihood.

    The means of a scale and its offsets would not multiply to the mean of the effects that they make.
    """
    model, size = chains.view.model, chains.size
    for variable in model.free_RVs:
        require_whole(variable)
    data = {v: model.rvs_to_values[v] for v in model.observed_RVs}
    computed = [v for v in model.deterministics if v.dtype.startswith("float")]
    upstream = set(ancestors(data, blockers=[*model.free_RVs, *computed]))
    nearest = {v: v.type() for v in (*model.free_RVs, *computed) if v in upstream}
    # With stand-ins for those variables, the graph holds no other draws than the observed ones.
    values = dict(zip(graph_replace([*data], nearest), data.values(), strict=True))
    total = sum(term.sum() for term in conditional_logp(values).values())
    nearest_draws = chains.view.batched([*nearest])(chains.draws, size)
    draws = dict(zip(nearest.values(), nearest_draws, strict=True))
    deviance = Batched([*draws], [-2 * total])
    deviances = deviance(draws, size)[0]

    def criterion(rows: slice) -> dict[str, float]:
        means = {v: x[rows].mean(axis=0)[None] for v, x in draws.items()}
        plugged = float(deviance(means, 1)[0][0])
        p_d = float(deviances[rows].mean()) - plugged
        return {"dic": plugged + 2 * p_d, "p_d": p_d}

    return Replicated.of_draws(criterion, size)


def l_measure_parts(chains: Chains, rng: np.random.Generator) -> Replicated:
    """Predict the data twice from each draw; the two predictions differ by the noise alone."""
    observed, batches = chains.idata["observed_data"].data_vars, _batches(chains.size)
    seen, found = np.concatenate([x.to_numpy() for x in observed.values()], axis=None), []
    try:
        for rows, predicted in zip(batches, _predictions(chains, batches, rng), strict=True):
            shape = 2, rows.stop - rows.start, -1
            y = np.dstack([predicted[name].reshape(shape) for name in observed]).astype(float)
            found.append([y.var(axis=0, ddof=1).mean(axis=0), y.mean((0, 1)), y.var((0, 1))])
    except (ModelError, NotImplementedError):
        # A likelihood may have a density alone, as Cox's has.
        found = [[np.full(len(seen), np.nan)] * 3] * len(batches)

    def parts(noise: Array, mean: Array, variance: Array) -> dict[str, float]:
        sums = noise.sum(), (variance - noise).sum(), ((mean - seen) ** 2).sum()
        return dict(zip(("l_noise", "l_uncertainty", "l_misfit"), sums, strict=True))

    shares = np.array([rows.stop - rows.start for rows in batches]) / chains.size
    noises, means, variances = np.swapaxes(found, 0, 1)
    mean = shares @ means
    whole = parts(shares @ noises, mean, shares @ (variances + (means - mean) ** 2))
    return Replicated(whole, [parts(*each) for each in found])


def _predictions(
    chains: Chains, batches: Sequence[slice], rng: np.random.Generator
) -> Iterator[dict[Hashable, Array]]:
    """Yield, for each batch of draws, a prediction of each observed variable from each, and then another."""
    model, observed = chains.view.model, chains.view.model.observed_RVs
    upstream = ancestors([parent for variable in observed for parent in variable.owner.inputs])
    if set(observed).isdisjoint(upstream):
        forward = Forward(chains.view, observed)
        for rows in batches:
            doubled = {v: np.concatenate([x[rows], x[rows]]) for v, x in chains.draws.items()}
            drawn = forward.draw(rng, 2 * (rows.stop - rows.start), doubled)
            yield {v.name: drawn[v] for v in observed}
        return
    twice = dataset(model, {v.name: np.stack([x, x]) for v, x in chains.draws.items()})
    again = pm.sample_posterior_predictive(twice, model, random_seed=rng, progressbar=False)
    for rows in batches:
        yield {name: x.to_numpy()[:, rows] for name, x in again.posterior_predictive.items()}
