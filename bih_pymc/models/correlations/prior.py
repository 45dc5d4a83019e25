"""The LKJ prior on the columns that a call's hypotheses name."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from bih_pymc.errors import ModelError, listed, listing
from bih_pymc.hypotheses import Hypothesis
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.models.correlations.laws import LKJLaw
from bih_pymc.models.correlations.lkj import LKJs
from bih_pymc.models.correlations.matrices import Block
from bih_pymc.models.correlations.posterior import Posterior
from bih_pymc.models.correlations.summary import CorrelationSummary
from bih_pymc.priors.correlations import LKJ
from bih_pymc.priors.prior import PriorRule, PriorRules, Resolution, Update

_PRECISION = 0.02


@dataclass(frozen=True, repr=False)
class ColumnsPrior(LKJ):
    """An LKJ prior on the correlations of some columns. The others play no part in a Bayes factor."""

    has_defaults: ClassVar[bool] = False

    columns: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"r ~ LKJ({self.eta:.3g}) on the columns {listed(self.columns, len(self.columns))}"

    def widened(self, factor: float) -> Self:
        """Return the prior under which each correlation has a multiple of its SD."""
        extra = len(self.columns) - 1
        return replace(self, eta=round(((2 * self.eta + extra) / factor**2 - extra) / 2, 12))

    def checked(self, summary: CorrelationSummary, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Return this prior as it is, unless it lacks a column that is named."""
        named = _named(summary, hypotheses) if hypotheses else ()
        if not set(named) <= set(self.columns) <= set(summary.columns.labels):
            raise ModelError(
                f"This prior is for the columns {listing(self.columns)}. Pass priors.LKJ()."
            )
        return Resolution(self)

    def condition(self, summary: CorrelationSummary) -> Update:
        """Return this prior and its posterior. The marginal likelihood is that of all columns."""
        likelihoods, size = (
            [group.likelihood for group in summary.groups],
            len(summary.columns.labels),
        )
        prior = LKJs(2 * self.eta + len(self.columns) - 1, size)
        whole = Posterior(likelihoods, tuple(range(size)), [LKJLaw(self.eta)] * len(likelihoods))
        return Update(
            prior,
            replace(whole, columns=places_of(summary, self.columns)),
            whole.evidence,
            _PRECISION,
        )


def places_of(summary: CorrelationSummary, columns: Collection[str]) -> tuple[int, ...]:
    """Return where some columns stand in the data."""
    return tuple(k for k, name in enumerate(summary.columns.labels) if name in columns)


def _named(summary: CorrelationSummary, hypotheses: Sequence[Hypothesis]) -> tuple[str, ...]:
    """Return the columns that are named; all if none is, or if more than correlations are."""
    labels, positions = summary.columns.labels, named_positions(hypotheses)
    if not positions or positions[-1] >= len(summary.parameters.names):
        return labels
    return tuple(labels[k] for k in Block.named(positions, len(labels)).columns)


def _resolved(
    settings: LKJ, summary: CorrelationSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    return Resolution(ColumnsPrior(settings.eta, _named(summary, hypotheses)))


LKJ_RULES: PriorRules = {
    LKJ: PriorRule(_resolved),
    ColumnsPrior: PriorRule(ColumnsPrior.checked, ColumnsPrior.condition),
}
