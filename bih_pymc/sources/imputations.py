"""The models of several imputed data sets as one source."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn, Self

import numpy as np
import xarray as xr
from scipy.special import softmax

from bih_pymc.errors import ModelError, listing
from bih_pymc.graphs.chains import Sampler, stored_values
from bih_pymc.hypotheses import Hypotheses, Hypothesis, Parameters
from bih_pymc.models.base import Description
from bih_pymc.priors.prior import Prior, Resolution, Update
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.draws import Sampled
from bih_pymc.probability.estimate import Distribution, Effort
from bih_pymc.probability.imputations import Imputed
from bih_pymc.progress import tracked
from bih_pymc.sources.base import AnyModel, Definitions, Source
from bih_pymc.sources.dispatch import source_of
from bih_pymc.sources.family import FamilySource

_REFERENCE = "Rubin (1987). Multiple Imputation for Nonresponse in Surveys. Wiley."
_OF_THE_FIRST = "Figures in these notes are of the first data set."
_WEIGHT_PRECISION = 0.05
"""Of a data set's share of the draws. The variation between imputations is far larger."""


def pool(models: Iterable[AnyModel]) -> "Imputations":
    """Join the analyses of multiply imputed data sets, for `evaluate`, `sample` and `goric`.

    All get one prior, and the posterior is the mixture of theirs. The error of a Bayes factor
    includes the variation between the imputations, and a note says when more are needed.

    Parameters
    ----------
    models : list
        The same analysis of each completed data set: builders' models, statsmodels fits or results
        of `from_estimates`. They must agree in their parameters, sample size and prior settings.

    Returns
    -------
    Imputations
        The first argument for `evaluate`.

    References
    ----------
    Rubin (1987). Multiple Imputation for Nonresponse in Surveys. Wiley.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> fits = [bih.from_estimates({"b": b}, [[0.01]], 80) for b in (0.08, 0.12, 0.1, 0.15, 0.11)]
    >>> round(bih.evaluate(bih.pool(fits), "b > 0").bayes_factor("H1", "Hu"), 2)
    1.72
    """
    given = models.values() if isinstance(models, Mapping) else models
    models = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if len(models) < 2:
        raise ModelError("pool needs a list with the models of two or more imputed data sets.")
    parts = [source for model in models if isinstance(source := source_of(model), FamilySource)]
    if len(parts) < len(models):
        raise ModelError(
            "pool takes builders' models, statsmodels fits and results of from_estimates(), for which "
            "it can set one prior. For another model, pass its estimates."
        )
    return Imputations.of(parts)


def _matched(parts: Sequence[FamilySource]) -> tuple[FamilySource, ...]:
    """Make the choices that most data sets make, such as of equal variances, and refuse what still differs."""
    sizes = Counter(len(part.parameters.names) for part in parts)
    usual = max(parts, key=lambda part: (sizes[size := len(part.parameters.names)], size)).family
    matched = tuple(
        replace(part, family=part.family.matching(usual))
        if type(part.family) is type(usual)
        else part
        for part in parts
    )
    first, *others = map(_traits, matched)
    for number, traits in enumerate(others, start=2):
        if what := next((key for key in first if first[key] != traits[key]), None):
            one, other = first[what], traits[what]
            if isinstance(one, list) and isinstance(other, list):
                odd = [name for name in (*one, *other) if (name in one) != (name in other)]
                told = f"only one has {listing(odd)}" if odd else "they are in another order"
            else:
                told = f"{one} against {other}"
            raise ModelError(
                f"Models 1 and {number} differ in their {what}: {told}. pool needs the same analysis "
                "of each imputed data set. For different studies, use synthesize()."
            )
    return matched


def _traits(part: FamilySource) -> dict[str, object]:
    told, observed = part.describe([]), part.family.observed
    return {
        "parameters": list(part.parameters.names),
        "design": told.design,
        "scale": "z-scores" if observed.is_standardized else "raw scores",
        "sample size": observed.size or told.sample,
        "prior": part.family.prior,
    }


@dataclass(frozen=True, repr=False)
class Imputations(Source):
    """The same family on each completed data set."""

    given: tuple[FamilySource, ...]

    @classmethod
    def of(cls, parts: Sequence[FamilySource]) -> Self:
        matched = _matched(parts)
        return cls(matched, family=matched[0].family)

    def __repr__(self) -> str:
        told = self.describe([])
        return f"Imputations of {told.design}; {told.sample}"

    @cached_property
    def _sources(self) -> list[FamilySource]:
        if self.idata is not None:
            raise ModelError(
                "Each imputed data set has a posterior of its own, so leave idata= out."
            )
        return [replace(x, prior=self.prior, potentials=self.potentials) for x in self.given]

    @property
    def _first(self) -> FamilySource:
        return self._sources[0]

    @property
    def parameters(self) -> Parameters:
        return self._first.parameters

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        """Describe the first data set, with the caveats that at least half of them have."""
        first, *_ = told = [part.describe(hypotheses) for part in self._sources]
        caveats = [each.caveats for each in told if each.caveats]
        notes = list(first.notes)
        if any(each.notes != first.notes for each in told):
            notes.append(_OF_THE_FIRST)
        return first._replace(
            sample=f"{first.sample}, in {len(told)} imputed data sets",
            notes=notes,
            caveats=caveats[0] if 2 * len(caveats) >= len(told) else (),
            references=(*first.references, _REFERENCE),
            imputations=len(told),
        )

    def variant(self, hypotheses: Hypotheses | None, define: Definitions) -> Self:
        """Take one variant of the family for all data sets."""
        matched = _matched([part.variant(hypotheses, define) for part in self._sources])
        return replace(self, given=matched, family=matched[0].family)

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        return self._first.reduced(hypothesis)

    def resolve(self, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Average the priors that the data sets would get."""
        first, *others = (part.resolve(hypotheses) for part in self._sources)
        return Resolution(first.prior.pooled([each.prior for each in others]), first.notes)

    def condition(self, prior: Prior, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> Update:
        """Return the prior, and the mixture of the posteriors."""
        parts = tracked(self._sources, "Pooling")
        first, *others = updates = [part.condition(prior, hypotheses, sampler) for part in parts]
        if not first.is_ratio:
            raise ModelError(
                f"{type(prior).__name__} is set anew by each data set, so the imputations would not "
                "share one prior. Use Encompassing or ApproximateFractional."
            )
        notes = list(first.notes)
        if any(each.notes != first.notes for each in others):
            notes.append(_OF_THE_FIRST)
        posterior = Imputed([self._completed(update) for update in updates])
        return replace(
            first,
            posterior=posterior,
            evidence=None,
            notes=tuple(notes),
            idata=None,
            offers_draws=False,
        )

    def _completed(self, update: Update) -> Distribution:
        """Return a posterior that can draw all of the family's parameters."""
        if update.idata is None or not isinstance(update.posterior, Sampled):
            return update.posterior
        positions = range(len(self._first.family.parameters.names))
        stored = stored_values(update.idata.children["posterior"], self.parameters, positions)
        return replace(update.posterior, values={**stored, **update.posterior.values})

    def point_estimate(self, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> PointEstimate:
        """Combine the estimates by Rubin's rules."""
        points = [part.point_estimate(hypotheses, sampler) for part in self._sources]
        estimates, count = np.array([point.estimates for point in points]), len(points)
        between = (estimates - estimates.mean(axis=0)).T / math.sqrt(count - 1)
        factors = [
            *(point.cov_factor / count**0.5 for point in points),
            between * (1 + 1 / count) ** 0.5,
        ]
        cov_factor, mean = np.linalg.qr(np.hstack(factors).T, mode="r").T, estimates.mean(axis=0)
        return replace(
            points[0],
            estimates=mean,
            cov_factor=cov_factor,
            likelihood=None,
            draws=count,
            scatter=between,
        )

    def draws(self, prior: Prior, hypothesis: Hypothesis, sampler: Sampler) -> xr.DataTree:
        """Sample each data set's posterior under a hypothesis, as often as its fit says."""
        logs, rng = np.zeros(len(self.given)), sampler.rng
        if hypothesis.parameters:
            posterior = self.condition(prior, [hypothesis], sampler).posterior
            assert isinstance(posterior, Imputed)
            masses = (x.mass(hypothesis, Effort(_WEIGHT_PRECISION, rng)) for x in posterior.parts)
            logs += [mass.inside.log_value for mass in masses]
        chosen = np.searchsorted(
            softmax(logs).cumsum()[:-1], (np.arange(sampler.draws) + 0.5) / sampler.draws
        )
        counts = np.bincount(chosen, minlength=len(logs))
        drawn = [
            part.draws(prior, hypothesis, replace(sampler, draws=count))["posterior"].to_dataset()
            for part, count in zip(self._sources, counts.tolist(), strict=True)
            if count
        ]
        # In the order of the data sets, the halves of a chain would look as if they disagreed.
        mixed = xr.concat(drawn, "draw", combine_attrs="drop_conflicts").isel(
            draw=rng.permutation(sampler.draws)
        )
        return xr.DataTree.from_dict({"posterior": mixed.assign_coords(draw=range(sampler.draws))})

    def view(self, prior: Prior) -> NoReturn:
        """Refuse, since there is no single likelihood."""
        raise ModelError(
            "Imputed data sets have no single PyMC model, marginal likelihood or predictive "
            "criterion. evaluate(), sample(), sensitivity() and goric() take them."
        )

    def used_model(self, prior: Prior) -> Self:
        return self
