"""A likelihood's second parameter, which may change with the predictors.

If a precision or a share of zeros differs between groups and the model has only one, its coefficients
are biased, and no standard error mends that. So the logarithm or the logit of such a parameter can have
slopes of its own. Their predictors are whitened, so that no coding of the terms changes their prior.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import ClassVar, Self

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

from bih_pymc.hypotheses import Array, Axis, Role, Variable
from bih_pymc.models.regression.likelihood import Likelihood, Tensors
from bih_pymc.models.regression.parameter_priors import (
    CentredNormal,
    Hyperparameters,
    ParameterPrior,
)

SLOPES = "nuisance_slopes"


@dataclass(frozen=True, eq=False)
class WithNuisanceSlopes(Likelihood, ABC):
    """Its auxiliary parameters are its `plain_priors`, and then any slopes."""

    nuisance: ClassVar[str]
    """The parameter that may vary, in words."""

    whitened: Array | None = field(default=None, kw_only=True)
    """The predictors of the slopes, of shape (rows, slopes)."""
    whitening: tuple[Array, Array] | None = field(default=None, kw_only=True)
    """The centre of the design, and the matrix that takes its deviations to those predictors."""
    slope_sd: float = field(default=1.0, kw_only=True)

    @abstractmethod
    def plain_priors(self, hyper: Hyperparameters) -> list[ParameterPrior]:
        """Return the priors of the auxiliary variables of the model without slopes."""

    def aux_priors(self, hyper: Hyperparameters) -> list[ParameterPrior]:
        if self.whitened is None:
            return self.plain_priors(hyper)
        axis = Axis(tuple(map(str, range(1, self.whitened.shape[1] + 1))))
        slopes = Variable(SLOPES, (axis,), lends_labels=False, role=Role.NUISANCE)
        return [*self.plain_priors(hyper), CentredNormal(slopes, self.slope_sd)]

    def moved_to(self, design: Array, cells: NDArray[np.signedinteger] | None) -> Self:
        if self.whitening is None:
            return self
        return replace(self, whitened=(design - self.whitening[0]) @ self.whitening[1])

    @property
    def mean_columns(self) -> Sequence[Array]:
        return [self.whitened] if self.whitened is not None and self.mean_needs_nuisance else []

    def shifts(self, aux_params: Array, library: ModuleType = np) -> Array | float:
        """Return what the slopes add to each row's logarithm or logit."""
        if self.whitened is None:
            return 0.0
        return library.matmul(aux_params[..., -self.whitened.shape[1] :], self.whitened.T)

    def shift_tensor(self, aux_params: Tensors) -> TensorVariable | float:
        return 0.0 if self.whitened is None else pt.dot(self.whitened, aux_params[-1])
