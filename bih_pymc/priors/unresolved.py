"""The default prior of a family whose numbers all depend on the hypotheses of a call."""

from dataclasses import dataclass
from typing import ClassVar

from bih_pymc.priors.prior import Prior


@dataclass(frozen=True)
class UnresolvedDefault(Prior):
    """Stands for a family's default prior until a call's hypotheses are known.

    It has no settings. The family's entry for it among its `priors` computes the numbers.
    """

    has_defaults: ClassVar[bool] = False

    reference: str = ""  # type: ignore[misc]
    """The source that a report cites, which differs between families."""
