"""Each law of the default prior, as a figure that one synthetic study of any family gives.

docs/default-prior.md states the laws. A `Law` holds in a study if its figure lies within `limits`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

import bih_pymc as bih
from calibration.laws import outcomes
from calibration.laws.subjects import SUBJECTS, Subject


@dataclass(frozen=True)
class Figure:
    """A Bayes factor or a ratio, with the Monte Carlo error of its logarithm."""

    log_value: float
    mcse: float

    def __truediv__(self, other: "Figure") -> "Figure":
        return Figure(self.log_value - other.log_value, math.hypot(self.mcse, other.mcse))

    def lies_within(self, limits: tuple[float, float]) -> bool:
        """Return whether it does so, for all that four of its errors can tell."""
        margin = math.exp(4 * self.mcse + 1e-6)
        return limits[0] / margin <= math.exp(min(self.log_value, 700)) <= limits[1] * margin


@dataclass(frozen=True)
class Law:
    """A figure, its limits, and the share of studies in which it may pass them."""

    name: str
    figure: Callable[[Subject, int], Figure]
    """Takes a subject and a seed."""
    limits: tuple[float, float]
    applies: Callable[[Subject], bool]
    rate: float = 0.0
    is_costly: bool = False
    """Whether a study takes seconds, so that a simulation can afford only one."""


def labels(count: int) -> list[str]:
    """Return the names of so many groups, in their order."""
    return [f"g{k:03}" for k in range(count)]


def grouped(
    subject: Subject, means: np.ndarray, sizes: int | np.ndarray, seed: int
) -> pd.DataFrame:
    """Draw groups `g` with some means. One seed gives the same errors, whatever the means."""
    group = np.arange(len(means)).repeat(sizes)
    columns = subject.outcome.draw(np.asarray(means, float)[group], np.random.default_rng(seed))
    return pd.DataFrame({"g": np.array(labels(len(means)))[group], **columns}).assign(
        site=lambda data: data.index % 10
    )


def predicted(
    subject: Subject, predictors: np.ndarray, slopes: list[float], seed: int
) -> pd.DataFrame:
    """Draw an outcome from some columns `x0`, `x1` and so on, of which the first have `slopes`."""
    eta = predictors[:, : len(slopes)] @ np.array(slopes, float)
    data = pd.DataFrame(predictors).add_prefix("x")
    drawn = subject.outcome.draw(eta, np.random.default_rng([seed, 1]))
    return data.assign(**drawn, site=data.index % 10)


def related(seed: int, correlation: float, count: int, rows: int = 200) -> np.ndarray:
    """Draw columns with one correlation between any two."""
    cov = correlation + (1 - correlation) * np.eye(count)
    return np.random.default_rng(seed).multivariate_normal(np.zeros(count), cov, rows)


def _columns(count: int) -> list[str]:
    return [f"x{k}" for k in range(count)]


def _table(model: object, *hypotheses: str) -> pd.DataFrame:
    return bih.evaluate(model, "; ".join(hypotheses), random_seed=1).table


def factor(model: object, *hypotheses: str, against: str = "u") -> Figure:
    """Return the Bayes factor of the first hypothesis, against Hu or its complement."""
    row = _table(model, *hypotheses).iloc[0]
    return Figure(row[f"log_bf_{against}"], row[f"mcse_{against}"])


def complexity(model: object, hypothesis: str) -> Figure:
    """Return the prior mass of a hypothesis. The Bayes factor's error bounds its error."""
    row = _table(model, hypothesis).iloc[0]
    return Figure(math.log(row.complexity), row.mcse_u)


# 1. No effect gives no evidence.


def _all_positive(subject: Subject, seed: int, correlation: float, is_exact: bool) -> Figure:
    """Weigh six positive slopes that are truly zero or, with `is_exact`, estimated at zero."""
    data, columns = predicted(subject, related(seed, correlation, 6), [], seed), _columns(6)
    if is_exact:
        data = pd.concat([data, data.assign(**-data[columns])], ignore_index=True)
    signs = " & ".join(f"{slope} > 0" for slope in subject.slopes(columns))
    return factor(subject.fit(" + ".join(columns), data), signs, against="c")


def _order_of_copies(subject: Subject, seed: int) -> Figure:
    arm = grouped(subject, np.zeros(1), 60, seed)
    data = pd.concat([arm.assign(g=label) for label in labels(4)], ignore_index=True)
    order = " < ".join(subject.levels(labels(4)))
    return factor(subject.fit(subject.groups, data), order, against="c")


# 2. Mirror images are equally complex.


def _mirrored(model: object, names: list[str], form: str) -> Figure:
    return complexity(model, form.format(*names)) / complexity(model, form.format(*names[::-1]))


def _mirrored_slopes(subject: Subject, seed: int, form: str) -> Figure:
    predictors = related(seed, 0.3, 3)
    data = predicted(subject, predictors / predictors.std(axis=0), [0.6, 0.1, 0.3], seed)
    return _mirrored(subject.fit("x0 + x1 + x2", data), subject.slopes(["x0", "x1"]), form)


def _mirrored_groups(subject: Subject, seed: int) -> Figure:
    data = grouped(subject, np.array([0, 0.6, 0.1]), np.array([60, 60, 120]), seed)
    base, *names = subject.levels(labels(3))
    return _mirrored(subject.fit(subject.groups, data), names, f"{{}} > {{}} > {base}")


# 3. No conflict with the joint test, however many contrasts.


def just_significant(
    subject: Subject, shape: np.ndarray, sizes: int | np.ndarray, seed: int
) -> float:
    """Return a multiple of some means at which the classical test has just passed p = .001."""

    def is_significant(multiple: float) -> bool:
        return subject.p_value(grouped(subject, multiple * shape, sizes, seed)) < 0.001

    low, high = 0.0, 0.1
    while not is_significant(high):
        low, high = high, 2 * high
    for _ in range(6):
        middle = (low + high) / 2
        low, high = (low, middle) if is_significant(middle) else (middle, high)
    return high


def _tie_of_all(subject: Subject, data: pd.DataFrame) -> Figure:
    tie = " = ".join(subject.levels(labels(data.g.nunique())))
    return factor(subject.fit(subject.groups, data), tie)


def _contradicted_tie(subject: Subject, seed: int, count: int, is_balanced: bool = True) -> Figure:
    count, rng = min(count, subject.most_groups), np.random.default_rng([seed, 2])
    sizes = 100 if is_balanced else rng.integers(20, 101, count)
    shape = rng.normal(size=count)
    means = just_significant(subject, shape, sizes, seed) * shape
    return _tie_of_all(subject, grouped(subject, means, sizes, seed))


def _unremarkable_tie(subject: Subject, seed: int, count: int) -> Figure:
    count = min(count, subject.most_groups)
    studies = (grouped(subject, np.zeros(count), 30, 1000 * seed + k) for k in range(1000))
    return _tie_of_all(subject, next(x for x in studies if subject.p_value(x) > 0.3))


def _tie_beside_far_group(subject: Subject, seed: int) -> Figure:
    """Return how much a tie gains on its rival order when a third group moves far away."""
    far = 100.0 if subject.outcome is outcomes.NORMAL else 1.5
    a, b, c = subject.levels(labels(3))

    def lead(mean: float) -> Figure:
        data = grouped(subject, np.array([0, 0.3, mean]), 100, seed)
        table = _table(subject.fit(subject.groups, data), f"{a} = {b} < {c}", f"{a} < {b} < {c}")
        tie, order = (Figure(*table.loc[name, ["log_bf_u", "mcse_u"]]) for name in ("H1", "H2"))
        return tie / order

    return lead(far) / lead(1.0)


def _tie_beside_wider_tie(subject: Subject, seed: int, count: int) -> Figure:
    """Return how much a doubtful tie gains from a rival that ties a far group as well."""
    far = 5.0 if subject.outcome is outcomes.NORMAL else 1.2
    shape = np.random.default_rng([seed, 2]).normal(size=count)
    means = np.append(just_significant(subject, shape, 100, seed) * shape, far)
    model = subject.fit(subject.groups, grouped(subject, means, 100, seed))
    *near, last = subject.levels(labels(count + 1))
    tie = " = ".join(near)
    return factor(model, tie, f"{tie} = {last}") / factor(model, tie)


# 4. One design, one answer.


def _beside_first_of_its_kind(subject: Subject, seed: int) -> Figure:
    """Set a tie of two groups beside that of the first subject that has the same outcome."""
    first = next(each for each in SUBJECTS if each.outcome is subject.outcome)
    data = grouped(subject, np.array([0, 0.3]), np.array([60, 120]), seed)
    return _tie_of_all(subject, data) / _tie_of_all(first, data)


def _has_other_route(subject: Subject) -> bool:
    first = next(each for each in SUBJECTS if each.outcome is subject.outcome)
    return _has_groups(subject) and subject is not first


# 5. Nothing irrelevant decides.


def _with_rival(subject: Subject, seed: int, rival: str) -> Figure:
    data, columns = predicted(subject, related(seed, 0.2, 9), [0.1, 0.4], seed), _columns(9)
    model, (first, *others) = subject.fit(" + ".join(columns), data), subject.slopes(columns)
    rivals = " & ".join(f"{other} {rival}" for other in others)
    return factor(model, f"{first} = 0", rivals) / factor(model, f"{first} = 0")


def _with_far_unnamed_group(subject: Subject, seed: int) -> Figure:
    tie = " = ".join(subject.levels(labels(2)))
    near, far = (grouped(subject, np.array([0, 0, mean]), 100, seed) for mean in (0, -1.3))
    # With the same data in both tied groups, only the prior can tell the studies apart.
    copies = [near[near.g == "g000"].assign(g=label) for label in labels(2)]
    models = (
        subject.fit(subject.groups, pd.concat([*copies, x[x.g == "g002"]], ignore_index=True))
        for x in (far, near)
    )
    return factor(next(models), tie) / factor(next(models), tie)


def _shuffled_in_other_units(subject: Subject, seed: int) -> Figure:
    data = predicted(subject, related(seed, 0.3, 2), [0.15, 0.4], seed)
    other = data.sample(frac=1, random_state=seed).assign(x0=50 * data.x0, x1=data.x1 / 3 + 2)
    (tie,) = (f"{slope} = 0" for slope in subject.slopes(["x0"]))
    return factor(subject.fit("x0 + x1", other), tie) / factor(subject.fit("x0 + x1", data), tie)


def _has_groups(subject: Subject) -> bool:
    return subject.level is not None


def _has_slopes(subject: Subject) -> bool:
    return subject.slope is not None


def _at_most(limit: float) -> tuple[float, float]:
    return 0.0, limit


def _within_factor(limit: float) -> tuple[float, float]:
    return 1 / limit, limit


_RELATIONS = {"alike": 0.7, "opposed": -0.18}
"""Predictors that are alike give alike correlations with `y`, and opposed ones alike slopes."""

LAWS = [
    *(
        Law(
            f"1: slopes at zero, {name}",
            partial(_all_positive, correlation=correlation, is_exact=True),
            _at_most(3),
            _has_slopes,
        )
        for name, correlation in _RELATIONS.items()
    ),
    *(
        Law(
            f"1: no true slopes, {name}",
            partial(_all_positive, correlation=correlation, is_exact=False),
            _at_most(10),
            _has_slopes,
            rate=0.15,
        )
        for name, correlation in _RELATIONS.items()
    ),
    Law("1: identical groups", _order_of_copies, _at_most(3), _has_groups),
    Law("2: slopes", partial(_mirrored_slopes, form="{} > {} > 0"), (1, 1), _has_slopes),
    Law("2: sizes", partial(_mirrored_slopes, form="abs({}) > abs({})"), (1, 1), _has_slopes),
    Law("2: groups", _mirrored_groups, (1, 1), _has_groups),
    *(
        Law(
            f"3: {k} groups, p < .001",
            partial(_contradicted_tie, count=k),
            _at_most(1),
            _has_groups,
            is_costly=k > 100,
        )
        for k in (5, 40, 200)
    ),
    Law(
        "3: 20 unequal groups, p < .001",
        partial(_contradicted_tie, count=20, is_balanced=False),
        _at_most(1),
        _has_groups,
    ),
    Law("3: 20 groups, p > .3", partial(_unremarkable_tie, count=20), (0.1, math.inf), _has_groups),
    Law("3: a far group", _tie_beside_far_group, _at_most(5), _has_groups),
    *(
        Law(
            f"3: {k} of {k + 1} groups",
            partial(_tie_beside_wider_tie, count=k),
            _at_most(5),
            _has_groups,
        )
        for k in (4, 12)
    ),
    Law("4: another route", _beside_first_of_its_kind, _within_factor(5), _has_other_route),
    Law("5: rival signs", partial(_with_rival, rival="> 0"), _within_factor(1.25), _has_slopes),
    Law("5: rival zeros", partial(_with_rival, rival="= 0"), _within_factor(1.25), _has_slopes),
    Law("5: an unnamed group", _with_far_unnamed_group, _within_factor(1.25), _has_groups),
    Law("5: units and rows", _shuffled_in_other_units, _within_factor(1.001), _has_slopes),
]
