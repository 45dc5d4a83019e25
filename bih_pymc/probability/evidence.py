"""The Bayes factors that follow from a posterior and a prior mass."""

from dataclasses import dataclass

from bih_pymc.probability.estimate import Bound, Estimate, Mass


@dataclass(frozen=True)
class Evidence:
    """The fit and the complexity of one hypothesis."""

    fit: Mass
    complexity: Mass
    has_equality: bool = False

    @property
    def against_unconstrained(self) -> Estimate | None:
        """Fit over complexity; None if both are only bounded, which says nothing of the ratio."""
        return ratio(self.fit.inside, self.complexity.inside)

    @property
    def against_complement(self) -> Estimate | None:
        """Posterior over prior odds; None if the complement is empty or nothing is known."""
        if self.has_equality:
            return self.against_unconstrained
        posterior, prior = self.fit.odds, self.complexity.odds
        return None if posterior is None or prior is None else ratio(posterior, prior)

    @property
    def complement(self) -> "Evidence | None":
        """The evidence for the opposite of a hypothesis without equalities; None if it is empty."""
        fit, complexity = self.fit, self.complexity
        if fit.outside is None or complexity.outside is None:
            return None
        return Evidence(Mass(fit.outside, fit.inside), Mass(complexity.outside, complexity.inside))


UNCONSTRAINED_EVIDENCE = Evidence(Mass(Estimate(0.0)), Mass(Estimate(0.0)))


def ratio(above: Estimate, below: Estimate) -> Estimate | None:
    """Divide; None if both are bounded on the same side, which says nothing of their ratio."""
    return None if above.bound == below.bound != Bound.NONE else above / below
