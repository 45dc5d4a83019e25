"""New chains for a centred hierarchy whose own are stuck in its funnel.

NUTS cannot follow effects that narrow with their SD, and data in which everyone has much the same effect
lead there. So it is run on the same posterior in the coordinates of `centring.py`, which have no funnel,
and its draws are taken back to the model's variables.
"""

import numpy as np
import pymc as pm
import xarray as xr

from bih_pymc.graphs.centring import is_centred
from bih_pymc.graphs.chains import Chains, Sampler, reaches, storable
from bih_pymc.graphs.trees import completed, dataset


def without_funnel(stuck: Chains, sampler: Sampler) -> Chains:
    """Go on from where some chains ended. They stand if that cannot be done, or if it loses a mode."""
    view, (count, length) = stuck.view, stuck.shape
    if view.model.discrete_value_vars or not any(is_centred(view, v) for v in stuck.variables):
        return stuck
    if (density := stuck.density([])) is None:
        return stuck
    ends = density.points_at(stuck.at(length * np.arange(1, count + 1) - 1), count)
    with pm.Model(model=None) as model:
        pm.Potential("density", density.graph_at(pm.Flat("point", shape=ends.shape[1])))
    sampled = sampler.run(model, [{"point": end} for end in ends])
    points = sampled["posterior"]["point"].to_numpy().reshape(stuck.size, -1)
    arrays = completed(view, density.draws(points), stuck.shape)
    # The sampler's other statistics are those of the other coordinates.
    groups = {
        "posterior": dataset(view.model, {storable(name): x for name, x in arrays.items()}),
        "sample_stats": sampled["sample_stats"].to_dataset()[["diverging"]],
    }
    data = {name: group for name, group in stuck.idata.children.items() if name.endswith("_data")}
    idata = view.as_stored(xr.DataTree.from_dict(groups | data))
    names = [v.name for v in stuck.variables if v.name in stuck.idata["posterior"]]
    return Chains.of_posterior(view, idata) if reaches(idata, stuck.idata, names) else stuck
