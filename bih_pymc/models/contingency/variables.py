"""A Dirichlet tree as a PyMC variable, with the same name and support as a plain Dirichlet."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.multivariate import SimplexContinuous

from bih_pymc.probability.dirichlet.tree import DirichletTree


def tree_variable(
    name: str, tree: DirichletTree, places: NDArray[np.intp], dims: tuple[str, ...] | None
) -> pt.TensorVariable:
    """Add a variable to the current model. `places` has its shape, and gives each element's cell.

    The last axis of `places` runs over the cells of one multinomial sample.
    """
    if tree.is_flat:
        return pm.Dirichlet(name, tree.shapes[places], dims=dims)
    cells, branches = tree.paths
    simplex, is_nested = tree.shares.simplex, tree.parents >= 0
    # The density is a product of powers of the branches' totals. Each has its own shape, less
    # those of the branches that it splits into; a cell has its shape less one.
    powers = tree.shapes - np.bincount(
        tree.parents[is_nested], tree.shapes[is_nested], len(tree.shapes)
    )
    powers[: tree.cells] -= 1
    columns = places.ravel().argsort()[cells]

    def logp(value: pt.TensorVariable, *_: pt.TensorVariable) -> pt.TensorVariable:
        totals = pt.zeros(len(powers))[branches].inc(value.ravel()[columns])
        log_density = pt.log(totals) @ powers - tree.log_normaliser
        # PyMC adds up one value for each sample.
        each = pt.full(places.shape[:-1], log_density * places.shape[-1] / places.size)
        return pt.switch(pt.all(value > 0), each, -np.inf)

    def cells_of(gammas: pt.TensorVariable) -> pt.TensorVariable:
        log_shares = pt.log(gammas / pt.zeros(simplex.max() + 1)[simplex].inc(gammas)[simplex])
        return pt.exp(pt.zeros(tree.cells)[cells].inc(log_shares[branches]))[places]

    variable = pm.CustomDist.dist(
        dist=lambda _: cells_of(pm.Gamma.dist(tree.shapes, 1.0)),
        logp=logp,
        support_point=lambda *_: cells_of(pt.as_tensor(tree.shapes)),
        signature="->(n)",
        shape=places.shape,
        class_name="DirichletTree",
    )
    # This is how PyMC gives a distribution its default transform, from which its support is read.
    SimplexContinuous.register(type(variable.owner.op))
    return pm.modelcontext(None).register_rv(variable, name, dims=dims)
