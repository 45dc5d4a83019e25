"""The symmetric Dirichlet prior of contingency tables and latent class models."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from bih_pymc.errors import HypothesisError
from bih_pymc.hypotheses.cells import covers_everything
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.relations import range_edges
from bih_pymc.models.contingency.summary import TableSummary
from bih_pymc.models.latent_class.any_labelling import AnyLabelling
from bih_pymc.models.latent_class.labellings import Labellings
from bih_pymc.models.latent_class.likelihood import ClassDensity, LatentClasses
from bih_pymc.models.latent_class.posterior import ClassPosterior
from bih_pymc.models.latent_class.summary import PatternSummary
from bih_pymc.priors.prior import CHAIN_PRECISION, Resolution, Update, require_positive, unsuited
from bih_pymc.probability.dirichlet.distribution import Dirichlets
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.smc.tempering import tempered


@dataclass(frozen=True)
class Dirichlet:
    """The same weight on every cell of a table, on every class, and on success and failure.

    Plain orders have the same complexity whatever `alpha` is. Equalities and ranges do not.

    Parameters
    ----------
    alpha : float
        The default of 1 is the uniform prior.

    Examples
    --------
    >>> import pandas as pd
    >>> import bih_pymc as bih
    >>> coin = bih.contingency_table(pd.DataFrame({"side": ["heads", "tails"], "n": [7, 3]}), "side", "n")
    >>> round(bih.evaluate(coin, "heads = 0.5", prior=bih.priors.Dirichlet(2)).bayes_factor("H1", "Hu"), 3)
    1.047
    """

    alpha: float = 1.0

    def __post_init__(self) -> None:
        require_positive("alpha", self.alpha)

    def __str__(self) -> str:
        return f"Dirichlet({self.alpha:g}){', which is uniform' * (self.alpha == 1)}"

    def widened(self, factor: float) -> "Dirichlet":
        """Return the prior with about a multiple of its spread in the log odds."""
        return Dirichlet(self.alpha / factor)

    def resolve(self, summary: object, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Return this prior, unless it does not suit the model or the hypotheses."""
        if isinstance(summary, PatternSummary):
            self._require_labellings(summary, hypotheses)
            note = "A hypothesis holds if some labelling of the classes satisfies it."
            return Resolution(self, (note,) if summary.classes > 1 else ())
        if not isinstance(summary, TableSummary):
            raise unsuited("Dirichlet is for contingency_table and latent_class", summary)
        note = "The Bayes factor of an equality or a range depends on the prior's alpha."
        is_narrow = any(each.has_equality or range_edges(each) for each in hypotheses)
        return Resolution(self, (note,) if is_narrow else ())

    def condition(self, summary: object) -> Update:
        """Return this prior and its posterior."""
        if isinstance(summary, PatternSummary):
            return self._classes(summary)
        assert isinstance(summary, TableSummary)
        return self._table(summary)

    def _table(self, summary: TableSummary) -> Update:
        counts, simplex = summary.counts.ravel(), np.empty(summary.counts.size, dtype=np.intp)
        simplex[summary.samples] = np.arange(len(summary.samples))[:, None]
        totals, whole = counts[summary.samples].sum(axis=1), self.alpha * summary.samples.shape[1]
        cells = gammaln(counts + self.alpha) - gammaln(self.alpha) - gammaln(counts + 1)
        log_evidence = (
            cells.sum() + (gammaln(totals + 1) + gammaln(whole) - gammaln(totals + whole)).sum()
        )
        shapes = np.full(len(counts), float(self.alpha))
        prior, posterior = Dirichlets(shapes, simplex), Dirichlets(shapes + counts, simplex)
        return Update(prior, posterior, self, lambda _: Estimate(float(log_evidence)))

    def classes(self, summary: PatternSummary) -> LatentClasses:
        """Return a latent class model under this prior."""
        return LatentClasses(summary.patterns, summary.counts, summary.classes, self.alpha)

    def _require_labellings(
        self, summary: PatternSummary, hypotheses: Sequence[Hypothesis]
    ) -> None:
        model = self.classes(summary)
        for each in hypotheses:
            if max(each.parameters, default=0) >= model.places.size:
                raise HypothesisError(
                    f"{each.name} names a variable other than p and w, which could not follow a "
                    "relabelling of the classes. Write it out in p and w, or with define=."
                )
            joined = Labellings(each, model.places).joined
            if each.parameters and not each.has_equality and covers_everything(joined.regions):
                raise HypothesisError(
                    f"{each.name} says nothing: classes have no labels of their own, and under "
                    "some labelling it always holds. Constrain a second item as well."
                )

    def _classes(self, summary: PatternSummary) -> Update:
        model = self.classes(summary)
        # Each rate is a simplex of two cells, of which the second comes after all parameters.
        rates = np.arange(model.places[:, :-1].size)
        simplex = np.concatenate([rates, [len(rates)] * summary.classes, rates])
        prior = AnyLabelling(
            Dirichlets(np.full(len(simplex), float(self.alpha)), simplex),
            model.places,
            is_exact=True,
        )

        def evidence(effort: Effort) -> Estimate:
            return tempered(ClassDensity(model, []), effort)

        posterior = AnyLabelling(ClassPosterior(model), model.places)
        return Update(prior, posterior, self, evidence, CHAIN_PRECISION)
