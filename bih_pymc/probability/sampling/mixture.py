"""The proposal of importance sampling, a mixture of normals around the modes: step 4 of `integrator.py`.

`mixture_around` gives each mode a share by Laplace's approximation, and divides it between a normal
near Laplace's and wider, defensive ones (Hesterberg, 1995). `MixtureProposal.adapted` adds normals
that fit a weighted sample. Every point is weighted against the whole mixture, so the pieces of an event
and their modes may overlap (Owen & Zhou, 2000).

The widths and shares here are tuning. They set how fast the estimate converges, and not to what.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax

from bih_pymc.hypotheses import Array
from bih_pymc.probability.density import Density, UnsuitedError
from bih_pymc.probability.newton import Indices
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling.charts import ModeChart
from bih_pymc.probability.sampling.components import ChartNormal, laplace_approximation
from bih_pymc.probability.sampling.constraints import Constraints
from bih_pymc.probability.sampling.modes import Mode

_NEGLIGIBLE = math.log(1e-7)
"""Laplace's approximation can fall far short in a heavy tail, so only so light a mode is dropped."""
_MOST_FUNNELS, _TAIL_SHARE = 4, 0.15
"""The scales whose tails get normals of their own, and the mass in each: that beyond one SD."""
_MOST_MODES = 128
"""Each point is weighed against the normals of every mode. This admits the 120 labellings of 5 classes."""


class NonNormality(NamedTuple):
    """How the whole density differs from Laplace's normal. Within constraints it is taken to differ alike."""

    mean_minus_mode: Array
    """Whitened, of shape (d,). It shifts the proposals."""
    log_weight_sd: float = math.inf
    """The SD of the log weights under that normal, if it is known. It sets how far they are widened."""

    @classmethod
    def at_mode(cls, density: Density, rng: np.random.Generator) -> Self:
        """Measure both around a density's `mode`, without draws, from antithetic pairs of normal points.

        To first order the mean minus the mode is the mean gradient under the normal, which both ends
        of each axis give. Where gradients take many differences, a regression of the log density on
        the points gives it for less, by Stein's (1981) identity.
        """
        axes, size = density.chol.T, len(density.chol)
        by_regression = not density.has_gradient and size > 15
        z = rng.standard_normal((30 * size if by_regression else 16, size))
        above, below = np.split(density.log_density(density.mode + np.vstack([z, -z]) @ axes), 2)
        log_weights = np.array([above, below])[:, :16] + (z[:16] ** 2).sum(axis=1) / 2
        if by_regression:
            usable = np.isfinite(above - below)
            shift = np.linalg.lstsq(z[usable], (above - below)[usable] / 2)[0]
        else:
            ends = density.gradient(density.mode + np.vstack([0 * axes[0], axes, -axes]))
            # Any gradient that is left at the mode occurs in each pair, and must count only once.
            shift = ends[0] + (ends[1:] - ends[0]).sum(axis=0) / 2
        return cls(np.nan_to_num(shift), float(np.nan_to_num(log_weights.std(), nan=math.inf)))


@dataclass(frozen=True)
class MixtureProposal:
    """A mixture of c normals for one event. Each lives in the chart of one of m modes."""

    constraints: Constraints
    components: Sequence[ChartNormal]
    proportions: Array
    """The share of the points that each component gives, of shape (c,)."""
    mode_shares: Array
    """Each mode's share of the mass by Laplace's approximation, of shape (m,)."""
    scales: Sequence[int] = ()
    """The coordinates of scale parameters, along which the density may narrow or widen."""

    @property
    def charts(self) -> list[ModeChart]:
        return list(dict.fromkeys(component.chart for component in self.components))

    @property
    def modes(self) -> list[Mode]:
        return [chart.mode for chart in self.charts]

    @property
    def is_curved(self) -> bool:
        """Whether a boundary bends away from its tangent plane."""
        return any(np.any(component.margins) for component in self.components)

    def _members(self, chart: ModeChart) -> list[int]:
        """Return the indices of a chart's components, of which the first is nearest to Laplace's."""
        return [k for k, component in enumerate(self.components) if component.chart is chart]

    def _located(self, points: Array) -> dict[ModeChart, Weighted]:
        """Return the points' coordinates and log Jacobians in each chart."""
        jacobians = self.constraints.equality_jacobian(points)
        return {chart: chart.locate(points, jacobians) for chart in self.charts}

    def draw(self, counts: Sequence[int], rng: np.random.Generator) -> Weighted:
        """Return so many points of each component in turn, weighted as in `ChartNormal.draw`."""
        drawn = [part.draw(count, rng) for part, count in zip(self.components, counts, strict=True)]
        ends = np.cumsum([0, *counts])
        points = np.empty((ends[-1], len(self.modes[0].point)))
        for chart in self.charts:
            members = self._members(chart)
            rows = np.concatenate([np.arange(ends[k], ends[k + 1]) for k in members])
            points[rows] = chart.points(np.concatenate([drawn[k].points for k in members]))
        return Weighted(points, np.concatenate([part.log_weights for part in drawn]))

    def _log_densities(self, points: Array) -> Array:
        """Return the log density of each component at each point, of shape (n, c)."""
        located = self._located(points)
        pairs = ((component, located[component.chart]) for component in self.components)
        return np.column_stack([part.log_density(at.points) + at.log_weights for part, at in pairs])

    def log_density(self, points: Array, shares: Array) -> Array:
        """Return the log density (n,) of the mixture in which the components have some shares."""
        logs = self._log_densities(points)
        top = logs.max(axis=1, initial=-1e300)
        return top + np.log(np.exp(logs - top[:, None]) @ shares)

    def share_uncharted(self, points: Array) -> float:
        """Return the share of some points at which the equalities' surface turns away from every chart."""
        if not self.constraints.n_equalities:
            return 0.0
        jacobians = np.nan_to_num(self.constraints.equality_jacobian(points))
        is_charted = [
            chart.is_aligned(jacobians) & np.isfinite(chart.locate(points, jacobians).log_weights)
            for chart in self.charts
        ]
        return float(1 - np.any(is_charted, axis=0).mean())

    def share_near_each_mode(self, points: Array) -> Array:
        """Return the share of some points that lie in the bulk of each mode's first normal, of shape (m,)."""
        shares = []
        for chart, (coordinates, _) in self._located(points).items():
            normal = self.components[self._members(chart)[0]]
            drops = normal.log_density(normal.mean[None]) - normal.log_density(coordinates)
            shares.append((drops < len(normal.mean) + 3).mean())  # Its own draws drop by d / 2.
        return np.array(shares)

    def _ends_of_scales(self, points: Array, log_weights: Array) -> Iterator[Indices]:
        """Yield the points in each tail of each scale. A funnel has another shape there than in its middle."""
        for scale in self.scales[:_MOST_FUNNELS]:
            order = points[:, scale].argsort()
            below = softmax(log_weights)[order].cumsum()
            for end in (order[below < _TAIL_SHARE], order[below > 1 - _TAIL_SHARE]):
                if np.isfinite(log_weights[end]).sum() > points.shape[1]:
                    yield end

    def adapted(
        self, points: Array, log_weights: Array, log_variance_shares: Array
    ) -> "MixtureProposal":
        """Return the mixture with more normals, and with shares that lower the variance of the weights.

        `log_weights` (n,) make the points (n, d) follow the density. `log_variance_shares` (n,) say,
        up to a constant, how much each adds to that variance. A mode with over 5% of the variance
        gets three new normals: one that fits the density, one that fits the points behind the
        variance, and a wide copy of that. It also gets one for each tail of each scale. The shares
        follow He and Owen (2014).
        """
        log_parts = self._log_densities(points) + np.log(self.proportions)
        responsibilities, added = softmax(log_parts, axis=1), list[ChartNormal]()
        for chart, (coordinates, _) in self._located(points).items():
            members = self._members(chart)
            log_owned = np.log(np.nan_to_num(responsibilities[:, members].sum(axis=1)))
            if softmax(log_variance_shares) @ np.exp(log_owned) > 0.05 and coordinates.size:
                main = self.components[members[int(self.proportions[members].argmax())]]
                bulk = _fitted(main, coordinates, log_weights + log_owned)
                tail = _fitted(bulk, coordinates, log_variance_shares + log_owned)
                wide = _widening(2.5, len(tail.mean)) * tail.cov_factor
                added += [bulk, tail, replace(tail, cov_factor=wide, is_truncated=False)]
                for end in self._ends_of_scales(points, log_weights + log_owned):
                    part = _fitted(bulk, coordinates[end], (log_weights + log_owned)[end])
                    added.append(
                        replace(part, cov_factor=_widening(1.8, len(part.mean)) * part.cov_factor)
                    )
        # The old and the new components start with half of the points each.
        first = np.append(self.proportions, np.full(len(added), 1 / max(len(added), 1)))
        grown = replace(
            self, components=[*self.components, *added], proportions=first / first.sum()
        )
        logs, shares = grown._log_densities(points), grown.proportions
        # Under new shares a point adds to the variance as before, times the old density over the new.
        numerators = log_variance_shares + logsumexp(log_parts, axis=1)
        for _ in range(8):  # Each step moves the shares to the components that lower that sum most.
            total = logsumexp(logs + np.log(shares), axis=1)
            ratios = np.nan_to_num(np.exp(logs - total[:, None]))
            gains = softmax(np.nan_to_num(numerators - total, nan=-np.inf)) @ ratios
            shares = shares * np.sqrt(gains + 1e-12) / (shares @ np.sqrt(gains + 1e-12))
        # A part stays as it was, so that no defensive component is lost to one sample.
        return replace(grown, proportions=0.3 * grown.proportions + 0.7 * shares)


def _widening(factor: float, size: int) -> float:
    """Temper a widening factor, which on every axis of many would leave few points near the mode."""
    return float(factor ** min(1, 1.5 / math.sqrt(max(size, 1))))


def _fitted(old: ChartNormal, coordinates: Array, log_weights: Array) -> ChartNormal:
    """Return a normal with the moments of weighted points, shrunk to an old one as far as they are few."""
    size, kept = len(old.mean), np.isfinite(log_weights)
    coordinates, log_weights = coordinates[kept], log_weights[kept]
    for power in 0.8 ** np.arange(40):  # Flatten the weights until enough points count.
        weights = softmax(power * log_weights)
        if (n_effective := 1 / (weights @ weights)) >= min(2 * size + 5, len(weights) / 2):
            break
    mean, own_share = weights @ coordinates, n_effective / (n_effective + size**2 / 2 + 3)
    drawn = old.draw(20 * size + 100, np.random.default_rng(0)).points
    covariance = own_share * ((coordinates - mean).T * weights) @ (coordinates - mean)
    covariance += (1 - own_share) * np.cov(drawn.T) + 1e-10 * np.diag(np.diag(covariance))
    # Loosen the truncation until it keeps every point of some weight.
    beyond = -old.chart.plane_slacks(coordinates)[weights > 0.01 / len(weights)]
    cov_factor = _widening(1.15, size) * np.linalg.cholesky(covariance)
    fitted = ChartNormal(old.chart, mean, cov_factor, margins=1.2 * beyond.max(axis=0, initial=0.0))
    return fitted if math.isfinite(fitted.log_mass) else replace(fitted, is_truncated=False)


def mixture_around(
    density: Density, constraints: Constraints, modes: Sequence[Mode], non_normality: NonNormality
) -> MixtureProposal:
    """Return the first proposal for an event with some modes."""
    if not 0 < len(modes) <= 4 * _MOST_MODES:
        raise UnsuitedError(f"The search found {len(modes)} modes.")
    # No difference in volume makes up for this: it would take SDs e**10 times as large on every axis.
    highest = max(mode.log_density for mode in modes)
    modes = [mode for mode in modes if mode.log_density > highest - 60 - 10 * len(mode.point)]
    log_masses = dict(
        laplace_approximation(density, ModeChart(density, constraints, x)) for x in modes
    )
    top = max(log_masses.values())
    kept = {normal: x for normal, x in log_masses.items() if x > top + _NEGLIGIBLE}
    if not (math.isfinite(top) and len(kept) <= _MOST_MODES):
        raise UnsuitedError(f"Laplace's approximation gives weight to {len(kept)} modes.")
    mode_shares, shares = softmax(list(kept.values())), dict[ChartNormal, float]()
    # A tenth of the points is spread evenly, in case the approximation underrates a mode.
    for normal, share in zip(kept, 0.9 * mode_shares + 0.1 / len(kept), strict=True):
        parts = _defensive_mixture(normal, non_normality)
        shares |= {part: share * weight / sum(parts.values()) for part, weight in parts.items()}
    return MixtureProposal(constraints, list(shares), np.array(list(shares.values())), mode_shares)


def _defensive_mixture(
    laplace: ChartNormal, non_normality: NonNormality
) -> dict[ChartNormal, float]:
    """Return a normal near Laplace's, and then some that make up for its faults, each with its weight."""
    size, chart, (mean_minus_mode, log_weight_sd) = len(laplace.mean), laplace.chart, non_normality
    # The shift is in the mode's SDs, which may be far smaller than those of the draws.
    axes, sds, _ = np.linalg.svd(laplace.cov_factor)
    shift = (axes * sds.clip(max=1)) @ axes.T @ chart.tangents.T @ mean_minus_mode.clip(-1.5, 1.5)
    if log_weight_sd < 0.5:  # The density is nearly normal, and needs little defence.
        near, wide = (laplace.widened(_widening(x, size)) for x in (1 + log_weight_sd / 5, 1.8))
        share = max(log_weight_sd / 5, 0.005)
        return {replace(near, mean=near.mean + shift): 1 - share, wide: share}
    near, wide, widest = (laplace.widened(_widening(factor, size)) for factor in (1.12, 2, 6))
    near, wide = (replace(part, mean=part.mean + shift) for part in (near, wide))
    # This one reaches past the planes, in case they are wrong.
    centred = replace(laplace, mean=0 * laplace.mean, is_truncated=False)
    parts = {near: 0.7, wide: 0.16, widest: 0.04, centred.widened(_widening(1.5, size)): 0.05}
    # This one has the shape of the draws, in case a kink makes the Hessian wrong.
    parts[replace(centred, cov_factor=_widening(1.5, size) * np.eye(size))] = 0.05
    margins = chart.margins(near.draw(64, np.random.default_rng(0)).points)
    if laplace.is_truncated and margins.any():
        # Beyond a curved boundary's plane, the density need not go on rising as it does at the mode.
        parts[replace(wide, margins=margins / 4)] = parts[replace(wide, margins=margins)] = 0.2
        parts[replace(centred, is_truncated=True, margins=margins)] = 0.2
    return parts
