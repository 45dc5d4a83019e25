"""The integral over a model's effects within linear constraints on them, or outside those.

"Every person's effect is positive" (Haaf & Rouder, 2017) has one constraint for each cluster. Given a
point, its probability is a product over the blocks of `blocks.py`. At each point:

1. Take Laplace's normal for the effects, and read the constraints off as planes.
2. Unless each block is exactly normal and independent, replace the constraints by Gaussian sites, and take
   Newton steps under those. That expands the density where the constrained effects lie, and moves the
   other effects along. Draw the other effects from the normal that results.
3. Lay nodes over each block's normal within its planes (`normal/polytopes.py`), and sum its true density
   over them. For a normal block with one constraint, that is a normal probability.
4. Choose one node in each block by its weight, and correct by the model's density there. So whatever
   is approximate in the earlier steps adds variance, and no bias.

Outside the constraints, one of them is chosen by its chance of failing, and reversed. The draw is then
weighted by one over the number that it breaks (Owen, Maximov & Chertkov, 2019).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, softmax

from bih_pymc.hypotheses import Array
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.effects.blocks import Blocks, NonlinearError, Planes
from bih_pymc.probability.effects.conditional import ConditionalEffects, Evaluation
from bih_pymc.probability.effects.laplace import LaplaceApproximation
from bih_pymc.probability.kernels.matrices import factor_each, solve_each, solve_transposed_each
from bih_pymc.probability.normal.batches import LOG_TWO_PI
from bih_pymc.probability.normal.polytopes import Polytopes
from bih_pymc.probability.resampling import Weighted

_NEWTON_STEPS = 2
"""The first reaches the constraints, and the second corrects for the curvature there."""
_NODE_COUNTS = (1, 4, 8, 16, 32, 64, 128)
_BLOCK_VARIANCE = 0.2
"""What all blocks may add to the variance of a log weight. A variance v costs a factor exp(v) in points."""
_PILOT_DRAWS = 8
"""A variance is summed over all blocks, so a few draws of each give it well enough."""
_MOST_EXCESS = 20.0
"""The log of a factor that neither an approximation's error nor the density of an equality reaches."""
_WIDENING = 0.1
"""The nodes of one effect that is not normal reach so much further, to keep its weights bounded."""


class _Normals(NamedTuple):
    """Each block's move from some effects is `inv(lower.T) @ (centre + w)`, for a standard normal w."""

    lower: Array
    """The Cholesky factors of the precisions, of shape (n * c, q, q)."""
    centre: Array
    polytopes: Polytopes
    """The constraints on w."""

    @property
    def log_determinants(self) -> Array:
        return sum(np.log(self.lower[:, k, k]) for k in range(self.lower.shape[1]))  # type: ignore[return-value]


@dataclass
class _Expansion:
    """The effects' log density to second order around some effects, at n points."""

    blocks: Blocks
    conditional: ConditionalEffects
    at: Evaluation
    entries: Array
    """Those of the precision."""
    planes: Planes
    log_others: Array
    """One over the proposal's density of the other effects, as a logarithm."""

    def normals(self, widening: float = 1.0) -> _Normals:
        blocks, (slopes, slacks, origin, n_ties) = self.blocks, self.planes
        size = blocks.members.shape[1]
        lower = blocks.precisions(self.entries).reshape(-1, size, size)
        factor_each(lower)
        gradient = blocks.gathered(self.at.gradient)[:, :, None]
        solved = np.concatenate([gradient, slopes], axis=2).reshape(len(lower), -1, size).mT.copy()
        solve_each(lower, solved)
        centre, rows = solved[..., 0], solved[..., 1:].mT
        if self.at.effects is not origin:
            slacks = slacks + np.einsum(
                "ncrq,ncq->ncr", slopes, blocks.gathered(self.at.effects - origin)
            )
        slacks = slacks.reshape(len(lower), -1) + np.einsum("brq,bq->br", rows, centre)
        polytopes = Polytopes.of(widening * rows, slacks, n_ties)
        return _Normals(lower / widening, centre / widening, polytopes)

    def total(self, terms: Array) -> Array:
        """Add up a term of each block (n * c,), and the normals' constant, at each point."""
        sums = terms.reshape(len(self.entries), -1).sum(axis=1)
        return sums + self.log_others + self.blocks.is_member.sum() * LOG_TWO_PI / 2

    def stepped(self, added_gradient: Array | float, z: Array | None = None) -> "_Expansion":
        """Take a Newton step with sites for the constraints. With `z`, draw the other effects there."""
        blocks, pattern, (lower, centre, polytopes) = (
            self.blocks,
            self.blocks.dense_pattern,
            self.normals(),
        )
        precision, linear = polytopes.gaussian_sites()
        shape, size = (len(self.entries), *blocks.members.shape), centre.shape[1]
        pulls = np.matvec(lower, linear + np.matvec(precision, centre)).reshape(shape)
        tilted = (lower @ (np.eye(size) + precision) @ lower.mT).reshape(*shape, size)
        factors = pattern.factorized(blocks.with_precisions(self.entries, tilted))
        gradient = blocks.moved(self.at.gradient + added_gradient, pulls)[:, blocks.order]
        whitened, others = pattern.whitened(factors, gradient), len(blocks.order) - blocks.n_others
        log_others = (LOG_TWO_PI / 2 - np.log(pattern.diagonal(factors)[:, others:])).sum(axis=1)
        if z is not None:
            # The blocks come first in the factor, so this draws the others from their marginal.
            whitened[:, others:] += z
            log_others += np.vecdot(z, z) / 2
        effects = self.at.effects.copy()
        effects[:, blocks.order] += pattern.unwhitened(factors, whitened)
        at = self.conditional.evaluate(effects)
        return _Expansion(blocks, self.conditional, at, self.entries, self.planes, log_others)


class TruncatedEffects:
    """Integrates the effects out within the constraints of some blocks, or with `is_outside` beyond them."""

    def __init__(self, blocks: Blocks, is_outside: bool) -> None:
        self.blocks, self._is_outside, self._effects = blocks, is_outside, blocks.rows.effects
        self.nodes = 1
        """For each block. `tune` chooses them."""
        self._added_gradient: Array | float = 0.0

    @cached_property
    def batch_size(self) -> int:
        count, size = self.blocks.members.shape
        widest = count * size * max(size, self.blocks.constraints.shape[1] + 1)
        return max(min(self._effects.batch_size, BATCH_SIZE // (8 * widest)), 1)

    @property
    def is_exact(self) -> bool:
        """Whether `log_integrals` has no error, as for independent normal blocks of one inequality each."""
        blocks = self.blocks
        is_simple = blocks.constraints.shape[1] - blocks.n_ties <= 1 and not blocks.n_others
        return is_simple and self._effects.is_exact and blocks.are_normal

    @property
    def work(self) -> float:
        """About how many operations a point takes, beside the evaluations of the model."""
        (count, size), rows = self.blocks.members.shape, self.blocks.constraints.shape[1]
        return count * (300 + size**3 / 3 + self.nodes * 50 * size + 10 * (rows - 1) * rows * size)

    def _at_modes(self, points: Array, laplace: LaplaceApproximation) -> _Expansion:
        conditional, modes, factors, _, entries = laplace
        planes = self.blocks.planes(points, modes, 1 / conditional.pattern.diagonal(factors))
        at, zeros = conditional.evaluate(modes), np.zeros(len(points))
        return _Expansion(self.blocks, conditional, at, entries, planes, zeros)

    def _followed(self, expansion: _Expansion, laplace: LaplaceApproximation) -> _Expansion:
        """Take the Newton steps of step 2."""
        conditional = laplace.conditional
        if conditional.is_normal and not self.blocks.n_others:
            return expansion
        for step in range(_NEWTON_STEPS):
            expansion = expansion.stepped(self._added_gradient)
            if not (conditional.is_normal or step):
                sds = 1 / conditional.pattern.diagonal(laplace.factors)
                expansion.entries = conditional.precision(expansion.at, sds)
        return expansion

    @np.errstate(all="ignore")
    def log_integrals(self, points: Array) -> Array:
        """Return a smooth approximation to the log of the integral at each point."""
        laplace = self._effects.laplace(points)
        expansion = self._at_modes(points, laplace)
        log_whole = expansion.at.log_density + laplace.log_volumes
        if self._is_outside:  # As if the constraints failed independently.
            log_chances = _log_failures(expansion)
            rare = np.logaddexp.reduce(log_chances, axis=1)
            any_fails = np.log(-np.expm1(np.log1p(-np.exp(log_chances)).sum(axis=1)))
            return log_whole + np.where(rare < -20, rare, any_fails)
        expansion = self._followed(expansion, laplace)
        normals = expansion.normals()
        terms = np.vecdot(normals.centre, normals.centre) / 2 - normals.log_determinants
        logs = expansion.at.log_density + expansion.total(terms + normals.polytopes.log_masses())
        # A part cannot far exceed the whole. If it seems to, a precision was singular in floating point.
        excess = _MOST_EXCESS * (1 + self.blocks.rows.n_ties) + len(self.blocks.members)
        return np.where(logs < log_whole + excess, logs, -np.inf)

    @np.errstate(all="ignore")
    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        """Return a draw of the effects (n, m), whose weight estimates the integral without bias."""
        expansion, log_weights = self._drawn_others(points, rng)
        moves, changes, log_terms = self._summed(expansion, rng)
        effects = self.blocks.moved(expansion.at.effects, moves)
        log_weights += expansion.total(log_terms - changes)
        log_weights += expansion.conditional.evaluate(effects).log_density
        slacks = self.blocks.rows.slacks(points, effects)[:, self.blocks.rows.n_ties :]
        failures = (~(slacks > 0)).sum(axis=1)
        is_kept = failures > 0 if self._is_outside else failures == 0
        # Rounding puts a rare draw on the wrong side, and a boundary that bends puts many there.
        if softmax(np.fmax(log_weights, -1e300)) @ ~is_kept > 0.1 and (~is_kept).mean() > 0.5:
            raise NonlinearError("The boundary of a constraint bends with the random effects.")
        return Weighted(effects, np.where(is_kept, log_weights - np.log(failures.clip(1)), -np.inf))

    def _drawn_others(self, points: Array, rng: np.random.Generator) -> tuple[_Expansion, Array]:
        """Take steps 1 and 2. The second result is one over the chance of any reversed constraint."""
        laplace = self._effects.laplace(points)
        expansion, log_weights = self._at_modes(points, laplace), np.zeros(len(points))
        if self._is_outside:
            expansion.planes, log_weights = self._one_reversed(expansion, rng)
        expansion = self._followed(expansion, laplace)
        if self.blocks.n_others:
            z = rng.standard_normal((len(points), self.blocks.n_others))
            expansion = expansion.stepped(self._added_gradient, z)
        return expansion, log_weights

    def _one_reversed(
        self, expansion: _Expansion, rng: np.random.Generator
    ) -> tuple[Planes, Array]:
        logs, (slopes, slacks, origin, _) = (
            np.fmax(_log_failures(expansion), -1e300),
            expansion.planes,
        )
        chances = softmax(logs, axis=1)
        if not expansion.conditional.is_normal or self.blocks.n_others:
            # The chances are rough then, so half of the choices follow flatter ones.
            chances = (chances + softmax(logs / 3, axis=1)) / 2
        every, chosen = np.arange(len(chances)), _chosen(chances, rng)
        block, row = np.divmod(chosen, slacks.shape[2])
        planes = Planes(np.zeros_like(slopes[:, :, :1]), np.ones_like(slacks[:, :, :1]), origin, 0)
        planes.slopes[every, block, 0] = -slopes[every, block, row]
        planes.slacks[every, block, 0] = -slacks[every, block, row]
        return planes, -np.log(chances[every, chosen])

    def _summed(
        self, expansion: _Expansion, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Take step 3. Return each block's chosen move, the change in its log density, and its log integral."""
        blocks, is_normal = self.blocks, expansion.conditional.is_normal
        count, (n_blocks, size) = len(expansion.entries), blocks.members.shape
        is_widened = not is_normal and self.nodes > 1
        normals = expansion.normals(1 + _WIDENING / size**0.5 if is_widened else 1.0)
        w, log_weights = normals.polytopes.nodes(self.nodes, rng)
        if not blocks.is_member.all():
            w *= np.tile(blocks.is_member, (count, 1))[:, None]
        moves, squares = normals.centre[:, None] + w, np.einsum("bkq,bkq->bk", w, w)
        solve_transposed_each(normals.lower, moves)
        if is_widened:
            by_node = moves.reshape(count, n_blocks, self.nodes, size)
            zeros, conditional = np.zeros_like(expansion.at.effects), expansion.conditional
            steps = [blocks.moved(zeros, by_node[:, :, k]) for k in range(self.nodes)]
            changes = conditional.block_changes(expansion.at, steps, blocks.sums).reshape(
                squares.shape
            )
        else:
            changes = (np.vecdot(normals.centre, normals.centre)[:, None] - squares) / 2
        logs = np.fmax(log_weights + changes + squares / 2, -1e300)
        chosen, log_sums = (slice(None), 0), logs[:, 0]
        if self.nodes > 1:
            shares = np.exp(logs - (top := logs.max(axis=1))[:, None])
            chosen = np.arange(len(logs)), _chosen(shares, rng)  # type: ignore[assignment]
            log_sums = top + np.log(shares.mean(axis=1))
        log_sums = log_sums - normals.log_determinants
        return moves[chosen].reshape(count, n_blocks, size), changes[chosen], log_sums

    @np.errstate(all="ignore")
    def tune(self, point: Array) -> None:
        """Choose the fewest nodes that keep the weights even near a point, and find the others' shift."""
        rng, laplace = np.random.default_rng(0), self._effects.laplace(point[None])
        conditional = laplace.conditional
        if self.blocks.n_others and not conditional.is_normal:
            # Skewness in the many blocks adds up to a shift of the others. Pairs of draws show it.
            many = laplace.taking(np.zeros(8 * _PILOT_DRAWS, np.intp))
            steps = conditional.pattern.unwhitened(
                many.factors, rng.standard_normal(many.modes.shape)
            )
            ends = [many.conditional.evaluate(many.modes + x).gradient for x in (steps, -steps)]
            self._added_gradient = np.nan_to_num(np.mean(ends, axis=(0, 1)))
        expansion, _ = self._drawn_others(point[None], rng)
        for nodes in _NODE_COUNTS[not conditional.is_normal :]:
            self.nodes = nodes
            logs = [self._summed(expansion, rng)[2] for _ in range(_PILOT_DRAWS)]
            if np.var(logs, axis=0, ddof=1).sum() < _BLOCK_VARIANCE:
                break


def _log_failures(expansion: _Expansion) -> Array:
    """Return about the log chance that each constraint fails, of shape (n, c * r)."""
    return log_ndtr(expansion.normals().polytopes.lower).reshape(len(expansion.entries), -1)


def _chosen(shares: Array, rng: np.random.Generator) -> Array:
    """Choose a column of each row, in proportion to its share."""
    sums = shares.cumsum(axis=1)
    return np.asarray((sums < rng.random((len(sums), 1)) * sums[:, -1:]).sum(axis=1))
