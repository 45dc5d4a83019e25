"""Analysis of variance from each group's mean, standard deviation and size."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bih_pymc.data.columns import Names
from bih_pymc.families import normal
from bih_pymc.families.family import Family
from bih_pymc.families.labelling import add_axes, free_name
from bih_pymc.graphs.chains import Chains
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior
from bih_pymc.summaries.group_stats import GroupStats, read_group_stats
from bih_pymc.summaries.linear import LinearSummary


def anova_from_stats(
    stats: pd.DataFrame, *, as_is: Names = None, prior: Prior | None = None
) -> pm.Model:
    """Build the model of `anova` from a table of group summaries.

    The likelihood is that of the observed means and the within-group sum of squares. It gives the
    same posterior as the raw data would.

    Parameters
    ----------
    stats : pandas.DataFrame
        Indexed by group, with the columns ``mean``, ``sd`` or ``std``, and ``n`` or ``count``.
        A MultiIndex gives ``mu`` an axis for each of its levels.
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
    return AnovaStats(
        Encompassing() if prior is None else prior, read_group_stats(stats, as_is)
    ).model()


@dataclass(frozen=True)
class AnovaStats(Family):
    """Cell means and one variance, observed through their sufficient statistics."""

    data: GroupStats

    @property
    def summary(self) -> LinearSummary:
        """The sufficient statistics."""
        return self.data.summary

    @property
    def moments(self) -> tuple[float, ...]:
        """Those of the raw scores."""
        counts, means = np.ravel(self.data.counts), self.summary.estimates
        squares = float(counts @ means**2) + self.summary.residual
        return self.summary.count, float(counts @ means), squares

    def log_likelihood(self, used: object, chains: Chains) -> list[Array]:
        """Return nothing, since summaries hold no single person to leave out."""
        return []

    def build(self, used: object) -> pm.Model:
        """Return the PyMC model."""
        summary = self.summary
        (means,), seen = summary.coefficients, np.flatnonzero(self.data.counts)
        with pm.Model(model=None) as model:
            dims = add_axes(model, [factor.name for factor in self.data.factors], means.axes)
            if normal.brings_variables(used, summary):
                mu, sigma2 = used.variables(summary, dims)
            else:
                prior = normal.linear_prior(used)
                mu, sigma2 = normal.coefficients(means, prior, dims), normal.variance(prior)
            error = pt.sqrt(sigma2 / self.data.counts[seen])
            pm.Normal(
                free_name(model, "mean"),
                pt.flatten(mu)[seen],
                error,
                observed=summary.estimates[seen],
            )
            if "sigma2" in model.named_vars:
                name = free_name(model, "within_squares")
                pm.Gamma(name, summary.df / 2, 1 / (2 * sigma2), observed=summary.residual)
        return model
