"""Marginal likelihoods, for comparing models that are not nested."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import xarray as xr

from bih_pymc.assumptions.adjustment import tails_of
from bih_pymc.errors import ModelError
from bih_pymc.evaluation.weighing import row_of, weigh
from bih_pymc.evaluation.weights import Weights, read_weights
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses import Hypothesis
from bih_pymc.models.base import Observed
from bih_pymc.priors.prior import CHAIN_PRECISION, Prior, Update, require_positive
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.sources.base import AnyModel, Source, read_single
from bih_pymc.sources.dispatch import source_of
from bih_pymc.sources.observations import require_comparable


def _as_stated(source: Source, prior: Prior) -> tuple[Source, Prior]:
    """Take any adjustment off a model, since only the stated likelihood is a distribution of the data.

    A hypothesis multiplies that model's marginal likelihood by its adjusted Bayes factor. So the
    hypotheses of one model compare as they do in `evaluate`.
    """
    if source.family is None or tails_of(prior) is None:
        return source, prior
    stated = replace(source, family=source.family.as_stated(), prior=prior)
    return stated, stated.resolve([]).prior


@dataclass(frozen=True)
class _Query:
    """A hypothesis within a model, whose prior was resolved for that hypothesis alone."""

    source: Source
    hypothesis: Hypothesis
    prior: Prior
    precision: float

    def under(self, shared: Sequence[Hypothesis]) -> Estimate:
        """Return the marginal likelihood under the prior that serves several hypotheses."""
        prior = self.source.resolve(shared).prior
        solver = self.source.solver([self.hypothesis], prior)
        update = solver.condition(prior) if solver else None
        stated, plain = _as_stated(self.source, prior)
        general = stated.solver([self.hypothesis], plain)
        whole = general.condition(plain) if general and plain is not prior else update
        if not (update and whole and whole.evidence):
            raise ModelError(
                "These hypotheses of one model got different default priors. Give each call of "
                "marginal_likelihood the same prior=, such as evaluate(model, hypotheses).prior."
            )
        effort = Effort(self.precision, np.random.default_rng(0))
        factor = _factor(self.hypothesis, update, effort)
        return whole.evidence(effort) * factor


@dataclass(frozen=True, repr=False, kw_only=True)
class _MarginalLikelihood(Estimate):
    """An estimate that knows of which data, and of which hypothesis, it is."""

    observations: Observed
    query: _Query | None = field(compare=False)

    def __repr__(self) -> str:
        return repr(Estimate(self.log_value, self.mcse))


def _factor(hypothesis: Hypothesis, update: Update, effort: Effort) -> Estimate:
    return row_of(hypothesis, weigh(hypothesis, update, effort.rng, effort.precision)).factor


def marginal_likelihood(
    model: AnyModel,
    hypothesis: str | None = None,
    *,
    idata: xr.DataTree | None = None,
    prior: Prior | None = None,
    delta: float | None = None,
    define: Mapping[str, str] | None = None,
    potentials: Mapping[str, str] | None = None,
    precision: float = 2 * CHAIN_PRECISION,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    sample_kwargs: Mapping[str, object] | None = None,
) -> Estimate:
    """Compute the probability of the data under a model, or under a hypothesis within it.

    It is that of the unconstrained model times the hypothesis's Bayes factor. Where there is no
    closed form, it comes from importance sampling around the posterior's modes, or else from
    sequential Monte Carlo.

    Parameters
    ----------
    model
        A builder's model, or any PyMC or Bambi model with a proper prior.
    hypothesis : str, optional
        One hypothesis.
    precision : float
        The wanted standard error of the logarithm.
    idata, prior, delta, define, potentials, random_seed, progressbar, sample_kwargs : optional
        As in `evaluate`.

    Returns
    -------
    Estimate
        Its ``log_value`` and ``mcse``. For `anova_from_stats` it is that of the raw scores.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> feigning = bih.marginal_likelihood(model, "con > amn > pat = sim")
    >>> round(feigning.log_value - bih.marginal_likelihood(model).log_value, 2)
    1.8
    """
    require_positive("precision", precision)
    rng = np.random.default_rng(random_seed)
    sampler = Sampler.of(rng, progressbar, sample_kwargs)
    source = source_of(model, idata=idata, prior=prior, potentials=potentials)
    source, (read,) = read_single(source, hypothesis, delta, define)
    resolved = source.resolve([read]).prior
    effort = Effort(precision / (2**0.5 if read.parameters else 1), rng)
    stated, plain = _as_stated(source, resolved)
    whole, chains = stated.evidence(plain, sampler, effort)
    if read.parameters:
        update = source.with_chains(chains if plain is resolved else idata).condition(
            resolved, [read], sampler
        )
        whole *= _factor(read, update, effort)
    query = _Query(source, read, resolved, effort.precision) if source.family else None
    observations = source.observed()._replace(scores=None)
    return _MarginalLikelihood(**vars(whole), observations=observations, query=query)


def compare(models: Mapping[str, Estimate], weights: Weights = None) -> pd.DataFrame:
    """Turn the marginal likelihoods of some models of the same data into posterior probabilities.

    Hypotheses of one builder's model are weighed under one prior, as in `evaluate`.

    Parameters
    ----------
    models : dict
        From names to results of `marginal_likelihood`.
    weights : list or dict, optional
        Prior weights, equal by default.

    Returns
    -------
    pandas.DataFrame
        With the columns ``log_marginal_likelihood``, ``mcse``, ``log_bf`` against the best, and ``pmp``.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> theories = {"amnesia": "con > amn = pat > sim", "feigning": "con > amn > pat = sim"}
    >>> table = bih.compare({name: bih.marginal_likelihood(model, text) for name, text in theories.items()})
    >>> table.pmp.round(2).to_dict()
    {'amnesia': 0.21, 'feigning': 0.79}
    """
    estimates = list(models.values()) if isinstance(models, Mapping) else []
    if not estimates or not all(isinstance(x, Estimate) for x in estimates):
        raise ModelError("compare needs a dict from names to results of marginal_likelihood().")
    known = {name: x for name, x in models.items() if isinstance(x, _MarginalLikelihood)}
    require_comparable({name: x.observations for name, x in known.items()})
    models = {**models, **_under_shared_priors({n: x.query for n, x in known.items() if x.query})}
    shares = read_weights(weights, list(models))
    logs = pd.Series({name: estimate.log_value for name, estimate in models.items()})
    errors = [estimate.mcse for estimate in models.values()]
    table = pd.DataFrame({"log_marginal_likelihood": logs, "mcse": errors})
    with np.errstate(divide="ignore"):
        weighted = logs + np.log([shares[name] for name in models])
    probabilities = np.exp(weighted - np.logaddexp.reduce(weighted.to_numpy()))
    return table.assign(log_bf=logs - logs.max(), pmp=probabilities)


def _under_shared_priors(queries: Mapping[str, _Query]) -> dict[str, Estimate]:
    """Give the hypotheses of one builder's model one prior, as `evaluate` does.

    The default prior is narrower for what an equality compares. Left so, it would reward the
    equality for that narrowness, beside a rival that has the builder's wide prior.
    """
    shared = {}
    for name, query in queries.items():
        family, settings = query.source.family, query.source.prior
        rivals = [
            rival
            for rival in queries.values()
            if rival.source.family is family and rival.source.prior == settings
        ]
        if any(rival.prior != query.prior for rival in rivals):
            shared[name] = query.under([rival.hypothesis for rival in rivals])
    return shared
