"""The solver of correlations: masses and draws by importance sampling, without the PyMC model."""

import math
from dataclasses import dataclass

import numpy as np

from bih_pymc.assumptions.adjustment import tails_of
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.models.base import Solver
from bih_pymc.models.correlations.covariances import LKJCovariance
from bih_pymc.models.correlations.matrices import below, correlations_of, sds_of
from bih_pymc.models.correlations.posterior import MOST_CORRELATIONS, CorrelationPosterior
from bih_pymc.models.correlations.prior import CentredCorrelations, ColumnsPrior
from bih_pymc.models.correlations.summary import CorrelationSummary, GroupRows
from bih_pymc.models.linear.vectors.observed import log_likelihoods
from bih_pymc.models.linear.vectors.patterns import Patterns
from bih_pymc.priors.prior import Prior, Update
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.density import UnsuitedError


@dataclass(frozen=True)
class CorrelationSolver(Solver):
    """The exact posterior of the covariance matrices, with the means and slopes integrated out."""

    name = "importance sampling of the covariance matrices"

    data: CorrelationSummary
    is_centred: bool
    """Whether the PyMC model holds a centred prior as it is, and not LKJ(1) in its place."""

    def condition(self, prior: ColumnsPrior | CentredCorrelations) -> Update:
        return prior.condition(self.data.under(prior.tails))

    def draws(
        self, prior: ColumnsPrior | CentredCorrelations, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Resample weighted covariances of all columns, and draw the coefficients given each."""
        data, size, rng = self.data.under(prior.tails), self.data.size, sampler.rng
        named_groups = max(len({position // size**2 for position in hypothesis.parameters}), 1)
        is_lkj = isinstance(prior, ColumnsPrior) or not self.is_centred
        if not is_lkj or named_groups * math.comb(size, 2) > MOST_CORRELATIONS:
            return None
        eta = prior.eta if isinstance(prior, ColumnsPrior) else 1.0
        priors = [LKJCovariance(eta)] * len(data.groups)
        posterior = CorrelationPosterior(data.likelihoods, tuple(range(size)), priors)
        try:
            covs = posterior.covariances(hypothesis, rng, sampler.chains, sampler.draws)
        except UnsuitedError:
            return None
        r, sds = correlations_of(covs), sds_of(covs) * [group.units for group in data.groups]
        # A partial correlation is an entry of the factor over the length of its row from there on.
        factors = np.linalg.cholesky(r)
        rests = np.sqrt((factors[..., ::-1] ** 2).cumsum(axis=-1)[..., ::-1][..., *below(size)])
        arrays = {"r": r, "sd": sds, "partials": (factors[..., *below(size)] / rests + 1) / 2}
        covs = r * sds[..., None] * sds[..., None, :]
        if drawn := [_coefficients(rows, covs[:, k], rng) for k, rows in enumerate(data.rows)]:
            arrays["coefficients"] = np.stack(drawn, axis=1)
        shape = sampler.chains, sampler.draws, *(len(axis.labels) for axis in data.by.values())
        return {name: x.reshape(*shape, *x.shape[2:]) for name, x in arrays.items()}

    def log_likelihood(self, prior: Prior, chains: Chains) -> list[Array]:
        if isinstance(prior, CentredCorrelations) and self.is_centred and len(prior.parts) > 1:
            return []  # A person is observed once in each part.
        data, logs = self.data.under(tails_of(prior)), list[Array]()

        def stored(name: str, group: int) -> Array:
            values = chains.idata.posterior[name].to_numpy()
            return values.reshape(chains.size, len(data.groups), -1, data.size)[:, group]

        for k, rows in enumerate(data.rows):
            covs = stored("r", k) * stored("sd", k) * stored("sd", k).mT
            logs += log_likelihoods(
                rows.values, rows.predictors, stored("coefficients", k), covs, data.discount(rows)
            )
        return logs


def _coefficients(rows: GroupRows, covs: Array, rng: np.random.Generator) -> Array:
    """Draw a group's means and slopes, of shape (n, terms, k), given covariances of shape (n, k, k)."""
    patterns = Patterns.of(rows.predictors, rows.values - rows.predictors @ rows.estimates)
    count, changes = min(1 + len(covs) * patterns.products.size // BATCH_SIZE, len(covs)), []
    for batch in np.array_split(covs, count):
        information, score, _ = patterns.sums(np.linalg.inv(batch))
        noise = np.linalg.cholesky(information) @ rng.standard_normal((*score.shape, 1))
        changes.append(np.linalg.solve(information, score[..., None] + noise))
    return rows.estimates + np.concatenate(changes).reshape(-1, *rows.estimates.shape)
