"""An ANOVA or a regression with several outcomes, each in its unit, whose errors are correlated."""

import numpy as np
import pymc as pm

from bih_pymc.data.coding import RegressionDesign, regression_design
from bih_pymc.data.groups import GroupDesign, by_groups, group_design
from bih_pymc.data.outcome_lists import Outcomes
from bih_pymc.data.scores import MOST_MEANS
from bih_pymc.errors import DataError, listed
from bih_pymc.hypotheses import Axis
from bih_pymc.models.linear.vectors.family import MultivariateRegression
from bih_pymc.models.linear.vectors.fit import pooled_fit
from bih_pymc.models.linear.vectors.spec import MultivariateSpec
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.priors.prior import Prior


def multivariate(
    formula: str,
    outcomes: Outcomes,
    prior: Prior,
    has_cells: bool,
    standardize: bool,
    robust: bool | None,
    equal_var: bool | None = None,
) -> pm.Model:
    """Give each outcome the cells of an ANOVA or, without `has_cells`, the terms of a regression."""
    variables, names, values = outcomes
    if standardize:
        with np.errstate(invalid="ignore"):
            scores = (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0, ddof=1)
        values = np.where(np.isfinite(scores), scores, values)
        others = "" if has_cells else " and the numeric predictors"
        variables.notes.append(f"The outcomes{others} are z-scores.")
    design: GroupDesign | RegressionDesign
    if has_cells:
        design = group_design(formula, variables)
        groups = by_groups(design.factors, (covariate.name for covariate in design.covariates))
        description = f"the means of {listed(names)}{groups}"
    else:
        design = regression_design(formula, variables, standardize)
        description = f"the regressions of {listed(names)} on {design.predictors}"
    predictor = Predictor.of(design)
    if (size := predictor.size * len(names)) > MOST_MEANS:
        raise DataError(
            f"The model has {len(names)} outcomes with {size:,} coefficients in all, past the limit of "
            f"{MOST_MEANS}."
        )
    within, fit = {"outcome": Axis(names, ordered=True)}, pooled_fit(values, names, design)
    spec = MultivariateSpec(predictor, within, fit, description, is_standardized=standardize)
    return MultivariateRegression.of(prior, spec, equal_var, robust).model()
