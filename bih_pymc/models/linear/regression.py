"""Linear regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import pymc as pm

from bih_pymc.data.columns import Names
from bih_pymc.graphs.chains import Chains
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.models.base import Family
from bih_pymc.models.linear import variables as normal
from bih_pymc.models.linear.fixed_effects import RegressionData, read_regression
from bih_pymc.models.linear.robust import resistant
from bih_pymc.models.linear.student import StudentDensity, student_density
from bih_pymc.models.linear.summary import LinearSummary, Rows
from bih_pymc.models.naming import add_axes
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior


def regression(
    formula: str,
    data: pd.DataFrame,
    standardize: bool = False,
    *,
    errors: normal.Errors = "normal",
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
    normal.require_errors(errors)
    read = read_regression(formula, data, standardize, as_is, errors == "t")
    return Regression(Encompassing() if prior is None else prior, read, errors).model()


@dataclass(frozen=True)
class Regression(Family):
    """Coefficients of any terms, and one variance."""

    data: RegressionData
    errors: normal.Errors = "normal"

    @cached_property
    def summary(self) -> LinearSummary:
        """The sufficient statistics or, where there are none, a first fit for the prior."""
        data = self.data
        return (
            data.summary
            if self.is_conjugate
            else resistant(data.summary, data.blocks, data.outcome.values)
        )

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients, the variance and the degrees of freedom."""
        return self.summary.parameters.extended([] if self.is_conjugate else [normal.TAILS])

    @property
    def description(self) -> str:
        """What is compared."""
        return normal.regression_of(self.data)

    @property
    def is_conjugate(self) -> bool:
        """Whether the errors are normal."""
        return self.errors == "normal"

    def notes(self, hypotheses: Sequence[Hypothesis]) -> list[str]:
        """Point out a comparison of slopes that depends on the predictors' units."""
        units = [block.number for block in self.data.blocks for _ in block.labels]
        names = {k: unit.name for k, unit in enumerate(units) if unit}
        mixed = [
            each.name
            for each in hypotheses
            for row in (*each.equalities, *(row for own in each.regions for row in own.linear))
            if len({names[k] for k in row.parameters & names.keys()}) > 1
        ]
        note = (
            f"Slopes of different predictors are compared in {', '.join(dict.fromkeys(mixed))}. "
            "Unless they have the same unit, pass standardize=True."
        )
        return super().notes(hypotheses) + (
            [note] if mixed and not self.summary.is_standardized else []
        )

    def density(self, used: object) -> StudentDensity | None:
        """Return the posterior's log density under Student-t errors."""
        rows = Rows(self.data.blocks, self.data.outcome.values)
        return None if self.is_conjugate else student_density(used, self.summary, rows)

    def log_likelihood(self, used: object, chains: Chains) -> list[Array]:
        """Return each person's log likelihood for each draw."""
        return [normal.log_likelihood(self.data.blocks, self.data.outcome, used, chains)]

    def build(self, used: object) -> pm.Model:
        """Return the PyMC model."""
        outcome, prior = self.data.outcome, normal.linear_prior(used)
        (variable,) = self.summary.coefficients
        with pm.Model(model=None) as model:
            dims = add_axes(model, ["term"], variable.axes)
            (beta,), sigma2 = normal.linear_parameters([variable], prior, [dims])
            expected = normal.linear_predictor(self.data.blocks, beta)
            normal.observe(outcome, expected, sigma2, self.errors)
        return model
