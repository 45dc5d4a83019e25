"""Simulated studies in batches, here or on an executor."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from bih_pymc.evaluation.weighing import row_of, weigh
from bih_pymc.hypotheses import UNCONSTRAINED, Expression
from bih_pymc.progress import tracked
from bih_pymc.results.findings import BEST_RIVAL, Findings
from bih_pymc.sources.populations import Population, Simulation
from bih_pymc.workflow.thresholds import Threshold

type Ties = dict[str, set[Expression]]
"""The equalities of each hypothesis."""

_BATCHES, _LARGEST_BATCH = 20, 250


@dataclass(frozen=True)
class Counts:
    """How some simulated studies ended."""

    passed: int = 0
    misled: int = 0
    capped: int = 0
    """The studies whose Bayes factor could not pass under their prior, whatever the fit."""
    log_ceiling: float = -math.inf
    """The highest ceiling among those that could not pass."""
    log_lowest: float = math.inf
    """The lowest ceiling among those that could not pass."""
    failures: tuple[tuple[int, str], ...] = ()

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.passed + other.passed,
            self.misled + other.misled,
            self.capped + other.capped,
            max(self.log_ceiling, other.log_ceiling),
            min(self.log_lowest, other.log_lowest),
            self.failures + other.failures,
        )

    def is_hopeless(self, count: int) -> bool:
        """Return whether all of so many studies have a ceiling that no larger one could lift.

        A ceiling that differs between studies follows their data, and so moves with their size.
        """
        is_fixed = self.log_ceiling <= self.log_lowest + 1e-6
        return is_fixed and self.capped + len(self.failures) == count


@dataclass(frozen=True)
class Replications:
    """Studies of a population in which the named hypothesis is true."""

    name: str
    population: Population
    true_ones: tuple[str, ...]
    threshold: Threshold
    seed: int

    def run(self, n: int, count: int, executor: Executor | None) -> Counts:
        """Simulate studies of one size. Each has its own seed, so it may run anywhere."""
        step = min(math.ceil(count / _BATCHES), _LARGEST_BATCH)
        batches = [range(first, min(first + step, count)) for first in range(0, count, step)]
        results = (executor.map if executor else map)(partial(self.batch, n), batches)
        return sum(tracked(results, f"Simulating {self.name} at n = {n}", len(batches)), Counts())

    def batch(self, n: int, numbers: range) -> Counts:
        """Simulate the studies with some numbers."""
        study = self.population.study(n)
        return sum((self._outcome(study, number) for number in numbers), Counts())

    def _outcome(self, study: Simulation, number: int) -> Counts:
        try:
            findings, ties = self._weighed(study, np.random.default_rng([self.seed, number]))
        except Exception as error:  # The user's own code runs here, and the plan reports it.
            return Counts(failures=((number, f"{type(error).__name__}: {error}"),))
        side = self.threshold.side(findings.against(self.name, self.threshold.against))
        if (ceiling := self._log_ceiling(findings, ties)) <= self.threshold.log_value + 1e-9:
            return Counts(side > 0, side < 0, capped=1, log_ceiling=ceiling, log_lowest=ceiling)
        return Counts(side > 0, side < 0)

    def _weighed(self, study: Simulation, rng: np.random.Generator) -> tuple[Findings, Ties]:
        hypotheses, update = study(rng)
        precision = self.population.protocol.precision
        if self.threshold.against != BEST_RIVAL:
            hypotheses = [each for each in hypotheses if each.name == self.name]
        rows = {each.name: row_of(each, weigh(each, update, rng, precision)) for each in hypotheses}
        return Findings(rows), {each.name: set(each.ties) for each in hypotheses}

    def _log_ceiling(self, findings: Findings, ties: Ties) -> float:
        """Return what the Bayes factor tends to: true inequalities end up with a fit of 1."""
        logs = {name: findings.rows[name].evidence.complexity.inside.log_value for name in ties}
        true = ties[self.name]
        rivals = [0.0] if self.threshold.against == UNCONSTRAINED and not true else []
        for name in set(self.true_ones) & ties.keys() - {self.name}:
            if ties[name] >= true:  # Each true equality gains without bound.
                rivals.append(logs[name] if ties[name] == true else -math.inf)
        return min(rivals, default=math.inf) - logs[self.name]
