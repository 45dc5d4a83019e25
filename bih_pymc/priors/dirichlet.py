"""The symmetric Dirichlet prior of tables and latent classes, and the base of their default priors."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bih_pymc.priors.prior import Prior, require_positive


@dataclass(frozen=True)
class Dirichlet(Prior):
    """The same weight on every cell of a table, on every class, and on success and failure.

    Plain orders have the same complexity whatever `alpha` is. Equalities and ranges do not.

    Parameters
    ----------
    alpha : float
        The default of 1 is the uniform prior.

    References
    ----------
    Klugkist, Laudy & Hoijtink (2010). Bayesian evaluation of inequality and equality constrained
    hypotheses for contingency tables. Psychological Methods, 15, 281-299.

    Examples
    --------
    >>> import pandas as pd
    >>> import bih_pymc as bih
    >>> coin = bih.contingency_table(pd.DataFrame({"side": ["heads", "tails"], "n": [7, 3]}), "side", "n")
    >>> round(bih.evaluate(coin, "heads = 0.5", prior=bih.priors.Dirichlet(2)).bayes_factor("H1", "Hu"), 3)
    1.047
    """

    reference: ClassVar[str] = (
        "Klugkist, Laudy & Hoijtink (2010). Bayesian evaluation of inequality and equality "
        "constrained hypotheses for contingency tables. Psychological Methods, 15, 281-299."
    )
    scope: ClassVar[str] = "is for contingency_table and latent_class"

    alpha: float = 1.0

    def __post_init__(self) -> None:
        require_positive("alpha", self.alpha)

    def __str__(self) -> str:
        return "Dirichlet(1), which is uniform" if self.alpha == 1 else f"Dirichlet({self.alpha:g})"

    def widened(self, factor: float) -> "Dirichlet":
        """Return the prior with about a multiple of its spread in the log odds."""
        return Dirichlet(self.alpha / factor)


class CentredPrior(Prior):
    """A default prior whose Dirichlet or Beta shapes have been centred on the data.

    A subclass is a dataclass with `eq=False`. It is compared by value, though its fields are arrays.
    """

    reference: ClassVar[str] = Dirichlet.reference
    has_defaults: ClassVar[bool] = False

    def __eq__(self, other: object) -> bool:
        pairs = ((value, getattr(other, name)) for name, value in vars(self).items())
        return type(other) is type(self) and all(np.array_equal(*pair) for pair in pairs)

    def __hash__(self) -> int:
        return hash(repr(self))
