"""A level of evidence to be reached."""

import math
from dataclasses import dataclass
from numbers import Real

from bih_pymc.errors import ModelError, listing
from bih_pymc.probability.estimate import Bound, Estimate
from bih_pymc.results.findings import BEST_RIVAL, RIVALS


@dataclass(frozen=True)
class Threshold:
    """A Bayes factor, and what it is taken against."""

    value: float
    against: str

    def __post_init__(self) -> None:
        if not (isinstance(self.value, Real) and 1 <= self.value < math.inf):
            raise ModelError(f"threshold must be a Bayes factor of 1 or more, not {self.value!r}.")
        if self.against not in RIVALS:
            raise ModelError(f"against must be one of {listing(RIVALS)}, not {self.against!r}.")

    def __str__(self) -> str:
        return f"{self.value:g} against {RIVALS[self.against]}"

    @property
    def log_value(self) -> float:
        """The level on the log scale."""
        return math.log(self.value)

    def require_rival(self, hypotheses: int) -> None:
        """Refuse to compare a lone hypothesis with the others."""
        if self.against == BEST_RIVAL and hypotheses < 2:
            raise ModelError(f"against={BEST_RIVAL!r} needs two hypotheses or more.")

    def side(self, factor: Estimate | None) -> int:
        """Return 1 if a Bayes factor surely passes the level, -1 if it is below its inverse, or 0."""
        if factor is None or abs(factor.log_value) <= self.log_value + 1e-9:
            return 0
        side = Bound.ABOVE if factor.log_value > 0 else Bound.BELOW
        return 0 if factor.bound == -side else int(side)
