"""The sample size at which a study is likely to be decisive."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from numbers import Integral, Real
from typing import Literal

import numpy as np
import pandas as pd

from bih_pymc.errors import DataError, HypothesisError, ModelError, suggestion
from bih_pymc.graphs.sample_options import checked_options
from bih_pymc.hypotheses import Hypotheses, Hypothesis
from bih_pymc.priors.prior import Prior, require_positive
from bih_pymc.results.findings import BEST_RIVAL
from bih_pymc.sources.base import AnyModel
from bih_pymc.sources.populations import Population, Setup, StudyProtocol, population_of
from bih_pymc.workflow.plan import Plan
from bih_pymc.workflow.replications import Counts, Replications
from bih_pymc.workflow.thresholds import Threshold

_RESOLUTION = 0.01
"""The search ends within this share of the size, which is far less than the simulation's error."""
_TRIES = 10
"""A builder may refuse one simulated study by chance, but seldom so many."""


def plan_sample_size(
    populations: Mapping[str, object],
    hypotheses: Hypotheses,
    *,
    sd: float | None = None,
    correlation: float | None = None,
    family: str = "gaussian",
    build: Callable[[pd.DataFrame], AnyModel] | None = None,
    threshold: float = 10.0,
    power: float = 0.8,
    against: Literal["complement", "Hu", "rival"] | None = None,
    smallest: int = 5,
    largest: int = 10_000,
    replications: int = 1000,
    executor: Executor | None = None,
    prior: Prior | None = None,
    delta: float | None = None,
    define: Mapping[str, str] | None = None,
    potentials: Mapping[str, str] | None = None,
    precision: float | None = None,
    random_seed: int | np.random.Generator | None = None,
    sample_kwargs: Mapping[str, object] | None = None,
) -> Plan:
    """Find by simulation the smallest sample at which the true hypothesis is likely to win.

    Parameters
    ----------
    populations : dict
        From the name of a hypothesis to a population in which it is true. That is a dict of group
        means or rates, a number for a correlation ``r``, or a function ``simulate(n, rng)`` that returns a
        frame.
    hypotheses : str, list or dict
        As in `evaluate`.
    sd : float, optional
        The standard deviation within groups. Populations that are given by their means need it.
    correlation : float, optional
        If the same people supply all the means, the correlation between any two of their measures.
    family : {"gaussian", "bernoulli", "poisson"}
        With the last two, a dict holds each group's chance of success, or its mean count for one person.
    build : callable, optional
        Maps a frame to a model, for populations that are functions.
    threshold : float
        The Bayes factor to pass.
    power : float
        The wanted probability of passing it.
    against : {"complement", "Hu", "rival"}, optional
        By default the best of the other hypotheses or, if there is none, the complement.
    smallest, largest : int
        The range of n, which for groups is the size of each group.
    replications : int
        The number of simulated studies at each size.
    executor : concurrent.futures.Executor, optional
        Where they run, such as a process pool, or ``client.get_executor()`` of Dask.
    prior, delta, define, potentials, precision : optional
        As in `evaluate`.
    random_seed : int or numpy.random.Generator, optional
        One seed gives one answer, on any executor.
    sample_kwargs : dict, optional
        As in `evaluate`, for each simulated study that needs chains.

    Returns
    -------
    Plan

    Examples
    --------
    >>> import bih_pymc as bih
    >>> plan = bih.plan_sample_size({"H1": {"a": 0.5, "b": 0}}, "a > b", sd=1, replications=100, random_seed=1)
    >>> 25 < plan.n < 55
    True
    """
    for name, value in (("sd", sd), ("precision", precision)):
        require_positive(name, 1 if value is None else value)
    if not (isinstance(power, Real) and 0 < power < 1):
        raise ModelError(f"power must lie between 0 and 1, but it is {power!r}.")
    whole = all(isinstance(x, Integral) for x in (smallest, largest, replications))
    if not (whole and 2 <= smallest <= largest and replications >= 1):
        raise ModelError(
            "smallest, largest and replications must be whole and positive, with 2 <= smallest <= largest."
        )
    if not isinstance(populations, Mapping) or not populations:
        raise DataError("populations must be a dict from names of hypotheses to populations.")
    if not isinstance(executor, Executor | None):
        raise ModelError(
            "executor must be a concurrent.futures.Executor; in Dask, client.get_executor()."
        )
    options = checked_options(sample_kwargs, ())
    protocol = StudyProtocol(hypotheses, prior, delta, define, potentials, precision, options)
    setup = Setup(sd, correlation, family, build)
    read = {n: population_of(n, given, setup, protocol) for n, given in populations.items()}
    seed, prepared = int(np.random.default_rng(random_seed).integers(2**62)), []
    for name, population in read.items():
        found = _rehearsed(population, smallest, seed)
        level = Threshold(threshold, against or (BEST_RIVAL if len(found) > 1 else "complement"))
        level.require_rival(len(found))
        true_ones = _true_ones(name, population, found)
        prepared.append(Replications(name, population, true_ones, level, seed))
    n, counts = _search(prepared, range(smallest, largest + 1), replications, power, executor)
    unit = min(population.unit for population in read.values())
    return Plan(n, counts, level, power, replications, unit)


def _rehearsed(population: Population, n: int, seed: int) -> list[Hypothesis]:
    """Read the hypotheses against one study. If all of a few tries fail, that is the user's to see."""
    study = population.study(n)
    for number in range(1, _TRIES):
        try:
            return study(np.random.default_rng([seed, number])).hypotheses
        except Exception:  # The search meets the same failure again, and reports it.
            continue
    try:
        return study(np.random.default_rng([seed, 0])).hypotheses
    except DataError as error:
        raise DataError(
            f"{error} That was at n = {n}; if it is too few, raise smallest=."
        ) from error


def _true_ones(name: str, population: Population, hypotheses: list[Hypothesis]) -> tuple[str, ...]:
    if name not in (names := [each.name for each in hypotheses]):
        hint = suggestion(str(name), names)
        raise HypothesisError(f"populations names {name!r}, which is not a hypothesis. {hint}")
    if name not in (true_ones := tuple(population.true_ones(name, hypotheses))):
        raise HypothesisError(f"{name} does not hold for the numbers of its own population.")
    return true_ones


def _search(
    studies: list[Replications], sizes: range, count: int, power: float, executor: Executor | None
) -> tuple[int | None, dict[str, dict[int, Counts]]]:
    """Double the size until it serves all populations twice running, and then halve the gap.

    Once is not enough: under a prior that is set from the data, the power of an equality is nearly
    flat over a stretch of sizes, and can dip.
    """
    found: dict[str, dict[int, Counts]] = {study.name: {} for study in studies}

    def has_power(study: Replications, n: int) -> bool:
        if n not in (by_size := found[study.name]):
            by_size[n] = study.run(n, count, executor)
        if len(failures := by_size[n].failures) == count:
            raise ModelError(f"All studies of {study.name} failed at n = {n}: {failures[0][1]}")
        return by_size[n].passed >= power * count

    def lacking(n: int) -> list[Replications]:
        return [study for study in studies if not has_power(study, n)]

    low, high, n = sizes[0] - 1, None, sizes[0]
    while True:
        low, high = (n, None) if lacking(n) else (low, high or n)
        is_capped = any(by_size[n].is_hopeless(count) for by_size in found.values())
        if (high or n) < n or n == sizes[-1] or (is_capped and not high):
            break
        n = min(2 * n, sizes[-1])
    while high and high - low > max(1, _RESOLUTION * high):
        # Only the populations that fell short decide, so the others are simulated just at the end.
        short, n = lacking(low), high
        while n - low > max(1, _RESOLUTION * n):
            middle = (low + n) // 2
            low, n = (low, middle) if all(has_power(x, middle) for x in short) else (middle, n)
        low, high = (n, high) if lacking(n) else (low, n)
    return high, found
