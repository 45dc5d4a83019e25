"""The default prior of fits and estimates: bain's, changed where a law of the default prior needs it.

Hypotheses are linked if they share a parameter, or a level of a fit's factor. Each linked set gets its
prior as if it were alone:

1. bain's prior, with the number of constraints of this set and the sample of the groups that it ties.
2. Mirror images are made equally complex; see `mirrors.py`.
3. For a fit, the width stays within a factor of the one that a builder would give its ties.
4. A tie of more than three contrasts gets the builders' width, narrowed by `width_factor`.

A tie is what one hypothesis sets equal, or bounds from both sides. bain's prior is that of Gu, Mulder &
Hoijtink (2018), in `priors/approximate.py`. With p estimates, a `cov_factor` is a (p, p) factor of a prior
covariance, a `centre` is a prior mean, and `rows` are contrasts with the shape (q, p).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space, orth, solve_triangular
from scipy.special import chdtrc, fdtrc, ndtri, stdtrit

from bih_pymc.assumptions.adjustment import Tails
from bih_pymc.hypotheses import Array, Hypothesis, linked, matrix_form
from bih_pymc.models.estimates.mirrors import symmetric_cov_factor
from bih_pymc.models.estimates.posterior import (
    PosteriorBySet,
    posterior_mixture,
    with_narrower_prior,
)
from bih_pymc.models.estimates.summary import EstimateSummary
from bih_pymc.priors.approximate import (
    APPROXIMATE_RULES,
    ApproximateFractional,
    centred,
    constraint_count,
)
from bih_pymc.priors.boundaries import boundaries
from bih_pymc.priors.cholesky import triangular
from bih_pymc.priors.many_contrasts import SMALL_TIE, width_factor
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import PriorRule, PriorRules, Resolution, Update
from bih_pymc.priors.ties import tie_of
from bih_pymc.priors.unresolved import UnresolvedDefault
from bih_pymc.priors.widths import QUANTILE
from bih_pymc.probability.constants import RANK_TOLERANCE

FITTED_DEFAULT = UnresolvedDefault(ApproximateFractional.reference)
_TOLERATED = 3.5
"""By how much a tie's prior density may differ from a builder's. bain's differs by 2.8 for two equal
groups, and by 3.1 if their outcome is binary. The normal approximation needs the rest of a factor of 5."""
_TOLERATED_BELOW_MULTILEVEL = 1.8
"""The same for a narrower prior in a mixed model. With few clusters, `multilevel` favours a tie up to
twice as much as `_builders_width` predicts."""
_WIDE_RANGE = 2.0
"""A range that reaches so many standard errors to each side can hold a 95% interval. It is no stand-in
for an equality, and a prior that shrank the estimates into it would overstate its fit."""
_FEW_DF = 30
"""The textbooks' limit of a small sample. Below it a note says that the posterior is not normal."""


@dataclass(frozen=True, eq=False, repr=False)
class FittedNormal(NormalPrior):
    """The default prior for one call, beside a Student-t posterior."""

    sets: tuple[int, ...] = ()
    """For each parameter, a number that it shares with those of its linked set."""
    narrowed: Array = field(default_factory=lambda: np.empty((0, 0)))
    """The contrasts of the large ties, as rows."""
    tails: Tails | None = field(default=None, kw_only=True)
    """Those of an adjusted covariance, for the hypotheses of a call."""


class _SetPrior(NamedTuple):
    """The prior of all parameters if one linked set were the whole call."""

    centre: Array
    cov_factor: Array
    narrowed: Array
    notes: list[str]


class _TiedContrasts(NamedTuple):
    """The contrasts that one hypothesis sets equal or bounds from both sides."""

    rows: Array
    """A basis of them."""
    ranges: Array
    """Each contrast that has a range, divided by half the length of that range."""
    equalities: int
    """The number of the rows that are equalities."""


def _resolved(
    prior: UnresolvedDefault, summary: EstimateSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    """Give each linked set its own prior, and join those with the correlations of the estimates."""
    normal = summary.approximation()
    centre, cov_factor = normal.estimates.copy(), normal.unit_cov_factor.copy()
    sets, narrowed, notes = (
        np.arange(len(cov_factor)),
        [np.empty((0, len(cov_factor)))],
        list[str](),
    )
    constraining = [each for each in hypotheses if each.parameters]
    links = (set().union(*map(summary.design.links, each.constraints)) for each in constraining)
    for members in linked(links):
        own = [constraining[k] for k in members]
        named = sorted({position for each in own for position in each.parameters})
        alone = _prior_of_set(summary, own, float(summary.df[named].min()))
        standard = solve_triangular(triangular(cov_factor[named]), cov_factor[named], lower=True)
        centre[named], cov_factor[named] = (
            alone.centre[named],
            triangular(alone.cov_factor[named]) @ standard,
        )
        sets[named] = named[0]
        narrowed.append(alone.narrowed)
        notes += alone.notes
    resolved = FittedNormal(
        normal.names, centre, cov_factor, sets=tuple(sets.tolist()), narrowed=np.vstack(narrowed)
    )
    return Resolution(resolved, tuple(dict.fromkeys(notes)))


def _prior_of_set(
    summary: EstimateSummary, hypotheses: Sequence[Hypothesis], df: float
) -> _SetPrior:
    """Follow the four steps at the top of this module."""
    normal = summary.approximation()
    ties = [tie for each in hypotheses if len((tie := _tie(each, summary)).rows)]
    small = [tie for tie in ties if len(tie.rows) <= SMALL_TIE]
    sharp = (_tie(each, summary, _WIDE_RANGE) for each in hypotheses)
    large = [tie for tie in sharp if len(tie.rows) > SMALL_TIE]
    cov_factor = normal.unit_cov_factor / constraint_count(hypotheses, normal) ** 0.5
    if ties:
        cov_factor *= summary.design.information(_span(ties, summary), summary.cov).share ** 0.5
    cov_factor = symmetric_cov_factor(cov_factor, hypotheses, summary.design)
    centre, notes = centred(normal.estimates, cov_factor, hypotheses)
    if small and summary.design.has_rows:
        cov_factor = cov_factor * _towards_builders(summary, small, centre, cov_factor)
    if large:
        cov_factor = _narrowed(summary, large, _span(small, summary), centre, cov_factor, df)
        notes.append(
            "A tie of more than three contrasts gets a narrower prior, so that its Bayes factor "
            "does not grow with their number. That prior shrinks the estimates towards the tie."
        )
    if df < _FEW_DF:
        notes.append(f"The posterior is Student-t, with {df:.3g} degrees of freedom.")
    return _SetPrior(centre, cov_factor, _span(large, summary), notes)


def _conditioned(prior: FittedNormal, summary: EstimateSummary) -> Update:
    posterior = PosteriorBySet(summary, prior.sets, prior.narrowed, prior.centre, prior.cov_factor)
    return Update(prior.distribution(), posterior)


FITTED_RULES: PriorRules = {
    UnresolvedDefault: PriorRule(_resolved),
    FittedNormal: PriorRule(FittedNormal.checked, _conditioned),
    **APPROXIMATE_RULES,
}


def _basis(rows: Array, summary: EstimateSummary) -> Array:
    """Return independent rows that span the same contrasts, whatever the parameters' units."""
    if not len(rows):
        return rows
    is_named, sds = rows.any(axis=0), np.diagonal(summary.cov) ** 0.5
    scaled = (rows * sds)[:, is_named]
    axes = orth(scaled.T / np.linalg.norm(scaled, axis=1), RANK_TOLERANCE).T
    basis = np.zeros((len(axes), len(sds)))
    basis[:, is_named] = axes / sds[is_named]
    return basis


def _span(ties: Sequence[_TiedContrasts], summary: EstimateSummary) -> Array:
    """Return a basis of the contrasts of all of some ties."""
    none = np.empty((0, len(summary.names)))
    return _basis(np.vstack([none, *(tie.rows for tie in ties)]), summary)


def _tie(
    hypothesis: Hypothesis, summary: EstimateSummary, widest: float = math.inf
) -> _TiedContrasts:
    """Return the equalities, and the ranges that reach fewer standard errors than `widest`."""
    size = len(summary.names)
    only = tie_of(hypothesis, size)
    bounded = [x for x in boundaries([replace(only, equalities=())], size) if np.ptp(x.edges)]
    ranges = matrix_form([x.contrast / (np.ptp(x.edges) / 2) for x in bounded], range(size))[0]
    ranges = ranges[
        np.linalg.norm(ranges @ summary.approximation().cov_factor, axis=1) > 1 / widest
    ]
    rows = np.vstack([matrix_form(only.equalities, range(size))[0], ranges])
    return _TiedContrasts(_basis(rows, summary), ranges, len(only.equalities))


def _width(summary: EstimateSummary, rows: Array, cov_factor: Array) -> float:
    """Return the geometric mean of some contrasts' prior SDs, in standard errors."""
    prior, errors = (
        triangular(rows @ cov_factor),
        triangular(rows @ summary.approximation().cov_factor),
    )
    return math.exp(np.log(np.diagonal(prior) / np.diagonal(errors)).mean())


def _distance(summary: EstimateSummary, rows: Array, centre: Array) -> float:
    """Return the root mean square distance of some contrasts from the centre, in standard errors."""
    errors = triangular(rows @ summary.approximation().cov_factor)
    deviations = solve_triangular(errors, rows @ (summary.estimates - centre), lower=True)
    return float(np.sqrt(np.mean(deviations**2)))


def _builders_width(summary: EstimateSummary, rows: Array, centre: Array) -> float:
    """Return about the prior SD, in standard errors, that a builder gives the groups of a tie.

    That is the distance to the furthest 99.7% limit, but at least half an observation's SD. The
    groups are not known here, so the furthest is taken to lie where that of normal scores does.
    """
    observation_sd = summary.design.information(rows, summary.cov).observation_sd
    furthest = _distance(summary, rows, centre) * ndtri(1 - 0.5 / (len(rows) + 1))
    half_width = stdtrit(summary.df.min(), QUANTILE)
    return float(max(furthest + min(half_width, observation_sd), observation_sd / 2))


def _towards_builders(
    summary: EstimateSummary, ties: Sequence[_TiedContrasts], centre: Array, cov_factor: Array
) -> float:
    """Return the least factor on the prior's SDs that makes some small ties agree with a builder.

    The prior must also reach the estimates, or it would not be flat where the likelihood is.
    """
    rows = _span(ties, summary)
    width, usual = _width(summary, rows, cov_factor), _builders_width(summary, rows, centre)
    count = max(len(tie.rows) for tie in ties)
    below = _TOLERATED_BELOW_MULTILEVEL if summary.design.has_random_effects else _TOLERATED
    least = max(usual / below ** (1 / count), _distance(summary, rows, centre))
    return float(min(max(width, least), usual * _TOLERATED ** (1 / count)) / width)


def _narrowed(
    summary: EstimateSummary,
    ties: Sequence[_TiedContrasts],
    small: Array,
    centre: Array,
    cov_factor: Array,
    df: float,
) -> Array:
    """Give each large tie of a linked set the width that its own joint test allows.

    The smallest comes first, and each sets only the contrasts that no earlier one has. So a far
    group in a larger tie does not widen the prior of a smaller one. Nor does it widen the `small` ones,
    which are the rows of all ties of up to three contrasts.
    """
    done = np.empty((0, len(cov_factor)))
    for tie in sorted(ties, key=lambda x: (len(x.rows), _distance(summary, x.rows, centre))):
        if len(new := _added_contrasts(summary, done, tie.rows, cov_factor)):
            factor = _large_tie_factor(summary, tie, new, centre, cov_factor, df)
            if factor > 1:
                new = _added_contrasts(
                    summary, _basis(np.vstack([done, small]), summary), tie.rows, cov_factor
                )
            axes = np.linalg.qr((new @ cov_factor).T)[0]
            cov_factor = cov_factor + (factor - 1) * cov_factor @ axes @ axes.T
        done = _basis(np.vstack([done, tie.rows]), summary)
    return cov_factor


def _added_contrasts(
    summary: EstimateSummary, known: Array, rows: Array, cov_factor: Array
) -> Array:
    """Return the contrasts that some rows add to the `known` ones, independent of those a priori."""
    both = _basis(np.vstack([known, rows]), summary)
    if not len(known):
        return both
    return np.asarray(
        null_space(known @ cov_factor @ (both @ cov_factor).T, RANK_TOLERANCE).T @ both
    )


def _large_tie_factor(
    summary: EstimateSummary,
    tie: _TiedContrasts,
    rows: Array,
    centre: Array,
    cov_factor: Array,
    df: float,
) -> float:
    """Return the factor on the prior SDs of some contrasts, the `rows`, of a large tie."""
    count = len(tie.rows)
    usual = _builders_width(summary, rows, centre) / _width(summary, rows, cov_factor)
    posterior = posterior_mixture(summary, df, rows, centre, usual * cov_factor)
    wald = _distance(summary, tie.rows, centre) ** 2
    p_value = chdtrc(count, count * wald) if df == math.inf else fdtrc(count, df, wald)

    def log_marginal(share: float) -> float:
        return with_narrower_prior(posterior, len(rows), share).log_evidence

    factor = usual * width_factor(log_marginal, count, float(p_value))
    if tie.equalities > SMALL_TIE:
        return factor
    # A prior that lay within the ranges would leave the data nothing to add. So its SD is at least
    # their reach, and grows to bain's as that goes from one standard error to a wide range.
    log_reach = -np.log(np.linalg.norm(tie.ranges @ cov_factor, axis=1)).mean()
    in_errors = -np.log(
        np.linalg.norm(tie.ranges @ summary.approximation().cov_factor, axis=1)
    ).mean()
    return max(factor, math.exp(log_reach * (1 - max(in_errors, 0) / math.log(_WIDE_RANGE))))
