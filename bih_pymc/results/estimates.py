"""Posterior estimates with their intervals, as plain data and as tables."""

import math
import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bih_pymc.hypotheses import Array, Expression, Parameters
from bih_pymc.hypotheses.parts import Quantity

_BATCHES = 25
"""Their spread gives the Monte Carlo error, itself to about 14%."""
_MOST_REPORTED = 40
"""So many rows fill a page."""
_LONGEST_WHOLE = 1e16
"""From here on a float has no units digit, and is written with an exponent."""


@dataclass(frozen=True)
class Interval:
    """The posterior of one quantity, with its central 95% interval and the error of its mean."""

    name: str
    kind: str
    mean: float
    sd: float
    median: float
    lower: float
    upper: float
    mcse: float

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")  # The moments of huge draws are infinite.
    def of(cls, name: str, kind: str, draws: Array, parts: int = 0) -> "Interval":
        """Summarise draws in the order of their chains, or of so many imputations. NaN if one is undefined."""
        if not np.isfinite(draws).all():
            return cls(name, kind, *[math.nan] * 6)
        batches = np.array_split(draws, min(parts or _BATCHES, len(draws)))
        df = max(len(batches) - 1, 1)
        mcse = np.std([batch.mean() for batch in batches]) / math.sqrt(df) * stdtrit(df, 0.975) / 2
        # Resampled draws repeat, which the batches do not show.
        repeats = np.unique(draws, return_counts=True)[1]
        if len(repeats) > _BATCHES:
            mcse = max(mcse, draws.std() * np.linalg.norm(repeats) / len(draws))
        quantiles = np.quantile(draws, [0.5, 0.025, 0.975])
        return cls(name, kind, *map(float, (draws.mean(), draws.std(), *quantiles, mcse)))

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def mixed(
        cls, parts: Sequence["Interval"], draws: Sequence[Array], weights: Array, errors: Array
    ) -> "Interval":
        """Summarise a mixture, from the summary, the draws, the weight and its relative error of each part."""
        means, sds, mcses = np.transpose([(each.mean, each.sd, each.mcse) for each in parts])
        if not np.isfinite(means).all():
            return cls(parts[0].name, parts[0].kind, *[math.nan] * 6)
        mean = weights @ means
        sd = np.sqrt(weights @ (sds**2 + (means - mean) ** 2))
        mcse = np.linalg.norm(weights * np.hypot(mcses, errors * (means - mean)))
        sizes = [len(each) for each in draws]
        quantiles = np.quantile(
            np.concatenate(draws),
            [0.5, 0.025, 0.975],
            weights=np.repeat(weights / sizes, sizes),
            method="inverted_cdf",
        )
        return cls(parts[0].name, parts[0].kind, *map(float, (mean, sd, *quantiles, mcse)))


def estimates_table(intervals: Sequence[Interval]) -> pd.DataFrame:
    """Return a row for each quantity."""
    names = [field.name for field in fields(Interval)]
    return pd.DataFrame(map(astuple, intervals), columns=names).set_index("name").rename_axis(None)


def _decimal_places(lower: float, upper: float) -> int:
    """Return the places that show two digits of the posterior SD behind a 95% interval."""
    return 1 - math.floor(math.log10(abs(upper / 4 - lower / 4) or 1))


def _rounded(value: float, places: int) -> str:
    """Write a number to so many decimal places, which are negative for tens and hundreds."""
    if abs(value) >= _LONGEST_WHOLE:
        return f"{value:.3g}"
    return f"{round(value, places) + 0.0:.{max(places, 0)}f}"


def written_interval(name: str, lower: float, upper: float) -> str:
    """Write a 95% interval as "a - b is -59 to 130"."""
    places = _decimal_places(lower, upper)
    return f"{name} is {_rounded(lower, places)} to {_rounded(upper, places)}"


def signed(quantity: Quantity, parameters: Parameters) -> Quantity:
    """Return what stands within an absolute value, whose own interval hides the direction of an effect."""
    for call, _ in quantity.value.calls:
        inner, *others = call.arguments
        if call.function == "max" and others == [-inner]:
            is_alone = quantity.value == Expression(calls=((call, 1.0),))
            if is_alone and (written := re.fullmatch(r"abs\((.*)\)", quantity.name)):
                return Quantity(written[1], inner)
            return Quantity(inner.spell(parameters.short_names), inner)
    return quantity


def estimate_cells(intervals: Sequence[Interval]) -> tuple[list[list[str]], str]:
    """Return the heading and the rows of a report's table as text, and the note below it."""
    cells = [["Quantity", "Median", "95% interval"]]
    # Where there is no room for all, the parameters give way to what is computed from them.
    kept = {id(x) for x in sorted(intervals, key=lambda x: x.kind == "parameter")[:_MOST_REPORTED]}
    for each in (shown := [each for each in intervals if id(each) in kept]):
        if not all(map(math.isfinite, (each.median, each.lower, each.upper))):
            cells.append([each.name, "undefined", ""])
            continue
        # Two digits of the posterior SD, unless the draws leave the first of them uncertain.
        places = _decimal_places(each.lower, each.upper)
        if 0 < each.mcse < math.inf:
            places = min(places, -math.floor(math.log10(each.mcse) + math.log10(2)))
        median, lower, upper = (_rounded(x, places) for x in (each.median, each.lower, each.upper))
        cells.append([each.name, median, f"{lower} to {upper}"])
    note = "Posterior medians and central intervals under the unconstrained model Hu."
    if any(each.kind == "cohens_d" for each in shown):
        note += " d(x) is Cohen's d: the difference x over the SD of a single score."
    if any(each.kind == "ratio" and each.name.startswith("exp(") for each in shown):
        note += " The parameters are logarithms, so exp(x) is a ratio of odds, rates or hazards."
    if any(each.kind == "expected" for each in shown):
        note += " expected[g] is the mean outcome, such as a risk or a rate, if everyone were in the group g."
    if len(intervals) > _MOST_REPORTED:
        note += f" These are {_MOST_REPORTED} of {len(intervals):,} quantities."
    return cells, note
