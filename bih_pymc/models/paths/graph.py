"""The PyMC model of a path model."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bih_pymc.assumptions.adjustment import CoefficientMap, Tails
from bih_pymc.models.linear.vectors.observed import patterns_of
from bih_pymc.models.naming import add_axes, free_name
from bih_pymc.models.paths.adjusted import AdjustedPaths
from bih_pymc.models.paths.spec import PathSpec
from bih_pymc.models.regression.graph import add_coefficients, linear_predictor
from bih_pymc.models.regression.prior import JointPrior


def path_graph(spec: PathSpec, prior: JointPrior) -> pm.Model:
    """Return the model, in which each outcome is observed given the errors of those that come before it."""
    paths, beta = spec.parameters.variables["paths"], spec.parameters.derived
    assert beta is not None
    adjusted = AdjustedPaths(spec, prior.tails)
    with pm.Model(model=None) as model:
        terms, outcomes = add_axes(model, ["term", "outcome"], beta.variable.axes)
        arrows = add_axes(model, ["arrow"], paths.axes)
        normal, others = outcomes, iter(prior.others)
        if spec.fits and spec.generalized:
            (normal,) = add_axes(model, ["normal_outcome"], prior.others[0].variable.axes)
        if prior.scaling:  # The coefficients then depend on the variances.
            sigma2 = next(others).add((normal,))
            path = add_coefficients(paths, prior, arrows, variances=[sigma2])
        else:
            path = add_coefficients(paths, prior, arrows)
            sigma2 = next(others).add((normal,)) if spec.fits else pt.zeros(0)
        pm.Deterministic("beta", (beta.weights * path).sum(axis=-1), dims=(terms, outcomes))
        means = []
        for k, (_, regression, mapped) in enumerate(adjusted.regressions):
            own = path[np.flatnonzero(spec.equations == k)]
            means.append(
                linear_predictor(regression.blocks, mapped.stated(own, pt) if mapped else own)
            )
        r = None
        if spec.errors.pairs:
            pair = add_axes(model, ["pair"], prior.others[1].variable.axes)
            dims = normal, *add_axes(model, ["other_outcome"], prior.others[0].variable.axes)
            partials = next(others).add(pair)
            pm.Deterministic("r", spec.errors.correlations(partials, pt), dims=dims)
            r = spec.errors.correlations(adjusted.stated_partials(partials, pt), pt)
        for k, (_, regression, _) in enumerate(adjusted.regressions):
            observation = regression.likelihood.distribution(means[k], [sigma2[k]])
            if r is not None and spec.errors.earlier(k):
                shift, sds = _given_earlier(spec, k, means, pt.sqrt(sigma2), r)
                observation = observation._replace(arguments={"mu": means[k] + shift, "sigma": sds})
            observation.add(free_name(model, regression.outcome))
        for k, (each, aux) in enumerate(
            zip(spec.generalized, spec.aux_priors, strict=True), len(spec.fits)
        ):
            own = path[np.flatnonzero(spec.equations == k)]
            if adjustment := spec.assessments[k].adjustment:
                own = CoefficientMap(
                    adjustment, replace(prior.tails or Tails(), contrasts=())
                ).stated(own, pt)
            aux_params = [
                x.add(add_axes(model, [x.dim] * len(x.variable.axes), x.variable.axes) or None)
                for x in islice(others, len(aux))
            ]
            eta = linear_predictor(each.spec.blocks, own)
            each.spec.likelihood.observe(free_name(model, spec.outcomes[k]), eta, aux_params)
    return model


def _given_earlier(
    spec: PathSpec,
    outcome: int,
    means: list[TensorVariable],
    sds: TensorVariable,
    r: TensorVariable,
) -> tuple[TensorVariable, TensorVariable]:
    """Return the mean and the SD of each row's error, given those earlier errors that its person has."""
    earlier, people = spec.errors.earlier(outcome), spec.people[outcome]
    rows = spec.by_person([np.arange(len(each), dtype=float) for each in spec.people])[people][
        :, earlier
    ]
    errors = [(spec.regressions[k].likelihood.y - means[k]) / sds[k] for k in earlier]
    places = np.nan_to_num(rows).astype(np.intp)
    known = pt.stack([each[pt.constant(places[:, j])] for j, each in enumerate(errors)], axis=1)
    own = r[[*earlier, outcome]][:, [*earlier, outcome]]
    kinds, rests = np.empty(len(people), np.intp), []
    for kind, (is_seen, members) in enumerate(patterns_of(rows)):
        kinds[members] = kind
        rests.append(_unexplained(own, np.flatnonzero(is_seen).tolist(), len(earlier)))
    by_kind, kind_of = pt.stack(rests), pt.constant(kinds)
    left = pt.sqrt((by_kind @ own * by_kind).sum(axis=1))
    return -sds[outcome] * (by_kind[:, :-1][kind_of] * known).sum(axis=1), sds[outcome] * left[
        kind_of
    ]


def _unexplained(r: TensorVariable, given: list[int], last: int) -> TensorVariable:
    """Return the weights of the last error less its regression on some others, by Gram-Schmidt.

    Unlike PyTensor's `solve`, this gives NaN and no exception at a singular matrix, which a search may try.
    """
    rests: list[TensorVariable] = []
    for k in (*given, last):
        rest = pt.constant(np.eye(last + 1)[k])
        for each in rests:
            rest = rest - each * (each @ r @ rest) / (each @ r @ each)
        rests.append(rest)
    return rests[-1]
