"""The terms of several scores, as those of a design with one row for each score of each person."""

from dataclasses import replace

import numpy as np

from bih_pymc.data.columns import Factor
from bih_pymc.data.design import Block, crossed_with, each_level
from bih_pymc.data.groups import GroupDesign
from bih_pymc.hypotheses import combine, parameter
from bih_pymc.models.linear.vectors.spec import MultivariateSpec
from bih_pymc.models.regression.terms import LinearTerms


def score_terms(spec: MultivariateSpec) -> LinearTerms:
    """Cross each term with the factors within people. Several outcomes are never averaged, and measures are."""
    design, (people, scores) = spec.predictor.design, spec.fit.values.shape
    blocks, taken = list(design.blocks), [factor.name for factor in design.factors]
    # Its own design has one factor for all cells, and numbers its covariates.
    if spec.has_one_unit:
        assert isinstance(design, GroupDesign)
        codings = tuple(np.eye(len(factor)) for factor in design.factors)
        blocks = [Block(blocks[0].labels, tuple(design.factors), codings)]
        for each in design.covariates:
            # The product of one part less its mean: a hypothesis can then set the part.
            centred = replace(each, values=each.values - each.mean, parts=(each,))
            blocks.append(Block((each.name,), number=centred))
    count, within = people, list[Factor]()
    for name, axis in spec.within.items():
        within.append(each_level(name + "_" * (name in taken), axis, count))
        blocks, count = (
            crossed_with(blocks, within[-1], np.eye(len(axis.labels))),
            count * len(axis.labels),
        )
    size, covs = spec.fit.coefficients.size, spec.fit.covs
    diagonals = size + np.arange(covs.size).reshape(covs.shape).diagonal(0, 1, 2)
    shares = np.repeat([len(rows) / people / scores for rows in spec.members], scores).tolist()
    return LinearTerms(
        blocks,
        spec.coefficients[0],
        np.broadcast_to(1.0, count),
        lambda: combine(zip(map(parameter, diagonals.ravel().tolist()), shares, strict=True)),
        float(np.nanstd(spec.fit.values)),
        design.user_columns.taking(np.arange(people).repeat(scores))
        if design.user_columns.raw
        else design.user_columns,
        None if spec.has_one_unit else within[0].name,
        spec.is_standardized,
    )
