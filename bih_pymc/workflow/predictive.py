"""How well each hypothesis predicts: the L measure, DIC, LPML and PSIS-LOO."""

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from bih_pymc.data.design import dense
from bih_pymc.errors import HypothesisError, ModelError
from bih_pymc.evaluation.sample import sampled
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.graphs.criteria import deviance_criterion, l_measure_parts
from bih_pymc.graphs.diagnostics import Diagnostics
from bih_pymc.graphs.trees import dataset
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.hypothesis import Hypothesis, unconstrained
from bih_pymc.hypotheses.reader import Hypotheses
from bih_pymc.models.linear.criteria import Moments, linear_criteria
from bih_pymc.models.linear.priors.splitting import Subspace
from bih_pymc.models.linear.sampler import restricted_draws
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.linear.variables import log_densities
from bih_pymc.priors.conjugate import Conjugate
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior
from bih_pymc.sources.builder import Built
from bih_pymc.sources.dispatch import read_against, view_under, whole_model
from bih_pymc.sources.pymc_model import General

_COLUMNS = [
    "l_measure",
    "dic",
    "p_d",
    "lpml",
    "elpd_loo",
    "l_noise",
    "l_uncertainty",
    "l_misfit",
    "note",
]
_NEARLY_FLAT = Conjugate(a0=1e-4)
_MOST_LEFT_OUT = 500
_MOST_TERMS = 5e7
_NO_ROWS = "lpml and elpd_loo are unavailable: they need a term for each person."
_TOO_MANY_ROWS = "lpml and elpd_loo are unavailable: rows times draws pass 50 million."


def predictive_criteria(
    model: Any,
    hypotheses: Hypotheses,
    *,
    nu: float = 0.5,
    prior: Prior | None = None,
    delta: float | None = None,
    define: Mapping[str, str] | None = None,
    draws: int = 1000,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    sample_kwargs: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Compare hypotheses by how well they predict, not by their probability.

    These criteria expose a wrong constraint, but hardly reward a right one. Their differences have
    no calibrated scale, so they are never turned into probabilities.

    Parameters
    ----------
    model
        A builder's model, or any PyMC or Bambi model.
    hypotheses : str, list or dict
        As in `evaluate`.
    nu : float
        The weight of the misfit in the L measure, between 0 and 1.
    prior : optional
        By default the model's own. For a linear model with the default prior and constraints on
        contrasts it is ``priors.Conjugate(a0=0.0001)``, under which the criteria are exact.
    draws : int
        The number of draws in each of four chains, where draws are needed.
    delta, define, random_seed, progressbar, sample_kwargs : optional
        As in `evaluate`.

    Returns
    -------
    pandas.DataFrame
        A row for each hypothesis and for ``Hu``. Lower is better for ``l_measure`` and ``dic``, and
        higher for ``lpml`` and ``elpd_loo``. ``attrs["log_cpo"]`` holds each person's term of
        ``lpml``, and ``note`` says what is unavailable or doubtful.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> bih.predictive_criteria(model, "con > amn > pat = sim").dic.round().to_dict()
    {'H1': 368.0, 'Hu': 364.0}
    """
    if not 0 <= nu <= 1:
        raise ModelError(f"nu must lie between 0 and 1, but it is {nu!r}.")
    given, read = read_against(model, hypotheses, delta, define, prior)
    if prior is None and isinstance(given, Built) and given.family.prior == Encompassing():
        # The exact criteria need one variance.
        with suppress(HypothesisError):
            given, read = read_against(model, hypotheses, delta, define, _NEARLY_FLAT)
    subject, read = whole_model(given), [*read, unconstrained()]
    if isinstance(subject, Built) and subject.model is None:
        raise ModelError(
            "Predictive criteria need a likelihood, which estimates alone do not have."
        )
    rng = np.random.default_rng(random_seed)
    sampler = Sampler.of(rng, progressbar, sample_kwargs, draws=draws, chains=4)
    conjugate, rows, ordinates = _conjugate(subject, read, prior), {}, {}
    if isinstance(subject, Built) and not conjugate:
        prior = subject.resolve(read, prior).prior
    for each in read:
        if isinstance(subject, Built) and conjugate:
            row, log_cpo = _exactly(subject, conjugate, each, sampler)
        else:
            row, log_cpo = _from_draws(subject, each, prior, sampler)
        row["l_measure"] = row["l_noise"] + row["l_uncertainty"] + nu * row["l_misfit"]
        rows[each.name] = row | {"lpml": log_cpo.sum() if len(log_cpo) else math.nan}
        ordinates[each.name] = tuple(log_cpo.tolist())
    table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=_COLUMNS)
    table.attrs["log_cpo"] = ordinates
    return table


def _conjugate(
    subject: Built | General, hypotheses: list[Hypothesis], prior: Prior | None
) -> Conjugate | None:
    """Return the conjugate prior that the exact forms should use, if any."""
    if not isinstance(subject, Built) or not subject.has_shortcut(hypotheses):
        return None
    summary, own = subject.family.summary, prior or subject.family.prior
    if isinstance(own, Conjugate):
        own = own if own.a0 is not None else replace(own, a0=_NEARLY_FLAT.a0)
        return own.fitted(summary, hypotheses)
    if prior is None and own == Encompassing():
        with suppress(ModelError):
            return _NEARLY_FLAT.fitted(summary, hypotheses)
    return None


def _exactly(
    subject: Built, prior: Conjugate, hypothesis: Hypothesis, sampler: Sampler
) -> tuple[dict[str, Any], Array]:
    summary = subject.family.summary
    assert isinstance(summary, LinearSummary)
    space = Subspace(summary, hypothesis, prior.mean)
    moments = Moments(prior, space, int(sampler.rng.integers(2**32)))
    row: dict[str, Any] = moments.criteria()
    if summary.rows is None:
        return row | {"note": _NO_ROWS}, np.empty(0)
    if summary.count * sampler.draws * sampler.chains > _MOST_TERMS:
        return row | {"note": _TOO_MANY_ROWS}, np.empty(0)
    design, outcome = dense(summary.rows.blocks, slice(0, summary.count)), summary.rows.outcome
    values = restricted_draws(prior.posterior(space), hypothesis, sampler)
    logs = log_densities(values[..., :-1] @ design.T, outcome, values[..., -1:])
    left_out, log_cpo = _left_out(logs)
    # With many rows no single one moves the posterior, and the draws are accurate.
    if summary.count <= _MOST_LEFT_OUT:
        log_cpo = moments.log_ordinates(design, outcome)
    return row | left_out, log_cpo


def _left_out(logs: Array) -> tuple[dict[str, Any], Array]:
    """Return ArviZ's estimate, and the harmonic mean of each person's likelihood."""
    import arviz as az  # Slow to import.

    tree = xr.DataTree.from_dict(
        {group: dataset(None, {"y": logs}) for group in ("posterior", "log_likelihood")}
    )
    with warnings.catch_warnings(action="ignore"):  # The note tells of the same.
        loo = az.loo(tree, pointwise=True, reff=1.0)
    doubtful = int((loo.pareto_k > loo.good_k).sum())
    note = f"Pareto k is high for {doubtful} observations, so the draws estimate theirs poorly."
    log_cpo = math.log(logs[..., 0].size) - logsumexp(-logs, axis=(0, 1))
    return {"elpd_loo": float(loo.elpd), "note": note if doubtful else ""}, log_cpo


def _from_draws(
    subject: Built | General, hypothesis: Hypothesis, prior: Prior | None, sampler: Sampler
) -> tuple[dict[str, Any], Array]:
    view = view_under(subject, hypothesis, prior)
    model = view.model
    if model.potentials or not model.observed_RVs or model.discrete_value_vars:
        raise ModelError(
            "Predictive criteria need observed variables, continuous parameters and no Potential."
        )
    summary = subject.family.summary if isinstance(subject, Built) else None
    is_linear = isinstance(subject, Built) and subject.has_shortcut([])
    if isinstance(summary, LinearSummary) and summary.rows is None and not is_linear:
        raise ModelError("An extended model needs its raw scores for predictive criteria.")
    idata = sampled(subject, hypothesis, prior, sampler)
    free = idata.posterior.data_vars.keys() & {own.name for own in model.free_RVs}
    Diagnostics.of(idata, free).require_convergence()
    chains = Chains.of_posterior(view, idata)
    row: dict[str, Any]
    if isinstance(summary, LinearSummary) and is_linear:
        row = linear_criteria(summary, chains, getattr(prior, "sigma2", None))
    else:
        row = l_measure_parts(chains, sampler.rng) | deviance_criterion(chains)
    if "log_likelihood" not in idata.children:
        return row | {"note": _NO_ROWS}, np.empty(0)
    terms = idata.log_likelihood.data_vars.values()
    logs = np.concatenate([own.to_numpy().reshape(*chains.shape, -1) for own in terms], axis=-1)
    left_out, log_cpo = _left_out(logs)
    return row | left_out, log_cpo
