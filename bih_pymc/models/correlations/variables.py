"""The PyMC model of correlations, under either prior.

An LKJ matrix is built from independent partial correlations, as in the C-vine of Lewandowski, Kurowicka &
Joe (2009). A Wishart matrix is an LKJ matrix with gamma variances, times a factor of its mean.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bih_pymc.hypotheses import Array, Axis
from bih_pymc.models.correlations.covariances import (
    LOG_SD_SCALE,
    GroupPrior,
    LKJCovariance,
    WishartCovariance,
)
from bih_pymc.models.correlations.likelihood import COEFFICIENT_SD
from bih_pymc.models.correlations.matrices import below, partial_shapes
from bih_pymc.models.correlations.prior import CentredCorrelations
from bih_pymc.models.correlations.summary import CorrelationSummary
from bih_pymc.models.linear.vectors.observed import observe_scores
from bih_pymc.models.naming import add_axes, free_name

_VARIABLES = "r", "sd", "partials", "coefficients"


def lkj_model(data: CorrelationSummary, eta: float) -> pm.Model:
    """Return the model of all columns, with an LKJ matrix in each group."""
    with pm.Model(model=None) as model:
        by, column, other = _add_dims(data)
        r, sd = _add_covariances(data, [LKJCovariance(eta)] * len(data.groups), (*by, column), "")
        _observe(data, pm.Deterministic("r", r, dims=(*by, column, other)), sd, (*by, column), "")
    return model


def centred_model(data: CorrelationSummary, prior: CentredCorrelations) -> pm.Model:
    """Return the model in which each part has its own matrices, and observes its own columns.

    In `r`, a correlation that no part holds is zero.
    """
    size, count = data.size, len(data.groups)
    known = prior.owners(data)
    owners = np.reshape([known.get(k, -1) for k in range(count * size**2)], (count, size, size))
    with pm.Model(model=None) as model:
        by, column, other = _add_dims(data)
        whole = pt.as_tensor(np.tile(np.eye(size), (count, 1, 1)))
        for number, part in enumerate(prior.parts):
            places = list(data.places(part.columns))
            own, suffix, dims = data.of_columns(places), "", (*by, column)
            if len(prior.parts) > 1:
                suffix = f"_{number + 1}"
                dims = (*by, *add_axes(model, [f"column{suffix}"], [own.columns]))
            r, sd = _add_covariances(own, part.covariances(data), dims, suffix)
            _observe(own, r, sd, dims, suffix)
            selection = np.eye(size)[:, places]
            placed = selection @ r.reshape((count, len(places), len(places))) @ selection.T
            whole += placed * ((owners == number) | (owners.mT == number))
        shape = *(len(axis.labels) for axis in data.by.values()), size, size
        pm.Deterministic("r", whole.reshape(shape), dims=(*by, column, other))
    return model


def _add_dims(data: CorrelationSummary) -> tuple[Sequence[str], str, str]:
    """Add the dimensions of the groups, and the two of a matrix."""
    model = pm.modelcontext(None)
    by = add_axes(model, [free_name(model, x, _VARIABLES) for x in data.by], [*data.by.values()])
    column, other = add_axes(model, ["column", "other_column"], [data.columns] * 2)
    return by, column, other


def _by_group(data: CorrelationSummary, values: Sequence[Array | float]) -> Array:
    """Give a value for each group the axes of the groups."""
    shape = [len(axis.labels) for axis in data.by.values()]
    return np.reshape(np.array(values), (*shape, *np.shape(values[0])))


def _add_covariances(
    data: CorrelationSummary, priors: Sequence[GroupPrior], dims: tuple[str, ...], suffix: str
) -> tuple[pt.TensorVariable, pt.TensorVariable]:
    """Add each group's prior, and return its correlations and SDs. `dims` are those of the SDs."""
    units = _by_group(data, [group.units for group in data.groups])
    if etas := [prior.eta for prior in priors if isinstance(prior, LKJCovariance)]:
        factors = _lkj_factors(data, etas, dims[:-1], suffix)
        sd = pm.LogNormal(f"sd{suffix}", np.log(units), LOG_SD_SCALE, dims=dims, initval=units)
        return factors @ factors.mT, sd
    wisharts = [prior for prior in priors if isinstance(prior, WishartCovariance)]
    factors = _lkj_factors(data, [(x.df - data.size + 1) / 2 for x in wisharts], dims[:-1], suffix)
    halves = _by_group(data, [each.df / 2 for each in wisharts])[..., None]
    variances = pm.Gamma(f"relative_variances{suffix}", halves, halves, dims=dims)
    means = _by_group(data, [each.mean for each in wisharts])
    roots = np.linalg.cholesky(means) @ (variances[..., None] ** 0.5 * factors)
    lengths = pt.sqrt((roots**2).sum(axis=-1))
    factors = roots / lengths[..., None]
    return factors @ factors.mT, pm.Deterministic(f"sd{suffix}", lengths * units, dims=dims)


def _lkj_factors(
    data: CorrelationSummary, etas: Sequence[float], by: tuple[str, ...], suffix: str
) -> pt.TensorVariable:
    """Return the Cholesky factors of LKJ matrices, built from their partial correlations."""
    labels, size = data.columns.labels, data.size
    pairs = Axis(tuple(f"{labels[j]}, {labels[i]}" for i, j in zip(*below(size), strict=True)))
    dims = *by, *add_axes(pm.modelcontext(None), [f"pair{suffix}"], [pairs])
    shapes = _by_group(data, [partial_shapes(size, eta) for eta in etas])
    shares = pm.Beta(f"partials{suffix}", shapes, shapes, dims=dims)
    places = np.zeros((size, size), dtype=int)
    places[below(size)] = range(len(pairs.labels))
    partials = (2 * shares - 1)[..., places] * np.tri(size, k=-1)
    return (partials + np.eye(size)) * pt.exp(pt.log1p(-(partials**2)) @ np.tri(size, k=-1).T / 2)


def _observe(
    data: CorrelationSummary,
    r: pt.TensorVariable,
    sd: pt.TensorVariable,
    dims: tuple[str, ...],
    suffix: str,
) -> None:
    """Add each group's rows with their coefficients, or else its matrix."""
    model, size = pm.modelcontext(None), data.size
    covs = (r * sd[..., None] * sd[..., None, :]).reshape((-1, size, size))
    cells = product(*(axis.labels for axis in data.by.values()))
    suffixes = ["_".join([suffix, *labels]) for labels in cells]
    if not data.rows:
        for k, each in enumerate(data.likelihoods):
            name = free_name(model, f"scatter{suffixes[k]}")
            pm.Wishart(name, int(each.df), covs[k], observed=each.df * each.estimate)
        return
    terms = add_axes(model, [f"term{suffix}"], [Axis(("Intercept", *data.given))])
    centres = _by_group(data, [rows.estimates for rows in data.rows])
    sds = COEFFICIENT_SD * _by_group(data, [x.units for x in data.groups])[..., None, :]
    dims = *dims[:-1], *terms, dims[-1]
    coefficients = pm.Normal(f"coefficients{suffix}", centres, sds, dims=dims)
    coefficients = coefficients.reshape((-1, *centres.shape[-2:]))
    for k, rows in enumerate(data.rows):
        expected = pt.dot(rows.predictors, coefficients[k])
        observe_scores(
            f"values{suffixes[k]}",
            rows.values,
            data.columns.labels,
            expected,
            covs[k],
            data.discount(rows),
        )
