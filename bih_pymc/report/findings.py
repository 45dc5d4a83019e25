"""Everything that a result reports, and its table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bih_pymc.hypotheses.hypothesis import COMPLEMENT, UNCONSTRAINED
from bih_pymc.mass.estimate import Bound, Estimate
from bih_pymc.mass.evidence import Evidence

_BOUNDS = {Bound.BELOW: " (upper bound)", Bound.NONE: "", Bound.ABOVE: " (lower bound)"}


@dataclass(frozen=True)
class Row:
    """One hypothesis, with its Bayes factor against the unconstrained model and its weight."""

    text: str
    evidence: Evidence
    factor: Estimate
    weight: float = 1.0


@dataclass(frozen=True)
class Share:
    """A posterior probability, with the range that is open where a Bayes factor is a bound."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Findings:
    """The rows of a result, the prior in words, and what the reader should know."""

    rows: Mapping[str, Row]
    prior: str
    notes: tuple[str, ...]

    @property
    def hypotheses(self) -> list[str]:
        """The names of the user's own hypotheses."""
        return [name for name in self.rows if name not in (UNCONSTRAINED, COMPLEMENT)]

    @cached_property
    def probabilities(self) -> dict[str, dict[str, Share]]:
        """Posterior model probabilities, by column and hypothesis."""
        own = self.hypotheses
        sets = {"pmp": own, "pmp_u": [*own, UNCONSTRAINED]}
        sets["pmp_c"] = [*own, COMPLEMENT] if COMPLEMENT in self.rows else []
        return {
            column: dict(zip(names, shares([self.rows[name] for name in names]), strict=True))
            for column, names in sets.items()
        }

    def table(self) -> pd.DataFrame:
        """Return all numbers, with NaN where one does not apply."""
        rows = self.rows.values()
        masses = {
            "fit": [row.evidence.fit.inside.log_value for row in rows],
            "complexity": [row.evidence.complexity.inside.log_value for row in rows],
        }
        factors: dict[str, list[Estimate | None]] = {
            "u": [row.factor for row in rows],
            "c": [row.evidence.against_complement for row in rows],
        }
        with np.errstate(over="ignore"):
            columns: dict[str, object] = {name: np.exp(logs) for name, logs in masses.items()}
            columns |= {f"log_{name}": logs for name, logs in masses.items()}
            for key, estimates in factors.items():
                logs = [each.log_value if each else np.nan for each in estimates]
                errors = [each.mcse if each else np.nan for each in estimates]
                columns |= {f"bf_{key}": np.exp(logs), f"log_bf_{key}": logs, f"mcse_{key}": errors}
        for column, own in self.probabilities.items():
            columns[column] = [own[name].value if name in own else np.nan for name in self.rows]
        columns["method"] = [row.factor.method + _BOUNDS[row.factor.bound] for row in rows]
        return pd.DataFrame(columns, index=list(self.rows))


def shares(rows: Sequence[Row]) -> list[Share]:
    """Normalise weighted Bayes factors."""
    if not rows:
        return []
    weights = np.array([row.weight for row in rows])
    with np.errstate(divide="ignore"):
        logs = np.log(weights) + [row.factor.log_value for row in rows]
    bounds = np.array([row.factor.bound for row in rows]) * (weights > 0)
    lowest, highest = logs - 1e9 * (bounds < 0), logs + 1e9 * (bounds > 0)

    def share(own: np.ndarray, others: np.ndarray) -> list[float]:
        totals = np.logaddexp.reduce(np.where(np.eye(len(rows), dtype=bool), own, others), axis=1)
        return list(np.exp(own - totals).tolist())

    return list(map(Share, share(logs, logs), share(lowest, highest), share(highest, lowest)))
