"""The priors that a latent class model takes, and how a call's hypotheses resolve them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from bih_pymc.errors import HypothesisError, ModelError, listed
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.hypotheses.cells import covers_everything
from bih_pymc.models.latent_class.labellings import Labellings
from bih_pymc.models.latent_class.likelihood import LatentClasses
from bih_pymc.models.latent_class.narrowing import matched_classes, narrowed_shapes
from bih_pymc.models.latent_class.summary import PatternSummary
from bih_pymc.priors.dirichlet import CentredPrior, Dirichlet
from bih_pymc.priors.prior import Prior, PriorRule, PriorRules, Resolution
from bih_pymc.priors.unresolved import UnresolvedDefault


@dataclass(frozen=True, eq=False, repr=False)
class CentredBetas(CentredPrior):
    """The default prior with all its numbers, where a hypothesis ties rates by many contrasts."""

    scope: ClassVar[str] = "is for latent_class"

    shapes: Array
    """For failure and success, of shape (2, classes, items). The classes take them in any order."""
    alpha: float = 1.0
    """The shape of each weight, and of the rates that are not tied."""

    def __repr__(self) -> str:
        tied = self.shapes[:, (self.shapes != self.alpha).any(axis=0)]
        counts = Counter(f"Beta({a:.3g}, {b:.3g})" for b, a in tied.T)
        if not counts:
            return str(Dirichlet(self.alpha))
        told = listed(f"{beta} on {count}" for beta, count in counts.items())
        return f"{told} of the chances, under any labelling; otherwise {Dirichlet(self.alpha)}"

    def widened(self, factor: float) -> "CentredBetas":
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


def _default(_: Prior, summary: PatternSummary, hypotheses: Sequence[Hypothesis]) -> Resolution:
    uniform = _resolved(Dirichlet(), summary, hypotheses)
    shapes = narrowed_shapes(latent_classes(Dirichlet(), summary), hypotheses)
    return uniform if shapes is None else Resolution(CentredBetas(shapes), uniform.notes)


CLASS_RULES: PriorRules = {
    UnresolvedDefault: PriorRule(_default),
    Dirichlet: PriorRule(_resolved),
    CentredBetas: PriorRule(_resolved),
}
