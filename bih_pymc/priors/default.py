"""The default prior of the coefficients, resolved for the hypotheses of one call.

The Bayes factor of an equality or a range is proportional to the prior's width. So each linked set
of constraints that has one takes its width from what it compares, and from nothing else. All other
combinations of the coefficients keep the builder's prior. Three steps then reshape the covariance,
each only where a law of the default prior needs it:

1. `mirror_images` gives quantities that are compared with each other one width.
2. `joint_signs` correlates quantities whose signs one hypothesis counts together.
3. `ties` narrows an equality that would gain from many contrasts or from a far group.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag, orth, solve_triangular

from bih_pymc.hypotheses import Array, Hypothesis, Region, combine, linked, parameters_of
from bih_pymc.hypotheses.standardized import at_variances, standardizers
from bih_pymc.priors import joint_signs, mirror_images, ties, widths
from bih_pymc.priors.boundaries import boundaries
from bih_pymc.priors.builder_prior import BuilderPrior, moved, triangular
from bih_pymc.priors.comparisons import Comparison, comparisons, solved
from bih_pymc.priors.layout import FirstFit
from bih_pymc.priors.many_contrasts import FULL_PRICE
from bih_pymc.priors.parts import compared_parts
from bih_pymc.probability.normal.hierarchy import Scaling

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Coefficients:
    """A normal prior with a triangular root, and what the reader should know of it."""

    mean: Array
    root: Array
    notes: list[str]
    scaling: Scaling | None = None


@dataclass(frozen=True)
class _Marginal:
    """The normal prior of `rows @ coefficients`, for one comparison."""

    comparison: Comparison
    rows: Array
    mean: Array
    root: Array

    def of_tested(self) -> "_Marginal":
        """Return the prior of only what the constraints restrict, given that of the cells."""
        tested = self.comparison.tested
        root = np.linalg.qr((tested @ self.root).T, mode="r").T
        return _Marginal(self.comparison, tested @ self.rows, tested @ self.mean, root)


def resolved(
    builder: BuilderPrior,
    hypotheses: Sequence[Hypothesis],
    variances: Mapping[int, float],
    names: Sequence[str],
) -> Coefficients:
    """Resolve a builder's prior for some hypotheses, given an estimate of each variance.

    Where a hypothesis divides by an SD, the prior of what it divides grows with that SD. A fixed
    prior would give the ratio an infinite density at zero, since the SD has a heavy tail.
    """
    size = len(builder.mean)
    rows = [
        row for each in hypotheses for row in each.nonlinear if standardizers([row], range(size))
    ]
    standardised = set(parameters_of(rows))
    found, narrow = _at(builder, hypotheses, variances, standardised, names)
    scaled = [each for each in narrow if not standardised.isdisjoint(each.coefficients)]
    if not scaled:
        return found
    layout = builder.fit.layout
    if any(len(each.equalities) > FULL_PRICE for each in hypotheses):
        # A tie in the outcome's unit would gain a power of the SD from each contrast that grows with
        # it, and so come to claim a tiny SD. Only what is divided by the SD grows then.
        divided = Hypothesis("", "", tuple(Region((), (row,)) for row in rows))
        scaled = list(comparisons(layout, (at_variances(divided, variances),)))
    tested = np.vstack([each.tested @ layout.cells[each.cells] for each in scaled])
    # Means and slopes are scaled apart, since a PyMC model holds them as independent variables.
    apart = np.vstack([tested * layout.is_slope, tested * ~layout.is_slope])
    is_split = not found.root[np.ix_(layout.is_slope, ~layout.is_slope)].any()
    axes = orth(((apart if is_split else tested) @ found.root).T, _ROUNDING)
    # A constant beside the SD, as in `d > 0.5`, vanishes with it; one in the numerator stays.
    vanishing = {position: 1e-40 * value for position, value in variances.items()}
    origin = _at(builder, hypotheses, vanishing, standardised, names)[0].mean
    offsets = axes.T @ solve_triangular(found.root, found.mean - origin, lower=True)
    divisors = standardizers(rows, range(size))
    ratio = combine((each, 1 / float(each.evaluate(variances))) for each in divisors)  # type: ignore[arg-type]
    columns = found.root @ axes
    columns[np.abs(columns) < 1e-12 * np.linalg.norm(found.root, axis=1, keepdims=True)] = 0.0
    return replace(found, scaling=Scaling(ratio / len(divisors), columns, offsets))


def _at(
    builder: BuilderPrior,
    hypotheses: Sequence[Hypothesis],
    variances: Mapping[int, float],
    standardised: set[int],
    names: Sequence[str],
) -> tuple[Coefficients, list[Comparison]]:
    """Return the prior at given variances, and the comparisons that got a width of their own."""
    fit, given = builder.fit, builder.given_sds.keys()
    plain = tuple(solved(at_variances(each, variances)) for each in hypotheses)
    found, narrow = _covering(builder, plain, standardised, names)

    def alone(tie: Hypothesis) -> tuple[Array, Array]:
        prior, _ = _covering(builder, (tie,), standardised, names)
        return prior.mean, prior.root

    root = found.root
    if parts := compared_parts(fit, plain, given):
        root = mirror_images.equalised(fit.layout, root, parts, plain)
        root = joint_signs.correlated(fit, found.mean, root, parts, plain)
    mean, root, notes = ties.narrowed(fit, found.mean, root, plain, given, alone)
    if root is not found.root and fit.layout.keeps_slopes_apart:
        is_slope = fit.layout.is_slope
        root = block_diag(*(triangular(root[kind]) for kind in (~is_slope, is_slope) if kind.any()))
    return Coefficients(mean, root, [*found.notes, *notes]), narrow


def _covering(
    builder: BuilderPrior,
    plain: tuple[Hypothesis, ...],
    standardised: set[int],
    names: Sequence[str],
) -> tuple[Coefficients, list[Comparison]]:
    """Return the prior in which each equality or range covers the intervals of its linked set."""
    layout, size = builder.fit.layout, len(builder.mean)
    has_profiles = len(np.unique(layout.profiles)) < len(layout.cells)
    are_cones = all(each.is_cone for each in plain)
    sets = () if are_cones and not (has_profiles or standardised) else comparisons(layout, plain)
    narrow = [
        each
        for each in sets
        if (each.depends_on_width or not standardised.isdisjoint(each.coefficients))
        and builder.given_sds.keys().isdisjoint(each.coefficients)
    ]
    # The user's means are the same for all comparisons, so the builder's prior moves around them.
    apart = [each for each in narrow if builder.given_means.keys().isdisjoint(each.coefficients)]
    taken = {position for each in apart for position in each.coefficients}
    edges = [each for each in boundaries(plain, size) if not each.contrast.parameters <= taken]
    mean, notes = builder.moved(edges, names)
    rest = builder if mean is builder.mean else replace(builder, mean=mean).widened()
    marginals = []
    for each in narrow:
        centres = layout.cells[each.cells] @ rest.mean
        if each in apart:
            centres, told = _centres(builder, each, names)
            notes += told
        root = _root(builder.fit, each, centres)
        marginals.append(_Marginal(each, layout.cells[each.cells], centres, root))
    if not marginals:
        return Coefficients(rest.mean, rest.root, notes), narrow
    others = [each for each in sets if each not in narrow]
    return Coefficients(*_replaced(rest, marginals, others), notes), narrow


def _centres(
    builder: BuilderPrior, comparison: Comparison, names: Sequence[str]
) -> tuple[Array, list[str]]:
    """Return the prior means of some cells: on the boundaries, and at the data in other respects."""
    fit, cells = builder.fit, comparison.cells
    layout, tested, intervals = fit.layout, comparison.tested, widths.levels(fit, cells).capped()
    is_mean = (cells < len(layout.means)).astype(float)
    level = widths.levels(fit, cells[is_mean > 0]).capped() if is_mean.any() else None
    start = (level.midrange(np.zeros(len(level.cells))) if level else 0.0) * layout.constant
    mean, notes = moved(start, layout.basis, comparison.boundaries, [], names)
    centres = layout.cells[cells] @ mean
    # What no constraint restricts, such as the main effects beside an interaction, is no distance.
    misses = layout.cells[cells] @ fit.estimates - centres
    centres += misses - tested.T @ (tested @ misses)
    if np.abs(tested.sum(axis=1)).max() < _ROUNDING:
        centres += intervals.midrange(centres)
    return centres, notes


def _root(fit: FirstFit, comparison: Comparison, centres: Array) -> Array:
    """Return a root of the prior covariance of some cells, which treats them alike."""
    cells, profiles = comparison.cells, comparison.profiles
    level = widths.levels(fit, cells).capped().width(centres)
    if profiles.shape[1] == len(cells):
        return level * np.eye(len(cells))
    within = widths.differences(fit, cells).capped().width(centres) / 2**0.5
    level *= 1 if comparison.compares_levels else widths.NUISANCE
    within *= 1 if comparison.compares_within else widths.NUISANCE
    together = profiles @ profiles.T
    deviations = np.eye(len(cells)) - together / profiles.sum(axis=0).max()
    values, axes = np.linalg.eigh(deviations)
    return triangular(np.hstack([level * profiles, within * axes * np.sqrt(values.clip(0))]))


def _replaced(
    prior: BuilderPrior, marginals: list[_Marginal], others: list[Comparison]
) -> tuple[Array, Array]:
    """Give some combinations of the coefficients new priors, and keep that of the rest given them."""
    layout, root = prior.fit.layout, prior.root
    whitened = np.vstack([each.rows for each in marginals]) @ root
    whitened /= np.linalg.norm(whitened, axis=1, keepdims=True)
    kept = []
    for each in others:
        # An order whose cells lean on the new ones must keep its complexity. That is free of the
        # width, so a wide prior can keep the order from informing them.
        rows = each.tested @ layout.cells[each.cells]
        spread = np.linalg.qr((rows @ root).T, mode="r").T
        if np.abs(np.linalg.solve(spread, rows @ root) @ whitened.T).max() > _ROUNDING:
            kept.append(_Marginal(each, rows, rows @ prior.mean, widths.NUISANCE * spread))
    stacked = np.vstack([each.rows for each in (*marginals, *kept)]) @ layout.basis
    stacked /= np.linalg.norm(stacked, axis=1)[:, None]
    if np.linalg.matrix_rank(stacked, 1e-7) < len(stacked):
        marginals = [each.of_tested() for each in marginals]
    groups = _tested_together(marginals)
    ordered = [*(marginals[k] for group in groups for k in group), *kept]
    spreads = [_joint_root(prior.fit, [marginals[k] for k in group]) for group in groups]
    spread = block_diag(*spreads, *(each.root for each in kept))
    rows = np.vstack([each.rows for each in ordered])
    axes, triangle = np.linalg.qr((rows @ root).T)
    gain = solve_triangular(triangle, (root @ axes).T).T
    mean = prior.mean + gain @ (np.concatenate([each.mean for each in ordered]) - rows @ prior.mean)
    columns = gain @ spread
    # A person's scores are so correlated that a prior on the other ones would inform these.
    wider = np.full((len(root), 1), widths.NUISANCE if layout.is_deviation.any() else 1.0)
    if prior.fit.shares_rows:
        for places, *_ in prior.fit.outcomes:
            wider[places] = 1.0 if rows[:, places].any() else widths.NUISANCE
    rest = (root - root @ axes @ axes.T) * wider
    new = triangular(rest + columns @ axes.T)
    sds = np.linalg.norm(root, axis=1, keepdims=True)
    if (np.abs(np.column_stack([mean - prior.mean, new - root])) < 1e-11 * sds).all():
        return prior.mean, root  # Only rounding differs, and the builder's model can stay.
    return mean, new


def _tested_together(marginals: Sequence[_Marginal]) -> list[list[int]]:
    """Gather the comparisons whose priors should be as correlated as their estimates are.

    Independent priors would reward a joint equality once for each of its parts, however alike those
    are. Signs of separate slopes or groups stay independent where a hypothesis counts on that.
    """
    links = []
    for marginal in marginals:
        mine = marginal.comparison
        layout = mine.layout
        is_signed = any(
            other is not marginal and mine.inequalities & other.comparison.inequalities
            for other in marginals
        )
        kinds = set(layout.is_slope[mine.coefficients].tolist())
        labels = layout.profiles[mine.cells].tolist()
        if len(kinds) == 1 and not is_signed:
            labels.append("slopes" if kinds == {True} else "means")
        links.append([(number, label) for number in mine.equalities for label in labels])
    return linked(links)


def _joint_root(fit: FirstFit, marginals: Sequence[_Marginal]) -> Array:
    """Return a root of the joint prior covariance of some comparisons."""
    separate = block_diag(*(each.root for each in marginals))
    if len(marginals) == 1:
        return separate
    errors = [np.linalg.solve(each.root, each.rows @ fit.errors) for each in marginals]
    factors = np.vstack([joint_signs.orthogonal_factor(block) for block in errors])
    joint = separate @ triangular(factors)
    misses = np.concatenate([each.rows @ fit.estimates - each.mean for each in marginals])
    distances = np.linalg.solve(joint, misses)
    return np.asarray(joint * max(1.0, float(np.sqrt(np.mean(distances**2)))))
