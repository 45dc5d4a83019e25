"""A distribution under linear inequalities, for use inside a model."""

from collections.abc import Mapping, Sequence

import numpy as np
import pymc as pm
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size
from pymc.util import check_dist_not_registered
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from bih_pymc.constrained.geometry import Geometry
from bih_pymc.constrained.truncation import MASS_PRECISION, Truncation, is_random, start_near
from bih_pymc.errors import ModelError
from bih_pymc.graphs.batches import constant_value
from bih_pymc.graphs.chains import Sampler
from bih_pymc.graphs.prior import GraphPrior
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses.reader import read_one
from bih_pymc.probability.estimate import Effort
from bih_pymc.probability.normal.gaussian import exchangeable_mass


def Constrained(
    name: str,
    dist: TensorVariable,
    hypothesis: str,
    *,
    dims: str | Sequence[str] | None = None,
    shape: int | Sequence[int] | None = None,
    delta: float | None = None,
    define: Mapping[str, str] | None = None,
) -> TensorVariable:
    """Add a variable whose distribution is truncated to linear inequalities.

    Its prior draws keep to the constraints, its log density is normalised, and it needs no
    ``initval``.

    Parameters
    ----------
    name : str
        The name of the variable, which the hypothesis may use.
    dist : TensorVariable
        A continuous distribution, made with ``.dist()``. Its parameters may be random only if
        all elements share them and the hypothesis is an order.
    hypothesis : str
        Linear inequalities on the elements.
    dims, shape : optional
        The dimensions or the shape, if `dist` does not have it already.
    delta, define : optional
        As in `evaluate`.

    Returns
    -------
    TensorVariable
        If the elements have a fixed total, as a Dirichlet's do, it is a Deterministic of the
        variable ``{name}_free``.

    References
    ----------
    Klugkist, Laudy & Hoijtink (2005). Inequality constrained analysis of variance: a Bayesian
    approach. Psychological Methods, 10, 477-493.

    Examples
    --------
    >>> import pymc as pm
    >>> import bih_pymc as bih
    >>> with pm.Model(coords={"dose": ["low", "mid", "high"]}):
    ...     rate = bih.Constrained("rate", pm.Beta.dist(1, 1), "increasing(rate)", dims="dose")
    >>> round(float(pm.logp(rate, [0.1, 0.2, 0.7]).exp().eval(mode="FAST_COMPILE")), 6)
    6.0
    """
    model = pm.modelcontext(None)
    if not isinstance(getattr(getattr(dist, "owner", None), "op", None), RandomVariable):
        raise ModelError("dist must be a plain distribution, such as pm.Normal.dist(0, 1).")
    check_dist_not_registered(dist)
    dims = (dims,) if isinstance(dims, str) else dims
    wanted = tuple(int(constant_value(model.dim_lengths[dim])) for dim in dims) if dims else shape
    base = dist.owner.clone().default_output()
    if wanted is not None:
        lengths = np.atleast_1d(wanted).tolist()
        base = change_dist_size(dist, lengths[: len(lengths) - dist.owner.op.ndim_supp])
    axes = zip(dims or (), base.type.shape, strict=False)
    alone = pm.Model(coords={dim: model.coords[dim] or range(n) for dim, n in axes}, model=None)
    alone.register_rv(base, name, dims=dims)
    view = View.of(alone)
    read = read_one(hypothesis, view.parameters, delta, define)
    geometry = Geometry(view, [base], read)
    if read.has_equality or geometry.hard_boundary:
        raise ModelError(
            "Constrained takes linear inequalities that all hold. For equalities, 'or' and "
            "nonlinear constraints, use constrain(model, hypothesis)."
        )
    hierarchical = any(map(is_random, Truncation.inputs_of(geometry)))
    centre = geometry.probes[0] if hierarchical else constant_value(support_point(base)).ravel()
    truncation = Truncation(geometry, start_near(geometry, centre))
    effort = Effort(MASS_PRECISION, np.random.default_rng(0))
    if truncation.is_sortable:
        truncation.log_mass = exchangeable_mass(read, effort).inside.log_value
    elif hierarchical:
        raise ModelError(
            f"The mass of this constraint depends on the random parameters of {name!r}, so it "
            "cannot be normalised. Truncate the joint prior with constrain(model, hypothesis)."
        )
    else:
        prior = GraphPrior(view, [read], [], Sampler(effort.rng))
        truncation.log_mass = prior.mass(read, effort).inside.log_value
    variable = truncation.variable(truncation.inputs)
    if truncation.is_whole:
        return model.register_rv(variable, name, dims=dims)
    # A fixed total, as of a Dirichlet, leaves fewer coordinates than elements.
    free = model.register_rv(variable, f"{name}_free")
    return pm.Deterministic(name, truncation.lifted(free).reshape(geometry.shapes[0]), dims=dims)
