"""A fitted model as a weighted linear regression, which is all that the checks need to know of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from bih_pymc.assumptions.predictors import Predictors
from bih_pymc.assumptions.sandwich import Sandwich, Units, sandwich_of
from bih_pymc.assumptions.variances import Kurtosis, kurtosis_of
from bih_pymc.data.design import Block, chunks, dense
from bih_pymc.hypotheses import Array
from bih_pymc.probability.constants import BATCH_SIZE

_MANY_ROWS = 200
"""With so many rows for each coefficient, leverages change no test, and finding them would double the work."""


class Pearson(NamedTuple):
    """The residuals of outcomes that are not normal, in the SDs that the model gives them."""

    residuals: Array
    kurtoses: Array
    """The excess kurtosis of each, by the model. It is infinite for a single trial, which has no dispersion."""
    of: str = "counts"


@dataclass(frozen=True, eq=False)
class WorkingRegression:
    """The last step of iteratively reweighted least squares, for n rows and p coefficients.

    Row i has the information `curvatures[i] * outer(x, x)` and the score `scores[i] * x`. Both include any
    sampling weight, and neither includes the row's count.
    """

    blocks: Sequence[Block]
    estimates: Array
    scores: Array
    curvatures: Array
    counts: Array
    """How many alike rows each one stands for."""
    weights: Array | None = None
    """Any sampling weights, with the mean 1."""
    is_continuous: bool = True
    """Whether the errors have a scale of their own, as normal ones do. Otherwise the outcome is discrete."""
    pearson: Pearson | None = None
    """Given for counts, whose variance can differ from the model's. That of a single binary answer cannot."""
    df: float = np.inf
    """The degrees of freedom of the errors' scale."""
    known_factor: Array | None = field(default=None, kw_only=True)
    """The `cov_factor`, if the fit has it."""
    known_leverages: Array | None = field(default=None, kw_only=True)
    known_residuals: Array | None = field(default=None, kw_only=True)
    """What the tests take for the `residuals`, if not the scores in their SDs."""
    known_kurtosis: Callable[[Array], Kurtosis] | None = field(default=None, kw_only=True)
    """What replaces `kurtosis`, where a row stands for scores that are not alike."""

    @cached_property
    def residuals(self) -> Array:
        """In the SDs that the model gives them."""
        return self._in_sds(slice(None)) if self.known_residuals is None else self.known_residuals

    def _in_sds(self, rows: slice | NDArray[np.intp]) -> Array:
        return self.scores[rows] / np.sqrt(self.curvatures[rows].clip(1e-300))

    @cached_property
    def predictors(self) -> Predictors:
        parts = np.split(self.estimates, np.cumsum([len(x.labels) for x in self.blocks])[:-1])
        has_slopes = any(block.number for block in self.blocks)
        terms = (block.times(part) for block, part in zip(self.blocks, parts, strict=True))
        return Predictors(self.blocks, self.counts, reduce(add, terms) if has_slopes else None)

    def kurtosis(self, variances: Array) -> Kurtosis:
        """Test the tails of the residuals, given the variance of each."""
        if self.known_kurtosis:
            return self.known_kurtosis(variances)
        return kurtosis_of(self.residuals / np.sqrt(variances), self.counts)

    @property
    def _chunks(self) -> list[slice]:
        return chunks(len(self.scores), BATCH_SIZE // len(self.estimates))

    @cached_property
    def cov_factor(self) -> Array:
        """A triangular factor of the inverse information. A cell without data gets the variance 1."""
        if self.known_factor is not None:
            return self.known_factor
        size, scales = len(self.estimates), np.sqrt(self.counts * self.curvatures)
        triangle = np.zeros((size, size))
        for chunk in self._chunks:
            rows = dense(self.blocks, chunk) * scales[chunk, None]
            triangle = np.linalg.qr(np.vstack([triangle, rows]), mode="r")
        unseen = np.diag(~triangle.any(axis=0))
        return solve_triangular(np.linalg.qr(np.vstack([triangle, unseen]), "r"), np.eye(size))

    def whitened(self, rows: slice | NDArray[np.intp]) -> Array:
        """Return the design of some rows, such that a row's information is its square."""
        if isinstance(rows, slice):
            design = dense(self.blocks, rows)
        else:
            design = dense([x.taking(rows) for x in self.blocks], slice(0, len(rows)))
        return design @ self.cov_factor * np.sqrt(self.curvatures[rows, None])

    @cached_property
    def leverages(self) -> Array:
        """The share of each row's variance that the fit takes up."""
        if self.known_leverages is not None:
            return self.known_leverages
        if self.counts.sum() > _MANY_ROWS * len(self.estimates):
            return np.full(len(self.scores), len(self.estimates) / self.counts.sum())
        return np.concatenate([(self.whitened(x) ** 2).sum(axis=1) for x in self._chunks]).clip(
            max=1
        )

    def sandwich(self, clusters: NDArray[np.integer] | None = None) -> Sandwich:
        """Return the sandwich over the rows, or over clusters of them, numbered from 0."""
        dispersion = 1.0
        if self.pearson:
            squares = float(self.counts @ self.pearson.residuals**2)
            df = float(self.counts @ (1 - self.leverages))
            dispersion = (squares + 1) / (df + 1)  # One more row by the model keeps it defined.
        batches = (
            self._rows(dispersion) if clusters is None else self._clusters(clusters, dispersion)
        )
        return sandwich_of(self.cov_factor, batches, dispersion)

    def _units(self, rows: slice | NDArray[np.intp], dispersion: float) -> Units:
        """Return some rows as units.

        A group of a discrete outcome may have no event at all, and so no residuals, though its estimate is
        most unsure. So the information of one event, at most, keeps the variance that the model gives it.
        """
        design, residuals = self.whitened(rows), self._in_sds(rows)
        variances = 1.0 if self.weights is None else self.weights[rows]
        units = Units(design, design * residuals[:, None], np.ones(len(design), np.intp))
        units = units._replace(counts=self.counts[rows], variances=variances)
        if self.is_continuous:
            return units
        shares = (np.vecdot(design, design) / self.curvatures[rows].clip(1e-300)).clip(max=1)
        kept = design.T * (shares * dispersion * units.counts * variances) @ design
        return units._replace(scores=units.scores * np.sqrt(1 - shares[:, None]), by_model=kept)

    def _rows(self, dispersion: float) -> Iterator[Units]:
        return (self._units(chunk, dispersion) for chunk in self._chunks)

    def _clusters(self, clusters: NDArray[np.integer], dispersion: float) -> Iterator[Units]:
        """Yield batches of whole clusters."""
        order, sizes = clusters.argsort(kind="stable"), np.bincount(clusters)
        sizes = sizes[sizes > 0]
        ends = sizes.cumsum()
        lasts = np.unique(np.searchsorted(ends, [chunk.stop for chunk in self._chunks]))
        batches = zip(np.split(order, ends[lasts]), np.split(sizes, lasts + 1), strict=True)
        for rows, each in batches:
            if len(rows):
                yield clustered(self._units(rows, dispersion), each)


def clustered(rows: Units, sizes: NDArray[np.intp]) -> Units:
    """Join consecutive units of one row each into clusters of some sizes."""
    starts, counts = sizes.cumsum() - sizes, np.broadcast_to(rows.counts, len(rows.design))
    design = rows.design * np.sqrt(counts[:, None])
    leverages = np.vecdot(design, design) + 1e-300
    variances = np.add.reduceat(leverages * rows.variances, starts) / np.add.reduceat(
        leverages, starts
    )
    scores = np.add.reduceat(rows.scores * counts[:, None], starts)
    return Units(design, scores, sizes, 1.0, variances, rows.by_model)
