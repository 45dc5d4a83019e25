"""A mixture of proposals, which learns from the weights of its draws.

Every draw is weighted against the whole mixture, so pieces and modes may overlap (Owen & Zhou, 2000).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from bih_pymc.hypotheses import Array
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling.charts import Chart
from bih_pymc.probability.sampling.constraints import Constraints
from bih_pymc.probability.sampling.integrand import Integrand, UnsuitedError
from bih_pymc.probability.sampling.modes import Mode
from bih_pymc.probability.sampling.proposals import Component, laplace

_NEGLIGIBLE = math.log(1e-7)
"""Laplace's approximation can fall far short in a heavy tail, so only such a trace is dropped."""
_MOST_MODES = 128
_KEPT = 0.3
"""The part of the shares that learning leaves as it was."""
_LEAST_BLAME = 0.05
_BOUNDARY_PROBES = 64
_NEARLY_NORMAL = 0.5


@dataclass(frozen=True)
class Proposal:
    """Components with their shares."""

    constraints: Constraints
    components: Sequence[Component]
    shares: Array
    log_masses: Array
    """The mass that Laplace's approximation foresees in each chart."""

    @property
    def charts(self) -> list[Chart]:
        """The chart of each mode."""
        return list(dict.fromkeys(component.chart for component in self.components))

    @property
    def is_curved(self) -> bool:
        """Whether a boundary bends away from its plane."""
        return any(np.any(component.margins) for component in self.components)

    def draw(self, counts: Sequence[int], rng: np.random.Generator) -> Weighted:
        """Return so many points of each component, and log weights with which they follow it."""
        drawn = [part.draw(count, rng) for part, count in zip(self.components, counts, strict=True)]
        ends = np.cumsum([0, *counts])
        points = np.empty((ends[-1], len(self.components[0].chart.mode.point)))
        for chart in self.charts:
            members = self._members(chart)
            rows = np.concatenate([np.arange(ends[k], ends[k + 1]) for k in members])
            points[rows] = chart.points(np.concatenate([drawn[k].points for k in members]))
        return Weighted(points, np.concatenate([part.log_weights for part in drawn]))

    def _members(self, chart: Chart) -> list[int]:
        return [k for k, component in enumerate(self.components) if component.chart is chart]

    def _located(self, points: Array) -> dict[Chart, Weighted]:
        jacobians = self.constraints.equality_jacobian(points)
        return {chart: chart.located(points, jacobians) for chart in self.charts}

    def uncharted(self, points: Array) -> float:
        """Return the share of some points at which a curved surface turns away from every chart."""
        if not self.constraints.ties:
            return 0.0
        jacobians = np.nan_to_num(self.constraints.equality_jacobian(points))
        faced = [
            chart.faces(jacobians) & np.isfinite(chart.located(points, jacobians).log_weights)
            for chart in self.charts
        ]
        return float(1 - np.any(faced, axis=0).mean())

    def log_densities(self, points: Array) -> Array:
        """Return the log density of each component, in columns."""
        located = self._located(points)
        pairs = ((component, located[component.chart]) for component in self.components)
        return np.column_stack([part.log_density(at.points) + at.log_weights for part, at in pairs])

    def learned(self, points: Array, log_weights: Array, blame: Array) -> "Proposal":
        """Add normals that fit weighted points, and those of them that are to blame for the variance.

        The shares then minimise that variance (He & Owen, 2014). `blame` is in logarithms.
        """
        owners = softmax(self.log_densities(points) + np.log(self.shares), axis=1)
        added: list[Component] = []
        for chart, (coordinates, _) in self._located(points).items():
            members = self._members(chart)
            log_owned = np.log(np.nan_to_num(owners[:, members].sum(axis=1)))
            if softmax(blame) @ np.exp(log_owned) > _LEAST_BLAME and coordinates.size:
                main = self.components[members[int(self.shares[members].argmax())]]
                whole = _fitted(main, coordinates, log_weights + log_owned)
                part = _fitted(whole, coordinates, blame + log_owned)
                wide = _width(2.5, len(part.mean)) * part.cov_factor
                added += [whole, part, replace(part, cov_factor=wide, is_truncated=False)]
        first = np.append(self.shares, np.full(len(added), 1 / max(len(added), 1)))
        grown = replace(self, components=[*self.components, *added], shares=first / first.sum())
        logs = grown.log_densities(points)
        # The sum of squared weights under new shares, estimated from the points of the old ones.
        squares = blame + logsumexp(logs[:, : len(self.shares)] + np.log(self.shares), axis=1)
        shares = grown.shares
        for _ in range(8):
            total = logsumexp(logs + np.log(shares), axis=1)
            ratios = np.nan_to_num(np.exp(logs - total[:, None]))
            gains = softmax(np.nan_to_num(squares - total, nan=-np.inf)) @ ratios
            shares = shares * np.sqrt(gains + 1e-12) / (shares @ np.sqrt(gains + 1e-12))
        return replace(grown, shares=_KEPT * grown.shares + (1 - _KEPT) * shares)


def _width(factor: float, size: int) -> float:
    """Temper a widening factor, which on every axis of many would leave few points near the mode."""
    return float(factor ** min(1, 1.5 / math.sqrt(max(size, 1))))


def _fitted(near: Component, coordinates: Array, log_weights: Array) -> Component:
    """Return the normal with the moments of weighted points, as far as their number can be trusted."""
    size, kept = len(near.mean), np.isfinite(log_weights)
    coordinates, log_weights = coordinates[kept], log_weights[kept]
    for power in 0.8 ** np.arange(40):
        weights = softmax(power * log_weights)
        if (count := 1 / (weights @ weights)) >= min(2 * size + 5, len(weights) / 2):
            break
    mean, trust = weights @ coordinates, count / (count + size**2 / 2 + 3)
    drawn = near.draw(20 * size + 100, np.random.default_rng(0)).points
    covariance = trust * ((coordinates - mean).T * weights) @ (coordinates - mean)
    covariance += (1 - trust) * np.cov(drawn.T) + 1e-10 * np.diag(np.diag(covariance))
    misses = -(coordinates @ near.chart.rows.T + near.chart.offsets)[weights > 0.01 / len(weights)]
    cov_factor = _width(1.15, size) * np.linalg.cholesky(covariance)
    fitted = Component(near.chart, mean, cov_factor, margins=1.2 * misses.max(axis=0, initial=0.0))
    return fitted if math.isfinite(fitted.log_mass) else replace(fitted, is_truncated=False)


def around(
    integrand: Integrand,
    constraints: Constraints,
    modes: Sequence[Mode],
    lean: Array,
    roughness: float = math.inf,
) -> Proposal:
    """Return a mixture around some modes.

    `lean` is a guess at how far the mean lies from a mode, in whitened coordinates, and
    `roughness` the SD of the log weights under Laplace's normal, where that is known.
    """
    if not 0 < len(modes) <= 4 * _MOST_MODES:
        raise UnsuitedError
    # No difference in volume makes up for so great a difference in height.
    highest = max(mode.log_density for mode in modes)
    modes = [mode for mode in modes if mode.log_density > highest - 60 - 10 * len(mode.point)]
    peaks = [laplace(integrand, Chart(integrand, constraints, mode)) for mode in modes]
    top = max(peak.log_mass for peak in peaks)
    peaks = [peak for peak in peaks if peak.log_mass > top + _NEGLIGIBLE]
    if not (math.isfinite(top) and len(peaks) <= _MOST_MODES):
        raise UnsuitedError
    log_masses = np.array([peak.log_mass for peak in peaks])
    components, shares = list[Component](), list[float]()
    for (first, _), share in zip(peaks, 0.9 * softmax(log_masses) + 0.1 / len(peaks), strict=True):
        parts = _variants(first, lean, roughness)
        components += parts
        shares += [share * part / sum(parts.values()) for part in parts.values()]
    return Proposal(constraints, components, np.array(shares), log_masses)


def _variants(first: Component, lean: Array, roughness: float) -> dict[Component, float]:
    """Return Laplace's normal and some that make up for its faults, each with its weight."""
    size, chart = len(first.mean), first.chart
    # The shift is in the mode's SDs, which may be far smaller than those of the draws.
    axes, sds, _ = np.linalg.svd(first.cov_factor)
    shift = axes * sds.clip(max=1) @ axes.T @ chart.tangents.T @ lean.clip(-1.5, 1.5)
    if roughness < _NEARLY_NORMAL:
        near, wide = (first.widened(_width(factor, size)) for factor in (1 + roughness / 5, 1.8))
        share = max(roughness / 5, 0.005)
        return {replace(near, mean=near.mean + shift): 1 - share, wide: share}
    near, wide, widest = (first.widened(_width(factor, size)) for factor in (1.12, 2, 6))
    near, wide = (replace(part, mean=part.mean + shift) for part in (near, wide))
    loose = replace(first, mean=0 * first.mean, is_truncated=False)
    # The last serves where a kink makes the Hessian wrong.
    parts = {near: 0.7, wide: 0.16, widest: 0.04, loose.widened(_width(1.5, size)): 0.05}
    parts[replace(loose, cov_factor=_width(1.5, size) * np.eye(size))] = 0.05
    margins = chart.margins(near.draw(_BOUNDARY_PROBES, np.random.default_rng(0)).points)
    if first.is_truncated and margins.any():
        # Beyond a curved boundary's plane, the density need not go on rising as it does at the mode.
        parts[replace(wide, margins=margins / 4)] = parts[replace(wide, margins=margins)] = 0.2
        parts[replace(loose, is_truncated=True, margins=margins)] = 0.2
    return parts
