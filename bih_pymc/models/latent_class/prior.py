"""The priors of a latent class model, under which a hypothesis may take any labelling."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from bih_pymc.errors import HypothesisError, ModelError, listed
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.hypotheses.cells import covers_everything
from bih_pymc.models.latent_class.any_labelling import AnyLabelling
from bih_pymc.models.latent_class.evidence import class_evidence
from bih_pymc.models.latent_class.labellings import Labellings
from bih_pymc.models.latent_class.likelihood import LatentClasses
from bih_pymc.models.latent_class.narrowing import matched_classes, narrowed_shapes
from bih_pymc.models.latent_class.posterior import ClassPosterior
from bih_pymc.models.latent_class.rate_prior import EqualMixture
from bih_pymc.models.latent_class.summary import PatternSummary
from bih_pymc.priors.dirichlet import Dirichlet
from bih_pymc.priors.prior import CHAIN_PRECISION, Prior, PriorRule, PriorRules, Resolution, Update


@dataclass(frozen=True)
class ClassDefault(Prior):
    """The default prior of a latent class model, which a call's hypotheses resolve."""

    reference: ClassVar[str] = Dirichlet.reference
    scope: ClassVar[str] = "is for latent_class"
    has_defaults: ClassVar[bool] = False


@dataclass(frozen=True, eq=False, repr=False)
class CentredBetas(Prior):
    """The default prior with all its numbers, where a hypothesis ties rates by many contrasts."""

    reference: ClassVar[str] = Dirichlet.reference
    scope: ClassVar[str] = ClassDefault.scope
    has_defaults: ClassVar[bool] = False

    shapes: Array
    """For failure and success, by class and item. The classes take them in any order."""
    alpha: float = 1.0
    """The shape of each weight, and of the rates that are not tied."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CentredBetas) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[object, ...]:
        return self.shapes.shape, self.shapes.tobytes(), self.alpha

    def __repr__(self) -> str:
        tied = self.shapes[:, (self.shapes != self.alpha).any(axis=0)]
        counts = Counter(f"Beta({a:.3g}, {b:.3g})" for b, a in tied.T)
        if not counts:
            return str(Dirichlet(self.alpha))
        told = listed(f"{beta} on {count}" for beta, count in counts.items())
        return f"{told} of the chances, under any labelling; otherwise {Dirichlet(self.alpha)}"

    def widened(self, factor: float) -> "CentredBetas":
        """Return the prior with about a multiple of its spread in the log odds."""
        return CentredBetas(self.shapes / factor, self.alpha / factor)

    def pooled(self, others: Sequence[Self]) -> Self:
        """Return the geometric mean of the shapes that several imputed data sets give."""
        first, *logs = (np.log(each.shapes) for each in (self, *others))
        matched = [x[:, matched_classes(np.hstack([*first]), np.hstack([*x]))] for x in logs]
        return replace(self, shapes=np.exp(np.mean([first, *matched], axis=0)))


type ClassPrior = Dirichlet | CentredBetas


def latent_classes(prior: ClassPrior, summary: PatternSummary) -> LatentClasses:
    """Return the likelihood of some response patterns under a prior."""
    shapes = prior.shapes if isinstance(prior, CentredBetas) else None
    if shapes is not None and shapes.shape[1:] != (summary.classes, len(summary.items)):
        raise ModelError("This prior is for other classes or items. Leave prior= out.")
    return LatentClasses(summary.patterns, summary.counts, summary.classes, prior.alpha, shapes)


def _resolved(
    prior: ClassPrior, summary: PatternSummary, hypotheses: Sequence[Hypothesis]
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


def _default(
    _: ClassDefault, summary: PatternSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    uniform = _resolved(Dirichlet(), summary, hypotheses)
    shapes = narrowed_shapes(latent_classes(Dirichlet(), summary), hypotheses)
    return uniform if shapes is None else Resolution(CentredBetas(shapes), uniform.notes)


def _conditioned(prior: ClassPrior, summary: PatternSummary) -> Update:
    model = latent_classes(prior, summary)
    parts = model.rate_prior.with_weights(np.full(summary.classes, float(prior.alpha)))
    before = EqualMixture(parts) if len(parts) > 1 else parts[0]
    return Update(
        AnyLabelling(before, model.places, is_exact=True, labelled=parts[0]),
        AnyLabelling(ClassPosterior(model), model.places),
        partial(class_evidence, model),
        CHAIN_PRECISION,
        refinement=0.5,
    )


CLASS_RULES: PriorRules = {
    ClassDefault: PriorRule(_default),
    Dirichlet: PriorRule(_resolved, _conditioned),
    CentredBetas: PriorRule(_resolved, _conditioned),
}
