"""The posterior of a meta-analysis, whose coefficients are normal given `tau`, by quadrature over that.

The nodes are `tau = least * sinh(angle)` at equally spaced angles: evenly spread while `tau` is below
the smallest standard error, and geometrically above. The integrand is smooth and even in the angle, so
the trapezoid rule converges geometrically (Trefethen & Weideman, 2014).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.models.regression.likelihoods import KnownVariances
from bih_pymc.models.regression.parameter_priors import HalfT
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.probability.counting import count_draws
from bih_pymc.probability.estimate import Distribution, Effort, Estimate, Mass, Route
from bih_pymc.probability.normal.batches import DenseNormals, log_determinant
from bih_pymc.probability.normal.conditional import Conditional
from bih_pymc.probability.normal.mixture import FiniteMixture
from bih_pymc.probability.weighted import without_zeros

_RULE = Estimate(0.0, 1e-6, frozenset({Route.QUADRATURE}))
"""The number one, with the error of the trapezoid rule."""


@dataclass(frozen=True)
class OverTau:
    """The posterior for hypotheses that are linear in the coefficients, with or without `tau = 0`."""

    matrix: Array
    """The design, of shape (studies, coefficients)."""
    likelihood: KnownVariances
    prior: JointPrior
    general: Distribution
    """The same posterior by importance sampling, for draws of `tau`."""

    def _given(self, taus: Array, log_weights: Array) -> FiniteMixture:
        """Return the coefficients at each `tau`, with its weight times its marginal likelihood."""
        prior, size = self.prior, self.matrix.shape[1]
        rows = np.column_stack(
            [self.matrix @ prior.cov_factor, self.likelihood.y - self.matrix @ prior.centre]
        )
        triangles, logs = np.empty((len(taus), size + 1, size + 1)), log_weights.copy()
        for k, tau in enumerate(taus):
            sds = np.sqrt(self.likelihood.variances + tau**2)
            # A QR decomposition, with the prior as more rows, keeps digits that cross-products would lose.
            triangles[k] = np.linalg.qr(
                np.vstack([rows / sds[:, None], np.eye(size, size + 1)]), "r"
            )
            logs[k] -= np.log(math.sqrt(2 * math.pi) * sds).sum()
        upper, rest = triangles[:, :-1, :-1], triangles[:, :, -1:]
        factors = prior.cov_factor @ np.linalg.inv(upper)
        normals = DenseNormals(prior.centre + (factors @ rest[:, :-1])[..., 0], factors)
        return FiniteMixture(
            normals, logs - rest[:, -1, 0] ** 2 / 2 - log_determinant(upper), rule=_RULE
        )

    @cached_property
    def _mixture(self) -> FiniteMixture:
        (tau,), y = self.prior.others, self.likelihood.y
        assert isinstance(tau, HalfT)
        least = min(math.sqrt(self.likelihood.variances.min()), tau.scale)
        # The integrand falls at least as 1 / tau, so this leaves out less than the rule's error.
        most = 1e8 * max(np.ptp(y), tau.scale, np.abs(self.prior.cov_factor).max())
        # The step is about two thirds of the least SD that so many studies can give log(tau).
        step = 0.45 / math.sqrt(len(y) + min(tau.df, 30) + 2)
        angles = np.arange(0, math.asinh(most / least), step)
        taus, widths = (
            least * np.sinh(angles),
            step * least * np.cosh(angles) / np.where(angles, 1, 2),
        )
        return self._given(taus, tau.log_density(taus) + np.log(widths))

    def evidence(self, effort: Effort) -> Estimate:
        """Return the marginal likelihood."""
        return Estimate(self._mixture.log_total) * _RULE

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        size, zero = self.matrix.shape[1], np.zeros(1)
        zeros, rest = without_zeros(hypothesis, [size])
        mixture = (
            self._given(zero, self.prior.others[0].log_density(zero)) if zeros else self._mixture
        )
        conditional = Conditional.of(rest, size, {})
        assert conditional is not None
        members, log_ties = conditional.members(mixture.members.marginal(conditional.positions), {})
        given = replace(mixture, members=members, log_weights=mixture.log_shares + log_ties)
        mass = conditional.mass(given, effort)
        if not zeros:
            return mass
        return Mass(mass.inside * Estimate(mixture.log_total) * _RULE / self.evidence(effort))

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        return count_draws(self, hypothesis, effort, self.matrix.shape[1] ** 2)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        if max(hypothesis.parameters, default=0) >= self.matrix.shape[1]:
            return self.general.draw(hypothesis, rng, size)
        chosen = rng.choice(len(self._mixture.members), size, p=np.exp(self._mixture.log_shares))
        return dict(enumerate(self._mixture.members[chosen].draw(rng).T))
