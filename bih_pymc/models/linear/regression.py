"""Linear regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
import pymc as pm

from bih_pymc.data.coding import RegressionDesign, read_regression
from bih_pymc.data.columns import Names
from bih_pymc.hypotheses import Hypothesis
from bih_pymc.models.linear.family import LinearFamily
from bih_pymc.models.linear.robust import resistant
from bih_pymc.models.linear.summary import LinearSummary, regression_summary
from bih_pymc.models.linear.variables import (
    Errors,
    linear_parameters,
    linear_predictor,
    linear_prior,
    observe,
    require_errors,
)
from bih_pymc.models.naming import add_axes
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior


def regression(
    formula: str,
    data: pd.DataFrame,
    standardize: bool = False,
    *,
    errors: Errors = "normal",
    as_is: Names = None,
    prior: Prior | None = None,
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
        With the variables ``beta`` and ``sigma2``.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> data = bih.load_dataset("blood_pressure_synthetic").query("outcome == 'dbp'")
    >>> model = bih.regression("stress ~ baseline", data)
    >>> round(bih.evaluate(model, "baseline > 0").bayes_factor("H1", "Hu"), 3)
    2.0
    """
    require_errors(errors)
    design = read_regression(formula, data, standardize, as_is, errors == "t")
    fit = replace(regression_summary(design), is_standardized=standardize)
    fit = resistant(fit, design) if errors == "t" else fit
    prior = Encompassing() if prior is None else prior
    return Regression(prior, design, fit, errors=errors).model()


@dataclass(frozen=True)
class Regression(LinearFamily):
    """Coefficients of any terms, and one variance."""

    design: RegressionDesign
    fit: LinearSummary

    @property
    def pooled(self) -> LinearSummary:
        """The fit, which has one variance."""
        return self.fit

    @property
    def description(self) -> str:
        """What is compared."""
        return self.design.description

    def notes(self, hypotheses: Sequence[Hypothesis]) -> list[str]:
        """Point out a comparison of slopes that depends on the predictors' units."""
        units = [block.number for block in self.design.blocks for _ in block.labels]
        names = {k: unit.name for k, unit in enumerate(units) if unit}
        mixed = [
            each.name
            for each in hypotheses
            for row in (*each.equalities, *(r for region in each.regions for r in region.linear))
            if len({names[k] for k in row.parameters & names.keys()}) > 1
        ]
        notes = super().notes(hypotheses)
        if mixed and not self.fit.is_standardized:
            notes.append(
                f"Slopes of different predictors are compared in {', '.join(dict.fromkeys(mixed))}. "
                "Unless they have the same unit, pass standardize=True."
            )
        return notes

    def build(self, prior: Prior) -> pm.Model:
        """Return the PyMC model."""
        with pm.Model(model=None) as model:
            dims = add_axes(model, ["term"], [self.design.axis])
            (beta,), sigma2 = linear_parameters(self.fit.coefficients, linear_prior(prior), [dims])
            expected = linear_predictor(self.design.blocks, beta)
            observe(self.design.outcome, expected, sigma2, self.errors)
        return model
