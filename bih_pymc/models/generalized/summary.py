"""The data of a generalised model, its parameters, and what a pilot fit says of both."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from bih_pymc.assumptions.adjustment import Adjustment
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array, Parameters
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.priors.cholesky import triangular
from bih_pymc.priors.pilot import PilotEstimate

if TYPE_CHECKING:  # These load the compiled kernels, which a linear model does without.
    from bih_pymc.models.generalized.pilot_fit import PenalisedFit
    from bih_pymc.models.generalized.rows import ModelRows

MOST_COEFFICIENTS, MOST_MIXED = 200, 100
"""The limits without and with random effects. Importance sampling loses efficiency with each dimension."""


def require_within_limit(size: int, is_mixed: bool) -> None:
    """Refuse a model with too many coefficients."""
    if size > (most := MOST_MIXED if is_mixed else MOST_COEFFICIENTS):
        raise DataError(f"The model has {size:,} coefficients, past the limit of {most}.")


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
        widening, layout, cells = self.adjustment.widening, fit.layout, fit.layout.cells
        if not fit.has_level:
            whole, unit = self.spec.whole, np.eye(len(fit.estimates))
            widening = unit + unit[:, self.spec.kept] @ (
                widening @ whole.differences - whole.differences
            )
            # Each cell is compared with the average one, since only such contrasts have an error.
            average = (
                np.linalg.pinv(whole.absorbed)
                if whole.categories
                else layout.means.mean(axis=0)[None]
            )
            cells = (cells - cells @ whole.absorbed @ average)[:, self.spec.kept]
        # With those, the further variance counts as one between clusters.
        if not self.spec.random_effects:
            layout = layout.worth(self.adjustment.design_effects(cells))
        return replace(fit, errors=triangular(widening @ fit.errors), layout=layout)

    def widened(self, adjustment: Adjustment) -> "GeneralizedSummary":
        """Return the summary whose `pilot_estimate` has the adjusted errors, and that shares all fits."""
        widened = replace(self, adjustment=adjustment)
        vars(widened).update(vars(self) | {"adjustment": adjustment})
        return widened
