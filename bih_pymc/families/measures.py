"""Repeated measures with an unstructured covariance."""

from collections.abc import Sequence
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
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.hierarchies import MeasuresPrior
from bih_pymc.priors.prior import Prior
from bih_pymc.summaries.measures import MeasuresData, MeasuresSummary, read_measures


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
        The columns, all on one scale, in their order.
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

    def covers(self, hypothesis: Hypothesis) -> bool:
        """Return whether the coefficients stay normal under a hypothesis's equalities."""
        return super().covers(hypothesis) and not hypothesis.nonlinear_equalities

    def named(self, found: dict[str, Array], used: MeasuresPrior) -> dict[str, Array]:
        """Add the variable behind the covariance."""
        wishart = np.linalg.inv(found["cov"]) * np.sqrt(used.scales * used.scales[:, None])
        return self.parameters.split(found["coefficients"]) | {
            normal.WISHART: normal.symmetric(wishart),
            "Sigma": found["cov"],
        }

    def log_likelihood(self, used: object, chains: Chains) -> list[Array]:
        """Return each person's log likelihood for each draw."""
        scores, posterior = self.data.scores, chains.idata.posterior
        roots = np.linalg.cholesky(
            posterior["Sigma"].to_numpy().reshape(-1, *self.summary.squares.shape)
        )
        misses = (
            scores
            - posterior["mu"]
            .to_numpy()
            .reshape(len(roots), -1, scores.shape[1])[:, self.data.cells]
        )
        whitened = misses @ np.linalg.inv(roots).mT
        log_volume = np.log(np.diagonal(roots, axis1=1, axis2=2) * (2 * np.pi) ** 0.5).sum(axis=1)
        return [np.einsum("ijk,ijk->ij", whitened, whitened) / -2 - log_volume[:, None]]

    def build(self, used: MeasuresPrior) -> pm.Model:
        """Return the PyMC model."""
        data, variable, size = self.data, self.summary.variable, len(used.scales)
        with pm.Model(model=None) as model:
            dims = add_axes(
                model, [*(factor.name for factor in data.factors), "measure"], variable.axes
            )
            pair = dims[-1], *add_axes(model, ["other_measure"], variable.axes[-1:])
            mu = normal.coefficients(variable, used, dims).reshape((-1, size))
            root = normal.covariance_root(size + 1, pt.sqrt(used.scales), pair)
            cov = pm.Deterministic("Sigma", root @ root.T, dims=pair)
            pm.MvNormal(free_name(model, "scores"), mu[data.cells], cov, observed=data.scores)
        return model
