"""Marginal likelihoods, for comparing models that are not nested."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bih_pymc.errors import ModelError
from bih_pymc.evaluation.analysis import Request
from bih_pymc.evaluation.weighing import Scales
from bih_pymc.evaluation.weights import Weights, read_weights
from bih_pymc.graphs.batches import constant_value
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.models.base import Family
from bih_pymc.models.contingency.summary import TableSummary
from bih_pymc.priors.prior import CHAIN_PRECISION, Prior, require_positive
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.sources.builder import Built
from bih_pymc.sources.dispatch import model_and_hypothesis, view_under
from bih_pymc.sources.evidence import model_evidence
from bih_pymc.sources.pymc_model import General


@dataclass(frozen=True)
class _OfData(Estimate):
    """A marginal likelihood, with the number, sum and sum of squares of what was observed."""

    moments: tuple[float, ...] = field(default=(), repr=False)
    given: frozenset[str] | None = field(default=None, repr=False)
    """The factors of a table whose totals are fixed, and so are not predicted."""
    query: "_Query | None" = field(default=None, repr=False, compare=False)

    def __repr__(self) -> str:
        return repr(Estimate(self.log_value, self.mcse))


@dataclass(frozen=True)
class _Query:
    """A hypothesis within a builder's model, whose prior was resolved for that hypothesis alone."""

    family: Family
    hypothesis: Hypothesis
    prior: Prior | None
    used: object
    precision: float
    has_shortcut: bool

    def under(self, shared: Sequence[Hypothesis]) -> Estimate:
        """Return the marginal likelihood under the prior that serves several hypotheses."""
        update = self.family.update(shared, self.prior)
        if not (self.has_shortcut and update.evidence):
            raise ModelError(
                "These hypotheses of one model got different default priors. Give each call of "
                "marginal_likelihood the same prior=, such as evaluate(model, hypotheses).prior."
            )
        effort = Effort(self.precision, np.random.default_rng(0))
        factor = Scales(update, "auto", effort.precision, effort.rng).row(self.hypothesis).factor
        return update.evidence(effort) * factor


def marginal_likelihood(
    model: Any,
    hypothesis: str | None = None,
    *,
    idata: Any = None,
    prior: Prior | None = None,
    delta: float | None = None,
    define: Mapping[str, str] | None = None,
    potentials: Mapping[str, str] | None = None,
    precision: float = 2 * CHAIN_PRECISION,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    sample_kwargs: Mapping[str, Any] | None = None,
) -> Estimate:
    """Compute the probability of the data under a model, or under a hypothesis within it.

    It is that of the unconstrained model times the hypothesis's Bayes factor. Where there is no
    closed form, it comes from importance sampling around the posterior's modes, or else from
    sequential Monte Carlo.

    Parameters
    ----------
    model
        A builder's model, or any PyMC or Bambi model with a proper prior and continuous parameters.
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
    subject, read = model_and_hypothesis(model, hypothesis, delta, define, prior)
    effort = Effort(precision / (2**0.5 if read.parameters else 1), rng)
    request = Request(sampler, idata, prior, potentials)
    if isinstance(subject, Built) and subject.has_shortcut([]):
        evidence = subject.update([read], prior).evidence
        if evidence is None:
            raise ModelError(
                "This prior is improper or approximate, so it gives no marginal likelihood."
            )
        whole = evidence(effort)
    else:
        view = view_under(subject, read, prior)
        # A builder's chains may be of another prior than the resolved one.
        given = idata if isinstance(subject, General) else None
        whole, chains = model_evidence(view, replace(request, idata=given), effort)
        request = replace(request, idata=chains) if isinstance(subject, General) else request
    if read.parameters:
        scales = Scales(subject.analyse([read], request).update, "auto", effort.precision, rng)
        whole *= scales.row(read).factor
    summary = subject.family.summary if isinstance(subject, Built) else None
    given = summary.given if isinstance(summary, TableSummary) else None
    query = None
    if isinstance(subject, Built):
        used, is_exact = subject.resolve([read], prior).prior, subject.has_shortcut([read])
        query = _Query(subject.family, read, prior, used, effort.precision, is_exact)
    return _OfData(**vars(whole), moments=_moments(subject), given=given, query=query)


def _moments(subject: Built | General) -> tuple[float, ...]:
    """Return those of the observations; nothing if a Potential may hold some of them."""
    if isinstance(subject, Built) and subject.has_shortcut([]) and subject.family.moments:
        return subject.family.moments
    model: pm.Model = subject.model if isinstance(subject, Built) else subject.view.model
    if model.potentials:
        return ()
    parts = [constant_value(model.rvs_to_values[own]).astype(float) for own in model.observed_RVs]
    return tuple(sum(float((own**power).sum()) for own in parts) for power in range(3))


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
    if (
        not isinstance(models, Mapping)
        or not models
        or not all(isinstance(x, Estimate) for x in models.values())
    ):
        raise ModelError("compare needs a dict from names to results of marginal_likelihood().")
    _require_same_data(models)
    models = _under_shared_priors(models)
    shares = read_weights(weights, list(models))
    logs = pd.Series({name: own.log_value for name, own in models.items()})
    table = pd.DataFrame(
        {"log_marginal_likelihood": logs, "mcse": [own.mcse for own in models.values()]}
    )
    with np.errstate(divide="ignore"):
        weighted = logs + np.log([shares[name] for name in models])
    return table.assign(
        log_bf=logs - logs.max(), pmp=np.exp(weighted - np.logaddexp.reduce(weighted.to_numpy()))
    )


def _under_shared_priors(models: Mapping[str, Estimate]) -> dict[str, Estimate]:
    """Give the hypotheses of one builder's model one prior, as `evaluate` does.

    The default prior is narrower for what an equality compares. Left so, it would reward the
    equality for that narrowness, beside a rival that has the builder's wide prior.
    """
    queries = {name: query for name, x in models.items() if (query := getattr(x, "query", None))}
    shared = dict(models)
    for name, query in queries.items():
        rivals = [
            x for x in queries.values() if x.family is query.family and x.prior == query.prior
        ]
        if any(rival.used != query.used for rival in rivals):
            shared[name] = query.under([rival.hypothesis for rival in rivals])
    return shared


def _require_same_data(models: Mapping[str, Estimate]) -> None:
    if len({getattr(own, "given", None) for own in models.values()} - {None}) > 1:
        raise ModelError("Tables can be compared only if given= fixes the same totals in each.")
    known = {
        n: own.moments for n, own in models.items() if isinstance(own, _OfData) and own.moments
    }
    for (a, one), (b, other) in pairwise(known.items()):
        size = math.sqrt(one[0] * one[2])
        if one[0] != other[0]:
            fault = f"{a!r} has {one[0]:,.0f} observations and {b!r} has {other[0]:,.0f}"
            remedy = "Drop the rows with missing values before you build the models."
        elif abs(one[1] - other[1]) > 1e-6 * size or not math.isclose(
            one[2], other[2], rel_tol=1e-6
        ):
            fault = f"{a!r} and {b!r} observe other values"
            remedy = "Give them the same rows, and do not transform or standardise the outcome."
        else:
            continue
        raise ModelError(f"Only models of the same data can be compared, but {fault}. {remedy}")
