"""Direct, indirect and total effects on the outcome's own scale: the mediation formula (Pearl, 2001).

Let Y(a, b) be the mean outcome over the people, if the cause were b in the regressions of the chosen
mediators and a in all others. The indirect effect changes b and holds a, and the direct effect does the
reverse. Each is averaged over the two values that it could hold (Imai, Keele & Tingley, 2010), so they add
up to the total effect. A numeric cause changes by a small step, and its effects are per unit.

The mediators are integrated out exactly. Where all that follows one is linear, its mean serves. Otherwise
a binary mediator takes both its values in turn, and a normal one adds variance to the later predictors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import product
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bih_pymc.data.columns import Factor, Numeric
from bih_pymc.data.design import Block, chunks, dense
from bih_pymc.errors import listing, suggestion
from bih_pymc.hypotheses import Array, Expression, combine, parameter
from bih_pymc.hypotheses.expressions import ModelFunction, apply
from bih_pymc.hypotheses.terms import TermError, Terms
from bih_pymc.models.regression.likelihood import Likelihood
from bih_pymc.models.regression.likelihoods import Bernoulli
from bih_pymc.models.regression.mean_outcome import representatives
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.regression.terms import is_binary
from bih_pymc.probability.constants import CACHED_BATCH_SIZE

if TYPE_CHECKING:
    from bih_pymc.models.paths.spec import PathSpec

_MOST_ROWS, _MOST_BINARY = 200, 4
"""Each binary mediator doubles the work, and so many stretches of the people give a mean to about 0.2%."""
_STEP = 1e-3
"""Of a numeric cause, in its SDs."""


class _Step(NamedTuple):
    """One regression on the way, for the people who are averaged."""

    likelihood: Likelihood
    coefficients: list[int]
    aux_params: list[int]
    """The places of these two among a function's arguments."""
    designs: Array
    """By the cause's two values: the design with every mediator at zero, and then what one unit of each
    earlier mediator adds to it. Its shape is (2, 1 + earlier mediators, coefficients, rows)."""
    is_chosen: bool
    has_distribution: bool
    """Whether something that is not linear follows it, so that its mean is not enough."""


@dataclass(frozen=True)
class Mediation(ModelFunction):
    """The arguments are the coefficients and other parameters of the `steps`, each in its `unit`."""

    may_be_zero = False

    name: str
    n_tested: int
    weights: tuple[tuple[int, int, float], ...]
    """The a and b of each Y(a, b), and its weight."""
    steps: Sequence[_Step] = field(compare=False)
    correlations: Mapping[tuple[int, int], int] = field(compare=False)
    """The place of the correlation between two steps' errors."""
    units: Array = field(compare=False)
    shares: Array = field(compare=False)

    def at(self, points: Array, library: ModuleType) -> Array:
        def total(batch: Array) -> Array:
            values = batch * self.units
            terms = (weight * self._mean(values, a, b, library) for a, b, weight in self.weights)
            return library.dot(sum(terms), self.shares)  # type: ignore[no-any-return]

        if library is not np:
            return total(points)
        flat = points.reshape(-1, points.shape[-1])
        means = [
            total(flat[batch]) for batch in chunks(len(flat), CACHED_BATCH_SIZE // len(self.shares))
        ]
        return np.concatenate([np.empty(0), *means]).reshape(points.shape[:-1])

    def _mean(self, values: Array, a: int, b: int, library: ModuleType) -> Array:
        """Return Y(a, b) for each row. A mediator is a mean, plus `loadings` on the normal steps' errors."""
        slopes = [
            [
                library.dot(values[..., x.coefficients], each)
                for each in x.designs[b if x.is_chosen else a]
            ]
            for x in self.steps
        ]
        options = [
            (0, 1) if x.has_distribution and not x.likelihood.is_normal else (None,)
            for x in self.steps
        ]
        total: Array = 0.0  # type: ignore[assignment]
        for fixed in product(*options):
            chance, means, loadings = 1.0, list[Array](), list[dict[int, Array]]()
            for k, (step, (eta, *own)) in enumerate(zip(self.steps, slopes, strict=True)):
                errors: dict[int, Array] = {}
                for slope, mean, earlier in zip(own, means, loadings, strict=True):
                    eta = eta + slope * mean
                    errors |= {j: errors.get(j, 0.0) + slope * x for j, x in earlier.items()}
                aux_params = values[..., step.aux_params]
                if step.likelihood.is_normal:
                    errors |= {k: library.sqrt(aux_params)} if step.has_distribution else {}
                else:
                    eta, errors = (
                        step.likelihood.mean(
                            eta, self._variance(values, errors), aux_params, library
                        ),
                        {},
                    )
                if fixed[k] is not None:
                    chance, eta = chance * (eta if fixed[k] else 1 - eta), fixed[k]
                means.append(eta)
                loadings.append(errors)
            total = total + chance * means[-1]
        return total

    def _variance(self, values: Array, loadings: Mapping[int, Array]) -> Array | float:
        pairs = (
            (i, j, place)
            for (i, j), place in self.correlations.items()
            if {i, j} <= loadings.keys()
        )
        crossed = sum(
            2 * loadings[i] * loadings[j] * values[..., place, None] for i, j, place in pairs
        )
        return sum(x**2 for x in loadings.values()) + crossed


class PathTerms(Terms):
    """A path model has no marginal means, since its regressions would each have their own."""

    def __init__(self, spec: "PathSpec") -> None:
        self._spec = spec
        self._places = {
            each.whole.design.outcome.name: k for k, each in enumerate(spec.all_regressions)
        }

    @cached_property
    def _parents(self) -> dict[str, set[str]]:
        """The predictors of each outcome, by their own names and by those of their columns."""
        return {
            name: {
                x
                for block in self._regression(name).blocks
                for part in _parts(block)
                for x in _names(part)
            }
            for name in self._places
        }

    def _regression(self, outcome: str) -> RegressionSpec:
        return self._spec.all_regressions[self._places[outcome]]

    def _ancestors(self, name: str) -> set[str]:
        parents = self._parents.get(name, set()) - {name}
        return parents.union(*map(self._ancestors, parents))

    def mediation(self, effect: str, names: Sequence[str]) -> Expression:
        if len(names) < 2 or (effect != "indirect" and len(names) > 2):
            raise TermError(
                "needs direct(cause, outcome), total(cause, outcome) or indirect(cause, outcome)."
            )
        written, *chosen, outcome = names
        if outcome not in self._places:
            raise TermError(
                f"names {outcome!r}, which has no formula. {suggestion(outcome, self._places)}"
            )
        ancestors = self._ancestors(outcome)
        cause = written if written in ancestors else written.partition("[")[0]
        if cause not in ancestors:
            raise TermError(
                f"names {cause!r}, from which no path leads to {outcome}. {suggestion(cause, ancestors)}"
            )
        between = [
            name for name in self._places if name in ancestors and cause in self._ancestors(name)
        ]
        between.sort(key=lambda name: (len(self._ancestors(name)), name))
        for name in chosen:
            if name not in between or cause not in self._parents[name]:
                raise TermError(
                    f"names {name!r}, which is no mediator whose own formula has {cause}."
                )
        if effect == "indirect" and not between:
            raise TermError(
                f"asks for an indirect effect, but nothing mediates between {cause} and {outcome}."
            )
        if effect == "direct" and cause not in self._parents[outcome]:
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
            self.terms._spec,
            [self.terms._regression(x) for x in self.names],
        )
        self.places = [self.terms._places[name] for name in self.names]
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
    def _values(self) -> tuple[Array | int, Array | int, float]:
        """The two values of the cause, or its two steps if it is numeric, and the size of that change."""
        parts = (
            part for each in self.regressions for block in each.blocks for part in _parts(block)
        )
        part = next(part for part in parts if part.name == self.cause)
        if isinstance(part, Numeric):
            size = float(np.ptp(part.values)) if is_binary(part.values) else _STEP * part.sd
            low = part.values.min() if is_binary(part.values) else np.nan
            return np.array(low), np.array(low + size), 1.0 if is_binary(part.values) else size
        label = self.written.partition("[")[2].removesuffix("]")
        if not (place := part.axis.find(label) if label else int(len(part) == 2)):
            levels = listing(f"{self.cause}[{x}]" for x in part.axis.labels[1:])
            raise TermError(
                f"needs a level of {self.cause} to compare with {part.axis.labels[0]!r}: {levels}."
            )
        return 0, place, 1.0

    def _designs(self, k: int) -> Array:
        """Return the `_Step.designs` of one regression, for all its rows."""
        regression, (*ends, size) = self.regressions[k], self._values

        def design(side: int, mediator: str | None) -> Array:
            def changed[Part: (Factor, Numeric)](part: Part) -> Part:
                if part.name not in (self.cause, *self.names):
                    return part
                value = ends[side] if part.name == self.cause else int(part.name == mediator)
                if isinstance(part, Factor):
                    return part.set_to(
                        int(value) if part.name == self.cause else self._level(part, value)
                    )
                stepped = part.values + (side - 0.5) * size
                return replace(part, values=np.where(np.isnan(value), stepped, value))

            blocks = [
                replace(
                    x,
                    factors=tuple(map(changed, x.factors)),
                    number=x.number
                    and reduce(Numeric.__mul__, map(changed, x.number.parts or [x.number])),
                )
                for x in regression.blocks
            ]
            return dense(blocks, slice(0, len(regression.likelihood.y))).T

        found = np.array(
            [[design(side, name) for name in (None, *self.names[:k])] for side in (0, 1)]
        )
        found[:, 1:] -= found[:, :1]
        return found

    def _level(self, factor: Factor, value: Array | int) -> int:
        """Return the place of a binary mediator's success or failure among its labels."""
        own = self.terms._regression(factor.name)
        success = factor.axis.find(own.outcome.removeprefix(f"{factor.name} = "))
        if not isinstance(own.likelihood, Bernoulli) or success is None or len(factor) != 2:
            raise TermError(
                f"needs the mediator {factor.name} as a number, or as two labels with family='bernoulli'."
            )
        return success if value else 1 - success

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
            _Step(
                each.likelihood,
                [*map(positions.index, self._coefficients(k))],
                [*map(positions.index, spec.aux_positions(self.places[k]))],
                designs[k][..., kept],
                self.names[k] in self.chosen,
                self._has_distribution(k),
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

    def _has_distribution(self, k: int) -> bool:
        """Return whether a mediator's mean is not enough, and refuse one that cannot then be integrated out."""
        name, own, ancestors = self.names[k], self.regressions[k].likelihood, self.terms._ancestors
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
    return [*block.factors, *((block.number.parts or [block.number]) if block.number else [])]


def _names(part: Factor | Numeric) -> set[str]:
    return {part.name, *(part.sources if isinstance(part, Numeric) else ())}
