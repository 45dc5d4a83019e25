"""Whether chains have converged, by ArviZ's R-hat, effective sample size and divergences.

The first two are those of Vehtari, Gelman, Simpson, Carpenter & Bürkner (2021).
"""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import xarray as xr

from bih_pymc.errors import ModelError

_MOST_CHECKED = 100
"""Evenly spaced elements of each variable. Thousands of effects would take longer than sampling."""
_DOUBTFUL_R_HAT, _DOUBTFUL_SIZE = 1.01, 400
"""The limits that Vehtari et al. recommend. Past them a result carries a warning."""
_WORST_R_HAT, _LEAST_SIZE = 1.05, 100
"""Past these looser ones the Monte Carlo error itself is unreliable, and the chains are refused."""
_MOST_DIVERGENT = 0.02
"""A few divergences are common in hierarchies. A larger share suggests a region that is left out."""
_STEP_PREFIX = re.compile(r"^sampler_\d+__")
"""A `ZarrTrace` keeps the statistics of each step method apart by this."""


def sampler_statistics(idata: xr.DataTree) -> dict[str, list[xr.DataArray]]:
    """Return, under each statistic's own name, all the arrays that record it."""
    statistics: dict[str, list[xr.DataArray]] = {}
    if "sample_stats" in idata.children:
        for name, values in idata["sample_stats"].data_vars.items():
            statistics.setdefault(_STEP_PREFIX.sub("", str(name)), []).append(values)
    return statistics


@dataclass(frozen=True)
class Diagnostics:
    """The worst value of each measure, with the variable that has it."""

    chains: int
    draws: int
    r_hat: tuple[float, str]
    size: tuple[float, str]
    divergences: int
    has_hard_boundary: bool = False
    """Whether the density drops to zero somewhere, where a divergence is a mere rejection."""

    @classmethod
    def of(
        cls, idata: xr.DataTree, names: Collection[str], has_hard_boundary: bool = False
    ) -> "Diagnostics":
        """Check some variables of the posterior."""
        from arviz_stats.base import array_stats  # Slow to import; the exact routes do without.

        chains, draws = idata["posterior"].sizes["chain"], idata["posterior"].sizes["draw"]
        r_hats, sizes = [], []
        for name in names:
            values = idata["posterior"][name].transpose("chain", "draw", ...).to_numpy()
            values = np.moveaxis(values.reshape(chains, draws, -1), -1, 0).astype(float)
            values = values[np.ptp(values, axis=(1, 2)) > 0]
            values = values[:: max(math.ceil(len(values) / _MOST_CHECKED), 1)]
            if len(values) and draws >= 8:
                even = values[..., draws % 2 :]
                halves = values if chains > 1 else even.reshape(len(values), 2, -1)
                with np.errstate(all="ignore"):
                    r_hats.append((np.nan_to_num(array_stats.rhat(halves), nan=1).max(), name))
                    sizes.append((np.nan_to_num(array_stats.ess(values)).min(), name))
        divergences = sum(int(x.sum()) for x in sampler_statistics(idata).get("diverging", ()))
        worst = max(r_hats, default=(1.0, "")), min(sizes, default=(0.0, "every variable"))
        return cls(chains, draws, *worst, divergences, has_hard_boundary)

    @property
    def chains_disagree(self) -> bool:
        return self.r_hat[0] > _WORST_R_HAT

    @property
    def faults(self) -> list[str]:
        """What makes the chains unusable."""
        (r_hat, least_mixed), (size, slowest), faults = self.r_hat, self.size, []
        if self.chains_disagree:
            faults.append(f"R-hat is {r_hat:.3g} for {least_mixed}")
        if size < _LEAST_SIZE:
            faults.append(f"the effective sample size is {size:.0f} for {slowest}")
        diverged = self.divergences > _MOST_DIVERGENT * self.chains * self.draws
        if diverged and not self.has_hard_boundary:
            faults.append(f"{self.divergences:,} draws diverged")
        return faults

    def require_convergence(self) -> None:
        """Refuse chains that have not converged."""
        if self.faults:
            raise ModelError(
                f"The chains have not converged: {', and '.join(self.faults)}. A Bayes factor from "
                "them could be far off. Sample longer, raise target_accept or reparameterise, and "
                "pass the new chains as idata=."
            )

    def __str__(self) -> str:
        doubtful = self.r_hat[0] > _DOUBTFUL_R_HAT or self.size[0] < _DOUBTFUL_SIZE
        doubt = " That is not clean, and the errors may be too small: sample again with more care."
        if not doubtful and (self.has_hard_boundary or not self.divergences):
            doubt = ""
        return (
            f"The chains ({self.chains} x {self.draws:,} draws) have an R-hat up to "
            f"{self.r_hat[0]:.3f}, an effective sample size of at least {self.size[0]:,.0f} and "
            f"{self.divergences:,} divergences.{doubt}"
        )
