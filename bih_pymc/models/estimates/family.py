"""Results of a model that was fitted elsewhere."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pymc as pm

from bih_pymc.assumptions.adjustment import tails_of
from bih_pymc.errors import ModelError, listed, listing
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.models.base import Description, Solver, SummaryFamily
from bih_pymc.models.estimates.posterior import PosteriorBySet
from bih_pymc.models.estimates.prior import FITTED_DEFAULT, FITTED_RULES
from bih_pymc.models.estimates.summary import Covariances, EstimateSummary, Sizes, read_estimates
from bih_pymc.models.linear.sampler import mixture_draws
from bih_pymc.priors.prior import Prior, Update, conditioned
from bih_pymc.probability.cones.estimates import LikelihoodSurface, PointEstimate


def from_estimates(
    estimates: Mapping[str, float] | pd.Series,
    cov: Covariances,
    n: Sizes,
    shared: int = 0,
    df: float = math.inf,
) -> "Estimates":
    """Prepare estimates from any software, or from a published table, for `evaluate`.

    The posterior is taken to be normal, or Student-t if `df` is given. The default prior is that of
    R's bain, except where that would break a law of the default prior, as with many tied groups. For
    bain's own numbers, pass ``prior=priors.ApproximateFractional()`` to `evaluate`.

    Parameters
    ----------
    estimates : dict or pandas.Series
        The estimate of each parameter, by the name that hypotheses use.
    cov : array_like, pandas.DataFrame or list of them
        Their covariance. A frame is matched by its labels, and may hold further parameters. For groups
        with several parameters, a matrix for each group, of its own parameters and then the shared ones.
    n : float, array_like or dict
        The sample size; or a size for each matrix; or one for each estimate if each has its own group.
    shared : int
        How many parameters all groups share. `estimates` lists each group's in turn, and these last.
    df : float, optional
        The degrees of freedom of the standard errors, such as the residual ones of a regression.

    Returns
    -------
    Estimates
        The first argument for `evaluate`.

    References
    ----------
    Hoijtink, Gu & Mulder (2019). Bayesian evaluation of informative hypotheses for multiple
    populations. British Journal of Mathematical and Statistical Psychology, 72, 219-243.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> study = bih.from_estimates({"a": 0.6, "b": 0.4}, cov=[[0.02, 0.006], [0.006, 0.03]], n=80)
    >>> round(bih.evaluate(study, "a > b").bayes_factor("H1", "Hu"), 3)
    1.695
    """
    return Estimates(FITTED_DEFAULT, read_estimates(estimates, cov, n, shared, df))


@dataclass(frozen=True)
class EstimatesSolver(Solver):
    """The normal or Student-t posterior around some estimates. It declines nothing."""

    name = "a normal or Student-t distribution around the estimates"

    data: EstimateSummary
    likelihood: LikelihoodSurface | None = None
    """That of a fit, for the GORIC."""

    def condition(self, prior: Prior) -> Update:
        data = self.data
        if tails := tails_of(prior):
            df = np.maximum(1 / (1 / data.df + 1 / tails.df), 1)
            data = replace(data, cov=data.cov * tails.scale, df=df)
        return conditioned(FITTED_RULES, prior, data)

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate:
        names, estimates, cov_factor, _ = self.data.approximation()
        return PointEstimate(
            range(len(names)), estimates, cov_factor, self.data.cases, self.likelihood
        )

    def draws(
        self, prior: Prior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        posterior = self.condition(prior).posterior
        if isinstance(posterior, PosteriorBySet):
            posterior = posterior.of(hypothesis)
        values = mixture_draws(posterior, hypothesis, sampler)
        return None if values is None else self.data.parameters.split(values)


@dataclass(frozen=True, repr=False)
class Estimates(SummaryFamily[EstimateSummary]):
    """Estimates and their covariance, without the data or the model behind them."""

    priors = FITTED_RULES

    def __repr__(self) -> str:
        return f"Estimates of {listing(self.data.names)}"

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        return Description(self.data.sample, f"the estimates of {listed(self.data.names)}")

    @property
    def solvers(self) -> Sequence[Solver]:
        return [EstimatesSolver(self.data)]

    def build(self, prior: Prior) -> pm.Model:
        raise ModelError("Estimates from other software have no likelihood, and so no PyMC model.")
