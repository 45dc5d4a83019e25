"""From a builder's `family=` and its companions to a likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import events, outcomes
from bih_pymc.data.columns import AsIs, Names, meant_as_is
from bih_pymc.data.formulas import Outcome, Variables, read_formula
from bih_pymc.data.labels import read_factor
from bih_pymc.data.ordinal import read_ordinal
from bih_pymc.data.outcome_lists import require_few_terms
from bih_pymc.data.slips import require_no_slips
from bih_pymc.data.terms import read_terms
from bih_pymc.errors import DataError, ModelError, listed, listing
from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.dialects import family_hint
from bih_pymc.models.generalized.summary import MOST_COEFFICIENTS
from bih_pymc.models.regression import likelihoods
from bih_pymc.models.regression.counts import NegativeBinomial, Poisson
from bih_pymc.models.regression.cox import Cox
from bih_pymc.models.regression.likelihoods import Likelihood
from bih_pymc.models.regression.links import LINKS

type FamilyName = Literal[
    "gaussian", "bernoulli", "binomial", "poisson", "negativebinomial", "cumulative", "cox"
]

_MOST_TRIALS = 200_000
"""Past this total, the trials weigh the rows only in proportion."""


class Read(NamedTuple):
    """A likelihood of all complete rows, and how to speak of it."""

    likelihood: Likelihood
    outcome: str
    notes: tuple[str, ...] = ()
    weights: Array | None = None
    """How many observations each row stands for, where that is not one."""
    sample: str = ""


@dataclass(frozen=True, eq=False)
class Response:
    """A formula's variables with a row for each observation, and the likelihood of the `rows` among them."""

    variables: Variables
    rows: NDArray[np.intp]
    likelihood: Likelihood
    outcome: str
    sample: str


@dataclass(frozen=True)
class Settings:
    """The arguments of a builder that choose its likelihood."""

    family: FamilyName = "gaussian"
    link: str | None = None
    trials: str | int | None = None
    exposure: str | None = None
    event: str | None = None
    success: object = None
    strata: str | None = None
    censored: str | None = None
    entry: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.family, str) or self.family not in _FAMILIES:
            hint = family_hint(self.family, _FAMILIES)
            raise ModelError(f"family is {self.family!r}, which is not known. {hint}")
        if self.entry is not None:
            raise ModelError(
                "entry= is not supported: every row is at risk from time 0. For delayed entry, fit "
                "statsmodels' PHReg with entry=, and pass that fit to evaluate()."
            )
        entry = _FAMILIES[self.family]
        for name in ("trials", "exposure", "event", "censored", "success", "strata"):
            if getattr(self, name) is not None and name not in entry.takes:
                takers = [family for family, other in _FAMILIES.items() if name in other.takes]
                raise ModelError(f"{name}= is for family={' or '.join(map(repr, takers))}.")
        if self.family == "binomial" and self.trials is None:
            raise ModelError(
                "family='binomial' needs trials=, a column or a number. For one trial a row, use "
                "family='bernoulli'."
            )
        if self.family == "cox" and (self.event is None) == (self.censored is None):
            raise ModelError(
                "family='cox' needs event=, the column that marks the events, or else censored=, the "
                "column that marks the censored times, but not both."
            )
        if self.censored is not None and self.success is not None:
            raise ModelError(
                "success= names the label of the event, so it goes with event=, not with censored=."
            )
        if self.link is not None and self.link not in entry.links:
            raise ModelError(
                f"family={self.family!r} takes the link {listing(entry.links)}, not {self.link!r}."
            )

    @property
    def has_counts(self) -> bool:
        """Whether a single row has a variance of its own, so that it can have a random effect."""
        return self.family in ("binomial", "poisson")

    def response(self, formula: str, data: pd.DataFrame, as_is: Names) -> Response:
        """Read a formula's variables, and its outcome as this family's."""
        entry = _FAMILIES[self.family]
        require_few_terms([formula], MOST_COEFFICIENTS)
        named = self.trials, self.exposure, self.event, self.censored, self.strata
        if self.family == "cox":
            data = events.in_days(data, read_terms(formula)[0].columns)
        beside = [name for name in named if isinstance(name, str)]
        variables = read_formula(formula, data, as_is, entry.outcome, beside)
        if self.family == "cox" and not any(variables.terms):
            raise DataError("A Cox model has no intercept, so its formula needs a predictor.")
        if () not in variables.terms and self.family in ("cumulative", "cox"):
            # The cutpoints or the baseline hazard hold a level anyway.
            variables.terms.insert(0, ())
        series = variables.originals[variables.outcome.name]
        read = entry.read(self, series, variables.originals, meant_as_is(as_is, data.columns))
        variables.notes.extend(read.notes)
        likelihood, rows = read.likelihood, np.arange(len(series))
        if read.weights is not None:
            # Means and SDs of predictors are those of the observations, however they are grouped in rows.
            scale = min(max(_MOST_TRIALS, len(rows)) / read.weights.sum(), 1)
            repeats = np.ceil(read.weights * scale).astype(np.intp)
            variables = variables.taking(rows.repeat(repeats))
            likelihood = likelihood.taking(rows[repeats > 0])
            rows = (repeats.cumsum() - repeats)[repeats > 0]
        return Response(
            variables, rows, likelihood, read.outcome, read.sample or f"N = {len(rows):,}"
        )

    def column(self, setting: str, originals: "Originals", count: int) -> pd.Series:
        """Return the column that a setting names, or its number for each of so many rows."""
        value = getattr(self, setting)
        if isinstance(value, str):
            return originals[value]
        if setting in ("event", "censored", "strata") or not isinstance(value, Real):
            raise ModelError(f"{setting} must name a column, but it is a {type(value).__name__}.")
        return pd.Series(np.full(count, value), name=setting)


type Originals = dict[str, pd.Series]


def _gaussian(settings: Settings, series: pd.Series, originals: Originals, meant: AsIs) -> Read:
    y = series.to_numpy()
    return Read(likelihoods.Gaussian(y), str(series.name))


def _bernoulli(settings: Settings, series: pd.Series, originals: Originals, meant: AsIs) -> Read:
    y, label, _ = outcomes.read_binary(series, settings.success, meant)
    likelihood = likelihoods.Bernoulli(y, LINKS[settings.link or "logit"])
    note = f"In {series.name}, the success is {label!r}: {y.sum():,.0f} of {len(y):,} rows."
    return Read(likelihood, f"{series.name} = {label}", (note,))


def _binomial(settings: Settings, series: pd.Series, originals: Originals, meant: AsIs) -> Read:
    given = settings.column("trials", originals, len(series))
    y, trials = outcomes.read_counts(series), outcomes.read_counts(given)
    outcomes.require_rows(series, y <= trials, f"cannot exceed the trials in {given.name!r}")
    likelihood = likelihoods.Binomial(y, LINKS[settings.link or "logit"], trials)
    sample = f"N = {trials.sum():,.0f} trials in {np.count_nonzero(trials):,} rows"
    return Read(
        likelihood,
        f"{series.name} out of {settings.trials}",
        _on_zeros(given, trials),
        trials,
        sample,
    )


def _counts(settings: Settings, series: pd.Series, originals: Originals, meant: AsIs) -> Read:
    kind = Poisson if settings.family == "poisson" else NegativeBinomial
    y, name = outcomes.read_counts(series), f"{series.name} ({_TITLES[settings.family]})"
    if settings.exposure is None:
        return Read(kind(y, np.zeros(len(y))), name)
    given = settings.column("exposure", originals, len(y))
    exposure = outcomes.read_amounts(given)
    outcomes.require_rows(
        given, (exposure > 0) | (y == 0), f"must be positive where {series.name!r} is"
    )
    likelihood = kind(y, np.log(exposure.clip(1e-300)))
    weights = None if exposure.all() else np.sign(exposure)
    return Read(likelihood, f"{name} per unit of {given.name}", _on_zeros(given, exposure), weights)


def _on_zeros(series: pd.Series, values: Array) -> tuple[str, ...]:
    if not values.any():
        raise DataError(f"{series.name!r} is 0 in every row.")
    count = len(values) - np.count_nonzero(values)
    return (
        (f"Dropped {count:,} of {len(values):,} rows, in which {series.name!r} is 0.",)
        if count
        else ()
    )


def _cumulative(settings: Settings, series: pd.Series, originals: Originals, meant: AsIs) -> Read:
    factor = read_ordinal(series, meant)
    y, (labels, absent) = factor.codes.astype(float), (factor.axis.labels, factor.axis.absent)
    notes = [f"In {series.name}, the order is {' < '.join(labels)}."]
    if absent:
        notes.append(
            f"No row has {listing(absent)} in {series.name}, so there is no cutpoint for it."
        )
    likelihood = likelihoods.Cumulative(y, LINKS[settings.link or "logit"], labels)
    return Read(likelihood, str(series.name), tuple(notes))


def _cox(settings: Settings, series: pd.Series, originals: Originals, meant: AsIs) -> Read:
    times = outcomes.read_amounts(series)
    if settings.censored is None:
        given = settings.column("event", originals, len(series))
        ends = events.read_events(given, times, settings.success, meant)
    else:
        given = settings.column("censored", originals, len(series))
        ends = events.read_censoring(given, meant)
    censored = listed(f"{label!r} ({count:,})" for label, count in ends.others.items())
    note = f"In {given.name}, the event is {ends.label!r}. Censored rows: {censored or 'none'}."
    sample = f"N = {len(times):,}, with {ends.values.sum():,.0f} events"
    outcome = f"{given.name} = {ends.label} over {series.name}"
    notes, strata = [note], np.zeros(len(times), dtype=np.intp)
    if settings.strata is not None:
        factor = read_factor(settings.column("strata", originals, len(series)), meant)
        if factor.name not in meant:
            require_no_slips(factor)
        strata, outcome = factor.codes.astype(np.intp), f"{outcome} in strata of {factor.name}"
        notes += [*factor.notes, f"Each of the {len(factor):,} strata has its own baseline hazard."]
    likelihood = Cox(times, ends.values, strata)
    return Read(likelihood, outcome, tuple(notes), sample=sample)


class _Entry(NamedTuple):
    """How a family is read, its links, and the further arguments that it takes."""

    read: Callable[[Settings, pd.Series, Originals, AsIs], Read]
    outcome: Outcome
    links: tuple[str, ...]
    takes: tuple[str, ...] = ()


_TITLES = {"poisson": "Poisson", "negativebinomial": "negative binomial"}
_FAMILIES = {
    "gaussian": _Entry(_gaussian, Outcome.NORMAL, ("identity",)),
    "bernoulli": _Entry(_bernoulli, Outcome.LABELS, tuple(LINKS), ("success",)),
    "binomial": _Entry(_binomial, Outcome.SKEWED, tuple(LINKS), ("trials",)),
    "poisson": _Entry(_counts, Outcome.SKEWED, ("log",), ("exposure",)),
    "negativebinomial": _Entry(_counts, Outcome.SKEWED, ("log",), ("exposure",)),
    "cumulative": _Entry(_cumulative, Outcome.LABELS, tuple(LINKS)),
    "cox": _Entry(_cox, Outcome.SKEWED, ("log",), ("event", "censored", "success", "strata")),
}
