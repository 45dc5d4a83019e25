"""`R2`, the share of the variance that a model's terms explain.

It is the variance of the linear predictor over the rows, over that plus what the model leaves (Gelman,
Goodrich, Gabry & Vehtari, 2019). With a link, both are on its scale (McKelvey & Zavoina, 1975). Random
effects count as unexplained, as in the marginal R2 of Nakagawa & Schielzeth (2013).
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType

from bih_pymc.hypotheses import Array
from bih_pymc.hypotheses.expressions import ModelFunction

MOST_EXPLAINING = 300
"""The coefficients of an `R2`. Its expression grows with their square."""


@dataclass(frozen=True)
class ExplainedShare(ModelFunction):
    """The arguments are `n_tested` explained parts, the residual SD, and any parameters of random effects."""

    name = "R2"
    is_share_of_squares = True

    n_tested: int
    of_effects: Callable[[Array, ModuleType], Array] | None = field(default=None, compare=False)
    """Gives the variance that random effects add, from their parameters."""

    def at(self, points: Array, library: ModuleType) -> Array:
        explained = (points[..., : self.n_tested] ** 2).sum(axis=-1)
        rest = points[..., self.n_tested] ** 2
        if self.of_effects:
            rest = rest + self.of_effects(points[..., self.n_tested + 1 :], library)
        return explained / (explained + rest)
