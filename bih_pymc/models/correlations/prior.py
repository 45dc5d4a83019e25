"""The two resolved priors of correlations: LKJ on the named columns, and the centred default.

LKJ has one matrix for all hypotheses of a call. The default has a `LinkedSetPrior` for each set of
hypotheses that share a correlation; `default.py` computes its numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from bih_pymc.assumptions.adjustment import Tails
from bih_pymc.errors import ModelError, listed, listing
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.models.correlations.covariances import GroupPrior, LKJCovariance, WishartCovariance
from bih_pymc.models.correlations.matrices import MatrixBlock, matrices_of, sds_of
from bih_pymc.models.correlations.parts import IndependentParts
from bih_pymc.models.correlations.posterior import CorrelationPosterior
from bih_pymc.models.correlations.summary import CorrelationSummary
from bih_pymc.models.correlations.wishart import WishartCorrelations
from bih_pymc.priors.correlations import LKJ
from bih_pymc.priors.prior import Prior, Resolution, Update

_PRECISION = 0.02
"""The default error of a log Bayes factor: twice that of an exact posterior, since both sides are sampled."""


@dataclass(frozen=True, repr=False)
class ColumnsPrior(LKJ):
    """An LKJ prior on the correlations of some columns. The others play no part in a Bayes factor."""

    has_defaults: ClassVar[bool] = False

    columns: tuple[str, ...] = ()
    tails: Tails | None = field(default=None, kw_only=True)
    """Those of a likelihood that is adjusted for the hypotheses of a call."""

    def __repr__(self) -> str:
        return f"r ~ LKJ({self.eta:.3g}) on the columns {listed(self.columns, len(self.columns))}"

    def widened(self, factor: float) -> Self:
        """Return the prior under which each correlation has a multiple of its SD."""
        extra = len(self.columns) - 1
        return replace(self, eta=round(((2 * self.eta + extra) / factor**2 - extra) / 2, 12))

    def checked(self, summary: CorrelationSummary, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Return this prior as it is, unless it lacks a column that is named."""
        named = summary.named_columns(hypotheses) if hypotheses else ()
        if not set(named) <= set(self.columns) <= set(summary.columns.labels):
            raise ModelError(
                f"This prior is for the columns {listing(self.columns)}. Pass priors.LKJ()."
            )
        return Resolution(self)

    def condition(self, summary: CorrelationSummary) -> Update:
        """Return this prior and its posterior. The marginal likelihood is that of all columns."""
        places, count, size = summary.places(self.columns), len(summary.groups), summary.size
        dfs = np.full(count, 2 * self.eta + len(places) - 1)
        prior = WishartCorrelations(dfs, np.tile(np.eye(len(places)), (count, 1, 1)), places, size)
        priors = [LKJCovariance(self.eta)] * count
        whole = CorrelationPosterior(summary.likelihoods, tuple(range(size)), priors)
        return Update(prior, replace(whole, columns=places), whole.evidence, _PRECISION)


@dataclass(frozen=True)
class LinkedSetPrior:
    """The Wishart prior, in each group, of the columns that some linked hypotheses name."""

    columns: tuple[str, ...]
    tested: frozenset[str]
    """The names of the correlations that those hypotheses test."""
    dfs: tuple[float, ...]
    centres: tuple[tuple[float, ...], ...]
    """Each group's entries below the diagonal. Groups that are not named keep zeros, and the least `dfs`."""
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

    @property
    def _matrices(self) -> Array:
        return matrices_of(np.array(self.centres), len(self.columns))

    def __str__(self) -> str:
        if self.is_lkj:
            return repr(ColumnsPrior(self.eta, self.columns))
        centres = dict.fromkeys(listed(f"{r:.2g}" for r in x) for x in self.centres if any(x))
        around = listed((f"({each})" for each in centres), 3) if centres else "zero"
        dfs = f"{'' if self.has_one_width else 'up to '}{max(self.dfs):.3g}"
        where = f"on the columns {listed(self.columns, len(self.columns))}"
        return f"r as in a Wishart matrix with {dfs} df around {around} {where}"

    def covariances(self, summary: CorrelationSummary) -> list[GroupPrior]:
        """Return the prior of each group's covariance matrix, which adds the SDs to the correlations."""
        if self.is_lkj:
            return [LKJCovariance((df - len(self.columns) + 1) / 2) for df in self.dfs]
        places = list(summary.places(self.columns))
        # With missing values, the estimates of the SDs are not quite the columns' units.
        sds = sds_of(np.array([each.of_columns(places).estimate for each in summary.likelihoods]))
        means = self._matrices * sds[..., None] * sds[:, None]
        return list(map(WishartCovariance, self.dfs, means))

    def distributions(
        self, summary: CorrelationSummary
    ) -> tuple[WishartCorrelations, CorrelationPosterior]:
        """Return the prior and the posterior of the correlations."""
        places = summary.places(self.columns)
        prior = WishartCorrelations(np.array(self.dfs), self._matrices, places, summary.size)
        return prior, CorrelationPosterior(summary.likelihoods, places, self.covariances(summary))


@dataclass(frozen=True, repr=False)
class CentredCorrelations(Prior):
    """The default prior with all its numbers, where it is more than one LKJ(1)."""

    reference: ClassVar[str] = LKJ.reference
    scope: ClassVar[str] = LKJ.scope
    has_defaults: ClassVar[bool] = False

    parts: tuple[LinkedSetPrior, ...]
    tails: Tails | None = None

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
            for k in MatrixBlock(groups, summary.places(part.columns), summary.size).positions:
                if k not in owners or names[k] in part.tested:
                    owners[k] = number
        return owners

    def checked(self, summary: CorrelationSummary, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Return this prior as it is, if each hypothesis lies within one of its parts."""
        has_same_groups = len(self.parts[0].dfs) == len(summary.groups)
        if has_same_groups and self.columns <= set(summary.columns.labels):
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
        sides = zip(*(part.distributions(summary) for part in self.parts), strict=True)
        prior, posterior = (IndependentParts(side, self.owners(summary)) for side in sides)
        evidence = ColumnsPrior(1.0, summary.columns.labels).condition(summary).evidence
        return Update(prior, posterior, evidence, _PRECISION)
