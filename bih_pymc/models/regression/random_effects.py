"""The random effects of one grouping: their columns, their covariance and their PyMC variables.

The covariance is built from an SD for each effect and the partial correlations within each bracket of
the formula. The SDs have half-t priors, and the correlations of a bracket are LKJ(1).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

from bih_pymc.data.choices import ChoiceGrouping
from bih_pymc.data.clusters import Grouping
from bih_pymc.data.design import dense
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array, Axis, Role, Variable
from bih_pymc.models.naming import add_axes
from bih_pymc.models.regression.likelihood import Likelihood
from bih_pymc.models.regression.parameter_priors import (
    HalfT,
    Hyperparameters,
    ParameterPrior,
    PartialCorrelations,
    sd_variable,
)


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """Effects of centred predictors, so that an intercept's SD is that at the predictors' means."""

    grouping: Grouping
    suffix: str
    """What its variables' names end in, where a model has several groupings."""
    codes: NDArray[np.intp]
    """The cluster of each row."""
    columns: Array
    """The centred predictors times the `scales`, of the shape (rows, effects)."""
    predictor_sds: tuple[float, ...]
    """The size of each column, by which its SD's prior is scaled."""

    scales: Array
    """What multiplies each cluster's effects. It is 1 but for sampling weights.

    A cluster of weight w counts w times, and so does the prior of its effects (Pfeffermann et al., 1998).
    Their SD is therefore divided by the root of w.
    """
    shared: "RandomEffects | None" = None
    """In a choice among categories, the effects whose covariance each contrast of those has."""

    @classmethod
    def of(cls, grouping: Grouping, has_others: bool, likelihood: Likelihood) -> Self:
        """Centre and measure a grouping's columns."""
        codes, weights, shared = grouping.clusters.codes.astype(np.intp), grouping.weights, None
        if isinstance(grouping, ChoiceGrouping):
            firsts = np.arange(0, len(codes), likelihood.rows_each)
            shared = cls.of(grouping.plain, has_others, likelihood.taking(firsts))
        columns = dense(grouping.varying, slice(0, len(codes))) @ np.linalg.inv(grouping.centring)
        sizes = np.sqrt(weights @ columns**2 / (weights.sum() - 1))
        if not sizes.all() or np.linalg.matrix_rank(columns / sizes, 1e-7) < len(sizes):
            raise DataError(
                f"The effects that vary between clusters are collinear: {listing(grouping.effects)}."
            )
        is_level = [block.number is None for block in grouping.varying for _ in block.labels]
        predictor_sds = np.where(np.isin(columns, (0, 1)).all(axis=0) & is_level, 1.0, sizes)
        scales = np.ones(len(grouping.clusters))
        if likelihood.weights is not None:
            means = np.bincount(codes, likelihood.multipliers) / np.bincount(
                codes, likelihood.frequencies
            )
            scales = np.sqrt(means.mean() / means)
        name = grouping.clusters.name.replace(":", "_").replace("/", "_")
        suffix = f"_{name}" if has_others else ""
        return cls(
            grouping,
            suffix,
            codes,
            columns * scales[codes, None],
            tuple(predictor_sds.tolist()),
            scales,
            shared,
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The number of clusters, and of effects in each."""
        return len(self.grouping.clusters), len(self.predictor_sds)

    @property
    def pairs(self) -> list[tuple[int, int, float]]:
        """The row and column of each partial correlation, and the shape of its beta prior."""
        pairs, start = [], 0
        for blocks in self.grouping.brackets:
            size = sum(len(block.labels) for block in blocks)
            pairs += [(start + i, start + j, (size - j) / 2) for i in range(size) for j in range(i)]
            start += size
        return pairs

    def cov_factor(
        self, sds: Iterator[Array], partials: Iterator[Array], library: ModuleType
    ) -> Array:
        """Return the covariance's Cholesky factor, of the shape (..., effects, effects).

        It takes its own SDs and partial correlations from the iterators. Each partial correlation uses
        up a part of the SD that is `left` in its row.
        """
        if self.shared:  # This is a Kronecker product with the identity.
            factor, size = self.shared.cov_factor(sds, partials, library), self.shared.shape[1]
            places, contrasts = np.divmod(np.arange(self.shape[1]), self.shape[1] // size)
            return factor[..., places, :][..., places] * (contrasts[:, None] == contrasts)
        left = [next(sds) for _ in self.predictor_sds]
        rows = [[0 * left[0] for _ in left] for _ in left]
        for i, j, _ in self.pairs:
            correlation = 2 * next(partials) - 1
            rows[i][j], left[i] = left[i] * correlation, left[i] * library.sqrt(1 - correlation**2)
        for i, rest in enumerate(left):
            rows[i][i] = rest
        return library.stack([library.stack(row, axis=-1) for row in rows], axis=-2)

    @property
    def _unscaled(self) -> Array:
        return self.columns / self.scales[self.codes, None]

    @cached_property
    def as_written(self) -> Array:
        """The predictors before centring, of the shape (effects, rows)."""
        return self.grouping.centring.T @ self._unscaled.T

    @cached_property
    def _triangle(self) -> Array:
        shares = self.grouping.weights / self.grouping.weights.sum()
        return np.linalg.qr(self._unscaled * np.sqrt(shares[:, None]), mode="r")

    def variance(self, cov_factor: Array, library: ModuleType) -> Array:
        """Return the variance of a row's part of these effects, averaged over the rows."""
        return (library.matmul(self._triangle, cov_factor) ** 2).sum(axis=(-2, -1))

    def uncentred(self, cov_factor: Array, library: ModuleType) -> Array:
        """Return a factor of `V`, the covariance of the effects of the predictors as the user wrote them."""
        return library.matmul(np.linalg.inv(self.grouping.centring), cov_factor)

    def deviations(self, effects: Array, cov_factor: Array | None = None) -> Array:
        """Return `u` from n draws of the centred effects (n, clusters, q), or of standard ones and a factor."""
        factor = self.uncentred(np.eye(self.shape[1]) if cov_factor is None else cov_factor, np)
        u = effects * factor if self.shape[1] == 1 else effects @ np.ascontiguousarray(factor.mT)
        return u if (self.scales == 1).all() else u * self.scales[:, None]

    def add(self, cov_factor: TensorVariable) -> TensorVariable:
        """Add the effects and their covariance to a PyMC model, and return each row's part."""
        model = pm.modelcontext(None)
        clusters = self.grouping.clusters
        effects = Axis(self.grouping.effects)
        names = [clusters.name, f"effect{self.suffix}", f"other_effect{self.suffix}"]
        cluster, *pair = add_axes(model, names, [clusters.axis, effects, effects])
        offsets = pm.Normal(f"u_offset{self.suffix}", dims=(cluster, pair[0]))
        cov_factor = self.uncentred(cov_factor, pt)
        pm.Deterministic(f"V{self.suffix}", cov_factor @ cov_factor.T, dims=pair)
        if (self.scales != 1).any():
            offsets = offsets * self.scales[:, None]
        u = pm.Deterministic(f"u{self.suffix}", offsets @ cov_factor.T, dims=(cluster, pair[0]))
        codes, columns = pt.constant(self.codes), self.as_written
        return sum(u[:, k][codes] * (1 if (z == 1).all() else z) for k, z in enumerate(columns))

    def by_row(self, u: Array) -> Array:
        """Return what draws of `u`, of the shape (draws, clusters, effects), add to each row's predictor."""
        return np.einsum("dki,ki->di", u.mT.take(self.codes, axis=2), self.as_written)


def effect_priors(
    random_effects: Sequence[RandomEffects], hyper: Hyperparameters
) -> list[ParameterPrior]:
    """Return the priors of the SDs of all groupings, and of any partial correlations."""
    if not random_effects:
        return []
    random_effects = [each.shared or each for each in random_effects]
    labels = tuple(label for each in random_effects for label in each.grouping.sd_labels)
    sd = sd_variable("sd", Axis(labels))
    predictor_sds = tuple(x for each in random_effects for x in each.predictor_sds)
    shapes = {
        f"{each.grouping.effects[j]} and {each.grouping.sd_labels[i]}": shape
        for each in random_effects
        for i, j, shape in each.pairs
    }
    axes = (Axis(tuple(shapes)),)
    partials = Variable("V_partials", axes, (0.0, 1.0), lends_labels=False, role=Role.NUISANCE)
    priors: list[ParameterPrior] = [HalfT(sd, hyper.effect_scale, hyper.effect_df, predictor_sds)]
    return [*priors, PartialCorrelations(partials, tuple(shapes.values()))] if shapes else priors
