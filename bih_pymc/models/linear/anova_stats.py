"""Analysis of variance from each group's mean, standard deviation and size."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bih_pymc.data.columns import Factor, Names
from bih_pymc.data.group_table import GroupTable, read_group_table
from bih_pymc.graphs.chains import Chains
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.models.linear.group_means import GroupMeans, require_equal_var
from bih_pymc.models.linear.group_variances import GroupVariances
from bih_pymc.models.linear.groups import cell_means
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.naming import free_name
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.layout import group_layout
from bih_pymc.priors.prior import Prior


def anova_from_stats(
    stats: pd.DataFrame,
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
    stats : pandas.DataFrame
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
    require_equal_var(equal_var)
    read = read_group_stats(stats, as_is)
    return AnovaStats(Encompassing() if prior is None else prior, read, equal_var=equal_var).model()


@dataclass(frozen=True)
class GroupStats:
    """The size and the sum of squares of each cell, and the summary."""

    summary: LinearSummary
    factors: list[Factor]
    counts: Array
    squares: Array


@dataclass(frozen=True)
class AnovaStats(GroupMeans):
    """Cell means, observed through their sufficient statistics."""

    data: GroupStats

    @property
    def factors(self) -> Sequence[Factor]:
        """The factors whose cells are the groups."""
        return self.data.factors

    @cached_property
    def groups(self) -> GroupVariances:
        """The sufficient statistics."""
        return GroupVariances(self.data.summary, self.data.counts, self.data.squares)

    @property
    def moments(self) -> tuple[float, ...]:
        """The number, the sum and the sum of squares of the raw scores."""
        counts, summary = self.data.counts, self.data.summary
        squares = float(counts @ summary.estimates**2) + summary.residual
        return summary.count, float(counts @ summary.estimates), squares

    def log_likelihood(self, used: object, chains: Chains) -> list[Array]:
        """Return nothing, since summaries hold no single person to leave out."""
        return []

    def build(self, used: object) -> pm.Model:
        """Return the PyMC model."""
        summary, counts = self.data.summary, self.data.counts
        seen, varied = np.flatnonzero(counts), np.flatnonzero(counts > 1)
        with pm.Model(model=None) as model:
            mu, _, sigma2 = self.add_parameters(used)
            error = pt.sqrt((sigma2 if self.is_pooled else sigma2[seen]) / counts[seen])
            pm.Normal(free_name(model, "mean"), mu[seen], error, observed=summary.estimates[seen])
            name = free_name(model, "within_squares")
            if not self.is_pooled:
                # A gamma density is zero or infinite at a sum of exactly zero, whatever the variance.
                squares = np.maximum(self.data.squares, 1e-12 * self.groups.estimates)[varied]
                pm.Gamma(name, (counts[varied] - 1) / 2, 1 / (2 * sigma2[varied]), observed=squares)
            elif "sigma2" in model.named_vars:
                pm.Gamma(name, summary.df / 2, 1 / (2 * sigma2), observed=summary.residual)
        return model


def read_group_stats(stats: pd.DataFrame, as_is: Names = None) -> GroupStats:
    """Read a frame with one row for each group."""
    return summarised(read_group_table(stats, as_is))


def summarised(table: GroupTable) -> GroupStats:
    """Return the sufficient statistics of a table of groups."""
    factors, counts, means, squares = table.factors, table.counts, table.means, table.squares
    summary = LinearSummary(
        (cell_means(factors, counts),),
        "score",
        int(counts.sum()),
        np.diag(np.sqrt(counts)),
        means,
        float(squares.sum()),
        group_layout(counts),
        table.notes,
    )
    return GroupStats(summary, factors, counts, squares)
