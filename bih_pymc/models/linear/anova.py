"""Analysis of variance and of covariance, from one row a person."""

from dataclasses import dataclass

import pymc as pm
import pytensor.tensor as pt

from bih_pymc.data.coding import Design
from bih_pymc.data.groups import GroupDesign
from bih_pymc.models.linear.binary import on_binary_outcomes
from bih_pymc.models.linear.group_means import GroupMeans
from bih_pymc.models.linear.groups import group_summary
from bih_pymc.models.linear.robust import resistant_groups
from bih_pymc.models.linear.variables import Errors, linear_predictor, observe
from bih_pymc.priors.prior import Prior


def normal_anova(
    design: GroupDesign, equal_var: bool | None, errors: Errors, prior: Prior
) -> "Anova":
    """Fit the means of some groups under normal or Student-t errors."""
    groups = group_summary(design)
    if errors == "t":
        groups = resistant_groups(groups, design)
    return Anova(
        prior, design, factors=design.factors, groups=groups, equal_var=equal_var, errors=errors
    )


@dataclass(frozen=True)
class Anova(GroupMeans):
    """Cell means and common slopes, observed row by row."""

    design: Design

    @property
    def caveats(self) -> tuple[str, ...]:
        """A sentence on an outcome that is binary."""
        outcome = self.design.outcome
        return on_binary_outcomes({outcome.name: outcome.values})

    def build(self, prior: Prior) -> pm.Model:
        """Return the PyMC model."""
        with pm.Model(model=None) as model:
            (mu, *slopes), sigma2 = self.add_parameters(prior)
            # PyTensor would inspect a bare array row by row.
            cells = pt.constant(self.design.cells)
            expected = mu.flatten()[cells]
            if slopes:
                expected += linear_predictor(self.design.blocks[1:], slopes[0])
            variance = sigma2 if self.is_pooled else sigma2.flatten()[cells]
            observe(self.design.outcome, expected, variance, self.errors)
        return model
