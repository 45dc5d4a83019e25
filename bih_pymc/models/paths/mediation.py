"""From `indirect(x, y)` and its like to a sum of products of paths, or else to the mediation formula."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from graphlib import TopologicalSorter
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from bih_pymc.assumptions.rows import EQUAL_VARIANCES
from bih_pymc.data.columns import Factor, Numeric
from bih_pymc.data.design import Block, dense
from bih_pymc.errors import listing, suggestion
from bih_pymc.hypotheses import Array, Expression, combine, parameter
from bih_pymc.hypotheses.expressions import apply
from bih_pymc.hypotheses.names import as_number
from bih_pymc.hypotheses.terms import TermError, Terms
from bih_pymc.models.paths.mediation_formula import Mediation, Step
from bih_pymc.models.regression.likelihoods import Bernoulli
from bih_pymc.models.regression.mean_outcome import representatives
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.regression.terms import is_binary

if TYPE_CHECKING:
    from bih_pymc.models.paths.spec import PathSpec

_MOST_ROWS, _MOST_BINARY = 200, 4
"""Each binary mediator doubles the work, and so many stretches of the people give a mean to about 0.2%."""
_SCORING_STEPS = 30
"""Each changes a log variance by 1 at most, and the last ones by next to nothing."""
_STEP = 1e-3
"""Of a numeric cause, in its SDs."""


class PathTerms(Terms):
    """A path model has no marginal means, since its regressions would each have their own."""

    def __init__(self, spec: "PathSpec") -> None:
        self.spec = spec
        self.places = {
            each.whole.design.outcome.name: k for k, each in enumerate(spec.all_regressions)
        }

    @cached_property
    def parents(self) -> dict[str, set[str]]:
        """The predictors of each outcome, by their own names and by those of their columns."""
        return {
            name: {
                x
                for block in self.regression(name).blocks
                for part in _parts(block)
                for x in _names(part)
            }
            for name in self.places
        }

    def regression(self, outcome: str) -> RegressionSpec:
        return self.spec.all_regressions[self.places[outcome]]

    @cached_property
    def _ancestors(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        parents = {name: own - {name} for name, own in self.parents.items()}
        for name in TopologicalSorter(parents).static_order():
            own = parents.get(name, set())
            found[name] = own.union(*(found[each] for each in own))
        return found

    def ancestors(self, name: str) -> set[str]:
        return self._ancestors.get(name, set())

    def mediation(self, effect: str, names: Sequence[str]) -> Expression:
        if len(names) < 2 or (effect != "indirect" and len(names) > 2):
            raise TermError(
                "needs direct(cause, outcome), total(cause, outcome) or indirect(cause, outcome)."
            )
        written, *chosen, outcome = names
        if outcome not in self.places:
            raise TermError(
                f"names {outcome!r}, which has no formula. {suggestion(outcome, self.places)}"
            )
        ancestors = self.ancestors(outcome)
        cause = written if written in ancestors else written.partition("[")[0]
        if cause not in ancestors:
            raise TermError(
                f"names {cause!r}, from which no path leads to {outcome}. {suggestion(cause, ancestors)}"
            )
        between = [
            name for name in self.places if name in ancestors and cause in self.ancestors(name)
        ]
        between.sort(key=lambda name: (len(self.ancestors(name)), name))
        for name in self.places.keys() - {outcome, *ancestors}:
            if (
                cause in self.ancestors(name)
                and self.regression(name).whole.design.outcome.sources <= ancestors
            ):
                raise TermError(
                    f"needs the mediator {name} to stand in the later formulas in that same form."
                )
        for name in chosen:
            if name not in between or cause not in self.parents[name]:
                raise TermError(
                    f"names {name!r}, which is no mediator whose own formula has {cause}."
                )
        if effect == "indirect" and not between:
            raise TermError(
                f"asks for an indirect effect, but nothing mediates between {cause} and {outcome}."
            )
        if effect == "direct" and cause not in self.parents[outcome]:
            raise TermError(
                f"asks for a direct effect, but the formula of {outcome} lacks {cause}."
            )
        route = _Route(self, cause, written, [*between, outcome], chosen or between)
        return route.of_products(effect) or route.by_formula(
            effect, f"{effect}({', '.join(names)})"
        )


@dataclass
class _Route:
    """The regressions from a cause to an outcome, the earliest first."""

    terms: PathTerms
    cause: str
    written: str
    """The cause as the text has it, which may be with a level."""
    names: list[str]
    chosen: Sequence[str]

    def __post_init__(self) -> None:
        self.spec, self.regressions = (
            self.terms.spec,
            [self.terms.regression(x) for x in self.names],
        )
        self.places = [self.terms.places[name] for name in self.names]
        varied = {self.cause, *self.names}
        for block in (block for each in self.regressions for block in each.blocks):
            moved = [part for part in _parts(block) if _names(part) & varied]
            if (
                any(x.name not in varied for x in moved)
                or sum(x.name in self.names for x in moved) > 1
            ):
                raise TermError(
                    f"needs the term {listing(block.labels[:1])} at other values. A cause and a mediator must "
                    "stand in every formula as they are, and no two mediators may interact."
                )

    @cached_property
    def _values(self) -> tuple[float, float, float]:
        """The two values or levels of the cause, and the size of that change. A small step has NaN for both."""
        parts = (
            part for each in self.regressions for block in each.blocks for part in _parts(block)
        )
        part = next(part for part in parts if part.name == self.cause)
        if isinstance(part, Numeric):
            if is_binary(part.values):
                return part.values.min(), part.values.max(), 1.0
            return np.nan, np.nan, _STEP * part.sd
        label = self.written.partition("[")[2].removesuffix("]")
        if not (place := part.axis.find(label) if label else int(len(part) == 2)):
            levels = listing(f"{self.cause}[{x}]" for x in part.axis.labels[1:])
            raise TermError(
                f"needs a level of {self.cause} to compare with {part.axis.labels[0]!r}: {levels}."
            )
        return 0, place, 1.0

    def _designs(self, k: int) -> Array:
        """Return the `Step.designs` of one regression, for all its rows."""
        regression, (*ends, size) = self.regressions[k], self._values

        def design(side: int, mediator: str | None) -> Array:
            def level(factor: Factor) -> Factor:
                if factor.name in self.names:
                    return factor.set_to(self._level(factor, factor.name == mediator))
                return factor.set_to(int(ends[side])) if factor.name == self.cause else factor

            def value(part: Numeric) -> Numeric:
                if part.name in self.names:
                    number = self._number(part, part.name == mediator)
                    return replace(part, values=np.full(len(part.values), number))
                own = np.where(np.isnan(ends[side]), part.values + (side - 0.5) * size, ends[side])
                return replace(part, values=own) if part.name == self.cause else part

            blocks = [
                replace(
                    x,
                    factors=tuple(map(level, x.factors)),
                    number=x.number and reduce(Numeric.__mul__, map(value, x.numbers)),
                )
                for x in regression.blocks
            ]
            return dense(blocks, slice(0, len(regression.likelihood.y))).T

        found = np.array(
            [[design(side, name) for name in (None, *self.names[:k])] for side in (0, 1)]
        )
        found[:, 1:] -= found[:, :1]
        return found

    def _success(self, mediator: str) -> str | None:
        """Return the label that a binary mediator's regression counts as 1; None for another family."""
        own = self.terms.regression(mediator)
        return (
            own.outcome.removeprefix(f"{mediator} = ")
            if isinstance(own.likelihood, Bernoulli)
            else None
        )

    def _number(self, mediator: Numeric, is_one: bool) -> float:
        """Return the value in a mediator's column where its own outcome is 1, or 0."""
        if (label := self._success(mediator.name)) is None:
            return float(is_one)
        low, high = mediator.values.min(), mediator.values.max()
        is_success_high = label == "True" or as_number(label) == high
        return float(high if is_one == is_success_high else low)

    def _level(self, factor: Factor, is_success: bool) -> int:
        """Return the place of a binary mediator's success or failure among its labels."""
        success = factor.axis.find(self._success(factor.name) or "")
        if success is None or len(factor) != 2:
            raise TermError(
                f"needs the mediator {factor.name} as a number, or as two labels with family='bernoulli'."
            )
        return success if is_success else 1 - success

    def _coefficients(self, k: int) -> list[int]:
        return np.flatnonzero(self.spec.equations == self.places[k]).tolist()

    def of_products(self, effect: str) -> Expression | None:
        """Return the sum over the paths of their products, if all is linear and nothing interacts."""
        varied = {self.cause, *self.names}
        terms = (_parts(block) for each in self.regressions for block in each.blocks)
        if any(len(x) > 1 and varied & {part.name for part in x} for x in terms) or not all(
            each.likelihood.is_normal for each in self.regressions
        ):
            return None
        effects: list[Expression] = []
        for k, name in enumerate(self.names):
            (low, *slopes), (high, *_) = self._designs(k)[..., 0]
            rows = ((high - low) / self._values[2], *slopes)
            own, *paths = (
                combine(
                    zip(map(parameter, self._coefficients(k)), x.round(9).tolist(), strict=True)
                )
                for x in rows
            )
            is_counted = effect == "total" or (name in self.chosen) == (effect == "indirect")
            products = [apply("product", pair) for pair in zip(effects, paths, strict=True)]
            effects.append(combine((x, 1.0) for x in [*[own] * is_counted, *products]))
        return effects[-1]

    def by_formula(self, effect: str, name: str) -> Expression:
        spec, last = self.spec, len(self.names) - 1
        people = reduce(np.intersect1d, (spec.people[k] for k in self.places))
        orders = [np.argsort(spec.people[k]) for k in self.places]
        rows = [
            x[np.searchsorted(spec.people[k], people, sorter=x)]
            for k, x in zip(self.places, orders, strict=True)
        ]
        designs = [self._designs(k)[..., own] for k, own in enumerate(rows)]
        fit = spec.pilot_estimate()
        ranks = fit.estimates[self._coefficients(last)] @ self.regressions[-1].matrix(rows[-1])
        columns = [
            column for each in designs for column in each.reshape(-1, len(people)) if np.ptp(column)
        ]
        kept, shares = representatives(
            columns, np.ones(len(people)), lambda x: ranks[x], _MOST_ROWS
        )
        is_tested = {
            position: bool(each[:, 1:, j].any() or (each[0, 0, j] != each[1, 0, j]).any())
            for k, each in enumerate(designs)
            for j, position in enumerate(self._coefficients(k))
        }
        pairs = {
            (i, j): position
            for i, j in product(range(last), repeat=2)
            if i < j and (position := spec.correlation_at(self.places[i], self.places[j]))
        }
        others = [*(x for k in self.places for x in spec.aux_positions(k)), *pairs.values()]
        positions = [*sorted(is_tested, key=lambda x: not is_tested[x]), *others]
        units = [
            float(np.linalg.norm(fit.errors[x])) if x in is_tested else spec.variances.get(x, 1.0)
            for x in positions
        ]
        steps = [
            Step(
                each.likelihood,
                [*map(positions.index, self._coefficients(k))],
                [*map(positions.index, spec.aux_positions(self.places[k]))],
                designs[k][..., kept],
                self.names[k] in self.chosen,
                self._has_distribution(k),
                self._variance_ratios(k)[:, rows[k][kept]],
            )
            for k, each in enumerate(self.regressions)
        ]
        if sum(x.has_distribution and not x.likelihood.is_normal for x in steps) > _MOST_BINARY:
            raise TermError(f"has binary mediators past the limit of {_MOST_BINARY}.")
        on_a, on_b = effect != "indirect", effect != "direct"
        weights = (
            (a, b, (on_a * (a - 0.5) + on_b * (b - 0.5)) / self._values[2])
            for a, b in product((0, 1), repeat=2)
        )
        correlations = {pair: positions.index(x) for pair, x in pairs.items()}
        function = Mediation(
            name,
            sum(is_tested.values()),
            tuple(x for x in weights if x[2]),
            steps,
            correlations,
            np.array(units),
            shares,
        )
        return apply(
            function, [parameter(x) / unit for x, unit in zip(positions, units, strict=True)]
        )

    def _variance_ratios(self, k: int) -> Array:
        """Return each row's multiple of a normal mediator's variance, at both values of the cause: (2, rows).

        It is a log-linear fit to the squared residuals (Harvey, 1976), with the weight of the check for it.
        """
        regression, place = self.regressions[k], self.places[k]
        if regression.likelihood.mean_columns:
            raise TermError(
                f"needs the mean of {self.names[k]}, whose share of excess zeros changes with the predictors. "
                "Give it the family 'negativebinomial'."
            )
        checks = self.spec.assessments[place].checks
        weight = max((x.weight for x in checks if x.assumption == EQUAL_VARIANCES), default=0.0)
        if not (weight and regression.likelihood.is_normal and self._has_distribution(k)):
            return np.ones((2, len(regression.likelihood.y)))
        designs, squares = (
            self._designs(k),
            self.spec.residuals[self.spec.people[place], place] ** 2,
        )
        is_own = ~designs[:, 1:].any(axis=(0, 1, 3))  # The columns without an earlier mediator.
        observed, slopes = regression.whole.design.matrix[:, is_own], np.zeros(is_own.sum())
        for _ in range(_SCORING_STEPS):
            ratios = squares / squares.mean() / np.exp(observed @ slopes)
            step = np.linalg.lstsq(observed, ratios - 1)[0]
            slopes += step / max(np.abs(observed @ step).max(), 1)
        return (
            np.exp(weight * slopes @ designs[:, 0, is_own])
            / np.exp(weight * observed @ slopes).mean()
        )

    def _has_distribution(self, k: int) -> bool:
        """Return whether a mediator's mean is not enough, and refuse one that cannot then be integrated out."""
        name, own, ancestors = self.names[k], self.regressions[k].likelihood, self.terms.ancestors
        pairs = zip(self.names, self.regressions, strict=True)
        is_normal = {other: each.likelihood.is_normal for other, each in pairs}
        if all(is_normal[other] for other in self.names if name in ancestors(other)):
            return False
        if own.is_normal or (
            type(own) is Bernoulli and not any(is_normal.get(x) for x in ancestors(name))
        ):
            return True
        raise TermError(
            f"needs the whole distribution of {name}, which it has only for a normal mediator, and for a "
            "binary one that follows no normal one. Weigh the signs of the paths instead."
        )


def _parts(block: Block) -> list[Factor | Numeric]:
    return [*block.factors, *block.numbers]


def _names(part: Factor | Numeric) -> set[str]:
    return {part.name, *(part.sources if isinstance(part, Numeric) else ())}
