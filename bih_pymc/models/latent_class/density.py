"""The density of a latent class model as a target for importance sampling and SMC."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from bih_pymc.hypotheses import Array
from bih_pymc.models.latent_class.likelihood import Evaluated, LatentClasses
from bih_pymc.probability.resampling import spaced_indices

_BEND = 1.5
"""The logit beyond which the coordinates shorten a tail."""


class ClassDensity:
    """Coordinates in which no tail is heavier than a normal one, which a normal proposal needs.

    A rate near 0 or 1 has an exponential tail in its logit, so a point holds the inverse hyperbolic
    sine of that. Then come the logs of the weights, shifted together so that their mean is standard normal.
    """

    def __init__(
        self, model: LatentClasses, positions: Sequence[int], draws: Array | None = None
    ) -> None:
        """Without posterior `draws` the target is the prior, whose one value is the log likelihood."""
        self.model, self.positions, self._draws = model, positions, draws
        self.work = 25.0 * model.places.size + len(model.patterns) * (10 + model.places.size / 2)
        self._last = np.empty(0), Evaluated(*np.empty((3, 0)))

    def start(self, rng: np.random.Generator, size: int) -> Array:
        """Return draws, each under a random labelling."""
        if self._draws is None:
            return self.points(self.model.prior_draws(rng, size), rng)
        draws = self._draws[spaced_indices(len(self._draws), size, rng)]
        return self.points(self.model.shuffled(draws, rng), rng)

    def points(self, draws: Array, rng: np.random.Generator) -> Array:
        """Return points for some rows of parameters. The shift of their weights is drawn."""
        rates, weights = np.hsplit(draws, [-self.model.classes])
        logits, logs = logit(rates).clip(-700, 36), np.log(weights.clip(1e-300))
        shifts = rng.standard_normal((len(draws), 1)) - logs.mean(axis=1, keepdims=True)
        return np.hstack([_BEND * np.arcsinh(logits / _BEND), logs + shifts])

    def _parts(self, points: Array) -> tuple[Array, Array]:
        """Return the logits of the rates and the logs of the weights."""
        count = self.model.classes
        logs = points[:, -count:] - points[:, -count:].max(axis=1, keepdims=True)
        logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
        return _BEND * np.sinh(points[:, :-count] / _BEND), logs

    def parameters(self, points: Array) -> Array:
        """Return all rates and weights."""
        logits, logs = self._parts(points)
        return np.hstack([expit(logits), np.exp(logs)])

    def _at(self, points: Array) -> Evaluated:
        # A move asks for the values and then for the density at the same points.
        if points is not self._last[0]:
            self._last = points, self.model.at(np.hstack(self._parts(points)))
        return self._last[1]

    def values(self, points: Array) -> Array:
        """Return the named parameters, or the log likelihood."""
        if self._draws is None:
            return self._at(points).log_likelihood[:, None]
        return self.parameters(points)[:, self.positions]

    def density(self, points: Array, cotangent: Array) -> tuple[Array, Array]:
        """Return the log density, and the gradient of it plus `sum(cotangent * values)`."""
        alpha, count = self.model.alpha, self.model.classes
        values, log_likelihood, slope = self._at(points)
        (logits, logs), (rates, weights) = (
            self._parts(points),
            (values[:, :-count], values[:, -count:]),
        )
        shifts, stretches = points[:, -count:].mean(axis=1), np.cosh(points[:, :-count] / _BEND)
        log_density = alpha * logs.sum(axis=1) - shifts**2 / 2
        log_rates = np.log(rates)
        log_prior, shapes = self.model.rate_prior.at(log_rates - logits, log_rates)
        log_density += log_prior + np.log(stretches).sum(axis=1)
        by_values = np.zeros(points.shape)
        if self._draws is None:
            slope = cotangent * slope
        else:
            by_values[:, self.positions], log_density = cotangent, log_density + log_likelihood
        by_rates, by_weights = by_values[:, :-count], by_values[:, -count:]
        by_weights = by_weights - (by_weights * weights).sum(axis=1, keepdims=True)
        by_logs = alpha * (1 - count * weights) + by_weights * weights - shifts[:, None] / count
        by_prior = shapes[:, 1] - shapes.sum(axis=1) * rates
        by_logits = slope[:, :-count] + by_prior + by_rates * rates * (1 - rates)
        by_bent = by_logits * stretches + logits / stretches / _BEND**2
        return log_density, np.hstack([by_bent, by_logs + slope[:, -count:]])
