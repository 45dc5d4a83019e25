"""Correlations of normal columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bih_pymc.data.columns import Names, names_in, require_frame
from bih_pymc.data.frames import as_pandas
from bih_pymc.data.scores import read_scores
from bih_pymc.errors import DataError, listed
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Axis, Hypothesis
from bih_pymc.models.base import Family, Naming, SummaryFamily
from bih_pymc.models.correlations.feasibility import possible
from bih_pymc.models.correlations.likelihood import COEFFICIENT_SD, LOG_SD
from bih_pymc.models.correlations.matrices import below, correlations_of, partial_shapes, sds_of
from bih_pymc.models.correlations.posterior import MOST_CORRELATIONS, Posterior
from bih_pymc.models.correlations.prior import CORRELATION_RULES, ColumnsPrior
from bih_pymc.models.correlations.published import Matrices, Sizes, is_matrix, summary_of_matrices
from bih_pymc.models.correlations.summary import CorrelationSummary, Rows, summary_of_rows
from bih_pymc.models.linear.vectors.observed import log_likelihoods, observe_scores
from bih_pymc.models.linear.vectors.patterns import Patterns
from bih_pymc.models.naming import add_axes, free_name
from bih_pymc.priors.correlations import LKJ
from bih_pymc.priors.prior import Prior, Resolution
from bih_pymc.probability.sampling.integrand import UnsuitedError

_VARIABLES = "r", "sd", "partials", "coefficients"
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
        Columns to hold constant, which makes the correlations partial.
    n : int or dict, optional
        The number of people behind each matrix.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default ``priors.LKJ(1)``, which is uniform.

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
    prior = LKJ() if prior is None else prior
    if n is not None and by is None:
        return Correlations(prior, summary_of_matrices(data, columns, given, n)).model()
    if n is not None or isinstance(data, Mapping):
        raise DataError("For the matrices of several groups, pass a dict of them and a dict as n=.")
    require_frame(data := as_pandas(data))
    if is_matrix(data):
        raise DataError("The data are a correlation matrix. Pass its number of people as n=.")
    names, groups, held = names_in(columns, "columns"), names_in(by, "by"), names_in(given, "given")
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

    def variant(self, prior: Prior | None, named: Naming, may_switch: bool) -> Self:
        """Keep all columns if the model was extended."""
        return self if may_switch else replace(self, is_whole=True)

    def resolve(self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None) -> Resolution:
        """Put the prior on the columns that some hypotheses name."""
        resolution = super().resolve(hypotheses, prior)
        assert isinstance(resolution.prior, ColumnsPrior)
        if self.is_whole:
            return Resolution(replace(resolution.prior, columns=self.data.columns.labels))
        return resolution

    def part(self, prior: Prior) -> Family:
        """Return the family of the columns that a resolved prior is on."""
        assert isinstance(prior, ColumnsPrior)
        if len(places := list(prior.places(self.data))) == len(self.data.columns.labels):
            return self
        return Correlations(prior, self.data.of_columns(places))

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        """Refuse correlations that no matrix can hold."""
        return possible(hypothesis, len(self.data.columns.labels))

    def draws(
        self, prior: ColumnsPrior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Resample weighted covariances of all columns, and draw the coefficients given each."""
        groups, size = self.data.groups, len(self.data.columns.labels)
        named = {position // size**2 for position in hypothesis.parameters}
        if max(len(named), 1) * len(below(size)[0]) > MOST_CORRELATIONS:
            return None
        posterior = Posterior([group.likelihood for group in groups], tuple(range(size)), prior.eta)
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
        groups, size, logs = self.data.groups, len(self.data.columns.labels), list[Array]()

        def stored(name: str, group: int) -> Array:
            values = chains.idata.posterior[name].to_numpy()
            return np.asarray(values.reshape(chains.size, len(groups), -1, size)[:, group])

        for k, rows in enumerate(group.rows for group in groups if group.rows):
            covs = stored("r", k) * stored("sd", k) * stored("sd", k).mT
            logs += log_likelihoods(rows.values, rows.predictors, stored("coefficients", k), covs)
        return logs

    def build(self, prior: ColumnsPrior) -> pm.Model:
        """Return the PyMC model of all columns, with LKJ matrices from their partial correlations."""
        data, size = self.data, len(self.data.columns.labels)
        shape = [len(axis.labels) for axis in data.by.values()]
        units = np.reshape([group.units for group in data.groups], (*shape, size))
        with pm.Model(model=None) as model:
            by = add_axes(
                model, [free_name(model, x, _VARIABLES) for x in data.by], [*data.by.values()]
            )
            column, other = add_axes(model, ["column", "other_column"], [data.columns] * 2)
            pairs = Axis(
                tuple(
                    f"{data.columns.labels[j]}, {data.columns.labels[i]}"
                    for i, j in zip(*below(size), strict=True)
                )
            )
            shapes = partial_shapes(size, prior.eta)
            shares = pm.Beta(
                "partials", shapes, shapes, dims=(*by, *add_axes(model, ["pair"], [pairs]))
            )
            places = np.zeros((size, size), dtype=int)
            places[below(size)] = range(len(shapes))
            partials = (2 * shares - 1)[..., places] * np.tri(size, k=-1)
            factors = (partials + np.eye(size)) * pt.exp(
                pt.log1p(-(partials**2)) @ np.tri(size, k=-1).T / 2
            )
            r = pm.Deterministic("r", factors @ factors.mT, dims=(*by, column, other))
            sd = pm.LogNormal("sd", np.log(units), LOG_SD, dims=(*by, column), initval=units)
            covs = (r * sd[..., None] * sd[..., None, :]).reshape((-1, size, size))
            self._observe(covs, (*by, column), units)
        return model

    def _observe(self, covs: pt.TensorVariable, dims: tuple[str, ...], units: Array) -> None:
        """Add each group's rows with their coefficients, or else its matrix."""
        data, model = self.data, pm.modelcontext(None)
        cells = product(*(axis.labels for axis in data.by.values()))
        suffixes = ["_".join(["", *labels]) for labels in cells]
        if not (people := [group.rows for group in data.groups if group.rows]):
            for k, each in enumerate(group.likelihood for group in data.groups):
                name = free_name(model, f"scatter{suffixes[k]}")
                pm.Wishart(name, int(each.df), covs[k], observed=each.df * each.estimate)
            return
        terms = add_axes(model, ["term"], [Axis(("Intercept", *data.given))])
        centres = np.reshape(
            [rows.estimates for rows in people], (*units.shape[:-1], -1, units.shape[-1])
        )
        spreads, dims = COEFFICIENT_SD * units[..., None, :], (*dims[:-1], *terms, dims[-1])
        weights = pm.Normal("coefficients", centres, spreads, dims=dims).reshape(
            (-1, *centres.shape[-2:])
        )
        for k, rows in enumerate(people):
            expected = pt.dot(rows.predictors, weights[k])
            observe_scores(
                f"values{suffixes[k]}", rows.values, data.columns.labels, expected, covs[k]
            )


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
