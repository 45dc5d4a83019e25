"""Many studies of equally large groups at once: their priors, and bounds on their masses.

A plan needs to know only on which side of a threshold each of thousands of Bayes factors lies. A
short Gauss rule over the variance tells that for nearly all, in arrays that hold every study.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh_tridiagonal
from scipy.special import softmax

from bih_pymc.hypotheses import Array, Hypothesis, matrix_form
from bih_pymc.models.linear.priors.encompassing import LinearPrior
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.priors import widths
from bih_pymc.priors.boundaries import Boundary, boundaries
from bih_pymc.priors.builder_prior import moved
from bih_pymc.priors.comparisons import comparisons, solved
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior
from bih_pymc.probability.bounds import Bounds
from bih_pymc.probability.normal.batches import DenseNormals
from bih_pymc.probability.normal.masses import Budget
from bih_pymc.probability.normal.unions import POINTS_EACH, inside_integrand

_VAGUE = 1e9
"""The prior SD that stands for an infinite one, in residual SDs."""
_SAFETY = 5.0
"""The multiple of a change between two rules, or of a standard error, that bounds an error."""


@dataclass(frozen=True)
class BalancedStudies:
    """A row of `means` for each study, of `count` people each, with independent normal priors."""

    count: int
    means: Array
    centres: Array
    sds: Array
    shape: float
    rates: Array
    """Given the scores' deviations, the precision is `Gamma(shape, rate)`, or with an infinite shape
    known to be `1 / rate`."""

    def __getitem__(self, chosen: NDArray[np.intp]) -> "BalancedStudies":
        rows = {name: vars(self)[name][chosen] for name in ("means", "centres", "sds", "rates")}
        return replace(self, **rows)

    @property
    def largest_batch(self) -> int:
        """The number of such studies whose arrays fit in a few megabytes."""
        return int(np.clip(2**17 // self.means.shape[1] ** 2, 1, 1000))

    def has_prior(self, study: int, prior: LinearPrior) -> bool:
        """Return whether the means of one study have some resolved prior."""
        found = np.column_stack([self.centres[study], np.diag(self.sds[study])])
        misses = np.column_stack([prior.centre, prior.root]) - found
        return prior.vague or bool(np.abs(misses).max() < 1e-8 * self.sds[study].min())

    def complexities(self, hypothesis: Hypothesis, rng: np.random.Generator) -> Bounds:
        """Return bounds on the prior mass of a hypothesis in each study."""
        logs, margins = _masses(hypothesis, self.centres, self.sds, 1.0, rng)
        return Bounds(logs - margins, logs + margins)

    def fits(self, hypothesis: Hypothesis, nodes: int, rng: np.random.Generator) -> Bounds:
        """Return bounds on the posterior mass, from the Gauss rules of so many nodes and one fewer."""
        *rough, fine = (
            self._integrals(hypothesis, count, rng)
            for count in ([1] if self.shape == np.inf else [nodes - 1, nodes])
        )
        above, below, margin = fine
        for other_above, other_below, _ in rough:
            # Two rules can agree by chance, so the margin has a floor, which is higher in tiny studies.
            changes = np.abs(above - other_above) + np.abs(below - other_below)
            margin += _SAFETY * changes + 4.0**-nodes + 6 / nodes / self.shape**2
        return Bounds(above - below - margin, above - below + margin)

    def _integrals(
        self, hypothesis: Hypothesis, nodes: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Return the log evidence within a hypothesis and in all, and the first one's margin of error."""
        values, log_weights = _gamma_rule(self.shape, nodes)
        errors = (self.rates / values[:, None] / self.count)[..., None]
        spreads, misses = errors + self.sds**2, self.means - self.centres
        logs = log_weights[:, None] - (np.log(spreads) + misses**2 / spreads).sum(axis=2) / 2
        means, sds = self.means - misses * errors / spreads, self.sds * np.sqrt(errors / spreads)
        means, sds = (each.reshape(-1, misses.shape[1]) for each in (means, sds))
        found = _masses(hypothesis, means, sds, 1e-3, rng)
        masses, margins = (each.reshape(logs.shape) for each in found)
        margin = (softmax(logs + masses, axis=0) * margins).sum(axis=0)
        return np.logaddexp.reduce(logs + masses), np.logaddexp.reduce(logs), margin


def _gamma_rule(shape: float, nodes: int) -> tuple[Array, Array]:
    """Return the Gauss rule of a gamma distribution with a rate of 1 (Golub & Welsch, 1969)."""
    if shape == np.inf:
        return np.ones(1), np.zeros(1)
    k = np.arange(nodes)
    values, vectors = eigh_tridiagonal(2 * k + shape, np.sqrt(k * (k + shape - 1))[1:])
    return values, np.log(vectors[0] ** 2)


def _masses(
    hypothesis: Hypothesis, means: Array, sds: Array, share: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the log mass under independent normals, and its margin of error.

    A quadrature works as hard for each as if it were a `share` of one answer.
    """
    size = means.shape[1]
    normals = DenseNormals(means, sds[..., None] * np.eye(size))
    given, log_densities = normals.given(*matrix_form(hypothesis.equalities, range(size)))
    budget = Budget(np.full(len(means), share), POINTS_EACH / share, rng)
    masses = inside_integrand(given[:1], hypothesis.regions)(given, budget)
    # The spread of so few points can miss a rare weight.
    floor = 1 / POINTS_EACH if masses.is_simulated else 0.0
    margins = _SAFETY * np.exp(masses.log_error - masses.log_value) + floor
    return masses.log_value + log_densities, margins


def balanced_studies(
    design: LinearSummary,
    means: Array,
    residuals: Array,
    settings: Prior,
    hypotheses: Sequence[Hypothesis],
) -> BalancedStudies | None:
    """Resolve the encompassing prior for many studies, each with its means and its residual squares.

    Returns None for another prior, for settings by name, and for hypotheses that are not linear in the means.
    """
    size = means.shape[1]
    if type(settings) is not Encompassing or not all(
        isinstance(given, Real | None) for given in (settings.mean, settings.sd)
    ):
        return None
    if any(each.nonlinear or max(each.parameters, default=size) >= size for each in hypotheses):
        return None
    if settings.is_vague and not all(each.is_cone for each in hypotheses):
        return None
    variances = np.full(len(means), settings.sigma2) if settings.sigma2 else residuals / design.df
    unit = replace(design, residual=float(design.df))
    rule = _DefaultRule(unit, settings.sigma2 is not None, means, np.sqrt(variances)[:, None])
    centres, sds = rule.resolved(settings, hypotheses)
    shape, rates = np.inf, variances
    if not settings.sigma2:
        shape = (settings.sigma2_df + design.df) / 2
        rates = (settings.sigma2_df * (settings.sigma2_scale or variances) + residuals) / 2
    return BalancedStudies(design.count // size, means, centres, sds, shape, rates)


@dataclass(frozen=True)
class _DefaultRule:
    """What `priors.default.resolved` comes to where all groups have intervals of one length."""

    unit: LinearSummary
    """The design, with a residual variance of 1."""
    is_known: bool
    means: Array
    scales: Array
    """The residual SD of each study, in a column."""

    def resolved(
        self, settings: Encompassing, hypotheses: Sequence[Hypothesis]
    ) -> tuple[Array, Array]:
        """Return the prior means and SDs, with a row for each study."""
        means, everyone = self.means, np.arange(self.means.shape[1])
        centres = np.broadcast_to(_midrange(means), means.shape)
        if settings.is_vague:
            return centres, np.broadcast_to(_VAGUE * self.scales, means.shape)
        plain, is_centred = tuple(map(solved, hypotheses)), settings.mean is None
        sets = comparisons(self.unit.layout, plain) if settings.sd is None else ()
        narrow = [each for each in sets if each.depends_on_width]
        taken = {position for each in narrow for position in each.coefficients}
        edges = [e for e in boundaries(plain, len(everyone)) if not e.contrast.parameters <= taken]
        placed = self._moved(centres, edges) if is_centred else np.full(means.shape, settings.mean)
        if settings.sd is not None:
            return placed, np.full(means.shape, settings.sd)
        fit = self.unit.first_fit(1.0 if self.is_known else None)
        reach = np.maximum(_furthest(means - centres), _furthest(means - placed))
        reach += widths.Intervals(fit, everyone).half_widths[0] * self.scales
        sds = np.tile(np.maximum(reach, self.scales / 2), len(everyone))
        for each in narrow:
            cells, tested = each.cells, each.tested
            if is_centred:
                start = np.broadcast_to(_midrange(means[:, cells]), means.shape)
                misses = (means - self._moved(start, each.boundaries))[:, cells] @ tested.T @ tested
                if np.abs(tested.sum(axis=1)).max() < 1e-9:
                    misses -= _midrange(misses)
                placed[:, cells] = means[:, cells] - misses
            intervals = widths.levels(fit, cells).capped()
            reach = _furthest((means - placed)[:, cells]) + intervals.half_widths[0] * self.scales
            sds[:, cells] = np.maximum(reach, intervals.width(intervals.estimates) * self.scales)
        return placed, sds

    def _moved(self, levels: Array, edges: Sequence[Boundary]) -> Array:
        """Move rows with one value throughout onto some boundaries, which is affine in that value."""
        names, size = self.unit.parameters.short_names, levels.shape[1]
        first, second = levels[0, 0], levels[0, 0] + self.scales[0, 0]
        one, other = (
            moved(np.full(size, level), np.eye(size), edges, [], names)[0]
            for level in (first, second)
        )
        return np.asarray(one + (levels - first) / (second - first) * (other - one))


def _midrange(rows: Array) -> Array:
    return np.asarray((rows.min(axis=1) + rows.max(axis=1))[:, None] / 2)


def _furthest(misses: Array) -> Array:
    return np.asarray(np.abs(misses).max(axis=1, keepdims=True))
