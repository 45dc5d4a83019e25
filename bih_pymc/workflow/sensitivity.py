"""Whether the conclusion depends on the prior."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bih_pymc import priors as known
from bih_pymc.constrained.geometry import direct_sources
from bih_pymc.errors import ModelError, listing
from bih_pymc.evaluation.built import Built
from bih_pymc.evaluation.evaluate import evaluate
from bih_pymc.evaluation.result import Evaluation
from bih_pymc.evaluation.stored import Stored
from bih_pymc.evaluation.subjects import subject_of
from bih_pymc.graphs.bambi import is_bambi, with_backend
from bih_pymc.graphs.chains import Chains
from bih_pymc.graphs.widening import can_widen, reweighted, widened
from bih_pymc.hypotheses.hypothesis import UNCONSTRAINED
from bih_pymc.hypotheses.reader import Hypotheses, read_hypotheses
from bih_pymc.priors.prior import Prior, require_positive, suited_to
from bih_pymc.progress import tracked
from bih_pymc.report.canvas import canvas, label, legend, log_axis, look, reach
from bih_pymc.report.display import Tabled
from bih_pymc.report.numbers import factor_text, from_log

type Setting = tuple[str, object, Callable[[], tuple[Evaluation, str]]]

_KEPT = ["bf_u", "log_bf_u", "mcse_u", "bf_c", "log_bf_c", "mcse_c", "pmp", "pmp_u"]
_AXES = {"width": "Prior width, times the one used", "delta": "delta", "prior": "Prior"}


def sensitivity(
    model: Any,
    hypotheses: Hypotheses,
    *,
    widths: Sequence[float] = (0.25, 0.5, 1, 2, 4),
    deltas: Sequence[float] | None = None,
    priors: Mapping[str, Prior] | None = None,
    random_seed: int | np.random.Generator | None = None,
    **options: Any,
) -> "Sensitivity":
    """Evaluate hypotheses again under wider, narrower and other priors.

    For your own model the widths apply to the priors of the variables that the hypotheses name. The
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
    >>> bih.sensitivity(model, "con > amn = pat > sim; con > amn > pat = sim", random_seed=1).summary
    'H2 has the most support under all 13 settings. Its Bayes factor against Hu runs from 1.59 to 24.1.'
    """
    rng = np.random.default_rng(random_seed)
    for value in (*widths, *(deltas or ())):
        require_positive("Each width and delta", value)
    if deltas and options.get("delta") is None:
        options["delta"] = float(np.median(deltas))
    run = partial(evaluate, hypotheses=hypotheses, random_seed=rng, **options)
    base, notes = run(model), list[str]()
    settings = list(_widths(model, base, widths, run, notes))
    if options.get("delta") is not None and any("~ means" in note for note in base.notes):
        again = partial(run, model, idata=base.idata)
        values = deltas or [options["delta"] * factor for factor in (0.5, 1, 2)]
        settings += [
            ("delta", value, partial(_labelled, again, "", delta=value)) for value in values
        ]
    others = _suitable(model) if priors is None else priors
    settings += [
        ("prior", name, partial(_labelled, run, "", model, prior=prior, idata=None))
        for name, prior in others.items()
    ]
    frames = []
    for varied, value, call in tracked(settings, "Varying the prior"):
        try:
            result, source = call()
        except ModelError as error:
            if varied == "prior" and priors is not None:
                raise
            notes.append(f"Left out {varied} {value}: {str(error).split('. ')[0].rstrip('.')}.")
            continue
        table = (
            result.table.loc[[*result.hypotheses, UNCONSTRAINED], _KEPT]
            .rename_axis("hypothesis")
            .reset_index()
        )
        frames.append(
            table.assign(
                varied=varied, value=pd.Series([value] * len(table), dtype=object), chains=source
            )
        )
    if not frames:
        raise ModelError(" ".join(["There is nothing to vary.", *notes]))
    table = pd.concat(frames, ignore_index=True)
    return Sensitivity(table[["varied", "value", "hypothesis", *_KEPT, "chains"]], notes)


def _labelled(
    run: Callable[..., Evaluation], source: str, *model: Any, **options: Any
) -> tuple[Evaluation, str]:
    return run(*model, **options), source


def _suitable(model: Any) -> dict[str, Prior]:
    """Return every prior at its defaults, if the model has a shortcut that can take them."""
    subject = subject_of(model, "")
    if not isinstance(subject, Built) or not subject.has_shortcut([]):
        return {}
    return {name: getattr(known, name)() for name in suited_to(subject.family.summary)}


def _built(subject: Built, run: partial[Evaluation], prior: Prior) -> tuple[Evaluation, str]:
    result = run(subject.model or subject.family, prior=prior, idata=None)
    return result, "" if result.idata is None else "refitted"


def _widths(
    model: Any,
    base: Evaluation,
    widths: Sequence[float],
    run: partial[Evaluation],
    notes: list[str],
) -> Iterator[Setting]:
    options = run.keywords
    subject = subject_of(model, f"{options['hypotheses']} {options.get('define')}")
    if isinstance(subject, Stored):
        notes.append("The width of the prior cannot be varied without the model.")
        return
    if isinstance(subject, Built):
        fallback = options.get("prior") or subject.family.prior
        own = base.prior if isinstance(base.prior, Prior) else fallback
        if not hasattr(own, "widened"):
            notes.append(f"{type(own).__name__} has no width to vary.")
            return
        for width in widths:
            yield "width", width, partial(_built, subject, run, own.widened(width))
        return
    view = subject.view
    read = read_hypotheses(
        options["hypotheses"], view.parameters, options.get("delta"), options.get("define")
    )
    named = list(
        dict.fromkeys(variable for each in read for variable in direct_sources(view, each))
    )
    if fixed := [variable.name for variable in named if not can_widen(variable)]:
        notes.append(f"It is not known how to widen the prior of {listing(fixed)}, so that stays.")
    variables, chains = [v for v in named if can_widen(v)], Chains.of_posterior(view, base.idata)

    def under(width: float) -> tuple[Evaluation, str]:
        if width == 1:
            return base, "reused"
        wider = widened(view.model, variables, width)
        other = with_backend(model, wider) if is_bambi(model) else wider
        idata = reweighted(chains, wider, options["random_seed"])
        return run(other, idata=idata, prior=None), "refitted" if idata is None else "reweighted"

    for width in widths if variables else ():
        yield "width", width, partial(under, width)


@dataclass(frozen=True, repr=False)
class Sensitivity(Tabled):
    """The result of `sensitivity`: a tidy `table`, a `summary` in a sentence, and `notes`."""

    table: pd.DataFrame
    notes: list[str]

    @property
    def summary(self) -> str:
        """Whether the best hypothesis changes."""
        table = self.table
        best = table.loc[
            table.groupby(["varied", table.value.astype(str)], sort=False).log_bf_u.idxmax()
        ]
        usual, *others = (
            best.hypothesis.value_counts(sort=False)
            .sort_values(ascending=False, kind="stable")
            .index
        )
        if others:
            odd = best[best.hypothesis != usual]
            where = "; ".join(
                f"{row.hypothesis} under {row.varied} {row.value}" for row in odd.itertuples()
            )
            return f"The best hypothesis changes. It is {usual} under {len(best) - len(odd)} of {len(best)} settings, but {where}."
        low, high = (from_log(own, 3) for own in (best.log_bf_u.min(), best.log_bf_u.max()))
        spread = f" Its Bayes factor against Hu runs from {low} to {high}." * (
            usual != UNCONSTRAINED
        )
        return f"{usual} has the most support under all {len(best)} settings.{spread}"

    @property
    def shown(self) -> pd.DataFrame:
        """The Bayes factors against Hu, a row for each setting."""
        own = self.table[self.table.hypothesis != UNCONSTRAINED]
        cells = own.assign(
            setting=own.varied + " " + own.value.astype(str),
            text=list(map(factor_text, own.log_bf_u, own.mcse_u)),
        )
        return cells.pivot_table("text", "setting", "hypothesis", "first", sort=False).rename_axis(
            index=None, columns="BF vs Hu"
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw each Bayes factor against each thing that was varied; return the `PlotCollection`."""
        own = self.table[self.table.hypothesis != UNCONSTRAINED]
        panels = dict(list(own.groupby("varied", sort=False)))
        collection, axes = canvas(len(panels), (2 + 3.3 * len(panels), 4.2), ax, sharey=True)
        for axis, (varied, part) in zip(axes, panels.items(), strict=True):
            values, handles = list(dict.fromkeys(part.value)), []
            for k, (_, rows) in enumerate(part.groupby("hypothesis", sort=False)):
                style = look(k) | ({"linestyle": "none"} if varied == "prior" else {})
                errors = rows.mcse_u.replace(np.inf, 0) * 2
                handles.append(axis.errorbar(range(len(values)), rows.log_bf_u, errors, **style))
            slant = {"rotation": 40, "ha": "right"} if varied == "prior" else {}
            axis.set_xticks(range(len(values)), [label(value, 24, 1) for value in values], **slant)
            axis.axhline(0, color="grey", linewidth=0.8)
            axis.set(xlabel=_AXES[str(varied)], ylim=reach(own.log_bf_u.tolist()))
            log_axis(axis.yaxis)
        axes[0].set_ylabel("Bayes factor against Hu")
        legend(axes, handles, list(dict.fromkeys(own.hypothesis)))
        return collection
