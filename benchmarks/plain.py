"""The baseline: a Bayes factor as one computes it with PyMC alone."""

import numpy as np
import pymc as pm

from bih_pymc.hypotheses.reader import read_hypotheses
from bih_pymc.models.base import stamp_of


def fit(model: pm.Model) -> object:
    """Run NUTS with four chains of 1,000 draws."""
    return pm.sample(1000, chains=4, model=model, quiet=True, compute_convergence_checks=False)


def count(model: pm.Model, hypotheses: list[str], delta: float | None = None) -> float:
    """Sample, draw the prior and count; return the least error of a log Bayes factor."""
    posterior = fit(model).posterior
    prior = pm.sample_prior_predictive(4000, model=model, var_names=["mu"]).prior
    errors = []
    for each in read_hypotheses(hypotheses, stamp_of(model).family.parameters, delta):
        hits = np.array(
            [
                each.holds(dict(enumerate(group.mu.to_numpy().reshape(4000, -1).T))).sum()
                for group in (posterior, prior)
            ]
        )
        errors.append(np.sqrt((1 / hits - 1 / 4000).sum()) if hits.all() else np.inf)
    return min(errors)
