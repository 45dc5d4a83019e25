"""Find what the ties and ranges of a call compare in a table, however they are spelled.

A constraint compares rows if it has one value wherever all rows have the same distribution of an
outcome, whatever that distribution and the sizes of the rows are. Differences and ratios of rates
are such, and odds ratios. It compares cells if it has one value wherever its cells are equal, as
`p[a] - p[b]` has. Both are tested by evaluating it on made-up tables. Any other constraint, such as
an expected proportion, restricts the level itself and is no comparison.

1. Within each hypothesis, gather the ties and ranges that share cells into blocks.
2. Link the blocks of all hypotheses that share cells or samples, and add the orders on the same cells.
3. For each linked set choose an outcome, and lay its cells out as a table of rows by categories. An
   entry of that table is a pool: a set of cells that the constraints only name together.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from bih_pymc.hypotheses import Array, Expression, Hypothesis, linked, parameters_of
from bih_pymc.hypotheses.relations import range_edges
from bih_pymc.models.contingency.summary import TableSummary
from bih_pymc.probability.constants import RANK_TOLERANCE
from bih_pymc.probability.dirichlet.products import Cells, sums_in

type Outcome = tuple[int, ...]
"""The axes of a table that make the outcome by which rows are compared; none for cells."""


@dataclass(frozen=True)
class TableComparison:
    """The rows or cells that some linked constraints compare, as a table of pools."""

    pools: list[list[Cells]]
    """By row and outcome category. A comparison of cells has one row."""
    all_counts: Array
    """The count of each pool, of shape (rows, categories)."""
    counts: Array
    """Only the rows, or the cells of a single row, that ties or ranges name. Orders name the rest."""
    contrasts: dict[str, int]
    """How many contrasts each hypothesis holds at zero, or near it."""
    is_by_total: bool
    """Whether it compares cells by differences, which shrink with the total of those cells."""
    is_ordered: bool
    """Whether other inequalities compare the pools too, so that the prior must treat rows alike."""
    ties: list[Expression]
    """The equalities, if they name all rows, and depend only on the shares within those."""
    parts: Sequence["TableComparison"] = ()
    """If it joins a tie to others or to orders, the comparison that each tie makes alone."""


@dataclass(frozen=True)
class _Block:
    """Linked ties and range edges of one hypothesis, or else one other inequality."""

    rows: Sequence[Expression]
    outcomes: frozenset[Outcome]
    """The outcomes by which all of these constraints compare rows, with () if they compare cells."""
    hypothesis: Hypothesis | None = None


def comparisons(table: TableSummary, hypotheses: Sequence[Hypothesis]) -> list[TableComparison]:
    """Return a comparison for each set of ties and ranges that are linked by their cells."""
    if not any(each.has_equality or range_edges(each) for each in hypotheses):
        return []
    tests = _TestTables(table)
    tie_blocks = [block for each in hypotheses for block in _tie_blocks(each, tests)]
    rows = dict.fromkeys(r for each in hypotheses for region in each.regions for r in region.rows)
    orders = [_Block([row], tests.outcomes(row)) for row in rows]
    groups = []
    for members in linked(map(tests.links, tie_blocks)):
        blocks = [tie_blocks[k] for k in members]
        if not _common_outcomes(blocks):
            # Ties of cells cannot share a prior with those of rows then, and give way.
            blocks = [block for block in blocks if block.outcomes != {()}]
        if not _common_outcomes(blocks):
            # Rows by different factors all lie within the samples, which then are the rows.
            blocks = [replace(x, outcomes=x.outcomes | {table.variable.sums_over}) for x in blocks]
        groups.append(blocks)
    found = [_comparison(blocks, _common_outcomes(blocks), orders, tests) for blocks in groups]
    # Orders can join ties that share no cell, as in `a = b < c = d`.
    joined = []
    for members in linked(frozenset().union(*chain(*each.pools)) for each in found):
        blocks = [block for k in members for block in groups[k]]
        if len(members) > 1 and (outcomes := _common_outcomes(blocks)):
            joined.append(_comparison(blocks, outcomes, orders, tests))
        else:
            joined += [found[k] for k in members]
    return joined


def _common_outcomes(blocks: Sequence[_Block]) -> frozenset[Outcome]:
    return frozenset.intersection(*(block.outcomes for block in blocks))


def _tie_blocks(hypothesis: Hypothesis, tests: "_TestTables") -> Iterator[_Block]:
    """Yield the linked ties and ranges of one hypothesis that compare rows or cells."""
    rows = [*hypothesis.ties, *range_edges(hypothesis)]
    kinds = [tests.outcomes(row) for row in rows]
    # Beside an expected proportion, as in `a = 0.5 & b = c`, a tie of cells is another one.
    excluded: set[Outcome] = set() if all(kinds) else {()}
    for members in linked(row.parameters for row in rows):
        if outcomes := frozenset.intersection(*(kinds[k] for k in members)) - excluded:
            yield _Block([rows[k] for k in members], outcomes, hypothesis)


def _comparison(
    blocks: list[_Block], outcomes: frozenset[Outcome], orders: list[_Block], tests: "_TestTables"
) -> TableComparison:
    """Lay out the pools of some blocks, and of the orders that must treat them alike."""
    table, tied = tests.table, [row for block in blocks for row in block.rows]
    tied_pools = _pool_numbers(tied, table.counts.size)
    # Rows take precedence over cells. Orders join if they are linked and compare the same rows.
    outcomes = outcomes - {()} or outcomes
    fitting = [x for x in orders if x.outcomes & outcomes and _keeps_pools(x.rows[0], tied_pools)]
    links = linked([parameters_of(tied), *(x.rows[0].parameters for x in fitting)])
    rows = list(tied)
    for k in next(members for members in links if 0 in members):
        if k and outcomes & fitting[k - 1].outcomes:
            rows += fitting[k - 1].rows
            outcomes &= fitting[k - 1].outcomes
    numbers = _pool_numbers(rows, table.counts.size)
    layouts = {outcome: _layout(rows, numbers, outcome, tests) for outcome in sorted(outcomes)}

    def all_counts_in(pools: list[list[Cells]]) -> Array:
        return np.array([[table.counts.flat[list(x)].sum() for x in row] for row in pools], float)

    def counts_in(pools: list[list[Cells]]) -> Array:
        cells = set(parameters_of(tied))
        is_tied = np.array([[not cells.isdisjoint(x) for x in row] for row in pools])
        tied_rows = all_counts_in(pools)[is_tied.any(axis=1)]
        return tied_rows if len(pools) > 1 else tied_rows[:, is_tied[0]]

    def preference(outcome: Outcome) -> tuple[bool, int, float]:
        # Of two factors that could be the outcome, take the one with fewer or rarer categories.
        pools, is_conditional = layouts[outcome]
        margin = counts_in(pools).sum(axis=0) + 1
        return not is_conditional, len(margin), float(entr(margin / margin.sum()).sum())

    outcome = min(layouts, key=preference)
    pools, is_conditional = layouts[outcome]
    # These are the sets of blocks that would be linked if each hypothesis stood alone.
    own_sets = linked(
        [(x.hypothesis and x.hypothesis.name, link) for link in tests.links(x)] for x in blocks
    )
    if len(own_sets) > 1 and not is_conditional and tests.are_scale_free(tied, table.sample_of):
        # A tie of margins mixes these rows by their sizes. With the samples as rows it does not.
        return _comparison(blocks, frozenset({table.variable.sums_over}), orders, tests)
    counts = counts_in(pools)
    most = max(len(counts) - 1, 1) * (counts.shape[1] - 1)
    contrasts: dict[str, int] = {}
    for block in blocks:
        assert block.hypothesis is not None
        name, count = block.hypothesis.name, tests.contrasts(block, outcome)
        contrasts[name] = min(contrasts.get(name, 0) + count, most)
    is_by_total = not outcome and not tests.are_scale_free(tied, np.zeros(len(numbers), int))
    ties = [row for x in blocks if x.hypothesis for row in x.rows if row in x.hypothesis.ties]
    if not is_conditional or len(counts) < len(pools):
        ties = []
    is_ordered = not set(rows) <= set(tied)
    all_counts = all_counts_in(pools)
    whole = TableComparison(pools, all_counts, counts, contrasts, is_by_total, is_ordered, ties)
    if len(own_sets) == 1 and not is_ordered:
        return whole
    parts = (_part([blocks[k] for k in members], numbers, outcome, tests) for members in own_sets)
    return replace(whole, parts=[replace(part, is_ordered=is_ordered) for part in parts])


def _part(
    blocks: list[_Block], numbers: NDArray[np.intp], outcome: Outcome, tests: "_TestTables"
) -> TableComparison:
    """Lay out some blocks alone, within a comparison by some outcome that has numbered pools."""
    if outcome in ((), tests.table.variable.sums_over):
        # One Dirichlet for each sample holds the rows by any outcome, if they are made of its pools.
        part = _comparison(blocks, _common_outcomes(blocks), [], tests)
        if all(_is_made_of(pool, numbers) for pool in chain(*part.pools)):
            return part
    return _comparison(blocks, frozenset({outcome}), [], tests)


def _is_made_of(cells: Cells, numbers: NDArray[np.intp]) -> bool:
    """Return whether some cells are whole numbered pools."""
    mine = numbers[list(cells)]
    return bool(mine.all()) and np.isin(numbers, mine).sum() == len(cells)


def _sums(row: Expression) -> list[Cells]:
    """Return the sums of cells in a constraint, at any depth."""
    return [*sums_in(row), *(cells for inner in row.nested for cells in _sums(inner))]


def _pool_numbers(rows: Sequence[Expression], size: int) -> NDArray[np.intp]:
    """Number the cells alike that are in the same sums; those that are in none get 0."""
    numbers = np.zeros(size, dtype=np.intp)
    for cells in map(list, {cells: None for row in rows for cells in _sums(row)}):
        numbers[cells] = numbers.max() + 1 + np.unique(numbers[cells], return_inverse=True)[1]
    return numbers


def _keeps_pools(row: Expression, numbers: NDArray[np.intp]) -> bool:
    """Return whether a constraint names each numbered pool as a whole or not at all."""
    sizes = np.bincount(numbers)
    for cells in _sums(row):
        pools, counts = np.unique(numbers[list(cells)], return_counts=True)
        if (counts < sizes[pools])[pools > 0].any():
            return False
    return True


def _layout(
    rows: Sequence[Expression], numbers: NDArray[np.intp], outcome: Outcome, tests: "_TestTables"
) -> tuple[list[list[Cells]], bool]:
    """Return the pools by row and category, and whether the rows' sizes play no part."""
    if not outcome:
        pools = [np.flatnonzero(numbers == k).tolist() for k in np.unique(numbers) if k]
        return [list(map(frozenset, pools))], True
    lines = tests.lines(outcome)
    lines = lines[numbers[lines].any(axis=1)]
    keys = np.column_stack([tests.table.sample_of[lines[:, 0]], numbers[lines]])
    row_of = np.unique(keys, axis=0, return_inverse=True)[1]
    column_of = np.unique(numbers[lines], axis=1, return_inverse=True)[1]
    labels, is_named = np.full(len(numbers), -1), numbers[lines].any(axis=0)
    labels[lines] = row_of[:, None]
    is_conditional = tests.are_scale_free(rows, labels)
    if not is_conditional and outcome == tests.table.variable.sums_over:
        # A rate is a share of its whole sample, so the cells that are not named are a category.
        is_named[:], is_conditional = True, True
    columns = [column_of == k for k in np.unique(column_of[is_named])]
    cells = [[lines[row_of == k][:, mask] for mask in columns] for k in np.unique(row_of)]
    return [[frozenset(x.ravel().tolist()) for x in row] for row in cells], is_conditional


class _TestTables:
    """Made-up tables on which the form of a constraint shows. Their numbers are arbitrary."""

    def __init__(self, table: TableSummary) -> None:
        self.table, self._rng = table, np.random.default_rng(0)
        free = table.variable.sums_over
        # An outcome is one or two factors, or else all that were not fixed by design.
        self._outcomes = list({*combinations(free, 1), *combinations(free, 2), free, ()})

    def lines(self, outcome: Outcome) -> NDArray[np.intp]:
        """Return the cells, with a row for each combination of the other factors' labels."""
        cells = np.arange(self.table.counts.size).reshape(self.table.counts.shape)
        moved = np.moveaxis(cells, outcome, range(-len(outcome), 0))
        return moved.reshape(-1, np.prod([cells.shape[k] for k in outcome], dtype=int))

    @cached_property
    def _tables(self) -> Array:
        """Two tables for each outcome, in which all rows are alike; by cell, outcome and table."""
        tables = np.empty((self.table.counts.size, len(self._outcomes), 2))
        for k, outcome in enumerate(self._outcomes):
            lines = self.lines(outcome)
            sizes = self._rng.uniform(1, 2, (len(lines) if outcome else 1, 1, 2))
            tables[lines, k] = sizes * self._rng.uniform(1, 2, (lines.shape[1], 2))
            if outcome:
                tables[:, k] /= tables[self.table.samples, k].sum(axis=1)[self.table.sample_of]
        return tables

    def _values(self, row: Expression) -> Array:
        return row.evaluate({cell: self._tables[cell] for cell in row.parameters})

    def outcomes(self, row: Expression) -> frozenset[Outcome]:
        """Return the outcomes by which a constraint compares rows, and () if it compares cells."""
        values = self._values(row)
        is_constant = np.abs(values[:, 0] - values[:, 1]) < RANK_TOLERANCE
        weights = [weight for _, weight in (*row.terms, *row.calls)]
        if not row.constant and min(weights) < 0 < max(weights):
            # As a share of its terms' sizes, `a - 2*b` says the same as `a / b - 2`.
            terms = tuple((cell, abs(weight)) for cell, weight in row.terms)
            calls = tuple((call, abs(weight)) for call, weight in row.calls)
            with np.errstate(all="ignore"):
                shares = values / self._values(Expression(terms, 0.0, calls))
                is_constant |= np.abs(shares[:, 0] - shares[:, 1]) < RANK_TOLERANCE
        found = {each for each, is_so in zip(self._outcomes, is_constant, strict=True) if is_so}
        # Cells are compared within a sample, and not with a total that holds them.
        is_within = len(np.unique(self.table.sample_of[list(row.parameters)])) == 1
        if not is_within or sum(map(len, _sums(row))) > len(row.parameters):
            found.discard(())
        return frozenset(found)

    def contrasts(self, block: _Block, outcome: Outcome) -> int:
        """Count the ties and ranges of a block; none unless they hold where the rows are alike."""
        assert block.hypothesis is not None
        ties, place = set(block.hypothesis.ties), self._outcomes.index(outcome)
        values = np.array([self._values(row)[place, 0] for row in block.rows])
        is_tie = np.array([row in ties for row in block.rows])
        if (np.abs(values[is_tie]) > RANK_TOLERANCE).any() or (values[~is_tie] < 0).any():
            return 0
        return int(is_tie.sum() + (~is_tie).sum() // 2)

    def are_scale_free(self, rows: Sequence[Expression], labels: NDArray[np.intp]) -> bool:
        """Return whether some constraints keep their values if the cells of a label grow alike."""
        cells = np.repeat(self._rng.uniform(1, 2, (len(labels), 1)), 2, axis=1)
        cells[:, 1] *= self._rng.uniform(1, 2, labels.max() + 2)[labels]
        values = (row.evaluate({cell: cells[cell] for cell in row.parameters}) for row in rows)
        return all(abs(first - second) < RANK_TOLERANCE for first, second in values)

    def links(self, block: _Block) -> list[Hashable]:
        """Return the cells of a block, and the samples of which it compares shares."""
        cells = parameters_of(block.rows)
        if () in block.outcomes or self.are_scale_free(block.rows, self.table.sample_of):
            return list(cells)
        return [*cells, *(("sample", k) for k in self.table.sample_of[cells].tolist())]
