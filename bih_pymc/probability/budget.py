"""The one budget from which all samplers of a call draw.

Work is a count of arithmetic operations, predicted from the sizes of arrays. Budgets are set in it,
and never by the clock, so that one seed gives one answer on a fast machine and on a busy one.
"""

from dataclasses import dataclass

WORK_PER_SECOND = 1e9
"""About how many units of work a computer does in a second, within a factor of a few."""
NUTS_GRADIENTS = 100_000
"""About how many gradients NUTS takes for four chains, which is what a user expects to wait for."""
_SECONDS, _FITS = 40, 4
"""A call may take the longer of these. That leaves a single hypothesis two fits for each of its two masses."""


@dataclass
class CallBudget:
    """What is left of a call's work. All amounts are in evaluations of a density that take `work` each."""

    waiting: int = 1
    """The hypotheses that have yet to be weighed, with the present one."""
    left: float = 1.0
    """The share of the whole budget that has not been spent."""

    def _evaluations(self, work: float) -> float:
        return max(_SECONDS * WORK_PER_SECOND / work, _FITS * NUTS_GRADIENTS)

    def charge(self, evaluations: float, work: float) -> None:
        self.left = max(self.left - evaluations / self._evaluations(work), 0.0)

    def for_precision(self, work: float) -> float:
        """Return what may go into lowering an error: an equal share for each hypothesis that waits."""
        return self._evaluations(work) * self.left / max(self.waiting, 1)

    def for_any_number(self, work: float) -> float:
        """Return what may go into a usable estimate where there is none yet: up to half of the rest."""
        return self._evaluations(work) * self.left / min(max(self.waiting, 1), 2)
