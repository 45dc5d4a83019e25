"""An ANOVA or a regression with several outcomes, each in its unit, whose errors are correlated."""

from collections.abc import Sequence
from dataclasses import dataclass

import pymc as pm

from bih_pymc.data.coding import RegressionDesign
from bih_pymc.data.groups import by_groups
from bih_pymc.errors import listed
from bih_pymc.hypotheses import Hypothesis, parameter
from bih_pymc.models.linear.variables import add_marginal_means
from bih_pymc.models.linear.vectors.family import VectorFamily
from bih_pymc.models.linear.vectors.prior import MeasuresPrior
from bih_pymc.models.multivariate.summary import OutcomesSummary


@dataclass(frozen=True)
class Multivariate(VectorFamily[OutcomesSummary]):
    """Coefficients for each outcome, whose errors are correlated."""

    score = "outcome"

    @property
    def dimensions(self) -> tuple[list[list[str]], list[str]]:
        """The names of each variable's first axes, and of the last, which is that of the outcomes."""
        if isinstance(design := self.data.design, RegressionDesign):
            return [["term"]], [self.score]
        return [[factor.name for factor in design.factors], ["covariate"]], [self.score]

    @property
    def description(self) -> str:
        """What is compared."""
        design, outcomes = self.data.design, listed(self.data.names)
        if isinstance(design, RegressionDesign):
            return f"the regressions of {outcomes} on {design.predictors}, with correlated errors"
        groups = by_groups(design.factors, (covariate.name for covariate in design.covariates))
        return f"the means of {outcomes}{groups}{self.covariances or ', with correlated errors'}"

    def notes(self, hypotheses: Sequence[Hypothesis]) -> list[str]:
        """Point out a comparison that depends on the units of the outcomes or of the predictors."""
        data, notes, count = self.data, super().notes(hypotheses), len(self.data.names)
        if data.is_standardized:
            return notes
        size = data.fit.means.size
        raw = [
            each.name
            for each in hypotheses
            for row in each.constraints
            if max(row.parameters, default=size) < size
            and len({k % count for k in row.parameters}) > 1
        ]
        if raw:
            notes.append(
                f"Different outcomes are compared in {', '.join(dict.fromkeys(raw))}. Unless they have "
                "the same unit, pass standardize=True, or compare their cohens_d."
            )
        if isinstance(data.design, RegressionDesign):
            terms = {
                k: parameter(k // count if k < size else k)
                for k in range(len(self.parameters.names))
            }
            notes += data.design.notes_on_units([each.substituted(terms) for each in hypotheses])
        return notes

    def build(self, prior: MeasuresPrior) -> pm.Model:
        """Return the PyMC model, with the marginal means of a regression's factors."""
        with super().build(prior) as model:
            if isinstance(design := self.data.design, RegressionDesign):
                outcomes = tuple(model.named_vars_to_dims["beta"][-1:])
                add_marginal_means(
                    self.data.marginal_means, design.factors, model["beta"].flatten(), outcomes
                )
        return model
