"""The density of a latent class model, for importance sampling, bridge sampling and SMC.

A normal proposal needs coordinates in which no tail is heavier than a normal one.

- A rate near 0 or 1 has an exponential tail in its logit, so a point holds the inverse hyperbolic
  sine of that logit.
- Then come the logs of the weights, plus a common shift. The mean of those coordinates is given a
  standard normal distribution, so that no class stands out as a reference.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import expit, log_softmax, logit

from bih_pymc.hypotheses import Array
from bih_pymc.models.latent_class.likelihood import Expectations, LatentClasses
from bih_pymc.probability.density import Density, Structure
from bih_pymc.probability.resampling import spaced_indices

_BEND = 1.5
"""The logit beyond which the coordinates shorten a tail. Between the rates 0.2 and 0.8 they change little."""
_MOST_LABELLED = 4
"""With more classes, there are too many labellings to give each a proposal."""


class ClassDensity(Density):
    """Prior times likelihood, with all constants, given posterior `draws` and perhaps the `modes`.

    Both are rows of parameters. Without draws it is the prior alone, and its one value is the log
    likelihood, which is the form that tempering takes.
    """

    def __init__(
        self,
        model: LatentClasses,
        positions: Sequence[int],
        draws: Array | None = None,
        modes: Array | None = None,
    ) -> None:
        self.model, self.positions, self._draws, self._modes = model, positions, draws, modes
        self.work = 25.0 * model.places.size + len(model.patterns) * (10 + model.places.size / 2)
        self._last = np.empty(0), Expectations(*np.empty((3, 0)))

    @property
    def structure(self) -> Structure:
        model = self.model
        if self._modes is None or model.classes > _MOST_LABELLED:
            return Structure(has_countless_modes=True)
        return Structure(
            prior_points=lambda rng, size: self.points(model.prior_draws(rng, size), rng),
            known_modes=self.points(model.all_labellings(self._modes)),
            images=lambda point: model.all_labellings(point[None])[1:],
        )

    def draw_points(self, rng: np.random.Generator, size: int) -> Array:
        if self._draws is None:
            return self.points(self.model.prior_draws(rng, size), rng)
        draws = self._draws[spaced_indices(len(self._draws), size, rng)]
        return self.points(self.model.shuffled(draws, rng), rng)

    def points(self, draws: Array, rng: np.random.Generator | None = None) -> Array:
        """Return the points of some rows of parameters. The shift is drawn, or else is at its mode."""
        rates, weights = np.hsplit(draws, [-self.model.classes])
        logits, logs = logit(rates).clip(-700, 36), np.log(weights.clip(1e-300))
        logs -= logs.mean(axis=1, keepdims=True)
        shifts = rng.standard_normal((len(draws), 1)) if rng else 0.0
        return np.hstack([_BEND * np.arcsinh(logits / _BEND), logs + shifts])

    def _transformed(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the logits of the rates, the logs of the weights, and the rows of parameters."""
        logits = _BEND * np.sinh(points[:, : -self.model.classes] / _BEND)
        logs = log_softmax(points[:, -self.model.classes :], axis=1)
        return logits, logs, np.hstack([expit(logits), np.exp(logs)])

    def parameters(self, points: Array) -> Array:
        """Return all rates and weights."""
        return self._transformed(points)[2]

    def values(self, points: Array) -> Array:
        if self._draws is not None:
            return self.parameters(points)[:, self.positions]
        # SMC asks for the density at the same points next, so the likelihood is kept.
        self._last = points, self.model.at(self.parameters(points))
        return self._last[1].log_likelihood[:, None]

    def log_density_and_gradient(self, points: Array, cotangent: Array) -> tuple[Array, Array]:
        alpha, classes = self.model.alpha, self.model.classes
        logits, logs, draws = self._transformed(points)
        log_likelihood, counts, sizes = (
            self._last[1] if points is self._last[0] else self.model.at(draws)
        )
        rates, weights = draws[:, :-classes], draws[:, -classes:]
        shifts, jacobians = points[:, -classes:].mean(axis=1), np.cosh(points[:, :-classes] / _BEND)
        log_rates = np.log(rates)
        log_density, shapes = self.model.rate_prior.at(log_rates - logits, log_rates)
        log_density += np.log(jacobians).sum(axis=1) + alpha * logs.sum(axis=1) - shifts**2 / 2
        log_density += math.lgamma(classes * alpha) - classes * math.lgamma(alpha)
        log_density -= math.log(2 * math.pi) / 2
        by_values = np.zeros(points.shape)
        if self._draws is None:
            counts, sizes = cotangent[..., None] * counts, cotangent * sizes
        else:
            by_values[:, self.positions], log_density = cotangent, log_density + log_likelihood
        # By Fisher's identity the gradient is that of Beta and Dirichlet densities with the expected counts.
        shapes = shapes + counts
        by_logits = (shapes[:, 1] + by_values[:, :-classes] * rates) * (1 - rates)
        by_logits -= shapes[:, 0] * rates
        by_logs = alpha + sizes + by_values[:, -classes:] * weights
        by_logs -= weights * by_logs.sum(axis=1, keepdims=True) + shifts[:, None] / classes
        by_bent = by_logits * jacobians + logits / jacobians / _BEND**2
        return log_density, np.hstack([by_bent, by_logs])
