"""The encompassing prior of a path model, and its posterior."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Hypothesis, Values, linked
from bih_pymc.models.linear.priors.covariances import AVERAGED_PRECISION
from bih_pymc.models.linear.priors.encompassing import GroupVariancePrior, grouped
from bih_pymc.models.paths.summary import PathSummary
from bih_pymc.priors.builder_prior import triangular
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import PriorRule, PriorRules, Resolution, Update
from bih_pymc.priors.variances import InverseChiSquares
from bih_pymc.priors.wording import distributed, inverse_gamma
from bih_pymc.probability.estimate import Distribution, Effort, Mass


@dataclass(frozen=True, eq=False, repr=False)
class PathPrior(GroupVariancePrior):
    """Normal coefficients, and a scaled inverse chi-square variance for each outcome."""

    outcomes: tuple[str, ...] = ()
    betas: tuple[str, ...] = ()
    """Each coefficient as `beta[term, outcome]`."""

    @property
    def written_names(self) -> tuple[str, ...]:
        """The coefficients as a hypothesis names them."""
        return self.betas

    def __repr__(self) -> str:
        names = [f"sigma2[{name}]" for name in self.outcomes]
        laws = list(map(inverse_gamma, self.sigma2_df, self.sigma2_scale))
        return f"{NormalPrior.__repr__(self)}; {distributed(names, laws)}"

    def of_equations(self, equations: list[int], coefficients: list[int]) -> Self:
        """Return the prior of only some regressions, which have those coefficients."""
        names, centre = tuple(self.names[k] for k in coefficients), self.centre[coefficients]
        root, scales = triangular(self.root[coefficients]), self.sigma2_scale[equations]
        return replace(
            self,
            names=names,
            outcomes=tuple(self.outcomes[k] for k in equations),
            betas=tuple(self.betas[k] for k in coefficients),
            centre=centre,
            root=root,
            sigma2_scale=scales,
            sigma2_df=self.sigma2_df[equations],
        )

    def update(self, summary: PathSummary) -> Update:
        """Return this prior and its posterior, with all regressions."""
        return grouped(self, summary.squares, InverseChiSquares(self.sigma2_df, self.sigma2_scale))


@dataclass(frozen=True)
class _Named:
    """The prior or the posterior of only those regressions that bear on a hypothesis."""

    prior: PathPrior
    summary: PathSummary
    is_posterior: bool
    _known: dict[tuple[int, ...], Update] = field(default_factory=dict, init=False)

    def _local(self, hypothesis: Hypothesis) -> tuple[Distribution, list[int]]:
        """Return the distribution, and the positions of its parameters among all."""
        prior, summary, count = self.prior, self.summary, len(self.summary.fits)
        owners = np.append(summary.equations, range(count))
        joined = [set(summary.equations[row != 0].tolist()) for row in prior.root]
        joined = [set(owners[hypothesis.parameters].tolist()) or {0}, *joined]
        if prior.scaling:
            joined.append(set(range(count)))
        mine = next(members for members in linked(joined) if 0 in members)
        equations = sorted(set().union(*(joined[k] for k in mine)))
        positions = np.flatnonzero(np.isin(owners, equations)).tolist()
        if (key := tuple(equations)) not in self._known:
            part = PathSummary([summary.designs[k] for k in key], [summary.fits[k] for k in key])
            self._known[key] = prior.of_equations(equations, positions[: -len(key)]).update(part)
        update = self._known[key]
        return update.posterior if self.is_posterior else update.prior, positions

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        distribution, positions = self._local(hypothesis)
        return distribution.mass(hypothesis.renumbered(positions), effort)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        distribution, positions = self._local(hypothesis)
        return distribution.count(hypothesis.renumbered(positions), effort)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        distribution, positions = self._local(hypothesis)
        drawn = distribution.draw(hypothesis.renumbered(positions), rng, size)
        return {positions[k]: values for k, values in drawn.items()}


def _conditioned(prior: PathPrior, summary: PathSummary) -> Update:
    sides = _Named(prior, summary, is_posterior=False), _Named(prior, summary, is_posterior=True)
    return Update(*sides, prior.update(summary).evidence, AVERAGED_PRECISION)


def _resolved(
    settings: Encompassing, summary: PathSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    if settings.sigma2:
        raise ModelError(
            "A path model has a variance for each outcome, which it cannot take as known."
        )
    normal, _, notes = settings.coefficients(summary, hypotheses)
    laws = settings.variances(
        np.array([*summary.variances.values()]), hypotheses, len(normal.names)
    )
    outcomes = tuple(fit.outcome for fit in summary.fits)
    betas = tuple(summary.parameters.short_names[k] for k in range(len(normal.names)))
    prior = PathPrior(
        **vars(normal), sigma2_scale=laws.scales, sigma2_df=laws.dfs, outcomes=outcomes, betas=betas
    )
    return Resolution(prior, notes)


PATH_RULES: PriorRules = {
    Encompassing: PriorRule(_resolved),
    PathPrior: PriorRule(PathPrior.checked, _conditioned),
}
