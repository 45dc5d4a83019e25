"""What the data say of each single constraint."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bih_pymc.hypotheses.parts import Part
from bih_pymc.probability.estimate import Estimate
from bih_pymc.probability.evidence import Evidence
from bih_pymc.results import numbers
from bih_pymc.results.findings import Share, factor_columns


@dataclass(frozen=True)
class Check:
    """A constraint with its evidence; None for an equality whose density is out of reach."""

    part: Part
    evidence: Evidence | None

    @property
    def factor(self) -> Estimate | None:
        """The Bayes factor of this constraint alone against the unconstrained model."""
        return self.evidence.against_unconstrained if self.evidence else None

    @property
    def probabilities(self) -> tuple[float, float]:
        """The posterior and the prior probability; an equality has none."""
        if self.evidence is None or self.evidence.has_equality:
            return math.nan, math.nan
        fit, complexity = self.evidence.fit.inside, self.evidence.complexity.inside
        return math.exp(fit.log_value), math.exp(complexity.log_value)

    @property
    def is_strained(self) -> bool:
        """Whether the data count against the constraint, and leave it less likely than not."""
        return bool(self.factor and self.factor.log_value < 0 and not self.probabilities[0] >= 0.5)

    @property
    def caption(self) -> str:
        """The posterior probability, or else the Bayes factor."""
        if math.isnan(posterior := self.probabilities[0]):
            return f"BF {numbers.value(self.factor, 2)}" if self.factor else ""
        return numbers.probability(Share(posterior, posterior, posterior))


def diagnosis_table(checks: Mapping[str, Sequence[Check]]) -> pd.DataFrame:
    """Return a row for each constraint of each hypothesis."""
    keys = [(name, each.part.alone.text) for name, parts in checks.items() for each in parts]
    flat = [each for parts in checks.values() for each in parts]
    posterior, prior = np.reshape([each.probabilities for each in flat], (-1, 2)).T
    columns = {
        "posterior": posterior,
        "prior": prior,
        **factor_columns("u", [each.factor for each in flat]),
        "strained": [each.is_strained for each in flat],
    }
    index = pd.MultiIndex.from_tuples(keys, names=["hypothesis", "constraint"])
    return pd.DataFrame(columns, index)


def solver_table(objections: Mapping[str, str | None]) -> pd.DataFrame:
    """Return a row for each solver that was tried."""
    rows = [(name, reason is None, reason or "") for name, reason in objections.items()]
    return pd.DataFrame(rows, columns=["solver", "used", "reason"]).set_index("solver")
