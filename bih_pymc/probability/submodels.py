"""Sums over the submodels that respect marginality, for inclusion Bayes factors.

Every submodel's marginal likelihood is first approximated from the full model's estimates. Terms are
dropped one at a time, from the highest down, and a term can go only if all that contain it have gone.
While the submodels are few, that lists them all. Once they are many, each step keeps a random subset, and
weights its members by the inverse of their chance to be kept (Fearnhead & Clifford, 2003).

The caller then weighs some submodels exactly, chosen in the same way. In each sum, their weighted mean
ratio of the exact to the approximate value corrects the rest (Hajek's estimator).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from scipy.special import logsumexp, softmax

from bih_pymc.hypotheses import Array
from bih_pymc.probability.constants import BATCH_SIZE

type Masks = NDArray[np.bool_]

_MOST_LISTED = 2**15
"""The submodels of 15 terms without interactions. Five crossed factors have 7,580."""
_KEPT, _REPLICATES = 4096, 8
"""Past that, the submodels that each of several independent runs keeps. Their spread gives the error."""
_FLATTENING = 0.8
"""This power of the weights allows for the terms to come, which can raise a submodel that now looks poor."""
_SCALE_STEPS = 3
"""Of the search for a submodel's residual variance. The exact values correct what it leaves."""


@dataclass(frozen=True)
class NormalEvidence:
    """The estimates of q contrasts, with a centred normal prior, and errors of `df` degrees of freedom."""

    estimates: Array
    precision: Array
    prior_precision: Array
    df: float
    owners: NDArray[np.intp]
    """The term of each contrast."""

    @classmethod
    def of(
        cls, terms: Sequence[Array], estimates: Array, errors: Array, spread: Array, df: float
    ) -> Self:
        """Take each term's contrasts of some coefficients, and a factor of their prior covariance."""
        rows, owners = np.vstack(terms), np.repeat(range(len(terms)), [len(each) for each in terms])
        sds = np.linalg.norm(rows @ errors, axis=1, keepdims=True)
        precision, prior = (np.linalg.inv(x @ x.T) for x in (rows @ errors / sds, spread / sds))
        return cls(rows @ estimates / sds[:, 0], precision, prior, df, owners)

    def log_marginals(self, has_terms: Masks) -> Array:
        """Return those of some submodels (n, terms), up to one constant."""
        batches = np.array_split(has_terms, 1 + len(has_terms) * self.precision.size // BATCH_SIZE)
        return np.concatenate([self._of_batch(each[:, self.owners]) for each in batches])

    def _of_batch(self, is_free: Masks) -> Array:
        """Dropped terms add to the residual variance, which is a `scale` times that of the full model."""
        is_kept = is_free[:, :, None] & is_free[:, None]
        information = self.precision * is_kept
        prior = np.where(is_kept, self.prior_precision, np.eye(len(self.estimates)))
        scores, size = self.precision @ self.estimates, len(self.estimates)
        df, scales = min(self.df, 1e9), np.ones(len(is_free))
        for _ in range(_SCALE_STEPS if df < 1e9 else 1):
            used, totals = scales, information + scales[:, None, None] * prior
            fitted = np.linalg.solve(totals, (scores * is_free)[..., None])[..., 0]
            squares = (self.estimates @ scores - fitted @ scores).clip(0)
            scales = (df + squares) / (df + size)
        log_dets = np.linalg.slogdet(totals)[1] - np.linalg.slogdet(prior)[1] - size * np.log(used)
        return -(log_dets + (df + size) * np.log1p(squares / df)) / 2


class Submodels(NamedTuple):
    """Some submodels (n, terms), each with its approximate log marginal likelihood."""

    has_terms: Masks
    log_marginals: Array
    log_counts: Array
    """For how many like it each stands in each run, of shape (runs, n)."""

    @classmethod
    def of(
        cls, contains: Masks, log_marginals: Callable[[Masks], Array], rng: np.random.Generator
    ) -> Self:
        """List or sample them. `contains[a, b]` says that the term a contains the earlier term b."""
        if (listed := _listed(contains)) is not None:
            return cls(listed, log_marginals(listed), np.zeros((1, len(listed))))
        runs = [_run(contains, log_marginals, _KEPT, rng) for _ in range(_REPLICATES)]
        masks, firsts, places = np.unique(
            np.vstack([each[0] for each in runs]), axis=0, return_index=True, return_inverse=True
        )
        log_counts = np.full((len(runs), len(masks)), -np.inf)
        owners = np.repeat(range(len(runs)), [len(each[0]) for each in runs])
        log_counts[owners, places] = np.concatenate([each[2][0] for each in runs])
        return cls(masks, np.concatenate([each[1] for each in runs])[firsts], log_counts)

    @property
    def log_weights(self) -> Array:
        return (
            self.log_marginals + logsumexp(self.log_counts, axis=0) - np.log(len(self.log_counts))
        )

    def log_odds(self) -> tuple[Array, Array]:
        """Return the approximate log odds that each term is in the model, and their standard errors."""
        by_run = np.array(
            [logsumexp(_by_sum(self.has_terms, x + self.log_marginals), 0) for x in self.log_counts]
        )
        relative = np.subtract(*np.hsplit(softmax(by_run, axis=0) * len(by_run), 2))
        errors = relative.std(axis=0) / max(len(by_run) - 1, 1) ** 0.5
        return np.subtract(*np.split(logsumexp(by_run, axis=0), 2)), errors

    def corrections(
        self, chances: Array, chosen: NDArray[np.intp], exact: Array, errors: Array
    ) -> tuple[Array, Array]:
        """Return what the exact log marginals of a sample add to the `log_odds`, and the error of that."""
        logs = _by_sum(self.has_terms[chosen], self.log_weights[chosen] - np.log(chances[chosen]))
        corrected = logs + (exact - self.log_marginals[chosen])[:, None]
        before, after = (np.subtract(*np.hsplit(softmax(x, axis=0), 2)) for x in (logs, corrected))
        variances = (1 - chances[chosen]) @ (after - before) ** 2 + errors**2 @ after**2
        changes = logsumexp(corrected, axis=0) - logsumexp(logs, axis=0)
        return np.subtract(*np.split(changes, 2)), np.sqrt(variances)


def chances_of(has_terms: Masks, log_weights: Array, size: int) -> Array:
    """Return chances that add up to `size`, by each submodel's largest share in any sum that is wanted.

    The best submodel with each term, and the best without it, is sure to be taken.
    """
    logs = _by_sum(has_terms, log_weights)
    logs = logs[:, np.isfinite(logs).any(axis=0)]
    shares = softmax(logs, axis=0).max(axis=1).clip(1e-250)
    ranked = np.sort(shares)[::-1]
    # With the k largest at a chance of one, the others share what is left.
    multiples = (size - np.arange(len(ranked))) / ranked[::-1].cumsum()[::-1]
    fitting = np.flatnonzero(multiples * ranked <= 1)
    chances = (
        (shares * multiples[fitting[0]]).clip(max=1) if len(shares) > size else np.ones(len(shares))
    )
    chances[logs.argmax(axis=0)] = 1.0
    return chances


def _by_sum(has_terms: Masks, logs: Array) -> Array:
    """Spread the submodels' logs over the sums with each term, and then those without: (n, 2 * terms)."""
    return np.where(np.hstack([has_terms, ~has_terms]), logs[:, None], -np.inf)


def prior_log_odds(contains: Masks, rng: np.random.Generator) -> Array:
    """Return the `log_odds` (2, terms) if all submodels are alike. Unrelated terms are then independent."""
    found, labels = np.empty((2, len(contains))), connected_components(contains)[1]
    for own in labels == np.unique(labels)[:, None]:
        found[:, own] = Submodels.of(
            contains[np.ix_(own, own)], lambda x: np.zeros(len(x)), rng
        ).log_odds()
    return found


def _smaller(masks: Masks, contains: Masks, term: int) -> tuple[Masks, Masks]:
    """Return which submodels can drop a term, and those without it."""
    can_drop = ~masks[:, contains[:, term]].any(axis=1)
    return can_drop, masks[can_drop] & (np.arange(len(contains)) != term)


def _listed(contains: Masks) -> Masks | None:
    masks = np.ones((1, len(contains)), bool)
    for term in reversed(range(len(contains))):
        if len(masks := np.vstack([masks, _smaller(masks, contains, term)[1]])) > _MOST_LISTED:
            return None
    return masks


def _run(
    contains: Masks, log_marginals: Callable[[Masks], Array], most: int, rng: np.random.Generator
) -> tuple[Masks, Array, Array]:
    masks = np.ones((1, len(contains)), bool)
    logs, log_counts = log_marginals(masks), np.zeros(1)
    for term in reversed(range(len(contains))):
        can_drop, smaller = _smaller(masks, contains, term)
        masks, logs = np.vstack([masks, smaller]), np.append(logs, log_marginals(smaller))
        log_counts = np.append(log_counts, log_counts[can_drop])
        if len(masks) > most:
            chances = chances_of(masks, _FLATTENING * (logs + log_counts), most)
            # Systematic sampling keeps the number fixed, and spreads the sample over the earlier choices.
            order = np.lexsort(masks.T)
            steps = np.floor(np.append(0, chances[order].cumsum()) + rng.random())
            kept = order[np.diff(steps) > 0]
            masks, logs, log_counts = (
                masks[kept],
                logs[kept],
                log_counts[kept] - np.log(chances[kept]),
            )
    return masks, logs, log_counts[None]
