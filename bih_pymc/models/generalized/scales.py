"""The default scale of an SD's half-t prior, where that of the latent error would mislead."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from bih_pymc.hypotheses import Array, Hypothesis, linked, parameters_of
from bih_pymc.models.generalized.summary import GeneralizedSummary
from bih_pymc.models.regression.likelihoods import KnownVariances
from bih_pymc.models.regression.parameter_priors import HalfT, ParameterPrior
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.priors.prior import Prior
from bih_pymc.priors.widths import Intervals

_SPARE_STUDIES, _SHARES_OF_WIDTH = (1, 3, 5), (0.6, 0.5, 0.0)
"""The least scale of `tau` over the width of `mu`, by the studies beyond the coefficients. These keep
tenfold rejections of a true `mu = 0` to about 3% or fewer at any `tau`. From six studies on, the data do so."""
_NOISE_MULTIPLE = 3.0
"""The scale of a tested SD, in sampling errors of one row. Binary answers, counts below ten and
normal scores are noisy enough to keep the latent error's scale."""


def default_sd_priors(
    others: Sequence[ParameterPrior],
    summary: GeneralizedSummary,
    centre: Array,
    hypotheses: Sequence[Hypothesis],
) -> tuple[ParameterPrior, ...]:
    """Adjust the scale of each half-t prior among the `others`. `centre` is the coefficients' prior mean."""
    first, resolved = len(centre), list[ParameterPrior]()
    for other in others:
        if isinstance(other, HalfT) and isinstance(summary.spec.likelihood, KnownVariances):
            resolved.append(
                replace(other, scale=max(other.scale, _least_tau_scale(summary, centre)))
            )
        elif isinstance(other, HalfT) and not summary.spec.likelihood.is_normal:
            resolved.append(_for_tests_of_zero(other, first, summary, hypotheses))
        else:
            resolved.append(other)
        first += other.size
    return tuple(resolved)


def _least_tau_scale(summary: GeneralizedSummary, centre: Array) -> float:
    """Return a floor, since two studies that agree by chance do not show that `tau` is small."""
    fit, spare = summary.pilot_estimate(), len(summary.spec.likelihood.y) - len(centre)
    intervals = Intervals(fit, np.arange(len(fit.layout.cells))).capped()
    share = float(np.interp(spare, _SPARE_STUDIES, _SHARES_OF_WIDTH))
    return share * intervals.reach(fit.layout.cells @ centre)


def _for_tests_of_zero(
    other: HalfT, first: int, summary: GeneralizedSummary, hypotheses: Sequence[Hypothesis]
) -> HalfT:
    """Narrow the prior of SDs that an equality tests, to the size of effect that matters in a row.

    Counts near 100,000 have twice the Poisson variance at a dispersion of 0.003. Under a scale of 1
    that would count as none. The SDs stand among the parameters from `first` on.
    """
    sds = set(range(first, first + other.size))
    rows = [row for each in hypotheses for row in each.constraints if row.parameters <= sds]
    ties = {row for each in hypotheses for row in each.ties if not row.constant}
    shares = np.ones(other.size)
    for members in linked(row.parameters for row in rows):
        mine = [rows[k] for k in members]
        if ties.isdisjoint(mine):
            continue
        weights, counts = summary.fit.derivatives.curvature, summary.rows.counts
        noise = float(np.average(weights, weights=counts)) ** -0.5
        places = parameters_of(mine)
        largest = max(summary.variances[k] * other.predictor_sds[k - first] for k in places)
        shares[np.array(places) - first] = min(
            _NOISE_MULTIPLE * max(noise, largest) / other.scale, 1
        )
    return other if shares.min() == 1 else replace(other, shares=tuple(shares.tolist()))


def with_matched_sds(prior: Prior, spec: RegressionSpec, named: Sequence[int]) -> Prior:
    """Give the SD of each effect that a hypothesis names by cluster the prior scale of that effect's mean.

    The prior mass of "positive for everyone" follows from the ratio of these two. Were the SD's prior
    much the wider, that mass would be tiny, and data without any effect would seem to support the
    claim. At a ratio of one it depends on the number of clusters alone, and is about 1 in 8.
    """
    clusters = spec.cluster_coefficients
    assert clusters is not None
    assert isinstance(prior, JointPrior)
    is_named = clusters.split(np.isin(clusters.positions, named))
    factors = clusters.split((clusters.fixed @ prior.cov_factor).T)
    if spec.studies:
        matched = [float(np.sqrt((factors["theta"] ** 2).sum(axis=0).mean()))]
    else:
        matched = []
        for each, name in zip(spec.random_effects, factors, strict=True):
            centred = factors[name] @ each.grouping.centring.T
            sds = np.sqrt((centred**2).sum(axis=0).mean(axis=0))
            matched += (sds * is_named[name].any(axis=0)).tolist()

    def rescaled(other: HalfT) -> HalfT:
        shares = np.array(matched) * other.predictor_sds / other.scale
        return replace(other, shares=tuple(np.where(shares > 0, shares, other.shares).tolist()))

    is_of_effects = [x.variable.name == ("tau" if spec.studies else "sd") for x in prior.others]
    pairs = zip(prior.others, is_of_effects, strict=True)
    return replace(
        prior, others=tuple(rescaled(cast("HalfT", x)) if own else x for x, own in pairs)
    )
