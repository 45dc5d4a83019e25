"""The family of repeated measures and of several outcomes, with its choice of one covariance or several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pymc as pm

from bih_pymc.assumptions.adjustment import Assessment, tails_for
from bih_pymc.assumptions.checks import read_robust
from bih_pymc.assumptions.variances import TailsCheck, recorded, tails_check
from bih_pymc.data.coding import RegressionDesign
from bih_pymc.hypotheses import Hypothesis, Parameters, parameter
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.models.base import Description, Naming, Observed, RawScores, Solver, SummaryFamily
from bih_pymc.models.linear.binary import on_binary_outcomes
from bih_pymc.models.linear.group_variances import OVERWHELMING
from bih_pymc.models.linear.vectors.assessment import assess_scores, heaviest_tails
from bih_pymc.models.linear.vectors.fit import log_factor_against_pooling
from bih_pymc.models.linear.vectors.graph import multivariate_model
from bih_pymc.models.linear.vectors.prior import MULTIVARIATE_RULES, covariance_prior
from bih_pymc.models.linear.vectors.solver import MultivariateSolver
from bih_pymc.models.linear.vectors.spec import MultivariateSpec
from bih_pymc.models.linear.vectors.terms import score_terms
from bih_pymc.models.regression.prior import JointPrior, with_tails
from bih_pymc.priors.prior import Prior, Resolution
from bih_pymc.probability.draws import Once


@dataclass(frozen=True)
class MultivariateRegression(SummaryFamily[MultivariateSpec]):
    """A `MultivariateSpec` under a prior."""

    equal_var: bool | None
    """What the user asked for. With None, the data and each call decide."""
    covariances_differ: bool
    """Whether the user left that open, and the data favour a covariance for each group overwhelmingly."""
    robust: bool | None
    assessed: Callable[[], Assessment]
    """Checks the model with one covariance, once."""
    priors = MULTIVARIATE_RULES

    @classmethod
    def of(
        cls, prior: Prior, spec: MultivariateSpec, equal_var: bool | None, robust: bool | None
    ) -> Self:
        """Pool the covariances, unless the user or overwhelming evidence says otherwise."""
        robust = read_robust(robust)
        members, way = replace(spec, is_pooled=False).members, 0.0
        if equal_var is None and len(members) > 1:
            way = log_factor_against_pooling(spec.fit, members) / OVERWHELMING
        if equal_var and robust is None:
            robust = False
        family = cls(
            prior, spec, equal_var, way > 1, robust, Once(partial(assess_scores, spec, robust, way))
        )
        return family._with(way <= 1 if equal_var is None else equal_var)

    def as_stated(self) -> Self:
        stated = replace(self.data, adjustment=None) if self.data.adjustment else self.data
        return replace(self, data=stated, robust=False)

    @property
    def _assessment(self) -> Assessment:
        if not self.data.is_pooled:
            return Assessment()
        return self.assessed().ignored if self.robust is False else self.assessed()

    def resolve(self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None) -> Resolution:
        """Resolve with the prior the tails that the hypotheses need."""
        resolution = super().resolve(hypotheses, prior)
        keeps_own = self.robust is not False and not named_positions(hypotheses)
        tails, heavy = tails_for(self.data.adjustment, hypotheses), self._tails_check(hypotheses)
        return with_tails(resolution, tails, heavy, keeps_own)

    def _tails_check(self, hypotheses: Sequence[Hypothesis]) -> TailsCheck | None:
        if "Sigma" not in self.parameters.locate(named_positions(hypotheses)):
            return None
        return tails_check(heaviest_tails(self.data), self.robust, "covariance")

    @cached_property
    def parameters(self) -> Parameters:
        return self.data.parameters.with_terms(score_terms(self.data))

    def build(self, prior: JointPrior) -> pm.Model:
        return multivariate_model(self.data, prior)

    @property
    def solvers(self) -> Sequence[Solver]:
        return [MultivariateSolver(self.data)]

    def variant(self, prior: Prior | None, named: Naming, may_switch: bool) -> Self:
        """Take the covariances that a resolved prior has, and one for all if a hypothesis speaks of that."""
        if self.equal_var is not None or not may_switch:
            return self
        if isinstance(prior, JointPrior):
            return self._with(covariance_prior(prior).is_pooled)
        if self.data.is_pooled:
            return self
        known = self.parameters
        *coefficients, sigma = known.variables.values()
        sigma = replace(sigma, optional_axes=len(self.data.group_axes))
        short = Parameters([*coefficients, sigma], known.score_variances, known.derived)
        mentions = named(short.with_terms(score_terms(self.data)))
        return self._with("Sigma" in mentions and not mentions["Sigma"])

    def matching(self, other: Self) -> Self:
        """Pool the covariances if another imputed data set does, unless the user has chosen."""
        is_open = self.equal_var is other.equal_var is None
        return self._with(other.data.is_pooled) if is_open else self

    def _with(self, is_pooled: bool) -> Self:
        is_pooled = bool(is_pooled) or self.data.n_groups == 1
        adjustment = self.assessed().adjustment if is_pooled and self.robust is not False else None
        if is_pooled == self.data.is_pooled and adjustment is self.data.adjustment:
            return self
        return replace(self, data=replace(self.data, is_pooled=is_pooled, adjustment=adjustment))

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        spec, values = self.data, self.data.fit.values
        design, notes = spec.description, list(spec.predictor.design.notes)
        if not spec.is_pooled:
            design += ", with a covariance for each group"
        elif not spec.has_one_unit:
            design += ", with correlated errors"
        if self.covariances_differ:
            done = "Each group therefore has its own; equal_var=True would pool them."
            if spec.is_pooled:
                done = "They were pooled all the same, for this prior or for a hypothesis on Sigma."
            notes.append(f"The data favour unequal covariances, by over 100 to 1. {done}")
        if not (spec.has_one_unit or spec.is_standardized):
            notes += _notes_on_units(spec, hypotheses)
        names = (f"the {spec.score} {label}" for label in spec.scores.labels)
        remedy = "A binary outcome can take family='bernoulli' in regression() or multilevel()."
        caveats = on_binary_outcomes(dict(zip(names, values.T, strict=True)), remedy)
        checks = self._assessment.checks + recorded(self._tails_check(hypotheses))
        return Description(f"N = {len(values):,}", design, notes, caveats, checks=checks)

    @property
    def observed(self) -> Observed:
        spec, values, scores = self.data, self.data.fit.values, None
        if not isinstance(spec.predictor.design, RegressionDesign):
            people, columns = seen = np.nonzero(~np.isnan(values))
            cells = spec.groups[people] * values.shape[1] + columns
            scores = RawScores("Scores", values[seen], cells)
        return Observed(scores, is_standardized=spec.is_standardized)


def _notes_on_units(spec: MultivariateSpec, hypotheses: Sequence[Hypothesis]) -> list[str]:
    """Point out a comparison that depends on the units of the outcomes or of the predictors."""
    size, count, notes = spec.fit.coefficients.size, len(spec.scores.labels), []
    across = [
        each.name
        for each in hypotheses
        for row in each.constraints
        if max(row.parameters, default=size) < size and len({k % count for k in row.parameters}) > 1
    ]
    if across:
        notes.append(
            f"Different outcomes are compared in {', '.join(dict.fromkeys(across))}. Unless they have "
            "the same unit, pass standardize=True, or compare their cohens_d."
        )
    if isinstance(design := spec.predictor.design, RegressionDesign):
        positions = range(len(spec.parameters.names))
        terms = {k: parameter(k // count if k < size else k) for k in positions}
        notes += design.notes_on_units([each.substituted(terms) for each in hypotheses])
    return notes
