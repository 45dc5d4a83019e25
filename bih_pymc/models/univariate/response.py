"""From a builder's `family=` and its companions to the outcome of a regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data.clusters import Grouping
from bih_pymc.data.coding import RegressionDesign, z_scores
from bih_pymc.data.columns import Names, meant_as_is
from bih_pymc.data.events import in_days
from bih_pymc.data.formulas import Variables, read_formula
from bih_pymc.data.groups import GroupDesign
from bih_pymc.data.outcome_lists import require_few_terms
from bih_pymc.data.terms import read_terms
from bih_pymc.errors import DataError, ModelError, listing
from bih_pymc.models.generalized.summary import MOST_COEFFICIENTS
from bih_pymc.models.regression.likelihood import Likelihood, OutcomeInput, OutcomeReading
from bih_pymc.models.regression.likelihoods import FAMILIES, StudentT
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.models.regression.random_effects import RandomEffects
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.univariate.dialects import family_hint

type Errors = Literal["normal", "t"]

_MOST_TRIALS = 200_000
"""The design repeats a row for each trial. Past this total it does so in proportion, to bound its memory."""


@dataclass(frozen=True, eq=False)
class Response:
    """A formula's variables with a row for each observation, and the outcome as its likelihood read it."""

    variables: Variables
    reading: OutcomeReading
    link: str
    design_rows: NDArray[np.intp] | None = None
    """The row of the `variables` for each of the likelihood's, where those differ."""

    def spec(
        self,
        design: GroupDesign | RegressionDesign,
        groupings: Sequence[Grouping] = (),
        standardize: bool | None = None,
    ) -> RegressionSpec:
        """Join the outcome to a design of its variables, and to any groupings of random effects."""
        likelihood, outcome, scale, _, _, sample = self.reading
        sample, rows = sample or f"N = {len(likelihood.y):,}", self.design_rows
        if counts := [f"{len(each.clusters):,}" for each in groupings]:
            sample += f" in {' and '.join(counts)} clusters"
        effects = [RandomEffects.of(each, len(groupings) > 1, rows) for each in groupings]
        predictor = Predictor.of(design, groupings)
        return RegressionSpec(
            predictor, likelihood, outcome, sample, effects, rows, standardize, self.link, scale
        )


@dataclass(frozen=True)
class FamilyArguments:
    """The arguments of a builder that choose its likelihood."""

    family: str
    link: str | None
    trials: str | int | None
    exposure: str | None
    event: str | None
    censored: str | None
    success: object
    strata: str | None
    entry: str | None
    errors: Errors = "normal"

    def __post_init__(self) -> None:
        if not isinstance(self.family, str) or self.family not in FAMILIES:
            hint = family_hint(self.family, FAMILIES)
            raise ModelError(f"family is {self.family!r}, which is not known. {hint}")
        if self.entry is not None:
            raise ModelError(
                "entry= is not supported: every row is at risk from time 0. For delayed entry, fit "
                "statsmodels' PHReg with entry=, and pass that fit to evaluate()."
            )
        kind = FAMILIES[self.family]
        for name in ("trials", "exposure", "event", "censored", "success", "strata"):
            if getattr(self, name) is not None and name not in kind.options:
                takers = [family for family, other in FAMILIES.items() if name in other.options]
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
        if self.link is not None and self.link not in kind.links:
            raise ModelError(
                f"family={self.family!r} takes the link {listing(kind.links)}, not {self.link!r}."
            )
        if self.errors not in ("normal", "t"):
            raise ModelError(f"errors must be 'normal' or 't', but it is {self.errors!r}.")

    def require_gaussian(self, equal_var: bool | None = None) -> None:
        """Refuse the arguments that only a normal outcome has, beside another family."""
        if self.family != "gaussian" and (self.errors != "normal" or equal_var is not None):
            raise ModelError("errors= and equal_var= are for family='gaussian'.")

    def response(
        self, formula: str, data: pd.DataFrame, as_is: Names, standardize: bool = False
    ) -> Response:
        """Read a formula's variables, and its outcome as this family's. `standardize` is for a normal one."""
        kind: type[Likelihood] = StudentT if self.errors == "t" else FAMILIES[self.family]
        if self.family != "gaussian":
            require_few_terms([formula], MOST_COEFFICIENTS)
        if self.family == "cox":
            data = in_days(data, read_terms(formula)[0].columns)
        named = self.trials, self.exposure, self.event, self.censored, self.strata
        columns = [name for name in named if isinstance(name, str)]
        variables = read_formula(formula, data, as_is, kind.outcome_kind, columns)
        if self.family == "cox" and not any(variables.terms):
            raise DataError("A Cox model has no intercept, so its formula needs a predictor.")
        if () not in variables.terms and self.family in ("cumulative", "cox"):
            # The cutpoints or the baseline hazard hold a level anyway.
            variables.terms.insert(0, ())
        if standardize and self.family == "gaussian":
            variables = replace(variables, outcome=z_scores(variables.outcome))
        link = self.link or kind.links[0]
        options = vars(self) | {"link": link}
        reading = kind.read(OutcomeInput(variables, options, meant_as_is(as_is, data.columns)))
        variables.notes.extend(reading.notes)
        if (observations := reading.observations) is None:
            return Response(variables, reading, link)
        # Means and SDs of predictors are those of the observations, however they are grouped in rows.
        rows = np.arange(len(observations))
        scale = min(max(_MOST_TRIALS, len(rows)) / observations.sum(), 1)
        repeats = np.ceil(observations * scale).astype(np.intp)
        reading = reading._replace(likelihood=reading.likelihood.taking(rows[repeats > 0]))
        firsts = (repeats.cumsum() - repeats)[repeats > 0]
        return Response(variables.taking(rows.repeat(repeats)), reading, link, firsts)
