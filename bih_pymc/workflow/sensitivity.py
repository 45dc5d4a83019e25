"""Whether the conclusion depends on the prior."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from bih_pymc.errors import ModelError, joined
from bih_pymc.hypotheses import UNCONSTRAINED, Hypotheses
from bih_pymc.priors.prior import Prior, require_positive
from bih_pymc.progress import tracked
from bih_pymc.results import numbers
from bih_pymc.results.canvas import Plot, Style, UserAxes, canvas, label
from bih_pymc.results.decision import is_barred, is_tie, rivals, supported
from bih_pymc.results.findings import Findings
from bih_pymc.results.markup import Document, Table
from bih_pymc.results.paper import cited, introduction, largest_error
from bih_pymc.results.paths import draw_paths
from bih_pymc.results.tabled import Tabled, factor_cells
from bih_pymc.results.verdict import quoted, reservations
from bih_pymc.sources.base import AnyModel
from bih_pymc.workflow.variations import Variations

_AXES = {"width": "Prior width, times the one used", "delta": "delta", "prior": "Prior"}
_VARIED = {
    "width": "the prior's width times {}",
    "delta": "the tolerance delta of ~ at {}",
    "prior": "the prior replaced by {}",
}


def sensitivity(
    model: AnyModel,
    hypotheses: Hypotheses,
    *,
    widths: Sequence[float] = (0.25, 0.5, 1, 2, 4),
    deltas: Sequence[float] | None = None,
    priors: Mapping[str, Prior] | None = None,
    random_seed: int | np.random.Generator | None = None,
    **options: Any,
) -> "Sensitivity":
    """Evaluate hypotheses again under wider, narrower and other priors.

    For a model that you wrote, the widths apply to the priors of the variables that the hypotheses name. The
    chains are reweighted where Pareto k allows it, and the model is fitted again where not.

    Parameters
    ----------
    model, hypotheses
        As in `evaluate`.
    widths : list of float
        Multiples of the prior's spread.
    deltas : list of float, optional
        Values for ``~``; by default half, once and twice `delta`.
    priors : dict, optional
        Other priors by name. By default, for a builder's model, all that suit it.
    random_seed : int or numpy.random.Generator, optional
        One seed gives one answer.
    **options
        Passed to `evaluate`.

    Returns
    -------
    Sensitivity

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> result = bih.sensitivity(model, "con > amn = pat > sim; con > amn > pat = sim", random_seed=1)
    >>> result.summary.split(", and")[0]
    'H2 has the most support under all 13 settings. Its Bayes factor against Hu runs from 1.38 to 24.4'
    """
    widths, deltas = np.ravel(widths).tolist(), np.ravel([] if deltas is None else deltas).tolist()
    for value in (*widths, *deltas):
        require_positive("Each width and delta", value)
    if not isinstance(priors, Mapping | None):
        raise ModelError("priors must be a dict from names to priors.")
    if deltas and options.get("delta") is None:
        options["delta"] = float(np.median(deltas))
    variations = Variations(model, hypotheses, options, np.random.default_rng(random_seed))
    kinds = {
        "width": variations.widths(widths),
        "delta": variations.deltas(deltas),
        "prior": variations.priors(priors),
    }
    calls = [(varied, *item) for varied, kind in kinds.items() for item in kind.items()]
    settings, notes = [], variations.notes
    for varied, value, call in tracked(calls, "Varying the prior"):
        try:
            settings.append(Setting(varied, value, *call()))
        except ModelError as error:
            if varied == "prior" and priors is not None:
                raise
            notes.append(f"Left out {varied} {value}: {str(error).split('. ')[0].rstrip('.')}.")
    if not settings:
        raise ModelError(" ".join(["There is nothing to vary.", *notes]))
    return Sensitivity(settings, notes, is_complete=len(settings) == len(calls))


@dataclass(frozen=True)
class Setting:
    """What was varied, and what came of it."""

    varied: str
    value: str | float
    findings: Findings
    chains: str

    def __str__(self) -> str:
        return f"{self.varied} {self.written_value}"

    @property
    def written_value(self) -> str:
        """The value as a sentence has it."""
        return self.value if isinstance(self.value, str) else f"{self.value:g}"

    @property
    def best(self) -> list[str]:
        """The hypothesis with the largest Bayes factor, which may be Hu, and those that tie with it."""
        names = [*self.findings.hypotheses, UNCONSTRAINED]
        factors = {name: self.findings.rows[name].factor for name in names}
        top = max(factors.values(), key=lambda factor: factor.log_value)
        return [name for name, factor in factors.items() if factor is top or is_tie(top, factor)]


@dataclass(frozen=True, repr=False)
class Sensitivity(Tabled):
    """The result of `sensitivity`, with a `summary` in a sentence and `notes`.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> table = bih.sensitivity(model, "amn = pat", widths=[1, 10], priors={}).table
    >>> table.query("hypothesis == 'H1'").bf_u.round(1).tolist()
    [0.1, 0.8]
    """

    settings: Sequence[Setting]
    left_out: Sequence[str]
    is_complete: bool = True
    """Whether every setting could be evaluated."""

    @property
    def notes(self) -> list[str]:
        """What could not be varied."""
        return list(self.left_out)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each hypothesis under each ``value`` of what was ``varied``."""
        frames = []
        for setting in self.settings:
            frame = setting.findings.tidy(varied=setting.varied, value=setting.value)
            frames.append(frame.assign(chains=setting.chains))
        return pd.concat(frames, ignore_index=True)

    @property
    def summary(self) -> str:
        """Whether the best hypothesis changes, and what the data support under how many settings."""
        wins = Counter(name for setting in self.settings for name in setting.best)
        results = [setting.findings for setting in self.settings]
        sentences = [self._ranking(wins), self._decisions]
        for setting in self.settings:
            if is_barred(setting.findings, setting.best[0]):
                sentences += [f"Under {setting}:", *reservations(setting.findings)]
                break
        caveats = dict.fromkeys(caveat for each in results for caveat in each.caveats)
        return " ".join([*sentences, *caveats])

    @property
    def _decisions(self) -> str:
        """Count the settings by the verdict that `evaluate` gives under each."""
        counts = Counter(supported(setting.findings) for setting in self.settings)
        undecided = counts.pop(None, 0)
        if not counts:
            return "The data decide for a hypothesis under no setting."
        if len(counts) == 1 and not undecided:
            return f"The data support {quoted(str(*counts))} under every setting."
        decided = joined(f"{quoted(str(x))} under {count}" for x, count in counts.most_common())
        rest = f", and do not decide under {undecided}" if undecided else ""
        return f"Of the {len(self.settings)} settings, the data support {decided}{rest}."

    def _ranking(self, wins: Counter[str]) -> str:
        """Say which hypothesis is best under how many settings, and by how much."""
        usual, count = wins.most_common(1)[0]
        if others := [setting for setting in self.settings if usual not in setting.best]:
            odd = "; ".join(f"{quoted(setting.best[0])} under {setting}" for setting in others)
            return (
                f"The best hypothesis changes. It is {quoted(usual)} under {count} of "
                f"{len(self.settings)} settings, but {odd}."
            )
        where = f"all {count} settings" if count > 1 else "the one setting"
        if not self.is_complete:
            where += " that could be evaluated"
        tied = [name for name in wins if name != usual]
        ties = [f"{quoted(name)} ties with it under {wins[name]}" for name in tied]
        lead = "has the most support"
        if any(is_barred(setting.findings, usual) for setting in self.settings):
            lead = "has the largest Bayes factor"
        told = ", and ".join([f"{quoted(usual)} {lead} under {where}", *ties]) + "."
        if usual == UNCONSTRAINED:
            return told
        told += f" Its Bayes factor against Hu {self._span(usual, [UNCONSTRAINED])}"
        opponents = rivals(self.settings[0].findings, usual)
        if opponents and (span := self._span(usual, opponents)):
            told += f", and that against its best rival {span}"
        return f"{told}."

    def _span(self, name: str, others: Sequence[str]) -> str:
        """Say where a Bayes factor against the best of some rows lies; nothing if bounds leave that open."""
        found = [setting.findings.against_best(name, others) for setting in self.settings]
        factors = sorted(filter(None, found), key=lambda factor: factor.log_value)
        if len(factors) < len(found):
            return ""
        low, high = (numbers.value(factors[k], 3) for k in (0, -1))
        return f"stays at {low}" if low == high else f"runs from {low} to {high}"

    @property
    def _data(self) -> list[str]:
        def words(findings: Findings) -> set[str]:
            # An edited model may list its parameters in another order.
            return set(findings.data.replace(",", "").split())

        first = self.settings[0].findings
        others = [str(each) for each in self.settings if words(each.findings) != words(first)]
        told = f"Data: {first.data}."
        if others:
            told += f" The variances are modelled otherwise under {', '.join(others)}."
        return [told]

    @property
    def _shown(self) -> pd.DataFrame:
        results = {str(setting): setting.findings for setting in self.settings}
        return factor_cells(results, UNCONSTRAINED)

    def report(self, format: Literal["markdown", "latex"] = "markdown") -> str:
        """Write a paragraph for a paper, with a table of the Bayes factors, and references.

        It says what was varied and whether the best hypothesis changes. `Evaluation.report` states
        the prior of which the widths are multiples.

        Parameters
        ----------
        format : {"markdown", "latex"}
            The LaTeX needs no package.

        Returns
        -------
        str

        Examples
        --------
        >>> import bih_pymc as bih
        >>> model = bih.anova_from_stats(bih.load_dataset("did"))
        >>> result = bih.sensitivity(model, "amn = pat", widths=[0.5, 1, 2], priors={})
        >>> "the prior's width times 0.5, 1 and 2" in result.report()
        True
        """
        results = [setting.findings for setting in self.settings]
        references = sorted({reference for each in results for reference in each.references})
        values: dict[str, list[str]] = {}
        for setting in self.settings:
            values.setdefault(setting.varied, []).append(setting.written_value)
        ways = [f"with {_VARIED[varied].format(joined(x))}" for varied, x in values.items()]
        paragraph = [
            *introduction(results[0]),
            f"To see whether the conclusion depends on the prior, we computed the Bayes factors "
            f"{', and '.join(ways)} ({cited(references)}).",
            self.summary,
            largest_error(each.rows[name].factor for each in results for name in each.hypotheses),
        ]
        shown = self._shown
        cells = [["Setting", *shown.columns], *map(list, shown.itertuples())]
        key = "Each entry is the Bayes factor of the column's hypothesis against Hu, the unconstrained model."
        table = Table("Bayes factors by prior", cells, " ".join([key, *self._data, *self.notes]))
        return Document(" ".join(paragraph), [table], {}, references).written(format)

    def plot(self, ax: UserAxes = None) -> Plot:
        """Draw the Bayes factors, with a panel for each thing varied; return the `PlotCollection`."""
        kinds = list(dict.fromkeys(setting.varied for setting in self.settings))
        collection, axes = canvas(len(kinds), (2 + 3.6 * len(kinds), 4.4), ax, sharey=True)
        panels = []
        for axis, varied in zip(axes, kinds, strict=True):
            shown = [setting for setting in self.settings if setting.varied == varied]
            slant: Style = {"rotation": 40, "ha": "right"} if varied == "prior" else {}
            ticks = [label(setting.value, 24, 1) for setting in shown]
            axis.set_xticks(range(len(shown)), ticks, fontsize="small", **slant)
            axis.set_xlabel(_AXES[varied])
            results = dict(enumerate(setting.findings for setting in shown))
            panels.append((axis, results, varied != "prior"))
        draw_paths(panels, UNCONSTRAINED)
        return collection
