"""Correlations of normal columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pymc as pm

from bih_pymc.data.columns import Names, names_in, require_frame
from bih_pymc.data.frames import as_pandas
from bih_pymc.data.scores import read_scores
from bih_pymc.errors import DataError, ModelError, listed
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.models.base import Family, Naming, SummaryFamily
from bih_pymc.models.correlations.default import (
    CORRELATION_RULES,
    CentredCorrelations,
    CorrelationDefault,
)
from bih_pymc.models.correlations.feasibility import possible
from bih_pymc.models.correlations.laws import LKJLaw
from bih_pymc.models.correlations.matrices import below, correlations_of, sds_of
from bih_pymc.models.correlations.posterior import MOST_CORRELATIONS, Posterior
from bih_pymc.models.correlations.prior import ColumnsPrior, places_of
from bih_pymc.models.correlations.published import Matrices, Sizes, is_matrix, summary_of_matrices
from bih_pymc.models.correlations.summary import (
    CorrelationSummary,
    Rows,
    require_few_columns,
    summary_of_rows,
)
from bih_pymc.models.correlations.variables import centred_model, lkj_model
from bih_pymc.models.linear.vectors.observed import log_likelihoods
from bih_pymc.models.linear.vectors.patterns import Patterns
from bih_pymc.priors.correlations import LKJ
from bih_pymc.priors.prior import Prior, Resolution
from bih_pymc.probability.sampling.integrand import UnsuitedError

_CHUNK = 2**19


def correlations(
    data: Matrices,
    columns: Names = None,
    by: Names = None,
    given: Names = None,
    *,
    n: Sizes | None = None,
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
    prior = CorrelationDefault() if prior is None else prior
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
    return Correlations(
        prior, summary_of_rows(read_scores(data, names, groups, held, as_is))
    ).model()


@dataclass(frozen=True)
class Correlations(SummaryFamily[CorrelationSummary]):
    """Each group's means, slopes, SDs and correlations."""

    is_whole: bool = False
    """Whether all columns count, as they do in a model that the user has extended."""
    is_part: bool = False
    """Whether this is the model that a default prior was weighed in, and not the one to sample."""

    priors = CORRELATION_RULES

    @property
    def description(self) -> str:
        """What is compared."""
        data = self.data
        by = " and ".join(f"{name} ({listed(axis.labels)})" for name, axis in data.by.items())
        told = f"correlations of {listed(data.columns.labels)}"
        if data.given:
            told = f"partial {told} given {listed(data.given)}"
        return f"the {told} by {by}" if by else f"the {told}"

    @property
    def caveats(self) -> tuple[str, ...]:
        """A sentence on any columns that are binary."""
        return self.data.caveats

    def variant(self, prior: Prior | None, named: Naming, may_switch: bool) -> Self:
        """Keep all columns if the model was extended."""
        return self if may_switch else replace(self, is_whole=True)

    def resolve(self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None) -> Resolution:
        """Put the prior on the columns that some hypotheses name."""
        if self.is_whole and isinstance(prior or self.prior, CorrelationDefault):
            prior = LKJ()
        resolution = super().resolve(hypotheses, prior)
        if self.is_whole and isinstance(resolution.prior, ColumnsPrior):
            return Resolution(replace(resolution.prior, columns=self.data.columns.labels))
        if self.is_whole and not self.is_part:
            raise ModelError("An extended model has an LKJ prior on all columns. Leave prior= out.")
        return resolution

    def part(self, prior: Prior) -> Family:
        """Return the family of the columns that a resolved prior is on."""
        assert isinstance(prior, ColumnsPrior | CentredCorrelations)
        places = list(places_of(self.data, prior.columns))
        is_centred = isinstance(prior, CentredCorrelations)
        if len(places) == len(self.data.columns.labels) and (self.is_part or not is_centred):
            return self
        return Correlations(prior, self.data.of_columns(places), is_part=is_centred)

    def _eta(self, prior: Prior) -> float | None:
        """Return that of the LKJ prior on all columns in the PyMC model; None if it has another."""
        if isinstance(prior, ColumnsPrior):
            return prior.eta
        return None if self.is_part else 1.0

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        """Refuse correlations that no matrix can hold."""
        return possible(hypothesis, len(self.data.columns.labels))

    def draws(
        self, prior: Prior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Resample weighted covariances of all columns, and draw the coefficients given each."""
        groups, size = self.data.groups, len(self.data.columns.labels)
        named = {position // size**2 for position in hypothesis.parameters}
        eta = self._eta(prior)
        if eta is None or max(len(named), 1) * len(below(size)[0]) > MOST_CORRELATIONS:
            return None
        laws = [LKJLaw(eta)] * len(groups)
        posterior = Posterior([group.likelihood for group in groups], tuple(range(size)), laws)
        try:
            covs = posterior.covariances(hypothesis, sampler.rng, sampler.chains, sampler.draws)
        except UnsuitedError:
            return None
        r, sds = correlations_of(covs), sds_of(covs) * [group.units for group in groups]
        factors = np.linalg.cholesky(r)
        rests = np.sqrt((factors[..., ::-1] ** 2).cumsum(axis=-1)[..., ::-1][..., *below(size)])
        arrays = {"r": r, "sd": sds, "partials": (factors[..., *below(size)] / rests + 1) / 2}
        covs = r * sds[..., None] * sds[..., None, :]
        if drawn := [
            _coefficients(x.rows, covs[:, k], sampler.rng) for k, x in enumerate(groups) if x.rows
        ]:
            arrays["coefficients"] = np.stack(drawn, axis=1)
        shape = sampler.chains, sampler.draws, *(len(axis.labels) for axis in self.data.by.values())
        return {name: x.reshape(*shape, *x.shape[2:]) for name, x in arrays.items()}

    def log_likelihood(self, prior: Prior, chains: Chains) -> list[Array]:
        """Return each person's log likelihood for each draw; nothing for published matrices."""
        if isinstance(prior, CentredCorrelations) and self.is_part and len(prior.parts) > 1:
            return []  # A person is observed once in each part.
        groups, size, logs = self.data.groups, len(self.data.columns.labels), list[Array]()

        def stored(name: str, group: int) -> Array:
            values = chains.idata.posterior[name].to_numpy()
            return np.asarray(values.reshape(chains.size, len(groups), -1, size)[:, group])

        for k, rows in enumerate(group.rows for group in groups if group.rows):
            covs = stored("r", k) * stored("sd", k) * stored("sd", k).mT
            logs += log_likelihoods(rows.values, rows.predictors, stored("coefficients", k), covs)
        return logs

    def build(self, prior: ColumnsPrior | CentredCorrelations) -> pm.Model:
        """Return the PyMC model of all columns."""
        if (eta := self._eta(prior)) is not None:
            return lkj_model(self.data, eta)
        assert isinstance(prior, CentredCorrelations)
        return centred_model(self.data, prior)


def _coefficients(rows: Rows, covs: Array, rng: np.random.Generator) -> Array:
    """Draw a group's means and slopes, given each of some covariances."""
    patterns, drawn = (
        Patterns.of(rows.predictors, rows.values - rows.predictors @ rows.estimates),
        [],
    )
    for some in np.array_split(
        covs, min(1 + len(covs) * patterns.products.size // _CHUNK, len(covs))
    ):
        information, score, _ = patterns.sums(np.linalg.inv(some))
        noise = np.linalg.cholesky(information) @ rng.standard_normal((*score.shape, 1))
        drawn.append(np.linalg.solve(information, score[..., None] + noise))
    return np.asarray(rows.estimates + np.concatenate(drawn).reshape(-1, *rows.estimates.shape))
