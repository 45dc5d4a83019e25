"""Simulated studies in batches, here or on an executor."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import NDArray

from bih_pymc.errors import DataError, ModelError
from bih_pymc.evaluation.weighing import row_of, weigh
from bih_pymc.hypotheses import UNCONSTRAINED, Array, Hypothesis
from bih_pymc.probability.bounds import Bounds
from bih_pymc.probability.estimate import Estimate
from bih_pymc.progress import tracked
from bih_pymc.results.findings import BEST_RIVAL, Findings
from bih_pymc.sources.populations import Designed, Population, Simulation, Studies
from bih_pymc.workflow.screening import count_above, rough_fits
from bih_pymc.workflow.thresholds import Threshold

_BATCHES, _LARGEST_BATCH = 20, 250
"""So many batches keep the workers evenly loaded, and small ones keep the progress bar moving."""
_RULES = 2, 3, 6, 12
"""The nodes of the Gauss rules that are tried in turn, on the studies that are still in doubt."""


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

    @cached_property
    def _batch_in_arrays(self) -> int | None:
        studies = self._together(2, range(1))
        return studies.balanced.largest_batch if studies else None

    def run(self, n: int, count: int, executor: Executor | None) -> Counts:
        """Simulate studies of one size. Each has its own seed, so it may run anywhere."""
        if isinstance(self.population, Designed):
            with suppress(DataError, ModelError):  # Each study then reports its own failure.
                if counts := self._from_few(self.population, n, count):
                    return counts
        step = self._batch_in_arrays or min(math.ceil(count / _BATCHES), _LARGEST_BATCH)
        batches = [range(first, min(first + step, count)) for first in range(0, count, step)]
        results = (executor.map if executor else map)(partial(self.batch, n), batches)
        return sum(tracked(results, f"Simulating {self.name} at n = {n}", len(batches)), Counts())

    def batch(self, n: int, numbers: range) -> Counts:
        """Simulate the studies with some numbers: all at once if possible, and the rest one by one."""
        counts, left = Counts(), list(numbers)
        if studies := self._together(n, numbers):
            counts, doubtful = self._screened(studies, self._rng(numbers[0]).spawn(1)[0])
            left = [numbers[k] for k in doubtful]
        if not left:
            return counts
        study = self.population.study(n)
        return sum((self._outcome(study, number) for number in left), counts)

    def _rng(self, number: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, number])

    def _together(self, n: int, numbers: range) -> Studies | None:
        return self.population.together(n, tuple((self.seed, number) for number in numbers))

    def _needed(self, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
        has_rivals = self.threshold.against == BEST_RIVAL
        return [each for each in hypotheses if has_rivals or each.name == self.name]

    def _weighed(
        self, study: Simulation, number: int
    ) -> tuple[Estimate | None, dict[Hypothesis, Array]]:
        """Return one study's Bayes factor that the threshold is for, and the log complexities."""
        rng, precision = self._rng(number), self.population.protocol.precision
        hypotheses, update = study(rng)
        needed = self._needed(hypotheses)
        rows = {each.name: row_of(each, weigh(each, update, rng, precision)) for each in needed}
        logs = {x: np.array([rows[x.name].evidence.complexity.inside.log_value]) for x in needed}
        return Findings(rows).against(self.name, self.threshold.against), logs

    def _outcome(self, study: Simulation, number: int) -> Counts:
        try:
            factor, logs = self._weighed(study, number)
        except Exception as error:  # The user's own code runs here, and the plan reports it.
            return Counts(failures=((number, f"{type(error).__name__}: {error}"),))
        return self._counts(np.array([self.threshold.side(factor)]), logs)

    def _from_few(self, population: Designed, n: int, count: int) -> Counts | None:
        """Count all studies as `screening` describes; None if their hypotheses have no approximation."""
        studies = population.roughly(n, tuple((self.seed, number) for number in range(count)))
        if studies is None:
            return None
        needed, rng = self._needed(studies.hypotheses), self._rng(0).spawn(1)[0]
        fits = {each: fit for each in needed if (fit := rough_fits(studies, each, rng))}
        if len(fits) < len(needed):
            return None
        weighed, seen = cache(partial(self._weighed, population.study(n))), [0]

        def exact(sign: int, number: int) -> float:
            seen.append(number)
            factor = weighed(number)[0]
            return sign * factor.log_value if factor else 0.0

        priors = {
            each: Bounds(x, x) for each, x in zip(needed, weighed(0)[1].values(), strict=True)
        }
        rough, level = self._factors(fits, priors).low, self.threshold.log_value + 1e-9
        passed, misled = (
            count_above(sign * rough, level, partial(exact, sign)) for sign in (1, -1)
        )
        sides = np.repeat([1, -1, 0], [passed, misled, max(count - passed - misled, 0)])
        logs = np.transpose([np.concatenate([*weighed(number)[1].values()]) for number in seen])
        return self._counts(
            sides, {each: np.resize(x, count) for each, x in zip(needed, logs, strict=True)}
        )

    def _screened(self, studies: Studies, rng: np.random.Generator) -> tuple[Counts, list[int]]:
        """Count the studies whose bounds lie clear of the threshold; return the places of the others."""
        balanced, level = studies.balanced, self.threshold.log_value
        doubtful, counts = np.arange(len(balanced.means)), Counts()
        with np.errstate(all="ignore"):  # A bound that is NaN leaves its study in doubt.
            priors = {h: balanced.complexities(h, rng) for h in self._needed(studies.hypotheses)}
            for nodes in _RULES:
                fits = {each: balanced[doubtful].fits(each, nodes, rng) for each in priors}
                low, high = self._factors(fits, priors)
                sides = (low > level + 1e-9).astype(int) - (high < -level - 1e-9)
                is_clear = (sides != 0) | ((-level < low) & (high < level))
                logs = {h: (each.low + each.high)[is_clear] / 2 for h, each in priors.items()}
                counts += self._counts(sides[is_clear], logs)
                priors = {h: Bounds(*(x[~is_clear] for x in each)) for h, each in priors.items()}
                if not len(doubtful := doubtful[~is_clear]):
                    break
        return counts, doubtful.tolist()

    def _factors(
        self, fits: Mapping[Hypothesis, Bounds], complexities: Mapping[Hypothesis, Bounds]
    ) -> Bounds:
        """Return bounds on the Bayes factor that the threshold is for."""
        true = next(each for each in fits if each.name == self.name)
        factor = fits[true] / complexities[true]
        if self.threshold.against == BEST_RIVAL:
            rivals = [fits[each] / complexities[each] for each in fits if each is not true]
            return factor / Bounds(*np.max(rivals, axis=0))
        if self.threshold.against == UNCONSTRAINED or true.has_equality:
            return factor
        return fits[true].odds / complexities[true].odds

    def _counts(self, sides: NDArray[np.intp], complexities: Mapping[Hypothesis, Array]) -> Counts:
        """Count some studies, given each one's side of the threshold and its log complexities."""
        ceilings = self._log_ceilings(complexities)
        ceilings = ceilings[ceilings <= self.threshold.log_value + 1e-9]
        ends = float(ceilings.max(initial=-math.inf)), float(ceilings.min(initial=math.inf))
        return Counts(int((sides > 0).sum()), int((sides < 0).sum()), len(ceilings), *ends)

    def _log_ceilings(self, complexities: Mapping[Hypothesis, Array]) -> Array:
        """Return what the Bayes factor tends to: true inequalities end up with a fit of 1."""
        true = next(each for each in complexities if each.name == self.name)
        is_bounded = self.threshold.against == UNCONSTRAINED and not true.ties
        rivals = np.full(len(complexities[true]), 0.0 if is_bounded else math.inf)
        for each, logs in complexities.items():
            # Each true equality gains without bound.
            if each is not true and each.name in self.true_ones and {*each.ties} >= {*true.ties}:
                rivals = np.minimum(rivals, logs if {*each.ties} == {*true.ties} else -math.inf)
        return np.asarray(rivals - complexities[true])
