"""The family of all regressions with one outcome: linear, generalised, mixed, and meta-analytic."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import pymc as pm

from bih_pymc.data.coding import RegressionDesign
from bih_pymc.data.groups import by_groups
from bih_pymc.errors import DataError, ModelError, listed
from bih_pymc.hypotheses import Hypothesis, Parameters
from bih_pymc.hypotheses.links import on_link_scale
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.models.base import Description, Observed, RawScores, Solver, SummaryFamily
from bih_pymc.models.generalized.prior import GENERALIZED_RULES
from bih_pymc.models.generalized.summary import MOST_COEFFICIENTS, MOST_MIXED, GeneralizedSummary
from bih_pymc.models.linear.binary import on_binary_outcomes
from bih_pymc.models.linear.fits import regression_fit
from bih_pymc.models.linear.group_variances import GroupVariances
from bih_pymc.models.linear.priors.rules import linear_rules
from bih_pymc.models.linear.solver import ConjugateSolver
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.multilevel.fit import TwoLevelFit
from bih_pymc.models.regression.cox import Cox
from bih_pymc.models.regression.graph import ModelVariables, add_outcome, add_parameters
from bih_pymc.models.regression.likelihoods import (
    NU_PRIOR,
    Cumulative,
    Gaussian,
    KnownVariances,
    StudentT,
)
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior, PriorRules


@dataclass(frozen=True)
class Regression(SummaryFamily[LinearSummary | GroupVariances | GeneralizedSummary]):
    """A `spec` under a prior. Its `data` are the fit from which the default prior takes its numbers."""

    spec: RegressionSpec

    @cached_property
    def solvers(self) -> Sequence[Solver]:
        """Every solver of a regression, the quickest first. Each declines what it cannot do."""
        spec, data = self.spec, self.data
        conjugate = ConjugateSolver(spec, data, self.prior)
        if spec.is_linear and spec.likelihood.is_normal:
            return [conjugate]  # It declines nothing, and the others would load compiled kernels.
        from bih_pymc.models.generalized.solver import GlmSolver
        from bih_pymc.models.multilevel.solver import ConditionallyNormalSolver

        if not isinstance(data, GeneralizedSummary):
            return [conjugate, GlmSolver(GeneralizedSummary(spec), resistant_fit=data)]
        general, two_level = GlmSolver(data), cast("TwoLevelFit | None", data.two_level)
        return [conjugate, ConditionallyNormalSolver(spec, two_level, general), general]

    @property
    def priors(self) -> PriorRules:
        if isinstance(self.data, GeneralizedSummary):
            return GENERALIZED_RULES
        return linear_rules(self.data)

    @property
    def alternatives(self) -> list[type[Prior]]:
        """The kinds of prior that `sensitivity` tries. Those of the literature are for normal errors."""
        return super().alternatives if self.spec.likelihood.is_normal else []

    @cached_property
    def parameters(self) -> Parameters:
        has_nu = isinstance(self.spec.likelihood, StudentT)
        return self.data.parameters.extended([NU_PRIOR.variable] if has_nu else [])

    def build(self, prior: Prior) -> pm.Model:
        with pm.Model(model=None) as model:
            add_outcome(self.spec, self.add_parameters(prior))
        return model

    def add_parameters(self, prior: Prior) -> ModelVariables:
        """Add the parameters to the open PyMC model, or refuse a prior that it cannot hold."""
        if not isinstance(prior, JointPrior):
            raise ModelError(
                "A PyMC model of this family cannot hold this prior, so it serves evaluate() only."
            )
        return add_parameters(self.spec, prior)

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        """Write constraints on the response's scale as linear ones, where they say the same."""
        return hypothesis if self.spec.is_linear else on_link_scale(hypothesis)

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        spec, caveats = self.spec, tuple[str, ...]()
        if spec.is_linear or spec.has_score_variance:
            caveats = on_binary_outcomes({spec.outcome: spec.likelihood.y})
        elif isinstance(self.data, GeneralizedSummary):
            caveats = self.data.caveats
        return Description(spec.sample, _design_in_words(spec), _notes(spec, hypotheses), caveats)

    @property
    def observed(self) -> Observed:
        spec, likelihood = self.spec, self.spec.likelihood
        is_standardized = bool(spec.standardize)
        if isinstance(likelihood, Cox):
            size = f"N = {len(likelihood.y):,}"
            return Observed(given=likelihood.given, is_standardized=is_standardized, size=size)
        scale = "" if isinstance(likelihood, Gaussian) else f"{spec.scale} {spec.outcome}"
        errors = np.sqrt(likelihood.variances) if isinstance(likelihood, KnownVariances) else None
        categories = likelihood.labels if isinstance(likelihood, Cumulative) else ()
        scores = RawScores(spec.outcome, likelihood.shown, spec.cells, scale, errors, categories)
        return Observed(scores, is_standardized=is_standardized)


def regression_family(spec: RegressionSpec, prior: Prior | None) -> Regression:
    """Make the pilot fit that suits a description, and return the family of both."""
    prior = Encompassing() if prior is None else prior
    if spec.is_linear:
        return Regression(prior, regression_fit(spec), spec)
    two_level = TwoLevelFit.of(spec) if spec.is_two_level else None
    size = spec.whole.size
    if size > (most := MOST_MIXED if spec.random_effects and not two_level else MOST_COEFFICIENTS):
        raise DataError(f"The model has {size:,} coefficients, past the limit of {most}.")
    return Regression(prior, GeneralizedSummary(spec, two_level), spec)


def _design_in_words(spec: RegressionSpec) -> str:
    """Say what is compared, in words that follow the sample size."""
    design, likelihood = spec.whole.design, spec.likelihood
    words = f"{spec.scale} {spec.outcome}"
    if isinstance(design, RegressionDesign):
        is_plain = spec.is_linear or spec.is_two_level
        words = design.description if is_plain else f"{words} as a function of {design.predictors}"
    else:
        groups = by_groups(design.factors, (each.name for each in design.covariates))
        words += groups
        if design.factors and isinstance(likelihood, Gaussian):
            variances = "equal" if likelihood.groups is None else "unequal"
            words = f"the means of {spec.outcome}{groups}, with {variances} variances"
    if groupings := spec.whole.groupings:
        words += f", clustered by {listed(each.clusters.name for each in groupings)}"
    if isinstance(likelihood, StudentT):
        words += f", under Student-t errors with {NU_PRIOR}"
    return words


def _notes(spec: RegressionSpec, hypotheses: Sequence[Hypothesis]) -> list[str]:
    """Say how the rows were read, and where the predictors' units or origins bear on a hypothesis."""
    design = spec.whole.design
    notes = list(design.notes)
    if spec.standardize is False and isinstance(design, RegressionDesign):
        notes += design.notes_on_units(hypotheses, skipped=spec.whole.size - spec.predictor.size)
    for grouping in spec.whole.groupings:
        names, sd = spec.parameters.names, f"sd[{grouping.clusters.name}]"
        is_named = any(names[k] == sd for k in named_positions(hypotheses) if k < len(names))
        if is_named and np.triu(grouping.centring, 1).any():
            notes.append(
                f"{sd} is the SD of the intercepts at the means of the predictors in their bracket."
            )
    return notes
