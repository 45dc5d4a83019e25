"""Repeated measures with an unstructured covariance."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bih_pymc.data import columns
from bih_pymc.data.coding import levels
from bih_pymc.data.columns import Mask, Names
from bih_pymc.data.scores import read_scores
from bih_pymc.errors import DataError, listed
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.hypotheses.standardized import is_conditionally_normal
from bih_pymc.models.base import Family
from bih_pymc.models.linear.hierarchy_sampler import hierarchy_draws
from bih_pymc.models.linear.variables import WISHART, coefficients, covariance_root, symmetric
from bih_pymc.models.linear.vectors.prior import MEASURES_RULES, MeasuresPrior
from bih_pymc.models.naming import add_axes, free_name
from bih_pymc.models.repeated_measures.long import read_long
from bih_pymc.models.repeated_measures.summary import (
    MeasuresSummary,
    measures_summary,
)
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior, PriorRules
from bih_pymc.probability.normal.batches import LOG_TWO_PI, log_determinant


def repeated_measures(
    data: pd.DataFrame,
    measures: str | Sequence[str],
    between: str | Sequence[str] | None = None,
    *,
    within: Names = None,
    subject: Names = None,
    covariates: Names = None,
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build a multivariate normal model for several measures of each person.

    With two measures and no groups it is the paired comparison. People who lack some measures are
    kept, which is right if their gaps depend only on what was observed.

    Parameters
    ----------
    data : pandas.DataFrame
        One row a person or, with `within` and `subject`, one row a measurement.
    measures : list of str, or str
        The columns of the measures in their order, or the one column of scores. Measures that a
        hypothesis compares must be on one scale.
    between : str or list of str, optional
        The columns that put people in groups.
    within, subject : str or list of str, optional
        The columns that say at which visit, and of whom, each score was taken.
    covariates : str or list of str, optional
        Numbers that each person has once. Each gets a slope for each measure, and ``mu`` is then the
        adjusted mean.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default ``priors.Encompassing()``.

    Returns
    -------
    pymc.Model
        With ``mu[between..., within...]``, any slopes ``beta[covariate, within...]``, and one
        covariance ``Sigma`` for all groups.

    References
    ----------
    Mulder, Klugkist, van de Schoot, Meeus, Selfhout & Hoijtink (2009). Bayesian model selection of
    informative hypotheses for repeated measurements. Journal of Mathematical Psychology, 53, 530-546.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> data = bih.load_dataset("confidence_synthetic")
    >>> model = bih.repeated_measures(data, ["a", "b"], between="condition")
    >>> round(bih.evaluate(model, "mu[1, b] > mu[1, a]", random_seed=1).bayes_factor("H1", "Hu"), 2)
    2.0
    """
    if within is None and subject is None:
        columns.require_frame(data)
        names, groups = columns.names_in(measures, "measures"), columns.names_in(between, "between")
        numbers = columns.names_in(covariates, "covariates")
        if len(names) < 2 or len({*names, *groups, *numbers}) < len([*names, *groups, *numbers]):
            raise DataError(
                "measures must list two or more columns, none of which is in between or covariates. If "
                "your data have a row for each measurement, name its column, and pass within= and subject=."
            )
        scores = read_scores(data, names, groups, numbers, as_is)
    else:
        scores = read_long(data, measures, within, subject, between, covariates, as_is)
    return RepeatedMeasures(
        Encompassing() if prior is None else prior, measures_summary(scores)
    ).model()


@dataclass(frozen=True)
class RepeatedMeasures(Family):
    """A vector of means for each group, and one covariance."""

    data: MeasuresSummary

    @property
    def summary(self) -> MeasuresSummary:
        """The sufficient statistics."""
        return self.data

    @property
    def priors(self) -> PriorRules:
        """The encompassing prior."""
        return MEASURES_RULES

    @property
    def description(self) -> str:
        """What is compared."""
        scores = self.data.scores
        groups = f" by {levels(scores.factors)}" if scores.factors else ""
        names = listed(covariate.name for covariate in scores.covariates)
        adjusted = f", adjusted for {names}" if names else ""
        return f"the means of the repeated measures {listed(self.data.measures.labels)}{groups}{adjusted}"

    def covers(self, hypothesis: Hypothesis) -> bool:
        """Return whether a hypothesis is on coefficients that are normal given the variances."""
        is_normal = is_conditionally_normal(hypothesis, self.parameters.coefficients)
        return is_normal and super().covers(hypothesis)

    def draws(
        self, prior: MeasuresPrior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Run the Gibbs sampler, and add the variable behind the covariance."""
        if (found := hierarchy_draws(prior.posterior(self.summary), hypothesis, sampler)) is None:
            return None
        root = np.linalg.cholesky(prior.scale)
        wishart = symmetric(root.T @ np.linalg.inv(found["cov"]) @ root)
        means = Parameters(self.data.coefficients).split(found["coefficients"])
        return means | {WISHART: wishart, "Sigma": found["cov"]}

    @cached_property
    def _patterns(self) -> list[tuple[Mask, Mask]]:
        """The measures and the people of each pattern of gaps, from the fullest down."""
        gaps, kinds = np.unique(np.isnan(self.data.scores.values), axis=0, return_inverse=True)
        return [(~each, kinds == k) for k, each in enumerate(gaps)]

    def log_likelihood(self, prior: Prior, chains: Chains) -> list[Array]:
        """Return each person's log likelihood for each draw, by pattern of gaps."""
        data, posterior = self.data, chains.idata.posterior
        covs = posterior["Sigma"].to_numpy().reshape(-1, *data.pooled.shape)
        parts = (
            posterior[each.name].to_numpy().reshape(len(covs), -1, covs.shape[1])
            for each in data.coefficients
        )
        means, logs = np.concatenate(list(parts), axis=1), []
        for seen, people in self._patterns:
            roots = np.linalg.cholesky(covs[:, seen][..., seen])
            misses = (
                data.scores.values[people][:, seen] - data.predictors[people] @ means[..., seen]
            )
            whitened = misses @ np.linalg.inv(roots).mT
            log_volume = log_determinant(roots) + seen.sum() * LOG_TWO_PI / 2
            logs.append(np.einsum("ijk,ijk->ij", whitened, whitened) / -2 - log_volume[:, None])
        return logs

    def build(self, prior: MeasuresPrior) -> pm.Model:
        """Return the PyMC model, with an observed variable for each pattern of gaps."""
        data, scores, size = self.data, self.data.scores, len(prior.scale)
        means, *slopes = data.coefficients
        with pm.Model(model=None) as model:
            dims = add_axes(
                model, [*(factor.name for factor in scores.factors), *scores.within], means.axes
            )
            within = dims[len(scores.factors) :]
            joined = within if len(within) == 1 else add_axes(model, ["measure"], [data.measures])
            pair = *joined, *add_axes(model, ["other_measure"], [data.measures])
            root = pt.dot(np.linalg.cholesky(prior.scale), covariance_root(prior.df, pair))
            cov = pm.Deterministic("Sigma", root @ root.T, dims=pair)
            expected = coefficients(means, prior, dims, 0, [cov]).reshape((-1, size))[
                pt.constant(data.cells)
            ]
            for variable in slopes:
                dims = *add_axes(model, ["covariate"], variable.axes[:1]), *within
                beta = coefficients(variable, prior, dims, data.counts.size, [cov]).reshape(
                    (-1, size)
                )
                expected += pt.dot(data.predictors[:, len(data.counts) :], beta)
            for seen, people in self._patterns:
                lacking = "_".join(np.array(data.measures.labels)[~seen])
                name = free_name(model, f"scores_without_{lacking}" if lacking else "scores")
                rows, columns = np.flatnonzero(people), np.flatnonzero(seen)
                mean = expected if people.all() else expected[rows]
                mean, part = (
                    (mean[:, columns], cov[columns][:, columns]) if lacking else (mean, cov)
                )
                pm.MvNormal(name, mean, part, observed=scores.values[np.ix_(rows, columns)])
        return model
