"""The Dirichlet prior of a table, and its posterior."""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from bih_pymc.hypotheses import Hypothesis
from bih_pymc.hypotheses.relations import range_edges
from bih_pymc.models.contingency.summary import TableSummary
from bih_pymc.priors.dirichlet import Dirichlet
from bih_pymc.priors.prior import PriorRule, PriorRules, Resolution, Update
from bih_pymc.probability.dirichlet.distribution import Dirichlets
from bih_pymc.probability.estimate import Estimate


def table_posterior(prior: Dirichlet, table: TableSummary) -> Dirichlets:
    """Add the counts to the prior's shapes."""
    simplex = np.empty(table.counts.size, dtype=np.intp)
    simplex[table.samples] = np.arange(len(table.samples))[:, None]
    return Dirichlets(table.counts.ravel().astype(float) + prior.alpha, simplex)


def _resolved(
    prior: Dirichlet, table: TableSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    note = "The Bayes factor of an equality or a range depends on the prior's alpha."
    is_narrow = any(each.has_equality or range_edges(each) for each in hypotheses)
    return Resolution(prior, (note,) if is_narrow else ())


def _conditioned(prior: Dirichlet, table: TableSummary) -> Update:
    counts, alpha, posterior = table.counts.ravel(), prior.alpha, table_posterior(prior, table)
    totals, whole = counts[table.samples].sum(axis=1), alpha * table.samples.shape[1]
    cells = gammaln(counts + alpha) - gammaln(alpha) - gammaln(counts + 1)
    samples = gammaln(totals + 1) + gammaln(whole) - gammaln(totals + whole)
    evidence = Estimate(float(cells.sum() + samples.sum()))
    before = Dirichlets(np.full(len(counts), float(alpha)), posterior.simplex)
    return Update(before, posterior, lambda _: evidence)


TABLE_RULES: PriorRules = {Dirichlet: PriorRule(_resolved, _conditioned)}
