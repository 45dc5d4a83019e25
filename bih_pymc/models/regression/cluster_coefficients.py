"""Each cluster's own intercept and slopes, `coef[cluster, term]`, and each study's effect, `theta[study]`.

A cluster's coefficient is all that the model puts on a bracket's term within that cluster: its random
effect, the fixed effect, each interaction with what is constant in the cluster, and the effect of any
larger cluster that it lies in. In `y ~ x * group + (x | person)`, a person of the second group has the slope
`x + x:group + u`. So no coding of the fixed terms changes it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable
from scipy import sparse
from scipy.linalg import orth

from bih_pymc.data.design import Block
from bih_pymc.hypotheses import Array, Axis, Expression, Hypothesis, Region, Role, Variable
from bih_pymc.hypotheses.expressions import eliminate
from bih_pymc.hypotheses.polyhedra import conflict, irredundant
from bih_pymc.models.regression.random_effects import RandomEffects
from bih_pymc.probability.constants import RANK_TOLERANCE

type Indices = NDArray[np.intp]

_EXACT = 1e-7
"""The share of a column that a least-squares fit may leave by rounding alone."""


@dataclass(frozen=True, eq=False)
class ClusterCoefficients:
    """The elements of some variables, as a linear map of the p coefficients and all random effects `u`."""

    variables: Sequence[Variable]
    matrix: sparse.csr_array
    """Its columns are the coefficients, and then each grouping's effects, cluster by cluster."""
    n_fixed: int
    start: int
    """The position of the first element among the model's parameters."""

    @classmethod
    def of_groupings(
        cls,
        groupings: Sequence[RandomEffects],
        blocks: Sequence[Block],
        design: Array,
        taken: Sequence[str],
        start: int,
    ) -> Self:
        """`design` (p, rows) has the columns of the `blocks`. The variables avoid the `taken` names."""
        variables: list[Variable] = []
        rows = []
        for each in groupings:
            name, axes = (
                f"coef{each.suffix}",
                (each.grouping.clusters.axis, Axis(each.grouping.effects)),
            )
            variables.append(_described(name + "_" * (name in taken), axes))
            parts = [_on_terms(each, blocks, design, np.zeros(each.shape[0], np.intp), 1)]
            for other in groupings:
                outer = np.zeros(each.shape[0], np.intp)
                outer[each.codes] = other.codes
                if other is each:
                    parts.append(sparse.eye_array(parts[0].shape[0], format="csr"))
                elif (outer[each.codes] == other.codes).all():
                    parts.append(
                        _on_terms(
                            each, other.grouping.varying, other.as_written, outer, other.shape[0]
                        )
                    )
                else:
                    parts.append(sparse.csr_array((parts[0].shape[0], np.prod(other.shape))))
            rows.append(sparse.hstack(parts))
        return cls(variables, sparse.csr_array(sparse.vstack(rows)), len(design), start)

    @classmethod
    def of_studies(cls, studies: Axis, design: Array, start: int) -> Self:
        matrix = sparse.hstack([sparse.csr_array(design.T), sparse.eye_array(design.shape[1])])
        return cls([_described("theta", (studies,))], sparse.csr_array(matrix), len(design), start)

    @property
    def positions(self) -> range:
        return range(self.start, self.start + self.matrix.shape[0])

    def named(self, hypotheses: Sequence[Hypothesis]) -> list[int]:
        """Return the positions of the elements that some hypotheses name."""
        positions = self.positions
        return sorted({k for each in hypotheses for k in each.parameters if k in positions})

    def rows(self, positions: Sequence[int]) -> sparse.csr_array:
        """Return the part of the `matrix` for some elements."""
        return self.matrix[np.array(positions, np.intp) - self.start]

    @cached_property
    def _places(self) -> list[tuple[Variable, slice]]:
        ends = np.cumsum([0, *(math.prod(each.shape) for each in self.variables)]).tolist()
        return list(zip(self.variables, starmap(slice, pairwise(ends)), strict=True))

    def split(self, values: Any) -> dict[str, Any]:
        """Cut an array or a graph of the elements, which stand on its last axis, into the variables."""
        return {
            variable.name: values[..., place].reshape((*values.shape[:-1], *variable.shape))
            for variable, place in self._places
        }

    def at(self, coefficients: Array, effects: Sequence[Array]) -> dict[str, Array]:
        """Return the variables at n draws of the coefficients and of each grouping's `u`."""
        joined = np.hstack([coefficients, *(u.reshape(len(u), -1) for u in effects)])
        return self.split((self.matrix @ joined.T).T)

    def tensors(self, parts: Sequence[TensorVariable]) -> dict[str, TensorVariable]:
        """Return the variables as graphs of the coefficients and of each grouping's `u`."""
        sizes = np.diff(self.matrix.indptr)
        is_held = np.arange(sizes.max()) < sizes[:, None]
        columns, weights = np.zeros(is_held.shape, np.intp), np.zeros(is_held.shape)
        columns[is_held], weights[is_held] = self.matrix.indices, self.matrix.data
        joined = pt.concatenate([*map(pt.flatten, parts)])
        terms = (joined[pt.constant(x)] * w for x, w in zip(columns.T, weights.T, strict=True))
        return self.split(sum(terms, pt.zeros(len(sizes))))

    @cached_property
    def fixed(self) -> sparse.csr_array:
        """The columns of the coefficients, which give each element's mean over the random effects."""
        return self.matrix[:, : self.n_fixed]

    def on_fixed_parts(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return what a hypothesis says of the coefficients, if all random effects are zero.

        The default prior is set on those constraints. Where they conflict, as if some people are to
        have a positive effect and some a negative one, each is an alternative of its own.
        """
        if not (named := self.named([hypothesis])):
            return hypothesis
        moves = {
            position: Expression(tuple((j, w) for j, w in enumerate(weights) if w))
            for position, weights in zip(
                named, self.rows(named)[:, : self.n_fixed].toarray().tolist(), strict=True
            )
        }
        moved, regions = hypothesis.rewritten(moves), []
        for region in moved.regions:
            linear = list(dict.fromkeys(region.linear))
            if conflict(linear):
                regions += [Region((row,)) for row in linear]
            else:
                regions.append(Region(tuple(irredundant(linear)), region.nonlinear))
        _, implied = eliminate(moved.equalities)
        ties = tuple(tie for k, tie in enumerate(moved.equalities) if k not in implied)
        return replace(moved, regions=tuple(dict.fromkeys(regions)), equalities=ties)


def _described(name: str, axes: tuple[Axis, ...]) -> Variable:
    return Variable(name, axes, lends_labels=False, role=Role.NUISANCE, is_by_cluster=True)


def _on_terms(
    effects: RandomEffects, blocks: Sequence[Block], design: Array, outer: Indices, count: int
) -> sparse.csr_array:
    """Return what the columns (k, rows) of a design add to the terms of each cluster, for unit weights.

    A column counts if it is a sum of products of a term and of something that is constant in each cluster.
    The result has a row for each cluster and term. It has `count` sets of k columns, of which each
    cluster uses the `outer` one.
    """
    terms, (clusters, size) = effects.as_written, effects.shape
    constants = _cluster_constants(
        design, terms, effects.codes, _stated_constants(blocks, effects.codes, clusters)
    )
    basis = orth(np.transpose(constants) / np.linalg.norm(constants, axis=1), RANK_TOLERANCE)
    products = (terms[:, None] * basis.T[:, effects.codes]).reshape(-1, terms.shape[1])
    lengths = np.linalg.norm(products, axis=1).clip(1e-300)
    weights = np.linalg.lstsq(products.T / lengths, design.T, RANK_TOLERANCE)[0] / lengths[:, None]
    sizes = np.linalg.norm(design, axis=1)
    is_exact = np.linalg.norm(weights.T @ products - design, axis=1) <= _EXACT * sizes
    added = np.einsum("cb,qbk->cqk", basis, weights.reshape(size, basis.shape[1], -1)) * is_exact
    # Rounding must not make a term depend on another coefficient, nor alike clusters differ.
    units = sizes.clip(1e-300) / np.linalg.norm(terms, axis=1)[:, None]
    added[np.abs(added) < _EXACT * units] = 0
    mantissas, exponents = np.frexp(added)
    added = np.ldexp(np.round(mantissas * 2**32) / 2**32, exponents)
    cluster, term, column = np.nonzero(added)
    places = cluster * size + term, outer[cluster] * len(design) + column
    shape = clusters * size, count * len(design)
    return sparse.csr_array((added[cluster, term, column], places), shape)


def _stated_constants(blocks: Sequence[Block], codes: Indices, clusters: int) -> list[Array]:
    """Return by cluster a one, and the part of each of the formula's terms that is constant in each cluster."""
    rows = np.empty(clusters, np.intp)
    rows[codes] = np.arange(len(codes))

    def is_constant(values: NDArray[Any]) -> bool:
        return bool((values[rows][codes] == values).all())

    found = [np.ones(clusters)]
    for block in blocks:
        numbers = [x.values for x in block.numbers]
        columns = [math.prod((x[rows] for x in numbers if is_constant(x)), start=found[0])]
        for factor, coding in zip(block.factors, block.codings, strict=True):
            if is_constant(factor.codes):
                columns = [x * coded for x in columns for coded in coding[factor.codes[rows]].T]
        found += [x / np.abs(x).max() for x in columns if np.ptp(x)]
    return found


def _cluster_constants(
    design: Array, terms: Array, codes: Indices, stated: list[Array]
) -> list[Array]:
    """Add to the `stated` constants any that multiplies a term within a column, as in `I(x * treated)`.

    A cluster in which a term is always zero, as time is for a dropout, does not show that multiplier. It
    takes it from the variables that are already found, where they give it in all other clusters.
    """
    found, clusters = list(stated), len(stated[0])
    for divisor in (np.ones(terms.shape[1]), *terms):
        squares = np.bincount(codes, divisor**2, clusters)
        is_shown = squares > 0
        for column in design:
            ratios = np.bincount(codes, column * divisor, clusters) / np.where(is_shown, squares, 1)
            if _is_same(ratios[codes] * divisor, column):
                known = orth(np.transpose(found)[is_shown], RANK_TOLERANCE)
                if not _is_same(known @ (known.T @ ratios[is_shown]), ratios[is_shown]):
                    found.append(ratios / np.abs(ratios).max())
    return found


def _is_same(fitted: Array, values: Array) -> bool:
    return bool(np.linalg.norm(fitted - values) <= _EXACT * np.linalg.norm(values))
