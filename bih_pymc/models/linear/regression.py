"""Linear regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pymc as pm

from bih_pymc.data.coding import RegressionDesign
from bih_pymc.hypotheses import Hypothesis
from bih_pymc.models.linear.binary import on_binary_outcomes
from bih_pymc.models.linear.family import LinearFamily
from bih_pymc.models.linear.robust import resistant
from bih_pymc.models.linear.summary import LinearSummary, regression_summary
from bih_pymc.models.linear.variables import (
    Errors,
    add_marginal_means,
    linear_parameters,
    linear_predictor,
    linear_prior,
    observe,
)
from bih_pymc.models.naming import add_axes
from bih_pymc.priors.prior import Prior


def normal_regression(
    design: RegressionDesign, is_standardized: bool, errors: Errors, prior: Prior
) -> "Regression":
    """Fit a regression under normal or Student-t errors."""
    fit = replace(regression_summary(design), is_standardized=is_standardized)
    return Regression(
        prior, design, resistant(fit, design) if errors == "t" else fit, errors=errors
    )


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
        return self.design.description + self.error_law

    @property
    def caveats(self) -> tuple[str, ...]:
        """A sentence on an outcome that is binary."""
        outcome = self.design.outcome
        return on_binary_outcomes({outcome.name: outcome.values})

    def notes(self, hypotheses: Sequence[Hypothesis]) -> list[str]:
        """Point out a comparison of slopes that depends on the predictors' units."""
        on_units = [] if self.fit.is_standardized else self.design.notes_on_units(hypotheses)
        return [*super().notes(hypotheses), *on_units]

    def build(self, prior: Prior) -> pm.Model:
        """Return the PyMC model."""
        with pm.Model(model=None) as model:
            dims = add_axes(model, ["term"], [self.design.axis])
            (beta,), sigma2 = linear_parameters(self.fit.coefficients, linear_prior(prior), [dims])
            expected = linear_predictor(self.design.blocks, beta)
            observe(self.design.outcome, expected, sigma2, self.errors)
            add_marginal_means(self.design.marginal_means, self.design.factors, beta)
        return model
