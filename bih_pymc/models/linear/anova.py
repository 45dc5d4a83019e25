"""Analysis of variance and of covariance, from one row a person."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bih_pymc.data.columns import Factor, Names
from bih_pymc.graphs.chains import Chains
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.models.linear import variables as normal
from bih_pymc.models.linear.group_means import GroupMeans, require_equal_var
from bih_pymc.models.linear.group_variances import GroupVariances
from bih_pymc.models.linear.groups import GroupData, read_groups
from bih_pymc.models.linear.robust import MAD_EFFICIENCY, residuals, resistant, resistant_squares
from bih_pymc.models.linear.student import StudentDensity, student_density
from bih_pymc.models.linear.summary import Rows
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior


def anova(
    formula: str,
    data: pd.DataFrame,
    *,
    equal_var: bool | None = None,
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
    normal.require_errors(errors)
    require_equal_var(equal_var)
    read = read_groups(formula, data, as_is, errors == "t")
    return Anova(
        Encompassing() if prior is None else prior, read, errors, equal_var=equal_var
    ).model()


@dataclass(frozen=True)
class Anova(GroupMeans):
    """Cell means and common slopes, observed row by row."""

    data: GroupData
    errors: normal.Errors = "normal"

    @property
    def factors(self) -> Sequence[Factor]:
        """The factors whose cells are the groups."""
        return self.data.factors

    @cached_property
    def groups(self) -> GroupVariances:
        """The sufficient statistics or, under Student-t errors, a first fit for the prior."""
        data, summary = self.data, self.data.summary
        if self.is_conjugate:
            return GroupVariances(summary, data.counts, data.squares)
        summary = resistant(summary, data.blocks, data.outcome.values)
        rest = residuals(data.blocks, data.outcome.values, summary.estimates)
        return GroupVariances(
            summary, data.counts, resistant_squares(rest, data.cells, data.counts)
        )

    @cached_property
    def log_factor_against_equality(self) -> float:
        """The log Bayes factor of a variance for each group against one for all."""
        return self.groups.log_factor_against_equality(1 if self.is_conjugate else MAD_EFFICIENCY)

    @property
    def is_conjugate(self) -> bool:
        """Whether the errors are normal."""
        return self.errors == "normal"

    def density(self, used: object) -> StudentDensity | None:
        """Return the posterior's log density under Student-t errors."""
        rows = Rows(self.data.blocks, self.data.outcome.values)
        return None if self.is_conjugate else student_density(used, self.groups.pooled, rows)

    def log_likelihood(self, used: object, chains: Chains) -> list[Array]:
        """Return each person's log likelihood for each draw."""
        return [normal.log_likelihood(self.data.blocks, self.data.outcome, used, chains)]

    def build(self, used: object) -> pm.Model:
        """Return the PyMC model."""
        data = self.data
        with pm.Model(model=None) as model:
            mu, beta, sigma2 = self.add_parameters(used)
            cells = pt.constant(data.cells)  # PyTensor would inspect a bare array row by row.
            expected = mu[cells]
            if beta is not None:
                expected += sum(beta[k] * each.values for k, each in enumerate(data.covariates))
            variance = sigma2 if self.is_pooled else sigma2[cells]
            normal.observe(data.outcome, expected, variance, self.errors)
        return model
