"""The sandwich estimate of the coefficients' covariance, with its degrees of freedom.

All is in *whitened* coordinates, in which the model's own covariance is the identity. The data fall into
independent *units*, which are rows or clusters. Unit g has the score u and the information P, and the
informations add up to the identity. The sandwich is then the sum over the units of

    A u u' A + P^5,  with A = (I + P + P^2 + P^3)^(1/2).

The factor makes up for the fitted coefficients as HC2 and CR2 do (Bell & McCaffrey, 2002), with which
it agrees to third order in the leverage P. The last term gives the model's own variance to a unit that
is fitted exactly, where those would divide by zero. The sum is unbiased if the model is right.

The degrees of freedom of some contrasts are those of a Wishart distribution with the same total variance
as their sandwich would have under the model (Tipton & Pustejovsky, 2015).
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array

_MOST_STAND_IN = 0.3
"""Two groups with two clusters each give 0.06. It takes a cluster with about 80% of the information."""
_SLIGHT = 1e-3
"""A smaller leverage changes the sandwich by under 0.1%, and leaves over a thousand degrees of freedom."""


class Units(NamedTuple):
    """Some G units, whose m rows in all are sorted by unit."""

    design: Array
    """Of shape (m, p), whitened. A unit's information is `x.T @ x` for its rows x."""
    scores: Array
    """Of shape (G, p), whitened."""
    sizes: NDArray[np.intp]
    """The number of rows in each unit."""
    counts: Array | float = 1.0
    """How many alike and independent units each one stands for."""
    variances: Array | float = 1.0
    """The variance of each score over its information, if the model is right. Sampling weights set it."""
    by_model: Array | float = 0.0
    """A part (p, p) of the sandwich that the model gives, and that the scores lack."""


@dataclass(frozen=True, eq=False)
class Sandwich:
    """An estimate of a covariance, beside that of the model."""

    cov_factor: Array
    """F, of shape (p, p). The model's covariance is `F @ F.T`."""
    ratio: Array
    """M, of shape (p, p). The estimate is `F @ M @ F.T`."""
    influences: Sequence[Array] = ()
    """Arrays of shape (units, r, p). A unit's rows x give it the share `x.T @ x` in the estimate's error."""
    expected: Array | None = None
    """The mean of the `ratio` if the model is right, where sampling weights make it no identity."""
    df: float = math.inf
    """The degrees of freedom of any further error that all contrasts share."""
    units: float = math.inf
    """The number of clusters. The estimate is singular in so many contrasts."""
    stand_in: Array | None = None
    """The part of the `ratio` that the model gives, for units that are fitted almost exactly."""
    is_floored: bool = False
    """Whether it was raised to the model's covariance, wherever it was below that."""
    in_model: "Sandwich | None" = None
    """The part whose error the model has too, as a mixed model has that of its random effects."""

    def inverse_df(self, contrasts: Array) -> float:
        """Return one over the degrees of freedom of q independent contrasts, of shape (q, p)."""
        whitened = (contrasts @ self.cov_factor).T
        axes = np.linalg.qr(whitened)[0]
        if self.expected is not None:
            axes = axes @ np.linalg.inv(np.linalg.cholesky(axes.T @ self.expected @ axes)).T
        variance = 0.0
        for rows in (each @ axes for each in self.influences):
            # Both products have the eigenvalues of the unit's share, so take the smaller.
            gram = rows @ rows.mT if rows.shape[1] < rows.shape[2] else rows.mT @ rows
            variance += float((np.linalg.trace(gram) ** 2).sum() + (gram**2).sum())
        own = variance / (len(contrasts) * (len(contrasts) + 1)) + 1 / self.df
        return own - self.in_model.inverse_df(contrasts) if self.in_model else own

    def require_enough_clusters(self, contrasts: Array) -> None:
        """Refuse independent contrasts (q, p) whose error the clusters cannot show."""
        if len(contrasts) >= self.units:
            raise ModelError(
                f"A hypothesis has {len(contrasts)} equalities, which {self.units} clusters are too few to "
                "test together. Test fewer, or model the clusters with multilevel()."
            )
        axes = np.linalg.qr((contrasts @ self.cov_factor).T)[0]
        if (
            self.units < math.inf
            and self.stand_in is not None
            and np.linalg.eigvalsh(axes.T @ self.stand_in @ axes)[-1] > _MOST_STAND_IN
        ):
            raise ModelError(
                "A hypothesis rests on a group that has a single cluster, so its effect cannot be told from "
                "that cluster's own. Each compared group needs at least two clusters."
            )

    def without_chance_lows(self) -> "Sandwich":
        """Raise the variances that are below the model's, by the share of their spread that chance explains.

        Among many small groups, some have almost no variance by chance, and would decide a joint test.
        The share is that of James & Stein (1961), and so is nil for up to three coefficients.
        """
        values, axes = np.linalg.eigh(self.ratio)
        size, logs = len(values), np.log(values.clip(1e-8))
        if size <= 3:
            return self
        chance: float = self.inverse_df(np.linalg.inv(self.cov_factor)) * (size + 1) * (size - 3)
        share = chance / max(float(logs @ logs), chance, 1e-300)
        return replace(self, ratio=axes * (values + share * (1 - values).clip(0)) @ axes.T)


def sandwich_of(cov_factor: Array, batches: Iterable[Units], dispersion: float = 1.0) -> Sandwich:
    """Add up the units of some batches. `dispersion` scales the model's variance where it stands in."""
    size = len(cov_factor)
    ratio, expected, influences = np.zeros((size, size)), np.zeros((size, size)), list[Array]()
    rest, stand_in = np.eye(size), np.zeros((size, size))
    for design, unit_scores, sizes, unit_counts, unit_variances, by_model in batches:
        counts, variances = (np.broadcast_to(x, len(sizes)) for x in (unit_counts, unit_variances))
        scores, starts = unit_scores.copy(), sizes.cumsum() - sizes
        leverages = np.add.reduceat(np.einsum("ij,ij->i", design, design), starts)
        for units, rows in _by_size(design, starts, sizes, np.flatnonzero(leverages > _SLIGHT)):
            _, singular, axes = np.linalg.svd(rows, full_matrices=False)
            each, along = (singular**2).clip(max=1), np.matvec(axes, scores[units])
            factors = (1 + each) * (1 + each**2)
            scores[units] += np.vecmat((np.sqrt(factors) - 1) * along, axes)
            shares = (dispersion * counts * variances)[units, None] * each**5
            stand_ins = np.concatenate(np.sqrt(shares)[..., None] * axes)
            stand_in += stand_ins.T @ stand_ins
            # This is the fourth root of a unit's squared share, less what the fit and the model take.
            shares = (
                counts[units, None] * (1 - each) * (factors * each * variances[units, None]) ** 2
            )
            influences.append(shares[..., None] ** 0.25 * axes)
        ratio += scores.T * counts @ scores + by_model
        expected += design.T * (counts * variances).repeat(sizes) @ design
        rest -= design.T * counts.repeat(sizes) @ design
    # What information the units lack keeps the model's variance, as that of a cell without data does.
    return Sandwich(
        cov_factor, ratio + stand_in + rest, influences, expected + rest, stand_in=stand_in
    )


def _by_size(
    design: Array, starts: NDArray[np.intp], sizes: NDArray[np.intp], chosen: NDArray[np.intp]
) -> Iterator[tuple[NDArray[np.intp], Array]]:
    """Yield the chosen units that have the same number of rows r, with those rows (units, r, p)."""
    for size in np.unique(sizes[chosen]):
        units = chosen[sizes[chosen] == size]
        yield units, design[starts[units, None] + np.arange(size)]


def matrix_power(matrix: Array, power: float) -> Array:
    """Return a power of a symmetric matrix, whose eigenvalues are taken to be at least 1e-8.

    That floor stands for an estimate without any error, and leaves the inverse half of its digits.
    """
    values, axes = np.linalg.eigh(matrix)
    return axes * values.clip(1e-8) ** power @ axes.T
