"""Correlations of normal columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pymc as pm

from bih_pymc.assumptions.checks import read_robust
from bih_pymc.assumptions.correlations import heaviest, kurtosis_of_pair
from bih_pymc.assumptions.variances import TailsCheck, recorded, tails_check
from bih_pymc.data.columns import Names, names_in, require_frame
from bih_pymc.data.frames import as_pandas
from bih_pymc.data.scores import read_scores
from bih_pymc.errors import DataError, ModelError, listed
from bih_pymc.hypotheses import Hypothesis
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.models.base import Description, Family, Naming, Solver, SummaryFamily
from bih_pymc.models.correlations.default import CORRELATION_RULES
from bih_pymc.models.correlations.feasibility import possible
from bih_pymc.models.correlations.prior import CentredCorrelations, ColumnsPrior
from bih_pymc.models.correlations.published import Matrices, Sizes, is_matrix, summary_of_matrices
from bih_pymc.models.correlations.solver import CorrelationSolver
from bih_pymc.models.correlations.summary import (
    FEWEST_DF,
    CorrelationSummary,
    require_few_columns,
    summary_of_rows,
)
from bih_pymc.models.correlations.variables import centred_model, lkj_model
from bih_pymc.models.regression.prior import with_tails
from bih_pymc.priors.correlations import LKJ
from bih_pymc.priors.prior import Prior, Resolution, require_prior, rule_for
from bih_pymc.priors.unresolved import UnresolvedDefault


def correlations(
    data: Matrices,
    columns: Names = None,
    by: Names = None,
    given: Names = None,
    *,
    n: Sizes | None = None,
    robust: bool | None = None,
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build a multivariate normal model with a correlation matrix for each group.

    Parameters
    ----------
    data : pandas.DataFrame or dict
        One row a person; those who lack some values are kept. With `n`, a correlation matrix, or a
        dict with one for each group.
    columns : list of str
        The columns to correlate. For a matrix they default to all.
    by : str or list of str, optional
        The columns that put people in independent groups.
    given : str or list of str, optional
        Columns to hold constant, which makes the correlations partial. A column of labels counts
        as an indicator for each label but the first.
    n : int or dict, optional
        The number of people behind each matrix.
    robust : bool, optional
        By default the model's assumptions are checked, and the standard errors are adjusted as far as
        those fail. ``False`` keeps the model as stated, and ``True`` always adjusts.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default as wide as ``priors.LKJ(1)``, which is uniform, but centred on the boundaries of
        the hypotheses, and on the data in what they leave free.

    Returns
    -------
    pymc.Model
        With ``r[a, b]`` in either order, or ``r[group, a, b]``.

    References
    ----------
    Mulder & Gelissen (2023). Bayes factor testing of equality and order constraints on measures of
    association in social research. Journal of Applied Statistics, 50, 315-351.

    Examples
    --------
    >>> import pandas as pd
    >>> import bih_pymc as bih
    >>> names = ["verbal", "reading", "sums"]
    >>> matrix = pd.DataFrame([[1, 0.6, 0.2], [0.6, 1, 0.3], [0.2, 0.3, 1]], names, names)
    >>> model = bih.correlations(matrix, n=120)
    >>> round(bih.evaluate(model, "r[verbal, reading] > r[verbal, sums]").bayes_factor("H1", "Hu"), 2)
    2.0
    """
    robust = read_robust(robust)
    prior = UnresolvedDefault(LKJ.reference) if prior is None else prior
    if n is not None and by is None:
        return Correlations(prior, summary_of_matrices(data, columns, given, n)).model()
    if n is not None or isinstance(data, Mapping):
        raise DataError("For the matrices of several groups, pass a dict of them and a dict as n=.")
    require_frame(data := as_pandas(data))
    if is_matrix(data):
        raise DataError("The data are a correlation matrix. Pass its number of people as n=.")
    names, groups, held = names_in(columns, "columns"), names_in(by, "by"), names_in(given, "given")
    require_few_columns(len(names))
    if len(names) < 2 or len({*names, *groups, *held}) < len([*names, *groups, *held]):
        raise DataError("columns must list two or more columns, none of which is in by or given.")
    scores = read_scores(data, names, groups, held, as_is)
    return Correlations(prior, summary_of_rows(scores), robust).model()


@dataclass(frozen=True)
class Correlations(SummaryFamily[CorrelationSummary]):
    """Each group's means, slopes, SDs and correlations."""

    robust: bool | None = None
    is_extended: bool = False
    """Whether the user has extended the model, so that all columns count, under an LKJ prior."""
    is_centred: bool = False
    """Whether this is the model that a centred prior was weighed in. The one to sample has LKJ(1)."""

    priors = CORRELATION_RULES

    @property
    def solvers(self) -> Sequence[Solver]:
        return [CorrelationSolver(self.data, self.is_centred)]

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        data = self.data
        by = " and ".join(f"{name} ({listed(axis.labels)})" for name, axis in data.by.items())
        design = f"correlations of {listed(data.columns.labels)}"
        if data.given:
            design = f"partial {design} given {listed(data.given)}"
        design = f"the {design} by {by}" if by else f"the {design}"
        checks = recorded(self._tails_check(hypotheses))
        return Description(data.sample, design, data.notes, data.caveats, checks=checks)

    def _tails_check(self, hypotheses: Sequence[Hypothesis]) -> TailsCheck | None:
        """Check the pairs of columns that some hypotheses name, in the groups that they name."""
        rows, size, found, dfs = self.data.rows, self.data.size, [], []
        for position in named_positions(hypotheses):
            if position < len(rows) * size**2:
                group, columns = rows[position // size**2], list(divmod(position % size**2, size))
                pair = group.values[:, columns] - group.predictors @ group.estimates[:, columns]
                dfs.append(len(pair) - len(group.estimates))
                found.append(kurtosis_of_pair(pair[np.isfinite(pair).all(axis=1)]))
        if not found:
            return None
        # A matrix needs a few more degrees of freedom than it has columns.
        least = max((len(self.data.named_columns(hypotheses)) + 4) / min(dfs), FEWEST_DF / max(dfs))
        worst = heaviest(found)
        worst = worst._replace(excess=min(worst.excess, 2 / least - 2))
        return tails_check(worst, self.robust, "correlation")

    def as_stated(self) -> Self:
        return replace(self, robust=False)

    def variant(self, prior: Prior | None, named: Naming, may_switch: bool) -> Self:
        """Keep all columns if the model was extended."""
        return self if may_switch else replace(self, is_extended=True)

    def resolve(self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None) -> Resolution:
        """Put the prior on the columns that some hypotheses name."""
        if self.is_extended and isinstance(prior or self.prior, UnresolvedDefault):
            prior = LKJ()
        heavy, prior = self._tails_check(hypotheses), require_prior(prior or self.prior)
        data = replace(self.data, efficiency=heavy.efficiency) if heavy else self.data
        keeps_own = self.robust is not False and not named_positions(hypotheses)
        resolution = with_tails(
            rule_for(self.priors, prior).resolve(prior, data, hypotheses), None, heavy, keeps_own
        )
        if self.is_extended and isinstance(resolution.prior, ColumnsPrior):
            return Resolution(replace(resolution.prior, columns=self.data.columns.labels))
        if self.is_extended and not self.is_centred:
            raise ModelError("An extended model has an LKJ prior on all columns. Leave prior= out.")
        return resolution

    def part(self, prior: Prior) -> Family:
        """Return the family of the columns that a resolved prior is on."""
        assert isinstance(prior, ColumnsPrior | CentredCorrelations)
        places, is_centred = self.data.places(prior.columns), isinstance(prior, CentredCorrelations)
        if len(places) == self.data.size and (self.is_centred or not is_centred):
            return self
        return Correlations(
            prior, self.data.of_columns(list(places)), self.robust, is_centred=is_centred
        )

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        """Refuse correlations that no matrix can hold."""
        return possible(hypothesis, self.data.size)

    def build(self, prior: ColumnsPrior | CentredCorrelations) -> pm.Model:
        data = self.data.under(prior.tails)
        if isinstance(prior, ColumnsPrior):
            return lkj_model(data, prior.eta)
        return centred_model(data, prior) if self.is_centred else lkj_model(data, 1.0)
