"""Check that the user's chains were drawn from the model as it now stands."""

import math
from itertools import combinations

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from bih_pymc.graphs.batches import Batched, constant_value
from bih_pymc.graphs.chains import Chains, foreign, in_model_order
from bih_pymc.graphs.density import to_sampler_scale
from bih_pymc.graphs.stamps import OTHER_STEP
from bih_pymc.graphs.statistics import sampler_statistics
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.probability.draws import effective_size

_CHECKED_DRAWS = 7
_OTHER_STEPS = {"accept", "accepted", "nstep_in", "p_jump", OTHER_STEP}
"""Statistics of samplers that move after NUTS has recorded the log density."""
_MOST_LAGGING = 6
_MOVED_DRAWS = 4_000
_MOST_FLOW = 6.0
"""In standard errors."""


def require_provenance(chains: Chains) -> None:
    """Refuse chains of other data, or of another density."""
    require_same_data(chains)
    if (recorded := recorded_density(chains)) is not None:
        require_same_density(chains, recorded)
    else:
        require_balance(chains)


def require_same_data(chains: Chains) -> None:
    """Refuse chains that hold other observations or predictors than the model does."""
    model, groups = chains.view.model, chains.idata.children
    for variable in model.observed_RVs if "observed_data" in groups else ():
        if (seen := groups["observed_data"].get(variable.name)) is None:
            raise foreign(f"they were drawn without {variable.name!r}")
        _require_same(seen, model, model.rvs_to_values[variable])
    used = set(ancestors([*model.basic_RVs, *model.potentials])) if model.data_vars else ()
    for data in model.data_vars:
        if data in used and (seen := groups.get("constant_data", {}).get(data.name)) is not None:
            _require_same(seen, model, data)


def _require_same(stored: xr.DataArray, model: pm.Model, values: Variable) -> None:
    seen, data = in_model_order(stored, model).to_numpy(), constant_value(values)
    if seen.size != np.size(data) or not np.allclose(seen.ravel(), np.ravel(data), 1e-6, 0, True):
        hint = "as also after predicting for new data without predictions=True"
        raise foreign(f"they hold other values of {stored.name!r}, {hint}")


def recorded_density(chains: Chains) -> Array | None:
    """Return the sampler's log density of each draw, if it can be told at which point it was taken."""
    stats = sampler_statistics(chains.idata)
    recorded = next((stats[name] for name in ("lp", "logp", "model_logp") if name in stats), [])
    if len(recorded) != 1 or recorded[0].ndim != 2 or not _lagging(chains):
        return None
    values = recorded[0].transpose("chain", "draw").to_numpy()
    return values if values.shape == chains.shape and chains.shape[1] > 1 else None


def _lagging(chains: Chains) -> list[tuple[Variable, ...]]:
    """Return the sets of variables that other step methods may have moved after it was taken."""
    variables, stats = chains.view.model.free_RVs, sampler_statistics(chains.idata)
    discrete = [each for each in variables if not each.dtype.startswith("float")]
    if not discrete and _OTHER_STEPS.isdisjoint(stats):
        return [()]
    if len(variables) > _MOST_LAGGING:
        if not discrete or not {"nstep_in", OTHER_STEP}.isdisjoint(stats):
            return []
        variables = discrete
    is_thinned = (np.diff(chains.idata.posterior["draw"]) != 1).any()
    sizes = () if is_thinned or len(variables) > _MOST_LAGGING else range(len(variables) + 1)
    return [some for size in sizes for some in combinations(variables, size)]


def require_same_density(chains: Chains, recorded: Array) -> None:
    """Refuse chains whose recorded log density is not the model's, up to a constant."""
    model, lagging = chains.view.model, _lagging(chains)
    later = np.arange(recorded.size).reshape(recorded.shape)[:, 1:].ravel()
    chosen = later[np.linspace(0, later.size - 1, _CHECKED_DRAWS).astype(int)]
    draws = {
        variable: np.concatenate([values[chosen - (variable in some)] for some in lagging])
        for variable, values in chains.draws.items()
    }
    run, size = Batched.few if len(lagging) == 1 else Batched.__call__, len(lagging) * len(chosen)
    points = run(to_sampler_scale(chains.view, model.free_RVs), draws, size)
    inputs = dict(zip(model.value_vars, points, strict=True))
    logp = run(Batched(model.value_vars, [model.logp()]), inputs, size)[0].reshape(len(lagging), -1)
    with np.errstate(invalid="ignore"):
        # Some samplers record the energy, which has the opposite sign.
        gaps = np.vstack([logp - recorded.flat[chosen], logp + recorded.flat[chosen]])
        spreads = np.median(np.abs(gaps - np.median(gaps, axis=1)[:, None]), axis=1)
    if not (spreads <= 1e-3 + 1e-6 * np.abs(recorded.flat[chosen]).max()).any():
        raise foreign("their log density differs from the model's")


def require_balance(chains: Chains) -> None:
    """Refuse draws that a Metropolis step under the model's density would move on average.

    True posterior draws are in detailed balance, so the step changes the mean of no function of
    them. That needs no gradient, and holds at walls and jumps in the density too.
    """
    model, rng, total = chains.view.model, np.random.default_rng(0), math.prod(chains.shape)
    size = min(total, _MOVED_DRAWS)
    points = to_sampler_scale(chains.view, model.free_RVs)(chains.spread(rng, size), size)
    here = dict(zip(model.value_vars, points, strict=True))
    if not (free := model.continuous_value_vars):
        return
    # Differences of draws are symmetric steps with the posterior's shape.
    first, second = rng.integers(size, size=(2, size))
    scale = sum(here[v][0].size for v in free) ** -0.5
    walked = {v: here[v] + scale * (here[v][first] - here[v][second]) for v in free}
    # A reflection is its own inverse. It goes further, and so shows a smaller shift.
    reflected = {v: 2 * np.median(here[v], axis=0) - here[v] for v in free}
    density = Batched(model.value_vars, [model.logp()])
    with np.errstate(all="ignore"):
        before, *moved = (
            np.column_stack([*density(x, size), *(x[v].reshape(size, -1) for v in free)])
            for x in (here, here | walked, here | reflected)
        )
        if np.isfinite(before[:, 0]).mean() < 0.9:
            raise foreign("the model rules some of their draws out")
        low, middle, high = np.nanquantile(before, [0.16, 0.5, 0.84], axis=0)
        start, *ends = (np.tanh((x - middle) / (high - low)) for x in (before, *moved))
        accepted = (np.exp(np.minimum(after[:, :1] - before[:, :1], 0)) for after in moved)
        flows = np.hstack(
            [np.nan_to_num(a * (end - start)) for a, end in zip(accepted, ends, strict=True)]
        )
        scores = np.nan_to_num(np.abs(flows.mean(axis=0)) / (flows.std(axis=0) + 1e-6))
    # No column has more effective draws than there are draws, so few need a closer look.
    for k in np.flatnonzero(scores * size**0.5 > _MOST_FLOW):
        if scores[k] * effective_size(flows[None, :, k]) ** 0.5 > _MOST_FLOW:
            raise foreign(
                "they follow another density, as of an earlier version or an approximation"
            )
