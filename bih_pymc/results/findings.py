"""Everything that a result reports, and its table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from bih_pymc.assumptions.checks import AssumptionCheck
from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import COMPLEMENT, UNCONSTRAINED
from bih_pymc.probability.estimate import Bound, Estimate
from bih_pymc.probability.evidence import Evidence, ratio
from bih_pymc.results.scrutiny import Scrutiny

BEST_RIVAL = "rival"
RIVALS = {"complement": "its complement", UNCONSTRAINED: "Hu", BEST_RIVAL: "its best rival"}
"""What a hypothesis can be compared with, and how to say so."""
_BOUNDS = {Bound.BELOW: " (upper bound)", Bound.NONE: "", Bound.ABOVE: " (lower bound)"}


@dataclass(frozen=True)
class Row:
    """One hypothesis, with its Bayes factors against Hu and against its complement, and its weight."""

    text: str
    evidence: Evidence
    factor: Estimate
    against_complement: Estimate | None = None
    weight: float = 1.0
    doubt: str = ""
    """A contrast that the hypothesis sets equal or nearly so, although its 95% interval lies elsewhere."""
    scrutiny: Scrutiny = field(default_factory=Scrutiny)

    @property
    def probabilities(self) -> tuple[float, float]:
        """The fit and the complexity as probabilities, which are 0 with an equality."""
        if self.evidence.has_equality:
            return 0.0, 0.0
        fit, complexity = self.evidence.fit.inside, self.evidence.complexity.inside
        return math.exp(min(fit.log_value, 0.0)), math.exp(min(complexity.log_value, 0.0))


@dataclass(frozen=True)
class Share:
    """A posterior probability, with the range that is open where a Bayes factor is a bound."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Findings:
    """The rows of a result, the prior and the sample size in words, and what the reader should know."""

    rows: Mapping[str, Row]
    prior: str = ""
    sample: str = ""
    notes: tuple[str, ...] = ()
    design: str = ""
    """What was compared."""
    definitions: Mapping[str, str] = field(default_factory=dict)
    """What each of the user's shorthands stands for."""
    refused: Mapping[str, str] = field(default_factory=dict)
    """Why each hypothesis that has no row could not be weighed."""
    caveats: tuple[str, ...] = ()
    """How the data contradict the model."""
    references: tuple[str, ...] = ()
    """The sources of the method, each as "Authors (year). Title. Journal."."""
    prior_gives_estimates: bool = True
    """Whether the estimates are under this prior, and not under the builder's."""
    release: str = ""
    """The version of the package that computed it."""
    exclusions: tuple[str, ...] = ()
    """Those of the `notes` that say which data were left out."""
    checks: tuple[AssumptionCheck, ...] = ()

    def require_all(self) -> None:
        """Refuse findings that lack a hypothesis, where they are to be set beside others."""
        if self.refused:
            raise ModelError(" ".join(self.refused.values()))

    @property
    def data(self) -> str:
        """The sample size and what was compared."""
        return "; ".join(filter(None, [self.sample, self.design]))

    @property
    def hypotheses(self) -> list[str]:
        """The names of the user's own hypotheses."""
        return [name for name in self.rows if name not in (UNCONSTRAINED, COMPLEMENT)]

    @property
    def has_equal_weights(self) -> bool:
        """Whether all rows are equally probable a priori."""
        return len({row.weight for row in self.rows.values()}) == 1

    @property
    def factors(self) -> list[Estimate]:
        """All Bayes factors of the table."""
        pairs = ((row.factor, row.against_complement) for row in self.rows.values())
        return [factor for pair in pairs for factor in pair if factor]

    def factor(self, name: str, rival: str) -> Estimate | None:
        """Return the Bayes factor of one row against another; None if bounds leave it open."""
        factors = self.rows[name].factor, self.rows[rival].factor
        return Estimate(0.0) if name == rival else ratio(*factors)

    def against(self, name: str, rivals: str) -> Estimate | None:
        """Return the Bayes factor of a hypothesis against one of the `RIVALS`."""
        if rivals != BEST_RIVAL:
            row = self.rows[name]
            return row.factor if rivals == UNCONSTRAINED else row.against_complement
        return self.against_best(name, [other for other in self.hypotheses if other != name])

    def against_best(self, name: str, names: Sequence[str]) -> Estimate | None:
        """Return the Bayes factor against the best of some rows; None if bounds leave it open."""
        others = [self.rows[other].factor for other in names]
        best = max(others, key=lambda factor: factor.log_value)
        if best.bound != Bound.ABOVE and any(other.bound == Bound.ABOVE for other in others):
            return None
        return ratio(self.rows[name].factor, best)

    @cached_property
    def probabilities(self) -> dict[str, dict[str, Share]]:
        """Posterior model probabilities, by column and hypothesis."""
        stated = self.hypotheses
        sets = {"pmp": stated, "pmp_u": [*stated, UNCONSTRAINED]}
        sets["pmp_c"] = [*stated, COMPLEMENT] if COMPLEMENT in self.rows else []
        return {
            column: dict(zip(names, shares([self.rows[name] for name in names]), strict=True))
            for column, names in sets.items()
        }

    def columns(self) -> dict[str, object]:
        """Return the Bayes factors and the probabilities, with NaN where one does not apply."""
        rows = self.rows.values()
        columns = factor_columns("u", [row.factor for row in rows])
        columns |= factor_columns("c", [row.against_complement for row in rows])
        for column, known in self.probabilities.items():
            columns[column] = [known[name].value if name in known else np.nan for name in self.rows]
        columns["method"] = [row.factor.method + _BOUNDS[row.factor.bound] for row in rows]
        return columns

    def table(self) -> pd.DataFrame:
        """Return `Evaluation.table`: the fit, the complexity and the `columns`."""
        rows = self.rows.values()
        masses = {
            "fit": [row.evidence.fit.inside.log_value for row in rows],
            "complexity": [row.evidence.complexity.inside.log_value for row in rows],
        }
        with np.errstate(over="ignore"):
            columns: dict[str, object] = {name: np.exp(logs) for name, logs in masses.items()}
        columns |= {f"log_{name}": logs for name, logs in masses.items()}
        return pd.DataFrame(columns | self.columns(), index=list(self.rows))

    def tidy(self, **keys: object) -> pd.DataFrame:
        """Return the columns, after some that are the same in each row and the rows' names."""
        same = {key: [value] * len(self.rows) for key, value in keys.items()}
        return pd.DataFrame({**same, "hypothesis": list(self.rows), **self.columns()})


def factor_columns(key: str, factors: Sequence[Estimate | None]) -> dict[str, object]:
    """Return some Bayes factors, their logarithms and their errors."""
    logs = [each.log_value if each else np.nan for each in factors]
    errors = [each.mcse if each else np.nan for each in factors]
    with np.errstate(over="ignore"):
        return {f"bf_{key}": np.exp(logs), f"log_bf_{key}": logs, f"mcse_{key}": errors}


def shares(rows: Sequence[Row]) -> list[Share]:
    """Normalise weighted Bayes factors."""
    if not rows:
        return []
    weights = np.array([row.weight for row in rows])
    with np.errstate(divide="ignore"):
        logs = np.log(weights) + [row.factor.log_value for row in rows]
    bounds = np.array([row.factor.bound for row in rows]) * (weights > 0)
    lowest, highest = logs - 1e9 * (bounds < 0), logs + 1e9 * (bounds > 0)

    def share(values: np.ndarray, others: np.ndarray) -> list[float]:
        terms = np.where(np.eye(len(rows), dtype=bool), values, others)
        return list(np.exp(values - np.logaddexp.reduce(terms, axis=1)).tolist())

    return list(map(Share, share(logs, logs), share(lowest, highest), share(highest, lowest)))
