"""Check that the user's chains were drawn from the model as it now stands.

1. Any data that are stored with the chains must be the model's.
2. The log density that the sampler recorded must be the model's, up to a constant.
3. Where none was recorded, a Metropolis step under the model's density must leave the draws'
   distribution as it is.
"""

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from bih_pymc.graphs.batches import Batched, constant_value
from bih_pymc.graphs.chains import Chains, foreign, in_model_order
from bih_pymc.graphs.diagnostics import sampler_statistics
from bih_pymc.graphs.stamps import OTHER_STEP
from bih_pymc.graphs.supports import has_point_masses, is_angle
from bih_pymc.hypotheses import Array
from bih_pymc.probability.draws import effective_size
from bih_pymc.probability.resampling import spaced_indices

_CHECKED_DRAWS = 7
"""Another density shows at almost any draw. The median of a few is safe from one that is rounded."""
_MOVED_DRAWS = 4_000
"""All of PyMC's default chains. Longer ones are thinned, to bound the time."""
_MOST_Z = 6.0
"""In standard errors. So large a z does not occur by chance, even among thousands of tested means."""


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
    if "observed_data" in groups:
        for variable in model.observed_RVs:
            if (seen := groups["observed_data"].dataset.get(variable.name)) is None:
                raise foreign(f"they were drawn without {variable.name!r}")
            _require_same(seen, model, model.rvs_to_values[variable])
    if model.data_vars and "constant_data" in groups:
        used = set(ancestors([*model.basic_RVs, *model.potentials]))
        for data in model.data_vars:
            if data in used and data.name in groups["constant_data"]:
                _require_same(groups["constant_data"].dataset[data.name], model, data)


def _require_same(stored: xr.DataArray, model: pm.Model, values: Variable) -> None:
    seen, data = in_model_order(stored, model).to_numpy(), constant_value(values)
    if seen.size != np.size(data) or not np.allclose(seen.ravel(), np.ravel(data), 1e-6, 0, True):
        hint = "as also after predicting for new data without predictions=True"
        raise foreign(f"they hold other values of {stored.name!r}, {hint}")


def recorded_density(chains: Chains) -> Array | None:
    """Return the sampler's log density of each draw. PyMC leaves it at zero unless NUTS steps last."""
    values = _recorded(chains, "lp", "logp", "model_logp")
    return values if values is not None and values.any() else None


def _recorded(chains: Chains, *names: str) -> Array | None:
    stats = sampler_statistics(chains.idata)
    recorded = next((stats[name] for name in names if name in stats), [])
    if len(recorded) != 1 or recorded[0].ndim != 2:
        return None
    values = recorded[0].transpose("chain", "draw").to_numpy()
    return values.ravel() if values.shape == chains.shape else None


def require_same_density(chains: Chains, recorded: Array) -> None:
    """Refuse chains whose recorded log density is not the model's, up to a constant."""
    model = chains.view.model
    chosen = np.linspace(0, recorded.size - 1, _CHECKED_DRAWS).astype(int)
    points = chains.view.to_sampler_scale(model.free_RVs).few(chains.at(chosen), _CHECKED_DRAWS)
    inputs = dict(zip(model.value_vars, points, strict=True))
    (logp,) = Batched(model.value_vars, [model.logp()]).few(inputs, _CHECKED_DRAWS)
    # Some samplers record the energy, which has the opposite sign.
    differences = logp + np.array([[-1], [1]]) * recorded[chosen]
    deviations = np.median(np.abs(differences - np.median(differences, axis=1)[:, None]), axis=1)
    if deviations.min() > 1e-3 + 1e-6 * np.abs(logp).max():
        raise foreign("their log density differs from the model's")


def _require_same_energy(chains: Chains, chosen: NDArray[np.intp], logp: Array, size: int) -> None:
    """Check chains in which NUTS moved all `size` continuous values, and other steps the discrete ones.

    The energy that NUTS records, plus the log density, is kinetic: on average a half for each value.
    """
    stats, energy = sampler_statistics(chains.idata), _recorded(chains, "energy")
    others = sum(x.size for x in stats.get("accept", ())) / chains.size
    discrete = chains.view.model.discrete_value_vars
    is_usual = {"nstep_in", OTHER_STEP}.isdisjoint(stats) and others <= len(discrete)
    if energy is not None and is_usual and discrete:
        excess = energy[chosen] + logp - size / 2
        if abs(excess.mean()) > _MOST_Z * excess.std() / effective_size(excess[None]) ** 0.5:
            raise foreign("their log density differs from the model's")


def _reflected(draws: Array) -> Array:
    """Reflect each half of the draws about the median of the other half.

    A draw pulls its own median a little. Over many parameters that adds up, and breaks the balance.
    """
    halves = np.array_split(draws, 2)
    pairs = zip(halves, halves[::-1], strict=True)
    return np.concatenate([2 * np.median(other, axis=0) - half for half, other in pairs])


def require_balance(chains: Chains) -> None:
    """Refuse draws that a Metropolis step under the model's density would move on average.

    True posterior draws are in detailed balance, so the step changes the mean of no function of
    them. That needs no gradient, and holds at hard boundaries and jumps in the density too.
    """
    model, rng = chains.view.model, np.random.default_rng(0)
    size = min(chains.size, _MOVED_DRAWS)
    chosen = spaced_indices(chains.size, size, rng)
    here = chains.view.sampler_values(chains.at(chosen), size)
    movable = (v for v in model.free_RVs if not (has_point_masses(model, v) or is_angle(model, v)))
    free = [model.rvs_to_values[v] for v in movable]
    if not free:
        return
    # Differences of draws are symmetric steps with the posterior's shape.
    first, second = rng.integers(size, size=(2, size))
    scale = sum(here[v][0].size for v in free) ** -0.5
    walked = {v: here[v] + scale * (here[v][first] - here[v][second]) for v in free}
    # A reflection is its own inverse. It goes further, and so shows a smaller shift.
    reflected = {v: _reflected(here[v]) for v in free}
    density = Batched(model.value_vars, [model.logp()])
    with np.errstate(all="ignore"):
        before, *moved = (
            np.column_stack([*density(x, size), *(x[v].reshape(size, -1) for v in free)])
            for x in (here, here | walked, here | reflected)
        )
        if np.isfinite(before[:, 0]).mean() < 0.9:
            raise foreign("the model rules some of their draws out")
        continuous = sum(here[v][0].size for v in model.continuous_value_vars)
        _require_same_energy(chains, chosen, before[:, 0], continuous)
        low, middle, high = np.nanquantile(before, [0.16, 0.5, 0.84], axis=0)
        start, *ends = (np.tanh((x - middle) / (high - low)) for x in (before, *moved))
        accepted = (np.exp(np.minimum(after[:, :1] - before[:, :1], 0)) for after in moved)
        changes = [chance * (end - start) for chance, end in zip(accepted, ends, strict=True)]
        mean_changes = np.nan_to_num(np.hstack(changes))
        scores = np.nan_to_num(
            np.abs(mean_changes.mean(axis=0)) / (mean_changes.std(axis=0) + 1e-6)
        )
    # No column has more effective draws than there are draws, so few need a closer look.
    suspects = np.flatnonzero(scores * size**0.5 > _MOST_Z)
    if any(scores[k] * effective_size(mean_changes[None, :, k]) ** 0.5 > _MOST_Z for k in suspects):
        raise foreign("they follow another density, as of an earlier version or an approximation")
