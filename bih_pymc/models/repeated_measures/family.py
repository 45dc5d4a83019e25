"""Repeated measures with an unstructured covariance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bih_pymc.data.coding import levels
from bih_pymc.data.columns import Names
from bih_pymc.errors import listed
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.hypotheses.standardized import is_conditionally_normal
from bih_pymc.models.base import Family
from bih_pymc.models.linear.hierarchy_sampler import hierarchy_draws
from bih_pymc.models.linear.variables import WISHART, coefficients, covariance_root, symmetric
from bih_pymc.models.naming import add_axes, free_name
from bih_pymc.models.repeated_measures.prior import MEASURES_RULES, MeasuresPrior
from bih_pymc.models.repeated_measures.summary import MeasuresData, MeasuresSummary, read_measures
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior, PriorRules


def repeated_measures(
    data: pd.DataFrame,
    measures: Sequence[str],
    between: str | Sequence[str] | None = None,
    *,
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build a multivariate normal model for several measures of each person.

    With two measures and no groups it is the paired comparison.

    Parameters
    ----------
    data : pandas.DataFrame
        One row a person. Rows with missing values are dropped, and the result says so.
    measures : list of str
        The columns, in their order. Those that a hypothesis compares must be on one scale.
    between : str or list of str, optional
        The columns that put people in groups.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default ``priors.Encompassing()``.

    Returns
    -------
    pymc.Model
        With ``mu[group, measure]``, or ``mu[measure]``, and one covariance ``Sigma`` for all groups.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> data = bih.load_dataset("confidence_synthetic")
    >>> model = bih.repeated_measures(data, ["a", "b"], between="condition")
    >>> round(bih.evaluate(model, "mu[1, b] > mu[1, a]", random_seed=1).bayes_factor("H1", "Hu"), 2)
    2.0
    """
    read = read_measures(data, measures, between, as_is)
    return RepeatedMeasures(Encompassing() if prior is None else prior, read).model()


@dataclass(frozen=True)
class RepeatedMeasures(Family):
    """A vector of means for each group, and one covariance."""

    data: MeasuresData

    @property
    def summary(self) -> MeasuresSummary:
        """The sufficient statistics."""
        return self.data.summary

    @property
    def priors(self) -> PriorRules:
        """The encompassing prior."""
        return MEASURES_RULES

    @property
    def description(self) -> str:
        """What is compared."""
        factors, measures = self.data.factors, self.summary.variable.axes[-1].labels
        groups = f" by {levels(factors)}" if factors else ""
        return f"the means of the repeated measures {listed(measures)}{groups}"

    def covers(self, hypothesis: Hypothesis) -> bool:
        """Return whether a hypothesis is on coefficients that are normal given the variances."""
        is_normal = is_conditionally_normal(hypothesis, self.parameters.coefficients)
        return is_normal and super().covers(hypothesis)

    def draws(
        self, prior: MeasuresPrior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Run the Gibbs sampler, and add the variable behind the covariance."""
        if (found := hierarchy_draws(prior.posterior(self.summary), hypothesis, sampler)) is None:
            return None
        root = np.linalg.cholesky(prior.scale)
        wishart = symmetric(root.T @ np.linalg.inv(found["cov"]) @ root)
        mu = found["coefficients"].reshape(*wishart.shape[:2], *self.summary.variable.shape)
        return {"mu": mu, WISHART: wishart, "Sigma": found["cov"]}

    def log_likelihood(self, prior: Prior, chains: Chains) -> list[Array]:
        """Return each person's log likelihood for each draw."""
        scores, posterior = self.data.scores, chains.idata.posterior
        covs = posterior["Sigma"].to_numpy().reshape(-1, *self.summary.squares.shape)
        means = posterior["mu"].to_numpy().reshape(len(covs), -1, scores.shape[1])
        roots = np.linalg.cholesky(covs)
        whitened = (scores - means[:, self.data.cells]) @ np.linalg.inv(roots).mT
        log_volume = np.log(np.diagonal(roots, axis1=1, axis2=2) * (2 * np.pi) ** 0.5).sum(axis=1)
        return [np.einsum("ijk,ijk->ij", whitened, whitened) / -2 - log_volume[:, None]]

    def build(self, prior: MeasuresPrior) -> pm.Model:
        """Return the PyMC model."""
        data, variable, size = self.data, self.summary.variable, len(prior.scale)
        with pm.Model(model=None) as model:
            names = [*(factor.name for factor in data.factors), "measure"]
            dims = add_axes(model, names, variable.axes)
            pair = dims[-1], *add_axes(model, ["other_measure"], variable.axes[-1:])
            root = pt.dot(np.linalg.cholesky(prior.scale), covariance_root(prior.df, pair))
            cov = pm.Deterministic("Sigma", root @ root.T, dims=pair)
            mu = coefficients(variable, prior, dims, 0, [cov]).reshape((-1, size))
            expected = mu[pt.constant(data.cells)]
            pm.MvNormal(free_name(model, "scores"), expected, cov, observed=data.scores)
        return model
