"""The posterior of estimates from other software: a Student-t distribution around them.

The approximate fractional Bayes factor takes the prior to be flat wherever the likelihood is. That
is untrue of the narrow prior of a large tie, so the likelihood is multiplied by that part of the
prior. A hypothesis sees only the priors and the degrees of freedom of its own linked sets, since
correlated estimates would otherwise let a rival about other parameters move it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.models.estimates.summary import EstimateSummary
from bih_pymc.probability.estimate import Effort, Mass
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.mixture import NormalMixture

_FLAT_SD = 1e5
"""The SD, in standard errors, of a prior that stands in for a flat one beside a proper one.

It shrinks an estimate by one part in 1e10, and still leaves the mixture's weights six digits.
"""


def posterior_mixture(
    summary: EstimateSummary, df: float, rows: Array, mean: Array, cov_factor: Array
) -> NormalMixture:
    """Return the posterior under a normal prior on some contrasts, and a flat one on the rest.

    `rows` has the shape (q, p) for p estimates, and `cov_factor` has p rows. The prior of `rows @ parameters`
    is that of `rows @ (mean + cov_factor @ z)` with standard normal z. The `log_evidence` of the result is
    the log marginal likelihood, up to a constant that no such prior on the same rows changes.
    """
    normal = summary.approximation()
    estimates, errors, count = normal.estimates, normal.cov_factor, len(rows)
    if not count:
        if df == math.inf:
            return NormalMixture.normal(estimates, errors)
        return NormalMixture.student(estimates, errors, df)
    # The coordinates z are standard normal a priori, and have independent errors of size `scales`.
    standardised = np.linalg.solve(np.linalg.qr((rows @ cov_factor).T, mode="r").T, rows)
    left, scales, right = np.linalg.svd(standardised @ errors)
    scales = np.append(scales, np.full(len(errors) - count, 1 / _FLAT_SD))
    deviations = np.append(
        left.T @ standardised @ (estimates - mean), np.zeros(len(errors) - count)
    )
    basis = errors @ right.T / scales
    mixture = NormalMixture(estimates - basis @ deviations, basis, scales**-2, deviations)
    if df == math.inf:
        return mixture
    return replace(mixture, shape=(df + len(errors)) / 2, rate=df / 2, log_variance=None)


@dataclass(frozen=True, eq=False)
class PosteriorBySet:
    """The posterior that the linked sets of each hypothesis give it."""

    summary: EstimateSummary
    sets: Sequence[int]
    """For each parameter, a number that it shares with those of its linked set."""
    narrowed: Array
    """The contrasts of the large ties, as rows."""
    mean: Array
    cov_factor: Array
    _cache: dict[frozenset[int], Gaussian] = field(default_factory=dict)

    def of(self, hypothesis: Hypothesis) -> Gaussian:
        """Return the posterior of all parameters by which one hypothesis is weighed."""
        numbers = frozenset(self.sets[k] for k in hypothesis.parameters) or frozenset(self.sets)
        if numbers not in self._cache:
            is_own = np.isin(self.sets, list(numbers))
            rows = self.narrowed[self.narrowed[:, is_own].any(axis=1)]
            df = float(self.summary.df[is_own].min())
            self._cache[numbers] = Gaussian(
                posterior_mixture(self.summary, df, rows, self.mean, self.cov_factor)
            )
        return self._cache[numbers]

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of a hypothesis by the best route."""
        return self.of(hypothesis).mass(hypothesis, effort)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count independent draws."""
        return self.of(hypothesis).count(hypothesis, effort)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw independently."""
        return self.of(hypothesis).draw(hypothesis, rng, size)


def with_narrower_prior(posterior: NormalMixture, count: int, share: float) -> NormalMixture:
    """Return what `posterior_mixture` gives for so many rows if their prior has a share of its width."""
    scales = np.where(np.arange(len(posterior.weight)) < count, share, 1.0)
    return replace(
        posterior,
        basis=posterior.basis * scales,
        weight=posterior.weight * scales**2,
        centre=posterior.centre / scales,
    )
