"""The result of planning a sample size."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bih_pymc.results.canvas import RULE, Plot, UserAxes, canvas, label, legend, look
from bih_pymc.results.numbers import from_log
from bih_pymc.results.tabled import Tabled
from bih_pymc.results.verdict import quoted
from bih_pymc.workflow.replications import Counts
from bih_pymc.workflow.thresholds import Threshold


@dataclass(frozen=True, repr=False)
class Plan(Tabled):
    """The result of `plan_sample_size`. ``n`` is the size that serves all populations, or None.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> plan = bih.plan_sample_size({"H1": {"a": 1, "b": 0}}, "a > b", sd=1, against="Hu", replications=20)
    >>> print(plan.summary)
    No sample size will do for H1: its Bayes factor has a ceiling of 2.00, and the threshold is 10 against Hu.
    """

    n: int | None
    counts: Mapping[str, Mapping[int, Counts]]
    threshold: Threshold
    power: float
    replications: int
    unit: str

    @property
    def table(self) -> pd.DataFrame:
        """The ``power`` and the chance of ``misleading`` evidence, by ``population`` and ``n``."""
        rows = [
            {"population": name, "n": n}
            | self._share("power", tally.passed)
            | self._share("misleading", tally.misled)
            | {"failed": len(tally.failures)}
            for name, sizes in self.counts.items()
            for n, tally in sorted(sizes.items())
        ]
        return pd.DataFrame(rows)

    def _share(self, name: str, hits: int) -> dict[str, float]:
        # Half a hit is added, so that a count of none is not taken as certain.
        share = (hits + 0.5) / (self.replications + 1)
        error = math.sqrt(share * (1 - share) / self.replications)
        return {name: hits / self.replications, f"mcse_{name}": error}

    @property
    def failures(self) -> pd.DataFrame:
        """The ``error`` of each ``replication`` that failed."""
        rows = [
            (name, n, *failure)
            for name, sizes in self.counts.items()
            for n, tally in sorted(sizes.items())
            for failure in tally.failures
        ]
        return pd.DataFrame(rows, columns=["population", "n", "replication", "error"])

    @property
    def summary(self) -> str:
        """The sample size, or why there is none."""
        if self.n is None:
            return " ".join(filter(None, map(self._why_not, self.counts)))
        return (
            f"With n = {self.n:,}{self.unit}, the true hypothesis passes a Bayes factor of "
            f"{self.threshold} with a probability of at least {self.power:g}."
        )

    def _why_not(self, name: str) -> str:
        size = max(self.counts[name])
        tally = self.counts[name][size]
        if tally.is_hopeless(self.replications):
            reason = "a rival with a further equality is true as well"
            if tally.log_ceiling > -math.inf:
                reason = f"{_ceiling(tally)}, and the threshold is {self.threshold}"
            return f"No sample size will do for {quoted(name)}: {reason}."
        capped = any(other[size].is_hopeless(self.replications) for other in self.counts.values())
        if capped or tally.passed >= self.power * self.replications:
            return ""
        remedy = "Raise largest= to look further."
        if tally.log_ceiling > -math.inf and tally.capped > (1 - self.power) * self.replications:
            remedy = f"At that size {_ceiling(tally)}."
        return (
            f"{quoted(name)} does not reach a probability of {self.power:g} by n = {size:,}{self.unit}, "
            f"where it is {tally.passed / self.replications:.2f}. {remedy}"
        )

    @property
    def notes(self) -> list[str]:
        """How many studies were simulated, and how many of them failed."""
        notes = [
            f"Each size had {self.replications:,} simulated studies; ± is the standard error. Evidence "
            f"misleads if the true hypothesis's Bayes factor is below 1/{self.threshold.value:g}."
        ]
        least = self.table.groupby("n").power.min()
        if self.n == least.index[0]:
            notes.append("The smallest size that was tried is enough.")
        elif self.n:
            margin = 2 * math.sqrt(self.power * (1 - self.power) / self.replications)
            sizes = np.interp(self.power + np.array([-margin, margin]), least.cummax(), least.index)
            between = f"between {sizes[0]:,.0f} and {sizes[1]:,.0f}"
            notes.append(f"Within two errors of the simulation, n lies {between}.")
        if len(failures := self.failures):
            notes.append(
                f"{len(failures):,} simulated studies failed, and count as not passing. `failures` "
                f"lists them. The first: {failures.error[0].splitlines()[0]}"
            )
        return notes

    @property
    def _shown(self) -> pd.DataFrame:
        table = self.table
        there = table[table.n == (self.n or table.n.max())].set_index("population")
        cells = {
            name.capitalize(): there[name].map("{:.3f}".format)
            + there[f"mcse_{name}"].map(" ±{:.3f}".format)
            for name in ("power", "misleading")
        }
        return pd.DataFrame({"n": there.n, **cells}).rename_axis(index=None, columns="True")

    def plot(self, ax: UserAxes = None) -> Plot:
        """Draw the power and the chance of misleading evidence; return the `PlotCollection`."""
        collection, axes = canvas(2, (10, 4.2), ax, width_ratios=[3, 2])
        for axis, column in zip(axes, ("power", "misleading"), strict=True):
            handles = []
            for k, (_, rows) in enumerate(self.table.groupby("population", sort=False)):
                errors = 2 * rows[f"mcse_{column}"]
                handles.append(axis.errorbar(rows.n, rows[column], errors, markersize=4, **look(k)))
            axis.set(xlabel=f"n{self.unit}", ylim=(0, 1 if column == "power" else None))
            if self.table.n.max() > 50 * self.table.n.min():
                axis.set_xscale("log")
        axes[0].axhline(self.power, **RULE)
        if self.n:
            axes[0].axvline(self.n, linestyle=":", **RULE)
        axes[0].set_ylabel(label(f"Probability of a Bayes factor above {self.threshold}", 36))
        axes[1].set_ylabel(f"Probability of one below 1/{self.threshold.value:g}")
        legend(axes[1], handles, [f"{name} is true" for name in self.counts])
        return collection


def _ceiling(tally: Counts) -> str:
    return f"its Bayes factor has a ceiling of {from_log(tally.log_ceiling, 3)}"
