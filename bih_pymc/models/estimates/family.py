"""Results of a model that was fitted elsewhere."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike

from bih_pymc.errors import ModelError, listed, listing
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.models.base import Family
from bih_pymc.models.estimates.summary import EstimateSummary, read_estimates
from bih_pymc.models.linear.sampler import mixture_draws
from bih_pymc.priors.approximate import APPROXIMATE_RULES, ApproximateFractional
from bih_pymc.priors.prior import Prior


def from_estimates(
    estimates: Mapping[str, float] | pd.Series, cov: ArrayLike, n: ArrayLike | Mapping[str, float]
) -> "Estimates":
    """Prepare estimates from any software, or from a published table, for `evaluate`.

    The posterior is taken to be normal, and the prior is ``priors.ApproximateFractional()``.

    Parameters
    ----------
    estimates : dict or pandas.Series
        The estimate of each parameter, by the name that hypotheses use.
    cov : array_like or pandas.DataFrame
        Their covariance. A frame is matched by its labels, and may hold further parameters.
    n : float, array_like or dict
        The sample size, or one size for each estimate if each comes from a group of its own.

    Returns
    -------
    Estimates
        The first argument for `evaluate`.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> study = bih.from_estimates({"a": 0.6, "b": 0.4}, cov=[[0.02, 0.006], [0.006, 0.03]], n=80)
    >>> round(bih.evaluate(study, "a > b").bayes_factor("H1", "Hu"), 3)
    1.695
    """
    return Estimates(ApproximateFractional(), read_estimates(estimates, cov, n))


@dataclass(frozen=True, repr=False)
class Estimates(Family):
    """Estimates with a normal posterior."""

    data: EstimateSummary
    priors = APPROXIMATE_RULES

    def __repr__(self) -> str:
        return f"Estimates of {listing(self.data.names)}"

    @property
    def summary(self) -> EstimateSummary:
        """The estimates and their covariance."""
        return self.data

    @property
    def description(self) -> str:
        """What is compared."""
        return f"the estimates of {listed(self.data.names)}"

    def draws(
        self, prior: Prior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Sample the normal posterior under a hypothesis."""
        values = mixture_draws(self.condition(prior).posterior, hypothesis, sampler)
        return None if values is None else self.parameters.split(values)

    def build(self, prior: Prior) -> pm.Model:
        """Refuse, since the likelihood is not known."""
        raise ModelError("Estimates from other software have no likelihood, and so no PyMC model.")
