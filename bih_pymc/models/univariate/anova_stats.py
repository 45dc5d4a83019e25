"""Analysis of variance from each group's mean, standard deviation and size."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bih_pymc.data.columns import Names, Numeric
from bih_pymc.data.design import Block
from bih_pymc.data.frames import Frame, as_pandas
from bih_pymc.data.group_table import read_group_table
from bih_pymc.data.groups import GroupDesign
from bih_pymc.models.base import Moments, Observed
from bih_pymc.models.linear.group_variances import require_equal_var
from bih_pymc.models.linear.groups import table_summary
from bih_pymc.models.naming import free_name
from bih_pymc.models.regression.likelihoods import Gaussian
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.univariate.anova import Anova
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior


def anova_from_stats(
    stats: Frame,
    *,
    equal_var: bool | None = None,
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build the model of `anova` from a table of group summaries.

    The likelihood is that of the observed means and the within-group sums of squares. It gives the
    same posterior as the raw data would.

    Parameters
    ----------
    stats : DataFrame
        Indexed by group, with the columns ``mean``, ``sd`` or ``std``, and ``n`` or ``count``.
        A MultiIndex gives ``mu`` an axis for each of its levels.
    equal_var : bool, optional
        Whether all groups have one variance, or each its own ``sigma2[level]``. By default they
        have one, unless the data favour unequal variances by over 100 to 1, or a hypothesis
        compares them.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default ``priors.Encompassing()``.

    Returns
    -------
    pymc.Model
        With the variables ``mu`` and ``sigma2``.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> round(bih.evaluate(model, "con > {amn, pat} > sim").bayes_factor("H1", "Hu"), 3)
    11.913
    """
    stats = as_pandas(stats)
    require_equal_var(equal_var)
    table, prior = read_group_table(stats, as_is), Encompassing() if prior is None else prior
    groups = table_summary(table)
    # The description is that of `anova`, but without any rows.
    outcome, factors = Numeric(groups.pooled.outcome, np.empty(0)), table.factors
    design = GroupDesign([Block(())], outcome, table.notes, factors, [])
    predictor = Predictor(design, groups.pooled.coefficients, (tuple(x.name for x in factors),))
    spec = RegressionSpec(predictor, Gaussian(outcome.values), outcome.name, groups.sample)
    return AnovaStats.of(spec, groups, equal_var, prior).model()


class AnovaStats(Anova):
    """An ANOVA that observes each group's mean, and the sums of squares around those."""

    @property
    def observed(self) -> Observed:
        pooled, counts = self.groups.pooled, self.groups.counts
        squares = float(counts @ pooled.estimates**2) + pooled.residual
        return Observed(moments=Moments(pooled.count, float(counts @ pooled.estimates), squares))

    def build(self, prior: Prior) -> pm.Model:
        pooled, groups, counts = self.groups.pooled, self.groups, self.groups.counts
        seen, varied = np.flatnonzero(counts), np.flatnonzero(counts > 1)
        with pm.Model(model=None) as model:
            (mu,), (sigma2,), _ = self.add_parameters(prior)
            mu, sigma2 = mu.flatten(), sigma2 if self.is_pooled else sigma2.flatten()
            error = pt.sqrt((sigma2 if self.is_pooled else sigma2[seen]) / counts[seen])
            pm.Normal(free_name(model, "mean"), mu[seen], error, observed=pooled.estimates[seen])
            name = free_name(model, "within_squares")
            if not self.is_pooled:
                # A gamma density is zero or infinite at a sum of exactly zero, whatever the variance.
                squares = np.maximum(groups.residuals, 1e-12 * groups.estimates)[varied]
                pm.Gamma(name, (counts[varied] - 1) / 2, 1 / (2 * sigma2[varied]), observed=squares)
            elif "sigma2" in model.named_vars:
                pm.Gamma(name, pooled.df / 2, 1 / (2 * sigma2), observed=pooled.residual)
        return model
