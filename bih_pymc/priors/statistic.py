"""Bayes factors from test statistics: a Cauchy prior on standardised differences."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.models.linear.priors.completion import Completion
from bih_pymc.models.linear.priors.mixtures_of_g import cauchy_scales, mixed
from bih_pymc.models.linear.priors.splitting import Splitting, Subspace
from bih_pymc.priors.prior import require_positive
from bih_pymc.probability.independent.orders import as_order


@dataclass(frozen=True)
class TestStatistic(Splitting):
    """Each difference of two means, over the residual SD, is Cauchy. For two groups it is the JZS t test.

    Parameters
    ----------
    scale : float
        The scale of the Cauchy distribution; 0.1 to 2 is sensible.
    rule : {"merge", "chain"}
        Tied groups count as one group or, in a full chain only, the tied steps are left out.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> result = bih.evaluate(model, "con > amn > pat = sim", prior=bih.priors.TestStatistic())
    >>> round(result.bayes_factor("H1", "Hu"), 1)
    5.2
    """

    __test__ = False  # Despite its name, pytest should not collect it.
    only_means: ClassVar[bool] = True

    scale: float = 1.0
    rule: Literal["merge", "chain"] = "merge"

    def __post_init__(self) -> None:
        require_positive("scale", self.scale)
        if self.rule not in ("merge", "chain"):
            raise ModelError(f"rule must be 'merge' or 'chain', but it is {self.rule!r}.")

    def widened(self, factor: float) -> "TestStatistic":
        """Return the prior with a multiple of its scale."""
        return replace(self, scale=self.scale * factor)

    def key(self, hypothesis: Hypothesis) -> object:
        """Return what a completion depends on: under the chain rule, the order too."""
        return hypothesis.equalities, hypothesis.regions if hypothesis.has_equality else ()

    def completion(self, space: Subspace) -> Completion:
        """Mix exchangeable normal effects over an inverse gamma."""
        hypothesis, root = space.hypothesis, space.span / 2**0.5
        blocks = space.span.round(9)
        if not np.isin(blocks, (0, 1)).all() or blocks.sum(axis=1).max() > 1:
            # Equalities that do more than merge groups condition the exchangeable prior.
            root = np.linalg.qr(space.span)[0] / 2**0.5
        if self.rule == "chain" and hypothesis.has_equality and space.size > 1:
            root = _steps(space)
        return mixed(space, self.scale * root, *cauchy_scales(space))


def _steps(space: Subspace) -> Array:
    """Return the root that the untied steps of a chain give the means."""
    hypothesis, (region, *others) = space.hypothesis, space.hypothesis.regions
    plain = all(row.is_difference for row in (*hypothesis.equalities, *region.linear))
    order = as_order(region.linear) if plain and region.linear and not others else None
    if order is None or len(order.poset.series(order.poset.everything)) != space.size:
        raise ModelError(
            f"The chain rule needs all groups in one chain, unlike {hypothesis.name}. Use rule='merge'."
        )
    blocks = space.span[:, space.span[list(order.poset.labels)].argmax(axis=1)]
    # Two steps are correlated only if a single group stands between them.
    beside = np.diag(-0.5 * (blocks.sum(axis=0)[1:-1] == 1), 1)
    above = blocks[:, ::-1].cumsum(axis=1)[:, ::-1][:, 1:]
    return np.asarray(above @ np.linalg.cholesky(np.eye(space.size - 1) + beside + beside.T))
