"""Analysis of variance from each group's mean, standard deviation and size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
from pytensor.tensor import TensorConstant, TensorVariable

from bih_pymc.assumptions.checks import read_robust
from bih_pymc.assumptions.rows import Request
from bih_pymc.data.columns import Names, Numeric
from bih_pymc.data.design import Block
from bih_pymc.data.frames import Frame, as_pandas
from bih_pymc.data.group_table import read_group_table
from bih_pymc.data.groups import GroupDesign
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.models.base import Description, Moments, Observed
from bih_pymc.models.linear.fits import table_summary
from bih_pymc.models.linear.group_variances import require_equal_var
from bih_pymc.models.naming import free_name
from bih_pymc.models.regression.likelihood import Tensors
from bih_pymc.models.regression.likelihoods import Gaussian
from bih_pymc.models.regression.links import Derivatives
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.univariate.anova import Anova
from bih_pymc.priors.prior import Prior


def anova_from_stats(
    stats: Frame,
    *,
    equal_var: bool | None = None,
    robust: bool | None = None,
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
    robust : bool, optional
        By default the model's assumptions are checked, and the standard errors are adjusted as far as
        those fail. ``False`` keeps the model as stated, and ``True`` always adjusts.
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
    robust = read_robust(robust)
    table = read_group_table(stats, as_is)
    groups = table_summary(table)
    # The description is that of `anova`, with a row for each group that has people.
    seen = np.flatnonzero(table.counts)
    codes = np.unravel_index(seen, [len(factor) for factor in table.factors])
    factors = [replace(x, codes=places) for x, places in zip(table.factors, codes, strict=True)]
    cells = Block(("",) * len(table.counts), tuple(factors), tuple(np.eye(len(x)) for x in factors))
    design = GroupDesign([cells], Numeric("mean", table.means[seen]), table.notes, factors, [])
    likelihood = GroupStatistics(table.means[seen], table.counts[seen], table.squares[seen])
    sample = f"N = {groups.pooled.count:,}"
    spec = RegressionSpec(
        Predictor.of(design), likelihood, groups.pooled.outcome, sample, request=Request(robust)
    )
    return AnovaStats.of(spec, groups, equal_var, prior).model()


@dataclass(frozen=True, eq=False)
class GroupStatistics(Gaussian):
    """Normal scores, of which a row gives the mean `y`, the number and the sum of squared deviations.

    `logp` is that of the scores themselves. The PyMC model's differs from it by a constant.
    """

    counts: Array
    squares: Array

    @property
    def observations(self) -> Array:
        return self.counts

    def logp(self, eta: Array, aux_params: Array) -> Array:
        of_deviations = self.squares / (2 * self._variances(aux_params))
        return self.counts * super().logp(eta, aux_params) - of_deviations

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        return Derivatives(*(self.counts * x for x in super().score_and_curvature(eta, aux_params)))

    def observe(self, name: str, eta: TensorVariable, aux_params: Tensors) -> None:
        sigma2, dfs = aux_params[0], self.counts - 1
        pm.Normal(name, eta, self._sds(sigma2) / np.sqrt(self.counts), observed=self.y)
        name = free_name(pm.modelcontext(None), "within_squares")
        if self.groups is not None:
            # A gamma density is zero or infinite at a sum of exactly zero, whatever the variance.
            least = (self.squares / dfs.clip(1))[self.squares > 0].min()
            squares = self.squares.clip(1e-12 * least)[dfs > 0]
            variances = sigma2.flatten()[self.groups[dfs > 0]]
            pm.Gamma(name, dfs[dfs > 0] / 2, 1 / (2 * variances), observed=squares)
        elif not isinstance(sigma2, TensorConstant):
            kept = 1 - self.discount.dfs[0] / dfs.sum() if self.discount else 1
            pm.Gamma(
                name, kept * dfs.sum() / 2, 1 / (2 * sigma2), observed=kept * self.squares.sum()
            )


class AnovaStats(Anova):
    """An ANOVA whose rows are groups, so that it has no scores to plot or to check."""

    @property
    def observed(self) -> Observed:
        pooled, counts = self.groups.pooled, self.groups.counts
        squares = float(counts @ pooled.estimates**2) + pooled.residual
        return Observed(moments=Moments(pooled.count, float(counts @ pooled.estimates), squares))

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        # The only caveat is on a binary outcome, which two means are not.
        return super().describe(hypotheses)._replace(caveats=())
