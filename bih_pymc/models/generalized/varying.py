"""The effects of one grouping: their columns, their covariance and their PyMC variables."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

from bih_pymc.data.clusters import Grouping
from bih_pymc.data.design import dense
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array, Axis, Role, Variable
from bih_pymc.models.generalized.laws import HalfT, Law, Scales, Vine
from bih_pymc.models.generalized.likelihoods import sd_variable
from bih_pymc.models.naming import add_axes


@dataclass(frozen=True, eq=False)
class Varying:
    """Effects of centred predictors, so that an intercept's SD is that at the predictors' means."""

    grouping: Grouping
    suffix: str
    """What its variables' names end in, where a model has several groupings."""
    codes: NDArray[np.intp]
    columns: Array
    spreads: tuple[float, ...]
    """The size of each column, by which its SD's prior is scaled."""

    @classmethod
    def of(cls, grouping: Grouping, suffix: str, rows: NDArray[np.intp]) -> Self:
        """Centre and measure a grouping's columns, and keep some of their rows."""
        count = len(grouping.clusters.codes)
        columns = dense(grouping.varying, slice(0, count)) @ np.linalg.inv(grouping.centring)
        sizes = np.sqrt((columns**2).sum(axis=0) / (count - 1))
        if not sizes.all() or np.linalg.matrix_rank(columns / sizes, 1e-7) < len(sizes):
            raise DataError(
                f"The effects that vary between clusters are collinear: {listing(grouping.effects)}."
            )
        is_level = [block.number is None for block in grouping.varying for _ in block.labels]
        spreads = np.where(np.isin(columns, (0, 1)).all(axis=0) & is_level, 1.0, sizes)
        codes = grouping.clusters.codes[rows].astype(np.intp)
        return cls(grouping, suffix, codes, columns[rows], tuple(spreads.tolist()))

    @property
    def shape(self) -> tuple[int, int]:
        """The number of clusters, and of effects in each."""
        return len(self.grouping.clusters), len(self.spreads)

    @property
    def pairs(self) -> list[tuple[int, int, float]]:
        """The row and column of each partial correlation, and the shape of its beta prior."""
        pairs, start = [], 0
        for blocks in self.grouping.brackets:
            size = sum(len(block.labels) for block in blocks)
            pairs += [(start + i, start + j, (size - j) / 2) for i in range(size) for j in range(i)]
            start += size
        return pairs

    def root(self, sds: Iterator[Array], partials: Iterator[Array], library: ModuleType) -> Array:
        """Take this grouping's SDs and partial correlations, and return its covariance's Cholesky factor."""
        left = [next(sds) for _ in self.spreads]
        rows = [[0 * left[0] for _ in left] for _ in left]
        for i, j, _ in self.pairs:
            correlation = 2 * next(partials) - 1
            rows[i][j], left[i] = left[i] * correlation, left[i] * library.sqrt(1 - correlation**2)
        for i, rest in enumerate(left):
            rows[i][i] = rest
        return library.stack([library.stack(row, axis=-1) for row in rows], axis=-2)

    @cached_property
    def _triangle(self) -> Array:
        return np.linalg.qr(self.columns, mode="r") / len(self.columns) ** 0.5

    def variance(self, root: Array, library: ModuleType) -> Array:
        """Return the variance of a row's part of these effects, averaged over the rows."""
        return (library.matmul(self._triangle, root) ** 2).sum(axis=(-2, -1))

    def add(self, root: TensorVariable) -> TensorVariable:
        """Add the effects and their covariance to a PyMC model, and return each row's part."""
        model = pm.modelcontext(None)
        clusters = self.grouping.clusters
        effects = Axis(self.grouping.effects)
        names = [clusters.name, f"effect{self.suffix}", f"other_effect{self.suffix}"]
        cluster, *pair = add_axes(model, names, [clusters.axis, effects, effects])
        offsets = pm.Normal(f"u_offset{self.suffix}", dims=(cluster, pair[0]))
        root = pt.dot(np.linalg.inv(self.grouping.centring), root)
        pm.Deterministic(f"V{self.suffix}", root @ root.T, dims=pair)
        u = pm.Deterministic(f"u{self.suffix}", offsets @ root.T, dims=(cluster, pair[0]))
        codes, columns = pt.constant(self.codes), (self.columns @ self.grouping.centring).T
        return sum(u[:, k][codes] * (1 if (z == 1).all() else z) for k, z in enumerate(columns))

    def by_row(self, u: Array) -> Array:
        """Return each row's part, for some draws of the effects as the user has them."""
        return np.einsum("dik,ik->di", u[:, self.codes], self.columns @ self.grouping.centring)


def effect_laws(varying: Sequence[Varying], scales: Scales) -> list[Law]:
    """Return the priors of the SDs of all groupings, and of any partial correlations."""
    if not varying:
        return []
    sd = sd_variable("sd", Axis(tuple(x for each in varying for x in each.grouping.sd_labels)))
    spreads = tuple(spread for each in varying for spread in each.spreads)
    shapes = {
        f"{each.grouping.effects[j]} and {each.grouping.sd_labels[i]}": shape
        for each in varying
        for i, j, shape in each.pairs
    }
    axes = (Axis(tuple(shapes)),)
    partials = Variable("V_partials", axes, (0.0, 1.0), lends_labels=False, role=Role.NUISANCE)
    laws: list[Law] = [HalfT(sd, scales.effect_scale, scales.effect_df, spreads)]
    return [*laws, Vine(partials, tuple(shapes.values()))] if shapes else laws


def roots_of(
    varying: Sequence[Varying],
    sds: Iterable[Array],
    partials: Iterable[Array],
    library: ModuleType = np,
) -> list[Array]:
    """Return the Cholesky factor of each grouping's covariance, from all SDs and partial correlations."""
    each_sd, each_partial = iter(sds), iter(partials)
    return [each.root(each_sd, each_partial, library) for each in varying]
