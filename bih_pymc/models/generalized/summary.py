"""The data of a generalised model, its parameters, and what a pilot fit says of both."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from bih_pymc.assumptions.adjustment import Adjustment
from bih_pymc.hypotheses import Array, Parameters
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.priors.cholesky import triangular
from bih_pymc.priors.pilot import PilotEstimate

if TYPE_CHECKING:  # These load the compiled kernels, which a linear model does without.
    from bih_pymc.models.generalized.pilot_fit import PenalisedFit
    from bih_pymc.models.generalized.rows import ModelRows

MOST_COEFFICIENTS, MOST_MIXED = 200, 100
"""The limits without and with random effects. Importance sampling loses efficiency with each dimension."""


class RemlFit(Protocol):
    """A fit by restricted maximum likelihood."""

    @property
    def pilot_estimate(self) -> PilotEstimate: ...

    @property
    def other_estimates(self) -> Array: ...


@dataclass(frozen=True, eq=False)
class GeneralizedSummary:
    """All rows, since a likelihood that is not normal has no shorter sufficient statistics."""

    spec: RegressionSpec
    two_level: RemlFit | None = None
    """A quicker fit, which takes the place of the penalised one in the default prior of a two-level model."""
    adjustment: Adjustment | None = None

    @property
    def parameters(self) -> Parameters:
        return self.spec.parameters

    @cached_property
    def rows(self) -> "ModelRows":
        from bih_pymc.models.generalized.rows import ModelRows

        return ModelRows.of(self.spec)

    @cached_property
    def fit(self) -> "PenalisedFit":
        from bih_pymc.models.generalized.pilot_fit import PenalisedFit

        return PenalisedFit(self.rows)

    @property
    def variances(self) -> dict[int, float]:
        """The estimates of the variances, SDs and all else that is no coefficient, by their positions."""
        if self.two_level:
            values = self.spec.variance_values(self.two_level.other_estimates[None])
            return {position: float(value[0]) for position, value in values.items()}
        size = self.fit.density.n_coefficients
        return dict(enumerate(self.fit.mode_and_axes[0, size:].tolist(), size))

    def pilot_estimate(self, known_variance: float | None = None) -> PilotEstimate:
        """Return the estimates of the `whole` coefficients, with the latent error for a residual."""
        fit = self.two_level.pilot_estimate if self.two_level else self.fit.as_normal
        if self.adjustment is None:
            return fit
        widening = self.adjustment.widening
        if not fit.has_level:
            differences = self.spec.whole.differences
            widening = np.eye(len(fit.estimates)) + np.vstack(
                [0 * differences[0], widening @ differences - differences]
            )
        layout = fit.layout
        if (
            not self.spec.random_effects
        ):  # With those, the further variance counts as one between clusters.
            cells = (
                layout.cells
                if fit.has_level
                else (
                    layout.cells
                    - np.outer(layout.cells @ layout.constant, layout.means.mean(axis=0))
                )[:, 1:]
            )
            layout = layout.worth(self.adjustment.design_effects(cells))
        return replace(fit, errors=triangular(widening @ fit.errors), layout=layout)

    def widened(self, adjustment: Adjustment) -> "GeneralizedSummary":
        """Return the summary whose `pilot_estimate` has the adjusted errors, and that shares all fits."""
        widened = replace(self, adjustment=adjustment)
        vars(widened).update(vars(self) | {"adjustment": adjustment})
        return widened
