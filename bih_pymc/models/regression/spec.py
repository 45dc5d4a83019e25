"""One description of a regression, from which its PyMC model and every solver's density derive."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bih_pymc.assumptions.rows import Request
from bih_pymc.data.design import Block, dense
from bih_pymc.hypotheses import Array, Axis, Parameters, Role, Values, Variable, parameter
from bih_pymc.models.regression.cluster_coefficients import ClusterCoefficients
from bih_pymc.models.regression.likelihood import Likelihood
from bih_pymc.models.regression.likelihoods import Gaussian, KnownVariances
from bih_pymc.models.regression.parameter_priors import Hyperparameters, ParameterPrior
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.models.regression.random_effects import RandomEffects, effect_priors
from bih_pymc.models.regression.score_variance import ScoreVariances, variance_ratios

SCORE_VARIANCE = Variable("score_variance", bounds=(0.0, math.inf), role=Role.VARIANCE)


class Covariances(NamedTuple):
    """What follows from the SDs and correlations of the random effects, at some points."""

    factors: list[Array]
    """The Cholesky factor of each grouping's covariance, of the shape (..., effects, effects)."""
    row_variance: Array | float
    """The variance that the random effects add to a row's predictor, averaged over the rows."""


@dataclass(frozen=True, eq=False)
class RegressionSpec:
    """The outcomes follow a `likelihood`, given `design @ coefficients` plus any `random_effects`.

    The likelihood holds all that differs between rows but their predictors: an offset, trials, known
    variances, or the groups that have a residual variance each.
    """

    whole: Predictor
    """The design and its coefficients, with their level even where the likelihood has none."""
    likelihood: Likelihood
    outcome: str
    """The outcome in words, such as `low = yes`."""
    sample: str
    """The sample size in words."""
    random_effects: Sequence[RandomEffects] = ()
    standardize: bool | None = None
    """Whether the builder has turned columns into z-scores; None if it has no such option."""
    link: str = "identity"
    scale: str = "the mean of"
    """What the linear predictor measures, in words that precede the `outcome`."""
    request: Request = field(default_factory=Request)
    """What the user has said of the errors."""
    studies: Axis | None = None
    """The label of each row, in a meta-analysis."""

    @property
    def predictor(self) -> Predictor:
        """The coefficients that the user names."""
        return self.whole if self.likelihood.has_level else self.whole.without_level

    @property
    def kept(self) -> NDArray[np.intp]:
        """The design's columns that have a coefficient in the `predictor`."""
        return np.arange(self.whole.size) if self.likelihood.has_level else self.whole.identified

    @property
    def is_linear(self) -> bool:
        """Whether this is a linear model: independent normal or Student-t errors of unknown scale."""
        is_plain = not (self.random_effects or isinstance(self.likelihood, KnownVariances))
        return is_plain and isinstance(self.likelihood, Gaussian)

    @property
    def is_two_level(self) -> bool:
        """Whether the errors are normal, and all random effects stand in one bracket of one grouping."""
        brackets = [len(each.grouping.brackets) for each in self.random_effects]
        return self.has_score_variance and brackets == [1]

    @property
    def has_score_variance(self) -> bool:
        """Whether the model has `score_variance`: the residual variance plus that of the random effects."""
        return self.likelihood.is_normal and bool(self.random_effects)

    def with_variances(self, sigma2: Variable) -> Self:
        """Return this linear model with one residual variance or, if `sigma2` has axes, one for each cell."""
        assert isinstance(self.likelihood, Gaussian)
        groups = self.cells if sigma2.axes else None
        return replace(self, likelihood=replace(self.likelihood, groups=groups, sigma2=sigma2))

    @property
    def blocks(self) -> Sequence[Block]:
        """The design's columns."""
        return self.whole.design.blocks

    @property
    def cells(self) -> NDArray[np.signedinteger]:
        """For each row, its cell of all factors."""
        return self.whole.design.groups

    def matrix(self, rows: NDArray[np.intp]) -> Array:
        """Return the design of some rows, of the shape (coefficients of the `predictor`, rows)."""
        columns = dense([block.taking(rows) for block in self.blocks], slice(0, len(rows)))
        return np.ascontiguousarray(
            columns.T if self.likelihood.has_level else columns.T[self.kept]
        )

    def other_priors(self, hyper: Hyperparameters) -> tuple[ParameterPrior, ...]:
        """Return the priors of the likelihood's auxiliary variables, and then those of the random effects."""
        return (*self.likelihood.aux_priors(hyper), *effect_priors(self.random_effects, hyper))

    @cached_property
    def other_variables(self) -> list[Variable]:
        """The variables of the `other_priors`."""
        return [each.variable for each in self.other_priors(Hyperparameters())]

    def completed(self, prior: JointPrior) -> JointPrior:
        """Add the priors that have no settings, as that of `nu`, so that one prior serves any errors."""
        rest = self.other_priors(Hyperparameters())[len(prior.others) :]
        return replace(prior, others=(*prior.others, *rest)) if rest else prior

    def covariances(self, values: Mapping[str, Array], library: ModuleType = np) -> Covariances:
        """Return the random effects' covariances, in NumPy or PyTensor.

        `values` holds the `other_variables` by name, each with its elements on the last axis.
        """
        sds = (values["sd"][..., k] for k in count())
        partials = (values["V_partials"][..., k] for k in count())
        factors = [each.cov_factor(sds, partials, library) for each in self.random_effects]
        pairs = zip(self.random_effects, factors, strict=True)
        return Covariances(factors, sum(each.variance(factor, library) for each, factor in pairs))

    def by_variable(self, others: Array) -> dict[str, Array]:
        """Cut the elements of the `other_variables`, which stand on the last axis, into those variables."""
        ends = np.cumsum([0, *(math.prod(each.shape) for each in self.other_variables)]).tolist()
        return {
            x.name: others[..., ends[k] : ends[k + 1]] for k, x in enumerate(self.other_variables)
        }

    @cached_property
    def n_others(self) -> int:
        """The number of elements of the `other_variables`."""
        return sum(math.prod(each.shape) for each in self.other_variables)

    @cached_property
    def n_aux(self) -> int:
        """How many of those, from the first on, belong to the likelihood."""
        return sum(each.size for each in self.likelihood.aux_priors(Hyperparameters()))

    def variance_values(self, others: Array) -> Values:
        """Return all `parameters` after the coefficients by position, from n rows of the `other_variables`."""
        columns = list(others.T)
        if self.has_score_variance:
            factors, row_variance = self.covariances(self.by_variable(others))
            columns.append(columns[0] + row_variance)
            if self.is_two_level:
                factor = self.random_effects[0].uncentred(factors[0], np)
                columns += list((factor @ factor.mT).reshape(len(others), -1).T)
        return dict(enumerate(columns, self.predictor.size))

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients, the `other_variables`, any `score_variance`, and `V` in a two-level model."""
        predictor = self.predictor
        variables = [*predictor.variables, *self.other_variables]
        if not self.has_score_variance:
            return Parameters(variables, derived=predictor.means)
        total = parameter(len(Parameters(variables).names))
        variances = ScoreVariances(
            dict.fromkeys(range(predictor.size), total),
            partial(variance_ratios, self.blocks, self.whole.design.outcome),
        )
        variables.append(SCORE_VARIANCE)
        if not self.is_two_level:
            return Parameters(variables, variances, predictor.means)
        axis = Axis(self.random_effects[0].grouping.effects, ordered=True)
        cov = Variable("V", (axis, axis), lends_labels=False, role=Role.VARIANCE)
        parameters = Parameters([*variables, cov], variances, predictor.means)
        diagonal = range(
            len(Parameters(variables).names), len(parameters.names), len(axis.labels) + 1
        )
        parameters.bounds |= dict.fromkeys(diagonal, SCORE_VARIANCE.bounds)
        return parameters

    @cached_property
    def cluster_coefficients(self) -> ClusterCoefficients | None:
        """Each cluster's or study's own coefficients, which follow the `parameters`."""
        if not (self.random_effects or self.studies) or not self.likelihood.has_level:
            return None
        design, start = self.matrix(np.arange(len(self.likelihood.y))), len(self.parameters.names)
        if self.studies:
            return ClusterCoefficients.of_studies(self.studies, design, start)
        factors = (*self.whole.design.factors, *(x.grouping.clusters for x in self.random_effects))
        taken = [factor.name for factor in factors]
        return ClusterCoefficients.of_groupings(
            self.random_effects, self.blocks, design, taken, start
        )
