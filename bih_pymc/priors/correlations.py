"""The prior of a correlation matrix."""

from dataclasses import dataclass
from typing import ClassVar

from bih_pymc.errors import ModelError
from bih_pymc.priors.prior import Prior, require_finite


@dataclass(frozen=True)
class LKJ(Prior):
    """A density on the correlations of the columns that the hypotheses name.

    It is proportional to the determinant of their matrix, to the power ``eta - 1``.

    Parameters
    ----------
    eta : float
        The default of 1 is uniform over all correlation matrices. More favours small correlations.

    References
    ----------
    Lewandowski, Kurowicka & Joe (2009). Generating random correlation matrices based on vines and
    extended onion method. Journal of Multivariate Analysis, 100, 1989-2001.

    Examples
    --------
    >>> import pandas as pd
    >>> import bih_pymc as bih
    >>> matrix = pd.DataFrame([[1, 0.3], [0.3, 1]], ["a", "b"], ["a", "b"])
    >>> model = bih.correlations(matrix, n=50, prior=bih.priors.LKJ(2))
    >>> bih.evaluate(model, "r[a, b] = 0").prior
    r ~ LKJ(2) on the columns a, b
    """

    reference: ClassVar[str] = (
        "Lewandowski, Kurowicka & Joe (2009). Generating random correlation matrices based on "
        "vines and extended onion method. Journal of Multivariate Analysis, 100, 1989-2001."
    )
    scope: ClassVar[str] = "is for correlations"

    eta: float = 1.0

    def __post_init__(self) -> None:
        require_finite("eta", self.eta)
        if self.eta < 1:
            raise ModelError(
                "No LKJ prior is wider than the uniform one here. Below an eta of 1 it piles up at "
                "singular matrices, where an equality can have an infinite density."
            )
