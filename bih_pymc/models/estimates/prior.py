"""The default prior of fits and estimates: bain's, changed where a law of the default prior needs it.

Hypotheses are linked if they share a parameter, or a level of a fit's factor. Each linked set gets its
prior as if it were alone:

1. bain's prior, with the number of constraints of this set and the sample of the groups that it ties.
2. Mirror images are made equally complex; see `mirrors.py`.
3. For a fit, the width stays within a factor of the one that a builder would give its ties.
4. A tie of more than three contrasts gets the builders' width, narrowed by `width_factor`.

A tie is what one hypothesis sets equal, or bounds from both sides.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.linalg import null_space, orth, solve_triangular
from scipy.special import chdtrc, fdtrc, ndtri, stdtrit

from bih_pymc.hypotheses import Array, Hypothesis, linked, matrix_form
from bih_pymc.models.estimates.mirrors import symmetric_root
from bih_pymc.models.estimates.posterior import PosteriorBySet, narrower, updated
from bih_pymc.models.estimates.summary import EstimateSummary
from bih_pymc.priors.approximate import (
    APPROXIMATE_RULES,
    ApproximateFractional,
    centred,
    constraint_count,
)
from bih_pymc.priors.boundaries import boundaries
from bih_pymc.priors.builder_prior import triangular
from bih_pymc.priors.many_contrasts import FULL_PRICE, width_factor
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import Prior, PriorRule, PriorRules, Resolution, Update
from bih_pymc.priors.ties import tie_of

_ROUNDING = 1e-9
_TOLERATED = 3.5
"""By how much a tie's prior density may differ from a builder's. bain's differs by 2.8 for two equal
groups, and by 3.1 if their outcome is binary. The normal approximation needs the rest of a factor of 5."""
_TOLERATED_BELOW_MULTILEVEL = 1.8
"""The same for a narrower prior in a mixed model. With few clusters, `multilevel` favours a tie up to
twice as much as `_builders_width` predicts."""
_QUANTILE = 0.9985
"""The upper end of the central 99.7% interval that a builder's prior covers."""
_WIDE_RANGE = 2.0
"""A range that reaches so many standard errors to each side can hold a 95% interval. It is no stand-in
for an equality, and a prior that shrank the estimates into it would overstate its fit."""
_FEW_DF = 30
"""With fewer degrees of freedom the tails are plainly not normal, and a note says so."""


@dataclass(frozen=True)
class FittedDefault(Prior):
    """The default prior of fits and estimates, before the hypotheses are known."""

    reference: ClassVar[str] = ApproximateFractional.reference
    has_defaults: ClassVar[bool] = False


@dataclass(frozen=True, eq=False, repr=False)
class FittedNormal(NormalPrior):
    """The default prior for one call, beside a Student-t posterior."""

    sets: tuple[int, ...] = ()
    """For each parameter, a number that it shares with those of its linked set."""
    narrowed: Array = field(default_factory=lambda: np.empty((0, 0)))
    """The contrasts of the large ties, as rows."""

    def pooled(self, others: Sequence[Self]) -> Self:
        """Average the numbers, but not the `narrowed` rows, of which only the span counts."""
        return super().pooled([replace(other, narrowed=self.narrowed) for other in others])


class _SetPrior(NamedTuple):
    """The prior of all parameters if one linked set were the whole call."""

    centre: Array
    root: Array
    narrowed: Array
    notes: list[str]


class _Tie(NamedTuple):
    """The contrasts that one hypothesis sets equal or bounds from both sides."""

    rows: Array
    """A basis of them."""
    ranges: Array
    """Each contrast that has a range, divided by half the length of that range."""
    equalities: int


def _resolved(
    prior: FittedDefault, summary: EstimateSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    """Give each linked set its own prior, and join those with the correlations of the estimates."""
    normal = summary.approximation()
    centre, root = normal.estimates.copy(), normal.unit_root.copy()
    sets, narrowed, notes = np.arange(len(root)), [np.empty((0, len(root)))], list[str]()
    constraining = [each for each in hypotheses if each.parameters]
    links = (set().union(*map(summary.design.links, each.constraints)) for each in constraining)
    for members in linked(links):
        own = [constraining[k] for k in members]
        named = sorted({position for each in own for position in each.parameters})
        alone = _of_one_set(summary, own, float(summary.df[named].min()))
        standard = solve_triangular(triangular(root[named]), root[named], lower=True)
        centre[named], root[named] = alone.centre[named], triangular(alone.root[named]) @ standard
        sets[named] = named[0]
        narrowed.append(alone.narrowed)
        notes += alone.notes
    resolved = FittedNormal(
        normal.names, centre, root, sets=tuple(sets.tolist()), narrowed=np.vstack(narrowed)
    )
    return Resolution(resolved, tuple(dict.fromkeys(notes)))


def _of_one_set(summary: EstimateSummary, hypotheses: Sequence[Hypothesis], df: float) -> _SetPrior:
    """Follow the four steps at the top of this module."""
    normal = summary.approximation()
    ties = [tie for each in hypotheses if len((tie := _tie(each, summary)).rows)]
    small = [tie for tie in ties if len(tie.rows) <= FULL_PRICE]
    sharp = (_tie(each, summary, _WIDE_RANGE) for each in hypotheses)
    large = [tie for tie in sharp if len(tie.rows) > FULL_PRICE]
    root = normal.unit_root / constraint_count(hypotheses, normal) ** 0.5
    if ties:
        root *= summary.design.information(_span(ties, summary), summary.cov).share ** 0.5
    root = symmetric_root(root, hypotheses, summary.design)
    centre, notes = centred(normal.estimates, root, hypotheses)
    if small and summary.design.has_rows:
        root = root * _towards_builders(summary, small, centre, root)
    if large:
        root = _narrowed(summary, large, _span(small, summary), centre, root, df)
        notes.append(
            "A tie of more than three contrasts gets a narrower prior, so that its Bayes factor "
            "does not grow with their number. That prior shrinks the estimates towards the tie."
        )
    if df < _FEW_DF:
        notes.append(f"The posterior is Student-t, with {df:.3g} degrees of freedom.")
    return _SetPrior(centre, root, _span(large, summary), notes)


def _conditioned(prior: FittedNormal, summary: EstimateSummary) -> Update:
    posterior = PosteriorBySet(summary, prior.sets, prior.narrowed, prior.centre, prior.root)
    return Update(prior.distribution(), posterior)


FITTED_RULES: PriorRules = {
    FittedDefault: PriorRule(_resolved),
    FittedNormal: PriorRule(FittedNormal.checked, _conditioned),
    **APPROXIMATE_RULES,
}


def _basis(rows: Array, summary: EstimateSummary) -> Array:
    """Return independent rows that span the same contrasts, whatever the parameters' units."""
    if not len(rows):
        return rows
    is_named, sds = rows.any(axis=0), np.diagonal(summary.cov) ** 0.5
    scaled = (rows * sds)[:, is_named]
    axes = orth(scaled.T / np.linalg.norm(scaled, axis=1), _ROUNDING).T
    basis = np.zeros((len(axes), len(sds)))
    basis[:, is_named] = axes / sds[is_named]
    return basis


def _span(ties: Sequence[_Tie], summary: EstimateSummary) -> Array:
    none = np.empty((0, len(summary.names)))
    return _basis(np.vstack([none, *(tie.rows for tie in ties)]), summary)


def _tie(hypothesis: Hypothesis, summary: EstimateSummary, widest: float = math.inf) -> _Tie:
    """Return the equalities, and the ranges that reach fewer standard errors than `widest`."""
    size = len(summary.names)
    only = tie_of(hypothesis, size)
    bounded = [x for x in boundaries([replace(only, equalities=())], size) if np.ptp(x.edges)]
    ranges = matrix_form([x.contrast / (np.ptp(x.edges) / 2) for x in bounded], range(size))[0]
    ranges = ranges[np.linalg.norm(ranges @ summary.approximation().root, axis=1) > 1 / widest]
    rows = np.vstack([matrix_form(only.equalities, range(size))[0], ranges])
    return _Tie(_basis(rows, summary), ranges, len(only.equalities))


def _width(summary: EstimateSummary, rows: Array, root: Array) -> float:
    """Return the geometric mean of some contrasts' prior SDs, in standard errors."""
    volumes = (np.linalg.qr((rows @ x).T, mode="r") for x in (root, summary.approximation().root))
    prior, errors = (np.log(np.abs(np.diagonal(x))).mean() for x in volumes)
    return math.exp(prior - errors)


def _distance(summary: EstimateSummary, rows: Array, centre: Array) -> float:
    """Return the root mean square distance of some contrasts from the centre, in standard errors."""
    errors = np.linalg.qr((rows @ summary.approximation().root).T, mode="r").T
    misses = solve_triangular(errors, rows @ (summary.estimates - centre), lower=True)
    return float(np.sqrt(np.mean(misses**2)))


def _builders_width(summary: EstimateSummary, rows: Array, centre: Array) -> float:
    """Return about the prior SD, in standard errors, that a builder gives the groups of a tie.

    That is the distance to the furthest 99.7% limit, but at least half an observation's SD. The
    groups are not known here, so the furthest is taken to lie where that of normal scores does.
    """
    observation_sd = summary.design.information(rows, summary.cov).observation_sd
    furthest = _distance(summary, rows, centre) * ndtri(1 - 0.5 / (len(rows) + 1))
    half_width = stdtrit(summary.df.min(), _QUANTILE)
    return float(max(furthest + min(half_width, observation_sd), observation_sd / 2))


def _towards_builders(
    summary: EstimateSummary, ties: Sequence[_Tie], centre: Array, root: Array
) -> float:
    """Return the least factor on the prior's SDs that makes some small ties agree with a builder.

    The prior must also reach the estimates, or it would not be flat where the likelihood is.
    """
    rows = _span(ties, summary)
    width, usual = _width(summary, rows, root), _builders_width(summary, rows, centre)
    count = max(len(tie.rows) for tie in ties)
    below = _TOLERATED_BELOW_MULTILEVEL if summary.design.is_multilevel else _TOLERATED
    least = max(usual / below ** (1 / count), _distance(summary, rows, centre))
    return float(min(max(width, least), usual * _TOLERATED ** (1 / count)) / width)


def _narrowed(
    summary: EstimateSummary,
    ties: Sequence[_Tie],
    small: Array,
    centre: Array,
    root: Array,
    df: float,
) -> Array:
    """Give each large tie of a linked set the width that its own joint test allows.

    The smallest comes first, and each sets only the contrasts that no earlier one has. So a far
    group in a larger tie does not widen the prior of a smaller one. Nor does it widen the `small` ones,
    which are the rows of all ties of up to three contrasts.
    """
    done = np.empty((0, len(root)))
    for tie in sorted(ties, key=lambda x: (len(x.rows), _distance(summary, x.rows, centre))):
        if len(new := _beyond(summary, done, tie.rows, root)):
            factor = _factor(summary, tie, new, centre, root, df)
            if factor > 1:
                new = _beyond(summary, _basis(np.vstack([done, small]), summary), tie.rows, root)
            axes = np.linalg.qr((new @ root).T)[0]
            root = root + (factor - 1) * root @ axes @ axes.T
        done = _basis(np.vstack([done, tie.rows]), summary)
    return root


def _beyond(summary: EstimateSummary, known: Array, rows: Array, root: Array) -> Array:
    """Return the contrasts that some rows add to the `known` ones, independent of those a priori."""
    both = _basis(np.vstack([known, rows]), summary)
    if not len(known):
        return both
    return np.asarray(null_space(known @ root @ (both @ root).T, _ROUNDING).T @ both)


def _factor(
    summary: EstimateSummary, tie: _Tie, rows: Array, centre: Array, root: Array, df: float
) -> float:
    """Return the factor on the prior SDs of some contrasts, the `rows`, of a large tie."""
    count = len(tie.rows)
    usual = _builders_width(summary, rows, centre) / _width(summary, rows, root)
    posterior = updated(summary, df, rows, centre, usual * root)
    wald = _distance(summary, tie.rows, centre) ** 2
    p_value = chdtrc(count, count * wald) if df == math.inf else fdtrc(count, df, wald)
    factor = usual * width_factor(
        lambda share: narrower(posterior, len(rows), share).log_evidence, count, float(p_value)
    )
    if tie.equalities > FULL_PRICE:
        return factor
    # A prior that lay within the ranges would leave the data nothing to add. So its SD is at least
    # their reach, and grows to bain's as that goes from one standard error to a wide range.
    in_sds, in_errors = (
        -np.log(np.linalg.norm(tie.ranges @ each, axis=1)).mean()
        for each in (root, summary.approximation().root)
    )
    return max(factor, math.exp(in_sds * (1 - max(in_errors, 0) / math.log(_WIDE_RANGE))))
