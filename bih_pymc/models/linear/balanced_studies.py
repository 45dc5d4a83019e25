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

from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.models.linear.balanced_prior import BalancedRule
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.priors.cholesky import triangular
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior
from bih_pymc.probability.bounds import Bounds
from bih_pymc.probability.normal.batches import DenseNormals
from bih_pymc.probability.normal.unions import linear_masses

_SAFETY = 5.0
"""The multiple of a standard error, or of a change between two Gauss rules, that bounds an error.

It is generous, since a study whose bounds leave doubt only costs a closer look.
"""


@dataclass(frozen=True)
class BalancedStudies:
    """Some studies, with a normal prior on the group means of each."""

    count: int
    """The number of people in each group."""
    means: Array
    """The sample means, of shape (studies, groups), as are the prior's `centres` and `sds`."""
    centres: Array
    sds: Array
    shares: Array
    """The part of the `sds` that all contrasts keep, in a column. The overall level keeps its prior."""
    is_left_out: NDArray[np.bool_]
    """The studies whose prior has another form. Their bounds are infinite."""
    shape: float
    rates: Array
    """Given the scores' deviations, the precision is `Gamma(shape, rate)`, or with an infinite shape
    known to be `1 / rate`."""

    def __getitem__(self, chosen: NDArray[np.intp]) -> "BalancedStudies":
        by_study = ("means", "centres", "sds", "shares", "is_left_out", "rates")
        rows = {name: vars(self)[name][chosen] for name in by_study}
        return replace(self, **rows)

    @property
    def largest_batch(self) -> int:
        """The number of such studies whose arrays fit in a few megabytes."""
        return int(np.clip(2**17 // self.means.shape[1] ** 2, 1, 1000))

    def has_prior(self, study: int, prior: JointPrior) -> bool:
        """Return whether the means of one study have some resolved prior."""
        if prior.vague or self.is_left_out[study]:
            return True
        sds, share = self.sds[study], self.shares[study]
        cov_factor = triangular(sds[:, None] * (share * np.eye(len(sds)) + (1 - share) / len(sds)))
        misses = np.column_stack(
            [prior.centre - self.centres[study], prior.cov_factor - cov_factor]
        )
        return bool(np.abs(misses).max() < 1e-6 * sds.min())

    def complexities(self, hypothesis: Hypothesis, rng: np.random.Generator) -> Bounds:
        """Return bounds on the prior mass of a hypothesis in each study."""
        logs, margins = _masses(hypothesis, self.centres, self.shares * self.sds, 1.0, rng)
        return self._bounds(logs, margins)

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
        return self._bounds(above - below, margin)

    def _bounds(self, logs: Array, margins: Array) -> Bounds:
        margins = np.where(self.is_left_out, np.inf, margins)
        return Bounds(logs - margins, logs + margins)

    def _integrals(
        self, hypothesis: Hypothesis, nodes: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Return the log evidence within a hypothesis and in all, and the first one's margin of error."""
        values, log_weights = _gamma_rule(self.shape, nodes)
        errors = (self.rates / values[:, None] / self.count)[..., None]
        narrow, misses = self.shares * self.sds, self.means - self.centres
        variances, level = errors + narrow**2, errors[..., 0] + self.sds[:, 0] ** 2
        logs = log_weights[:, None] - (np.log(variances) + misses**2 / variances).sum(axis=2) / 2
        # Hypotheses on narrowed contrasts are free of the level, but the variance's weights are not.
        level_squares = misses.sum(axis=1) ** 2 / misses.shape[1]
        counted = variances[..., 0]  # The level's variance, as `logs` has taken it so far.
        logs -= (np.log(level / counted) + level_squares * (1 / level - 1 / counted)) / 2
        means, sds = self.means - misses * errors / variances, narrow * np.sqrt(errors / variances)
        means, sds = (each.reshape(-1, misses.shape[1]) for each in (means, sds))
        # A node seldom decides alone, so each gets a thousandth of the work for a full answer.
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
    """Return the log mass under independent normals, and its margin of error."""
    normals = DenseNormals(means, sds[..., None] * np.eye(means.shape[1]))
    logs, errors = linear_masses(hypothesis, range(means.shape[1]), normals, share, rng)
    return logs, _SAFETY * errors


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
    rule = BalancedRule(unit, settings.sigma2 is not None, means, np.sqrt(variances)[:, None])
    centres, sds = rule.covering(settings, hypotheses)
    shares, is_left_out = rule.narrowing(settings, hypotheses, centres, sds)
    shape, rates = np.inf, variances
    if not settings.sigma2:
        shape = (settings.sigma2_df + design.df) / 2
        rates = (settings.sigma2_df * (settings.sigma2_scale or variances) + residuals) / 2
    return BalancedStudies(
        design.count // size, means, centres, sds, shares[:, None], is_left_out, shape, rates
    )
