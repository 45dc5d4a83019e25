"""Linear regression."""

from dataclasses import dataclass

import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bih_pymc.families import normal
from bih_pymc.families.family import Family
from bih_pymc.families.labelling import add_axes, free_name
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior
from bih_pymc.summaries.linear import LinearSummary
from bih_pymc.summaries.regression import RegressionData, read_regression


def regression(
    formula: str, data: pd.DataFrame, standardize: bool = False, *, prior: Prior | None = None
) -> pm.Model:
    """Build a normal linear regression.

    Parameters
    ----------
    formula : str
        As in R and Bambi. Each coefficient is a ``beta[term]`` with the meaning that least
        squares gives it: ``Intercept``, ``x``, ``x:z``, ``group[b]``.
    data : pandas.DataFrame
        One row a person. Rows with missing values are dropped, and the result says so.
    standardize : bool
        Turn the outcome and the numeric predictors into z-scores first, so that the slopes of
        different predictors can be compared.
    prior : optional
        By default ``priors.Encompassing()``.

    Returns
    -------
    pymc.Model
        With the variables ``beta`` and ``sigma2``.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> data = bih.load_dataset("blood_pressure_synthetic").query("outcome == 'dbp'")
    >>> model = bih.regression("stress ~ baseline", data)
    >>> round(bih.evaluate(model, "baseline > 0").bayes_factor("H1", "Hu"), 3)
    2.0
    """
    read = read_regression(formula, data, standardize)
    return Regression(Encompassing() if prior is None else prior, read).model()


@dataclass(frozen=True)
class Regression(Family):
    """Coefficients of any terms, and one variance."""

    data: RegressionData

    @property
    def summary(self) -> LinearSummary:
        """The sufficient statistics."""
        return self.data.summary

    def build(self, used: object) -> pm.Model:
        """Return the PyMC model."""
        outcome, prior = self.data.outcome, normal.linear_prior(used)
        (variable,) = self.summary.coefficients
        with pm.Model(model=None) as model:
            beta = normal.coefficients(variable, prior, add_axes(model, ["term"], variable.axes))
            expected = normal.linear_predictor(self.data.blocks, beta)
            sd = pt.sqrt(normal.variance(prior))
            pm.Normal(free_name(model, outcome.name), expected, sd, observed=outcome.values)
        return model
