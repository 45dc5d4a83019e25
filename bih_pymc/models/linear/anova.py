"""Analysis of variance and of covariance, from one row a person."""

from dataclasses import dataclass

import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bih_pymc.data.coding import Design
from bih_pymc.data.columns import Names
from bih_pymc.data.groups import read_groups
from bih_pymc.models.linear.group_means import GroupMeans, require_equal_var
from bih_pymc.models.linear.group_variances import GroupVariances
from bih_pymc.models.linear.groups import group_summary
from bih_pymc.models.linear.robust import residuals, resistant, resistant_squares
from bih_pymc.models.linear.variables import Errors, linear_predictor, observe, require_errors
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior


def anova(
    formula: str,
    data: pd.DataFrame,
    *,
    equal_var: bool | None = None,
    errors: Errors = "normal",
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build a normal model with a mean for each group.

    Parameters
    ----------
    formula : str
        ``y ~ group`` gives ``mu[level]``, ``y ~ a * b`` gives ``mu[level1, level2]`` for every
        cell, and ``y ~ 1`` gives ``mu``. A numeric term is a covariate with a slope
        ``beta[name]``; ``mu`` is then the adjusted mean. ``C(x)`` makes numbers into groups.
    data : pandas.DataFrame
        One row a person. Rows with missing values are dropped, and the result says so.
    equal_var : bool, optional
        Whether all groups have one variance, or each its own ``sigma2[level]``. By default they
        have one, unless the data favour unequal variances by over 100 to 1, or a hypothesis
        compares them.
    errors : {"normal", "t"}
        Student-t errors resist outliers. They add the degrees of freedom ``nu``, ``sigma2`` is
        then the squared scale, and the model needs chains.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default ``priors.Encompassing()``.

    Returns
    -------
    pymc.Model
        With the variables ``mu``, ``sigma2`` and, if there are covariates, ``beta``.

    Examples
    --------
    >>> import pandas as pd
    >>> import bih_pymc as bih
    >>> data = pd.DataFrame({"y": [4.1, 5.3, 3.6, 5.0, 6.2, 6.6], "group": list("aaabbb")})
    >>> model = bih.anova("y ~ group", data)
    >>> round(bih.evaluate(model, "b > a").bayes_factor("H1", "Hu"), 2)
    1.93
    """
    require_errors(errors)
    require_equal_var(equal_var)
    design = read_groups(formula, data, as_is, errors == "t")
    groups = group_summary(design)
    if errors == "t":
        pooled = resistant(groups.pooled, design)
        squares = resistant_squares(
            residuals(design, pooled.estimates), design.cells, groups.counts
        )
        groups = GroupVariances(pooled, groups.counts, squares)
    prior = Encompassing() if prior is None else prior
    family = Anova(
        prior, design, factors=design.factors, groups=groups, equal_var=equal_var, errors=errors
    )
    return family.model()


@dataclass(frozen=True)
class Anova(GroupMeans):
    """Cell means and common slopes, observed row by row."""

    design: Design

    def build(self, prior: Prior) -> pm.Model:
        """Return the PyMC model."""
        with pm.Model(model=None) as model:
            (mu, *slopes), sigma2 = self.add_parameters(prior)
            # PyTensor would inspect a bare array row by row.
            cells = pt.constant(self.design.cells)
            expected = mu.flatten()[cells]
            if slopes:
                expected += linear_predictor(self.design.blocks[1:], slopes[0])
            variance = sigma2 if self.is_pooled else sigma2.flatten()[cells]
            observe(self.design.outcome, expected, variance, self.errors)
        return model
