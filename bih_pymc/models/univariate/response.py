"""From a builder's `family=` and its companions to the outcome of a regression."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from bih_pymc.assumptions.checks import read_robust
from bih_pymc.assumptions.rows import Request
from bih_pymc.data.choices import by_category
from bih_pymc.data.clusters import Grouping
from bih_pymc.data.coding import RegressionDesign, z_scores
from bih_pymc.data.columns import AsIs, Names, meant_as_is
from bih_pymc.data.continuous import require_clusters
from bih_pymc.data.events import in_days
from bih_pymc.data.formulas import Variables, read_formula
from bih_pymc.data.groups import GroupDesign
from bih_pymc.data.labels import read_factor
from bih_pymc.data.outcome_lists import require_few_terms
from bih_pymc.data.terms import read_terms
from bih_pymc.data.weighing import Weighing, product_of
from bih_pymc.errors import DataError, ModelError, listing
from bih_pymc.models.generalized.summary import MOST_COEFFICIENTS, require_within_limit
from bih_pymc.models.regression.families import FAMILIES
from bih_pymc.models.regression.families.categorical import Categorical
from bih_pymc.models.regression.likelihood import Likelihood, OutcomeInput, OutcomeReading
from bih_pymc.models.regression.likelihoods import Gaussian, StudentT
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.models.regression.random_effects import RandomEffects
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.univariate.dialects import family_hint

type Errors = Literal["normal", "t"]


@dataclass(frozen=True, eq=False)
class Response:
    """A formula's variables with the weight of each row, and the outcome as its likelihood read it."""

    variables: Variables
    reading: OutcomeReading
    link: str
    request: Request

    def spec(
        self,
        design: GroupDesign | RegressionDesign,
        groupings: Sequence[Grouping] = (),
        standardize: bool | None = None,
    ) -> RegressionSpec:
        """Join the outcome to a design of its variables, and to any groupings of random effects."""
        likelihood, outcome, scale, _, _, sample = self.reading
        sample = sample or f"N = {self.variables.outcome.count:,}"
        clusters = {each.clusters.name: each.clusters for each in groupings}
        if stated := self.request.clusters:
            clusters[stated.name] = stated
        if counts := [f"{len(each):,}" for each in clusters.values()]:
            sample += f" in {' and '.join(counts)} clusters"
        request = self.request
        if isinstance(likelihood, Categorical):
            assert isinstance(design, RegressionDesign)
            require_within_limit(len(design.axis.labels) * likelihood.rows_each, bool(groupings))
            rows = np.arange(len(likelihood.y)).repeat(likelihood.rows_each)
            design, groupings = by_category(design, groupings, likelihood.axis)
            likelihood, request = likelihood.taking(rows), request.taking(rows)
        effects = [RandomEffects.of(each, len(groupings) > 1, likelihood) for each in groupings]
        predictor = Predictor.of(design, groupings)
        return RegressionSpec(
            predictor,
            likelihood,
            outcome,
            sample,
            effects,
            standardize,
            self.link,
            scale,
            request,
        )


@dataclass(frozen=True)
class FamilyArguments:
    """The arguments of a builder that choose its likelihood."""

    family: str
    link: str | None = None
    trials: str | int | None = None
    exposure: str | None = None
    event: str | None = None
    censored: str | None = None
    success: object = None
    strata: str | None = None
    entry: str | None = None
    weighing: Weighing = field(default_factory=Weighing)
    cluster: str | None = None
    robust: bool | None = None
    errors: Errors = "normal"

    def __post_init__(self) -> None:
        for name, value in zip(
            ("count", "weights", "cluster"), (*self.weighing, self.cluster), strict=True
        ):
            if not isinstance(value, str | None):
                raise ModelError(f"{name} must name a column, but it is a {type(value).__name__}.")
        if read_robust(self.robust) is False and self.cluster is not None:
            raise ModelError("cluster= asks for robust errors, so it cannot go with robust=False.")
        if not isinstance(self.family, str) or self.family not in FAMILIES:
            hint = family_hint(self.family, FAMILIES)
            raise ModelError(f"family is {self.family!r}, which is not known. {hint}")
        kind = FAMILIES[self.family]
        for name in ("trials", "exposure", "event", "censored", "success", "strata", "entry"):
            if getattr(self, name) is not None and name not in kind.options:
                takers = [family for family, other in FAMILIES.items() if name in other.options]
                raise ModelError(f"{name}= is for family={' or '.join(map(repr, takers))}.")
        if "trials" in kind.options and self.trials is None:
            raise ModelError(
                f"family={self.family!r} needs trials=, a column or a number. For one trial a row, use "
                "family='bernoulli'."
            )
        if kind.is_timed and (self.event is None) == (self.censored is None):
            raise ModelError(
                f"family={self.family!r} needs event=, the column that marks the events, or else censored=, "
                "the column that marks the censored times, but not both."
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
        has_variances = FAMILIES[self.family].is_normal or equal_var is None
        if not (has_variances and (self.family == "gaussian" or self.errors == "normal")):
            raise ModelError("errors= and equal_var= are for family='gaussian'.")

    def require_one_outcome(self) -> None:
        """Refuse the arguments that a model of several outcomes does not have."""
        if self.family != "gaussian" or self.errors != "normal":
            raise ModelError(
                "Several outcomes have normal errors, so leave out family= and errors=."
            )
        if self.weighing.columns or self.cluster is not None:
            raise ModelError("count=, weights= and cluster= are for a model of one outcome.")

    def response(
        self, formula: str, data: pd.DataFrame, as_is: Names, standardize: bool = False
    ) -> Response:
        """Read a formula's variables, and its outcome as this family's. `standardize` is for a normal one."""
        kind: type[Likelihood] = StudentT if self.errors == "t" else FAMILIES[self.family]
        if self.family != "gaussian":
            require_few_terms([formula], MOST_COEFFICIENTS)
        if kind.is_timed:
            data = in_days(data, [*read_terms(formula)[0].columns, *filter(None, [self.entry])])
        named = (
            self.trials,
            self.exposure,
            self.event,
            self.censored,
            self.strata,
            self.entry,
            self.cluster,
        )
        columns = [name for name in named if isinstance(name, str)]
        variables = read_formula(
            formula, data, as_is, kind.outcome_kind, columns, weighing=self.weighing
        )
        if self.family == "cox" and not any(variables.terms):
            raise DataError("A Cox model has no intercept, so its formula needs a predictor.")
        if () not in variables.terms and self.family in ("cumulative", "cox"):
            # The cutpoints or the baseline hazard hold a level anyway.
            variables.terms.insert(0, ())
        meant, link = meant_as_is(as_is, data.columns), self.link or kind.links[0]
        frequencies = self.weighing.frequencies(variables.originals)
        weights = self.weighing.sampling_weights(variables.originals)
        if (multipliers := product_of(frequencies, weights)) is not None:
            variables = variables.weighted(multipliers)
        if standardize and self.family == "gaussian":
            variables = replace(variables, outcome=z_scores(variables.outcome))
        reading = kind.read(
            OutcomeInput(variables, vars(self) | {"link": link}, meant, frequencies)
        )
        variables.notes.extend(reading.notes)
        # A linear fit reads the outcome, perhaps as logarithms.
        if isinstance(reading.likelihood, Gaussian):
            variables = replace(
                variables, outcome=replace(variables.outcome, values=reading.likelihood.y)
            )
        likelihood = replace(reading.likelihood, frequencies=frequencies, weights=weights)
        if (observations := product_of(reading.observations, multipliers)) is not None:
            # Means and SDs of predictors are those of the observations, however they are grouped in rows.
            variables = variables.weighted(observations)
            if not observations.all():
                rows = np.flatnonzero(observations)
                variables, likelihood = variables.taking(rows), likelihood.taking(rows)
        request = self._request(variables, meant)
        return Response(variables, reading._replace(likelihood=likelihood), link, request)

    def _request(self, variables: Variables, meant: AsIs) -> Request:
        clusters = None
        if self.cluster is not None:
            clusters = read_factor(variables.originals[self.cluster], meant, require_clusters)
            clusters = clusters.within(slice(None))
            if len(clusters) < 2:
                raise DataError(
                    f"There is a single cluster in {self.cluster!r}, but errors need several."
                )
            variables.notes.extend(clusters.notes)
        robust = read_robust(self.robust)
        return Request(
            robust, clusters, self.weighing.weights or "", FAMILIES[self.family].for_overdispersion
        )
