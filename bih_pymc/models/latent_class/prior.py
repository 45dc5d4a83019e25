"""The Dirichlet prior of a latent class model, under which a hypothesis may take any labelling."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bih_pymc.errors import HypothesisError
from bih_pymc.hypotheses import Hypothesis
from bih_pymc.hypotheses.cells import covers_everything
from bih_pymc.models.latent_class.any_labelling import AnyLabelling
from bih_pymc.models.latent_class.evidence import class_evidence
from bih_pymc.models.latent_class.labellings import Labellings
from bih_pymc.models.latent_class.likelihood import LatentClasses
from bih_pymc.models.latent_class.posterior import ClassPosterior
from bih_pymc.models.latent_class.summary import PatternSummary
from bih_pymc.priors.dirichlet import Dirichlet
from bih_pymc.priors.prior import CHAIN_PRECISION, PriorRule, PriorRules, Resolution, Update
from bih_pymc.probability.dirichlet.distribution import Dirichlets


def latent_classes(prior: Dirichlet, summary: PatternSummary) -> LatentClasses:
    """Return the likelihood of some response patterns under a prior."""
    return LatentClasses(summary.patterns, summary.counts, summary.classes, prior.alpha)


def _resolved(
    prior: Dirichlet, summary: PatternSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    places = latent_classes(prior, summary).places
    for hypothesis in hypotheses:
        if max(hypothesis.parameters, default=0) >= places.size:
            raise HypothesisError(
                f"{hypothesis.name} names a variable other than p and w, which could not follow a "
                "relabelling of the classes. Write it out in p and w, or with define=."
            )
        regions = Labellings(hypothesis, places).joined.regions
        if hypothesis.parameters and not hypothesis.has_equality and covers_everything(regions):
            raise HypothesisError(
                f"{hypothesis.name} says nothing: classes have no labels of their own, and under "
                "some labelling it always holds. Constrain a second item as well."
            )
    note = "A hypothesis holds if some labelling of the classes satisfies it."
    return Resolution(prior, (note,) if summary.classes > 1 else ())


def _conditioned(prior: Dirichlet, summary: PatternSummary) -> Update:
    model = latent_classes(prior, summary)
    # Each rate is a simplex of two cells, of which the second comes after all parameters.
    rates = np.arange(model.places[:, :-1].size)
    simplex = np.concatenate([rates, [len(rates)] * summary.classes, rates])
    before = Dirichlets(np.full(len(simplex), float(prior.alpha)), simplex)
    return Update(
        AnyLabelling(before, model.places, is_exact=True),
        AnyLabelling(ClassPosterior(model), model.places),
        partial(class_evidence, model),
        CHAIN_PRECISION,
        refinement=0.5,
    )


CLASS_RULES: PriorRules = {Dirichlet: PriorRule(_resolved, _conditioned)}
