"""The prior mass of one constraint on each of many clusters, such as "everyone's effect is positive".

Given the coefficients and the SDs, the clusters are independent and each constraint has a normal
probability. Clusters with the same constraint and predictors have the same one, so the mass is the
prior mean of a few powers, such as `Phi(beta / sd) ** N`. Its cost does not grow with the clusters.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import log_ndtr

from bih_pymc.hypotheses import Array, Expression, Hypothesis, Region, parameters_of
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.estimate import Effort, Estimate, Mass, Route
from bih_pymc.probability.slacks import sparse_form

if TYPE_CHECKING:
    from bih_pymc.models.generalized.density import PriorDensity

_FIRST_DRAWS, _MOST_DRAWS = 8_000, 200_000
"""The first tell how many are needed. A mass that needs more than the most is rare, and is left to sampling."""


class _Kinds(NamedTuple):
    """The distinct constraints `fixed @ coefficients + random @ effects + constants > 0`, with their counts."""

    grouping: int
    fixed: Array
    random: Array
    constants: Array
    counts: Array


def _kinds(density: "PriorDensity", rows: list[Expression]) -> _Kinds | None:
    """Return None unless each row is on the effects of another cluster, all of one grouping."""
    spec, clusters, named = density.spec, density.spec.cluster_coefficients, parameters_of(rows)
    assert clusters is not None
    if any(row.calls for row in rows) or any(clusters.n_fixed <= k < clusters.start for k in named):
        return None
    own = sparse.eye_array(clusters.start, clusters.matrix.shape[1], format="csr")
    weights, constants = sparse_form(rows, range(clusters.positions.stop))
    matrix = weights @ sparse.vstack([own, clusters.matrix])
    fixed, entries = matrix[:, : clusters.n_fixed].toarray(), matrix[:, clusters.n_fixed :].tocoo()
    shapes = [each.shape for each in spec.random_effects] or [(entries.shape[1], 1)]
    starts = np.cumsum([0, *map(math.prod, shapes)])
    if len(groupings := np.unique(np.searchsorted(starts, entries.col, "right") - 1)) != 1:
        return None
    grouping = int(groupings[0])
    cluster, term = np.divmod(entries.col - starts[grouping], shapes[grouping][1])
    if (
        not len(set(zip(entries.row, cluster, strict=True)))
        == len(set(cluster))
        == len(set(entries.row))
        == len(rows)
    ):
        return None
    random = np.zeros((len(rows), shapes[grouping][1]))
    scales = spec.random_effects[grouping].scales[cluster] if spec.random_effects else 1
    random[entries.row, term] = entries.data * scales
    distinct, counts = np.unique(
        np.column_stack([fixed, random, constants]), axis=0, return_counts=True
    )
    fixed, random = np.hsplit(distinct[:, :-1], [clusters.n_fixed])
    return _Kinds(grouping, fixed, random, distinct[:, -1], counts)


def product_mass(density: "PriorDensity", hypothesis: Hypothesis, effort: Effort) -> Mass | None:
    """Return the prior mass of a hypothesis of that form; None for any other, or if the mass is too rare."""
    spec, clusters = density.spec, density.spec.cluster_coefficients
    assert clusters is not None
    if hypothesis.has_equality or len(hypothesis.regions) > 1:
        return None
    is_shared = {row: max(row.parameters) < clusters.start for row in hypothesis.regions[0].rows}
    shared = Region.of([row for row in is_shared if is_shared[row]])
    if (kinds := _kinds(density, [row for row in is_shared if not is_shared[row]])) is None:
        return None

    def chances(size: int) -> Array:
        points = density.prior_points(effort.rng, size)
        coefficients, others = density.parameters_at(points)
        factors = others[:, :1, None]
        if spec.random_effects:
            centred = spec.covariances(spec.by_variable(others)).factors[kinds.grouping]
            factors = spec.random_effects[kinds.grouping].uncentred(centred, np)
        sds = np.linalg.norm(kinds.random @ factors, axis=2)
        products = np.exp(
            log_ndtr((coefficients @ kinds.fixed.T + kinds.constants) / sds) @ kinds.counts
        )
        return (
            products * shared.holds(dict(enumerate(density.values(points).T)))
            if shared.rows
            else products
        )

    drawn, needed = np.empty(0), float(_FIRST_DRAWS)
    while len(drawn) < needed:
        drawn = np.append(drawn, chances(min(_FIRST_DRAWS, BATCH_SIZE // kinds.random.size)))
        mean = drawn.mean()
        if min(mean, 1 - mean) * len(drawn) < 1:
            return None
        needed = max(drawn.var() / (mean * (1 - mean) * effort.aim) ** 2, _FIRST_DRAWS)
        if needed > _MOST_DRAWS:
            return None
    inside = Estimate(
        math.log(mean), float(drawn.std()) / mean / len(drawn) ** 0.5, frozenset({Route.AVERAGED})
    )
    return Mass(inside, inside.complement())
