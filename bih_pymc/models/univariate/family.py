"""The family of all regressions with one outcome: linear, generalised, mixed, and meta-analytic."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self, cast

import numpy as np
import pymc as pm

from bih_pymc.assumptions.adjustment import Assessment, Tails, tails_for, tails_of
from bih_pymc.assumptions.checks import CLEAR, AssumptionCheck
from bih_pymc.assumptions.clusters import ClusterVariances
from bih_pymc.assumptions.rows import DISPERSION
from bih_pymc.assumptions.variances import Kurtosis, TailsCheck, recorded, tails_check
from bih_pymc.data.coding import RegressionDesign
from bih_pymc.data.groups import by_groups
from bih_pymc.errors import ModelError, listed
from bih_pymc.hypotheses import Array, Hypothesis, Parameters, parameter
from bih_pymc.hypotheses.links import on_link_scale
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.hypotheses.terms import EXPECTED
from bih_pymc.models.base import Description, Naming, Observed, RawScores, Solver, SummaryFamily
from bih_pymc.models.generalized.prior import GENERALIZED_RULES
from bih_pymc.models.generalized.scales import with_matched_sds
from bih_pymc.models.generalized.summary import GeneralizedSummary, require_within_limit
from bih_pymc.models.linear.adjusted import adjusted_linear
from bih_pymc.models.linear.assessment import kurtosis_in
from bih_pymc.models.linear.binary import on_binary_outcomes
from bih_pymc.models.linear.fits import regression_fit
from bih_pymc.models.linear.group_variances import GroupVariances, LinearData
from bih_pymc.models.linear.priors.rules import linear_rules
from bih_pymc.models.linear.solver import ConjugateSolver
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.multilevel.fit import TwoLevelFit
from bih_pymc.models.regression.cluster_coefficients import ClusterCoefficients
from bih_pymc.models.regression.families.amounts import Lognormal, LognormalWithSlopes
from bih_pymc.models.regression.families.categorical import Categorical
from bih_pymc.models.regression.families.cox import Cox
from bih_pymc.models.regression.graph import ModelVariables, add_outcome, add_parameters
from bih_pymc.models.regression.likelihoods import (
    NU_PRIOR,
    Cumulative,
    Gaussian,
    KnownVariances,
    StudentT,
)
from bih_pymc.models.regression.mean_outcome import RegressionTerms
from bih_pymc.models.regression.nuisance_slopes import SLOPES
from bih_pymc.models.regression.prior import JointPrior, mapped_under, with_tails
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.univariate.assessment import assess
from bih_pymc.models.univariate.cluster_checks import (
    residual_variances,
    shape_checks,
    with_variances,
)
from bih_pymc.models.univariate.nuisance_check import with_nuisance_slopes
from bih_pymc.priors.approximate import APPROXIMATE_RULES
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.pilot import PilotEstimate
from bih_pymc.priors.prior import Prior, PriorRules, Resolution, require_prior, rule_for
from bih_pymc.probability.draws import Once

NOTICEABLE = 1.25
"""A standard error that changes by this factor takes a z of 2 to 1.6 or 2.5."""


@dataclass(frozen=True)
class Regression(SummaryFamily[LinearSummary | GroupVariances | GeneralizedSummary]):
    """A `spec` under a prior. Its `data` are the fit from which the default prior takes its numbers."""

    spec: RegressionSpec
    assessed: Callable[[], Assessment]
    """Checks the assumptions, once."""
    is_as_stated: bool = False
    """Whether the call needs the model as it was stated, so that what the checks find is left unmended."""
    has_rigid_prior: bool = False
    """Whether the prior does so."""
    has_theta: bool = False
    """Whether a meta-analysis has each study's effect as a parameter."""
    with_one_variance: "Regression | None" = None
    """The family as it was built, if this is its variant with a residual variance for each cluster."""
    nuisance: tuple[GeneralizedSummary, AssumptionCheck] | None = None
    """If the likelihood can have nuisance slopes, the fit without any and their check."""

    @property
    def _is_adjustable(self) -> bool:
        return not (self.is_as_stated or self.has_rigid_prior)

    @property
    def _linear(self) -> LinearData:
        assert not isinstance(self.data, GeneralizedSummary)
        return self.data

    @cached_property
    def assessment(self) -> Assessment:
        return self.assessed() if self._is_adjustable else self.assessed().ignored

    @cached_property
    def solvers(self) -> Sequence[Solver]:
        """Every solver of a regression, the quickest first. Each declines what it cannot do."""
        spec, data, adjustment = self.spec, self.data, self.assessment.adjustment
        conjugate = ConjugateSolver(spec, data, self.prior, adjustment)
        if self._is_conjugate:
            return [conjugate]  # It declines nothing, and the others would load compiled kernels.
        from bih_pymc.models.generalized.solver import GlmSolver
        from bih_pymc.models.multilevel.solver import ConditionallyNormalSolver

        if not isinstance(data, GeneralizedSummary):
            return [conjugate, GlmSolver(GeneralizedSummary(spec), data, adjustment)]
        general, two_level = (
            GlmSolver(data, adjustment=adjustment),
            cast("TwoLevelFit | None", data.two_level),
        )
        return [conjugate, ConditionallyNormalSolver(spec, two_level, general, adjustment), general]

    @property
    def _is_conjugate(self) -> bool:
        return self.spec.is_linear and self.spec.likelihood.is_normal

    def variant(self, prior: Prior | None, named: Naming, may_switch: bool) -> Self:
        prior = self.prior if prior is None else prior
        family, tails = self._with_slopes(_has_nuisance_slopes(prior)).under(prior), tails_of(prior)
        is_free = may_switch and isinstance(prior, Encompassing) and family._is_adjustable
        if is_free and family._mean_needs_slopes and EXPECTED in named(self.parameters):
            return family._with_slopes(True)
        if family._may_vary_variances and (
            (tails and tails.has_cluster_variances)
            or self._compares_clusters(named(self.parameters))
        ):
            return family._with_cluster_variances
        if self.spec.studies and may_switch and not self.has_theta:
            with_theta = replace(family, has_theta=True)
            return with_theta if "theta" in named(with_theta.parameters) else family
        return family

    @property
    def _mean_needs_slopes(self) -> bool:
        return self.spec.likelihood.mean_needs_nuisance and self.spec.request.robust is not False

    @property
    def _has_slopes(self) -> bool:
        return any(variable.name == SLOPES for variable in self.spec.other_variables)

    def _with_slopes(self, has_slopes: bool | None) -> Self:
        """Return the variant with or without nuisance slopes, if the likelihood can have them."""
        likelihood, plain = self.spec.likelihood, self.nuisance and self.nuisance[0]
        if has_slopes is None or has_slopes == self._has_slopes:
            return self
        if isinstance(likelihood, Lognormal):
            plain = GeneralizedSummary(
                replace(self.spec, likelihood=LognormalWithSlopes.of(likelihood))
            )
        if not plain:
            return self
        other = _generalized(plain, self.prior, has_slopes)
        return replace(
            self, data=other.data, spec=other.spec, assessed=other.assessed, nuisance=other.nuisance
        )

    def matching(self, other: Self) -> Self:
        return self._with_slopes(other._has_slopes)

    @property
    def _has_residual_variance_by_cluster(self) -> bool:
        return self.spec.has_score_variance and not self.spec.request.weights

    @property
    def _may_vary_variances(self) -> bool:
        return (
            self._has_residual_variance_by_cluster
            and self._is_adjustable
            and not self.with_one_variance
        )

    def _compares_clusters(self, variables: Iterable[str]) -> bool:
        """Return whether some variables include the clusters' coefficients or the spread of those."""
        known = self.parameters.variables
        return any(
            name in ("sd", "V") or (name in known and known[name].is_by_cluster)
            for name in variables
        )

    @cached_property
    def _cluster_variances(self) -> ClusterVariances:
        return residual_variances(cast("GeneralizedSummary", self.data))

    @cached_property
    def _with_cluster_variances(self) -> Self:
        if not self._cluster_variances.multiples:
            return self
        other = regression_family(
            with_variances(cast("GeneralizedSummary", self.data), self._cluster_variances),
            self.prior,
        )
        return replace(
            self, data=other.data, spec=other.spec, assessed=other.assessed, with_one_variance=self
        )

    def _cluster_checks(self, hypotheses: Sequence[Hypothesis]) -> list[AssumptionCheck]:
        """Return the checks that matter only to hypotheses on how the clusters differ."""
        positions = [k for k in named_positions(hypotheses) if k < len(self.parameters.names)]
        checks = []
        if self._has_residual_variance_by_cluster and self._compares_clusters(
            self.parameters.locate(positions)
        ):
            checks = list((self.with_one_variance or self)._cluster_variances.checks)
            if not self.with_one_variance:
                checks = list(Assessment(tuple(checks)).ignored.checks)
        if self._clusters and self._clusters.named(hypotheses):
            is_overdispersed = any(
                x.assumption == DISPERSION and x.p_value < CLEAR for x in self.assessment.checks
            )
            reduced = [self.reduced(each) for each in hypotheses]
            checks += shape_checks(cast("GeneralizedSummary", self.data), reduced, is_overdispersed)
        return checks

    @property
    def _clusters(self) -> ClusterCoefficients | None:
        return (
            self.spec.cluster_coefficients if self.spec.random_effects or self.has_theta else None
        )

    @property
    def by_cluster(self) -> str:
        if (clusters := self.spec.cluster_coefficients) is None:
            return ""
        largest = max(clusters.variables, key=lambda variable: variable.shape[0])
        return largest.spell([":"] * len(largest.axes))

    def _on_fixed_parts(self, hypotheses: Sequence[Hypothesis]) -> Sequence[Hypothesis]:
        clusters = self._clusters
        return [clusters.on_fixed_parts(each) for each in hypotheses] if clusters else hypotheses

    def under(self, prior: Prior) -> Self:
        """Return the model as a prior needs it. Those of the literature are defined on the stated model."""
        is_default = isinstance(prior, Encompassing | JointPrior) and not prior.sigma2
        is_demanded = self.spec.request.is_demanded
        if is_demanded and not (is_default or type(prior) in APPROXIMATE_RULES):
            raise ModelError(
                "This prior needs the model's own errors, so it cannot go with cluster=, weights= or "
                "robust=True. Use the default prior, with sigma2 unknown."
            )
        is_rigid = not (is_default or is_demanded)
        return self if is_rigid == self.has_rigid_prior else replace(self, has_rigid_prior=is_rigid)

    def as_stated(self) -> Self:
        if self.spec.request.clusters or self.spec.request.weights:
            raise ModelError(
                "With cluster= or weights= the likelihood is no distribution of the data, so it has no "
                "marginal likelihood and no predictive criteria. Use evaluate() or goric()."
            )
        return replace(cast("Self", self.with_one_variance or self), is_as_stated=True)

    def for_prediction(self, prior: Prior | None) -> Self:
        if self.spec.likelihood.frequencies is not None:
            raise ModelError(
                "The predictive criteria leave out one observation at a time. Give each its own row, "
                "with data.loc[data.index.repeat(counts)], and leave out count=."
            )
        return self.as_stated()

    @property
    def _adjusted_fit(self) -> LinearSummary | GroupVariances | GeneralizedSummary:
        if not (adjustment := self.assessment.adjustment):
            return self.data
        if isinstance(self.data, GeneralizedSummary):
            return self.data.widened(adjustment)
        return self.data.adjusted(adjustment, np.ones(1))

    def pilot_estimate(self) -> PilotEstimate:
        fit = self._adjusted_fit.pilot_estimate(None)
        if fit.has_level:
            return fit
        differences = self.spec.whole.differences
        return replace(fit, estimates=differences @ fit.estimates, errors=differences @ fit.errors)

    def resolve(self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None) -> Resolution:
        """Resolve the prior on the adjusted fit, and with it the tails that the hypotheses need."""
        prior = require_prior(self.prior if prior is None else prior)
        data, adjustment = self._adjusted_fit, self.assessment.adjustment
        named = self._clusters.named(hypotheses) if self._clusters else []
        if named and self.spec.request.weights:
            raise ModelError(
                "Sampling weights would make some clusters' own effects look more precise than they are. "
                "A hypothesis on each sampled cluster needs none, so leave out weights=."
            )
        hypotheses = self._on_fixed_parts(hypotheses)
        resolution = rule_for(self.priors, prior).resolve(prior, data, hypotheses)
        if named and isinstance(prior, Encompassing) and prior.effect_scale is None:
            resolution = resolution._replace(
                prior=with_matched_sds(resolution.prior, self.spec, named)
            )
        keeps_own = self._is_adjustable and not named_positions(hypotheses)
        tails, heavy = tails_for(adjustment, hypotheses), self._tails_check(hypotheses)
        if self.with_one_variance:
            tails = replace(tails or Tails(), has_cluster_variances=True)
        return with_tails(resolution, tails, heavy, keeps_own)

    def _tails_check(self, hypotheses: Sequence[Hypothesis]) -> TailsCheck | None:
        """Check the tails of normal errors if a hypothesis names their variance."""
        named = (
            self.data.parameters.locate(named_positions(hypotheses)) if self._is_conjugate else ()
        )
        if "sigma2" not in named or self._linear.pooled.design is None:
            return None
        return tails_check(
            self._kurtosis, self.spec.request.robust if self._is_adjustable else False, "variance"
        )

    @cached_property
    def _kurtosis(self) -> Kurtosis:
        return kurtosis_in(self.spec, self._linear)

    @property
    def priors(self) -> PriorRules:
        if isinstance(self.data, GeneralizedSummary):
            return GENERALIZED_RULES
        return linear_rules(self.data)

    @property
    def alternatives(self) -> list[type[Prior]]:
        """The kinds of prior that `sensitivity` tries. Those of the literature are for normal errors."""
        return super().alternatives if self.is_nearly_as_stated else []

    @property
    def is_nearly_as_stated(self) -> bool:
        """Whether the errors are normal, and no adjustment makes a noticeable change in a standard error."""
        if not self.spec.likelihood.is_normal or self.spec.request.is_demanded:
            return False
        adjustment = self.assessment.adjustment
        return not adjustment or np.abs(
            np.log(np.linalg.eigvalsh(adjustment.ratio))
        ).max() < 2 * np.log(NOTICEABLE)

    @cached_property
    def parameters(self) -> Parameters:
        spec = self.spec
        lacks_nu = spec.is_linear and isinstance(spec.likelihood, StudentT)
        own = self._clusters.variables if self._clusters else []
        parameters = self.data.parameters.extended([NU_PRIOR.variable] if lacks_nu else own)
        parameters.are_logarithms = spec.link in ("log", "logit")
        others = list(map(parameter, range(spec.predictor.size, len(self.data.parameters.names))))
        parameters.terms = RegressionTerms.of(
            spec, self._pilot_estimates, self._binding_checks, others
        )
        return parameters

    def _binding_checks(self) -> Sequence[AssumptionCheck]:
        return () if self.spec.request.robust is False else self.assessment.checks

    def _pilot_estimates(self) -> Array:
        return self.data.pilot_estimate(None).estimates

    def build(self, prior: Prior) -> pm.Model:
        spec, adjustment = self.spec, self.assessment.adjustment
        mapped = mapped_under(adjustment, prior)
        if self._is_conjugate:
            _, spec, mapped = adjusted_linear(spec, self._linear, adjustment, tails_of(prior))
        with pm.Model(model=None) as model:
            add_outcome(spec, self.add_parameters(prior), mapped, self.has_theta)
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
        is_plain = self.spec.is_linear and self.spec.link == "identity"
        return hypothesis if is_plain else on_link_scale(hypothesis)

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        spec, caveats = self.spec, tuple[str, ...]()
        if spec.is_linear or spec.has_score_variance:
            caveats = on_binary_outcomes({spec.outcome: spec.likelihood.y})
        checks = self.assessment.bearing_on(self._on_fixed_parts(hypotheses), spec.predictor.size)
        checks += (*recorded(self._tails_check(hypotheses)), *self._cluster_checks(hypotheses))
        if self.nuisance:
            checks += (check := self.nuisance[1],)
            if (
                spec.likelihood.mean_needs_nuisance
                and check.p_value < CLEAR
                and not any(x.nonlinear for x in hypotheses)
            ):
                caveats += (
                    f"The coefficients leave out that {check.finding}. expected[...] compares the means.",
                )
        words = spec.sample, _design_in_words(spec), _notes(spec, hypotheses)
        return Description(*words, caveats, checks=checks)

    @property
    def observed(self) -> Observed:
        spec, likelihood = self.spec, self.spec.likelihood
        is_standardized = bool(spec.standardize)
        if isinstance(likelihood, Cox):
            size = f"N = {len(likelihood.y):,}"
            return Observed(given=likelihood.given, is_standardized=is_standardized, size=size)
        if likelihood.is_timed:  # A plot of the times would not show the censoring.
            return Observed(is_standardized=is_standardized)
        scale = (
            ""
            if isinstance(likelihood, Gaussian | LognormalWithSlopes)
            else f"{spec.scale} {spec.outcome}"
        )
        errors = np.sqrt(likelihood.variances) if isinstance(likelihood, KnownVariances) else None
        categories = likelihood.labels if isinstance(likelihood, Cumulative) else ()
        shown, cells, counts = likelihood.shown, spec.cells, likelihood.multipliers
        # The first category has no mean, so its rows are in no cell.
        if isinstance(likelihood, Categorical):
            groups, own = np.divmod(cells, likelihood.rows_each)
            shown, cells = likelihood.is_chosen, np.where(own, cells - groups - 1, -1)
        scores = RawScores(spec.outcome, shown, cells, scale, errors, categories, counts)
        return Observed(scores, is_standardized=is_standardized)


def regression_family(spec: RegressionSpec, prior: Prior | None) -> Regression:
    """Make the pilot fit that suits a description, and return the family of both."""
    prior = Encompassing() if prior is None else prior
    if spec.is_linear:
        fit = regression_fit(spec)
        return Regression(prior, fit, spec, Once(partial(assess, spec, fit))).under(prior)
    two_level = TwoLevelFit.of(spec) if spec.is_two_level else None
    require_within_limit(spec.whole.size, bool(spec.random_effects and not two_level))
    return _generalized(GeneralizedSummary(spec, two_level), prior, _has_nuisance_slopes(prior))


def _generalized(plain: GeneralizedSummary, prior: Prior, has_slopes: bool | None) -> Regression:
    """Return the family of a fit, with any nuisance slopes that are asked for or that the data call for."""
    extension = with_nuisance_slopes(
        plain, plain.spec.request.robust if has_slopes is None else has_slopes
    )
    data = extension.data if extension else plain
    assessed = Once(partial(assess, data.spec, data))
    return Regression(
        prior, data, data.spec, assessed, nuisance=extension and (plain, extension.check)
    )


def _has_nuisance_slopes(prior: Prior) -> bool | None:
    """Return what a resolved prior says of them; None for any other."""
    if not isinstance(prior, JointPrior):
        return None
    return any(other.variable.name == SLOPES for other in prior.others)


def _design_in_words(spec: RegressionSpec) -> str:
    """Say what is compared, in words that follow the sample size."""
    design, likelihood = spec.whole.design, spec.likelihood
    words = f"{spec.scale} {spec.outcome}"
    if isinstance(design, RegressionDesign):
        is_plain = (spec.is_linear or spec.is_two_level) and spec.link == "identity"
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
        notes += design.notes_on_units(hypotheses, spec.kept)
    if isinstance(design, RegressionDesign):
        notes += design.notes_on_origins(hypotheses, spec.kept)
    for grouping in spec.whole.groupings:
        names, sd = spec.parameters.names, f"sd[{grouping.clusters.name}]"
        is_named = any(names[k] == sd for k in named_positions(hypotheses) if k < len(names))
        if is_named and np.triu(grouping.centring, 1).any():
            notes.append(
                f"{sd} is the SD of the intercepts at the means of the predictors in their bracket."
            )
    return notes
