"""The default prior of correlations, resolved for each set of hypotheses that share a correlation.

LKJ(1) is the distribution of the correlations that k + 1 people would show in k unrelated columns.
Under it the signs of `r[y, :]` are independent. Their estimates are not, if the other columns are
related, and so noise would pass for evidence. The default is therefore the distribution of the
correlations that so many people would show under the null that is nearest to the data:

1. The centre is the best-fitting matrix of each group that lies on the boundaries of all
   constraints. What no constraint restricts, such as the correlations among the other columns or
   the common value of a tie, stays at the data.
2. The covariances have a Wishart distribution around it, with k + 1 degrees of freedom. The tested
   correlations then depend on each other a priori as their estimates do. If the centre has no
   correlations, this is LKJ(1).
3. Where ties or ranges hold more than three contrasts, `width_factor` raises the degrees of freedom.

`centre` and `estimates` hold the entries of a `MatrixBlock`, and `sizes` each group's degrees of freedom.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag, null_space, orth

from bih_pymc.hypotheses import (
    Array,
    Expression,
    Hypothesis,
    linked,
    matrix_form,
    parameter,
    parameters_of,
)
from bih_pymc.hypotheses.expressions import linear_rows
from bih_pymc.hypotheses.relations import range_edges
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.models.correlations.feasibility import inner_entries
from bih_pymc.models.correlations.matrices import (
    MatrixBlock,
    below,
    entries_of,
    pair_products,
    unit_covariances,
)
from bih_pymc.models.correlations.posterior import MOST_CORRELATIONS
from bih_pymc.models.correlations.prior import CentredCorrelations, ColumnsPrior, LinkedSetPrior
from bih_pymc.models.correlations.summary import CorrelationSummary
from bih_pymc.priors.correlations import LKJ
from bih_pymc.priors.many_contrasts import MOST_GAIN, SMALL_TIE, NormalContrasts, width_reaching
from bih_pymc.priors.prior import PriorRule, PriorRules, Resolution
from bih_pymc.priors.unresolved import UnresolvedDefault
from bih_pymc.probability.newton import Indices, NewtonSteps, newton_ascent

_TIE_WEIGHT = 1e4
"""Where boundaries conflict, least squares with this weight meets those of ties to eight digits."""
_NEGLIGIBLE = 1e-6
"""A change of a correlation, or an eigenvalue, that is far below the standard error of any sample."""
_MOST_GAIN = MOST_GAIN / 2
"""A far group also moves the centre, by which a tie gains up to half as much again."""


def _default(
    _: UnresolvedDefault, summary: CorrelationSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    named = [each for each in hypotheses if each.parameters]
    # Hypotheses on more than the correlations are weighed in the PyMC model of all columns.
    if not named or named_positions(named)[-1] >= len(summary.parameters.names):
        return Resolution(ColumnsPrior(1.0, summary.columns.labels))
    sets = linked(each.parameters for each in named)
    first, *others = (_prior_of_set(summary, [named[k] for k in members]) for members in sets)
    if not others and first.is_lkj and first.eta == 1:
        return Resolution(ColumnsPrior(1.0, first.columns))
    return Resolution(CentredCorrelations((first, *others)))


def _lkj(prior: LKJ, summary: CorrelationSummary, hypotheses: Sequence[Hypothesis]) -> Resolution:
    return Resolution(ColumnsPrior(prior.eta, summary.named_columns(hypotheses)))


CORRELATION_RULES: PriorRules = {
    UnresolvedDefault: PriorRule(_default),
    CentredCorrelations: PriorRule(CentredCorrelations.checked),
    LKJ: PriorRule(_lkj),
    ColumnsPrior: PriorRule(ColumnsPrior.checked),
}


def _prior_of_set(summary: CorrelationSummary, hypotheses: Sequence[Hypothesis]) -> LinkedSetPrior:
    """Follow the three steps at the top of this module."""
    positions = named_positions(hypotheses)
    block = MatrixBlock.named(positions, summary.size)
    groups, size = list(block.groups), len(block.columns)
    dfs = np.full(len(summary.groups), size + 1.0)
    centres = np.zeros((len(dfs), math.comb(size, 2)))
    # A single correlation keeps the uniform prior of the literature. Too many are refused later.
    if 1 < len(block.positions) <= MOST_CORRELATIONS:
        likelihoods = [summary.likelihoods[k].of_columns(list(block.columns)) for k in groups]
        (estimates,) = entries_of(np.array([[each.estimate for each in likelihoods]]))
        sizes = np.array([each.df for each in likelihoods])
        start, free = _on_boundaries(block, hypotheses, estimates)
        # Rounding makes tied correlations equal and zeros zero. Adding 0 drops the sign of a zero.
        centre = _best_fit(block, block.matrices(estimates), sizes, start, free).round(9) + 0
        centres[groups] = centre.reshape(len(groups), -1)
        dfs[groups] /= _widths(block, hypotheses, centre, estimates, sizes) ** 2
    return LinkedSetPrior(
        summary.named_columns(hypotheses),
        frozenset(summary.parameters.names[k] for k in positions),
        tuple(dfs.tolist()),
        tuple(map(tuple, centres.tolist())),
        has_one_width=not np.ptp(dfs[groups]),
    )


def _linear(rows: Sequence[Expression]) -> list[Expression]:
    """Return the linear rows, and in place of the others each correlation that they name."""
    curved = parameters_of(row for row in rows if row.calls)
    return [*(row for row in dict.fromkeys(rows) if not row.calls), *map(parameter, curved)]


def _on_boundaries(
    block: MatrixBlock, hypotheses: Sequence[Hypothesis], estimates: Array
) -> tuple[Array, Array]:
    """Return entries on the boundaries that make valid matrices, and the free directions as columns."""
    ties = _linear([tie for each in hypotheses for tie in each.ties])
    edges = _linear([row for each in hypotheses for region in each.regions for row in region.rows])
    matrix, constants = matrix_form([*ties, *edges], block.positions)
    weights = np.repeat([_TIE_WEIGHT, 1.0], [len(ties), len(edges)])
    weights /= np.linalg.norm(matrix, axis=1)
    point = np.linalg.lstsq(matrix * weights[:, None], -constants * weights)[0]
    tested = orth(matrix.T)
    free = null_space(tested.T)
    for start in (point + free @ (free.T @ estimates), point):
        if np.linalg.eigvalsh(block.matrices(start)).min() > _NEGLIGIBLE:
            return start, free
    moves = dict(enumerate(map(parameter, block.positions)))
    rows = [row.substitute(moves) for row in linear_rows(tested.T, -tested.T @ point)]
    inner = inner_entries(block, rows)
    # No matrix may lie on all boundaries at once, as for `r > -0.5` among five columns.
    return np.zeros(len(point)) if inner is None else inner, free


def _best_fit(
    block: MatrixBlock, observed: Array, sizes: Array, start: Array, free: Array
) -> Array:
    """Maximise the normal likelihood of each group's `observed` matrix along the free directions."""
    pairs = below(len(block.columns))

    def log_likelihood(entries: Array) -> float:
        matrices = block.matrices(entries)
        if (values := np.linalg.eigvalsh(matrices)).min() <= 0:
            return -np.inf
        traces = np.trace(np.linalg.solve(matrices, observed), axis1=1, axis2=2)
        return -float(sizes @ (np.log(values).sum(axis=1) + traces)) / 2

    def scoring_step(_: Indices, points: Array) -> NewtonSteps:
        """Take the expected information for the Hessian, and measure the step in correlations."""
        inverses = np.linalg.inv(block.matrices(points[0]))
        score = sizes[:, None] * (inverses @ observed @ inverses - inverses)[:, *pairs]
        information = block_diag(*(sizes[:, None, None] * pair_products(inverses, *pairs)))
        step = free @ np.linalg.solve(free.T @ information @ free, free.T @ score.ravel())
        # The last step gets no line search, and could leave a nearly singular matrix indefinite.
        lengths = np.abs([step]).max(axis=1)
        return NewtonSteps(np.where(lengths < _NEGLIGIBLE, 0.0, step[None]), lengths)

    def log_likelihoods(_: Indices, points: Array) -> Array:
        return np.apply_along_axis(log_likelihood, 1, points)

    return newton_ascent(start[None], scoring_step, log_likelihoods, _NEGLIGIBLE)[0]


def _widths(
    block: MatrixBlock,
    hypotheses: Sequence[Hypothesis],
    centre: Array,
    estimates: Array,
    sizes: Array,
) -> Array:
    """Return the share of its usual width that each group's prior keeps.

    All ties together set one width. A far group in one of them must not favour another, so the groups
    of a tie get less where that would gain over `_MOST_GAIN` times what it does alone.
    """
    narrow = [_linear([*each.ties, *range_edges(each)]) for each in hypotheses]
    ties = [orth(matrix_form(rows, block.positions)[0].T).T for rows in narrow if rows]
    if not (large := [tie for tie in ties if len(tie) > SMALL_TIE]):
        return np.ones(len(sizes))
    # Fisher's z is taken as normal. Its variance is 1 / (n - 3), and `sizes` are n - 1.
    deviations = (np.arctanh(estimates) - np.arctanh(centre)) * (1 - centre**2)
    units = np.linalg.cholesky(unit_covariances(block.matrices(centre)))
    errors = block_diag(*(units / np.maximum(sizes - 2, 1)[:, None, None] ** 0.5))
    usual = block_diag(*units) / (len(block.columns) + 1) ** 0.5

    def contrasts(rows: Array) -> NormalContrasts:
        whitener = np.linalg.solve(np.linalg.cholesky(rows @ errors @ (rows @ errors).T), rows)
        return NormalContrasts.of(whitener @ deviations, whitener @ usual)

    together = contrasts(orth(np.vstack(ties).T).T)
    widths = np.full(len(sizes), together.width_factor(max(map(len, large))))
    for tie in large:
        alone = contrasts(tie)
        widest = width_reaching(
            alone.log_marginal, alone.allowed_log_marginal - math.log(_MOST_GAIN)
        )
        is_named = (np.abs(tie) > _NEGLIGIBLE).reshape(len(tie), len(sizes), -1).any(axis=(0, 2))
        widths[is_named] = np.minimum(widths[is_named], widest)
    return widths
