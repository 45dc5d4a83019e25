"""The samplers' statistics in a tree of draws, however the trace stored them."""

import re

import xarray as xr

_STEP_PREFIX = re.compile(r"^sampler_\d+__")
"""A `ZarrTrace` keeps the statistics of each step method apart by this."""


def sampler_statistics(idata: xr.DataTree) -> dict[str, list[xr.DataArray]]:
    """Return, under each statistic's own name, all the arrays that record it."""
    statistics: dict[str, list[xr.DataArray]] = {}
    if "sample_stats" in idata.children:
        for name, values in idata["sample_stats"].data_vars.items():
            statistics.setdefault(_STEP_PREFIX.sub("", str(name)), []).append(values)
    return statistics
