"""Contingency tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import pymc as pm
from scipy.special import gammaln

from bih_pymc.data.columns import Names
from bih_pymc.data.frames import Frame, as_pandas
from bih_pymc.errors import listed
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.models.base import Description, Observed, Solver, SummaryFamily
from bih_pymc.models.contingency.prior import TABLE_RULES, CentredDirichlet, TablePrior, tree_of
from bih_pymc.models.contingency.sampler import cell_draws
from bih_pymc.models.contingency.summary import TableSummary, read_table
from bih_pymc.models.contingency.variables import tree_variable
from bih_pymc.models.naming import add_axes, free_name
from bih_pymc.priors.dirichlet import Dirichlet
from bih_pymc.priors.prior import Prior, Update
from bih_pymc.priors.unresolved import UnresolvedDefault
from bih_pymc.probability.estimate import Estimate

_FLAT = "cells"
"""The free variable, where the table is not simply a row for each sample."""


def contingency_table(
    data: Frame,
    factors: str | Sequence[str],
    count: str | None = None,
    given: str | Sequence[str] | None = None,
    *,
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build a multinomial model with a probability for each cell of a table.

    Parameters
    ----------
    data : DataFrame
        One row a person, or one row a cell with its count.
    factors : list of str
        The columns to cross. The parameters are ``p[level1, level2, ...]``, in this order.
    count : str, optional
        The column of counts.
    given : str or list of str, optional
        The factors whose totals were fixed by design. The probabilities then add up to one within
        each of their levels, as for independent binomials.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default uniform, except that rows or cells which a tie or a range compares get a prior
        that is centred on their common margin. ``priors.Dirichlet(1)`` is uniform throughout.

    Returns
    -------
    pymc.Model
        With the variable ``p``. Hypotheses may also use ``P(a | b)``, ``odds_ratio(a, b | c)``,
        ``independent(a, b | c)``, ``symmetric(a, b | c)`` and ``common_odds_ratio(a, b | c)``.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> data = bih.load_dataset("customer_satisfaction")
    >>> model = bih.contingency_table(data, ["satisfaction", "service"], count="count")
    >>> result = bih.evaluate(model, "P(satisfied | service) > 0.5")
    >>> round(result.bayes_factor("H1", "Hu"), 2)
    16.0
    """
    table = read_table(as_pandas(data), factors, count, given, as_is)
    default = UnresolvedDefault(Dirichlet.reference)
    return Contingency(default if prior is None else prior, table).model()


@dataclass(frozen=True)
class Contingency(SummaryFamily[TableSummary]):
    """One or more multinomial samples."""

    priors = TABLE_RULES

    @property
    def solvers(self) -> list[Solver]:
        return [DirichletSolver(self.data)]

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        axes = (f"{axis.name} ({listed(axis.labels)})" for axis in self.data.variable.axes)
        given = f", given {listed(sorted(self.data.given))}" if self.data.given else ""
        design = f"the probabilities p by {' and '.join(axes)}{given}"
        return Description(self.data.sample, design, self.data.notes)

    @property
    def observed(self) -> Observed:
        return Observed(given=self.data.given)

    def build(self, prior: TablePrior) -> pm.Model:
        table, samples, counts = self.data.variable, self.data.samples, self.data.counts
        tree = tree_of(prior, self.data)
        with pm.Model(model=None) as model:
            dims = add_axes(model, [axis.name for axis in table.axes], table.axes)
            if table.sums_over == (len(dims) - 1,):
                free = tree_variable("p", tree, samples.reshape(table.shape), dims)
            else:
                free = tree_variable(_FLAT, tree, samples, None)
                counts = counts.ravel()[samples]
                cells = free.ravel()[samples.ravel().argsort()]
                pm.Deterministic("p", cells.reshape(table.shape), dims=dims)
            name, labels = free_name(model, "count"), dims if free.name == "p" else None
            pm.Multinomial(name, counts.sum(axis=-1), free, observed=counts, dims=labels)
        return model


@dataclass(frozen=True)
class DirichletSolver(Solver):
    """The conjugate posterior, which adds the counts to the prior's shapes."""

    table: TableSummary
    name = "conjugate Dirichlet"

    def condition(self, prior: TablePrior) -> Update:
        counts, before = self.table.counts.ravel(), tree_of(prior, self.table)
        after, sizes = before.updated(counts), counts[self.table.samples].sum(axis=1)
        log_coefficients = gammaln(sizes + 1).sum() - gammaln(counts + 1).sum()
        evidence = Estimate(float(log_coefficients + after.log_normaliser - before.log_normaliser))
        return Update(before, after, lambda _: evidence)

    def draws(
        self, prior: TablePrior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        if hypothesis.has_equality and isinstance(prior, CentredDirichlet):
            prior = prior.for_estimates or prior
        posterior = tree_of(prior, self.table).updated(self.table.counts.ravel())
        if (cells := cell_draws(posterior, hypothesis, sampler)) is None:
            return None
        return self.table.parameters.split(cells) | {_FLAT: cells[..., self.table.samples]}

    def log_likelihood(self, prior: Prior, chains: Chains) -> list[Array]:
        """Return nothing, since a table holds no single person to leave out."""
        return []
