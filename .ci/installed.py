"""Run a study through the installed package, with nothing but its required dependencies."""

import importlib.util
import math
from pathlib import Path

import pymc as pm

import bih_pymc as bih

assert Path(__file__).parents[1] not in Path(bih.__file__).parents, "The checkout was imported."
assert not any(map(importlib.util.find_spec, ["statsmodels", "bambi", "polars", "dask", "nutpie"]))
assert all(getattr(bih, name) for name in bih.__all__)

amnesia = bih.anova_from_stats(bih.load_dataset("did"))
result = bih.evaluate(amnesia, "con > amn > pat = sim; con > amn > pat > sim", random_seed=1)
assert round(result.bayes_factor("H1", "Hu"), 2) == 6.04
result.plot().savefig("evidence.png")
result.save("result.json")
assert bih.load_result("result.json").report() == result.report()
bih.sample(amnesia, "con > amn", random_seed=1).to_netcdf("draws.nc")
assert bih.goric(amnesia, "con > amn").table.penalty["H1"] == 3.5

rows = bih.load_dataset("blood_pressure_synthetic").query("outcome == 'dbp'")
slope = bih.regression("stress ~ C(group) + baseline", rows)
assert round(bih.evaluate(slope, "baseline > 0").bayes_factor("H1", "Hu"), 2) == 2

with pm.Model() as model:
    pm.Normal("y", pm.Normal("b"), 1, observed=[1.0])
row = bih.evaluate(model, "b = 0", random_seed=1, progressbar=False).table.loc["H1"]
assert abs(row.log_bf_u - (math.log(2) / 2 - 0.25)) < 4 * row.mcse_u + 1e-3
