"""The default prior of the coefficients, resolved for the hypotheses of one call.

The Bayes factor of an equality or a range is proportional to the prior's width, so that width must
come from what the constraint compares, and from nothing else. Starting from the builder's prior:

1. Each linked set of constraints that has an equality or a range gets a marginal prior that covers
   the intervals of its own cells. Given those sets, the coefficients keep the builder's prior.
2. `mirror_images` gives one width to quantities that are compared with each other.
3. `joint_signs` correlates quantities whose signs one hypothesis counts together.
4. `ties` narrows an equality that would gain from many contrasts, or from a distant group.
   `explained_share` centres the prior of `R2` on a constant that it is compared with.
5. Where a hypothesis divides by an SD, the prior of what it divides grows with that SD.

docs/default-prior.md states the laws that these steps serve. Throughout, `chol` is the Cholesky factor
of the prior covariance of the p coefficients, shape (p, p).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, orth, solve_triangular

from bih_pymc.hypotheses import Array, Hypothesis, Region, combine, linked, parameters_of
from bih_pymc.hypotheses.standardized import at_variances, standardizers
from bih_pymc.priors import cholesky, joint_signs, mirror_images, ties, widths
from bih_pymc.priors.boundaries import boundaries
from bih_pymc.priors.builder_prior import BuilderPrior, moved
from bih_pymc.priors.cholesky import triangular, unit_rows
from bih_pymc.priors.compared_effects import compared_effects
from bih_pymc.priors.explained_share import centred_on_share
from bih_pymc.priors.linked_sets import LinkedSet, linked_sets, solved
from bih_pymc.priors.many_contrasts import SMALL_TIE
from bih_pymc.priors.pilot import PilotEstimate
from bih_pymc.probability.constants import RANK_TOLERANCE
from bih_pymc.probability.normal.hierarchy import Scaling

_UNCHANGED = 1e-11
"""A change of fewer prior SDs than this is rounding, for which no PyMC model need be built anew."""
_VANISHING = 1e-40
"""A multiple of a variance that stands for zero: its root is below the rounding error of the SD."""


class ResolvedNormal(NamedTuple):
    """A normal prior of the coefficients, and how it came about."""

    mean: Array
    chol: Array
    notes: list[str]
    own_widths: list[LinkedSet]
    """The linked sets that got a width of their own in step 1."""


class _Marginal(NamedTuple):
    """The normal prior of `rows @ coefficients`, for one linked set."""

    linked_set: LinkedSet
    rows: Array
    mean: Array
    chol: Array

    def of_tested(self) -> "_Marginal":
        """Return the prior of only what the constraints restrict, given that of the cells."""
        tested = self.linked_set.tested
        chol = triangular(tested @ self.chol)
        return _Marginal(self.linked_set, tested @ self.rows, tested @ self.mean, chol)


@dataclass(frozen=True)
class DefaultRule:
    """The steps from a builder's prior to the prior of some hypotheses."""

    builder: BuilderPrior
    hypotheses: Sequence[Hypothesis]
    names: Sequence[str]
    """Of the parameters, for the notes."""

    def resolved(self, variances: Mapping[int, float]) -> tuple[ResolvedNormal, Scaling | None]:
        """Return the prior at the estimates of the variances, and the part that grows with an SD.

        Without step 5, a standardised effect would have an infinite prior density at zero, since the
        SD has a heavy tail.
        """
        layout, size = self.builder.fit.layout, len(self.builder.mean)
        nonlinear = (row for each in self.hypotheses for row in each.nonlinear)
        rows = [row for row in nonlinear if standardizers([row], range(size))]
        standardised = set(parameters_of(rows))
        prior = self._given(variances, standardised)
        scaled = [x for x in prior.own_widths if not standardised.isdisjoint(x.coefficients)]
        if not scaled:
            return prior, None
        if any(len(each.equalities) > SMALL_TIE for each in self.hypotheses):
            # A tie in the outcome's unit would gain a power of the SD from each contrast that grows with
            # it, and so come to claim a tiny SD. Only what is divided by the SD grows then.
            divided = Hypothesis("", "", tuple(Region((), (row,)) for row in rows))
            scaled = list(linked_sets(layout, (at_variances(divided, variances),)))
        tested = np.vstack([each.tested_rows for each in scaled])
        if not prior.chol[np.ix_(layout.is_slope, ~layout.is_slope)].any():
            # Means and slopes are scaled apart, since a PyMC model holds them as independent variables.
            tested = np.vstack([tested * layout.is_slope, tested * ~layout.is_slope])
        axes = orth((tested @ prior.chol).T, RANK_TOLERANCE)
        # A constant beside the SD, as in `d > 0.5`, vanishes with it; one in the numerator stays.
        vanishing = {position: _VANISHING * value for position, value in variances.items()}
        origin = self._given(vanishing, standardised).mean
        offsets = axes.T @ solve_triangular(prior.chol, prior.mean - origin, lower=True)
        divisors = standardizers(rows, range(size))
        ratio = combine((each, 1 / float(each.evaluate(variances))) for each in divisors)  # type: ignore[arg-type]
        columns = prior.chol @ axes
        columns[np.abs(unit_rows(prior.chol) @ axes) < _UNCHANGED] = 0.0
        return prior, Scaling(ratio / len(divisors), columns, offsets)

    def _given(self, variances: Mapping[int, float], standardised: set[int]) -> ResolvedNormal:
        """Take steps 1 to 4 at fixed variances. Some coefficients are `standardised` by a hypothesis."""
        fit, given = self.builder.fit, self.builder.given_sds.keys()
        plain = tuple(solved(at_variances(each, variances)) for each in self.hypotheses)
        prior = self._covering(plain, standardised)
        chol = prior.chol
        if parts := compared_effects(fit, plain, given):
            chol = mirror_images.equalised(fit.layout, chol, parts, plain)
            chol = joint_signs.correlated(fit, prior.mean, chol, parts, plain)
        mean, chol, notes = ties.narrowed(
            fit, prior.mean, chol, plain, given, lambda x: self._covering((x,), standardised)[:2]
        )
        chol = centred_on_share(fit, chol, plain, given)
        if chol is not prior.chol and fit.layout.keeps_slopes_apart:
            kinds = ~fit.layout.is_slope, fit.layout.is_slope
            chol = block_diag(*(triangular(chol[kind]) for kind in kinds if kind.any()))
        return ResolvedNormal(mean, chol, [*prior.notes, *notes], prior.own_widths)

    def _covering(self, plain: tuple[Hypothesis, ...], standardised: set[int]) -> ResolvedNormal:
        """Take step 1, for hypotheses that are solved and name no variance beside a coefficient."""
        builder, layout = self.builder, self.builder.fit.layout
        has_profiles = len(np.unique(layout.profiles)) < len(layout.cells)
        is_width_free = all(each.is_cone for each in plain) and not (has_profiles or standardised)
        sets = () if is_width_free else linked_sets(layout, plain)
        own_widths = [
            each
            for each in sets
            if (each.depends_on_width or not standardised.isdisjoint(each.coefficients))
            and builder.given_sds.keys().isdisjoint(each.coefficients)
        ]
        # The user's means are the same for all sets, so the builder's prior moves around them.
        own_means = [x for x in own_widths if builder.given_means.keys().isdisjoint(x.coefficients)]
        taken = {position for each in own_means for position in each.coefficients}
        edges = boundaries(plain, len(builder.mean))
        edges = [each for each in edges if not each.contrast.parameters <= taken]
        mean, notes = builder.moved(edges, self.names)
        rest = builder if mean is builder.mean else replace(builder, mean=mean).widened()
        marginals = []
        for each in own_widths:
            centres = layout.cells[each.cells] @ rest.mean
            if each in own_means:
                centres, on_centres = self._centres(each)
                notes += on_centres
            chol = _exchangeable_factor(builder.fit, each, centres)
            marginals.append(_Marginal(each, layout.cells[each.cells], centres, chol))
        if not marginals:
            return ResolvedNormal(rest.mean, rest.chol, notes, own_widths)
        orders = [each for each in sets if each not in own_widths]
        return ResolvedNormal(*_with_marginals(rest, marginals, orders), notes, own_widths)

    def _centres(self, linked_set: LinkedSet) -> tuple[Array, list[str]]:
        """Return the prior means of a set's cells: on its boundaries, and otherwise at the data."""
        fit, cells, tested = self.builder.fit, linked_set.cells, linked_set.tested
        layout, level = fit.layout, 0.0
        if len(means := cells[cells < len(layout.means)]):
            level = widths.levels(fit, means).capped().midrange(np.zeros(len(means)))
        start = level * layout.constant
        mean, notes = moved(start, layout.basis, linked_set.boundaries, [], self.names)
        centres = layout.cells[cells] @ mean
        # What no constraint restricts, such as the main effects beside an interaction, is no distance.
        deviations = layout.cells[cells] @ fit.estimates - centres
        centres += deviations - tested.T @ (tested @ deviations)
        if np.abs(tested.sum(axis=1)).max() < RANK_TOLERANCE:  # Only contrasts are tested.
            centres += widths.levels(fit, cells).capped().midrange(centres)
        return centres, notes


def _exchangeable_factor(fit: PilotEstimate, linked_set: LinkedSet, centres: Array) -> Array:
    """Return the Cholesky factor of the prior covariance of a set's cells, which treats them alike.

    Cells that the same people supply have a common level, and exchangeable deviations from it.
    """
    cells, profiles = linked_set.cells, linked_set.profiles
    level = widths.levels(fit, cells).capped().width(centres)
    if profiles.shape[1] == len(cells):
        return level * np.eye(len(cells))
    within = widths.differences(fit, cells).capped().width(centres) / 2**0.5
    level *= 1 if linked_set.compares_levels else widths.NUISANCE_WIDENING
    within *= 1 if linked_set.compares_within else widths.NUISANCE_WIDENING
    deviations = np.eye(len(cells)) - profiles @ profiles.T / profiles.sum(axis=0).max()
    values, axes = np.linalg.eigh(deviations)
    return triangular(np.hstack([level * profiles, within * axes * np.sqrt(values.clip(0))]))


def _with_marginals(
    prior: BuilderPrior, marginals: list[_Marginal], orders: list[LinkedSet]
) -> tuple[Array, Array]:
    """Return the mean and `chol` that have some marginals, and keep a prior's conditional given them."""
    layout, chol = prior.fit.layout, prior.chol
    whitened = unit_rows(np.vstack([each.rows for each in marginals]) @ chol)
    kept = []
    for each in orders:
        # An order whose cells are correlated with the new ones must keep its complexity. That is free
        # of the width, so a wide prior can keep the order from informing them.
        rows = each.tested_rows
        own = triangular(rows @ chol)
        if np.abs(np.linalg.solve(own, rows @ chol) @ whitened.T).max() > RANK_TOLERANCE:
            kept.append(_Marginal(each, rows, rows @ prior.mean, widths.NUISANCE_WIDENING * own))
    if not cholesky.are_independent(np.vstack([x.rows for x in (*marginals, *kept)]), layout.basis):
        marginals = [each.of_tested() for each in marginals]
    groups = [[marginals[k] for k in members] for members in _tested_together(marginals)]
    ordered = [*(each for group in groups for each in group), *kept]
    joint = block_diag(*(_joint_factor(prior.fit, x) for x in groups), *(x.chol for x in kept))
    rows = np.vstack([each.rows for each in ordered])
    slopes, axes = cholesky.regression_on(rows, chol)
    mean = prior.mean + slopes @ (np.concatenate([x.mean for x in ordered]) - rows @ prior.mean)
    # A person's scores are so correlated that a prior on the other ones would inform these.
    wider = np.full((len(chol), 1), widths.NUISANCE_WIDENING if layout.is_deviation.any() else 1.0)
    if prior.fit.shares_rows:
        for places, *_ in prior.fit.outcomes:
            wider[places] = 1.0 if rows[:, places].any() else widths.NUISANCE_WIDENING
    new = triangular((chol - chol @ axes @ axes.T) * wider + slopes @ joint @ axes.T)
    sds = np.linalg.norm(chol, axis=1, keepdims=True)
    if (np.abs(np.column_stack([mean - prior.mean, new - chol])) < _UNCHANGED * sds).all():
        return prior.mean, chol
    return mean, new


def _tested_together(marginals: Sequence[_Marginal]) -> list[list[int]]:
    """Group the indices of the marginals whose priors should be as correlated as their estimates are.

    Independent priors would reward a joint equality once for each of its parts, however alike those
    are. Signs of separate slopes or groups stay independent where a hypothesis counts on that.
    """
    sets, links = [each.linked_set for each in marginals], []
    for each in sets:
        is_signed = any(x is not each and each.inequalities & x.inequalities for x in sets)
        kinds = set(each.layout.is_slope[each.coefficients].tolist())
        labels = each.layout.profiles[each.cells].tolist()
        if len(kinds) == 1 and not is_signed:
            labels.append("slopes" if kinds == {True} else "means")
        links.append([(number, label) for number in each.equalities for label in labels])
    return linked(links)


def _joint_factor(fit: PilotEstimate, marginals: Sequence[_Marginal]) -> Array:
    """Return the Cholesky factor that joins some marginals with the correlations of their estimates.

    It is widened until the estimates lie within one SD, as a root mean square, of the prior mean.
    """
    separate = block_diag(*(each.chol for each in marginals))
    if len(marginals) == 1:
        return separate
    errors = [np.linalg.solve(each.chol, each.rows @ fit.errors) for each in marginals]
    joint = separate @ triangular(np.vstack([cholesky.orthogonal_factor(x) for x in errors]))
    deviations = np.concatenate([each.rows @ fit.estimates - each.mean for each in marginals])
    distances = np.linalg.solve(joint, deviations)
    return np.asarray(joint * max(1.0, float(np.sqrt(np.mean(distances**2)))))
