"""Analysis of variance and of covariance, from one row a person."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bih_pymc.data.columns import Names
from bih_pymc.errors import ModelError
from bih_pymc.families import normal
from bih_pymc.families.family import Family
from bih_pymc.families.labelling import add_axes
from bih_pymc.graphs.chains import Chains
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior
from bih_pymc.summaries.groups import GroupData, read_groups
from bih_pymc.summaries.linear import VARIANCE, LinearSummary
from bih_pymc.summaries.robust import least_variance, residuals, resistant


def anova(
    formula: str,
    data: pd.DataFrame,
    *,
    equal_var: bool = True,
    errors: normal.Errors = "normal",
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
    equal_var : bool
        If False, each group has its own ``sigma2[level]``, and the model needs chains.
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
    normal.require_errors(errors)
    read = read_groups(formula, data, as_is, errors == "t")
    return Anova(Encompassing() if prior is None else prior, read, equal_var, errors).model()


@dataclass(frozen=True)
class Anova(Family):
    """Cell means, common slopes, and one variance or one for each cell."""

    data: GroupData
    equal_var: bool = True
    errors: normal.Errors = "normal"

    @cached_property
    def summary(self) -> LinearSummary:
        """The sufficient statistics or, where there are none, a first fit for the prior."""
        data, summary = self.data, self.data.summary
        if self.errors == "t":
            summary = resistant(summary, data.blocks, data.outcome.values)
        if not self.equal_var:
            rest = residuals(data.blocks, data.outcome.values, summary.estimates)
            least = least_variance(rest, data.cells) or np.inf
            summary = replace(summary, variance_scale=min(least, summary.mean_square()))
        return summary

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients, the variances and the degrees of freedom."""
        coefficients = self.summary.coefficients
        each = replace(coefficients[0], name="sigma2", bounds=VARIANCE.bounds, lends_labels=False)
        tails = [normal.TAILS] * (self.errors == "t")
        return Parameters([*coefficients, VARIANCE if self.equal_var else each, *tails])

    @property
    def is_conjugate(self) -> bool:
        """Whether the errors are alike and normal."""
        return self.equal_var and self.errors == "normal"

    def log_likelihood(self, used: object, chains: Chains) -> list[Array]:
        """Return each person's log likelihood for each draw."""
        return [normal.log_likelihood(self.data.blocks, self.data.outcome, used, chains)]

    def build(self, used: object) -> pm.Model:
        """Return the PyMC model."""
        data = self.data
        means, *slopes = self.summary.coefficients
        with pm.Model(model=None) as model:
            dims = add_axes(model, [factor.name for factor in data.factors], means.axes)
            if normal.brings_variables(used, self.summary) and self.is_conjugate:
                mu, sigma2 = used.variables(self.summary, dims)
                normal.observe(data.outcome, pt.flatten(mu)[data.cells], sigma2, self.errors)
                return model
            prior = normal.linear_prior(used)
            expected = pt.flatten(normal.coefficients(means, prior, dims))[data.cells]
            for variable in slopes:
                start = len(prior.centre) - len(data.covariates)
                axis = add_axes(model, ["covariate"], variable.axes)
                beta = normal.coefficients(variable, prior, axis, start)
                expected += sum(beta[k] * each.values for k, each in enumerate(data.covariates))
            if self.equal_var:
                sigma2 = normal.variance(prior)
            elif prior.sigma2:
                raise ModelError(
                    "A known sigma2 is one variance for all. Leave out equal_var=False."
                )
            else:
                sigma2 = pt.flatten(normal.variance(prior, dims))[data.cells]
            normal.observe(data.outcome, expected, sigma2, self.errors)
        return model
