"""The terms of a linear predictor by name: marginal means, main effects, interactions and simple slopes.

Each is a weighted sum of the coefficients, and all come from one construction. A factor gets a vector of
weights over its levels: an indicator, a difference of two, or equal weights if it is not named (Searle,
Speed & Milliken, 1980). A numeric column gets its mean over the rows, or the mean of its derivative. A
term's weights are the product of those of its parts. So no coding of the factors changes any of them.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, pairwise, product

import numpy as np

from bih_pymc.data.columns import Numeric
from bih_pymc.data.counterfactuals import UserColumns
from bih_pymc.data.design import Block, subsets
from bih_pymc.errors import suggestion
from bih_pymc.hypotheses import Array, Axis, Expression, Variable, limits
from bih_pymc.hypotheses.expressions import apply, linear_rows
from bih_pymc.hypotheses.names import Operand
from bih_pymc.hypotheses.terms import Setting, TermError, Terms, level_name
from bih_pymc.models.regression.explained import MOST_EXPLAINING, ExplainedShare
from bih_pymc.models.regression.least_squares import triangle_of

_STEP = 1e-5
"""Of a central difference, in SDs of the column. It leaves an error near 1e-10."""
_DIGITS = 9
"""A mean is rounded to so many digits of its column's size, so that a centred column's is exactly zero."""


@dataclass(eq=False)
class LinearTerms(Terms):
    """The terms of some `blocks`, whose mean outcome is the linear predictor itself."""

    blocks: Sequence[Block]
    coefficients: Variable
    """The model's first variable, whose empty cells no quantity may use."""
    weights: Array
    """How many observations each row stands for."""
    unexplained: Callable[[], Expression]
    """Gives the variance beside which `R2` sets that of the linear predictor."""
    unit: float
    """About the SD of the outcome."""
    user_columns: UserColumns = field(default_factory=UserColumns)
    outcomes: str | None = None
    is_standardized: bool = False

    def __post_init__(self) -> None:
        self._factors = {factor.name: factor for block in self.blocks for factor in block.factors}
        self.factors = {name: factor.axis for name, factor in self._factors.items()}
        self._numbers = {part.name: part for block in self.blocks for part in block.numbers}

    @cached_property
    def effects(self) -> list[tuple[str, ...]]:
        found: dict[frozenset[str], tuple[str, ...]] = {}
        for block in self.blocks:
            factors = [x.name for x in block.factors if x.name != self.outcomes and len(x) > 1]
            for chosen in subsets(factors):
                parts = (*self._components(block), *chosen)
                found.setdefault(frozenset(parts), parts)
        return sorted(filter(None, found.values()), key=len)

    def _components(self, block: Block) -> list[str]:
        return [self.user_columns.component_of(part).name for part in block.numbers]

    @cached_property
    def columns(self) -> list[str]:
        components = map(self.user_columns.component_of, self._numbers.values())
        return list(dict.fromkeys(name for each in components for name in each.columns))

    def _expressions(self, rows: Array) -> list[Expression]:
        """Write some weights of the design's columns in the parameters."""
        empty = sorted(self.coefficients.empty)
        if len(used := np.flatnonzero(rows[:, empty].any(axis=0))):
            places = np.unravel_index(empty[used[0]], self.coefficients.shape)
            cell = self.coefficients.spell(
                axis.labels[k] for axis, k in zip(self.coefficients.axes, places, strict=True)
            )
            raise TermError(f"needs {cell}, for which the data hold no usable row.")
        return linear_rows(rows, np.zeros(len(rows)))

    def _rows(self, count: int, levels: Mapping[str, Array], numbers: Sequence[float]) -> Array:
        """Return so many rows of weights, from those of some factors' `levels` and a number for each block."""
        parts = []
        for block, number in zip(self.blocks, numbers, strict=True):
            part, own = np.full((count, 1), number), [factor.name for factor in block.factors]
            for name in levels.keys() - own:
                part = part * levels[name].sum(axis=1, keepdims=True)
            for name, coding in zip(own, block.codings, strict=True):
                coded = levels[name] @ coding if name in levels else coding.mean(axis=0)[None]
                part = (part[:, :, None] * coded[:, None]).reshape(count, -1)
            parts.append(part)
        return np.hstack(parts)

    def _mean(self, values: Array | float) -> float:
        if not np.ndim(values) or not (size := float(np.abs(values).max())):
            return float(np.mean(values))
        mean = float(np.average(values, weights=self.weights))
        return round(mean, _DIGITS + 3 - math.ceil(math.log10(size)))

    def _indicators(self, settings: Sequence[Setting]) -> dict[str, Array]:
        return {
            name: np.eye(len(self._factors[name]))[[int(each[name]) for each in settings]]
            for name in settings[0].keys() & self.factors.keys()
        }

    def _observed(self, column: str) -> Array:
        if not self.user_columns.raw:
            return self._numbers[column].values
        if (series := self.user_columns.observed(column)).dtype != float:
            raise TermError(f"needs {column} as a number, but it holds labels.")
        return series.to_numpy()

    def _require_settable(self, names: Sequence[str], setting: Setting) -> None:
        """Refuse to change a column that a factor shares with another term, or one in an unclear unit."""
        components = self.user_columns.components.values()
        for name in names:
            users = [each for each in components if name in each.columns]
            is_factor = name in self.factors or any(each.declares_factor for each in users)
            if is_factor and len(users) > 1:
                raise TermError(
                    f"changes {name}, which the formula uses both as groups and in another term. "
                    "Write the quantity out in the coefficients."
                )
        if not self.is_standardized:
            return
        for name in setting.keys() & self.columns:
            values = self._observed(name)
            low, high = (np.array([values.min(), values.max()]) - values.mean()) / values.std()
            if low <= setting[name] <= high and not is_binary(values):
                raise TermError(
                    f"has {name}={setting[name]:g}, which may be a z-score or in the column's own unit. "
                    "Build the model without standardize=True, where it is the latter."
                )

    def _changed(self, block: Block, values: Mapping[str, Array | float]) -> Array | float:
        """Return a block's number for each row, if some columns had other values."""
        if block.number is None:
            return 1.0
        parts = block.numbers
        new = math.prod(self.user_columns.changed(part, values) for part in parts)
        # An ANOVA has centred the product, which its parts do not show.
        return new + (block.number.values[0] - math.prod(part.values[0] for part in parts))

    def marginal_means(self, settings: Sequence[Setting]) -> list[Expression]:
        if settings[0].keys() <= self.factors.keys():
            return self._expressions(self._marginal_rows(settings))
        return self._expressions(np.vstack([self._marginal_rows([each]) for each in settings]))

    def _marginal_rows(self, settings: Sequence[Setting]) -> Array:
        """Return the weights for some settings that differ only in their factors."""
        values = {name: x for name, x in settings[0].items() if name not in self.factors}
        numbers = [self._mean(self._changed(block, values)) for block in self.blocks]
        return self._rows(len(settings), self._indicators(settings), numbers)

    @property
    def _compared_outcomes(self) -> range:
        """The places of the outcomes that have coefficients of their own."""
        return range(len(self._factors[self.outcomes])) if self.outcomes else range(0)

    def contrasts(self, parts: Sequence[str], all_pairs: bool = False) -> Operand:
        options = {
            name: _differences(name, self.factors[name], all_pairs)
            for name in parts
            if name in self.factors
        }
        if self.outcomes:
            labels = self.factors[self.outcomes].labels
            unit = np.eye(len(labels))
            options[self.outcomes] = [(labels[k], unit[k]) for k in self._compared_outcomes]
        if math.prod(map(len, options.values())) > limits.CONSTRAINTS:
            raise TermError(f"expands past the limit of {limits.CONSTRAINTS:,} constraints.")
        choices = list(product(*options.values()))
        levels = {name: np.array([x[k][1] for x in choices]) for k, name in enumerate(options)}
        numeric = {part for part in parts if part not in self.factors}
        own = (block for block in self.blocks if set(self._components(block)) == numeric)
        members, names = [], []
        for columns in dict.fromkeys(tuple(x.name for x in block.numbers) for block in own):
            numbers = [self._beside(block, columns) for block in self.blocks]
            members += self._expressions(self._rows(len(choices), levels, numbers))
            for words in ([*columns, *(word for word, _ in each)] for each in choices):
                names.append(words[0] if len(words) == 1 else ":".join(map(_bracketed, words)))
        return Operand(members, is_set=True, names=names)

    def _beside(self, block: Block, columns: Sequence[str]) -> float:
        """Return the mean of what multiplies some columns in a block, which is zero if it lacks one."""
        if not columns:
            return self._mean(block.number.values) if block.number else 1.0
        rest = [part.values for part in block.numbers if part.name not in columns]
        return (
            self._mean(math.prod(rest)) if len(rest) + len(columns) == len(block.numbers) else 0.0
        )

    def slope(self, predictor: str, setting: Setting) -> Expression:
        own = self._numbers.get(predictor)
        sources = self.user_columns.component_of(own).columns if own else (predictor,)
        if len(sources) > 1 or sources[0] not in self.columns:
            advice = (
                "Compare its levels."
                if predictor in self.factors
                else suggestion(predictor, self.columns)
            )
            raise TermError(
                f"asks for the slope of {predictor!r}, which is no numeric column. {advice}"
            )
        column = sources[0]
        self._require_settable([column, *setting], setting)
        values = {name: x for name, x in setting.items() if name not in self.factors}
        observed = self._observed(column)
        at, step = values.get(column, observed), _STEP * observed.std()
        above, below = (values | {column: at + each} for each in (step, -step))
        # A predictor that stands in the formula keeps its unit, as its coefficient does.
        change: Array | float = 2 * step
        if own:
            change = self.user_columns.changed(own, above) - self.user_columns.changed(own, below)
        numbers = []
        for block in self.blocks:
            rises = self._changed(block, above) - self._changed(block, below)
            if not np.all(change) or self._has_step(block, column):
                raise TermError(
                    f"asks for the slope of {column}, but the formula has a step in it."
                )
            size = float(np.abs(rises / change).max())
            digits = _DIGITS - math.ceil(math.log10(size or 1))
            numbers.append(round(self._mean(rises / change), digits))
        return self._expressions(self._rows(1, self._indicators([setting]), numbers))[0]

    def _has_step(self, block: Block, column: str) -> bool:
        """Return whether a block has a comparison such as `I(x > 40)`, which has no derivative."""
        for part in block.numbers:
            component = self.user_columns.component_of(part)
            if component.code and column in component.columns and is_binary(part.values):
                return not is_binary(self._observed(column))
        return False

    def _at(self, blocks: Sequence[Block], setting: Setting) -> list[Block]:
        """Return some blocks, if every row had the values of a setting."""
        self._require_settable(list(setting), setting)
        values = {name: x for name, x in setting.items() if name not in self.factors}
        found = []
        for block in blocks:
            factors = tuple(
                x.set_to(int(setting[x.name])) if x.name in setting else x for x in block.factors
            )
            number = block.number and Numeric(
                block.number.name, np.asarray(self._changed(block, values))
            )
            found.append(Block(block.labels, factors, block.codings, number))
        return found

    def _mean_row(self, blocks: Sequence[Block]) -> Array:
        return np.concatenate([block.summed(self.weights) for block in blocks]) / self.weights.sum()

    def expected(self, setting: Setting) -> Expression:
        return self._expressions(self._mean_row(self._at(self.blocks, setting))[None])[0]

    def r_squared(self) -> Expression:
        sd = apply("sqrt", [self.unexplained() / self.unit**2])
        return apply(ExplainedShare(len(self._explained)), [*self._explained, sd])

    @cached_property
    def _explained(self) -> list[Expression]:
        """Combinations whose squares add up to the variance of the linear predictor, in squared `unit`s."""
        size = sum(len(block.labels) for block in self.blocks)
        if self.outcomes or not self.effects or size > MOST_EXPLAINING:
            raise TermError(
                f"uses R2, which needs one outcome, a predictor, and {MOST_EXPLAINING} coefficients at most."
            )
        # After a column of ones, the rest of the triangle is that of the centred design.
        triangle = triangle_of([Block(("",)), *self.blocks], 0 * self.weights, self.weights)
        centred, lengths = (
            triangle[1:, 1:-1] / abs(triangle[0, 0]),
            np.linalg.norm(triangle, axis=0)[1:-1],
        )
        is_varying = np.linalg.norm(centred, axis=0) > 1e-12 * lengths / abs(triangle[0, 0])
        sds = np.where(is_varying, np.linalg.norm(centred, axis=0), np.inf)
        _, sizes, axes = np.linalg.svd(centred / sds, full_matrices=False)
        rows = (sizes[:, None] * axes)[sizes > 1e-7] * np.where(is_varying, sds, 0)
        return self._expressions(rows / self.unit)


def is_binary(values: Array) -> bool:
    return bool(((values == values.min()) | (values == values.max())).all())


def _differences(factor: str, axis: Axis, all_pairs: bool) -> list[tuple[str, Array]]:
    """Return the name and the weights of each later level less an earlier one."""
    unit, names = np.eye(len(axis.labels)), [level_name(factor, label) for label in axis.labels]
    pairs = combinations(range(len(unit)), 2) if all_pairs else pairwise(range(len(unit)))
    return [(f"{names[b]} - {names[a]}", unit[b] - unit[a]) for a, b in pairs]


def _bracketed(words: str) -> str:
    return f"({words})" if " - " in words else words
