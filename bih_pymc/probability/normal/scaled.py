"""A prior under which the coefficients are normal given variances that can be drawn independently.

The mass of a hypothesis is then the plain mean, over draws of the variances, of its normal mass.
The same serves an equality such as `a*b + c = 0`, which is linear in `b` and `c` given draws of `a`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import solve_triangular

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.hypotheses.products import factors_of
from bih_pymc.hypotheses.standardized import is_conditionally_normal, standardizers
from bih_pymc.probability.counting import count_draws
from bih_pymc.probability.estimate import Distribution, Effort, Estimate, Mass, Route
from bih_pymc.probability.normal.averaging import FIRST_DRAWS, MassDraws, self_normalised_mean
from bih_pymc.probability.normal.batches import DenseNormals
from bih_pymc.probability.normal.conditional import Conditional
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.hierarchy import Scaling
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.unions import POINTS_EACH, ConditionalMass, weighted_masses
from bih_pymc.probability.singularities import require_no_product

type _Given = tuple[DenseNormals, Values]
"""The named coefficients at each of some draws of the variances, and those draws."""
type _Drawer = Callable[[np.random.Generator, int], _Given]


@dataclass(frozen=True)
class ScaledPrior:
    """Normal coefficients, of which a part may grow with the variances that follow them."""

    mean: Array
    cov_factor: Array
    scaling: Scaling | None
    variances: Callable[[np.random.Generator, int], Values]
    """Draws the variances independently."""
    general: Distribution | None = None
    """This prior in a general form, for hypotheses that are not linear given the variances."""

    @cached_property
    def _fixed_factor(self) -> Array:
        if self.scaling is None:
            return self.cov_factor
        columns = self.scaling.columns
        return self.cov_factor - columns @ solve_triangular(self.cov_factor, columns, lower=True).T

    def _draw_normals(self, named: list[int], rng: np.random.Generator, size: int) -> _Given:
        variances, fixed = (
            self.variances(rng, size),
            np.linalg.qr(self._fixed_factor[named].T, "r").T,
        )
        mean, cov_factor = np.tile(self.mean[named], (size, 1)), np.tile(fixed, (size, 1, 1))
        if self.scaling is not None:
            factor, columns = self.scaling.factor(variances)[:, None], self.scaling.columns[named]
            mean += (factor - 1) * (columns @ self.scaling.offsets)
            cov_factor = np.dstack([cov_factor, factor[..., None] * columns])
        return DenseNormals(mean, cov_factor), variances

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of a hypothesis by the best route."""
        size, named = len(self.mean), hypothesis.parameters
        coefficients = [position for position in named if position < size]
        is_scaled = self.scaling is not None and self.scaling.columns[coefficients].any()
        if coefficients == named and not is_scaled:
            if hypothesis.nonlinear:
                return self._nonlinear_mass(hypothesis, effort)
            normal = NormalMixture.normal(self.mean, self.cov_factor)
            return Gaussian(normal).mass(hypothesis, effort)
        if not is_scaled and standardizers(hypothesis.nonlinear_equalities, range(size)):
            raise unscaled_error(hypothesis)
        if mass := _drawn_mass(partial(self._draw_normals, coefficients), hypothesis, size, effort):
            return mass
        return (self.general.mass if self.general else self.count)(hypothesis, effort)

    def _nonlinear_mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Weigh nonlinear constraints on the named coefficients alone.

        A product such as `a*b + c = 0` is linear in some of them, so its density is an average over the others.
        """
        require_no_product(hypothesis)
        linear = _linear_within(hypothesis)
        others = [position for position in hypothesis.parameters if position not in linear]
        local, named = hypothesis.renumbered([*linear, *others]), [*others, *linear]
        mean, factor = self.mean[named], np.linalg.qr(self.cov_factor[named].T, mode="r").T

        def draw(rng: np.random.Generator, size: int) -> _Given:
            count = len(others)
            drawn = mean + rng.standard_normal((size, count)) @ factor[:, :count].T
            normals = DenseNormals(drawn[:, count:], np.tile(factor[count:, count:], (size, 1, 1)))
            return normals, dict(enumerate(drawn.T[:count], len(linear)))

        mass = _drawn_mass(draw, local, len(linear), effort) if linear and others else None
        if mass and mass.error < 2 * effort.precision:
            return mass
        normal = Gaussian(NormalMixture.normal(mean, factor))
        return normal.mass(hypothesis.renumbered(named), effort)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count independent draws."""
        return count_draws(self, hypothesis, effort, len(hypothesis.parameters) ** 2)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw independently."""
        positions = [position for position in hypothesis.parameters if position < len(self.mean)]
        normals, variances = self._draw_normals(positions, rng, size)
        return {**variances, **dict(zip(positions, normals.draw(rng).T, strict=True))}


def _linear_within(hypothesis: Hypothesis) -> list[int]:
    """Return parameters in which a lone equality is linear, unless that would leave it a single slope."""
    if len(hypothesis.ties) != 1 or any(region.rows for region in hypothesis.regions):
        return []
    (tie,), linear = hypothesis.ties, list[int]()
    plain = dict(tie.terms).keys()
    # Where all terms share a factor, the average is infinite.
    if len(factors_of(tie)) > 1 or any(each.parameters & plain for each in tie.nested):
        return []
    for position in [*plain, *sorted(tie.parameters - plain)]:
        if is_conditionally_normal(hypothesis, [*linear, position]):
            linear.append(position)
    return linear if set(linear) & plain or len(linear) > 1 else []


def unscaled_error(hypothesis: Hypothesis) -> ModelError:
    """Return the error for an equality of standardised effects under a prior on the raw scale."""
    return ModelError(
        f"{hypothesis.name} has an equality on an effect over an SD, whose density is infinite or "
        "unstable under a prior with a fixed sd. Leave the prior's sd to the default, or write "
        "the equality without the SD, as in a = b."
    )


def _drawn_mass(draw: _Drawer, hypothesis: Hypothesis, size: int, effort: Effort) -> Mass | None:
    """Average the mass of a hypothesis on `size` coefficients; None unless it is normal given the draws."""
    conditional = Conditional.of(hypothesis, size, draw(np.random.default_rng(0), 1)[1])
    return conditional.mass(_DrawnMixture(draw, conditional), effort) if conditional else None


@dataclass(frozen=True)
class _DrawnMixture:
    """The variables of a hypothesis, as a `Mixture` over independent draws."""

    draw: _Drawer
    conditional: Conditional

    @cached_property
    def typical(self) -> DenseNormals:
        return self.conditional.members(*self.draw(np.random.default_rng(0), 1)).normals

    def average(self, integrand: ConditionalMass, effort: Effort, most_points: float) -> Estimate:
        def draw(size: int) -> MassDraws:
            members = self.conditional.members(*self.draw(effort.rng, size))
            return MassDraws(np.zeros(size), weighted_masses(integrand, members, effort.rng))

        most = np.clip(most_points / POINTS_EACH, FIRST_DRAWS, 100_000)  # To bound the memory.
        # These draws are cheap, so most of the error is left to the posterior's side.
        estimate, _ = self_normalised_mean(draw(FIRST_DRAWS), draw, effort.precision / 2, most)
        if estimate.mcse > 1e-9:
            return estimate
        # The ratio of a scaled effect to the SD that scales it has one distribution in all draws.
        return replace(estimate, routes=estimate.routes - {Route.AVERAGED})
