"""A hypothesis as one on variables that are jointly normal once the variances are given.

Given an SD, a standardised effect such as `(a - b) / sqrt(sigma2)` is linear in the coefficients.
It is appended to them as one more normal variable, on which the hypothesis is then linear.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from bih_pymc.hypotheses import (
    Array,
    Expression,
    Hypothesis,
    Region,
    Values,
    matrix_form,
    parameter,
)
from bih_pymc.hypotheses.standardized import is_conditionally_normal, names_variance
from bih_pymc.probability.estimate import Effort, Estimate, Mass
from bih_pymc.probability.normal.batches import DenseNormals, WeightedNormals
from bih_pymc.probability.normal.hierarchy import Hierarchy
from bih_pymc.probability.normal.unions import Mixture, union_inside, union_mass


@dataclass(frozen=True)
class Conditional:
    """The named coefficients, and after them the `effects`, such as a difference over an SD."""

    positions: list[int]
    effects: list[Expression]
    local: Hypothesis
    """The hypothesis on those variables, numbered from 0."""

    @classmethod
    def of(
        cls, hypothesis: Hypothesis, size: int, typical: Values, also: Iterable[int] = ()
    ) -> "Conditional | None":
        """Rewrite a hypothesis on `size` coefficients, given one value of each variance.

        The coefficients in `also` are kept too. Returns None unless the variables are normal.
        """
        if not is_conditionally_normal(hypothesis, range(size)):
            return None
        positions = sorted({*also, *(k for k in hypothesis.parameters if k < size)})
        if max(hypothesis.parameters, default=0) < size:
            return cls(positions, [], hypothesis.renumbered(positions))
        moves = {position: parameter(k) for k, position in enumerate(positions)}
        effects: dict[Expression, int] = {}

        def rewritten(row: Expression) -> Expression:
            if not names_variance(row, range(size)):
                return row.substitute(moves)
            weight = (row.calls or row.terms)[0][1]
            place = effects.setdefault(replace(row / weight, constant=0.0), len(effects))
            return Expression(((len(positions) + place, weight),), row.constant)

        ties = tuple(map(rewritten, hypothesis.ties))
        groups = (region.rows for region in hypothesis.regions)
        regions = tuple(Region.of([*map(rewritten, rows)]) for rows in groups)
        local = replace(hypothesis, equalities=ties, nonlinear_equalities=(), regions=regions)
        return cls(positions, list(effects), local)._independent(typical)

    @classmethod
    def within(
        cls, hypothesis: Hypothesis, model: Hierarchy, also: Iterable[int] = ()
    ) -> "Conditional | None":
        """Rewrite a hypothesis on the parameters of a hierarchy; None as for `Conditional.of`."""
        typical = model.variances(model.central[None])
        return cls.of(hypothesis, len(model.prior.origin), typical, also)

    def _independent(self, typical: Values) -> "Conditional | None":
        """Drop the equalities that others imply; None if they decide any other constraint."""
        local, size = self.local, len(self.positions)
        if not local.equalities:
            return self
        identity = DenseNormals(np.zeros((1, size)), np.eye(size)[None])
        joined = self._joined(identity, typical)
        variables = np.column_stack([joined.cov_factor[0], joined.mean[0]])

        def rank(rows: list[Expression], with_constants: bool) -> int:
            matrix, constants = matrix_form(rows, range(len(variables)))
            whole = matrix @ variables + np.outer(constants, np.eye(size + 1)[-1])
            whole = whole if with_constants else whole[:, :-1]
            return int(np.linalg.matrix_rank(whole / np.abs(whole).max(axis=1)[:, None], 1e-12))

        kept: list[Expression] = []
        for row in local.equalities:
            if rank([*kept, row], True) > len(kept):
                kept.append(row)
        others = [row for region in local.regions for row in region.linear]
        if rank(kept, False) < len(kept):
            return None
        if any(rank([*kept, row], False) == len(kept) for row in others):
            return None
        return replace(self, local=replace(local, equalities=tuple(kept)))

    def _joined(self, normals: DenseNormals, variances: Values) -> DenseNormals:
        """Append the effects, which are linear in the coefficients once the variances are given."""
        if not self.effects:
            return normals
        count = len(normals)
        zeros = {**variances, **dict.fromkeys(self.positions, np.zeros(count))}
        weights, constants = [], []
        for effect in self.effects:
            gradient: Values = defaultdict(lambda: np.zeros(count))
            with np.errstate(all="ignore"):
                effect.add_gradient(zeros, np.ones(count), gradient)  # type: ignore[arg-type]
            weights.append([gradient[position] for position in self.positions])
            constants.append(np.broadcast_to(effect.evaluate(zeros), count))
        matrices = np.moveaxis(np.array(weights), -1, 0)
        mean = (matrices @ normals.mean[..., None])[..., 0] + np.transpose(constants)
        factors = np.hstack([normals.cov_factor, matrices @ normals.cov_factor])
        return DenseNormals(np.hstack([normals.mean, mean]), factors)

    def members(self, normals: DenseNormals, variances: Values) -> WeightedNormals:
        """Return the variables given the equalities, weighted by the density of those at zero.

        `normals` holds the named coefficients at each value of the variances.
        """
        joined = self._joined(normals, variances)
        return joined.given(*matrix_form(self.local.equalities, range(joined.mean.shape[1])))

    def members_at(self, model: Hierarchy, points: Array) -> WeightedNormals:
        """Return the `members` at some points of a hierarchy, with their weights times its density."""
        normals, log_density = model.weighted_normals(points, self.positions)
        members, log_ties = self.members(normals, model.variances(points) if self.effects else {})
        return WeightedNormals(members, log_density + log_ties)

    def mass(self, mixture: Mixture, effort: Effort) -> Mass:
        """Return the mass under a mixture of `members`, whose average includes their weights."""
        if self.local.has_equality:
            return Mass(union_inside(mixture, self.local.regions, effort))
        if not self.local.parameters:
            return Mass(Estimate(0.0))
        return union_mass(mixture, self.local.regions, effort)
