"""Analysis of variance and of covariance, from one row a person."""

from dataclasses import dataclass

import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bih_pymc.families import normal
from bih_pymc.families.family import Family
from bih_pymc.families.labelling import add_axes, free_name
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior
from bih_pymc.summaries.groups import GroupData, read_groups
from bih_pymc.summaries.linear import LinearSummary


def anova(formula: str, data: pd.DataFrame, *, prior: Prior | None = None) -> pm.Model:
    """Build a normal model with a mean for each group.

    Parameters
    ----------
    formula : str
        ``y ~ group`` gives ``mu[level]``, ``y ~ a * b`` gives ``mu[level1, level2]`` for every
        cell, and ``y ~ 1`` gives ``mu``. A numeric term is a covariate with a slope
        ``beta[name]``; ``mu`` is then the adjusted mean. ``C(x)`` makes numbers into groups.
    data : pandas.DataFrame
        One row a person. Rows with missing values are dropped, and the result says so.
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
    return Anova(Encompassing() if prior is None else prior, read_groups(formula, data)).model()


@dataclass(frozen=True)
class Anova(Family):
    """Cell means, common slopes and one variance."""

    data: GroupData

    @property
    def summary(self) -> LinearSummary:
        """The sufficient statistics."""
        return self.data.summary

    def build(self, used: object) -> pm.Model:
        """Return the PyMC model."""
        data, prior = self.data, normal.linear_prior(used)
        means, *slopes = self.summary.coefficients
        with pm.Model(model=None) as model:
            dims = add_axes(model, [factor.name for factor in data.factors], means.axes)
            expected = pt.flatten(normal.coefficients(means, prior, dims))[data.cells]
            for variable in slopes:
                start = len(prior.centre) - len(data.covariates)
                axis = add_axes(model, ["covariate"], variable.axes)
                beta = normal.coefficients(variable, prior, axis, start)
                expected += sum(beta[k] * each.values for k, each in enumerate(data.covariates))
            sd = pt.sqrt(normal.variance(prior))
            pm.Normal(
                free_name(model, data.outcome.name), expected, sd, observed=data.outcome.values
            )
        return model
