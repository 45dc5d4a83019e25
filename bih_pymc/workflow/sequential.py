"""Evidence as the rows accumulate."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd

from bih_pymc.data.columns import require_frame
from bih_pymc.data.frames import as_pandas
from bih_pymc.errors import DataError, HypothesisError, ModelError
from bih_pymc.evaluation.evaluate import evaluate
from bih_pymc.evaluation.result import Evaluation
from bih_pymc.hypotheses import Hypotheses, Role
from bih_pymc.progress import tracked
from bih_pymc.results.canvas import Plot, UserAxes, canvas
from bih_pymc.results.findings import Findings
from bih_pymc.results.paths import draw_paths
from bih_pymc.results.tabled import Tabled, factor_cells
from bih_pymc.results.verdict import conclusion, quoted, reservations
from bih_pymc.sources.base import AnyModel, read_all
from bih_pymc.sources.dispatch import source_of
from bih_pymc.workflow.thresholds import Threshold

_MOST_SHOWN = 10
"""The interim analyses in the printed table, beside those that cross a threshold. `table` has all."""
_LACKING = "Not all groups or labels have appeared yet."


def sequential(
    build: Callable[[Any], AnyModel],
    data: Any,
    hypotheses: Hypotheses,
    *,
    looks: int | Iterable[int] = 50,
    threshold: float = 10.0,
    against: Literal["complement", "Hu", "rival"] = "complement",
    random_seed: int | np.random.Generator | None = None,
    **options: Any,
) -> "Sequential":
    """Evaluate hypotheses on the first rows of a frame, and then on more and more of them.

    A prior that is set from the data is set anew at each look.

    Parameters
    ----------
    build : callable
        Maps the first rows, in a frame of the same kind as `data`, to a model.
    data : DataFrame
        The rows, in the order in which they came in.
    hypotheses : str, list or dict
        As in `evaluate`.
    looks : int or list of int
        How many evenly spaced looks to take, or the number of rows at each. The last has all rows.
    threshold : float
        The Bayes factor, for a hypothesis or against it, whose first crossing is reported.
    against : {"complement", "Hu", "rival"}
        What each hypothesis is compared with; ``"rival"`` is the best of the others.
    random_seed : int or numpy.random.Generator, optional
        Each look starts from it, so the last equals `evaluate` with the same seed.
    **options
        Passed to `evaluate`.

    Returns
    -------
    Sequential

    Examples
    --------
    >>> import bih_pymc as bih
    >>> data = bih.load_dataset("blood_pressure_synthetic").query("outcome == 'dbp'")
    >>> def build(rows):
    ...     return bih.regression("stress ~ baseline", rows)
    >>> result = bih.sequential(build, data, "baseline > 0", looks=[2, 20])
    >>> result.summary
    'With a threshold of 10 against its complement: H1 first passed it at 20 rows.'
    """
    require_frame(as_pandas(data))
    if not callable(build) or hasattr(build, "free_RVs"):
        raise ModelError(
            'build must map a frame to a model: lambda rows: bih.anova("y ~ g", rows).'
        )
    if "idata" in options:
        raise ModelError("Each look needs chains of its own, so leave idata= out.")
    level, sizes = Threshold(threshold, against), _sizes(looks, len(data))

    def meaning(model: AnyModel) -> list[str]:
        source = source_of(model, prior=options.get("prior"))
        source, read = read_all(source, hypotheses, options.get("delta"), options.get("define"))
        level.require_rival(len(read))
        names = source.parameters.names
        # Whether the groups share one variance is decided anew at each look.
        variances = {names[k] for k in source.parameters.with_role(Role.VARIANCE, Role.NUISANCE)}
        named = (names[k] for hypothesis in read for k in hypothesis.parameters)
        from_data = source.family.parameters.names if source.family else ()
        return [name for name in (*from_data, *named) if name not in variances]

    def look(model: AnyModel) -> Evaluation:
        result = evaluate(model, hypotheses, random_seed=copy.deepcopy(random_seed), **options)
        result.weighed.require_all()
        return result

    # All rows go first, so that a mistake is raised, not taken for too little data.
    whole = build(data[:])
    names, final = meaning(whole), look(whole)
    results: dict[int, Findings] = {}
    skipped: dict[int, str] = {}
    for size in tracked(sizes[:-1], "Looking"):
        try:
            if meaning(model := build(data[:size])) != names:
                # `increasing(mu)`, or a contrast with the first level, would be another hypothesis.
                raise DataError(_LACKING)
            results[size] = look(model).weighed
        except HypothesisError:
            skipped[size] = _LACKING
        except (DataError, ModelError) as error:
            skipped[size] = str(error).splitlines()[0]
    first, last = next(iter(results.values()), None), final.weighed
    # Only a builder's sample size is sure to count the rows.
    is_counted = final.diagnosis.source.family is not None
    if first and first.sample == last.sample and (is_counted or first.rows == last.rows):
        raise ModelError(
            "The first look has the same data as the last. Does build use the frame it is given?"
        )
    return Sequential(results | {len(data): last}, skipped, level, final)


def _sizes(looks: int | Iterable[int], rows: int) -> list[int]:
    if isinstance(looks, Integral) and int(looks) >= 1:
        count = min(int(looks), rows)
        return [-(-rows * k // count) for k in range(1, count + 1)]
    sizes = list(looks) if isinstance(looks, Iterable) else [looks]
    if not all(isinstance(size, Integral) and 1 <= int(size) <= rows for size in sizes):
        raise ModelError(f"looks must be a count, or numbers of rows from 1 to {rows:,}.")
    return sorted({*map(int, sizes), rows})


@dataclass(frozen=True, repr=False)
class Sequential(Tabled):
    """The result of `sequential`. ``final`` is the `Evaluation` of all rows.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> data = bih.load_dataset("blood_pressure_synthetic").query("outcome == 'dbp'")
    >>> def build(rows):
    ...     return bih.regression("stress ~ baseline", rows)
    >>> result = bih.sequential(build, data, "baseline < 0", looks=[20])
    >>> result.crossings.to_dict("index")
    {'H1': {'n': 20, 'direction': 'against'}}
    """

    looks: Mapping[int, Findings]
    skipped: Mapping[int, str]
    threshold: Threshold
    final: Evaluation

    @property
    def table(self) -> pd.DataFrame:
        """A row for each hypothesis after ``n`` rows; ``skipped`` says why a look has no numbers."""
        names = list(self.final.findings.rows)
        frames = [look.tidy(n=size).assign(skipped="") for size, look in self.looks.items()]
        frames += [
            pd.DataFrame({"n": size, "hypothesis": names, "skipped": reason})
            for size, reason in self.skipped.items()
        ]
        return pd.concat(frames).sort_values("n", kind="stable", ignore_index=True)

    def _sides(self, name: str) -> dict[int, int]:
        level = self.threshold
        return {n: level.side(look.against(name, level.against)) for n, look in self.looks.items()}

    @property
    def crossings(self) -> pd.DataFrame:
        """The first look at which the evidence was ``"for"`` or ``"against"`` each hypothesis."""
        rows = {}
        for name in self.final.hypotheses:
            crossed = ((n, side) for n, side in self._sides(name).items() if side)
            size, side = next(crossed, (None, 0))
            rows[name] = size, {1: "for", -1: "against", 0: ""}[side]
        table = pd.DataFrame.from_dict(rows, "index", columns=["n", "direction"])
        return table.astype({"n": "Int64"})

    @property
    def summary(self) -> str:
        """When each hypothesis first crossed the threshold, and what speaks against that at the end."""
        told = []
        for name, size, direction in self.crossings.itertuples():
            if not direction:
                told.append(f"{quoted(name)} has not crossed it")
                continue
            sides = self._sides(name)
            went = "passed it" if direction == "for" else f"fell below 1/{self.threshold.value:g}"
            since = "" if sides[size] == sides[max(sides)] else ", but has not stayed there"
            told.append(f"{quoted(name)} first {went} at {size:,} rows{since}")
        last, sentences = (
            self.final.findings,
            [f"With a threshold of {self.threshold}: {'; '.join(told)}."],
        )
        if barred := reservations(last):
            sentences += ["At the last look:", *barred]
        return " ".join([*sentences, *last.caveats])

    @property
    def notes(self) -> list[str]:
        """What the reader should know of the looks, and the notes of the last."""
        notes = []
        if last := max(self.skipped, default=0):
            skipped = f"Skipped {len(self.skipped)} of the looks, the last at {last:,} rows."
            notes.append(f"{skipped} {self.skipped[last]}")
        if len({look.prior for look in self.looks.values()}) > 1:
            notes.append(
                "The prior is set from the data at each look. For one prior throughout, fix its "
                "mean and sd beforehand."
            )
        return [
            *notes,
            f"At the last look: {conclusion(self.final.findings)[0]}",
            *self.final.notes,
        ]

    @property
    def _data(self) -> list[str]:
        return [f"Data at the last look: {self.final.findings.data}."]

    @property
    def _shown(self) -> pd.DataFrame:
        sizes = list(self.looks)
        some = {*sizes[:: -(1 + len(sizes) // _MOST_SHOWN)], *self.crossings.n.dropna()}
        looks = {f"{n:,} rows": self.looks[n] for n in sorted(some)}
        return factor_cells(looks, self.threshold.against)

    def plot(self, ax: UserAxes = None) -> Plot:
        """Draw the evidence, with a ring at each first crossing; return the `PlotCollection`."""
        collection, (axis,) = canvas(1, (8.5, 4.4), ax)
        level = self.threshold
        draw_paths([(axis, self.looks, True)], level.against, [level.log_value, -level.log_value])
        for name, size in self.crossings.n.dropna().items():
            if factor := self.looks[size].against(str(name), level.against):
                axis.plot(size, factor.log_value, "ko", markersize=15, markerfacecolor="none")
        axis.plot(list(self.skipped), [0] * len(self.skipped), "x", color="0.45")
        key = "; a cross is a skipped look" if self.skipped else ""
        axis.set_title(f"A ring is a first crossing{key}", fontsize="medium")
        axis.set_xlabel("Rows")
        return collection
