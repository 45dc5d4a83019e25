"""The default prior of correlations: a centred one for each set of linked hypotheses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from bih_pymc.errors import ModelError, listed
from bih_pymc.hypotheses import Hypothesis, linked
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.models.correlations.centring import centre_of
from bih_pymc.models.correlations.laws import Law, LKJLaw, WishartLaw
from bih_pymc.models.correlations.lkj import LKJs
from bih_pymc.models.correlations.matrices import Block, below, sds_of
from bih_pymc.models.correlations.parts import IndependentParts
from bih_pymc.models.correlations.posterior import MOST_CORRELATIONS, Posterior
from bih_pymc.models.correlations.prior import LKJ_RULES, ColumnsPrior, places_of
from bih_pymc.models.correlations.summary import CorrelationSummary
from bih_pymc.models.correlations.wishart import Wisharts
from bih_pymc.priors.correlations import LKJ
from bih_pymc.priors.prior import Prior, PriorRule, PriorRules, Resolution, Update
from bih_pymc.probability.estimate import Distribution


@dataclass(frozen=True)
class CorrelationDefault(Prior):
    """The default prior of correlations, which a call's hypotheses resolve."""

    reference: ClassVar[str] = LKJ.reference
    scope: ClassVar[str] = LKJ.scope
    has_defaults: ClassVar[bool] = False


@dataclass(frozen=True)
class Part:
    """The prior of the columns that some linked hypotheses name, in each group."""

    columns: tuple[str, ...]
    tested: frozenset[str]
    """The names of the correlations that those hypotheses test."""
    dfs: tuple[float, ...]
    centres: tuple[tuple[float, ...], ...]
    """The entries below the diagonal. Groups that are not named keep zeros, and the least `dfs`."""
    has_one_width: bool = True
    """Whether the named groups have the same `dfs`."""

    def __post_init__(self) -> None:
        LKJ(self.eta)  # It refuses a prior that is wider than the uniform one.

    @property
    def eta(self) -> float:
        """That of the LKJ distribution which the named groups have if their centres are zero."""
        return round((max(self.dfs) - len(self.columns) + 1) / 2, 12)

    @property
    def is_lkj(self) -> bool:
        """Whether the named groups have one prior, whose centre has no correlations."""
        return self.has_one_width and not np.any(self.centres)

    def __str__(self) -> str:
        where = f"on the columns {listed(self.columns, len(self.columns))}"
        if self.is_lkj:
            return f"r ~ LKJ({self.eta:.3g}) {where}"
        centres = dict.fromkeys(listed(f"{r:.2g}" for r in x) for x in self.centres if any(x))
        around = listed((f"({each})" for each in centres), 3) if centres else "zero"
        dfs = f"{'' if self.has_one_width else 'up to '}{max(self.dfs):.3g}"
        return f"r as in a Wishart matrix with {dfs} df around {around} {where}"

    def laws(self, summary: CorrelationSummary) -> list[Law]:
        """Return the prior of each group's covariances."""
        if self.is_lkj:
            return [LKJLaw((df - len(self.columns) + 1) / 2) for df in self.dfs]
        return list(self._wisharts(summary))

    def _wisharts(self, summary: CorrelationSummary) -> list[WishartLaw]:
        places, size = list(places_of(summary, self.columns)), len(self.columns)
        block = Block(tuple(range(len(self.dfs))), tuple(range(size)), size)
        # With gaps, the estimates of the SDs are not quite the columns' units.
        sds = [sds_of(group.likelihood.of_columns(places).estimate) for group in summary.groups]
        means = block.matrices(np.array(self.centres)) * [np.outer(each, each) for each in sds]
        return [WishartLaw(df, mean) for df, mean in zip(self.dfs, means, strict=True)]

    def distributions(self, summary: CorrelationSummary) -> tuple[Distribution, Distribution]:
        """Return the prior and the posterior."""
        places, size = places_of(summary, self.columns), len(summary.columns.labels)
        posterior = Posterior([x.likelihood for x in summary.groups], places, self.laws(summary))
        if self.is_lkj:
            return LKJs(max(self.dfs), size), posterior
        return Wisharts(self._wisharts(summary), places, size), posterior


@dataclass(frozen=True, repr=False)
class CentredCorrelations(Prior):
    """The default prior with all its numbers, where it is more than one LKJ(1)."""

    reference: ClassVar[str] = LKJ.reference
    scope: ClassVar[str] = LKJ.scope
    has_defaults: ClassVar[bool] = False

    parts: tuple[Part, ...]

    def __repr__(self) -> str:
        return "; ".join(dict.fromkeys(map(str, self.parts)))

    @property
    def columns(self) -> set[str]:
        """The columns of all parts."""
        return {name for part in self.parts for name in part.columns}

    def widened(self, factor: float) -> Self:
        """Return the prior under which each correlation has about a multiple of its SD."""
        parts = (replace(x, dfs=tuple(df / factor**2 for df in x.dfs)) for x in self.parts)
        return replace(self, parts=tuple(parts))

    def pooled(self, others: Sequence[Self]) -> Self:
        """Return the mean of the centres that several imputed data sets give, and of the log dfs."""
        if not all(isinstance(other, CentredCorrelations) for other in others):
            return super().pooled(others)
        parts = []
        for alike in zip(self.parts, *(other.parts for other in others), strict=True):
            dfs = np.exp(np.mean([np.log(part.dfs) for part in alike], axis=0)).round(9)
            centres = np.mean([part.centres for part in alike], axis=0).tolist()
            pooled = replace(alike[0], dfs=tuple(dfs.tolist()), centres=tuple(map(tuple, centres)))
            parts.append(replace(pooled, has_one_width=all(x.has_one_width for x in alike)))
        return replace(self, parts=tuple(parts))

    def owners(self, summary: CorrelationSummary) -> dict[int, int]:
        """Return for each correlation the part that tests it, or else the first that holds it."""
        groups, names = tuple(range(len(summary.groups))), summary.parameters.names
        owners: dict[int, int] = {}
        for number, part in enumerate(self.parts):
            block = Block(groups, places_of(summary, part.columns), len(summary.columns.labels))
            owners |= {
                k: number for k in block.positions if k not in owners or names[k] in part.tested
            }
        return owners

    def checked(self, summary: CorrelationSummary, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Return this prior as it is, if each hypothesis lies within one of its parts."""
        suits = len(self.parts[0].dfs) == len(summary.groups)
        if suits and self.columns <= set(summary.columns.labels):
            owners = self.owners(summary)
            found = [{owners.get(k) for k in each.parameters} for each in hypotheses]
            if all(len(each) < 2 and None not in each for each in found):
                return Resolution(self)
        raise ModelError(
            "This prior was set for other data or hypotheses. Use the model that correlations() "
            "returned without prior=, or pass priors.LKJ()."
        )

    def condition(self, summary: CorrelationSummary) -> Update:
        """Return this prior and its posterior, with the marginal likelihood under LKJ(1)."""
        priors, posteriors = zip(*(part.distributions(summary) for part in self.parts), strict=True)
        owners, whole = self.owners(summary), ColumnsPrior(1.0, summary.columns.labels)
        return replace(
            whole.condition(summary),
            prior=IndependentParts(priors, owners),
            posterior=IndependentParts(posteriors, owners),
        )


def _part(summary: CorrelationSummary, hypotheses: Sequence[Hypothesis]) -> Part:
    positions, labels = named_positions(hypotheses), summary.columns.labels
    block = Block.named(positions, len(labels))
    size = len(block.columns)
    dfs = np.full(len(summary.groups), size + 1.0)
    centres = np.zeros((len(dfs), len(below(size)[0])))
    if len(block.positions) <= MOST_CORRELATIONS:  # Else the posterior refuses, and says why.
        mine = [summary.groups[k].likelihood.of_columns(list(block.columns)) for k in block.groups]
        centre = centre_of(block, mine, hypotheses)
        dfs[list(block.groups)] = centre.dfs
        centres[list(block.groups)] = centre.matrices[:, *below(size)]
    return Part(
        tuple(labels[k] for k in block.columns),
        frozenset(summary.parameters.names[k] for k in positions),
        tuple(dfs.tolist()),
        tuple(map(tuple, centres.tolist())),
        not np.ptp(dfs[list(block.groups)]),
    )


def _resolved(
    _: CorrelationDefault, summary: CorrelationSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    named = [each for each in hypotheses if each.parameters]
    # Hypotheses on more than the correlations are weighed in the PyMC model of all columns.
    if not named or named_positions(named)[-1] >= len(summary.parameters.names):
        return Resolution(ColumnsPrior(1.0, summary.columns.labels))
    sets = linked(each.parameters for each in named)
    first, *others = (_part(summary, [named[k] for k in members]) for members in sets)
    if not others and first.is_lkj and first.eta == 1:
        return Resolution(ColumnsPrior(1.0, first.columns))
    return Resolution(CentredCorrelations((first, *others)))


CORRELATION_RULES: PriorRules = {
    CorrelationDefault: PriorRule(_resolved),
    CentredCorrelations: PriorRule(CentredCorrelations.checked, CentredCorrelations.condition),
    **LKJ_RULES,
}
