"""The encompassing prior of the normal linear model, with one variance or one for each group.

The coefficients are normal, and each variance is known or scaled inverse chi-square (Klugkist, Laudy
& Hoijtink, 2005). The posterior takes the simplest of three forms that is exact:

1. A mixture of normals over one variance, if the coefficients' prior does not depend on it.
2. Independent groups, if each has its own mean and variance and the prior links none of them.
3. Otherwise, normal coefficients given several variances.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Hypothesis, Values
from bih_pymc.hypotheses.standardized import names_coefficient, standardizers
from bih_pymc.models.linear.group_variances import GroupVariances, LinearData
from bih_pymc.models.linear.independent_groups import IndependentGroups
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.linear.variances import GroupedPosterior, Squares
from bih_pymc.models.regression.parameter_priors import InverseChiSquare, Known, ParameterPrior
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import Resolution, Update
from bih_pymc.priors.variances import InverseChiSquares
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.scaled import unscaled_error
from bih_pymc.probability.normal.variances import OverVariances


def resolved(
    settings: Encompassing, data: LinearData, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    """Fill in the numbers of the prior for some hypotheses."""
    if settings.sigma2 and isinstance(data, GroupVariances):
        raise ModelError("A known sigma2 is one variance for all. Pass equal_var=True.")
    normal, notes = settings.coefficients(data, hypotheses)
    size, variable = len(normal.names), data.parameters.variables["sigma2"]
    residual: ParameterPrior
    if settings.sigma2:
        residual = Known(variable, settings.sigma2)
    elif isinstance(data, GroupVariances):
        each = settings.variances(data.estimates, hypotheses, size, data.dfs)
        residual = InverseChiSquare(variable, tuple(each.scales.tolist()), tuple(each.dfs.tolist()))
    else:
        one = settings.variances(np.array([data.mean_square()]), hypotheses, size)
        residual = InverseChiSquare(variable, one.scales.item(), one.dfs.item())
    prior = JointPrior(**vars(normal), others=(residual,))
    return checked(prior, data, hypotheses)._replace(notes=notes)


def checked(prior: JointPrior, data: LinearData, hypotheses: Sequence[Hypothesis]) -> Resolution:
    """Return a prior as it is, unless it belongs to another model or fixes what a hypothesis tests."""
    resolution, coefficients = prior.checked(data, hypotheses), range(len(prior.names))
    if isinstance(data, GroupVariances):
        return resolution
    has_heavy_tail = not (prior.sigma2 or prior.scaling or prior.sigma2_df > 1)
    for hypothesis in hypotheses:
        rows = hypothesis.constraints
        if prior.sigma2 and not all(names_coefficient(row, coefficients) for row in rows):
            raise ModelError(f"{hypothesis.name} names sigma2, which this prior takes as known.")
        if has_heavy_tail and standardizers(hypothesis.nonlinear_equalities, coefficients):
            raise unscaled_error(hypothesis)
    return resolution


def conditioned(prior: JointPrior, data: LinearData) -> Update:
    """Return a resolved prior and its posterior."""
    if isinstance(data, LinearSummary) and not prior.scaling:
        return _over_one_variance(prior, data)
    variances = InverseChiSquares(np.ravel(prior.sigma2_df), np.ravel(prior.sigma2_scale))
    are_means = isinstance(data, GroupVariances) and not (data.has_slopes or data.adjustment)
    return grouped(prior, data.squares, variances, are_means)


def _over_one_variance(prior: JointPrior, data: LinearSummary) -> Update:
    before = NormalMixture.normal(prior.centre, prior.cov_factor)
    if prior.sigma2:
        before = replace(before, log_variance=float(np.log(prior.sigma2)))
    else:
        shape, scale = float(prior.sigma2_df) / 2, float(prior.sigma2_scale)
        before = replace(before, log_variance=None, shape=shape, rate=shape * scale)
    shape, rate = before.shape + data.count / 2, before.rate + data.residual / 2
    matrix, target = (
        data.r_factor @ prior.cov_factor,
        data.r_factor @ (data.estimates - prior.centre),
    )
    after = replace(before, shape=shape, rate=rate, flat=prior.vague).with_squares(matrix, target)

    def evidence(_: Effort) -> Estimate:
        # With a known variance the mixture holds no term of its prior.
        log_prior = 0.0 if prior.sigma2 else before.log_evidence
        log_value = after.log_evidence - log_prior - data.count * np.log(2 * np.pi) / 2
        return Estimate(float(log_value)) * after.quadrature_error

    return Update(prior.distribution(before), Gaussian(after), None if prior.vague else evidence)


def grouped(
    prior: NormalPrior, squares: Squares, variances: InverseChiSquares, are_means: bool = False
) -> Update:
    """Return the prior and the posterior, for rows that fall into one or more groups with a variance each.

    `are_means` says that the coefficients are the means of those groups.
    """
    size, count = len(prior.names), len(variances.dfs)
    positions = range(size, size + count)
    model = GroupedPosterior(
        prior.coefficients, squares, variances, positions, scaling=prior.scaling
    )
    is_apart = are_means and prior.is_independent and prior.scaling is None
    kind = IndependentGroups if is_apart else OverVariances
    before, after = kind(replace(model, squares=Squares.without_data(size, count))), kind(model)

    def draw(rng: np.random.Generator, draws: int) -> Values:
        return dict(zip(positions, variances.draw(rng, draws).T, strict=True))

    evidence = None if prior.vague else after.log_evidence
    return Update(prior.given_variances(draw, before), after, evidence)
